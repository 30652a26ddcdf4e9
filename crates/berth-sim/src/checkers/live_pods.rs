//! These checkers add up the pods that really run, and compare them with the quota that is held for them.

use std::collections::BTreeMap;

use serde_json::Value;

use super::pods::runs;
use super::{Rest, Step, Verdict, require};
use crate::view::{NODES, PODS, Read, View, WORKLOADS};

/// A pod whose node has been deleted runs nowhere, even if a node of that name has come since.
fn live(view: &View) -> impl Iterator<Item = &Value> {
    let has_its_node = |pod: &&Value| {
        let created = |object: &Value| object["metadata"]["creationTimestamp"].text().to_owned();
        let name = pod["spec"]["nodeName"].as_str();
        name.is_none_or(|name| view.get(NODES, name).is_some_and(|node| created(node) <= created(pod)))
    };
    view.all(PODS).filter(|pod| pod.workload_name().is_some()).filter(runs).filter(has_its_node)
}

pub(super) fn quota_is_held_until_its_pods_have_ended(step: &Step) -> Verdict {
    let Some(old) = step.old.reservation().filter(|_| step.resource == WORKLOADS) else { return Ok(()) };
    if step.new.reservation().is_some_and(|new| new.pods >= old.pods) {
        return Ok(());
    }
    let name = step.old.known_as();
    let own = step.view.holders().filter(|(workload, _)| workload.known_as() == name);
    let held: i64 = own.map(|(_, reservation)| reservation.pods).sum();
    // The Job controller replaces a pod that is shutting down, without asking anybody.
    let is_replaced = |pod: &Value| held > 0 && pod.is_deleting() && !step.old.is_elastic();
    let pods = live(step.view).filter(|pod| pod.workload_name() == Some(name) && !is_replaced(pod));
    let pods: Vec<_> = pods.map(Read::name).collect();
    require!(
        i64::try_from(pods.len()).is_ok_and(|it| it <= held),
        "{name} holds {held} places, and runs {pods:?}"
    );
    Ok(())
}

pub(super) fn live_pods_are_within_each_queues_charge(Rest { view, .. }: &Rest) -> Verdict {
    let mut spare = BTreeMap::<_, i64>::new();
    for (_, reservation) in view.holders() {
        *spare.entry((reservation.queue, reservation.flavor)).or_default() += reservation.cores;
    }
    for pod in live(view) {
        let place = (pod.label("kueue.x-k8s.io/cluster-queue-name"), pod["spec"].selected_flavor());
        let left = spare.entry(place).or_default();
        *left -= pod["spec"]["containers"][0]["resources"]["requests"]["cpu"].int();
        require!(
            *left >= 0,
            "with {}, the pods in {place:?} use {} cores beyond their charge",
            pod.name(),
            -*left
        );
    }
    Ok(())
}

pub(super) fn has_pods(view: &View, workload: &Value) -> bool {
    view.all(PODS).any(|pod| pod.workload_name() == Some(workload.known_as()) && !pod.has_ended())
}
