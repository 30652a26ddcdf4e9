//! The CEL rules that the API server enforces by itself, also while no manager is running.

use serde_json::{Value, json};

use super::crds::{Version, append, at};
use crate::convert::WORKLOAD_CLASS_SOURCE;
use crate::v1alpha1::AlphaKind;
use crate::{Kind, KueueVersion};

const TAINT_EFFECTS: &str = "['NoSchedule', 'PreferNoSchedule', 'NoExecute']";
const EFFECT_MESSAGE: &str = "effect must be NoSchedule, PreferNoSchedule or NoExecute";

struct Rules<'a>(&'a mut Value);

pub(super) fn add(kind: Kind, version: Version, release: KueueVersion, schema: &mut Value) {
    let mut rules = Rules(schema);
    match (kind, version) {
        (Kind::AdmissionCheck, _) => rules.immutable("spec.controllerName"),
        (Kind::ClusterQueue, _) => rules.cluster_queue(version),
        (Kind::Cohort, _) => rules.resource_groups(),
        (Kind::LocalQueue, _) => rules.immutable("spec.clusterQueue"),
        (Kind::MultiKueueCluster, Version::V1beta2) => {
            rules.one_of("spec.clusterSource", "kubeConfig", "clusterProfileRef");
        }
        (Kind::MultiKueueConfig, Version::V1beta2) => rules.unique("spec.clusters"),
        (Kind::ResourceFlavor, _) => rules.flavor(release),
        (Kind::Topology, _) => rules.topology(release),
        (Kind::Workload, Version::V1beta1) => {
            rules.workload();
            rules.priority_class_name();
        }
        (Kind::Workload, Version::V1beta2) => {
            rules.workload();
            rules.priority_class_ref();
            rules.topology_assignment();
        }
        _ => {}
    }
}

pub(super) fn add_alpha(kind: AlphaKind, schema: &mut Value) {
    let mut rules = Rules(schema);
    match kind {
        AlphaKind::CapacityProvider => rules.immutable("spec.controllerName"),
        AlphaKind::DynamicQuotaOrchestrator => {}
        AlphaKind::PreemptionConfig => rules.require(
            "spec.rules[].candidateSelectors[].numericLabels[]",
            "!has(self.minValue) || !has(self.maxValue) || self.minValue <= self.maxValue",
            "minValue must not exceed maxValue",
        ),
    }
}

/// CEL for whether a Workload, `self` or `oldSelf`, has a true condition.
fn holds(object: &str, condition: &str) -> String {
    format!(
        "(has({object}.status) && has({object}.status.conditions) \
         && {object}.status.conditions.exists(it, it.type == '{condition}' && it.status == 'True'))"
    )
}

/// CEL for whether an optional field is as it was.
fn unchanged(field: &str) -> String {
    format!(
        "(has(self.{field}) ? has(oldSelf.{field}) && self.{field} == oldSelf.{field} : !has(oldSelf.{field}))"
    )
}

/// CEL for whether an optional field is as it was, if it is set both before and after.
fn not_replaced(field: &str) -> String {
    format!("!has(self.{field}) || !has(oldSelf.{field}) || self.{field} == oldSelf.{field}")
}

