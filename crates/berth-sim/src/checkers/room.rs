//! These checkers recount the room on nodes from nothing, and check the levels that a Workload requires.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::devices::devices_per_pod;
use super::{Step, Verdict, require};
use crate::placement::{HOST, Placed, Places, node_name};
use crate::view::{NODES, PODS, RESOURCE_SLICES, Read, View, WORKLOADS};

/// Returns how many more pods of that size the node can take, which is negative if it is overcommitted.
fn room<'a>(node: &Value, size: i64, holders: impl Iterator<Item = &'a Value>, foreign: &[&Value]) -> i64 {
    let both = holders
        .flat_map(|it| [it.places(), it.new_places()].map(|places| (places, it.pod_set().cores_per_pod())));
    let placed = both.filter_map(|(places, each)| Some((*places.get(node.label(HOST))?, each)));
    let foreign =
        foreign.iter().map(|pod| (1, pod["spec"]["containers"][0]["resources"]["requests"]["cpu"].int()));
    let [mut pods, mut cores] = ["pods", "cpu"].map(|resource| node["status"]["allocatable"][resource].int());
    placed.chain(foreign).for_each(|(count, each)| (pods, cores) = (pods - count, cores - count * each));
    pods.min(cores.div_euclid(size))
}

/// Returns how many devices without a taint are left on the host, or `None` if devices belong to no node.
fn free_devices<'a>(view: &View, host: &str, holders: impl Iterator<Item = &'a Value>) -> Option<i64> {
    let devices = view.get(RESOURCE_SLICES, &node_name(host))?["spec"]["devices"].items();
    let usable: i64 = devices.map(|device| i64::from(device["taints"].is_null())).sum();
    let taken = |holder: &Value| {
        let pods: i64 = [holder.places(), holder.new_places()].iter().filter_map(|it| it.get(host)).sum();
        pods * devices_per_pod(view, holder).unwrap_or(0)
    };
    Some(usable - holders.map(taken).sum::<i64>())
}

pub(super) fn new_places_have_their_devices(step: &Step) -> Verdict {
    if step.resource != WORKLOADS || step.new.reservation().is_none() || step.new.claim_template().is_none() {
        return Ok(());
    }
    let (places, before) = (step.new.places(), places_before(step));
    for (host, _) in places.iter().filter(|(host, pods)| before.get(*host) < Some(pods)) {
        let free = free_devices(step.view, host, step.view.holders().map(|(it, _)| it));
        require!(
            free.is_none_or(|it| it >= 0),
            "{} took {places:?}, and {host} lacks devices",
            step.new.name()
        );
    }
    Ok(())
}

fn serves(node: &Value, flavor: &str) -> bool {
    node.takes_pods() && !node.label(flavor).is_empty()
}

/// Returns the places that the Workload or its predecessor had before this change.
fn places_before(step: &Step) -> Places {
    let inherited = || step.view.predecessor(step.new);
    step.old.reservation().map_or_else(inherited, |_| Some(step.old)).map(Placed::places).unwrap_or_default()
}

/// A node that shrinks or gets a foreign pod evicts nobody, so it is each new place that must fit.
pub(super) fn new_places_are_free(step: &Step) -> Verdict {
    let Some(reservation) = step.new.reservation().filter(|_| step.resource == WORKLOADS) else {
        return Ok(());
    };
    let (name, places, before) = (step.new.name(), step.new.places(), places_before(step));
    let placed: i64 = places.values().sum();
    if !step.history.has_topology(reservation.flavor) {
        require!(placed == 0, "{name} has {places:?} on a flavor without a topology");
        return Ok(());
    }
    require!(
        placed >= reservation.pods || step.new.awaits_placement(),
        "{name} has {places:?} for {reservation:?}"
    );
    let (seen, held, held_before) = (step.basis(), step.new.new_places(), step.old.new_places());
    // The places of a move are taken when it begins.
    let taken = places.iter().filter(|(host, pods)| before.get(*host) < Some(pods) && places != held_before);
    for host in taken.chain(held.iter().filter(|_| held != held_before)).map(|(host, _)| host) {
        let node = node_name(host);
        let foreign = step.history.names(PODS).filter_map(|pod| {
            let versions = step.history.known(PODS, pod, seen);
            versions[0].filter(|_| versions.iter().all(|it| it.is_some_and(|pod| pod.is_foreign_on(&node))))
        });
        let foreign: Vec<_> = foreign.collect();
        let versions = step.history.known(NODES, &node, seen).into_iter().flatten();
        let rooms = versions.filter(|node| serves(node, reservation.flavor));
        let most = rooms.map(|node| room(node, 1, step.view.holders().map(|(it, _)| it), &foreign)).max();
        require!(most.is_some(), "{name} took {places:?}, and {host} is not for use");
        require!(most >= Some(0), "{name} took {places:?}, and {host} is overcommitted");
        let mut versions = step.history.known(NODES, &node, seen).into_iter().flatten();
        let may_end = !step.new["spec"]["maximumExecutionTimeSeconds"].is_null()
            || step.new.is("berth/DefaultTimeLimit");
        require!(
            may_end || versions.any(|node| node.end_of_maintenance().is_none_or(|end| end <= step.second)),
            "{name} took {places:?}, and may never end before the maintenance of {host}"
        );
    }
    Ok(())
}

