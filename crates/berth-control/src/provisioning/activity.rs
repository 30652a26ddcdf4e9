//! Whether an AdmissionCheck of this controller can work, as its Active condition.

use berth_api::keys::PROVISIONING_CONTROLLER;
use berth_api::v1beta2::{AdmissionCheck, AdmissionCheckStatus, ProvisioningRequestConfigSpec};
use berth_api::{GROUP, Time};

use super::CONFIG;
use crate::agenda::Lane;
use crate::index::Index;
use crate::lifecycle::conditions::{ACTIVE, Moment};
use crate::reconcile::{Action, Cluster, Write, add};
use crate::source::Target;

impl Index {
    /// The AdmissionCheck of that name, if it is this controller's.
    pub(super) fn provisioner(&self, name: &str) -> Option<&AdmissionCheck> {
        self.checks.get(name).filter(|check| check.spec.controller_name == PROVISIONING_CONTROLLER)
    }

    /// The error says what is wrong with its `parameters`.
    pub(super) fn config_of(&self, check: &AdmissionCheck) -> Result<&ProvisioningRequestConfigSpec, String> {
        let kind = CONFIG.resource().kind;
        match &check.spec.parameters {
            None => Err(format!("spec.parameters must name a {kind}")),
            Some(it) if it.api_group != GROUP || it.kind != kind => Err(format!(
                "spec.parameters must name a {kind} of {GROUP}, not a {} of {}",
                it.kind, it.api_group
            )),
            Some(it) => self
                .provisions
                .configs
                .get(&it.name)
                .ok_or_else(|| format!("{kind} {} doesn't exist", it.name)),
        }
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
        let mut status = AdmissionCheckStatus { conditions: check.status.conditions.clone() };
        let at = Moment { time: Time::truncated(self.now), generation: check.metadata.generation };
        at.set(&mut status.conditions, ACTIVE, active, reason, &message);
        (status != check.status).then(|| {
            Write::new(Lane::Tidy, target.clone(), Action::PatchStatus(vec![add("/status", status)]))
        })
    }
}
