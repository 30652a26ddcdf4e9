//! What a scrape shows. These read the manager's own state, so they run on the sandbox only.

use std::time::Duration;

use berth_testbed::Scene;
use berth_testbed::fixtures::{With, admission_check, cluster_queue, job, named, priority_class};
use serde_json::{Value, json};

use crate::{PRIORITY, full_queue, leave_waiting, preempting, run, see_evicted, team};

const TEAM: &str = r#"cluster_queue="team""#;
const LOCAL: &str = r#"name="team" namespace="default""#;

/// The text of a scrape, once the manager has had time to come to rest.
pub(crate) async fn scrape(scene: &Scene) -> Scrape {
    tokio::time::sleep(Duration::from_secs(2)).await;
    let (embedded, replica) = scene.embedded().unwrap();
    let now = embedded.sandbox().now();
    Scrape(replica.handle().ask(move |control| control.metrics(now)).await.unwrap().to_string())
}

pub(crate) struct Scrape(String);

impl Scrape {
    /// The sum over the series of that name that have all of `labels`, if there are any.
    pub(crate) fn sum(&self, name: &str, labels: &str) -> Option<f64> {
        let series =
            self.0.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix('{')?.rsplit_once("} "));
        series
            .filter(|(own, _)| labels.split_whitespace().all(|label| own.split(',').any(|it| it == label)))
            .map(|(_, value)| value.parse::<f64>().unwrap())
            .reduce(|sum, value| sum + value)
    }

    /// The names lack their `kueue_`.
    #[track_caller]
    fn shows(&self, labels: &str, expected: &[(&str, i32)]) {
        for (name, value) in expected {
            assert_eq!(
                self.sum(&format!("kueue_{name}"), labels),
                Some(f64::from(*value)),
                "{name} {labels}\n{}",
                self.0
            );
        }
    }
}

async fn with_resources(more: Value) -> Scene {
    Scene::in_sandbox(json!({"metrics": {"enableClusterQueueResources": true}}).with(more)).await
}

