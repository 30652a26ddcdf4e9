//! `batch/v1` Job. It is by far the commonest kind, so it is read by code alone.

use std::borrow::Cow;

use berth_api::SmolStr;
use berth_api::field::{FieldError, Path};
use berth_api::gates::Gate;
use berth_api::keys::{
    ELASTIC_JOB, JOB_COMPLETION_INDEX_LABEL, JOB_COMPLETIONS_EQUAL_PARALLELISM, JOB_MIN_PARALLELISM,
    PREFERRED_TOPOLOGY, REQUIRED_TOPOLOGY,
};
use berth_api::resource::Resource;
use berth_api::v1beta2::{DEFAULT_POD_SET_NAME, ReclaimablePod};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::description::Field;
use crate::description::Rules;
use crate::job::{Outcome, Progress};
use crate::job_pod_set::{JobPodSet, PodSetLocation, Ranks};
use crate::json::{self, parse_bool};
use crate::kind::{Adapter, Elastic, JobInput, JobKind, Quirks, SuspendField, template_fields};

const TEMPLATE: &str = "/spec/template";
/// The fields that resizing reads or writes.
const SIZE_FIELDS: [&str; 3] = [
    "/spec/parallelism",
    "/spec/completions",
    "/metadata/annotations/kueue.x-k8s.io~1job-completions-equal-parallelism",
];

pub(crate) fn kind() -> JobKind {
    let quirks = Quirks {
        template_lock: Some("/status/startTime"),
        generated_labels: &[
            "job-name",
            "controller-uid",
            "batch.kubernetes.io/job-name",
            "batch.kubernetes.io/controller-uid",
        ],
        private_labels: &["job-name", "controller-uid", "batch.kubernetes.io/controller-uid"],
        elastic: Elastic::Gated,
        any_groups: true,
        always_checked: true,
        read_verbatim: true,
        ..Quirks::default()
    };
    let resource = Resource::of("batch/v1", "Job", "jobs");
    JobKind {
        resource,
        suspend: SuspendField::flag("/spec/suspend"),
        quirks,
        rules: Rules { managed_by: Some(Field("/spec/managedBy".to_owned())), ..Rules::default() },
        adapter: &Batch,
    }
}

#[derive(Debug)]
struct Batch;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    parallelism: Option<i32>,
    completions: Option<i32>,
    completion_mode: Option<String>,
    suspend: Option<bool>,
    managed_by: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    active: i32,
    succeeded: i32,
    ready: Option<i32>,
    terminating: Option<i32>,
    completed_indexes: Option<String>,
    failed_indexes: Option<String>,
    uncounted_terminated_pods: Option<Uncounted>,
    conditions: Option<Vec<Condition>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Uncounted {
    succeeded: Option<Vec<IgnoredAny>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
    message: String,
}

impl Status {
    /// It includes those that the controller has yet to count.
    fn succeeded(&self) -> i32 {
        let uncounted =
            self.uncounted_terminated_pods.iter().flat_map(|it| it.succeeded.iter().flatten()).count();
        self.succeeded.saturating_add(uncounted.try_into().unwrap_or(i32::MAX))
    }
}

impl Spec {
    fn parallelism(&self) -> i32 {
        self.parallelism.unwrap_or(1)
    }

    fn pod_count(&self) -> i32 {
        self.parallelism().min(self.completions.unwrap_or(i32::MAX))
    }

    fn is_indexed(&self) -> bool {
        self.completion_mode.as_deref() == Some("Indexed")
    }
}

fn annotation<'a>(job: &'a Value, key: &str) -> Option<&'a str> {
    job["metadata"]["annotations"][key].as_str()
}

fn annotation_path(key: &str) -> Path {
    Path::root("metadata.annotations").key(key)
}

fn completions_follow(job: &Value) -> bool {
    annotation(job, JOB_COMPLETIONS_EQUAL_PARALLELISM).and_then(parse_bool) == Some(true)
}

