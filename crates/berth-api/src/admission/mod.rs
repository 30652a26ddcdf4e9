//! What the webhooks of the group's own kinds default and refuse, on v1beta2 JSON.

mod gated_by;
mod pod_sets;
mod queues;
mod workload;

pub use gated_by::{validate_gated_by, validate_gated_by_update};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::documents::decode;
use crate::error_list::{ErrorList, NEGATIVE};
use crate::field::{FieldError, Path};
use crate::gates::{Gate, Gates};
use crate::meta::Toleration;
use crate::record::is_unknown_choice;
use crate::v1beta2::{
    AdmissionCheck, ClusterQueue, Cohort, LocalQueue, MultiKueueCluster, MultiKueueConfig,
    ProvisioningRequestConfig, ResourceFlavor, Topology, Workload, WorkloadPriorityClass,
};
use crate::{Kind, Quantity, keys, names};

/// Applies the defaults of a new object, and changes nothing else. Fails if it does not decode.
///
/// An unknown choice is left to the CRD's schema, which is checked next. Clients expect its 422, not a webhook's 403.
pub fn default_object(kind: Kind, object: &mut Value, gates: &Gates) -> Result<(), FieldError> {
    check_shape(kind, object).or_else(|error| if is_unknown_choice(&error) { Ok(()) } else { Err(error) })?;
    match kind {
        Kind::ClusterQueue | Kind::ResourceFlavor => add_finalizer(object)?,
        Kind::Workload if !workloads_need_no_defaults(gates) => {
            let pod_sets = object.pointer_mut("/spec/podSets").and_then(Value::as_array_mut);
            for pod_set in pod_sets.into_iter().flatten().filter_map(Value::as_object_mut) {
                pod_set.remove("minCount");
            }
        }
        _ => {}
    }
    Ok(())
}

/// Returns every reason to refuse a create, or an update from `old`. An empty list allows it.
///
/// An update that only removes finalizers is always allowed, so that nothing blocks a deletion.
pub fn validate(kind: Kind, new: &Value, old: Option<&Value>, gates: &Gates) -> Vec<FieldError> {
    let mut errors = ErrorList(crate::annotations::new_faults(kind.as_str(), new, old));
    if !old.is_some_and(|old| only_removes_finalizers(new, old))
        && let Err(error) = check(kind, new, old, *gates, &mut errors)
    {
        errors.push(error);
    }
    errors.0
}

/// Returns true if [`default_object`] is certain to leave any Workload that decodes unchanged.
pub fn workloads_need_no_defaults(gates: &Gates) -> bool {
    gates.enabled(Gate::PartialAdmission)
}

/// Returns true if [`validate`] is certain to allow the Workload. This runs on every status write, and needs no JSON
/// tree.
pub fn is_plainly_valid(new: &Workload, old: Option<&Workload>, gates: &Gates) -> bool {
    let mut errors =
        ErrorList(crate::annotations::faults(Kind::Workload.as_str(), &new.metadata.annotations));
    workload::validate(new, old, *gates, &mut errors);
    errors.0.is_empty() && new.status.conditions.iter().all(workload::surely_has_its_fields)
}

/// Returns true if an update removes finalizers and does nothing else.
fn only_removes_finalizers(new: &Value, old: &Value) -> bool {
    fn finalizers(object: &Value) -> &[Value] {
        object["metadata"]["finalizers"].as_array().map_or(&[], Vec::as_slice)
    }
    fn same_but(new: &Value, old: &Value, ignored: &[&str]) -> bool {
        let keys = [new, old].into_iter().filter_map(Value::as_object).flat_map(serde_json::Map::keys);
        new.is_object() && keys.filter(|key| !ignored.contains(&key.as_str())).all(|key| new[key] == old[key])
    }

    let (kept, before) = (finalizers(new), finalizers(old));
    kept.len() < before.len()
        && kept.iter().all(|finalizer| before.contains(finalizer))
        && same_but(new, old, &["metadata"])
        && same_but(&new["metadata"], &old["metadata"], &["finalizers", "managedFields", "resourceVersion"])
}

