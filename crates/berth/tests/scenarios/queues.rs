//! Stopping and deleting queues, and what they refer to.

use berth_testbed::Scene;
use berth_testbed::fixtures::{With, flavor, job, local_queue, priority_class};
use serde_json::{Value, json};

use crate::{PRIORITY, full_queue, leave_waiting, run, see_evicted, team};

crate::scenarios![
    a_hold_spares_what_runs,
    a_drain_evicts_and_a_restart_readmits,
    a_missing_flavor_is_a_condition,
    more_quota_wakes_a_waiting_job,
    strict_order_lets_nothing_pass,
    what_is_in_use_outlives_its_deletion,
];

fn stop_policy(policy: &str) -> Value {
    json!({"spec": {"stopPolicy": policy}})
}

async fn a_hold_spares_what_runs(scene: &mut Scene) {
    scene.queue(team(4)).await;
    run(scene, job("train", "team", 2)).await;
    let queue = scene.object("ClusterQueue", "team");
    queue.patch(stop_policy("Hold")).await;
    queue.is("Active=False/Stopped").await;
    scene.create([job("next", "team", 2)]).await;
    scene.workload("next").is("QuotaReserved=False/Inadmissible").await;
    scene.job("train").has("/spec/suspend", false).await;

    queue.patch(stop_policy("None")).await;
    scene.job("next").runs().await;
}

async fn a_drain_evicts_and_a_restart_readmits(scene: &mut Scene) {
    full_queue(scene).await;
    for kind in ["ClusterQueue", "LocalQueue"] {
        scene.object(kind, "team").patch(stop_policy("HoldAndDrain")).await;
        see_evicted(scene, "train", &format!("{kind}Stopped")).await;
        scene.object(kind, "team").patch(stop_policy("None")).await;
        scene.workload("train").is(&format!("Requeued=True/{kind}Restarted")).await;
        scene.job("train").runs().await;
    }
}

async fn a_missing_flavor_is_a_condition(scene: &mut Scene) {
    scene.create([team(2), local_queue("team"), job("train", "team", 1)]).await;
    scene.object("ClusterQueue", "team").is("Active=False/FlavorNotFound").await;
    scene.object("LocalQueue", "team").is("Active=False/ClusterQueueIsInactive").await;
    scene.workload("train").is("QuotaReserved=False/Inadmissible").await;
    scene.create([flavor("plain")]).await;
    scene.job("train").runs().await;
}

async fn more_quota_wakes_a_waiting_job(scene: &mut Scene) {
    full_queue(scene).await;
    leave_waiting(scene, job("next", "team", 1)).await;
    scene.object("ClusterQueue", "team").patch(team(3)).await;
    scene.job("next").runs().await;
}

async fn strict_order_lets_nothing_pass(scene: &mut Scene) {
    scene.create([priority_class("high", 100)]).await;
    scene.queue(team(2).with_spec(json!({"queueingStrategy": "StrictFIFO"}))).await;
    leave_waiting(scene, job("head", "team", 3).labelled(PRIORITY, "high")).await;
    scene.create([job("small", "team", 1)]).await;
    let queue = scene.object("ClusterQueue", "team").has("/status/pendingWorkloads", 2).await;
    assert_eq!(queue["status"]["reservingWorkloads"], 0);
    scene.job("head").delete().await;
    scene.job("small").runs().await;
}

async fn what_is_in_use_outlives_its_deletion(scene: &mut Scene) {
    full_queue(scene).await;
    let (flavor, queue) = (scene.object("ResourceFlavor", "plain"), scene.object("ClusterQueue", "team"));
    flavor.delete().await;
    queue.delete().await;
    queue.is("Active=False/Terminating").await;
    flavor.has("/metadata/finalizers", json!(["kueue.x-k8s.io/resource-in-use"])).await;

    scene.job("train").delete().await;
    scene.workload("train").is("Finished=True/OwnerNotFound").await;
    scene.workload("train").has("/metadata/finalizers", Value::Null).await;
    queue.is_gone().await;
    flavor.is_gone().await;
}
