//! Which jobs may be moved for a gang, and the two writes of a move. `docs/waste.md` describes them.

use std::sync::Arc;

use berth_api::v1beta2::Admission;
use berth_engine::{Disruption, Move, PodSet, TopologyAssignment, WorkloadId};

use super::TopologyState;
use super::assignments::layout_of;
use crate::base::conditions::{Conditions, MOVING};
use crate::lifecycle::{AssignmentUpdate, EvictionReason, Transition};
use crate::owners::{self, WorkloadOwner};
use crate::scheduler::model::encode;
use crate::scheduler::{Scheduler, policy_for};
use crate::store::{JobEntry, Store, WorkloadEntry, job_of};

const DEFRAGMENTING: &str = "Defragmenting";
/// The new place of a larger job might not fit in a condition's message.
const MOST_PODS: i32 = 64;
/// These answer requests, so they are moved only if they or their queue say so.
const SERVING_KINDS: [&str; 2] = ["RayCluster", "RayService"];

/// Returns its pod sets, and what a move would take of each disruption budget, if it may be moved for a gang.
pub(crate) fn movable(
    store: &Store,
    scheduler: &Scheduler,
    topology: &TopologyState,
    workload: &WorkloadEntry,
) -> Option<(Arc<[PodSet]>, Vec<Disruption>)> {
    let policy = Some(policy_for(store, scheduler, workload)).filter(|it| it.defragments)?;
    // Where the budgets cannot be read, a person has to say that a move is harmless.
    let by_default =
        store.knows_disruption_budgets() && !SERVING_KINDS.contains(&job_of(workload).0.as_str());
    let is_allowed = workload.details().annotations.is_movable().or(policy.movable).unwrap_or(by_default);
    let pod_sets = is_allowed.then(|| pod_sets_to_move(store, workload))??;
    let disruptions = topology.disruptions(workload);
    disruptions.iter().all(|it| it.pods <= it.allowed).then(|| (pod_sets.into(), disruptions))
}

/// Only a job that can be suspended as a whole comes back after a stop.
fn comes_back(store: &Store, workload: &WorkloadEntry) -> bool {
    let details = workload.details();
    match &workload.job {
        Some(job) => !store.is_live() || store.jobs().get(job).is_some(),
        None if details.owners.is_empty() => store.is_replay(),
        // A dashboard follows no jobs.
        None => !store.is_live() && !details.is_group && job_of(workload).0 != "Pod",
    }
}

/// Returns its pod sets if it can be moved at all.
pub(super) fn pod_sets_to_move(store: &Store, workload: &WorkloadEntry) -> Option<Vec<PodSet>> {
    let (admission, details) = (workload.held().filter(|_| comes_back(store, workload))?, workload.details());
    // An admission check may have provided these very nodes.
    let is_plain = details.chain.is_none()
        && !details.is_copy
        && !workload.is_parent()
        && !workload.is_variant()
        && workload.status.admission_checks.is_empty()
        && workload.status.unhealthy_nodes.is_empty();
    let layout = is_plain.then(|| layout_of(store, workload, admission))?;
    let pods = layout.topology_assignments.iter().try_fold(0, |sum: i32, assignment| {
        assignment.as_ref().filter(|it| it.hosts().next().is_some()).map(|it| sum.saturating_add(it.pods()))
    })?;
    (1..=MOST_PODS).contains(&pods).then_some(layout.pod_sets)
}

pub(super) fn admission_at(
    store: &Store,
    workload: &WorkloadEntry,
    places: &[TopologyAssignment],
) -> Option<Admission> {
    let mut admission = workload.held()?.clone();
    for (assignment, place) in admission.pod_set_assignments.iter_mut().zip(places) {
        assignment.topology_assignment = Some(encode(place, &store.settings().gates)?);
    }
    Some(admission)
}

pub(crate) fn begin_move(store: &Store, decided: &Move) -> Option<AssignmentUpdate> {
    let (workload, gang) = (store.workloads().get(decided.workload)?, store.workloads().get(decided.gang)?);
    Some(AssignmentUpdate::Moving {
        reason: DEFRAGMENTING,
        cause: format!("Moved to make room for workload {}", gang.named_for(workload)),
        admission: admission_at(store, workload, &decided.to)?,
    })
}

/// A mover whose new place has gone out of service gets another. Without one, it waits in its queue once it has stopped.
pub(super) fn redirect(
    store: &Store,
    scheduler: &mut Scheduler,
    (id, workload): (WorkloadId, &WorkloadEntry),
) -> Option<AssignmentUpdate> {
    let layout = layout_of(store, workload, &workload.admission_after_move()?);
    let places: Vec<_> = layout.topology_assignments.into_iter().collect::<Option<_>>()?;
    let host = scheduler.engine().unsuited_host(id, &layout.pod_sets, &places)?;
    if let Some(others) = scheduler.place_elsewhere(id, &layout.pod_sets) {
        let is_for_gang = workload.status.affirmed(MOVING)?.reason == DEFRAGMENTING;
        return Some(AssignmentUpdate::Moving {
            reason: if is_for_gang { DEFRAGMENTING } else { EvictionReason::NodeMaintenance.as_str() },
            cause: workload.cause_of_move()?.to_owned(),
            admission: admission_at(store, workload, &others)?,
        });
    }
    let message =
        format!("Node {host}, to which it was being moved, is out of service, and no other has room");
    has_left(store, workload, store.jobs().get(workload.job.as_ref()?)?)
        .then_some(AssignmentUpdate::Evicted(EvictionReason::NodeFailures, message))
}

fn has_left(store: &Store, workload: &WorkloadEntry, job: &JobEntry) -> bool {
    owners::is_stopped(store, job) && !owners::has_live_pods(store, workload)
}

/// A moving job gets its new place once nothing of it runs on the old one.
pub(crate) fn end_move(
    store: &Store,
    workload: &WorkloadEntry,
    owner: &WorkloadOwner,
) -> Option<Transition<'static>> {
    let admission = workload.admission_after_move()?;
    matches!(owner, WorkloadOwner::Current(job) if has_left(store, workload, job))
        .then_some(Transition::EndMove(admission))
}
