//! These checkers cover the pods of Workloads with a topology assignment: their gate, and hosts that fail.

use serde_json::Value;

use super::{Rest, Step, Verdict, require};
use crate::placement::{Placed, node_name};
use crate::view::{NODES, PODS, Read, View, WORKLOADS};

fn unfinished_pods<'a>(view: &'a View, workload: &'a Value) -> impl Iterator<Item = &'a Value> {
    let is_own = |pod: &Value| view.workload_of(pod).is_some_and(|it| it.name() == workload.name());
    view.all(PODS).filter(move |pod| !pod.has_ended() && is_own(pod))
}

fn ungated_on(view: &View, workload: &Value, host: &str) -> i64 {
    // The pods of a Job's earlier Workload may still be shutting down.
    let is_left_over = |pod: &Value| {
        pod.is_deleting() && pod["metadata"]["annotations"]["kueue.x-k8s.io/workload"] != workload.name()
    };
    let ungated =
        unfinished_pods(view, workload).filter(|pod| !pod.has_topology_gate() && !is_left_over(pod));
    ungated.filter(|pod| pod.selected_host() == host).map(|_| 1).sum()
}

pub(super) fn a_pod_is_ungated_into_a_free_place(step: &Step) -> Verdict {
    let (pod, name, host) = (step.new, step.new.name(), step.new.selected_host());
    let opens = !pod.has_topology_gate() && (step.old.is_null() || step.old.has_topology_gate());
    if step.resource != PODS || !opens || !step.history.has_topology(pod["spec"].selected_flavor()) {
        return Ok(());
    }
    // Nothing holds quota for the pods of a Job that has gone.
    if !pod.is_queued_pod() && !step.view.job_of(pod).is_some_and(Read::is_live) {
        return Ok(());
    }
    // While a larger slice waits for its checks, the places of the one that it replaces stay good.
    let is_admitted = |workload: &&Value| {
        let earlier = workload.replaces().and_then(|name| step.view.get(WORKLOADS, name));
        workload.is("Admitted") || earlier.is_some_and(|it| it.is("Admitted"))
    };
    let Some(workload) = step.view.workload_of(pod).filter(is_admitted) else {
        return Err(format!("{name} is ungated without an admission"));
    };
    let places = workload.places();
    // The host may have been replaced while the patch was under way.
    let earlier = step.history.last_seen(WORKLOADS, workload.name(), Default::default());
    let was_assigned = earlier.iter().any(|it| it.places().contains_key(host));
    require!(was_assigned, "{name} is ungated towards {host:?}, and not into {places:?}");
    let is_free = places.get(host).is_none_or(|count| ungated_on(step.view, workload, host) <= *count);
    require!(is_free, "{name} overfills {host} of {places:?}");
    let mut versions = step.history.known(NODES, &node_name(host), step.seen).into_iter().flatten();
    require!(versions.any(Placed::is_healthy), "{name} is ungated towards {host}, which has failed");
    Ok(())
}

fn placed(view: &View) -> impl Iterator<Item = &Value> {
    view.holders().map(|(it, _)| it).filter(|it| it.is_live() && it.is("Admitted") && !it.places().is_empty())
}

pub(super) fn no_pod_is_gated_beside_a_free_place(Rest { view, .. }: &Rest) -> Verdict {
    for workload in placed(view) {
        let is_free = |(host, count): &(String, i64)| {
            view.node(host).is_some_and(Placed::is_healthy) && ungated_on(view, workload, host) < *count
        };
        // A pod with a rank waits for the replacement of its own host.
        let lacks_host =
            workload.places().keys().any(|host| !view.node(host).is_some_and(Placed::is_healthy));
        let may_move = |pod: &Value| {
            !lacks_host
                || (pod.label("batch.kubernetes.io/job-completion-index").is_empty()
                    && !pod.is_in_serving_group())
        };
        let gated = unfinished_pods(view, workload)
            .find(|pod| pod.has_only_topology_gate() && !pod.is_deleting() && may_move(pod));
        if let Some((pod, (host, _))) = gated.zip(workload.places().into_iter().find(is_free)) {
            return Err(format!("{} is gated, and has a place on {host}", pod.name()));
        }
    }
    Ok(())
}

pub(super) fn failed_hosts_are_given_up(Rest { view, setup, .. }: &Rest) -> Verdict {
    for workload in placed(view) {
        let (name, places) = (workload.name(), workload.places());
        let pods: Vec<_> = unfinished_pods(view, workload).filter(|pod| !pod.is_deleting()).collect();
        let is_bound = |pod: &Value| !pod["spec"]["nodeName"].is_null();
        for pod in pods.iter().filter(|pod| !pod.is_gated() && !is_bound(pod)) {
            require!(
                places.contains_key(pod.selected_host()),
                "{} waits for a host outside {places:?}",
                pod.name()
            );
        }
        let stays_put = pods.iter().any(|it| it.is_queued_pod() && it.group().is_none() && !it.is_gated());
        for host in places.keys().filter(|_| setup.fails_fast && !stays_put) {
            let is_used = pods.iter().any(|pod| is_bound(pod) && pod.selected_host() == host);
            require!(view.node(host).is_some_and(|node| node.is_healthy() || is_used), "{name} keeps {host}");
        }
    }
    Ok(())
}
