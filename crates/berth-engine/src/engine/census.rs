//! Counts and lists of what waits, for metrics and the visibility API.

use std::collections::BTreeMap;

use super::Engine;
use crate::backlog::Rank;
use crate::{Amount, Identity, MAX_REQUEST, Name, PodSet, WorkloadId};

impl Engine {
    pub fn is_waiting(&self, id: WorkloadId) -> bool {
        self.tickets.contains_key(&id)
    }

    /// Like [`Self::waiting_in_order`], with `others` where they would stand if they were waiting too.
    pub fn waiting_in_order_among(&self, queue: &str, others: &[(WorkloadId, Identity)]) -> Vec<WorkloadId> {
        let Some(line) = self.line_named(queue) else { return Vec::new() };
        let by_usage = line.policy.as_ref().is_some_and(|policy| policy.orders_by_usage);
        let others: Vec<_> = others
            .iter()
            .map(|(id, it)| {
                (if by_usage { it.local_queue.clone() } else { Name::default() }, Rank::new(*id, it))
            })
            .collect();
        let claimant = line.claimant_in_front();
        let mut members: Vec<_> =
            line.backlog.members().chain(others.iter().map(|(lane, rank)| (lane, rank))).collect();
        members.sort_by_cached_key(|&(lane, rank)| (Some(rank.id) != claimant, self.facts.place(lane, rank)));
        members.into_iter().map(|(_, rank)| rank.id).collect()
    }

    /// The LocalQueue of each waiting Workload that is not parked.
    pub fn active_local_queues<'a>(&'a self, queue: &str) -> impl Iterator<Item = &'a Name> + use<'a> {
        let line = self.line_named(queue).filter(|line| line.backlog.counts().0 > 0);
        line.into_iter().flat_map(|line| {
            let tickets = line.backlog.members().filter_map(|(_, rank)| self.tickets.get(&rank.id));
            tickets
                .filter(|ticket| line.backlog.class(ticket.class).parked.is_none())
                .map(|ticket| &ticket.identity.local_queue)
        })
    }

    /// What all that wait in the queue ask for, by resource.
    pub fn waiting_requests(&self, queue: &str) -> BTreeMap<Name, Amount> {
        let mut totals = BTreeMap::new();
        for (likeness, size) in self.line_named(queue).into_iter().flat_map(|line| line.backlog.sizes()) {
            likeness.pod_sets.iter().for_each(|pod_set| pod_set.add_requests(size, &mut totals));
        }
        totals
    }

    /// Whether its head had victims in its latest cycle, and gave way to another head.
    pub fn has_skipped_preemptor(&self, queue: &str) -> bool {
        let standing =
            self.line_named(queue).and_then(|line| line.skipped_preemptor.zip(line.standing.as_ref()));
        standing.is_some_and(|(skipped, (head, _))| skipped == *head && self.is_waiting(skipped))
    }

    /// A cohort exists for as long as anything names it.
    pub fn has_cohort(&self, cohort: &str) -> bool {
        self.forest.cohort(cohort).is_some()
    }

    /// Its parent first and the root last; `None` in or below a cycle.
    pub fn cohort_ancestors(&self, cohort: &str) -> Option<Vec<Name>> {
        let cohort = self.forest.cohort(cohort).filter(|&id| !self.forest.is_halted(id))?;
        Some(self.forest.path(cohort).skip(1).map(|id| self.forest[id].name.clone()).collect())
    }
}

impl PodSet {
    /// Adds what that many such pod sets ask for.
    pub fn add_requests(&self, times: usize, totals: &mut BTreeMap<Name, Amount>) {
        let pods = Amount::from(self.count).saturating_mul(Amount::try_from(times).unwrap_or(Amount::MAX));
        for (resource, each) in &self.requests {
            let total = totals.entry(resource.clone()).or_default();
            *total = total.saturating_add(each.saturating_mul(pods)).min(MAX_REQUEST);
        }
    }
}
