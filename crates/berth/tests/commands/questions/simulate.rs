//! Replays whose outcome can be worked out by hand.

use berth_testbed::Scene;
use berth_testbed::fixtures::{With, cluster_queue, flavor, job, local_queue, priority_class};
use expect_test::expect;
use serde_json::{Value, json};

use crate::Shell;

/// With `queues.json`, in which the queue `team` has four cores.
pub(crate) fn shell(spec: Value) -> Shell {
    let (shell, team) = (Shell::without_cluster(), cluster_queue("team", &[("plain", 4)]).with_spec(spec));
    shell.save("queues.json", &[flavor("plain"), team, local_queue("team"), priority_class("high", 9)]);
    shell
}

/// Each job's name and the given fields.
pub(crate) fn jobs(shell: &Shell, trace: impl AsRef<[u8]>, fields: &[&str]) -> String {
    let output = shell.pipe(trace.as_ref(), "simulate -f queues.json --trace - -o json");
    let Ok(answer) = serde_json::from_str::<Value>(&output) else { return output };
    let describe = |job: &Value| {
        let values: String = fields.iter().map(|field| format!(" {}", job[field])).collect();
        format!("{}{values}", job["name"].as_str().unwrap())
    };
    answer["jobs"].as_array().unwrap().iter().map(describe).collect::<Vec<_>>().join(", ")
}

const TRACE: &str = "name,submit,runtime,pods\na,0,100,3\nbig,10,50,4\nsmall,20,200,1\n";

#[test]
fn the_two_strategies_order_a_blocked_queue_differently() {
    assert_eq!(jobs(&shell(json!({})), TRACE, &["waitSeconds"]), "a 0, big 210, small 0");
    let strict = shell(json!({"queueingStrategy": "StrictFIFO"}));
    assert_eq!(jobs(&strict, TRACE, &["waitSeconds"]), "a 0, big 90, small 130");
}

#[test]
fn a_job_keeps_to_its_flavor_and_its_topology() {
    let shell = Shell::without_cluster();
    let level = json!({"levels": [{"nodeLabel": "example.com/rack"}]});
    let racked = flavor("racked").with_spec(json!({"topologyName": "racks"}));
    let node = |name| {
        let status = json!({"allocatable": {"cpu": 2, "pods": 9}, "conditions": [{"type": "Ready", "status": "True"}]});
        let node = berth_testbed::reference("v1", "Node", "", name).with(json!({"status": status}));
        node.labelled("flavor", "racked").labelled("example.com/rack", name)
    };
    let queue = cluster_queue("team", &[("plain", 4), ("racked", 4)]);
    let racks = berth_testbed::fixtures::named("Topology", "racks").with_spec(level);
    shell.save(
        "queues.json",
        &[flavor("plain"), racked, racks, node("r1"), node("r2"), queue, local_queue("team")],
    );
    let trace = "name,submit,runtime,pods,flavor,topology\na,0,10,4,plain,\nb,1,10,1,plain,\nc,2,10,2,,rack\nd,3,10,3,,rack\n";
    assert_eq!(jobs(&shell, trace, &["start"]), "a 0, b 10, c 2, d null");
}

#[test]
fn the_ends_and_arrivals_of_a_second_all_come_before_its_scheduling() {
    let trace = "name,submit,runtime,pods,priority\na,0,10,4,\nb,5,10,4,\nz,10,10,4,high\ny,10,10,4,9\n";
    assert_eq!(jobs(&shell(json!({})), trace, &["start"]), "a 0, b 30, z 10, y 20");
}

#[test]
fn a_victim_starts_over_with_what_is_left_of_its_limit() {
    let shell = shell(json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    let trace = "name,submit,runtime,limit,pods,priority\nlow,0,100,120,4,0\nhigh,40,10,,4,high\n";
    let fields = ["waitSeconds", "start", "end", "preemptions", "hitLimit"];
    assert_eq!(jobs(&shell, trace, &fields), "low 10 50 130 1 true, high 0 40 50 0 false");
}

#[test]
fn admission_fair_sharing_remembers_who_has_run() {
    let shell = Shell::without_cluster();
    let sharing = json!({"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration",
        "admissionFairSharing": {"usageHalfLifeTime": "1h", "usageSamplingInterval": "1m"}});
    let team = cluster_queue("team", &[("plain", 1)])
        .with_spec(json!({"admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"}}));
    let side = local_queue("side").with_spec(json!({"clusterQueue": "team"}));
    shell.save("queues.json", &[sharing, flavor("plain"), team, local_queue("team"), side]);
    let trace = "name,queue,submit,runtime\na,team,0,600\nb,team,1,600\nc,default/side,2,600\n";
    assert_eq!(jobs(&shell, trace, &["start"]), "a 0, b 1200, c 600");
}

