//! Requests that the sandbox and a real server answer alike.

use berth_testbed::{Api, Patch, reference};
use serde_json::{Value, json};

use crate::{assert_refused, config_map, job, names, on_both_servers, pod_spec, widget, with};

on_both_servers!(
    appliers_share_conflict_and_let_go,
    a_status_apply_drops_what_it_omits,
    old_updaters_are_folded_together,
    writes_to_an_absent_object,
    versions_and_generations,
    custom_resources_are_pruned_defaulted_and_checked,
    pages_come_from_one_moment,
    selectors_and_delete_collection,
    finalizers_hold_an_object,
    a_watch_follows_its_selector,
    tables_and_metadata,
    a_job_template_is_steered_only_before_it_starts,
    a_gated_pod_takes_a_node_selector,
    a_new_pod_gets_its_namespace_and_class_defaults,
    events_are_served_by_both_groups,
    strategic_patches_merge_lists_by_key,
);

async fn appliers_share_conflict_and_let_go(api: Api) {
    let (ann, bob) = (api.manager("ann"), api.manager("bob"));
    let spec = |spec| widget("shared", json!({"spec": spec}));
    ann.apply(&spec(json!({"size": 1, "limit": 5, "parts": [{"name": "a"}]}))).await.unwrap();
    bob.apply(&spec(json!({"size": 1, "parts": [{"name": "b", "count": 2}]}))).await.unwrap();
    assert_refused(bob.apply(&spec(json!({"limit": 6}))).await, 409, r#"conflict with "ann": .spec.limit"#);

    let left = ann.apply(&spec(json!({"limit": 5}))).await.unwrap();
    assert_eq!(
        left["spec"],
        json!({"size": 1, "limit": 5, "mode": "slow", "parts": [{"name": "b", "count": 2}]})
    );
    let forced = bob.force().apply(&spec(json!({"limit": 6}))).await.unwrap();
    assert_eq!(forced["spec"], json!({"limit": 6, "mode": "slow"}));
    assert_eq!(forced["metadata"]["managedFields"].as_array().unwrap().len(), 1);

    api.manager("cyd").patch(&forced, Patch::Merge(json!({"spec": {"limit": 7}}))).await.unwrap();
    assert_refused(
        bob.apply(&spec(json!({"limit": 6}))).await,
        409,
        r#"conflict with "cyd" using example.com/v1"#,
    );
}

async fn a_status_apply_drops_what_it_omits(api: Api) {
    api.create(&widget("checked", json!({"spec": {}}))).await.unwrap();
    let (owner, outsider) = (api.manager("owner").status().force(), api.manager("outsider").status().force());
    let condition =
        |condition| widget("checked", json!({"status": {"phase": "a", "conditions": [condition]}}));
    owner.apply(&condition(json!({"type": "Ready", "status": "False"}))).await.unwrap();
    outsider.apply(&condition(json!({"type": "Ready", "message": "soon"}))).await.unwrap();
    let forgetful = owner.apply(&widget("checked", json!({"status": {"phase": "b"}}))).await;
    assert_refused(forgetful, 422, "status.conditions[0].status: Required value");
}

async fn old_updaters_are_folded_together(api: Api) {
    let mut map = with(config_map("crowded", json!({})), json!({"data": {"w10": "x"}}));
    api.manager("w10").create(&map).await.unwrap();
    for writer in (11..22).map(|number| format!("w{number}")) {
        map = api.manager(&writer).patch(&map, Patch::Merge(json!({"data": {&writer: "x"}}))).await.unwrap();
    }
    let entries = map["metadata"]["managedFields"].as_array().unwrap();
    let folded = entries.iter().find(|entry| entry["manager"] == "ancient-changes").unwrap();
    assert_eq!(entries.len(), 10);
    assert_eq!(folded["fieldsV1"]["f:data"], json!({".": {}, "f:w10": {}, "f:w11": {}, "f:w12": {}}));
}

async fn writes_to_an_absent_object(api: Api) {
    let gone = api.create(&widget("gone", json!({"spec": {}}))).await.unwrap();
    api.delete(&gone).await.unwrap();
    assert_refused(api.update(&gone).await, 404, r#"widgets.example.com "gone" not found"#);
    assert_refused(api.status().update(&gone).await, 404, "NotFound");
    assert_refused(
        api.status().apply(&widget("gone", json!({"status": {"phase": "a"}}))).await,
        404,
        "NotFound",
    );
    assert_refused(
        api.apply(&widget("gone", json!({"metadata": {"uid": gone["metadata"]["uid"]}}))).await,
        409,
        "uid mismatch",
    );

    let again = api.apply(&widget("gone", json!({}))).await.unwrap();
    assert_ne!(again["metadata"]["uid"], gone["metadata"]["uid"]);
    let stale = api.delete_with(&gone, json!({"preconditions": {"uid": gone["metadata"]["uid"]}})).await;
    assert_refused(stale, 409, "Conflict");
    let homeless = with(config_map("a", json!({})), json!({"metadata": {"namespace": "nowhere"}}));
    assert_refused(api.create(&homeless).await, 404, r#"namespaces "nowhere" not found"#);
}

async fn versions_and_generations(api: Api) {
    let unnamed =
        widget("", json!({"metadata": {"generateName": "counted-"}, "spec": {}, "status": {"phase": "a"}}));
    let dry = api.with("dryRun", "All").create(&unnamed).await.unwrap();
    assert_refused(api.get(&dry).await, 404, "NotFound");
    let first = api.create(&unnamed).await.unwrap();
    assert_eq!((names(std::slice::from_ref(&first))[0].len(), &first["status"]), (13, &Value::Null));
    assert_eq!(api.update(&first).await.unwrap(), first);

    let change = json!({"spec": {"size": 1}, "status": {"phase": "b"}});
    let reported = api.status().update(&with(first.clone(), change.clone())).await.unwrap();
    assert_eq!((&reported["spec"], &reported["metadata"]["generation"]), (&first["spec"], &json!(1)));
    assert_refused(api.update(&first).await, 409, "the object has been modified");
    assert_eq!(api.patch(&first, Patch::Merge(change)).await.unwrap()["metadata"]["generation"], 2);
}

async fn custom_resources_are_pruned_defaulted_and_checked(api: Api) {
    let sent = widget(
        "ruled",
        json!({"spec": {"serial": "1", "limit": 2, "typo": 1, "free": {"any": 1}, "ports": [{"port": 1}]}}),
    );
    assert_refused(
        api.with("fieldValidation", "Strict").create(&sent).await,
        400,
        r#"unknown field "spec.typo""#,
    );
    let stored = api.create(&sent).await.unwrap();
    let expected = json!({"serial": "1", "limit": 2, "mode": "slow", "free": {"any": 1}, "ports": [{"port": 1, "protocol": "TCP"}]});
    assert_eq!(stored["spec"], expected);
    for (spec, words) in [
        (json!({"size": 3}), "size is over the limit"),
        (json!({"serial": "2"}), "serial is immutable"),
        (json!({"size": "big"}), "spec.size in body must be of type integer"),
        (json!({"mode": "idle"}), r#"spec.mode: Unsupported value: "idle""#),
        (json!({"tags": ["a", "a"]}), "spec.tags[1]: Duplicate value"),
    ] {
        assert_refused(api.patch(&stored, Patch::Merge(json!({"spec": spec}))).await, 422, words);
    }
}

async fn pages_come_from_one_moment(api: Api) {
    let map = |name| config_map(name, json!({"labels": {"test": "pages"}}));
    for name in ["page-a", "page-b", "page-c"] {
        api.create(&map(name)).await.unwrap();
    }
    let paged = api.with("labelSelector", "test=pages").with("limit", 2);
    let first = paged.page(&map("")).await.unwrap();
    api.delete(&map("page-c")).await.unwrap();
    api.create(&map("page-d")).await.unwrap();
    let second =
        paged.with("continue", first["metadata"]["continue"].as_str().unwrap()).page(&map("")).await.unwrap();
    assert_eq!(names(first["items"].as_array().unwrap()), ["page-a", "page-b"]);
    assert_eq!(names(second["items"].as_array().unwrap()), ["page-c"]);
    assert_eq!(second["metadata"], json!({"resourceVersion": first["metadata"]["resourceVersion"]}));
}

async fn selectors_and_delete_collection(api: Api) {
    for (name, labels) in [
        ("s1", json!({"tier": "a", "n": "1"})),
        ("s2", json!({"tier": "b", "n": "5"})),
        ("s3", json!({"tier": "c"})),
    ] {
        api.create(&config_map(name, json!({"labels": labels}))).await.unwrap();
    }
    let all = config_map("", json!({}));
    for (selector, expected) in [
        ("tier in (a, c)", "s1 s3"),
        ("tier,tier!=a", "s2 s3"),
        ("tier,!n", "s3"),
        ("n>2", "s2"),
        ("n,tier notin (b)", "s1"),
    ] {
        assert_eq!(names(&api.with("labelSelector", selector).list(&all).await.unwrap()).join(" "), expected);
    }
    assert_eq!(names(&api.with("fieldSelector", "metadata.name=s2").list(&all).await.unwrap()), ["s2"]);
    assert_refused(api.with("fieldSelector", "data.a=1").list(&all).await, 400, "BadRequest");
    assert_refused(api.with("labelSelector", "a in b").list(&all).await, 400, "unable to parse");
    api.with("labelSelector", "n").delete(&all).await.unwrap();
    assert_eq!(names(&api.with("labelSelector", "tier").list(&all).await.unwrap()), ["s3"]);
}

async fn finalizers_hold_an_object(api: Api) {
    let held = api.create(&config_map("held", json!({"finalizers": ["example.com/a"]}))).await.unwrap();
    assert!(api.delete(&held).await.unwrap()["metadata"]["deletionTimestamp"].is_string());
    let finalizers = |list| Patch::Merge(json!({"metadata": {"finalizers": list}}));
    assert_refused(api.patch(&held, finalizers(json!(["example.com/b"]))).await, 422, "no new finalizers");
    api.patch(&held, finalizers(json!([]))).await.unwrap();
    assert_refused(api.get(&held).await, 404, "NotFound");
}

async fn a_watch_follows_its_selector(api: Api) {
    let created = api.create(&config_map("watched", json!({}))).await.unwrap();
    for labels in [json!({"watch": "yes"}), json!({"other": "x"}), json!({"watch": "no"})] {
        api.patch(&created, Patch::Merge(json!({"metadata": {"labels": labels}}))).await.unwrap();
    }
    let from = api.with("resourceVersion", created["metadata"]["resourceVersion"].as_str().unwrap());
    let mut watch = from.with("labelSelector", "watch=yes").watch(&created).await.unwrap();
    let mut version = Value::Null;
    for expected in ["ADDED", "MODIFIED", "DELETED"] {
        let event = watch.next().await.unwrap().unwrap();
        assert_eq!(
            (&event["type"], &event["object"]["metadata"]["labels"]["watch"]),
            (&json!(expected), &json!("yes"))
        );
        version = event["object"]["metadata"]["resourceVersion"].clone();
    }
    assert_eq!(version, api.get(&created).await.unwrap()["metadata"]["resourceVersion"]);
}

async fn tables_and_metadata(api: Api) {
    let shown = api.create(&widget("shown", json!({"spec": {"size": 3}}))).await.unwrap();
    let ready = json!({"status": {"conditions": [{"type": "Busy", "status": "False"}, {"type": "Ready", "status": "True"}]}});
    api.status().patch(&shown, Patch::Merge(ready)).await.unwrap();
    let viewed = |form: &str| {
        api.with("fieldSelector", "metadata.name=shown")
            .accept(&format!("application/json;as={form};g=meta.k8s.io;v=v1"))
    };
    assert_eq!(viewed("Table").page(&shown).await.unwrap()["rows"][0]["cells"], json!(["shown", 3, "True"]));
    let list = viewed("PartialObjectMetadataList").page(&shown).await.unwrap();
    let event = viewed("PartialObjectMetadata").watch(&shown).await.unwrap().next().await.unwrap().unwrap();
    for partial in [&list["items"][0], &event["object"]] {
        assert_eq!((&partial["kind"], &partial["spec"]), (&json!("PartialObjectMetadata"), &Value::Null));
        assert_eq!(partial["metadata"]["uid"], shown["metadata"]["uid"]);
    }
}

async fn a_job_template_is_steered_only_before_it_starts(api: Api) {
    let job = api.create(&job("steered", json!({"suspend": true}))).await.unwrap();
    assert_eq!(
        job["spec"]["selector"]["matchLabels"]["batch.kubernetes.io/controller-uid"],
        job["metadata"]["uid"]
    );
    let pod_patch = |spec| Patch::Merge(json!({"spec": {"template": {"spec": spec}}}));
    api.patch(&job, pod_patch(json!({"nodeSelector": {"zone": "a"}}))).await.unwrap();
    assert_refused(api.patch(&job, pod_patch(pod_spec("2"))).await, 422, "field is immutable");
    api.status()
        .patch(&job, Patch::Merge(json!({"status": {"startTime": "2026-01-01T00:00:00Z"}})))
        .await
        .unwrap();
    assert_refused(
        api.patch(&job, pod_patch(json!({"nodeSelector": null}))).await,
        422,
        "field is immutable",
    );
    assert_eq!(
        api.delete_with(&job, Value::Null).await.unwrap()["metadata"]["finalizers"],
        json!(["orphan"])
    );
}

async fn a_gated_pod_takes_a_node_selector(api: Api) {
    let spec = with(pod_spec("0.5"), json!({"schedulingGates": [{"name": "example.com/wait"}]}));
    let pod =
        api.create(&with(reference("v1", "Pod", "default", "gated"), json!({"spec": spec}))).await.unwrap();
    assert_eq!(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"], "500m");
    assert_eq!(
        (&pod["status"]["conditions"][0]["reason"], &pod["status"]["qosClass"]),
        (&json!("SchedulingGated"), &json!("Burstable"))
    );
    let patch = |spec| Patch::Merge(json!({"spec": spec}));
    api.patch(&pod, patch(json!({"nodeSelector": {"zone": "a"}, "schedulingGates": null}))).await.unwrap();
    assert_refused(
        api.patch(&pod, patch(json!({"nodeSelector": {"rack": "1"}}))).await,
        422,
        "pod updates may not change",
    );
    assert_refused(api.patch(&pod, patch(spec)).await, 422, "only deletion is allowed");
}

async fn a_new_pod_gets_its_namespace_and_class_defaults(api: Api) {
    let limits = json!({"spec": {"limits": [{"type": "Container", "default": {"memory": "1Gi"}}]}});
    let runtime = json!({"handler": "heavy", "overhead": {"podFixed": {"cpu": "100m"}}});
    api.install(&[
        reference("v1", "Namespace", "", "limited"),
        with(reference("v1", "LimitRange", "limited", "limits"), limits),
        with(reference("scheduling.k8s.io/v1", "PriorityClass", "", "high"), json!({"value": 7})),
        with(reference("node.k8s.io/v1", "RuntimeClass", "", "heavy"), runtime),
    ])
    .await
    .unwrap();
    // The real admission plugins read caches that follow a moment behind.
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    let pod = |spec| with(reference("v1", "Pod", "limited", "a"), json!({"spec": with(pod_spec("1"), spec)}));
    assert_refused(api.create(&pod(json!({"priorityClassName": "none"}))).await, 403, "no PriorityClass");
    let spec = api
        .create(&pod(json!({"priorityClassName": "high", "runtimeClassName": "heavy"})))
        .await
        .unwrap()["spec"]
        .take();
    assert_eq!((&spec["priority"], &spec["overhead"]), (&json!(7), &json!({"cpu": "100m"})));
    assert_eq!(
        spec["containers"][0]["resources"],
        json!({"limits": {"memory": "1Gi"}, "requests": {"cpu": "1", "memory": "1Gi"}})
    );
    assert_eq!(spec["tolerations"].as_array().unwrap().len(), 2);
}

async fn events_are_served_by_both_groups(api: Api) {
    let event = with(
        reference("events.k8s.io/v1", "Event", "default", "a.1"),
        json!({
            "eventTime": "2026-01-01T00:00:00.000000Z", "type": "Normal", "reason": "Admitted", "action": "Admit", "note": "hello",
            "reportingController": "example.com/test", "reportingInstance": "test-1",
            "regarding": {"kind": "Widget", "namespace": "default", "name": "a"},
        }),
    );
    assert_refused(
        api.create(&with(event.clone(), json!({"eventTime": "2026-01-01T00:00:00Z"}))).await,
        400,
        "BadRequest",
    );
    assert_refused(api.create(&with(event.clone(), json!({"note": "x".repeat(1025)}))).await, 422, "1024");
    api.create(&event).await.unwrap();
    let about = api.with("fieldSelector", "involvedObject.name=a,involvedObject.kind=Widget");
    let found = about.list(&reference("v1", "Event", "default", "")).await.unwrap();
    assert_eq!(
        (&found[0]["message"], &found[0]["reportingComponent"]),
        (&json!("hello"), &json!("example.com/test"))
    );
}

async fn strategic_patches_merge_lists_by_key(api: Api) {
    let template = with(
        reference("v1", "PodTemplate", "default", "merged"),
        json!({"template": {"spec": pod_spec("1")}}),
    );
    api.create(&template).await.unwrap();
    let patched = async |container| {
        let patch = json!({"template": {"spec": {"containers": [with(json!({"name": "main"}), container)]}}});
        api.patch(&template, Patch::Strategic(patch)).await.unwrap()["template"]["spec"]["containers"][0]
            .take()
    };
    patched(json!({"env": [{"name": "A"}, {"name": "B"}, {"name": "C"}]})).await;
    let container = patched(json!({
        "$setElementOrder/env": [{"name": "C"}, {"name": "D"}, {"name": "A"}],
        "env": [{"name": "D", "value": "4"}, {"name": "B", "$patch": "delete"}],
    }))
    .await;
    assert_eq!(container["env"], json!([{"name": "C"}, {"name": "D", "value": "4"}, {"name": "A"}]));
    assert_eq!(container["image"], "busybox:1");
}
