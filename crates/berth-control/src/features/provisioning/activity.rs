//! Whether an AdmissionCheck of this controller can work, as its Active condition.

use berth_api::Kind;
use berth_api::keys::PROVISIONING_CONTROLLER;
use berth_api::v1beta2::{AdmissionCheck, ProvisioningRequestConfigSpec};
use jiff::Timestamp;

use super::objects::ProvisioningState;
use crate::base::conditions::ACTIVE;
use crate::base::{Target, Write, activity_write};
use crate::store::{Store, parameters_of};

/// Returns the AdmissionCheck of that name, if it is this controller's.
pub(super) fn provisioner<'a>(store: &'a Store, name: &str) -> Option<&'a AdmissionCheck> {
    store.checks().get(name).filter(|check| check.spec.controller_name == PROVISIONING_CONTROLLER)
}

impl ProvisioningState {
    /// The error says what is wrong with its `parameters`.
    pub(super) fn config_of(&self, check: &AdmissionCheck) -> Result<&ProvisioningRequestConfigSpec, String> {
        parameters_of(check, Kind::ProvisioningRequestConfig, &self.configs)
    }

    pub(crate) fn plan_check(&self, store: &Store, target: &Target, now: Timestamp) -> Option<Write> {
        let check = provisioner(store, target.key.name())?;
        let (active, reason, message) = match (&self.unavailable, self.config_of(check)) {
            (Some(it), _) => {
                let message =
                    format!("{} of {} is not installed, or cannot be listed", it.kind, it.api_version);
                (false, "APIUnavailable", message)
            }
            (None, Err(fault)) => (false, "BadParametersRef", fault),
            (None, Ok(_)) => (true, ACTIVE, "The admission check is active".to_owned()),
        };
        activity_write(target, &check.metadata, &check.status.conditions, (active, reason, &message), now)
    }
}
