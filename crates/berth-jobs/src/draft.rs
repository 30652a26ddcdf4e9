//! The Workload that stands for a job.

use berth_api::annotations::{JOB_DIGEST, JobAnnotations, SUBMITTER};
use berth_api::config::{CustomLabel, Settings, SourceKind};
use berth_api::field::FieldError;
use berth_api::gates::{Gate, Gates};
use berth_api::meta::{ObjectMeta, OwnerReference};
use berth_api::resource::Resource;
use berth_api::v1beta2::{PodSet, PriorityClassRef, Workload, WorkloadSpec};
use berth_api::{Map, SmolStr, keys, names};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use serde_json::Value;

use crate::digest::JobDigest;
use crate::fingerprint::distinct_variables;
use crate::job::{gated_by, label, max_seconds, pods_ready_timeouts};
use crate::job_pod_set::JobPodSet;
use crate::kind::{JobInput, JobKind};
use crate::{json, topology};

/// Returns the same name that Kueue gives, so that each finds the other's Workloads. `extra` tells apart the Workloads
/// of one owner, and is empty if there is only one.
pub fn workload_name(resource: &Resource, name: &str, uid: &str, extra: &str, gates: &Gates) -> SmolStr {
    let prefix = format!("{}-{name}", resource.kind.to_lowercase());
    hashed_name(&prefix, [&resource.kind, resource.group(), name, uid], extra, gates)
}

/// Like [`workload_name`], for the variant of a Workload that pursues one flavor.
pub fn variant_name(parent: &str, uid: &str, flavor: &str, gates: &Gates) -> SmolStr {
    let stem = parent.rsplit_once('-').map_or(parent, |(stem, _)| stem);
    hashed_name(
        &format!("{stem}-variant-{flavor}"),
        ["Workload", berth_api::GROUP, parent, uid],
        flavor,
        gates,
    )
}

fn hashed_name(prefix: &str, owner: [&str; 4], extra: &str, gates: &Gates) -> SmolStr {
    const SUFFIX_LENGTH: usize = 6;
    let separator = if extra.is_empty() { "" } else { "\n" };
    let hash =
        digest(&SHA1_FOR_LEGACY_USE_ONLY, format!("{}{separator}{extra}", owner.join("\n")).as_bytes());
    let suffix: String = hash.as_ref().iter().take(3).map(|byte| format!("{byte:02x}")).collect();
    let longest = if gates.enabled(Gate::ShortWorkloadNames) { 63 } else { 253 };
    let prefix = &prefix[..prefix.floor_char_boundary(longest - SUFFIX_LENGTH)];
    // A dot before the dash would not be a valid name.
    format!("{}-{}", prefix.trim_end_matches('.'), &suffix[..SUFFIX_LENGTH - 1]).into()
}

/// Builds a job's Workload without its priority, which depends on other objects. It names a priority class only if the
/// kind has a field for one.
pub fn draft_workload(
    kind: &JobKind,
    job: &Value,
    dependency: Option<&Value>,
    settings: &Settings,
) -> Result<Workload, FieldError> {
    let (mut workload, gates) =
        (base_workload(&kind.resource, &json::metadata(job)?, settings), &settings.gates);
    let it = JobInput { kind, job, dependency, gates };
    let job_pod_sets = it.job_pod_sets()?;
    for job_pod_set in &job_pod_sets {
        workload.spec.pod_sets.push(pod_set(job_pod_set, kind.quirks.private_labels, gates)?);
    }
    if !kind.quirks.read_verbatim {
        let own: Vec<_> = job_pod_sets
            .iter()
            .map(|job_pod_set| (&job_pod_set.place.name, job_pod_set.fingerprint(gates)))
            .collect();
        let note = JobDigest::new(own.iter().copied(), it.is_elastic()).note(own.iter().map(|(_, it)| *it));
        workload.metadata.annotations.insert(JOB_DIGEST.into(), note);
    }
    workload.spec.priority_class_ref = kind.rules.pod_class(job).map(PriorityClassRef::pod_class);
    Ok(workload)
}

/// Drops a pod's metadata from its pod set, but for what the scheduler reads there.
pub(crate) fn drop_metadata(template: &mut Value, gates: &Gates) {
    let spreading = berth_api::spreading::annotation(template, gates).map(str::to_owned);
    *template = serde_json::json!({"spec": template["spec"].take()});
    if let Some(text) = spreading {
        template["metadata"]["annotations"][keys::TOPOLOGY_SPREADING] = text.into();
    }
}

