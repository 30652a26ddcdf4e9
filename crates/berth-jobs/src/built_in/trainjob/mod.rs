//! TrainJob, whose pods are those of the JobSet that its runtime renders.

mod render;
mod torchtune;

use std::borrow::Cow;
use std::sync::Arc;

use berth_api::SmolStr;
use berth_api::field::FieldError;
use berth_api::gates::Gates;
use berth_api::keys::RUNTIME_PATCH_MANAGER;
use serde_json::{Value, json};

use super::built_kind;
use crate::dependency::Dependency;
use crate::job::Progress;
use crate::job_pod_set::{JobPodSet, PodSetLocation};
use crate::json;
use crate::kind::{Adapter, JobInput, JobKind};
use crate::pod_set_info::PodSetInfo;
use crate::run::Grant;

const PATCHES: &str = "/spec/runtimePatches";
/// This pointer starts at an entry of [`PATCHES`].
const PATCHED_JOBS: &str = "/trainingRuntimeSpec/template/spec/replicatedJobs";

#[derive(Debug)]
pub(super) struct TrainJob;

fn is_ours(patch: &Value) -> bool {
    patch["manager"] == RUNTIME_PATCH_MANAGER
}

fn our_patch(job: &mut Value) -> Option<&mut Value> {
    job.pointer_mut(PATCHES)?.as_array_mut()?.iter_mut().find(|patch| is_ours(patch))
}

fn add_our_patch(job: &mut Value) {
    if our_patch(job).is_none() {
        json::push(
            job,
            PATCHES,
            json!({"manager": RUNTIME_PATCH_MANAGER, "trainingRuntimeSpec": {"template": {"spec": {}}}}),
        );
    }
}

/// Returns the JobSet that the TrainJob renders to, and the kind that reads it.
fn job_set(it: JobInput) -> Result<(Value, Arc<JobKind>), FieldError> {
    let missing = || {
        let cause = TrainJob.dependency(it).map_or(
            "must name a TrainingRuntime or a ClusterTrainingRuntime".to_owned(),
            |(dependency, name)| format!("{} {name:?} does not exist", dependency.resource().kind),
        );
        FieldError::required("spec.runtimeRef", cause)
    };
    let runtime = &it.dependency.ok_or_else(missing)?["spec"];
    let jobs = render::replicated_jobs(it.job, runtime);
    let spec = json!({"replicatedJobs": jobs, "failurePolicy": runtime["template"]["spec"]["failurePolicy"]});
    let job_set = json!({"spec": spec, "status": {"replicatedJobsStatus": it.job["status"]["jobsStatus"]}});
    Ok((job_set, built_kind("jobset.x-k8s.io/jobset").expect("JobSet is built in")))
}

impl Adapter for TrainJob {
    fn job_pod_sets<'a>(&self, it: JobInput<'a>) -> Result<Vec<JobPodSet<'a>>, FieldError> {
        let (job_set, kind) = job_set(it)?;
        let own = |job_pod_set: JobPodSet| {
            let origin = format!("/runtime{}", job_pod_set.origin);
            let copy = JobPodSet::new(
                &job_pod_set.place.name,
                &origin,
                Cow::Owned(job_pod_set.template.into_owned()),
                job_pod_set.count,
            );
            JobPodSet { ranks: job_pod_set.ranks, ..copy }.granted_at(PATCHES)
        };
        Ok(kind.rules.job_pod_sets(&job_set)?.into_iter().map(own).collect())
    }

    fn progress(&self, it: JobInput, job_pod_sets: &[JobPodSet]) -> Result<Progress, FieldError> {
        let own = it.kind.rules.progress(it.job)?;
        if job_pod_sets.is_empty() || own.outcome.is_some() {
            return Ok(own);
        }
        let (job_set, kind) = job_set(it)?;
        kind.adapter.progress(JobInput { kind: &kind, job: &job_set, dependency: None, ..it }, job_pod_sets)
    }

    fn dependency(&self, it: JobInput) -> Option<(Dependency, SmolStr)> {
        let reference = &it.job["spec"]["runtimeRef"];
        let dependency = match reference["kind"].as_str() {
            None | Some("ClusterTrainingRuntime") => Dependency::ClusterTrainingRuntime,
            Some("TrainingRuntime") => Dependency::TrainingRuntime,
            Some(_) => return None,
        };
        let is_trainers =
            reference["apiGroup"].as_str().is_none_or(|group| group == dependency.resource().group());
        Some((dependency, reference["name"].as_str().filter(|_| is_trainers)?.into()))
    }

    fn add_defaults(&self, job: &mut Value, _: &Gates) {
        add_our_patch(job);
    }

    fn edited_fields(&self, _: &[PodSetLocation]) -> Vec<String> {
        vec![PATCHES.to_owned()]
    }

    fn grant(&self, job: &mut Value, place: &PodSetLocation, grant: &Grant) -> Result<(), String> {
        let (mut added, whole) = place.additions(grant)?;
        // A patch replaces the list of tolerations.
        if let Some(tolerations) = added.pointer_mut("/spec/tolerations") {
            tolerations.clone_from(&whole["spec"]["tolerations"]);
        }
        let entry = json!({"name": place.name, "template": {"spec": {"template": added}}});
        add_our_patch(job);
        let Some(patch) = our_patch(job) else { return Ok(()) };
        let earlier = patch
            .pointer_mut(PATCHED_JOBS)
            .and_then(|jobs| jobs.as_array_mut()?.iter_mut().find(|it| it["name"] == entry["name"]));
        match earlier {
            Some(earlier) => *earlier = entry,
            None => json::push(patch, PATCHED_JOBS, entry),
        }
        Ok(())
    }

    fn restore(&self, _: &JobKind, job: &mut Value, _: &[PodSetLocation], _: &[PodSetInfo]) {
        our_patch(job).into_iter().for_each(|patch| json::remove(patch, PATCHED_JOBS));
    }
}
