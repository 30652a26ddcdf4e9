//! Reads whether a Ray cluster has pods, and whether they are ready.
//!
//! KubeRay stops copying a cluster's status to its owner once the head is gone, so the cluster's own status comes
//! first.

use std::time::Duration;

use berth_api::Time;
use berth_api::field::FieldError;
use serde_json::{Value, json};

use crate::built_in::built_kind;
use crate::job::Progress;
use crate::json;
use crate::kind::JobInput;

/// The status fields of a RayService's active cluster and of its pending one.
const SERVICE_CLUSTERS: [&str; 2] = ["activeServiceStatus", "pendingServiceStatus"];

/// Returns the fields of a status that [`of_cluster`] reads.
pub(super) fn relevant_fields(status: &Value) -> Value {
    let workers =
        ["availableWorkerReplicas", "desiredWorkerReplicas", "minWorkerReplicas", "readyWorkerReplicas"];
    let conditions = json::items(&status["conditions"]).map(|it| json::pick(it, &["type", "status"]));
    let mut relevant_fields = json::pick(status, &workers);
    relevant_fields["state"] = status["state"].clone();
    relevant_fields["conditions"] = conditions.collect();
    if status.is_object() { relevant_fields } else { Value::Null }
}

/// `status` is that of the cluster that `it` is or owns.
pub(super) fn of_cluster(it: JobInput, status: &Value) -> Result<Progress, FieldError> {
    let kind = built_kind("ray.io/raycluster").expect("RayCluster is built in");
    let mut progress = kind.rules.progress(&json!({"status": status}))?;
    // The workers that an elastic cluster desires may still wait for their quota.
    let needed = if it.is_elastic() { "minWorkerReplicas" } else { "desiredWorkerReplicas" };
    let count = |field| status[field].as_i64().unwrap_or(0);
    progress.pods_ready &= count("readyWorkerReplicas") >= count(needed);
    Ok(progress)
}

fn live_status(it: JobInput<'_>) -> Option<&Value> {
    it.dependency.map(|cluster| &cluster["status"]).filter(|status| status.is_object())
}

fn cluster_name(status: &Value) -> Option<&str> {
    status["rayClusterName"].as_str().filter(|name| !name.is_empty())
}

fn time_to_live(job: &Value) -> Option<Duration> {
    job["spec"]["ttlSecondsAfterFinished"].as_u64().filter(|seconds| *seconds > 0).map(Duration::from_secs)
}

/// Returns the name of the RayJob's cluster, or `None` once nothing depends on it.
pub(super) fn cluster_of_job(it: JobInput<'_>) -> Option<&str> {
    let is_over = time_to_live(it.job).is_none() && it.job["status"]["endTime"].is_string();
    cluster_name(&it.job["status"]).filter(|_| !is_over && !it.kind.rules.ignores(it.job))
}

pub(super) fn cluster_of_service(it: JobInput<'_>) -> Option<&str> {
    SERVICE_CLUSTERS.iter().find_map(|field| cluster_name(&it.job["status"][field]))
}

pub(super) fn of_job(it: JobInput) -> Result<Progress, FieldError> {
    let mut progress = it.kind.rules.progress(it.job)?;
    let live = live_status(it);
    let cluster = of_cluster(it, live.unwrap_or(&it.job["status"]["rayClusterStatus"]))?;
    if progress.outcome.is_none() {
        return Ok(Progress { pods_ready: cluster.pods_ready, ..progress });
    }
    let is_deleted = it.dependency.is_none() && cluster_name(&it.job["status"]).is_some();
    let is_gone = is_deleted || (live.is_some() && !cluster.active);
    progress.pods_stay_until = shutdown_time(it.job).filter(|_| !is_gone);
    // A job that has done its work is not to be evicted for lack of readiness.
    progress.pods_ready = progress.pods_stay_until.is_some();
    Ok(progress)
}

/// If the status has no end time, the earliest possible one is assumed, so that the wait is bounded.
fn shutdown_time(job: &Value) -> Option<Time> {
    let times = ["/status/endTime", "/status/startTime", "/metadata/creationTimestamp"];
    let ended = times.iter().find_map(|field| json::read::<Option<Time>>(job, field).ok()?)?;
    ended.0.checked_add(time_to_live(job)?).ok().map(Time)
}

pub(super) fn of_service(it: JobInput) -> Result<Progress, FieldError> {
    let (own, status) = (it.kind.rules.progress(it.job)?, &it.job["status"]);
    let observed = status["observedGeneration"].as_i64();
    let is_current = observed.is_none() || observed >= it.job["metadata"]["generation"].as_i64();
    let copied = SERVICE_CLUSTERS.map(|field| &status[field]["rayClusterStatus"]);
    let copied =
        copied.into_iter().find(|status| status.as_object().is_some_and(|fields| !fields.is_empty()));
    match (live_status(it), copied) {
        (Some(live), _) => {
            let cluster = of_cluster(it, live)?;
            let has_two = SERVICE_CLUSTERS.iter().all(|field| cluster_name(&status[field]).is_some());
            let (pods_ready, upgrades) = (own.pods_ready && cluster.pods_ready, has_two && cluster.active);
            Ok(Progress { pods_ready, upgrades, ..cluster })
        }
        // Its cluster is gone, and its status has not been written since.
        (None, _) if !is_current && cluster_of_service(it).is_some() => Ok(Progress::default()),
        (None, Some(copied)) => {
            let cluster = of_cluster(it, copied)?;
            let (active, pods_ready) = (own.active || cluster.active, own.pods_ready && cluster.pods_ready);
            Ok(Progress { active, pods_ready, ..own })
        }
        (None, None) => Ok(own),
    }
}
