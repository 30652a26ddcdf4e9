//! Deployments and StatefulSets. A scenario plays their controllers.

use berth_testbed::fixtures::{With, pod_template, quotas};
use berth_testbed::{Patch, Scene, Subject, reference};
use serde_json::{Value, json};

use crate::pods::{bare_pod, is_charged, pod, queueing_pods, queueing_pods_without, starts, stays_gated};
use crate::team;

crate::scenarios![
    a_deployments_pods_are_admitted_one_by_one with queueing_pods(),
    a_statefulset_is_admitted_whole_and_rolls_within_its_quota with queueing_pods(),
    a_statefulset_scaled_through_zero_pays_for_its_new_size with queueing_pods(),
    a_terminating_orphan_is_refused_only_if_its_ancestors_are_checked with
        queueing_pods_without("SkipAncestorCheckForDeletedWorkloads"),
];

async fn serve<'a>(scene: &'a Scene, kind: &str, replicas: i64) -> Subject<'a> {
    let labels = json!({"app": "web"});
    let template =
        pod_template().with(json!({"metadata": {"labels": labels}, "spec": {"restartPolicy": "Always"}}));
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
    let server = reference("apps/v1", kind, "default", "web")
        .labelled("kueue.x-k8s.io/queue-name", "team")
        .with_spec(spec);
    scene.create([server.clone()]).await;
    scene.subject(server)
}

async fn spawn(scene: &Scene, server: &Subject<'_>, names: &[&str]) {
    let server = server.now().await;
    let owner = json!({"apiVersion": "apps/v1", "kind": server["kind"], "name": "web",
        "uid": server["metadata"]["uid"], "controller": true});
    let template = server["spec"]["template"].clone().with(json!({"metadata": {"ownerReferences": [owner]}}));
    scene.create(names.iter().map(|name| bare_pod(name).with(template.clone()))).await;
}

async fn remove(scene: &Scene, name: &str) {
    pod(scene, name).delete().await;
    pod(scene, name).is_gone().await;
}

async fn a_deployments_pods_are_admitted_one_by_one(scene: &mut Scene) {
    scene.queue(team(1)).await;
    let deployment = serve(scene, "Deployment", 2).await;
    spawn(scene, &deployment, &["web-a"]).await;
    assert_eq!(starts(scene, "web-a").await["metadata"]["finalizers"], Value::Null);
    spawn(scene, &deployment, &["web-b"]).await;
    stays_gated(scene, "web-b").await;
    remove(scene, "web-a").await;
    starts(scene, "web-b").await;
}

async fn a_statefulset_is_admitted_whole_and_rolls_within_its_quota(scene: &mut Scene) {
    scene.queue(team(1)).await;
    let set = serve(scene, "StatefulSet", 2).await;
    spawn(scene, &set, &["web-0"]).await;
    scene.workload("web").is("QuotaReserved=False/Pending").await;
    set.patch_status(json!({"replicas": 1, "currentRevision": "old", "updateRevision": "new"})).await;
    pod(scene, "web-0").patch(json!({"metadata": {"labels": {"controller-revision-hash": "old"}}})).await;
    stays_gated(scene, "web-0").await;

    scene
        .object("ClusterQueue", "team")
        .patch(json!({"spec": {"resourceGroups": quotas(&[("plain", 2)])}}))
        .await;
    starts(scene, "web-0").await;
    is_charged(scene, 2).await;
    spawn(scene, &set, &["web-1"]).await;
    starts(scene, "web-1").await;
    spawn(scene, &set, &["web-2"]).await;
    stays_gated(scene, "web-2").await;
    remove(scene, "web-2").await;

    remove(scene, "web-0").await;
    spawn(scene, &set, &["web-0"]).await;
    starts(scene, "web-0").await;
    scene.workload("web").has("/status/schedulingStats", Value::Null).await;
}

async fn a_statefulset_scaled_through_zero_pays_for_its_new_size(scene: &mut Scene) {
    scene.queue(team(5)).await;
    let set = serve(scene, "StatefulSet", 1).await;
    spawn(scene, &set, &["web-0"]).await;
    starts(scene, "web-0").await;
    set.patch(json!({"spec": {"replicas": 0}})).await;
    is_charged(scene, 1).await;
    remove(scene, "web-0").await;
    scene.workload("web").is("QuotaReserved=False/OnHold").await;
    set.patch(json!({"spec": {"replicas": 5}})).await;
    is_charged(scene, 5).await;
}

async fn a_terminating_orphan_is_refused_only_if_its_ancestors_are_checked(scene: &mut Scene) {
    let deployment = serve(scene, "Deployment", 0).await;
    let owner =
        json!({"apiVersion": "batch/v1", "kind": "Job", "name": "gone", "uid": "1", "controller": true});
    deployment
        .patch(json!({"metadata": {"ownerReferences": [owner], "finalizers": ["example.com/keep"]}}))
        .await;
    deployment.delete().await;
    let (orphan, release) =
        (deployment.now().await, || Patch::Merge(json!({"metadata": {"finalizers": null}})));
    let refusal = scene.api.patch(&orphan, release()).await.unwrap_err();
    assert!(refusal.message.contains(r#"its owner, Job "gone", does not exist"#), "{refusal}");

    scene.reconfigure(queueing_pods()).await;
    scene.api.patch(&orphan, release()).await.unwrap();
    scene.subject(orphan).is_gone().await;
}
