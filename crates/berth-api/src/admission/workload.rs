//! The rules for Workloads. They run on every status write.

use serde_json::Value;

use super::{gated_by, pod_sets, tolerations};
use crate::error_list::{ErrorList, NEGATIVE};
use crate::field::{FieldError, Path};
use crate::gates::{Gate, Gates};
use crate::meta::{Condition, validate_labels};
use crate::v1beta2::{Admission, CheckState, PodSet, PodSetAssignment, Workload};
use crate::{SmolStr, keys, names};

const MAX_REASON_BYTES: usize = 1024;
const MAX_MESSAGE_BYTES: usize = 32 << 10;
const UNKNOWN_POD_SET: &str = "is not one of the Workload's pod sets";

pub(super) fn validate(new: &Workload, old: Option<&Workload>, gates: Gates, errors: &mut ErrorList) {
    // Stored pod sets are not validated again, since a Workload with a bad one must still get its condition.
    if old.is_none_or(|old| old.spec.pod_sets != new.spec.pod_sets) {
        pod_sets::validate(&new.spec.pod_sets, gates, errors);
        if let Some(old) = old.filter(|old| is_reserved(old)) {
            pod_sets::validate_frozen(&new.spec.pod_sets, &old.spec.pod_sets, gates, errors);
        }
    }
    annotations(new, old, gates, errors);
    conditions(&new.status.conditions, errors);
    if is_reserved(new) {
        reservation(new, old, errors);
    }
    reclaimable_pods(new, old, gates, errors);
    pod_set_updates(new, errors);
    let Some(old) = old else { return };
    if let (Some(new), Some(old)) = (&new.status.admission, &old.status.admission)
        && !is_same_admission(new, old, gates)
    {
        errors.push(FieldError::immutable("status.admission", new));
    }
    if is_reserved(new) && is_reserved(old) {
        reclaimable_pods_only_grow(new, old, gates, errors);
    }
    ready_checks_are_frozen(new, old, errors);
    cluster_name(new, old, gates, errors);
}

fn is_reserved(workload: &Workload) -> bool {
    workload
        .status
        .conditions
        .iter()
        .any(|condition| condition.kind == "QuotaReserved" && condition.is_true())
}

fn annotation<'a>(workload: &'a Workload, key: &str) -> Option<&'a str> {
    workload.metadata.annotations.get(key).map(SmolStr::as_str)
}

fn is_elastic(workload: &Workload, gates: Gates) -> bool {
    gates.enabled(Gate::ElasticJobsViaWorkloadSlices)
        && annotation(workload, keys::ELASTIC_JOB) == Some("true")
}

fn pod_set<'a>(workload: &'a Workload, name: &str) -> Option<&'a PodSet> {
    workload.spec.pod_sets.iter().find(|pod_set| pod_set.name == name)
}

fn annotations(new: &Workload, old: Option<&Workload>, gates: Gates, errors: &mut ErrorList) {
    let partial = new.spec.pod_sets.iter().filter(|pod_set| pod_set.min_count.is_some()).count();
    match is_elastic(new, gates) {
        true if partial > 0
            && !gates.enabled(Gate::ElasticJobsViaWorkloadSlicesWithPartialReplicaScaleUp) =>
        {
            errors.push(FieldError::forbidden("spec.podSets", "an elastic job cannot have a minCount"))
        }
        false if partial > 1 => {
            errors.invalid("spec.podSets", partial, "only one pod set may have a minCount")
        }
        _ => {}
    }
    if gates.enabled(Gate::AdmissionGatedBy) {
        let value = annotation(new, keys::ADMISSION_GATED_BY);
        errors.extend(match old {
            Some(old) => gated_by::validate_gated_by_update(value, annotation(old, keys::ADMISSION_GATED_BY)),
            None => gated_by::validate_gated_by(value),
        });
    }
    if let Some(boost) = annotation(new, keys::PRIORITY_BOOST)
        && gates.enabled(Gate::PriorityBoost)
        && boost.parse::<i32>().is_err()
    {
        let path = Path::root("metadata.annotations").key(keys::PRIORITY_BOOST);
        errors.invalid(path, boost, "must be a signed 32-bit integer");
    }
}