/// Builds the part of a Workload that comes from its owner's metadata.
pub(crate) fn base_workload(resource: &Resource, source: &ObjectMeta, settings: &Settings) -> Workload {
    let mut labels = copied_labels(source, settings);
    if names::label_value(&source.uid).is_ok() {
        labels.insert(keys::JOB_UID_LABEL.into(), source.uid.clone());
    }
    let mut annotations = selected(&source.annotations, |key| {
        key.starts_with(keys::PROVISIONING_PREFIX)
            || key == SUBMITTER
            || JobAnnotations::KEYS.contains(&key)
            || is_measured(key, settings)
    });
    if let Some(gate) = Some(gated_by(source, &settings.gates)).filter(|gate| !gate.is_empty()) {
        annotations.insert(keys::ADMISSION_GATED_BY.into(), gate);
    }
    if let Some(text) = Some(pods_ready_timeouts(source, &settings.gates)).filter(|text| !text.is_empty()) {
        annotations.insert(keys::WAIT_FOR_PODS_READY.into(), text);
    }
    let metadata = ObjectMeta {
        name: workload_name(resource, &source.name, &source.uid, "", &settings.gates),
        namespace: source.namespace.clone(),
        labels,
        annotations,
        finalizers: vec![keys::IN_USE_FINALIZER.into()],
        owner_references: vec![controller_reference(resource, &source.name, &source.uid)],
        ..ObjectMeta::default()
    };
    let spec = WorkloadSpec {
        queue_name: label(source, keys::QUEUE_LABEL),
        maximum_execution_time_seconds: max_seconds(source),
        ..WorkloadSpec::default()
    };
    Workload { metadata, spec, ..Workload::default() }
}

fn is_measured(annotation: &str, settings: &Settings) -> bool {
    settings
        .custom_labels(SourceKind::Workload)
        .any(|it| it.source_annotation_key.as_deref() == Some(annotation))
}

/// Returns the annotations that a Workload copies for the sake of its metrics.
pub(crate) fn measured_annotations(source: &ObjectMeta, settings: &Settings) -> Map<SmolStr> {
    selected(&source.annotations, |key| is_measured(key, settings))
}

pub(crate) fn copied_labels(source: &ObjectMeta, settings: &Settings) -> Map<SmolStr> {
    selected(&source.labels, |key| {
        let for_metrics = settings.custom_labels(SourceKind::Workload).filter_map(CustomLabel::label_key);
        settings.integrations.label_keys_to_copy.iter().chain(for_metrics).any(|copied| copied == key)
    })
}

/// Returns the reference by which a Workload names the job that controls it.
pub fn controller_reference(resource: &Resource, name: &str, uid: &str) -> OwnerReference {
    OwnerReference {
        api_version: resource.api_version.clone(),
        kind: resource.kind.clone(),
        name: name.into(),
        uid: uid.into(),
        controller: Some(true),
        block_owner_deletion: Some(true),
    }
}

fn selected(entries: &Map<SmolStr>, wanted: impl Fn(&str) -> bool) -> Map<SmolStr> {
    entries.iter().filter(|(key, _)| wanted(key)).map(|(key, value)| (key.clone(), value.clone())).collect()
}

pub(crate) fn pod_set(
    job_pod_set: &JobPodSet,
    private_labels: &[&str],
    gates: &Gates,
) -> Result<PodSet, FieldError> {
    let mut template = Value::Object(json::read_within(&job_pod_set.template, &job_pod_set.origin, "")?);
    if let Some(metadata) = template.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|_, value| !value.is_null());
    }
    for label in private_labels {
        json::remove(&mut template, &json::pointer_to("/metadata/labels", label));
    }
    for list in ["/spec/initContainers", "/spec/containers"] {
        let containers = template.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        for variables in containers.filter_map(|container| container.get_mut("env")?.as_array_mut()) {
            *variables = distinct_variables(variables);
        }
    }
    let topology_request = match gates.enabled(Gate::TopologyAwareScheduling) {
        true => topology::topology_request(&job_pod_set.topology(), gates)
            .map_err(|mut errors| errors.swap_remove(0))?,
        false => None,
    };
    Ok(PodSet {
        name: job_pod_set.place.name.clone(),
        template,
        count: job_pod_set.count,
        min_count: job_pod_set.min_count,
        topology_request,
    })
}
