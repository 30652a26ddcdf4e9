//! These checkers compare a Job with its Workloads and its pods.

use serde_json::Value;

use super::{Step, Verdict, require};
use crate::view::{JOBS, PODS, Read, WORKLOADS};

/// Returns the live Job that a change concerns. Elastic ones have checkers of their own.
fn job<'a>(step: &Step<'a>) -> Option<&'a Value> {
    let job = match step.resource {
        JOBS => Some(step.new).filter(|job| !job.is_null()),
        PODS | WORKLOADS => step.view.job_of(step.new).or_else(|| step.view.job_of(step.old)),
        _ => None,
    };
    job.filter(|job| job.is_live() && !job.is_elastic())
}

pub(super) fn at_most_one_workload(step: &Step) -> Verdict {
    let Some(job) = job(step).filter(|_| step.resource == WORKLOADS) else { return Ok(()) };
    let live: Vec<_> = step.view.owned_by(WORKLOADS, job).filter(|it| it.is_live()).map(Read::name).collect();
    require!(live.len() <= 1, "{} has {live:?}", job.name());
    Ok(())
}

pub(super) fn within_its_admission(step: &Step) -> Verdict {
    let Some(job) = job(step) else { return Ok(()) };
    let is_running = |pod: &&Value| !pod.is_deleting() && !pod.has_ended();
    let pods = step.view.owned_by(PODS, job).filter(is_running).map(|_| 1).sum::<i64>();
    if job.is_suspended() && pods == 0 {
        return Ok(());
    }
    let name = job.name();
    let mut admitted = step.view.owned_by(WORKLOADS, job).filter(|workload| workload.is("Admitted"));
    let Some((workload, reservation)) =
        admitted.find_map(|workload| Some((workload, workload.reservation()?)))
    else {
        return Err(format!("{name} has suspend={} and {pods} pods, but no admission", job.is_suspended()));
    };
    let (granted, pods_at_once) = (workload.assignment()["count"].int(), job.pods_at_once());
    if step.resource == JOBS && step.old.is_suspended() && !job.is_suspended() {
        let flavor = job["spec"]["template"]["spec"].selected_flavor();
        let remaining = job["spec"]["completions"].int() - job["status"]["succeeded"].int();
        require!(
            pods_at_once.min(remaining) <= granted,
            "{name} starts with {pods_at_once} pods, and was granted {granted}"
        );
        require!(
            reservation.pods == 0 || flavor == reservation.flavor,
            "{name} starts on {flavor:?}, and holds {reservation:?}"
        );
    }
    // A user who widens a running Job is ahead of the manager, which can only stop it afterwards.
    let widened = pods_at_once > granted.max(workload.pod_set()["count"].int());
    let added = step.resource == WORKLOADS || step.old.is_null();
    require!(
        widened || !added || pods <= reservation.pods,
        "{name} has {pods} pods, and holds {reservation:?}"
    );
    Ok(())
}
