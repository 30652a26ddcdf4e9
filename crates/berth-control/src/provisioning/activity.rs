//! Whether an AdmissionCheck of this controller can work, as its Active condition.

use berth_api::Kind;
use berth_api::keys::PROVISIONING_CONTROLLER;
use berth_api::v1beta2::{AdmissionCheck, ProvisioningRequestConfigSpec};

use crate::index::Index;
use crate::lifecycle::conditions::ACTIVE;
use crate::reconcile::{Cluster, Write};
use crate::source::Target;

impl Index {
    /// The AdmissionCheck of that name, if it is this controller's.
    pub(super) fn provisioner(&self, name: &str) -> Option<&AdmissionCheck> {
        self.checks.get(name).filter(|check| check.spec.controller_name == PROVISIONING_CONTROLLER)
    }

    /// The error says what is wrong with its `parameters`.
    pub(super) fn config_of(&self, check: &AdmissionCheck) -> Result<&ProvisioningRequestConfigSpec, String> {
        crate::index::parameters_of(check, Kind::ProvisioningRequestConfig, &self.provisions.configs)
    }
}

impl Cluster<'_> {
    pub(crate) fn provisioner_status(&self, target: &Target) -> Option<Write> {
        let check = self.index.provisioner(target.key.name())?;
        let (active, reason, message) =
            match (&self.index.provisions.unavailable, self.index.config_of(check)) {
                (Some(it), _) => {
                    let message =
                        format!("{} of {} is not installed, or cannot be listed", it.kind, it.api_version);
                    (false, "APIUnavailable", message)
                }
                (None, Err(fault)) => (false, "BadParametersRef", fault),
                (None, Ok(_)) => (true, ACTIVE, "The admission check is active".to_owned()),
            };
        self.write_activity(target, &check.metadata, &check.status.conditions, (active, reason, &message))
    }
}
