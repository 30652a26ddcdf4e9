//! This checker asks whether a Workload that waits at rest could have been given quota.

use serde_json::Value;

use super::admission_checks::applies_on;
use super::devices::devices_per_pod;
use super::quota::QuotaTree;
use super::{Rest, Verdict, require, room};
use crate::placement::Placed;
use crate::view::{
    CHECKS, CLUSTER_QUEUES, COHORTS, CPU, FLAVORS, GPU, LOCAL_QUEUES, Read, Reservation, TOPOLOGIES, View,
    WORKLOADS,
};
use crate::world::Setup;
use crate::world::latest::SERVICE;
use crate::world::provisioning::PROVISIONING_CHECK;

pub(super) fn is_active(view: &View, queue: &Value) -> bool {
    let has_flavors = queue.quotas().all(|(flavor, _)| {
        view.get(FLAVORS, flavor).is_some()
            && view.topology_name(flavor).is_none_or(|name| view.get(TOPOLOGIES, name).is_some())
    });
    let has_checks = queue
        .check_rules()
        .all(|rule| view.get(CHECKS, rule["name"].text()).is_some_and(|it| it.is("Active")));
    !queue.is_deleting() && !queue.is_stopped() && has_flavors && has_checks
}

fn wants_to_run(view: &View, workload: &Value) -> bool {
    workload.is_live()
        && workload["spec"]["active"] == true
        && !workload.is("WaitingForReplacementPods")
        && (workload.is("QuotaReserved") || !super::after::is_kept_back(workload))
        && view.serving_owner(workload).is_none_or(|object| object.replicas() > 0)
}

/// Returns the Workloads that count as pending in this ClusterQueue. A parent's variants count in its place.
pub(super) fn pending<'a>(view: &'a View, queue: &Value) -> Vec<&'a Value> {
    let is_open = view.get(LOCAL_QUEUES, queue.name()).is_some_and(|local| !local.is_stopped());
    let waits = |workload: &&Value| {
        is_open
            && wants_to_run(view, workload)
            && !workload.is_parent()
            && workload["spec"]["queueName"] == queue.name()
            && !workload.is("QuotaReserved")
    };
    view.all(WORKLOADS).filter(waits).collect()
}

/// Returns the pending Workloads that the scheduler considers.
fn backlog<'a>(view: &'a View, queue: &Value) -> Vec<&'a Value> {
    let mut waiting = pending(view, queue);
    waiting.retain(|workload| {
        devices_per_pod(view, workload).is_some()
            && view.parent_of(workload).is_none_or(|parent| wants_to_run(view, parent))
    });
    waiting
}

fn priority(workload: &Value) -> i64 {
    workload["spec"]["priority"].int()
}

fn is_strict(queue: &Value) -> bool {
    queue["spec"]["queueingStrategy"] == "StrictFIFO"
        || queue["metadata"]["annotations"]["berth/backfill"] == "true"
}

/// Returns the Workloads that may be at the head. Only timestamps tell them apart.
fn possible_heads<'a>(view: &'a View, queue: &Value) -> Vec<&'a Value> {
    of_highest_priority(backlog(view, queue))
}

fn of_highest_priority(mut waiting: Vec<&Value>) -> Vec<&Value> {
    let highest = waiting.iter().map(|workload| priority(workload)).max();
    waiting.retain(|workload| Some(priority(workload)) == highest);
    waiting
}

/// With `blockAdmission`, nothing reserves beside a Workload that holds quota and still waits for its nodes.
fn is_blocked_by_unready_pods(view: &View, setup: &Setup) -> bool {
    setup.configuration["waitForPodsReady"]["blockAdmission"] == true
        && view.holders().any(|(it, _)| !it.is("Admitted"))
}

