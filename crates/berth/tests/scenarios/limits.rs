//! The limits that an administrator sets on each job.

use std::time::Duration;

use berth_testbed::Scene;
use berth_testbed::fixtures::{With, job, local_queue, named, priority_class, workload};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::kinds::see_event;
use crate::lifecycle::TIME_LIMIT;
use crate::pods::{bare_pod, queueing_pods, starts};
use crate::time::since;
use crate::{PRIORITY, run, see_evicted, team};

crate::scenarios![
    a_local_queue_can_only_tighten_the_limits_above_it,
    a_class_is_checked_at_submission_and_at_an_edit,
    a_workload_beyond_the_limits_waits_until_they_are_raised,
    a_new_default_spares_what_runs_across_a_restart,
    a_job_that_runs_out_of_time_fails_unless_it_is_extended,
    a_default_limit_spares_a_serving_pod with queueing_pods(),
    a_name_that_matches_nothing_is_reported,
    growing_neither_restarts_the_clock_nor_brings_a_new_default,
];

const TIMED_OUT: &str = "DeactivatedDueToMaximumExecutionTimeExceeded";

/// The webhooks learn of a queue's limits a moment after it is stored.
async fn is_refused(scene: &Scene, job: Value, cause: &str) {
    sleep(Duration::from_millis(300)).await;
    let refusal = scene.api.create(&job).await.unwrap_err().message;
    assert!(refusal.contains(cause), "{refusal}");
}

async fn a_local_queue_can_only_tighten_the_limits_above_it(scene: &mut Scene) {
    scene.create([named("Cohort", "lab").annotated("berth/max-time-limit", "1d")]).await;
    scene.queue(team(4).with_spec(json!({"cohortName": "lab"}))).await;
    for (name, max) in [("loose", "7d"), ("tight", "1h")] {
        let queue = local_queue(name).with_spec(json!({"clusterQueue": "team"}));
        scene.create([queue.annotated("berth/max-time-limit", max)]).await;
    }
    is_refused(scene, job("long", "loose", 1).labelled(TIME_LIMIT, "86401"), "maximum of 86400 seconds")
        .await;
    is_refused(scene, job("long", "tight", 1).labelled(TIME_LIMIT, "3601"), "maximum of 3600 seconds").await;
    run(scene, job("exact", "loose", 1).labelled(TIME_LIMIT, "86400")).await;
    run(scene, job("unnamed", "tight", 1)).await;
    scene.workload("unnamed").until("a limit", |it| it["status"].to_string().contains("3600 seconds")).await;
}

async fn a_class_is_checked_at_submission_and_at_an_edit(scene: &mut Scene) {
    scene.create([priority_class("low", 1), priority_class("high", 9)]).await;
    scene.queue(team(2).annotated("berth/priority-classes", "low")).await;
    is_refused(scene, job("eager", "team", 1).labelled(PRIORITY, "high"), "allows low").await;
    let modest = run(scene, job("modest", "team", 1).labelled(PRIORITY, "low")).await;
    let edit = berth_testbed::Patch::Merge(json!({}).labelled(PRIORITY, "high"));
    assert!(scene.api.patch(&modest, edit).await.unwrap_err().message.contains("allows low"));
}

async fn a_workload_beyond_the_limits_waits_until_they_are_raised(scene: &mut Scene) {
    let strict = team(2).with_spec(json!({"queueingStrategy": "StrictFIFO"}));
    scene.queue(strict.annotated("berth/max-time-limit", "1h")).await;
    scene.create([workload("long", "team", 1).with_spec(json!({"maximumExecutionTimeSeconds": 7200}))]).await;
    let told = scene.object("Workload", "long").is("QuotaReserved=False").await;
    assert!(told["message"].as_str().unwrap().contains("maximum of 3600 seconds"), "{told}");
    run(scene, job("behind", "team", 1)).await;
    scene.object("ClusterQueue", "team").patch(json!({}).annotated("berth/max-time-limit", "2h")).await;
    scene.object("Workload", "long").is("Admitted=True").await;
}

