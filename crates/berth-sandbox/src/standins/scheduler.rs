//! The scheduler: each pod goes to the first node by name that suits it. It does not preempt.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::{PODS, StandIn, Synced, key_of, set_condition};
use crate::json::Json;
use crate::kinds::pod::{has_ended, is_gated};
use crate::quantity::Quantity;
use crate::selector::{expressions_match, labels_include};
use crate::{Change, Sandbox};

/// In billionths, by resource name.
type Amounts = BTreeMap<String, i128>;

/// Highest priority first, then oldest.
type Queue = BTreeMap<(Reverse<i64>, String, String), Arc<Value>>;

#[derive(Default)]
pub(super) struct Scheduler {
    imaginary_node: Option<&'static str>,
    nodes: BTreeMap<String, (Arc<Value>, Amounts)>,
    used: BTreeMap<String, Amounts>,
    untried: Queue,
    /// Fit nowhere, until a node changes or a pod leaves one.
    parked: Queue,
}

impl StandIn for Scheduler {
    const WATCHES: &[&str] = &["nodes", PODS];

    fn note(&mut self, change: &Change) -> Option<String> {
        let object = change.object()?;
        if &*change.resource == PODS {
            self.note_pod(change.old.as_ref(), change.new.as_ref());
        } else if let Some(node) = &change.new {
            self.nodes.insert(node.name().into(), (node.clone(), amounts(&node["status"]["allocatable"])));
            self.untried.append(&mut self.parked);
        } else {
            self.nodes.remove(object.name());
            self.untried.append(&mut self.parked);
        }
        (!self.untried.is_empty()).then(String::new)
    }

    /// Stops after one write, which comes back as a change and so counts before the next pod is placed.
    async fn sync(&mut self, sandbox: &Sandbox, _: &str) -> Synced {
        while let Some((rank, pod)) = self.untried.pop_first() {
            let node = self.choose_node(&pod);
            let mut state = sandbox.state();
            let mut next = Value::clone(&pod);
            next.set(&["spec", "nodeName"], node);
            set_condition(
                &mut next,
                "PodScheduled",
                node.is_some(),
                if node.is_some() { "" } else { "Unschedulable" },
                state.now(),
            );
            if node.is_none() {
                self.parked.insert(rank, pod.clone());
            }
            // Binding is not an update, and no webhook sees it.
            let current = state.get(PODS, &key_of(&pod)).filter(|stored| Arc::ptr_eq(&stored.value, &pod));
            if let Some(entries) = current.filter(|_| next != *pod).map(|stored| stored.entries.clone()) {
                state.save(&PODS.into(), next, entries);
                break;
            }
        }
        Ok(None)
    }
}

impl Scheduler {
    pub(super) fn new(imaginary_node: Option<&'static str>) -> Self {
        Self { imaginary_node, ..Self::default() }
    }

    fn note_pod(&mut self, old: Option<&Arc<Value>>, new: Option<&Arc<Value>>) {
        let rank = |pod: &Value| {
            (
                Reverse(pod["spec"]["priority"].int()),
                pod.meta("creationTimestamp").text().to_owned(),
                key_of(pod),
            )
        };
        let [held, holds] =
            [old, new].map(|side| side.filter(|pod| !pod["spec"]["nodeName"].is_null() && !has_ended(pod)));
        match (held, holds) {
            (None, Some(pod)) => {
                add(self.used.entry(pod["spec"]["nodeName"].text().into()).or_default(), &requests(pod), 1)
            }
            (Some(pod), None) => {
                add(self.used.entry(pod["spec"]["nodeName"].text().into()).or_default(), &requests(pod), -1);
                self.untried.append(&mut self.parked);
            }
            _ => {}
        }
        if let Some(rank) = old.map(|pod| rank(pod)) {
            self.untried.remove(&rank);
            self.parked.remove(&rank);
        }
        let waits = |pod: &&Arc<Value>| {
            pod["spec"]["nodeName"].is_null() && !is_gated(pod) && !pod.is_deleting() && !has_ended(pod)
        };
        if let Some(pod) = new.filter(waits) {
            self.untried.insert(rank(pod), pod.clone());
        }
    }

    fn choose_node(&self, pod: &Value) -> Option<&str> {
        if self.nodes.is_empty() {
            return self.imaginary_node;
        }
        let wanted = requests(pod);
        let has_room = |name: &str, allocatable: &Amounts| {
            wanted.iter().all(|(resource, amount)| {
                let used = self.used.get(name).and_then(|used| used.get(resource)).copied().unwrap_or(0);
                let unstated = if resource == "pods" { i128::MAX } else { 0 };
                *amount == 0
                    || used.saturating_add(*amount) <= allocatable.get(resource).copied().unwrap_or(unstated)
            })
        };
        let mut nodes = self.nodes.iter();
        nodes
            .find(|(name, (node, allocatable))| has_room(name, allocatable) && suits(node, &pod["spec"]))
            .map(|(name, _)| name.as_str())
    }
}

fn amounts(list: &Value) -> Amounts {
    list.entries().map(|(name, amount)| (name.clone(), Quantity::nanos_of(amount))).collect()
}

fn add(total: &mut Amounts, amounts: &Amounts, sign: i128) {
    for (name, amount) in amounts {
        let sum = total.entry(name.clone()).or_default();
        *sum = sum.saturating_add(amount.saturating_mul(sign));
    }
}

/// The most that a pod needs at once: sidecars stay, and other init containers run one at a time.
fn requests(pod: &Value) -> Amounts {
    let spec = &pod["spec"];
    let of = |container: &Value| amounts(&container["resources"]["requests"]);
    let (mut running, mut stages) = (amounts(&json!({"pods": 1})), Vec::new());
    add(&mut running, &amounts(&spec["overhead"]), 1);
    for container in spec["initContainers"].items() {
        let mut stage = running.clone();
        add(&mut stage, &of(container), 1);
        if container["restartPolicy"] == "Always" { running = stage } else { stages.push(stage) }
    }
    spec["containers"].items().iter().for_each(|container| add(&mut running, &of(container), 1));
    for (name, amount) in stages.into_iter().flatten() {
        running.entry(name).and_modify(|peak| *peak = amount.max(*peak)).or_insert(amount);
    }
    running
}

fn suits(node: &Value, spec: &Value) -> bool {
    let labels = node.meta("labels");
    let terms = spec
        .at(&[
            "affinity",
            "nodeAffinity",
            "requiredDuringSchedulingIgnoredDuringExecution",
            "nodeSelectorTerms",
        ])
        .items();
    let meets = |term: &Value| {
        expressions_match(&term["matchExpressions"], labels)
            && expressions_match(&term["matchFields"], &json!({"metadata.name": node.name()}))
    };
    let bearable = |taint: &Value| {
        taint["effect"] == "PreferNoSchedule"
            || spec["tolerations"].items().iter().any(|t| tolerates(t, taint))
    };
    let unready =
        node["status"]["conditions"].items().iter().any(|c| c["type"] == "Ready" && c["status"] != "True");
    node["spec"]["unschedulable"] != true
        && !unready
        && labels_include(labels, &spec["nodeSelector"])
        && (terms.is_empty() || terms.iter().any(meets))
        && node["spec"]["taints"].items().iter().all(bearable)
}

fn tolerates(toleration: &Value, taint: &Value) -> bool {
    ["key", "effect"]
        .into_iter()
        .all(|field| toleration[field].is_null() || toleration[field] == taint[field])
        && (toleration["operator"] == "Exists" || toleration["value"] == taint["value"])
}