impl Adapter for Batch {
    fn job_pod_sets<'a>(&self, it: JobInput<'a>) -> Result<Vec<JobPodSet<'a>>, FieldError> {
        let count = json::read::<Spec>(it.job, "/spec")?.pod_count();
        let template = Cow::Borrowed(&it.job["spec"]["template"]);
        let minimum = it.annotation(JOB_MIN_PARALLELISM).filter(|_| it.gates.enabled(Gate::PartialAdmission));
        let index_label = Some(SmolStr::new_static(JOB_COMPLETION_INDEX_LABEL));
        Ok(vec![JobPodSet {
            min_count: minimum.and_then(|text| text.parse().ok()),
            ranks: Ranks { index_label, ..Ranks::default() },
            ..JobPodSet::new(&DEFAULT_POD_SET_NAME, TEMPLATE, template, count)
        }])
    }

    fn progress(&self, it @ JobInput { job, .. }: JobInput, _: &[JobPodSet]) -> Result<Progress, FieldError> {
        let (spec, status): (Spec, Status) = (json::read(job, "/spec")?, json::read(job, "/status")?);
        let reclaimable = reclaimable_pods(&spec, &status);
        let ends_it = |condition: &&Condition| {
            condition.status == "True" && matches!(&*condition.kind, "Complete" | "Failed")
        };
        let says_suspended =
            status.conditions.iter().flatten().any(|it| it.kind == "Suspended" && it.status == "True");
        let runs_here = spec.managed_by.as_deref().is_none_or(|it| it == "kubernetes.io/job-controller");
        Ok(Progress {
            active: status.active != 0,
            resuming: says_suspended && runs_here && spec.suspend != Some(true),
            terminating: status.terminating.is_some_and(|pods| pods != 0),
            pods_ready: pods_are_ready(&spec, &status),
            ready_pods: it.is_elastic().then(|| status.ready.unwrap_or(0).saturating_add(status.succeeded())),
            outcome: status.conditions.iter().flatten().find(ends_it).map(|condition| {
                Box::new(Outcome {
                    succeeded: condition.kind == "Complete",
                    message: condition.message.as_str().into(),
                })
            }),
            reclaimable: (reclaimable > 0)
                .then_some(ReclaimablePod { name: DEFAULT_POD_SET_NAME, count: reclaimable })
                .into_iter()
                .collect(),
            ..Progress::default()
        })
    }

    fn edited_fields(&self, places: &[PodSetLocation]) -> Vec<String> {
        let mut fields = template_fields(places);
        fields.extend(SIZE_FIELDS.map(str::to_owned));
        fields
    }

    fn resize(&self, job: &mut Value, count: i32) {
        json::set(job, "/spec/parallelism", count.into());
        if completions_follow(job) {
            json::set(job, "/spec/completions", count.into());
        }
    }

    fn validate(&self, it: JobInput, old: Option<&Value>) -> Result<Vec<FieldError>, FieldError> {
        let (new, spec) = (it.job, json::read::<Spec>(it.job, "/spec")?);
        let mut errors = check_following_completions(new, &spec);
        if it.is_elastic() && it.gates.enabled(Gate::TopologyAwareScheduling) {
            let asked = |key: &&str| annotation(&new["spec"]["template"], key).is_some();
            errors.extend([REQUIRED_TOPOLOGY, PREFERRED_TOPOLOGY].into_iter().filter(asked).map(|key| {
                let path = Path::root("spec.template.metadata.annotations").child(key);
                FieldError::forbidden(path, "an elastic Job's topology can only be unconstrained")
            }));
        }
        // Once started, a partially admitted Job may run at exactly its minimum.
        if old.is_none_or(|old| annotation(old, JOB_MIN_PARALLELISM) != annotation(new, JOB_MIN_PARALLELISM))
        {
            errors.extend(check_minimum(new, &spec));
        }
        let Some(old) = old else { return Ok(errors) };
        let before: Spec = json::read(old, "/spec")?;
        if before.suspend != Some(true) {
            if annotation(old, JOB_MIN_PARALLELISM).is_some() && before.parallelism() != spec.parallelism() {
                errors.push(FieldError::forbidden(
                    "spec.parallelism",
                    "cannot change while a Job that allows partial admission runs",
                ));
            }
            if spec.suspend != Some(true) && completions_follow(old) != completions_follow(new) {
                errors.push(FieldError::forbidden(
                    annotation_path(JOB_COMPLETIONS_EQUAL_PARALLELISM),
                    "cannot change while the Job runs",
                ));
            }
        }
        Ok(errors)
    }
}

