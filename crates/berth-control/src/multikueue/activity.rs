//! The Active conditions of MultiKueueClusters, and of the checks that dispatch to them.

use berth_api::meta::{Condition, ObjectMeta};
use berth_api::v1beta2::{AdmissionCheck, MultiKueueConfigSpec};
use berth_api::{Kind, Time};

use super::CLUSTER;
use crate::agenda::Lane;
use crate::index::Index;
use crate::lifecycle::conditions::{ACTIVE, Conditions, Moment};
use crate::reconcile::{Action, Cluster, Write, add};
use crate::source::Target;

impl Index {
    pub(super) fn fleet_config(&self, check: &AdmissionCheck) -> Result<&MultiKueueConfigSpec, String> {
        crate::index::parameters_of(check, Kind::MultiKueueConfig, &self.fleet.configs)
    }
}

impl Cluster<'_> {
    pub(crate) fn worker_status(&self, target: &Target) -> Option<Write> {
        let (fleet, name) = (&self.index.fleet, target.key.name());
        let (cluster, worker) =
            (fleet.clusters.get(name).filter(|_| target.source == CLUSTER)?, fleet.workers.get(name)?);
        let verdict = match &worker.fault {
            Some((fault, _)) => (false, fault.reason, fault.message.as_str()),
            None => worker.connected.then_some((true, ACTIVE, "Connected"))?,
        };
        self.write_activity(target, &cluster.metadata, &cluster.status.conditions, verdict)
    }

    pub(crate) fn dispatcher_status(&self, target: &Target) -> Option<Write> {
        let check = self.index.dispatcher(target.key.name())?;
        if !self.settings.gates.enabled(berth_api::gates::Gate::MultiKueue) {
            return None;
        }
        let (active, reason, message) = match self.index.fleet_config(check) {
            Err(fault) => (false, "BadConfig", fault),
            Ok(config) => self.usability(config),
        };
        self.write_activity(target, &check.metadata, &check.status.conditions, (active, reason, &message))
    }

    fn usability(&self, config: &MultiKueueConfigSpec) -> (bool, &'static str, String) {
        let (mut missing, mut inactive) = (Vec::new(), Vec::new());
        for name in &config.clusters {
            match (self.index.fleet.clusters.get(name), self.index.fleet.workers.get(name)) {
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

    /// For an object whose status is only its conditions.
    pub(crate) fn write_activity(
        &self,
        target: &Target,
        metadata: &ObjectMeta,
        stored: &[Condition],
        (active, reason, message): (bool, &str, &str),
    ) -> Option<Write> {
        let mut conditions = stored.to_vec();
        let at = Moment { time: Time::truncated(self.now), generation: metadata.generation };
        at.set(&mut conditions, ACTIVE, active, reason, message);
        let status = (conditions != stored).then(|| serde_json::json!({"conditions": conditions}))?;
        Some(Write::new(Lane::Tidy, target.clone(), Action::PatchStatus(vec![add("/status", status)])))
    }
}
