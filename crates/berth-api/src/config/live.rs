//! A new Configuration for a manager that is running.

use super::{ConfigError, Resources, Settings};
use crate::SmolStr;

/// The ConfigMap that is watched, and what else the first Configuration was resolved with.
#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
pub struct Live {
    pub config_map: SmolStr,
    pub gates_flag: Option<String>,
    pub own_namespace: Option<String>,
}

impl Settings {
    /// Returns these settings with the changes in `text` that need no restart, and the changed keys that do need one.
    pub fn reloaded(&self, text: &str) -> Result<(Self, Vec<&'static str>), ConfigError> {
        let live = self.live.clone().unwrap_or_default();
        let new = Self::load(
            self.version(),
            Some(text),
            live.gates_flag.as_deref(),
            live.own_namespace.as_deref(),
        )?;
        // Which devices are watched depends on the mappings.
        let device_class_mappings = self.resources.device_class_mappings.clone();
        let differences = [
            ("admissionFairSharing", new.admission_fair_sharing != self.admission_fair_sharing),
            ("clientConnection", new.client_connection != self.client_connection),
            ("controller", new.controller != self.controller),
            ("featureGates", new.gates != self.gates),
            ("health", new.health != self.health),
            ("integrations", new.integrations != self.integrations),
            ("internalCertManagement", new.internal_cert_management != self.internal_cert_management),
            ("leaderElection", new.leader_election != self.leader_election),
            (
                "manageJobsWithoutQueueName",
                new.manage_jobs_without_queue_name != self.manage_jobs_without_queue_name,
            ),
            (
                "managedJobsNamespaceSelector",
                new.managed_jobs_namespace_selector != self.managed_jobs_namespace_selector,
            ),
            ("metrics", new.metrics != self.metrics),
            ("multiKueue", new.multi_kueue != self.multi_kueue),
            ("namespace", new.namespace != self.namespace),
            ("pprofBindAddress", new.pprof_bind_address != self.pprof_bind_address),
            ("resources.deviceClassMappings", new.resources.device_class_mappings != device_class_mappings),
            ("tls", new.tls != self.tls),
            ("visibilityServer", new.visibility_server != self.visibility_server),
            ("webhook", new.webhook != self.webhook),
        ];
        let mut settings = Self {
            wait_for_pods_ready: new.wait_for_pods_ready,
            fair_sharing: new.fair_sharing,
            object_retention_policies: new.object_retention_policies,
            resources: Resources { device_class_mappings, ..new.resources },
            ..self.clone()
        };
        settings.apply_gates();
        Ok((settings, differences.into_iter().filter(|(_, differs)| *differs).map(|(key, _)| key).collect()))
    }
}
