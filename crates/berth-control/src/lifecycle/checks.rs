//! Admission checks: their entries in a Workload's status, and what their verdicts lead to.

use berth_api::v1beta2::{AdmissionCheckState, CheckState};

use super::EvictionReason;
use super::eviction::Eviction;
use super::{Step, after_seconds};
use crate::base::{Event, Lane};

pub(super) const RESET: &str = "Reset to Pending after eviction. Previously: ";

impl Step<'_> {
    /// Entries that are no longer wanted are [`leftovers`](super::leftovers).
    pub(super) fn add_missing_checks(&mut self) {
        let checks = &mut self.next.status.admission_checks;
        let before = checks.len();
        for name in self.situation.wanted_checks().into_iter().flatten() {
            if !checks.iter().any(|check| check.name == name) {
                let (state, last_transition_time) = (CheckState::Pending, self.at.time);
                checks.push(AdmissionCheckState {
                    name,
                    state,
                    last_transition_time,
                    ..AdmissionCheckState::default()
                });
            }
        }
        if checks.len() > before {
            checks.sort_by(|a, b| a.name.cmp(&b.name));
            self.raise_lane(Lane::Tidy);
        }
    }

    pub(super) fn checks_are_ready(&self) -> bool {
        self.status().admission_checks.iter().all(|check| check.state == CheckState::Ready)
    }

    /// Acts on a Rejected, and returns whether there was one.
    pub(super) fn follow_rejection(&mut self) -> bool {
        let Some(rejected) = self.describe_checks(CheckState::Rejected) else { return false };
        self.next
            .events
            .push(Event::warning("AdmissionCheckRejected", format!("Deactivated due to {rejected}")));
        self.call_for_deactivation(EvictionReason::AdmissionCheck.as_str(), &rejected);
        true
    }

    /// Acts on a Rejected or Retry, and returns whether there was one.
    pub(super) fn follow_failed_checks(&mut self) -> bool {
        if self.follow_rejection() {
            return true;
        }
        let Some(retrying) = self.describe_checks(CheckState::Retry) else { return false };
        let asking = self.status().admission_checks.iter().filter(|check| check.state == CheckState::Retry);
        let times = asking.filter_map(|check| {
            Some(after_seconds(check.last_transition_time, check.requeue_after_seconds?.into()))
        });
        if let Some(latest) = times.max().filter(|latest| *latest > self.situation.now) {
            self.back_off_until(latest);
        }
        self.evict(Eviction {
            reason: EvictionReason::AdmissionCheck,
            cause: "",
            message: &format!("Evicted due to {retrying}"),
        });
        true
    }

    /// A Retry on a waiting Workload has nothing to evict, and only keeps it out of its queue. It has to lapse, since
    /// a check's controller need not look again at a Workload without quota.
    pub(super) fn let_retries_lapse(&mut self) {
        const DEFAULT_SECONDS: i32 = 10;
        let asking = self.status().admission_checks.iter().filter(|check| check.state == CheckState::Retry);
        let ends = asking.map(|check| {
            after_seconds(
                check.last_transition_time,
                check.requeue_after_seconds.unwrap_or(DEFAULT_SECONDS).into(),
            )
        });
        if ends.max().is_some_and(|end| self.is_due(end)) {
            self.raise_lane(Lane::Decide);
            self.reset_checks();
        }
    }

    fn describe_checks(&self, state: CheckState) -> Option<String> {
        let describe = |check: &AdmissionCheckState| match check.message.as_str() {
            "" => format!("{:?}", check.name),
            message => format!("{:?} ({message})", check.name),
        };
        let checks: Vec<_> = self
            .status()
            .admission_checks
            .iter()
            .filter(|check| check.state == state)
            .map(describe)
            .collect();
        let plural = if checks.len() > 1 { "s" } else { "" };
        (!checks.is_empty())
            .then(|| format!("AdmissionCheck{plural} in {state:?} state: {}", checks.join("; ")))
    }

    /// A rejected check shows its retries for as long as the Workload is inactive, and then has them all again.
    pub(super) fn forget_spent_retries(&mut self) {
        let rejected = format!("{RESET}{:?}", CheckState::Rejected);
        let checks = self.next.status.admission_checks.iter_mut();
        checks.filter(|check| check.message == rejected).for_each(|check| check.retry_count = None);
    }

    /// A verdict belongs to one reservation.
    pub(super) fn reset_checks(&mut self) {
        for check in
            self.next.status.admission_checks.iter_mut().filter(|check| check.state != CheckState::Pending)
        {
            *check = AdmissionCheckState {
                name: check.name.clone(),
                state: CheckState::Pending,
                last_transition_time: self.at.time,
                message: format!("{RESET}{:?}", check.state).into(),
                requeue_after_seconds: check.requeue_after_seconds,
                retry_count: match check.state {
                    CheckState::Retry => Some(check.retry_count.unwrap_or(0).saturating_add(1)),
                    CheckState::Rejected => check.retry_count,
                    CheckState::Pending | CheckState::Ready => None,
                },
                pod_set_updates: Vec::new(),
            };
        }
    }
}
