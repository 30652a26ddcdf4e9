//! The autoscaler's part, on a CRD that stands in for its own, and a queue that asks it for nodes.

use berth_testbed::fixtures::{With, cluster_queue, named};
use berth_testbed::{Scene, Subject, reference};
use serde_json::{Value, json};

use crate::preempting;

const AUTOSCALING: &str = "autoscaling.x-k8s.io/v1";

pub(super) async fn install_autoscaler(scene: &Scene) {
    let open = |properties| json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": properties});
    let parameters = json!({"type": "object", "additionalProperties": {"type": "string", "maxLength": 255}});
    let schema = open(json!({"spec": open(json!({"parameters": parameters}))}));
    let version = json!({"name": "v1", "served": true, "storage": true, "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": schema}});
    let name = "provisioningrequests.autoscaling.x-k8s.io";
    let definition =
        reference("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", name).with_spec(json!({
            "group": "autoscaling.x-k8s.io", "scope": "Namespaced", "versions": [version],
            "names": {"kind": "ProvisioningRequest", "plural": "provisioningrequests"},
        }));
    if scene.api.get(&definition).await.is_err() {
        scene.api.install(&[definition]).await.unwrap();
    }
}

pub(super) fn check() -> Value {
    let parameters =
        json!({"apiGroup": "kueue.x-k8s.io", "kind": "ProvisioningRequestConfig", "name": "pool"});
    named("AdmissionCheck", "nodes")
        .with_spec(json!({"controllerName": "kueue.x-k8s.io/provisioning-request", "parameters": parameters}))
}

pub(super) async fn configure(scene: &Scene, spec: Value) {
    let config =
        named("ProvisioningRequestConfig", "pool").with_spec(json!({"provisioningClassName": "queued"}));
    scene.api.manager("admin").force().apply(&config.with_spec(spec)).await.unwrap();
}

/// The queue `team`, with 8 cores.
pub(super) async fn provisioned_queue(scene: &Scene, config: Value) {
    install_autoscaler(scene).await;
    configure(scene, config).await;
    scene.create([check()]).await;
    let checks = json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "nodes"}]}});
    scene.queue(preempting(cluster_queue("team", &[("plain", 8)])).with_spec(checks)).await;
}

pub(super) fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

pub(super) fn request_named<'a>(scene: &'a Scene, name: &str) -> Subject<'a> {
    scene.subject(reference(AUTOSCALING, "ProvisioningRequest", "default", name))
}

pub(super) async fn request<'a>(scene: &'a Scene, job: &str, attempt: i32) -> Subject<'a> {
    request_named(scene, &format!("{}-nodes-{attempt}", name(&scene.workload(job).exists().await)))
}

pub(super) fn template<'a>(scene: &'a Scene, request: &Value) -> Subject<'a> {
    let name = request["spec"]["podSets"][0]["podTemplateRef"]["name"].as_str().unwrap();
    scene.subject(reference("v1", "PodTemplate", "default", name))
}

/// Each condition is as in `Provisioned=True`, and is its own message.
pub(super) async fn report(request: &Subject<'_>, conditions: &[&str]) {
    let condition = |text: &&str| {
        let (kind, status) = text.split_once('=').unwrap();
        json!({"type": kind, "status": status, "reason": kind, "message": text, "lastTransitionTime": "2026-01-01T00:00:00Z"})
    };
    let conditions: Vec<_> = conditions.iter().map(condition).collect();
    request
        .patch_status(json!({"conditions": conditions, "provisioningClassDetails": {"Booking": "b-17"}}))
        .await;
}

pub(super) async fn is_replaced(subject: &Subject<'_>, before: &Value) -> Value {
    subject
        .until("another of that name", |it| {
            it.is_object() && it["metadata"]["uid"] != before["metadata"]["uid"]
        })
        .await
}
