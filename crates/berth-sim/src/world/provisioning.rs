//! The ProvisioningRequest check: its objects, a stand-in for the autoscaler, and what admins do to them.

use std::sync::Arc;

use berth_testbed::Api;
use berth_testbed::fixtures::{With, named};
use serde_json::{Value, json};

use super::setup::custom_resource_definition;
use super::users::{Deed, address, delete};
use super::{Setup, site};
use crate::dice::Dice;
use crate::journal::Shared;
use crate::view::{PROVISIONING_CONFIGS, PROVISIONING_REQUESTS, Read, View};

/// The name of both the AdmissionCheck and its ProvisioningRequestConfig.
pub(crate) const PROVISIONING_CHECK: &str = "nodes";
pub(crate) const RETRY_LIMIT: i64 = 1;

impl Setup {
    pub(super) fn add_provisioning(&mut self) {
        let parameters = json!({"apiGroup": "kueue.x-k8s.io", "kind": "ProvisioningRequestConfig", "name": PROVISIONING_CHECK});
        let retries =
            json!({"backoffLimitCount": RETRY_LIMIT, "backoffBaseSeconds": 1, "backoffMaxSeconds": 4});
        let objects = [
            custom_resource_definition("autoscaling.x-k8s.io", "ProvisioningRequest"),
            named("ProvisioningRequestConfig", PROVISIONING_CHECK)
                .with_spec(json!({"provisioningClassName": "queued", "retryStrategy": retries})),
            named("AdmissionCheck", PROVISIONING_CHECK).with_spec(
                json!({"controllerName": "kueue.x-k8s.io/provisioning-request", "parameters": parameters}),
            ),
        ];
        self.objects.splice(..0, objects);
    }
}

pub(super) fn edit_the_config(view: &View, _: &Setup, dice: &mut Dice) -> Option<Deed> {
    let spec = json!({
        "provisioningClassName": dice.one_of(["queued", "atomic"]),
        "parameters": {"tier": dice.one_of(["gold", "silver"])},
        // No job asks for this resource, so no job needs nodes then.
        "managedResources": dice.percent(25).then_some(["example.com/unused"]),
    });
    Some(Deed::Change(address(view.all(PROVISIONING_CONFIGS).next()?), json!({"spec": spec})))
}

pub(super) fn delete_a_request(view: &View, _: &Setup, dice: &mut Dice) -> Option<Deed> {
    Some(delete(dice.any(view.all(PROVISIONING_REQUESTS))?, dice))
}

pub(super) fn expire_or_revoke_a_request(view: &View, _: &Setup, dice: &mut Dice) -> Option<Deed> {
    let request = dice.any(view.all(PROVISIONING_REQUESTS).filter(|it| it.is("Provisioned")))?;
    Some(report(request, dice.one_of(["BookingExpired", "CapacityRevoked"])))
}

/// Adds a condition. The autoscaler never takes one back.
fn report(request: &Value, kind: &str) -> Deed {
    let condition = json!({"type": kind, "status": "True", "reason": kind, "message": kind,
        "lastTransitionTime": request["metadata"]["creationTimestamp"]});
    let others = request["status"]["conditions"].items().filter(|it| it["type"] != kind).cloned();
    let conditions: Vec<_> = others.chain([condition]).collect();
    Deed::Report(address(request), json!({"status": {"conditions": conditions}}))
}

/// Answers requests. It fails some while faults are injected, and provisions all afterwards.
pub(crate) async fn run_autoscaler(api: Api, journal: Shared, setup: Arc<Setup>, mut dice: Dice) {
    loop {
        tokio::time::sleep(dice.millis(50..=800)).await;
        let deed = {
            let journal = journal.lock();
            answer(&journal.view, &setup, journal.stormy, &mut dice)
        };
        if let Some(deed) = deed {
            journal.lock().note(format_args!("autoscaler: {deed}"));
            // A refused write is made again in a later round.
            let _ = deed.perform(&api).await;
        }
    }
}

fn answer(view: &View, setup: &Setup, stormy: bool, dice: &mut Dice) -> Option<Deed> {
    let is_open =
        |request: &&Value| !["Provisioned", "Failed", "BookingExpired"].iter().any(|it| request.is(it));
    let request = dice.any(view.all(PROVISIONING_REQUESTS).filter(is_open))?;
    if !request.is("Accepted") && dice.percent(40) {
        return Some(report(request, "Accepted"));
    }
    if stormy && dice.percent(30) {
        return Some(report(request, dice.one_of(["Failed", "Failed", "BookingExpired"])));
    }
    let mut deeds = vec![report(request, "Provisioned")];
    if setup.has_topology() && dice.percent(50) {
        deeds.extend(site::add_a_node(view, setup, dice));
    }
    Some(Deed::All(deeds))
}
