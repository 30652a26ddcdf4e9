//! Queues, cohorts, and the flavors, checks and topologies that they name.

use berth_api::SmolStr;
use berth_api::field::FieldError;
use berth_api::meta::{LabelSelector, ObjectMeta};
use berth_api::resource::Key;
use berth_api::v1beta2::{
    AdmissionCheck, AdmissionChecksStrategy, ClusterQueue, Cohort, LocalQueue, ResourceFlavor,
    ResourceFlavorSpec, StopPolicy, Topology,
};

use super::put;
use crate::control::{Control, Mode};
use crate::index::QueueEntry;
use crate::source::Source;

/// What a ClusterQueue's Workloads depend on outside the engine. A mere quota edit changes none of it.
#[derive(PartialEq)]
struct Terms<'a> {
    stop_policy: StopPolicy,
    deleting: bool,
    selector: &'a Option<LabelSelector>,
    checks: &'a Option<AdmissionChecksStrategy>,
    flavors: Vec<&'a SmolStr>,
}

fn terms(queue: &QueueEntry) -> Terms<'_> {
    let ClusterQueue { metadata, spec, .. } = &queue.object;
    Terms {
        stop_policy: spec.stop_policy,
        deleting: metadata.deletion_timestamp.is_some(),
        selector: &spec.namespace_selector,
        checks: &spec.admission_checks_strategy,
        flavors: queue.flavors().collect(),
    }
}

/// kubectl keeps a copy of the whole object there.
fn slim(metadata: &mut ObjectMeta) {
    metadata.annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
}

impl Control {
    pub(super) fn set_topology(&mut self, key: &Key, topology: Option<Topology>) {
        let (name, spec) = (key.text(), topology.as_ref().map(|topology| topology.spec.clone()));
        if put(&mut self.index.topologies, name.clone(), topology).map(|topology| topology.spec) == spec {
            return;
        }
        self.begin_survey();
        for (flavor, _) in
            self.index.flavors.iter().filter(|(_, it)| it.spec.topology_name.as_ref() == Some(name))
        {
            self.scheduler.sync_flavor(flavor, &self.index, &self.settings);
        }
        self.reconsider();
        self.reassess_queues(|_| true);
    }

    pub(super) fn set_flavor(&mut self, key: &Key, flavor: Option<ResourceFlavor>) {
        let (name, spec) = (key.text(), flavor.as_ref().map(|flavor| flavor.spec.clone()));
        let before = put(&mut self.index.flavors, name.clone(), flavor).map(|flavor| flavor.spec);
        if before == spec {
            return;
        }
        self.scheduler.sync_flavor(name, &self.index, &self.settings);
        // Its Workloads may have been admitted, or may have to wait, as those of another kind of flavor.
        let topology =
            |spec: &Option<ResourceFlavorSpec>| spec.as_ref().and_then(|it| it.topology_name.clone());
        if topology(&before) != topology(&spec) {
            let users =
                self.index.cluster_queues.iter().filter(|(_, it)| it.flavors().any(|own| own == name));
            let users: Vec<_> = users.map(|(queue, _)| queue.clone()).collect();
            users.iter().for_each(|queue| self.touch_dependants(queue, true));
        }
        if let Some(before) = before {
            self.reconsider();
            before
                .topology_name
                .into_iter()
                .for_each(|topology| self.touch(Source::Topology.named(&topology)));
        }
        self.reassess_queues(|queue| queue.flavors().any(|own| own == name));
        self.touch_held_up();
    }

    pub(super) fn set_check(&mut self, key: &Key, check: Option<AdmissionCheck>) {
        put(&mut self.index.checks, key.text().clone(), check);
        self.reassess_queues(|queue| queue.check_rules().any(|rule| rule.name == key.name()));
    }

    pub(super) fn set_cohort(&mut self, key: &Key, mut cohort: Option<Cohort>) {
        cohort.iter_mut().for_each(|cohort| slim(&mut cohort.metadata));
        let spec = cohort.as_ref().map(|cohort| cohort.spec.clone());
        if put(&mut self.index.cohorts, key.text().clone(), cohort).map(|cohort| cohort.spec) != spec {
            self.scheduler.sync_cohort(key.name(), &self.index);
            self.reconsider();
            self.reassess_queues(|queue| !queue.object.spec.cohort_name.is_empty());
            self.nudge_shares();
        }
    }

    pub(super) fn set_cluster_queue(
        &mut self,
        key: &Key,
        queue: Option<(ClusterQueue, Option<&FieldError>)>,
    ) {
        let name = key.text();
        let entry = queue.map(|(mut object, fault)| {
            slim(&mut object.metadata);
            let inactive = self.index.cluster_queues.get(name).and_then(|before| before.inactive.clone());
            QueueEntry { object, fault: fault.map(|fault| fault.to_string().into()), inactive }
        });
        let before = put(&mut self.index.cluster_queues, name.clone(), entry);
        let after = self.index.cluster_queues.get(name);
        let terms_changed = before.as_ref().map(terms) != after.map(terms);
        let basis = |queue: &'_ QueueEntry| (queue.object.spec.clone(), queue.fault.clone());
        if !terms_changed && before.as_ref().map(basis) == after.map(basis) {
            return;
        }
        if let Some(before) = &before {
            self.reconsider();
            before.flavors().for_each(|flavor| self.touch(Source::Flavor.named(flavor)));
            before.check_rules().for_each(|rule| self.touch(Source::AdmissionCheck.named(&rule.name)));
        }
        if terms_changed && self.settings.extras.populator.is_some() && self.is_current() {
            self.index.namespaces.keys().for_each(|name| self.agenda.touch(Source::Namespace.named(name)));
        }
        let activity_changed = self.reassess_queue(name);
        self.touch_dependants(name, terms_changed || activity_changed);
        self.nudge_shares();
    }

