//! Elastic Jobs. A scenario plays the Job controller.

use berth_testbed::Scene;
use berth_testbed::fixtures::{With, job, named, priority_class, quotas, workload};
use serde_json::{Value, json};

use crate::pods::{bare_pod, end, is_charged, pod, starts, stays_gated};
use crate::topology::{ONLY_HOST, add_node, add_topology, host_of};
use crate::{PRIORITY, preempting, run, team};

crate::scenarios![
    growing_is_charged_once_and_opens_no_gate_early,
    shrinking_frees_quota_once_the_pods_are_gone,
    a_slice_that_is_no_longer_wanted_is_withdrawn,
    an_evicted_job_stops_gets_its_templates_back_and_returns_at_its_latest_size,
    a_waiting_slice_shrinks_past_its_reclaimed_pods,
    a_new_chain_writes_its_name_over_that_of_the_last,
    a_running_slice_shrinks_past_its_reclaimed_pods_at_a_steady_charge,
    only_slices_that_follow_the_label_change_priority,
    a_workload_without_an_owner_replaces_another_and_shrinks_in_place,
    two_replacements_do_not_share_one_workloads_quota,
    a_workload_without_an_owner_cannot_take_a_jobs_quota,
    under_a_topology_running_pods_keep_their_hosts_and_shrinking_frees_the_others,
];

pub(crate) fn elastic(pods: i64) -> Value {
    job("train", "team", pods)
        .annotated("kueue.x-k8s.io/elastic-job", "true")
        .with_spec(json!({"completions": 100}))
}

/// Returns the slice for that size.
pub(crate) async fn resize(scene: &Scene, pods: i64) -> String {
    scene.job("train").patch(json!({"spec": {"parallelism": pods}})).await;
    slice_of(scene, pods).await
}

