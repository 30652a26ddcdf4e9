use serde_json::json;

use super::{Recovery, UNREACHABLE};
use crate::base::{Effects, Source};
use crate::store::Store;
use crate::store::fixtures::{NOW, ago, check_plan, enqueued, key, with_raw};

#[test]
fn only_an_overdue_pod_that_opted_in_is_ended_for_its_unreachable_node() {
    let store = Store::for_test(&json!({"featureGates": {"FailureRecoveryPolicy": true}}), &json!({}));
    let (pod, node) = (Source::Pod.at(&key("p")), Source::Node.named("n"));
    let table = [
        ("overdue", "true", 60, UNREACHABLE, r#"Apply Pod: "phase":"Failed""#),
        ("not overdue", "true", 59, UNREACHABLE, "nothing"),
        ("not opted in", "false", 60, UNREACHABLE, "nothing"),
        ("on a node that answers", "true", 60, "other", "nothing"),
    ];
    for (case, opts_in, overdue, taint, expected) in table {
        let (mut recovery, mut effects) = (Recovery::default(), Effects::default());
        let annotations = json!({berth_api::keys::SAFE_TO_FORCEFULLY_DELETE: opts_in});
        let objects = [
            (
                &pod,
                json!({"metadata": {"annotations": annotations, "deletionTimestamp": ago(overdue)}, "spec": {"nodeName": "n"}}),
            ),
            (&node, json!({"spec": {"taints": [{"key": taint}]}})),
        ];
        for (target, object) in objects {
            with_raw(target, &object, |raw| recovery.on_change(&store, target, Some(raw), &mut effects));
        }
        assert_eq!(
            enqueued(&mut effects).contains(&pod),
            opts_in == "true" && taint == UNREACHABLE,
            "{case}"
        );
        check_plan(case, recovery.plan(&pod, NOW), expected);
    }
}
