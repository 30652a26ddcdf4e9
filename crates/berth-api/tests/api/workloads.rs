use berth_api::Kind;
use berth_api::gates::{Gate, Gates};
use serde_json::{Value, json};

use crate::admission::check;
use crate::{patched, yaml};

const ELASTIC: &str = "metadata: {annotations: {kueue.x-k8s.io/elastic-job: 'true'}}";
const STAMP: &str = "lastTransitionTime: '2026-01-01T00:00:00Z'";

fn waiting() -> Value {
    yaml(
        "spec: {podSets: [{name: main, count: 3, template: {spec: {containers: [{resources: {requests: {cpu: 1}}}]}}}]}",
    )
}

fn reserved() -> Value {
    let condition = format!("{{type: QuotaReserved, status: 'True', reason: R, {STAMP}}}");
    let assignment = "{count: 3, resourceUsage: {cpu: 1500m}}";
    patched(
        &waiting(),
        &format!("status: {{conditions: [{condition}], admission: {{podSetAssignments: [{assignment}]}}}}"),
    )
}

/// Patches the first item of the list at `pointer`.
fn with_first(workload: &Value, pointer: &str, patch: &str) -> Value {
    let mut workload = workload.clone();
    let item = &mut workload.pointer_mut(pointer).unwrap()[0];
    *item = patched(item, patch);
    workload
}

fn with_pod_set(workload: &Value, patch: &str) -> Value {
    with_first(workload, "/spec/podSets", patch)
}

fn with_reclaimed(workload: &Value, count: i32) -> Value {
    patched(workload, &format!("status: {{reclaimablePods: [{{name: main, count: {count}}}]}}"))
}

#[track_caller]
fn create(new: &Value, expected: &str) {
    check(Kind::Workload, new, None, Gates::default(), expected);
}

#[track_caller]
fn update(old: &Value, new: &Value, expected: &str) {
    check(Kind::Workload, new, Some(old), Gates::default(), expected);
}

#[test]
fn pod_sets_must_be_well_formed() {
    for (patch, expected) in [
        ("minCount: 1", ""),
        (
            "template: {spec: {containers: [{resources: {requests: {pods: 1}}}]}}",
            "containers[0].resources.requests[pods]",
        ),
        (
            "template: {spec: {initContainers: [{resources: {limits: {cpu: -1}}}]}}",
            "initContainers[0].resources.limits[cpu]",
        ),
        ("template: {spec: {resources: {requests: {cpu: -1}}}}", "template.spec.resources.requests[cpu]"),
        (
            "template: {spec: {resources: {requests: {cpu: lots}}}}",
            "podSets[0].template.spec.resources.requests.cpu",
        ),
        (
            "template: {metadata: {labels: {a: 'b c'}, annotations: {A.com/b: 'b c', '-': ''}}}",
            "labels annotations",
        ),
        ("topologyRequest: {podSetSliceRequiredTopology: rack}", "podSetSliceSize"),
        ("topologyRequest: {podSetSliceRequiredTopology: rack, podSetSliceSize: 0}", "podSetSliceSize"),
        (
            "topologyRequest: {podSetSliceSize: 1, podsetSliceRequiredTopologyConstraints: [{}]}",
            "podSetSliceSize [0].size",
        ),
    ] {
        create(&with_pod_set(&waiting(), patch), expected);
    }
    create(&yaml("spec: {podSets: [{minCount: 1}, {name: b, minCount: 1}]}"), "podSets");
    create(&patched(&with_pod_set(&waiting(), "minCount: 1"), ELASTIC), "podSets");
}

#[test]
fn a_stored_bad_pod_set_does_not_block_its_status() {
    let stored = with_pod_set(&waiting(), "template: {spec: {resources: {requests: {cpu: -1}}}}");
    update(&stored, &patched(&stored, "status: {requeueState: {count: 1}}"), "");
    update(&stored, &with_pod_set(&stored, "count: 1"), "requests[cpu]");
}

#[test]
fn pod_sets_freeze_with_the_reservation() {
    let respelled = "template: {metadata: {}, spec: {hostNetwork: false, volumes: [], containers: \
                     [{name: '', resources: {requests: {cpu: 1000m}, limits: {}}}]}}";
    for (patch, expected) in [
        ("count: 2", ""),
        (respelled, ""),
        ("count: 4", "count"),
        ("{minCount: 1, topologyRequest: {}}", "minCount topologyRequest"),
        ("template: {spec: {containers: [{resources: {requests: {cpu: 2}}}]}}", "template"),
        ("template: {spec: {containers: [{resources: {requests: {cpu: 1, memory: 0}}}]}}", "template"),
        ("template: {spec: {nodeSelector: {a: ''}}}", "template"),
        ("template: {spec: {novel: 1}}", "template"),
    ] {
        update(&reserved(), &with_pod_set(&reserved(), patch), expected);
        update(&waiting(), &with_pod_set(&waiting(), patch), "");
    }
    update(&reserved(), &patched(&reserved(), "spec: {podSets: [{}, {name: b}]}"), "podSets");
    let rigid = Gates::default().with(Gate::ElasticJobsViaWorkloadSlices, false);
    check(Kind::Workload, &with_pod_set(&reserved(), "count: 2"), Some(&reserved()), rigid, "count");
}

