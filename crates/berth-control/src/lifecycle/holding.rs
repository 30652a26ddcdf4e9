//! Holding quota: the reservation, admission, and every cause that ends them.

use berth_api::v1beta2::{Admission, DelayedTopologyRequestState, StopPolicy, UnhealthyNode};

use super::EvictionReason;
use super::eviction::{Eviction, FAILS, OUT_OF_TIME};
use super::{AssignmentUpdate, Step, Transition, after_seconds};
use crate::base::conditions::{
    ADMITTED, BLOCKED_ON_PREEMPTION_GATES, Conditions, EVICTED, FINISHED, MOVING, PREEMPTED, QUOTA_RESERVED,
    REQUEUED, TOOK_OVER,
};
use crate::base::{Event, Lane, Reason, has_detailed_reasons};
use crate::store::{ADMITTED_AS, Phase, moving_message, record_default_limit, running_since};

impl Step<'_> {
    pub(super) fn reserve(&mut self, admission: &Admission) {
        let message = format!("Quota reserved in ClusterQueue {}", admission.cluster_queue);
        let queued = self
            .status()
            .condition(REQUEUED)
            .map_or(self.situation.workload.created, |back| back.last_transition_time);
        let note = format!("{message}, wait time since queued was {}s", self.seconds_since(queued));
        self.next.events.push(Event::normal(QUOTA_RESERVED, note));

        self.raise_lane(Lane::Decide);
        self.next.status.admission = Some(Box::new(admission.clone()));
        self.next.status.resource_requests.clear();
        let spent = &mut self.next.status.accumulated_past_execution_time_seconds;
        *spent = self.situation.inherited_seconds.or(*spent);
        self.set(QUOTA_RESERVED, true, QUOTA_RESERVED, &message);
        for kind in [EVICTED, PREEMPTED, BLOCKED_ON_PREEMPTION_GATES] {
            if let Some(previous) =
                self.status().affirmed(kind).map(|condition| format!("Previously: {}", condition.message))
            {
                self.set(kind, false, QUOTA_RESERVED, &previous);
            }
        }
        self.forget_spent_retries();
        self.add_missing_checks();
        self.admit_if_ready();
        self.unset(TOOK_OVER);
        self.take_over_pods();
        self.report_pods_ready();
    }

    pub(super) fn take_over(&mut self, admission: &Admission, variant: &str) {
        self.reserve(admission);
        self.set(ADMITTED, true, ADMITTED, &ADMITTED_AS.join(variant));
    }

    /// A slice that is not admitted at once answers for its job's running pods all the same.
    fn take_over_pods(&mut self) {
        let pods = self.situation.inherited_pods.as_ref();
        if let Some(pods) = pods.filter(|_| running_since(self.status()).is_none()) {
            self.unset(TOOK_OVER);
            self.set(TOOK_OVER, true, "PodsRunning", &serde_json::json!(pods).to_string());
        }
    }

    pub(super) fn while_holding(&mut self) {
        self.add_missing_checks();
        self.report_pods_ready();
        if let Some(hosts) = self.situation.unhealthy_hosts {
            self.next.status.unhealthy_nodes =
                hosts.iter().map(|name| UnhealthyNode { name: name.clone() }).collect();
        }
        let ended = self.follow_deactivation()
            || self.follow_failed_checks()
            || self.follow_preemption()
            || self.stop_growth()
            || self.follow_stop_policies()
            || self.follow_eviction()
            || self.enforce_execution_time()
            || self.enforce_readiness()
            || self.follow_assignment_update()
            || self.follow_dispatch();
        if !ended {
            self.admit_if_ready();
            self.take_over_pods();
        }
    }

    /// Returns whether its reservation waits for no check and no topology assignment.
    fn is_complete(&self) -> bool {
        let mut pod_sets = self.status().admission.iter().flat_map(|it| &it.pod_set_assignments);
        let delayed = Some(DelayedTopologyRequestState::Pending);
        self.checks_are_ready() && pod_sets.all(|pod_set| pod_set.delayed_topology_request != delayed)
    }

    fn admit_if_ready(&mut self) {
        let status = self.status();
        let (Some(admission), Some(reserved)) = (&status.admission, status.affirmed(QUOTA_RESERVED)) else {
            return;
        };
        if status.holds(ADMITTED) || !self.is_complete() {
            return;
        }
        let (queue, waited) = (&admission.cluster_queue, self.seconds_since(reserved.last_transition_time));
        let note = format!("Admitted by ClusterQueue {queue}, wait time since reservation was {waited}s");
        self.next.events.push(Event::normal(ADMITTED, note));
        self.raise_lane(Lane::Decide);
        self.set(ADMITTED, true, ADMITTED, "The workload is admitted");
    }

    /// With the gate `UnadmittedWorkloadsObservability`, a Workload that is not admitted says what it lacks.
    pub(super) fn explain_admission(&mut self) {
        let status = self.status();
        let is_settled = status.holds(ADMITTED) || status.holds(FINISHED);
        let reserved =
            status.condition(QUOTA_RESERVED).filter(|_| has_detailed_reasons(self.situation.settings));
        let (reason, message) = match reserved.filter(|_| !is_settled).map(|it| it.is_true()) {
            None => return,
            Some(false) => ("NoReservation", "The workload has no reservation"),
            Some(true) if self.checks_are_ready() && !status.holds(EVICTED) => {
                ("PendingDelayedTopologyRequests", "There are pending delayed topology requests")
            }
            Some(true) => ("UnsatisfiedAdmissionChecks", "The workload has not all checks ready"),
        };
        self.set(ADMITTED, false, reason, message);
    }

    fn follow_preemption(&mut self) -> bool {
        let Some(Transition::Preempt { reason, message }) = self.situation.transition else { return false };
        self.evict(Eviction { reason: EvictionReason::Preempted, cause: "", message });
        self.set(PREEMPTED, true, reason, message);
        self.next.events.push(Event::normal(PREEMPTED, message));
        true
    }

    /// A job that grows at every start would otherwise be admitted and stopped without a pause.
    fn stop_growth(&mut self) -> bool {
        const BACKOFF_SECONDS: (i32, i32) = (2, 3600);
        let Some(Transition::StopGrowth(message)) = self.situation.transition else { return false };
        let mut counts = self.status().scheduling_stats.iter().flat_map(|stats| &stats.evictions);
        if let Some(earlier) = counts
            .find(|it| EvictionReason::of(&it.reason) == EvictionReason::PodsExceedAdmission)
            .map(|it| it.count)
        {
            let wait = backoff_seconds(BACKOFF_SECONDS.0, BACKOFF_SECONDS.1, earlier);
            self.back_off_until(after_seconds(self.at.time, wait.into()));
        }
        self.evict(Eviction { reason: EvictionReason::PodsExceedAdmission, cause: "", message });
        true
    }

    fn follow_eviction(&mut self) -> bool {
        let Some(Transition::Evict { reason, message }) = &self.situation.transition else { return false };
        self.evict(Eviction { reason: *reason, cause: "", message });
        true
    }

    /// Returns whether it evicts.
    fn follow_assignment_update(&mut self) -> bool {
        match self.situation.transition {
            Some(Transition::UpdateAssignment(AssignmentUpdate::Evicted(reason, message))) => {
                self.evict(Eviction { reason: *reason, cause: "", message });
                return true;
            }
            Some(Transition::UpdateAssignment(
                AssignmentUpdate::Placed(admission) | AssignmentUpdate::Trimmed(admission),
            )) => {
                self.raise_lane(Lane::Decide);
                self.next.status.admission = Some(Box::new(admission.clone()));
                self.next.status.unhealthy_nodes.clear();
            }
            Some(Transition::UpdateAssignment(AssignmentUpdate::Moving { reason, cause, admission })) => {
                self.raise_lane(Lane::Decide);
                self.set(MOVING, true, reason, &moving_message(cause, admission));
                self.next.events.push(Event::normal("Moving", cause));
            }
            Some(Transition::EndMove(ref admission)) => {
                self.raise_lane(Lane::Decide);
                self.next.status.admission = Some(Box::new(admission.clone()));
                self.next.status.unhealthy_nodes.clear();
                self.set(MOVING, false, "Moved", self.situation.workload.cause_of_move().unwrap_or_default());
            }
            _ => {}
        }
        false
    }

    /// An eviction or an end gives up the new place.
    pub(super) fn forget_move(&mut self) {
        if Phase::of(self.status()) != Phase::Admitted {
            self.unset(MOVING);
        }
    }

    /// Only a drain ends an admission. A mere reservation also ends when its queue stops, or goes before it is complete.
    fn follow_stop_policies(&mut self) -> bool {
        let route = self.situation.route;
        let admitted = self.status().holds(ADMITTED) || self.situation.job.is_some_and(|job| job.runs);
        let local = route.local.map(|queue| (queue.spec.stop_policy, &queue.metadata));
        let cluster = route.cluster.map(|queue| (queue.object.spec.stop_policy, &queue.object.metadata));
        let queues = [
            (
                "LocalQueue",
                self.situation.workload.local_queue.name(),
                local,
                EvictionReason::LocalQueueStopped,
            ),
            ("ClusterQueue", route.cluster_name, cluster, EvictionReason::ClusterQueueStopped),
        ];
        for (kind, name, queue, reason) in queues {
            let (cause, state) = match queue {
                Some((StopPolicy::HoldAndDrain, _)) if admitted => {
                    self.evict(Eviction { reason, cause: "", message: &format!("The {kind} is stopped") });
                    return true;
                }
                _ if admitted => continue,
                // Another controller may reserve for a Workload that names no queue, or one that does not exist.
                None if self.is_complete() => continue,
                Some((StopPolicy::None, metadata)) if metadata.deletion_timestamp.is_none() => continue,
                Some((StopPolicy::Hold | StopPolicy::HoldAndDrain, _)) => (Reason::SUSPENDED, "is stopped"),
                Some((StopPolicy::None, _)) | None => (Reason::MISCONFIGURED, "is terminating or missing"),
            };
            self.reset_checks();
            self.release(cause, &format!("{kind} {name} {state}"));
            return true;
        }
        false
    }

    pub(super) fn record_default_limit(&mut self) {
        if self.status().holds(QUOTA_RESERVED) && !self.status().holds(FINISHED) {
            record_default_limit(&mut self.next.status.conditions, self.situation.default_limit, self.at);
        }
    }

    fn enforce_execution_time(&mut self) -> bool {
        let (Some(limit), Some(start)) = (
            self.situation.time_limit.filter(|_| !self.situation.workload.is_variant()),
            running_since(self.status()),
        ) else {
            return false;
        };
        let left =
            i64::from(limit) - i64::from(self.status().accumulated_past_execution_time_seconds.unwrap_or(0));
        if !self.is_due(after_seconds(start, left)) {
            return false;
        }
        self.next.status.accumulated_past_execution_time_seconds = None;
        self.next
            .events
            .push(Event::warning(OUT_OF_TIME, format!("The maximum execution time ({limit}s) exceeded")));
        let consequence = if self.situation.fails_on_timeout { FAILS } else { "" };
        self.call_for_deactivation(
            OUT_OF_TIME,
            &format!("exceeding the maximum execution time{consequence}"),
        );
        true
    }
}

/// `attempt` counts from 1.
pub(crate) fn backoff_seconds(base: i32, longest: i32, attempt: i32) -> i32 {
    let doublings = attempt.saturating_sub(1).try_into().unwrap_or(0);
    base.saturating_mul(2i32.saturating_pow(doublings)).min(longest)
}
