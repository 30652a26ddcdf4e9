use berth_api::KueueVersion;
use berth_api::field::summarize;
use berth_api::v1beta2::PodSetUpdate;
use serde_json::json;

use super::*;
use crate::{Grant, Kinds, WebhookContext};

const IN_SCOPE: WebhookContext = WebhookContext {
    namespace_in_scope: true,
    has_default_queue: false,
    has_default_class: false,
    has_managed_ancestor: false,
    is_dispatched: false,
};
const LWS: ServingKind = ServingKind::LeaderWorkerSet;

fn enabling(frameworks: &[&str]) -> Settings {
    let config = json!({"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration",
        "integrations": {"frameworks": frameworks}});
    Settings::from_value(KueueVersion::V0_19, config, None, None).unwrap()
}

fn settings() -> Settings {
    enabling(&["pod", "deployment", "statefulset", LWS.framework()])
}

fn with(mut object: Value, fields: Value) -> Value {
    json_patch::merge(&mut object, &fields);
    object
}

fn template(cpu: &str) -> Value {
    json!({"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": cpu}}}]}})
}

fn queued(fields: Value) -> Value {
    with(json!({"metadata": {"name": "web", "uid": "u", "labels": {keys::QUEUE_LABEL: "team"}}}), fields)
}

fn gated(fields: Value) -> Value {
    let mut pod = with(queued(template("1")), fields);
    default_pod(&mut pod, IN_SCOPE, &settings()).unwrap();
    pod
}

fn read(pod: &Value) -> Pod {
    let membership = Pod::membership(&json::metadata(pod).unwrap(), &settings()).unwrap();
    Pod::read(pod, membership, &settings()).unwrap()
}

fn started(pod: &Value, grant: &Grant) -> Value {
    let mut after = pod.clone();
    json_patch::patch(&mut after, &read(pod).start(grant).unwrap().patch).unwrap();
    after
}

fn serving(kind: ServingKind, spec: Value) -> Value {
    let mut object = queued(json!({"spec": spec}));
    default_serving(kind, &mut object, IN_SCOPE, &Kinds::new(settings().into())).unwrap();
    object
}

fn leader_and_workers() -> Value {
    let group = json!({"size": 3, "leaderTemplate": template("2"), "workerTemplate": template("1")});
    serving(LWS, json!({"replicas": 2, "leaderWorkerTemplate": group}))
}

#[test]
fn only_a_queued_pod_of_ours_is_gated() {
    let unchanged = |pod: Value, context, settings: &Settings| {
        let mut after = pod.clone();
        default_pod(&mut after, context, settings).unwrap();
        after == pod
    };
    let pod = || queued(template("1"));
    assert!(!unchanged(pod(), IN_SCOPE, &settings()));
    assert!(unchanged(template("1"), IN_SCOPE, &settings()));
    assert!(unchanged(pod(), WebhookContext::default(), &settings()));
    assert!(unchanged(pod(), WebhookContext { has_managed_ancestor: true, ..IN_SCOPE }, &settings()));
    assert!(unchanged(pod(), IN_SCOPE, &enabling(&["deployment"])));
    assert!(unchanged(gated(json!({})), IN_SCOPE, &settings()));
}

#[test]
fn a_start_opens_only_our_gates_and_changes_nothing_else() {
    let pod =
        gated(json!({"spec": {"novelty": {"a": []}, "schedulingGates": [{"name": "example.com/wait"}]}}));
    let update =
        PodSetUpdate { node_selector: [("pool".into(), "a".into())].into(), ..PodSetUpdate::default() };
    let expected =
        json!({"spec": {"nodeSelector": {"pool": "a"}, "schedulingGates": [{"name": "example.com/wait"}]}});
    assert_eq!(started(&pod, &Grant { updates: vec![update], ..Grant::default() }), with(pod, expected));
}

#[test]
fn the_topology_gate_stays_while_the_pod_awaits_its_domain() {
    let grant = Grant { scheduling_gates: vec![keys::TOPOLOGY_GATE.into()], ..Grant::default() };
    assert_eq!(
        started(&gated(json!({})), &grant)["spec"]["schedulingGates"],
        json!([{"name": keys::TOPOLOGY_GATE}])
    );
}

