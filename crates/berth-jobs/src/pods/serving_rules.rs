//! What the webhooks do to a Deployment, StatefulSet or LeaderWorkerSet.

use berth_api::config::Settings;
use berth_api::field::FieldError;
use berth_api::gates::{Gate, Gates};
use berth_api::keys;
use berth_api::limits::check_pod_template;
use serde_json::Value;

use super::role::shape_changes;
use super::serving::{
    GROUP_SIZE, LEADER_TEMPLATE, MAX_GROUPS, REPLICAS, ServingKind, TEMPLATE, WORKER_TEMPLATE, count,
};
use super::{set_annotation, set_label};
use crate::ancestors::is_managed_kind;
use crate::defaults::{WebhookContext, default_labels};
use crate::job::label;
use crate::job_pod_set::JobPodSet;
use crate::json;
use crate::kinds::Kinds;
use crate::topology::{check_topology, topology_request};
use crate::validation::{Version, check_change, check_keys, label_path, refuse_elastic};

/// Returns true for a StatefulSet that a LeaderWorkerSet manages.
fn serves_another_kind(kind: ServingKind, object: &Value) -> bool {
    kind == ServingKind::StatefulSet && kind.gated_for(object).is_some_and(|other| other != kind.framework())
}

/// Drops the defaults that cannot apply in an update. An object with ready replicas cannot gain a queue or a class.
pub fn context_for_update(old: &Value, context: WebhookContext) -> WebhookContext {
    let may_have = |key: &str| {
        old["metadata"]["labels"][key].is_string() || old["status"]["readyReplicas"].as_i64() <= Some(0)
    };
    WebhookContext {
        has_default_queue: context.has_default_queue && may_have(keys::QUEUE_LABEL),
        has_default_class: context.has_default_class && may_have(keys::PRIORITY_CLASS_LABEL),
        ..context
    }
}

/// Marks its pod templates, so that the pod webhook gates its pods. It applies to updates too.
pub fn default_serving(
    kind: ServingKind,
    object: &mut Value,
    context: WebhookContext,
    kinds: &Kinds,
) -> Result<(), FieldError> {
    let (metadata, settings) = (json::metadata(object)?, kinds.settings());
    let is_top_level = !metadata.controller().is_some_and(|owner| is_managed_kind(owner, kinds));
    let is_ours =
        context.namespace_in_scope && !context.has_managed_ancestor && !serves_another_kind(kind, object);
    if !is_ours || !default_labels(object, &metadata, is_top_level, context, settings) {
        return Ok(());
    }
    let metadata = json::metadata(object)?;
    let templates: Vec<_> =
        kind.job_pod_sets(object)?.into_iter().map(|job_pod_set| job_pod_set.place.pointer).collect();
    for template in &templates {
        set_annotation(object, template, keys::POD_SUSPENDING_PARENT, kind.framework());
        if kind == ServingKind::Deployment && settings.gates.enabled(Gate::WorkloadLevelWaitForPodsReady) {
            // Each of its pods has a Workload of its own.
            match metadata.annotations.get(keys::WAIT_FOR_PODS_READY) {
                Some(text) => set_annotation(object, template, keys::WAIT_FOR_PODS_READY, text),
                None => json::remove(
                    object,
                    &json::pointer_to(&format!("{template}/metadata/annotations"), keys::WAIT_FOR_PODS_READY),
                ),
            }
        }
        match kind {
            ServingKind::StatefulSet => continue,
            ServingKind::Deployment => set_label(object, template, keys::MANAGED_LABEL, "true"),
            ServingKind::LeaderWorkerSet => set_annotation(object, template, keys::POD_GROUP_SERVING, "true"),
        }
        for key in [keys::QUEUE_LABEL, keys::PRIORITY_CLASS_LABEL] {
            if let Some(value) = metadata.labels.get(key).filter(|value| !value.is_empty()) {
                set_label(object, template, key, value);
            }
        }
    }
    // Workers are numbered from 1, after their leader.
    let group_name =
        json::pointer_to(&format!("{WORKER_TEMPLATE}/metadata/annotations"), keys::POD_SET_GROUP_NAME);
    if templates.len() > 1
        && settings.gates.enabled(Gate::TopologyAwareScheduling)
        && object.pointer(&group_name).is_none()
    {
        set_annotation(object, WORKER_TEMPLATE, keys::POD_INDEX_OFFSET, "1");
    }
    Ok(())
}

