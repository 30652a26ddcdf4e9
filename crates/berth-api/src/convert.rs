//! Conversion between v1beta1 and v1beta2, on raw JSON so that unknown fields survive.
//!
//! Nothing is stashed: a field that only one version has is lost on the way to the other.

use serde_json::{Value, json};

use crate::documents::decode_at;
use crate::field::{FieldError, Path};
use crate::gates::Gates;
use crate::v1beta2::{API_VERSION as V1BETA2, PriorityClassRef, TopologyAssignment};
use crate::{Kind, SmolStr};

/// The `apiVersion` of the older version.
pub const V1BETA1: &str = "kueue.x-k8s.io/v1beta1";

/// A few bytes of v1beta2 can stand for far more domains than fit in memory as JSON.
const MAX_EXPANDED_BYTES: usize = 80 << 20;
const BYTES_PER_MAP: usize = 700;
pub(crate) const WORKLOAD_CLASS_SOURCE: &str = "kueue.x-k8s.io/workloadpriorityclass";
pub(crate) const POD_CLASS_SOURCE: &str = "scheduling.k8s.io/priorityclass";

/// Fields that differ only in name: the kind, the parent, then the v1beta1 and v1beta2 names.
pub(crate) const RENAMED: &[(Kind, &str, &str, &str)] = &[
    (Kind::ClusterQueue, "spec", "cohort", "cohortName"),
    (Kind::LocalQueue, "status", "flavorUsage", "flavorsUsage"),
    (Kind::Workload, "status", "accumulatedPastExexcutionTimeSeconds", "accumulatedPastExecutionTimeSeconds"),
];

/// An object that cannot be converted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConvertError {
    #[error("cannot convert to {0:?}: the versions are {V1BETA2} and {V1BETA1}")]
    UnknownTarget(SmolStr),
    #[error("cannot convert {object}: {cause}")]
    Malformed { object: String, cause: FieldError },
}

/// Converts an object of any of the group's kinds. One already in that version is returned as is.
pub fn convert(mut object: Value, to_api_version: &str) -> Result<Value, ConvertError> {
    if ![V1BETA1, V1BETA2].contains(&to_api_version) {
        return Err(ConvertError::UnknownTarget(to_api_version.into()));
    }
    match convert_in_place(&mut object, to_api_version) {
        Ok(()) => Ok(object),
        Err(cause) => Err(ConvertError::Malformed { object: describe(&object), cause }),
    }
}

fn describe(object: &Value) -> String {
    let kind = object["kind"].as_str().and_then(Kind::parse).map_or("object", Kind::as_str);
    let parts: Vec<_> =
        ["namespace", "name"].iter().filter_map(|key| object["metadata"][key].as_str()).collect();
    format!("{kind} {:?}", parts.join("/"))
}

fn convert_in_place(object: &mut Value, target: &str) -> Result<(), FieldError> {
    let version = &object["apiVersion"];
    if version != V1BETA1 && version != V1BETA2 {
        return Err(FieldError::not_supported("apiVersion", version, &[V1BETA2, V1BETA1]));
    }
    let kind = object["kind"].as_str().and_then(Kind::parse);
    let kind =
        kind.ok_or_else(|| FieldError::invalid("kind", &object["kind"], "is not a kind of this group"))?;
    if version == target {
        return Ok(());
    }
    let is_upgrade = target == V1BETA2;
    for &(_, parent, older, newer) in RENAMED.iter().filter(|renamed| renamed.0 == kind) {
        let (from, to) = if is_upgrade { (older, newer) } else { (newer, older) };
        if let Some(value) = take(object, &[parent, from]).filter(|value| value != "") {
            object[parent][to] = value;
        }
    }
    object["apiVersion"] = target.into();
    if is_upgrade { upgrade(kind, object) } else { downgrade(kind, object) }
}

/// Removes a nested field. When it gives a value, every parent is an object and can be indexed.
fn take(object: &mut Value, path: &[&str]) -> Option<Value> {
    let (key, parents) = path.split_last()?;
    let parent = parents.iter().try_fold(object, |value, step| value.get_mut(step))?;
    parent.as_object_mut()?.remove(*key).filter(|value| !value.is_null())
}

fn items<'a>(object: &'a mut Value, pointer: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    object.pointer_mut(pointer).and_then(Value::as_array_mut).into_iter().flatten()
}

fn upgrade(kind: Kind, object: &mut Value) -> Result<(), FieldError> {
    match kind {
        Kind::ClusterQueue => {
            upgrade_policies(object)?;
            take(object, &["status", "pendingWorkloadsStatus"]);
            take(object, &["status", "fairSharing", "admissionFairSharingStatus"]);
        }
        Kind::Cohort => drop(take(object, &["status", "fairSharing", "admissionFairSharingStatus"])),
        Kind::LocalQueue => drop(take(object, &["status", "flavors"])),
        Kind::MultiKueueCluster => upgrade_cluster_source(object),
        Kind::Workload => {
            upgrade_priority_class(object)?;
            each_topology_assignment(object, compact_domains)?;
        }
        _ => {}
    }
    Ok(())
}