#[tokio::test(start_paused = true)]
async fn each_step_of_a_job_is_counted_once_and_timed() {
    let scene = with_resources(json!({})).await;
    full_queue(&scene).await;
    leave_waiting(&scene, job("next", "team", 2)).await;
    let seen = scrape(&scene).await;
    seen.shows(
        TEAM,
        &[
            ("reserving_active_workloads", 1),
            ("cluster_queue_resource_usage", 2),
            ("cluster_queue_resource_pending", 2),
        ],
    );
    seen.shows(r#"status="inadmissible""#, &[("pending_workloads", 1), ("local_queue_pending_workloads", 1)]);
    seen.shows(r#"status="active""#, &[("pending_workloads", 0), ("cluster_queue_status", 1)]);

    tokio::time::sleep(Duration::from_secs(50)).await;
    scene.job("train").completes().await;
    scene.job("next").runs().await;
    let seen = scrape(&scene).await;
    let totals = [
        ("quota_reserved_workloads_total", 2),
        ("admitted_workloads_total", 2),
        ("finished_workloads_total", 1),
    ];
    seen.shows(&format!(r#"{TEAM} replica_role="leader""#), &totals);
    seen.shows(
        TEAM,
        &[("finished_workloads", 1), ("pending_workloads", 0), ("ready_wait_time_seconds_count", 2)],
    );
    seen.shows(
        LOCAL,
        &[("local_queue_admitted_workloads_total", 2), ("local_queue_resource_reservation", 2)],
    );
    for (bound, count) in [("40", 1), ("80", 2)] {
        let waits =
            ["admission_wait_time_seconds_bucket", "local_queue_quota_reserved_wait_time_seconds_bucket"];
        seen.shows(&format!("le=\"{bound}\""), &waits.map(|name| (name, count)));
    }
    seen.shows(r#"job_kind="Job""#, &[("workload_creation_latency_seconds_count", 2)]);
    seen.shows(
        r#"result="success""#,
        &[("admission_attempts_total", 2), ("admission_attempt_duration_seconds_count", 2)],
    );
    assert_eq!(seen.sum("kueue_admission_checks_wait_time_seconds_count", ""), None);

    assert_eq!(seen.sum("berth_writer_queued_requests", ""), Some(0.0));
    assert_eq!(seen.sum("berth_watch_behind_seconds", r#"kind="Workload""#), Some(0.0));
    assert!(seen.sum("berth_watch_lag_seconds_count", r#"kind="Workload""#) > Some(0.0));
    assert!(seen.sum("berth_writer_requests_total", r#"lane="decide" result="ok""#) >= Some(5.0));
    assert!(seen.sum("berth_decision_duration_seconds_count", "") >= Some(3.0));
}

#[tokio::test(start_paused = true)]
async fn a_restart_keeps_the_gauges_and_counts_nothing_again() {
    let mut scene = with_resources(json!({})).await;
    scene.create([admission_check("scan")]).await;
    scene
        .queue(team(2).with_spec(json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "scan"}]}})))
        .await;
    scene.create([job("train", "team", 2)]).await;
    let gauges = [
        ("reserving_active_workloads", 1),
        ("admitted_active_workloads", 0),
        ("cluster_queue_resource_usage", 0),
    ];
    scrape(&scene).await.shows(TEAM, &gauges);
    scene.kill_manager().await;
    scene.start_manager().await;
    scrape(&scene).await.shows(TEAM, &gauges);

    let mut check = scene.workload("train").now().await["status"]["admissionChecks"].take();
    check[0]["state"] = "Ready".into();
    scene.workload("train").patch_status(json!({"admissionChecks": check})).await;
    let seen = scrape(&scene).await;
    seen.shows(TEAM, &[("admitted_workloads_total", 1), ("admission_checks_wait_time_seconds_count", 1)]);
    assert!(seen.sum("kueue_admission_checks_wait_time_seconds_sum", TEAM) >= Some(4.0));
    assert_eq!(seen.sum("kueue_quota_reserved_workloads_total", ""), None);
}

#[tokio::test(start_paused = true)]
async fn an_eviction_counts_for_the_victims_queue_and_a_preemption_for_the_preemptors() {
    let scene =
        with_resources(json!({"fairSharing": {"preemptionStrategies": ["LessThanInitialShare"]}})).await;
    let reclaims = json!({"cohortName": "lab", "preemption": {"reclaimWithinCohort": "Any"}});
    scene.create([named("Cohort", "lab").with_spec(json!({"parentName": "site"}))]).await;
    scene.queue(cluster_queue("owner", &[("plain", 2)]).with_spec(reclaims)).await;
    scene.queue(team(0).with_spec(json!({"cohortName": "lab", "fairSharing": {"weight": "0"}}))).await;
    run(&scene, job("train", "team", 2)).await;
    let seen = scrape(&scene).await;
    assert!(seen.sum("kueue_cluster_queue_weighted_share", TEAM).unwrap().is_nan());
    seen.shows(r#"cohort="lab" parent_cohort="site" root_cohort="site""#, &[("cohort_info", 1)]);

    for claim in ["first", "second"] {
        scene.create([job(claim, "owner", 2)]).await;
        see_evicted(&scene, "train", "Preempted").await;
        scene.job(claim).runs().await;
        scene.job(claim).completes().await;
        scene.job("train").runs().await;
        scene.workload("train").is("PodsReady=True").await;
    }
    let seen = scrape(&scene).await;
    seen.shows(
        r#"preempting_cluster_queue="owner" reason="InCohortReclamation""#,
        &[("preempted_workloads_total", 2)],
    );
    let evictions = [
        ("evicted_workloads_total", 2),
        ("evicted_workloads_once_total", 1),
        ("pods_ready_to_evicted_time_seconds_count", 2),
        ("workload_eviction_latency_seconds_count", 2),
    ];
    seen.shows(&format!(r#"{TEAM} reason="Preempted""#), &evictions);
    seen.shows(LOCAL, &[("local_queue_evicted_workloads_total", 2)]);
    let subtree = [
        ("cohort_subtree_quota", 2),
        ("cohort_subtree_resource_reservations", 2),
        ("cohort_subtree_admitted_workloads_total", 5),
        ("cohort_subtree_admitted_active_workloads", 1),
    ];
    seen.shows(r#"cohort="site""#, &subtree);
}

#[tokio::test(start_paused = true)]
async fn series_go_with_their_object_and_do_not_come_back_with_its_name() {
    let scene = with_resources(json!({})).await;
    let queue = preempting(team(2)).with_spec(json!({"cohortName": "lab"}));
    scene.queue(queue.clone()).await;
    scene.create([priority_class("high", 10)]).await;
    run(&scene, job("train", "team", 2)).await;
    scene.create([job("urgent", "team", 2).labelled(PRIORITY, "high")]).await;
    see_evicted(&scene, "train", "Preempted").await;
    scene.job("urgent").runs().await;
    scrape(&scene).await.shows(r#"priority_class="high""#, &[("admitted_workloads_total", 1)]);

    scene.object("LocalQueue", "team").delete().await;
    scene.job("urgent").completes().await;
    scene.job("train").delete().await;
    scene.object("ClusterQueue", "team").delete().await;
    let left = scrape(&scene).await.0;
    assert!(!left.contains("\"team\"") && !left.contains("\"lab\""), "{left}");
    scene.queue(queue).await;
    let seen = scrape(&scene).await;
    let counted =
        |line: &&str| line.contains("_total{") && (line.contains("\"team\"") || line.contains("\"lab\""));
    assert_eq!(seen.0.lines().find(counted), None);
}

#[tokio::test(start_paused = true)]
async fn custom_labels_and_the_local_queue_selector_follow_their_objects() {
    let labels = json!([
        {"name": "unit"},
        {"name": "stage", "sourceKind": "Workload", "sourceAnnotationKey": "example.com/stage", "trackedValues": ["tune"]},
        {"name": "owner", "sourceKind": "LocalQueue", "sourceLabelKey": "watched"},
    ]);
    let chosen = json!({"enable": true, "localQueueSelector": {"matchExpressions": [{"key": "watched", "operator": "Exists"}]}});
    let metrics = json!({"customLabels": labels, "localQueueMetrics": chosen});
    let scene =
        Scene::in_sandbox(json!({"featureGates": {"CustomMetricLabels": true}, "metrics": metrics})).await;
    scene.queue(team(2).labelled("unit", "vision")).await;
    run(&scene, job("one", "team", 1).annotated("example.com/stage", "tune")).await;
    run(&scene, job("two", "team", 1).annotated("example.com/stage", "other")).await;
    let seen = scrape(&scene).await;
    seen.shows(
        r#"custom_unit="vision""#,
        &[("admitted_workloads_total", 2), ("admitted_active_workloads", 2)],
    );
    for stage in ["tune", "kueue.x-k8s.io/_UNTRACKED_VALUE_"] {
        seen.shows(&format!("custom_stage=\"{stage}\""), &[("admitted_active_workloads", 1)]);
    }
    assert!(!seen.0.contains("kueue_local_queue_") && !seen.0.contains("kueue_cluster_queue_nominal_quota"));

    scene.object("LocalQueue", "team").patch(json!({}).labelled("watched", "ada")).await;
    scene.object("ClusterQueue", "team").patch(json!({}).labelled("unit", "speech")).await;
    let seen = scrape(&scene).await;
    seen.shows(r#"custom_owner="ada""#, &[("local_queue_admitted_active_workloads", 2)]);
    seen.shows(r#"custom_unit="speech""#, &[("reserving_active_workloads", 2)]);
    assert!(!seen.0.contains("vision") && !seen.0.contains("kueue_admitted_workloads_total"));
}

#[tokio::test(start_paused = true)]
async fn a_cohort_keeps_what_it_counted_under_its_former_label() {
    let metrics = json!({"customLabels": [{"name": "unit", "sourceKind": "Cohort"}]});
    let scene =
        Scene::in_sandbox(json!({"featureGates": {"CustomMetricLabels": true}, "metrics": metrics})).await;
    scene.create([berth_testbed::fixtures::named("Cohort", "lab")]).await;
    scene.queue(team(3).with_spec(json!({"cohortName": "lab"}))).await;
    for (name, unit) in [("one", "vision"), ("two", "speech"), ("three", "vision")] {
        scene.object("Cohort", "lab").patch(json!({}).labelled("unit", unit)).await;
        run(&scene, job(name, "team", 1)).await;
    }
    let seen = scrape(&scene).await;
    seen.shows(r#"custom_unit="vision""#, &[("cohort_subtree_admitted_workloads_total", 2)]);
    seen.shows(r#"custom_unit="speech""#, &[("cohort_subtree_admitted_workloads_total", 1)]);
}
