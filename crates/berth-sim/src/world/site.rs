//! Nodes in racks, what befalls them, and what pods ask of them.

use berth_testbed::fixtures::{self, With, named};
use berth_testbed::reference;
use serde_json::{Value, json};

use super::Setup;
use super::users::{Deed, address, delete};
use crate::dice::Dice;
use crate::placement::{HOST, Placed};
use crate::view::{FLAVORS, NODES, PODS, Read, TOPOLOGIES, View};

const LEVELS: [&str; 3] = ["block", "rack", HOST];
const MOST_NODES: i64 = 6;
const FOREIGN: &str = "foreign";

pub(super) fn topology(name: &str) -> Value {
    named("Topology", name).with_spec(json!({"levels": LEVELS.map(|label| json!({"nodeLabel": label}))}))
}

pub(super) fn first_nodes(setup: &Setup, dice: &mut Dice) -> Vec<Value> {
    (0..dice.number(3..=MOST_NODES - 1)).map(|number| node(number, setup, dice)).collect()
}

/// Its name is not its hostname, and the topology flavors mostly share it.
fn node(number: i64, setup: &Setup, dice: &mut Dice) -> Value {
    let node = reference("v1", "Node", "", &format!("n{number}")).labelled(HOST, &format!("h{number}"));
    let flavors = setup.topology_flavors.iter().filter(|_| dice.percent(90));
    let node =
        flavors.fold(node, |node, flavor| node.with(json!({"metadata": {"labels": {*flavor: "flavor"}}})));
    node.with(position(dice)).with(size(dice)).with(readiness(true))
}

/// Racks of different blocks have the same names.
fn position(dice: &mut Dice) -> Value {
    let (block, rack) = dice.one_of([("b0", "r0"), ("b0", "r0"), ("b0", "r1"), ("b0", "r1"), ("b1", "r0")]);
    json!({"metadata": {"labels": {"block": block, "rack": rack}}})
}

fn size(dice: &mut Dice) -> Value {
    let (cores, pods) = (dice.one_of(["1", "2", "2", "3", "4"]), dice.one_of(["2", "110", "110"]));
    json!({"status": {"allocatable": {"cpu": cores, "pods": pods}}})
}

fn readiness(is_ready: bool) -> Value {
    json!({"status": {"conditions": [{"type": "Ready", "status": if is_ready { "True" } else { "False" }}]}})
}

/// The annotations of a pod template. An elastic Job can only be unconstrained.
pub(super) fn request(pods: i64, is_elastic: bool, dice: &mut Dice) -> Value {
    let level = dice.one_of([0, 1, 1, 1, 2]);
    let request = match dice.number(if is_elastic { 0..=1 } else { 0..=6 }) {
        0 => json!({}),
        1 => json!({"kueue.x-k8s.io/podset-unconstrained-topology": "true"}),
        2 | 3 => json!({"kueue.x-k8s.io/podset-preferred-topology": LEVELS[level]}),
        _ => json!({"kueue.x-k8s.io/podset-required-topology": LEVELS[level]}),
    };
    if is_elastic || pods < 2 || dice.percent(60) {
        return request;
    }
    request.with(json!({
        "kueue.x-k8s.io/podset-slice-required-topology": LEVELS[level.max(dice.one_of([1, 2]))],
        "kueue.x-k8s.io/podset-slice-size": "2",
    }))
}

fn nodes(view: &View) -> impl Iterator<Item = &Value> {
    view.all(NODES).filter(|node| !node.label(HOST).is_empty())
}

/// Mostly one that is in use.
fn some_node<'a>(view: &'a View, dice: &mut Dice) -> Option<&'a Value> {
    let is_used = |node: &&Value| view.holders().any(|(it, _)| it.places().contains_key(node.label(HOST)));
    dice.any(nodes(view).filter(is_used)).filter(|_| dice.percent(80)).or_else(|| dice.any(nodes(view)))
}

pub(super) fn add_a_node(view: &View, setup: &Setup, dice: &mut Dice) -> Option<Deed> {
    let number = (0..MOST_NODES).find(|number| view.get(NODES, &format!("n{number}")).is_none())?;
    Some(Deed::Create(node(number, setup, dice)))
}

/// Its pods often go too, as Kubernetes would have them after a while.
pub(super) fn fail_a_node(view: &View, _: &Setup, dice: &mut Dice) -> Option<Deed> {
    let node = some_node(view, dice)?;
    let taint = json!({"key": "repair", "effect": dice.one_of(["NoSchedule", "NoExecute"])});
    let mut deeds = vec![match dice.number(0..=2) {
        0 => Deed::Delete(address(node), "Background"),
        1 => Deed::Report(address(node), readiness(false)),
        _ => Deed::Change(address(node), json!({"spec": {"taints": [taint]}})),
    }];
    if dice.percent(60) {
        let pods = view.all(PODS).filter(|pod| pod["spec"]["nodeName"] == node.name() && !pod.has_ended());
        deeds.extend(pods.map(|pod| Deed::Delete(address(pod), "Background")));
    }
    Some(Deed::All(deeds))
}

pub(super) fn repair_a_node(view: &View, _: &Setup, dice: &mut Dice) -> Option<Deed> {
    let node = address(dice.any(nodes(view).filter(|node| !node.takes_pods()))?);
    let cleared = json!({"spec": {"taints": null, "unschedulable": null}});
    Some(Deed::All(vec![Deed::Report(node.clone(), readiness(true)), Deed::Change(node, cleared)]))
}

pub(super) fn alter_a_node(view: &View, _: &Setup, dice: &mut Dice) -> Option<Deed> {
    let node = address(some_node(view, dice)?);
    Some(match dice.number(0..=2) {
        0 => Deed::Change(node, position(dice)),
        1 => Deed::Report(node, size(dice)),
        _ => Deed::Change(node, json!({"spec": {"unschedulable": true}})),
    })
}

pub(super) fn foreign_pods(view: &View) -> impl Iterator<Item = &Value> {
    view.all(PODS).filter(|pod| pod.name().starts_with(FOREIGN))
}

pub(super) fn add_a_foreign_pod(view: &View, _: &Setup, dice: &mut Dice) -> Option<Deed> {
    let name = (0..4).map(|number| format!("{FOREIGN}{number}")).find(|it| view.get(PODS, it).is_none())?;
    let pod = reference("v1", "Pod", "default", &name).with(fixtures::pod_template());
    let pod = pod.annotated("berth/sandbox-runtime", dice.one_of(["3s", "100h", "100h"]));
    Some(Deed::Create(pod.with_spec(json!({"nodeName": dice.any(nodes(view))?.name()}))))
}

pub(super) fn delete_a_foreign_pod(view: &View, _: &Setup, dice: &mut Dice) -> Option<Deed> {
    Some(delete(dice.any(foreign_pods(view))?, dice))
}

/// In spite of its finalizer, so that it goes while Workloads use it. Often it is back at once.
pub(super) fn force_out_a_flavor_or_topology(view: &View, setup: &Setup, dice: &mut Dice) -> Option<Deed> {
    let object = dice.any(view.all(FLAVORS).chain(view.all(TOPOLOGIES)))?;
    let released = json!({"metadata": {"finalizers": null}});
    let mut deeds =
        vec![Deed::Delete(address(object), "Background"), Deed::Change(address(object), released)];
    let original = setup.objects.iter().find(|it| address(it) == address(object));
    deeds.extend(original.filter(|_| dice.percent(60)).cloned().map(Deed::Create));
    Some(Deed::All(deeds))
}
