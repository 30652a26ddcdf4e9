//! Elastic jobs that grow by as many pods as there is quota for.

use berth_testbed::Scene;
use berth_testbed::fixtures::{With, job, named, priority_class, quotas};
use serde_json::{Value, json};

use super::latest;
use crate::elastic::{elastic, resize, spawn};
use crate::kinds::{all_kinds, install, submit, with_memory};
use crate::pods::{is_charged, starts, stays_gated};
use crate::{PRIORITY, preempting, run, team};

crate::scenarios![
    a_job_takes_what_is_free_and_the_rest_later with in_part(),
    a_stopped_job_returns_with_at_least_its_first_size with in_part(),
    a_job_can_shrink_below_its_first_size with in_part(),
    a_job_that_has_grown_in_part_gives_up_pods with in_part(),
    the_first_group_of_a_ray_cluster_grows_first with in_part().with(all_kinds()),
    a_strategy_that_cannot_work_is_refused with in_part().with(all_kinds()),
];

const STRATEGY: &str = "kueue.x-k8s.io/elastic-job-scale-up-strategy";

fn in_part() -> Value {
    latest(&["ElasticJobsViaWorkloadSlicesWithPartialReplicaScaleUp"])
}

async fn set_quota(scene: &Scene, cores: i64) {
    let spec = json!({"resourceGroups": quotas(&[("plain", cores)])});
    scene.object("ClusterQueue", "team").patch(json!({"spec": spec})).await;
}

async fn a_job_takes_what_is_free_and_the_rest_later(scene: &mut Scene) {
    scene.queue(team(2)).await;
    run(scene, elastic(1).annotated(STRATEGY, "partial")).await;
    scene.job("train").patch(json!({"spec": {"parallelism": 4}})).await;
    spawn(scene, &["a", "b", "c", "d"]).await;
    starts(scene, "b").await;
    stays_gated(scene, "c").await;
    is_charged(scene, 2).await;
    scene.object("ClusterQueue", "team").has("/status/pendingWorkloads", 1).await;

    scene.kill_manager().await;
    scene.start_manager().await;
    set_quota(scene, 3).await;
    starts(scene, "c").await;
    stays_gated(scene, "d").await;
    set_quota(scene, 9).await;
    starts(scene, "d").await;
    is_charged(scene, 4).await;
    scene.object("ClusterQueue", "team").has("/status/pendingWorkloads", 0).await;
    assert_eq!(scene.job("train").now().await["spec"]["parallelism"], 4);
}

async fn a_stopped_job_returns_with_at_least_its_first_size(scene: &mut Scene) {
    scene.queue(team(3)).await;
    run(scene, elastic(2).annotated(STRATEGY, "partial")).await;
    scene.job("train").patch(json!({"spec": {"parallelism": 5}})).await;
    is_charged(scene, 3).await;
    let queue = scene.object("ClusterQueue", "team");
    queue.patch(json!({"spec": {"stopPolicy": "HoldAndDrain"}})).await;
    scene.job("train").has("/spec/suspend", true).await;
    scene.job("train").stops().await;
    is_charged(scene, 0).await;

    scene.job("train").patch(json!({"spec": {"parallelism": 6}})).await;
    set_quota(scene, 1).await;
    queue.patch(json!({"spec": {"stopPolicy": "None"}})).await;
    scene.object("Workload", &resize(scene, 6).await).is("QuotaReserved=False/ExceedsMaxQuota").await;
    set_quota(scene, 4).await;
    assert_eq!(scene.job("train").runs().await["spec"]["parallelism"], 6);
    is_charged(scene, 4).await;
}

async fn a_job_can_shrink_below_its_first_size(scene: &mut Scene) {
    scene.queue(team(3)).await;
    run(scene, elastic(3).annotated(STRATEGY, "partial")).await;
    scene.object("Workload", &resize(scene, 1).await).has("/spec/podSets/0/minCount", 1).await;
    is_charged(scene, 1).await;
}

async fn a_job_that_has_grown_in_part_gives_up_pods(scene: &mut Scene) {
    scene.queue(preempting(team(4)).annotated("berth/victim-choice", "LeastWaste")).await;
    run(scene, elastic(2).annotated(STRATEGY, "partial").annotated("berth/min-pods", "2")).await;
    scene.job("train").patch(json!({"spec": {"parallelism": 6}})).await;
    is_charged(scene, 4).await;
    scene.create([priority_class("high", 9)]).await;
    run(scene, job("urgent", "team", 1).labelled(PRIORITY, "high")).await;
    is_charged(scene, 4).await;
    assert_eq!(scene.job("train").has("/spec/parallelism", 6).await["spec"]["suspend"], false);
}

async fn ray_cluster(scene: &Scene) -> Value {
    install(scene, "RayCluster")
        .await
        .annotated("kueue.x-k8s.io/elastic-job", "true")
        .annotated(STRATEGY, "partial")
}

async fn the_first_group_of_a_ray_cluster_grows_first(scene: &mut Scene) {
    scene.queue(team(0).with_spec(json!({"resourceGroups": with_memory(7)}))).await;
    let sample = ray_cluster(scene).await;
    let group = |name| {
        sample["spec"]["workerGroupSpecs"][0]
            .clone()
            .with(json!({"groupName": name, "replicas": 1, "numOfHosts": 1}))
    };
    let groups = json!({"workerGroupSpecs": [group("reserved"), group("spot")]});
    let (cluster, _) = submit(scene, &sample.clone().with_spec(groups)).await;
    let mut spec = cluster.has("/spec/suspend", false).await["spec"].take();
    (0..2).for_each(|index| spec["workerGroupSpecs"][index]["replicas"] = 4.into());
    cluster.patch(json!({"spec": spec})).await;
    is_charged(scene, 7).await;

    let slices = scene.api.list(&named("Workload", "")).await.unwrap();
    let granted = |slice: &Value| {
        let assignments = slice["status"]["admission"]["podSetAssignments"].as_array()?;
        Some(assignments.iter().map(|it| it["count"].clone()).collect::<Value>())
    };
    assert!(slices.iter().filter_map(granted).any(|counts| counts == json!([1, 4, 2])), "{slices:?}");
    cluster.delete().await;
    is_charged(scene, 0).await;
}

async fn a_strategy_that_cannot_work_is_refused(scene: &mut Scene) {
    let (hosts, plain) = (ray_cluster(scene).await, job("train", "team", 1));
    let whole = submit(scene, &hosts.clone().annotated(STRATEGY, "atomic")).await.0;
    let refusal =
        scene.api.update(&whole.has("/spec/suspend", true).await.annotated(STRATEGY, "partial")).await;
    assert!(refusal.unwrap_err().message.contains("workerGroupSpecs[0].numOfHosts"));
    whole.delete().await;
    for (job, cause) in [
        (elastic(1).annotated(STRATEGY, "some"), "must be atomic or partial"),
        (plain.annotated(STRATEGY, "partial"), "needs kueue.x-k8s.io/elastic-job=true"),
    ] {
        let refusal = scene.api.create(&job).await.unwrap_err().message;
        assert!(refusal.contains(cause), "{refusal}");
    }
}
