//! The condition types of Kueue's API, and how conditions are read and set.

use berth_api::meta::{Condition, ConditionStatus};
use berth_api::v1beta2::WorkloadStatus;
use berth_api::{SmolStr, Time};

use super::events::shortened;

pub(crate) const ACTIVE: &str = "Active";
pub(crate) const QUOTA_RESERVED: &str = "QuotaReserved";
pub(crate) const ADMITTED: &str = "Admitted";
pub(crate) const EVICTED: &str = "Evicted";
pub(crate) const PREEMPTED: &str = "Preempted";
pub(crate) const REQUEUED: &str = "Requeued";
pub(crate) const DEACTIVATION_TARGET: &str = "DeactivationTarget";
pub(crate) const FINISHED: &str = "Finished";
pub(crate) const PODS_READY: &str = "PodsReady";
pub(crate) const PODS_SCHEDULED: &str = "PodsScheduled";
pub(crate) const BLOCKED_ON_PREEMPTION_GATES: &str = "BlockedOnPreemptionGates";
pub(crate) const WAITING_FOR_REPLACEMENT_PODS: &str = "WaitingForReplacementPods";
/// Berth's own: the default time limit that binds the Workload.
pub const TIME_LIMIT: &str = "berth/DefaultTimeLimit";
/// Berth's own: the last run that has ended, for the usage ledger.
pub(crate) const LAST_RUN: &str = "berth/LastRun";
/// Berth's own: the Workload is under notice. The message is the time at which it will be stopped.
pub(crate) const NOTICE: &str = "berth/Notice";
/// Berth's own: the job is being moved, and the message has its new place. It turns false once the job is there.
pub(crate) const MOVING: &str = "berth/Moving";
/// Berth's own: the slice got its quota while its job ran, and was not admitted at once. The message has the pods of
/// each pod set that ran.
pub(crate) const TOOK_OVER: &str = "berth/TookOver";

/// The conditions that the field manager `kueue-admission` owns.
pub(crate) const OWNED: [&str; 15] = [
    QUOTA_RESERVED,
    ADMITTED,
    EVICTED,
    PREEMPTED,
    REQUEUED,
    DEACTIVATION_TARGET,
    FINISHED,
    PODS_READY,
    PODS_SCHEDULED,
    BLOCKED_ON_PREEMPTION_GATES,
    TIME_LIMIT,
    LAST_RUN,
    NOTICE,
    MOVING,
    TOOK_OVER,
];

pub(crate) const LONGEST_MESSAGE: usize = 32 * 1024;

pub(crate) trait Conditions {
    fn list(&self) -> &[Condition];

    fn condition(&self, kind: &str) -> Option<&Condition> {
        self.list().iter().find(|condition| condition.kind == kind)
    }

    /// Returns the condition, if it is true.
    fn affirmed(&self, kind: &str) -> Option<&Condition> {
        self.condition(kind).filter(|condition| condition.is_true())
    }

    /// Returns the condition, if it is false.
    fn denied(&self, kind: &str) -> Option<&Condition> {
        self.condition(kind).filter(|condition| condition.status == ConditionStatus::False)
    }

    fn holds(&self, kind: &str) -> bool {
        self.affirmed(kind).is_some()
    }
}

impl Conditions for Vec<Condition> {
    fn list(&self) -> &[Condition] {
        self
    }
}

impl Conditions for WorkloadStatus {
    fn list(&self) -> &[Condition] {
        &self.conditions
    }
}

/// When, and for which generation, conditions are being set.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    pub(crate) time: Time,
    pub(crate) generation: i64,
}

impl Moment {
    /// The transition time moves only when the status does.
    pub(crate) fn set(
        self,
        conditions: &mut Vec<Condition>,
        kind: &'static str,
        holds: bool,
        reason: &str,
        message: &str,
    ) {
        let new = Condition {
            kind: SmolStr::new_static(kind),
            status: holds.into(),
            reason: reason.into(),
            message: shortened(message, LONGEST_MESSAGE),
            last_transition_time: self.time,
            observed_generation: Some(self.generation).filter(|generation| *generation > 0),
        };
        match conditions.iter_mut().find(|old| old.kind == kind) {
            Some(old) if old.status == new.status => {
                *old = Condition { last_transition_time: old.last_transition_time, ..new }
            }
            Some(old) => *old = new,
            None => conditions.push(new),
        }
    }
}

/// The message of an eviction is the only record of the preemptor.
pub(crate) fn preemptor_uid(message: &str) -> Option<&str> {
    message.split_once("(UID: ")?.1.split([',', ')']).next()
}
