//! Queues that share quota.

use berth_testbed::Scene;
use berth_testbed::fixtures::{With, cluster_queue, job, named, priority_class};
use serde_json::{Value, json};

use crate::{PRIORITY, leave_waiting, run, see_evicted, team};

crate::scenarios![
    idle_quota_is_borrowed_and_reclaimed,
    a_borrowing_limit_binds,
    a_cycle_halts_only_its_own_tree,
    fair_sharing_evens_out_what_is_borrowed with json!({"fairSharing": {"preemptionStrategies": ["LessThanOrEqualToFinalShare"]}}),
];

fn member(name: &str, cores: i64) -> Value {
    cluster_queue(name, &[("plain", cores)])
        .with_spec(json!({"cohortName": "lab", "preemption": {"reclaimWithinCohort": "Any"}}))
}

async fn idle_quota_is_borrowed_and_reclaimed(scene: &mut Scene) {
    scene.queue(member("vision", 2)).await;
    scene.queue(member("speech", 2)).await;
    run(scene, job("train", "vision", 3)).await;
    scene.object("ClusterQueue", "vision").has("/status/flavorsUsage/0/resources/0/borrowed", "1").await;

    scene.create([job("own", "speech", 2)]).await;
    scene.workload("train").is("Preempted=True/InCohortReclamation").await;
    see_evicted(scene, "train", "Preempted").await;
    scene.job("own").runs().await;
}

async fn a_borrowing_limit_binds(scene: &mut Scene) {
    let mut limited = member("vision", 2);
    limited["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0]["borrowingLimit"] = json!("1");
    scene.queue(limited).await;
    scene.queue(member("speech", 8)).await;
    leave_waiting(scene, job("large", "vision", 4)).await;
    run(scene, job("small", "vision", 3)).await;
}

async fn a_cycle_halts_only_its_own_tree(scene: &mut Scene) {
    scene.queue(member("vision", 2)).await;
    scene.queue(team(2)).await;
    let under = |name, parent| named("Cohort", name).with_spec(json!({"parentName": parent}));
    scene.create([under("lab", "site"), under("site", "lab")]).await;
    let halted = scene.object("ClusterQueue", "vision").is("Active=False").await;
    assert!(halted["message"].as_str().unwrap().contains("site"), "{halted}");
    scene.create([job("halted", "vision", 1)]).await;
    scene.workload("halted").is("QuotaReserved=False").await;
    run(scene, job("apart", "team", 1)).await;

    scene.object("Cohort", "site").patch(json!({"spec": {"parentName": null}})).await;
    scene.job("halted").runs().await;
}

async fn fair_sharing_evens_out_what_is_borrowed(scene: &mut Scene) {
    for (name, cores) in [("vision", 0), ("speech", 0), ("lender", 4)] {
        scene.queue(member(name, cores)).await;
    }
    scene.create([priority_class("high", 100)]).await;
    run(scene, job("dear", "vision", 2).labelled(PRIORITY, "high")).await;
    run(scene, job("spare", "vision", 2)).await;
    let share = "/status/fairSharing/weightedShare";
    scene.object("ClusterQueue", "vision").has(share, 1000).await;

    scene.create([job("late", "speech", 2)]).await;
    scene.workload("spare").is("Preempted=True/InCohortFairSharing").await;
    see_evicted(scene, "spare", "Preempted").await;
    scene.job("late").runs().await;
    for queue in ["vision", "speech"] {
        scene.object("ClusterQueue", queue).has(share, 500).await;
    }
}

/// It needs paused time, since a busy machine could take longer than the pause for two requests.
#[tokio::test(start_paused = true)]
async fn quota_that_is_moved_in_two_edits_is_never_lent_twice() {
    let scene = &Scene::in_sandbox(json!({})).await;
    scene.queue(member("vision", 2)).await;
    scene.queue(member("speech", 2)).await;
    leave_waiting(scene, job("large", "vision", 5)).await;
    scene.object("ClusterQueue", "vision").patch(member("vision", 4)).await;
    tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    scene.object("ClusterQueue", "speech").patch(member("speech", 0)).await;
    run(scene, job("fitting", "vision", 4)).await;
    scene.workload("large").has("/status/admission", Value::Null).await;
}
