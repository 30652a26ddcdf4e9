//! Replays with checkpoints, the cheapest victims and moves: some worked out by hand, and seeded ones that are recounted.

use std::collections::BTreeMap;

use berth_testbed::fixtures::{With, cluster_queue, flavor, local_queue, named};
use berth_testbed::reference;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::Shell;

const HOST: &str = "kubernetes.io/hostname";
const LEAST_WASTE: (&str, &str) = ("berth/victim-choice", "LeastWaste");
const DEFRAGMENT: (&str, &str) = ("berth/defragment", "true");

/// The teams `a` and `b` each own half of the nodes, which have four cores. Checkpoints are 1,000 s apart, and a restart
/// takes 100 s.
fn site(nodes: i64, settings: &[(&str, &str)]) -> Vec<Value> {
    let facts = [("berth/checkpoint-interval", "1000s"), ("berth/restart-time", "100s")];
    let mut objects = vec![
        named("Topology", "site").with_spec(json!({"levels": [{"nodeLabel": HOST}]})),
        flavor("plain").with_spec(json!({"topologyName": "site"})),
        facts
            .iter()
            .chain(settings)
            .fold(named("Cohort", "lab"), |it, (key, value)| it.annotated(key, value)),
    ];
    for name in (0..nodes).map(|number| format!("n{number}")) {
        let status = json!({"allocatable": {"cpu": "4", "pods": "110"}, "conditions": [{"type": "Ready", "status": "True"}]});
        let node = reference("v1", "Node", "", &name).with(json!({"status": status}));
        objects.push(node.labelled(HOST, &name).labelled("flavor", "plain"));
    }
    for name in ["a", "b"] {
        let preemption = json!({"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"});
        let queue = cluster_queue(name, &[("plain", nodes * 2)]);
        objects.extend([
            queue.with_spec(json!({"cohortName": "lab", "preemption": preemption})),
            local_queue(name),
        ]);
    }
    objects
}

fn replay(nodes: i64, settings: &[(&str, &str)], rows: &str) -> Value {
    replay_on(&site(nodes, settings), rows)
}

fn replay_on(objects: &[Value], rows: &str) -> Value {
    let shell = Shell::without_cluster();
    shell.save("queues.json", objects);
    let trace = format!("name,queue,submit,runtime,pods,cpu,priority\n{rows}");
    serde_json::from_str(&shell.pipe(trace.as_bytes(), "simulate -f queues.json --trace - -o json")).unwrap()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

fn runs(report: &Value, name: &str) -> String {
    let job = items(&report["jobs"]).iter().find(|it| it["name"] == name).unwrap();
    let run = |it: &Value| format!("{}-{} {}", it["start"], it["end"], it["nodes"][0].as_str().unwrap());
    Vec::from_iter(items(&job["runs"]).iter().map(run)).join(", ")
}

#[test]
fn the_victim_has_just_saved_its_work_unless_it_has_a_higher_priority() {
    let rows =
        |priority| format!("old,a,0,5000,1,4,{priority}\nnew,a,500,5000,1,4,0\nowner,b,1010,90,1,4,0\n");
    assert_eq!(runs(&replay(2, &[], &rows(0)), "new"), "500-1010 n1, 1100-6200 n1");
    let report = replay(2, &[LEAST_WASTE], &rows(0));
    assert_eq!(runs(&report, "old"), "0-1010 n0, 1100-5200 n0");
    assert_eq!(report["configurations"][0]["total"]["lostHours"]["cpu"], 0.122);
    assert_eq!(runs(&replay(2, &[LEAST_WASTE], &rows(1)), "old"), "0-5000 n0");
}

#[test]
fn a_move_waits_until_it_pays_and_for_its_notice() {
    let rows =
        "x,a,0,9000,1,1,0\nfill,a,0,10,1,3,0\ny,a,0,9000,1,2,0\nrest,a,0,9000,1,4,0\ngang,b,3400,50,2,4,0\n";
    assert_eq!(runs(&replay(4, &[], rows), "gang"), "9000-9050 n0");
    let report = replay(4, &[DEFRAGMENT], rows);
    assert_eq!([runs(&report, "x"), runs(&report, "gang")], ["0-3523 n0, 3523-9623 n1", "3523-3573 n0"]);
    let report = replay(4, &[DEFRAGMENT, ("berth/preemption-notice", "30s")], rows);
    assert_eq!(runs(&report, "gang"), "3553-3603 n0");
    assert_eq!(runs(&replay(4, &[DEFRAGMENT, ("berth/movable", "false")], rows), "gang"), "9000-9050 n0");
}

#[test]
fn a_job_without_a_limit_waits_for_the_end_of_a_window() {
    let window = "from: 2026-03-01T08:00:00Z, until: 2026-03-01T09:00:00Z";
    let annotate =
        |it: Value| if it["kind"] == "Node" { it.annotated("berth/maintenance", window) } else { it };
    let objects = Vec::from_iter(site(1, &[]).into_iter().map(annotate));
    let report = replay_on(&objects, "endless,a,2026-03-01T07:00:00Z,60,1,1,0\n");
    assert_eq!(report["jobs"][0]["waitSeconds"], 7200, "{report}");
}

#[test]
fn no_node_is_oversold_and_every_job_does_its_work() {
    let mut moves = 0;
    for seed in 0..8 {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut draw = |index: i64| {
            let (pods, cores) =
                [(1, 1), (1, 1), (1, 2), (2, 1), (1, 4), (2, 4), (3, 4)][random.random_range(0..7)];
            (index * 300, random.random_range(100..4000), pods, cores, random.random_range(0..2))
        };
        let jobs = Vec::from_iter((0..80).map(&mut draw));
        let row = |(index, (submit, runtime, pods, cores, priority)): (usize, &(i64, i64, i64, i64, i64))| {
            format!("{index},{},{submit},{runtime},{pods},{cores},{priority}\n", ["a", "a", "b"][index % 3])
        };
        let extra = [
            ("berth/preemption-notice", "0s"),
            ("berth/preemption-notice", "40s"),
            ("berth/backfill", "true"),
            ("berth/min-runtime", "5m"),
        ];
        let settings = [LEAST_WASTE, DEFRAGMENT, extra[usize::try_from(seed).unwrap() % 4]];
        let report = replay(8, &settings, &jobs.iter().enumerate().map(row).collect::<String>());
        let mut changes = Vec::new();
        for (record, (_, runtime, _, cores, _)) in items(&report["jobs"]).iter().zip(&jobs) {
            let (mut saved, mut last) = (0, 0);
            for (number, run) in items(&record["runs"]).iter().enumerate() {
                let [start, end] = ["start", "end"].map(|edge| run[edge].as_i64().unwrap());
                saved += last / 1000 * 1000;
                last = (end - start - if number > 0 { 100 } else { 0 }).max(0);
                let nodes = items(&run["nodes"]).iter().map(Value::to_string);
                changes.extend(nodes.flat_map(|node| [(start, *cores, node.clone()), (end, -cores, node)]));
            }
            assert_eq!(saved + last, *runtime, "seed {seed}: {record}");
        }
        changes.sort();
        let mut used = BTreeMap::<_, i64>::new();
        for (time, cores, node) in changes {
            *used.entry(node).or_default() += cores;
            assert!(used.values().all(|it| *it <= 4), "seed {seed}: {used:?} at {time}");
        }
        moves += report["configurations"][0]["total"]["moves"].as_i64().unwrap();
    }
    assert!(moves >= 8, "only {moves} jobs were moved");
}
