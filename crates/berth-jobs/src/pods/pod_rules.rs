//! What the webhooks do to a pod.

use berth_api::config::Settings;
use berth_api::field::{FieldError, Path};
use berth_api::gates::Gate;
use berth_api::limits::check_pod_template;
use berth_api::meta::ObjectMeta;
use berth_api::{SmolStr, keys, names};
use serde_json::Value;

use super::pod::{Group, Phase, job_pod_set};
use super::role::role_hash;
use super::{POD, annotation, has_gate, has_parent, is_integration_enabled, set_annotation, set_label};
use crate::defaults::{WebhookContext, default_labels};
use crate::job::{label, prebuilt_name};
use crate::run::Grant;
use crate::topology::topology_request;
use crate::validation::{Version, check_change, check_keys, label_path, prebuilt_path, refuse_elastic};
use crate::{json, pod_set_info};

pub fn default_pod(pod: &mut Value, context: WebhookContext, settings: &Settings) -> Result<(), FieldError> {
    let metadata = json::metadata(pod)?;
    if !is_integration_enabled(&metadata, settings) {
        return Ok(());
    }
    // A serving kind's controller replaces its pods, so they need no finalizer.
    if !has_parent(&metadata) {
        let is_ours = context.namespace_in_scope && !context.has_managed_ancestor;
        if !is_ours || !default_labels(pod, &metadata, true, context, settings) {
            return Ok(());
        }
        set_label(pod, "", keys::MANAGED_LABEL, "true");
        if !metadata.finalizers.iter().any(|name| name == keys::POD_FINALIZER) {
            let finalizers = metadata.finalizers.iter().map(SmolStr::as_str).chain([keys::POD_FINALIZER]);
            json::set(pod, "/metadata/finalizers", finalizers.collect());
        }
    }
    let mut gates = Grant { scheduling_gates: vec![keys::ADMISSION_GATE.into()], ..Grant::default() };
    if settings.gates.enabled(Gate::TopologyAwareScheduling) {
        gates.scheduling_gates.push(keys::TOPOLOGY_GATE.into());
        if let Some(source) = metadata.annotations.get(keys::POD_GROUP_POD_INDEX_SOURCE) {
            set_label(pod, "", keys::POD_GROUP_POD_INDEX_LABEL, &label(&metadata, source));
        }
    }
    pod_set_info::merge(pod, &gates).map_err(|cause| FieldError::malformed("spec", cause))?;
    if !metadata.annotations.contains_key(keys::ROLE_HASH) {
        set_annotation(pod, "", keys::ROLE_HASH, &role_hash(&pod["spec"]));
    }
    Ok(())
}

/// `old` is given for an update. `has_default_queue`: the namespace has a LocalQueue named `default`.
pub fn validate_pod(
    new: &Value,
    old: Option<&Value>,
    has_default_queue: bool,
    settings: &Settings,
) -> Vec<FieldError> {
    let check = || {
        let after = version(new)?;
        if !is_integration_enabled(&after.metadata, settings) {
            return Ok(Vec::new());
        }
        let mut errors = check_marks(new, &after.metadata, settings);
        let Some(old) = old else {
            let excess = is_managed(&after.metadata).then(|| check_pod_template(new).err()).flatten();
            errors.extend(excess.map(|cause| FieldError::forbidden(Path::root("spec"), cause)));
            return Ok(errors);
        };
        let before = version(old)?;
        // A pod that slipped past the webhook must still be able to go away.
        let inherited = check_marks(old, &before.metadata, settings);
        errors.retain(|error| !inherited.contains(error));
        errors.extend(check_escapes(&before, &after, settings));
        errors.extend(check_becoming_serving(&before, &after));
        // Joining its parent's group is the one change that an ungated pod may still need.
        if is_managed(&before.metadata) || !has_parent(&before.metadata) {
            errors.extend(check_change(&before, &after, has_default_queue, settings));
        }
        Ok(errors)
    };
    check().unwrap_or_else(|malformed| vec![malformed])
}

fn version(pod: &Value) -> Result<Version, FieldError> {
    let has_ended = json::read::<Phase>(pod, "/status/phase")? != Phase::Unfinished;
    Ok(Version {
        metadata: json::metadata(pod)?,
        suspended: has_ended || has_gate(pod, keys::ADMISSION_GATE),
    })
}

