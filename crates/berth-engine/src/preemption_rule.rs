//! Rules that give a queue's Workloads more victims than its policies do.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use crate::forest::{Forest, QuotaNodeId};
use crate::holders::Holder;
use crate::{Identity, Name, Requirement};

/// What rules may ask about a Workload. Two Workloads with equal traits are alike to every rule.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Traits {
    pub local_queue: Name,
    /// Only the labels that some rule names.
    pub labels: Vec<(Name, Name)>,
    /// The part of its priority that is a boost.
    pub boost: i32,
    /// The UID of the preemptor whose rule it has waited because of, since its last run.
    pub lost_to: Option<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PreemptionRule {
    /// The preemptor's labels must meet all of these.
    pub preemptor: Vec<Requirement>,
    pub trigger: Trigger,
    /// A holder must match one of these.
    pub candidates: Vec<CandidateSelector>,
}

/// What the preemptor must still lack. Rules are used in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Trigger {
    #[default]
    Always,
    LacksQuota,
    LacksOnlyNodes,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CandidateSelector {
    pub scope: CandidateScope,
    /// `None` allows every queue within the scope.
    pub queues: Option<BTreeSet<Name>>,
    pub labels: Vec<Requirement>,
    pub numeric_labels: Vec<NumericLabel>,
    pub priority: Option<Comparison>,
    pub ignores_boosts: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CandidateScope {
    LocalQueue,
    #[default]
    Queue,
    ParentCohort,
    Tree,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NumericLabel {
    pub key: Name,
    pub fallback: Option<i32>,
    pub comparison: Option<Comparison>,
    pub range: std::ops::RangeInclusive<i32>,
}

/// How the candidate's value must stand to the preemptor's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Comparison {
    pub ordering: Ordering,
    pub or_equal: bool,
}

impl Comparison {
    fn holds<T: Ord>(self, candidate: &T, preemptor: &T) -> bool {
        candidate.cmp(preemptor) == self.ordering || (self.or_equal && candidate == preemptor)
    }
}

impl Identity {
    fn label(&self, key: &str) -> Option<&Name> {
        self.traits.as_ref()?.labels.iter().find(|(own, _)| own == key).map(|(_, value)| value)
    }

    fn meets(&self, requirements: &[Requirement]) -> bool {
        requirements.iter().all(|it| match self.label(&it.key) {
            Some(value) => it.holds(value),
            None => matches!(it.operator.as_str(), "NotIn" | "DoesNotExist"),
        })
    }
}

impl PreemptionRule {
    /// Returns true if the Workload of that queue may preempt the holder, which is in the same tree.
    pub(crate) fn allows(
        &self,
        forest: &Forest,
        queue: QuotaNodeId,
        preemptor: &Identity,
        holder: &Holder,
    ) -> bool {
        let (own, other) = ((queue, preemptor), (holder.queue, &holder.identity));
        // Rules may let two Workloads preempt each other. Unlike the engine's memory, this outlasts a restart.
        let would_strike_back =
            |winner: &Name| *winner == holder.identity.uid || self.selects(forest, other, own);
        self.selects(forest, own, other)
            && !preemptor.traits.as_ref().and_then(|it| it.lost_to.as_ref()).is_some_and(would_strike_back)
    }

    fn selects(
        &self,
        forest: &Forest,
        (queue, preemptor): (QuotaNodeId, &Identity),
        (other, candidate): (QuotaNodeId, &Identity),
    ) -> bool {
        preemptor.meets(&self.preemptor)
            && self
                .candidates
                .iter()
                .any(|it| it.reaches(forest, queue, other) && it.matches(preemptor, candidate))
    }

    /// Returns false if no holder of `other` can match.
    pub(crate) fn reaches(
        &self,
        forest: &Forest,
        queue: QuotaNodeId,
        preemptor: &Identity,
        other: QuotaNodeId,
    ) -> bool {
        preemptor.meets(&self.preemptor) && self.candidates.iter().any(|it| it.reaches(forest, queue, other))
    }
}

impl CandidateSelector {
    fn reaches(&self, forest: &Forest, own: QuotaNodeId, other: QuotaNodeId) -> bool {
        let is_near = match self.scope {
            CandidateScope::LocalQueue | CandidateScope::Queue => own == other,
            CandidateScope::ParentCohort => forest[own].parent == forest[other].parent,
            CandidateScope::Tree => true,
        };
        is_near && self.queues.as_ref().is_none_or(|names| names.contains(&forest[other].name))
    }

    fn matches(&self, preemptor: &Identity, candidate: &Identity) -> bool {
        let priority = |it: &Identity| {
            let boost = it.traits.as_ref().filter(|_| self.ignores_boosts).map_or(0, |traits| traits.boost);
            i64::from(it.priority) - i64::from(boost)
        };
        (self.scope != CandidateScope::LocalQueue || preemptor.local_queue == candidate.local_queue)
            && candidate.meets(&self.labels)
            && self.numeric_labels.iter().all(|it| it.holds(preemptor, candidate))
            && self.priority.is_none_or(|it| it.holds(&priority(candidate), &priority(preemptor)))
    }
}

impl NumericLabel {
    fn holds(&self, preemptor: &Identity, candidate: &Identity) -> bool {
        let value = |it: &Identity| it.label(&self.key).and_then(|text| text.parse().ok()).or(self.fallback);
        value(candidate).is_some_and(|theirs| {
            self.range.contains(&theirs)
                && self
                    .comparison
                    .is_none_or(|it| value(preemptor).is_some_and(|ours| it.holds(&theirs, &ours)))
        })
    }
}
