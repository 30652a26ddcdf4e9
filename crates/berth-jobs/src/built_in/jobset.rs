//! What a JobSet's order and failure policy mean for its progress.

use berth_api::field::FieldError;
use serde_json::Value;

use crate::job::Progress;
use crate::job_pod_set::JobPodSet;
use crate::json;
use crate::kind::{Adapter, JobInput};

#[derive(Debug)]
pub(super) struct JobSet;

impl Adapter for JobSet {
    fn progress(&self, it: JobInput, _: &[JobPodSet]) -> Result<Progress, FieldError> {
        let mut progress = it.kind.rules.progress(it.job)?;
        if progress.outcome.is_none() {
            progress.pods_ready = is_ready(it.job);
            progress.may_restart = may_restart(&it.job["spec"]["failurePolicy"]);
        }
        Ok(progress)
    }
}

/// A replicated job that still waits for another has no pods to be ready.
fn is_ready(job_set: &Value) -> bool {
    let jobs = || json::items(&job_set["spec"]["replicatedJobs"]);
    let has_reached = |name: &Value, states: &[&str]| {
        let replicas = jobs().find(|job| job["name"] == *name).and_then(|job| job["replicas"].as_i64());
        let status = json::items(&job_set["status"]["replicatedJobsStatus"]).find(|it| it["name"] == *name);
        let counts = states.iter().filter_map(|state| status?[state].as_i64());
        counts.fold(0, i64::saturating_add) >= replicas.unwrap_or(1)
    };
    let is_up = |name: &Value| has_reached(name, &["ready", "succeeded"]);
    let is_met = |dependency: &Value| match dependency["status"] == "Complete" {
        true => has_reached(&dependency["name"], &["succeeded"]),
        false => is_up(&dependency["name"]),
    };
    jobs().all(|job| is_up(&job["name"]) || !json::items(&job["dependsOn"]).all(is_met))
}

/// Restarts that are used up count too: the status that reports the last one still shows the earlier run's Jobs.
fn may_restart(policy: &Value) -> bool {
    policy["maxRestarts"].as_i64() > Some(0)
        || json::items(&policy["rules"]).any(|rule| rule["action"] == "RestartJobSetAndIgnoreMaxRestarts")
}
