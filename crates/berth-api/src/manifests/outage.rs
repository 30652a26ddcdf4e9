//! What keeps an outage small: while no manager runs, the API server refuses only what Berth would queue.
//!
//! Each webhook of a job kind is registered twice. One entry is for objects that show that they are queued, and
//! fails closed. The other is for the rest, and is skipped if nobody answers. What is queued only because its
//! namespace has a LocalQueue named `default` is then refused by a policy, which has that LocalQueue as its parameter.

use serde_json::{Value, json};

use super::{DEPLOYMENT, Verb, object};
use crate::annotations::REVIEWED;
use crate::config::all_namespaces_but;
use crate::frameworks::Framework;
use crate::{GROUP, keys};

/// This label on the mutating webhook configuration tells the manager that the policy expects [`REVIEWED`].
pub const OUTAGE_POLICY_LABEL: &str = "berth/outage-policy";
/// The name prefix of the webhook entries that may be skipped.
pub(super) const UNQUEUED: &str = "unqueued.";
pub const OUTAGE_POLICY: &str = "berth-default-queue";
const REGISTRATION: &str = "admissionregistration.k8s.io/v1";

fn has(object: &str, field: &str, key: &str) -> String {
    format!("(has({object}.metadata.{field}) && '{key}' in {object}.metadata.{field})")
}

/// Returns CEL for whether the object, or the one that it replaces, has any label or annotation of Kueue's.
pub(super) fn is_marked() -> String {
    let marked = |object, field| {
        format!(
            "({object} != null && has({object}.metadata.{field}) && \
             {object}.metadata.{field}.exists(key, key.contains('kueue.x-k8s.io/')))"
        )
    };
    let places = ["object", "oldObject"].map(|it| ["labels", "annotations"].map(|field| marked(it, field)));
    format!("({})", places.concat().join(" || "))
}

pub(super) fn without_a_queue() -> Value {
    json!({"matchExpressions": [{"key": keys::QUEUE_LABEL, "operator": "DoesNotExist"}]})
}

fn has_controller(object: &str, test: &str) -> String {
    format!(
        "(has({object}.metadata.ownerReferences) && \
         {object}.metadata.ownerReferences.exists(owner, has(owner.controller) && owner.controller && {test}))"
    )
}

/// Returns CEL for whether the request must not skip the webhook. A user gains nothing by writing [`REVIEWED`].
pub(super) fn must_be_reviewed(verb: Verb, framework: &Framework) -> String {
    let (is_marked, claims_review) = (is_marked(), has("object", "annotations", REVIEWED));
    let is_managed = |object| has(object, "labels", keys::MANAGED_LABEL);
    let (on_create, on_update) = if framework.name == "pod" {
        // The pods of a job that runs are marked too, and may come and go.
        let is_queued = [
            has("object", "labels", keys::QUEUE_LABEL),
            has("object", "annotations", keys::POD_SUSPENDING_PARENT),
            is_managed("object"),
            claims_review,
        ];
        let changes = ["metadata.?labels", "metadata.?annotations", "metadata.?ownerReferences", "spec"]
            .map(|field| format!("object.{field} != oldObject.{field}"));
        (is_queued.join(" || "), format!("{} || {}", is_managed("oldObject"), changes.join(" || ")))
    } else {
        // The child of a queued job runs on its parent's quota, so its changes are guarded.
        let kinds: Vec<_> = Framework::ALL.iter().map(|it| it.kind).collect();
        let is_child =
            ["object", "oldObject"].map(|it| has_controller(it, &format!("owner.kind in {kinds:?}")));
        let changes = ["metadata.?labels", "metadata.?ownerReferences", "spec"]
            .map(|field| format!("object.{field} != oldObject.{field}"));
        let guarded = match verb {
            Verb::Validate => format!(" || (({}) && ({}))", is_child.join(" || "), changes.join(" || ")),
            Verb::Mutate => String::new(),
        };
        (format!("{is_marked} || {claims_review}"), format!("{is_marked}{guarded}"))
    };
    format!("(oldObject == null ? ({on_create}) : ({on_update}))")
}

