//! Every kind of job, from its JSON to its Workload, its patches and its refusals.
#![allow(clippy::unwrap_used)]

mod ancestry;
mod batch;
mod built_in;
mod descriptions;
mod operators;
mod round_trip;
mod webhooks;

use std::sync::{Arc, LazyLock};

use berth_api::KueueVersion;
use berth_api::config::Settings;
use berth_api::documents;
use berth_api::field::summarize;
use berth_api::frameworks::Framework;
use berth_api::v1beta2::{PodSet, Workload};
use berth_jobs::{Edit, Job, JobKind, Kinds, WebhookContext, apply_defaults, draft_workload, validate};
use serde_json::{Value, json};

const SANDBOX: &str = include_str!("../../../../examples/job-kinds/sandbox.yaml");
const MACHINE: &str = include_str!("../../../../examples/job-kinds/virtual-machine.yaml");
const ELASTIC: &str = "kueue.x-k8s.io/elastic-job";

static SAMPLES: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let documents = documents::read(include_bytes!("../../../../examples/job-kinds/samples.yaml")).unwrap();
    documents.into_iter().map(|(_, object)| object).collect()
});

/// Every built-in kind, and the two described ones.
static KINDS: LazyLock<Kinds> = LazyLock::new(|| {
    let frameworks: Vec<_> = Framework::ALL.iter().map(|it| it.name).collect();
    let configuration = json!({"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", "integrations": {"frameworks": frameworks}});
    let settings = Settings::from_value(
        KueueVersion::V0_19,
        configuration,
        Some("SparkApplicationIntegration=true"),
        None,
    )
    .unwrap();
    let described = [SANDBOX, MACHINE].map(|text| Arc::new(JobKind::describe(text.as_bytes()).unwrap()));
    Kinds::new(Arc::new(settings)).with_described(described.into())
});

fn sample(kind: &str) -> Value {
    SAMPLES.iter().find(|object| object["kind"] == kind).unwrap().clone()
}

/// Merges `fields` in, as a merge patch would.
fn with(mut object: Value, fields: Value) -> Value {
    json_patch::merge(&mut object, &fields);
    object
}

fn annotated(object: Value, key: &str, value: &str) -> Value {
    with(object, json!({"metadata": {"annotations": {key: value}}}))
}

fn kind_of(job: &Value) -> &'static Arc<JobKind> {
    KINDS.find(job["apiVersion"].as_str().unwrap(), job["kind"].as_str().unwrap()).unwrap()
}

fn runtime_of(job: &Value) -> Option<Value> {
    (job["kind"] == "TrainJob").then(|| sample("TrainingRuntime"))
}

fn read_with(job: &Value, dependency: Option<&Value>) -> Job {
    Job::read(kind_of(job), job, dependency, &KINDS.settings().gates).unwrap()
}

fn read(job: &Value) -> Job {
    read_with(job, runtime_of(job).as_ref())
}

fn draft_with(job: &Value, dependency: Option<&Value>) -> Workload {
    draft_workload(kind_of(job), job, dependency, KINDS.settings()).unwrap()
}

fn pod_sets(job: &Value) -> Vec<PodSet> {
    draft_with(job, runtime_of(job).as_ref()).spec.pod_sets
}

/// Such as `head:1 workers:4`.
fn counts(pod_sets: &[PodSet]) -> String {
    pod_sets.iter().map(|it| format!("{}:{}", it.name, it.count)).collect::<Vec<_>>().join(" ")
}

/// Returns the job as the mutating webhook leaves it.
fn created_in(mut job: Value, context: WebhookContext) -> Value {
    apply_defaults(kind_of(&job), &mut job, context, &KINDS).unwrap();
    job
}

fn created(job: Value) -> Value {
    created_in(job, WebhookContext::default())
}

/// Returns an empty string if the validating webhook accepts the job.
fn refusal(new: &Value, old: Option<&Value>) -> String {
    let errors = validate(kind_of(new), new, old, runtime_of(new).as_ref(), false, KINDS.settings());
    if errors.is_empty() { String::new() } else { summarize(&errors) }
}

#[track_caller]
fn assert_refused(job: Value, field: &str) {
    let refusal = refusal(&created(job), None);
    assert!(refusal.contains(&format!("{field}: ")), "{field} is not blamed in {refusal:?}");
}

fn apply(job: &mut Value, edit: &Edit) {
    json_patch::patch(job, &edit.patch).unwrap();
}
