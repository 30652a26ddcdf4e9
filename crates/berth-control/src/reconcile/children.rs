//! What Berth does for the children of a job, where their operator does not.

use berth_api::SmolStr;
use berth_jobs::{Children, Edit, RunState};

use super::{Action, Cluster, Write};
use crate::agenda::Lane;
use crate::events::Event;
use crate::index::{Index, JobEntry, WorkloadEntry};
use crate::lifecycle::{Phase, may_start};
use crate::source::Target;

impl Index {
    /// The queued job with this UID, if its children need tending.
    fn tending_job(&self, uid: &SmolStr) -> Option<&JobEntry> {
        let mut jobs = self.workloads.controlled_by(uid).filter_map(|(_, it)| it.job.as_ref());
        let job = jobs.find_map(|target| self.jobs.get(target).filter(|job| job.uid == *uid))?;
        (job.job.kind.children() != Children::Follow && !job.job.deleting).then_some(job)
    }

    /// The children whose tending depends on this job, and the ancestors whose start does.
    pub(crate) fn tended_with<'a>(&'a self, job: &'a JobEntry) -> impl Iterator<Item = Target> {
        let may_tend = match job.job.kind.children() {
            Children::Follow => false,
            Children::KeepAdmission => job.job.state != RunState::Running,
            Children::IgnoreSuspension | Children::OutliveOwner => true,
        };
        let children = may_tend.then(|| self.jobs.descendants(&job.uid)).into_iter().flatten();
        let ancestors = job.owners.iter().filter_map(|owner| self.tending_job(owner.uid()));
        let waiting = ancestors.filter(|it| it.job.state == RunState::Suspended).map(|it| &it.target);
        children.chain(waiting).cloned()
    }
}

impl Cluster<'_> {
    pub(super) fn tend_child(&self, child: &JobEntry, ancestor: &SmolStr) -> Option<Write> {
        let owner = self.index.tending_job(ancestor).filter(|owner| !owner.sent.may_land())?;
        let (_, workload) = self.current_workload(owner).or_else(|| self.workloads_of(owner).next())?;
        let write = |action| Write::new(Lane::Decide, child.target.clone(), action);
        let is_cluster = child.job.kind.resource.kind == "RayCluster";
        let (owner_runs, runs) = (owner.job.state == RunState::Running, child.job.state == RunState::Running);
        let is_cut_short =
            owner.job.progress.outcome.is_some() && Phase::of(&workload.status) == Phase::Evicted;
        match owner.job.kind.children() {
            Children::KeepAdmission if !owner_runs && !owner.job.progress.active => {
                shedding(child, workload).map(|edit| write(Action::EditJob(edit)))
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

    /// Whether a start would be added to what a child still has of an earlier one.
    pub(super) fn waits_for_children(&self, owner: &JobEntry, workload: &WorkloadEntry) -> bool {
        let children = || self.index.jobs.descendants(&owner.uid).filter_map(|it| self.index.jobs.get(it));
        let is_tended = |child: &JobEntry| self.role(child) == super::Role::Child(owner.uid.clone());
        owner.job.kind.children() == Children::KeepAdmission
            && children().any(|child| shedding(child, workload).is_some() && is_tended(child))
    }
}

pub(super) fn suspend(child: &JobEntry) -> Write {
    Write::new(Lane::Decide, child.target.clone(), Action::EditJob(child.job.suspend()))
        .with(&child.target, Event::normal("Suspended", "Kueue managed child job suspended"))
}

fn shedding(child: &JobEntry, workload: &WorkloadEntry) -> Option<Edit> {
    let job = &child.job;
    let will_resume = job.kind.resource.kind == "Job" && !job.deleting && job.progress.outcome.is_none();
    let original = |name: &str| {
        let index = workload.shapes.iter().position(|shape| shape.name == name)?;
        Some(&workload.pod_sets.get(index)?.directives)
    };
    will_resume.then(|| job.clear_admission(original))?
}
