//! Quota and nodes follow the pods that really run.

use std::time::Duration;

use berth_sandbox::StandIns;
use berth_testbed::fixtures::{With, job, priority_class};
use berth_testbed::{Patch, Scene, Subject, reference};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{PRIORITY, leave_waiting, preempting, run, team};

crate::scenarios![
    a_victim_holds_its_quota_until_its_pod_has_ended,
    a_victim_is_stopped_only_when_its_controller_has_reported_the_start,
    orphaned_pods_stay_charged_and_can_be_preempted,
    a_finished_job_holds_its_quota_for_a_pod_that_runs_on,
    a_victims_pod_gets_no_longer_than_its_own_grace_period,
    a_pod_that_orphans_its_workload_stays_charged with crate::pods::queueing_pods(),
    an_elastic_job_that_has_given_quota_back_shrinks_only_when_its_pods_have_ended,
    a_pod_that_never_reports_its_end_is_written_off,
    a_pod_on_a_deleted_node_is_written_off,
    a_resize_past_the_charge_stops_the_job_even_across_a_restart,
    an_injected_sidecar_is_reported_and_stops_nothing,
    a_pod_too_many_is_charged_and_then_stops_the_job,
];

fn pod<'a>(scene: &'a Scene, name: &str) -> Subject<'a> {
    scene.subject(reference("v1", "Pod", "default", name))
}

/// The pod that the started Job's controller would make, running on the node `host`.
fn pod_of(job: &Value, name: &str) -> Value {
    let metadata = &job["metadata"];
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": metadata["name"], "uid": metadata["uid"], "controller": true});
    reference("v1", "Pod", "default", name)
        .with(job["spec"]["template"].clone())
        .with(json!({"metadata": {"ownerReferences": [owner]}, "spec": {"nodeName": "host"}, "status": {"phase": "Running"}}))
}

/// A queue of one core, full with the Job `train` and its pod `p`. Returns the Workload.
async fn train(scene: &Scene) -> Subject<'_> {
    scene.queue(preempting(team(1))).await;
    scene.create([reference("v1", "Node", "", "host"), priority_class("high", 10)]).await;
    let started = run(scene, job("train", "team", 1)).await;
    scene.create([pod_of(&started, "p")]).await;
    scene.object("Workload", scene.workload("train").exists().await["metadata"]["name"].as_str().unwrap())
}

fn urgent() -> Value {
    job("urgent", "team", 1).labelled(PRIORITY, "high")
}

async fn end(scene: &Scene, name: &str) {
    pod(scene, name).patch_status(json!({"phase": "Failed"})).await;
    // It may be gone already.
    let _ = scene
        .api
        .delete_with(&reference("v1", "Pod", "default", name), json!({"gracePeriodSeconds": 0}))
        .await;
}

async fn stays_suspended(scene: &Scene, name: &str) {
    sleep(Duration::from_secs(2)).await;
    assert_eq!(scene.job(name).exists().await["spec"]["suspend"], true);
}

pub(crate) async fn see_event(scene: &Scene, reason: &str, words: &str) {
    let events = reference("events.k8s.io/v1", "Event", "default", "");
    for _ in 0..300 {
        let all = scene.api.list(&events).await.unwrap();
        if all.iter().any(|it| it["reason"] == reason && it["note"].as_str().unwrap().contains(words)) {
            return;
        }
        sleep(Duration::from_millis(100)).await;
    }
    panic!("there is no event {reason} with {words:?}");
}

async fn a_victim_is_stopped_only_when_its_controller_has_reported_the_start(scene: &mut Scene) {
    let suspended = |status| json!([{"type": "Suspended", "status": status}]);
    scene.queue(preempting(team(1))).await;
    scene.create([priority_class("high", 10), job("train", "team", 1)]).await;
    scene.job("train").until("started", |it| it["spec"]["suspend"] == false).await;
    scene.job("train").patch_status(json!({"conditions": suspended("True")})).await;
    scene.create([urgent()]).await;
    stays_suspended(scene, "urgent").await;
    assert_eq!(scene.job("train").now().await["spec"]["suspend"], false);

    scene.job("train").patch_status(json!({"conditions": suspended("False"), "active": 1})).await;
    scene.job("train").until("stopped", |it| it["spec"]["suspend"] == true).await;
    stays_suspended(scene, "urgent").await;
    scene.job("train").patch_status(json!({"active": 0})).await;
    scene.job("urgent").until("started", |it| it["spec"]["suspend"] == false).await;
}

