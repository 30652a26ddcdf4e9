//! The most recent events of Workloads.

use std::collections::VecDeque;

use berth_control::mirror::Happening;

pub(crate) const CAPACITY: usize = 5000;

#[derive(Default)]
pub(crate) struct RecentEvents(VecDeque<Happening>);

impl RecentEvents {
    pub(crate) fn push(&mut self, happening: Happening) {
        self.0.truncate(CAPACITY - 1);
        self.0.push_front(happening);
    }

    pub(crate) fn newest_first(&self) -> impl Iterator<Item = &Happening> {
        self.0.iter()
    }
}

/// A preemptor of another namespace is named only if `sees_all` is true.
pub(crate) fn redacted(happening: &Happening, sees_all: bool) -> Happening {
    let mut shown = happening.clone();
    shown.by.take_if(|by| !sees_all && by.namespace != happening.workload.namespace);
    shown
}
