//! Which jobs may be moved for a gang, and the two writes of a move. `docs/waste.md` describes them.

use std::sync::Arc;

use berth_api::v1beta2::Admission;
use berth_engine::{Move, PodSet};

use super::assignments::layout_of;
use crate::lifecycle::Transition;
use crate::owners::{self, WorkloadOwner};
use crate::scheduler::model::encode;
use crate::scheduler::{Scheduler, policy_for};
use crate::store::{Store, WorkloadEntry};

/// The new place of a larger job might not fit in a condition's message.
const MOST_PODS: i32 = 64;
/// These answer requests, so they are moved only if they or their queue say so.
const SERVING_KINDS: [&str; 2] = ["RayCluster", "RayService"];

/// Returns its pod sets if it may be moved. Only a job that can be suspended as a whole comes back after a stop.
pub(crate) fn movable(
    store: &Store,
    scheduler: &Scheduler,
    workload: &WorkloadEntry,
) -> Option<Arc<[PodSet]>> {
    let (policy, details) = (policy_for(store, scheduler, workload), workload.details());
    let admission = workload.held().filter(|_| policy.defragments)?;
    let is_allowed = match workload.job.as_ref().filter(|job| store.jobs().get(job).is_some()) {
        Some(job) => {
            let by_kind = || !SERVING_KINDS.contains(&job.source.resource().kind.as_str());
            details.annotations.is_movable().or(policy.movable).unwrap_or_else(by_kind)
        }
        // The jobs of a trace are bare Workloads.
        None => !store.is_live() && details.owners.is_empty() && policy.movable != Some(false),
    };
    // An admission check may have provided these very nodes.
    let is_plain = details.chain.is_none()
        && !details.is_copy
        && !workload.is_parent()
        && !workload.is_variant()
        && workload.status.admission_checks.is_empty()
        && workload.status.unhealthy_nodes.is_empty();
    let layout = (is_allowed && is_plain).then(|| layout_of(store, workload, admission))?;
    let pods = layout.topology_assignments.iter().try_fold(0, |sum: i32, assignment| {
        assignment.as_ref().filter(|it| it.hosts().next().is_some()).map(|it| sum.saturating_add(it.pods()))
    })?;
    (1..=MOST_PODS).contains(&pods).then(|| layout.pod_sets.into())
}

/// Returns the cause of the move, and the admission that it leads to.
pub(crate) fn describe_move(store: &Store, decided: &Move) -> Option<(String, Admission)> {
    let (workload, gang) = (store.workloads().get(decided.workload)?, store.workloads().get(decided.gang)?);
    let mut admission = workload.held()?.clone();
    for (assignment, place) in admission.pod_set_assignments.iter_mut().zip(&decided.to) {
        assignment.topology_assignment = Some(encode(place, &store.settings().gates)?);
    }
    // The mover's owner reads this, and is not to learn another tenant's names.
    let is_own = gang.key.namespace() == workload.key.namespace();
    let name = if is_own { gang.key.text() } else { "of another namespace" };
    Some((format!("Moved to make room for workload {name} (UID: {})", gang.uid), admission))
}

/// A moving job gets its new place once nothing of it runs on the old one.
pub(crate) fn end_move(
    store: &Store,
    workload: &WorkloadEntry,
    owner: &WorkloadOwner,
) -> Option<Transition<'static>> {
    let admission = workload.admission_after_move()?;
    let is_stopped = matches!(owner, WorkloadOwner::Current(job) if owners::is_stopped(store, job));
    (is_stopped && !owners::has_live_pods(store, workload)).then_some(Transition::EndMove(admission))
}
