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
pub(crate) mod conditions;
mod dispatch;
mod eviction;
mod holding;
mod holds;
mod leftovers;
mod reasons;
mod waiting;

use std::collections::BTreeSet;

use berth_api::config::Settings;
use berth_api::v1beta2::{Admission, PodSetRequest, WorkloadStatus};
use berth_api::{SmolStr, Time};
use jiff::Timestamp;

use self::conditions::{ADMITTED, Conditions, EVICTED, FINISHED, Moment, QUOTA_RESERVED};
pub(crate) use self::dispatch::Dispatch;
pub(crate) use self::eviction::{
    BY_FAMILY, BY_MIGRATION, BY_RESTART, BY_VARIANT, deactivated_by_manager_at, queued_at,
};
pub(crate) use self::holding::backoff_seconds;
pub(crate) use self::holds::{Hold, hold, is_pending, is_put_aside, keeps_quota, may_start, personal_hold};
pub(crate) use self::leftovers::leftovers;
pub(crate) use self::reasons::{Reason, has_fine_reasons};
use crate::agenda::Lane;
use crate::events::Event;
use crate::index::{Route, WorkloadEntry};
use crate::topology::Amendment;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Waiting,
    /// It holds quota, and waits for its admission checks.
    Reserved,
    Admitted,
    /// It holds quota until its job has stopped.
    Evicted,
    Finished,
}

impl Phase {
    pub(crate) fn of(status: &WorkloadStatus) -> Self {
        match (
            status.holds(FINISHED),
            status.holds(QUOTA_RESERVED),
            status.holds(EVICTED),
            status.holds(ADMITTED),
        ) {
            (true, ..) => Self::Finished,
            (_, false, ..) => Self::Waiting,
            (_, _, true, _) => Self::Evicted,
            (_, _, _, true) => Self::Admitted,
            _ => Self::Reserved,
        }
    }
}

/// Everything that the next status depends on.
pub(crate) struct Situation<'a> {
    pub(crate) now: Timestamp,
    pub(crate) settings: &'a Settings,
    pub(crate) workload: &'a WorkloadEntry,
    pub(crate) route: Route<'a>,
    /// Its own, or its queue's default.
    pub(crate) time_limit: Option<i32>,
    pub(crate) job: Option<JobFacts>,
    pub(crate) order: Option<Order<'a>>,
}

#[derive(Clone, Copy)]
pub(crate) struct JobFacts {
    /// It is suspended, and its pods are gone.
    pub(crate) stopped: bool,
    /// Its pods run on this reservation, admitted or not.
    pub(crate) runs: bool,
    pub(crate) pods_ready: bool,
    /// It will have no pods as it is, so its Workload is put aside.
    pub(crate) on_hold: bool,
}

/// What the scheduler or the job calls for.
pub(crate) enum Order<'a> {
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
        reason: &'static str,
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
    /// A change to its topology assignment.
    Amend(&'a Amendment),
    /// For the MultiKueue check of that name.
    Dispatch(&'a SmolStr, Dispatch),
    Wait(Verdict),
}

/// Why the scheduler leaves it waiting.
pub(crate) struct Verdict {
    pub(crate) reason: Reason,
    pub(crate) message: String,
    pub(crate) requests: Vec<PodSetRequest>,
    /// It was judged itself, as opposed to parked with its look-alikes.
    pub(crate) judged: bool,
    /// It would preempt, but for a preemption gate.
    pub(crate) is_gated: bool,
}

pub(crate) struct Next {
    /// Equal to the stored one if there is nothing to write.
    pub(crate) status: WorkloadStatus,
    pub(crate) lane: Lane,
    pub(crate) events: Vec<Event>,
    pub(crate) wake_at: Option<Timestamp>,
}

impl Situation<'_> {
    /// The checks that it should have; `None` while its ClusterQueue is missing.
    pub(crate) fn wanted_checks(&self) -> Option<BTreeSet<SmolStr>> {
        let admission = match self.order {
            Some(Order::Reserve(admission)) => Some(admission),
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
        match (Phase::of(&self.workload.status), &self.order) {
            (Phase::Finished, _) => {}
            (_, Some(Order::Finish { reason, message })) => step.finish(reason, message),
            (Phase::Waiting, Some(Order::Reserve(admission))) => step.reserve(admission),
            (Phase::Waiting, Some(Order::TakeOver { admission, variant })) => {
                step.take_over(admission, variant)
            }
            (Phase::Waiting, Some(Order::Withdraw { sequence })) => step.withdraw(*sequence),
            _ if self.job.is_some_and(|job| job.on_hold) => step.put_aside(),
            (Phase::Waiting, _) => step.while_waiting(),
            (Phase::Reserved | Phase::Admitted, _) => step.while_holding(),
            (Phase::Evicted, _) => step.while_evicted(),
        }
        step.explain_admission();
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

    fn hurry(&mut self, lane: Lane) {
        self.next.lane = self.next.lane.min(lane);
    }

    /// Whether `time` has come. If not, the Workload is looked at again then.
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
        self.hurry(if self.status().holds(QUOTA_RESERVED) { Lane::Decide } else { Lane::Tidy });
        self.set(FINISHED, true, reason, message);
    }
}

fn after_seconds(time: Time, seconds: i64) -> Timestamp {
    crate::agenda::later(time.0, std::time::Duration::from_secs(seconds.try_into().unwrap_or(0)))
}
