//! The cheapest victims, and moves for a gang. A scenario plays the Job controller and the kubelet.

use std::time::Duration;

use berth_testbed::fixtures::{With, job, priority_class};
use berth_testbed::{Scene, reference};
use serde_json::json;

use crate::pods::end;
use crate::topology::{ONLY_HOST, add_node, add_pod, add_topology, host_of, in_one_rack};
use crate::{PRIORITY, leave_waiting, preempting, run, see_evicted, team};

crate::scenarios![
    a_job_is_moved_for_a_gang_which_then_gets_its_nodes,
    a_move_keeps_both_places_and_the_gangs_across_a_kill,
    a_job_that_says_so_stays_where_it_is,
    a_disruption_budget_keeps_a_job_until_it_allows_the_move,
    the_victim_is_the_job_that_loses_least,
];

/// `small` runs in the only rack that is large enough for a gang of two, and another rack has room for it.
async fn scattered(scene: &Scene, movable: &str) {
    add_node(scene, "r1", "a", 2).await;
    add_topology(scene).await;
    scene.queue(team(100).annotated("berth/defragment", "true")).await;
    let small = run(scene, job("small", "team", 1).annotated("berth/movable", movable)).await;
    add_pod(scene, &small, "before", 0).await;
    assert_eq!(host_of(scene, "before").await, "a");
    add_node(scene, "r2", "b", 1).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    leave_waiting(scene, in_one_rack("gang", 2)).await;
}

async fn see_moved(scene: &Scene) {
    scene.job("small").stops().await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    scene.workload("small").has(ONLY_HOST, "a").await;
    end(scene, "before", "Failed").await;
    scene.workload("small").is("berth/Moving=False/Moved").await;
    add_pod(scene, &scene.job("small").runs().await, "after", 0).await;
    assert_eq!(host_of(scene, "after").await, "b");
    assert_eq!(scene.workload("small").now().await["status"]["schedulingStats"], json!(null));
    scene.job("gang").runs().await;
    scene.workload("gang").has(ONLY_HOST, "a").await;
}

/// The move pays once the gang has waited for half as long as the job has run.
async fn see_move_begin(scene: &Scene) {
    let is_moving = |it: &serde_json::Value| it["status"]["conditions"].to_string().contains("Defragmenting");
    for _ in 0..70 {
        if is_moving(&scene.workload("small").now().await) {
            break;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    let condition = scene.workload("small").is("berth/Moving=True/Defragmenting").await;
    let message = condition["message"].as_str().unwrap();
    assert!(message.starts_with("Moved to make room for workload default/job-gang-"), "{message}");
}

async fn a_job_is_moved_for_a_gang_which_then_gets_its_nodes(scene: &mut Scene) {
    scattered(scene, "true").await;
    see_move_begin(scene).await;
    leave_waiting(scene, job("latecomer", "team", 1)).await;
    see_moved(scene).await;
    scene.job("latecomer").has("/spec/suspend", true).await;
}

async fn a_move_keeps_both_places_and_the_gangs_across_a_kill(scene: &mut Scene) {
    scattered(scene, "true").await;
    see_move_begin(scene).await;
    scene.kill_manager().await;
    scene.start_manager().await;
    let refusal = leave_waiting(scene, job("latecomer", "team", 1)).await;
    assert!(refusal.ends_with("its nodes have room for 0"), "{refusal}");
    see_moved(scene).await;
}

async fn a_job_that_says_so_stays_where_it_is(scene: &mut Scene) {
    scattered(scene, "false").await;
    // Only the sandbox's clock can be hurried.
    tokio::time::sleep(Duration::from_secs(if scene.cluster().is_some() { 3 } else { 400 })).await;
    scene.job("small").has("/spec/suspend", false).await;
    scene.job("gang").has("/spec/suspend", true).await;
}

async fn a_disruption_budget_keeps_a_job_until_it_allows_the_move(scene: &mut Scene) {
    let selector = json!({"matchLabels": {"batch.kubernetes.io/job-completion-index": "0"}});
    let budget = reference("policy/v1", "PodDisruptionBudget", "default", "steady")
        .with_spec(json!({"minAvailable": 1, "selector": selector}));
    scene.create([budget.clone()]).await;
    scattered(scene, "true").await;
    tokio::time::sleep(Duration::from_secs(if scene.cluster().is_some() { 3 } else { 400 })).await;
    scene.job("small").has("/spec/suspend", false).await;

    let status = json!({"observedGeneration": 1, "disruptionsAllowed": 1, "currentHealthy": 1, "desiredHealthy": 0, "expectedPods": 1});
    scene.subject(budget.clone()).patch_status(status).await;
    see_move_begin(scene).await;
    scene.subject(budget).delete().await;
}

async fn the_victim_is_the_job_that_loses_least(scene: &mut Scene) {
    scene.create([priority_class("high", 10)]).await;
    let queue = preempting(team(2)).annotated("berth/victim-choice", "LeastWaste");
    scene.queue(queue.annotated("berth/restart-time", "10m")).await;
    run(scene, job("quick", "team", 1).annotated("berth/restart-time", "5s")).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    run(scene, job("newest", "team", 1)).await;
    scene.create([job("urgent", "team", 1).labelled(PRIORITY, "high")]).await;
    see_evicted(scene, "quick", "Preempted").await;
    scene.job("urgent").runs().await;
    scene.job("newest").has("/spec/suspend", false).await;
}
