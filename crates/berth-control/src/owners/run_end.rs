//! When a Workload's pods really ended. A manager that was away learns of that late.

use berth_engine::WorkloadId;
use jiff::Timestamp;

use super::{WorkloadOwner, has_live_pods, is_stopped, owner_of};
use crate::base::conditions::EVICTED;
use crate::scheduler::{Scheduler, policy_for};
use crate::store::{Store, WorkloadEntry};

/// An end that is noticed within so many seconds is taken to be now.
const PROMPT_SECONDS: i64 = 5;

/// Returns true if an admitted Workload's pods run, or are still to.
pub(crate) fn still_runs(store: &Store, id: WorkloadId, workload: &WorkloadEntry, now: Timestamp) -> bool {
    let must_stop = workload.deleting || workload.since(EVICTED).is_some();
    let owner = owner_of(store, id, workload);
    let by_owner = match (&owner, owner.job()) {
        (WorkloadOwner::Pods(pods), _) => {
            !(pods.has_outcome() || pods.ended_at().is_some() || (must_stop && pods.is_stopped()))
        }
        (WorkloadOwner::Standalone, _) => true,
        (_, Some(entry)) if entry.job.progress.outcome.is_some() || entry.job.progress.ended_at.is_some() => {
            entry.job.progress.pods_stay_until.is_some_and(|time| time.0 > now)
        }
        (_, Some(entry)) => !(must_stop && is_stopped(store, entry)),
        (_, None) => false,
    };
    by_owner || has_live_pods(store, workload)
}

/// Returns the second at which the run on its admission ended, if that was well before now.
pub(crate) fn earlier_end(
    store: &Store,
    scheduler: &Scheduler,
    workload: &WorkloadEntry,
    owner: &WorkloadOwner,
    now: Timestamp,
) -> Option<i64> {
    let start = workload.run_start()?;
    let by_status = || {
        let ended = match owner {
            WorkloadOwner::Pods(pods) => pods.ended_at(),
            _ => owner.job().and_then(|it| it.job.progress.ended_at.max(it.job.progress.pods_stay_until)),
        };
        // Pods that were told to stop are gone by the end of their grace period.
        let evicted = workload.since(EVICTED).map(|it| it.0 + policy_for(store, scheduler, workload).notice);
        let told = evicted.into_iter().chain(workload.details().deleted_at.map(|it| it.0.as_second())).min();
        ended.map(|it| it.0.as_second()).or(told.map(|told| told + workload.grace_seconds()))
    };
    workload
        .seen_running_until()
        .or_else(by_status)
        .filter(|end| (start..now.as_second() - PROMPT_SECONDS).contains(end))
}
