//! Workloads that are spread over racks.

use berth_testbed::Scene;
use berth_testbed::fixtures::With;
use serde_json::{Value, json};

use super::latest;
use crate::pods::{queueing_pods, single};
use crate::topology::{ONLY_HOST, add_node, host_of, in_one_rack, site};
use crate::{leave_waiting_as, run};

crate::scenarios![
    a_replica_waits_rather_than_crowd_a_rack_even_across_a_restart with spreading(),
    plain_pods_are_spread_too with spreading().with(queueing_pods()),
    a_rule_that_cannot_be_read_is_refused with spreading(),
    without_the_gate_the_annotation_does_nothing with latest(&[]),
];

const SPREADING: &str = "kueue.x-k8s.io/podset-topology-spreading";
const RULE: &str = r#"{"workloadLabelSelectors": [{"key": "app", "operator": "In", "values": ["chat"]}],
    "rules": [{"topologyKey": "example.com/rack", "maxShareAllowingPlacement": "0.5"}]}"#;

fn spreading() -> Value {
    latest(&["TASTopologySpreading"]).with(json!({"integrations": {"labelKeysToCopy": ["app"]}}))
}

fn replica(name: &str, rule: &str) -> Value {
    in_one_rack(name, 1)
        .labelled("app", "chat")
        .with_spec(json!({"template": json!({}).annotated(SPREADING, rule)}))
}

async fn a_replica_waits_rather_than_crowd_a_rack_even_across_a_restart(scene: &mut Scene) {
    site(scene, &[("r1", "a", 4)]).await;
    // It has no rule of its own, and still counts.
    run(scene, in_one_rack("first", 1).labelled("app", "chat")).await;
    scene.kill_manager().await;
    scene.start_manager().await;
    let refusal = leave_waiting_as(scene, replica("second", RULE), "TopologyPlacementFailed").await;
    assert!(refusal.ends_with("topology spreading excluded 1 domain"), "{refusal}");
    leave_waiting_as(scene, replica("third", RULE), "TopologyPlacementFailed").await;

    add_node(scene, "r2", "b", 1).await;
    let mut hosts = Vec::new();
    for name in ["second", "third"] {
        scene.job(name).runs().await;
        hosts.push(scene.workload(name).now().await.pointer(ONLY_HOST).unwrap().to_string());
    }
    hosts.sort();
    assert_eq!(hosts, [r#""a""#, r#""b""#]);
}

async fn plain_pods_are_spread_too(scene: &mut Scene) {
    site(scene, &[("r1", "a", 4), ("r2", "b", 5)]).await;
    for (name, host) in [("first", "a"), ("second", "b")] {
        let pod = single(name).labelled("app", "chat").annotated(SPREADING, RULE);
        scene.create([pod.annotated("kueue.x-k8s.io/podset-required-topology", "example.com/rack")]).await;
        assert_eq!(host_of(scene, name).await, host);
    }
}

async fn a_rule_that_cannot_be_read_is_refused(scene: &mut Scene) {
    let refusal =
        scene.api.create(&replica("first", &RULE.replace("0.5", "50"))).await.unwrap_err().to_string();
    assert!(refusal.contains("rules[0].maxShareAllowingPlacement: must be above 0 and below 1"), "{refusal}");
}

async fn without_the_gate_the_annotation_does_nothing(scene: &mut Scene) {
    site(scene, &[("r1", "a", 4)]).await;
    run(scene, replica("first", RULE)).await;
    run(scene, replica("second", "not a rule")).await;
}
