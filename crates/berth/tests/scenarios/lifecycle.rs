//! Deactivation, and what happens by the mere passing of time.

use berth_testbed::fixtures::{With, job, workload};
use berth_testbed::{Scene, reference};
use serde_json::{Value, json};

use crate::{full_queue, run, see_evicted, team};

crate::scenarios![
    a_deactivated_job_stops_until_it_is_reactivated,
    a_job_past_its_time_is_deactivated,
    a_gated_job_waits_for_its_gate,
    a_repeated_event_becomes_a_series,
    a_backoff_that_another_controller_set_is_cleared_when_it_ends,
    pods_that_never_get_ready_back_off_and_give_up with impatient(),
    pods_that_do_not_recover_are_evicted with impatient(),
    retention_removes_what_has_ended with json!({"objectRetentionPolicies": {"workloads": {
        "afterFinished": "1s", "afterDeactivatedByKueue": "1s",
    }}}),
];

pub(crate) const TIME_LIMIT: &str = "kueue.x-k8s.io/max-exec-time-seconds";

fn impatient() -> Value {
    let strategy = json!({"backoffLimitCount": 1, "backoffBaseSeconds": 2});
    json!({"waitForPodsReady": {"timeout": "3s", "recoveryTimeout": "1s", "requeuingStrategy": strategy}})
}

async fn reactivate(scene: &Scene) {
    scene.workload("train").patch(json!({"spec": {"active": true}})).await;
    scene.workload("train").is("Requeued=True/Reactivated").await;
    scene.job("train").runs().await;
}

async fn a_deactivated_job_stops_until_it_is_reactivated(scene: &mut Scene) {
    full_queue(scene).await;
    scene.workload("train").patch(json!({"spec": {"active": false}})).await;
    see_evicted(scene, "train", "Deactivated").await;
    let queue = scene.object("ClusterQueue", "team").has("/status/reservingWorkloads", 0).await;
    assert_eq!(queue["status"]["pendingWorkloads"], 0);
    reactivate(scene).await;
}

async fn a_job_past_its_time_is_deactivated(scene: &mut Scene) {
    scene.queue(team(2)).await;
    run(scene, job("train", "team", 2).labelled(TIME_LIMIT, "3")).await;
    see_evicted(scene, "train", "DeactivatedDueToMaximumExecutionTimeExceeded").await;
    scene.workload("train").has("/spec/active", false).await;
    reactivate(scene).await;
}

async fn a_gated_job_waits_for_its_gate(scene: &mut Scene) {
    const GATE: &str = "kueue.x-k8s.io/admission-gated-by";
    scene.queue(team(2)).await;
    scene.create([job("train", "team", 2).annotated(GATE, "example.com/budget")]).await;
    scene.workload("train").is("QuotaReserved=False/AdmissionGated").await;
    scene.job("train").patch(json!({"metadata": {"annotations": {GATE: null}}})).await;
    scene.job("train").runs().await;
}

async fn pods_that_never_get_ready_back_off_and_give_up(scene: &mut Scene) {
    scene.queue(team(2)).await;
    scene.create([job("train", "team", 2)]).await;
    let workload = scene.workload("train");
    workload.is("Evicted=True/PodsReadyTimeout").await;
    workload.has("/status/requeueState/count", 1).await;
    workload.is("Requeued=True/BackoffFinished").await;
    see_evicted(scene, "train", "DeactivatedDueToRequeuingLimitExceeded").await;
    workload.has("/status/requeueState", Value::Null).await;
    reactivate(scene).await;
}

async fn pods_that_do_not_recover_are_evicted(scene: &mut Scene) {
    full_queue(scene).await;
    scene.workload("train").is("PodsReady=True").await;
    scene.job("train").patch_status(json!({"ready": 1})).await;
    let cause = "/status/schedulingStats/evictions/0/underlyingCause";
    scene.workload("train").has(cause, "WaitForRecovery").await;
    see_evicted(scene, "train", "PodsReadyTimeout").await;
}

async fn retention_removes_what_has_ended(scene: &mut Scene) {
    full_queue(scene).await;
    scene.job("train").completes().await;
    scene.workload("train").is_gone().await;

    scene.create([job("endless", "team", 2).labelled(TIME_LIMIT, "1")]).await;
    scene.job("endless").is_gone().await;
    scene.job("train").exists().await;
    assert_eq!(scene.workload("train").now().await, Value::Null);
}

async fn a_backoff_that_another_controller_set_is_cleared_when_it_ends(scene: &mut Scene) {
    scene.create([workload("own", "team", 1)]).await;
    let own = scene.object("Workload", "own");
    let created: jiff::Timestamp =
        own.exists().await["metadata"]["creationTimestamp"].as_str().unwrap().parse().unwrap();
    let due = created + jiff::SignedDuration::from_secs(3);
    own.patch_status(json!({"requeueState": {"count": 1, "requeueAt": due}})).await;
    scene.queue(team(1)).await;
    own.is("Admitted=True").await;
    own.has("/status/requeueState", json!({"count": 1})).await;
}

async fn a_repeated_event_becomes_a_series(scene: &mut Scene) {
    full_queue(scene).await;
    for _ in 0..2 {
        scene.workload("train").patch(json!({"spec": {"active": false}})).await;
        see_evicted(scene, "train", "Deactivated").await;
        reactivate(scene).await;
    }
    let uid = scene.job("train").now().await["metadata"]["uid"].clone();
    let starts = async || {
        let events = scene.api.list(&reference("events.k8s.io/v1", "Event", "default", "")).await.unwrap();
        events
            .into_iter()
            .filter(|it| it["regarding"]["uid"] == uid && it["reason"] == "Started")
            .collect::<Vec<_>>()
    };
    // Events wait for a lull in the other writes.
    for _ in 0..300 {
        if starts().await.iter().any(|it| it["series"]["count"] == 3) {
            break;
        }
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    let counts: Vec<_> = starts().await.iter().map(|it| it["series"]["count"].clone()).collect();
    assert_eq!(counts, [3]);
}
