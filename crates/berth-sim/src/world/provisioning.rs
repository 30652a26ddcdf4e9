//! This module has the ProvisioningRequest check's objects, the actions on them, and a stand-in autoscaler.

use std::sync::Arc;

use berth_testbed::Api;
use berth_testbed::fixtures::{With, named};
use serde_json::{Value, json};

use super::setup::custom_resource_definition;
use super::users::{Action, address, delete};
use super::{Setup, nodes};
use crate::journal::SharedJournal;
use crate::random::Random;
use crate::view::{PROVISIONING_CONFIGS, PROVISIONING_REQUESTS, Read, View};

/// The AdmissionCheck and its ProvisioningRequestConfig share this name.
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

pub(super) fn edit_the_config(view: &View, _: &Setup, random: &mut Random) -> Option<Action> {
    let spec = json!({
        "provisioningClassName": random.one_of(["queued", "atomic"]),
        "parameters": {"tier": random.one_of(["gold", "silver"])},
        // No job asks for this resource, so no job needs nodes then.
        "managedResources": random.percent(25).then_some(["example.com/unused"]),
    });
    Some(Action::Change(address(view.all(PROVISIONING_CONFIGS).next()?), json!({"spec": spec})))
}

pub(super) fn delete_a_request(view: &View, _: &Setup, random: &mut Random) -> Option<Action> {
    Some(delete(random.any(view.all(PROVISIONING_REQUESTS))?, random))
}

pub(super) fn expire_or_revoke_a_request(view: &View, _: &Setup, random: &mut Random) -> Option<Action> {
    let request = random.any(view.all(PROVISIONING_REQUESTS).filter(|it| it.is("Provisioned")))?;
    Some(report(request, random.one_of(["BookingExpired", "CapacityRevoked"])))
}

/// Adds a condition. The autoscaler never takes one back.
fn report(request: &Value, kind: &str) -> Action {
    let condition = json!({"type": kind, "status": "True", "reason": kind, "message": kind,
        "lastTransitionTime": request["metadata"]["creationTimestamp"]});
    let others = request["status"]["conditions"].items().filter(|it| it["type"] != kind).cloned();
    let conditions: Vec<_> = others.chain([condition]).collect();
    Action::Report(address(request), json!({"status": {"conditions": conditions}}))
}

/// Answers requests. It fails some while faults are injected, and provisions all afterwards.
pub(crate) async fn run_autoscaler(api: Api, journal: SharedJournal, setup: Arc<Setup>, mut random: Random) {
    loop {
        tokio::time::sleep(random.millis(50..=800)).await;
        let action = {
            let journal = journal.lock();
            answer(&journal.view, &setup, journal.injects_faults, &mut random)
        };
        if let Some(action) = action {
            journal.lock().note(format_args!("autoscaler: {action}"));
            // A refused write is made again in a later round.
            let _ = action.perform(&api).await;
        }
    }
}

fn answer(view: &View, setup: &Setup, injects_faults: bool, random: &mut Random) -> Option<Action> {
    let is_open =
        |request: &&Value| !["Provisioned", "Failed", "BookingExpired"].iter().any(|it| request.is(it));
    let request = random.any(view.all(PROVISIONING_REQUESTS).filter(is_open))?;
    if !request.is("Accepted") && random.percent(40) {
        return Some(report(request, "Accepted"));
    }
    if injects_faults && random.percent(30) {
        return Some(report(request, random.one_of(["Failed", "Failed", "BookingExpired"])));
    }
    let mut actions = vec![report(request, "Provisioned")];
    if setup.has_topology() && random.percent(50) {
        actions.extend(nodes::add_a_node(view, setup, random));
    }
    Some(Action::All(actions))
}
