//! Placing pods only on nodes that have their devices.

use berth_testbed::Scene;
use berth_testbed::fixtures::{With, priority_class};
use serde_json::{Value, json};

use super::latest;
use crate::devices::{claiming, object, slice, team_with, template};
use crate::topology::{ONLY_HOST, add_node, add_topology};
use crate::{PRIORITY, leave_waiting_as, preempting, run, see_evicted};

crate::scenarios![
    pods_go_where_devices_are_free_and_preempt_for_them with feasible(),
    selectors_and_taints_rule_nodes_out with feasible(),
];

const GPU: &str = "example.com/gpu";
const NO_ROOM: &str = "TopologyPlacementFailed";

fn feasible() -> Value {
    latest(&["KueueDRADeviceFeasibility", "KueueDRAIntegrationDeviceTaints"])
        .with(json!({"resources": {"deviceClassMappings": [{"name": GPU, "deviceClassNames": ["card"]}]}}))
}

fn cards_on(node: &str, cards: &[Value]) -> Value {
    let devices =
        cards.iter().enumerate().map(|(index, it)| it.clone().with(json!({"name": format!("c{index}")})));
    slice(node, json!({}))
        .with_spec(json!({"allNodes": null, "nodeName": node, "devices": devices.collect::<Value>()}))
}

fn model(name: &str) -> Value {
    json!({"attributes": {"model": {"string": name}}})
}

/// The nodes are `a`, `b` and `c`. The objects of an earlier scenario are replaced.
async fn site(scene: &Scene, devices: Vec<Value>) {
    for host in ["a", "b", "c"] {
        add_node(scene, "r1", host, 4).await;
    }
    add_topology(scene).await;
    for kind in ["DeviceClass", "ResourceSlice", "ResourceClaimTemplate"] {
        scene.api.delete(&object(kind, "", Value::Null)).await.unwrap();
    }
    scene.create([object("DeviceClass", "card", json!({}))].into_iter().chain(devices)).await;
    scene.queue(preempting(team_with(GPU, "9"))).await;
}

async fn host_of(scene: &Scene, job: Value) -> Value {
    let name = run(scene, job).await["metadata"]["name"].as_str().unwrap().to_owned();
    scene.workload(&name).now().await.pointer(ONLY_HOST).unwrap().clone()
}

async fn pods_go_where_devices_are_free_and_preempt_for_them(scene: &mut Scene) {
    let pair = template("pair", json!({"deviceClassName": "card", "count": 2}));
    site(scene, vec![pair, cards_on("a", &[model("new")]), cards_on("b", &[model("new"), model("new")])])
        .await;
    scene.create([priority_class("high", 9)]).await;
    assert_eq!(host_of(scene, claiming("first", 1, "pair").labelled(PRIORITY, "high")).await, "b");
    scene.kill_manager().await;
    scene.start_manager().await;
    leave_waiting_as(scene, claiming("second", 1, "pair"), NO_ROOM).await;
    scene.create([cards_on("c", &[model("new"), model("new")])]).await;
    scene.workload("second").has(ONLY_HOST, "c").await;
    scene.job("second").runs().await;

    scene.create([claiming("urgent", 1, "pair").labelled(PRIORITY, "high")]).await;
    see_evicted(scene, "second", "Preempted").await;
    scene.workload("urgent").has(ONLY_HOST, "c").await;
}

async fn selectors_and_taints_rule_nodes_out(scene: &mut Scene) {
    let selector = json!({"cel": {"expression": "device.attributes['gpu.example.com'].model == 'new'"}});
    let new = json!({"deviceClassName": "card", "selectors": [selector]});
    let tolerant = new.clone().with(json!({"tolerations": [{"key": "hot", "operator": "Exists"}]}));
    let hot = model("new").with(json!({"taints": [{"key": "hot", "effect": "NoSchedule"}]}));
    let slices =
        [cards_on("a", &[model("old")]), cards_on("b", &[hot]), cards_on("c", &[model("new"), model("old")])];
    site(scene, [template("new", new), template("tolerant", tolerant)].into_iter().chain(slices).collect())
        .await;
    assert_eq!(host_of(scene, claiming("first", 1, "new")).await, "c");
    leave_waiting_as(scene, claiming("second", 1, "new"), NO_ROOM).await;
    assert_eq!(host_of(scene, claiming("repair", 1, "tolerant")).await, "b");
}

/// The sandbox does not serve these rules.
#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn a_taint_rule_keeps_pods_off_a_node_on_a_real_server() {
    let scene = &Scene::on_cluster(env!("CARGO_BIN_EXE_berth").as_ref(), feasible()).await;
    let spec = json!({"deviceSelector": {"pool": "a"}, "taint": {"key": "repair", "effect": "NoSchedule"}});
    let rule =
        berth_testbed::reference("resource.k8s.io/v1alpha3", "DeviceTaintRule", "", "repair").with_spec(spec);
    let one = template("one", json!({"deviceClassName": "card"}));
    site(scene, vec![rule.clone(), one, cards_on("a", &[model("new")]), cards_on("b", &[model("new")])])
        .await;
    assert_eq!(host_of(scene, claiming("first", 1, "one")).await, "b");
    leave_waiting_as(scene, claiming("second", 1, "one"), NO_ROOM).await;
    scene.subject(rule).delete().await;
    scene.workload("second").has(ONLY_HOST, "a").await;
}
