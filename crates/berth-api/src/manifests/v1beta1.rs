//! The v1beta1 schemas, as their differences from v1beta2's.

use serde_json::{Value, json};

use super::crds::{append, at, schema_of};
use crate::convert::{POD_CLASS_SOURCE, RENAMED, WORKLOAD_CLASS_SOURCE};
use crate::documents::take;
use crate::meta::Taint;
use crate::record::record;
use crate::schema::Rule::{AtomicMap, Each, MaxItems, MaxLength, MaxProperties, MinItems, OneOf, Set};
use crate::schema::{BY_NAME, SUBDOMAIN};
use crate::v1beta2::{LocalQueueAdmissionFairSharingStatus, TopologyDomainAssignment};
use crate::{Kind, Map, SmolStr, Time};

record! {
    /// Fields that only v1beta1 has, each under its own name.
    struct OlderFields {
        /// Has no effect.
        retry_delay_minutes: i64 = 15,
        /// AdmissionChecks for every flavor. If set, it replaces admissionChecksStrategy.
        admission_checks: Vec<SmolStr> => [Each(&[MaxLength(316)])],
        admission_fair_sharing_status: LocalQueueAdmissionFairSharingStatus,
        pending_workloads_status: PendingWorkloads,
        /// Never filled in.
        flavors: Vec<FlavorStatus> => [MaxItems(64), BY_NAME],
        /// The class that the priority came from.
        priority_class_name: SmolStr => [SUBDOMAIN],
        /// The kind of that class.
        priority_class_source: SmolStr = SmolStr::default()
            => [OneOf(&[WORKLOAD_CLASS_SOURCE, POD_CLASS_SOURCE, ""])],
        /// The domains that pods go to, in rank order.
        domains: Vec<TopologyDomainAssignment>,
    }

    /// Never filled in. The visibility API lists waiting Workloads.
    struct PendingWorkloads {
        cluster_queue_pending_workload?: Vec<PendingWorkload>,
        last_change_time: Time,
    }

    /// A waiting Workload.
    struct PendingWorkload {
        name: SmolStr,
        namespace: SmolStr,
    }

    /// A flavor on offer.
    struct FlavorStatus {
        name: SmolStr => [SUBDOMAIN],
        resources?: Vec<SmolStr> => [MaxItems(64), Set],
        node_labels?: Map<SmolStr> => [MaxProperties(8), AtomicMap],
        node_taints?: Vec<Taint> => [MaxItems(8)],
        topology?: Option<TopologyInfo>,
    }

    /// A flavor's Topology.
    struct TopologyInfo {
        name: SmolStr => [SUBDOMAIN],
        levels: Vec<SmolStr> => [MinItems(1), MaxItems(16)],
    }
}

#[derive(Clone, Copy)]
enum Edit {
    /// Takes the field from [`OlderFields`].
    Add,
    Remove,
    Require,
    /// Drops these schema keywords.
    Relax(&'static [&'static str]),
    /// Allows one more value.
    Allow(&'static str),
    MakeSet,
}

use Edit::{Add, Allow, MakeSet, Relax, Remove, Require};

const MAY_BE_EMPTY: Edit = Relax(&["minLength"]);
const ANY_LENGTH: Edit = Relax(&["minLength", "maxLength"]);
const ANY_COUNT: Edit = Relax(&["minItems", "maxItems"]);
const ATOMIC: Edit = Relax(&["x-kubernetes-list-type", "x-kubernetes-list-map-keys"]);

