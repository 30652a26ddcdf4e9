//! What a Workload stands for: a job, a pod group, an elastic job's slice or a variant. Each answers which Workload is
//! its own, whether that may ask for quota, and whether its pods have stopped.

mod children;
mod ending;
mod grants;
mod job;
mod live_pods;
mod matching;
mod pods;
mod priority;
mod reclaimed;
mod run_end;
mod shrinking;
mod slices;
mod spec;
mod variants;

use berth_api::SmolStr;
use berth_api::resource::Resource;
use berth_engine::WorkloadId;
use berth_jobs::{Ancestry, PodSetInfo, RunState, ancestry, in_scope};
use jiff::Timestamp;

pub(crate) use self::ending::{ending_of, pods_stay_until, restart};
pub(crate) use self::grants::{grant_for, start_on};
pub(crate) use self::job::{
    covers_running_pods, create_workload, fails_on_timeout, is_stopped, needs_draft, plan_job,
};
pub(crate) use self::live_pods::{
    delete_abandoned_pod, has_live_pods, list_unreported_pods, next_pod_review, pod_terms,
};
use self::matching::{describes, templates_before_start};
use self::pods::{PodOwner, owner_among_pods, suits_pods};
pub(crate) use self::pods::{evaluate_group, follow_pods, next_evaluation, plan_pod, plan_serving_workload};
pub(crate) use self::priority::priority_of;
pub(crate) use self::run_end::{earlier_end, still_runs};
pub(crate) use self::shrinking::elasticity;
pub(crate) use self::slices::{
    REPLACED, awaits_assignment_update, has_its_share_ready, inherited_pods, is_being_replaced, is_past,
    is_provisioned_in_steps, last_admitted, may_leave_flavor, outgrown_slice, predecessor_of,
};
use self::slices::{current_slice, owner_of_slice};
pub(crate) use self::spec::{adopt, follow_job, reprice, rewrite_outdated};
pub(crate) use self::variants::{
    follow_variants, may_ask, variant_facts, variant_transition, variant_uid, why_obsolete, yields_preemption,
};
use crate::base::Target;
use crate::store::{JobEntry, Store, WorkloadEntry};

#[derive(Debug, PartialEq)]
pub(crate) enum Role {
    /// Its namespace has not been reported yet.
    Unknown,
    NeedsOwner {
        resource: Resource,
        name: SmolStr,
    },
    TooDeep,
    OutOfScope,
    /// It names no queue, and need not.
    Unqueued,
    /// The Workload of the ancestor with this UID covers it.
    Child(SmolStr),
    Queued,
}

