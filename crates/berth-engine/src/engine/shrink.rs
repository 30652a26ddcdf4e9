//! Takes pods from elastic holders, so that fewer jobs have to be stopped. `docs/waste.md` gives the rules.
//!
//! The pods that a holder gives up become an evicted holder of their own, its *surplus*. The search for victims,
//! claims and promises then treat them like any other victim.

use std::collections::BTreeSet;

use super::Engine;
use super::heads::Nominee;
use crate::holders::{Holder, Standing};
use crate::obtainable::Obtainable;
use crate::{Amount, Decision, Elastic, RunTimes, WorkloadId};

const SURPLUS: u32 = 1 << 31;
/// This marks pods that are given up only in a trial, beside a surplus that there may already be.
const OFFERED: u32 = 1 << 30;
/// One preemptor considers at most so many holders.
const MAX_OFFERS: usize = 16;

/// A holder, and how many pods it gives up.
type Offer = (WorkloadId, i32);

impl WorkloadId {
    pub(crate) fn surplus(self) -> Self {
        Self(self.0 | SURPLUS)
    }

    /// Returns true if it stands for the pods that a holder gives up.
    pub fn is_surplus(self) -> bool {
        self.0 & SURPLUS != 0
    }

    /// Returns the holder whose surplus this is, or else itself.
    #[must_use]
    pub fn whole(self) -> Self {
        Self(self.0 & !SURPLUS)
    }

    fn offered(self) -> Self {
        Self(self.0 | OFFERED)
    }
}

impl Holder {
    pub(super) fn elastic(&self) -> Option<Elastic> {
        self.run_times.as_ref()?.elastic
    }

    /// Keeps so many pods, and returns the others as a holder that is evicted, if they hold anything.
    ///
    /// The job's controller chooses which pods end. Until it has, they are taken to be those in the last places.
    pub(super) fn split_off(&mut self, pods: i32) -> Option<Self> {
        let run_times = self.run_times.as_mut()?;
        let elastic = run_times.elastic.as_mut()?;
        let (all, kept) = (Amount::from(elastic.pods.max(1)), Amount::from(pods.min(elastic.pods)));
        elastic.pods = pods.min(elastic.pods);
        let RunTimes { started_at, ends_at, grace, .. } = **run_times;
        let usage: crate::names::Amounts =
            self.usage.iter().map(|(it, amount)| (it, amount - amount / all * kept)).collect();
        usage.iter().for_each(|(it, amount)| self.usage.add(it, -amount));
        let mut places = self.footprint.as_deref().unwrap_or_default().to_vec();
        let given_up = places.first_mut().map(|it| it.split_off(pods)).filter(|it| it.pods() > 0);
        self.footprint = (!places.is_empty()).then(|| places.into());
        (kept < all || given_up.is_some()).then(|| Self {
            usage,
            footprint: given_up.map(|it| [it].into()),
            run_times: Some(Box::new(RunTimes { started_at, ends_at, grace, ..RunTimes::default() })),
            sequence: 0,
            evicted: true,
            pods_ready: true,
            ..self.clone()
        })
    }

    /// Adds more of the same job's pods to a surplus.
    fn absorb(self, more: Self) -> Self {
        let was_leaving = self.leaving().is_some();
        let mut whole = self.into_holding();
        more.usage.iter().for_each(|(it, amount)| whole.usage.add(it, amount));
        let places = [&whole.footprint, &more.footprint].into_iter().flatten().flat_map(|it| it.iter());
        let places: Vec<_> = places.cloned().collect();
        whole.footprint = (!places.is_empty()).then(|| places.into());
        if was_leaving { whole.into_leaving() } else { whole }
    }
}

impl Engine {
    /// Shrinks holders if the head then has to stop fewer. Returns true if it did, and the head must be evaluated again.
    pub(super) fn shrink_for(&mut self, head: &Nominee) -> bool {
        let mut offers = self.offers_to(head);
        let Some((stopped, taken)) = (!offers.is_empty()).then(|| self.try_offers(head, &offers)).flatten()
        else {
            return false;
        };
        offers.retain(|(id, _)| taken.contains(id) && !stopped.contains(id));
        for index in (0..offers.len()).rev() {
            let (mut least, mut enough) = (0, offers[index].1);
            while least < enough {
                offers[index].1 = least + (enough - least) / 2;
                match self.try_offers(head, &offers).is_some_and(|(others, _)| others.is_subset(&stopped)) {
                    true => enough = offers[index].1,
                    false => least = offers[index].1 + 1,
                }
            }
            offers[index].1 = enough;
        }
        offers.retain(|(_, pods)| *pods > 0);
        offers.iter().for_each(|offer| self.shrink(*offer, head.id));
        !offers.is_empty()
    }