#[test]
fn a_running_pod_cannot_leave_what_pays_for_it() {
    let marks = json!({keys::POD_GROUP_NAME: "crew", keys::POD_GROUP_TOTAL_COUNT: "2"});
    let running = started(&gated(json!({"metadata": {"annotations": marks}})), &Grant::default());
    for (map, key, value) in [
        ("labels", keys::MANAGED_LABEL, Value::Null),
        ("labels", keys::QUEUE_LABEL, json!("other")),
        ("annotations", keys::POD_GROUP_NAME, json!("other")),
        ("annotations", keys::ROLE_HASH, json!("other")),
    ] {
        let changed = with(running.clone(), json!({"metadata": {map: {key: value}}}));
        let errors = summarize(&validate_pod(&changed, Some(&running), false, &settings()));
        assert!(errors.contains(&format!("metadata.{map}[{key}]")), "{key}: {errors}");
    }
}

#[test]
fn a_malformed_pod_that_is_stored_can_still_lose_its_finalizer() {
    let pod = gated(json!({"metadata": {"annotations": {keys::POD_GROUP_TOTAL_COUNT: "none"}}}));
    assert_eq!(validate_pod(&pod, None, false, &settings()).len(), 1);
    let released = with(pod.clone(), json!({"metadata": {"finalizers": null}}));
    assert_eq!(validate_pod(&released, Some(&pod), false, &settings()), []);
}

#[test]
fn a_group_of_a_leaderworkerset_is_a_leader_and_its_workers() {
    let (object, settings) = (leader_and_workers(), settings());
    let mut draft = draft_for_serving(LWS, &object, &settings).unwrap();
    ServingWorkload::read(LWS, &object, &settings).unwrap().unwrap().specialize(
        &mut draft,
        1,
        &settings.gates,
    );
    let pod_sets: Vec<_> = draft.spec.pod_sets.iter().map(|it| (it.name.as_str(), it.count)).collect();
    assert_eq!(pod_sets, [("leader", 1), ("worker", 2)]);
    assert!(
        draft.metadata.name.starts_with("leaderworkerset-web-1-") && draft.metadata.controller().is_none()
    );
}

#[test]
fn a_surge_gets_groups_only_while_it_rolls() {
    let groups = |surge: Value, status: Value| {
        let strategy = json!({"rollingUpdateConfiguration": {"maxSurge": surge}});
        let rollout = json!({"spec": {"rolloutStrategy": strategy}, "status": status});
        let serving =
            ServingWorkload::read(LWS, &with(leader_and_workers(), rollout), &settings()).unwrap().unwrap();
        (serving.groups, serving.max_groups)
    };
    let updated = |count: i32| json!({"replicas": 3, "updatedReplicas": count});
    assert_eq!([1, 2, 3].map(|count| groups(json!(1), updated(count))), [(3, 3), (3, 3), (2, 3)]);
    let in_progress = json!({"conditions": [{"type": "UpdateInProgress", "status": "True"}]});
    assert_eq!(groups(json!(1), with(updated(3), in_progress)), (3, 3));
    let surges = [json!(0), json!("1%"), json!("51%"), json!(9), json!(-1), Value::Null];
    assert_eq!(
        surges.map(|surge| groups(surge, updated(1))),
        [(2, 2), (3, 3), (3, 4), (3, 4), (2, 2), (2, 2)]
    );
}

fn annotated(annotations: Value) -> Value {
    with(template("1"), json!({"metadata": {"annotations": annotations}}))
}

fn refusal(kind: ServingKind, new: &Value, old: Option<&Value>) -> String {
    validate_serving(kind, new, old, &settings()).iter().map(ToString::to_string).collect()
}

#[test]
fn the_topology_annotations_of_a_queued_template_are_checked() {
    let clashing = annotated(json!({keys::REQUIRED_TOPOLOGY: "rack", keys::PREFERRED_TOPOLOGY: "rack"}));
    for kind in [ServingKind::StatefulSet, ServingKind::Deployment] {
        let spec = json!({"template": clashing});
        let message = refusal(kind, &serving(kind, spec.clone()), None);
        let path = format!("spec.template.metadata.annotations[{}]", keys::PREFERRED_TOPOLOGY);
        assert!(message.starts_with(&path), "{message}");
        assert_eq!(refusal(kind, &json!({"metadata": {"name": "unqueued"}, "spec": spec}), None), "");
    }
}

#[test]
fn a_statefulset_has_at_least_one_slice_or_no_pods() {
    let (kind, sliced) =
        (ServingKind::StatefulSet, json!({keys::SLICE_REQUIRED_TOPOLOGY: "rack", keys::SLICE_SIZE: "2"}));
    let of_size =
        |replicas| serving(kind, json!({"replicas": replicas, "template": annotated(sliced.clone())}));
    assert!(refusal(kind, &of_size(1), None).contains(keys::SLICE_SIZE));
    assert_eq!(refusal(kind, &of_size(0), Some(&of_size(4))), "");
}

