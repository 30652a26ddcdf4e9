//! Dynamic quota. A scenario plays the providers' controller.

use berth_api::v1alpha1::API_VERSION;
use berth_testbed::fixtures::{With, cluster_queue, job, named};
use berth_testbed::{Scene, Subject, reference};
use serde_json::{Value, json};

use super::latest;
use crate::topology::{add_node, node};
use crate::{run, team};

crate::scenarios![
    quota_follows_capacity_in_proportion_and_falls_before_it_rises with latest(&["DynamicQuotaOrchestration"]),
    an_orchestrator_that_cannot_work_says_why_and_leaves_the_quota with latest(&["DynamicQuotaOrchestration"]),
    quota_follows_the_usable_nodes_but_not_one_that_flaps with latest(&["DynamicQuotaOrchestration"]),
    a_job_within_its_new_share_is_not_preempted_on_the_way with latest(&["DynamicQuotaOrchestration"]),
    a_queue_that_leaves_the_cohort_gives_its_share_back with latest(&["DynamicQuotaOrchestration"]),
    without_the_gate_effective_quotas_are_ignored_and_kept with latest(&[]),
];

const QUOTA: &str = "/status/effectiveQuotas/resourceGroups/0/flavors/0/resources/0/nominalQuota";

fn alpha(kind: &str, name: &str) -> Value {
    reference(API_VERSION, kind, "", name)
}

fn report(cores: &str, is_synchronized: &str) -> Value {
    let condition = json!({"type": "CapacitySynchronized", "status": is_synchronized, "reason": "Checked", "message": "",
        "lastTransitionTime": "2026-01-01T00:00:00Z"});
    json!({"capacity": {"flavors": [{"name": "plain", "resources": {"cpu": cores}}]}, "conditions": [condition]})
}

fn provider(cores: &str) -> Value {
    let spec = json!({"controllerName": "example.com/site", "orchestratedFlavors": [{"name": "plain"}]});
    alpha("CapacityProvider", "site").with(json!({"spec": spec, "status": report(cores, "True")}))
}

async fn orchestrate<'a>(scene: &'a Scene, name: &str, kind: &str, root: &str) -> Subject<'a> {
    let orchestrator = alpha("DynamicQuotaOrchestrator", name).with_spec(json!({
        "capacityDiscovery": {"providers": [{"name": "site", "effectiveCapacityMultiplier": "500m"}]},
        "capacityDistribution": {"subtreeRootQuotaRef": {"kind": kind, "name": root}},
    }));
    scene.create([orchestrator.clone()]).await;
    scene.subject(orchestrator)
}

async fn quota_follows_capacity_in_proportion_and_falls_before_it_rises(scene: &mut Scene) {
    let member =
        |name, cores| cluster_queue(name, &[("plain", cores)]).with_spec(json!({"cohortName": "lab"}));
    scene.create([named("Cohort", "lab"), provider("12")]).await;
    scene.queue(member("small", 1)).await;
    scene.queue(member("large", 2)).await;
    orchestrate(scene, "all", "Cohort", "lab").await.is("Distributed=True").await;
    let [small, large] = ["small", "large"].map(|name| scene.object("ClusterQueue", name));
    small.has(QUOTA, "2").await;
    large.has(QUOTA, "4").await;
    run(scene, job("train", "large", 6)).await;
    scene.create([job("next", "small", 3)]).await;
    scene.workload("next").is("QuotaReserved=False/WaitingForQuota").await;

    // If the first queue rose before the second fell, the cohort would have room for the waiting job.
    small.patch(member("small", 10)).await;
    small.has(QUOTA, "5").await;
    large.has(QUOTA, "1").await;
    scene.workload("next").has("/status/admission", Value::Null).await;

    scene.subject(provider("")).patch_status(report("18", "True")).await;
    scene.job("next").runs().await;
    small.has(QUOTA, "7500m").await;
}

async fn an_orchestrator_that_cannot_work_says_why_and_leaves_the_quota(scene: &mut Scene) {
    scene.queue(team(1).with_spec(json!({"cohortName": "lab"}))).await;
    let own = orchestrate(scene, "own", "ClusterQueue", "team").await;
    own.is("EffectiveCapacityComputed=False/Misconfigured").await;
    scene.create([provider("8")]).await;
    own.is("Distributed=True").await;
    let above = orchestrate(scene, "above", "Cohort", "lab").await;
    above.is("Distributed=False/Misconfigured").await;
    scene.create([named("Cohort", "lab")]).await;
    own.is("Distributed=False/ConflictingDynamicQuotaOrchestrator").await;
    let queue = scene.object("ClusterQueue", "team");
    queue.has("/status/effectiveQuotas/orchestratorRef/name", "above").await;

    scene.subject(provider("")).patch_status(report("0", "False")).await;
    above.is("EffectiveCapacityComputed=False/ProviderNotReady").await;
    above.has("/status/effectiveCapacity", Value::Null).await;
    run(scene, job("train", "team", 4)).await;
    queue.has(QUOTA, "4").await;
}

