//! What the last evaluation of a pod group has found.

use berth_api::resource::Key;
use berth_api::v1beta2::ReclaimablePod;
use berth_api::{Map, SmolStr};
use berth_engine::WorkloadId;
use berth_jobs::Outcome;
use jiff::Timestamp;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum PodAction {
    #[default]
    None,
    /// The pod takes the labels of its serving workload's group.
    JoinGroup,
    /// The pod creates the group's Workload.
    CreateWorkload,
    Ungate,
    /// The pod is deleted, for the reason in the group's status.
    Stop,
    /// The pod is deleted, since its role is full.
    Discard,
    /// The pod is deleted, since its Workload has long been deactivated.
    Expire,
    /// The pod loses Berth's finalizer.
    Release,
    /// The pod stays gated, since the Workload has no place for it.
    Stray,
    /// The pod stays gated, since it asks for more than its pod set.
    Oversized,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct GroupStatus {
    pub(crate) workload: Option<WorkloadId>,
    /// Holds the pod whose labels speak for all.
    pub(crate) lead: Option<Key>,
    pub(crate) fit: Fit,
    pub(crate) outcome: Option<Outcome>,
    /// Holds the reason and message for which no pod may run.
    pub(crate) stop: Option<(SmolStr, SmolStr)>,
    /// Counts for each role the pods that run or may be about to.
    pub(crate) live: Map<i32>,
    /// Some pod has yet to be deleted.
    pub(crate) stopping: bool,
    pub(crate) pods_ready: bool,
    pub(crate) lacks_pods: bool,
    /// Some pod stays gated because it is larger than its pod set.
    pub(crate) oversized: bool,
    pub(crate) succeeded: Vec<ReclaimablePod>,
    /// Holds the pods that are not among the Workload's owners yet.
    pub(crate) new_owners: Vec<Key>,
    pub(crate) wake_at: Option<Timestamp>,
}

/// How a Workload suits its pod group.
#[derive(Debug, Default, PartialEq)]
pub(crate) enum Fit {
    #[default]
    Matches,
    Differs,
    /// Its one pod is being deleted.
    PodDeleted,
    Unstartable(String),
}

impl GroupStatus {
    pub(crate) fn live(&self, role: &str) -> i32 {
        self.live.get(role).copied().unwrap_or(0)
    }
}