/// `old` is given for an update.
pub fn validate_serving(
    kind: ServingKind,
    new: &Value,
    old: Option<&Value>,
    settings: &Settings,
) -> Vec<FieldError> {
    let check = || {
        if let Some(error) = old.and_then(|old| check_parent(kind, new, old, settings)) {
            return Ok(vec![error]);
        }
        if serves_another_kind(kind, new) {
            // Its pods run on its owner's Workloads, which know only the owner's templates.
            let Some(old) = old.filter(|old| serves_another_kind(kind, old)) else { return Ok(Vec::new()) };
            return Ok(check_shape(&kind.job_pod_sets(new)?, &kind.job_pod_sets(old)?));
        }
        let mut errors = check_alone(kind, new, settings)?;
        let Some(old) = old else { return Ok(errors) };
        // An object that slipped past the webhook must still be deletable.
        let inherited = check_alone(kind, old, settings).unwrap_or_default();
        errors.retain(|error| !inherited.contains(error));
        errors.extend(check_labels(new, old, settings)?);
        if kind != ServingKind::Deployment && kind.gated_for(old).is_some() {
            errors.extend(check_size(kind, new, old, settings)?);
            errors.extend(check_shape(&kind.job_pod_sets(new)?, &kind.job_pod_sets(old)?));
        }
        Ok(errors)
    };
    check().unwrap_or_else(|malformed| vec![malformed])
}

/// The annotation says which rules hold for a StatefulSet, and a LeaderWorkerSet's pods are gated only by it.
fn check_parent(kind: ServingKind, new: &Value, old: &Value, settings: &Settings) -> Option<FieldError> {
    let (before, after) =
        (kind.gated_for(old).filter(|_| kind == ServingKind::StatefulSet)?, kind.gated_for(new));
    let is_queued =
        settings.manage_jobs_without_queue_name || old["metadata"]["labels"][keys::QUEUE_LABEL].is_string();
    let escapes = after.map_or(is_queued && serves_another_kind(kind, old), |after| after != before);
    let path = json::path(TEMPLATE).child("metadata.annotations").key(keys::POD_SUSPENDING_PARENT);
    escapes.then(|| FieldError::immutable(path, after))
}

/// Returns the kind whose controller alone may create such a pod or StatefulSet, and the error for anybody else.
///
/// What such a pod has beyond its template is assumed to be injected, and is not charged.
pub fn required_creator(new: &Value, old: Option<&Value>) -> Option<(ServingKind, FieldError)> {
    let pointer = if new["kind"] == "Pod" { "" } else { TEMPLATE };
    let parent = |object: &Value| {
        ServingKind::named(
            object.pointer(pointer)?["metadata"]["annotations"][keys::POD_SUSPENDING_PARENT].as_str()?,
        )
    };
    let claimed = parent(new).filter(|claimed| old.and_then(parent) != Some(*claimed))?;
    let maker = match (new["kind"].as_str()?, claimed) {
        ("Pod", ServingKind::StatefulSet | ServingKind::LeaderWorkerSet) => ServingKind::StatefulSet,
        ("StatefulSet", ServingKind::LeaderWorkerSet) => ServingKind::LeaderWorkerSet,
        _ => return None,
    };
    let path = json::path(&format!("{pointer}/metadata/annotations")).key(keys::POD_SUSPENDING_PARENT);
    let cause =
        format!("only the controller of a {} may set it to {}", maker.resource().kind, claimed.framework());
    Some((maker, FieldError::forbidden(path, cause)))
}

