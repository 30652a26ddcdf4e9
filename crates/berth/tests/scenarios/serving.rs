//! Deployments, StatefulSets and LeaderWorkerSets. A scenario plays their controllers.

use std::sync::Arc;
use std::time::Duration;

use berth_api::KueueVersion;
use berth_embedded::Direct;
use berth_runtime::{BoxError, Client, ResponseBody, Transport};
use berth_testbed::fixtures::{With, named, pod_template, priority_class, quotas};
use berth_testbed::{Patch, Scene, Subject, reference};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use serde_json::{Value, json};

use crate::kinds::{install_kind_of, submit};
use crate::pods::{
    bare_pod, container, is_charged, pod, queueing_pods, queueing_pods_without, starts, stays_gated,
};
use crate::{PRIORITY, preempting, team};

crate::scenarios![
    a_deployments_pods_are_admitted_one_by_one with queueing_pods(),
    a_statefulset_is_admitted_whole_and_rolls_within_its_quota with queueing_pods(),
    a_statefulset_scaled_through_zero_pays_for_its_new_size with queueing_pods(),
    a_statefulsets_pod_that_a_webhook_has_enlarged_starts_all_the_same with queueing_pods(),
    a_statefulset_that_was_enlarged_unseen_is_admitted_anew with queueing_pods(),
    a_running_deployment_can_be_edited_after_a_default_queue_has_come with queueing_pods(),
    a_waiting_statefulsets_new_topology_reaches_its_workload with queueing_pods(),
    a_statefulset_that_is_made_again_takes_over_the_workload_of_its_pods with queueing_pods(),
    a_statefulset_takes_over_a_workload_whose_name_has_no_uid with queueing_pods(),
    a_surge_group_keeps_its_quota_for_as_long_as_it_has_pods with queueing_groups(),
    a_new_priority_makes_no_group_preempt_another with queueing_groups(),
    a_terminating_orphan_is_refused_only_if_its_ancestors_are_checked with
        queueing_pods_without("SkipAncestorCheckForDeletedWorkloads"),
];

pub(crate) async fn serve<'a>(scene: &'a Scene, kind: &str, replicas: i64) -> Subject<'a> {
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

pub(crate) async fn spawn(scene: &Scene, server: &Subject<'_>, names: &[&str]) {
    spawn_with(scene, server, names, json!({})).await;
}

