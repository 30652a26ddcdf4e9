//! These checkers list the states in which objects may come to rest.

use std::collections::BTreeSet;

use serde_json::Value;

use super::admissible::{is_active, pending};
use super::admission_checks::wanted;
use super::live_pods::has_pods;
use super::provisioning::awaits_an_inactive_check;
use super::{Checker, Rest, Verdict, Violation, require, room};
use crate::placement::Placed;
use crate::view::{
    CHECKS, CLUSTER_QUEUES, FLAVORS, JOBS, LOCAL_QUEUES, POD_TEMPLATES, PODS, PROVISIONING_REQUESTS, Read,
    TOPOLOGIES, View, WORKLOADS,
};

pub(super) fn each_job_has_its_workload(Rest { view, setup, .. }: &Rest) -> Verdict {
    for job in view.all(JOBS).filter(|job| !(job.is_elastic() && job.is_live())) {
        let (name, labels) = (job.name(), &job["metadata"]["labels"]);
        let live: Vec<_> = view.owned_by(WORKLOADS, job).filter(|workload| workload.is_live()).collect();
        require!(live.len() == usize::from(job.is_live()), "{name} has {} live Workloads", live.len());
        // An object has one write at a time, so a status that can never be stored holds up its spec.
        let is_stuck = |it: &Value| {
            setup.is_unwritable(it) && setup.unwritable.is_some_and(|it| it.refuses_every_status)
        };
        for workload in live.into_iter().filter(|it| !is_stuck(it)) {
            let count = workload
                .reservation()
                .filter(|_| !job.is_suspended() && !workload.pod_set()["minCount"].is_null());
            let count = count.map_or(workload.pod_set(), |_| workload.assignment())["count"].int();
            require!(
                count == job.pods_at_once(),
                "{name} has {} pods, and its Workload {count}",
                job.pods_at_once()
            );
            let (queue, class) =
                (&labels["kueue.x-k8s.io/queue-name"], &labels["kueue.x-k8s.io/priority-class"]);
            require!(
                workload.is("QuotaReserved") || workload["spec"]["queueName"] == *queue,
                "{name} is not in {queue}"
            );
            require!(
                workload["spec"]["priorityClassRef"]["name"] == *class,
                "{name} is not of class {class}"
            );
        }
    }
    let orphan = view.all(WORKLOADS).find(|workload| {
        let is_kept_by_pods = workload.reservation().is_some() && has_pods(view, workload);
        workload.is_live()
            && !(workload.stands_for_pods() || workload.is_variant() || workload.is_for_serving_group())
            && view.job_of(workload).is_none()
            && !is_kept_by_pods
    });
    orphan.map_or(Ok(()), |orphan| Err(format!("{} has no job", orphan.name())))
}

pub(super) fn no_step_is_half_done(rest: &Rest) -> Verdict {
    for workload in rest.view.all(WORKLOADS).filter(|workload| workload.is_live()) {
        // A Workload of pods has no job, so nothing about one can be wrong.
        let job = rest.view.job_of(workload).unwrap_or(&Value::Null);
        let is_outgrown = rest.view.inheritance(workload).is_some();
        let verdict = match workload.is("QuotaReserved") {
            true => runs(rest, workload, job),
            false => waits(workload, if is_outgrown { &Value::Null } else { job }),
        };
        verdict.map_err(|fault| format!("{} {fault}", workload.name()))?;
    }
    let is_kept = |workload: &Value| rest.setup.has_retention && workload.is("Finished");
    rest.view
        .all(WORKLOADS)
        .find(|it| is_kept(it))
        .map_or(Ok(()), |it| Err(format!("{} outlives its retention", it.name())))
}

/// The controllers of the checks have answered by now, and every timer has run out.
fn runs(Rest { view, setup, .. }: &Rest, workload: &Value, job: &Value) -> Verdict {
    require!(
        workload["spec"]["active"] == true && !workload.is("DeactivationTarget"),
        "is inactive, and holds quota"
    );
    require!(!workload.is("Evicted"), "is evicted, and holds quota");
    let is_admitted = workload.is("Admitted");
    require!(
        is_admitted || awaits_an_inactive_check(view, workload) || awaits_nodes(view, workload),
        "holds quota, and is not admitted"
    );
    let queue = view.get(CLUSTER_QUEUES, workload["status"]["admission"]["clusterQueue"].text());
    let queues = [queue, view.get(LOCAL_QUEUES, workload["spec"]["queueName"].text())];
    require!(
        queues.iter().flatten().all(|it| it["spec"]["stopPolicy"] != "HoldAndDrain"),
        "runs in a drained queue"
    );
    let checks: BTreeSet<_> = workload.checks().map(|check| check["name"].text()).collect();
    require!(
        queue.is_none_or(|queue| BTreeSet::from_iter(wanted(queue, workload)) == checks),
        "has the checks {checks:?}"
    );
    if !is_admitted || workload.is_variant() {
        return Ok(());
    }
    require!(workload["spec"]["maximumExecutionTimeSeconds"].is_null(), "runs past its time");
    require!(!setup.waits_for_pods || workload.is("PodsReady"), "is past its PodsReady timeout");
    require!(!job.is_suspended() || !view.has_flavor_of(workload), "is admitted, and its job is suspended");
    Ok(())
}

