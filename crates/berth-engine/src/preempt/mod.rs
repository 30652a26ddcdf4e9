//! The parts of the search for victims that classical and fair sharing preemption share.

mod by_rules;
mod classical;
mod fair;
mod least_waste;
mod queue_order;

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::iter::Peekable;

use crate::evaluator::{Evaluator, QueueView};
use crate::forest::{Forest, QuotaNodeId};
use crate::holders::{Cutoff, Holder, VictimOrder};
use crate::names::{Amounts, FlavorResource, Names};
use crate::topology::{Footprint, Gang, Nodes};
use crate::{Amount, Identity, Name, PreemptionReason, Seconds, Victims, WorkloadId};

/// Visiting a holder costs about as much as this many simulated changes.
const MOVES_PER_VISIT: u64 = 3;

#[derive(Clone, Debug)]
pub(crate) struct Victim {
    pub id: WorkloadId,
    pub queue: QuotaNodeId,
    /// This tells the reservation from a later one of the same Workload.
    pub sequence: u64,
    pub usage: Amounts,
    pub footprint: Footprint,
    pub reason: PreemptionReason,
}

impl Forest {
    /// Runs `query` with the removal of the victims simulated.
    pub(crate) fn without<T>(&mut self, victims: &[Victim], query: impl FnOnce(&mut Self) -> T) -> T {
        victims.iter().for_each(|victim| self.simulate_remove(victim.queue, &victim.usage));
        let answer = query(self);
        victims.iter().for_each(|victim| self.simulate_add(victim.queue, &victim.usage));
        answer
    }
}

impl Evaluator<'_> {
    pub(crate) fn may_preempt(&self) -> bool {
        self.bounds.is_none_or(|bounds| bounds.may_preempt)
    }

    pub(crate) fn only_reclaims(&self) -> bool {
        self.bounds.is_some_and(|bounds| bounds.reclaimable.is_some())
    }

    /// Returns false for a filler that asks for more than it may take back.
    pub(crate) fn may_reclaim(&self, flavor_resource: FlavorResource, amount: Amount) -> bool {
        let reclaimable = self.bounds.and_then(|bounds| bounds.reclaimable.as_ref());
        reclaimable.is_none_or(|it| amount <= it.get(flavor_resource).unwrap_or(0))
    }

    /// Returns a minimal set of holders whose eviction lets the request and the gangs fit, or none if there is no such
    /// set.
    pub(crate) fn victims(
        &mut self,
        request: &Amounts,
        contested: &[FlavorResource],
        gangs: &[Gang],
    ) -> Vec<Victim> {
        self.search_victims(request, contested, gangs, self.view.timing.wastes_least(self.view.queue))
    }

    /// Without `wastes_least`, it takes them in the usual order, whatever the queue asks for.
    pub(crate) fn search_victims(
        &mut self,
        request: &Amounts,
        contested: &[FlavorResource],
        gangs: &[Gang],
        wastes_least: bool,
    ) -> Vec<Victim> {
        if !self.may_preempt()
            || !contested.iter().all(|&it| self.may_reclaim(it, request.get(it).unwrap_or(0)))
        {
            return Vec::new();
        }
        let (view, Identity { priority, queued_at, .. }) = (self.view, self.identity);
        let mut is_obtainable = |(flavor_resource, amount)| {
            amount <= self.obtainable.of(view, self.forest, flavor_resource, *priority, *queued_at)
        };
        if !view.policy.preempts() || !request.positive().all(&mut is_obtainable) {
            return Vec::new();
        }
        let is_within_nominal = request.positive().all(|(flavor_resource, amount)| {
            amount <= self.forest.account(view.queue, flavor_resource).unused()
        });
        let visited = Cell::new(0);
        let search = VictimSearch {
            visited: &visited,
            only_reclaims: self.only_reclaims(),
            uses_rules: false,
            only: None,
            view,
            identity: self.identity,
            spared: self.spared,
            past_victims: &self.past_victims,
            is_within_nominal,
            in_windows: self.bounds.map(|bounds| &bounds.in_windows),
            predecessor: self.predecessor,
            request,
            contested,
        };
        let mut trial =
            Trial { forest: self.forest, nodes: self.nodes, gangs, names: view.names, victims: Vec::new() };
        let mut victims = search.run(&mut trial);
        if wastes_least {
            victims = search.least_waste(&mut trial, victims);
        }
        if victims.is_empty() && view.policy.has_rules() && !search.only_reclaims {
            victims = VictimSearch { uses_rules: true, ..search }.run(&mut trial);
        }
        self.forest.moves += MOVES_PER_VISIT * visited.get();
        victims
    }
}