fn check(
    kind: Kind,
    new: &Value,
    old: Option<&Value>,
    gates: Gates,
    errors: &mut ErrorList,
) -> Result<(), FieldError> {
    match kind {
        Kind::ClusterQueue => queues::cluster_queue(&read(new)?, read_old(old).as_ref(), gates, errors),
        Kind::Cohort => queues::cohort(&read(new)?, errors),
        Kind::ResourceFlavor => flavor(&read(new)?, errors),
        Kind::Workload => {
            workload::validate(&read(new)?, read_old(old).as_ref(), gates, errors);
            workload::require_condition_fields(new, errors);
        }
        _ => check_shape(kind, new)?,
    }
    Ok(())
}

fn read<T: DeserializeOwned>(object: &Value) -> Result<T, FieldError> {
    if object.is_object() { decode(object) } else { Err(FieldError::malformed("", "expected an object")) }
}

/// An update of an object that does not decode is validated as a create, so that it can be repaired.
fn read_old<T: DeserializeOwned>(object: Option<&Value>) -> Option<T> {
    read(object?).ok()
}

fn check_shape(kind: Kind, object: &Value) -> Result<(), FieldError> {
    match kind {
        Kind::AdmissionCheck => read::<AdmissionCheck>(object).map(drop),
        Kind::ClusterQueue => read::<ClusterQueue>(object).map(drop),
        Kind::Cohort => read::<Cohort>(object).map(drop),
        Kind::LocalQueue => read::<LocalQueue>(object).map(drop),
        Kind::MultiKueueCluster => read::<MultiKueueCluster>(object).map(drop),
        Kind::MultiKueueConfig => read::<MultiKueueConfig>(object).map(drop),
        Kind::ProvisioningRequestConfig => read::<ProvisioningRequestConfig>(object).map(drop),
        Kind::ResourceFlavor => read::<ResourceFlavor>(object).map(drop),
        Kind::Topology => read::<Topology>(object).map(drop),
        Kind::Workload => read::<Workload>(object).map(drop),
        Kind::WorkloadPriorityClass => read::<WorkloadPriorityClass>(object).map(drop),
    }
}

fn add_finalizer(object: &mut Value) -> Result<(), FieldError> {
    let metadata = &mut object["metadata"];
    if !metadata.is_object() && !metadata.is_null() {
        return Err(FieldError::malformed("metadata", "expected an object"));
    }
    match &mut metadata["finalizers"] {
        Value::Array(finalizers) if finalizers.iter().any(|it| it == keys::IN_USE_FINALIZER) => {}
        Value::Array(finalizers) => finalizers.push(keys::IN_USE_FINALIZER.into()),
        absent => *absent = [keys::IN_USE_FINALIZER].into(),
    }
    Ok(())
}

fn flavor(flavor: &ResourceFlavor, errors: &mut ErrorList) {
    let spec = &flavor.spec;
    errors.extend(crate::meta::validate_labels(&spec.node_labels, &Path::root("spec.nodeLabels")));
    let path = Path::root("spec.nodeTaints");
    for (index, taint) in spec.node_taints.iter().enumerate() {
        errors.name(path.index(index).child("key"), &taint.key, names::qualified_name);
        errors.name(path.index(index).child("value"), &taint.value, names::label_value);
    }
    errors.distinct(spec.node_taints.iter().map(|taint| (&taint.key, &taint.effect)), |index| {
        path.index(index)
    });
    tolerations(&spec.tolerations, &Path::root("spec.tolerations"), errors);
}

fn tolerations(tolerations: &[Toleration], path: &Path, errors: &mut ErrorList) {
    for (index, toleration) in tolerations.iter().enumerate().filter(|(_, it)| !it.key.is_empty()) {
        errors.name(path.index(index).child("key"), &toleration.key, names::qualified_name);
    }
}

fn non_negative(amount: Quantity, path: impl FnOnce() -> Path, errors: &mut ErrorList) {
    if amount.is_negative() {
        errors.invalid(path(), amount, NEGATIVE);
    }
}