fn downgrade(kind: Kind, object: &mut Value) -> Result<(), FieldError> {
    match kind {
        Kind::ClusterQueue => drop(take(object, &["spec", "concurrentAdmissionPolicy"])),
        Kind::MultiKueueCluster => {
            if let Some(Value::Object(source)) = take(object, &["spec", "clusterSource"]) {
                source.into_iter().for_each(|(key, value)| object["spec"][key] = value);
            }
        }
        Kind::Workload => {
            downgrade_priority_class(object)?;
            let mut room = MAX_EXPANDED_BYTES;
            each_topology_assignment(object, |topology| expand_domains(topology, &mut room))?;
            take(object, &["spec", "preemptionGates"]);
            take(object, &["status", "preemptionGates"]);
            for pod_set in items(object, "/spec/podSets") {
                take(pod_set, &["topologyRequest", "podsetSliceRequiredTopologyConstraints"]);
            }
        }
        _ => {}
    }
    Ok(())
}

fn upgrade_policies(queue: &mut Value) -> Result<(), FieldError> {
    if let Some(checks) = take(queue, &["spec", "admissionChecks"]) {
        let names: Vec<&str> = decode_at(&checks, &Path::root("spec.admissionChecks"))?;
        if !names.is_empty() {
            let rules: Vec<_> = names.iter().map(|name| json!({"name": name})).collect();
            queue["spec"]["admissionChecksStrategy"] = json!({"admissionChecks": rules});
        }
    }
    for (pointer, older) in [
        ("/spec/flavorFungibility/whenCanBorrow", "Borrow"),
        ("/spec/flavorFungibility/whenCanPreempt", "Preempt"),
    ] {
        if let Some(policy) = queue.pointer_mut(pointer).filter(|policy| **policy == older) {
            *policy = "MayStopSearch".into();
        }
    }
    Ok(())
}

fn upgrade_cluster_source(cluster: &mut Value) {
    // Go clients send a kubeConfig with an empty location when they mean none.
    let kube_config = take(cluster, &["spec", "kubeConfig"]).filter(|config| config["location"] != "");
    let profile = take(cluster, &["spec", "clusterProfileRef"]);
    let source: serde_json::Map<_, _> = [("kubeConfig", kube_config), ("clusterProfileRef", profile)]
        .into_iter()
        .filter_map(|(key, value)| Some((key.to_owned(), value?)))
        .collect();
    if !source.is_empty() {
        cluster["spec"]["clusterSource"] = source.into();
    }
}

fn upgrade_priority_class(workload: &mut Value) -> Result<(), FieldError> {
    let name = take(workload, &["spec", "priorityClassName"]).unwrap_or_default();
    let name = decode_at::<Option<&str>>(&name, &Path::root("spec.priorityClassName"))?.unwrap_or_default();
    let class = match take(workload, &["spec", "priorityClassSource"]).as_ref().and_then(Value::as_str) {
        Some(WORKLOAD_CLASS_SOURCE) => PriorityClassRef::workload_class(name),
        Some(POD_CLASS_SOURCE) => PriorityClassRef::pod_class(name),
        _ => return Ok(()),
    };
    workload["spec"]["priorityClassRef"] = json!(class);
    Ok(())
}

fn downgrade_priority_class(workload: &mut Value) -> Result<(), FieldError> {
    let Some(class) = take(workload, &["spec", "priorityClassRef"]) else { return Ok(()) };
    let class: PriorityClassRef = decode_at(&class, &Path::root("spec.priorityClassRef"))?;
    let is_pod_class = class == PriorityClassRef::pod_class(class.name.clone());
    let spec = &mut workload["spec"];
    spec["priorityClassSource"] = if is_pod_class { POD_CLASS_SOURCE } else { WORKLOAD_CLASS_SOURCE }.into();
    spec["priorityClassName"] = class.name.as_str().into();
    Ok(())
}

fn each_topology_assignment(
    workload: &mut Value,
    mut rewrite: impl FnMut(&mut Value) -> Result<(), FieldError>,
) -> Result<(), FieldError> {
    for (index, assignment) in items(workload, "/status/admission/podSetAssignments").enumerate() {
        let Some(topology) = assignment.get_mut("topologyAssignment").filter(|it| it.is_object()) else {
            continue;
        };
        rewrite(topology).map_err(|error| {
            let path =
                Path::root("status.admission.podSetAssignments").index(index).child("topologyAssignment");
            FieldError { path: path.child(error.path.as_str()), ..error }
        })?;
    }
    Ok(())
}

fn compact_domains(topology: &mut Value) -> Result<(), FieldError> {
    let domains = take(topology, &["domains"]).unwrap_or_else(|| json!([]));
    let domains: Vec<_> = decode_at(&domains, &Path::root("domains"))?;
    let TopologyAssignment { levels, .. } = decode_at(topology, &Path::default())?;
    topology["slices"] = json!(TopologyAssignment::encode(levels, &domains, &Gates::default())?.slices);
    Ok(())
}

/// Subtracts the memory that it needs from `room`.
fn expand_domains(topology: &mut Value, room: &mut usize) -> Result<(), FieldError> {
    let domains = decode_at::<TopologyAssignment>(topology, &Path::default())?.decode()?;
    let values = domains.iter().flat_map(|domain| &domain.values);
    let size = domains.len() * BYTES_PER_MAP + values.map(|it| size_of::<Value>() + it.len()).sum::<usize>();
    let cause = "v1beta1 cannot list this many domains; the limit is about 100,000 for a Workload";
    *room = room.checked_sub(size).ok_or_else(|| FieldError::malformed("slices", cause))?;
    topology["domains"] = json!(domains);
    take(topology, &["slices"]);
    Ok(())
}