/// How a Workload stands to its job.
pub(crate) enum WorkloadOwner<'a> {
    /// It has no job that Berth queues.
    Standalone,
    /// Its job is not in the store, which may only lag.
    Unconfirmed(Target),
    Orphaned,
    /// Its job is not ours to start or stop, or it is too early to tell.
    Unmanaged {
        job: &'a JobEntry,
        decided: bool,
    },
    /// A job names it as prebuilt, and has not taken it yet.
    Unadopted(&'a JobEntry),
    Current(&'a JobEntry),
    /// It differs from its job, and is the one to be corrected.
    Outdated(&'a JobEntry),
    Superfluous(&'a JobEntry),
    /// This slice is to replace the current one.
    Next(&'a JobEntry),
    /// This is any other slice.
    Stray(&'a JobEntry),
    Pods(PodOwner<'a>),
}

impl<'a> WorkloadOwner<'a> {
    pub(super) fn job(&self) -> Option<&'a JobEntry> {
        match *self {
            Self::Unmanaged { job, .. }
            | Self::Current(job)
            | Self::Outdated(job)
            | Self::Superfluous(job)
            | Self::Next(job)
            | Self::Stray(job) => Some(job),
            Self::Standalone | Self::Unconfirmed(_) | Self::Orphaned | Self::Unadopted(_) | Self::Pods(_) => {
                None
            }
        }
    }
}

pub(crate) fn role_of(store: &Store, entry: &JobEntry) -> Role {
    let Some(labels) = store.namespaces().get(entry.target.key.namespace()) else {
        return Role::Unknown;
    };
    if entry.job.ignored || !in_scope(store.settings(), labels) {
        return Role::OutOfScope;
    }
    match ancestry(entry.job.controller.as_deref(), &entry.owners, store.kinds()) {
        Ancestry::Needs { resource, name } => Role::NeedsOwner { resource, name },
        Ancestry::TooDeep => Role::TooDeep,
        Ancestry::ManagedBy(uid) => Role::Child(uid),
        Ancestry::TopLevel
            if entry.job.queue.is_empty() && !store.settings().manage_jobs_without_queue_name =>
        {
            Role::Unqueued
        }
        Ancestry::TopLevel => Role::Queued,
    }
}

pub(crate) fn owner_of<'a>(
    store: &'a Store,
    id: WorkloadId,
    workload: &'a WorkloadEntry,
) -> WorkloadOwner<'a> {
    let Some(target) = &workload.job else {
        return owner_among_pods(store, id, workload).unwrap_or_else(|| owner_without_job(store, workload));
    };
    let job = match store.jobs().get(target).filter(|job| Some(&job.uid) == workload.controller_uid.as_ref())
    {
        Some(job) if job.job.deleting => return WorkloadOwner::Orphaned,
        Some(job) => job,
        None if workload.marks.job_gone => return WorkloadOwner::Orphaned,
        None if store.is_live() => return WorkloadOwner::Unconfirmed(target.clone()),
        None => return WorkloadOwner::Standalone,
    };
    match role_of(store, job) {
        Role::Unknown | Role::NeedsOwner { .. } => WorkloadOwner::Unmanaged { job, decided: false },
        Role::TooDeep | Role::OutOfScope | Role::Child(_) => WorkloadOwner::Unmanaged { job, decided: true },
        // It has left its queue. Nothing would ever start it, or give back what its Workload holds.
        Role::Unqueued => WorkloadOwner::Superfluous(job),
        Role::Queued if job.is_elastic() && is_past(workload) => WorkloadOwner::Stray(job),
        Role::Queued => match current_workload(store, job) {
            Some((current, _)) if current == id => WorkloadOwner::Current(job),
            Some(_) if job.is_elastic() => owner_of_slice(store, id, job),
            None if workload_to_correct(store, job) == Some(id) => WorkloadOwner::Outdated(job),
            _ => WorkloadOwner::Superfluous(job),
        },
    }
}

fn owner_without_job<'a>(store: &'a Store, workload: &WorkloadEntry) -> WorkloadOwner<'a> {
    // The next slice of a copy comes before its job names it.
    let earlier = workload.details().replaces.as_ref().and_then(|key| store.workloads().find(key));
    let successor =
        earlier.and_then(|(_, it)| store.jobs().get(it.job.as_ref()?)).filter(|job| job.job.is_copy);
    let mut claimants = store.jobs().claiming(&workload.key).chain(successor).filter(|job| !job.job.deleting);
    let abandoned = workload.deleting || workload.is_orphan;
    // The pods of its last job still use its quota.
    let is_free = workload.controller_uid.is_none()
        && !workload.deleting
        && !(workload.is_orphan && has_live_pods(store, workload));
    match claimants.find(|job| role_of(store, job) == Role::Queued) {
        Some(job) if is_free => WorkloadOwner::Unadopted(job),
        _ if abandoned && !workload.has_owners && store.is_live() => WorkloadOwner::Orphaned,
        _ => WorkloadOwner::Standalone,
    }
}

pub(super) fn workloads_of<'a>(
    store: &'a Store,
    job: &'a JobEntry,
) -> impl Iterator<Item = (WorkloadId, &'a WorkloadEntry)> + use<'a> {
    store.workloads().controlled_by(&job.uid).filter(|(_, workload)| {
        workload.job.as_ref() == Some(&job.target) && !(job.is_elastic() && is_past(workload))
    })
}

fn candidate_workloads<'a>(
    store: &'a Store,
    job: &'a JobEntry,
) -> impl Iterator<Item = (WorkloadId, &'a WorkloadEntry)> + use<'a> {
    let prebuilt = job.prebuilt();
    workloads_of(store, job)
        .filter(move |(_, workload)| prebuilt.as_ref().is_none_or(|key| *key == workload.key))
}

/// Returns the Workload that describes the job as it is.
pub(crate) fn current_workload<'a>(
    store: &'a Store,
    job: &'a JobEntry,
) -> Option<(WorkloadId, &'a WorkloadEntry)> {
    if job.is_elastic() {
        return current_slice(store, job);
    }
    let matching = candidate_workloads(store, job).filter(|(_, workload)| describes(workload, job));
    matching.min_by_key(|(_, workload)| (workload.deleting, workload.held().is_none(), &workload.key))
}

fn workload_to_correct(store: &Store, job: &JobEntry) -> Option<WorkloadId> {
    let editable = |workload: &WorkloadEntry| {
        job.job.state == RunState::Suspended
            && workload.status.admission.is_none()
            && !workload.is_finished()
            && !workload.deleting
    };
    let candidates = candidate_workloads(store, job)
        .filter(|(_, workload)| job.prebuilt().is_some() || editable(workload));
    candidates.min_by_key(|(_, workload)| &workload.key).map(|(id, _)| id)
}

/// Returns what its templates go back to when it stops.
pub(super) fn original_templates(store: &Store, job: &JobEntry) -> Option<Vec<PodSetInfo>> {
    let (_, workload) = current_workload(store, job).or_else(|| {
        let mut own = workloads_of(store, job);
        own.next().filter(|_| own.next().is_none())
    })?;
    Some(templates_before_start(workload, &job.job))
}

/// Returns whether a waiting Workload may be given quota: its job wants it as it is.
pub(crate) fn agrees_with_job(
    store: &Store,
    id: WorkloadId,
    workload: &WorkloadEntry,
    now: Timestamp,
) -> bool {
    match owner_of(store, id, workload) {
        WorkloadOwner::Standalone => true,
        // Only once it has its job is it known which slice it takes over from.
        WorkloadOwner::Unadopted(_) => workload.details().replaces.is_none(),
        WorkloadOwner::Unmanaged { job, decided } => decided && job.job.progress.outcome.is_none(),
        WorkloadOwner::Pods(pod_owner) => suits_pods(store, workload, pod_owner, now),
        WorkloadOwner::Current(job) | WorkloadOwner::Next(job) => {
            let can_run = job.job.fault.is_none() && !job.job.progress.on_hold;
            let settled =
                can_run && job.job.progress.outcome.is_none() && job.job.state != RunState::Stopping;
            settled && follow_job(store, workload, job).write.is_none()
        }
        WorkloadOwner::Unconfirmed(_)
        | WorkloadOwner::Orphaned
        | WorkloadOwner::Outdated(_)
        | WorkloadOwner::Superfluous(_)
        | WorkloadOwner::Stray(_) => false,
    }
}