#[derive(Clone, Copy)]
struct VictimSearch<'a> {
    view: QueueView<'a>,
    identity: &'a Identity,
    spared: Option<&'a BTreeSet<Name>>,
    past_victims: &'a [&'a Name],
    /// The whole request fits in the queue's own quota, which it may take back even from a past preemptor.
    is_within_nominal: bool,
    only_reclaims: bool,
    /// Once the policies' candidates are used up, the search goes on with those of the queue's rules.
    uses_rules: bool,
    /// If this is set, it has all the candidates, in their order.
    only: Option<&'a [Candidate<'a>]>,
    in_windows: Option<&'a BTreeSet<WorkloadId>>,
    predecessor: Option<&'a Name>,
    request: &'a Amounts,
    contested: &'a [FlavorResource],
    /// The number of queues and holders visited so far.
    visited: &'a Cell<u64>,
}

type Candidate<'a> = (&'a VictimOrder, &'a Holder);
type Candidates<'a> = Peekable<Box<dyn Iterator<Item = Candidate<'a>> + 'a>>;

impl<'a> VictimSearch<'a> {
    fn run(self, trial: &mut Trial) -> Vec<Victim> {
        match &self.view.settings.fair_sharing {
            Some(strategies) => self.fair(trial, strategies),
            None => self.classical(trial),
        }
    }

    fn cutoff(self, policy: Victims) -> Cutoff {
        self.view.cutoff(policy, self.identity.priority, self.identity.queued_at)
    }

    fn borrows(self, forest: &Forest, node: QuotaNodeId) -> bool {
        forest.borrows_any(node, self.contested.iter().copied())
    }

    fn spares(self, holder: &Holder) -> bool {
        let is_reclaimed = self.is_within_nominal && holder.queue != self.view.queue && !holder.evicted;
        !is_reclaimed && self.spared.is_some_and(|spared| spared.contains(&holder.identity.uid))
    }

    /// Returns one queue's candidates in order. They are found lazily.
    fn candidates(self, queue: QuotaNodeId, cutoff: Cutoff) -> Candidates<'a> {
        let cutoff =
            if self.only_reclaims && queue == self.view.queue { self.cutoff(Victims::Never) } else { cutoff };
        let (timing, future) = (self.view.timing, self.view.future);
        let (protection, now) =
            (timing.protection(self.view.queue, queue), future.map_or(timing.now, |it| it.at));
        let latest = if protection > 0 { now.plus(-i64::from(protection)) } else { Seconds::NEVER };
        let is_candidate = move |(victim_order, holder): &Candidate| {
            self.visited.update(|count| count + 1);
            !holder.unstoppable
                && !holder.is_protected(protection, now)
                && !future.is_some_and(|it| it.gone.covers(victim_order.id, holder))
                && self.contested.iter().any(|&flavor_resource| holder.usage.get(flavor_resource).is_some())
                && !self.in_windows.is_some_and(|it| it.contains(&victim_order.id))
                && self.predecessor != Some(&holder.identity.uid)
                && !self.spares(holder)
        };
        let found = move |local_queue| {
            self.visited.update(|count| count + 1);
            self.view.holders.preemptible(queue, local_queue, cutoff, latest).filter(is_candidate)
        };
        let ordered: Box<dyn Iterator<Item = _>> = if let Some(only) = self.only {
            Box::new(
                only.iter().copied().filter(move |(_, it)| it.queue == queue && cutoff.allows(&it.identity)),
            )
        } else if self.view.orders_by_usage.contains(&queue) {
            let usage = move |name| self.view.local_usage.get(name).copied().unwrap_or(0.0);
            Box::new(heaviest_first(
                self.view.holders.local_queues(queue).map(move |name| (usage(name), found(Some(name)))),
            ))
        } else {
            Box::new(found(None))
        };
        ordered.peekable()
    }
}

