//! What an administrator sets up: settings, flavors, cohorts and queues.

use crate::{Amount, Name, PreemptionRule, Taint, Toleration, Topology};

/// The options of the scheduler. The defaults are Kueue's.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Settings {
    /// Turns fair sharing on, with its preemption strategies. An empty list means both.
    pub fair_sharing: Option<Vec<FairStrategy>>,
    /// A resource that the queue does not cover is free instead of refused.
    pub ignore_undeclared: bool,
    /// Nothing reserves while the pods of any holder are not ready.
    pub block_admission: bool,
    pub partial_admission: bool,
    pub flavor_fungibility: bool,
    /// A flavor scan resumes after a skip, or a change in the cycle that followed it.
    pub preserve_scan_progress: bool,
    pub priority_sorting_within_cohort: bool,
    /// Under fair sharing, a queue within its nominal quota reclaims whatever the shares are.
    pub preempt_within_nominal: bool,
    /// Under fair sharing, a head that does not borrow goes before one that does.
    pub prioritize_non_borrowing: bool,
    /// Pods that may go anywhere take the domains with the least room first.
    pub unconstrained_fills_gaps: bool,
    /// If an earlier head took a head's nodes, that head searches for others in the same cycle.
    pub places_again: bool,
    /// Pods that prefer a level are shared evenly among the domains that they need.
    pub balanced_placement: bool,
    /// No pod is placed on a host with a taint that it tolerates only for some seconds.
    pub needs_lasting_tolerations: bool,
    /// A host's pods count in every flavor that includes it, not only in their own.
    pub flavors_share_nodes: bool,
    /// A holder of equal priority counts as newer only if it was queued more than this much later.
    pub age_margin_seconds: i64,
    /// A head that waits for its victims goes before the other heads, even before one has gone.
    pub preemptors_first: bool,
    /// If an earlier head took a head's victims, that head searches for others in the same cycle.
    pub seeks_victims_again: bool,
    /// Under fair sharing, a search that fails is made again with the queue's own victims taken first.
    pub own_victims_first: bool,
    /// Under fair sharing, the next Workload of a queue that has just reserved competes with the heads still unserved.
    pub refills: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            fair_sharing: None,
            ignore_undeclared: false,
            block_admission: false,
            partial_admission: true,
            flavor_fungibility: true,
            preserve_scan_progress: true,
            priority_sorting_within_cohort: true,
            preempt_within_nominal: true,
            prioritize_non_borrowing: true,
            unconstrained_fills_gaps: true,
            places_again: true,
            balanced_placement: false,
            needs_lasting_tolerations: true,
            flavors_share_nodes: true,
            age_margin_seconds: 0,
            preemptors_first: false,
            seeks_victims_again: false,
            own_victims_first: false,
            refills: false,
        }
    }
}

/// The rule for when a preemptor's share is low enough to take a victim from another queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FairStrategy {
    LessThanOrEqualToFinalShare,
    LessThanInitialShare,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Flavor {
    pub node_labels: Vec<(Name, Name)>,
    pub taints: Vec<Taint>,
    pub tolerations: Vec<Toleration>,
    pub topology: Option<Topology>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Quota {
    pub resource: Name,
    pub nominal: Amount,
    pub borrowing_limit: Option<Amount>,
    pub lending_limit: Option<Amount>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct FlavorQuotas {
    pub flavor: Name,
    pub quotas: Vec<Quota>,
}

/// Resources that a pod set takes from one flavor, and the flavors to try in order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ResourceGroup {
    pub resources: Vec<Name>,
    pub flavors: Vec<FlavorQuotas>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cohort {
    pub parent: Option<Name>,
    pub groups: Vec<ResourceGroup>,
    pub weight: f64,
}

impl Default for Cohort {
    fn default() -> Self {
        Self { parent: None, groups: Vec::new(), weight: 1.0 }
    }
}

/// A ClusterQueue. The default is active, with Kueue's default policies.
#[derive(Clone, Debug, PartialEq)]
pub struct Queue {
    pub cohort: Option<Name>,
    pub groups: Vec<ResourceGroup>,
    pub weight: f64,
    /// An inactive queue admits nothing and offers no victims; its quota and usage still count.
    pub active: bool,
    pub strict_fifo: bool,
    /// Admission fair sharing: the LocalQueue with the least usage goes first.
    pub orders_by_usage: bool,
    pub within_queue: Victims,
    pub reclaim: Victims,
    pub borrow_within_cohort: Option<BorrowWithinCohort>,
    /// They are used when the policies above free too little.
    pub preemption_rules: Vec<PreemptionRule>,
    pub try_next_when_borrowing: bool,
    pub try_next_when_preempting: bool,
    /// Ranks a flavor that preempts without borrowing above one that fits by borrowing.
    pub prefers_preemption: bool,
    /// The topology flavors whose placement is delayed, because their nodes may not exist yet.
    pub placed_later: Vec<Name>,
}

impl Default for Queue {
    fn default() -> Self {
        Self {
            cohort: None,
            groups: Vec::new(),
            weight: 1.0,
            active: true,
            strict_fifo: false,
            orders_by_usage: false,
            within_queue: Victims::Never,
            reclaim: Victims::Never,
            borrow_within_cohort: None,
            preemption_rules: Vec::new(),
            try_next_when_borrowing: false,
            try_next_when_preempting: true,
            prefers_preemption: false,
            placed_later: Vec::new(),
        }
    }
}

impl Queue {
    pub(crate) fn preempts(&self) -> bool {
        self.within_queue != Victims::Never || self.reclaim != Victims::Never || self.has_rules()
    }

    pub(crate) fn has_rules(&self) -> bool {
        !self.preemption_rules.is_empty()
    }

    /// Returns true if two Workloads that differ only in age can have different victims.
    pub(crate) fn preempts_by_age(&self) -> bool {
        [self.within_queue, self.reclaim].contains(&Victims::LowerOrNewerEqualPriority)
    }
}

/// The holders that a preemption policy allows as victims.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Victims {
    #[default]
    Never,
    LowerPriority,
    LowerOrNewerEqualPriority,
    Any,
}

/// Lets a Workload that borrows preempt holders of lower priority in other queues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct BorrowWithinCohort {
    pub max_priority: Option<i32>,
}
