//! These checkers cover Deployments, StatefulSets and LeaderWorkerSets.
//!
//! Pods are matched to their object by the user's own label, so a pod that the manager has overlooked still counts.

use serde_json::Value;

use super::pods::{awaits_admission, runs};
use super::{Rest, Step, Verdict, require};
use crate::view::{GROUP_INDEX_LABEL, PODS, Read, View, WORKLOADS};

/// Returns how the name of a Workload for this pod begins.
fn workload_prefix(pod: &Value) -> Option<String> {
    let app = pod.app()?;
    Some(match pod.label(GROUP_INDEX_LABEL) {
        _ if !pod.is_in_serving_group() => format!("pod-{}-", pod.name()),
        "" => format!("statefulset-{app}-"),
        group => format!("leaderworkerset-{app}-{group}-"),
    })
}

fn pods_for<'a>(view: &'a View, prefix: &'a str) -> impl Iterator<Item = &'a Value> {
    view.all(PODS).filter(move |pod| workload_prefix(pod).as_deref() == Some(prefix))
}

pub(super) fn a_pod_starts_within_its_groups_admission(step: &Step) -> Verdict {
    let starts = step.resource == PODS && runs(&step.new) && (step.old.is_null() || step.old.is_gated());
    let Some(prefix) = workload_prefix(step.new).filter(|_| starts) else { return Ok(()) };
    let admitted = step
        .view
        .holders()
        .filter(|(it, _)| it.name().starts_with(&prefix) && it.is("Admitted") && !it.is_variant());
    let granted: i64 = admitted.map(|(_, reservation)| reservation.pods).sum();
    let running: i64 = pods_for(step.view, &prefix).filter(runs).map(|_| 1).sum();
    require!(running <= granted, "{} is one of {running} pods that run on {granted} places", step.new.name());
    Ok(())
}

pub(super) fn each_group_has_its_workload(Rest { view, .. }: &Rest) -> Verdict {
    for object in view.serving_objects().filter(|it| it["kind"] != "Deployment" && !it.is_deleting()) {
        let name = object.name();
        let (prefixes, size): (Vec<_>, _) = match object["kind"].text() {
            "StatefulSet" => (vec![format!("statefulset-{name}-")], object.replicas()),
            _ => (
                (0..object.replicas()).map(|group| format!("leaderworkerset-{name}-{group}-")).collect(),
                object["spec"]["leaderWorkerTemplate"]["size"].int(),
            ),
        };
        let is_own = |it: &&Value| it.is_live() && view.serving_owner(it).is_some_and(|it| it.name() == name);
        let workloads: Vec<_> = view.all(WORKLOADS).filter(is_own).collect();
        if size == 0 {
            require!(
                workloads.iter().all(|it| it.reservation().is_none()),
                "{name} has no replicas, and holds quota"
            );
            continue;
        }
        let names: Vec<_> = workloads.iter().map(|it| it.name()).collect();
        require!(names.len() == prefixes.len(), "{name} has {} groups, and {names:?}", prefixes.len());
        for prefix in &prefixes {
            let Some(workload) = workloads.iter().find(|it| it.name().starts_with(prefix)) else {
                return Err(format!("{name} has {names:?}, and none for {prefix}"));
            };
            require!(workload.pod_set()["count"].int() == size, "{} is not for {size} pods", workload.name());
            follows(view, workload, object, prefix)
                .map_err(|fault| format!("{} {fault}", workload.name()))?;
        }
    }
    for workload in view.all(WORKLOADS).filter(|it| it.is_live() && it.is_for_serving_group()) {
        let has_pods = view.members(workload.name()).next().is_some();
        require!(has_pods || view.serving_owner(workload).is_some(), "{} serves nothing", workload.name());
    }
    Ok(())
}

fn follows(view: &View, workload: &Value, object: &Value, prefix: &str) -> Verdict {
    let [queue, class] =
        ["kueue.x-k8s.io/queue-name", "kueue.x-k8s.io/priority-class"].map(|it| object.label(it));
    require!(workload.is("QuotaReserved") || workload["spec"]["queueName"] == queue, "is not in {queue}");
    require!(workload["spec"]["priorityClassRef"]["name"] == class, "is not of class {class}");
    if workload.is("Admitted") && view.has_flavor_of(workload) {
        let gated = pods_for(view, prefix).find(|pod| awaits_admission(pod, workload));
        require!(gated.is_none(), "is admitted, and {} is gated", gated.map_or("", Read::name));
    }
    Ok(())
}
