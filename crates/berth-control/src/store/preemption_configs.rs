//! PreemptionConfigs, and what their rules may ask about a Workload.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_api::field::{FieldError, Path, summarize};
use berth_api::gates::Gate;
use berth_api::meta::{LabelSelector, ObjectMeta};
use berth_api::v1alpha1::{PreemptionConfig, PreemptionRule};
use berth_api::{GROUP, Map, SmolStr, keys};
use berth_engine::Traits;

use super::{QueueEntry, Store, WorkloadEntry};
use crate::base::conditions::{Conditions, PREEMPTED, preemptor_uid};
use crate::base::put;

#[derive(Default)]
pub(super) struct PreemptionConfigs {
    rules: Map<Vec<PreemptionRule>>,
    /// The Workload labels that some rule names.
    label_keys: BTreeSet<SmolStr>,
}

impl QueueEntry {
    pub(crate) fn preemption_config(&self) -> Option<&SmolStr> {
        self.object.metadata.annotations.get(keys::PREEMPTION_CONFIG_NAME)
    }
}

fn keys_of(selector: &Option<LabelSelector>) -> impl Iterator<Item = &SmolStr> {
    selector
        .iter()
        .flat_map(|it| it.match_labels.keys().chain(it.match_expressions.iter().map(|term| &term.key)))
}

fn faults(rules: &[PreemptionRule]) -> Vec<FieldError> {
    let mut faults = Vec::new();
    for (index, rule) in rules.iter().enumerate() {
        let path = Path::root("spec.rules").index(index);
        let mut check = |selector: &Option<LabelSelector>, path: Path| {
            faults.extend(selector.iter().flat_map(|it| it.validate(&path)))
        };
        check(&rule.preemptor_selector, path.child("preemptorSelector"));
        for (index, candidates) in rule.candidate_selectors.iter().enumerate() {
            let path = path.child("candidateSelectors").index(index);
            check(&candidates.cluster_queue_selector, path.child("clusterQueueSelector"));
            check(&candidates.label_selector, path.child("labelSelector"));
        }
    }
    faults
}

fn label_keys(rule: &PreemptionRule) -> impl Iterator<Item = &SmolStr> {
    let of_candidates = rule
        .candidate_selectors
        .iter()
        .flat_map(|it| keys_of(&it.label_selector).chain(it.numeric_labels.iter().map(|label| &label.key)));
    keys_of(&rule.preemptor_selector).chain(of_candidates)
}

fn lost_to(workload: &WorkloadEntry) -> Option<SmolStr> {
    let preempted = workload.status.affirmed(PREEMPTED).filter(|_| workload.held().is_none())?;
    let is_by_rule = preempted.reason == "ConfigurablePreemption";
    is_by_rule.then(|| preemptor_uid(&preempted.message).unwrap_or_default().into())
}

impl Store {
    /// Returns whether its rules have changed.
    pub(crate) fn put_preemption_config(&mut self, name: &SmolStr, config: Option<PreemptionConfig>) -> bool {
        let PreemptionConfigs { rules, label_keys: named } = &mut self.preemption_configs;
        let before = put(rules, name.clone(), config.map(|it| it.spec.rules));
        *named = rules.values().flatten().flat_map(label_keys).cloned().collect();
        before.as_ref() != rules.get(name)
    }

    pub(crate) fn has_preemption_configs(&self) -> bool {
        !self.preemption_configs.rules.is_empty()
    }

    /// Returns the rules that the queue names. The error says why they cannot be used.
    pub(crate) fn preemption_rules(&self, queue: &QueueEntry) -> Result<&[PreemptionRule], String> {
        self.rules_named(queue.preemption_config())
    }

    /// Returns what keeps the rules that a ClusterQueue names from working as they are written.
    pub(crate) fn preemption_config_faults(&self, queue: &ObjectMeta) -> Vec<FieldError> {
        let causes = match self.rules_named(queue.annotations.get(keys::PREEMPTION_CONFIG_NAME)) {
            Err(cause) => vec![cause],
            Ok(rules) => {
                let copied = &self.settings.integrations.label_keys_to_copy;
                let is_lacking = |key: &&SmolStr| !copied.contains(key) && !key.starts_with(GROUP);
                let lacking: BTreeSet<_> = rules.iter().flat_map(label_keys).filter(is_lacking).collect();
                let cause = |key| {
                    format!(
                        "its rules read the label {key}, which the Workloads of jobs lack; add it to integrations.labelKeysToCopy"
                    )
                };
                lacking.into_iter().map(cause).collect()
            }
        };
        let path = Path::root("metadata.annotations").key(keys::PREEMPTION_CONFIG_NAME);
        causes.into_iter().map(|cause| FieldError::malformed(path.clone(), cause)).collect()
    }

    fn rules_named(&self, name: Option<&SmolStr>) -> Result<&[PreemptionRule], String> {
        let name = name.filter(|_| self.settings.gates.enabled(Gate::ConfigurablePreemptions));
        let Some(name) = name else { return Ok(&[]) };
        let rules = self.preemption_configs.rules.get(name);
        let rules = rules.ok_or_else(|| format!("PreemptionConfig {name} doesn't exist"))?;
        match &faults(rules)[..] {
            [] => Ok(rules),
            faults => Err(format!("PreemptionConfig {name}: {}", summarize(faults))),
        }
    }

    /// Returns `None` while there is no rule that could ask.
    pub(crate) fn traits(&self, workload: &WorkloadEntry) -> Option<Arc<Traits>> {
        self.has_preemption_configs().then(|| {
            let details = self.workloads.parent_or_self(workload).details();
            let named =
                details.labels.iter().filter(|(key, _)| self.preemption_configs.label_keys.contains(*key));
            Arc::new(Traits {
                local_queue: workload.local_queue.text().clone(),
                labels: named.map(|(key, value)| (key.clone(), value.clone())).collect(),
                boost: details.boost,
                lost_to: lost_to(workload),
            })
        })
    }
}
