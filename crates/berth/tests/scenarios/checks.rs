//! Admission checks, whose controller writes the same status under a field manager of its own.

use berth_testbed::Scene;
use berth_testbed::fixtures::{With, admission_check, job, named};
use serde_json::{Value, json};

use crate::{leave_waiting, see_evicted, team};

crate::scenarios![
    a_job_starts_once_its_check_is_ready,
    a_pending_reason_leaves_the_checkers_fields_whole,
    a_retry_frees_the_quota_and_asks_again,
    a_retry_without_quota_holds_the_job_back_for_its_delay,
    a_rejection_deactivates_until_a_user_says_otherwise,
    a_removed_check_no_longer_holds_a_job_back,
    a_job_resized_while_it_waits_for_its_check_gets_a_new_workload,
];

const CHECK: &str = "/status/admissionChecks/0";

pub(crate) async fn checked_queue(scene: &Scene) {
    scene.create([admission_check("scan")]).await;
    scene
        .queue(team(2).with_spec(json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "scan"}]}})))
        .await;
}

/// The Job `train` holds quota and waits for its check.
async fn reserved(scene: &Scene) {
    scene.workload("train").is("QuotaReserved=True").await;
    scene.workload("train").has(&format!("{CHECK}/state"), "Pending").await;
    scene.job("train").has("/spec/suspend", true).await;
}

pub(crate) async fn answer(scene: &Scene, state: &str, more: Value) {
    let workload = scene.workload("train").exists().await;
    let time = &workload["metadata"]["creationTimestamp"];
    let check =
        json!({"name": "scan", "state": state, "message": "by the checker", "lastTransitionTime": time});
    let status = named("Workload", workload["metadata"]["name"].as_str().unwrap())
        .with(json!({"status": {"admissionChecks": [check.with(more)]}}));
    scene.api.manager("checker").status().force().apply(&status).await.unwrap();
}

async fn submit(scene: &Scene) {
    checked_queue(scene).await;
    scene.create([job("train", "team", 2)]).await;
    reserved(scene).await;
}

async fn a_job_starts_once_its_check_is_ready(scene: &mut Scene) {
    submit(scene).await;
    answer(scene, "Ready", json!({"podSetUpdates": [{"name": "main", "nodeSelector": {"pool": "7"}}]})).await;
    let started = scene.job("train").runs().await;
    assert_eq!(started["spec"]["template"]["spec"]["nodeSelector"], json!({"flavor": "plain", "pool": "7"}));

    scene.workload("train").patch(json!({"spec": {"active": false}})).await;
    see_evicted(scene, "train", "Deactivated").await;
    let workload = scene.workload("train").has(&format!("{CHECK}/podSetUpdates"), Value::Null).await;
    assert_eq!(workload["status"]["admissionChecks"][0]["state"], "Pending");
}

async fn a_pending_reason_leaves_the_checkers_fields_whole(scene: &mut Scene) {
    checked_queue(scene).await;
    let first = leave_waiting(scene, job("train", "team", 4)).await;
    answer(scene, "Pending", json!({})).await;
    let check = scene.workload("train").exists().await.pointer(CHECK).unwrap().clone();
    scene.object("ClusterQueue", "team").patch(team(3)).await;
    let retold = |workload: &Value| !workload["status"]["conditions"].to_string().contains(&first);
    let workload = scene.workload("train").until("a new reason", retold).await;
    assert_eq!(workload.pointer(CHECK), Some(&check));
}

async fn a_retry_frees_the_quota_and_asks_again(scene: &mut Scene) {
    submit(scene).await;
    answer(scene, "Retry", json!({"requeueAfterSeconds": 3})).await;
    see_evicted(scene, "train", "AdmissionCheck").await;
    scene.workload("train").has(&format!("{CHECK}/retryCount"), 1).await;
    scene.workload("train").is("Requeued=True/BackoffFinished").await;
    reserved(scene).await;
    answer(scene, "Ready", json!({})).await;
    scene.job("train").runs().await;
}

async fn a_retry_without_quota_holds_the_job_back_for_its_delay(scene: &mut Scene) {
    checked_queue(scene).await;
    leave_waiting(scene, job("train", "team", 4)).await;
    answer(scene, "Retry", json!({"requeueAfterSeconds": 8})).await;
    scene.object("ClusterQueue", "team").patch(team(4)).await;
    let is_told = |it: &Value| it["status"]["conditions"].to_string().contains("has failed admission checks");
    let held = scene.workload("train").until("its reason for waiting", is_told).await;
    assert_eq!(held["status"]["admissionChecks"][0]["message"], "by the checker");
    reserved(scene).await;
    let workload = scene.workload("train").has(&format!("{CHECK}/retryCount"), 1).await;
    assert_eq!(workload["status"].get("schedulingStats"), None);
}

async fn a_rejection_deactivates_until_a_user_says_otherwise(scene: &mut Scene) {
    submit(scene).await;
    answer(scene, "Rejected", json!({})).await;
    scene.workload("train").has("/spec/active", false).await;
    see_evicted(scene, "train", "DeactivatedDueToAdmissionCheck").await;
    scene.workload("train").patch(json!({"spec": {"active": true}})).await;
    reserved(scene).await;
    answer(scene, "Ready", json!({})).await;
    scene.job("train").runs().await;
}

async fn a_removed_check_no_longer_holds_a_job_back(scene: &mut Scene) {
    submit(scene).await;
    answer(scene, "Pending", json!({})).await;
    scene.object("ClusterQueue", "team").patch(json!({"spec": {"admissionChecksStrategy": null}})).await;
    scene.job("train").runs().await;
    scene.workload("train").has(CHECK, Value::Null).await;
}

async fn a_job_resized_while_it_waits_for_its_check_gets_a_new_workload(scene: &mut Scene) {
    checked_queue(scene).await;
    scene.create([job("train", "team", 4).annotated("kueue.x-k8s.io/job-min-parallelism", "1")]).await;
    reserved(scene).await;
    scene.job("train").patch(json!({"spec": {"parallelism": 3}})).await;
    scene.workload("train").has("/spec/podSets/0/count", 3).await;
    reserved(scene).await;
}