#[test]
fn an_index_offset_is_a_whole_number_and_not_for_a_pod_set_group() {
    let alone = |offset| {
        let group = json!({"size": 3, "workerTemplate": annotated(json!({keys::POD_INDEX_OFFSET: offset}))});
        refusal(LWS, &serving(LWS, json!({"leaderWorkerTemplate": group})), None)
    };
    assert_eq!([alone("0"), alone("1")], ["", ""]);
    for offset in ["-1", "one", "", "2147483648"] {
        assert!(alone(offset).contains("pod-index-offset]: Invalid value"), "{offset}");
    }

    let together = annotated(json!({keys::POD_SET_GROUP_NAME: "pair", keys::REQUIRED_TOPOLOGY: "rack"}));
    let offset = with(together.clone(), annotated(json!({keys::POD_INDEX_OFFSET: "1"})));
    let group = json!({"size": 3, "leaderTemplate": together, "workerTemplate": offset});
    let both = serving(LWS, json!({"leaderWorkerTemplate": group}));
    assert!(refusal(LWS, &both, None).contains("pod-index-offset]: Forbidden"));
    assert_eq!(refusal(LWS, &both, Some(&both)), "");
}

#[test]
fn a_statefulset_cannot_slip_its_rules_by_naming_another_parent() {
    let kind = ServingKind::StatefulSet;
    let naming = |parent: Value| {
        queued(json!({"spec": {"template": annotated(json!({keys::POD_SUSPENDING_PARENT: parent}))}}))
    };
    let (own, child) = (naming(json!("statefulset")), naming(json!(LWS.framework())));
    for (new, old) in [(&child, &own), (&own, &child), (&naming(Value::Null), &child)] {
        assert!(refusal(kind, new, Some(old)).contains(keys::POD_SUSPENDING_PARENT));
    }
    let edited = |spec| refusal(kind, &with(child.clone(), json!({"spec": spec})), Some(&child));
    assert_eq!(edited(json!({"replicas": 3})), "");
    assert!(edited(json!({"template": template("2")})).contains("resources.requests"));
}

#[test]
fn a_statefulsets_ranks_begin_at_its_first_ordinal() {
    let set = serving(ServingKind::StatefulSet, json!({"ordinals": {"start": 5}, "template": template("1")}));
    let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "web", "uid": "u", "controller": true});
    let mut pod =
        gated(with(set["spec"]["template"].clone(), json!({"metadata": {"ownerReferences": [owner]}})));
    let serving = ServingWorkload::read(ServingKind::StatefulSet, &set, &settings()).unwrap().unwrap();
    let edit = read(&pod).join_group(&serving, "group", &settings().gates).unwrap();
    json_patch::patch(&mut pod, &edit.patch).unwrap();
    assert_eq!(pod["metadata"]["annotations"][keys::POD_INDEX_OFFSET], "5");
}

#[test]
fn a_serving_workload_may_change_its_image_but_not_its_size_or_shape() {
    let old = serving(ServingKind::StatefulSet, json!({"replicas": 2, "template": template("1")}));
    let refusal = |spec: Value| {
        let new = with(old.clone(), json!({"spec": spec}));
        summarize(&validate_serving(ServingKind::StatefulSet, &new, Some(&old), &settings()))
    };
    let mut newer = template("1000m");
    newer["spec"]["containers"][0]["image"] = json!("newer");
    assert_eq!(refusal(json!({"replicas": 0, "template": newer})), summarize(&[]));
    assert!(refusal(json!({"replicas": 3})).starts_with("spec.replicas"));
    assert!(
        refusal(json!({"template": template("2")})).starts_with("spec.template.spec.containers[0].resources")
    );
}

#[test]
fn only_controllers_make_the_pods_and_statefulsets_of_a_serving_workload() {
    let naming = |parent: &str| annotated(json!({keys::POD_SUSPENDING_PARENT: parent}));
    let pod = |parent| with(naming(parent), json!({"kind": "Pod"}));
    let set = |parent| json!({"kind": "StatefulSet", "spec": {"template": naming(parent)}});
    let maker = |new: Value, old: Option<Value>| required_creator(&new, old.as_ref()).map(|(maker, _)| maker);
    let (parents, own) = (["deployment", "statefulset", LWS.framework()], Some(ServingKind::StatefulSet));
    assert_eq!(parents.map(|parent| maker(pod(parent), None)), [None, own, own]);
    assert_eq!(parents.map(|parent| maker(set(parent), None)), [None, None, Some(LWS)]);
    assert_eq!(
        ["", LWS.framework()].map(|old| maker(set(LWS.framework()), Some(set(old)))),
        [Some(LWS), None]
    );
}
