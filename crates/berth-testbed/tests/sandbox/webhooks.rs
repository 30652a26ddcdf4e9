//! Admission and conversion webhooks.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use berth_sandbox::Sandbox;
use berth_testbed::{Api, Patch, reference};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{assert_refused, widget, widget_definition, with, with_widgets};

type Requests = Arc<Mutex<Vec<Value>>>;

/// Answers reviews by their path, and records the requests for admission.
fn serve_hooks(sandbox: &Sandbox) -> Requests {
    let requests = Requests::default();
    let recorded = requests.clone();
    sandbox.set_webhook_caller(move |call| {
        let mut review: Value = serde_json::from_slice(&call.review).unwrap();
        let request = review["request"].take();
        recorded.lock().unwrap().extend(request.get("operation").map(|_| request.clone()));
        async move {
            let response = match call.target.path() {
                "/convert" => json!({"result": {"status": "Success"}, "convertedObjects": [convert(&request)]}),
                "/deny" => json!({"allowed": false, "status": {"code": 403, "reason": "Forbidden", "message": "not today"}}),
                "/double" => {
                    let patch = json!([{"op": "add", "path": "/spec/limit", "value": request["object"]["spec"]["size"].as_i64().unwrap() * 2}]);
                    json!({"allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch.to_string())})
                }
                "/slow" => {
                    tokio::time::sleep(Duration::from_secs(5)).await;
                    json!({"allowed": true, "warnings": ["took\r\na while"]})
                }
                _ => return Err("connection refused".into()),
            };
            review["response"] = with(response, json!({"uid": request["uid"]}));
            Ok(review.to_string().into())
        }
    });
    requests
}

/// `v2` counts sizes and limits in tenths.
fn convert(request: &Value) -> Value {
    let mut object = with(request["objects"][0].clone(), json!({"apiVersion": request["desiredAPIVersion"]}));
    let upward = object["apiVersion"] == "example.com/v2";
    for (_, value) in object["spec"].as_object_mut().unwrap().iter_mut().filter(|(_, value)| value.is_i64()) {
        *value = value.as_i64().map(|number| if upward { number * 10 } else { number / 10 }).into();
    }
    object
}

fn client_config(path: &str) -> Value {
    json!({"service": {"namespace": "system", "name": "hooks", "path": path}})
}

async fn add_hook(api: &Api, stage: &str, path: &str, fields: Value) {
    let hook = json!({
        "name": "hook.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"], "clientConfig": client_config(path),
        "rules": [{"apiGroups": ["example.com"], "apiVersions": ["v1"], "resources": ["widgets"], "operations": ["CREATE", "UPDATE"]}],
    });
    let configuration =
        reference("admissionregistration.k8s.io/v1", &format!("{stage}WebhookConfiguration"), "", "hooks");
    api.apply(&with(configuration, json!({"webhooks": [with(hook, fields)]}))).await.unwrap();
}

#[tokio::test]
async fn a_hook_sees_only_what_it_selects() {
    let (sandbox, api) = with_widgets().await;
    let requests = serve_hooks(&sandbox);
    let selectors = json!({
        "objectSelector": {"matchLabels": {"checked": "yes"}},
        "namespaceSelector": {"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system"]}]},
    });
    add_hook(&api, "Validating", "/deny", selectors).await;
    let checked = widget("a", json!({"metadata": {"labels": {"checked": "yes"}}}));
    assert_refused(api.update(&checked).await, 404, "NotFound");
    api.create(&with(checked.clone(), json!({"metadata": {"namespace": "kube-system"}}))).await.unwrap();
    api.create(&widget("a", json!({}))).await.unwrap();
    api.status().apply(&checked).await.unwrap();
    assert!(requests.lock().unwrap().is_empty());

    assert_refused(
        api.force().apply(&checked).await,
        403,
        r#"admission webhook "hook.example.com" denied the request: not today"#,
    );
    let request = requests.lock().unwrap().pop().unwrap();
    assert_eq!(
        (&request["operation"], &request["oldObject"]["metadata"]["name"]),
        (&json!("UPDATE"), &json!("a"))
    );
}

#[tokio::test]
async fn a_hook_gets_the_version_that_it_names() {
    let (sandbox, api) = with_widgets().await;
    let requests = serve_hooks(&sandbox);
    let conversion = json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client_config("/convert")}});
    api.patch(&widget_definition(), Patch::Merge(json!({"spec": {"conversion": conversion}}))).await.unwrap();
    add_hook(&api, "Mutating", "/double", json!({})).await;
    let in_tenths = |name| widget(name, json!({"apiVersion": "example.com/v2", "spec": {"size": 30}}));
    assert_eq!(api.manager("ann").apply(&in_tenths("a")).await.unwrap()["spec"]["limit"], 60);
    assert_eq!(
        api.get(&widget("a", json!({}))).await.unwrap()["spec"],
        json!({"size": 3, "limit": 6, "mode": "slow"})
    );
    let request = requests.lock().unwrap().pop().unwrap();
    assert_eq!(
        (&request["kind"]["version"], &request["requestKind"]["version"]),
        (&json!("v1"), &json!("v2"))
    );
    assert_refused(
        api.apply(&widget("a", json!({"spec": {"size": 4}}))).await,
        409,
        r#"conflict with "ann""#,
    );

    add_hook(&api, "Mutating", "/double", json!({"matchPolicy": "Exact"})).await;
    assert_eq!(api.create(&in_tenths("b")).await.unwrap()["spec"]["limit"], Value::Null);
    sandbox.set_webhook_caller(async |_| Err("connection refused".into()));
    assert_refused(
        api.get(&in_tenths("b")).await,
        500,
        "conversion webhook for example.com/v1, Kind=Widget failed",
    );
}

#[tokio::test(start_paused = true)]
async fn the_failure_policy_judges_errors_and_timeouts() {
    let (sandbox, api) = with_widgets().await;
    serve_hooks(&sandbox);
    let dry = api.with("dryRun", "All");
    for (path, words) in [("/absent", "connection refused"), ("/slow", "deadline exceeded")] {
        add_hook(&api, "Mutating", path, json!({"timeoutSeconds": 2})).await;
        assert_refused(dry.create(&widget("a", json!({}))).await, 500, words);
        add_hook(&api, "Mutating", path, json!({"timeoutSeconds": 2, "failurePolicy": "Ignore"})).await;
        dry.create(&widget("a", json!({}))).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_overtaken_starts_again_unless_it_names_a_version() {
    let (sandbox, api) = with_widgets().await;
    serve_hooks(&sandbox);
    let created = api.create(&widget("a", json!({"spec": {}}))).await.unwrap();
    add_hook(&api, "Validating", "/slow", json!({})).await;
    let (start, path, status) = (Instant::now(), api.path(&created).await.unwrap(), api.status());
    let replacement = with(created.clone(), json!({"spec": {"size": 2}}));
    let (patched, replaced, _) = tokio::join!(
        biased;
        api.request("PATCH", &path, "application/merge-patch+json", r#"{"spec": {"size": 1}}"#),
        api.update(&replacement),
        status.patch(&created, Patch::Merge(json!({"status": {"phase": "first"}}))),
    );
    let patched = patched.unwrap();
    assert_eq!(
        (&patched.body["spec"]["size"], &patched.body["status"]["phase"]),
        (&json!(1), &json!("first"))
    );
    assert_eq!(patched.headers["warning"], r#"299 - "tooka while""#);
    assert_refused(replaced, 409, "has been modified");
    assert_eq!(start.elapsed(), Duration::from_secs(10));
}