async fn a_new_default_spares_what_runs_across_a_restart(scene: &mut Scene) {
    scene.queue(team(2)).await;
    run(scene, job("old", "team", 1)).await;
    scene.object("LocalQueue", "team").patch(json!({}).annotated("berth/default-time-limit", "3s")).await;
    scene.kill_manager().await;
    scene.start_manager().await;
    run(scene, job("new", "team", 1)).await;
    see_evicted(scene, "new", TIMED_OUT).await;
    assert_eq!(scene.job("old").now().await["spec"]["suspend"], false);
}

async fn a_job_that_runs_out_of_time_fails_unless_it_is_extended(scene: &mut Scene) {
    scene.queue(team(2).annotated("berth/on-timeout", "Fail")).await;
    run(scene, job("extended", "team", 1).labelled(TIME_LIMIT, "5")).await;
    scene.workload("extended").patch(json!({}).annotated("berth/time-limit-extension", "1d")).await;
    run(scene, job("plain", "team", 1).labelled(TIME_LIMIT, "5")).await;
    scene.workload("plain").is(&format!("Evicted=True/{TIMED_OUT}")).await;
    scene.job("plain").stops().await;
    scene.job("plain").is("Failed=True/DeadlineExceeded").await;
    since(scene, "plain", "Finished=True/Failed").await;
    assert_eq!(scene.job("extended").now().await["spec"]["suspend"], false);
}

async fn a_default_limit_spares_a_serving_pod(scene: &mut Scene) {
    scene.queue(team(2).annotated("berth/default-time-limit", "3s")).await;
    let replica = bare_pod("replica")
        .labelled("kueue.x-k8s.io/queue-name", "team")
        .labelled("kueue.x-k8s.io/pod-group-name", "service")
        .annotated("kueue.x-k8s.io/pod-group-total-count", "1")
        .annotated("kueue.x-k8s.io/pod-group-serving", "true");
    scene.create([replica]).await;
    starts(scene, "replica").await;
    run(scene, job("batch", "team", 1)).await;
    see_evicted(scene, "batch", TIMED_OUT).await;
    assert_eq!(scene.object("Workload", "service").now().await["spec"]["active"], true);
    let batch = bare_pod("sly").labelled("kueue.x-k8s.io/queue-name", "team");
    scene.create([batch.clone()]).await;
    starts(scene, "sly").await;
    let edit = berth_testbed::Patch::Merge(json!({}).annotated("kueue.x-k8s.io/pod-group-serving", "true"));
    assert!(scene.api.patch(&batch, edit).await.unwrap_err().message.contains("has started"));
}

async fn a_name_that_matches_nothing_is_reported(scene: &mut Scene) {
    scene.queue(team(2)).await;
    let local = scene.object("LocalQueue", "team");
    local
        .patch(json!({}).annotated("berth/budget-per-day", "gpu: 5").annotated("berth/budget-owner", "ada"))
        .await;
    see_event(
        scene,
        "default",
        "InvalidAnnotation",
        r#"resource "gpu" has no quota here; the resources are cpu"#,
    )
    .await;
    run(scene, job("train", "team", 1)).await;
}

async fn growing_neither_restarts_the_clock_nor_brings_a_new_default(scene: &mut Scene) {
    let elastic = |name| {
        job(name, "team", 1)
            .with_spec(json!({"completions": 9}))
            .annotated("kueue.x-k8s.io/elastic-job", "true")
    };
    scene.queue(team(4)).await;
    run(scene, elastic("old")).await;
    scene.object("ClusterQueue", "team").patch(json!({}).annotated("berth/default-time-limit", "8s")).await;
    let grow = json!({"spec": {"parallelism": 2}});
    scene.job("old").patch(grow.clone()).await;
    sleep(Duration::from_secs(1)).await;
    run(scene, elastic("new")).await;
    let began = tokio::time::Instant::now();
    sleep(Duration::from_secs(6)).await;
    scene.job("new").patch(grow).await;
    scene.job("new").has("/spec/suspend", true).await;
    assert!(began.elapsed() < Duration::from_secs(13), "the clock was restarted");
    assert_eq!(scene.job("old").now().await["spec"]["suspend"], false);
}
