//! Plain pods and pod groups. A scenario plays the kubelet.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use berth_testbed::fixtures::{With, job, pod_template, priority_class, workload};
use berth_testbed::{Scene, Subject, reference};
use serde_json::{Value, json};

use crate::{PRIORITY, preempting, team};

crate::scenarios![
    pods_take_turns_and_are_let_go_when_they_end with queueing_pods(),
    a_preempted_pod_is_told_why_and_deleted with queueing_pods(),
    a_pod_that_cannot_take_what_its_check_asks_fails_to_start with queueing_pods(),
    a_prebuilt_workload_without_its_pods_selector_is_out_of_sync with queueing_pods(),
    a_pod_adopts_its_prebuilt_workload with queueing_pods(),
    a_group_starts_whole_and_gives_quota_back_pod_by_pod with queueing_pods(),
    a_failed_member_is_replaced_and_a_surplus_one_deleted with queueing_pods(),
    an_evicted_group_waits_for_new_pods with queueing_pods(),
    pods_that_disagree_wait_and_a_new_manager_starts_them_once_they_agree with queueing_pods(),
    a_fast_group_whose_pods_have_all_ended_gets_no_new_workload with queueing_pods(),
    a_group_must_agree_on_the_annotations_that_metrics_read with measuring_stages(),
    without_its_gate_the_workload_of_a_preempted_pod_counts_as_requeued with
        queueing_pods_without("SkipReassignmentForPodOwnedWorkloads"),
    a_later_group_can_reuse_the_name with queueing_pods(),
    a_role_is_charged_for_its_largest_pod with queueing_pods(),
    a_role_whose_pods_do_not_cover_each_other_gets_no_workload with queueing_pods(),
    a_member_that_is_larger_than_its_pod_set_stays_gated with queueing_pods(),
    an_evicted_serving_member_frees_its_name_once_it_has_ended with queueing_pods(),
    a_serving_pods_replacement_outlives_a_workload_that_is_being_deleted with queueing_pods(),
    a_loose_release_leaves_other_finalizers with queueing_pods_without("RemoveFinalizersWithStrictPatch"),
];

const FINALIZERS: &str = "/metadata/finalizers";
const WAITING: &str = "WaitingForReplacementPods";

pub(crate) fn queueing_pods() -> Value {
    json!({"integrations": {"frameworks": ["batch/job", "pod", "deployment", "statefulset"]}})
}

pub(crate) fn queueing_pods_without(gate: &str) -> Value {
    queueing_pods().with(json!({"featureGates": {gate: false}}))
}

pub(crate) fn bare_pod(name: &str) -> Value {
    reference("v1", "Pod", "default", name).with(pod_template())
}

pub(crate) fn single(name: &str) -> Value {
    bare_pod(name).labelled("kueue.x-k8s.io/queue-name", "team")
}

fn member(name: &str, total: usize) -> Value {
    let named = single(name).labelled("kueue.x-k8s.io/pod-group-name", "crew");
    named.annotated("kueue.x-k8s.io/pod-group-total-count", &total.to_string())
}

pub(crate) fn pod<'a>(scene: &'a Scene, name: &str) -> Subject<'a> {
    scene.subject(bare_pod(name))
}

pub(crate) fn is_gated(pod: &Value) -> bool {
    pod["spec"]["schedulingGates"].as_array().is_some_and(|gates| !gates.is_empty())
}

pub(crate) async fn starts(scene: &Scene, name: &str) -> Value {
    pod(scene, name).until("it to be ungated", |pod| pod.is_object() && !is_gated(pod)).await
}

pub(crate) async fn stays_gated(scene: &Scene, name: &str) {
    tokio::time::sleep(Duration::from_millis(500)).await;
    assert!(is_gated(&pod(scene, name).now().await), "{name} is ungated");
}

pub(crate) async fn end(scene: &Scene, name: &str, phase: &str) {
    pod(scene, name).patch_status(json!({"phase": phase})).await;
}

