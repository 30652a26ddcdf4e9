//! Bodies and options that must be refused, and harm nothing.

use berth_testbed::{Api, Patch};
use serde_json::json;

use crate::{assert_refused, config_map, on_both_servers, widget, widget_definition, with, with_widgets};

const WIDGETS: &str = "/apis/example.com/v1/namespaces/default/widgets";
const JSON: &str = "application/json";
const APPLY: &str = "application/apply-patch+yaml";

on_both_servers!(broken_bodies, broken_patches, broken_options);

fn nested(depth: usize) -> String {
    let free = format!(r#"{{"a":{}{}}}"#, "[".repeat(depth), "]".repeat(depth));
    widget("deep", json!({"spec": {"free": "here"}})).to_string().replace(r#""here""#, &free)
}

async fn broken_bodies(api: Api) {
    let oversized = widget("big", json!({"spec": {"serial": "x".repeat(3 << 20)}}));
    assert_refused(api.create(&oversized).await, 413, "RequestEntityTooLarge");
    for body in [
        nested(20_000),
        "{".into(),
        "[]".into(),
        "\u{0}".into(),
        widget("a", json!({"metadata": {"labels": 1}})).to_string(),
    ] {
        assert_refused(api.request("POST", WIDGETS, JSON, body).await, 400, "BadRequest");
    }
    assert_refused(api.request("POST", WIDGETS, "text/plain", "hello").await, 415, "UnsupportedMediaType");
    assert_refused(
        api.create(&with(config_map("typed", json!({})), json!({"data": {"a": 1}}))).await,
        400,
        "cannot unmarshal",
    );
    assert_refused(api.create(&config_map("No_Good", json!({}))).await, 422, "metadata.name");
    assert_refused(
        api.create(&config_map("labeled", json!({"labels": {"a": "b c"}}))).await,
        422,
        "metadata.labels",
    );
}

async fn broken_patches(api: Api) {
    let target =
        api.create(&widget("target", json!({"spec": {"free": {"a": "x".repeat(1000)}}}))).await.unwrap();
    let path = api.path(&target).await.unwrap();
    let aliases: String =
        (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(","))).collect();
    for body in [nested(20_000), "a: [".into(), format!("a0: &a0 x\n{aliases}")] {
        assert_refused(api.request("PATCH", &path, APPLY, body).await, 400, "BadRequest");
    }
    let many = vec![json!({"op": "test", "path": "/kind", "value": "Widget"}); 10_001];
    assert_refused(api.patch(&target, Patch::Json(many.into())).await, 413, "RequestEntityTooLarge");
    let doubling =
        (0..40).map(|n| json!({"op": "copy", "from": "/spec/free", "path": format!("/spec/free/c{n}")}));
    assert_refused(api.patch(&target, Patch::Json(doubling.collect())).await, 422, "Invalid");
    assert_refused(api.patch(&target, Patch::Json(json!({"op": "remove"}))).await, 400, "BadRequest");
    assert_refused(
        api.patch(&target, Patch::Merge(json!({"metadata": {"name": "other"}}))).await,
        400,
        "does not match",
    );
    assert_eq!(api.get(&target).await.unwrap(), target);
}

async fn broken_options(api: Api) {
    let map = config_map("options", json!({}));
    assert_refused(api.with("dryRun", "Some").create(&map).await, 422, "dryRun");
    assert_refused(api.manager("").apply(&map).await, 422, "fieldManager");
    assert_refused(api.with("continue", "junk").list(&map).await, 400, "continue key is not valid");
    assert_refused(api.with("limit", "many").list(&map).await, 400, "BadRequest");
    assert_refused(api.request("GET", "/apis/example.com/v9/widgets", JSON, "").await, 404, "");
}

#[tokio::test]
async fn nesting_is_bounded_however_it_arises() {
    let (_, api) = with_widgets().await;
    assert_refused(api.request("POST", WIDGETS, JSON, nested(110)).await, 400, "max depth");
    let deep = api.request("POST", WIDGETS, JSON, nested(90)).await.unwrap().body;
    let copy =
        json!([{"op": "copy", "from": "/spec/free/a", "path": format!("/spec/free/a{}", "/0".repeat(50))}]);
    assert_refused(api.patch(&deep, Patch::Json(copy)).await, 422, "too deeply nested");
    assert_eq!(api.list(&deep).await.unwrap(), [deep]);
}

#[tokio::test]
async fn what_is_left_out_is_refused_by_name() {
    let (_, api) = with_widgets().await;
    assert_refused(
        api.subresource("scale").get(&widget("a", json!({}))).await,
        400,
        r#"does not support the subresource "scale""#,
    );
    assert_refused(
        api.accept("application/cbor").list(&widget("", json!({}))).await,
        406,
        "only in application/json",
    );
}

#[tokio::test]
async fn a_definition_with_a_broken_rule_changes_nothing() {
    let (_, api) = with_widgets().await;
    let path = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/x-kubernetes-validations/0/rule";
    let deep = format!("{}true{}", "(".repeat(2000), ")".repeat(2000));
    for rule in [
        "self.size <",
        "",
        "'open",
        &deep,
        &["1"; 600].join("=="),
        &"!".repeat(4000),
        "self.noSuchFunction()",
    ] {
        let patch = Patch::Json(json!([{"op": "replace", "path": path, "value": rule}]));
        assert_refused(api.patch(&widget_definition(), patch).await, 422, "x-kubernetes-validations");
    }
    assert_refused(
        api.create(&widget("a", json!({"spec": {"size": 2, "limit": 1}}))).await,
        422,
        "size is over the limit",
    );
}
