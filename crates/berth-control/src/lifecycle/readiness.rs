//! Whether a Workload's pods are scheduled and ready, and its eviction if they are not in time.

use std::time::Duration;

use berth_api::PodsReadyTimeouts;
use berth_api::config::{RequeuingStrategy, WaitForPodsReady};

use super::eviction::Eviction;
use super::{EvictionReason, Step, after_seconds, backoff_seconds};
use crate::base::conditions::{ADMITTED, Conditions, PODS_READY, PODS_SCHEDULED};
use crate::base::{Lane, later};

const WAIT_FOR_SCHEDULING: &str = "WaitForScheduling";
const WAIT_FOR_START: &str = "WaitForStart";
const WAIT_FOR_RECOVERY: &str = "WaitForRecovery";
const NOT_READY: &str = "Not all pods are ready or succeeded";

impl<'a> Step<'a> {
    /// A variant has no pods of its own.
    fn readiness_policy(&self) -> Option<&'a WaitForPodsReady> {
        self.situation.settings.wait_for_pods_ready.as_ref().filter(|_| !self.situation.workload.is_variant())
    }

    pub(super) fn enforce_readiness(&mut self) -> bool {
        let (Some(policy), Some(admitted)) = (self.readiness_policy(), self.status().affirmed(ADMITTED))
        else {
            return false;
        };
        // The limit is the webhook's to enforce, since a copy on a worker was accepted under another.
        let own =
            Some(&self.situation.workload.details().pods_ready_timeouts).filter(|text| !text.is_empty());
        let own = own.and_then(|text| PodsReadyTimeouts::parse(text, Duration::MAX).ok());
        let for_start = own.map_or(policy.timeout, |it| it.timeout);
        let for_recovery = own.and_then(|it| it.recovery_timeout).or(policy.recovery_timeout);
        let (cause, since, timeout) = match self.status().condition(PODS_READY) {
            Some(ready) if ready.is_true() => return false,
            Some(lost) if lost.reason == WAIT_FOR_RECOVERY => {
                (WAIT_FOR_RECOVERY, lost.last_transition_time, for_recovery)
            }
            Some(unready) if unready.reason == WAIT_FOR_SCHEDULING => {
                let timeout = self.unscheduled_timeout().map_or(for_start, |it| it.min(for_start));
                (WAIT_FOR_SCHEDULING, admitted.last_transition_time, Some(timeout))
            }
            _ => (WAIT_FOR_START, admitted.last_transition_time, Some(for_start)),
        };
        if !timeout.is_some_and(|timeout| self.is_due(later(since.0, timeout))) {
            return false;
        }
        let attempt =
            self.status().requeue_state.as_ref().and_then(|state| state.count).unwrap_or(0).saturating_add(1);
        if policy.requeuing_strategy.backoff_limit_count.is_some_and(|limit| attempt > limit) {
            self.call_for_deactivation(
                "RequeuingLimitExceeded",
                "exceeding the maximum number of re-queuing retries",
            );
            return true;
        }
        let RequeuingStrategy { backoff_base_seconds, backoff_max_seconds, .. } = policy.requeuing_strategy;
        let wait = backoff_seconds(backoff_base_seconds, backoff_max_seconds, attempt);
        // The status holds whole seconds, and cutting off the rest would leave next to nothing of a short backoff.
        let is_between_seconds = wait > 0 && self.situation.now > self.at.time.0;
        self.back_off_until(after_seconds(self.at.time, i64::from(wait) + i64::from(is_between_seconds)));
        self.next.status.requeue_state.get_or_insert_default().count = Some(attempt);
        let message = format!("Exceeded the PodsReady timeout {}", self.situation.workload.key);
        self.evict(Eviction { reason: EvictionReason::PodsReadyTimeout, cause, message: &message });
        true
    }

    pub(super) fn report_pods_ready(&mut self) {
        let Some(job) = self.situation.job.filter(|_| self.readiness_policy().is_some()) else {
            return;
        };
        let admitted = self.status().holds(ADMITTED);
        let (is_unscheduled, before) =
            (self.report_pods_scheduled(admitted), self.status().condition(PODS_READY));
        let had_started = before.is_some_and(|before| before.is_true() || before.reason == WAIT_FOR_RECOVERY);
        let had_lost_pods =
            before.is_some_and(|before| matches!(before.reason.as_str(), WAIT_FOR_RECOVERY | "Recovered"));
        let ready = admitted && job.pods_ready;
        let (reason, message) = if ready {
            (
                if had_lost_pods { "Recovered" } else { "Started" },
                "All pods reached readiness and the workload is running",
            )
        } else if admitted && had_started {
            (WAIT_FOR_RECOVERY, "At least one pod has failed, waiting for recovery")
        } else {
            (if is_unscheduled { WAIT_FOR_SCHEDULING } else { WAIT_FOR_START }, NOT_READY)
        };
        if before.is_none_or(|before| before.reason != reason || before.is_true() != ready) {
            self.set(PODS_READY, ready, reason, message);
            self.raise_lane(if admitted { Lane::Tidy } else { Lane::Inform });
        }
    }

    fn unscheduled_timeout(&self) -> Option<Duration> {
        self.readiness_policy()?.unscheduled_timeout.filter(|timeout| !timeout.is_zero())
    }

    /// Returns whether some pod is known to have no node. Once all have had one, that holds until the next admission.
    fn report_pods_scheduled(&mut self, admitted: bool) -> bool {
        let (before, tracks) =
            (self.status().condition(PODS_SCHEDULED), self.unscheduled_timeout().is_some());
        match self.situation.pods_scheduled {
            _ if !tracks => self.unset(PODS_SCHEDULED),
            _ if !admitted && before.is_some() => self.set(PODS_SCHEDULED, false, WAIT_FOR_START, NOT_READY),
            _ if !admitted || before.is_some_and(|it| it.is_true()) => {}
            Some(true) => {
                let message = "All required pods were scheduled or succeeded";
                self.set(PODS_SCHEDULED, true, "AllRequiredPodsScheduled", message)
            }
            Some(false) => self.set(
                PODS_SCHEDULED,
                false,
                WAIT_FOR_SCHEDULING,
                "At least one required pod is not scheduled",
            ),
            None => {}
        }
        self.status().denied(PODS_SCHEDULED).is_some_and(|it| it.reason == WAIT_FOR_SCHEDULING)
    }
}