fn check_minimum(job: &Value, spec: &Spec) -> Option<FieldError> {
    let text = annotation(job, JOB_MIN_PARALLELISM)?;
    let cause = if annotation(job, ELASTIC_JOB) == Some("true") {
        "an elastic Job cannot be partially admitted".to_owned()
    } else if text.parse().is_ok_and(|minimum| (1..spec.pod_count()).contains(&minimum)) {
        return None;
    } else {
        format!("must be a whole number above 0 and below the Job's {} pods", spec.pod_count())
    };
    Some(FieldError::invalid(annotation_path(JOB_MIN_PARALLELISM), text, cause))
}

fn check_following_completions(job: &Value, spec: &Spec) -> Vec<FieldError> {
    let Some(text) = annotation(job, JOB_COMPLETIONS_EQUAL_PARALLELISM) else { return Vec::new() };
    let invalid =
        |cause| FieldError::invalid(annotation_path(JOB_COMPLETIONS_EQUAL_PARALLELISM), text, cause);
    let mut errors = Vec::new();
    match parse_bool(text) {
        None => errors.push(invalid("must be true or false")),
        Some(false) => {}
        Some(true) => {
            if !spec.is_indexed() {
                errors.push(invalid("needs completionMode Indexed"));
            }
            if spec.parallelism() != spec.completions.unwrap_or(1) {
                let cause =
                    format!("must equal parallelism when {JOB_COMPLETIONS_EQUAL_PARALLELISM} is true");
                errors.push(FieldError::invalid("spec.completions", spec.completions, cause));
            }
        }
    }
    errors
}

/// A pod that has succeeded counts as ready, and one that the controller will never make is not waited for.
fn pods_are_ready(spec: &Spec, status: &Status) -> bool {
    let (ready, succeeded) = (status.ready.unwrap_or(0), status.succeeded());
    let mut conditions = status.conditions.iter().flatten();
    // Its remaining pods are being deleted.
    let has_succeeded = conditions.any(|it| it.kind == "SuccessCriteriaMet" && it.status == "True");
    let wanted = match spec.completions {
        Some(all) => spec.parallelism().min(all - distinct_indexes(&[&status.failed_indexes], all)),
        None => remaining_workers(spec, status)
            .map_or(spec.parallelism(), |left| left.saturating_add(succeeded))
            .min(spec.parallelism()),
    };
    has_succeeded || ready.saturating_add(succeeded) >= wanted
}

/// Without `completions`, no pod is created after the first success, so the active pods are the last.
fn remaining_workers(spec: &Spec, status: &Status) -> Option<i32> {
    (spec.completions.is_none() && status.succeeded > 0 && status.active > 0).then_some(status.active)
}

/// Counts from the pods that were charged, which are fewer than `parallelism` when `completions` is lower.
fn reclaimable_pods(spec: &Spec, status: &Status) -> i32 {
    let completions = spec.completions.unwrap_or(spec.parallelism());
    let done = match spec.is_indexed() {
        true => distinct_indexes(&[&status.completed_indexes, &status.failed_indexes], completions),
        false => status.succeeded,
    };
    let living =
        remaining_workers(spec, status).map(|left| left.saturating_add(status.terminating.unwrap_or(0)));
    let needed = completions.saturating_sub(done).min(living.unwrap_or(i32::MAX)).max(0);
    match spec.parallelism() > 1 && done > 0 {
        true => spec.pod_count().saturating_sub(needed),
        false => 0,
    }
}

/// Returns how many indexes below `limit` these lists name. Each list has the form `1,3-5`.
fn distinct_indexes(lists: &[&Option<String>], limit: i32) -> i32 {
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some((first.parse::<i32>().ok()?, last.parse::<i32>().ok()?.saturating_add(1).min(limit)))
    };
    let mut ranges: Vec<_> =
        lists.iter().copied().flatten().flat_map(|list| list.split(',')).filter_map(range).collect();
    ranges.sort_unstable();
    let (mut count, mut reached) = (0, 0);
    for (start, end) in ranges {
        count += end.saturating_sub(start.max(reached)).max(0);
        reached = reached.max(end);
    }
    count
}