impl Rules<'_> {
    fn require(&mut self, path: &str, rule: &str, message: &str) {
        append(&mut at(self.0, path)["x-kubernetes-validations"], json!({"rule": rule, "message": message}));
    }

    fn immutable(&mut self, path: &str) {
        self.require(path, "self == oldSelf", "field is immutable");
    }

    fn unique(&mut self, path: &str) {
        self.require(path, "self.all(a, self.exists_one(b, a == b))", "entries must be unique");
    }

    fn one_of(&mut self, path: &str, left: &str, right: &str) {
        let message = format!("set exactly one of {left} and {right}");
        self.require(path, &format!("has(self.{left}) != has(self.{right})"), &message);
    }

    fn resource_groups(&mut self) {
        self.require(
            "spec.resourceGroups[]",
            "self.flavors.all(flavor, flavor.resources.size() == self.coveredResources.size())",
            "each flavor needs one entry in resources for each of coveredResources",
        );
    }

    fn cluster_queue(&mut self, version: Version) {
        self.resource_groups();
        let cohort = version.cohort_field();
        self.require(
            "spec",
            &format!(
                "has(self.{cohort}) || !has(self.resourceGroups) || !self.resourceGroups.exists(group, \
                 group.flavors.exists(flavor, flavor.resources.exists(quota, has(quota.borrowingLimit))))"
            ),
            &format!("borrowingLimit cannot be set without {cohort}"),
        );
        self.require(
            "spec.flavorFungibility",
            "!has(self.preference) || [self.whenCanBorrow, self.whenCanPreempt].all(it, it == 'TryNextFlavor')",
            "preference needs both whenCanBorrow and whenCanPreempt to be TryNextFlavor",
        );
        self.require(
            "spec.preemption",
            "self.reclaimWithinCohort != 'Never' || !has(self.borrowWithinCohort) \
             || self.borrowWithinCohort.policy == 'Never'",
            "borrowWithinCohort.policy must be Never while reclaimWithinCohort is Never",
        );
    }

    fn tolerations(&mut self, path: &str) {
        let exists = "has(it.operator) && it.operator == 'Exists'";
        for (test, message) in [
            ("!has(it.operator) || it.operator in ['Equal', 'Exists']", "operator must be Equal or Exists"),
            (&format!("has(it.key) || {exists}"), "a toleration with no key needs the operator Exists"),
            (&format!("!(has(it.value) && {exists})"), "the operator Exists takes no value"),
            (&format!("!has(it.effect) || it.effect in {TAINT_EFFECTS}"), EFFECT_MESSAGE),
            (
                "!has(it.tolerationSeconds) || has(it.effect) && it.effect == 'NoExecute'",
                "tolerationSeconds needs the effect NoExecute",
            ),
        ] {
            self.require(path, &format!("self.all(it, {test})"), message);
        }
    }

    fn flavor(&mut self, release: KueueVersion) {
        self.require(
            "spec",
            "!has(self.topologyName) || has(self.nodeLabels) && self.nodeLabels.size() > 0",
            "a flavor with a topologyName needs at least one of nodeLabels",
        );
        let fixed: &[_] = match release {
            KueueVersion::V0_19 => &["nodeLabels", "tolerations", "topologyName"],
            KueueVersion::V0_20 => &["topologyName"],
        };
        for field in fixed {
            let message = format!("{field} is immutable once the flavor has a topologyName");
            self.require("spec", &format!("!has(oldSelf.topologyName) || {}", unchanged(field)), &message);
        }
        self.require(
            "spec.nodeTaints",
            &format!("self.all(it, it.effect in {TAINT_EFFECTS})"),
            EFFECT_MESSAGE,
        );
        self.tolerations("spec.tolerations");
    }

    fn topology(&mut self, release: KueueVersion) {
        match release {
            KueueVersion::V0_19 => self.immutable("spec.levels"),
            // An assignment then names only hosts, so it stays valid.
            KueueVersion::V0_20 => self.require(
                "spec.levels",
                "self == oldSelf || (self[self.size() - 1].nodeLabel == 'kubernetes.io/hostname' \
                 && oldSelf[oldSelf.size() - 1].nodeLabel == 'kubernetes.io/hostname')",
                "levels can change only if the lowest is kubernetes.io/hostname, before and after",
            ),
        }
        self.unique("spec.levels");
        self.require(
            "spec.levels",
            "self.all(it, it.nodeLabel != 'kubernetes.io/hostname' || it == self[self.size() - 1])",
            "kubernetes.io/hostname can only be the lowest level",
        );
    }

    fn workload(&mut self) {
        self.require(
            "",
            &format!(
                "!{} || !has(self.status.admission) \
                 || self.status.admission.podSetAssignments.size() == self.spec.podSets.size()",
                holds("self", "QuotaReserved")
            ),
            "podSetAssignments must have one entry for each of podSets",
        );
        for (field, condition) in
            [("spec.queueName", "QuotaReserved"), ("spec.maximumExecutionTimeSeconds", "Admitted")]
        {
            let (before, after) = (holds("oldSelf", condition), holds("self", condition));
            let message = format!("{field} is immutable while {condition} is true");
            self.require("", &format!("!{before} || !{after} || {}", unchanged(field)), &message);
        }
        self.require(
            "spec.podSets[]",
            "!has(self.minCount) || self.minCount <= self.count",
            "minCount must not exceed count",
        );
        self.require("status", &not_replaced("clusterName"), "clusterName is immutable until it is cleared");
        self.require(
            "status",
            "!has(self.clusterName) || !has(self.nominatedClusterNames) || self.nominatedClusterNames.size() == 0",
            "nominatedClusterNames must be empty once clusterName is set",
        );
        self.tolerations("status.admissionChecks[].podSetUpdates[].tolerations");
    }

    fn while_reserved(&mut self, rule: &str, subject: &str) {
        let message = format!("{subject} is immutable while QuotaReserved is true");
        self.require("", &format!("!{} || ({rule})", holds("oldSelf", "QuotaReserved")), &message);
    }

    fn needs_priority(&mut self, field: &str) {
        self.require(
            "spec",
            &format!("has(self.priority) || !has(self.{field})"),
            &format!("{field} needs priority"),
        );
    }

    fn priority_class_name(&mut self) {
        self.needs_priority("priorityClassName");
        self.while_reserved(&not_replaced("spec.priorityClassSource"), "priorityClassSource");
        self.while_reserved(
            &format!(
                "self.spec.priorityClassSource == '{WORKLOAD_CLASS_SOURCE}' || {}",
                not_replaced("spec.priorityClassName")
            ),
            "priorityClassName, unless it names a WorkloadPriorityClass,",
        );
    }

    fn priority_class_ref(&mut self) {
        self.needs_priority("priorityClassRef");
        self.require(
            "spec.priorityClassRef",
            "self.kind == (self.group == 'kueue.x-k8s.io' ? 'WorkloadPriorityClass' : 'PriorityClass')",
            "kind must be WorkloadPriorityClass in kueue.x-k8s.io, and PriorityClass in scheduling.k8s.io",
        );
        self.while_reserved(
            &format!(
                "{} || has(self.spec.priorityClassRef) && has(oldSelf.spec.priorityClassRef) \
                 && self.spec.priorityClassRef.kind == 'WorkloadPriorityClass' \
                 && oldSelf.spec.priorityClassRef.kind == 'WorkloadPriorityClass'",
                unchanged("spec.priorityClassRef")
            ),
            "priorityClassRef, but for the name of a WorkloadPriorityClass,",
        );
    }

    fn topology_assignment(&mut self) {
        let path = "status.admission.podSetAssignments[].topologyAssignment";
        let slice = format!("{path}.slices[]");
        self.require(
            path,
            "self.slices.all(it, it.valuesPerLevel.size() == self.levels.size())",
            "valuesPerLevel must have one entry for each of levels",
        );
        self.require(
            &slice,
            "!has(self.podCounts.individual) || self.podCounts.individual.size() == self.domainCount",
            "podCounts.individual must have domainCount entries",
        );
        self.require(
            &slice,
            "self.valuesPerLevel.all(it, !has(it.individual) || it.individual.roots.size() == self.domainCount)",
            "roots must have domainCount entries",
        );
        self.one_of(&format!("{slice}.podCounts"), "universal", "individual");
        self.one_of(&format!("{slice}.valuesPerLevel[]"), "universal", "individual");
    }
}