/// Merges the candidates of LocalQueues, each given with its usage. The evicted ones still come before all others.
fn heaviest_first<'a, I: Iterator<Item = Candidate<'a>>>(
    streams: impl Iterator<Item = (f64, I)>,
) -> impl Iterator<Item = Candidate<'a>> {
    let mut streams: Vec<_> = streams.map(|(usage, stream)| (usage, stream.peekable())).collect();
    // Usage is never negative, so its bits sort as its value does.
    let front = |(index, (usage, stream)): (usize, &mut (f64, Peekable<I>))| {
        let &(victim_order, holder) = stream.peek()?;
        Some((holder.evicted, usage.to_bits(), Reverse(victim_order), index))
    };
    let mut fronts: BinaryHeap<_> = streams.iter_mut().enumerate().filter_map(front).collect();
    std::iter::from_fn(move || {
        let (.., index) = fronts.pop()?;
        let next = streams[index].1.next();
        fronts.extend(front((index, &mut streams[index])));
        next
    })
}

/// The victims so far. Their removal is simulated in the forest and, if there are gangs, on the nodes.
struct Trial<'a> {
    forest: &'a mut Forest,
    nodes: &'a mut Nodes,
    gangs: &'a [Gang],
    names: &'a Names,
    victims: Vec<Victim>,
}

impl Trial<'_> {
    fn fits(&mut self, has_quota: impl Fn(&mut Forest) -> bool) -> bool {
        has_quota(self.forest) && self.nodes.fits(self.gangs, self.names)
    }

    fn charge_nodes(&mut self, footprint: &Footprint, sign: i32) {
        if !self.gangs.is_empty() {
            self.nodes.charge(footprint, sign);
        }
    }

    fn take(&mut self, (victim_order, holder): Candidate, reason: PreemptionReason) {
        self.forest.simulate_remove(holder.queue, &holder.usage);
        self.charge_nodes(&holder.footprint, -1);
        self.victims.push(Victim {
            id: victim_order.id,
            queue: holder.queue,
            sequence: holder.sequence,
            usage: holder.usage.clone(),
            footprint: holder.footprint.clone(),
            reason,
        });
    }

    /// Spares each victim that is not needed, the latest first. The last victim is always needed.
    fn minimize(&mut self, fits: impl Fn(&mut Forest) -> bool) {
        let last = self.victims.pop();
        self.spare_unneeded(fits);
        self.victims.extend(last);
    }

    fn spare_unneeded(&mut self, fits: impl Fn(&mut Forest) -> bool) {
        let mut needed = Vec::new();
        while let Some(victim) = self.victims.pop() {
            self.forest.simulate_add(victim.queue, &victim.usage);
            self.charge_nodes(&victim.footprint, 1);
            if !self.fits(&fits) {
                self.charge_nodes(&victim.footprint, -1);
                self.forest.simulate_remove(victim.queue, &victim.usage);
                needed.push(victim);
            }
        }
        needed.reverse();
        self.victims = needed;
    }

    /// Restores the forest, and returns the victims.
    fn undo(&mut self) -> Vec<Victim> {
        self.undo_from(0)
    }

    fn undo_from(&mut self, first: usize) -> Vec<Victim> {
        let victims = self.victims.split_off(first);
        for victim in &victims {
            self.forest.simulate_add(victim.queue, &victim.usage);
            self.charge_nodes(&victim.footprint, 1);
        }
        victims
    }
}
