//! The copy of a job that runs on a worker cluster, and what comes back from it.

use berth_api::gates::{Gate, Gates};
use berth_api::keys;
use berth_api::resource::Resource;
use serde_json::{Value, json};

pub use crate::built_in::{changes_reflected_size, reflected_size};
use crate::job::{Job, stopping_mark};
use crate::json;
use crate::kind::JobKind;
use crate::pod_set_info::PodSetInfo;

/// Where a kind that Berth does not know must name its controller.
const MANAGED_BY: &str = "/spec/managedBy";
const OWN_CONTROLLERS: [&str; 7] = [
    "kubernetes.io/job-controller",
    "jobset.sigs.k8s.io/jobset-controller",
    "kubeflow.org/mpi-operator",
    "kubeflow.org/training-operator",
    "trainer.kubeflow.org/trainjob-controller",
    "ray.io/kuberay-operator",
    "workload.codeflare.dev/appwrapper-controller",
];

/// Whether a job's own controller leaves it to MultiKueue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delegation {
    /// The kind has no `managedBy` field, so the job stays suspended here while its copy runs.
    Impossible,
    NotDelegated,
    Delegated,
}

impl Delegation {
    pub(crate) fn of(managed_by: Option<&str>, job: &Value) -> Self {
        match managed_by.map(|pointer| job.pointer(pointer)) {
            None => Self::Impossible,
            Some(Some(name)) if name == keys::MULTIKUEUE_CONTROLLER => Self::Delegated,
            Some(_) => Self::NotDelegated,
        }
    }

    pub fn of_external(job: &Value) -> Self {
        Self::of(Some(MANAGED_BY), job)
    }
}

pub(crate) fn delegate(kind: &JobKind, job: &mut Value) {
    let Some(pointer) = kind.managed_by() else { return };
    if job.pointer(pointer).and_then(Value::as_str).is_none_or(|name| OWN_CONTROLLERS.contains(&name)) {
        json::set(job, pointer, keys::MULTIKUEUE_CONTROLLER.into());
    }
}

/// Returns the object without its status and this cluster's metadata, labelled as coming from `origin`.
pub fn plain_copy(mut object: Value, origin: &str) -> Value {
    let metadata = json::pick(&object["metadata"], &["namespace", "name", "labels", "annotations"]);
    json::set(&mut object, "/metadata", metadata);
    json::set(
        &mut object,
        &json::pointer_to("/metadata/labels", keys::MULTIKUEUE_ORIGIN_LABEL),
        origin.into(),
    );
    json::remove(&mut object, &json::pointer_to("/metadata/labels", keys::JOB_UID_LABEL));
    json::remove(&mut object, "/status");
    json::remove(&mut object, MANAGED_BY);
    object
}

/// Makes the worker use the copied Workload instead of making its own.
pub fn name_workload(copy: &mut Value, workload: &str, gates: &Gates) {
    let annotates = crate::job::is_named_by_annotation(workload, gates);
    let map = if annotates { "/metadata/annotations" } else { "/metadata/labels" };
    json::set(copy, &json::pointer_to(map, keys::PREBUILT_WORKLOAD), workload.into());
}

/// Records the original's UID, since the Workloads of a serving kind are named after it.
pub fn name_original(copy: &mut Value, uid: &str) {
    json::set(copy, &json::pointer_to("/metadata/annotations", keys::MULTIKUEUE_ORIGIN_UID), uid.into());
}

fn is_batch(resource: &Resource) -> bool {
    resource.is("batch/v1", "Job")
}

impl Job {
    /// Removes from a copy all that a start here has added, and hands it to the worker's controller.
    pub fn undo_start(&self, copy: &mut Value, original: &[PodSetInfo]) {
        self.restore(copy, original);
        self.kind.suspend.suspend(copy);
        self.kind
            .managed_by()
            .into_iter()
            .chain([&*stopping_mark()])
            .for_each(|field| json::remove(copy, field));
        if is_batch(&self.kind.resource) {
            // A copy that expired before its end was seen would be run again.
            json::remove(copy, "/spec/ttlSecondsAfterFinished");
            json::remove(copy, "/spec/selector");
            for label in self.kind.quirks.generated_labels {
                json::remove(copy, &json::pointer_to("/spec/template/metadata/labels", label));
            }
        }
    }
}

/// Applies to a running copy the edits that it can take. Its size is among them if `resizes` is true.
pub fn follow_edits(resource: &Resource, original: &Value, copy: &mut Value, resizes: bool, gates: &Gates) {
    let groups = 0..json::items(&original["spec"]["workerGroupSpecs"]).count();
    let fields = match resource.kind.as_str() {
        "Job" if resizes => vec!["/spec/parallelism".to_owned()],
        "StatefulSet" | "LeaderWorkerSet" if resizes => vec!["/spec/replicas".to_owned()],
        "RayCluster" if resizes && reflected_size(original, copy, gates).is_none() => groups
            .flat_map(|index| {
                ["replicas", "numOfHosts"].map(|field| format!("/spec/workerGroupSpecs/{index}/{field}"))
            })
            .collect(),
        "RayService" if gates.enabled(Gate::MultiKueueRemoteSpecSync) => {
            vec!["/spec/serveConfigV2".to_owned()]
        }
        _ => Vec::new(),
    };
    for field in fields {
        match original.pointer(&field) {
            Some(value) => json::set(copy, &field, value.clone()),
            None => json::remove(copy, &field),
        }
    }
}

