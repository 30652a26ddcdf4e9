//! `batch/v1` Job, and the names of Workloads.

use berth_api::annotations::JOB_DIGEST;
use berth_api::gates::Gates;
use berth_api::resource::Resource;
use berth_jobs::{Fingerprint, Grant, JobDigest, PodSetInfo, RunState, workload_name};
use serde_json::{Value, json};

use crate::{
    annotated, apply, assert_refused, counts, created, draft_with, pod_sets, read, refusal, sample, with,
};

const MINIMUM: &str = "kueue.x-k8s.io/job-min-parallelism";
const FOLLOW: &str = "kueue.x-k8s.io/job-completions-equal-parallelism";

fn job(spec: Value, status: Value) -> Value {
    with(sample("Job"), json!({"spec": spec, "status": status}))
}

#[test]
fn workload_names_are_kueues() {
    let name = |name: &str, extra| {
        workload_name(&Resource::of("batch/v1", "Job", "jobs"), name, "uid", extra, &Gates::default())
    };
    assert_eq!(name("name", ""), "job-name-ef3a1");
    assert_eq!(name("name", "1"), "job-name-2514c");
    for long in ["n".repeat(253), format!("{}.n", "n".repeat(242))] {
        assert_eq!(berth_api::names::dns_subdomain(&name(&long, "")), Ok(()));
    }
    assert_eq!(name(&"n".repeat(253), "").len(), 253);
}

#[test]
fn the_count_is_the_lesser_of_parallelism_and_completions() {
    let count = |spec| counts(&pod_sets(&job(spec, json!({}))));
    assert_eq!(count(json!({"parallelism": null})), "main:1");
    assert_eq!(count(json!({"parallelism": 5, "completions": 3})), "main:3");
    assert_eq!(count(json!({"parallelism": 5, "completions": 9})), "main:5");
}

#[test]
fn pods_are_reclaimable_once_no_completion_needs_them() {
    let cases = [
        (json!({"parallelism": 4, "completions": 6}), json!({"succeeded": 2}), 0),
        (json!({"parallelism": 4, "completions": 6}), json!({"succeeded": 3}), 1),
        (json!({"parallelism": 4}), json!({"succeeded": 1}), 1),
        (json!({"parallelism": 1, "completions": 1}), json!({"succeeded": 1}), 0),
        // After the first success, a worker that has failed is not replaced.
        (json!({"parallelism": 4}), json!({"succeeded": 1, "failed": 2, "active": 1}), 3),
        (json!({"parallelism": 4}), json!({"succeeded": 1, "failed": 2, "active": 1, "terminating": 1}), 2),
        (json!({"parallelism": 4}), json!({"failed": 2, "active": 2}), 0),
        // Only three pods were charged, and two of them still run.
        (json!({"parallelism": 9, "completions": 3}), json!({"succeeded": 1}), 1),
        (
            json!({"parallelism": 6, "completions": 6, "completionMode": "Indexed"}),
            json!({"succeeded": 3, "completedIndexes": "0-2,9", "failedIndexes": "2,4"}),
            4,
        ),
    ];
    for (spec, status, expected) in cases {
        let reclaimable = read(&job(spec.clone(), status)).progress.reclaimable;
        assert_eq!(reclaimable.iter().map(|it| it.count).sum::<i32>(), expected, "{spec}");
    }
}

#[test]
fn readiness_counts_pods_that_have_succeeded() {
    let is_ready = |status| read(&job(json!({"parallelism": 3}), status)).progress.pods_ready;
    assert!(!is_ready(json!({"ready": 1, "succeeded": 1})));
    assert!(is_ready(json!({"ready": 1, "succeeded": 1, "uncountedTerminatedPods": {"succeeded": ["uid"]}})));
}

