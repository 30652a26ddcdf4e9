//! Jobs that wait for other jobs, or for their user.

use berth_api::annotations::{AFTER, AFTER_ANY, ARRAY, FLAVOR, HOLD, REQUEUE};
use berth_testbed::Scene;
use berth_testbed::fixtures::{With, cluster_queue, job};
use serde_json::{Value, json};

use crate::{run, scenarios, see_evicted, team};

scenarios![
    a_prerequisite_stays_met_after_its_deletion_and_a_restart,
    what_can_never_be_met_says_so_and_holds_up_nobody,
    an_array_runs_only_so_many_at_once,
    a_user_holds_requeues_and_releases_through_the_job,
    a_job_keeps_to_the_flavor_that_it_names,
];

async fn is_told(scene: &Scene, name: &str, words: &str) {
    let says = |it: &Value| it["status"]["conditions"].to_string().contains(words);
    scene.workload(name).until(words, says).await;
    scene.job(name).has("/spec/suspend", true).await;
}

async fn a_prerequisite_stays_met_after_its_deletion_and_a_restart(scene: &mut Scene) {
    scene.queue(team(9)).await;
    for name in ["first", "second"] {
        run(scene, job(name, "team", 1)).await;
    }
    scene.create([job("last", "team", 1).annotated(AFTER, "job/first, second")]).await;
    is_told(scene, "last", "waits for job/first to succeed and job/second to succeed").await;
    scene.job("first").completes().await;
    scene.job("first").delete().await;
    scene.workload("last").has("/metadata/annotations/berth~1after-met", "job/first").await;
    scene.workload("first").delete().await;
    scene.workload("first").is_gone().await;
    scene.kill_manager().await;
    scene.start_manager().await;
    is_told(scene, "last", "waits for job/second to succeed").await;
    scene.job("second").completes().await;
    scene.job("last").runs().await;
}

async fn what_can_never_be_met_says_so_and_holds_up_nobody(scene: &mut Scene) {
    scene.queue(team(3).with_spec(json!({"queueingStrategy": "StrictFIFO"}))).await;
    let after = |name, key, other| job(name, "team", 1).annotated(key, other);
    run(scene, job("doomed", "team", 1)).await;
    scene
        .create([after("hen", AFTER, "egg"), after("egg", AFTER, "hen"), after("heir", AFTER, "doomed")])
        .await;
    scene.create([after("grandchild", AFTER, "heir"), after("sweeper", AFTER_ANY, "doomed")]).await;
    is_told(scene, "hen", "form a cycle").await;
    is_told(scene, "sweeper", "waits for job/doomed to end").await;
    scene.job("doomed").patch_status(json!({"active": 0, "ready": 0})).await;
    scene.job("doomed").delete().await;
    is_told(scene, "heir", "job/doomed, which does not exist").await;
    is_told(scene, "grandchild", "job/heir, which cannot start").await;
    scene.job("sweeper").runs().await;
    scene.job("egg").patch(json!({"metadata": {"annotations": {AFTER: null}}})).await;
    scene.job("egg").runs().await;
    is_told(scene, "hen", "waits for job/egg to succeed").await;
}

async fn an_array_runs_only_so_many_at_once(scene: &mut Scene) {
    scene.queue(team(9)).await;
    let task = |name| job(name, "team", 1).annotated(ARRAY, "t%2");
    for name in ["t-8", "t-9"] {
        run(scene, task(name)).await;
    }
    scene.create(["t-11", "t-10"].map(task)).await;
    is_told(scene, "t-10", "runs 2 at a time").await;
    scene.job("t-9").completes().await;
    scene.job("t-10").runs().await;
    is_told(scene, "t-11", "runs 2 at a time").await;
}

async fn a_user_holds_requeues_and_releases_through_the_job(scene: &mut Scene) {
    scene.queue(team(1)).await;
    run(scene, job("train", "team", 1)).await;
    let uid = scene.workload("train").now().await["metadata"]["uid"].clone();
    let token = format!("run 1 of {}", uid.as_str().unwrap());
    scene.job("train").patch(json!({}).annotated(HOLD, "true").annotated(REQUEUE, &token)).await;
    see_evicted(scene, "train", "RequeuedByUser").await;
    is_told(scene, "train", "is held").await;
    scene.job("train").patch(json!({"metadata": {"annotations": {HOLD: null}}})).await;
    scene.job("train").runs().await;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    scene.workload("train").has("/status/schedulingStats/evictions/0/count", 1).await;
}

async fn a_job_keeps_to_the_flavor_that_it_names(scene: &mut Scene) {
    scene.queue(cluster_queue("team", &[("plain", 1), ("fast", 1)])).await;
    let started = run(scene, job("picky", "team", 1).annotated(FLAVOR, "fast")).await;
    assert_eq!(started["spec"]["template"]["spec"]["nodeSelector"]["flavor"], "fast");
}
