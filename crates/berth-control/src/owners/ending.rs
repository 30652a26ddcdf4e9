//! When a Workload's owner has ended, or has to queue again.

use berth_api::gates::Gate;
use berth_engine::WorkloadId;
use berth_jobs::copies::Delegation;
use berth_jobs::{Outcome, RunState};
use jiff::Timestamp;

use super::WorkloadOwner;
use super::grants::{Start, next_start};
use super::job::is_stopped;
use super::slices::{OUT_OF_SYNC, REPLACED};
use crate::lifecycle::{EvictionReason, Transition};
use crate::scheduler::Scheduler;
use crate::store::{JobEntry, Store, WorkloadEntry};

/// Why a Workload is finished.
pub(crate) enum Ending<'a> {
    Outcome(&'a Outcome),
    OwnerNotFound,
    OutOfSync,
    FailedToStart(&'a str),
    Replaced,
    StraySlice,
}

impl Ending<'_> {
    fn transition(self) -> Transition<'static> {
        let (reason, message) = match self {
            Ending::Outcome(it) => (if it.succeeded { "Succeeded" } else { "Failed" }, it.message.as_str()),
            Ending::OwnerNotFound => ("OwnerNotFound", "The workload's owner no longer exists"),
            Ending::OutOfSync => (OUT_OF_SYNC, "The prebuilt workload is out of sync with its user job"),
            Ending::FailedToStart(cause) => ("FailedToStart", cause),
            Ending::Replaced => (REPLACED, "Replaced to accommodate a new workload slice"),
            Ending::StraySlice => (OUT_OF_SYNC, "The workload slice is out of sync with its parent job"),
        };
        Transition::Finish { reason: reason.into(), message: message.into() }
    }
}

pub(crate) fn ending_of(
    store: &Store,
    scheduler: &Scheduler,
    id: WorkloadId,
    workload: &WorkloadEntry,
    owner: &WorkloadOwner,
    now: Timestamp,
) -> Option<Transition<'static>> {
    if let Some(outcome) = owner.job().and_then(|job| job.job.progress.outcome.as_ref()) {
        let has_ended = pods_stay_until(workload, owner).is_none_or(|time| time <= now);
        return has_ended.then(|| Ending::Outcome(outcome).transition());
    }
    let ending = match *owner {
        WorkloadOwner::Pods(pod_owner) => pod_owner.ending(workload)?,
        _ if workload.superseded => Ending::Replaced,
        _ if workload.deleting => return None,
        WorkloadOwner::Orphaned if store.settings().gates.enabled(Gate::FinishOrphanedWorkloads) => {
            Ending::OwnerNotFound
        }
        WorkloadOwner::Outdated(job)
            if job.prebuilt().is_some() && (workload.held().is_none() || is_stopped(store, job)) =>
        {
            Ending::OutOfSync
        }
        WorkloadOwner::Stray(_) => Ending::StraySlice,
        WorkloadOwner::Current(job) if !job.sent.may_land() => {
            match next_start(store, scheduler, job, id, workload) {
                Start::Impossible(error) => {
                    return Some(Ending::FailedToStart(&error.to_string()).transition());
                }
                _ => return None,
            }
        }
        _ => return None,
    };
    Some(ending.transition())
}

/// Returns until when a job that has ended still uses this Workload's quota.
pub(crate) fn pods_stay_until(workload: &WorkloadEntry, owner: &WorkloadOwner) -> Option<jiff::Timestamp> {
    let WorkloadOwner::Current(job) = owner else { return None };
    let uses_quota =
        workload.held().is_some() && !workload.deleting && job.job.delegation != Delegation::Delegated;
    job.job.progress.pods_stay_until.filter(|_| uses_quota).map(|time| time.0)
}

/// A job that is about to start pods for which it holds no quota has to queue again.
pub(crate) fn restart(workload: &WorkloadEntry, owner: &WorkloadOwner) -> Option<Transition<'static>> {
    let WorkloadOwner::Current(JobEntry { job, .. }) = owner else { return None };
    let message = match workload.held() {
        Some(_) if job.reruns(&workload.status.reclaimable_pods) => {
            "The job runs pods again whose quota it had given back"
        }
        Some(_) if job.progress.upgrades && job.state == RunState::Running => {
            "The job is upgraded on a second cluster, and has quota for one"
        }
        _ => return None,
    };
    Some(Transition::Evict { reason: EvictionReason::JobRestarted, message: message.to_owned() })
}
