//! An operator follows one job through the log.

use berth_testbed::Scene;
use berth_testbed::fixtures::{With, job, priority_class};
use serde_json::{Value, json};

use crate::{PRIORITY, preempting, run, team};

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn each_decision_about_a_job_has_one_debug_line_with_its_cause() {
    let mut scene = Scene::on_cluster(env!("CARGO_BIN_EXE_berth").as_ref(), json!({})).await;
    scene.restart_with_flag("--zap-log-level=debug").await;
    scene.create([priority_class("urgent", 100)]).await;
    scene.queue(preempting(team(1))).await;
    run(&scene, job("train", "team", 1)).await;
    scene.create([job("urgent", "team", 1).labelled(PRIORITY, "urgent")]).await;
    scene.job("train").stops().await;
    scene.job("urgent").runs().await;
    scene.workload("train").is("QuotaReserved=False").await;

    let log = scene.log();
    let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let own = lines.filter(|line| line["job"] == "Job default/train");
    // The queue may not be active yet when the job arrives.
    let lines: Vec<_> = own.skip_while(|line| line["msg"] != "reserving quota").collect();
    let steps: Vec<_> = lines.iter().take(4).map(|line| line["msg"].as_str().unwrap()).collect();
    assert_eq!(steps, ["reserving quota", "admitted", "preempting", "evicted"], "{log}");
    assert_eq!(lines[0]["cause"], "It fits: 1 of cpu in plain");
    assert_eq!(lines[2]["cause"], "InClusterQueue");
    assert!(lines[2]["preemptor"].as_str().unwrap().starts_with("default/job-urgent-"), "{log}");
    assert!(lines.iter().all(|line| line["cluster_queue"] == "team"), "{log}");
}
