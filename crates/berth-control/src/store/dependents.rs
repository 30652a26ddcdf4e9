//! Whose plans depend on an object, and must be made again when it changes.

use berth_api::SmolStr;
use berth_api::resource::Key;
use berth_engine::WorkloadId;
use berth_jobs::{Children, RunState};

use super::Store;
use super::jobs::JobEntry;
use super::pod_groups::PodGroupId;
use super::workload::WorkloadEntry;
use crate::base::{Effects, Source, Target};

impl Store {
    pub(crate) fn enqueue_dependents(&self, name: &SmolStr, workloads_too: bool, effects: &mut Effects) {
        if !self.is_current() {
            return;
        }

        effects.enqueue(Source::ClusterQueue.named(name));
        self.local_queues_of.get(name).for_each(|key| effects.enqueue(Source::LocalQueue.at(key)));
        if workloads_too {
            let fed = self.local_queues_of.get(name).flat_map(|key| self.workloads.in_local_queue(key));
            fed.chain(self.workloads.holding_in(name))
                .for_each(|(_, workload)| effects.enqueue(workload.target()));
        }
    }

    /// A share is a part of the whole tree's quota.
    pub(crate) fn enqueue_shares(&self, effects: &mut Effects) {
        if self.is_current() && self.settings.fair_sharing.is_some() {
            self.cluster_queues
                .keys()
                .for_each(|name| effects.enqueue_if_idle(Source::ClusterQueue.named(name)));
            self.cohorts.keys().for_each(|name| effects.enqueue_if_idle(Source::Cohort.named(name)));
        }
    }

    pub(crate) fn enqueue_workloads(&self, ids: impl IntoIterator<Item = WorkloadId>, effects: &mut Effects) {
        let workloads = ids.into_iter().filter_map(|id| self.workloads.get(id));
        workloads.for_each(|workload| effects.enqueue(workload.target()));
    }

    /// A victim's job is not started, so it needs a reconcile too when its preemption is taken back.
    pub(crate) fn enqueue_reconsidered(&self, ids: Vec<WorkloadId>, effects: &mut Effects) {
        for &id in &ids {
            let job = self.workloads.get(id).and_then(|workload| workload.job.clone());
            job.into_iter().for_each(|job| effects.enqueue(job));
        }
        self.enqueue_workloads(ids, effects);
    }

    pub(crate) fn enqueue_successors(&self, slice: &Key, effects: &mut Effects) {
        let workloads = &self.workloads;
        let found = workloads.find(slice).into_iter();
        let ids: Vec<_> =
            found.flat_map(|(_, slice)| workloads.successors_of(slice)).map(|(id, _)| id).collect();
        self.enqueue_workloads(ids, effects);
    }

    /// A decision about a variant concerns its parent, whose reconcile enqueues the other variants.
    pub(crate) fn enqueue_parent(&self, id: WorkloadId, effects: &mut Effects) {
        if let Some(parent) = self.workloads.get(id).and_then(WorkloadEntry::parent_key) {
            effects.enqueue(Source::Workload.at(parent));
        }
    }

    /// Enqueues the objects whose plans depend on this job, pod or Workload.
    pub(crate) fn enqueue_related(&self, target: &Target, effects: &mut Effects) {
        if !self.is_current() {
            return;
        }
        if target.source == Source::Pod {
            self.enqueue_group_of(&target.key, effects);
        } else if let Some(job) = self.jobs.get(target) {
            let own = self.workloads.controlled_by(&job.uid).map(|(_, workload)| workload.target());
            own.chain(job.prebuilt().map(|key| Source::Workload.at(&key)))
                .chain(self.parents_and_children(job))
                .for_each(|related| effects.enqueue(related));
        } else if let Some((_, workload)) =
            self.workloads.find(&target.key).filter(|_| target.source == Source::Workload)
        {
            self.enqueue_around(workload, effects);
        }
    }

    /// Enqueues what depends on this version of a Workload: its owners, its relatives and its queues.
    pub(crate) fn enqueue_around(&self, workload: &WorkloadEntry, effects: &mut Effects) {
        if !self.is_current() {
            return;
        }
        let (jobs, workloads) = (&self.jobs, &self.workloads);
        let mut work: Vec<_> =
            workload.job.iter().chain(jobs.claiming(&workload.key).map(|job| &job.target)).cloned().collect();
        if let Some(uid) = &workload.controller_uid {
            work.extend(jobs.descendants(uid).cloned());
            // Siblings matter to each other only as candidates for one job.
            let siblings = workloads.controlled_by(uid).take_while(|_| workload.job.is_some());
            work.extend(siblings.map(|(_, sibling)| sibling.target()));
        }
        if workload.is_ownerless() {
            let earlier = workload.details().replaces.as_ref().and_then(|key| workloads.find(key));
            let rivals = earlier.into_iter().flat_map(|(_, it)| workloads.successors_of(it));
            work.extend(
                workloads.successors_of(workload).chain(earlier).chain(rivals).map(|(_, it)| it.target()),
            );
        }
        work.extend(workload.parent_key().map(|parent| Source::Workload.at(parent)));
        work.extend(workloads.variants_of(workload).map(|(_, variant)| variant.target()));
        work.extend(self.dispatch_check(workload).into_iter().flat_map(|_| self.objects_to_copy(workload)));
        work.extend(self.pods.candidate_groups(workload).iter().map(PodGroupId::target));
        work.extend(workload.details().serving.iter().map(|(serving, _)| serving.clone()));
        work.into_iter().for_each(|target| effects.enqueue(target));
        effects.enqueue_if_idle(Source::LocalQueue.at(&workload.local_queue));
        effects.enqueue_queue_status(self.route(&workload.local_queue, workload.held()).cluster_name);
    }

    /// Returns the queued job with this UID, if its operator leaves some work on its children to Berth.
    pub(crate) fn queued_parent(&self, uid: &SmolStr) -> Option<&JobEntry> {
        let mut jobs = self.workloads.controlled_by(uid).filter_map(|(_, it)| it.job.as_ref());
        let job = jobs.find_map(|target| self.jobs.get(target).filter(|job| job.uid == *uid))?;
        (job.job.kind.children() != Children::Follow && !job.job.deleting).then_some(job)
    }

    /// Returns the children whose plans depend on this job, and the ancestors whose start does.
    pub(crate) fn parents_and_children(&self, job: &JobEntry) -> impl Iterator<Item = Target> {
        let affects_children = match job.job.kind.children() {
            Children::Follow => false,
            Children::KeepAdmission => job.job.state != RunState::Running,
            Children::IgnoreSuspension | Children::OutliveOwner => true,
        };
        let children = affects_children.then(|| self.jobs.descendants(&job.uid)).into_iter().flatten();
        let ancestors = job.owners.iter().filter_map(|owner| self.queued_parent(owner.uid()));
        let waiting = ancestors.filter(|it| it.job.state == RunState::Suspended).map(|it| &it.target);
        children.chain(waiting).cloned()
    }
}
