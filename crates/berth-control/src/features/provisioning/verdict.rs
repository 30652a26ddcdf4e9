//! What the autoscaler's report on a request means for the check.

use berth_api::v1beta2::{AdmissionCheckState, CheckState, PodSetUpdate, ProvisioningRequestConfigSpec};
use berth_api::{Map, SmolStr, keys};

use super::names::next_attempt;
use super::objects::Object;
use crate::base::conditions::{Conditions, LONGEST_MESSAGE};
use crate::base::{Target, shortened};
use crate::lifecycle::backoff_seconds;

const PROVISIONED: &str = "Provisioned";
const FAILED: &str = "Failed";
const BOOKING_EXPIRED: &str = "BookingExpired";
const CAPACITY_REVOKED: &str = "CapacityRevoked";

/// One request made for a check.
#[derive(Clone, Copy)]
pub(super) struct Attempt<'a> {
    /// It counts from 1.
    pub(super) number: i32,
    pub(super) target: &'a Target,
    pub(super) request: &'a Object,
}

/// Returns the entry in another state. Its time is set when it is written.
pub(super) fn with_state(
    check: &AdmissionCheckState,
    state: CheckState,
    message: &str,
) -> AdmissionCheckState {
    AdmissionCheckState { state, message: shortened(message, LONGEST_MESSAGE), ..check.clone() }
}

impl Attempt<'_> {
    /// Returns whether it came to nothing, and has had its retry.
    pub(super) fn is_spent(&self, check: &AdmissionCheckState) -> bool {
        let conditions = &self.request.status.conditions;
        self.number < next_attempt(check) && (conditions.holds(FAILED) || conditions.holds(BOOKING_EXPIRED))
    }

    /// `pod_sets` are those that the request is for.
    pub(super) fn verdict(
        &self,
        check: &AdmissionCheckState,
        config: &ProvisioningRequestConfigSpec,
        pod_sets: &[&SmolStr],
        admitted: bool,
    ) -> AdmissionCheckState {
        let (conditions, strategy) = (&self.request.status.conditions, &config.retry_strategy);
        let give_up_or_retry = |after: &str, message: &str| {
            if self.number > strategy.backoff_limit_count {
                return with_state(check, CheckState::Rejected, message);
            }
            let wait = backoff_seconds(
                strategy.backoff_base_seconds,
                strategy.backoff_max_seconds,
                next_attempt(check),
            );
            let retry = with_state(check, CheckState::Retry, &format!("Retrying after {after}: {message}"));
            AdmissionCheckState { requeue_after_seconds: Some(wait.max(0)), ..retry }
        };
        if let Some(failed) = conditions.affirmed(FAILED) {
            give_up_or_retry("failure", &failed.message)
        } else if let Some(revoked) = conditions.affirmed(CAPACITY_REVOKED) {
            // Its nodes are gone, so replacement pods would wait for ever.
            with_state(check, CheckState::Rejected, &revoked.message)
        } else if let Some(expired) = conditions.affirmed(BOOKING_EXPIRED).filter(|_| !admitted) {
            give_up_or_retry("booking expired", &expired.message)
        } else {
            match conditions.condition(PROVISIONED) {
                _ if check.state == CheckState::Ready => check.clone(),
                Some(provisioned) if provisioned.is_true() => AdmissionCheckState {
                    pod_set_updates: pod_sets.iter().map(|name| self.update(name, config)).collect(),
                    ..with_state(check, CheckState::Ready, &provisioned.message)
                },
                progress => with_state(check, CheckState::Pending, progress.map_or("", |it| &it.message)),
            }
        }
    }

    /// Returns what leads a pod set's pods to the capacity booked for them.
    fn update(&self, pod_set: &SmolStr, config: &ProvisioningRequestConfigSpec) -> PodSetUpdate {
        let details = &self.request.status.provisioning_class_details;
        let selectors = config.pod_set_updates.iter().flat_map(|updates| &updates.node_selector);
        PodSetUpdate {
            name: pod_set.clone(),
            annotations: Map::from([
                (keys::CONSUMED_REQUEST.into(), self.target.key.name().into()),
                (
                    "autoscaling.x-k8s.io/provisioning-class-name".into(),
                    self.request.spec.provisioning_class_name.clone(),
                ),
            ]),
            node_selector: selectors
                .filter_map(|it| {
                    Some((it.key.clone(), details.get(&it.value_from_provisioning_class_detail)?.clone()))
                })
                .collect(),
            ..PodSetUpdate::default()
        }
    }
}
