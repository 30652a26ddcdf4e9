//! Descriptions that are wrong, and CEL that is.

use std::sync::Arc;

use berth_api::documents;
use berth_jobs::{Job, JobKind};
use serde_json::{Value, json};

use crate::{KINDS, SANDBOX, sample, with};

/// The Sandbox's description, with `fields` changed.
fn describe(fields: Value) -> Result<JobKind, String> {
    let original = documents::read(SANDBOX.as_bytes()).unwrap().remove(0).1;
    JobKind::describe(with(original, fields).to_string().as_bytes()).map_err(|error| error.to_string())
}

/// Returns what `active` gives for a status, or the job's error.
fn evaluate(expression: &str, status: Value) -> Result<bool, String> {
    let kind = Arc::new(describe(json!({"active": expression})).unwrap());
    let job =
        Job::read(&kind, &with(sample("Sandbox"), json!({"status": status})), None, &KINDS.settings().gates)
            .unwrap();
    assert!(job.fault.is_none() || job.progress.active, "in doubt, it keeps its quota");
    job.fault.map_or(Ok(job.progress.active), |fault| Err(fault.into()))
}

#[test]
fn each_mistake_is_reported_with_its_place() {
    let pod_set =
        |fields| json!({"podSets": [with(json!({"name": "main", "template": "spec.podTemplate"}), fields)]});
    let cases = [
        (json!({"apiVersion": "berth/v9"}), r#"apiVersion: Unsupported value: "berth/v9""#),
        (json!({"job": null}), "job: Required value"),
        (json!({"job": {"plural": null}}), "job: Invalid value: missing field `plural`"),
        (json!({"job": {"plural": "../secrets"}}), "job.plural: Invalid value"),
        (json!({"job": {"apiVersion": "v1"}}), "job.apiVersion: Invalid value"),
        (json!({"job": {"apiVersion": "ray.io/v2", "kind": "RayJob"}}), "is built in"),
        (json!({"actve": true}), "unknown field `actve`"),
        (json!({"active": null}), "active: Required value"),
        (json!({"suspend": null}), "suspend: Required value"),
        (json!({"suspend": {"running": null}}), "suspend: Invalid value"),
        (json!({"suspend": {"field": "spec..mode"}}), "suspend.field: Invalid value"),
        (json!({"podSets": []}), "podSets: Required value"),
        (pod_set(json!({"each": "spec.roles"})), "podSets[0]: Invalid value: must have either name or each"),
        (pod_set(json!({"count": "item.size"})), "podSets[0].count: Invalid value: `item` exists only"),
        (
            pod_set(json!({"count": "spec.size > 1"})),
            "podSets[0].count: Invalid value: must give a whole number",
        ),
        (json!({"ready": "status.a ==\n&& 1"}), "ready: Invalid value: is not valid CEL"),
        (json!({"ready": "self.status.ready"}), r#"ready: Invalid value: has an unknown variable "self""#),
        (json!({"ready": "status.a.isReady()"}), r#"has an unknown function "isReady""#),
        (json!({"ready": "size(status)"}), "ready: Invalid value: must give true or false"),
        (json!({"ready": "Message{a: 1}"}), "ready: Invalid value: cannot make a message"),
        (
            json!({"finished": [{"when": "'", "succeeded": true}]}),
            "finished[0].when: Invalid value: is not valid CEL",
        ),
        (
            json!({"ready": "spec.a.all(a, spec.a.all(b, spec.a.all(c, true)))"}),
            "ready: Invalid value: is too costly",
        ),
        (json!({"ready": format!("{}1 > 0", "1+".repeat(500))}), "ready: Invalid value: is too costly"),
        (json!({"ready": "(".repeat(1000)}), "ready: Invalid value: is not valid CEL"),
        (json!({"ready": "a".repeat(2000)}), "ready: Invalid value: may not be longer"),
        (json!({"ready": "a".repeat(20_000)}), "may not be longer than 16384 bytes"),
    ];
    for (fields, expected) in cases {
        let error = describe(fields).unwrap_err();
        assert!(error.contains(expected), "{expected:?} is not in {error:?}");
    }
    let error = |text: &str| JobKind::describe(text.as_bytes()).unwrap_err().to_string();
    assert!(error("kind: JobKind\njob: [1\n").contains("line"));
    assert_eq!(error(""), "there must be one description, not 0");
}

#[test]
fn a_missing_field_is_an_error_unless_it_is_asked_for_optionally() {
    assert!(evaluate("status.pods > 0", json!({})).unwrap_err().contains(r#"active needs the field "pods""#));
    assert_eq!(evaluate("status.?pods.live.orValue(0) > 0", json!({})), Ok(false));
    assert_eq!(evaluate("status.?pods.?live.orValue(0) > 0", json!({"pods": {"live": 1}})), Ok(true));
    assert_eq!(evaluate("has(status.pods) && size(status) == 2", json!({"pods": 0, "other": 1})), Ok(true));
    assert!(evaluate("status.pods.live", json!({"pods": 3})).is_err());
    assert!(evaluate("status.pods", json!({"pods": 3})).unwrap_err().contains("must give true or false"));
}

#[test]
fn an_evaluation_stops_at_its_budget() {
    let pairs = "status.list.exists(a, status.list.exists(b, a + b < 0))";
    assert_eq!(evaluate(pairs, json!({"list": vec![1; 30]})), Ok(false));
    assert!(evaluate(pairs, json!({"list": vec![1; 5000]})).unwrap_err().contains("active is too costly"));
    let doubling = format!("size(['text']{}) > 0", ".map(a, a + a + a + a + a + a + a + a)".repeat(20));
    assert!(evaluate(&doubling, json!({})).unwrap_err().contains("active is too costly"));
}
