//! Budgets and the usage ledger. Each scenario has a queue of its own, as ledgers outlive their queues.

use std::time::Duration;

use berth_api::keys::QUEUE_LABEL as QUEUE;
use berth_testbed::fixtures::{With, admission_check, cluster_queue, job, priority_class};
use berth_testbed::{Scene, Subject, reference};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::elastic::{elastic, resize, slice_of};
use crate::kinds::see_event;
use crate::lifecycle::TIME_LIMIT;
use crate::time::{second, since};
use crate::{PRIORITY, leave_waiting, preempting, run, see_evicted};

crate::scenarios![
    what_is_spent_outlives_the_workload_and_the_manager,
    a_preempted_run_reaches_the_ledger_across_a_restart,
    a_run_stays_on_the_bill_of_the_queue_that_its_job_has_left,
    an_elastic_job_is_billed_for_each_of_its_sizes,
    a_job_is_billed_and_timed_while_its_growth_waits_for_a_check,
    a_growing_job_needs_budget_only_for_its_new_pods,
    a_run_ends_when_its_job_did_although_no_manager_ran,
    a_new_price_leaves_the_past_as_it_was,
    a_job_without_a_limit_gets_notice_and_queues_again_when_the_budget_runs_out,
    a_ledger_of_version_1_is_carried_on,
    a_faulty_budget_or_ledger_holds_new_jobs,
];

fn ledger<'a>(scene: &'a Scene, queue: &str) -> Subject<'a> {
    scene.subject(reference("v1", "ConfigMap", "kueue-system", &format!("berth-usage.default.{queue}")))
}

fn content(config_map: &Value) -> Value {
    serde_json::from_str(config_map["data"]["ledger.json"].as_str().unwrap_or("{}")).unwrap()
}

/// Adds up the `days` or the `costs` of all series.
fn total(config_map: &Value, field: &str) -> i64 {
    let series = content(config_map)["series"].as_array().cloned().unwrap_or_default();
    series.iter().filter_map(|it| it[field].as_array()).flatten().map(|day| day[1].as_i64().unwrap()).sum()
}

fn core_seconds(config_map: &Value) -> i64 {
    total(config_map, "days") / 1000
}

async fn ran(scene: &Scene, job: &str) -> i64 {
    since(scene, job, "Finished=True").await - since(scene, job, "Admitted=True").await
}

fn queue(name: &str) -> Value {
    cluster_queue(name, &[("plain", 2)])
}

