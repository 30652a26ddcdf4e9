//! Pods that are queued themselves: alone, in groups, or for a Deployment, StatefulSet or LeaderWorkerSet.
//!
//! A pod cannot be suspended. A scheduling gate holds it until it is admitted, and stopping it deletes it.

mod edits;
mod pod;
mod pod_rules;
mod role;
mod serving;
mod serving_rules;
mod size;

use berth_api::config::Settings;
use berth_api::gates::{Gate, Gates};
use berth_api::meta::ObjectMeta;
use berth_api::resource::Resource;
use berth_api::{SmolStr, keys};
use serde_json::Value;

pub use self::pod::{Group, Membership, Phase, Pod, draft_for_pod};
pub use self::pod_rules::{default_pod, validate_pod};
pub use self::role::role_hash;
pub(crate) use self::role::shape_changes;
pub use self::serving::{ServingKind, ServingWorkload, draft_for_serving};
pub use self::serving_rules::{context_for_update, default_serving, required_creator, validate_serving};
pub use self::size::Size;
use crate::json;

pub const POD: Resource = Resource::of("v1", "Pod", "pods");
const FRAMEWORK: &str = "pod";
const GATES: &str = "/spec/schedulingGates";

/// Returns true if any pod can be queued. Enabling a serving kind enables this for that kind's pods.
pub fn are_queued(settings: &Settings) -> bool {
    settings.integrations.enables(FRAMEWORK) || ServingKind::enabled(settings).next().is_some()
}

/// Returns the second from which a pod that is being deleted no longer counts, even if its node never reports back.
///
/// Its kubelet gets another grace period after the deadline, within limits. A pod that is force-deleted gets none.
pub fn presumed_gone_at(deadline: berth_api::Time, grace_seconds: i64) -> i64 {
    deadline.0.as_second().saturating_add(if grace_seconds > 0 { grace_seconds.clamp(10, 300) } else { 0 })
}

fn is_integration_enabled(metadata: &ObjectMeta, settings: &Settings) -> bool {
    settings.integrations.enables(FRAMEWORK) || (has_parent(metadata) && are_queued(settings))
}

fn has_parent(metadata: &ObjectMeta) -> bool {
    metadata.annotations.contains_key(keys::POD_SUSPENDING_PARENT)
}

fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> &'a str {
    metadata.annotations.get(key).map_or("", SmolStr::as_str)
}

fn group_name(metadata: &ObjectMeta, gates: &Gates) -> SmolStr {
    match annotation(metadata, keys::POD_GROUP_NAME) {
        name if !name.is_empty() && gates.enabled(Gate::WorkloadIdentifierAnnotations) => name.into(),
        _ => crate::job::label(metadata, keys::POD_GROUP_NAME),
    }
}

fn has_gate(pod: &Value, name: &str) -> bool {
    pod.pointer(GATES)
        .and_then(Value::as_array)
        .is_some_and(|gates| gates.iter().any(|gate| gate["name"] == name))
}

/// `template` is a pointer to the pod or pod template within `object`.
fn set_label(object: &mut Value, template: &str, key: &str, value: &str) {
    json::set(object, &json::pointer_to(&format!("{template}/metadata/labels"), key), value.into());
}

fn set_annotation(object: &mut Value, template: &str, key: &str, value: &str) {
    json::set(object, &json::pointer_to(&format!("{template}/metadata/annotations"), key), value.into());
}

#[cfg(test)]
mod tests;
