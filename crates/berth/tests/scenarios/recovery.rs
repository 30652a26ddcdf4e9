//! Pods that are stuck on a node that cannot be reached.

use std::time::Duration;

use berth_testbed::fixtures::With;
use berth_testbed::{Scene, reference};
use serde_json::json;
use tokio::time::sleep;

use crate::pods::{bare_pod, pod};

crate::scenarios![
    a_stuck_pod_is_forced_out_only_with_consent_after_a_minute_and_on_an_unreachable_node
        with json!({"featureGates": {"FailureRecoveryPolicy": true}}),
];

async fn a_stuck_pod_is_forced_out_only_with_consent_after_a_minute_and_on_an_unreachable_node(
    scene: &mut Scene,
) {
    let node = |name| reference("v1", "Node", "", name);
    let lost =
        json!({"spec": {"taints": [{"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}]}});
    scene.create([node("lost").with(lost.clone()), node("fine")]).await;
    for (name, host, consent) in
        [("stuck", "lost", "true"), ("unwilling", "lost", "no"), ("slow", "fine", "true")]
    {
        let finalizers = (name == "stuck").then_some(["example.com/keep"]);
        let object = bare_pod(name)
            .annotated("kueue.x-k8s.io/safe-to-forcefully-delete", consent)
            .with(json!({"metadata": {"finalizers": finalizers}, "spec": {"nodeName": host}, "status": {"phase": "Running"}}));
        scene.create([object.clone()]).await;
        scene.api.delete_with(&object, json!({"gracePeriodSeconds": 1})).await.unwrap();
    }
    sleep(Duration::from_secs(40)).await;
    scene.kill_manager().await;
    scene.start_manager().await;
    pod(scene, "stuck").has("/status/phase", "Running").await;

    sleep(Duration::from_secs(22)).await;
    pod(scene, "stuck").is("KueueFailureRecovery=True/KueueForcefullyDeleted").await;
    let ended = pod(scene, "stuck").has("/metadata/deletionGracePeriodSeconds", 0).await;
    assert_eq!(ended["status"]["phase"], "Failed");
    pod(scene, "slow").has("/status/phase", "Running").await;

    scene.subject(node("fine")).patch(lost).await;
    pod(scene, "slow").is_gone().await;
    pod(scene, "unwilling").has("/status/phase", "Running").await;
}