#[test]
fn readiness_waits_for_no_pod_that_will_never_be_made() {
    let indexed =
        |completions| json!({"parallelism": 3, "completions": completions, "completionMode": "Indexed"});
    let succeeded = json!([{"type": "SuccessCriteriaMet", "status": "True"}]);
    for (spec, status, expected) in [
        (indexed(3), json!({"active": 2, "ready": 2, "failedIndexes": "1"}), true),
        (indexed(3), json!({"active": 2, "ready": 1, "failedIndexes": "1"}), false),
        // Another index takes the place of the one that has failed.
        (indexed(4), json!({"active": 3, "ready": 2, "failedIndexes": "1"}), false),
        (indexed(3), json!({"succeeded": 1, "terminating": 2, "conditions": succeeded}), true),
        (json!({"parallelism": 3}), json!({"active": 1, "ready": 1, "succeeded": 1, "failed": 1}), true),
        (json!({"parallelism": 3}), json!({"active": 2, "ready": 2, "failed": 1}), false),
    ] {
        assert_eq!(read(&job(spec, status.clone())).progress.pods_ready, expected, "{status}");
    }
}

#[test]
fn pods_that_are_terminating_are_still_its_pods() {
    let progress = |status| read(&job(json!({"suspend": true}), status)).progress;
    let stopping = progress(json!({"active": 0, "terminating": 1}));
    assert!(stopping.terminating && stopping.has_pods() && !stopping.active);
    assert!(!progress(json!({"terminating": 0})).has_pods());
}

#[test]
fn its_workload_has_no_private_labels_and_no_repeated_variables() {
    let container = json!({"name": "c", "env": [{"name": "A", "value": "1"}, {"name": "B"}, {"name": "A", "value": "2"}]});
    let labels = json!({"job-name": "j", "controller-uid": "u", "batch.kubernetes.io/job-name": "j"});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let workload = draft_with(&job(json!({"template": template}), json!({})), None);
    let template = &workload.spec.pod_sets[0].template;
    assert_eq!(template["metadata"]["labels"], json!({"batch.kubernetes.io/job-name": "j"}));
    assert_eq!(template["spec"]["containers"][0]["env"], json!([{"name": "A", "value": "2"}, {"name": "B"}]));
}

#[test]
fn a_partial_start_is_undone_in_three_steps() {
    let indexed = job(json!({"parallelism": 4, "completions": 4, "completionMode": "Indexed"}), json!({}));
    let submitted = created(annotated(annotated(indexed, MINIMUM, "2"), FOLLOW, "true"));
    let mut job = submitted.clone();
    crate::round_trip::start(&mut job, &[Grant { count: 2, ..Grant::default() }]);
    assert_eq!([&job["spec"]["parallelism"], &job["spec"]["completions"]], [2, 2]);
    assert!(
        refusal(&with(job.clone(), json!({"spec": {"parallelism": 3}})), Some(&job))
            .contains("spec.parallelism")
    );

    job["status"]["startTime"] = json!("2026-01-01T00:00:00Z");
    let original = [PodSetInfo::new(4, &submitted["spec"]["template"])];
    let mut steps = Vec::new();
    while let Some(edit) = read(&job).stop(Some(&original)) {
        apply(&mut job, &edit);
        steps.push((edit.status, edit.leaves));
    }
    assert_eq!(
        steps,
        [(false, RunState::Stopping), (true, RunState::Stopping), (false, RunState::Suspended)]
    );
    assert_eq!(job, submitted);
}

#[test]
fn only_a_kind_that_managers_may_read_differently_has_a_digest() {
    assert_eq!(read(&sample("Job")).digest(), None);
    assert!(draft_with(&sample("Job"), None).metadata.annotations.is_empty());
    let workload = draft_with(&sample("JobSet"), None);
    let stored = workload.spec.pod_sets.iter().map(|it| Fingerprint::new(it.count, None, &it.template));
    let noted = JobDigest::noted(&workload.metadata.annotations[JOB_DIGEST], stored);
    assert!(noted.is_some() && noted == read(&sample("JobSet")).digest());
}

#[test]
fn its_own_annotations_are_checked() {
    for minimum in ["0", "2", "many"] {
        assert_refused(
            annotated(sample("Job"), MINIMUM, minimum),
            &format!("metadata.annotations[{MINIMUM}]"),
        );
    }
    assert_refused(annotated(sample("Job"), FOLLOW, "true"), "spec.completions");
    assert_eq!(refusal(&annotated(sample("Job"), MINIMUM, "1"), None), "");
}
