//! Which jobs are ours, and which Workload stands for each.

use berth_api::SmolStr;
use berth_api::resource::Resource;
use berth_engine::WorkloadId;
use berth_jobs::{Ancestry, PodSetInfo, RunState, ancestry, in_scope};

use super::Cluster;
use super::matching::{describes, templates_before_start};
use super::pods::Troop;
use super::slices::is_past;
use crate::index::{JobEntry, WorkloadEntry};
use crate::source::Target;

#[derive(Debug, PartialEq)]
pub(crate) enum Role {
    /// Its namespace has not been reported yet.
    Unknown,
    NeedsOwner {
        resource: Resource,
        name: SmolStr,
    },
    TooDeep,
    OutOfScope,
    /// It names no queue, and need not.
    Unqueued,
    /// The Workload of the ancestor with this UID covers it.
    Child(SmolStr),
    Queued,
}

/// How a Workload stands to its job.
pub(super) enum Tie<'a> {
    /// It has no job that Berth queues.
    Free,
    /// Its job is not in the index, which may only lag.
    Unconfirmed(Target),
    Orphaned,
    /// Its job is not ours to start or stop, or it is too early to tell.
    Bystander {
        job: &'a JobEntry,
        decided: bool,
    },
    /// A job names it as prebuilt, and has not taken it yet.
    Unadopted(&'a JobEntry),
    Current(&'a JobEntry),
    /// It differs from its job, and is the one to be corrected.
    Outdated(&'a JobEntry),
    Surplus(&'a JobEntry),
    /// The slice that is to replace the current one.
    Next(&'a JobEntry),
    /// Any other slice.
    Stray(&'a JobEntry),
    Pods(Troop<'a>),
}

impl<'a> Tie<'a> {
    pub(super) fn job(&self) -> Option<&'a JobEntry> {
        match *self {
            Self::Bystander { job, .. }
            | Self::Current(job)
            | Self::Outdated(job)
            | Self::Surplus(job)
            | Self::Next(job)
            | Self::Stray(job) => Some(job),
            Self::Free | Self::Unconfirmed(_) | Self::Orphaned | Self::Unadopted(_) | Self::Pods(_) => None,
        }
    }
}

impl<'a> Cluster<'a> {
    pub(crate) fn role(&self, entry: &JobEntry) -> Role {
        let Some(labels) = self.index.namespaces.get(entry.target.key.namespace()) else {
            return Role::Unknown;
        };
        if entry.job.ignored || !in_scope(self.settings, labels) {
            return Role::OutOfScope;
        }
        match ancestry(entry.job.controller.as_deref(), &entry.owners, self.kinds) {
            Ancestry::Needs { resource, name } => Role::NeedsOwner { resource, name },
            Ancestry::TooDeep => Role::TooDeep,
            Ancestry::ManagedBy(uid) => Role::Child(uid),
            Ancestry::TopLevel
                if entry.job.queue.is_empty() && !self.settings.manage_jobs_without_queue_name =>
            {
                Role::Unqueued
            }
            Ancestry::TopLevel => Role::Queued,
        }
    }

    pub(super) fn tie(&self, id: WorkloadId, workload: &'a WorkloadEntry) -> Tie<'a> {
        let Some(target) = &workload.job else {
            return self.tie_to_pods(id, workload).unwrap_or_else(|| self.tie_without_job(workload));
        };
        let job = match self
            .index
            .jobs
            .get(target)
            .filter(|job| Some(&job.uid) == workload.controller_uid.as_ref())
        {
            Some(job) if job.job.deleting => return Tie::Orphaned,
            Some(job) => job,
            None if workload.marks.job_gone => return Tie::Orphaned,
            None if self.live => return Tie::Unconfirmed(target.clone()),
            None => return Tie::Free,
        };
        match self.role(job) {
            Role::Unknown | Role::NeedsOwner { .. } => Tie::Bystander { job, decided: false },
            Role::TooDeep | Role::OutOfScope | Role::Child(_) => Tie::Bystander { job, decided: true },
            // It has left its queue. Nothing would ever start it, or give back what its Workload holds.
            Role::Unqueued => Tie::Surplus(job),
            Role::Queued if job.is_elastic() && is_past(workload) => Tie::Stray(job),
            Role::Queued => match self.current_workload(job) {
                Some((current, _)) if current == id => Tie::Current(job),
                Some(_) if job.is_elastic() => self.tie_to_chain(id, job),
                None if self.workload_to_correct(job) == Some(id) => Tie::Outdated(job),
                _ => Tie::Surplus(job),
            },
        }
    }

    fn tie_without_job(&self, workload: &WorkloadEntry) -> Tie<'a> {
        // The next slice of a copy comes before its job names it.
        let earlier = workload.details().replaces.as_ref().and_then(|key| self.index.workloads.find(key));
        let heir =
            earlier.and_then(|(_, it)| self.index.jobs.get(it.job.as_ref()?)).filter(|job| job.job.is_copy);
        let mut claimants =
            self.index.jobs.claiming(&workload.key).chain(heir).filter(|job| !job.job.deleting);
        let abandoned = workload.deleting || workload.is_orphan;
        // The pods of its last job still use its quota.
        let is_free = workload.controller_uid.is_none()
            && !workload.deleting
            && !(workload.is_orphan && self.has_live_pods(workload));
        match claimants.find(|job| self.role(job) == Role::Queued) {
            Some(job) if is_free => Tie::Unadopted(job),
            _ if abandoned && !workload.has_owners && self.live => Tie::Orphaned,
            _ => Tie::Free,
        }
    }

    pub(super) fn workloads_of(
        &self,
        job: &'a JobEntry,
    ) -> impl Iterator<Item = (WorkloadId, &'a WorkloadEntry)> + use<'a> {
        self.index.workloads.controlled_by(&job.uid).filter(|(_, workload)| {
            workload.job.as_ref() == Some(&job.target) && !(job.is_elastic() && is_past(workload))
        })
    }

    fn candidates(
        &self,
        job: &'a JobEntry,
    ) -> impl Iterator<Item = (WorkloadId, &'a WorkloadEntry)> + use<'a> {
        let prebuilt = job.prebuilt();
        self.workloads_of(job)
            .filter(move |(_, workload)| prebuilt.as_ref().is_none_or(|key| *key == workload.key))
    }

    /// The Workload that describes the job as it is.
    pub(crate) fn current_workload(&self, job: &'a JobEntry) -> Option<(WorkloadId, &'a WorkloadEntry)> {
        if job.is_elastic() {
            return self.current_slice(job);
        }
        let matching = self.candidates(job).filter(|(_, workload)| describes(workload, job));
        matching.min_by_key(|(_, workload)| (workload.deleting, workload.held().is_none(), &workload.key))
    }

    fn workload_to_correct(&self, job: &'a JobEntry) -> Option<WorkloadId> {
        let editable = |workload: &WorkloadEntry| {
            job.job.state == RunState::Suspended
                && workload.status.admission.is_none()
                && !workload.is_finished()
                && !workload.deleting
        };
        let candidates =
            self.candidates(job).filter(|(_, workload)| job.prebuilt().is_some() || editable(workload));
        candidates.min_by_key(|(_, workload)| &workload.key).map(|(id, _)| id)
    }

    /// What its templates go back to when it stops.
    pub(super) fn original_templates(&self, job: &'a JobEntry) -> Option<Vec<PodSetInfo>> {
        let (_, workload) = self.current_workload(job).or_else(|| {
            let mut own = self.workloads_of(job);
            own.next().filter(|_| own.next().is_none())
        })?;
        Some(templates_before_start(workload, &job.job))
    }
}
