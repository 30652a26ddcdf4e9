//! A job's state as users are told it. Every list, answer and page gets it here, from the Workload alone.

use berth_api::v1beta2::{CheckState, WorkloadStatus};
use berth_api::{Time, keys};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Phase, WorkloadEntry};
use crate::base::conditions::{ADMITTED, Conditions, EVICTED, FINISHED, NOTICE, QUOTA_RESERVED};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum JobState {
    Running,
    /// It runs, and has been told when it will be stopped.
    UnderNotice,
    /// It has quota, and waits for an admission check or for its placement.
    Reserved,
    Stopping,
    #[default]
    Waiting,
    Deactivated,
    TimedOut,
    Failed,
    Finished,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JobStatus {
    pub state: JobState,
    /// It is `None` for a job that has waited since it was created.
    pub since: Option<Time>,
    /// When a job that is under notice will be stopped.
    pub until: Option<Time>,
    /// Says which checks it waits for, why it is stopped, or why it has failed.
    pub cause: String,
}

pub(super) fn has_timed_out(active: bool, status: &WorkloadStatus) -> bool {
    !active && status.affirmed(EVICTED).is_some_and(|evicted| evicted.reason == keys::TIMED_OUT)
}

impl JobStatus {
    /// `active` is the Workload's `spec.active`.
    pub fn of(active: bool, status: &WorkloadStatus, now: Timestamp) -> Self {
        let phase = Phase::of(status);
        let notice = status.affirmed(NOTICE).filter(|_| matches!(phase, Phase::Admitted | Phase::Evicted));
        let until = notice.and_then(|it| it.message.parse().ok()).filter(|until| *until > now).map(Time);
        let has_failed = status.affirmed(FINISHED).is_some_and(|it| it.reason.starts_with("Failed"));
        let (state, condition) = match phase {
            Phase::Waiting | Phase::Finished if has_timed_out(active, status) => {
                (JobState::TimedOut, EVICTED)
            }
            Phase::Waiting if !active => (JobState::Deactivated, EVICTED),
            Phase::Waiting => (JobState::Waiting, EVICTED),
            Phase::Reserved => (JobState::Reserved, QUOTA_RESERVED),
            _ if until.is_some() => (JobState::UnderNotice, NOTICE),
            Phase::Admitted => (JobState::Running, ADMITTED),
            Phase::Evicted => (JobState::Stopping, EVICTED),
            Phase::Finished if has_failed => (JobState::Failed, FINISHED),
            Phase::Finished => (JobState::Finished, FINISHED),
        };
        let condition = status.affirmed(condition);
        let cause = match (state, condition) {
            (JobState::Reserved, _) => {
                let unready = status.admission_checks.iter().filter(|it| it.state != CheckState::Ready);
                unready.map(|it| it.name.as_str()).collect::<Vec<_>>().join(", ")
            }
            (JobState::UnderNotice | JobState::Stopping, Some(condition)) => condition.reason.to_string(),
            (JobState::Failed, Some(condition)) => condition.message.to_string(),
            _ => String::new(),
        };
        // A victim runs on through its notice and its grace period, and waits only from then.
        let released =
            status.denied(QUOTA_RESERVED).filter(|_| state == JobState::Waiting && condition.is_some());
        let since = condition.into_iter().chain(released).map(|it| it.last_transition_time).max();
        Self { state, since, until, cause }
    }
}

impl WorkloadEntry {
    pub(crate) fn job_status(&self, now: Timestamp) -> JobStatus {
        JobStatus::of(self.active, &self.status, now)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_victim_waits_from_its_release() {
        let at = |kind, status, second| json!({"type": kind, "status": status, "lastTransitionTime": Timestamp::constant(second, 0)});
        let status = json!({"conditions": [at("Evicted", "True", 10), at("QuotaReserved", "False", 70)]});
        let told = JobStatus::of(true, &serde_json::from_value(status).unwrap(), Timestamp::constant(80, 0));
        assert_eq!(told.since, Some(Time(Timestamp::constant(70, 0))));
    }

    #[test]
    fn each_state_is_told_by_the_conditions() {
        let (reserved, admitted) = (("QuotaReserved", "", ""), ("Admitted", "", ""));
        let (preempted, timed_out) = (("Evicted", "Preempted", ""), ("Evicted", keys::TIMED_OUT, ""));
        let notice = |until| (NOTICE, "Preempted", until);
        let cases = [
            (true, vec![], JobState::Waiting, ""),
            (false, vec![], JobState::Deactivated, ""),
            (true, vec![reserved], JobState::Reserved, "scan"),
            (true, vec![reserved, admitted], JobState::Running, ""),
            (
                true,
                vec![reserved, admitted, preempted, notice("1970-01-01T00:02:00Z")],
                JobState::UnderNotice,
                "Preempted",
            ),
            (
                true,
                vec![reserved, admitted, preempted, notice("1970-01-01T00:01:00Z")],
                JobState::Stopping,
                "Preempted",
            ),
            (true, vec![preempted, notice("1970-01-01T00:02:00Z")], JobState::Waiting, ""),
            (false, vec![timed_out], JobState::TimedOut, ""),
            (false, vec![timed_out, ("Finished", "Failed", "")], JobState::TimedOut, ""),
            (true, vec![timed_out], JobState::Waiting, ""),
            (true, vec![("Finished", "Failed", "backoff limit")], JobState::Failed, "backoff limit"),
            (true, vec![("Finished", "Succeeded", "done")], JobState::Finished, ""),
        ];
        for (active, conditions, state, cause) in cases {
            let condition = |(kind, reason, message)| json!({"type": kind, "status": "True", "reason": reason, "message": message});
            let status = json!({
                "conditions": conditions.iter().copied().map(condition).collect::<Vec<_>>(),
                "admissionChecks": [{"name": "scan", "state": "Pending"}, {"name": "done", "state": "Ready"}],
            });
            let told =
                JobStatus::of(active, &serde_json::from_value(status).unwrap(), Timestamp::constant(60, 0));
            assert_eq!((told.state, told.cause.as_str()), (state, cause), "{conditions:?}");
        }
    }
}
