//! Finds references to missing objects, and queues that nothing can reach.

use std::collections::BTreeSet;

use berth_api::v1beta2::{ClusterQueueSpec, Cohort, LocalQueueSpec, ResourceFlavorSpec, ResourceGroup};
use berth_api::{GROUP, Kind, Map, SmolStr, keys};

use super::{COHORT_CYCLE, Linter, MISSING, MISSPELT_COHORT, NO_NAMESPACE, UNREACHABLE};

use crate::objects::Object;
use crate::top::cycle;

impl Linter<'_> {
    pub(super) fn references(&mut self) {
        for (_, object, spec) in self.each::<ResourceFlavorSpec>(Kind::ResourceFlavor) {
            spec.topology_name
                .iter()
                .for_each(|name| self.require(object, "spec.topologyName", Kind::Topology, name));
        }
        self.admission_checks();
        self.cohorts();
        self.cluster_queues();
        self.local_queues();
        self.orchestrators();
        // Jobs that come without any queues are meant for queues that are somewhere else.
        if self.objects.has_kind("LocalQueue") {
            self.jobs();
        }
    }

    fn require(&mut self, object: &Object, field: &str, kind: Kind, name: &str) {
        let own =
            Some(object.metadata.namespace.as_str()).filter(|it| kind.is_namespaced() && !it.is_empty());
        let namespace = own.unwrap_or("default");
        if self.objects.find(kind.as_str(), GROUP, namespace, name).is_some() {
            return;
        }
        // A cluster-scoped object may have been given a namespace by mistake.
        if !kind.is_namespaced() && self.objects.of(GROUP, kind.as_str()).any(|(key, _)| key.name() == name) {
            return;
        }
        let all = self.objects.of(GROUP, kind.as_str());
        let known = all.filter(|(key, _)| !kind.is_namespaced() || key.namespace() == namespace);
        let hint = self.hints.did_you_mean(name, known.map(|(key, _)| key.name()));
        self.report(object, MISSING, field, format!("there is no {} {name:?}{hint}", kind.as_str()));
    }

    fn admission_checks(&mut self) {
        const FIELD: &str = "spec.parameters.name";
        for (_, object) in self.objects.of(GROUP, "AdmissionCheck") {
            let (spec, status) = (&object.value["spec"], &object.value["status"]);
            let kind = match spec["controllerName"].as_str() {
                Some(keys::PROVISIONING_CONTROLLER) => Kind::ProvisioningRequestConfig,
                Some(keys::MULTIKUEUE_CONTROLLER) => Kind::MultiKueueConfig,
                _ => continue,
            };
            // A cluster's configs are not read, but its manager says in the status that one is missing.
            let is_unread = !self.objects.has_kind(kind.as_str())
                && (!object.is_new || self.objects.taken_at().is_some());
            let mut conditions = status["conditions"].as_array().into_iter().flatten();
            let complaint =
                conditions.find(|it| it["reason"] == "BadParametersRef" || it["reason"] == "BadConfig");
            match spec["parameters"]["name"].as_str().filter(|_| spec["parameters"]["kind"] == kind.as_str())
            {
                None => self.report(object, MISSING, "spec.parameters", format!("it must name a {kind}")),
                Some(name) if !is_unread => self.require(object, FIELD, kind, name),
                Some(_) => {
                    let message = complaint.and_then(|it| it["message"].as_str()).filter(|_| !object.is_new);
                    message.into_iter().for_each(|message| self.report(object, MISSING, FIELD, message));
                }
            }
        }
    }

    fn orchestrators(&mut self) {
        let objects = self.objects;
        for (_, object) in objects.of(GROUP, "CapacityProvider") {
            for (index, flavor) in
                object.value["spec"]["orchestratedFlavors"].as_array().into_iter().flatten().enumerate()
            {
                let field = format!("spec.orchestratedFlavors[{index}].name");
                self.require(
                    object,
                    &field,
                    Kind::ResourceFlavor,
                    flavor["name"].as_str().unwrap_or_default(),
                );
            }
        }
        for (_, object) in objects.of(GROUP, "DynamicQuotaOrchestrator") {
            let spec = &object.value["spec"];
            let root = &spec["capacityDistribution"]["subtreeRootQuotaRef"];
            if let Some((kind, name)) =
                Kind::ALL.iter().copied().find(|it| root["kind"] == it.as_str()).zip(root["name"].as_str())
            {
                self.require(object, "spec.capacityDistribution.subtreeRootQuotaRef.name", kind, name);
            }
            for (index, provider) in
                spec["capacityDiscovery"]["providers"].as_array().into_iter().flatten().enumerate()
            {
                let name = provider["name"].as_str().unwrap_or_default();
                if objects.of(GROUP, "CapacityProvider").all(|(key, _)| key.name() != name) {
                    let field = format!("spec.capacityDiscovery.providers[{index}].name");
                    self.report(object, MISSING, &field, format!("there is no CapacityProvider {name:?}"));
                }
            }
        }
    }

    fn flavors(&mut self, object: &Object, groups: &[ResourceGroup]) {
        for (outer, group) in groups.iter().enumerate() {
            for (inner, flavor) in group.flavors.iter().enumerate() {
                let field = format!("spec.resourceGroups[{outer}].flavors[{inner}].name");
                self.require(object, &field, Kind::ResourceFlavor, &flavor.name);
            }
        }
    }

    fn cohorts(&mut self) {
        let (objects, cohorts) = (self.objects, self.objects.decoded::<Cohort>(Kind::Cohort));
        let queues = self.each::<ClusterQueueSpec>(Kind::ClusterQueue);
        let mut mentions: Vec<_> =
            queues.iter().map(|(_, object, spec)| (*object, "spec.cohortName", &spec.cohort_name)).collect();
        for (key, object) in objects.of(GROUP, "Cohort") {
            let Some((name, Cohort { spec, .. })) = cohorts.get_key_value(key.name()) else { continue };
            self.flavors(object, &spec.resource_groups);
            mentions.push((object, "spec.parentName", &spec.parent_name));
            // Each cycle is reported once.
            if let Some(cycle) =
                cycle(name, &cohorts).filter(|cycle| cycle.iter().min() == Some(&name.as_str()))
            {
                let problem =
                    format!("{} is a cycle, so no queue below it admits anything", cycle.join(" > "));
                self.report(object, COHORT_CYCLE, "spec.parentName", problem);
            }
        }
        // A cohort need not exist as an object, so a misspelt name silently makes a new one.
        let mut members: Map<usize> = cohorts.keys().map(|name| (name.clone(), 1)).collect();
        mentions.retain(|(.., name)| !name.is_empty());
        mentions.iter().for_each(|(.., name)| *members.entry((*name).clone()).or_default() += 1);
        let established: Vec<_> =
            members.iter().filter(|(_, count)| **count > 1).map(|(name, _)| name).collect();
        for (object, field, name) in mentions.into_iter().filter(|(.., name)| members[*name] == 1) {
            let others =
                established.iter().filter(|it| ***it != object.metadata.name || field == "spec.cohortName");
            let hint = self.hints.did_you_mean(name, others.map(|it| it.as_str()));
            if !hint.is_empty() {
                self.report(
                    object,
                    MISSPELT_COHORT,
                    field,
                    format!("nothing else is in cohort {name:?}{hint}"),
                );
            }
        }
    }

    fn cluster_queues(&mut self) {
        let objects = self.objects;
        let mut names: BTreeSet<_> = objects.of("", "Namespace").map(|(key, _)| key.name()).collect();
        if !names.is_empty() {
            names.extend(objects.of(GROUP, "LocalQueue").map(|(key, _)| key.namespace()));
        }
        let namespaces: Vec<_> = names.into_iter().map(|name| objects.namespace_labels(name)).collect();
        let fed: BTreeSet<SmolStr> = self
            .each::<LocalQueueSpec>(Kind::LocalQueue)
            .into_iter()
            .map(|(.., it)| it.cluster_queue)
            .collect();
        for (key, object, spec) in self.each::<ClusterQueueSpec>(Kind::ClusterQueue) {
            self.flavors(object, &spec.resource_groups);
            for (index, rule) in
                spec.admission_checks_strategy.iter().flat_map(|it| &it.admission_checks).enumerate()
            {
                let field = format!("spec.admissionChecksStrategy.admissionChecks[{index}].name");
                self.require(object, &field, Kind::AdmissionCheck, &rule.name);
            }
            let problem = match &spec.namespace_selector {
                None => Some("it is not set, so no namespace may submit; {} lets all"),
                Some(selector)
                    if namespaces.is_empty() || namespaces.iter().any(|it| selector.matches(it)) =>
                {
                    None
                }
                Some(_) => Some("no namespace matches it"),
            };
            problem
                .into_iter()
                .for_each(|problem| self.report(object, NO_NAMESPACE, "spec.namespaceSelector", problem));
            // A ClusterQueue in a cohort may exist only to lend.
            if !fed.is_empty() && !fed.contains(key.name()) && spec.cohort_name.is_empty() {
                self.report(
                    object,
                    UNREACHABLE,
                    "metadata.name",
                    "no LocalQueue leads here and it is in no cohort, so its quota is idle",
                );
            }
        }
    }

    fn local_queues(&mut self) {
        let queues = self.each::<ClusterQueueSpec>(Kind::ClusterQueue);
        let selectors: Map<_> = queues
            .into_iter()
            .filter_map(|(key, _, it)| Some((key.name().into(), it.namespace_selector?)))
            .collect();
        for (key, object, LocalQueueSpec { cluster_queue, .. }) in self.each(Kind::LocalQueue) {
            self.require(object, "spec.clusterQueue", Kind::ClusterQueue, &cluster_queue);
            let namespace = key.namespace();
            if self.objects.find("Namespace", "", "", namespace).is_some()
                && selectors
                    .get(&cluster_queue)
                    .is_some_and(|it| !it.matches(&self.objects.namespace_labels(namespace)))
            {
                let problem = format!(
                    "the namespaceSelector of {cluster_queue:?} does not match namespace {namespace:?}"
                );
                self.report(object, NO_NAMESPACE, "spec.clusterQueue", problem);
            }
        }
    }

    /// Checks only the jobs from manifests. In a cluster, a finished job may well outlive its queue.
    fn jobs(&mut self) {
        for ((kind, group, _), object) in self.objects.objects.iter().filter(|(_, object)| object.is_new) {
            for (label, kind) in [
                (keys::QUEUE_LABEL, Kind::LocalQueue),
                (keys::PRIORITY_CLASS_LABEL, Kind::WorkloadPriorityClass),
            ] {
                if let Some(name) = object.metadata.labels.get(label) {
                    self.require(object, &format!("metadata.labels[{label}]"), kind, name);
                }
            }
            if let Some(name) =
                object.value["spec"]["queueName"].as_str().filter(|_| kind == "Workload" && group == GROUP)
            {
                self.require(object, "spec.queueName", Kind::LocalQueue, name);
            }
        }
    }
}
