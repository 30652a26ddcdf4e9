//! Finer rules for pods that are not ready. A scenario plays the scheduler and the kubelet.

use std::time::Duration;

use berth_testbed::Scene;
use berth_testbed::fixtures::{With, job};
use serde_json::{Value, json};

use super::latest;
use crate::pods::{bare_pod, pod, queueing_pods, single, starts};
use crate::team;

crate::scenarios![
    only_a_job_whose_pods_have_no_node_gets_the_shorter_timeout with
        latest(&["WaitForPodsReadyUnscheduledTimeout"]).with(json!({"waitForPodsReady": {"unscheduledTimeout": "4s"}})),
    a_job_has_its_own_timeout_within_the_clusters_limit with latest(&["WorkloadLevelWaitForPodsReady"]),
    a_group_is_ready_without_the_pods_that_it_can_spare with latest(&["WaitForPodsReadyMaxNotReady"]).with(queueing_pods()),
];

async fn only_a_job_whose_pods_have_no_node_gets_the_shorter_timeout(scene: &mut Scene) {
    scene.queue(team(2)).await;
    for (name, node) in [("pulling", json!("a")), ("stuck", Value::Null)] {
        scene.create([job(name, "team", 1)]).await;
        let template = scene.job(name).has("/spec/suspend", false).await["spec"]["template"].take();
        scene.create([bare_pod(name).with(template).with_spec(json!({"nodeName": node}))]).await;
    }
    scene.workload("pulling").is("PodsScheduled=True").await;
    scene.workload("stuck").is("Evicted=True/PodsReadyTimeout").await;
    scene
        .workload("stuck")
        .has("/status/schedulingStats/evictions/0/underlyingCause", "WaitForScheduling")
        .await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    scene.workload("pulling").has("/status/schedulingStats", Value::Null).await;
    crate::pods::end(scene, "pulling", "Failed").await;
}

async fn a_job_has_its_own_timeout_within_the_clusters_limit(scene: &mut Scene) {
    let timeout = |seconds: i64| {
        json!({})
            .annotated("kueue.x-k8s.io/wait-for-pods-ready", &json!({"timeoutSeconds": seconds}).to_string())
    };
    let refusal = scene.api.create(&job("slow", "team", 1).with(timeout(7201))).await.unwrap_err();
    assert!(refusal.to_string().contains("timeoutSeconds must be at most 7200"), "{refusal}");
    scene.create([job("quick", "team", 1).with(timeout(3600))]).await;
    scene.workload("quick").exists().await;
    scene.job("quick").patch(timeout(2)).await;
    let pointer = "/metadata/annotations/kueue.x-k8s.io~1wait-for-pods-ready";
    scene.workload("quick").has(pointer, r#"{"timeoutSeconds":2}"#).await;
    scene.queue(team(2)).await;
    scene.workload("quick").is("Evicted=True/PodsReadyTimeout").await;
}

async fn a_group_is_ready_without_the_pods_that_it_can_spare(scene: &mut Scene) {
    const NAMES: [&str; 3] = ["a", "b", "c"];
    scene.queue(team(3)).await;
    let member = |name| {
        single(name)
            .labelled("kueue.x-k8s.io/pod-group-name", "crew")
            .annotated("kueue.x-k8s.io/pod-group-total-count", "3")
            .annotated("kueue.x-k8s.io/pod-group-max-not-ready-count", "1")
    };
    scene.create(NAMES.map(member)).await;
    let crew = scene.object("Workload", "crew");
    for name in &NAMES[..2] {
        starts(scene, name).await;
        crew.is("PodsReady=False").await;
        pod(scene, name).patch_status(json!({"conditions": [{"type": "Ready", "status": "True"}]})).await;
    }
    crew.is("PodsReady=True").await;
    pod(scene, "c").patch(json!({}).annotated("kueue.x-k8s.io/pod-group-max-not-ready-count", "0")).await;
    crew.is("PodsReady=False/WaitForRecovery").await;
}
