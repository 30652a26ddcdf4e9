//! Preemption by the rules of a PreemptionConfig.

use berth_testbed::fixtures::{With, cluster_queue, job};
use berth_testbed::{Scene, reference};
use serde_json::{Value, json};

use super::latest;
use crate::{run, see_evicted, team};

crate::scenarios![
    a_new_rule_lets_a_waiting_job_take_the_least_valuable with with_rules(),
    a_rule_reaches_only_the_queues_that_it_selects with with_rules(),
    a_rule_leaves_a_job_that_would_reclaim_its_quota_at_once with with_rules(),
    jobs_that_may_preempt_each_other_stay_as_they_are_across_a_restart with with_rules(),
];

const CONFIG: &str = "kueue.x-k8s.io/preemption-config-name";

fn with_rules() -> Value {
    latest(&["ConfigurablePreemptions"]).with(json!({"integrations": {"labelKeysToCopy": ["value"]}}))
}

fn config(candidates: Value) -> Value {
    let rule = json!({"name": "cheap", "activationPolicy": {"trigger": "InsufficientQuota"}, "candidateSelectors": [candidates]});
    reference(berth_api::v1alpha1::API_VERSION, "PreemptionConfig", "", "rules")
        .with_spec(json!({"rules": [rule]}))
}

async fn a_new_rule_lets_a_waiting_job_take_the_least_valuable(scene: &mut Scene) {
    scene.queue(team(3).annotated(CONFIG, "rules")).await;
    run(scene, job("cheap", "team", 1).labelled("value", "1")).await;
    run(scene, job("dear", "team", 1).labelled("value", "9")).await;
    run(scene, job("unvalued", "team", 1)).await;
    // They differ only in the label, and the first must not stand for the second.
    scene
        .create([
            job("worthless", "team", 1).labelled("value", "0"),
            job("middling", "team", 1).labelled("value", "5"),
        ])
        .await;
    scene.workload("middling").is("QuotaReserved=False").await;

    let cheaper =
        json!({"scope": "WithinClusterQueue", "numericLabels": [{"key": "value", "comparison": "LessThan"}]});
    scene.create([config(cheaper)]).await;
    scene.workload("cheap").is("Preempted=True/ConfigurablePreemption").await;
    see_evicted(scene, "cheap", "Preempted").await;
    scene.job("middling").runs().await;
    for name in ["dear", "unvalued"] {
        scene.workload(name).has("/status/schedulingStats", Value::Null).await;
    }
}

async fn a_rule_reaches_only_the_queues_that_it_selects(scene: &mut Scene) {
    let member =
        |name, cores| cluster_queue(name, &[("plain", cores)]).with_spec(json!({"cohortName": "lab"}));
    scene
        .create([config(
            json!({"scope": "WithinParentCohort", "clusterQueueSelector": {"matchLabels": {"tier": "spot"}}}),
        )])
        .await;
    scene.queue(member("urgent", 0).annotated(CONFIG, "rules")).await;
    scene.queue(member("other", 2)).await;
    run(scene, job("train", "other", 2)).await;
    scene.create([job("fix", "urgent", 2)]).await;
    scene.workload("fix").is("QuotaReserved=False/WaitingForQuota").await;
    scene.object("ClusterQueue", "other").patch(json!({}).labelled("tier", "spot")).await;
    see_evicted(scene, "train", "Preempted").await;
    scene.job("fix").runs().await;
}

async fn jobs_that_may_preempt_each_other_stay_as_they_are_across_a_restart(scene: &mut Scene) {
    scene.create([config(json!({"scope": "WithinClusterQueue"}))]).await;
    scene.queue(team(2).annotated(CONFIG, "rules")).await;
    run(scene, job("large", "team", 2)).await;
    scene.create([job("first", "team", 1)]).await;
    see_evicted(scene, "large", "Preempted").await;
    scene.job("first").runs().await;
    run(scene, job("second", "team", 1)).await;
    scene.job("first").completes().await;

    scene.kill_manager().await;
    scene.start_manager().await;
    run(scene, job("third", "team", 1)).await;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    for name in ["second", "third"] {
        scene.workload(name).has("/status/schedulingStats", Value::Null).await;
    }
}

async fn a_rule_leaves_a_job_that_would_reclaim_its_quota_at_once(scene: &mut Scene) {
    let member =
        |name, cores| cluster_queue(name, &[("plain", cores)]).with_spec(json!({"cohortName": "lab"}));
    let reclaiming = |policy| json!({"spec": {"preemption": {"reclaimWithinCohort": policy}}});
    scene.create([config(json!({"scope": "WithinParentCohort"}))]).await;
    scene.queue(member("urgent", 0).annotated(CONFIG, "rules")).await;
    scene.queue(member("other", 2).with(reclaiming("Any"))).await;
    run(scene, job("train", "other", 2)).await;
    crate::leave_waiting_as(scene, job("fix", "urgent", 2), "WaitingForQuota").await;
    scene.workload("train").has("/status/schedulingStats", Value::Null).await;

    // The two are of one priority, so the victim can no longer come back.
    scene.object("ClusterQueue", "other").patch(reclaiming("LowerPriority")).await;
    see_evicted(scene, "train", "Preempted").await;
    scene.job("fix").runs().await;
}
