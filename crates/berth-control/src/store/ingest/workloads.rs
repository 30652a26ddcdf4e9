//! Workloads, and what depends on one of them or on its job.

use berth_api::SmolStr;
use berth_api::field::FieldError;
use berth_api::resource::Key;
use berth_api::v1beta2::{Workload, WorkloadStatus};
use berth_engine::WorkloadId;

use crate::base::{ObjectVersion, RawObject};
use crate::store::Store;
use crate::store::workload::WorkloadEntry;

impl Store {
    /// Returns the version that it replaces.
    pub(crate) fn set_workload(
        &mut self,
        raw: &RawObject,
        workload: Workload,
        fault: Option<&FieldError>,
    ) -> Option<Box<WorkloadEntry>> {
        let key = &raw.target.key;
        let mut entry =
            WorkloadEntry::new(key.clone(), raw.uid.clone(), workload, &self.sources, &self.settings);
        entry.fault = fault.map(|fault| fault.to_string().into());
        // Names that the store holds already are shared, not kept twice.
        if let Some(job) = entry.job.as_ref().and_then(|target| self.jobs.get(target)) {
            entry.controller_uid =
                entry.controller_uid.map(|uid| if uid == job.uid { job.uid.clone() } else { uid });
            entry.job = Some(job.target.clone());
        }
        let mut assignments = entry.status.admission.iter().flat_map(|it| &it.pod_set_assignments);
        if assignments.any(|it| it.topology_assignment.is_some()) {
            self.begin_node_sync();
        }
        self.workloads.insert(entry, self.reclaims_pods())
    }

    pub(crate) fn take_workload(&mut self, key: &Key) -> Option<(WorkloadId, Box<WorkloadEntry>)> {
        self.workloads.remove(key, self.reclaims_pods())
    }

    /// Stores a Workload that has no JSON, as a replay does. A trace may tie it to a flavor, whatever the gates.
    pub(crate) fn insert_workload(&mut self, workload: Workload) -> Option<WorkloadId> {
        let key = Key::new(&workload.metadata.namespace, &workload.metadata.name);
        let flavor = workload.metadata.annotations.get(berth_api::keys::WORKLOAD_ALLOWED_FLAVORS).cloned();
        let mut entry = WorkloadEntry::new(
            key.clone(),
            workload.metadata.uid.clone(),
            workload,
            &self.sources,
            &self.settings,
        );
        flavor.into_iter().for_each(|flavor| entry.allow_only(flavor));
        self.workloads.insert(entry, self.reclaims_pods());
        self.workloads.id(&key)
    }

    /// Gives a Workload another status, as a replay does.
    pub(crate) fn set_status(&mut self, id: WorkloadId, status: WorkloadStatus) {
        self.workloads.restate(id, status, self.reclaims_pods());
    }

    /// The Workload has the value of its priority class.
    pub(crate) fn end_repricing(&mut self, id: WorkloadId) {
        if let Some(workload) = self.workloads.get_mut(id) {
            workload.marks.repriced = false;
        }
    }

    /// A live read for the Workload's job found an object with this UID, or none.
    pub(crate) fn confirm_job(&mut self, workload: &Key, found: Option<&SmolStr>) {
        // A pod or serving workload that is ours is in the store after that read, and then the mark is ignored.
        let is_gone =
            |it: &WorkloadEntry| it.controller_uid.as_ref() != found || it.details().stands_for_pods();
        if let Some((id, _)) = self.workloads.find(workload).filter(|(_, it)| is_gone(it)) {
            self.mark_job_gone(id);
        }
    }

    pub(super) fn mark_orphans(&mut self, controller: &SmolStr) {
        let orphans: Vec<_> = self.workloads.controlled_by(controller).map(|(id, _)| id).collect();
        orphans.into_iter().for_each(|id| self.mark_job_gone(id));
    }

    /// An object is being deleted as of this version. If it is a job, it makes no more pods.
    pub(crate) fn note_last_pod_version(&mut self, job: &ObjectVersion) {
        for id in self.workloads.controlled_by(&job.uid).map(|(id, _)| id).collect::<Vec<_>>() {
            if let Some(workload) = self.workloads.get_mut(id) {
                workload.marks.last_pod_version.get_or_insert(job.version);
            }
        }
    }

    pub(super) fn mark_job_gone(&mut self, id: WorkloadId) {
        if let Some(workload) = self.workloads.get_mut(id) {
            workload.marks.job_gone = true;
        }
    }
}
