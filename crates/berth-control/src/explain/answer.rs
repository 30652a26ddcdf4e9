//! The answer as a value, for a terminal, a program or a page. `docs/explain.md` describes its JSON.

use berth_api::v1beta2::CheckState;
use berth_api::{Quantity, ResourceList, SmolStr, Time};
use serde::{Deserialize, Serialize};

use crate::features::time::Estimate;
use crate::store::{JobState, JobStatus};

records! {
    #[derive(Default)]
    #[serde(default)]
    pub struct Explanation {
        pub job: JobName,
        /// It is empty for a job that has none.
        pub workload: SmolStr,
        /// It is false for a Workload that has only been worked out from its job.
        pub stored: bool,
        pub state: State,
        pub since: Option<Time>,
        /// It is `None` for a job without a Workload.
        pub job_status: Option<JobStatus>,
        /// When an admitted job reaches its time limit.
        pub ends_at: Option<Time>,
        pub local_queue: SmolStr,
        pub cluster_queue: SmolStr,
        /// The root comes first.
        pub cohorts: Vec<SmolStr>,
        pub priority: i32,
        pub asks: Vec<Ask>,
        pub position: Option<Position>,
        pub estimated_start: Option<Estimate>,
        pub reasons: Vec<Reason>,
        /// The first of the jobs that it still waits for. Each is followed by those that it waits for itself.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub after: Vec<Prerequisite>,
        /// Holds the quota that it has, or is about to get.
        pub start: Option<Start>,
        /// Holds the jobs that are moved to make room for it, or would be.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub moves: Option<Moves>,
        /// Says in words that it is moved, gives up pods, or has maintenance ahead.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub notes: Vec<String>,
        pub eviction: Option<Eviction>,
        /// Counts all its evictions, also those from which it has come back.
        pub evictions: Vec<EvictionCount>,
        pub unschedulable: Option<Unschedulable>,
        pub suggestions: Vec<Suggestion>,
        /// Says why the answer is not complete.
        pub missing_right: Option<String>,
    }

    #[derive(Copy, Default, Eq)]
    pub enum State {
        #[default]
        Waiting,
        /// It would not start even if nothing else ran or waited.
        NeverFits,
        /// The scheduler does not consider it.
        Held,
        Starting,
        /// It has quota, and waits for admission checks or for its placement.
        Reserved,
        Admitted,
        Stopping,
        Finished,
        NotQueued,
    }

    #[derive(Default)]
    pub struct JobName {
        pub kind: SmolStr,
        pub namespace: SmolStr,
        pub name: SmolStr,
    }

    /// Only the first few that the caller may know of are named.
    #[derive(Default)]
    pub struct Jobs {
        pub count: usize,
        pub named: Vec<JobName>,
    }

    pub struct Ask {
        pub pod_set: SmolStr,
        pub pods: i32,
        pub total: ResourceList,
    }

    pub struct Position {
        /// It is unknown where only the visibility API's list could be read.
        pub waiting: Option<usize>,
        pub ahead: Jobs,
    }

    #[serde(tag = "type", rename_all_fields = "camelCase")]
    pub enum Reason {
        /// The message is in the words of its status.
        Told { message: String },
        Behind { head: Jobs, strict: bool },
        Check { name: SmolStr, state: CheckState, message: SmolStr },
        /// It does not suit the flavor, or the flavor's nodes lack room.
        Unsuited { pod_set: SmolStr, message: String, taint: Option<SmolStr> },
        Short(Box<Shortage>),
    }

    pub struct Shortage {
        pub pod_set: SmolStr,
        pub flavor: SmolStr,
        pub resource: SmolStr,
        /// It includes what the earlier pod sets take.
        pub needs: Quantity,
        pub available: Quantity,
        pub missing: Quantity,
        /// It is set where even the most that the Workload could ever have is too little.
        pub capacity: Option<Quantity>,
        pub limit: Limit,
        /// This much is idle, but lending limits keep it from the Workload.
        pub withheld: Quantity,
        /// The largest groups come first.
        pub holders: Vec<Holders>,
        pub holders_left_out: usize,
    }

    #[serde(tag = "type", content = "name")]
    pub enum Limit {
        QueueQuota(SmolStr),
        QueueBorrowing(SmolStr),
        CohortQuota(SmolStr),
        CohortBorrowing(SmolStr),
    }

    /// Those of one ClusterQueue that the same rule protects.
    pub struct Holders {
        pub cluster_queue: SmolStr,
        pub amount: Quantity,
        pub jobs: Jobs,
        pub protection: Protection,
    }

    #[derive(Copy)]
    pub enum Protection {
        None,
        NoPreemptionInQueue,
        NoReclaim,
        InactiveQueue,
        WithinQuota,
        Priority,
        MinimumRuntime,
        Backfill,
        AboveQuota,
        WouldBorrow,
        Share,
        Displacer,
        WouldReclaim,
        Unstoppable,
    }

    pub struct Start {
        pub cluster_queue: SmolStr,
        pub flavors: Vec<SmolStr>,
        pub pods: i64,
        pub preempts: Jobs,
        /// These give up pods for it, and run on.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub shrinks: Option<Jobs>,
        /// Holds the admission checks that follow.
        pub checks: Vec<SmolStr>,
    }

    pub struct Moves {
        pub jobs: Jobs,
        /// Says when the moves pay, if they get no dearer. It is `None` for moves that are under way.
        pub due: Option<Time>,
    }

    pub struct Eviction {
        pub at: Time,
        pub reason: SmolStr,
        /// Holds the reason of its Preempted condition.
        pub preemption: Option<SmolStr>,
        /// It is empty if the preemptor is gone, or if there was none.
        pub by: Jobs,
        pub message: SmolStr,
        pub times: i64,
    }

    pub struct Prerequisite {
        /// It has the form `kind/name`.
        pub job: SmolStr,
        /// It is 0 for a job that the explained one names itself.
        pub depth: usize,
        /// It need not succeed.
        pub any_end: bool,
        /// It is `None` if there is no such job.
        pub state: Option<JobState>,
    }

    pub struct EvictionCount {
        pub reason: SmolStr,
        pub cause: SmolStr,
        pub count: i32,
    }

    /// The pods for which kube-scheduler has found no node. The message is about the first.
    pub struct Unschedulable {
        pub pods: Jobs,
        pub message: String,
    }

    pub struct Suggestion {
        pub change: Change,
        pub start: Start,
        /// It takes a new job, and was tried as one that is submitted now.
        #[serde(default)]
        pub resubmit: bool,
        /// It would not start now, but could once there is room.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub later: bool,
        /// A command that makes the change.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub command: Option<String>,
        /// What to write in the job's manifest, where no command makes the change.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub manifest: Option<String>,
    }

    #[serde(tag = "type", rename_all_fields = "camelCase")]
    pub enum Change {
        /// Whatever holds the Workload back is lifted.
        Release,
        Pods { pod_set: SmolStr, count: i32 },
        Request { resource: SmolStr, per_pod: Quantity },
        TimeLimit { seconds: u32 },
        PriorityClass { name: SmolStr },
        Toleration { key: SmolStr },
        LocalQueue { name: SmolStr },
        /// This much is added to the nominal quota of its ClusterQueue.
        Quota { flavor: SmolStr, more: ResourceList },
    }
}
