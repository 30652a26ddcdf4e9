//! Chooses the victims that lose the least work.
//!
//! It only makes a proposal. The usual search then runs on those holders alone, so every policy holds as before.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use super::{Candidate, Trial, Victim, VictimSearch};
use crate::forest::Forest;
use crate::holders::Holder;
use crate::topology::{Clearings, Occupant, Precedence};
use crate::{PreemptionReason, Victims};

/// The candidates, and which of them the trial has taken.
struct Proposal<'a> {
    search: VictimSearch<'a>,
    candidates: Vec<Candidate<'a>>,
    occupants: Vec<Occupant<'a>>,
    is_taken: Vec<bool>,
    /// The request must end up within the queue's nominal quota.
    needs_nominal: bool,
}

impl<'a> VictimSearch<'a> {
    /// Returns `usual` unless other victims lose less. It may find some where the usual order has found none.
    pub(super) fn least_waste(self, trial: &mut Trial, usual: Vec<Victim>) -> Vec<Victim> {
        let to_beat = if usual.is_empty() { f64::INFINITY } else { self.waste(trial.forest, &usual) };
        if to_beat <= 0.0 || (usual.is_empty() && trial.gangs.is_empty()) {
            return usual;
        }
        let only = self.proposal(trial.forest, &usual).choose(trial);
        if only.is_empty() {
            return usual;
        }
        let found = VictimSearch { only: Some(&only), ..self }.run(trial);
        if !found.is_empty() && self.waste(trial.forest, &found) < to_beat { found } else { usual }
    }

    fn waste(self, forest: &Forest, victims: &[Victim]) -> f64 {
        victims.iter().filter_map(|it| self.view.holders.get(it.id)).map(|it| self.cost(forest, it)).sum()
    }

    fn cost(self, forest: &Forest, holder: &Holder) -> f64 {
        let now = self.view.future.map_or(self.view.timing.now, |it| it.at);
        size(forest, holder) * self.view.timing.loss(holder, now)
    }

    /// It has no holder of a higher priority than the usual victims, and none of the own queue if they have none.
    fn proposal(self, forest: &mut Forest, usual: &[Victim]) -> Proposal<'a> {
        let (own, policy) = (self.view.queue, self.view.policy);
        let running = || usual.iter().filter_map(|it| self.view.holders.get(it.id)).filter(|it| !it.evicted);
        let highest = running().map(|it| it.identity.priority).max().unwrap_or(i32::MAX);
        let takes_own = usual.is_empty() || usual.iter().any(|it| it.queue == own);
        let takes_others = policy.reclaim != Victims::Never
            && (self.is_within_nominal || usual.iter().any(|it| it.queue != own));
        let mut candidates = Vec::new();
        let others = if takes_others { forest.queues_below(forest.root(own)) } else { Vec::new() };
        let lenders =
            others.into_iter().filter(|&it| it != own && forest[it].active && self.borrows(forest, it));
        for (queue, victims) in
            lenders.map(|it| (it, policy.reclaim)).chain(takes_own.then_some((own, policy.within_queue)))
        {
            let all = self.candidates(queue, self.cutoff(victims));
            candidates.extend(all.filter(|(_, it)| it.evicted || it.identity.priority <= highest));
        }
        let occupant = |(_, holder): &Candidate<'a>| Occupant {
            footprint: &holder.footprint,
            precedence: self.precedence(holder),
            cost: self.cost(forest, holder),
        };
        let occupants = candidates.iter().map(occupant).collect();
        let needs_nominal = forest.without(usual, |forest| self.is_nominal_enough(forest));
        Proposal {
            search: self,
            is_taken: vec![false; candidates.len()],
            candidates,
            occupants,
            needs_nominal,
        }
    }

    /// As in the usual order, those that are leaving come first and the own queue's last.
    fn precedence(self, holder: &Holder) -> Precedence {
        if holder.evicted {
            (0, 0)
        } else {
            (1 + u8::from(holder.queue == self.view.queue), holder.identity.priority)
        }
    }

    fn is_nominal_enough(self, forest: &Forest) -> bool {
        self.request.positive().all(|(it, amount)| amount <= forest.account(self.view.queue, it).unused())
    }
}

/// Returns the largest part that the holder has of any quota of its tree.
fn size(forest: &Forest, holder: &Holder) -> f64 {
    let root = forest.root(holder.queue);
    let part = |(it, amount)| amount as f64 / forest.potential(root, it).amount.max(1) as f64;
    holder.usage.positive().map(part).fold(0.0, f64::max)
}

