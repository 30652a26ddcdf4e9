//! Somebody else's webhook hangs, or no manager runs. Both need the API server's own limits and policies.

use std::time::Duration;

use berth_api::config::DEFAULT_NAMESPACE;
use berth_testbed::fixtures::{With, job, local_queue, pod_template};
use berth_testbed::{Api, Scene, reference};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::team;

const QUEUE: &str = "kueue.x-k8s.io/queue-name";

fn within(namespace: &str, object: Value) -> Value {
    object.with(json!({"metadata": {"namespace": namespace}}))
}

async fn lease(scene: &Scene) -> Value {
    let leases = scene.api.list(&reference("coordination.k8s.io/v1", "Lease", DEFAULT_NAMESPACE, "")).await;
    leases.unwrap().remove(0)["spec"].take()
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn a_webhook_that_hangs_under_400_jobs_costs_neither_the_lease_nor_another_namespace() {
    let scene = Scene::on_cluster(env!("CARGO_BIN_EXE_berth").as_ref(), json!({})).await;
    scene.queue(team(401)).await;
    let held = within("slow", local_queue("team")).with_spec(json!({"stopPolicy": "Hold"}));
    scene.create([reference("v1", "Namespace", "", "slow"), held.clone()]).await;
    let submit = |number| scene.create([within("slow", job(&format!("j{number}"), "team", 1))]);
    stream::iter(0..400).for_each_concurrent(8, submit).await;

    // It takes connections and never answers.
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let rule = json!({"apiGroups": ["batch"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": ["jobs"]});
    let hook = json!({
        "name": "hung.example.com", "rules": [rule], "timeoutSeconds": 30, "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "slow"}},
        "clientConfig": {"url": format!("https://{}/", listener.local_addr().unwrap())},
    });
    let hooks = reference("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "", "hung");
    scene.create([hooks.clone().with(json!({"webhooks": [hook]}))]).await;
    sleep(Duration::from_secs(3)).await;
    let before = lease(&scene).await;
    scene.subject(held).patch(json!({"spec": {"stopPolicy": "None"}})).await;

    sleep(Duration::from_secs(40)).await;
    let jobs = reference("batch/v1", "Job", "slow", "");
    assert!(scene.api.list(&jobs).await.unwrap().iter().all(|job| job["spec"]["suspend"] == true));
    scene.create([job("quick", "team", 1)]).await;
    scene.job("quick").has("/spec/suspend", false).await;
    let after = lease(&scene).await;
    assert!(
        after["renewTime"] != before["renewTime"] && after["acquireTime"] == before["acquireTime"],
        "{}",
        scene.log()
    );

    scene.api.delete(&hooks).await.unwrap();
    drop(listener);
    for number in 0..400 {
        scene
            .subject(reference("batch/v1", "Job", "slow", &format!("j{number}")))
            .has("/spec/suspend", false)
            .await;
    }
}

async fn creates(api: &Api, object: &Value) -> bool {
    api.with("dryRun", "All").create(object).await.is_ok()
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn without_a_manager_only_what_would_be_queued_is_refused() {
    let integrations = json!({"integrations": {"frameworks": ["batch/job", "pod"]}});
    let mut scene = Scene::on_cluster(env!("CARGO_BIN_EXE_berth").as_ref(), integrations).await;
    scene.queue(team(4)).await;
    let default_queue = within("lab", local_queue("default")).with_spec(json!({"clusterQueue": "team"}));
    let rule = json!({"apiGroups": ["", "batch"], "resources": ["pods", "jobs"], "verbs": ["*"]});
    let rbac = |kind| reference("rbac.authorization.k8s.io/v1", kind, "lab", "tenant");
    let binding = json!({"roleRef": {"kind": "Role", "name": "tenant"}, "subjects": [{"kind": "ServiceAccount", "name": "tenant"}]});
    scene
        .create([
            reference("v1", "Namespace", "", "lab"),
            default_queue,
            reference("v1", "ServiceAccount", "lab", "tenant"),
        ])
        .await;
    scene.create([rbac("Role").with(json!({"rules": [rule]})), rbac("RoleBinding").with(binding)]).await;
    let tenant = scene.cluster().unwrap().service_account_api("lab", "tenant").await.unwrap();

    let plain_job = job("plain", "", 1).with(json!({"metadata": {"labels": null}}));
    let pod = reference("v1", "Pod", "default", "plain").with(pod_template());
    let parent = scene.api.create(&within("lab", job("parent", "default", 1))).await.unwrap();
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "parent", "uid": parent["metadata"]["uid"], "controller": true});
    let owned = within("lab", pod.clone()).with(json!({"metadata": {"ownerReferences": [owner]}}));
    let child = owned.clone().labelled("kueue.x-k8s.io/podset", "main");
    let stored = plain_job.clone().with(json!({"metadata": {"name": "stored"}}));
    scene.create([stored.clone()]).await;

    // While a manager runs, the policy refuses nothing: not even what only the manager knows to be a child.
    sleep(Duration::from_secs(3)).await;
    assert!(creates(&scene.api, &owned).await, "{}", scene.log());
    let defaulted = tenant.with("dryRun", "All").create(&within("lab", plain_job.clone())).await.unwrap();
    assert_eq!(defaulted["metadata"]["labels"][QUEUE], "default");

    scene.kill_manager().await;
    let in_force = async {
        while creates(&scene.api, &within("lab", pod.clone())).await {
            sleep(Duration::from_millis(500)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), in_force).await.expect("the policy is not in force");
    for object in [&plain_job, &pod, &child] {
        assert!(creates(&scene.api, object).await, "refused: {object}");
    }
    scene.subject(stored).patch(json!({"spec": {"parallelism": 2}})).await;
    for object in [job("queued", "team", 1), pod.clone().labelled(QUEUE, "team"), owned] {
        assert!(!creates(&scene.api, &object).await, "slipped through: {object}");
    }
    for object in [plain_job, pod, child].map(|it| within("lab", it)) {
        for object in
            [object.clone().annotated("berth/reviewed", "true"), object.clone().labelled(QUEUE, ""), object]
        {
            assert!(!creates(&tenant, &object).await, "slipped through: {object}");
        }
    }
}