pub(crate) async fn slice_of(scene: &Scene, pods: i64) -> String {
    for _ in 0..300 {
        let slices = scene.api.list(&named("Workload", "")).await.unwrap();
        let is_it = |it: &&Value| {
            it["spec"]["podSets"][0]["count"] == pods
                && it["metadata"]["ownerReferences"][0]["name"] == "train"
        };
        if let Some(slice) = slices.iter().find(is_it) {
            return slice["metadata"]["name"].as_str().unwrap().to_owned();
        }
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    panic!("there is no slice of {pods} pods");
}

pub(crate) async fn spawn(scene: &Scene, names: &[&str]) {
    let template = scene.job("train").now().await["spec"]["template"].clone();
    scene.create(names.iter().map(|name| bare_pod(name).with(template.clone()))).await;
}

async fn growing_is_charged_once_and_opens_no_gate_early(scene: &mut Scene) {
    scene.queue(team(2)).await;
    run(scene, elastic(1)).await;
    let first = slice_of(scene, 1).await;
    let second = resize(scene, 3).await;
    scene.object("Workload", &second).is("QuotaReserved=False/Pending").await;
    spawn(scene, &["a", "b", "c"]).await;
    starts(scene, "a").await;
    stays_gated(scene, "b").await;
    end(scene, "a", "Succeeded").await;
    starts(scene, "b").await;
    stays_gated(scene, "c").await;

    scene
        .object("ClusterQueue", "team")
        .patch(json!({"spec": {"resourceGroups": quotas(&[("plain", 3)])}}))
        .await;
    starts(scene, "c").await;
    scene.object("Workload", &first).is("Finished=True/WorkloadSliceReplaced").await;
    is_charged(scene, 3).await;
    scene.job("train").has("/spec/suspend", false).await;
}

async fn shrinking_frees_quota_once_the_pods_are_gone(scene: &mut Scene) {
    scene.queue(team(2)).await;
    run(scene, elastic(2)).await;
    spawn(scene, &["a", "b"]).await;
    starts(scene, "b").await;
    scene.job("train").patch(json!({"spec": {"parallelism": 1}})).await;
    crate::leave_waiting(scene, job("next", "team", 1)).await;
    pod(scene, "b").delete().await;
    scene.job("next").runs().await;
    scene.workload("train").has("/spec/podSets/0/count", 1).await;
}

async fn a_slice_that_is_no_longer_wanted_is_withdrawn(scene: &mut Scene) {
    scene.queue(team(2)).await;
    run(scene, elastic(2)).await;
    let waiting = resize(scene, 5).await;
    assert_eq!(resize(scene, 4).await, waiting);
    let first = resize(scene, 2).await;
    scene.object("Workload", &waiting).is("Finished=True/OutOfSync").await;
    scene.object("Workload", &first).is("Admitted=True").await;
}

async fn an_evicted_job_stops_gets_its_templates_back_and_returns_at_its_latest_size(scene: &mut Scene) {
    scene.queue(preempting(team(3))).await;
    run(scene, elastic(1)).await;
    let second = resize(scene, 2).await;
    scene.object("Workload", &second).is("Admitted=True").await;
    resize(scene, 4).await;
    scene.create([priority_class("urgent", 9), job("high", "team", 3).labelled(PRIORITY, "urgent")]).await;
    scene.job("train").stops().await;
    scene.job("high").runs().await;
    scene.job("train").has("/spec/template/spec/nodeSelector", Value::Null).await;

    scene.job("train").patch(json!({"spec": {"parallelism": 3}})).await;
    scene.job("high").completes().await;
    scene.job("train").runs().await;
    scene.object("Workload", &second).has("/status/admission/podSetAssignments/0/count", 3).await;
}

async fn a_waiting_slice_shrinks_past_its_reclaimed_pods(scene: &mut Scene) {
    scene.queue(team(0)).await;
    crate::leave_waiting(scene, elastic(4).with_spec(json!({"completions": 4}))).await;
    scene.job("train").patch_status(json!({"succeeded": 2})).await;
    scene.workload("train").has("/status/reclaimablePods/0/count", 2).await;
    resize(scene, 2).await;
    let shrunk = scene.workload("train").has("/spec/podSets/0/count", 2).await;
    assert_eq!(shrunk["status"].get("reclaimablePods"), None);
}

async fn only_slices_that_follow_the_label_change_priority(scene: &mut Scene) {
    scene.queue(team(1)).await;
    scene.create([priority_class("urgent", 9)]).await;
    run(scene, elastic(1)).await;
    let (running, waiting) = (slice_of(scene, 1).await, resize(scene, 2).await);
    scene.object("Workload", &running).patch(json!({"spec": {"priority": 500}})).await;
    let class = json!({"group": "kueue.x-k8s.io", "kind": "WorkloadPriorityClass", "name": "urgent"});
    scene
        .object("Workload", &waiting)
        .patch(json!({"spec": {"priority": 9, "priorityClassRef": class}}))
        .await;
    assert_eq!(resize(scene, 3).await, waiting);
    let untouched = scene.object("Workload", &running).has("/spec/priority", 500).await;
    assert_eq!(untouched["spec"]["priorityClassRef"], Value::Null);
}

async fn under_a_topology_running_pods_keep_their_hosts_and_shrinking_frees_the_others(scene: &mut Scene) {
    add_node(scene, "r1", "a", 1).await;
    add_node(scene, "r1", "c", 2).await;
    add_topology(scene).await;
    scene.queue(team(100)).await;
    run(scene, elastic(1)).await;
    spawn(scene, &["old"]).await;
    assert_eq!(host_of(scene, "old").await, "a");
    let grown = resize(scene, 2).await;
    spawn(scene, &["new"]).await;
    assert_eq!(host_of(scene, "new").await, "c");

    end(scene, "old", "Succeeded").await;
    scene.job("train").patch(json!({"spec": {"parallelism": 1}})).await;
    scene.object("Workload", &grown).has(ONLY_HOST, "c").await;
    run(scene, job("next", "team", 2)).await;
    let too_large = resize(scene, 3).await;
    scene.object("Workload", &too_large).is("QuotaReserved=False/Pending").await;
}

fn replacing(earlier: &str, name: &str, pods: i64) -> Value {
    workload(name, "team", pods)
        .annotated("kueue.x-k8s.io/workload-slice-replacement-for", &format!("default/{earlier}"))
}

async fn a_workload_without_an_owner_replaces_another_and_shrinks_in_place(scene: &mut Scene) {
    scene.queue(team(3)).await;
    scene.create([workload("small", "team", 2)]).await;
    scene.object("Workload", "small").is("Admitted=True").await;
    scene.create([replacing("small", "large", 3)]).await;
    scene.object("Workload", "small").is("Finished=True/WorkloadSliceReplaced").await;
    let large = scene.object("Workload", "large");
    large.is("Admitted=True").await;
    is_charged(scene, 3).await;

    let shrink = json!([{"op": "replace", "path": "/spec/podSets/0/count", "value": 1}]);
    scene.api.patch(&large.now().await, berth_testbed::Patch::Json(shrink)).await.unwrap();
    is_charged(scene, 1).await;
}

async fn two_replacements_do_not_share_one_workloads_quota(scene: &mut Scene) {
    scene.queue(team(2)).await;
    scene.create([workload("small", "team", 2)]).await;
    scene.object("Workload", "small").is("Admitted=True").await;
    scene.create([replacing("small", "left", 3), replacing("small", "right", 3)]).await;
    scene.object("Workload", "right").is("QuotaReserved=False/Pending").await;
    scene.object("ClusterQueue", "team").patch(team(4)).await;
    run(scene, job("probe", "team", 1)).await;
    is_charged(scene, 3).await;

    scene.object("Workload", "left").delete().await;
    scene.object("Workload", "right").is("Admitted=True").await;
    is_charged(scene, 4).await;
}

async fn a_workload_without_an_owner_cannot_take_a_jobs_quota(scene: &mut Scene) {
    scene.queue(team(3)).await;
    run(scene, elastic(2)).await;
    let running = slice_of(scene, 2).await;
    scene.create([replacing(&running, "other", 3)]).await;
    scene.object("Workload", "other").is("QuotaReserved=False/Pending").await;
    scene.object("ClusterQueue", "team").patch(team(5)).await;
    is_charged(scene, 5).await;
}

async fn a_running_slice_shrinks_past_its_reclaimed_pods_at_a_steady_charge(scene: &mut Scene) {
    scene.queue(team(8)).await;
    run(scene, elastic(8).with_spec(json!({"completions": 8}))).await;
    scene.job("train").patch_status(json!({"succeeded": 6})).await;
    is_charged(scene, 2).await;
    crate::leave_waiting(scene, job("large", "team", 7)).await;
    let slice = scene.object("Workload", &resize(scene, 4).await);
    slice.has("/status/reclaimablePods/0/count", 2).await;
    slice.has("/metadata/annotations/berth-needed-pods", Value::Null).await;
    run(scene, job("small", "team", 6)).await;
    is_charged(scene, 8).await;
    scene.workload("large").has("/status/admission", Value::Null).await;
}

async fn a_new_chain_writes_its_name_over_that_of_the_last(scene: &mut Scene) {
    const CHAIN: &str = "kueue.x-k8s.io/workload-slice-name";
    scene.queue(team(2)).await;
    let stale = json!({"template": {"metadata": {"annotations": {CHAIN: "gone"}}}});
    let job = run(scene, elastic(1).with_spec(stale)).await;
    assert_eq!(job["spec"]["template"]["metadata"]["annotations"][CHAIN], slice_of(scene, 1).await);
}