/// Returns whether the Workload is still to be placed, and the nodes have no room for it.
fn awaits_nodes(view: &View, workload: &Value) -> bool {
    let holders: Vec<_> = view.holders().map(|(holder, _)| holder).collect();
    let pods = workload.assignment()["count"].int();
    let can_be_placed = |flavor| {
        view.topology_name(flavor).is_some_and(|name| view.get(TOPOLOGIES, name).is_some())
            && room::has_room(view, workload, flavor, pods, &holders)
    };
    workload.awaits_placement() && workload.reservation().is_some_and(|it| !can_be_placed(it.flavor))
}

fn waits(workload: &Value, job: &Value) -> Verdict {
    require!(!workload.is("Admitted") && workload["status"]["admission"].is_null(), "keeps its admission");
    require!(!workload.is("DeactivationTarget"), "is still to be deactivated");
    require!(workload.checks().all(|check| check["state"] == "Pending"), "keeps the answer of a check");
    let (template, annotations) = (&job["spec"]["template"], &job["metadata"]["annotations"]);
    require!(annotations["kueue.x-k8s.io/stopping"].is_null(), "has a job that is still stopping");
    let flavors = [template, &workload.pod_set()["template"]].map(|it| it["spec"].selected_flavor());
    require!(flavors == ["", ""], "has a job that is still bound to a flavor");
    Ok(())
}

pub(super) fn only_what_is_used_is_kept(Rest { view, .. }: &Rest) -> Verdict {
    let deleting = |resource| view.all(resource).filter(|object| object.is_deleting()).map(Read::name);
    for name in deleting(CLUSTER_QUEUES) {
        require!(
            view.holders().any(|(_, reservation)| reservation.queue == name),
            "the idle queue {name} stays"
        );
    }
    for name in deleting(FLAVORS) {
        let is_used = view.all(CLUSTER_QUEUES).any(|queue| queue.quotas().any(|(flavor, _)| flavor == name));
        require!(is_used, "the unused flavor {name} stays");
    }
    for name in deleting(TOPOLOGIES) {
        let is_used = view.all(FLAVORS).any(|flavor| flavor["spec"]["topologyName"] == name);
        require!(is_used, "the unused Topology {name} stays");
    }
    for name in deleting(CHECKS) {
        let is_used =
            view.all(CLUSTER_QUEUES).any(|queue| queue.check_rules().any(|rule| rule["name"] == name));
        require!(is_used, "the unused check {name} stays");
    }
    for object in view.all(WORKLOADS).chain(view.all(JOBS)) {
        let is_guarded = object["metadata"]["finalizers"].items().len() > 0;
        require!(object.is_live() || !is_guarded, "{} has ended, and keeps a finalizer", object.name());
    }
    Ok(())
}

pub(super) fn counts_agree(Rest { view, .. }: &Rest) -> Verdict {
    for queue in view.all(CLUSTER_QUEUES) {
        let (name, status) = (queue.name(), &queue["status"]);
        require!(queue.is("Active") == is_active(view, queue), "{name} has {}", status["conditions"]);
        let holders = || view.holders().filter(|(_, reservation)| reservation.queue == name);
        let reserving: Vec<_> = holders().map(|(_, reservation)| reservation).collect();
        let admitted: Vec<_> =
            holders().filter(|(it, _)| it.is("Admitted")).map(|(_, reservation)| reservation).collect();
        let counts = [
            ("pending", pending(view, queue).len()),
            ("reserving", reserving.len()),
            ("admitted", admitted.len()),
        ];
        for (state, count) in counts {
            let stated = status[format!("{state}Workloads")].int();
            require!(usize::try_from(stated) == Ok(count), "{name} states {stated} {state}, and has {count}");
        }
        for (field, reservations) in [("flavorsReservation", &reserving), ("flavorsUsage", &admitted)] {
            for flavor in status[field].items() {
                for usage in flavor["resources"].items() {
                    let reservations = reservations.iter().filter(|it| flavor["name"] == it.flavor);
                    let used: i64 = reservations.map(|it| it.amount(usage["name"].text())).sum();
                    require!(usage["total"].int() == used, "{name} states {flavor}, and uses {used}");
                }
            }
        }
    }
    Ok(())
}

/// The teardown waits for this once it has deleted every object.
pub(crate) fn nothing_is_left(view: &View) -> Result<(), Violation> {
    let resources = [
        JOBS,
        PODS,
        WORKLOADS,
        CLUSTER_QUEUES,
        FLAVORS,
        TOPOLOGIES,
        CHECKS,
        PROVISIONING_REQUESTS,
        POD_TEMPLATES,
    ];
    resources.into_iter().flat_map(|resource| view.all(resource)).next().map_or(Ok(()), |object| {
        let message =
            format!("{} {} stays after everything was deleted", object["kind"].text(), object.name());
        Err(Violation { checker: Checker::Finalizers, message })
    })
}
