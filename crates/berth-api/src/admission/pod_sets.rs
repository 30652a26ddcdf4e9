//! The rules for a Workload's pod sets.

use serde_json::Value;

use super::non_negative;
use crate::documents::{decode, decode_at};
use crate::error_list::ErrorList;
use crate::field::{FieldError, Path};
use crate::gates::{Gate, Gates};
use crate::meta::validate_labels;
use crate::record::record;
use crate::spreading::{self, Spreading};
use crate::v1beta2::{PodSet, PodSetTopologyRequest};
use crate::{Map, Quantity, ResourceList, SmolStr, keys, names};

const MAX_ANNOTATION_BYTES: usize = 256 << 10;

record! {
    /// The parts of a pod template that are checked.
    struct Template {
        metadata: Metadata,
        spec: PodSpec,
    }

    struct Metadata {
        labels: Map<SmolStr>,
        annotations: Map<SmolStr>,
    }

    struct PodSpec {
        init_containers: Vec<Container>,
        containers: Vec<Container>,
        resources: Requirements,
    }

    struct Container {
        resources: Requirements,
    }

    struct Requirements {
        requests: ResourceList,
        limits: ResourceList,
    }
}

pub(super) fn validate(pod_sets: &[PodSet], gates: Gates, errors: &mut ErrorList) {
    let path = Path::root("spec.podSets");
    for (index, pod_set) in pod_sets.iter().enumerate() {
        let (path, template_path) = (path.index(index), path.index(index).child("template"));
        match decode_at::<Option<Template>>(&pod_set.template, &template_path) {
            Ok(decoded) => template(&decoded.unwrap_or_default(), &template_path, gates, errors),
            Err(error) => errors.push(error),
        }
        if let Some(request) = &pod_set.topology_request
            && gates.enabled(Gate::TASValidateWorkloadSliceSize)
        {
            slice_sizes(request, &path.child("topologyRequest"), errors);
        }
        if pod_set.topology_request.as_ref().is_some_and(|request| request.unconstrained == Some(false))
            && gates.enabled(Gate::TASRejectFalseUnconstrainedTopology)
        {
            errors.invalid(path.child("topologyRequest.unconstrained"), false, "must be true, or left out");
        }
    }
    spreading(pod_sets, gates, errors);
}

fn spreading(pod_sets: &[PodSet], gates: Gates, errors: &mut ErrorList) {
    for (index, pod_set) in pod_sets.iter().enumerate() {
        let Some(text) = spreading::annotation(&pod_set.template, &gates) else { continue };
        let path = Path::root("spec.podSets")
            .index(index)
            .child("template.metadata.annotations")
            .key(keys::TOPOLOGY_SPREADING);
        let request = pod_set.topology_request.as_ref();
        let group = request.and_then(|it| it.pod_set_group_name.as_ref());
        let mut mates = pod_sets.iter().filter(|it| {
            group.is_some()
                && it.topology_request.as_ref().and_then(|it| it.pod_set_group_name.as_ref()) == group
        });
        match Spreading::parse(text, request.is_some_and(|it| it.required.is_some())) {
            Err(cause) => errors.invalid(path, text, cause),
            Ok(_) if mates.all(|it| Spreading::agree(Some(text), spreading::stated(&it.template))) => {}
            Ok(_) => errors.invalid(path, text, spreading::DISAGREEMENT),
        }
    }
}

fn template(Template { metadata, spec }: &Template, path: &Path, gates: Gates, errors: &mut ErrorList) {
    if gates.enabled(Gate::WorkloadValidationForPodSetMetadata) {
        errors.extend(validate_labels(&metadata.labels, &path.child("metadata.labels")));
        annotations(&metadata.annotations, &path.child("metadata.annotations"), errors);
    }
    for (key, containers) in
        [("spec.initContainers", &spec.init_containers), ("spec.containers", &spec.containers)]
    {
        for (index, container) in containers.iter().enumerate() {
            requirements(&container.resources, &path.child(key).index(index), gates, errors);
        }
    }
    requirements(&spec.resources, &path.child("spec"), gates, errors);
}

pub(super) fn annotations(annotations: &Map<SmolStr>, path: &Path, errors: &mut ErrorList) {
    for key in annotations.keys() {
        errors.name(path, key, |key| names::qualified_name(&key.to_ascii_lowercase()));
    }
    if annotations.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() > MAX_ANNOTATION_BYTES {
        errors.push(FieldError::too_long(path, MAX_ANNOTATION_BYTES));
    }
}

