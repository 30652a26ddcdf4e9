//! Bodies of requests: reviews for the webhooks, and patches for the sandbox.

use std::sync::Arc;

use berth_api::KueueVersion;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use berth_api::config::Settings;
use berth_api::frameworks::Framework;
use berth_api::manifests::{CONVERT_PATH, webhooks};
use berth_server::Webhooks;
use berth_testbed::Scene;
use berth_testbed::fixtures::{KUEUE, With, job, workload};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

use crate::Target;
use crate::files::{QUEUES, SAMPLES, objects};

/// The manager on a sandbox, with every kind enabled. No input changes what it stores.
struct Stage {
    scene: Scene,
    webhooks: Webhooks,
    runtime: Runtime,
}

thread_local! {
    // Tokio's own thread-locals may be gone before this one, so it is never dropped.
    static STAGE: &'static Stage = Box::leak(Box::new(Stage::new()));
}

impl Stage {
    fn new() -> Self {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build();
        let runtime = runtime.expect("cannot start a runtime");
        let frameworks: Vec<_> = Framework::ALL.iter().map(|it| it.name).collect();
        let configuration = json!({
            "apiVersion": "config.kueue.x-k8s.io/v1beta2",
            "kind": "Configuration",
            "integrations": {"frameworks": frameworks},
            "featureGates": {"SparkApplicationIntegration": true},
        });
        let scene = runtime.block_on(async {
            let scene = Scene::in_sandbox(configuration.clone()).await;
            scene.create([job("train", "team", 2), workload("train", "team", 2)]).await;
            scene
        });
        let settings = Settings::from_value(KueueVersion::V0_19, configuration, None, None)
            .expect("the Configuration is valid");
        let (embedded, replica) = scene.embedded().expect("it is a sandbox");
        let webhooks = Webhooks::new(Arc::new(settings), embedded.client(), replica.handle().clone());
        Self { scene, webhooks, runtime }
    }

    /// Whether it is answered. A patch in the answer must apply to the object.
    async fn review(&self, path: &str, input: &[u8], object: &Value) -> bool {
        let reply = self.webhooks.review(path, input).await;
        if reply.status() == 400 {
            return false;
        }
        let answer: Value = serde_json::from_slice(reply.body()).expect("an answer is JSON");
        if let Some(patch) = answer["response"]["patch"].as_str().filter(|_| object.is_object()) {
            let patch = STANDARD.decode(patch).expect("a patch is in base64");
            let patch: json_patch::Patch = serde_json::from_slice(&patch).expect("it is a JSON patch");
            json_patch::patch(&mut object.clone(), &patch).expect("the patch applies");
        }
        true
    }

    /// Whether any form of patch takes it.
    async fn patch(&self, input: &[u8]) -> bool {
        let patch = serde_json::from_slice::<Value>(input).unwrap_or_default();
        let forms: &[&str] = match &patch {
            Value::Array(_) => &["json-patch+json"],
            Value::Object(fields) if !fields.contains_key("kind") => {
                &["merge-patch+json", "strategic-merge-patch+json"]
            }
            _ => &["apply-patch+yaml"],
        };
        let (api, mut is_taken) = (self.scene.api.with("dryRun", "All").manager("fuzz"), false);
        for (subject, api) in [(job("train", "", 0), api.clone()), (workload("train", "", 0), api.status())] {
            let path = api.path(&subject).await.expect("the kind is served");
            for form in forms {
                let api = if form.starts_with("apply") { api.force() } else { api.clone() };
                match api.request("PATCH", &path, &format!("application/{form}"), input.to_vec()).await {
                    Ok(_) => is_taken = true,
                    Err(refusal) => assert!(refusal.code >= 400 && !refusal.message.is_empty(), "{refusal}"),
                }
            }
        }
        is_taken
    }
}

