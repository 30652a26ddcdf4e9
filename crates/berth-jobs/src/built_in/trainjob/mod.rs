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
use crate::directives::PodSetInfo;
use crate::job::Progress;
use crate::json;
use crate::kind::{JobKind, Reading, Shape};
use crate::run::Grant;
use crate::slot::{Place, Slot};

const PATCHES: &str = "/spec/runtimePatches";
/// In an entry of [`PATCHES`].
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

/// The JobSet that it stands for, and the kind by which to read that.
fn job_set(it: Reading) -> Result<(Value, Arc<JobKind>), FieldError> {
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

impl Shape for TrainJob {
    fn slots<'a>(&self, it: Reading<'a>) -> Result<Vec<Slot<'a>>, FieldError> {
        let (job_set, kind) = job_set(it)?;
        let own = |slot: Slot| {
            let origin = format!("/runtime{}", slot.origin);
            let copy =
                Slot::new(&slot.place.name, &origin, Cow::Owned(slot.template.into_owned()), slot.count);
            Slot { ranks: slot.ranks, ..copy }.granted_at(PATCHES)
        };
        Ok(kind.rules.slots(&job_set)?.into_iter().map(own).collect())
    }

    fn progress(&self, it: Reading, slots: &[Slot]) -> Result<Progress, FieldError> {
        let own = it.kind.rules.progress(it.job)?;
        if slots.is_empty() || own.outcome.is_some() {
            return Ok(own);
        }
        let (job_set, kind) = job_set(it)?;
        kind.shape.progress(Reading { kind: &kind, job: &job_set, dependency: None, ..it }, slots)
    }

    fn dependency(&self, it: Reading) -> Option<(Dependency, SmolStr)> {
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

    fn edited_fields(&self, _: &[Place]) -> Vec<String> {
        vec![PATCHES.to_owned()]
    }

    fn grant(&self, job: &mut Value, place: &Place, grant: &Grant) -> Result<(), String> {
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

    fn restore(&self, _: &JobKind, job: &mut Value, _: &[Place], _: &[PodSetInfo]) {
        our_patch(job).into_iter().for_each(|patch| json::remove(patch, PATCHED_JOBS));
    }
}