pub(crate) async fn is_charged(scene: &Scene, cores: i64) {
    let total = "/status/flavorsReservation/0/resources/0/total";
    scene.object("ClusterQueue", "team").has(total, cores.to_string()).await;
}

async fn running_group(scene: &Scene) {
    scene.queue(preempting(team(2))).await;
    scene.create([member("a", 2), member("b", 2)]).await;
    starts(scene, "a").await;
    starts(scene, "b").await;
}

async fn pods_take_turns_and_are_let_go_when_they_end(scene: &mut Scene) {
    scene.queue(team(1)).await;
    scene.create([single("first")]).await;
    assert_eq!(starts(scene, "first").await["spec"]["nodeSelector"], json!({"flavor": "plain"}));
    scene.create([single("second"), single("third")]).await;
    scene.workload("second").is("QuotaReserved=False/Pending").await;
    pod(scene, "third").delete().await;
    pod(scene, "third").is_gone().await;
    scene.workload("third").is("Finished=True/OwnerNotFound").await;

    end(scene, "first", "Failed").await;
    scene.workload("first").is("Finished=True/Failed").await;
    pod(scene, "first").has(FINALIZERS, Value::Null).await;
    starts(scene, "second").await;
}

async fn a_loose_release_leaves_other_finalizers(scene: &mut Scene) {
    scene.queue(team(1)).await;
    scene.create([single("kept").with(json!({"metadata": {"finalizers": ["example.com/keep"]}}))]).await;
    starts(scene, "kept").await;
    end(scene, "kept", "Succeeded").await;
    pod(scene, "kept").has(FINALIZERS, json!(["example.com/keep"])).await;
    pod(scene, "kept").patch(json!({"metadata": {"finalizers": null}})).await;
}

async fn a_preempted_pod_is_told_why_and_deleted(scene: &mut Scene) {
    scene.queue(preempting(team(1))).await;
    let kept = single("low").with(json!({"metadata": {"finalizers": ["example.com/keep"]}}));
    scene.create([priority_class("urgent", 9), kept]).await;
    starts(scene, "low").await;
    scene.create([single("high").labelled(PRIORITY, "urgent")]).await;
    starts(scene, "high").await;
    pod(scene, "low").is("TerminationTarget=True/WorkloadEvictedDueToPreempted").await;
    pod(scene, "low").has(FINALIZERS, json!(["example.com/keep"])).await;
    pod(scene, "low").patch(json!({"metadata": {"finalizers": null}})).await;
    pod(scene, "low").is_gone().await;
}

async fn a_pod_that_cannot_take_what_its_check_asks_fails_to_start(scene: &mut Scene) {
    crate::checks::checked_queue(scene).await;
    scene.create([single("train").with_spec(json!({"nodeSelector": {"pool": "6"}}))]).await;
    scene.workload("train").is("QuotaReserved=True").await;
    let updates = json!({"podSetUpdates": [{"name": "main", "nodeSelector": {"pool": "7"}}]});
    crate::checks::answer(scene, "Ready", updates).await;
    scene.workload("train").is("Finished=True/FailedToStart").await;
    stays_gated(scene, "train").await;
}

async fn a_prebuilt_workload_without_its_pods_selector_is_out_of_sync(scene: &mut Scene) {
    scene.queue(team(1)).await;
    let elsewhere = single("odd").with_spec(json!({"nodeSelector": {"flavor": "other"}}));
    let stored = scene.api.with("dryRun", "All").create(&elsewhere).await.unwrap();
    scene.create([prebuilt_for(&stored, "fitted"), naming(elsewhere, "fitted")]).await;
    scene.object("Workload", "fitted").is("Finished=True/OutOfSync").await;
    stays_gated(scene, "odd").await;
}

/// It has the pod's containers and tolerations, but not its node selector.
fn prebuilt_for(pod: &Value, name: &str) -> Value {
    let spec = json!({"containers": pod["spec"]["containers"], "tolerations": pod["spec"]["tolerations"]});
    let template = json!({}).with_spec(spec);
    workload(name, "team", 1)
        .with_spec(json!({"podSets": [{"name": "main", "count": 1, "template": template}]}))
}

