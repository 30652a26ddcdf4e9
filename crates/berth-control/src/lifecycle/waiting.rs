//! Waiting for quota: coming back after an eviction, and saying why it waits.

use berth_api::gates::Gate;
use berth_api::keys::CONCURRENT_ADMISSION_PREEMPTION_GATE;
use berth_api::v1beta2::{PreemptionGatePosition, PreemptionGateState, StopPolicy};

use super::eviction_reason::{EvictionReason, Requeue};
use super::{Step, Transition, Verdict};
use crate::base::conditions::{ADMITTED, BLOCKED_ON_PREEMPTION_GATES, Conditions, QUOTA_RESERVED, REQUEUED};
use crate::base::{Event, GATED, INADMISSIBLE, Lane, Reason, has_detailed_reasons};
use crate::store::{Hold, hold, is_on_hold};

impl Step<'_> {
    pub(super) fn while_waiting(&mut self) {
        let was_on_hold = is_on_hold(self.status());
        if self.status().holds(ADMITTED) || (was_on_hold && self.situation.job.is_some()) {
            self.release(Reason::PENDING_EVALUATION, "The workload has no reservation");
        }
        self.add_missing_checks();
        self.report_pods_ready();
        if self.situation.workload.active && matches!(self.situation.transition, Some(Transition::GiveUp)) {
            self.call_for_deactivation(
                EvictionReason::AdmissionCheck.as_str(),
                "the rejection of all its variants",
            );
        }
        if !self.follow_deactivation() && !self.follow_rejection() {
            self.let_retries_lapse();
            self.requeue_if_due();
            self.explain();
        }
        let (settings, told) = (self.situation.settings, self.status().condition(QUOTA_RESERVED));
        let is_held = told.is_some_and(|it| Reason::ON_HOLD.is(&it.reason));
        if has_detailed_reasons(settings) && !self.situation.workload.active && !is_held {
            self.deny_quota(Reason::DEACTIVATED, &Hold::Deactivated.message());
        } else if told.is_none() && settings.gates.enabled(Gate::UnadmittedWorkloadsExplicitStatus) {
            self.deny_quota(
                Reason::PENDING_EVALUATION,
                "Workload is pending evaluation in the scheduling queue",
            );
        }
    }

    pub(super) fn withdraw(&mut self, sequence: u64) {
        // The number makes the message new, so that the write cannot be one that changes nothing.
        self.release(
            Reason::PENDING_EVALUATION,
            &format!("Reservation {sequence} was withdrawn at {}", self.at.time),
        );
    }

    pub(super) fn put_on_hold(&mut self) {
        if !is_on_hold(self.status()) {
            self.reset_checks();
            self.release(Reason::ON_HOLD, "Job is on hold");
        }
    }

    pub(super) fn requeue_if_due(&mut self) {
        if let Some(until) = self.status().requeue_state.as_ref().and_then(|state| state.requeue_at)
            && !self.is_due(until.0)
        {
            return;
        }
        let Some(barred) = self.status().denied(REQUEUED) else { return };
        let route = self.situation.route;
        let (reason, message) = match EvictionReason::of(&barred.reason).requeue() {
            Requeue::WhenReactivated => ("Reactivated", "The workload was reactivated"),
            Requeue::AfterBackoff => ("BackoffFinished", "The workload backoff was finished"),
            Requeue::WhenReevaluated => ("Reevaluated", "The workload's devices are counted anew"),
            Requeue::WhenLocalQueueRestarts
                if route.local.is_some_and(|queue| queue.spec.stop_policy == StopPolicy::None) =>
            {
                ("LocalQueueRestarted", "The LocalQueue was restarted after being stopped")
            }
            Requeue::WhenClusterQueueRestarts
                if route.cluster.is_some_and(|queue| queue.object.spec.stop_policy == StopPolicy::None) =>
            {
                ("ClusterQueueRestarted", "The ClusterQueue was restarted after being stopped")
            }
            Requeue::WhenLocalQueueRestarts
            | Requeue::WhenClusterQueueRestarts
            | Requeue::AtOnce
            | Requeue::ByItsEvictor => return,
        };
        self.raise_lane(Lane::Decide);
        self.set(REQUEUED, true, reason, message);
        if let Some(state) = &mut self.next.status.requeue_state {
            state.requeue_at = None;
        }
    }

    fn explain(&mut self) {
        let situation = self.situation;
        let told = self
            .status()
            .condition(QUOTA_RESERVED)
            .map(|condition| condition.reason.clone())
            .unwrap_or_default();
        let hold = hold(situation.workload, situation.route, situation.now);
        // A preemption gate has the same word among the detailed reasons.
        let was_gated = told == GATED && !self.status().holds(BLOCKED_ON_PREEMPTION_GATES);
        let was_held = was_gated
            || told == INADMISSIBLE
            || [Reason::MISCONFIGURED, Reason::DEVICES_UNRESOLVED, Reason::SUSPENDED, Reason::DEACTIVATED]
                .iter()
                .any(|it| it.is(&told));
        match (&hold, was_gated) {
            (Some(Hold::Gated(gates)), false) => {
                self.next
                    .events
                    .push(Event::normal(GATED, format!("Workload admission is gated by: {gates}")));
            }
            (Some(Hold::Gated(_)), true) | (_, false) => {}
            (_, true) => {
                self.next.events.push(Event::normal(
                    "AdmissionGateCleared",
                    "Admission gate cleared, workload is now admissible",
                ));
            }
        }
        match (hold.as_ref().and_then(|hold| Some((hold.reason()?, hold.message()))), &situation.transition) {
            (Some((reason, message)), _) => self.deny_quota(reason, &message),
            (None, Some(Transition::Wait(verdict))) if hold.is_none() => self.tell(verdict),
            _ if was_held => {
                self.deny_quota(Reason::PENDING_EVALUATION, "The workload is waiting for quota reservation");
            }
            _ => {}
        }
    }

    /// A variant's gate shows whether it is the one that preempts. The engine decides that, and does not read the gate.
    fn report_variant_gate(&mut self, verdict: &Verdict) {
        let (name, workload) = (CONCURRENT_ADMISSION_PREEMPTION_GATE, self.situation.workload);
        if !workload.is_variant() || verdict.preempts == workload.opened_at(name).is_some() {
            return;
        }
        let position =
            if verdict.preempts { PreemptionGatePosition::Open } else { PreemptionGatePosition::Closed };
        let gates = &mut self.next.status.preemption_gates;
        gates.retain(|gate| gate.name != name);
        gates.push(PreemptionGateState { name: name.into(), position, last_transition_time: self.at.time });
    }

    /// An equivalent Workload is told once. Rewriting them all whenever their numbers move would cost a write each.
    fn tell(&mut self, verdict: &Verdict) {
        if verdict.is_gated {
            self.set(BLOCKED_ON_PREEMPTION_GATES, true, "PreemptionGated", &verdict.message);
            self.raise_lane(Lane::Decide);
        }
        self.report_variant_gate(verdict);
        let before = self.status().condition(QUOTA_RESERVED).cloned().unwrap_or_default();
        let reason = verdict.reason.word(self.situation.settings);
        let has_verdict = before.reason == reason && self.status().resource_requests == verdict.requests;
        if has_verdict && !verdict.evaluated && before.observed_generation.unwrap_or(0) == self.at.generation
        {
            return;
        }
        self.deny_quota(verdict.reason, &verdict.message);
        self.next.status.resource_requests.clone_from(&verdict.requests);
        if verdict.evaluated {
            self.next.events.push(Event::warning(reason, &verdict.message));
        }
    }
}
