//! What Berth does for the children of a job, where their operator does not.

use berth_api::SmolStr;
use berth_jobs::{Children, Edit, RunState};

use super::{Role, current_workload, role_of, workloads_of};
use crate::base::{Action, Event, Lane, Write};
use crate::store::{JobEntry, Phase, Store, WorkloadEntry, may_start};

pub(super) fn plan_child(store: &Store, child: &JobEntry, ancestor: &SmolStr) -> Option<Write> {
    let owner = store.queued_parent(ancestor).filter(|owner| !owner.sent.may_land())?;
    let (_, workload) = current_workload(store, owner).or_else(|| workloads_of(store, owner).next())?;
    let write = |action| Write::new(Lane::Decide, child.target.clone(), action);
    let is_cluster = child.job.kind.resource.kind == "RayCluster";
    let (owner_runs, runs) = (owner.job.state == RunState::Running, child.job.state == RunState::Running);
    let is_cut_short = owner.job.progress.outcome.is_some() && Phase::of(&workload.status) == Phase::Evicted;
    match owner.job.kind.children() {
        Children::KeepAdmission if !owner_runs && !owner.job.progress.active => {
            admission_removal(child, workload).map(|edit| write(Action::EditJob(edit)))
        }
        Children::IgnoreSuspension if is_cluster && owner_runs && !runs && may_start(workload) => {
            let note = "Deleted the suspended RayCluster, so that it is created anew with its admission";
            Some(write(Action::Delete).with(&owner.target, Event::normal("Deleted", note)))
        }
        Children::IgnoreSuspension if is_cluster && runs && !owner_runs => Some(suspend(child)),
        Children::OutliveOwner if is_cluster && runs && is_cut_short => Some(suspend(child)),
        _ => None,
    }
}

/// Returns whether a start would be added to what a child still has of an earlier one.
pub(super) fn waits_for_children(store: &Store, owner: &JobEntry, workload: &WorkloadEntry) -> bool {
    let children = || store.jobs().descendants(&owner.uid).filter_map(|it| store.jobs().get(it));
    let is_child = |child: &JobEntry| role_of(store, child) == Role::Child(owner.uid.clone());
    owner.job.kind.children() == Children::KeepAdmission
        && children().any(|child| admission_removal(child, workload).is_some() && is_child(child))
}

pub(super) fn suspend(child: &JobEntry) -> Write {
    Write::new(Lane::Decide, child.target.clone(), Action::EditJob(child.job.suspend()))
        .with(&child.target, Event::normal("Suspended", "Kueue managed child job suspended"))
}

fn admission_removal(child: &JobEntry, workload: &WorkloadEntry) -> Option<Edit> {
    let job = &child.job;
    let will_resume = job.kind.resource.kind == "Job" && !job.deleting && job.progress.outcome.is_none();
    let original = |name: &str| {
        let index = workload.shapes.iter().position(|shape| shape.name == name)?;
        Some(&workload.pod_sets.get(index)?.info)
    };
    will_resume.then(|| job.clear_admission(original))?
}
