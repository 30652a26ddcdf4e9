//! The latest turns in Workloads' lives.

use std::collections::VecDeque;

use berth_control::mirror::Happening;

pub(crate) const CAPACITY: usize = 5000;

#[derive(Default)]
pub(crate) struct Journal(VecDeque<Happening>);

impl Journal {
    pub(crate) fn push(&mut self, happening: Happening) {
        self.0.truncate(CAPACITY - 1);
        self.0.push_front(happening);
    }

    pub(crate) fn newest_first(&self) -> impl Iterator<Item = &Happening> {
        self.0.iter()
    }
}

/// A preemptor of another namespace is named only to one who `sees_all`.
pub(crate) fn censored(happening: &Happening, sees_all: bool) -> Happening {
    let mut shown = happening.clone();
    shown.by.take_if(|by| !sees_all && by.namespace != happening.workload.namespace);
    shown
}
