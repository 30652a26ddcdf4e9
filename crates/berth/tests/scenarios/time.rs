//! Scheduling in time, apart from budgets.

use std::time::Duration;

use berth_testbed::fixtures::{With, cluster_queue, job, local_queue, named, priority_class};
use berth_testbed::{Scene, reference};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::kinds::see_event;
use crate::lifecycle::TIME_LIMIT;
use crate::pods::{bare_pod, pod, queueing_pods, starts};
use crate::{PRIORITY, leave_waiting, preempting, run, see_evicted, team, visibility};

crate::scenarios![
    a_short_job_fills_the_gap_and_a_long_one_waits_with_an_estimate,
    a_default_limit_is_enforced_after_a_notice,
    the_preemptor_starts_when_the_protection_ends,
    a_victim_and_its_pods_get_notice_that_a_restart_keeps,
    a_job_that_has_waited_overtakes_and_preempts_nobody,
    a_capped_local_queue_leaves_room_for_another,
    a_reservation_is_used_by_others_only_before_it,
    bad_annotations_are_refused_or_warned_of,
    a_preempted_pod_gets_notice with queueing_pods(),
    live_settings_apply_and_a_bad_edit_changes_nothing with json!({Scene::LIVE_CONFIG: "live"}),
];

const STOP_AT: &str = "/metadata/annotations/berth~1stop-at";

pub(crate) fn second(time: &Value) -> i64 {
    time.as_str().unwrap().parse::<Timestamp>().unwrap().as_second()
}

pub(crate) async fn since(scene: &Scene, job: &str, condition: &str) -> i64 {
    second(&scene.workload(job).is(condition).await["lastTransitionTime"])
}

fn limited(name: &str, queue: &str, pods: i64, seconds: i64) -> Value {
    job(name, queue, pods).labelled(TIME_LIMIT, &seconds.to_string())
}

/// A pod as the Job controller would make it.
async fn add_pod(scene: &Scene, name: &str, job: &Value) {
    let template = &job["spec"]["template"]["metadata"];
    let metadata = json!({"labels": template["labels"], "annotations": template["annotations"]});
    scene.create([bare_pod(name).with(json!({"metadata": metadata}))]).await;
}

async fn stop_at(scene: &Scene, name: &str) -> i64 {
    second(
        pod(scene, name).until("notice", |it| it.pointer(STOP_AT).is_some()).await.pointer(STOP_AT).unwrap(),
    )
}

