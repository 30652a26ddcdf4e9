//! Losing quota: eviction, deactivation, and the release once the job has stopped.

use berth_api::Time;
use berth_api::config::{RequeuingTimestamp, Settings, WaitForPodsReady};
use berth_api::v1beta2::{PreemptionGatePosition, WorkloadSchedulingStatsEviction as Count};
use jiff::Timestamp;

use super::Step;
use super::eviction_reason::{EvictionReason, Requeue};
use crate::base::conditions::{
    ADMITTED, BLOCKED_ON_PREEMPTION_GATES, Conditions, DEACTIVATION_TARGET, EVICTED, FINISHED, NOTICE,
    REQUEUED, TOOK_OVER,
};
use crate::base::{Event, Lane, Reason};
use crate::store::{WorkloadEntry, running_since};

pub(super) const OUT_OF_TIME: &str = "MaximumExecutionTimeExceeded";

/// The message of a timeout ends in this if the job is to fail. So a later setting fails no job that timed out before.
pub(super) const FAILS: &str = ", so its Job fails";

pub(super) struct Eviction<'a> {
    pub(super) reason: EvictionReason,
    pub(super) cause: &'a str,
    pub(super) message: &'a str,
}

/// Returns since when it is deactivated, if that was not a user's doing.
pub(crate) fn deactivated_by_manager_at(workload: &WorkloadEntry) -> Option<Time> {
    let evicted = workload.status.affirmed(EVICTED).filter(|_| !workload.active)?;
    evicted.reason.starts_with("DeactivatedDueTo").then_some(evicted.last_transition_time)
}

pub(crate) fn must_fail(workload: &WorkloadEntry) -> bool {
    workload.has_timed_out()
        && workload.status.affirmed(EVICTED).is_some_and(|it| it.message.ends_with(FAILS))
}

/// Returns `None` unless it is evicted.
pub(crate) fn eviction_reason(workload: &WorkloadEntry) -> Option<EvictionReason> {
    workload.status.affirmed(EVICTED).map(|it| EvictionReason::of(&it.reason))
}

/// Returns the time that orders it in its queue.
pub(crate) fn queued_at(workload: &WorkloadEntry, settings: &Settings) -> Time {
    let keeps_place =
        |policy: &WaitForPodsReady| policy.requeuing_strategy.timestamp == RequeuingTimestamp::Creation;
    let Some(evicted) = workload.status.affirmed(EVICTED) else { return workload.created };
    match EvictionReason::of(&evicted.reason) {
        EvictionReason::AdmissionCheck => evicted.last_transition_time,
        EvictionReason::PodsReadyTimeout
            if !settings.wait_for_pods_ready.as_ref().is_some_and(keeps_place) =>
        {
            evicted.last_transition_time
        }
        _ => workload.created,
    }
}

