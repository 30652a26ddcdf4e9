//! Elastic Jobs that give up pods for a preemptor. A scenario plays the Job controller.

use berth_testbed::Scene;
use berth_testbed::fixtures::{With, job, priority_class};
use serde_json::{Value, json};

use crate::elastic::{elastic, resize, slice_of, spawn};
use crate::pods::{pod, starts, stays_gated};
use crate::topology::{ONLY_HOST, add_node, add_topology, host_of};
use crate::{PRIORITY, is_told, preempting, run, see_evicted, team};

crate::scenarios![
    a_job_gives_up_only_the_pods_that_are_needed_and_gets_them_back,
    a_second_preemptor_takes_more_pods_and_a_kill_loses_nothing,
    a_job_is_stopped_only_once_no_pod_can_be_spared,
    the_preemptor_gets_the_host_that_is_really_freed,
    only_an_elastic_job_may_state_a_minimum,
    pods_that_wait_for_quota_do_not_count_as_unready with json!({"waitForPodsReady": {"timeout": "5m", "recoveryTimeout": "1s"}}),
];

const PARALLELISM: &str = "/spec/parallelism";

fn urgent(name: &str, pods: i64) -> Value {
    job(name, "team", pods).labelled(PRIORITY, "high")
}

/// The Job `train` runs with those pods, and can do with `fewest`.
async fn train(scene: &Scene, cores: i64, pods: &[&str], fewest: &str) {
    scene.create([priority_class("high", 10)]).await;
    scene.queue(preempting(team(cores)).annotated("berth/victim-choice", "LeastWaste")).await;
    run(scene, elastic(pods.len().try_into().unwrap()).annotated("berth/min-pods", fewest)).await;
    spawn(scene, pods).await;
    for name in pods {
        starts(scene, name).await;
    }
}

async fn a_job_gives_up_only_the_pods_that_are_needed_and_gets_them_back(scene: &mut Scene) {
    train(scene, 4, &["a", "b", "c"], "1").await;
    run(scene, job("newest", "team", 1)).await;
    scene.create([urgent("first", 1)]).await;
    scene.job("train").has(PARALLELISM, 2).await;
    let told = is_told(scene, "Shrunk").await;
    assert!(told.starts_with("Keeps 2 of its pods, to make room for workload default/job-first-"), "{told}");
    scene.job("first").has("/spec/suspend", true).await;
    pod(scene, "c").delete().await;
    scene.job("first").runs().await;

    let restored = scene.job("train").has(PARALLELISM, 3).await;
    assert_eq!(
        (&restored["spec"]["suspend"], restored["metadata"]["annotations"].get("berth/shrunk")),
        (&json!(false), None)
    );
    spawn(scene, &["d"]).await;
    scene.object("Workload", &slice_of(scene, 3).await).is("QuotaReserved=False/Pending").await;
    stays_gated(scene, "d").await;
    scene.job("newest").has("/spec/suspend", false).await;
    scene.job("first").completes().await;
    starts(scene, "d").await;
}

async fn a_second_preemptor_takes_more_pods_and_a_kill_loses_nothing(scene: &mut Scene) {
    train(scene, 4, &["a", "b", "c", "d"], "2").await;
    scene.create([urgent("first", 1), urgent("second", 1)]).await;
    scene.job("train").has("/metadata/annotations/berth~1shrunk", "4 to 2").await;
    scene.kill_manager().await;
    scene.start_manager().await;
    scene.workload("second").is("QuotaReserved=False").await;
    pod(scene, "c").delete().await;
    pod(scene, "d").delete().await;
    scene.job("first").runs().await;
    scene.job("second").runs().await;
    assert_eq!(scene.job("train").has(PARALLELISM, 4).await["spec"]["suspend"], false);
}

async fn a_job_is_stopped_only_once_no_pod_can_be_spared(scene: &mut Scene) {
    train(scene, 4, &["a", "b", "c"], "2").await;
    // Within one second neither job is newer, and the UIDs would decide.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    run(scene, job("newest", "team", 1)).await;
    scene.create([urgent("first", 2)]).await;
    see_evicted(scene, "newest", "Preempted").await;
    scene.job("train").has(PARALLELISM, 2).await;
    pod(scene, "c").delete().await;
    scene.job("first").runs().await;
    scene.job("train").has(PARALLELISM, 3).await;
    scene.create([urgent("second", 1)]).await;
    scene.job("train").stops().await;
}

async fn the_preemptor_gets_the_host_that_is_really_freed(scene: &mut Scene) {
    add_node(scene, "r1", "x", 1).await;
    add_node(scene, "r1", "y", 1).await;
    add_topology(scene).await;
    train(scene, 100, &["a", "b"], "1").await;
    let on_first_host = if host_of(scene, "a").await == "x" { "a" } else { "b" };
    scene.create([urgent("first", 1)]).await;
    scene.job("train").has(PARALLELISM, 1).await;
    pod(scene, on_first_host).delete().await;
    scene.workload("first").has(ONLY_HOST, "x").await;
    assert_eq!(scene.job("train").has(PARALLELISM, 2).await["spec"]["suspend"], false);
}

async fn only_an_elastic_job_may_state_a_minimum(scene: &mut Scene) {
    let refusal = async |job: Value| scene.api.create(&job).await.unwrap_err().to_string();
    let plain = refusal(job("plain", "team", 2).annotated("berth/min-pods", "1")).await;
    assert!(plain.contains("may only stand on a Job that has kueue.x-k8s.io/elastic-job"), "{plain}");
    let none = refusal(elastic(2).annotated("berth/min-pods", "0")).await;
    assert!(none.contains("it is not a whole number above 0"), "{none}");
}

async fn pods_that_wait_for_quota_do_not_count_as_unready(scene: &mut Scene) {
    train(scene, 2, &["a", "b"], "1").await;
    let slice = slice_of(scene, 2).await;
    let slice = scene.object("Workload", &slice);
    scene.job("train").patch_status(json!({"active": 2, "ready": 2})).await;
    slice.is("PodsReady=True").await;
    scene.object("Workload", &resize(scene, 3).await).is("QuotaReserved=False").await;
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    assert_eq!(slice.now().await["status"]["schedulingStats"], Value::Null);
    scene.job("train").patch_status(json!({"ready": 1})).await;
    slice.is("Evicted=True/PodsReadyTimeout").await;
}
