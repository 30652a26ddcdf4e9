//! Namespaces, LimitRanges and classes, which change what a job is charged or whether it is Berth's.

use berth_api::SmolStr;
use berth_api::meta::ObjectMeta;
use berth_api::resource::Key;
use berth_api::v1beta2::{PriorityClassKind, WorkloadPriorityClass};
use berth_engine::WorkloadId;
use serde::Deserialize;

use crate::base::{Effects, put};
use crate::store::demand::{LimitRange, RuntimeClass};
use crate::store::sources::Mode;
use crate::store::workload::WorkloadEntry;
use crate::store::{PodClass, Store};

#[derive(Deserialize)]
pub(crate) struct Namespace {
    metadata: ObjectMeta,
}

impl Store {
    pub(crate) fn set_namespace(&mut self, key: &Key, namespace: Option<Namespace>, effects: &mut Effects) {
        let (name, labels) = (key.text(), namespace.map(|namespace| namespace.metadata.labels));
        if self.namespaces.get(name) == labels.as_ref() {
            return;
        }
        let in_scope = |labels| berth_jobs::in_scope(&self.settings, labels);
        let scope_changed = self.namespaces.get(name).map(in_scope) != labels.as_ref().map(in_scope);
        put(&mut self.namespaces, name.clone(), labels);
        self.enqueue_namespace(name, effects);
        if scope_changed && self.is_current() {
            let jobs = self.sources.iter().flat_map(|source| self.jobs.in_namespace(*source, name));
            jobs.for_each(|job| effects.enqueue(job.clone()));
            self.enqueue_pods_in(name, effects);
        }
    }

    pub(crate) fn set_limit_range(&mut self, key: &Key, range: Option<LimitRange>, effects: &mut Effects) {
        if self.limit_ranges.get(key) != range.as_ref() {
            put(&mut self.limit_ranges, key.clone(), range);
            self.enqueue_namespace(key.namespace(), effects);
        }
    }

    pub(crate) fn set_runtime_class(
        &mut self,
        key: &Key,
        class: Option<RuntimeClass>,
        effects: &mut Effects,
    ) {
        if self.runtime_classes.get(key.text()) != class.as_ref() {
            put(&mut self.runtime_classes, key.text().clone(), class);
            let users = self
                .select(|workload| workload.shapes.iter().any(|shape| shape.uses_runtime_class(key.name())));
            self.enqueue_workloads(users, effects);
        }
    }

    pub(crate) fn set_pod_class(&mut self, key: &Key, class: Option<PodClass>, effects: &mut Effects) {
        put(&mut self.pod_classes, key.text().clone(), class);
        effects.enqueue_blocked();
    }

    pub(crate) fn set_workload_class(
        &mut self,
        key: &Key,
        class: Option<WorkloadPriorityClass>,
        effects: &mut Effects,
    ) {
        let value = class.as_ref().map(|class| class.value);
        let before = put(&mut self.workload_classes, key.text().clone(), class).map(|class| class.value);
        effects.enqueue_blocked();
        if value.is_some() && value != before && self.mode == Mode::Leading {
            self.mark_repriced(|name| name == key.text(), effects);
        }
    }

    /// A class that has ever been edited may have been edited while no manager ran. The others are
    /// left out, so that a restart keeps the priorities that users have set by hand.
    pub(crate) fn reprice_after_absence(&mut self, effects: &mut Effects) {
        let edited = self.workload_classes.iter().filter(|(_, class)| class.metadata.generation > 1);
        let edited: std::collections::BTreeSet<_> = edited.map(|(name, _)| name.clone()).collect();
        self.mark_repriced(|name| edited.contains(name), effects);
    }

    fn mark_repriced(&mut self, changed: impl Fn(&SmolStr) -> bool, effects: &mut Effects) {
        let members = self.select(|workload| {
            let class = workload
                .priority_class
                .as_ref()
                .filter(|class| class.kind == PriorityClassKind::WorkloadPriorityClass);
            // A copy has the priority that its management cluster gives it.
            class.is_some_and(|class| changed(&class.name))
                && !workload.is_finished()
                && !workload.details().is_copy
        });
        for id in &members {
            if let Some(workload) = self.workloads.get_mut(*id) {
                workload.marks.repriced = true;
            }
        }
        self.enqueue_workloads(members, effects);
    }

    pub(crate) fn select(&self, wanted: impl Fn(&WorkloadEntry) -> bool) -> Vec<WorkloadId> {
        let all = self.workloads.all().take_while(|_| self.is_current());
        all.filter(|(_, workload)| wanted(workload)).map(|(id, _)| id).collect()
    }

    fn enqueue_namespace(&self, namespace: &str, effects: &mut Effects) {
        if self.is_current() {
            self.workloads
                .in_namespace(namespace)
                .for_each(|(_, workload)| effects.enqueue(workload.target()));
        }
    }
}
