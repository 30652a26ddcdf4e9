//! A PreemptionConfig's rules in the engine's terms.

use std::cmp::Ordering;

use berth_api::meta::LabelSelector;
use berth_api::v1alpha1::{self as api, CandidateScope as Scope, PreemptionTrigger, PriorityMode};
use berth_engine::{
    CandidateScope, CandidateSelector, Comparison, NumericLabel, PreemptionRule, Requirement, Trigger,
};

use crate::store::{QueueEntry, Store};

/// A queue whose PreemptionConfig is missing or invalid has no rules.
pub(super) fn of(store: &Store, queue: &QueueEntry) -> Vec<PreemptionRule> {
    let rule = |rule: &api::PreemptionRule| PreemptionRule {
        preemptor: requirements(&rule.preemptor_selector),
        trigger: match rule.activation_policy.trigger {
            PreemptionTrigger::Always => Trigger::Always,
            PreemptionTrigger::InsufficientQuota => Trigger::LacksQuota,
            PreemptionTrigger::QuotaFeasibleAndInsufficientTopology => Trigger::LacksOnlyNodes,
        },
        candidates: rule.candidate_selectors.iter().map(|it| candidates(store, it)).collect(),
    };
    store.preemption_rules(queue).unwrap_or_default().iter().map(rule).collect()
}

fn candidates(store: &Store, selector: &api::CandidateSelector) -> CandidateSelector {
    let selected = |selector: &LabelSelector| {
        let queues =
            store.cluster_queues().iter().filter(|(_, it)| selector.matches(&it.object.metadata.labels));
        queues.map(|(name, _)| name.clone()).collect()
    };
    let numeric = |label: &api::NumericLabel| NumericLabel {
        key: label.key.clone(),
        fallback: label.fallback_value,
        comparison: label.comparison.map(comparison),
        range: label.min_value.unwrap_or(i32::MIN)..=label.max_value.unwrap_or(i32::MAX),
    };
    CandidateSelector {
        scope: match selector.scope {
            Scope::WithinLocalQueue => CandidateScope::LocalQueue,
            Scope::WithinClusterQueue => CandidateScope::Queue,
            Scope::WithinParentCohort => CandidateScope::ParentCohort,
            // The engine decides each tree apart from the others.
            Scope::WithinCohortTree | Scope::AnyClusterQueue => CandidateScope::Tree,
        },
        queues: selector.cluster_queue_selector.as_ref().map(selected),
        labels: requirements(&selector.label_selector),
        numeric_labels: selector.numeric_labels.iter().map(numeric).collect(),
        priority: selector.priority.as_ref().map(|it| comparison(it.comparison)),
        ignores_boosts: selector.priority.as_ref().is_some_and(|it| it.mode == PriorityMode::Base),
    }
}

fn comparison(comparison: api::Comparison) -> Comparison {
    let (ordering, or_equal) = match comparison {
        api::Comparison::LessThan => (Ordering::Less, false),
        api::Comparison::GreaterThan => (Ordering::Greater, false),
        api::Comparison::LessThanOrEqual => (Ordering::Less, true),
        api::Comparison::GreaterThanOrEqual => (Ordering::Greater, true),
    };
    Comparison { ordering, or_equal }
}

fn requirements(selector: &Option<LabelSelector>) -> Vec<Requirement> {
    let Some(selector) = selector else { return Vec::new() };
    let equal = selector.match_labels.iter().map(|(key, value)| Requirement {
        key: key.clone(),
        operator: "In".into(),
        values: vec![value.clone()],
    });
    let others = selector.match_expressions.iter().map(|term| Requirement {
        key: term.key.clone(),
        operator: term.operator.clone(),
        values: term.values.clone(),
    });
    equal.chain(others).collect()
}
