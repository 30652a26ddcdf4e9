//! Schemas: the table of built-in types against a real server's, and the corners of CRD validation.

use std::collections::BTreeSet;

use berth_testbed::{Api, Cluster, Patch, reference};
use serde_json::{Value, json};

use crate::{assert_refused, sandbox, with};

/// Every field below `schema`, with how a strategic patch merges it.
fn fields(document: &Value, schema: &Value, path: &str, found: &mut BTreeSet<String>) {
    let merging = ["x-kubernetes-patch-strategy", "x-kubernetes-patch-merge-key"]
        .map(|key| schema[key].as_str().unwrap_or(""));
    found.insert(if merging[0].contains("merge") { format!("{path} {merging:?}") } else { path.into() });
    let target = schema["$ref"].as_str().or(schema["allOf"][0]["$ref"].as_str());
    let schema = target.map_or(schema, |target| document.pointer(&target[1..]).unwrap());
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        fields(document, property, &format!("{path}.{name}"), found);
    }
    for inner in ["items", "additionalProperties"].into_iter().filter_map(|key| schema.get(key)) {
        fields(document, inner, &format!("{path}[]"), found);
    }
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn built_in_kinds_have_the_real_fields() {
    let cluster = Cluster::start().await.unwrap();
    let (real, ours) = (cluster.api(), Api::in_process(&sandbox(|_| {})));
    let get = async |api: &Api, path: &str| {
        api.request("GET", &format!("/openapi/v3{path}"), "", "").await.unwrap().body
    };
    let (mut theirs, mut mine) = (BTreeSet::new(), BTreeSet::new());
    // The sandbox keeps the insides of CRDs and APIServices as plain JSON.
    for group in get(&ours, "").await["paths"]
        .as_object()
        .unwrap()
        .keys()
        .filter(|group| !group.starts_with("apis/api"))
    {
        let (document, reference) =
            (get(&ours, &format!("/{group}")).await, get(&real, &format!("/{group}")).await);
        for (name, schema) in document["components"]["schemas"].as_object().unwrap() {
            let same_kind = |other: &&Value| {
                other["x-kubernetes-group-version-kind"] == schema["x-kubernetes-group-version-kind"]
            };
            let counterpart =
                reference["components"]["schemas"].as_object().unwrap().values().find(same_kind).unwrap();
            fields(&document, schema, name, &mut mine);
            fields(&reference, counterpart, name, &mut theirs);
        }
    }
    assert!(mine.len() > 1000);
    assert_eq!(theirs.difference(&mine).collect::<Vec<_>>(), [&""; 0]);
}

/// Serves Gadgets whose `spec` has this schema.
async fn define(api: &Api, spec: Value) {
    let schema = json!({"type": "object", "properties": {"spec": spec}});
    let definition = json!({"spec": {
        "group": "example.com", "scope": "Cluster", "names": {"plural": "gadgets", "kind": "Gadget"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
    }});
    let name = reference("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", "gadgets.example.com");
    api.apply(&with(name, definition)).await.unwrap();
}

fn gadget(spec: Value) -> Value {
    with(reference("example.com/v1", "Gadget", "", "a"), json!({"spec": spec}))
}

fn ruled(rule: &str) -> Value {
    let item = json!({"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}});
    json!({"type": "object", "x-kubernetes-validations": [{"rule": rule}], "properties": {
        "list": {"type": "array", "items": item},
        "map": {"type": "object", "additionalProperties": {"type": "integer"}},
        "max-size": {"type": "integer"},
        "namespace": {"type": "string"},
    }})
}

#[tokio::test]
async fn each_limit_and_rule_tells_good_from_bad() {
    let list = |items: Value| json!({"list": items});
    let either = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]});
    let cases = [
        (json!({"type": "string", "pattern": "^a+$"}), json!("aa"), json!("ab")),
        (json!({"type": "string", "maxLength": 2}), json!("éé"), json!("abc")),
        (json!({"type": "string", "format": "date-time"}), json!("2026-01-01T00:00:00Z"), json!("today")),
        (json!({"type": "integer", "format": "int32"}), json!(i32::MAX), json!(1_i64 << 31)),
        (json!({"type": "number", "maximum": 1, "exclusiveMaximum": true}), json!(0.5), json!(1)),
        (json!({"type": "array", "items": {"type": "integer"}, "minItems": 1}), json!([1]), json!([])),
        (either, json!({"a": 1}), json!({"a": 1, "b": 1})),
        (ruled("self.list.all(x, x.a < 2)"), list(json!([{"a": 1}])), list(json!([{"a": 1}, {"a": 2}]))),
        (
            ruled("self.list.all(x, self.list.exists_one(y, x == y))"),
            list(json!([{"b": 1}, {"b": 2}])),
            list(json!([{"b": 1}, {"b": 1}])),
        ),
        (
            ruled("self.list.filter(x, has(x.a))[0].b == 1"),
            list(json!([{"a": 1, "b": 1}])),
            list(json!([{"a": 1, "b": 2}])),
        ),
        (
            ruled("self.map.all(k, self.map[k] > 0) && size(self.map) == 1"),
            json!({"map": {"k": 1}}),
            json!({"map": {"k": 0}}),
        ),
        (
            ruled("self.max__dash__size == size(self.__namespace__)"),
            json!({"max-size": 1, "namespace": "a"}),
            json!({"max-size": 2, "namespace": "a"}),
        ),
        (
            ruled("quantity(self.__namespace__).isInteger()"),
            json!({"namespace": "1k"}),
            json!({"namespace": "1m"}),
        ),
    ];
    for (schema, good, bad) in cases {
        let api = Api::in_process(&sandbox(|_| {}));
        define(&api, schema).await;
        assert_refused(api.create(&gadget(bad)).await, 422, "spec");
        api.create(&gadget(good)).await.unwrap();
    }
}

#[tokio::test]
async fn a_stricter_schema_spares_values_that_stay_the_same() {
    let api = Api::in_process(&sandbox(|_| {}));
    define(&api, json!({"type": "integer"})).await;
    let stored = api.create(&gadget(json!(5))).await.unwrap();
    define(&api, json!({"type": "integer", "maximum": 1})).await;
    api.patch(&stored, Patch::Merge(json!({"metadata": {"labels": {"a": "b"}}}))).await.unwrap();
    assert_refused(
        api.patch(&stored, Patch::Merge(json!({"spec": 4}))).await,
        422,
        "less than or equal to 1",
    );
}