fn requirements(given: &Requirements, owner: &Path, gates: Gates, errors: &mut ErrorList) {
    for (key, amounts) in [("resources.requests", &given.requests), ("resources.limits", &given.limits)] {
        for (resource, &amount) in amounts {
            let path = || owner.child(key).key(resource);
            if resource == "pods" {
                errors.invalid(path(), resource, "is reserved: pods are counted, not requested");
            }
            if gates.enabled(Gate::WorkloadValidateResourcesAreNonNegative) {
                non_negative(amount, path, errors);
            }
        }
    }
}

fn slice_sizes(request: &PodSetTopologyRequest, path: &Path, errors: &mut ErrorList) {
    const NOT_POSITIVE: &str = "must be greater than 0";
    let size_path = path.child("podSetSliceSize");
    match (&request.pod_set_slice_required_topology, request.pod_set_slice_size) {
        (Some(_), None) => {
            errors.push(FieldError::required(size_path, "goes with podSetSliceRequiredTopology"))
        }
        (None, Some(_)) => errors.push(FieldError::forbidden(size_path, "needs podSetSliceRequiredTopology")),
        (Some(_), Some(size @ ..=0)) => errors.invalid(size_path, size, NOT_POSITIVE),
        _ => {}
    }
    for (index, layer) in request.podset_slice_required_topology_constraints.iter().enumerate() {
        if layer.size <= 0 {
            let path = path.child("podsetSliceRequiredTopologyConstraints").index(index).child("size");
            errors.invalid(path, layer.size, NOT_POSITIVE);
        }
    }
}

/// While quota is held, the pod sets stay as they are, but for lower counts.
pub(super) fn validate_frozen(new: &[PodSet], old: &[PodSet], gates: Gates, errors: &mut ErrorList) {
    const FROZEN: &str = "field is immutable while quota is reserved";
    let path = Path::root("spec.podSets");
    if new.len() != old.len() {
        return errors.push(FieldError::malformed(path, FROZEN));
    }
    for (index, (new, old)) in new.iter().zip(old).enumerate() {
        let may_shrink = gates.enabled(Gate::ElasticJobsViaWorkloadSlices);
        let has_lower_minimum = gates.enabled(Gate::ElasticJobsViaWorkloadSlicesWithPartialReplicaScaleUp)
            && new.min_count.is_some()
            && new.min_count < old.min_count;
        let fields = [
            ("name", new.name == old.name),
            ("count", new.count == old.count || may_shrink && new.count < old.count),
            ("minCount", new.min_count == old.min_count || has_lower_minimum),
            ("topologyRequest", new.topology_request == old.topology_request),
            ("template", means_the_same("", &new.template, &old.template)),
        ];
        let changed = fields.into_iter().filter(|(_, is_allowed)| !is_allowed);
        errors.extend(changed.map(|(key, _)| FieldError::malformed(path.index(index).child(key), FROZEN)));
    }
}

/// Compares parts of a pod template under `key`, looking past what a Go client changes by reading
/// and writing it: the spelling of quantities, and empty values that come or go.
fn means_the_same(key: &str, left: &Value, right: &Value) -> bool {
    fn same_as<T: serde::de::DeserializeOwned + Default + PartialEq>(left: &Value, right: &Value) -> bool {
        let read = |value| decode::<Option<T>>(value).ok().map(Option::unwrap_or_default);
        read(left).is_some_and(|left| Some(left) == read(right))
    }

    match (key, left, right) {
        _ if left == right => true,
        ("requests" | "limits" | "overhead", ..) => same_as::<ResourceList>(left, right),
        ("sizeLimit" | "divisor", ..) => same_as::<Quantity>(left, right),
        ("labels" | "annotations" | "nodeSelector" | "matchLabels", ..) => {
            same_as::<Map<SmolStr>>(left, right)
        }
        (_, Value::Array(left), Value::Array(right)) => {
            left.len() == right.len()
                && left.iter().zip(right).all(|(left, right)| means_the_same("", left, right))
        }
        (_, Value::Object(_) | Value::Null, Value::Object(_) | Value::Null) => {
            let only_right = field_names(right).filter(|key| left.get(key).is_none());
            field_names(left).chain(only_right).all(|key| means_the_same(key, &left[key], &right[key]))
        }
        (_, Value::Null, other) | (_, other, Value::Null) => {
            other == "" || other == false || other == 0 || other.as_array().is_some_and(Vec::is_empty)
        }
        _ => false,
    }
}

fn field_names(value: &Value) -> impl Iterator<Item = &String> {
    value.as_object().into_iter().flat_map(serde_json::Map::keys)
}