async fn a_victim_holds_its_quota_until_its_pod_has_ended(scene: &mut Scene) {
    train(scene).await;
    scene.create([urgent()]).await;
    scene.job("train").has("/spec/suspend", true).await;
    pod(scene, "p").delete().await;
    scene.job("train").stops().await;
    stays_suspended(scene, "urgent").await;
    end(scene, "p").await;
    scene.job("urgent").runs().await;
}

async fn orphaned_pods_stay_charged_and_can_be_preempted(scene: &mut Scene) {
    let workload = train(scene).await;
    // This is what the garbage collector does when a Job is deleted with the API's default policy.
    for dependent in [&workload, &pod(scene, "p")] {
        dependent.patch(json!({"metadata": {"ownerReferences": null}})).await;
    }
    let gone = json!({"propagationPolicy": "Background"});
    scene.api.delete_with(&job("train", "team", 1), gone).await.unwrap();
    leave_waiting(scene, job("next", "team", 1)).await;
    assert!(pod(scene, "p").exists().await["metadata"]["deletionTimestamp"].is_null());

    scene.create([urgent()]).await;
    pod(scene, "p").has("/metadata/deletionGracePeriodSeconds", 30).await;
    stays_suspended(scene, "urgent").await;
    end(scene, "p").await;
    scene.job("urgent").runs().await;
    workload.is("Finished=True/OwnerNotFound").await;
}

async fn a_finished_job_holds_its_quota_for_a_pod_that_runs_on(scene: &mut Scene) {
    let workload = train(scene).await;
    leave_waiting(scene, job("next", "team", 1)).await;
    scene.job("train").completes().await;
    stays_suspended(scene, "next").await;
    end(scene, "p").await;
    workload.is("Finished=True/Succeeded").await;
    scene.job("next").runs().await;
}

async fn a_victims_pod_gets_no_longer_than_its_own_grace_period(scene: &mut Scene) {
    train(scene).await;
    scene
        .api
        .delete_with(&pod(scene, "p").exists().await, json!({"gracePeriodSeconds": 86400}))
        .await
        .unwrap();
    scene.create([urgent()]).await;
    pod(scene, "p").has("/metadata/deletionGracePeriodSeconds", 30).await;
    end(scene, "p").await;
}

/// Binds the pod once its gates are open, as the scheduler would.
async fn bind(scene: &Scene, name: &str) {
    let started = crate::pods::starts(scene, name).await;
    if let Some((embedded, _)) = scene.embedded() {
        let only_scheduler = StandIns {
            job_controller: false,
            kubelet: false,
            imaginary_node: Some("host"),
            ..StandIns::default()
        };
        let _scheduler = embedded.sandbox().start_stand_ins(only_scheduler);
        pod(scene, name).has("/spec/nodeName", "host").await;
    } else {
        let path = scene.api.subresource("binding").path(&started).await.unwrap();
        let binding = reference("v1", "Binding", "default", name)
            .with(json!({"target": {"kind": "Node", "name": "host"}}));
        scene.api.request("POST", &path, "application/json", binding.to_string()).await.unwrap();
    }
}

async fn a_pod_that_orphans_its_workload_stays_charged(scene: &mut Scene) {
    scene.queue(team(1)).await;
    scene.create([crate::pods::bare_pod("p").labelled("kueue.x-k8s.io/queue-name", "team")]).await;
    bind(scene, "p").await;
    let workload = scene.subject(scene.workload("p").exists().await);
    pod(scene, "p").delete().await;
    workload.patch(json!({"metadata": {"ownerReferences": null}})).await;
    leave_waiting(scene, job("next", "team", 1)).await;
    stays_suspended(scene, "next").await;
    end(scene, "p").await;
    scene.job("next").runs().await;
}

