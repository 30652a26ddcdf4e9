//! A Workload's life, as a pure function from its situation to its next status.
//!
//! ```text
//! Waiting ──reserve──▶ Reserved ──checks ready──▶ Admitted ──job ends──▶ Finished
//!    ▲                    │                           │
//!    └───job stopped─── Evicted ◀─────────────────────┘
//! ```
//!
//! Every timer is worked out from times stored in the status, so a restart loses none.

mod checks;
mod dispatch;
mod eviction;
mod eviction_reason;
mod holding;
mod leftovers;
mod readiness;
#[cfg(test)]
mod tests;
mod waiting;

use std::collections::BTreeSet;

use berth_api::config::Settings;
use berth_api::gates::Gate;
use berth_api::v1beta2::{Admission, PodSetRequest, WorkloadStatus};
use berth_api::{SmolStr, Time};
use jiff::Timestamp;

pub(crate) use self::dispatch::Dispatch;
pub(crate) use self::eviction::{deactivated_by_manager_at, eviction_reason, must_fail, queued_at};
pub(crate) use self::eviction_reason::EvictionReason;
use self::eviction_reason::Requeue;
pub(crate) use self::holding::backoff_seconds;
pub(crate) use self::leftovers::leftovers;
use crate::base::conditions::{Conditions, EVICTED, FINISHED, Moment, QUOTA_RESERVED, REQUEUED};
use crate::base::{Event, Lane, Reason, later};
use crate::store::{Phase, Route, WorkloadEntry};

/// Everything that the next status depends on.
pub(crate) struct Situation<'a> {
    pub(crate) now: Timestamp,
    pub(crate) settings: &'a Settings,
    pub(crate) workload: &'a WorkloadEntry,
    pub(crate) route: Route<'a>,
    /// This is the Workload's own limit, or else its queue's default.
    pub(crate) time_limit: Option<i32>,
    /// This is the default alone, if it binds.
    pub(crate) default_limit: Option<i32>,
    /// The seconds that a slice takes over from the one that it replaces.
    pub(crate) inherited_seconds: Option<i32>,
    /// The running pods of each pod set that it takes over.
    pub(crate) inherited_pods: Option<berth_api::Map<i32>>,
    pub(crate) fails_on_timeout: bool,
    /// When it will be stopped, once its notice has begun.
    pub(crate) notice_until: Option<Time>,
    /// It is `None` if no ledger is kept of its runs.
    pub(crate) billing: Option<Billing>,
    /// Says whether every pod has a node. It is `None` while there is no pod.
    pub(crate) pods_scheduled: Option<bool>,
    /// Its failed hosts that have no replacement yet. It is `None` while the nodes are not known.
    pub(crate) unhealthy_hosts: Option<&'a [SmolStr]>,
    pub(crate) job: Option<JobFacts>,
    pub(crate) transition: Option<Transition<'a>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Billing {
    /// The second at which its pods ended, if that was well before now.
    pub(crate) ended_at: Option<i64>,
}

#[derive(Clone, Copy)]
pub(crate) struct JobFacts {
    /// It is suspended, and its pods are gone.
    pub(crate) stopped: bool,
    /// Its pods run on this reservation, admitted or not.
    pub(crate) runs: bool,
    pub(crate) pods_ready: bool,
    /// It will have no pods as it is, so its Workload is put on hold.
    pub(crate) on_hold: bool,
}

