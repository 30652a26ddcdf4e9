//! Quota, queues, flavors and preemption, free of Kubernetes types and I/O.

mod config;
mod placement;
mod refusal;
mod workload;

pub use config::{
    BorrowWithinCohort, Cohort, FairStrategy, Flavor, FlavorQuotas, Queue, Quota, ResourceGroup, Settings,
    Victims,
};
pub use placement::{Placement, Requirement, Taint, Toleration};
pub use refusal::Refusal;
pub use workload::{
    Decision, Holding, Identity, Obstacle, PodSet, PodSetReservation, PreemptionReason, Reservation, Usage,
    Waiting, WorkloadId,
};

pub type Name = smol_str::SmolStr;

/// CPU in thousandths of a core, everything else in units.
pub type Amount = i128;

/// Quotas and limits are clamped to this, so that no sum of them overflows.
pub const MAX_QUOTA: Amount = 1 << 74;

/// Requests are clamped to this, per pod and again per pod set.
pub const MAX_REQUEST: Amount = 1 << 94;

/// Unix time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Seconds(pub i64);
