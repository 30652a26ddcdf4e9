//! ClusterQueues and their policies.

use super::{EffectiveQuotas, FairSharing, FairSharingStatus, ResourceGroup};
use crate::meta::{Condition, LabelSelector, ObjectMeta};
use crate::record::{choice, record};
use crate::schema::Rule::{AtomicMap, DefaultsToEmpty, Each, MaxItems, MaxLength, MinItems, OneOf, Set};
use crate::schema::{BY_NAME, CONDITIONS, NON_EMPTY, SUBDOMAIN};
use crate::{Quantity, SmolStr};

record! {
    /// A pool of quota, with the policies for handing it to Workloads.
    pub struct ClusterQueue {
        metadata?: ObjectMeta,
        spec?: ClusterQueueSpec,
        status?: ClusterQueueStatus,
    }

    /// A ClusterQueue's quota and policies.
    pub struct ClusterQueueSpec {
        /// The quota. A resource or flavor may be in only one group.
        resource_groups?: Vec<ResourceGroup> => [MaxItems(16)],
        /// The cohort to borrow from and lend to. It need not exist as an object.
        cohort_name?: SmolStr => [SUBDOMAIN],
        /// Whether a Workload that cannot start holds up those behind it (StrictFIFO) or not.
        queueing_strategy?: QueueingStrategy = QueueingStrategy::BestEffortFIFO,
        /// The namespaces that may submit. Unset admits none, and an empty selector admits all.
        namespace_selector?: Option<LabelSelector> => [AtomicMap],
        flavor_fungibility?: FlavorFungibility => [DefaultsToEmpty],
        preemption?: ClusterQueuePreemption => [DefaultsToEmpty],
        admission_checks_strategy?: Option<AdmissionChecksStrategy>,
        /// Hold admits nothing more. HoldAndDrain also evicts what is running.
        stop_policy?: StopPolicy = StopPolicy::None,
        fair_sharing?: Option<FairSharing>,
        admission_scope?: Option<AdmissionScope>,
        concurrent_admission_policy?: Option<ConcurrentAdmissionPolicy>,
    }

    /// When to settle for a flavor, and when to look at the next.
    pub struct FlavorFungibility {
        /// What to do when the flavor fits by borrowing.
        when_can_borrow?: FlavorFungibilityPolicy = FlavorFungibilityPolicy::MayStopSearch,
        /// What to do when the flavor fits by preempting.
        when_can_preempt?: FlavorFungibilityPolicy = FlavorFungibilityPolicy::TryNextFlavor,
        /// Which to favour once every flavor has been looked at.
        preference?: Option<FlavorFungibilityPreference>,
    }

    /// Whom a waiting Workload may evict to make room.
    pub struct ClusterQueuePreemption {
        /// Which Workloads of borrowing queues give way when this queue wants its own quota back.
        reclaim_within_cohort?: PreemptionPolicy = PreemptionPolicy::Never
            => [OneOf(&["Never", "LowerPriority", "Any"])],
        borrow_within_cohort?: BorrowWithinCohort => [DefaultsToEmpty],
        /// Which Workloads of this same queue give way.
        within_cluster_queue?: PreemptionPolicy = PreemptionPolicy::Never
            => [OneOf(&["Never", "LowerPriority", "LowerOrNewerEqualPriority"])],
    }

    /// Preemption in other queues by a Workload that would itself borrow.
    pub struct BorrowWithinCohort {
        /// Which Workloads give way.
        policy?: BorrowWithinCohortPolicy = BorrowWithinCohortPolicy::Never,
        /// Workloads above this priority never give way.
        max_priority_threshold?: Option<i32>,
    }

    /// Checks that a Workload must pass between reserving quota and starting.
    pub struct AdmissionChecksStrategy {
        /// The checks.
        admission_checks: Vec<AdmissionCheckStrategyRule> => [MinItems(1), MaxItems(64), BY_NAME],
    }

    /// One check, and where it applies.
    pub struct AdmissionCheckStrategyRule {
        /// The AdmissionCheck.
        name: SmolStr => [NON_EMPTY, MaxLength(316)],
        /// The flavors it applies to. Empty is all of them.
        on_flavors?: Vec<SmolStr> => [MaxItems(64), Set, Each(&[SUBDOMAIN])],
    }

    /// How the LocalQueues of a ClusterQueue take turns.
    pub struct AdmissionScope {
        /// Whether LocalQueues that used less in the past go first.
        admission_mode: AdmissionMode,
    }

    /// Lets a Workload pursue several flavors at once.
    pub struct ConcurrentAdmissionPolicy {
        migration: ConcurrentAdmissionMigration,
    }

    /// Whether a running Workload moves when an earlier flavor frees up.
    pub struct ConcurrentAdmissionMigration {
        /// Move, or stay in the first flavor that admitted it.
        mode: ConcurrentAdmissionMigrationMode => [MaxLength(253)],
        constraints?: Option<ConcurrentAdmissionConstraints>,
    }

    /// Limits on moving between flavors.
    pub struct ConcurrentAdmissionConstraints {
        /// Only this flavor and those before it are worth a move.
        last_acceptable_flavor_name?: Option<SmolStr> => [SUBDOMAIN],
    }

    /// What the manager reports about a ClusterQueue.
    pub struct ClusterQueueStatus {
        /// Active says whether the queue can admit, and if not, why.
        conditions?: Vec<Condition> => [CONDITIONS],
        /// The quota held by Workloads, whether or not they have passed their checks.
        flavors_reservation?: Vec<FlavorUsage> => [MaxItems(64), BY_NAME],
        /// The quota held by admitted Workloads.
        flavors_usage?: Vec<FlavorUsage> => [MaxItems(64), BY_NAME],
        /// How many Workloads wait for quota.
        pending_workloads?: i32,
        /// How many Workloads hold quota.
        reserving_workloads?: i32,
        /// How many Workloads are admitted and unfinished.
        admitted_workloads?: i32,
        fair_sharing?: Option<FairSharingStatus>,
        effective_quotas?: Option<EffectiveQuotas>,
    }

    /// A ClusterQueue's use of one flavor.
    pub struct FlavorUsage {
        /// The ResourceFlavor.
        name: SmolStr => [SUBDOMAIN],
        /// The use of each resource.
        resources: Vec<ResourceUsage> => [MaxItems(64), BY_NAME],
    }

    /// A ClusterQueue's use of one resource.
    pub struct ResourceUsage {
        /// The resource.
        name: SmolStr,
        /// The amount in use.
        total?: Quantity,
        /// The part of it that is beyond the nominal quota.
        borrowed?: Quantity,
    }
}

choice! {
    pub enum QueueingStrategy {
        BestEffortFIFO,
        StrictFIFO,
    }

    pub enum StopPolicy {
        None,
        Hold,
        HoldAndDrain,
    }

    pub enum FlavorFungibilityPolicy {
        MayStopSearch,
        TryNextFlavor,
    }

    pub enum FlavorFungibilityPreference {
        BorrowingOverPreemption,
        PreemptionOverBorrowing,
    }

    pub enum PreemptionPolicy {
        Never,
        LowerPriority,
        LowerOrNewerEqualPriority,
        Any,
    }

    pub enum BorrowWithinCohortPolicy {
        Never,
        LowerPriority,
    }

    pub enum AdmissionMode {
        NoAdmissionFairSharing,
        UsageBasedAdmissionFairSharing,
    }

    pub enum ConcurrentAdmissionMigrationMode {
        TryPreferredFlavors,
        RetainFirstAdmission,
    }
}
