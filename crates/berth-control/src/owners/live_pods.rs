//! What a Workload allows its pods, and what is done about those that outlast it.

use berth_api::keys;
use berth_api::v1beta2::PodSetAssignment;
use berth_engine::{Usage, WorkloadId};
use berth_jobs::RunState;
use jiff::Timestamp;

use super::{WorkloadOwner, owner_of};
use crate::base::{Action, Event, Lane, Source, Target, Write};
use crate::scheduler::{Scheduler, notice_period_end};
use crate::store::{Phase, PodSetTerms, Stage, Store, Terms, WorkloadEntry, to_amount};

/// Returns what a Workload that holds quota allows its pods.
pub(crate) fn pod_terms(
    store: &Store,
    scheduler: &Scheduler,
    id: WorkloadId,
    workload: &WorkloadEntry,
    now: Timestamp,
) -> Terms {
    let owner = owner_of(store, id, workload);
    // Another controller runs these, by rules that Berth does not know.
    let is_foreign =
        matches!(owner, WorkloadOwner::Standalone | WorkloadOwner::Unmanaged { .. }) && store.is_live();
    let assignments =
        workload.held().filter(|_| !is_foreign).into_iter().flat_map(|it| &it.pod_set_assignments);
    Terms {
        pod_sets: assignments.filter_map(|it| pod_set_terms(store, workload, it, &owner)).collect(),
        stage: stage_of(store, scheduler, workload, &owner, now),
        is_orphaned: matches!(owner, WorkloadOwner::Orphaned) && !workload.details().stands_for_pods(),
    }
}

fn stage_of(
    store: &Store,
    scheduler: &Scheduler,
    workload: &WorkloadEntry,
    owner: &WorkloadOwner,
    now: Timestamp,
) -> Stage {
    let must_stop = (workload.deleting || Phase::of(&workload.status) == Phase::Evicted)
        && notice_period_end(store, scheduler, workload, now).is_none();
    let job = match owner {
        WorkloadOwner::Orphaned => return if must_stop { Stage::Abandoned } else { Stage::Draining },
        WorkloadOwner::Unmanaged { .. } => return Stage::Draining,
        WorkloadOwner::Pods(_) if must_stop && Phase::of(&workload.status) == Phase::Evicted => {
            return Stage::Stopping;
        }
        _ => owner.job().map(|entry| &entry.job),
    };
    let Some(job) = job else { return Stage::Running };
    let (has_ended, is_suspended) = (job.progress.outcome.is_some(), job.state != RunState::Running);
    match must_stop {
        true if has_ended || (is_suspended && !job.progress.active) => Stage::Abandoned,
        true if is_suspended => Stage::Suspended,
        true => Stage::Stopping,
        // Its operator still replaces its pods, and may add to them.
        false if job.progress.pods_stay_until.is_some_and(|time| time.0 > now) => Stage::Running,
        false if has_ended => Stage::Finished,
        false if is_suspended => Stage::Draining,
        false => Stage::Running,
    }
}

fn pod_set_terms(
    store: &Store,
    workload: &WorkloadEntry,
    assignment: &PodSetAssignment,
    owner: &WorkloadOwner,
) -> Option<PodSetTerms> {
    let shape = workload.shapes.iter().find(|shape| shape.name == assignment.name)?;
    let granted = assignment.count.unwrap_or(shape.count);
    // An earlier manager may have counted fewer pods for the same job. That is corrected at its next admission.
    let uncounted = match owner {
        WorkloadOwner::Current(entry) if !entry.is_elastic() => {
            let mut own = entry.job.pod_set_names().zip(&entry.job.pod_sets);
            own.find(|(name, _)| **name == shape.name)
                .map_or(0, |(_, it)| it.count.saturating_sub(shape.count))
        }
        _ => 0,
    };
    let queue = store.cluster_queues().get(&workload.held()?.cluster_queue);
    let groups = queue.into_iter().flat_map(|queue| &queue.object.spec.resource_groups);
    let unused = groups
        .flat_map(|group| &group.covered_resources)
        .filter(|resource| !assignment.resource_usage.contains_key(*resource));
    let charge = assignment.resource_usage.keys().chain(unused).map(|resource| {
        let whole = assignment.resource_usage.get(resource).map_or(0, |it| to_amount(resource, *it));
        Usage {
            flavor: assignment.flavors.get(resource).cloned().unwrap_or_default(),
            resource: resource.clone(),
            amount: whole / i128::from(granted.max(1)),
        }
    });
    Some(PodSetTerms {
        name: shape.name.clone(),
        pods: workload.granted_pods(&shape.name, store.reclaims_pods()).saturating_add(uncounted.max(0)),
        charge: charge.collect(),
        containers: shape.pod.as_ref().map_or(0, |pod| pod.lasting_containers()),
    })
}

/// Returns whether it keeps its quota for the sake of pods that have not ended.
pub(crate) fn has_live_pods(store: &Store, workload: &WorkloadEntry) -> bool {
    store.live_pods().of(workload).has_live_pods()
}

/// A job that is gone says nothing of its pods, and their watch may lag behind its own. So they are listed.
pub(crate) fn list_unreported_pods(store: &Store, workload: &WorkloadEntry) -> Option<Write> {
    let may_have_pods = workload.held().is_some()
        && workload.started_at().is_some()
        && !workload.details().stands_for_pods()
        && store.dispatch_check(workload).is_none();
    let is_sure = workload.marks.last_pod_version.is_some_and(|it| store.live_pods().is_current_to(it));
    (may_have_pods && !is_sure && store.is_live()).then(|| {
        let job_name = workload.pod_sets.first().and_then(|it| it.info.label(keys::JOB_NAME_LABEL));
        let selector = match job_name.filter(|name| berth_api::names::label_value(name).is_ok()) {
            Some(name) if workload.pod_sets.len() == 1 => format!("{}={name}", keys::JOB_NAME_LABEL),
            _ => keys::POD_SET_LABEL.to_owned(),
        };
        Write::new(Lane::Decide, workload.target(), Action::ListPods(selector))
    })
}

pub(crate) fn delete_abandoned_pod(store: &Store, pod: &Target) -> Option<Write> {
    let (action, note) = match store.live_pods().deletion(&pod.key)? {
        None => (Action::Delete, "Its Workload is to give its quota back, and no job stops this pod"),
        Some(seconds) => (
            Action::DeleteWithin(seconds),
            "Its Workload is to give its quota back, so it gets no more than its own grace period",
        ),
    };
    Some(Write::new(Lane::Decide, pod.clone(), action).with(pod, Event::normal("Stopped", note)))
}

/// Returns when the pods of this Workload must be reviewed again.
pub(crate) fn next_pod_review(
    store: &Store,
    scheduler: &Scheduler,
    target: &Target,
    now: Timestamp,
) -> Option<Timestamp> {
    let (_, workload) =
        (target.source == Source::Workload).then(|| store.workloads().find(&target.key))??;
    let summary = store.live_pods().of(workload);
    let own = summary.review_at().and_then(|second| Timestamp::from_second(second).ok());
    own.into_iter()
        .chain(summary.has_live_pods().then(|| notice_period_end(store, scheduler, workload, now)).flatten())
        .min()
}