#[test]
fn a_change_is_compared_side_by_side_and_in_a_page() {
    let shell = shell(json!({}));
    shell.save("side.json", &[cluster_queue("side", &[("plain", 2)]), local_queue("side")]);
    shell.save("<b>.json", &[cluster_queue("team", &[("plain", 8)])]);
    let trace = "name,submit,runtime,pods,queue\na,0,100,3\nbig,10,50,4\nhuge,20,200,5\ns,30,70,1,side\nnone,40,0,1\n";
    let arguments =
        "simulate -f queues.json -f side.json --against '<b>.json' --queue team --trace - --report out.html";
    expect![[r#"
        QUEUE   CONFIGURATION           JOBS   MEAN WAIT   MEDIAN   P95     WORST   PREEMPTIONS   STUCK   UTILISATION
        side    queues.json+side.json   1      0s          0s       0s      0s      0             0       cpu 23.3%
        side    <b>.json                1      0s          0s       0s      0s      0             0       cpu 13.5%
        team    queues.json+side.json   3      45s         0s       1m30s   1m30s   0             1       cpu 83.3%
        team    <b>.json                3      13s         0s       40s     40s     0             0       cpu 72.1%
        (all)   queues.json+side.json   4      30s         0s       1m30s   1m30s   0             1       cpu 63.3%
        (all)   <b>.json                4      10s         0s       40s     40s     0             0       cpu 60.4%

        Skipped, for want of a runtime or pods: 1.
        Stuck for good in team with queues.json+side.json: 1. The first is huge: couldn't assign flavors to pod set main: insufficient quota for cpu in flavor plain, previously considered podsets requests (0) + current podset request (5) > maximum capacity (4)
    "#]].assert_eq(&shell.pipe(trace.as_bytes(), arguments));
    let page = std::fs::read_to_string(shell.path("out.html")).unwrap();
    assert_eq!((page.matches("<svg").count(), page.matches("<polyline").count()), (3, 6));
    assert!(
        page.contains("&lt;b&gt;.json")
            && !["<b>.json", "NaN", "inf", "://"].iter().any(|it| page.contains(it))
    );
}

#[test]
fn records_keep_their_order_around_a_job_that_is_stuck() {
    let rows = (0..200).map(|number| format!("{number},{number},2,{}\n", if number == 1 { 5 } else { 1 }));
    let output = jobs(
        &shell(json!({})),
        "name,submit,runtime,pods\n".to_owned() + &rows.collect::<String>(),
        &["waitSeconds"],
    );
    assert!(output.starts_with("0 0, 1 null, 2 0, ") && output.ends_with("199 0"), "{output}");
}

pub(crate) async fn the_finished_workloads_of_a_cluster_are_a_trace(scene: &Scene, shell: &mut Shell) {
    scene.queue(cluster_queue("team", &[("plain", 4)])).await;
    scene.create([job("done", "team", 3), job("waiting", "team", 9)]).await;
    scene.job("done").runs().await;
    scene.job("done").completes().await;
    scene.workload("done").is("Finished=True").await;
    scene.workload("waiting").exists().await;
    shell.ask("snapshot snapshot.json").await;
    let answer: Value = serde_json::from_str(
        &shell.ask("simulate -f snapshot.json --trace snapshot.json -o json 2>/dev/null").await,
    )
    .unwrap();
    let [job] = &answer["jobs"].as_array().unwrap()[..] else { panic!("{answer}") };
    assert!(job["name"].as_str().unwrap().starts_with("default/job-done-"), "{job}");
    assert_eq!((&job["pods"], &job["waitSeconds"], &answer["skipped"]), (&json!(3), &json!(0), &json!(1)));
}
