//! Quota, queues, flavors, preemption and topology, free of Kubernetes types and I/O.
//!
//! Start at [`Engine`]. `docs/scheduling.md` gives the rules that it follows.

mod assign;
mod backlog;
mod config;
mod demand;
mod engine;
mod evaluator;
mod forest;
mod holders;
mod names;
mod obtainable;
mod placement;
mod pool;
mod preempt;
mod preemption_rule;
mod quota;
mod refusal;
mod share;
mod timing;
mod topology;
mod tournament;
mod wake;
mod wake_index;
mod workload;

pub use config::{
    BorrowWithinCohort, Cohort, FairStrategy, Flavor, FlavorQuotas, Queue, Quota, ResourceGroup, Settings,
    Victims,
};
pub use engine::{
    Availability, Engine, Exemption, ExpectedRun, Move, QuotaHolder, Recomputations, StartEstimator,
};
pub use placement::{Placement, Requirement, Taint, Toleration};
pub use pool::Pool;
pub use preemption_rule::{
    CandidateScope, CandidateSelector, Comparison, NumericLabel, PreemptionRule, Traits, Trigger,
};
pub use refusal::{Cause, Limit, PodSetRefusal, Refusal};
pub use timing::{
    Aging, AllowanceExceeded, Budget, COST, Calendar, Disruption, Elastic, Period, Price, Prices, Rules,
    RunTimes, Scope, Spending, Spent, StopCost, UserCap, Window, Work, Yield, counts_bytes,
};
pub use topology::{
    Health, Maintenance, Node, NodeFindings, Occupancy, Peer, PlacementFailure, PodRequests, Shortfall,
    Spreading, SpreadingRule, Topology, TopologyAssignment, TopologyConstraint, TopologyRequest,
};
pub use workload::{
    Decision, Holding, Identity, Inheritance, Obstacle, PodSet, PodSetReservation, PreemptionReason,
    Reservation, Usage, Waiting, WorkloadId,
};

pub type Name = smol_str::SmolStr;

/// An amount of a resource: thousandths of a core for CPU, and whole units for everything else.
pub type Amount = i128;

/// Quotas and limits are clamped to this, so that no sum of them overflows.
pub const MAX_QUOTA: Amount = 1 << 74;

/// Requests are clamped to this, per pod and again per pod set.
pub const MAX_REQUEST: Amount = 1 << 94;

/// Unix time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Seconds(pub i64);
