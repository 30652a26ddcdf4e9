//! Workloads as the engine sees them, and what it decides about them.

use std::num::NonZeroU32;
use std::sync::Arc;

use crate::timing::RunTimes;
use crate::{Amount, Name, Placement, Refusal, Seconds, TopologyAssignment, TopologyRequest, Traits};

/// A dense index below 2³⁰, chosen by the caller, who may reuse it after removing the Workload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkloadId(pub u32);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodSet {
    pub name: Name,
    /// The count excludes reclaimable pods.
    pub count: i32,
    pub min_count: Option<i32>,
    /// The requests of one pod. The engine adds `pods` if the queue covers it.
    pub requests: Vec<(Name, Amount)>,
    pub placement: Placement,
    /// If this is not empty, the pod set may use only these flavors.
    pub only_flavors: Vec<Name>,
    /// Pod sets of one group take the same flavors.
    pub group: Option<Name>,
    pub inheritance: Option<Box<Inheritance>>,
    /// Without this, the pod set cannot use a flavor that has a topology.
    pub topology: Option<Arc<TopologyRequest>>,
}

/// What a pod set takes over from a Workload of the same queue that its own replaces.
///
/// It keeps those flavors, and needs room only for the difference. Its reservation names the whole
/// amounts, but until the caller says otherwise the engine charges just the difference.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Inheritance {
    /// The uid of that Workload, which is never its victim.
    pub from: Name,
    pub usage: Vec<Usage>,
    /// The inherited pods stay where they are.
    pub topology_assignment: Option<TopologyAssignment>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Identity {
    /// The last tie-break of every order.
    pub uid: Name,
    pub priority: i32,
    pub queued_at: Seconds,
    /// The name has the form `namespace/name`.
    pub local_queue: Name,
    /// Workloads whose submitter is unknown count as those of one user.
    pub user: Name,
    /// The most seconds for which it holds quota once it starts, including its grace period.
    pub run: Option<NonZeroU32>,
    /// This is needed only while some queue has preemption rules.
    pub traits: Option<Arc<Traits>>,
}

/// A reason to refuse a Workload that only the caller can see.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Obstacle {
    NamespaceMismatch,
    /// The Workload may start only if it needs no victims.
    PreemptionGated,
    /// The value is the whole message.
    Invalid(Name),
}

/// A Workload that wants quota.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Waiting {
    pub identity: Identity,
    pub queue: Name,
    pub pod_sets: Arc<[PodSet]>,
    pub obstacle: Option<Obstacle>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Usage {
    pub flavor: Name,
    pub resource: Name,
    pub amount: Amount,
}

/// A Workload that holds quota.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Holding {
    pub identity: Identity,
    pub queue: Name,
    /// A flavor resource may appear more than once.
    pub usage: Vec<Usage>,
    /// These are charged to the nodes, whether or not the nodes, the flavor or its topology exist.
    pub topology_assignments: Vec<TopologyAssignment>,
    pub reserved_at: Seconds,
    pub evicted: bool,
    /// Attempts to stop it keep failing, so no preemptor may count on its quota.
    pub unstoppable: bool,
    pub pods_ready: bool,
    pub run_times: Option<Box<RunTimes>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Reservation {
    pub queue: Name,
    pub pod_sets: Vec<PodSetReservation>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodSetReservation {
    pub name: Name,
    pub count: i32,
    /// The usage is sorted by resource name. A resource that the queue does not cover is left out.
    pub usage: Vec<Usage>,
    pub topology_assignment: Option<Box<TopologyAssignment>>,
    /// The pod set has a topology flavor, and has yet to be placed.
    pub delayed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PreemptionReason {
    InClusterQueue,
    InCohortReclamation,
    InCohortFairSharing,
    InCohortReclaimWhileBorrowing,
    ConfigurablePreemption,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// The engine now holds the Workload, charged, with its pods not ready.
    Reserve { workload: WorkloadId, reservation: Reservation },
    /// The victim is now marked evicted, and keeps its quota until the caller releases it.
    Preempt { victim: WorkloadId, by: WorkloadId, reason: PreemptionReason },
    /// The elastic victim is to keep only so many pods. The others hold their quota until the caller says otherwise.
    Shrink { victim: WorkloadId, by: WorkloadId, keeps: i32 },
    /// `evaluated` is false for a Workload that only shares the result of an equal one.
    Refuse { workload: WorkloadId, refusal: Arc<Refusal>, evaluated: bool },
}
