//! The Active conditions of MultiKueueClusters, and of the checks that dispatch to them.

use berth_api::meta::Condition;
use berth_api::v1beta2::{AdmissionCheck, MultiKueueConfigSpec};
use berth_api::{Kind, SmolStr};
use jiff::Timestamp;

use super::Workers;
use crate::base::conditions::{ACTIVE, Conditions, EVICTED};
use crate::base::{CLUSTER, Target, Write, activity_write};
use crate::store::{QueueEntry, Store, WorkloadEntry, parameters_of};

impl Workers {
    pub(super) fn config_of_check(&self, check: &AdmissionCheck) -> Result<&MultiKueueConfigSpec, String> {
        parameters_of(check, Kind::MultiKueueConfig, &self.configs)
    }

    /// Returns the worker clusters that the queue sends to, each with its conditions.
    pub(crate) fn clusters_of(
        &self,
        store: &Store,
        queue: &QueueEntry,
    ) -> impl Iterator<Item = (&SmolStr, &Vec<Condition>)> {
        let config = store.dispatcher_of(queue).and_then(|check| self.config_of_check(check).ok());
        let names = config.into_iter().flat_map(|config| &config.clusters);
        names.filter_map(|name| Some((name, &self.clusters.get(name)?.status.conditions)))
    }

    /// Returns why the worker has evicted its copy of the Workload, if it has.
    pub(crate) fn eviction_on<'a>(
        &'a self,
        store: &'a Store,
        worker: &'a SmolStr,
        workload: &'a WorkloadEntry,
        now: Timestamp,
    ) -> Option<SmolStr> {
        let worker_view = self.worker_view(store, worker, now)?;
        Some(worker_view.copy_of(workload)?.entry.status.affirmed(EVICTED)?.reason.clone())
    }

    pub(crate) fn plan_cluster(&self, target: &Target, now: Timestamp) -> Option<Write> {
        let name = target.key.name();
        let (cluster, worker) =
            (self.clusters.get(name).filter(|_| target.source == CLUSTER)?, self.workers.get(name)?);
        let verdict = match &worker.fault {
            Some((fault, _)) => (false, fault.reason, fault.message.as_str()),
            None => worker.connected.then_some((true, ACTIVE, "Connected"))?,
        };
        activity_write(target, &cluster.metadata, &cluster.status.conditions, verdict, now)
    }

    pub(crate) fn plan_check(&self, store: &Store, target: &Target, now: Timestamp) -> Option<Write> {
        let check = store.dispatcher(target.key.name())?;
        if !store.settings().gates.enabled(berth_api::gates::Gate::MultiKueue) {
            return None;
        }
        let (active, reason, message) = match self.config_of_check(check) {
            Err(fault) => {
                (false, "BadConfig", format!("Cannot load the AdmissionChecks parameters: {fault}"))
            }
            Ok(config) => self.usability(config),
        };
        activity_write(target, &check.metadata, &check.status.conditions, (active, reason, &message), now)
    }

    fn usability(&self, config: &MultiKueueConfigSpec) -> (bool, &'static str, String) {
        let (mut missing, mut inactive) = (Vec::new(), Vec::new());
        for name in &config.clusters {
            match (self.clusters.get(name), self.workers.get(name)) {
                (Some(_), Some(worker)) if worker.connected => {}
                // A new leader takes the last one's word until it knows better.
                (Some(cluster), Some(worker))
                    if worker.fault.is_none() && cluster.status.conditions.holds(ACTIVE) => {}
                (Some(_), _) => inactive.push(name.as_str()),
                (None, _) => missing.push(name.as_str()),
            }
        }
        let lists = [("Missing", &missing), ("Inactive", &inactive)]
            .into_iter()
            .filter(|(_, names)| !names.is_empty());
        let lists: Vec<_> =
            lists.map(|(state, names)| format!("{state} clusters: [{}]", names.join(" "))).collect();
        match missing.len() + inactive.len() {
            0 => (true, ACTIVE, "The admission check is active".to_owned()),
            unusable if unusable < config.clusters.len() => (true, "SomeActiveClusters", lists.join(", ")),
            _ => (false, "NoUsableClusters", lists.join(", ")),
        }
    }
}
