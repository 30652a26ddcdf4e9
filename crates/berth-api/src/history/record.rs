//! One job, from its submission to its end.

use serde::{Deserialize, Serialize};

use super::Run;
use crate::{ResourceList, SmolStr, Time};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    #[default]
    Waiting,
    Running,
    Deactivated,
    TimedOut,
    Failed,
    Finished,
    /// It was deleted before it had a result.
    Deleted,
    /// It went while nothing was recording.
    Unknown,
}

impl State {
    pub const ALL: [Self; 8] = [
        Self::Waiting,
        Self::Running,
        Self::Deactivated,
        Self::TimedOut,
        Self::Failed,
        Self::Finished,
        Self::Deleted,
        Self::Unknown,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Running => "running",
            Self::Deactivated => "deactivated",
            Self::TimedOut => "timedOut",
            Self::Failed => "failed",
            Self::Finished => "finished",
            Self::Deleted => "deleted",
            Self::Unknown => "unknown",
        }
    }

    fn is_result(self) -> bool {
        matches!(self, Self::TimedOut | Self::Failed | Self::Finished)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct JobRecord {
    pub namespace: SmolStr,
    pub name: SmolStr,
    pub kind: SmolStr,
    pub uid: SmolStr,
    /// It is empty if no submitter was recorded.
    pub user: SmolStr,
    pub local_queue: SmolStr,
    pub cluster_queue: SmolStr,
    pub priority: i32,
    pub pods: i32,
    /// The requests of all its pods together.
    pub requests: ResourceList,
    pub time_limit_seconds: Option<i32>,
    pub state: State,
    pub cause: String,
    pub submitted: Time,
    pub ended: Option<Time>,
    pub runs: Vec<Run>,
    pub cluster: SmolStr,
    /// A management cluster has sent it here, and has a record of its own.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_copy: bool,
    /// The zone by whose days its hours are summed. It is empty for UTC.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub time_zone: SmolStr,
    /// The resource version as of which the state is known.
    pub version: u64,
}

impl JobRecord {
    /// Adds another sighting of the same job.
    pub fn merge(&mut self, mut other: Self) {
        std::mem::take(&mut other.runs).into_iter().for_each(|run| run.add_to(&mut self.runs));
        if other.version < self.version {
            return;
        }
        let earlier = std::mem::replace(self, other);
        // A job's result outlasts the job.
        if earlier.state == self.state || (earlier.state.is_result() && self.state == State::Deleted) {
            (self.state, self.ended) = (earlier.state, earlier.ended);
            if self.ended.is_some() {
                self.cause = earlier.cause;
            }
        }
        // An orphan no longer names its job, and a Workload may outlive its queue.
        if self.kind == "Workload" {
            (self.kind, self.name) = (earlier.kind, earlier.name);
        }
        if self.cluster_queue.is_empty() {
            (self.cluster_queue, self.time_zone) = (earlier.cluster_queue, earlier.time_zone);
        }
        (self.submitted, self.runs) = (self.submitted.min(earlier.submitted), earlier.runs);
    }

    /// Returns true while the job or one of its runs has no end.
    pub fn is_open(&self) -> bool {
        self.ended.is_none() || self.runs.iter().any(|run| run.end.is_none())
    }

    /// Ends a job that has gone unseen. It is counted until it was last known to exist.
    pub fn give_up(&mut self, last_seen: Time) {
        self.runs.iter_mut().filter(|run| run.end.is_none()).for_each(|run| run.close(last_seen));
        if self.ended.is_none() {
            (self.state, self.ended) = (State::Unknown, Some(last_seen.max(self.submitted)));
            "It was deleted while nothing was recording".clone_into(&mut self.cause);
        }
    }

    /// Returns the seconds from its submission to its first start.
    pub fn wait_seconds(&self) -> Option<i64> {
        Some((self.runs.first()?.start.0.as_second() - self.submitted.0.as_second()).max(0))
    }
}
