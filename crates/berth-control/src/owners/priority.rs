//! The priority that counts for a Workload while another is being written to it.

use berth_api::v1beta2::PriorityClassKind;

use super::pods::serving_workload_of;
use crate::store::{Store, WorkloadEntry};

/// A class's new value, or a serving workload's new class, reaches its Workloads one at a time. So that they do not
/// preempt each other meanwhile, one with quota counts with the higher priority, and any other with the lower.
pub(crate) fn priority_of(store: &Store, workload: &WorkloadEntry, holds_quota: bool) -> i32 {
    let own =
        workload.priority_class.as_ref().filter(|it| it.kind == PriorityClassKind::WorkloadPriorityClass);
    let own = own.map(|class| &class.name);
    // One that holds quota cannot be given its first class, so for it this lasts until it waits again.
    let of_serving_workload = serving_workload_of(store, workload)
        .filter(|_| holds_quota)
        .map(|entry| &entry.serving.priority_class);
    let class = of_serving_workload
        .filter(|it| !it.is_empty() && own != Some(it))
        .or(own.filter(|_| workload.marks.repriced));
    match class.and_then(|name| store.workload_classes().get(name)) {
        Some(next) if holds_quota => workload.priority.max(next.value),
        Some(next) => workload.priority.min(next.value),
        None => workload.priority,
    }
}