pub(super) fn nothing_waits_in_vain(Rest { view, setup, .. }: &Rest) -> Verdict {
    if is_blocked_by_unready_pods(view, setup) {
        return Ok(());
    }
    // These rules make a Workload wait though it fits, or change the order. The engine's own tests check them.
    let has_cap_or_budget = |queue: &Value| {
        ["max-running-jobs", "max-running-jobs-per-user", "budget-per-day"]
            .iter()
            .any(|key| setup.rule(queue.name(), key).is_some())
    };
    let is_booked = |queue: &Value| {
        setup.has_rule("backfill")
            && (!queue["spec"]["cohortName"].is_null() || view.all(TOPOLOGIES).count() > 0)
    };
    let is_plain = |queue: &Value| {
        !(setup.has_rule("aging")
            || setup.has_rule("reservations")
            || has_cap_or_budget(queue)
            || is_booked(queue))
    };
    for queue in view.all(CLUSTER_QUEUES).filter(|queue| is_active(view, queue) && is_plain(queue)) {
        let mut waiting = backlog(view, queue);
        // One whose reservation fails leaves its queue. One that cannot start never tries, and may stay the head.
        waiting.retain(|it| !setup.is_unwritable(it) || way_to_start(view, queue, it).is_none());
        let waiting = if is_strict(queue) { of_highest_priority(waiting) } else { waiting };
        let ways: Vec<_> =
            waiting.iter().filter_map(|workload| way_to_start(view, queue, workload)).collect();
        if let Some(way_to_start) = ways.first().filter(|_| !is_strict(queue) || ways.len() == waiting.len())
        {
            return Err(way_to_start.clone());
        }
    }
    Ok(())
}

/// Other Workloads get the quota that it cannot take, so its status must say why it waits.
pub(super) fn an_unwritable_workload_says_why(Rest { view, setup, .. }: &Rest) -> Verdict {
    if is_blocked_by_unready_pods(view, setup) {
        return Ok(());
    }
    let is_plain = |queue: &&Value| {
        is_active(view, queue) && !is_strict(queue) && !setup.features.time && !setup.features.users
    };
    for queue in view
        .all(CLUSTER_QUEUES)
        .filter(is_plain)
        .filter(|_| setup.unwritable.is_some_and(|it| !it.refuses_every_status))
    {
        for workload in backlog(view, queue).into_iter().filter(|it| setup.is_unwritable(it)) {
            let message = workload.reason_for_waiting();
            let is_reported = message.starts_with("The API server refused the reservation");
            require!(
                is_reported || way_to_start(view, queue, workload).is_none(),
                "{} says {message:?}",
                workload.name()
            );
        }
    }
    Ok(())
}

