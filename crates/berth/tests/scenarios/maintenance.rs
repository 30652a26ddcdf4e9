//! Windows of maintenance. A scenario plays the Job controller and the kubelet.

use std::time::Duration;

use berth_testbed::Scene;
use berth_testbed::fixtures::{With, job};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::pods::{end, pod};
use crate::topology::{ONLY_HOST, add_node, add_pod, host_of, node, site};
use crate::{is_told, leave_waiting, run, see_evicted};

crate::scenarios![
    only_a_job_that_ends_before_a_window_is_placed_there,
    a_job_gets_notice_in_time_and_is_moved_even_across_a_kill,
    a_job_without_other_room_is_queued_again_and_starts_when_the_window_ends,
    a_window_that_cannot_be_read_is_reported,
    a_mover_whose_new_node_is_cordoned_goes_to_another,
    a_mover_whose_new_node_is_in_maintenance_too_is_queued_again,
];

const WINDOW: &str = "berth/maintenance";

/// Returns the cluster's time, which in the sandbox is not this machine's.
async fn now(scene: &Scene) -> Timestamp {
    let probe = scene.api.with("dryRun", "All").create(&job("probe", "team", 1)).await.unwrap();
    probe["metadata"]["creationTimestamp"].as_str().unwrap().parse().unwrap()
}

/// The window begins and ends so many seconds from now. Returns its start.
async fn set_window(scene: &Scene, host: &str, from: i64, until: i64) -> Timestamp {
    let now = now(scene).await;
    let [from, until] = [from, until].map(|seconds| now + SignedDuration::from_secs(seconds));
    node(scene, host).patch(json!({}).annotated(WINDOW, &format!("from: {from}, until: {until}"))).await;
    // Nodes and Jobs reach the manager by different watches.
    tokio::time::sleep(Duration::from_millis(500)).await;
    from
}

fn quick_to_stop(name: &str) -> Value {
    job(name, "team", 1).with_spec(json!({"template": {"spec": {"terminationGracePeriodSeconds": 1}}}))
}

async fn only_a_job_that_ends_before_a_window_is_placed_there(scene: &mut Scene) {
    site(scene, &[("r1", "a", 4)]).await;
    set_window(scene, "a", 3600, 7200).await;
    let limited =
        |name, seconds| job(name, "team", 1).labelled("kueue.x-k8s.io/max-exec-time-seconds", seconds);
    leave_waiting(scene, job("endless", "team", 1)).await;
    // Its grace period of 30 seconds would reach into the window.
    leave_waiting(scene, limited("long", "3580")).await;
    run(scene, limited("short", "3000")).await;
    scene.job("long").has("/spec/suspend", true).await;

    node(scene, "a").patch(json!({"metadata": {"annotations": {WINDOW: null}}})).await;
    scene.job("endless").runs().await;
    scene.job("long").runs().await;
}

async fn a_job_gets_notice_in_time_and_is_moved_even_across_a_kill(scene: &mut Scene) {
    site(scene, &[("r1", "a", 1)]).await;
    scene.object("ClusterQueue", "team").patch(json!({}).annotated("berth/preemption-notice", "3s")).await;
    add_pod(scene, &run(scene, quick_to_stop("train")).await, "before", 0).await;
    assert_eq!(host_of(scene, "before").await, "a");
    add_node(scene, "r1", "b", 1).await;
    let from = set_window(scene, "a", 8, 3600).await;

    let moving = scene.workload("train").is("berth/Moving=True/NodeMaintenance").await;
    let since: Timestamp = moving["lastTransitionTime"].as_str().unwrap().parse().unwrap();
    assert!(since >= from - SignedDuration::from_secs(4) && since < from, "{since} for {from}");
    let stop_at = (since + SignedDuration::from_secs(3)).to_string();
    pod(scene, "before").has("/metadata/annotations/berth~1stop-at", stop_at).await;
    scene.kill_manager().await;
    scene.start_manager().await;
    leave_waiting(scene, job("latecomer", "team", 1)).await;
    scene.job("train").stops().await;
    end(scene, "before", "Failed").await;
    scene.workload("train").has(ONLY_HOST, "b").await;
    scene.job("train").runs().await;
    assert_eq!(scene.workload("train").now().await["status"]["schedulingStats"], json!(null));
}

async fn a_job_without_other_room_is_queued_again_and_starts_when_the_window_ends(scene: &mut Scene) {
    site(scene, &[("r1", "a", 1)]).await;
    run(scene, quick_to_stop("train")).await;
    let from = set_window(scene, "a", 2, 7).await;
    see_evicted(scene, "train", "NodeMaintenance").await;
    let admitted = scene.workload("train").is("Admitted=True").await;
    let since: Timestamp = admitted["lastTransitionTime"].as_str().unwrap().parse().unwrap();
    assert!(since >= from + SignedDuration::from_secs(5), "{since} for {from}");
}

async fn a_window_that_cannot_be_read_is_reported(scene: &mut Scene) {
    site(scene, &[("r1", "a", 1)]).await;
    node(scene, "a").patch(json!({}).annotated(WINDOW, "tomorrow")).await;
    let message = is_told(scene, "InvalidAnnotation").await;
    assert!(message.contains("[berth/maintenance]") && message.contains("the accepted form is"), "{message}");
    run(scene, job("train", "team", 1)).await;
}

/// The job `train` is on its way from `a` to `b`, and its pod has yet to end.
async fn begin_move(scene: &Scene) {
    site(scene, &[("r1", "a", 1)]).await;
    add_pod(scene, &run(scene, quick_to_stop("train")).await, "before", 0).await;
    assert_eq!(host_of(scene, "before").await, "a");
    add_node(scene, "r1", "b", 1).await;
    set_window(scene, "a", 0, 3600).await;
    scene.workload("train").is("berth/Moving=True/NodeMaintenance").await;
    scene.job("train").stops().await;
}

async fn a_mover_whose_new_node_is_cordoned_goes_to_another(scene: &mut Scene) {
    begin_move(scene).await;
    add_node(scene, "r1", "c", 1).await;
    node(scene, "b").patch(json!({"spec": {"unschedulable": true}})).await;
    tokio::time::sleep(Duration::from_millis(500)).await;
    end(scene, "before", "Failed").await;
    scene.workload("train").is("berth/Moving=False/Moved").await;
    let moved = scene.workload("train").now().await;
    assert_eq!(
        (moved.pointer(ONLY_HOST), &moved["status"]["schedulingStats"]),
        (Some(&json!("c")), &Value::Null)
    );
}

async fn a_mover_whose_new_node_is_in_maintenance_too_is_queued_again(scene: &mut Scene) {
    begin_move(scene).await;
    set_window(scene, "b", 0, 3600).await;
    end(scene, "before", "Failed").await;
    scene.workload("train").has("/status/schedulingStats/evictions/0/reason", "NodeFailures").await;
    scene.workload("train").is("QuotaReserved=False").await;
}
