//! The most recent events of Workloads.

use std::collections::VecDeque;

use berth_control::mirror::WorkloadEvent;

pub(crate) const CAPACITY: usize = 5000;

#[derive(Default)]
pub(crate) struct RecentEvents(VecDeque<WorkloadEvent>);

impl RecentEvents {
    pub(crate) fn push(&mut self, workload_event: WorkloadEvent) {
        self.0.truncate(CAPACITY - 1);
        self.0.push_front(workload_event);
    }

    pub(crate) fn newest_first(&self) -> impl Iterator<Item = &WorkloadEvent> {
        self.0.iter()
    }
}

/// A preemptor of another namespace is named only if `sees_all` is true.
pub(crate) fn redacted(workload_event: &WorkloadEvent, sees_all: bool) -> WorkloadEvent {
    let mut shown = workload_event.clone();
    shown.by.take_if(|by| !sees_all && by.namespace != workload_event.workload.namespace);
    shown
}
