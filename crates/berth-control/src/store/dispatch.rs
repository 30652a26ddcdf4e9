//! Which Workloads run on a worker cluster, and what a worker needs to run them.

use berth_api::keys::MULTIKUEUE_CONTROLLER;
use berth_api::v1beta2::{AdmissionCheck, AdmissionCheckState};

use super::Store;
use super::pod_groups::PodGroupId;
use super::queues::QueueEntry;
use super::workload::WorkloadEntry;
use crate::base::{MultiKueue, Source, Target};

impl Store {
    pub(crate) fn dispatcher(&self, name: &str) -> Option<&AdmissionCheck> {
        self.checks.get(name).filter(|check| check.spec.controller_name == MULTIKUEUE_CONTROLLER)
    }

    pub(crate) fn dispatcher_of(&self, queue: &QueueEntry) -> Option<&AdmissionCheck> {
        queue.check_rules().find_map(|rule| self.dispatcher(&rule.name))
    }

    pub(crate) fn dispatch_check<'a>(
        &'a self,
        workload: &'a WorkloadEntry,
    ) -> Option<&'a AdmissionCheckState> {
        workload.status.admission_checks.iter().find(|check| self.dispatcher(&check.name).is_some())
    }

    /// Returns the objects that a worker needs to run the Workload.
    pub(crate) fn objects_to_copy(&self, workload: &WorkloadEntry) -> Vec<Target> {
        let serving = workload.details().serving.as_ref().map(|(serving, _)| serving);
        if let Some(owner) = workload.job.as_ref().or(serving) {
            return vec![owner.clone()];
        }
        if let Some(owner) = &workload.custom_owner {
            let mut kinds =
                self.sources.iter().filter(|it| matches!(it, Source::MultiKueue(MultiKueue::External(_))));
            let source = kinds.find(|source| source.resource().is(&owner.api_version, &owner.kind));
            return source.map(|source| source.at(&workload.key.sibling(&owner.name))).into_iter().collect();
        }
        let pod_groups =
            self.pods.candidate_groups(workload).into_iter().filter(|id| !matches!(id, PodGroupId::Chain(_)));
        let pods =
            pod_groups.filter_map(|id| self.pods.pod_group(&id)).flat_map(|pod_group| pod_group.pods.keys());
        pods.map(|key| Source::Pod.at(key)).collect()
    }
}