/// Returns how the Workload could start, if it certainly could.
fn way_to_start(view: &View, queue: &Value, workload: &Value) -> Option<String> {
    let objects: Vec<_> = view.all(CLUSTER_QUEUES).chain(view.all(COHORTS)).collect();
    let (pod_set, policy, name) = (workload.pod_set(), &queue["spec"]["preemption"], queue.name());
    if !workload.label(SERVICE).is_empty() && view.holders().any(|(it, _)| !it.label(SERVICE).is_empty()) {
        return None;
    }
    let inherited = view.inheritance(workload);
    let slice = pod_set["topologyRequest"]["podSetSliceSize"].int();
    let needed = view.parent_of(workload).unwrap_or(workload).needed_pods();
    let pods = needed.max(if pod_set["minCount"].is_null() { 0 } else { slice });
    let whole = pods * pod_set.cores_per_pod() - inherited.map_or(0, |it| it.cores);
    let fewest = pod_set["minCount"].number().map(|pods| inherited.map_or(pods.max(slice), |it| it.pods + 1));
    let least = fewest
        .map_or(whole, |pods| whole.min(pods * pod_set.cores_per_pod() - inherited.map_or(0, |it| it.cores)));
    let has_topology = |flavor: &str| view.topology_name(flavor).is_some();
    let is_placed = workload.asks_for_topology() || queue.quotas().all(|(it, _)| has_topology(it));
    let is_provisioned = |flavor: &str| {
        has_topology(flavor)
            && queue.check_rules().any(|it| it["name"] == PROVISIONING_CHECK && applies_on(it, flavor))
    };
    if workload.is_elastic() && is_placed && queue.quotas().any(|(flavor, _)| is_provisioned(flavor)) {
        return None;
    }
    let devices = pods * devices_per_pod(view, workload)? - inherited.map_or(0, |it| it.devices);
    let may_use = |flavor: &str| {
        inherited.is_none_or(|it| (it.queue, it.flavor) == (name, flavor))
            && has_topology(flavor) == is_placed
            && workload.allowed_flavor().is_none_or(|it| it == flavor)
    };
    queue.quotas().filter(|(flavor, _)| may_use(flavor)).find_map(|(flavor, _)| {
        let without = |is_victim: &dyn Fn(&Value, &Reservation) -> bool| {
            let staying = view.holders().filter(|(holder, reservation)| !is_victim(holder, reservation));
            let reservations =
                staying.map(|(_, reservation)| reservation).chain(booked(view, name, flavor)).collect();
            QuotaTree { objects: &objects, reservations, flavor, resource: CPU }
        };
        let as_it_is = without(&|_, _| false);
        let device_tree = QuotaTree { resource: GPU, ..without(&|_, _| false) };
        if !device_tree.has_room(name, devices) {
            return None;
        }
        // A Workload that borrows devices may not preempt as freely as one within its queue's quota.
        let owns_devices = devices <= 0 || device_tree.owns(name, devices);
        let is_own_and_free =
            |tree: QuotaTree| owns_devices && tree.owns(name, whole) && tree.has_room(name, whole);
        let is_lesser = |holder: &Value, reservation: &Reservation| {
            reservation.queue == name
                && priority(holder) < priority(workload)
                && workload.replaces() != Some(holder.name())
        };
        let has_nodes = |cores: i64, is_victim: &dyn Fn(&Value, &Reservation) -> bool| {
            let staying = view
                .holders()
                .filter(|(it, reservation)| reservation.flavor != flavor || !is_victim(it, reservation));
            let staying: Vec<_> = staying.map(|(holder, _)| holder).collect();
            !is_placed
                || (!may_be_kept_off_nodes(view, name)
                    && room::has_room(view, workload, flavor, cores / pod_set.cores_per_pod(), &staying))
        };
        // A flavor is chosen by its quota. One that needs a loan or victims loses to another, whatever its nodes have.
        let is_rival = |other| {
            let reservations = view.holders().map(|(_, reservation)| reservation).collect();
            other != flavor
                && may_use(other)
                && QuotaTree { objects: &objects, reservations, flavor: other, resource: CPU }
                    .has_room(name, least)
        };
        // So does any flavor for a part of the pods: only the search for all of them goes on to the next.
        let only_in_part = least < whole && !has_nodes(whole, &|_, _| false);
        if is_placed
            && (only_in_part || !is_own_and_free(without(&|_, _| false)))
            && queue.quotas().any(|(other, _)| is_rival(other))
        {
            return None;
        }
        let how = if as_it_is.has_room(name, least) && has_nodes(least, &|_, _| false) {
            "fits"
        } else if policy["withinClusterQueue"] == "LowerPriority"
            && is_own_and_free(without(&is_lesser))
            && has_nodes(whole, &is_lesser)
        {
            "could preempt in its queue"
        } else if policy["reclaimWithinCohort"] == "Any"
            && owns_devices
            && is_only_lent(view, &as_it_is, name, whole)
            && has_nodes(whole, &|_, _| false)
        {
            "could reclaim"
        } else {
            return None;
        };
        Some(format!("{} waits in {name}, and {how} on {flavor}", workload.name()))
    })
}

/// A blocked head of a StrictFIFO queue may keep the capacity that it waits for from the rest of its cohort.
fn booked<'a>(view: &'a View, but: &'a str, flavor: &'a str) -> impl Iterator<Item = Reservation<'a>> {
    let others = view
        .all(CLUSTER_QUEUES)
        .filter(move |queue| queue.name() != but && is_strict(queue) && is_active(view, queue));
    others.filter_map(move |queue| {
        let heads = possible_heads(view, queue);
        let cores = heads.iter().map(|head| head.needed_pods() * head.pod_set().cores_per_pod()).max()?;
        let devices =
            heads.iter().filter_map(|head| Some(head.needed_pods() * devices_per_pod(view, head)?)).max()?;
        Some(Reservation { queue: queue.name(), flavor, pods: 0, cores, devices })
    })
}

/// Such a head may also keep nodes, from the queues of any cohort.
fn may_be_kept_off_nodes(view: &View, queue: &str) -> bool {
    booked(view, queue, "").next().is_some()
}

/// Returns whether `cores` are within the queue's own quota, and every borrower of them can be preempted.
fn is_only_lent<'a>(view: &'a View, tree: &QuotaTree<'a>, name: &'a str, cores: i64) -> bool {
    let mut relatives = view.all(CLUSTER_QUEUES).filter(|queue| tree.root(queue.name()) == tree.root(name));
    tree.owns(name, cores)
        && relatives.all(|queue| {
            queue.name() == name
                || (is_active(view, queue) && booked(view, name, "").all(|it| it.queue != queue.name()))
        })
}
