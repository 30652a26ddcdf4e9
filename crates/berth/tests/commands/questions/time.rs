//! Rules about time, as the commands see them.

use berth_testbed::Scene;
use berth_testbed::fixtures::{With, cluster_queue, flavor, job, local_queue};
use serde_json::{Value, json};

use super::simulate::jobs;
use crate::Shell;

fn with_rule(key: &str, value: &str) -> Shell {
    let preempting = json!({"preemption": {"withinClusterQueue": "LowerPriority"}});
    let team = cluster_queue("team", &[("plain", 4)])
        .with_spec(preempting)
        .annotated(&format!("berth/{key}"), value);
    let shell = Shell::without_cluster();
    shell.save("queues.json", &[flavor("plain"), team, local_queue("team")]);
    shell
}

#[test]
fn a_replay_backfills_and_reports_its_estimates() {
    let trace = "name,submit,runtime,limit,pods\nfirst,0,5,10,1\na,10,100,200,3\nbig,20,50,100,4\nlong,30,90,900,1\nshort,40,20,40,1\n";
    let shell = with_rule("backfill", "true");
    assert_eq!(jobs(&shell, trace, &["start"]), "first 0, a 10, big 110, long 160, short 40");
    let report = shell.pipe(trace.as_bytes(), "simulate -f queues.json --trace - -o json --estimates");
    let errors = serde_json::from_str::<Value>(&report).unwrap()["configurations"][0]["estimates"].take();
    // Jobs take half their limits, as the first one shows.
    assert_eq!([&errors["jobs"], &errors["late"], &errors["likely"]["meanErrorSeconds"]], [2, 0, 0]);
    assert_eq!(errors["faceValue"]["meanErrorSeconds"], (130 + 210) / 2);
}

#[test]
fn a_replay_waits_out_a_protection_and_a_notice() {
    let trace = "name,submit,runtime,pods,priority\nlow,0,500,4,0\nhigh,10,5,4,9\n";
    assert_eq!(jobs(&with_rule("min-runtime", "1m"), trace, &["start"]), "low 65, high 60");
    assert_eq!(jobs(&with_rule("preemption-notice", "1m"), trace, &["start"]), "low 75, high 70");
}

#[test]
fn a_replay_carries_a_job_over_to_the_next_budget_and_ends_without_one_that_never_fits() {
    let trace = "name,submit,runtime,limit,pods\na,0,3000,3000,1\nb,1,3000,3000,1\nnever,2,9,9000,1\n";
    // `b` starts when no more of its run lies before midnight than the 570 seconds that `a` was to leave.
    assert_eq!(jobs(&with_rule("budget-per-day", "cpu: 1"), trace, &["start"]), "a 0, b 85830, never null");
}

pub(crate) async fn usage_and_estimates_are_read_from_the_cluster(scene: &mut Scene, shell: &mut Shell) {
    let queue = cluster_queue("metered", &[("plain", 2)]).annotated("berth/accounting", "true");
    scene.queue(queue.annotated("berth/backfill", "true").annotated("berth/default-time-limit", "1h")).await;
    super::configure(scene).await;
    scene.create([job("done", "metered", 2)]).await;
    scene.job("done").runs().await;
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    scene.job("done").completes().await;
    scene.workload("done").is("Finished=True").await;
    scene.workload("done").delete().await;
    scene.workload("done").is_gone().await;
    let report: Value = serde_json::from_str(&shell.output("berth usage -c metered -o json").await).unwrap();
    let hours = report["usage"].as_array().unwrap().iter().map(|row| row["hours"].as_f64().unwrap());
    assert!(hours.sum::<f64>() * 3600.0 > 3.9, "{report}");

    scene.create([job("train", "metered", 2)]).await;
    scene.job("train").runs().await;
    scene.create([job("tune", "metered", 2)]).await;
    scene.workload("tune").is("QuotaReserved=False").await;
    let list = shell.ask("list workload --status pending -o wide").await;
    // The sandbox serves no visibility API.
    let bound = if scene.embedded().is_some() { "unknown" } else { "TIME" };
    let cells: Vec<_> = list.split_whitespace().rev().skip(1).take(2).collect();
    assert!(list.contains("LIKELY START   NO LATER THAN") && cells == [bound, "unknown"], "{list}");
}
