//! Counts and lists the waiting Workloads, for metrics and the visibility API.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use super::Engine;
use crate::backlog::{FillOrder, Rank};
use crate::{Amount, Identity, MAX_REQUEST, Name, PodSet, WorkloadId};

impl Engine {
    pub fn is_waiting(&self, id: WorkloadId) -> bool {
        self.entries.contains_key(&id)
    }

    /// Like [`Self::waiting_in_order`], with `others` at the positions that they would have if they were waiting too.
    /// Under backfill, those behind the booked Workload are in the order in which they are tried.
    pub fn waiting_in_order_among(&self, queue: &str, others: &[(WorkloadId, Identity)]) -> Vec<WorkloadId> {
        let Some(queue_state) = self.queue_state_named(queue) else { return Vec::new() };
        let node = self.forest.queue(queue).unwrap_or(crate::forest::QuotaNodeId::FIRST);
        let held_back: BTreeMap<_, _> = others.iter().map(|(id, identity)| (*id, identity)).collect();
        let others: Vec<_> =
            others.iter().map(|(id, it)| (self.inputs.sub_queue(node, it), Rank::new(*id, it))).collect();
        let claimant = queue_state.claimant_in_front(self.inputs.has_sub_queues(node));
        let mut members: Vec<_> = queue_state
            .backlog
            .members()
            .chain(others.iter().map(|(sub_queue, rank)| (sub_queue, rank)))
            .collect();
        members.sort_by_cached_key(|&(sub_queue, rank)| {
            (Some(rank.id) != claimant, self.inputs.place(sub_queue, rank))
        });
        if self.rules_of(queue).backfill == Some(true) && !members.is_empty() {
            let first = members.iter().position(|(_, rank)| Some(rank.id) == queue_state.front);
            members[..=first.unwrap_or(0)].rotate_right(1);
            let run =
                |id| self.entries.get(&id).map(|entry| &entry.identity).or(held_back.get(&id).copied())?.run;
            members[1..].sort_by_cached_key(|&(sub_queue, rank)| {
                (
                    self.inputs.place(sub_queue, rank).0,
                    FillOrder::new(rank, run(rank.id).map(NonZeroU32::get)),
                )
            });
        }
        members.into_iter().map(|(_, rank)| rank.id).collect()
    }

    /// Returns the LocalQueue of each waiting Workload that is not parked.
    pub fn active_local_queues<'a>(&'a self, queue: &str) -> impl Iterator<Item = &'a Name> + use<'a> {
        let queue_state =
            self.queue_state_named(queue).filter(|queue_state| queue_state.backlog.counts().0 > 0);
        queue_state.into_iter().flat_map(|queue_state| {
            let entries = queue_state.backlog.members().filter_map(|(_, rank)| self.entries.get(&rank.id));
            entries
                .filter(|entry| queue_state.backlog.class(entry.class).parked.is_none())
                .map(|entry| &entry.identity.local_queue)
        })
    }

    /// Returns the total requests of the queue's waiting Workloads, by resource.
    pub fn waiting_requests(&self, queue: &str) -> BTreeMap<Name, Amount> {
        let mut totals = BTreeMap::new();
        for (key, size) in
            self.queue_state_named(queue).into_iter().flat_map(|queue_state| queue_state.backlog.sizes())
        {
            key.pod_sets.iter().for_each(|pod_set| pod_set.add_requests(size, &mut totals));
        }
        totals
    }

    /// Returns true if the queue's head had victims in its latest cycle, but was skipped for another head.
    pub fn has_skipped_preemptor(&self, queue: &str) -> bool {
        let blocked_head = self
            .queue_state_named(queue)
            .and_then(|queue_state| queue_state.skipped_preemptor.zip(queue_state.blocked_head.as_ref()));
        blocked_head.is_some_and(|(skipped, (head, _))| skipped == *head && self.is_waiting(skipped))
    }

    /// A cohort exists for as long as anything names it.
    pub fn has_cohort(&self, cohort: &str) -> bool {
        self.forest.cohort(cohort).is_some()
    }

    /// Returns the ancestors from the parent to the root, or `None` in or below a cycle.
    pub fn cohort_ancestors(&self, cohort: &str) -> Option<Vec<Name>> {
        let cohort = self.forest.cohort(cohort).filter(|&id| !self.forest.is_halted(id))?;
        Some(self.forest.path(cohort).skip(1).map(|id| self.forest[id].name.clone()).collect())
    }
}

impl PodSet {
    /// Adds the requests of `times` such pod sets to `totals`.
    pub fn add_requests(&self, times: usize, totals: &mut BTreeMap<Name, Amount>) {
        let pods = Amount::from(self.count).saturating_mul(Amount::try_from(times).unwrap_or(Amount::MAX));
        for (resource, each) in &self.requests {
            let total = totals.entry(resource.clone()).or_default();
            *total = total.saturating_add(each.saturating_mul(pods)).min(MAX_REQUEST);
        }
    }
}