    pub(super) fn set_local_queue(&mut self, key: &Key, mut queue: Option<LocalQueue>) {
        queue.iter_mut().for_each(|queue| slim(&mut queue.metadata));
        let terms = |queue: &LocalQueue| {
            (queue.spec.cluster_queue.clone(), queue.spec.stop_policy, queue.metadata.deletion_timestamp)
        };
        let after = queue.as_ref().map(terms);
        let before = put(&mut self.index.local_queues, key.clone(), queue).as_ref().map(terms);
        self.scheduler.sync_usage(key, self.mode == Mode::Leading, &self.index);
        if before == after {
            return;
        }
        if key.name() == "default" {
            let namespaces = &mut self.view.write().with_default_queue;
            if after.is_some() {
                namespaces.insert(key.namespace().into())
            } else {
                namespaces.remove(key.namespace())
            };
        }
        for (terms, present) in [(before, false), (after, true)] {
            if let Some((cluster_queue, ..)) = terms {
                self.index.feeders.set(&cluster_queue, key.clone(), present);
                self.nudge_cluster_queue(&cluster_queue);
            }
        }
        if self.is_current() {
            self.index
                .workloads
                .in_local_queue(key)
                .for_each(|(_, workload)| self.agenda.touch(workload.target()));
        }
    }

    /// Decisions that are not stored yet were made under rules that no longer hold.
    pub(crate) fn reconsider(&mut self) {
        let affected = self.scheduler.reconsider();
        self.touch_reconsidered(affected);
    }

    pub(super) fn reassess_queues(&mut self, concerned: impl Fn(&QueueEntry) -> bool) {
        if !self.is_current() {
            return;
        }
        let names: Vec<_> = self
            .index
            .cluster_queues
            .iter()
            .filter(|(_, queue)| concerned(queue))
            .map(|(name, _)| name.clone())
            .collect();
        for name in names {
            if self.reassess_queue(&name) {
                self.touch_dependants(&name, true);
            }
        }
    }

    /// Tells the engine of the queue, and returns whether its activity has changed.
    fn reassess_queue(&mut self, name: &SmolStr) -> bool {
        let (index, gates) = (&self.index, &self.settings.gates);
        let queue = index.cluster_queues.get(name);
        // The engine halts a cycle by itself, and can only tell of one once it knows the queue.
        let active = queue.is_some_and(|queue| index.inactivity(queue, None, gates).is_none());
        self.scheduler.sync_queue(name, active, index, &self.settings);
        let inactive = queue.and_then(|queue| {
            index.inactivity(queue, self.scheduler.engine.cohort_cycle(name).as_deref(), gates)
        });
        let queue = self.index.cluster_queues.get_mut(name);
        queue.is_none_or(|queue| std::mem::replace(&mut queue.inactive, inactive) != queue.inactive)
    }

    pub(crate) fn touch_dependants(&mut self, name: &SmolStr, workloads_too: bool) {
        if !self.is_current() {
            return;
        }
        let (index, agenda) = (&self.index, &mut self.agenda);
        agenda.touch(Source::ClusterQueue.named(name));
        index.feeders.get(name).for_each(|key| agenda.touch(Source::LocalQueue.at(key)));
        if workloads_too {
            let fed = index.feeders.get(name).flat_map(|key| index.workloads.in_local_queue(key));
            fed.chain(index.workloads.holding_in(name))
                .for_each(|(_, workload)| agenda.touch(workload.target()));
        }
    }

    /// Its usage has changed, and with that the shares of the cohorts above it.
    pub(crate) fn nudge_cluster_queue(&mut self, name: &str) {
        if self.is_current() {
            self.agenda.nudge(Source::ClusterQueue.named(name));
            let cohorts =
                self.settings.fair_sharing.iter().flat_map(|_| self.scheduler.engine.cohort_path(name));
            cohorts.for_each(|cohort| self.agenda.nudge(Source::Cohort.named(&cohort)));
        }
    }

    /// A share is a part of the whole tree's quota.
    fn nudge_shares(&mut self) {
        if self.is_current() && self.settings.fair_sharing.is_some() {
            self.index
                .cluster_queues
                .keys()
                .for_each(|name| self.agenda.nudge(Source::ClusterQueue.named(name)));
            self.index.cohorts.keys().for_each(|name| self.agenda.nudge(Source::Cohort.named(name)));
        }
    }
}
