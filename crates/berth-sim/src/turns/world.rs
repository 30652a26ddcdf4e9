//! The benchmark runs on a large cluster with every rule switched on.

use berth_testbed::fixtures::{self, With, named};
use berth_testbed::reference;
use serde_json::{Value, json};

use crate::random::Random;

pub(super) const QUEUES: i64 = 20;
pub(super) const LOCAL_QUEUES: i64 = 200;
const CORES_PER_NODE: i64 = 16;
/// This is a little more than the running Workloads have on average.
const CORES_PER_TEN_WORKLOADS: i64 = 26;

pub(super) fn configuration() -> Value {
    berth_api::config::blank().with(json!({
        "clientConnection": {"qps": -1},
        "integrations": {"frameworks": ["batch/job", "pod"]},
        "fairSharing": {"preemptionStrategies": ["LessThanOrEqualToFinalShare", "LessThanInitialShare"]},
        "admissionFairSharing": {"usageHalfLifeTime": "1h", "usageSamplingInterval": "1m"},
        "objectRetentionPolicies": {"workloads": {"afterFinished": "1m"}},
        "metrics": {"enableClusterQueueResources": true},
    }))
}

pub(super) fn local_queue(number: i64) -> String {
    format!("l{}", number % LOCAL_QUEUES)
}

/// Every tenth ClusterQueue places its pods on nodes.
fn is_placed(number: i64) -> bool {
    number % 10 == 0
}

/// Returns every object but the Workloads, with room for about so many of them.
pub(super) fn objects(running: i64, now: jiff::Timestamp) -> Vec<Value> {
    let rules = json!({
        "berth/backfill": "true", "berth/aging": "step: 1, every: 1m, max: 100", "berth/default-time-limit": "24h",
        "berth/preemption-notice": "10s", "berth/min-runtime": "30s", "berth/reclaim-min-runtime": "30s",
        "berth/accounting": "true", "berth/max-running-jobs": "100000", "berth/budget-per-month": "cpu: 1000000000",
    });
    let levels = ["rack", "kubernetes.io/hostname"].map(|label| json!({"nodeLabel": label}));
    let mut objects = vec![
        fixtures::flavor("plain"),
        fixtures::flavor("racks").with_spec(json!({"topologyName": "racks"})),
        named("Topology", "racks").with_spec(json!({"levels": levels})),
        named("Cohort", "all").with(json!({"metadata": {"annotations": rules}, "spec": {}})),
    ];
    let cores = running * CORES_PER_TEN_WORKLOADS / 10 / QUEUES;
    objects.extend((0..cores * QUEUES / 10 / CORES_PER_NODE + 1).map(node));
    objects.extend((0..QUEUES).map(|number| cluster_queue(number, cores, now)));
    objects.extend((0..LOCAL_QUEUES).map(|number| {
        let queue = named("LocalQueue", &local_queue(number))
            .with_spec(json!({"clusterQueue": format!("q{}", number % QUEUES)}));
        queue
            .annotated("berth/budget-per-day", "cpu: 1000000")
            .annotated("berth/max-running-resources", "cpu: 100000")
    }));
    objects
}

fn node(number: i64) -> Value {
    let name = format!("n{number}");
    let labels =
        json!({"flavor": "racks", "rack": format!("r{}", number / 8), "kubernetes.io/hostname": name});
    let room = json!({"cpu": CORES_PER_NODE.to_string(), "pods": "110"});
    let status = json!({"allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]});
    reference("v1", "Node", "", &name).with(json!({"metadata": {"labels": labels}, "status": status}))
}

fn cluster_queue(number: i64, cores: i64, now: jiff::Timestamp) -> Value {
    let flavor = if is_placed(number) { "racks" } else { "plain" };
    let [from, until] = [2, 4].map(|hours| format!("{:.0}", now + jiff::SignedDuration::from_hours(hours)));
    let window = json!([{"from": from, "until": until, "flavor": flavor, "resources": {"cpu": cores / 10}}]);
    let queue = fixtures::cluster_queue(&format!("q{number}"), &[(flavor, cores)]).with_spec(json!({
        "cohortName": "all",
        "preemption": {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"},
        "admissionScope": (number % 2 == 1).then(|| json!({"admissionMode": "UsageBasedAdmissionFairSharing"})),
    }));
    if number < 2 { queue.annotated("berth/reservations", &window.to_string()) } else { queue }
}

pub(super) fn workload(number: i64, random: &mut Random) -> Value {
    let pods = random.one_of([1, 1, 1, 1, 2, 2, 2, 4, 8]);
    let mut workload =
        fixtures::workload(&format!("w{number}"), &local_queue(number), pods).with_spec(json!({
            "priority": random.one_of([0, 0, 10, 100]),
            "maximumExecutionTimeSeconds": random.one_of([1, 2, 4, 8, 12, 24]) * 3600,
        }));
    if is_placed(number) {
        workload["spec"]["podSets"][0]["topologyRequest"] = json!({"required": "rack"});
    }
    workload
}
