//! This module makes nodes in racks, changes and fails them, and writes the pods' topology requests.

use berth_testbed::fixtures::{self, With, named};
use berth_testbed::reference;
use serde_json::{Value, json};

use super::Setup;
use super::users::{Action, address, delete};
use crate::placement::{HOST, Placed};
use crate::random::Random;
use crate::view::{FLAVORS, NODES, PODS, Read, TOPOLOGIES, View};

const LEVELS: [&str; 3] = ["block", "rack", HOST];
pub(super) const MOST_NODES: i64 = 6;
const FOREIGN: &str = "foreign";

pub(super) fn topology(name: &str) -> Value {
    named("Topology", name).with_spec(json!({"levels": LEVELS.map(|label| json!({"nodeLabel": label}))}))
}

pub(super) fn first_nodes(setup: &Setup, random: &mut Random) -> Vec<Value> {
    (0..random.number(3..=MOST_NODES - 1)).map(|number| node(number, setup, random)).collect()
}

/// A node's name differs from its hostname, so that the manager cannot confuse the two unnoticed.
fn node(number: i64, setup: &Setup, random: &mut Random) -> Value {
    let node = reference("v1", "Node", "", &format!("n{number}")).labelled(HOST, &format!("h{number}"));
    let flavors = setup.topology_flavors.iter().filter(|_| random.percent(90));
    let node =
        flavors.fold(node, |node, flavor| node.with(json!({"metadata": {"labels": {*flavor: "flavor"}}})));
    node.with(position(random)).with(size(random)).with(readiness(true))
}

pub(super) fn large(number: i64, cores: i64, setup: &Setup, random: &mut Random) -> Value {
    node(number, setup, random)
        .with(json!({"status": {"allocatable": {"cpu": cores.to_string(), "pods": "110"}}}))
}

/// Racks of different blocks have the same names.
fn position(random: &mut Random) -> Value {
    let (block, rack) = random.one_of([("b0", "r0"), ("b0", "r0"), ("b0", "r1"), ("b0", "r1"), ("b1", "r0")]);
    json!({"metadata": {"labels": {"block": block, "rack": rack}}})
}

fn size(random: &mut Random) -> Value {
    let (cores, pods) = (random.one_of(["1", "2", "2", "3", "4"]), random.one_of(["2", "110", "110"]));
    json!({"status": {"allocatable": {"cpu": cores, "pods": pods}}})
}

pub(super) fn readiness(is_ready: bool) -> Value {
    json!({"status": {"conditions": [{"type": "Ready", "status": if is_ready { "True" } else { "False" }}]}})
}

/// Returns the topology annotations of a pod template. An elastic Job can only be unconstrained.
pub(super) fn request(pods: i64, is_elastic: bool, random: &mut Random) -> Value {
    let level = random.one_of([0, 1, 1, 1, 2]);
    let request = match random.number(if is_elastic { 0..=1 } else { 0..=6 }) {
        0 => json!({}),
        1 => json!({"kueue.x-k8s.io/podset-unconstrained-topology": "true"}),
        2 | 3 => json!({"kueue.x-k8s.io/podset-preferred-topology": LEVELS[level]}),
        _ => json!({"kueue.x-k8s.io/podset-required-topology": LEVELS[level]}),
    };
    if is_elastic || pods < 2 || random.percent(60) {
        return request;
    }
    request.with(json!({
        "kueue.x-k8s.io/podset-slice-required-topology": LEVELS[level.max(random.one_of([1, 2]))],
        "kueue.x-k8s.io/podset-slice-size": "2",
    }))
}

fn nodes(view: &View) -> impl Iterator<Item = &Value> {
    view.all(NODES).filter(|node| !node.label(HOST).is_empty())
}

/// Prefers a node that is in use, since a change to an idle one tests little.
pub(super) fn some_node<'a>(view: &'a View, random: &mut Random) -> Option<&'a Value> {
    let is_used = |node: &&Value| view.holders().any(|(it, _)| it.places().contains_key(node.label(HOST)));
    random.any(nodes(view).filter(is_used)).filter(|_| random.percent(80)).or_else(|| random.any(nodes(view)))
}

pub(super) fn add_a_node(view: &View, setup: &Setup, random: &mut Random) -> Option<Action> {
    let number = (0..MOST_NODES).find(|number| view.get(NODES, &format!("n{number}")).is_none())?;
    Some(Action::Create(node(number, setup, random)))
}

/// The node's pods are often deleted too, as Kubernetes would do after a while.
pub(super) fn fail_a_node(view: &View, _: &Setup, random: &mut Random) -> Option<Action> {
    let node = some_node(view, random)?;
    let taint = json!({"key": "repair", "effect": random.one_of(["NoSchedule", "NoExecute"])});
    let mut actions = vec![match random.number(0..=2) {
        0 => Action::Delete(address(node), "Background"),
        1 => Action::Report(address(node), readiness(false)),
        _ => Action::Change(address(node), json!({"spec": {"taints": [taint]}})),
    }];
    if random.percent(60) {
        let pods = view.all(PODS).filter(|pod| pod["spec"]["nodeName"] == node.name() && !pod.has_ended());
        actions.extend(pods.map(|pod| Action::Delete(address(pod), "Background")));
    }
    Some(Action::All(actions))
}

pub(super) fn repair_a_node(view: &View, _: &Setup, random: &mut Random) -> Option<Action> {
    let node = address(random.any(nodes(view).filter(|node| !node.takes_pods()))?);
    let cleared = json!({"spec": {"taints": null, "unschedulable": null}});
    Some(Action::All(vec![Action::Report(node.clone(), readiness(true)), Action::Change(node, cleared)]))
}

pub(super) fn alter_a_node(view: &View, _: &Setup, random: &mut Random) -> Option<Action> {
    let node = address(some_node(view, random)?);
    Some(match random.number(0..=2) {
        0 => Action::Change(node, position(random)),
        1 => Action::Report(node, size(random)),
        _ => Action::Change(node, json!({"spec": {"unschedulable": true}})),
    })
}

pub(super) fn foreign_pods(view: &View) -> impl Iterator<Item = &Value> {
    view.all(PODS).filter(|pod| pod.name().starts_with(FOREIGN))
}

pub(super) fn add_a_foreign_pod(view: &View, _: &Setup, random: &mut Random) -> Option<Action> {
    let name = (0..4).map(|number| format!("{FOREIGN}{number}")).find(|it| view.get(PODS, it).is_none())?;
    let pod = reference("v1", "Pod", "default", &name).with(fixtures::pod_template());
    let pod = pod.annotated("berth/sandbox-runtime", random.one_of(["3s", "100h", "100h"]));
    Some(Action::Create(pod.with_spec(json!({"nodeName": random.any(nodes(view))?.name()}))))
}

pub(super) fn delete_a_foreign_pod(view: &View, _: &Setup, random: &mut Random) -> Option<Action> {
    Some(delete(random.any(foreign_pods(view))?, random))
}

/// Removes the finalizer too, so that the object goes while Workloads use it. It often comes back at once.
pub(super) fn force_out_a_flavor_or_topology(
    view: &View,
    setup: &Setup,
    random: &mut Random,
) -> Option<Action> {
    let object = random.any(view.all(FLAVORS).chain(view.all(TOPOLOGIES)))?;
    let released = json!({"metadata": {"finalizers": null}});
    let mut actions =
        vec![Action::Delete(address(object), "Background"), Action::Change(address(object), released)];
    let original = setup.objects.iter().find(|it| address(it) == address(object));
    actions.extend(original.filter(|_| random.percent(60)).cloned().map(Action::Create));
    Some(Action::All(actions))
}
