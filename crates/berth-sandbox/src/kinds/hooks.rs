//! Mutating and validating webhook configurations.

use serde_json::{Value, json};

use super::{Behavior, PLAIN};
use crate::error::{Fault, Problems};
use crate::json::Json;

pub(super) const CONFIGURATION: Behavior = Behavior {
    has_generation: true,
    update_needs_version: true,
    defaults,
    validate,
    columns: &[("Webhooks", |configuration| configuration["webhooks"].items().len().to_string())],
    ..PLAIN
};

fn defaults(configuration: &mut Value) {
    let mutates = configuration["kind"] == "MutatingWebhookConfiguration";
    for hook in configuration.items_mut("webhooks") {
        hook.set_default(&["failurePolicy"], "Fail");
        hook.set_default(&["matchPolicy"], "Equivalent");
        hook.set_default(&["namespaceSelector"], json!({}));
        hook.set_default(&["objectSelector"], json!({}));
        hook.set_default(&["timeoutSeconds"], 10);
        hook.set_default(&["reinvocationPolicy"], mutates.then_some("Never"));
        if let Some(service) = hook.at_mut(&["clientConfig", "service"]) {
            service.set_default(&["port"], 443);
        }
        hook.items_mut("rules").iter_mut().for_each(|rule| rule.set_default(&["scope"], "*"));
    }
}

fn validate(configuration: &Value, _: Option<&Value>, problems: &mut Problems) {
    for (index, hook) in configuration["webhooks"].items().iter().enumerate() {
        let field = |name| format!("webhooks[{index}].{name}");
        problems.require(field("name"), &hook["name"]);
        problems.one_of(field("failurePolicy"), &hook["failurePolicy"], &["Fail", "Ignore"]);
        problems.one_of(field("matchPolicy"), &hook["matchPolicy"], &["Equivalent", "Exact"]);
        problems.one_of(field("sideEffects"), &hook["sideEffects"], &["None", "NoneOnDryRun"]);
        if !(1..=30).contains(&hook["timeoutSeconds"].int()) {
            problems.invalid(
                field("timeoutSeconds"),
                &hook["timeoutSeconds"],
                "must be between 1 and 30 seconds",
            );
        }
        if hook["clientConfig"]["url"].is_null() == hook["clientConfig"]["service"].is_null() {
            problems.add(Fault::Required, field("clientConfig"), "exactly one of url or service is required");
        }
        if !hook["admissionReviewVersions"].lists("v1") {
            problems.add(Fault::Required, field("admissionReviewVersions"), "the sandbox sends only v1");
        }
        if !hook["matchConditions"].is_null() {
            problems.add(
                Fault::Forbidden,
                field("matchConditions"),
                "the sandbox does not support match conditions",
            );
        }
    }
}