fn check_alone(
    kind: ServingKind,
    object: &Value,
    settings: &Settings,
) -> Result<Vec<FieldError>, FieldError> {
    let metadata = json::metadata(object)?;
    let mut errors = check_keys(&metadata, settings);
    errors.extend(refuse_elastic(&kind.resource(), &metadata, &settings.gates));
    if kind == ServingKind::LeaderWorkerSet {
        let replicas = count(object, REPLICAS)?;
        if replicas > MAX_GROUPS {
            errors.push(FieldError::invalid(
                json::path(REPLICAS),
                replicas,
                format!("must not exceed {MAX_GROUPS}"),
            ));
        }
    }
    let is_checked = kind == ServingKind::LeaderWorkerSet || kind.gated_for(object).is_some();
    for pointer in [TEMPLATE, LEADER_TEMPLATE, WORKER_TEMPLATE].into_iter().filter(|_| is_checked) {
        if let Some(Err(cause)) = object.pointer(pointer).map(check_pod_template) {
            return Err(FieldError::forbidden(json::path(pointer), cause));
        }
    }
    if is_checked && settings.gates.enabled(Gate::TopologyAwareScheduling) {
        errors.extend(check_topologies(kind, kind.job_pod_sets(object)?, &settings.gates));
    }
    Ok(errors)
}

fn check_topologies(kind: ServingKind, mut job_pod_sets: Vec<JobPodSet>, gates: &Gates) -> Vec<FieldError> {
    // A StatefulSet with slices must be able to scale to zero, and a Deployment's pods are checked one by one.
    for job_pod_set in &mut job_pod_sets {
        if kind == ServingKind::Deployment || (kind == ServingKind::StatefulSet && job_pod_set.count == 0) {
            job_pod_set.count = i32::MAX;
        }
    }
    let pod_sets: Vec<_> = job_pod_sets.iter().map(JobPodSet::topology).collect();
    match kind {
        ServingKind::Deployment => {
            pod_sets.iter().filter_map(|it| topology_request(it, gates).err()).flatten().collect()
        }
        _ => check_topology(&pod_sets, gates),
    }
}

/// The object counts as suspended while no replica is ready.
fn check_labels(new: &Value, old: &Value, settings: &Settings) -> Result<Vec<FieldError>, FieldError> {
    let suspended = json::read::<i32>(old, "/status/readyReplicas")? == 0;
    let version = |object| {
        let mut metadata = json::metadata(object)?;
        // These mean nothing on a serving kind.
        metadata.labels.retain(|key, _| key != keys::MAX_EXEC_TIME_LABEL && key != keys::PREBUILT_WORKLOAD);
        Ok::<_, FieldError>(Version { metadata, suspended })
    };
    let (before, after) = (version(old)?, version(new)?);
    let mut errors = check_change(&before, &after, false, settings);
    let [had_queue, has_queue] =
        [&before, &after].map(|it| !label(&it.metadata, keys::QUEUE_LABEL).is_empty());
    if suspended && had_queue && !has_queue {
        errors.push(FieldError::forbidden(label_path(keys::QUEUE_LABEL), "cannot be removed"));
    }
    Ok(errors)
}

fn check_size(
    kind: ServingKind,
    new: &Value,
    old: &Value,
    settings: &Settings,
) -> Result<Option<FieldError>, FieldError> {
    let pointer = if kind == ServingKind::StatefulSet { REPLICAS } else { GROUP_SIZE };
    let (path, before, after) = (json::path(pointer), count(old, pointer)?, count(new, pointer)?);
    Ok(match kind {
        _ if before == after => None,
        ServingKind::LeaderWorkerSet => {
            settings.gates.enabled(Gate::LWSImmutableGroupSize).then(|| FieldError::immutable(path, after))
        }
        _ if before > 0 && after > 0 => {
            Some(FieldError::invalid(path, after, "can change only to or from 0"))
        }
        _ => (before == 0 && json::read::<i32>(new, "/status/replicas")? > 0)
            .then(|| FieldError::forbidden(path, "scaling down is still in progress")),
    })
}

fn check_shape(new: &[JobPodSet], old: &[JobPodSet]) -> Vec<FieldError> {
    if new.len() != old.len() {
        return vec![FieldError::forbidden(json::path(LEADER_TEMPLATE), "cannot be added or removed")];
    }
    let changes = |(new, old): (&JobPodSet, &JobPodSet)| {
        shape_changes(
            &new.template["spec"],
            &old.template["spec"],
            &json::path(&new.place.pointer).child("spec"),
        )
    };
    new.iter().zip(old).flat_map(changes).collect()
}