fn naming(pod: Value, workload: &str) -> Value {
    pod.labelled("kueue.x-k8s.io/prebuilt-workload-name", workload)
}

async fn a_pod_adopts_its_prebuilt_workload(scene: &mut Scene) {
    scene.queue(team(2)).await;
    scene.create([naming(single("first"), "made"), naming(single("second"), "made")]).await;
    stays_gated(scene, "first").await;
    scene.create([prebuilt_for(&pod(scene, "first").now().await, "made")]).await;
    starts(scene, "first").await;
    scene.object("Workload", "made").has("/metadata/ownerReferences/0/name", "first").await;
    stays_gated(scene, "second").await;
}

async fn a_group_starts_whole_and_gives_quota_back_pod_by_pod(scene: &mut Scene) {
    scene.queue(team(3)).await;
    let driver = member("driver", 3).with_spec(json!({"nodeSelector": {"disk": "fast"}}));
    scene.create([driver, member("a", 3)]).await;
    stays_gated(scene, "driver").await;
    assert!(scene.object("Workload", "crew").now().await.is_null());

    scene.create([member("b", 3)]).await;
    let crew = scene.object("Workload", "crew");
    let mut counts: Vec<_> = crew.exists().await["spec"]["podSets"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["count"].as_i64())
        .collect();
    counts.sort();
    assert_eq!(counts, [Some(1), Some(2)]);
    for (name, left) in [("a", 2), ("driver", 1), ("b", 0)] {
        starts(scene, name).await;
        end(scene, name, "Succeeded").await;
        is_charged(scene, left).await;
    }
    crew.is("Finished=True/Succeeded").await;
    pod(scene, "a").has(FINALIZERS, Value::Null).await;
    crate::was_never_told(scene, "WorkloadNameConflict").await;
}

async fn a_failed_member_is_replaced_and_a_surplus_one_deleted(scene: &mut Scene) {
    running_group(scene).await;
    let crew = scene.object("Workload", "crew");
    scene.create([member("surplus", 2)]).await;
    pod(scene, "surplus").is_gone().await;

    end(scene, "a", "Failed").await;
    crew.is(&format!("{WAITING}=True/PodsFailed")).await;
    scene.create([member("spare", 2)]).await;
    starts(scene, "spare").await;
    crew.is(&format!("{WAITING}=False")).await;
    crew.has("/metadata/ownerReferences/2/name", "spare").await;
    pod(scene, "a").has(FINALIZERS, Value::Null).await;
    is_charged(scene, 2).await;
}

async fn an_evicted_group_waits_for_new_pods(scene: &mut Scene) {
    running_group(scene).await;
    scene.create([priority_class("urgent", 9), job("high", "team", 2).labelled(PRIORITY, "urgent")]).await;
    scene.job("high").runs().await;
    scene.object("Workload", "crew").is(&format!("{WAITING}=True/Preempted")).await;
    scene.job("high").completes().await;
    is_charged(scene, 0).await;

    scene.create([member("c", 2), member("d", 2)]).await;
    starts(scene, "d").await;
    pod(scene, "a").is_gone().await;
}

async fn pods_that_disagree_wait_and_a_new_manager_starts_them_once_they_agree(scene: &mut Scene) {
    scene.queue(team(2)).await;
    scene.create([member("a", 2), member("b", 3)]).await;
    stays_gated(scene, "a").await;
    scene.kill_manager().await;
    scene.start_manager().await;
    pod(scene, "b")
        .patch(json!({"metadata": {"annotations": {"kueue.x-k8s.io/pod-group-total-count": "2"}}}))
        .await;
    starts(scene, "a").await;
}

async fn a_later_group_can_reuse_the_name(scene: &mut Scene) {
    running_group(scene).await;
    for name in ["a", "b"] {
        end(scene, name, "Succeeded").await;
    }
    scene.object("Workload", "crew").is("Finished=True").await;
    scene.create([member("c", 1)]).await;
    stays_gated(scene, "c").await;
    for name in ["a", "b"] {
        pod(scene, name).delete().await;
        pod(scene, name).is_gone().await;
    }
    assert_eq!(starts(scene, "c").await["metadata"]["finalizers"], json!(["kueue.x-k8s.io/managed"]));
}

