use berth_api::keys::PROVISIONING_CONTROLLER;
use berth_api::resource::Key;
use serde_json::{Value, json};

use super::ProvisioningState;
use crate::base::{Action, CONFIG, Effects, TURN, Target};
use crate::store::Store;
use crate::store::fixtures::{NOW, ago, check_plan, enqueued, key, merged, status, with_raw};

fn observe(state: &mut ProvisioningState, store: &Store, target: &Target, object: &Value) {
    let mut effects = Effects::default();
    with_raw(target, object, |raw| state.on_change(store, target, Some(raw), &mut effects)).unwrap();
    assert!(enqueued(&mut effects).contains(&TURN.at(&key("w"))), "{target:?}");
}

/// Creates what the next plan asks for.
fn create(state: &mut ProvisioningState, store: &Store, kind: &str) -> (Target, Value) {
    let write = state.plan(store, &key("w"), NOW).unwrap().write.unwrap();
    let Action::CreateObject(object) = write.action else { panic!("no {kind} is created") };
    assert_eq!(write.subject.source.resource().kind, kind);
    observe(state, store, &write.subject, &object);
    (write.subject, object)
}

#[test]
fn a_reservation_gets_a_template_then_a_request_and_then_the_autoscalers_verdict() {
    for (condition, expected) in
        [("Provisioned", "Ready"), ("Failed", "Retry"), ("CapacityRevoked", "Rejected")]
    {
        let (mut store, mut state) = (Store::for_test(&json!({}), &json!({})), ProvisioningState::default());
        store.add_check(PROVISIONING_CONTROLLER, "ProvisioningRequestConfig");
        let check =
            json!({"name": "check", "state": "Pending", "message": "", "lastTransitionTime": ago(60)});
        store.add_workload(
            &json!({"status": merged(status("QuotaReserved"), &json!({"admissionChecks": [check]}))}),
        );
        let config = json!({"metadata": {"name": "config"}, "spec": {"provisioningClassName": "class"}});
        observe(&mut state, &store, &CONFIG.at(&Key::cluster("config")), &config);

        create(&mut state, &store, "PodTemplate");
        let (target, request) = create(&mut state, &store, "ProvisioningRequest");
        observe(&mut state, &store, &target, &merged(request, &json!({"status": status(condition)})));
        let plan = state.plan(&store, &key("w"), NOW).unwrap();
        check_plan(condition, plan, &format!(r#"Apply Workload: "state":"{expected}""#));
    }
}