/// Checks the fields of conditions whose absence the typed form cannot show.
pub(super) fn require_condition_fields(workload: &Value, errors: &mut ErrorList) {
    for (index, condition) in workload["status"]["conditions"].as_array().into_iter().flatten().enumerate() {
        for key in ["status", "lastTransitionTime"].into_iter().filter(|key| condition[key].is_null()) {
            errors.push(FieldError::required(Path::root("status.conditions").index(index).child(key), ""));
        }
    }
}

/// A field that is missing reads as its default.
pub(super) fn surely_has_its_fields(condition: &Condition) -> bool {
    condition.status != Default::default() && condition.last_transition_time != Default::default()
}

fn is_reason(text: &str) -> bool {
    text.len() <= MAX_REASON_BYTES
        && text.starts_with(|first: char| first.is_ascii_alphabetic())
        && !text.ends_with([',', ':'])
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_,:".contains(&byte))
}

fn conditions(conditions: &[Condition], errors: &mut ErrorList) {
    let path = |index, key| Path::root("status.conditions").index(index).child(key);
    errors.distinct(conditions.iter().map(|condition| &condition.kind), |index| path(index, "type"));
    for (index, condition) in conditions.iter().enumerate() {
        if let Err(cause) = names::qualified_name(&condition.kind) {
            errors.invalid(path(index, "type"), &condition.kind, cause);
        }
        if !is_reason(&condition.reason) {
            let cause = format!("must be a word such as QuotaReserved, of at most {MAX_REASON_BYTES} bytes");
            errors.invalid(path(index, "reason"), &condition.reason, cause);
        }
        if condition.message.len() > MAX_MESSAGE_BYTES {
            errors.push(FieldError::too_long(path(index, "message"), MAX_MESSAGE_BYTES));
        }
        if let Some(generation @ ..0) = condition.observed_generation {
            errors.invalid(path(index, "observedGeneration"), generation, NEGATIVE);
        }
    }
}

fn reservation(new: &Workload, old: Option<&Workload>, errors: &mut ErrorList) {
    let Some(admission) = &new.status.admission else {
        // A Workload that is already stored like this may still be updated.
        if !old.is_some_and(|old| is_reserved(old) && old.status.admission.is_none()) {
            errors.push(FieldError::required("status.admission", "goes with a true QuotaReserved condition"));
        }
        return;
    };
    for (index, assignment) in admission.pod_set_assignments.iter().enumerate() {
        let path = |key| Path::root("status.admission.podSetAssignments").index(index).child(key);
        if pod_set(new, &assignment.name).is_none() {
            errors.invalid(path("name"), &assignment.name, UNKNOWN_POD_SET);
        }
        let Some(count @ 1..) = assignment.count else { continue };
        for (resource, usage) in &assignment.resource_usage {
            let amount = if resource == "cpu" { usage.milli_ceil() } else { usage.units_ceil() };
            if amount % i128::from(count) != 0 {
                errors.invalid(
                    path("resourceUsage").key(resource),
                    usage,
                    format!("is not a multiple of {count}"),
                );
            }
        }
    }
}

fn is_same_admission(new: &Admission, old: &Admission, gates: Gates) -> bool {
    fn quota(it: &PodSetAssignment) -> impl PartialEq {
        (&it.name, &it.flavors, &it.resource_usage, it.count)
    }

    if !gates.enabled(Gate::TopologyAwareScheduling) {
        return new == old;
    }
    new.cluster_queue == old.cluster_queue
        && new.pod_set_assignments.iter().map(quota).eq(old.pod_set_assignments.iter().map(quota))
}