/// What the scheduler or the job calls for.
pub(crate) enum Transition<'a> {
    Finish {
        reason: SmolStr,
        message: SmolStr,
    },
    Reserve(&'a Admission),
    /// A parent is to run on the admission of that variant.
    TakeOver {
        admission: &'a Admission,
        variant: &'a str,
    },
    /// All variants of a parent have been rejected.
    GiveUp,
    Evict {
        reason: EvictionReason,
        message: String,
    },
    /// A reservation that had no answer is no longer wanted. Any write to this version shuts it out.
    Withdraw {
        sequence: u64,
    },
    Preempt {
        reason: &'static str,
        message: &'a str,
    },
    /// Its pods take more than it was admitted for. The text says how.
    StopGrowth(&'a str),
    /// Its topology assignment changes.
    UpdateAssignment(&'a AssignmentUpdate),
    /// Its job has stopped for a move, and is to start again with this admission.
    EndMove(Admission),
    /// The MultiKueue check of that name moves on.
    Dispatch(&'a SmolStr, Dispatch),
    Wait(Verdict),
}

/// Why the scheduler leaves it waiting.
pub(crate) struct Verdict {
    pub(crate) reason: Reason,
    pub(crate) message: String,
    pub(crate) requests: Vec<PodSetRequest>,
    /// The scheduler evaluated this very Workload, and not only an equivalent one.
    pub(crate) evaluated: bool,
    /// It would preempt, but for a preemption gate.
    pub(crate) is_gated: bool,
    /// It waits for its victims to stop.
    pub(crate) preempts: bool,
}

pub(crate) struct Next {
    /// It equals the stored status if there is nothing to write.
    pub(crate) status: WorkloadStatus,
    pub(crate) lane: Lane,
    pub(crate) events: Vec<Event>,
    pub(crate) wake_at: Option<Timestamp>,
}

impl Situation<'_> {
    /// Returns the checks that it should have, or `None` while its ClusterQueue is missing.
    pub(crate) fn wanted_checks(&self) -> Option<BTreeSet<SmolStr>> {
        let admission = match self.transition {
            Some(Transition::Reserve(admission)) => Some(admission),
            _ => self.workload.status.admission.as_deref(),
        };
        // A parent's checks are passed by its variants.
        let queue = self.route.cluster?;
        Some(if self.workload.is_parent() { BTreeSet::new() } else { queue.checks_for(admission) })
    }

    pub(crate) fn next(&self) -> Next {
        let mut step = Step {
            at: Moment { time: Time::truncated(self.now), generation: self.workload.generation },
            next: Next {
                status: (*self.workload.status).clone(),
                lane: Lane::Inform,
                events: Vec::new(),
                wake_at: None,
            },
            situation: self,
        };
        match (Phase::of(&self.workload.status), &self.transition) {
            (Phase::Finished, _) => {}
            (_, Some(Transition::Finish { reason, message })) => step.finish(reason, message),
            (Phase::Waiting, Some(Transition::Reserve(admission))) => step.reserve(admission),
            (Phase::Waiting, Some(Transition::TakeOver { admission, variant })) => {
                step.take_over(admission, variant)
            }
            (Phase::Waiting, Some(Transition::Withdraw { sequence })) => step.withdraw(*sequence),
            _ if self.job.is_some_and(|job| job.on_hold) => step.put_on_hold(),
            (Phase::Waiting, _) => step.while_waiting(),
            (Phase::Reserved | Phase::Admitted, _) => step.while_holding(),
            (Phase::Evicted, _) => step.while_evicted(),
        }
        step.explain_admission();
        step.record_default_limit();
        step.forget_move();
        step.record_notice();
        step.next
    }
}

/// A next status in the making.
struct Step<'a> {
    situation: &'a Situation<'a>,
    at: Moment,
    next: Next,
}

impl Step<'_> {
    fn status(&self) -> &WorkloadStatus {
        &self.next.status
    }

    fn set(&mut self, kind: &'static str, holds: bool, reason: &str, message: &str) {
        self.at.set(&mut self.next.status.conditions, kind, holds, reason, message);
    }

    fn deny_quota(&mut self, reason: Reason, message: &str) {
        self.set(QUOTA_RESERVED, false, reason.word(self.situation.settings), message);
    }

    fn unset(&mut self, kind: &str) {
        self.next.status.conditions.retain(|condition| condition.kind != kind);
    }

    fn raise_lane(&mut self, lane: Lane) {
        self.next.lane = self.next.lane.min(lane);
    }

    /// Returns whether `time` has come. If not, the Workload is reconciled again then.
    fn is_due(&mut self, time: Timestamp) -> bool {
        if time > self.situation.now {
            self.next.wake_at = Some(self.next.wake_at.map_or(time, |other| other.min(time)));
        }
        time <= self.situation.now
    }

    fn seconds_since(&self, time: Time) -> i64 {
        (self.at.time.0.as_second() - time.0.as_second()).max(0)
    }

    fn finish(&mut self, reason: &str, message: &str) {
        self.raise_lane(if self.status().holds(QUOTA_RESERVED) { Lane::Decide } else { Lane::Tidy });
        if Phase::of(self.status()) == Phase::Evicted
            && let Some(evicted) = self.status().affirmed(EVICTED).cloned()
        {
            // Without this gate, the condition of a pod's Workload tells only of the eviction, as any other's does.
            let is_requeued = self.situation.workload.details().pod_owner.is_some()
                && !self.situation.settings.gates.enabled(Gate::SkipReassignmentForPodOwnedWorkloads)
                && EvictionReason::of(&evicted.reason).requeue() == Requeue::AtOnce;
            self.set(REQUEUED, is_requeued, &evicted.reason, &evicted.message);
        }
        self.set(FINISHED, true, reason, message);
        if self.situation.billing.is_some_and(|billing| billing.ended_at.is_some()) {
            self.record_run();
        }
    }

    /// Keeps the run that ends now in the status, for the ledger.
    fn record_run(&mut self) {
        let Some((billing, run)) = self.situation.billing.zip(self.situation.workload.current_run()) else {
            return;
        };
        let end = run.end.map(|end| end.at).or(billing.ended_at).unwrap_or(self.at.time.0.as_second());
        if end > run.start || billing.ended_at.is_some() {
            run.record(end, &mut self.next.status.conditions, self.at);
        }
    }
}

fn after_seconds(time: Time, seconds: i64) -> Timestamp {
    later(time.0, std::time::Duration::from_secs(seconds.try_into().unwrap_or(0)))
}

pub(crate) enum AssignmentUpdate {
    Placed(Admission),
    /// It has fewer places, which are released once that is stored.
    Trimmed(Admission),
    /// Its job is to be stopped, and then to get this admission.
    Moving {
        reason: &'static str,
        cause: String,
        admission: Admission,
    },
    Evicted(EvictionReason, String),
}
