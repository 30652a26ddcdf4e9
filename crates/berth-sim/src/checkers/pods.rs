//! These checkers cover pods behind scheduling gates: queued pods, and those of elastic Jobs.

use serde_json::Value;

use super::{Rest, Step, Verdict, require};
use crate::placement::Placed;
use crate::view::{JOBS, PODS, Read, View, WORKLOADS};

fn count<'a>(pods: impl Iterator<Item = &'a Value>) -> i64 {
    pods.map(|_| 1).sum()
}

/// A pod on a node uses it until it has ended, even while it is being deleted.
pub(crate) fn runs(pod: &&Value) -> bool {
    let never_ran = pod.is_gated() || (pod.is_deleting() && pod["spec"]["nodeName"].is_null());
    !never_ran && !pod.has_ended()
}

/// The topology gate of a pod that has an assignment has a checker of its own.
pub(super) fn awaits_admission(pod: &Value, workload: &Value) -> bool {
    pod.is_gated() && (!pod.has_only_topology_gate() || workload.places().is_empty())
}

/// Returns the pods that share this one's Workload, and that Workload.
fn group_of<'a>(view: &'a View, pod: &'a Value) -> (Vec<&'a Value>, Option<&'a Value>) {
    match pod.group() {
        Some(group) => (view.members(group).collect(), view.get(WORKLOADS, group)),
        None => (vec![pod], view.owned_by(WORKLOADS, pod).next()),
    }
}

pub(super) fn queued_pods_run_within_their_admission(step: &Step) -> Verdict {
    let concerned =
        |pod: &&Value| pod.is_queued_pod() && (step.resource == WORKLOADS || pod.name() == step.new.name());
    for pod in step.view.all(PODS).filter(concerned).filter(runs) {
        let (pods, workload) = group_of(step.view, pod);
        let reservation = workload.filter(|workload| workload.is("Admitted")).and_then(Read::reservation);
        let (running, name) = (count(pods.into_iter().filter(runs)), pod.name());
        require!(
            reservation.is_some_and(|it| running <= it.pods),
            "{name} is one of {running} that run on {reservation:?}"
        );
        let flavor = pod["spec"].selected_flavor();
        require!(
            reservation.is_some_and(|it| it.flavor == flavor),
            "{name} runs on {flavor:?}, and holds {reservation:?}"
        );
    }
    Ok(())
}

pub(super) fn an_elastic_job_runs_within_one_slice(step: &Step) -> Verdict {
    for job in step.view.all(JOBS).filter(|job| job.is_elastic() && job.is_live()) {
        let own = step.view.holders().filter(|(slice, _)| slice.owner()["uid"] == job["metadata"]["uid"]);
        let (reservations, name): (Vec<_>, _) =
            (own.map(|(_, reservation)| reservation).collect(), job.name());
        require!(reservations.len() <= 1, "{name} is charged twice: {reservations:?}");
        require!(
            job.is_suspended() || reservations.len() == 1,
            "{name} is not suspended, and holds no quota"
        );
        // As for any Job, the quota of an evicted one goes when its controller reports no active pods.
        let pods = step.view.owned_by(PODS, job).filter(|pod| runs(pod) && !pod.is_deleting());
        let (running, granted) = (count(pods), reservations.first().map_or(0, |it| it.pods));
        require!(running <= granted, "{name} has {running} ungated pods, and holds {reservations:?}");
    }
    Ok(())
}

pub(super) fn no_pod_is_forgotten(Rest { view, .. }: &Rest) -> Verdict {
    for pod in view.all(PODS).filter(|pod| pod.is_queued_pod() && !pod.is_in_serving_group()) {
        let ((pods, workload), name) = (group_of(view, pod), pod.name());
        let present = count(pods.iter().copied().filter(|pod| !pod.needs_replacement()));
        let is_guarded = pod["metadata"]["finalizers"].items().len() > 0;
        let Some(workload) = workload.filter(|workload| workload.is_live()) else {
            let succeeded = count(pods.iter().copied().filter(|pod| pod["status"]["phase"] == "Succeeded"));
            let is_complete = workload.is_none() && (succeeded + 1..=present).contains(&pod.group_size());
            let comes_late = pod.is_gated() && pod.group().is_some();
            require!(pod.has_ended() || !is_complete, "{name} has no Workload");
            require!(
                !is_guarded || (!pod.needs_replacement() && (workload.is_none() || comes_late)),
                "{name} keeps its finalizer"
            );
            continue;
        };
        let size = workload.pod_set()["count"].int();
        require!(present <= size, "{name} is one of {present} pods for {size} places");
        require!(
            present < size || !pod.needs_replacement() || !is_guarded,
            "{name} is replaced, and keeps its finalizer"
        );
        require!(present == size || pod.group().is_some(), "{name} is spent, and its Workload lives on");
        let may_wait = pod.needs_replacement() || !workload.is("Admitted") || !view.has_flavor_of(workload);
        require!(may_wait || !awaits_admission(pod, workload), "{name} is admitted, and gated");
    }
    for workload in view.all(WORKLOADS).filter(|workload| workload.is_live() && workload.stands_for_pods()) {
        let owns = |owner: &Value| view.get(PODS, owner["name"].text()).is_some();
        require!(
            workload["metadata"]["ownerReferences"].items().any(owns),
            "{} has no pods",
            workload.name()
        );
    }
    Ok(())
}

pub(super) fn each_elastic_job_has_its_slices(Rest { view, .. }: &Rest) -> Verdict {
    for job in view.all(JOBS).filter(|job| job.is_elastic() && job.is_live()) {
        let live: Vec<_> = view.owned_by(WORKLOADS, job).filter(|slice| slice.is_live()).collect();
        let (name, holder) = (job.name(), live.iter().find_map(|slice| Some((slice, slice.reservation()?))));
        let remaining = job["spec"]["completions"].int() - job["status"]["succeeded"].int();
        let needed = job.pods_at_once().min(remaining);
        let waiting: Vec<_> =
            live.iter().filter(|it| it.reservation().is_none()).map(|it| it.needed_pods()).collect();
        let Some((slice, reservation)) = holder else {
            require!(waiting == [needed], "{name} needs {needed} pods, and waits for {waiting:?}");
            continue;
        };
        let expected = Vec::from_iter((needed > reservation.pods).then_some(needed));
        require!(
            waiting == expected && reservation.pods <= needed,
            "{name} needs {needed}, has {reservation:?}, asks {waiting:?}"
        );
        let running = view.owned_by(PODS, job).filter(|pod| runs(pod) || pod.has_only_topology_gate());
        let gated = view.owned_by(PODS, job).any(|pod| awaits_admission(pod, slice));
        require!(
            !gated || count(running) == reservation.pods || !view.has_flavor_of(slice),
            "{name} has room, and gated pods"
        );
    }
    Ok(())
}