    /// Returns all that the holders can spare, those of the lowest priority first. As among victims, none has a
    /// higher priority than the usual ones, and the head's own queue is spared if they spare it.
    fn offers_to(&self, head: &Nominee) -> Vec<Offer> {
        let (holders, timing) = (&self.inputs.holders, &self.inputs.timing);
        let victims = head.evaluation.victims.iter().filter_map(|victim| holders.get(victim.id));
        let running = victims.filter(|it| timing.wastes_least(head.queue) && !it.evicted);
        let Some(highest) = running.clone().map(|it| it.identity.priority).max() else { return Vec::new() };
        let takes_own = running.clone().any(|it| it.queue == head.queue);
        let may_shrink = |holder: &Holder| {
            !holder.evicted
                && !holder.unstoppable
                && holder.standing == Standing::Holds
                && holder.identity.priority <= highest
                && (takes_own || holder.queue != head.queue)
                && self.forest.root(holder.queue) == head.root
                && !holder.is_protected(timing.protection(head.queue, holder.queue), timing.now)
        };
        let spare = holders.all().filter_map(|(id, holder)| {
            let pods = holder.elastic().map(|it| it.pods - it.min_pods).filter(|pods| *pods > 0)?;
            may_shrink(holder).then_some((holder.identity.priority, -pods, &holder.identity.uid, id))
        });
        let sorted: BTreeSet<_> = spare.collect();
        sorted.into_iter().take(MAX_OFFERS).map(|(_, pods, _, id)| (id, -pods)).collect()
    }

    /// If the head could start with those pods on offer, returns whom it would still stop, and whose pods it would take.
    fn try_offers(
        &mut self,
        head: &Nominee,
        offers: &[Offer],
    ) -> Option<(BTreeSet<WorkloadId>, BTreeSet<WorkloadId>)> {
        let mut originals = Vec::new();
        for &(id, pods) in offers {
            if let Some((whole, part)) = self.take_pods((id, pods)) {
                self.charge(id.offered(), part);
                originals.push((id, whole));
            }
        }
        let class = self.entries[&head.id].class;
        let (evaluation, ..) =
            self.evaluate_head(head.id, head.queue, class, &head.scan.cursor, &mut Obtainable::default());
        let is_victim = |id| evaluation.victims.iter().any(|victim| victim.id == id);
        let taken = offers.iter().map(|(id, _)| *id).filter(|id| is_victim(id.offered())).collect();
        let victims = evaluation.victims.iter().map(|victim| victim.id);
        let stopped =
            victims.filter(|id| self.inputs.holders.get(*id).is_some_and(|it| !it.evicted)).collect();
        for (id, whole) in originals {
            self.uncharge(id.offered());
            self.uncharge(id);
            self.charge(id, whole);
        }
        let is_as_large = evaluation.assignment.counts == head.evaluation.assignment.counts;
        (evaluation.is_viable() && is_as_large).then_some((stopped, taken))
    }

    /// Leaves the holder with fewer pods. Returns it as it was, and those pods, which are no longer charged.
    fn take_pods(&mut self, (id, pods): Offer) -> Option<(Holder, Holder)> {
        let mut rest = self.inputs.holders.get(id).filter(|_| pods > 0)?.clone();
        let part = rest.split_off(rest.elastic()?.pods - pods)?;
        let whole = self.uncharge(id)?;
        self.charge(id, rest);
        Some((whole, part))
    }

    fn shrink(&mut self, offer @ (victim, pods): Offer, by: WorkloadId) {
        let Some((whole, part)) = self.take_pods(offer) else { return };
        let surplus = match self.uncharge(victim.surplus()) {
            Some(earlier) => earlier.absorb(part),
            None => part,
        };
        self.hold(victim.surplus(), surplus);
        self.quota_released(whole.queue);
        let keeps = whole.elastic().map_or(0, |it| it.pods - pods);
        self.decisions.push_back(Decision::Shrink { victim, by, keeps });
    }
}