/// The policy and its binding. The rules and the conditions of a kind go with that kind's webhooks.
pub(super) fn policy(namespace: &str, frameworks: &[&Framework]) -> [Value; 2] {
    let rule = |it: &&Framework| json!({"apiGroups": [it.group], "apiVersions": [it.version], "operations": ["CREATE"], "resources": [it.plural()]});
    let unreviewed =
        json!({"name": "unreviewed", "expression": format!("!{}", has("object", "annotations", REVIEWED))});
    let parents = frameworks.iter().filter(|it| it.name != "pod" && !super::own::SERVING.contains(&it.name));
    let not_children =
        parents.map(|it| json!({"name": it.plural(), "expression": format!("!({})", is_child_of(it))}));
    let message = "this namespace has a LocalQueue named default, and Berth's manager has not seen this object. \
                   Try again once the manager runs";
    let spec = json!({
        // A policy that the API server cannot set up yet must not stop every pod.
        "failurePolicy": "Ignore",
        "paramKind": {"apiVersion": format!("{GROUP}/v1beta2"), "kind": "LocalQueue"},
        "matchConstraints": {
            "namespaceSelector": all_namespaces_but(namespace),
            "objectSelector": without_a_queue(),
            "resourceRules": frameworks.iter().map(rule).collect::<Value>(),
        },
        "matchConditions": std::iter::once(unreviewed).chain(not_children).collect::<Value>(),
        "validations": [{"expression": "false", "message": message, "reason": "Forbidden"}],
    });
    let binding = json!({
        "policyName": OUTAGE_POLICY,
        "paramRef": {"name": "default", "parameterNotFoundAction": "Allow"},
        "validationActions": ["Deny"],
    });
    [("ValidatingAdmissionPolicy", spec), ("ValidatingAdmissionPolicyBinding", binding)]
        .map(|(kind, spec)| object(REGISTRATION, kind, None, OUTAGE_POLICY, json!({"spec": spec})))
}

/// Returns CEL for whether a job's real controller is creating the object. A pod must also show that job's admission.
fn is_child_of(parent: &Framework) -> String {
    let is_owned = has_controller(
        "object",
        &format!("owner.kind == '{}' && owner.apiVersion.startsWith('{}/')", parent.kind, parent.group),
    );
    // An AppWrapper's Workload covers only the pod sets that its author declares.
    let is_wrapped = has("object", "labels", "workload.codeflare.dev/appwrapper");
    let is_paid = format!(
        "(request.kind.kind != 'Pod' || ({} && !{is_wrapped}))",
        has("object", "labels", keys::POD_SET_LABEL)
    );
    let may_update = format!(
        "authorizer.group('{}').resource('{}').subresource('status').namespace(request.namespace).check('update').allowed()",
        parent.group,
        parent.plural()
    );
    format!("{is_owned} && {is_paid} && {may_update}")
}

/// Follows the Configuration's `managedJobsNamespaceSelector` and `manageJobsWithoutQueueName`. So does the chart.
pub(super) fn configure(objects: &mut Vec<Value>, configuration: &Value) {
    let selector = &configuration["managedJobsNamespaceSelector"];
    if configuration["manageJobsWithoutQueueName"] != true {
        let bindings = objects.iter_mut().filter(|it| {
            it["kind"] == "ValidatingAdmissionPolicyBinding"
                && selector.as_object().is_some_and(|it| !it.is_empty())
        });
        return bindings.for_each(|it| it["spec"]["matchResources"] = json!({"namespaceSelector": selector}));
    }
    // Everything is queued in the selected namespaces. Elsewhere, only labelled objects are.
    objects.retain(|it| it["metadata"]["name"] != OUTAGE_POLICY);
    let entries = objects.iter_mut().filter_map(|it| it.get_mut("webhooks")?.as_array_mut()).flatten();
    for entry in entries.filter(|it| it["name"].as_str().is_some_and(|name| name.starts_with(UNQUEUED))) {
        entry["failurePolicy"] = "Fail".into();
        let own = &mut entry["namespaceSelector"];
        own["matchExpressions"] = [&*own, selector]
            .iter()
            .filter_map(|it| it["matchExpressions"].as_array())
            .flatten()
            .cloned()
            .collect();
        if let Some(labels) = selector.get("matchLabels") {
            own["matchLabels"] = labels.clone();
        }
    }
}

/// This is only for two replicas or more. With one, it would block the draining of that replica's node.
pub(super) fn disruption_budget(namespace: &str) -> Value {
    let spec = json!({
        "maxUnavailable": 1,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
        "selector": {"matchLabels": {"control-plane": "controller-manager"}},
    });
    object("policy/v1", "PodDisruptionBudget", Some(namespace), DEPLOYMENT, json!({"spec": spec}))
}
