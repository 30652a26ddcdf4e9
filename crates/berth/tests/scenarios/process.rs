//! The manager as a process: restarts, and rest.

use std::time::Duration;

use berth_testbed::fixtures::{job, named};
use berth_testbed::{Scene, reference};
use serde_json::{Value, json};

use crate::{full_queue, leave_waiting};

crate::scenarios![
    a_restart_changes_nothing_and_rest_costs_no_write,
    what_happened_while_it_was_down_is_caught_up_on,
];

/// Every object that the manager may write, with its resourceVersion.
async fn versions(scene: &Scene) -> Vec<(Value, Value)> {
    let own = ["Workload", "LocalQueue", "ClusterQueue", "ResourceFlavor"].map(|kind| named(kind, ""));
    let others = [reference("batch/v1", "Job", "default", ""), reference("v1", "Event", "default", "")];
    let mut versions = Vec::new();
    for collection in own.iter().chain(&others) {
        for mut object in scene.api.list(collection).await.unwrap() {
            versions.push((object["metadata"]["name"].take(), object["metadata"]["resourceVersion"].take()));
        }
    }
    versions
}

async fn a_restart_changes_nothing_and_rest_costs_no_write(scene: &mut Scene) {
    full_queue(scene).await;
    leave_waiting(scene, job("next", "team", 1)).await;
    scene.workload("train").is("PodsReady=True").await;
    for kind in ["ClusterQueue", "LocalQueue"] {
        scene.object(kind, "team").has("/status/pendingWorkloads", 1).await;
    }
    tokio::time::sleep(Duration::from_secs(1)).await;
    let before = versions(scene).await;
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!(versions(scene).await, before, "at rest");

    scene.kill_manager().await;
    scene.start_manager().await;
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!(versions(scene).await, before, "after a restart");
    scene.job("train").completes().await;
    scene.job("next").runs().await;
}

async fn what_happened_while_it_was_down_is_caught_up_on(scene: &mut Scene) {
    full_queue(scene).await;
    for (name, pods) in [("next", 1), ("dropped", 2)] {
        leave_waiting(scene, job(name, "team", pods)).await;
    }
    scene.kill_manager().await;
    scene.job("train").completes().await;
    scene.job("dropped").delete().await;
    assert!(scene.api.create(&job("early", "team", 1)).await.is_err(), "no job slips past the webhook");

    scene.start_manager().await;
    scene.job("next").runs().await;
    scene.workload("train").is("Finished=True/Succeeded").await;
    scene.workload("dropped").is("Finished=True/OwnerNotFound").await;
}