fn reclaimable_pods(new: &Workload, old: Option<&Workload>, gates: Gates, errors: &mut ErrorList) {
    for entry in &new.status.reclaimable_pods {
        let path = |key| Path::root("status.reclaimablePods").key(&entry.name).child(key);
        // Scaling down can leave a stored count above the new size.
        let is_left_over =
            || is_elastic(new, gates) && old.is_some_and(|old| old.status.reclaimable_pods.contains(entry));
        match pod_set(new, &entry.name) {
            None => errors.invalid(path("name"), &entry.name, UNKNOWN_POD_SET),
            Some(&PodSet { count, .. }) if entry.count > count && !is_left_over() => {
                errors.invalid(path("count"), entry.count, format!("must not exceed the pod set's {count}"));
            }
            Some(_) => {}
        }
    }
}

fn has_scaled_down(workload: &Workload, name: &str, gates: Gates) -> bool {
    let wanted = pod_set(workload, name).map_or(0, |pod_set| pod_set.count);
    let mut assignments =
        workload.status.admission.iter().flat_map(|admission| &admission.pod_set_assignments);
    is_elastic(workload, gates) && assignments.any(|it| it.name == name && it.count > Some(wanted))
}

fn reclaimable_pods_only_grow(new: &Workload, old: &Workload, gates: Gates, errors: &mut ErrorList) {
    for before in old.status.reclaimable_pods.iter().filter(|it| !has_scaled_down(new, &it.name, gates)) {
        let path = || Path::root("status.reclaimablePods").key(&before.name);
        match new.status.reclaimable_pods.iter().find(|entry| entry.name == before.name) {
            None => errors.push(FieldError::required(path(), "cannot be removed while quota is reserved")),
            Some(entry) if entry.count < before.count => {
                errors.invalid(
                    path().child("count"),
                    entry.count,
                    format!("cannot be less than {}", before.count),
                );
            }
            Some(_) => {}
        }
    }
}

fn updates_path(check_index: usize) -> Path {
    Path::root("status.admissionChecks").index(check_index).child("podSetUpdates")
}

fn pod_set_updates(workload: &Workload, errors: &mut ErrorList) {
    for (check_index, check) in workload.status.admission_checks.iter().enumerate() {
        for (index, update) in check.pod_set_updates.iter().enumerate() {
            let path = updates_path(check_index).index(index);
            if pod_set(workload, &update.name).is_none() {
                errors.invalid(path.child("name"), &update.name, UNKNOWN_POD_SET);
            }
            errors.extend(validate_labels(&update.labels, &path.child("labels")));
            errors.extend(validate_labels(&update.node_selector, &path.child("nodeSelector")));
            pod_sets::annotations(&update.annotations, &path.child("annotations"), errors);
            tolerations(&update.tolerations, &path.child("tolerations"), errors);
        }
    }
}

fn ready_checks_are_frozen(new: &Workload, old: &Workload, errors: &mut ErrorList) {
    for (index, check) in new.status.admission_checks.iter().enumerate() {
        if let Some(before) = old.status.admission_checks.iter().find(|before| before.name == check.name)
            && [before.state, check.state] == [CheckState::Ready; 2]
            && before.pod_set_updates != check.pod_set_updates
        {
            errors.push(FieldError::immutable(updates_path(index), &check.pod_set_updates));
        }
    }
}

fn cluster_name(new: &Workload, old: &Workload, gates: Gates, errors: &mut ErrorList) {
    // A replacement slice inherits its predecessor's cluster.
    let is_slice = gates.enabled(Gate::ElasticJobsViaWorkloadSlices)
        && annotation(new, keys::WORKLOAD_SLICE_REPLACEMENT_FOR).is_some();
    if let (Some(name), None) = (&new.status.cluster_name, &old.status.cluster_name)
        && !is_slice
        && !old.status.nominated_cluster_names.contains(name)
    {
        errors.invalid("status.clusterName", name, "must be one of the nominatedClusterNames");
    }
}