#[test]
fn an_admission_fits_the_pod_sets_and_only_its_topology_changes() {
    let assigned = |patch| with_first(&reserved(), "/status/admission/podSetAssignments", patch);
    update(&waiting(), &assigned("name: other"), "podSetAssignments[0].name");
    update(&waiting(), &assigned("resourceUsage: {cpu: 1, memory: 3Gi}"), "resourceUsage[cpu]");
    update(&reserved(), &assigned("{topologyAssignment: {levels: [a]}, resourceUsage: {cpu: 1.5}}"), "");
    update(&reserved(), &assigned("flavors: {cpu: f}"), "status.admission");
    update(&reserved(), &waiting(), "");
    let hollow = patched(&reserved(), "status: {admission: null}");
    update(&reserved(), &hollow, "status.admission");
    update(&hollow, &hollow, "");
}

#[test]
fn conditions_must_be_well_formed() {
    let long = format!("message: {}", "x".repeat(32769));
    for (patch, expected) in [
        ("{type: 'a b', reason: ''}", "type reason"),
        ("{reason: 'Why:', observedGeneration: -1}", "reason observedGeneration"),
        ("{status: null, lastTransitionTime: null}", "status lastTransitionTime"),
        (&long, "message"),
    ] {
        create(&with_first(&reserved(), "/status/conditions", patch), expected);
    }
    let mut twice = reserved();
    let condition = twice["status"]["conditions"][0].take();
    twice["status"]["conditions"] = json!([condition, condition]);
    create(&twice, "conditions[1].type");
}

#[test]
fn reclaimable_pods_only_grow_unless_the_job_scales_down() {
    let two = with_reclaimed(&reserved(), 2);
    update(&two, &with_reclaimed(&two, 3), "");
    update(&two, &with_reclaimed(&two, 4), "reclaimablePods[main].count");
    update(&two, &with_reclaimed(&two, 1), "reclaimablePods[main].count");
    update(&two, &patched(&two, "status: {reclaimablePods: [{name: other}]}"), "[other].name [main]");
    update(&two, &waiting(), "");
    update(&two, &with_pod_set(&two, "count: 1"), "reclaimablePods[main].count");
    let elastic = patched(&two, ELASTIC);
    let smaller = with_pod_set(&elastic, "count: 1");
    update(&elastic, &smaller, "");
    update(&smaller, &with_reclaimed(&smaller, 0), "");
}

#[test]
fn pod_set_updates_are_checked_and_freeze_with_a_ready_check() {
    let checked = |state, update| {
        patched(
            &reserved(),
            &format!("status: {{admissionChecks: [{{name: c, state: {state}, podSetUpdates: [{update}]}}]}}"),
        )
    };
    let bad = "{name: other, labels: {'-': a}, nodeSelector: {a: '-'}, annotations: {'-': a}, tolerations: [{key: '-'}]}";
    create(&checked("Ready", bad), "name labels nodeSelector annotations key");
    let (first, second) = ("{name: main, labels: {a: b}}", "{name: main}");
    update(&checked("Ready", first), &checked("Ready", second), "admissionChecks[0].podSetUpdates");
    update(&checked("Ready", first), &checked("Pending", second), "");
}

#[test]
fn the_cluster_is_one_that_was_nominated() {
    let chosen = patched(&reserved(), "status: {clusterName: a}");
    update(&patched(&reserved(), "status: {nominatedClusterNames: [a]}"), &chosen, "");
    update(&reserved(), &chosen, "clusterName");
    update(
        &reserved(),
        &patched(&chosen, "metadata: {annotations: {kueue.x-k8s.io/workload-slice-replacement-for: a/b}}"),
        "",
    );
}

#[test]
fn annotations_are_checked_under_their_gates() {
    let boosted = patched(&waiting(), "metadata: {annotations: {kueue.x-k8s.io/priority-boost: much}}");
    create(&boosted, "");
    check(
        Kind::Workload,
        &boosted,
        None,
        Gates::default().with(Gate::PriorityBoost, true),
        "priority-boost]",
    );
    let gated = patched(&waiting(), "metadata: {annotations: {kueue.x-k8s.io/admission-gated-by: a.com/x}}");
    create(&gated, "");
    update(&waiting(), &gated, "admission-gated-by]");
}