async fn what_is_spent_outlives_the_workload_and_the_manager(scene: &mut Scene) {
    // With its grace period, it takes the whole hour.
    let whole = |name| job(name, "thrifty", 1).labelled(TIME_LIMIT, "3570");
    scene.queue(queue("thrifty").annotated("berth/budget-per-month", "cpu: 1")).await;
    run(scene, whole("first")).await;
    let refusal =
        "ClusterQueue thrifty has too little left of this month's budget of cpu: the workload needs";
    assert_eq!(leave_waiting(scene, whole("second")).await, format!("{refusal} 1h, and 0h of 1h are left"));
    sleep(Duration::from_secs(2)).await;
    scene.job("first").completes().await;
    let ran = ran(scene, "first").await;
    scene.kill_manager().await;
    scene.start_manager().await;
    scene.workload("first").delete().await;
    scene.workload("first").is_gone().await;
    scene.kill_manager().await;
    scene.start_manager().await;

    assert!(leave_waiting(scene, whole("third")).await.starts_with(refusal));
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

async fn a_preempted_run_reaches_the_ledger_across_a_restart(scene: &mut Scene) {
    scene.create([priority_class("high", 9)]).await;
    scene.queue(preempting(queue("counted"))).await;
    run(scene, job("low", "counted", 2)).await;
    let start = since(scene, "low", "Admitted=True").await;
    sleep(Duration::from_secs(2)).await;
    scene.create([job("urgent", "counted", 2).labelled(PRIORITY, "high")]).await;
    let evicted = since(scene, "low", "Evicted=True").await;
    see_evicted(scene, "low", "Preempted").await;
    scene.kill_manager().await;
    scene.start_manager().await;
    let counted = core_seconds(&ledger(scene, "counted").until("a bill", |it| core_seconds(it) > 0).await);
    let released = since(scene, "low", "QuotaReserved=False").await;
    assert!((2 * (evicted - start)..=2 * (released - start)).contains(&counted), "{counted}");
}

async fn a_run_stays_on_the_bill_of_the_queue_that_its_job_has_left(scene: &mut Scene) {
    scene.create([priority_class("high", 9)]).await;
    scene.queue(preempting(queue("left"))).await;
    scene.queue(queue("joined")).await;
    run(scene, job("low", "left", 2)).await;
    sleep(Duration::from_secs(2)).await;
    scene.create([job("urgent", "left", 2).labelled(PRIORITY, "high")]).await;
    see_evicted(scene, "low", "Preempted").await;
    scene.job("urgent").runs().await;
    scene.job("low").patch(json!({}).labelled("kueue.x-k8s.io/queue-name", "joined")).await;
    scene.job("low").runs().await;
    sleep(Duration::from_secs(2)).await;
    scene.job("low").completes().await;
    let joined = ledger(scene, "joined").until("a bill", |it| core_seconds(it) > 0).await;
    assert_eq!(core_seconds(&joined), 2 * ran(scene, "low").await);
    assert!(core_seconds(&ledger(scene, "left").now().await) >= 4);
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
    scene.create([later.with(json!({"data": {"ledger.json": r#"{"version": 3}"#}}))]).await;
    see_event(scene, "kueue-system", "UnreadableLedger", "version 3").await;
    assert!(leave_waiting(scene, job("second", "unsure", 1)).await.contains("cannot be read"));
    ledger(scene, "unsure").delete().await;
    scene.job("second").runs().await;
}

async fn an_elastic_job_is_billed_for_each_of_its_sizes(scene: &mut Scene) {
    scene.queue(queue("shrinking")).await;
    run(scene, job("train", "shrinking", 2).annotated("kueue.x-k8s.io/elastic-job", "true")).await;
    sleep(Duration::from_secs(3)).await;
    scene.job("train").patch(json!({"spec": {"parallelism": 1}})).await;
    scene.workload("train").has("/spec/podSets/0/count", 1).await;
    let at_two_cores = core_seconds(&ledger(scene, "shrinking").now().await) / 2;
    assert!(at_two_cores >= 3, "{at_two_cores}");
    scene.kill_manager().await;
    scene.start_manager().await;
    sleep(Duration::from_secs(2)).await;
    scene.job("train").completes().await;
    let least = ran(scene, "train").await + at_two_cores;
    // The second in which it shrank may count at either size.
    ledger(scene, "shrinking")
        .until("the whole bill", |it| (least..=least + 1).contains(&core_seconds(it)))
        .await;
}

async fn a_job_is_billed_and_timed_while_its_growth_waits_for_a_check(scene: &mut Scene) {
    let checks = json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "scan"}]}});
    scene.create([admission_check("scan")]).await;
    scene.queue(queue("growing").with_spec(checks)).await;
    scene.create([elastic(1).labelled(QUEUE, "growing").labelled(TIME_LIMIT, "15")]).await;
    scene.workload("train").is("QuotaReserved=True").await;
    crate::checks::answer(scene, "Ready", json!({})).await;
    scene.job("train").runs().await;
    let first = scene.object("Workload", &slice_of(scene, 1).await);
    let start = second(&first.is("Admitted=True").await["lastTransitionTime"]);
    let next = scene.object("Workload", &resize(scene, 2).await);
    assert_eq!(next.is("berth/TookOver=True").await["message"], r#"{"main":1}"#);

    let grown = second(&next.is("QuotaReserved=True").await["lastTransitionTime"]);
    let before = second(&first.is("Finished=True").await["lastTransitionTime"]) - start;
    let end = second(&next.is("Evicted=True").await["lastTransitionTime"]);
    assert!(end - start >= 15, "{start} to {end}");
    scene.job("train").has("/spec/suspend", true).await;
    scene.job("train").stops().await;
    let released = second(&next.is("QuotaReserved=False").await["lastTransitionTime"]);
    let bill = before + 2 * (end - grown)..=before + 2 * (released - grown);
    ledger(scene, "growing").until("the whole bill", |it| bill.contains(&core_seconds(it))).await;
}

async fn a_growing_job_needs_budget_only_for_its_new_pods(scene: &mut Scene) {
    scene.queue(queue("modest").annotated("berth/budget-per-month", "cpu: 2500m")).await;
    run(scene, elastic(1).labelled(QUEUE, "modest").labelled(TIME_LIMIT, "3570")).await;
    scene.object("Workload", &resize(scene, 2).await).is("Admitted=True").await;
}

async fn a_run_ends_when_its_job_did_although_no_manager_ran(scene: &mut Scene) {
    scene.queue(queue("absent")).await;
    run(scene, job("train", "absent", 1)).await;
    let start = since(scene, "train", "Admitted=True").await;
    sleep(Duration::from_secs(3)).await;
    scene.kill_manager().await;
    scene.job("train").completes_at(&json!(jiff::Timestamp::from_second(start + 2).unwrap())).await;
    sleep(Duration::from_secs(7)).await;
    scene.start_manager().await;
    assert_eq!(core_seconds(&ledger(scene, "absent").until("a bill", |it| core_seconds(it) > 0).await), 2);
}

async fn a_new_price_leaves_the_past_as_it_was(scene: &mut Scene) {
    const HISTORY: &str = "/metadata/annotations/berth~1price-history";
    let history = |flavor: &Value| -> Value {
        serde_json::from_str(flavor.pointer(HISTORY).and_then(Value::as_str).unwrap_or("{}")).unwrap()
    };
    let set_price = async |scene: &Scene, price: &str, place: usize| {
        let flavor = scene.object("ResourceFlavor", "plain");
        flavor.patch(json!({}).annotated("berth/price-per-hour", price)).await;
        let noted = flavor.until("a note of the price", |it| !history(it)["prices"][place].is_null()).await;
        second(&history(&noted)["prices"][place]["from"])
    };
    scene.queue(queue("priced")).await;
    set_price(scene, "cpu: 1", 0).await;
    run(scene, job("train", "priced", 2)).await;
    sleep(Duration::from_secs(2)).await;
    let cheap = set_price(scene, "cpu: 10", 1).await - since(scene, "train", "Admitted=True").await;
    scene.kill_manager().await;
    scene.start_manager().await;
    sleep(Duration::from_secs(2)).await;
    scene.job("train").completes().await;
    let dear = ran(scene, "train").await - cheap;
    let stored = ledger(scene, "priced").until("a bill", |it| core_seconds(it) > 0).await;
    assert_eq!(total(&stored, "costs"), 2 * (cheap + 10 * dear) * 1_000_000_000);
}

async fn a_job_without_a_limit_gets_notice_and_queues_again_when_the_budget_runs_out(scene: &mut Scene) {
    // These are 18 core-seconds.
    scene
        .queue(
            queue("spent")
                .annotated("berth/budget-per-month", "cpu: 5m")
                .annotated("berth/preemption-notice", "3s"),
        )
        .await;
    run(scene, job("endless", "spent", 2)).await;
    let start = since(scene, "endless", "Admitted=True").await;
    let told = since(scene, "endless", "Evicted=True/BudgetExhausted").await;
    assert!(told >= start + 6, "{start} {told}");
    see_event(scene, "default", "BudgetNotice", "has run out of budget").await;
    scene.job("endless").stops().await;
    assert!(since(scene, "endless", "QuotaReserved=False").await >= told + 3);
    scene
        .workload("endless")
        .until("a wait for budget", |it| it["status"].to_string().contains("too little left"))
        .await;
    scene
        .object("ClusterQueue", "spent")
        .patch(json!({}).annotated("berth/budget-per-month", "cpu: 5"))
        .await;
    scene.job("endless").runs().await;
}

async fn a_ledger_of_version_1_is_carried_on(scene: &mut Scene) {
    scene.queue(queue("old")).await;
    let today =
        second(&scene.object("LocalQueue", "old").now().await["metadata"]["creationTimestamp"]) / 86_400;
    let series =
        json!({"clusterQueue": "old", "cohorts": [], "resource": "cpu", "days": [[today - 1, 7_200_000]]});
    let stored =
        json!({"version": 1, "localQueue": "default/old", "horizon": 0, "recent": [], "series": [series]});
    let config_map = reference("v1", "ConfigMap", "kueue-system", "berth-usage.default.old")
        .labelled("berth/usage-ledger", "true");
    scene.create([config_map.with(json!({"data": {"ledger.json": stored.to_string()}}))]).await;
    run(scene, job("train", "old", 1)).await;
    sleep(Duration::from_secs(2)).await;
    scene.job("train").completes().await;
    let migrated = ledger(scene, "old").until("version 2", |it| content(it)["version"] == 2).await;
    assert_eq!(core_seconds(&migrated), 7200 + ran(scene, "train").await);
    assert_eq!([0, 1].map(|place| content(&migrated)["series"][place]["flavor"].clone()), ["", "plain"]);
}

#[tokio::test(start_paused = true)]
async fn a_growth_that_another_manager_reserved_is_billed_too() {
    let scene = Scene::in_sandbox(json!({})).await;
    crate::checks::checked_queue(&scene).await;
    scene.create([elastic(1)]).await;
    scene.workload("train").is("QuotaReserved=True").await;
    crate::checks::answer(&scene, "Ready", json!({})).await;
    scene.job("train").runs().await;
    let next = scene.object("Workload", &resize(&scene, 2).await);
    let reserved = next.is("QuotaReserved=True").await;
    next.patch_status(json!({"conditions": [reserved]})).await;
    assert_eq!(next.is("berth/TookOver=True").await["message"], r#"{"main":1}"#);
}
