//! Read-only queries about the present state.

use std::sync::Arc;

use super::{Engine, QueueState, Recomputations};
use crate::forest::QuotaNodeId;
use crate::quota::Account;
use crate::{Amount, Name, Refusal, WorkloadId};

impl Engine {
    /// Returns `None` for a Workload that is not waiting, or that a coming cycle has yet to evaluate.
    pub fn why_waiting(&self, id: WorkloadId) -> Option<Arc<Refusal>> {
        let entry = self.entries.get(&id)?;
        let (node, queue_state) = (&self.forest[entry.queue], &self.queue_states[&entry.queue]);
        let refusal = if !node.defined {
            Refusal::MissingQueue(node.name.clone())
        } else if let Some(cohorts) = self.forest.cycle(entry.queue) {
            Refusal::CohortCycle(cohorts)
        } else if !node.active {
            Refusal::InactiveQueue(node.name.clone())
        } else {
            match (&queue_state.backlog.class(entry.class).parked, &queue_state.blocked_head) {
                (Some(parked), _) => return Some(parked.refusal.clone()),
                (None, Some((head, refusal))) if *head == id => return Some(refusal.clone()),
                (None, Some((head, _))) => Refusal::Behind { head: *head },
                (None, None) => return entry.reported.clone(),
            }
        };
        Some(Arc::new(refusal))
    }

    /// Returns the queue's waiting Workloads in order, including the parked ones.
    pub fn waiting_in_order(&self, queue: &str) -> Vec<WorkloadId> {
        self.waiting_in_order_among(queue, &[])
    }

    /// Returns the numbers of active and of parked classes of equal Workloads.
    pub fn class_counts(&self, queue: &str) -> (usize, usize) {
        self.queue_state_named(queue).map_or((0, 0), |queue_state| queue_state.backlog.class_counts())
    }

    pub fn recomputations(&self, queue: &str) -> Recomputations {
        self.queue_state_named(queue).map(|queue_state| queue_state.recomputations).unwrap_or_default()
    }

    /// Returns the numbers of active and of parked Workloads.
    pub fn waiting_counts(&self, queue: &str) -> (usize, usize) {
        self.queue_state_named(queue).map_or((0, 0), |queue_state| queue_state.backlog.counts())
    }

    /// Returns the weighted share in thousandths. It is infinite for a borrower of weight 0.
    pub fn queue_share(&self, queue: &str) -> Option<f64> {
        self.forest.queue(queue).filter(|&id| self.forest[id].defined).map(|id| self.share(id))
    }

    /// Like [`Self::queue_share`], for a cohort.
    pub fn cohort_share(&self, cohort: &str) -> Option<f64> {
        self.forest.cohort(cohort).map(|id| self.share(id))
    }

    /// Returns the queue's cohorts from the nearest to the root. The list is empty below a cycle.
    pub fn cohort_path(&self, queue: &str) -> Vec<Name> {
        let queue = self.forest.queue(queue).filter(|&id| !self.forest.is_halted(id));
        queue
            .into_iter()
            .flat_map(|id| self.forest.path(id).skip(1))
            .map(|id| self.forest[id].name.clone())
            .collect()
    }

    /// Returns the cohorts of the cycle that halts the queue, each before its parent.
    pub fn cohort_cycle(&self, queue: &str) -> Option<Vec<Name>> {
        self.forest.cycle(self.forest.queue(queue)?)
    }

    /// Returns the sorted names of all cohorts, including those that exist only because something names them.
    pub fn cohort_names(&self) -> Vec<Name> {
        let mut names: Vec<_> = self.forest.cohort_names().cloned().collect();
        names.sort();
        names
    }

    /// Returns sorted rows of flavor, resource, the subtree's quota and its queues' usage. A cohort in a cycle has
    /// none.
    pub fn cohort_totals(&self, cohort: &str) -> Vec<(Name, Name, Amount, Amount)> {
        let (forest, names) = (&self.forest, &self.inputs.names);
        let Some(cohort) = forest.cohort(cohort).filter(|&id| !forest.is_halted(id)) else {
            return Vec::new();
        };
        let queues = forest.queues_below(cohort);
        let row = |flavor_resource| {
            let usage = queues.iter().map(|&queue| forest.account(queue, flavor_resource).held()).sum();
            let quota = forest.account(cohort, flavor_resource).quota();
            (
                names.flavor_name(flavor_resource.flavor),
                names.resource_name(flavor_resource.resource),
                quota,
                usage,
            )
        };
        let mut rows: Vec<_> =
            forest[cohort].cells.iter().map(|cell| cell.flavor_resource).map(row).collect();
        rows.sort();
        rows
    }

    pub(super) fn queue_state_named(&self, queue: &str) -> Option<&QueueState> {
        self.queue_states.get(&self.forest.queue(queue)?)
    }

    fn share(&self, node: QuotaNodeId) -> f64 {
        if self.forest.is_halted(node) { 0.0 } else { self.forest.share_by(node, Account::held).weighted() }
    }
}