/// `spec` stands for what admission webhooks do to the pods.
async fn spawn_with(scene: &Scene, server: &Subject<'_>, names: &[&str], spec: Value) {
    let server = server.now().await;
    let owner = json!({"apiVersion": "apps/v1", "kind": server["kind"], "name": "web",
        "uid": server["metadata"]["uid"], "controller": true});
    let template = server["spec"]["template"].clone().with(json!({"metadata": {"ownerReferences": [owner]}}));
    scene
        .create(names.iter().map(|name| bare_pod(name).with(template.clone()).with_spec(spec.clone())))
        .await;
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

async fn a_statefulsets_pod_that_a_webhook_has_enlarged_starts_all_the_same(scene: &mut Scene) {
    let asking = |name, cpu| container(name, json!({"requests": {"cpu": cpu}}));
    scene.queue(team(2)).await;
    let set = serve(scene, "StatefulSet", 2).await;
    spawn_with(
        scene,
        &set,
        &["web-0"],
        json!({"containers": [asking("main", "1"), asking("proxy", "100m")]}),
    )
    .await;
    spawn_with(scene, &set, &["web-1"], json!({"containers": [asking("main", "8")]})).await;
    starts(scene, "web-0").await;
    starts(scene, "web-1").await;
    crate::live_pods::see_event(scene, "PodLargerThanCharge", "Pod web-").await;
}

async fn a_statefulset_that_was_enlarged_unseen_is_admitted_anew(scene: &mut Scene) {
    scene.queue(team(2)).await;
    let set = serve(scene, "StatefulSet", 1).await.now().await;
    scene.workload("web").is("Admitted=True").await;
    scene.reconfigure(json!({})).await;
    let larger = json!({"containers": [container("main", json!({"requests": {"cpu": "8"}}))]});
    scene.subject(set.clone()).patch(json!({"spec": {"template": {"spec": larger}}})).await;
    scene.reconfigure(queueing_pods()).await;
    spawn(scene, &scene.subject(set), &["web-0"]).await;
    scene.workload("web").is("QuotaReserved=False/Pending").await;
    stays_gated(scene, "web-0").await;
}

async fn a_running_deployment_can_be_edited_after_a_default_queue_has_come(scene: &mut Scene) {
    let labels = json!({"app": "old"});
    let template =
        pod_template().with(json!({"metadata": {"labels": labels}, "spec": {"restartPolicy": "Always"}}));
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    let old = reference("apps/v1", "Deployment", "default", "old").with_spec(spec);
    scene.create([old.clone().with(json!({"status": {"replicas": 1, "readyReplicas": 1}}))]).await;
    scene.queue(berth_testbed::fixtures::cluster_queue("default", &[("plain", 1)])).await;
    let edited = scene.api.patch(&old, Patch::Merge(json!({}).labelled("own", "label"))).await.unwrap();
    assert_eq!(edited["metadata"]["labels"], json!({"own": "label"}));
}

async fn a_waiting_statefulsets_new_topology_reaches_its_workload(scene: &mut Scene) {
    let asking = |level: Value| {
        let annotations = json!({"kueue.x-k8s.io/podset-required-topology": level});
        json!({"spec": {"template": {"metadata": {"annotations": annotations}}}})
    };
    scene.queue(team(1)).await;
    let set = serve(scene, "StatefulSet", 2).await;
    let first = scene.workload("web").exists().await;
    for level in [json!("example.com/rack"), Value::Null] {
        set.patch(asking(level.clone())).await;
        let now = scene.workload("web").has("/spec/podSets/0/topologyRequest/required", level).await;
        assert_eq!(now["metadata"]["uid"], first["metadata"]["uid"]);
    }
}

async fn a_statefulset_that_is_made_again_takes_over_the_workload_of_its_pods(scene: &mut Scene) {
    scene.queue(team(2)).await;
    let set = serve(scene, "StatefulSet", 2).await;
    spawn(scene, &set, &["web-0", "web-1"]).await;
    let kept = starts(scene, "web-0").await;
    starts(scene, "web-1").await;
    let workload = scene
        .workload("web")
        .until("three owners", |it| it["metadata"]["ownerReferences"][2].is_object())
        .await;

    // So the garbage collector orphans what it owns.
    set.patch(json!({"metadata": {"finalizers": ["example.com/orphan"]}})).await;
    set.delete().await;
    tokio::time::sleep(Duration::from_millis(500)).await;
    let others = &workload["metadata"]["ownerReferences"].as_array().unwrap()[1..];
    let workload = scene.object("Workload", workload["metadata"]["name"].as_str().unwrap());
    workload.patch(json!({"metadata": {"ownerReferences": others}})).await;
    for name in ["web-0", "web-1"] {
        pod(scene, name).patch(json!({"metadata": {"ownerReferences": null}})).await;
    }
    set.patch(json!({"metadata": {"finalizers": null}})).await;
    set.is_gone().await;
    tokio::time::sleep(Duration::from_millis(500)).await;

    let set = serve(scene, "StatefulSet", 2).await;
    remove(scene, "web-1").await;
    spawn(scene, &set, &["web-1"]).await;
    starts(scene, "web-1").await;
    workload.has("/metadata/ownerReferences/2/uid", set.now().await["metadata"]["uid"].clone()).await;
    assert_eq!(scene.api.list(&named("Workload", "")).await.unwrap().len(), 1);
    assert_eq!(pod(scene, "web-0").now().await["metadata"]["uid"], kept["metadata"]["uid"]);
    is_charged(scene, 2).await;
}

const LWS: &str = "leaderworkerset.x-k8s.io/leaderworkerset";

fn queueing_groups() -> Value {
    json!({"integrations": {"frameworks": ["batch/job", LWS]}})
}

/// Each of its groups is one pod of one core.
async fn leader_worker_set(scene: &Scene, replicas: i64, change: Value) -> Subject<'_> {
    let spec =
        json!({"replicas": replicas, "leaderWorkerTemplate": {"size": 1, "workerTemplate": pod_template()}});
    let set = reference("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "default", "llm");
    let set = set.labelled("kueue.x-k8s.io/queue-name", "team").with_spec(spec).with(change);
    install_kind_of(scene, &set).await;
    submit(scene, &set).await.0
}

async fn lead(scene: &Scene, set: &Subject<'_>, group: usize) {
    let leader = bare_pod(&format!("llm-{group}"))
        .with(set.now().await["spec"]["leaderWorkerTemplate"]["workerTemplate"].clone())
        .labelled("leaderworkerset.sigs.k8s.io/name", "llm")
        .labelled("leaderworkerset.sigs.k8s.io/group-index", &group.to_string());
    scene.create([leader]).await;
}

async fn a_surge_group_keeps_its_quota_for_as_long_as_it_has_pods(scene: &mut Scene) {
    scene.queue(team(3)).await;
    let strategy = json!({"rollingUpdateConfiguration": {"maxSurge": 1, "maxUnavailable": 0}});
    let set = leader_worker_set(scene, 2, json!({"spec": {"rolloutStrategy": strategy}})).await;
    is_charged(scene, 2).await;
    lead(scene, &set, 2).await;
    let surge = starts(scene, "llm-2").await;

    // The operator counts leader pods, and the count dips while each old one is replaced.
    for (replicas, updated) in [(3, 1), (2, 1), (3, 2), (2, 2), (3, 3)] {
        set.patch_status(json!({"replicas": replicas, "updatedReplicas": updated})).await;
        tokio::time::sleep(Duration::from_millis(500)).await;
        assert_eq!(pod(scene, "llm-2").now().await, surge, "at {replicas} groups, {updated} updated");
        is_charged(scene, 3).await;
    }
    lead(scene, &set, 3).await;
    stays_gated(scene, "llm-3").await;
    remove(scene, "llm-2").await;
    is_charged(scene, 2).await;
    set.delete().await;
}

async fn a_new_priority_makes_no_group_preempt_another(scene: &mut Scene) {
    /// Waits until `groups` of the Workloads have that priority, and sees that none was evicted on the way.
    async fn reaches(scene: &Scene, priority: i64, groups: usize) {
        for _ in 0..100 {
            tokio::time::sleep(Duration::from_millis(300)).await;
            let workloads = scene.api.list(&named("Workload", "")).await.unwrap();
            for workload in &workloads {
                assert_eq!(workload["status"]["schedulingStats"], Value::Null, "on the way to {priority}");
            }
            if workloads.iter().filter(|it| it["spec"]["priority"] == priority).count() >= groups {
                return;
            }
        }
        panic!("fewer than {groups} groups have the priority {priority}");
    }
    scene.queue(preempting(team(20))).await;
    scene.create([priority_class("low", 1), priority_class("high", 9)]).await;
    let set = leader_worker_set(scene, 40, json!({})).await;
    is_charged(scene, 20).await;
    // A Workload with quota cannot be given its first class.
    set.patch(json!({}).labelled(PRIORITY, "low")).await;
    reaches(scene, 1, 20).await;
    set.patch(json!({"spec": {"replicas": 0}})).await;
    is_charged(scene, 0).await;

    set.patch(json!({"spec": {"replicas": 40}})).await;
    is_charged(scene, 20).await;
    for (class, value) in [("high", 9), ("low", 1)] {
        set.patch(json!({}).labelled(PRIORITY, class)).await;
        reaches(scene, value, 40).await;
    }
    for value in [5, -5] {
        scene.object("WorkloadPriorityClass", "low").patch(json!({"value": value})).await;
        reaches(scene, value, 40).await;
    }
    set.delete().await;
}

/// Holds back what the server says about StatefulSets while the lock is taken.
struct LaggingWatch(Direct, Arc<tokio::sync::Mutex<()>>);

impl Transport for LaggingWatch {
    fn send(
        &self,
        request: http::Request<Bytes>,
    ) -> BoxFuture<'static, Result<http::Response<ResponseBody>, BoxError>> {
        if !request.uri().path().ends_with("/statefulsets") {
            return self.0.send(request);
        }
        let (response, lock) = (self.0.send(request), Arc::clone(&self.1));
        let delay = move |frame| {
            let lock = Arc::clone(&lock);
            async move {
                drop(lock.lock().await);
                frame
            }
        };
        let lag = |body| StreamBody::new(BodyStream::new(body).then(delay)).boxed_unsync();
        Box::pin(async move { Ok(response.await?.map(lag)) })
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_is_heard_of_before_its_recreated_statefulset_starts() {
    let (mut scene, lock) = (Scene::in_sandbox(queueing_pods()).await, Arc::default());
    let embedded = scene.embedded().unwrap().0.clone();
    scene.kill_manager().await;
    let configuration = berth_api::config::blank().with(queueing_pods());
    let settings =
        berth_api::config::Settings::from_value(KueueVersion::V0_19, configuration, None, None).unwrap();
    let client = Client::new(LaggingWatch(Direct(embedded.sandbox().clone()), Arc::clone(&lock)));
    let _replica = embedded.start_over(Arc::new(settings), client);
    scene.queue(team(1)).await;
    let first = serve(&scene, "StatefulSet", 0).await;
    tokio::time::sleep(Duration::from_secs(1)).await;

    let lag = lock.lock().await;
    first.delete().await;
    spawn(&scene, &serve(&scene, "StatefulSet", 1).await, &["web-0"]).await;
    stays_gated(&scene, "web-0").await;
    drop(lag);
    starts(&scene, "web-0").await;
}

async fn a_statefulset_takes_over_a_workload_whose_name_has_no_uid(scene: &mut Scene) {
    let kind = berth_api::resource::Resource::of("apps/v1", "StatefulSet", "statefulsets");
    let name =
        berth_jobs::workload_name(&kind, "web", "", "", &berth_api::gates::Gates::of(KueueVersion::V0_19));
    let earlier = berth_testbed::fixtures::workload(&name, "team", 1);
    scene.create([earlier.annotated("kueue.x-k8s.io/is-group-workload", "true")]).await;
    let set = serve(scene, "StatefulSet", 2).await;
    scene.object("Workload", &name).has("/spec/podSets/0/count", 2).await;
    scene.queue(team(2)).await;
    spawn(scene, &set, &["web-0", "web-1"]).await;
    starts(scene, "web-1").await;
    is_charged(scene, 2).await;
    assert_eq!(scene.api.list(&named("Workload", "")).await.unwrap().len(), 1);
}