async fn a_short_job_fills_the_gap_and_a_long_one_waits_with_an_estimate(scene: &mut Scene) {
    scene
        .create([named("Cohort", "lab").annotated("berth/backfill", "true"), priority_class("high", 9)])
        .await;
    scene.queue(team(4).with_spec(json!({"cohortName": "lab"}))).await;
    run(scene, limited("old", "team", 2, 600)).await;
    leave_waiting(scene, limited("big", "team", 4, 100).labelled(PRIORITY, "high")).await;
    // Its limit would do, but not with its pods' grace period.
    let mut long = limited("long", "team", 2, 300);
    long["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = json!(400);
    assert!(leave_waiting(scene, long).await.contains("is booked for the first workload"));

    let (items, start) =
        (visibility::items(scene, "team", 0, 9).await.unwrap(), since(scene, "old", "Admitted=True").await);
    let bounds = [0, 1].map(|index| second(&items[index]["estimatedStart"]["noLaterThan"]) - start);

    assert_eq!((bounds, &items[0]["estimatedStart"]["likely"]), ([630, 760], &json!("unknown")));

    run(scene, limited("short", "team", 2, 300)).await;
    scene.job("short").completes().await;
    scene.workload("short").is("Finished=True").await;
    let learnt = visibility::items(scene, "team", 0, 1).await.unwrap();
    assert!(second(&learnt[0]["estimatedStart"]["likely"]) < start + 600, "{learnt}");
    scene.job("old").completes().await;
    scene.job("big").runs().await;
}

async fn a_default_limit_is_enforced_after_a_notice(scene: &mut Scene) {
    scene
        .queue(team(2).annotated("berth/default-time-limit", "5s").annotated("berth/preemption-notice", "3s"))
        .await;
    run(scene, limited("own", "team", 1, 600)).await;
    add_pod(scene, "train-0", &run(scene, job("train", "team", 1)).await).await;
    let start = since(scene, "train", "Admitted=True").await;
    assert_eq!(stop_at(scene, "train-0").await, start + 5);
    see_event(scene, "default", "TimeLimitNotice", "will be stopped at").await;
    see_evicted(scene, "train", "DeactivatedDueToMaximumExecutionTimeExceeded").await;
    scene.job("own").has("/spec/suspend", false).await;
}

async fn the_preemptor_starts_when_the_protection_ends(scene: &mut Scene) {
    scene.create([priority_class("high", 9)]).await;
    scene.queue(preempting(team(2)).annotated("berth/min-runtime", "5s")).await;
    run(scene, job("low", "team", 2)).await;
    let start = since(scene, "low", "Admitted=True").await;
    scene.create([job("urgent", "team", 2).labelled(PRIORITY, "high")]).await;
    assert!(since(scene, "low", "Preempted=True").await >= start + 5);
    see_evicted(scene, "low", "Preempted").await;
    scene.job("urgent").runs().await;
}

async fn a_victim_and_its_pods_get_notice_that_a_restart_keeps(scene: &mut Scene) {
    scene.create([priority_class("high", 9)]).await;
    scene.queue(preempting(team(2)).annotated("berth/preemption-notice", "12s")).await;
    add_pod(scene, "low-0", &run(scene, job("low", "team", 2)).await).await;
    scene.create([job("urgent", "team", 2).labelled(PRIORITY, "high")]).await;
    let evicted = since(scene, "low", "Evicted=True/Preempted").await;
    assert_eq!(stop_at(scene, "low-0").await, evicted + 12);
    see_event(scene, "default", "PreemptionNotice", "will be stopped at").await;
    scene.kill_manager().await;
    scene.start_manager().await;
    scene.job("low").stops().await;
    assert!(since(scene, "low", "QuotaReserved=False").await >= evicted + 12);
    scene.job("urgent").runs().await;
}

async fn a_preempted_pod_gets_notice(scene: &mut Scene) {
    scene.create([priority_class("high", 9)]).await;
    scene.queue(preempting(team(1)).annotated("berth/preemption-notice", "4s")).await;
    scene.create([bare_pod("low").labelled("kueue.x-k8s.io/queue-name", "team")]).await;
    starts(scene, "low").await;
    scene.create([job("urgent", "team", 1).labelled(PRIORITY, "high")]).await;
    let stop_at = stop_at(scene, "low").await;
    assert!(since(scene, "urgent", "Admitted=True").await >= stop_at);
}

async fn a_job_that_has_waited_overtakes_and_preempts_nobody(scene: &mut Scene) {
    scene.create([priority_class("middle", 10), priority_class("high", 50)]).await;
    scene.queue(preempting(team(1)).annotated("berth/aging", "step: 20, every: 1s, max: 60")).await;
    run(scene, job("old", "team", 1).labelled(PRIORITY, "high")).await;
    leave_waiting(scene, job("patient", "team", 1)).await;
    tokio::time::sleep(Duration::from_secs(4)).await;
    scene.workload("old").is("Admitted=True").await;
    scene
        .object("ClusterQueue", "team")
        .patch(json!({}).annotated("berth/aging", "step: 60, every: 4s, max: 60"))
        .await;
    leave_waiting(scene, job("newer", "team", 1).labelled(PRIORITY, "middle")).await;
    scene.job("old").completes().await;
    scene.job("patient").runs().await;
    scene.job("newer").has("/spec/suspend", true).await;
}

async fn a_capped_local_queue_leaves_room_for_another(scene: &mut Scene) {
    let strict = team(4).with_spec(json!({"queueingStrategy": "StrictFIFO"}));
    scene.queue(strict.annotated("berth/max-running-jobs", "1")).await;
    let side = local_queue("side").with_spec(json!({"clusterQueue": "team"}));
    scene.create([side.annotated("berth/max-running-resources", "cpu: 2")]).await;
    scene.object("LocalQueue", "side").is("Active=True").await;
    run(scene, job("first", "team", 1)).await;
    assert_eq!(
        leave_waiting(scene, job("second", "team", 1)).await,
        "LocalQueue default/team may run only 1 job(s) at once"
    );
    assert_eq!(
        leave_waiting(scene, job("wide", "side", 3)).await,
        "LocalQueue default/side may use only 2 cpu at once"
    );
    run(scene, job("narrow", "side", 2)).await;
    scene.job("first").completes().await;
    scene.job("second").runs().await;
}

async fn a_reservation_is_used_by_others_only_before_it(scene: &mut Scene) {
    let in_lab =
        |name, cores| cluster_queue(name, &[("plain", cores)]).with_spec(json!({"cohortName": "lab"}));
    scene.queue(in_lab("guest", 0)).await;
    let now = second(&scene.object("LocalQueue", "guest").now().await["metadata"]["creationTimestamp"]);
    let [from, until] = [600, 900].map(|seconds| Timestamp::from_second(now + seconds).unwrap());
    let window = format!("[{{from: {from}, until: {until}, flavor: plain, resources: {{cpu: 2}}}}]");
    scene.queue(in_lab("class", 2).annotated("berth/reservations", &window)).await;
    assert!(
        leave_waiting(scene, limited("long", "guest", 1, 700))
            .await
            .contains("a reservation of ClusterQueue class")
    );
    run(scene, limited("short", "guest", 1, 100)).await;
    run(scene, job("lesson", "class", 1)).await;
}

async fn bad_annotations_are_refused_or_warned_of(scene: &mut Scene) {
    for (object, form) in [
        (team(1).annotated("berth/backfill", "yes"), r#""true" or "false""#),
        (named("Cohort", "lab").annotated("berth/backfil", "true"), "berth/backfill"),
        (job("train", "team", 1).annotated("berth/min-runtime", "1h"), "ClusterQueue or Cohort"),
    ] {
        let refusal = scene.api.create(&object).await.unwrap_err().message;
        assert!(refusal.contains("metadata.annotations[berth/") && refusal.contains(form), "{refusal}");
    }
    scene.queue(team(1)).await;
    scene.object("LocalQueue", "team").patch(json!({}).annotated("berth/max-running-jobs", "none")).await;
    see_event(scene, "default", "InvalidAnnotation", "Ignored: metadata.annotations[berth/max-running-jobs]")
        .await;
    run(scene, job("train", "team", 1)).await;
}

async fn live_settings_apply_and_a_bad_edit_changes_nothing(scene: &mut Scene) {
    let holding = |fields: Value| {
        let configuration = json!({"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration"});
        json!({"data": {"controller_manager_config.yaml": configuration.with(fields).to_string()}})
    };
    scene.queue(team(1)).await;
    run(scene, job("first", "team", 1)).await;
    scene.job("first").completes().await;
    scene.workload("first").is("Finished=True").await;

    let live = reference("v1", "ConfigMap", "kueue-system", "live");
    let fields = json!({"objectRetentionPolicies": {"workloads": {"afterFinished": "1s"}}, "manageJobsWithoutQueueName": true});
    scene.create([live.clone().with(holding(fields))]).await;
    scene.workload("first").is_gone().await;
    see_event(scene, "kueue-system", "RestartNeeded", "manageJobsWithoutQueueName").await;

    scene.subject(live).patch(holding(json!({"waitForPodsReady": {"timeout": "soon"}}))).await;
    see_event(scene, "kueue-system", "InvalidSettings", "waitForPodsReady.timeout").await;
    run(scene, job("second", "team", 1)).await;
    scene.job("second").completes().await;
    scene.workload("second").is_gone().await;
}
