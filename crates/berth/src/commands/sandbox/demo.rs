//! A small GPU cluster, and what its three teams submit.

use berth_api::keys::{PRIORITY_CLASS_LABEL, QUEUE_LABEL};
use serde_json::{Value, json};

pub(super) const INTRODUCTION: &str = "
Three teams share 18 GPUs of two flavors. Each has a queue with a quota of 4 a100 and 2 t4 GPUs.
The queues form a cohort: a team may borrow what the others leave idle, until they want it back.
";

const TEAMS: [&str; 3] = ["vision", "speech", "search"];
/// Each team's share of a flavor is one node.
const FLAVORS: [(&str, u32); 2] = [("a100", 4), ("t4", 2)];
const GPU: &str = "nvidia.com/gpu";
const FLAVOR_LABEL: &str = "example.com/gpu";

/// One submission. Each pod has two GPUs.
pub(super) struct Submission {
    pub(super) second: u64,
    pub(super) caption: &'static str,
    team: &'static str,
    name: &'static str,
    pods: u32,
    runtime: &'static str,
    flavor: Option<&'static str>,
    priority: Option<&'static str>,
}

const USUAL: Submission = Submission {
    second: 0,
    caption: "",
    team: "",
    name: "",
    pods: 2,
    runtime: "",
    flavor: Some("a100"),
    priority: None,
};

pub(super) const SCRIPT: &[Submission] = &[
    Submission {
        caption: "A job that fits its team's quota starts at once.",
        team: "vision",
        name: "segment",
        runtime: "28s",
        ..USUAL
    },
    Submission {
        second: 3,
        caption: "The other teams are idle, so vision's next job borrows their a100s.",
        team: "vision",
        name: "pretrain",
        pods: 4,
        runtime: "8s",
        ..USUAL
    },
    Submission {
        second: 8,
        caption: "Now speech needs its own quota. The borrower is preempted, and goes back to its queue.",
        team: "speech",
        name: "transcribe",
        runtime: "22s",
        ..USUAL
    },
    Submission {
        second: 13,
        caption: "A job that can use any GPU gets the flavor in which its team has room.",
        team: "vision",
        name: "evaluate",
        pods: 1,
        runtime: "13s",
        flavor: None,
        ..USUAL
    },
    Submission {
        second: 17,
        caption: "search takes the last a100s, which are its own.",
        team: "search",
        name: "reindex",
        runtime: "16s",
        ..USUAL
    },
    Submission {
        second: 21,
        caption: "An urgent job preempts its own team's less important one. Both victims run again once there is room.",
        team: "search",
        name: "hotfix",
        runtime: "4s",
        priority: Some("urgent"),
        ..USUAL
    },
];

impl Submission {
    pub(super) fn job(&self) -> Value {
        let container = json!({"name": "main", "image": "trainer:1", "resources": {"limits": {GPU: "2"}}});
        let mut pod = json!({"restartPolicy": "Never", "containers": [container]});
        let mut labels = json!({QUEUE_LABEL: self.team});
        if let Some(flavor) = self.flavor {
            pod["nodeSelector"] = json!({FLAVOR_LABEL: flavor});
        }
        if let Some(class) = self.priority {
            labels[PRIORITY_CLASS_LABEL] = class.into();
        }
        json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {
                "namespace": self.team,
                "name": self.name,
                "labels": labels,
                "annotations": {"berth/sandbox-runtime": self.runtime},
            },
            "spec": {"parallelism": self.pods, "completions": self.pods, "template": {"spec": pod}},
        })
    }
}

pub(super) fn cluster() -> Vec<Value> {
    let own = |kind: &str, metadata: Value, field: &str, value: Value| json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": metadata, field: value});
    let mut objects = vec![own("WorkloadPriorityClass", json!({"name": "urgent"}), "value", json!(100))];
    for (flavor, gpus) in FLAVORS {
        let labels = json!({FLAVOR_LABEL: flavor});
        objects.push(own("ResourceFlavor", json!({"name": flavor}), "spec", json!({"nodeLabels": labels})));
        objects.extend((1..=TEAMS.len()).map(|number| {
            json!({
                "apiVersion": "v1",
                "kind": "Node",
                "metadata": {"name": format!("{flavor}-{number}"), "labels": labels},
                "status": {
                    "capacity": {"cpu": "64", "memory": "512Gi", GPU: gpus.to_string()},
                    "conditions": [{"type": "Ready", "status": "True"}],
                },
            })
        }));
    }
    let quotas = FLAVORS
        .map(|(flavor, gpus)| json!({"name": flavor, "resources": [{"name": GPU, "nominalQuota": gpus}]}));
    let spec = json!({
        "cohortName": "lab",
        "namespaceSelector": {},
        "resourceGroups": [{"coveredResources": [GPU], "flavors": quotas}],
        "flavorFungibility": {"whenCanBorrow": "TryNextFlavor"},
        "preemption": {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"},
    });
    for team in TEAMS {
        objects.push(own("ClusterQueue", json!({"name": team}), "spec", spec.clone()));
        objects.push(own(
            "LocalQueue",
            json!({"namespace": team, "name": team}),
            "spec",
            json!({"clusterQueue": team}),
        ));
    }
    objects
}