/// A serving pod has no default time limit and is not stopped for a budget, so a running one must not become one.
fn check_becoming_serving(before: &Version, after: &Version) -> Vec<FieldError> {
    let is_new = |key: &&str| {
        let [old, new] = [before, after].map(|it| it.metadata.annotations.get(*key));
        is_managed(&before.metadata) && !before.suspended && new.is_some() && new != old
    };
    let added = [keys::POD_GROUP_SERVING, keys::POD_SUSPENDING_PARENT].into_iter().filter(is_new);
    added
        .map(|key| FieldError::forbidden(annotation_path(key), "it cannot be set on a pod that has started"))
        .collect()
}

fn is_managed(metadata: &ObjectMeta) -> bool {
    metadata.labels.contains_key(keys::MANAGED_LABEL)
}

fn annotation_path(key: &str) -> Path {
    Path::root("metadata.annotations").key(key)
}

fn group_path(metadata: &ObjectMeta) -> Path {
    match annotation(metadata, keys::POD_GROUP_NAME) {
        "" => label_path(keys::POD_GROUP_NAME),
        _ => annotation_path(keys::POD_GROUP_NAME),
    }
}

fn check_marks(pod: &Value, metadata: &ObjectMeta, settings: &Settings) -> Vec<FieldError> {
    let mut errors = check_keys(metadata, settings);
    // The pods of an elastic job may carry its annotations.
    errors.extend(refuse_elastic(&POD, metadata, &settings.gates).filter(|_| is_managed(metadata)));
    errors
        .extend(topology_request(&job_pod_set(pod).topology(), &settings.gates).err().into_iter().flatten());
    if is_managed(metadata) && label(metadata, keys::MANAGED_LABEL) != "true" {
        errors.push(FieldError::forbidden(label_path(keys::MANAGED_LABEL), "can only be \"true\""));
    }
    let (total, total_path) =
        (metadata.annotations.get(keys::POD_GROUP_TOTAL_COUNT), annotation_path(keys::POD_GROUP_TOTAL_COUNT));
    let both = &format!("a pod group needs both {} and its total count", keys::POD_GROUP_NAME);
    let Some(group) = Group::read(metadata, settings) else {
        errors.extend(total.map(|_| FieldError::required(group_path(metadata), both)));
        return errors;
    };
    if let Err(cause) = names::dns_subdomain(&group.name) {
        errors.push(FieldError::invalid(group_path(metadata), &group.name, cause));
    }
    match (total, group.total) {
        (None, _) => errors.push(FieldError::required(total_path, both)),
        (Some(text), None) => {
            errors.push(FieldError::invalid(total_path, text, "must be a whole number above 0"))
        }
        (Some(_), Some(_)) => {}
    }
    let prebuilt = prebuilt_name(metadata, &settings.gates);
    if !prebuilt.is_empty() && prebuilt != group.name {
        errors.push(FieldError::invalid(
            prebuilt_path(metadata, &settings.gates),
            prebuilt,
            "must equal the pod group's name",
        ));
    }
    errors
}

/// Refuses the changes that would take a pod out of its Workload.
fn check_escapes(before: &Version, after: &Version, settings: &Settings) -> Vec<FieldError> {
    let mut errors = Vec::new();
    let [old, new] = [before, after].map(|version| Group::read(&version.metadata, settings));
    let name = |group: &Option<Group>| group.as_ref().map(|group| group.name.clone()).unwrap_or_default();
    if old.is_some() && name(&old) != name(&new) {
        errors.push(FieldError::immutable(group_path(&after.metadata), name(&new)));
    }
    if old.is_some_and(|group| !group.retriable) && new.is_some_and(|group| group.retriable) {
        let cause = "a group that is not retriable cannot become so";
        errors.push(FieldError::forbidden(annotation_path(keys::RETRIABLE_IN_GROUP), cause));
    }
    if is_managed(&before.metadata) && !after.suspended {
        if !is_managed(&after.metadata) {
            errors.push(FieldError::forbidden(
                label_path(keys::MANAGED_LABEL),
                "cannot be removed from a running pod",
            ));
        }
        let role = annotation(&after.metadata, keys::ROLE_HASH);
        if role != annotation(&before.metadata, keys::ROLE_HASH) {
            errors.push(FieldError::immutable(annotation_path(keys::ROLE_HASH), role));
        }
    }
    errors
}