impl<'a> Proposal<'a> {
    /// Returns the holders in an order in which each queue still borrows when it loses one. It leaves the trial empty.
    fn choose(mut self, trial: &mut Trial) -> Vec<Candidate<'a>> {
        if self.candidates.is_empty() {
            return Vec::new();
        }
        self.clear_hosts(trial);
        if !self.free_quota(trial) {
            trial.undo();
            return Vec::new();
        }
        let by_id: FxHashMap<_, _> = self
            .candidates
            .iter()
            .zip(0..)
            .filter(|(_, index)| self.is_taken[*index])
            .map(|(it, index)| (it.0.id, index))
            .collect();
        let order: Vec<usize> = trial.victims.iter().map(|it| by_id[&it.id]).collect();
        trial.victims.sort_by_key(|it| {
            let occupant = &self.occupants[by_id[&it.id]];
            (occupant.precedence, occupant.cost.to_bits())
        });
        trial.spare_unneeded(|forest| self.has_quota(forest));
        self.is_taken.fill(false);
        trial.undo().iter().for_each(|it| self.is_taken[by_id[&it.id]] = true);
        order.into_iter().filter(|index| self.is_taken[*index]).map(|index| self.candidates[index]).collect()
    }

    fn has_quota(&self, forest: &mut Forest) -> bool {
        (!self.needs_nominal || self.search.is_nominal_enough(forest))
            && forest.fits(self.search.view.queue, self.search.request)
    }

    fn is_open(&self, forest: &Forest, index: usize) -> bool {
        let queue = self.candidates[index].1.queue;
        !self.is_taken[index] && (queue == self.search.view.queue || self.search.borrows(forest, queue))
    }

    /// The usual search finds the real reason later.
    fn take(&mut self, trial: &mut Trial, index: usize) {
        self.is_taken[index] = true;
        trial.take(self.candidates[index], PreemptionReason::InClusterQueue);
    }

    fn clear_hosts(&mut self, trial: &mut Trial) {
        let (gangs, names) = (trial.gangs, trial.names);
        for (count, gang) in (1..).zip(gangs) {
            let is_short = !trial.nodes.fits(&gangs[..count], names);
            let clearings = is_short.then(|| Clearings::new(trial.nodes, gang, &self.occupants, names));
            let Some(mut clearings) = clearings.flatten() else { continue };
            while !trial.nodes.fits(&gangs[..count], names)
                && let Some(occupants) =
                    clearings.next(trial.nodes, |index| self.is_open(trial.forest, index))
            {
                if !self.take_all(trial, occupants) {
                    clearings.give_up_host();
                }
            }
        }
    }

    /// Takes all or none. The smallest go first, since a queue loses nothing more once it has stopped borrowing.
    fn take_all(&mut self, trial: &mut Trial, mut indexes: Vec<usize>) -> bool {
        indexes.sort_by_cached_key(|index| size(trial.forest, self.candidates[*index].1).to_bits());
        let before = trial.victims.len();
        for &index in &indexes {
            if !self.is_open(trial.forest, index) {
                trial.undo_from(before);
                indexes.iter().for_each(|index| self.is_taken[*index] = false);
                return false;
            }
            self.take(trial, index);
        }
        true
    }

    /// Takes those that cost least for the missing quota that they free. Returns true once the request fits.
    fn free_quota(&mut self, trial: &mut Trial) -> bool {
        if trial.fits(|forest| self.has_quota(forest)) {
            return true;
        }
        let offer = |own: &Self, forest: &Forest, index: usize| Reverse((own.price(forest, index), index));
        let mut offers: BinaryHeap<_> =
            (0..self.candidates.len()).map(|it| offer(self, trial.forest, it)).collect();
        while let Some(earlier @ Reverse((_, index))) = offers.pop() {
            if !self.is_open(trial.forest, index) {
                continue;
            }
            // A price only rises as less is missing.
            let present = offer(self, trial.forest, index);
            if present < earlier {
                offers.push(present);
                continue;
            }
            self.take(trial, index);
            if trial.fits(|forest| self.has_quota(forest)) {
                return true;
            }
        }
        false
    }

    /// One that frees no missing quota comes last, and may still free nodes.
    fn price(&self, forest: &Forest, index: usize) -> (Precedence, bool, u64) {
        let (queue, holder) = (self.search.view.queue, self.candidates[index].1);
        let part = |(it, amount)| {
            let mut available = forest.available(queue, it).amount;
            if self.needs_nominal {
                available = available.min(forest.account(queue, it).unused());
            }
            let missing: crate::Amount = amount - available;
            if missing > 0 {
                holder.usage.get(it).unwrap_or(0).min(missing) as f64 / missing as f64
            } else {
                0.0
            }
        };
        let (freed, occupant): (f64, _) =
            (self.search.request.positive().map(part).sum(), &self.occupants[index]);
        let cost = if freed > 0.0 { occupant.cost / freed } else { occupant.cost };
        (occupant.precedence, freed <= 0.0, cost.to_bits())
    }
}
