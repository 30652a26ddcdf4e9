//! Queues, cohorts, and the flavors, checks and topologies that they name. Each `put` returns the object before.

use berth_api::SmolStr;
use berth_api::field::FieldError;
use berth_api::gates::Gate;
use berth_api::meta::ObjectMeta;
use berth_api::resource::Key;
use berth_api::v1beta2::{
    AdmissionCheck, ClusterQueue, Cohort, EffectiveQuotas, LocalQueue, ResourceFlavor, ResourceGroup,
    Topology,
};

use crate::base::put;
use crate::store::Store;
use crate::store::queues::{Inactive, QueueEntry};

/// kubectl keeps a copy of the whole object there.
fn slim(metadata: &mut ObjectMeta) {
    metadata.annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
}

impl Store {
    /// A stored spec has the quota that is in force, and a stored status has effective quotas only if they are.
    fn follow_effective_quotas(&self, quotas: &mut Option<EffectiveQuotas>, groups: &mut Vec<ResourceGroup>) {
        quotas.take_if(|_| !self.settings.gates.enabled(Gate::DynamicQuotaOrchestration));
        EffectiveQuotas::apply(quotas, groups);
    }

    pub(crate) fn put_topology(&mut self, name: &SmolStr, topology: Option<Topology>) -> Option<Topology> {
        put(&mut self.topologies, name.clone(), topology)
    }

    pub(crate) fn put_flavor(
        &mut self,
        name: &SmolStr,
        flavor: Option<ResourceFlavor>,
    ) -> Option<ResourceFlavor> {
        put(&mut self.flavors, name.clone(), flavor)
    }

    pub(crate) fn put_check(
        &mut self,
        name: &SmolStr,
        check: Option<AdmissionCheck>,
    ) -> Option<AdmissionCheck> {
        put(&mut self.checks, name.clone(), check)
    }

    pub(crate) fn put_cohort(&mut self, name: &SmolStr, mut cohort: Option<Cohort>) -> Option<Cohort> {
        if let Some(Cohort { metadata, spec, status }) = &mut cohort {
            slim(metadata);
            self.follow_effective_quotas(&mut status.effective_quotas, &mut spec.resource_groups);
        }
        put(&mut self.cohorts, name.clone(), cohort)
    }

    pub(crate) fn put_cluster_queue(
        &mut self,
        name: &SmolStr,
        queue: Option<(ClusterQueue, Option<&FieldError>)>,
    ) -> Option<QueueEntry> {
        let entry = queue.map(|(mut object, fault)| {
            slim(&mut object.metadata);
            self.follow_effective_quotas(
                &mut object.status.effective_quotas,
                &mut object.spec.resource_groups,
            );
            let inactive = self.cluster_queues.get(name).and_then(|before| before.inactive.clone());
            QueueEntry { object, fault: fault.map(|fault| fault.to_string().into()), inactive }
        });
        put(&mut self.cluster_queues, name.clone(), entry)
    }

    pub(crate) fn put_local_queue(&mut self, key: &Key, mut queue: Option<LocalQueue>) -> Option<LocalQueue> {
        queue.iter_mut().for_each(|queue| slim(&mut queue.metadata));
        let before = put(&mut self.local_queues, key.clone(), queue);
        for (queue, present) in [(before.as_ref(), false), (self.local_queues.get(key), true)] {
            if let Some(queue) = queue {
                self.local_queues_of.set(&queue.spec.cluster_queue, key.clone(), present);
            }
        }
        before
    }

    /// Returns true if that is news, or if the queue is gone.
    pub(crate) fn set_inactive(&mut self, name: &str, inactive: Option<Inactive>) -> bool {
        let queue = self.cluster_queues.get_mut(name);
        queue.is_none_or(|queue| std::mem::replace(&mut queue.inactive, inactive) != queue.inactive)
    }
}
