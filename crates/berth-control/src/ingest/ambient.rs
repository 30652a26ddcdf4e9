//! Objects around the work that change what it is charged, or whether it is ours.

use berth_api::SmolStr;
use berth_api::meta::ObjectMeta;
use berth_api::resource::Key;
use berth_api::v1beta2::{PriorityClassKind, WorkloadPriorityClass};
use berth_engine::WorkloadId;
use serde::Deserialize;

use super::put;
use crate::control::Control;
use crate::demand::{LimitRange, RuntimeClass};
use crate::index::{PodClass, WorkloadEntry};

#[derive(Deserialize)]
pub(super) struct Namespace {
    metadata: ObjectMeta,
}

impl Control {
    pub(super) fn set_namespace(&mut self, key: &Key, namespace: Option<Namespace>) {
        let (name, labels) = (key.text(), namespace.map(|namespace| namespace.metadata.labels));
        if self.index.namespaces.get(name) == labels.as_ref() {
            return;
        }
        let in_scope = labels.as_ref().map(|labels| berth_jobs::in_scope(&self.settings, labels));
        let scope_changed = put(&mut self.view.write().in_scope, name.clone(), in_scope) != in_scope;
        put(&mut self.index.namespaces, name.clone(), labels);
        self.touch_namespace(name);
        if scope_changed && self.is_current() {
            let jobs = self.sources.iter().flat_map(|source| self.index.jobs.in_namespace(*source, name));
            jobs.for_each(|job| self.agenda.touch(job.clone()));
            self.touch_pods_in(name);
        }
    }

    pub(super) fn set_limit_range(&mut self, key: &Key, range: Option<LimitRange>) {
        if self.index.limit_ranges.get(key) != range.as_ref() {
            put(&mut self.index.limit_ranges, key.clone(), range);
            self.touch_namespace(key.namespace());
        }
    }

    pub(super) fn set_runtime_class(&mut self, key: &Key, class: Option<RuntimeClass>) {
        if self.index.runtime_classes.get(key.text()) != class.as_ref() {
            put(&mut self.index.runtime_classes, key.text().clone(), class);
            let users = self
                .select(|workload| workload.shapes.iter().any(|shape| shape.uses_runtime_class(key.name())));
            self.touch_workloads(users);
        }
    }

    pub(super) fn set_pod_class(&mut self, key: &Key, class: Option<PodClass>) {
        put(&mut self.index.pod_classes, key.text().clone(), class);
        self.touch_held_up();
    }

    pub(super) fn set_workload_class(&mut self, key: &Key, class: Option<WorkloadPriorityClass>) {
        if key.name() == "default" {
            self.view.write().has_default_class = class.is_some();
        }
        let value = class.as_ref().map(|class| class.value);
        let before =
            put(&mut self.index.workload_classes, key.text().clone(), class).map(|class| class.value);
        self.touch_held_up();
        if value.is_some() && value != before && self.mode == crate::control::Mode::Leading {
            self.mark_repriced(|name| name == key.text());
        }
    }

    /// A class that has ever been edited may have been edited while no manager ran. The others are
    /// left out, so that a restart keeps the priorities that users have set by hand.
    pub(crate) fn reprice_after_absence(&mut self) {
        let edited = self.index.workload_classes.iter().filter(|(_, class)| class.metadata.generation > 1);
        let edited: std::collections::BTreeSet<_> = edited.map(|(name, _)| name.clone()).collect();
        self.mark_repriced(|name| edited.contains(name));
    }

    fn mark_repriced(&mut self, changed: impl Fn(&SmolStr) -> bool) {
        let members = self.select(|workload| {
            let class = workload
                .priority_class
                .as_ref()
                .filter(|class| class.kind == PriorityClassKind::WorkloadPriorityClass);
            class.is_some_and(|class| changed(&class.name)) && !workload.is_finished()
        });
        for id in &members {
            if let Some(workload) = self.index.workloads.get_mut(*id) {
                workload.marks.repriced = true;
            }
        }
        self.touch_workloads(members);
    }

    pub(crate) fn select(&self, wanted: impl Fn(&WorkloadEntry) -> bool) -> Vec<WorkloadId> {
        let all = self.index.workloads.all().take_while(|_| self.is_current());
        all.filter(|(_, workload)| wanted(workload)).map(|(id, _)| id).collect()
    }

    fn touch_namespace(&mut self, namespace: &str) {
        if self.is_current() {
            self.index
                .workloads
                .in_namespace(namespace)
                .for_each(|(_, workload)| self.agenda.touch(workload.target()));
        }
    }

    /// Whatever waits for a missing class or flavor has a remark that says so.
    pub(super) fn touch_held_up(&mut self) {
        self.remarks.keys().for_each(|target| self.agenda.touch(target.clone()));
    }
}