/// A parent's path, its fields separated by spaces, and what to do to each.
fn edits(kind: Kind) -> &'static [(&'static str, &'static str, Edit)] {
    match kind {
        Kind::AdmissionCheck => &[
            ("spec", "retryDelayMinutes", Add),
            ("spec", "controllerName", ANY_LENGTH),
            ("spec.parameters", "apiGroup kind name", MAY_BE_EMPTY),
            ("status", "conditions", ANY_COUNT),
        ],
        Kind::ClusterQueue => &[
            ("spec", "admissionChecks", Add),
            ("spec", "concurrentAdmissionPolicy", Remove),
            ("spec", "admissionChecksStrategy", Relax(&["required"])),
            ("spec.admissionChecksStrategy", "admissionChecks admissionChecks[].onFlavors", ANY_COUNT),
            ("spec.admissionChecksStrategy", "admissionChecks admissionChecks[].onFlavors", ATOMIC),
            ("spec.admissionChecksStrategy", "admissionChecks[].name", MAY_BE_EMPTY),
            ("spec.flavorFungibility", "whenCanBorrow", Allow("Borrow")),
            ("spec.flavorFungibility", "whenCanPreempt", Allow("Preempt")),
            ("status", "conditions", ANY_COUNT),
            ("status", "pendingWorkloadsStatus", Add),
            ("status.fairSharing", "admissionFairSharingStatus", Add),
        ],
        Kind::Cohort => &[("status.fairSharing", "admissionFairSharingStatus", Add)],
        Kind::LocalQueue => &[("status", "conditions", ANY_COUNT), ("status", "flavors", Add)],
        Kind::MultiKueueCluster => &[
            ("spec", "kubeConfig", Require),
            ("spec.kubeConfig", "locationType", Require),
            ("spec.kubeConfig", "location", ANY_LENGTH),
            ("status", "conditions", ANY_COUNT),
        ],
        Kind::MultiKueueConfig => &[
            ("spec", "quotaManagement", Remove),
            ("spec", "clusters", MakeSet),
            ("spec", "clusters[]", ANY_LENGTH),
        ],
        Kind::ProvisioningRequestConfig => {
            &[("spec", "provisioningClassName", MAY_BE_EMPTY), ("spec.podSetUpdates", "nodeSelector", ATOMIC)]
        }
        Kind::ResourceFlavor | Kind::Topology => &[],
        Kind::Workload => WORKLOAD_EDITS,
        Kind::WorkloadPriorityClass => &[("", "description", ANY_LENGTH)],
    }
}

const REQUEST: &str = "spec.podSets[].topologyRequest";
const ASSIGNMENT: &str = "status.admission.podSetAssignments[].topologyAssignment";
const WORKLOAD_EDITS: &[(&str, &str, Edit)] = &[
    ("spec", "priorityClassName priorityClassSource", Add),
    ("spec", "priorityClassRef preemptionGates", Remove),
    ("spec", "podSets", Require),
    ("spec.podSets[]", "count", Require),
    (REQUEST, "podsetSliceRequiredTopologyConstraints", Remove),
    (REQUEST, "required preferred podSetSliceRequiredTopology", ANY_LENGTH),
    (REQUEST, "podIndexLabel subGroupIndexLabel podSetGroupName", ANY_LENGTH),
    ("status", "preemptionGates", Remove),
    ("status", "conditions unhealthyNodes schedulingStats.evictions", ANY_COUNT),
    ("status", "clusterName nominatedClusterNames[] unhealthyNodes[].name", ANY_LENGTH),
    ("status", "unhealthyNodes", ATOMIC),
    ("status", "admissionChecks[].name", MAY_BE_EMPTY),
    ("status.admission", "clusterQueue podSetAssignments", Require),
    ("status.admission.podSetAssignments[]", "name", Require),
    (ASSIGNMENT, "slices", Remove),
    (ASSIGNMENT, "domains", Add),
    (ASSIGNMENT, "domains", Require),
    (ASSIGNMENT, "levels[]", ANY_LENGTH),
];

/// Turns a kind's v1beta2 schema, without its CEL rules, into its v1beta1 schema.
pub(super) fn derive(kind: Kind, schema: &mut Value) {
    for &(_, parent, older, newer) in RENAMED.iter().filter(|renamed| renamed.0 == kind) {
        let parent = at(schema, parent);
        *at(parent, older) = remove(parent, newer);
    }
    if kind == Kind::MultiKueueCluster {
        *at(schema, "spec") = at(schema, "spec.clusterSource").take();
    }
    let mut older = schema_of::<OlderFields>();
    for &(parent, fields, edit) in edits(kind) {
        let parent = at(schema, parent);
        for field in fields.split(' ') {
            match edit {
                Add => *at(parent, field) = at(&mut older, field).take(),
                Remove => drop(remove(parent, field)),
                Require => append(&mut parent["required"], field.into()),
                Relax(keywords) => keywords.iter().for_each(|keyword| drop(take(at(parent, field), keyword))),
                Allow(value) => append(&mut at(parent, field)["enum"], value.into()),
                MakeSet => at(parent, field)["x-kubernetes-list-type"] = json!("set"),
            }
        }
    }
}

fn remove(parent: &mut Value, field: &str) -> Value {
    if let Some(Value::Array(required)) = parent.get_mut("required") {
        required.retain(|name| name != field);
    }
    take(&mut parent["properties"], field)
}
