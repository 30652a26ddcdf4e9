//! Workloads, and what depends on one of them or on its job.

use berth_api::SmolStr;
use berth_api::field::FieldError;
use berth_api::gates::Gate;
use berth_api::resource::Key;
use berth_api::v1beta2::Workload;
use berth_engine::WorkloadId;
use jiff::Timestamp;

use super::Arrival;
use crate::control::Control;
use crate::index::{CrewId, WorkloadEntry};
use crate::scheduling::Standing;
use crate::source::{Source, Target};
use crate::versions::Stamp;

impl Control {
    pub(super) fn set_workload(&mut self, arrival: &Arrival, workload: Workload, fault: Option<&FieldError>) {
        let key = &arrival.target.key;
        let mut entry =
            WorkloadEntry::new(key.clone(), arrival.uid.clone(), workload, &self.sources, &self.settings);
        entry.fault = fault.map(|fault| fault.to_string().into());
        // Names that the index holds already are shared, not kept twice.
        if let Some(job) = entry.job.as_ref().and_then(|target| self.index.jobs.get(target)) {
            entry.controller_uid =
                entry.controller_uid.map(|uid| if uid == job.uid { job.uid.clone() } else { uid });
            entry.job = Some(job.target.clone());
        }
        let mut assignments = entry.status.admission.iter().flat_map(|it| &it.pod_set_assignments);
        if assignments.any(|it| it.topology_assignment.is_some()) {
            self.begin_survey();
        }
        if !self.index.sites.amendments.is_empty() {
            self.index.workloads.id(key).and_then(|id| self.index.sites.amendments.remove(&id));
        }
        let before = self.index.workloads.insert(entry, self.settings.gates.enabled(Gate::ReclaimablePods));
        self.count_transition(key, before.as_deref(), arrival.now);
        self.follow_run(key, before.as_deref(), arrival.now);
        if let Some(before) = before {
            self.touch_around(&before);
        }
        self.touch_related(arrival.target);
    }

    pub(super) fn remove_workload(&mut self, key: &Key, now: Timestamp) {
        let Some((id, before)) =
            self.index.workloads.remove(key, self.settings.gates.enabled(Gate::ReclaimablePods))
        else {
            return;
        };
        // A write by which its parent takes over its admission may still land.
        if let Some((heir, parent)) = self.index.workloads.parent_of(&before)
            && parent.sent.may_land()
            && parent.held().is_none()
            && let Standing::Holding(holding) = self.cluster(now).standing(id, &before)
        {
            self.scheduler.engine.set_holding(heir, holding);
        }
        self.follow_run(key, Some(&before), now);
        self.index.sites.forget(id);
        self.scheduler.engine.stop_making_room(id);
        let affected = self.scheduler.forget(id, &before, &self.index);
        self.touch_reconsidered(affected);
        self.touch_around(&before);
        self.touch(Source::Workload.at(&before.known_as()));
        // A job may be waiting for the name.
        if before.job.is_none() || before.marks.job_gone {
            self.touch_held_up();
        }
    }

    /// A live read for the Workload's job found an object with this UID, or none.
    pub(crate) fn confirm_job(&mut self, workload: &Key, found: Option<&SmolStr>) {
        // A pod or server that is ours is in the index after that read, and then the mark is not looked at.
        let is_gone =
            |it: &WorkloadEntry| it.controller_uid.as_ref() != found || it.details().stands_for_pods();
        if let Some((id, _)) = self.index.workloads.find(workload).filter(|(_, it)| is_gone(it)) {
            self.mark_job_gone(id);
        }
    }

    pub(super) fn mark_orphans(&mut self, controller: &SmolStr) {
        let orphans: Vec<_> = self.index.workloads.controlled_by(controller).map(|(id, _)| id).collect();
        orphans.into_iter().for_each(|id| self.mark_job_gone(id));
    }

    /// An object is being deleted as of this version. If it is a job, it makes no more pods.
    pub(super) fn note_last_pod_version(&mut self, job: &Stamp) {
        for id in self.index.workloads.controlled_by(&job.uid).map(|(id, _)| id).collect::<Vec<_>>() {
            if let Some(workload) = self.index.workloads.get_mut(id) {
                workload.marks.last_pod_version.get_or_insert(job.version);
            }
        }
    }

