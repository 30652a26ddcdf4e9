//! Garbage collection.

use berth_testbed::{Api, Patch, reference};
use serde_json::{Value, json};

use crate::{assert_refused, config_map, names, sandbox, widget, widget_definition, with, with_widgets};

async fn create_child(api: &Api, name: &str, owners: &[&Value], finalizers: &[&str]) -> Value {
    let link = |owner: &&Value| json!({"apiVersion": "v1", "kind": "ConfigMap", "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"], "blockOwnerDeletion": true});
    let owners: Vec<_> = owners.iter().map(link).collect();
    api.create(&config_map(name, json!({"ownerReferences": owners, "finalizers": finalizers}))).await.unwrap()
}

/// `a` owns `b`, which owns `c`, which has a finalizer. Deletes `a`, and returns `c`.
async fn delete_chain(api: &Api, policy: &str) -> Value {
    let a = create_child(api, "a", &[], &[]).await;
    let b = create_child(api, "b", &[&a], &[]).await;
    let c = create_child(api, "c", &[&b], &["example.com/hold"]).await;
    api.delete_with(&a, json!({"propagationPolicy": policy})).await.unwrap();
    c
}

async fn release(api: &Api, object: &Value) {
    api.patch(object, Patch::Merge(json!({"metadata": {"finalizers": null}}))).await.unwrap();
}

#[tokio::test]
async fn each_policy_takes_its_own_order() {
    for (policy, collects, while_held, afterwards) in [
        ("Background", true, "c", ""),
        ("Foreground", true, "a b c", ""),
        ("Orphan", true, "b c", "b c"),
        ("Background", false, "b c", "b c"),
        ("Foreground", false, "a b c", "a b c"),
    ] {
        let api = Api::in_process(&sandbox(|settings| settings.collect_garbage = collects));
        let c = delete_chain(&api, policy).await;
        assert_eq!(names(&api.list(&c).await.unwrap()).join(" "), while_held, "{policy}");
        release(&api, &c).await;
        assert_eq!(names(&api.list(&c).await.unwrap()).join(" "), afterwards, "{policy}");
    }
}

#[tokio::test]
async fn a_dependent_lives_while_any_owner_does() {
    let api = Api::in_process(&sandbox(|_| {}));
    let (a, b) = (create_child(&api, "a", &[], &[]).await, create_child(&api, "b", &[], &[]).await);
    let child = create_child(&api, "child", &[&a, &b], &[]).await;
    api.delete(&a).await.unwrap();
    assert_eq!(
        api.get(&child).await.unwrap()["metadata"]["ownerReferences"],
        json!([child["metadata"]["ownerReferences"][1]])
    );
    api.delete(&b).await.unwrap();
    create_child(&api, "late", &[&b], &[]).await;
    assert!(api.list(&child).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_namespace_or_definition_goes_after_its_contents() {
    let team = reference("v1", "Namespace", "", "team");
    for container in [team.clone(), widget_definition()] {
        let (_, api) = with_widgets().await;
        api.create(&team).await.unwrap();
        let inside = |name| widget(name, json!({"metadata": {"namespace": "team"}}));
        api.create(&inside("plain")).await.unwrap();
        let held = api
            .create(&with(inside("held"), json!({"metadata": {"finalizers": ["example.com/hold"]}})))
            .await
            .unwrap();
        api.delete(&container).await.unwrap();
        assert_eq!(names(&api.list(&held).await.unwrap()), ["held"]);
        assert_refused(api.create(&inside("late")).await, 403, "terminat");
        release(&api, &held).await;
        assert_refused(api.get(&container).await, 404, "NotFound");
    }
}