fn admitted_workload() -> Value {
    let hosts = json!({"individual": {"prefix": "node-", "roots": ["1", "2"]}});
    let slice = json!({"domainCount": 2, "podCounts": {"universal": 1}, "valuesPerLevel": [hosts]});
    let assignment = json!({
        "name": "main", "count": 2, "flavors": {"cpu": "plain"}, "resourceUsage": {"cpu": "2"},
        "topologyAssignment": {"levels": ["kubernetes.io/hostname"], "slices": [slice]},
    });
    let reserved = json!({
        "type": "QuotaReserved", "status": "True", "reason": "QuotaReserved", "message": "",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    });
    let admission = json!({"clusterQueue": "team", "podSetAssignments": [assignment]});
    workload("train", "team", 2).with(json!({"status": {"admission": admission, "conditions": [reserved]}}))
}

fn reviews() -> Vec<String> {
    let own = [objects(QUEUES), vec![admitted_workload()]].concat();
    let conversions = ["kueue.x-k8s.io/v1beta1", KUEUE].map(|version| {
        let other = if version == KUEUE { "kueue.x-k8s.io/v1beta1" } else { KUEUE };
        let objects: Vec<_> = own.iter().map(|it| it.clone().with(json!({"apiVersion": other}))).collect();
        json!({"uid": "1", "desiredAPIVersion": version, "objects": objects})
    });
    let in_rack = json!({"kueue.x-k8s.io/podset-required-topology": "rack"});
    let partial = job("train", "team", 2)
        .annotated("kueue.x-k8s.io/job-min-parallelism", "1")
        .with_spec(json!({"template": {"metadata": {"annotations": in_rack}}}));
    let objects = SAMPLES.iter().chain(&own).chain([&partial]).filter(|it| paths_for(it).next().is_some());
    let admissions = objects.flat_map(|object| {
        [&Value::Null, object]
            .map(|old| json!({"uid": "1", "namespace": "default", "object": object, "oldObject": old}))
    });
    admissions.chain(conversions).map(|request| json!({"request": request}).to_string()).collect()
}

fn paths_for(object: &Value) -> impl Iterator<Item = String> {
    webhooks().filter(|it| object["kind"] == it.subject.group_version_kind().2).map(|it| it.path())
}

pub(crate) const REVIEW: Target = Target {
    name: "review",
    seeds: reviews,
    accepts: |input| {
        // A webhook does not decode the text of a field that it skips.
        let review = serde_json::from_str::<Value>(&String::from_utf8_lossy(input)).unwrap_or_default();
        let (object, stage) = (&review["request"]["object"], STAGE.with(|stage| *stage));
        let mut paths: Vec<_> = paths_for(object).collect();
        if paths.is_empty() {
            paths.extend(paths_for(&json!({"kind": "Job"})).chain([CONVERT_PATH.to_owned()]));
        }
        paths.iter().filter(|path| stage.runtime.block_on(stage.review(path, input, object))).count() > 0
    },
};

pub(crate) const PATCH: Target = Target {
    name: "patch",
    seeds: || {
        let containers = json!({
            "$setElementOrder/containers": [{"name": "main"}],
            "containers": [{"name": "main", "$retainKeys": ["name", "image", "resources"]}, {"name": "gone", "$patch": "delete"}],
        });
        let patches = [
            json!([
                {"op": "test", "path": "/metadata/name", "value": "train"},
                {"op": "add", "path": "/metadata/finalizers", "value": ["example.com/a"]},
                {"op": "copy", "from": "/metadata/finalizers/0", "path": "/metadata/finalizers/-"},
                {"op": "remove", "path": "/metadata/finalizers/1"},
            ]),
            json!({"metadata": {"$deleteFromPrimitiveList/finalizers": ["a"]}, "spec": {"template": {"spec": containers}}}),
            json!({"spec": {"suspend": false, "parallelism": null}, "status": admitted_workload()["status"]}),
            admitted_workload(),
            job("train", "team", 2),
        ];
        patches.iter().map(Value::to_string).collect()
    },
    accepts: |input| STAGE.with(|stage| stage.runtime.block_on(stage.patch(input))),
};
