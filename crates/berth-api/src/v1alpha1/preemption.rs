//! Rules that give a ClusterQueue's Workloads more victims than its policies do.

use crate::SmolStr;
use crate::meta::{LabelSelector, ObjectMeta};
use crate::record::{choice, record};
use crate::schema::Rule::{AtomicMap, MaxItems, MaxLength, Minimum};
use crate::schema::{BY_NAME, DNS_LABEL, NON_EMPTY};

record! {
    /// Rules for preemption, for the ClusterQueues that name this object in an annotation.
    pub struct PreemptionConfig {
        metadata?: ObjectMeta,
        spec?: PreemptionConfigSpec,
    }

    /// The rules of a PreemptionConfig.
    pub struct PreemptionConfigSpec {
        /// They are used when the queue's own policies free too little.
        rules?: Vec<PreemptionRule> => [MaxItems(64), BY_NAME],
    }

    /// Who may preempt whom, and when.
    pub struct PreemptionRule {
        /// Unique among the rules.
        name: SmolStr => [NON_EMPTY, DNS_LABEL],
        /// The Workloads that may use the rule. Unset is all.
        preemptor_selector?: Option<LabelSelector> => [AtomicMap],
        activation_policy: ActivationPolicy,
        /// A Workload that matches any of these may be preempted.
        candidate_selectors?: Vec<CandidateSelector> => [MaxItems(32)],
    }

    /// When a rule is used.
    pub struct ActivationPolicy {
        /// What the preemptor must lack.
        trigger: PreemptionTrigger,
    }

    /// A Workload must match every part that is set.
    pub struct CandidateSelector {
        /// How near to the preemptor it must be.
        scope: CandidateScope,
        /// For the labels of its ClusterQueue.
        cluster_queue_selector?: Option<LabelSelector> => [AtomicMap],
        /// For its own labels.
        label_selector?: Option<LabelSelector> => [AtomicMap],
        /// For its labels that are numbers.
        numeric_labels?: Vec<NumericLabel> => [MaxItems(32)],
        /// Unset allows any priority, also a higher one.
        priority?: Option<PriorityConstraint>,
    }

    /// A test of a label that is a whole number.
    pub struct NumericLabel {
        /// The label.
        key: SmolStr => [MaxLength(316)],
        /// The value of a Workload that has none.
        fallback_value?: Option<i32>,
        /// How the candidate's value must compare with the preemptor's.
        comparison?: Option<Comparison>,
        /// The least value of a candidate.
        min_value?: Option<i32> => [Minimum(0)],
        /// The greatest value of a candidate.
        max_value?: Option<i32> => [Minimum(0)],
    }

    /// A test of a candidate's priority.
    pub struct PriorityConstraint {
        /// Whether a priority boost counts.
        mode: PriorityMode,
        /// How the candidate's priority must compare with the preemptor's.
        comparison: Comparison,
    }
}

choice! {
    pub enum PreemptionTrigger {
        Always,
        InsufficientQuota,
        QuotaFeasibleAndInsufficientTopology,
    }

    pub enum CandidateScope {
        WithinLocalQueue,
        WithinClusterQueue,
        WithinParentCohort,
        WithinCohortTree,
        AnyClusterQueue,
    }

    pub enum Comparison {
        LessThan,
        GreaterThan,
        LessThanOrEqual,
        GreaterThanOrEqual,
    }

    pub enum PriorityMode {
        Base,
        Boosted,
    }
}
