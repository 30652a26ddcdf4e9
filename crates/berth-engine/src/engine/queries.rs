//! Questions about the present state. None changes it.

use std::sync::Arc;

use super::{Engine, Line};
use crate::forest::NodeId;
use crate::{Amount, Name, Refusal, WorkloadId};

impl Engine {
    /// `None` for a Workload that is not waiting, or whose turn is still to come before rest.
    pub fn why_waiting(&self, id: WorkloadId) -> Option<Arc<Refusal>> {
        let ticket = self.tickets.get(&id)?;
        let (node, line) = (&self.forest[ticket.queue], &self.lines[&ticket.queue]);
        let refusal = if !node.defined {
            Refusal::MissingQueue(node.name.clone())
        } else if let Some(cohorts) = self.forest.cycle(ticket.queue) {
            Refusal::CohortCycle(cohorts)
        } else if !node.active {
            Refusal::InactiveQueue(node.name.clone())
        } else {
            match (&line.backlog.class(ticket.class).parked, &line.standing) {
                (Some(parked), _) => return Some(parked.refusal.clone()),
                (None, Some((head, refusal))) if *head == id => return Some(refusal.clone()),
                (None, Some((head, _))) => Refusal::Behind { head: *head },
                (None, None) => return ticket.told.clone(),
            }
        };
        Some(Arc::new(refusal))
    }

    /// Parked ones too.
    pub fn waiting_in_order(&self, queue: &str) -> Vec<WorkloadId> {
        self.waiting_in_order_among(queue, &[])
    }

    /// How many are active, and how many parked.
    pub fn waiting_counts(&self, queue: &str) -> (usize, usize) {
        self.line_named(queue).map_or((0, 0), |line| line.backlog.counts())
    }

    /// The weighted share, in thousandths; infinity for a borrower of weight 0.
    pub fn queue_share(&self, queue: &str) -> Option<f64> {
        self.forest.queue(queue).filter(|&id| self.forest[id].defined).map(|id| self.share(id))
    }

    /// As [`Self::queue_share`].
    pub fn cohort_share(&self, cohort: &str) -> Option<f64> {
        self.forest.cohort(cohort).map(|id| self.share(id))
    }

    /// The nearest cohort first and the root last; empty in a cycle.
    pub fn cohort_path(&self, queue: &str) -> Vec<Name> {
        let queue = self.forest.queue(queue).filter(|&id| !self.forest.is_halted(id));
        queue
            .into_iter()
            .flat_map(|id| self.forest.path(id).skip(1))
            .map(|id| self.forest[id].name.clone())
            .collect()
    }

    /// The cohorts of the cycle that halts the queue, each before its parent.
    pub fn cohort_cycle(&self, queue: &str) -> Option<Vec<Name>> {
        self.forest.cycle(self.forest.queue(queue)?)
    }

    /// Sorted, with those that are only named by a queue or another cohort.
    pub fn cohort_names(&self) -> Vec<Name> {
        let mut names: Vec<_> = self.forest.cohort_names().cloned().collect();
        names.sort();
        names
    }

    /// Sorted rows of flavor, resource, the subtree's quota and the sum of its queues' usage. Empty in
    /// a cycle, where no subtree ends.
    pub fn cohort_totals(&self, cohort: &str) -> Vec<(Name, Name, Amount, Amount)> {
        let (forest, names) = (&self.forest, &self.facts.names);
        let Some(cohort) = forest.cohort(cohort).filter(|&id| !forest.is_halted(id)) else {
            return Vec::new();
        };
        let queues = forest.queues_below(cohort);
        let row = |pair| {
            let usage = queues.iter().map(|&queue| forest.account(queue, pair).usage()).sum();
            let quota = forest.account(cohort, pair).quota();
            (names.flavor_name(pair.flavor), names.resource_name(pair.resource), quota, usage)
        };
        let mut rows: Vec<_> = forest[cohort].cells.iter().map(|cell| cell.pair).map(row).collect();
        rows.sort();
        rows
    }

    pub(super) fn line_named(&self, queue: &str) -> Option<&Line> {
        self.lines.get(&self.forest.queue(queue)?)
    }

    fn share(&self, node: NodeId) -> f64 {
        if self.forest.is_halted(node) { 0.0 } else { self.forest.share(node).weighted() }
    }
}