impl Step<'_> {
    pub(super) fn evict(&mut self, Eviction { reason, cause, message }: Eviction) {
        let (has_cause, reason) =
            (reason == EvictionReason::Deactivated && !cause.is_empty(), reason.as_str());
        let full_reason = if has_cause { format!("{reason}DueTo{cause}") } else { reason.to_owned() };
        self.raise_lane(Lane::Decide);
        // A second eviction has a time of its own.
        self.unset(EVICTED);
        self.set(EVICTED, true, &full_reason, message);
        if self.status().holds(BLOCKED_ON_PREEMPTION_GATES) {
            self.set(BLOCKED_ON_PREEMPTION_GATES, false, &full_reason, message);
        }
        self.reset_checks();

        let status = &mut self.next.status;
        status.cluster_name = None;
        status.nominated_cluster_names.clear();
        status.unhealthy_nodes.clear();
        for gate in
            status.preemption_gates.iter_mut().filter(|gate| gate.position != PreemptionGatePosition::Closed)
        {
            (gate.position, gate.last_transition_time) = (PreemptionGatePosition::Closed, self.at.time);
        }
        let counts = &mut status.scheduling_stats.get_or_insert_default().evictions;
        match counts.iter_mut().find(|count| count.reason == reason && count.underlying_cause == cause) {
            Some(count) => count.count = count.count.saturating_add(1),
            None => counts.push(Count { reason: reason.into(), underlying_cause: cause.into(), count: 1 }),
        }
        if status.admission.is_some() {
            self.next.events.push(Event::normal(format!("EvictedDueTo{full_reason}"), message));
        }
    }

    /// Only the queue knows the length of a notice, and a job's owner may not be able to read that.
    pub(super) fn record_notice(&mut self) {
        let runs = running_since(self.status()).is_some() && !self.status().holds(FINISHED);
        let Some(until) = self.situation.notice_until.filter(|_| runs) else { return self.unset(NOTICE) };
        let cause =
            self.status().affirmed(EVICTED).or(self.status().affirmed(crate::base::conditions::MOVING));
        let reason = cause.map_or(OUT_OF_TIME.into(), |it| it.reason.clone());
        self.set(NOTICE, true, &reason, &until.to_string());
    }

    pub(super) fn back_off_until(&mut self, time: Timestamp) {
        let due = &mut self.next.status.requeue_state.get_or_insert_default().requeue_at;
        *due = (*due).max(Some(Time::truncated(time)));
    }

    /// Only the spec can deactivate it, so this condition asks for that write.
    pub(super) fn call_for_deactivation(&mut self, cause: &str, message: &str) {
        self.raise_lane(Lane::Decide);
        self.set(DEACTIVATION_TARGET, true, cause, message);
    }

    /// Evicts an inactive Workload if that is still to do. Returns whether it is inactive, or about to be.
    pub(super) fn follow_deactivation(&mut self) -> bool {
        let target = self.status().affirmed(DEACTIVATION_TARGET).cloned();
        if self.situation.workload.active {
            return target.is_some();
        }
        if target.is_some() || !self.status().holds(EVICTED) {
            let (cause, message) = match &target {
                Some(target) => {
                    (target.reason.as_str(), format!("The workload is deactivated due to {}", target.message))
                }
                None => ("", "The workload is deactivated".to_owned()),
            };
            // A target that another manager keeps alive must not count as a new eviction each time.
            match self.status().affirmed(EVICTED).is_some_and(|evicted| evicted.message == message) {
                true => self.reset_checks(),
                false => {
                    self.evict(Eviction { reason: EvictionReason::Deactivated, cause, message: &message })
                }
            }
            self.unset(DEACTIVATION_TARGET);
            self.next.status.requeue_state = None;
        }
        true
    }

    pub(super) fn while_evicted(&mut self) {
        if !self.follow_deactivation() && self.follow_rejection() {
            return;
        }
        let Some(evicted) = self.status().affirmed(EVICTED).cloned() else { return };
        if self.situation.job.is_some_and(|job| job.stopped) {
            let at_once = EvictionReason::of(&evicted.reason).requeue() == Requeue::AtOnce;
            self.set(REQUEUED, at_once, &evicted.reason, &evicted.message);
            let reason =
                if self.situation.workload.active { Reason::PENDING_EVALUATION } else { Reason::DEACTIVATED };
            self.release(reason, &evicted.message);
            // Whoever reactivates it means it to run again, so it starts with a full allowance.
            if evicted.reason.ends_with(OUT_OF_TIME) {
                self.next.status.accumulated_past_execution_time_seconds = None;
            }
        } else {
            self.requeue_if_due();
        }
    }

    pub(super) fn release(&mut self, reason: Reason, message: &str) {
        self.raise_lane(Lane::Decide);
        self.record_run();
        if let Some(start) = running_since(self.status()) {
            let ran = i32::try_from(self.seconds_since(start)).unwrap_or(i32::MAX);
            let total = self.next.status.accumulated_past_execution_time_seconds.get_or_insert(0);
            *total = total.saturating_add(ran);
        }
        self.next.status.admission = None;
        self.unset(TOOK_OVER);
        self.deny_quota(reason, message);
        if self.status().holds(ADMITTED) {
            match self.checks_are_ready() {
                true => self.set(ADMITTED, false, "NoReservation", "The workload has no reservation"),
                false => {
                    let message = "The workload has no reservation and not all checks ready";
                    self.set(ADMITTED, false, "NoReservationUnsatisfiedChecks", message);
                }
            }
        }
        self.report_pods_ready();
    }
}