/// Returns the difference as JSON patch operations.
pub fn difference(before: &Value, after: &Value) -> Vec<Value> {
    json_patch::diff(before, after).iter().map(|operation| json!(operation)).collect()
}

/// Returns the status that the original should have, given its copy if there is one. `None` means no change.
pub fn mirrored_status(resource: &Resource, original: &Value, copy: Option<&Value>) -> Option<Value> {
    let status = match copy {
        _ if is_batch(resource) => batch_status(original, copy),
        Some(copy) if resource.is("v1", "Pod") => pod_status(original, copy),
        copy => Some(copy?["status"].clone()),
    };
    status.filter(|status| status.is_object() && *status != original["status"])
}

fn condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    json::items(&object["status"]["conditions"]).find(|condition| condition["type"] == kind)
}

fn holds(object: &Value, kind: &str) -> bool {
    condition(object, kind).is_some_and(|condition| condition["status"] == "True")
}

fn put_condition(status: &mut Value, condition: Value) {
    let mut conditions: Vec<_> =
        json::items(&status["conditions"]).filter(|it| it["type"] != condition["type"]).cloned().collect();
    conditions.push(condition);
    json::set(status, "/conditions", conditions.into());
}

/// The API server lets no counter fall and no start time move, and edits a template only while nothing runs.
fn batch_status(original: &Value, copy: Option<&Value>) -> Option<Value> {
    let has_ended = |job: &Value| holds(job, "Complete") || holds(job, "Failed");
    let own = Some(&original["status"]).filter(|_| !has_ended(original))?;
    let is_suspended = original["spec"]["suspend"] == true;
    let Some(copy) = copy.filter(|copy| !is_suspended || has_ended(copy)) else {
        let mut idle = Some(own.clone()).filter(|_| is_suspended && own["active"].as_i64() > Some(0))?;
        ["/active", "/ready", "/terminating"].into_iter().for_each(|field| json::remove(&mut idle, field));
        put_condition(&mut idle, json!({"type": "Suspended", "status": "True", "reason": "JobSuspended"}));
        return Some(idle);
    };
    let mut status = copy["status"].clone();
    for counter in ["succeeded", "failed"] {
        if own[counter].as_i64() > status[counter].as_i64() {
            json::set(&mut status, &format!("/{counter}"), own[counter].clone());
        }
    }
    if !own["startTime"].is_null() {
        json::set(&mut status, "/startTime", own["startTime"].clone());
    }
    Some(status)
}

fn pod_status(original: &Value, copy: &Value) -> Option<Value> {
    // A copy that its worker stops has not failed: it runs again elsewhere.
    let is_stopped =
        |pod: &Value| !pod["metadata"]["deletionTimestamp"].is_null() || holds(pod, "TerminationTarget");
    let has_ended = matches!(original["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
    let mut status =
        Some(copy["status"].clone()).filter(|_| !(is_stopped(original) || is_stopped(copy) || has_ended))?;
    // "Unschedulable" would make this cluster's autoscaler add nodes.
    if let Some(gated) = condition(original, "PodScheduled").filter(|_| !holds(copy, "PodScheduled")) {
        put_condition(&mut status, gated.clone());
    }
    Some(status)
}

#[cfg(test)]
mod tests {
    use super::*;

    const BATCH: Resource = Resource::of("batch/v1", "Job", "jobs");

    #[test]
    fn a_second_copy_lowers_no_counter_and_moves_no_start_time() {
        let original = json!({"status": {"failed": 2, "startTime": "then"}});
        let copy = json!({"status": {"active": 1, "failed": 1, "startTime": "now"}});
        let status = mirrored_status(&BATCH, &original, Some(&copy));
        assert_eq!(status, Some(json!({"active": 1, "failed": 2, "startTime": "then"})));
    }

    #[test]
    fn a_suspended_job_shows_no_pods() {
        let (copy, spec) = (json!({"status": {"active": 2}}), json!({"suspend": true}));
        assert_eq!(mirrored_status(&BATCH, &json!({"spec": spec, "status": {}}), Some(&copy)), None);
        let idle = mirrored_status(&BATCH, &json!({"spec": spec, "status": {"active": 2}}), None);
        assert!(idle.is_some_and(
            |status| status["active"].is_null() && status["conditions"][0]["type"] == "Suspended"
        ));
    }

    #[test]
    fn a_pod_stays_gated_in_its_status_until_its_copy_is_bound() {
        let pod = |reason| json!({"status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": reason}]}});
        assert_eq!(
            mirrored_status(&crate::pods::POD, &pod("SchedulingGated"), Some(&pod("Unschedulable"))),
            None
        );
    }
}
