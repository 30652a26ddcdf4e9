//! PodDisruptionBudgets, and how many of a Workload's pods each covers.

use berth_api::field::FieldError;
use berth_api::meta::{LabelSelector, ObjectMeta};
use berth_api::resource::Key;
use berth_engine::Disruption;
use serde::Deserialize;

use super::TopologyState;
use crate::base::{Effects, RawObject, decoded, in_namespace, put};
use crate::store::{Store, WorkloadEntry};

#[derive(PartialEq)]
pub(super) struct DisruptionBudget {
    selector: LabelSelector,
    allowed: i32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    metadata: ObjectMeta,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
struct Spec {
    selector: Option<LabelSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: i64,
    disruptions_allowed: i32,
}

impl Object {
    /// One without a selector covers no pod. One whose status is out of date allows nothing, as for an eviction.
    fn reduced(self) -> Option<DisruptionBudget> {
        let is_current = self.status.observed_generation >= self.metadata.generation;
        let allowed = if is_current { self.status.disruptions_allowed } else { 0 };
        Some(DisruptionBudget { selector: self.spec.selector?, allowed })
    }
}

impl TopologyState {
    pub(super) fn set_disruption_budget(
        &mut self,
        store: &Store,
        key: &Key,
        raw: Option<&RawObject>,
        effects: &mut Effects,
    ) -> Result<(), FieldError> {
        let budget = decoded(raw)?.and_then(Object::reduced);
        if put(&mut self.disruption_budgets, key.clone(), budget).as_ref() != self.disruption_budgets.get(key)
        {
            let holders =
                store.workloads().in_namespace(key.namespace()).filter(|(_, it)| it.held().is_some());
            store.enqueue_workloads(holders.map(|(id, _)| id), effects);
        }
        Ok(())
    }

    /// Takes the labels of a pod that was read before any budget was followed.
    pub(crate) fn supply_labels(&mut self, store: &Store, raw: &RawObject, effects: &mut Effects) {
        if let Some(pod) = self.workload_pods.get_mut(&raw.target.key).filter(|it| it.labels.is_none()) {
            pod.labels = super::pod::Pod::read(raw).ok().flatten().map(|it| it.labels());
            self.enqueue_workload_of(store, &raw.target.key, effects);
        }
    }

    /// A pod whose labels are not known yet counts against every budget of its namespace.
    pub(super) fn disruptions(&self, workload: &WorkloadEntry) -> Vec<Disruption> {
        let covered = |(key, budget): (&Key, &DisruptionBudget)| {
            let pods = self.pods_of(workload).filter(|(_, pod)| {
                !pod.deleting && pod.labels.as_ref().is_none_or(|labels| budget.selector.matches(labels))
            });
            let pods = i32::try_from(pods.count()).unwrap_or(i32::MAX);
            (pods > 0).then(|| Disruption { budget: key.text().clone(), pods, allowed: budget.allowed })
        };
        in_namespace(&self.disruption_budgets, workload.key.namespace()).filter_map(covered).collect()
    }
}
