//! Losing quota: eviction, deactivation, and the release once the job has stopped.

use berth_api::Time;
use berth_api::config::{RequeuingTimestamp, Settings, WaitForPodsReady};
use berth_api::v1beta2::{PreemptionGatePosition, WorkloadSchedulingStatsEviction as Count};
use jiff::Timestamp;

use super::Step;
use crate::base::conditions::{
    ADMITTED, BLOCKED_ON_PREEMPTION_GATES, Conditions, DEACTIVATION_TARGET, EVICTED, REQUEUED,
};
use crate::base::{Event, Lane, Reason};
use crate::store::WorkloadEntry;

pub(super) const BY_PREEMPTION: &str = "Preempted";
pub(super) const BY_CHECK: &str = "AdmissionCheck";
pub(super) const BY_TIMEOUT: &str = "PodsReadyTimeout";
pub(super) const BY_LOCAL_QUEUE: &str = "LocalQueueStopped";
pub(super) const BY_CLUSTER_QUEUE: &str = "ClusterQueueStopped";
pub(super) const BY_DEACTIVATION: &str = "Deactivated";
pub(super) const BY_NODE_FAILURES: &str = "NodeFailures";
pub(super) const BY_GROWTH: &str = "PodsExceedAdmission";
pub(crate) const BY_MIGRATION: &str = "FlavorMigration";
pub(crate) const BY_VARIANT: &str = "VariantEvicted";
pub(crate) const BY_CONCURRENT_ADMISSION: &str = "ConcurrentAdmission";
pub(crate) const BY_RESTART: &str = "JobRestarted";
pub(super) const OUT_OF_TIME: &str = "MaximumExecutionTimeExceeded";

pub(super) struct Eviction<'a> {
    pub(super) reason: &'static str,
    pub(super) cause: &'a str,
    pub(super) message: &'a str,
}

/// Returns since when it is deactivated, if that was not a user's doing.
pub(crate) fn deactivated_by_manager_at(workload: &WorkloadEntry) -> Option<Time> {
    let evicted = workload.status.affirmed(EVICTED).filter(|_| !workload.active)?;
    evicted.reason.starts_with("DeactivatedDueTo").then_some(evicted.last_transition_time)
}

/// Returns the time that orders it in its queue.
pub(crate) fn queued_at(workload: &WorkloadEntry, settings: &Settings) -> Time {
    let keeps_place =
        |policy: &WaitForPodsReady| policy.requeuing_strategy.timestamp == RequeuingTimestamp::Creation;
    match workload.status.affirmed(EVICTED) {
        Some(evicted) if evicted.reason == BY_CHECK => evicted.last_transition_time,
        Some(evicted)
            if evicted.reason == BY_TIMEOUT
                && !settings.wait_for_pods_ready.as_ref().is_some_and(keeps_place) =>
        {
            evicted.last_transition_time
        }
        _ => workload.created,
    }
}

impl Step<'_> {
    pub(super) fn evict(&mut self, Eviction { reason, cause, message }: Eviction) {
        let full_reason = match reason {
            BY_DEACTIVATION if !cause.is_empty() => format!("{reason}DueTo{cause}"),
            _ => reason.to_owned(),
        };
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
                false => self.evict(Eviction { reason: BY_DEACTIVATION, cause, message: &message }),
            }
            self.unset(DEACTIVATION_TARGET);
            self.next.status.requeue_state = None;
        }
        true
    }

    pub(super) fn while_evicted(&mut self) {
        self.follow_deactivation();
        let Some(evicted) = self.status().affirmed(EVICTED).cloned() else { return };
        if self.situation.job.is_some_and(|job| job.stopped) {
            let at_once = matches!(
                evicted.reason.as_str(),
                BY_PREEMPTION
                    | BY_NODE_FAILURES
                    | BY_GROWTH
                    | BY_RESTART
                    | BY_MIGRATION
                    | BY_VARIANT
                    | BY_CONCURRENT_ADMISSION
            );
            self.set(REQUEUED, at_once, &evicted.reason, &evicted.message);
            let reason =
                if self.situation.workload.active { Reason::PENDING_EVALUATION } else { Reason::DEACTIVATED };
            self.release(reason, &evicted.message);
            // Whoever reactivates it means it to run again, so it starts with a full allowance.
            if evicted.reason.ends_with(OUT_OF_TIME) {
                self.next.status.accumulated_past_execution_time_seconds = None;
            }
        }
    }

    pub(super) fn release(&mut self, reason: Reason, message: &str) {
        self.raise_lane(Lane::Decide);
        self.next.status.admission = None;
        self.deny_quota(reason, message);
        if let Some(admitted) = self.status().affirmed(ADMITTED) {
            let ran = i32::try_from(self.seconds_since(admitted.last_transition_time)).unwrap_or(i32::MAX);
            let total = self.next.status.accumulated_past_execution_time_seconds.get_or_insert(0);
            *total = total.saturating_add(ran);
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