async fn quota_follows_the_usable_nodes_but_not_one_that_flaps(scene: &mut Scene) {
    let spec = json!({"cohortName": "lab", "preemption": {"reclaimWithinCohort": "Any"}});
    let member = |name, cores| cluster_queue(name, &[("plain", cores)]).with_spec(spec.clone());
    add_node(scene, "r1", "a", 6).await;
    add_node(scene, "r2", "b", 6).await;
    let own = provider("").with(json!({"status": null, "spec": {"controllerName": "berth/nodes"}}));
    scene.create([named("Cohort", "lab"), own.annotated("berth/settling-time", "4s")]).await;
    scene.queue(member("small", 1)).await;
    scene.queue(member("large", 2)).await;
    orchestrate(scene, "all", "Cohort", "lab").await.is("Distributed=True").await;
    let large = scene.object("ClusterQueue", "large");
    large.has(QUOTA, "4").await;
    run(scene, job("train", "large", 4)).await;

    // With half the quota, `train` would be a borrower, and `owner` would reclaim from it.
    let set_ready = async |status: &str| {
        node(scene, "b").patch_status(json!({"conditions": [{"type": "Ready", "status": status}]})).await
    };
    set_ready("False").await;
    run(scene, job("owner", "small", 1)).await;
    for status in ["True", "False", "True", "False", "True"] {
        set_ready(status).await;
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        assert_eq!(large.now().await.pointer(QUOTA), Some(&json!("4")));
    }
    assert_eq!(scene.workload("train").now().await["status"]["schedulingStats"], Value::Null);

    node(scene, "b").patch(json!({"spec": {"unschedulable": true}})).await;
    large.has(QUOTA, "2").await;
    add_node(scene, "r3", "c", 12).await;
    large.has(QUOTA, "6").await;
    scene.object("ClusterQueue", "small").has(QUOTA, "3").await;
}

async fn without_the_gate_effective_quotas_are_ignored_and_kept(scene: &mut Scene) {
    scene.queue(team(2)).await;
    let by = json!({"apiGroup": "example.com", "kind": "Planner", "name": "plan"});
    let (queue, quotas) =
        (scene.object("ClusterQueue", "team"), json!({"orchestratorRef": by, "resourceGroups": []}));
    queue.patch_status(json!({"effectiveQuotas": quotas})).await;
    run(scene, job("train", "team", 2)).await;
    assert_eq!(queue.has("/status/admittedWorkloads", 1).await["status"]["effectiveQuotas"], quotas);
}

async fn a_job_within_its_new_share_is_not_preempted_on_the_way(scene: &mut Scene) {
    let spec = json!({"cohortName": "lab", "preemption": {"reclaimWithinCohort": "Any"}});
    let member = |name, cores| cluster_queue(name, &[("plain", cores)]).with_spec(spec.clone());
    scene.create([named("Cohort", "lab"), provider("30")]).await;
    scene.queue(member("small", 1)).await;
    scene.queue(member("large", 2)).await;
    orchestrate(scene, "all", "Cohort", "lab").await.is("Distributed=True").await;
    run(scene, job("borrower", "small", 8)).await;
    crate::leave_waiting_as(scene, job("wide", "large", 16), "ExceedsMaxQuota").await;
    scene.subject(provider("")).patch_status(report("48", "True")).await;
    scene.job("wide").runs().await;
    assert_eq!(scene.workload("borrower").now().await["status"]["schedulingStats"], Value::Null);
}

async fn a_queue_that_leaves_the_cohort_gives_its_share_back(scene: &mut Scene) {
    let member = |name| cluster_queue(name, &[("plain", 1)]).with_spec(json!({"cohortName": "lab"}));
    scene.create([named("Cohort", "lab"), provider("12")]).await;
    scene.queue(member("stays")).await;
    scene.queue(member("leaves")).await;
    orchestrate(scene, "all", "Cohort", "lab").await.is("Distributed=True").await;
    let leaves = scene.object("ClusterQueue", "leaves");
    leaves.has(QUOTA, "3").await;
    leaves.patch(json!({"spec": {"cohortName": null}})).await;
    scene.object("ClusterQueue", "stays").has(QUOTA, "6").await;
    assert_eq!(leaves.now().await["status"]["effectiveQuotas"], Value::Null);
    crate::leave_waiting_as(scene, job("train", "leaves", 2), "ExceedsMaxQuota").await;
}
