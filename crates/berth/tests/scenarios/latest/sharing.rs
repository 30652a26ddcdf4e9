//! What 0.20 changes about borrowing and preemption within a cohort.

use berth_testbed::Scene;
use berth_testbed::fixtures::{With, cluster_queue, job, priority_class};
use serde_json::{Value, json};

use super::latest;
use crate::{PRIORITY, run, see_evicted};

crate::scenarios![
    with_refill_a_queue_of_low_share_takes_all_that_comes_free with sharing_fairly("FairSharingRefill"),
    victims_in_its_own_queue_let_a_preemptor_reach_the_borrowers with
        sharing_fairly("FairSharingReevaluatePreemptionCandidates"),
    two_preemptors_that_wanted_one_victim_each_take_their_own with latest(&[]),
];

fn sharing_fairly(gate: &str) -> Value {
    latest(&[gate]).with(json!({"fairSharing": {"preemptionStrategies": ["LessThanOrEqualToFinalShare"]}}))
}

fn member(name: &str, cores: i64) -> Value {
    cluster_queue(name, &[("plain", cores)]).with_spec(json!({"cohortName": "lab"}))
}

async fn leave_waiting(scene: &Scene, jobs: &[(&str, &str)]) {
    for (name, queue) in jobs {
        crate::leave_waiting_as(scene, job(name, queue, 1), "WaitingForQuota").await;
    }
}

async fn with_refill_a_queue_of_low_share_takes_all_that_comes_free(scene: &mut Scene) {
    for (name, cores) in [("poor", 0), ("rich", 0), ("lender", 6)] {
        scene.queue(member(name, cores)).await;
    }
    run(scene, job("old", "rich", 4)).await;
    run(scene, job("own", "lender", 2)).await;
    leave_waiting(scene, &[("more", "rich"), ("first", "poor"), ("second", "poor")]).await;
    scene.job("own").completes().await;
    scene.job("first").runs().await;
    scene.job("second").runs().await;
    scene.workload("more").has("/status/admission", Value::Null).await;
}

async fn victims_in_its_own_queue_let_a_preemptor_reach_the_borrowers(scene: &mut Scene) {
    let preemption = json!({"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"});
    scene.queue(member("owner", 4).with_spec(json!({"preemption": preemption}))).await;
    scene.queue(member("guest", 0)).await;
    let victims = [("own", "owner"), ("other", "owner"), ("first", "guest"), ("second", "guest")];
    for (name, queue) in victims {
        run(scene, job(name, queue, 1)).await;
    }
    scene.create([priority_class("high", 5), job("large", "owner", 4).labelled(PRIORITY, "high")]).await;
    for (name, _) in victims {
        see_evicted(scene, name, "Preempted").await;
    }
    scene.job("large").runs().await;
}

async fn two_preemptors_that_wanted_one_victim_each_take_their_own(scene: &mut Scene) {
    let reclaiming = json!({"preemption": {"reclaimWithinCohort": "Any"}});
    for name in ["left", "right"] {
        scene.queue(member(name, 1).with_spec(reclaiming.clone())).await;
    }
    scene.queue(member("guest", 0)).await;
    let victims = ["first", "second"];
    for name in victims {
        run(scene, job(name, "guest", 1)).await;
    }
    scene.create([job("a", "left", 1), job("b", "right", 1)]).await;
    // Neither victim has stopped yet, so the second was not chosen after the first had left.
    for name in victims {
        scene.workload(name).is("Evicted=True/Preempted").await;
    }
    for name in victims {
        scene.job(name).stops().await;
    }
    scene.job("a").runs().await;
    scene.job("b").runs().await;
}