/// One slice may be short, since the pod count need not be a multiple of the slice size.
fn keeps_its_levels(workload: &Value, places: &Places, nodes: &BTreeMap<&str, &Value>) -> bool {
    let pods_by_domain = |level| {
        let mut pods = BTreeMap::<_, i64>::new();
        for (host, count) in places {
            *pods.entry(nodes.get(&**host).map(|node| node.domain(level))).or_default() += count;
        }
        pods.into_values()
    };
    let (level, size) = workload.slices();
    workload.required_level().is_none_or(|level| pods_by_domain(level).len() <= 1)
        && pods_by_domain(level).filter(|pods| pods % size != 0).count() <= 1
}

/// A node that moves to another rack breaks a level too, and a replacement need not mend that.
pub(super) fn required_levels_hold(step: &Step) -> Verdict {
    if step.resource != WORKLOADS {
        return Ok(());
    }
    let before = if step.new.is_parent() { places_before(step) } else { step.old.places() };
    let places = step.new.places();
    if places == before || places == step.old.new_places() {
        return Ok(());
    }
    let hosts: BTreeSet<_> = places.keys().chain(before.keys()).map(String::as_str).collect();
    let combinations = hosts.into_iter().fold(vec![BTreeMap::new()], |combinations, host| {
        let mut versions = step.history.last_seen(NODES, &node_name(host), step.basis());
        versions.dedup_by_key(|node| node.domain(HOST));
        let with = |combination: &BTreeMap<_, _>, node| {
            combination.clone().into_iter().chain([(host, node)]).collect()
        };
        combinations
            .iter()
            .flat_map(|combination| versions.iter().map(move |node| with(combination, *node)))
            .collect()
    });
    let keeps = |places, nodes| keeps_its_levels(step.new, places, nodes);
    require!(
        combinations.iter().any(|nodes| keeps(&places, nodes) || !keeps(&before, nodes)),
        "{} went from {before:?} to {places:?}, and asks for {}",
        step.new.name(),
        step.new.pod_set()["topologyRequest"]
    );
    Ok(())
}

/// A host can be replaced just as a pod binds to it. That pod runs on, and takes room beside its Workload's places.
fn is_left_on(node: &Value, pod: &Value, holders: &[&Value]) -> bool {
    let mut own = holders.iter().filter(|it| pod.workload_name() == Some(it.known_as())).peekable();
    pod["spec"]["nodeName"] == node.name()
        && !pod.has_ended()
        && own.peek().is_some()
        && own.all(|it| !it.places().contains_key(node.label(HOST)))
}

/// Returns whether so many of the Workload's pods could be placed beside these holders.
pub(super) fn has_room(view: &View, workload: &Value, flavor: &str, pods: i64, holders: &[&Value]) -> bool {
    let ((slice_level, size), mut rooms) = (workload.slices(), BTreeMap::<_, i64>::new());
    let selects_a_node = workload.pod_set()["template"]["spec"]["nodeSelector"]["nowhere"].is_null();
    for node in
        view.all(NODES).filter(|node| selects_a_node && serves(node, flavor) && !node.is_out_for_good())
    {
        let is_uncovered = |pod: &&Value| pod.is_foreign_on(node.name()) || is_left_on(node, pod, holders);
        let foreign: Vec<_> = view.all(PODS).filter(is_uncovered).collect();
        let domains = (workload.required_level().map(|level| node.domain(level)), node.domain(slice_level));
        let by_cores = room(node, workload.pod_set().cores_per_pod(), holders.iter().copied(), &foreign);
        let by_devices = free_devices(view, node.label(HOST), holders.iter().copied())
            .zip(devices_per_pod(view, workload))
            .and_then(|(free, each)| free.checked_div(each));
        *rooms.entry(domains).or_default() += by_cores.min(by_devices.unwrap_or(by_cores)).max(0);
    }
    let mut in_slices = BTreeMap::<_, i64>::new();
    rooms
        .into_iter()
        .for_each(|((domain, _), room)| *in_slices.entry(domain).or_default() += room - room % size);
    in_slices.into_values().any(|room| room >= pods)
}
