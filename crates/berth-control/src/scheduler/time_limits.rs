//! When a Workload's time is up, and the notice that it gets before it is stopped.

use std::num::NonZeroU32;

use berth_engine::Seconds;
use jiff::Timestamp;

use super::Scheduler;
use super::policies::QueuePolicy;
use crate::base::conditions::{Conditions, DEACTIVATION_TARGET, EVICTED, PREEMPTED, QUOTA_RESERVED};
use crate::lifecycle::{EvictionReason, eviction_reason};
use crate::store::{Store, WorkloadEntry};

/// A running Workload's coming stop.
pub(crate) struct Notice {
    pub(crate) from: Timestamp,
    pub(crate) stop_at: Timestamp,
    pub(crate) is_evicted: bool,
    /// It is stopped for a move, and keeps its quota.
    pub(crate) is_moving: bool,
}

pub(crate) fn policy_for(store: &Store, scheduler: &Scheduler, workload: &WorkloadEntry) -> QueuePolicy {
    if scheduler.policies().is_empty() {
        return QueuePolicy::default();
    }
    let route = store.route(&workload.local_queue, workload.status.admission.as_deref());
    scheduler.policies().in_force(route.cluster_name)
}

/// Returns true if its runs go into the usage ledger.
pub(crate) fn is_accounted(store: &Store, scheduler: &Scheduler, workload: &WorkloadEntry) -> bool {
    !policy_for(store, scheduler, workload).is_unaccounted
        || scheduler.engine().has_budget("", workload.local_queue.text())
}

/// Returns what the Workload's earlier runs have left of its limit.
pub(crate) fn seconds_left(store: &Store, workload: &WorkloadEntry) -> Option<i64> {
    let parent_or_self = store.workloads().parent_or_self(workload);
    let spent = parent_or_self.status.accumulated_past_execution_time_seconds.unwrap_or(0);
    Some((i64::from(store.time_limit(parent_or_self)?) - i64::from(spent)).max(0))
}

/// Returns for how long it may hold quota once it starts.
pub(crate) fn longest_run(store: &Store, workload: &WorkloadEntry) -> Option<NonZeroU32> {
    let seconds = seconds_left(store, workload)? + workload.grace_seconds();
    NonZeroU32::new(u32::try_from(seconds).unwrap_or(u32::MAX).max(1))
}

/// Returns when a holder's quota is back at the latest.
pub(crate) fn latest_end(store: &Store, scheduler: &Scheduler, workload: &WorkloadEntry) -> Option<Seconds> {
    let start = workload.started_at().or(workload.since(QUOTA_RESERVED));
    let by_limit = start.zip(seconds_left(store, workload)).map(|(start, left)| start.plus(left));
    let stopped = match notice_for(store, scheduler, workload).filter(|notice| notice.is_evicted) {
        Some(notice) => Some(Seconds(notice.stop_at.as_second())),
        None => workload.since(EVICTED).or(workload.since(DEACTIVATION_TARGET)),
    };
    Some(by_limit.into_iter().chain(stopped).min()?.plus(workload.grace_seconds()))
}

/// It is worked out from the stored status, so a restart neither shortens nor renews it.
pub(crate) fn notice_for(store: &Store, scheduler: &Scheduler, workload: &WorkloadEntry) -> Option<Notice> {
    let length = Some(policy_for(store, scheduler, workload).notice).filter(|length| *length > 0)?;
    let runs = workload.held().is_some() && workload.active && !workload.deleting && !workload.is_variant();
    let start = workload.started_at().filter(|_| runs)?;
    let deadline = seconds_left(store, workload).map(|left| start.plus(left));
    let (evicted, moving) = (workload.since(EVICTED), workload.moving_since());
    let is_planned = matches!(
        eviction_reason(workload),
        Some(EvictionReason::BudgetExhausted | EvictionReason::NodeMaintenance)
    );
    let (from, stop_at) = match evicted.or(moving) {
        _ if evicted.is_some() && !workload.status.holds(PREEMPTED) && !is_planned => {
            return None;
        }
        Some(since) => (since, deadline.into_iter().fold(since.plus(length), Ord::min)),
        None => (deadline?.plus(-length), deadline?),
    };
    let [from, stop_at] = [from, stop_at].map(|it| Timestamp::from_second(it.0).ok());
    Some(Notice {
        from: from?,
        stop_at: stop_at?,
        is_evicted: evicted.is_some(),
        is_moving: moving.is_some(),
    })
}

/// Returns when the pods of a victim are to be stopped, while that is still to come.
pub(crate) fn notice_period_end(
    store: &Store,
    scheduler: &Scheduler,
    workload: &WorkloadEntry,
    now: Timestamp,
) -> Option<Timestamp> {
    notice_for(store, scheduler, workload)
        .filter(|it| (it.is_evicted || it.is_moving) && it.stop_at > now)
        .map(|it| it.stop_at)
}
