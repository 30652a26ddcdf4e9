use berth_api::KueueVersion;
use berth_api::config::Settings;
use serde_json::{Value, json};

use super::*;

/// Returns the charge for a pod with this spec, or its fault.
fn charged(spec: Value, limit: Value, resources: Value) -> String {
    let config = json!({"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", "resources": resources});
    let settings = Settings::from_value(KueueVersion::V0_19, config, None, None).unwrap();
    let range: LimitRange = serde_json::from_value(json!({"spec": {"limits": [limit]}})).unwrap();
    let sandbox =
        json!({"overhead": {"podFixed": {"cpu": "250m"}}, "scheduling": {"nodeSelector": {"pool": "boxed"}}});
    let runtime_classes = serde_json::from_value(json!({"sandbox": sandbox})).unwrap();
    let context = ChargeContext {
        places: false,
        limits: Limits::merged([&range].into_iter()),
        runtime_classes: &runtime_classes,
        namespace: "",
        devices: &Devices::default(),
        settings: &settings,
    };
    let charge = charge(
        0,
        &PodSetShape::new(&PodSet { template: json!({"spec": spec}), ..PodSet::default() }),
        &context,
    );
    let amounts: Vec<_> = charge
        .requests
        .iter()
        .map(|(name, amount)| format!("{name}={}", to_quantity(name, *amount)))
        .collect();
    charge.fault.map_or(amounts.join(" "), |(Fault::Invalid(cause) | Fault::Uncountable(cause))| cause)
}

fn plain(spec: Value) -> String {
    charged(spec, json!({}), json!({}))
}

fn asking(requests: Value) -> Value {
    json!({"resources": {"requests": requests}})
}

#[test]
fn an_init_container_runs_beside_the_sidecars_before_it() {
    let sidecar = json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": 1, "memory": "1Gi"}}});
    let init = [asking(json!({"cpu": 4})), sidecar, asking(json!({"cpu": "3500m"}))];
    let spec = json!({"initContainers": init, "containers": [asking(json!({"cpu": 2, "memory": "1Gi"}))]});
    assert_eq!(plain(spec), "cpu=4500m memory=2Gi");
}

#[test]
fn pod_level_requests_override_and_overhead_adds() {
    let containers = [asking(json!({"cpu": 1, "example.com/gpu": 2}))];
    let spec = json!({"containers": containers, "resources": {"requests": {"cpu": 3}}, "runtimeClassName": "sandbox"});
    assert_eq!(plain(spec), "cpu=3250m example.com/gpu=2");
}

#[test]
fn a_pod_level_limit_stands_in_only_for_what_no_container_asks_for() {
    let limits = json!({"limits": {"cpu": 4, "memory": "8Gi", "hugepages-2Mi": "8Mi"}});
    let container = json!({"resources": {"limits": {"cpu": 1, "hugepages-2Mi": "2Mi"}}});
    let spec = json!({"containers": [container], "resources": limits});
    assert_eq!(plain(spec.clone()), "cpu=1 hugepages-2Mi=8Mi memory=8Gi");
    // The LimitRange comes too late to lower the pod's request.
    let range = json!({"type": "Container", "defaultRequest": {"memory": "1Gi"}});
    assert_eq!(charged(spec, range, json!({})), "cpu=1 hugepages-2Mi=8Mi memory=8Gi");
    let init = json!({"initContainers": [asking(json!({"cpu": 2}))], "containers": [{}], "resources": {"limits": {"cpu": 4}}});
    assert_eq!(plain(init), "cpu=2");
}

#[test]
fn own_limits_come_before_the_limit_range() {
    let range = json!({"type": "Container", "defaultRequest": {"cpu": 1}, "default": {"memory": "2Gi"}});
    let spec = json!({"containers": [{"resources": {"limits": {"cpu": 3}}}, {}]});
    assert_eq!(charged(spec, range, json!({})), "cpu=4 memory=4Gi");
}

#[test]
fn a_negative_request_offsets_nothing_and_fractions_round_up() {
    let spec = json!({"containers": [asking(json!({"cpu": "100u", "memory": "1500m"})), asking(json!({"cpu": -5}))]});
    assert_eq!(plain(spec), "cpu=1m memory=2");
}

#[test]
fn transformations_take_one_pass_and_see_what_is_excluded() {
    let resources = json!({"excludeResourcePrefixes": ["free/"], "transformations": [
        {"input": "x/vram", "strategy": "Replace", "multiplyBy": "x/card", "outputs": {"x/card": "500m"}},
        {"input": "x/card", "outputs": {"x/credits": 10}},
        {"input": "free/nic", "outputs": {"x/credits": 1}},
        {"input": "x/lane", "strategy": "Replace", "multiplyBy": "free/nic", "outputs": {"x/lanes": 1}},
    ]});
    let spec = json!({"containers": [asking(json!({"x/card": 2, "x/vram": 8, "free/nic": 3, "x/lane": 2}))]});
    assert_eq!(charged(spec, json!({}), resources), "x/card=10 x/credits=23 x/lanes=6");
}

#[test]
fn faults_name_their_field() {
    let over = json!({"containers": [{}, {"resources": {"requests": {"cpu": 2}, "limits": {"cpu": 1}}}]});
    assert!(
        plain(over).starts_with("resources validation failed: spec.podSets[0].template.spec.containers[1]: ")
    );
    let large = json!({"containers": [asking(json!({"cpu": 1})), asking(json!({"cpu": 2}))]});
    assert!(
        charged(large, json!({"type": "Pod", "max": {"cpu": 2}}), json!({}))
            .ends_with("above the limitRange max")
    );
    let garbled = plain(json!({"containers": [asking(json!({"cpu": "lots"}))]}));
    assert!(
        garbled.starts_with("spec.podSets[0].template.spec: containers[0].resources.requests.cpu: "),
        "{garbled}"
    );
    assert!(plain(json!({"runtimeClassName": "absent"})).ends_with("RuntimeClass absent doesn't exist"));
    assert_eq!(
        plain(json!({"runtimeClassName": "sandbox", "nodeSelector": {"pool": "plain"}})),
        "spec.podSets[0].template.spec.nodeSelector[pool]: RuntimeClass sandbox selects another value"
    );
}

#[test]
fn a_pod_past_a_limit_is_not_counted() {
    let cause = plain(json!({"initContainers": vec![json!({}); 1000], "containers": [{}]}));
    assert_eq!(cause, "spec.podSets[0].template.spec: it has 1001 containers, and the limit is 1000");
}

#[test]
fn a_shape_is_sized_once_for_each_set_of_limits() {
    let shape =
        PodSetShape::new(&PodSet { template: json!({"spec": {"containers": [{}]}}), ..PodSet::default() });
    let size = |cores: i64| {
        let range = json!({"spec": {"limits": [{"type": "Container", "default": {"cpu": cores}}]}});
        let limits = Limits::merged([&serde_json::from_value(range).unwrap()].into_iter());
        shape.sizing.of(shape.pod.as_ref().unwrap(), &limits, &ResourceList::new(), &Path::default)
    };
    assert!(std::sync::Arc::ptr_eq(&size(1), &size(1)));
    assert_eq!(to_amounts(&size(2).total), [("cpu".into(), 2000)]);
}

#[test]
fn a_pod_level_request_cannot_undercut_the_containers() {
    let containers = [asking(json!({"cpu": 8, "memory": "1Gi"}))];
    let own = json!({"requests": {"cpu": 0, "memory": "2Gi"}});
    let spec = json!({"containers": containers, "resources": own, "runtimeClassName": "sandbox"});
    assert_eq!(plain(spec), "cpu=8250m memory=2Gi");
}