    pub(super) fn mark_job_gone(&mut self, id: WorkloadId) {
        if let Some(workload) = self.index.workloads.get_mut(id) {
            workload.marks.job_gone = true;
        }
    }

    pub(crate) fn touch_workloads(&mut self, ids: impl IntoIterator<Item = WorkloadId>) {
        let workloads = ids.into_iter().filter_map(|id| self.index.workloads.get(id));
        workloads.for_each(|workload| self.agenda.touch(workload.target()));
    }

    /// A victim's job is not started, so it needs a look too when its preemption is taken back.
    pub(crate) fn touch_reconsidered(&mut self, ids: Vec<WorkloadId>) {
        for &id in &ids {
            let job = self.index.workloads.get(id).and_then(|workload| workload.job.clone());
            job.into_iter().for_each(|job| self.agenda.touch(job));
        }
        self.touch_workloads(ids);
    }

    pub(crate) fn touch_successors(&mut self, slice: &Key) {
        let workloads = &self.index.workloads;
        let found = workloads.find(slice).into_iter();
        let ids: Vec<_> = found.flat_map(|(_, slice)| workloads.successors_of(slice)).collect();
        self.touch_workloads(ids);
    }

    /// A decision about a variant concerns its parent, and a look at that marks the others.
    pub(crate) fn touch_parent(&mut self, id: WorkloadId) {
        if let Some(parent) = self.index.workloads.get(id).and_then(WorkloadEntry::parent_key) {
            self.agenda.touch(Source::Workload.at(parent));
        }
    }

    /// Marks the objects whose plans depend on this job or Workload.
    pub(crate) fn touch_related(&mut self, target: &Target) {
        if !self.is_current() {
            return;
        }
        if target.source == Source::Pod {
            self.touch_crew_of(&target.key);
            self.touch_landlord(&target.key);
        } else if let Some(job) = self.index.jobs.get(target) {
            let own = self.index.workloads.controlled_by(&job.uid).map(|(_, workload)| workload.target());
            own.chain(job.prebuilt().map(|key| Source::Workload.at(&key)))
                .chain(self.index.tended_with(job))
                .for_each(|related| self.agenda.touch(related));
        } else if let Some((_, workload)) =
            self.index.workloads.find(&target.key).filter(|_| target.source == Source::Workload)
        {
            let around = self.around(workload);
            self.mark(around);
        }
    }

    fn touch_around(&mut self, workload: &WorkloadEntry) {
        if self.is_current() {
            let around = self.around(workload);
            self.mark(around);
        }
    }

    fn around(&self, workload: &WorkloadEntry) -> Around {
        let (jobs, workloads) = (&self.index.jobs, &self.index.workloads);
        let mut work: Vec<_> =
            workload.job.iter().chain(jobs.claiming(&workload.key).map(|job| &job.target)).cloned().collect();
        if let Some(uid) = &workload.controller_uid {
            work.extend(jobs.descendants(uid).cloned());
            // Siblings matter to each other only as candidates for one job.
            work.extend(
                workloads
                    .controlled_by(uid)
                    .take_while(|_| workload.job.is_some())
                    .map(|(_, sibling)| sibling.target()),
            );
        }
        work.extend(workload.parent_key().map(|parent| Source::Workload.at(parent)));
        work.extend(workloads.variants_of(workload).map(|(_, variant)| variant.target()));
        work.extend(
            self.index.dispatch_check(workload).into_iter().flat_map(|_| self.index.subjects(workload)),
        );
        work.extend(self.index.pods.suitors(workload).iter().map(CrewId::target));
        work.extend(workload.details().server.iter().map(|(server, _)| server.clone()));
        let cluster_queue = self.index.route(&workload.local_queue, workload.held()).cluster_name.into();
        Around { work, local_queue: workload.local_queue.clone(), cluster_queue }
    }

    fn mark(&mut self, around: Around) {
        around.work.into_iter().for_each(|target| self.agenda.touch(target));
        self.agenda.nudge(Source::LocalQueue.at(&around.local_queue));
        self.nudge_cluster_queue(&around.cluster_queue);
    }
}

/// What depends on one Workload.
struct Around {
    work: Vec<Target>,
    local_queue: Key,
    cluster_queue: SmolStr,
}
