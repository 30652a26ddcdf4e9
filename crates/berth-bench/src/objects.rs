//! The teams, nodes and Jobs of every load. Amounts are GPUs, and all teams share one cohort.

use std::time::Duration;

use berth_testbed::fixtures::{self, With, named};
use berth_testbed::reference;
use serde_json::{Value, json};

pub(crate) const GPU: &str = "example.com/gpu";
pub(crate) const GPUS_PER_NODE: u32 = 8;
pub(crate) const TEAMS: u32 = 8;
const NODES_PER_RACK: u32 = 16;
const RACK: &str = "example.com/rack";
const HOST: &str = "kubernetes.io/hostname";

pub(crate) fn nodes(count: u32) -> impl Iterator<Item = Value> {
    (0..count).map(|number| {
        let (name, room) = (format!("node-{number}"), json!({GPU: GPUS_PER_NODE.to_string(), "pods": "110"}));
        let status = json!({"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]});
        reference("v1", "Node", "", &name)
            .labelled("flavor", "gpu")
            .labelled(RACK, &format!("rack-{}", number / NODES_PER_RACK))
            .labelled(HOST, &name)
            .with(json!({"status": status}))
    })
}

pub(crate) fn cohort() -> Value {
    named("Cohort", "all")
}

/// The teams have equal shares of `gpus`. They borrow, reclaim, and preempt their own jobs of a lower priority.
pub(crate) fn teams(gpus: u32, has_topology: bool) -> Vec<Value> {
    let levels = [RACK, HOST].map(|label| json!({"nodeLabel": label}));
    let mut objects = vec![cohort(), fixtures::priority_class("urgent", 1)];
    objects.extend(has_topology.then(|| named("Topology", "hall").with_spec(json!({"levels": levels}))));
    objects.push(fixtures::flavor("gpu").with_spec(json!({"topologyName": has_topology.then_some("hall")})));
    let quota = json!({"name": "gpu", "resources": [{"name": GPU, "nominalQuota": gpus / TEAMS}]});
    let spec = json!({
        "cohortName": "all",
        "resourceGroups": [{"coveredResources": [GPU], "flavors": [quota]}],
        "preemption": {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"},
    });
    for name in (0..TEAMS).map(team) {
        objects.extend([
            fixtures::cluster_queue(&name, &[]).with_spec(spec.clone()),
            fixtures::local_queue(&name),
        ]);
    }
    objects
}

fn team(number: u32) -> String {
    format!("team-{}", number % TEAMS)
}

/// The teams take turns by `number`.
pub(crate) fn job(number: u32, pods: u32, gpus_per_pod: u32, seconds: u32) -> Value {
    let container = json!({"name": "main", "image": "busybox:1", "command": ["sleep", seconds.to_string()],
        "resources": {"limits": {GPU: gpus_per_pod}}});
    fixtures::job(&format!("job-{number}"), &team(number), pods.into())
        .with_spec(json!({"template": {"spec": {"containers": [container]}}}))
}

pub(crate) fn urgent(job: Value) -> Value {
    job.labelled("kueue.x-k8s.io/priority-class", "urgent")
}

pub(crate) fn in_one_rack(job: Value) -> Value {
    job.with_spec(json!({"template": json!({}).annotated("kueue.x-k8s.io/podset-required-topology", RACK)}))
}

fn number(text: &Value) -> u32 {
    text.as_str().and_then(|it| it.parse().ok()).unwrap_or_default()
}

pub(crate) fn runtime_of(pod: &Value) -> Duration {
    Duration::from_secs(number(&pod["spec"]["containers"][0]["command"][1]).into())
}

pub(crate) fn gpus_of(pod: &Value) -> u32 {
    number(&pod["spec"]["containers"][0]["resources"]["limits"][GPU])
}
