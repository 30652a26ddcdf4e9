//! The priority that counts for a Workload while another is being written to it.

use berth_api::v1beta2::PriorityClassKind;

use super::pods::serving_workload_of;
use crate::store::{Store, WorkloadEntry};

/// A class's new value is written to its Workloads one at a time, and counts for all of them at once.
///
/// A serving workload's new class reaches them one at a time too. So that they do not preempt each other meanwhile, one
/// with quota counts with the higher priority.
pub(crate) fn priority_of(store: &Store, workload: &WorkloadEntry, holds_quota: bool) -> i32 {
    let own =
        workload.priority_class.as_ref().filter(|it| it.kind == PriorityClassKind::WorkloadPriorityClass);
    let own = own.map(|class| &class.name);
    // One that holds quota cannot be given its first class, so for it this lasts until it waits again.
    let of_serving_workload = serving_workload_of(store, workload)
        .filter(|_| holds_quota)
        .map(|entry| &entry.serving.priority_class);
    let value_of = |name| store.workload_classes().get(name).map(|class| class.value);
    let present = own.filter(|_| workload.marks.repriced).and_then(value_of).unwrap_or(workload.priority);
    let next = of_serving_workload.filter(|it| !it.is_empty() && own != Some(it)).and_then(value_of);
    next.map_or(present, |next| present.max(next))
}
