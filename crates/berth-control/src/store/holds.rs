//! What keeps a Workload from the scheduler, or its job from starting.

use berth_api::resource::Key;
use berth_api::v1beta2::{CheckState, WorkloadStatus};
use berth_api::{SmolStr, Time};
use jiff::Timestamp;

use super::phase::Phase;
use super::queues::Route;
use super::workload::WorkloadEntry;
use crate::base::Reason;
use crate::base::conditions::{
    Conditions, DEACTIVATION_TARGET, QUOTA_RESERVED, REQUEUED, WAITING_FOR_REPLACEMENT_PODS,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Hold {
    Deleting,
    Deactivated,
    TimedOut,
    Gated(SmolStr),
    /// Its job's controller has put it on hold.
    ByController,
    ByUser,
    /// The text says which other jobs must end first.
    Awaits(SmolStr),
    NoLocalQueue(Key),
    LocalQueueStopped(Key),
    NoClusterQueue(SmolStr),
    ClusterQueueInactive(SmolStr),
    BackingOff(Time),
    /// It was evicted for this reason, and is not back yet.
    NotRequeued(SmolStr),
    FailedChecks,
}

impl Hold {
    /// Returns the reason that its QuotaReserved condition gives, where another condition does not tell already.
    pub(crate) fn reason(&self) -> Option<Reason> {
        match self {
            Self::Gated(_) => Some(Reason::GATED),
            Self::NoLocalQueue(_) | Self::NoClusterQueue(_) => Some(Reason::MISCONFIGURED),
            Self::LocalQueueStopped(_) | Self::ClusterQueueInactive(_) | Self::ByUser | Self::Awaits(_) => {
                Some(Reason::SUSPENDED)
            }
            Self::FailedChecks => Some(Reason::PENDING_EVALUATION),
            Self::Deleting
            | Self::Deactivated
            | Self::TimedOut
            | Self::ByController
            | Self::BackingOff(_)
            | Self::NotRequeued(_) => None,
        }
    }

    pub(crate) fn message(&self) -> String {
        match self {
            Self::Deleting => "The workload is being deleted".to_owned(),
            Self::Deactivated => "The workload is deactivated".to_owned(),
            Self::TimedOut => "The workload has run out of time; `berth resume workload` queues it again with its whole limit".to_owned(),
            Self::Gated(gates) => format!("Admission is gated by: {gates}"),
            Self::ByController => "The workload is on hold".to_owned(),
            Self::ByUser => "The workload is held until `berth release` is run on its job".to_owned(),
            Self::Awaits(message) => message.to_string(),
            Self::NoLocalQueue(key) => format!("LocalQueue {} doesn't exist", key.name()),
            Self::LocalQueueStopped(key) => format!("LocalQueue {} is inactive", key.name()),
            Self::NoClusterQueue(name) => format!("ClusterQueue {name} doesn't exist"),
            Self::ClusterQueueInactive(name) => format!("ClusterQueue {name} is inactive"),
            Self::BackingOff(until) => format!("The workload is backing off until {until}"),
            Self::NotRequeued(reason) => {
                format!("The workload has not been requeued after its eviction ({reason})")
            }
            Self::FailedChecks => "The workload has failed admission checks".to_owned(),
        }
    }
}

/// Returns what holds back a Workload in [`Phase::Waiting`].
pub(crate) fn hold(workload: &WorkloadEntry, route: Route, now: Timestamp) -> Option<Hold> {
    own_hold(workload)
        .or_else(|| queue_hold(workload, route))
        .or_else(|| eviction_hold(workload, now))
        .or_else(|| {
            route.cluster?.inactive.as_ref()?;
            Some(Hold::ClusterQueueInactive(route.cluster_name.into()))
        })
}

/// Returns whether several people or jobs hold it back, so that no single step lets it start.
pub(crate) fn has_several_holds(workload: &WorkloadEntry, route: Route) -> bool {
    // One command resumes both.
    let is_stopped = !workload.active || route.is_stopped_locally();
    usize::from(is_stopped) + waiting_holds(workload).count() > 1
}

/// Returns what holds it back whatever the state of its queues.
pub(crate) fn workload_hold(workload: &WorkloadEntry, now: Timestamp) -> Option<Hold> {
    let waits = Phase::of(&workload.status) == Phase::Waiting;
    own_hold(workload).or_else(|| eviction_hold(workload, now).filter(|_| waits))
}

/// Returns whether it counts among its queue's pending Workloads. For a parent, its variants do.
pub(crate) fn is_pending(workload: &WorkloadEntry) -> bool {
    Phase::of(&workload.status) == Phase::Waiting && own_hold(workload).is_none() && !workload.is_parent()
}

pub(crate) fn may_start(workload: &WorkloadEntry) -> bool {
    Phase::of(&workload.status) == Phase::Admitted && keeps_quota(workload)
}

/// Returns whether it holds quota, with no eviction on its way.
pub(crate) fn keeps_quota(workload: &WorkloadEntry) -> bool {
    matches!(Phase::of(&workload.status), Phase::Reserved | Phase::Admitted)
        && own_hold(workload).is_none()
        && !has_failed_checks(workload)
}

pub(crate) fn is_on_hold(status: &WorkloadStatus) -> bool {
    status.denied(QUOTA_RESERVED).is_some_and(|condition| Reason::ON_HOLD.is(&condition.reason))
}

fn own_hold(workload: &WorkloadEntry) -> Option<Hold> {
    let status = &workload.status;
    let waits = !status.holds(QUOTA_RESERVED);
    let put_on_hold = is_on_hold(status);
    if workload.deleting {
        Some(Hold::Deleting)
    } else if workload.has_timed_out() {
        Some(Hold::TimedOut)
    } else if !workload.active || status.holds(DEACTIVATION_TARGET) {
        Some(Hold::Deactivated)
    } else if put_on_hold || (waits && status.holds(WAITING_FOR_REPLACEMENT_PODS)) {
        Some(Hold::ByController)
    } else {
        waits.then(|| waiting_holds(workload).next()).flatten()
    }
}

/// Returns the holds that keep it from getting quota, and take none away.
fn waiting_holds(workload: &WorkloadEntry) -> impl Iterator<Item = Hold> {
    let (awaits, gates) = (&workload.details().awaits, &workload.gated_by);
    let holds = [
        workload.is_held_by_user().then_some(Hold::ByUser),
        (!awaits.is_empty()).then(|| Hold::Awaits(awaits.clone())),
        (!gates.is_empty()).then(|| Hold::Gated(gates.clone())),
    ];
    holds.into_iter().flatten()
}

fn queue_hold(workload: &WorkloadEntry, route: Route) -> Option<Hold> {
    match route.local {
        None => Some(Hold::NoLocalQueue(workload.local_queue.clone())),
        Some(_) if route.is_stopped_locally() => Some(Hold::LocalQueueStopped(workload.local_queue.clone())),
        Some(_) => route.cluster.is_none().then(|| Hold::NoClusterQueue(route.cluster_name.into())),
    }
}

fn eviction_hold(workload: &WorkloadEntry, now: Timestamp) -> Option<Hold> {
    let backoff = workload
        .status
        .requeue_state
        .as_ref()
        .and_then(|state| state.requeue_at)
        .filter(|until| until.0 > now);
    let not_requeued =
        || workload.status.denied(REQUEUED).map(|condition| Hold::NotRequeued(condition.reason.clone()));
    backoff
        .map(Hold::BackingOff)
        .or_else(not_requeued)
        .or_else(|| has_failed_checks(workload).then_some(Hold::FailedChecks))
}

fn has_failed_checks(workload: &WorkloadEntry) -> bool {
    workload
        .status
        .admission_checks
        .iter()
        .any(|check| matches!(check.state, CheckState::Retry | CheckState::Rejected))
}