pub(crate) fn container(name: &str, resources: Value) -> Value {
    json!({"name": name, "image": "busybox:1", "resources": resources})
}

fn worker(name: &str, requests: Value) -> Value {
    let containers = [container("main", json!({"requests": requests}))];
    member(name, 2)
        .annotated("kueue.x-k8s.io/role-hash", "worker")
        .with_spec(json!({"containers": containers}))
}

/// Waits for an event about the pod with these words.
pub(crate) async fn is_told(scene: &Scene, name: &str, words: &str) {
    let tells = |event: &Value| {
        event["involvedObject"]["name"] == name
            && event["message"].as_str().is_some_and(|it| it.contains(words))
    };
    let mut events = Vec::new();
    for _ in 0..200 {
        events = scene.api.list(&reference("v1", "Event", "default", "")).await.unwrap();
        if events.iter().any(tells) {
            return;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    panic!("{name} is not told {words:?}: {:?}", events.iter().map(|it| &it["message"]).collect::<Vec<_>>());
}

async fn a_role_is_charged_for_its_largest_pod(scene: &mut Scene) {
    scene.queue(team(6)).await;
    scene.create([worker("a", json!({"cpu": "100m"})), worker("b", json!({"cpu": "3"}))]).await;
    starts(scene, "a").await;
    starts(scene, "b").await;
    is_charged(scene, 6).await;
}

async fn a_role_whose_pods_do_not_cover_each_other_gets_no_workload(scene: &mut Scene) {
    scene.queue(team(6)).await;
    scene.create([worker("a", json!({"cpu": "2"})), worker("b", json!({"cpu": "1", "memory": "1Gi"}))]).await;
    is_told(scene, "a", "neither covers the other: the second asks for 2 of cpu instead of 1").await;
    assert!(scene.object("Workload", "crew").now().await.is_null());
}

async fn a_member_that_is_larger_than_its_pod_set_stays_gated(scene: &mut Scene) {
    scene.queue(team(2)).await;
    let early = |name, cpu| {
        worker(name, json!({"cpu": cpu})).annotated("kueue.x-k8s.io/pod-group-fast-admission", "true")
    };
    scene.create([early("a", "1")]).await;
    starts(scene, "a").await;
    let sidecar = container("side", json!({"limits": {"cpu": "1"}})).with(json!({"restartPolicy": "Always"}));
    scene.create([early("b", "64"), early("c", "1").with_spec(json!({"initContainers": [sidecar]}))]).await;
    is_told(scene, "b", "larger than its pod set worker: it asks for 64 of cpu instead of 1").await;
    is_told(scene, "c", "2 of cpu instead of 1").await;

    scene.create([early("d", "500m")]).await;
    starts(scene, "d").await;
    stays_gated(scene, "b").await;
    stays_gated(scene, "c").await;
    is_charged(scene, 2).await;
}

async fn an_evicted_serving_member_frees_its_name_once_it_has_ended(scene: &mut Scene) {
    let members =
        || ["a", "b"].map(|name| member(name, 2).annotated("kueue.x-k8s.io/pod-group-serving", "true"));
    let queue = scene.object("ClusterQueue", "team");
    scene.queue(team(2)).await;
    scene.create(members()).await;
    starts(scene, "a").await;
    starts(scene, "b").await;
    queue.patch(json!({"spec": {"stopPolicy": "HoldAndDrain"}})).await;
    pod(scene, "a").is_gone().await;
    pod(scene, "b").is_gone().await;
    is_charged(scene, 0).await;

    queue.patch(json!({"spec": {"stopPolicy": "None"}})).await;
    scene.create(members()).await;
    starts(scene, "a").await;
    starts(scene, "b").await;
    is_charged(scene, 2).await;
}

async fn a_serving_pods_replacement_outlives_a_workload_that_is_being_deleted(scene: &mut Scene) {
    let only = || member("a", 1).annotated("kueue.x-k8s.io/pod-group-serving", "true");
    let crew = scene.object("Workload", "crew");
    scene.queue(team(1)).await;
    scene.create([only()]).await;
    starts(scene, "a").await;
    let finalizers = ["kueue.x-k8s.io/resource-in-use", "example.com/keep"];
    crew.patch(json!({"metadata": {"finalizers": finalizers}})).await;
    crew.delete().await;
    pod(scene, "a").is_gone().await;

    scene.create([only()]).await;
    stays_gated(scene, "a").await;
    crew.patch(json!({"metadata": {"finalizers": null}})).await;
    starts(scene, "a").await;
}

/// Events aside, from its first pod until it is admitted and at rest.
async fn writes_to_start_a_group_of(size: usize) -> usize {
    let scene = Scene::in_sandbox(queueing_pods()).await;
    scene.queue(team(size.try_into().unwrap())).await;
    let changes = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&changes);
    scene.embedded().unwrap().0.sandbox().observe(move |change| {
        let counts = *change.resource == *"pods" || change.resource.starts_with("workloads");
        counter.fetch_add(counts.into(), Ordering::Relaxed);
    });
    scene.create((0..size).map(|index| member(&format!("pod-{index}"), size))).await;
    scene.object("Workload", "crew").is("Admitted=True").await;
    tokio::time::sleep(Duration::from_secs(300)).await;
    assert!(!scene.api.list(&bare_pod("")).await.unwrap().iter().any(is_gated));
    changes.load(Ordering::Relaxed) - size
}

#[tokio::test(start_paused = true)]
async fn a_group_costs_one_write_for_each_pod_and_two_for_its_workload() {
    assert_eq!(writes_to_start_a_group_of(10).await, 12);
    assert_eq!(writes_to_start_a_group_of(100).await, 102);
}

#[tokio::test(start_paused = true)]
#[ignore = "slow without optimisation"]
async fn so_does_a_group_of_a_thousand() {
    assert_eq!(writes_to_start_a_group_of(1000).await, 1002);
}

async fn a_fast_group_whose_pods_have_all_ended_gets_no_new_workload(scene: &mut Scene) {
    scene.queue(team(2)).await;
    let fast = |name| member(name, 2).annotated("kueue.x-k8s.io/pod-group-fast-admission", "true");
    scene.create([fast("a"), fast("b")]).await;
    for name in ["a", "b"] {
        starts(scene, name).await;
        end(scene, name, "Succeeded").await;
    }
    let workload = scene.object("Workload", "crew");
    workload.is("Finished=True").await;
    workload.delete().await;
    workload.is_gone().await;
    pod(scene, "b").delete().await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    workload.is_gone().await;
}

fn measuring_stages() -> Value {
    let label = json!({"name": "stage", "sourceKind": "Workload", "sourceAnnotationKey": "stage", "trackedValues": ["tune"]});
    queueing_pods()
        .with(json!({"featureGates": {"CustomMetricLabels": true}, "metrics": {"customLabels": [label]}}))
}

async fn a_group_must_agree_on_the_annotations_that_metrics_read(scene: &mut Scene) {
    scene.queue(team(2)).await;
    scene
        .create([member("a", 2).annotated("stage", "tune"), member("b", 2).annotated("stage", "test")])
        .await;
    is_told(scene, "a", "Pod b differs from others of its group in stage").await;
    pod(scene, "a").patch(json!({"metadata": {"annotations": {"stage": null}}})).await;
    scene.object("Workload", "crew").has("/metadata/annotations/stage", "test").await;
}

async fn without_its_gate_the_workload_of_a_preempted_pod_counts_as_requeued(scene: &mut Scene) {
    scene.queue(preempting(team(1))).await;
    scene.create([priority_class("urgent", 9), single("low")]).await;
    starts(scene, "low").await;
    scene.create([single("high").labelled(PRIORITY, "urgent")]).await;
    scene.workload("low").is("Requeued=True/Preempted").await;
    starts(scene, "high").await;
}