async fn an_elastic_job_that_has_given_quota_back_shrinks_only_when_its_pods_have_ended(scene: &mut Scene) {
    scene.queue(team(3)).await;
    let started = run(scene, job("train", "team", 3).annotated("kueue.x-k8s.io/elastic-job", "true")).await;
    scene.job("train").patch_status(json!({"active": 2, "ready": 2, "succeeded": 1})).await;
    scene.workload("train").has("/status/reclaimablePods/0/count", 1).await;
    for name in ["p", "q"] {
        scene.create([pod_of(&started, name).with_spec(json!({"nodeName": null}))]).await;
        crate::pods::starts(scene, name).await;
    }
    scene.job("train").patch(json!({"spec": {"parallelism": 1}})).await;
    leave_waiting(scene, job("next", "team", 2)).await;
    stays_suspended(scene, "next").await;
    end(scene, "q").await;
    scene.job("next").runs().await;
    end(scene, "p").await;
}

async fn a_pod_that_never_reports_its_end_is_written_off(scene: &mut Scene) {
    train(scene).await;
    scene.create([urgent()]).await;
    scene.job("train").has("/spec/suspend", true).await;
    scene.api.delete_with(&pod(scene, "p").exists().await, json!({"gracePeriodSeconds": 1})).await.unwrap();
    scene.job("train").patch_status(json!({"active": 0, "ready": 0, "terminating": 1})).await;
    stays_suspended(scene, "urgent").await;
    scene.job("urgent").runs().await;
    see_event(scene, "PodWrittenOff", "well past its deletion deadline").await;
    end(scene, "p").await;
}

async fn a_pod_on_a_deleted_node_is_written_off(scene: &mut Scene) {
    let workload = train(scene).await;
    scene.job("train").completes().await;
    leave_waiting(scene, job("next", "team", 1)).await;
    sleep(Duration::from_secs(1)).await;
    scene.subject(reference("v1", "Node", "", "host")).delete().await;
    workload.is("Finished=True/Succeeded").await;
    see_event(scene, "PodWrittenOff", "its node host is gone").await;
    end(scene, "p").await;
}

async fn a_resize_past_the_charge_stops_the_job_even_across_a_restart(scene: &mut Scene) {
    train(scene).await;
    let resize = async |scene: &Scene, cpu: &str| {
        let change =
            json!([{"op": "replace", "path": "/spec/containers/0/resources/requests/cpu", "value": cpu}]);
        scene
            .api
            .subresource("resize")
            .patch(&pod(scene, "p").exists().await, Patch::Json(change))
            .await
            .unwrap();
    };
    resize(scene, "500m").await;
    resize(scene, "1").await;
    sleep(Duration::from_secs(1)).await;
    assert_eq!(scene.job("train").exists().await["spec"]["suspend"], false);

    scene.kill_manager().await;
    resize(scene, "4").await;
    scene.start_manager().await;
    let evicted = scene.workload("train").is("Evicted=True/PodsExceedAdmission").await;
    assert_eq!(evicted["message"], "Pod p was resized to 4 of cpu, and is charged for 1");
    scene.job("train").stops().await;
    end(scene, "p").await;
    scene.job("train").runs().await;
}

async fn an_injected_sidecar_is_reported_and_stops_nothing(scene: &mut Scene) {
    scene.queue(team(1)).await;
    let mut larger = pod_of(&run(scene, job("train", "team", 1)).await, "p");
    let sidecar = json!({"name": "proxy", "image": "proxy:1", "resources": {"requests": {"cpu": "100m"}}});
    larger["spec"]["containers"].as_array_mut().unwrap().push(sidecar);
    scene.create([larger]).await;
    see_event(scene, "PodLargerThanCharge", "Pod p requests 1100m of cpu, and is charged for 1").await;
    if scene.embedded().is_some() {
        let scrape = crate::metrics::scrape(scene).await;
        assert_eq!(scrape.sum("berth_pods_larger_than_charge", r#"cluster_queue="team""#), Some(1.0));
    }
    assert_eq!(scene.job("train").exists().await["spec"]["suspend"], false);
    end(scene, "p").await;
}

async fn a_pod_too_many_is_charged_and_then_stops_the_job(scene: &mut Scene) {
    scene.queue(team(2)).await;
    let started = run(scene, job("train", "team", 1)).await;
    scene.create([pod_of(&started, "p"), pod_of(&started, "q")]).await;
    sleep(Duration::from_secs(1)).await;
    leave_waiting(scene, job("next", "team", 1)).await;
    let evicted = scene.workload("train").is("Evicted=True/PodsExceedAdmission").await;
    assert_eq!(evicted["message"], "Pod set main has 2 pods, and is charged for 1");
    end(scene, "q").await;
    scene.job("next").runs().await;
    end(scene, "p").await;
}
