//! Budgets and the usage ledger. Each scenario has a queue of its own, as ledgers outlive their queues.

use std::time::Duration;

use berth_testbed::fixtures::{With, cluster_queue, job, priority_class};
use berth_testbed::{Scene, Subject, reference};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::kinds::see_event;
use crate::lifecycle::TIME_LIMIT;
use crate::time::since;
use crate::{PRIORITY, leave_waiting, preempting, run, see_evicted};

crate::scenarios![
    what_is_spent_outlives_the_workload_and_the_manager,
    a_preempted_run_is_counted_before_its_quota_is_released,
    an_elastic_job_that_shrinks_is_billed_for_its_admission,
    a_faulty_budget_or_ledger_holds_new_jobs,
];

fn ledger<'a>(scene: &'a Scene, queue: &str) -> Subject<'a> {
    scene.subject(reference("v1", "ConfigMap", "kueue-system", &format!("berth-usage.default.{queue}")))
}

fn core_seconds(config_map: &Value) -> i64 {
    let ledger: Value =
        serde_json::from_str(config_map["data"]["ledger.json"].as_str().unwrap_or("{}")).unwrap();
    let days = ledger["series"][0]["days"].as_array().into_iter().flatten();
    days.map(|day| day[1].as_i64().unwrap() / 1000).sum()
}

fn queue(name: &str) -> Value {
    cluster_queue(name, &[("plain", 2)])
}

async fn what_is_spent_outlives_the_workload_and_the_manager(scene: &mut Scene) {
    // With its grace period, it takes the whole hour.
    let whole = |name| job(name, "thrifty", 1).labelled(TIME_LIMIT, "3570");
    scene.queue(queue("thrifty").annotated("berth/budget-per-month", "cpu: 1")).await;
    run(scene, whole("first")).await;
    let refusal = leave_waiting(scene, whole("second")).await;
    assert_eq!(refusal, "ClusterQueue thrifty has too little left of this month's budget of cpu");
    sleep(Duration::from_secs(2)).await;
    scene.job("first").completes().await;
    let ran = since(scene, "first", "Finished=True").await - since(scene, "first", "Admitted=True").await;
    scene.kill_manager().await;
    scene.start_manager().await;
    scene.workload("first").delete().await;
    scene.workload("first").is_gone().await;
    scene.kill_manager().await;
    scene.start_manager().await;

    assert_eq!(leave_waiting(scene, whole("third")).await, refusal);
    assert_eq!(core_seconds(&ledger(scene, "thrifty").now().await), ran);
    run(scene, job("rest", "thrifty", 1).labelled(TIME_LIMIT, &(3570 - ran).to_string())).await;
    if scene.embedded().is_some() {
        let scrape = crate::metrics::scrape(scene).await;
        let [budget, left] = ["berth_budget_resource_hours", "berth_budget_left_resource_hours"]
            .map(|it| scrape.sum(it, r#"name="thrifty""#));
        assert_eq!((budget, left), (Some(1.0), Some(0.0)));
        assert!(scrape.sum("berth_used_resource_hours", r#"period="month""#) > Some(ran as f64 / 3600.0));
    }
}

async fn a_preempted_run_is_counted_before_its_quota_is_released(scene: &mut Scene) {
    scene.create([priority_class("high", 9)]).await;
    scene.queue(preempting(queue("counted")).annotated("berth/accounting", "true")).await;
    run(scene, job("low", "counted", 2)).await;
    let start = since(scene, "low", "Admitted=True").await;
    sleep(Duration::from_secs(2)).await;
    scene.create([job("urgent", "counted", 2).labelled(PRIORITY, "high")]).await;
    let evicted = since(scene, "low", "Evicted=True").await;
    see_evicted(scene, "low", "Preempted").await;
    let counted = core_seconds(&ledger(scene, "counted").now().await);
    let released = since(scene, "low", "QuotaReserved=False").await;
    assert!((2 * (evicted - start)..=2 * (released - start)).contains(&counted), "{counted}");
}

async fn a_faulty_budget_or_ledger_holds_new_jobs(scene: &mut Scene) {
    let (local, budget) =
        (scene.object("LocalQueue", "unsure"), |text| json!({}).annotated("berth/budget-per-day", text));
    scene.queue(queue("unsure")).await;
    local.patch(budget("cpu = 5")).await;
    see_event(scene, "default", "InvalidAnnotation", "No job starts until the budget is mended").await;
    assert!(leave_waiting(scene, job("first", "unsure", 1)).await.contains("cannot be read"));
    local.patch(budget("cpu: 5")).await;
    scene.job("first").runs().await;

    let later = reference("v1", "ConfigMap", "kueue-system", "berth-usage.default.unsure")
        .labelled("berth/usage-ledger", "true");
    scene.create([later.with(json!({"data": {"ledger.json": r#"{"version": 2}"#}}))]).await;
    see_event(scene, "kueue-system", "UnreadableLedger", "version 2").await;
    assert!(leave_waiting(scene, job("second", "unsure", 1)).await.contains("cannot be read"));
    ledger(scene, "unsure").delete().await;
    scene.job("second").runs().await;
}

async fn an_elastic_job_that_shrinks_is_billed_for_its_admission(scene: &mut Scene) {
    scene.queue(queue("shrinking").annotated("berth/accounting", "true")).await;
    run(scene, job("train", "shrinking", 2).annotated("kueue.x-k8s.io/elastic-job", "true")).await;
    sleep(Duration::from_secs(2)).await;
    scene.job("train").patch(json!({"spec": {"parallelism": 1}})).await;
    scene.workload("train").has("/spec/podSets/0/count", 1).await;
    scene.job("train").completes().await;
    let ran = since(scene, "train", "Finished=True").await - since(scene, "train", "Admitted=True").await;
    ledger(scene, "shrinking").until("a bill for two cores", |it| core_seconds(it) == 2 * ran).await;
}
