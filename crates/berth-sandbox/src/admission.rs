//! Mutating and validating admission webhooks.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;
use serde_json::{Value, json};

use crate::Sandbox;
use crate::catalog::Endpoint;
use crate::error::{Error, Result};
use crate::fields::entry::{Entry, Managed};
use crate::json::Json;
use crate::rest::{Call, patch};
use crate::selector::selects;
use crate::store::{self, State, Stored};
use crate::webhook::WebhookTarget;

/// Every configured hook, in calling order.
#[derive(Default)]
pub(crate) struct Hooks {
    mutating: Vec<Value>,
    validating: Vec<Value>,
}

impl Hooks {
    pub(crate) fn read(state: &State) -> Self {
        let hooks = |stage| {
            let configurations =
                state.objects(&format!("{stage}webhookconfigurations.admissionregistration.k8s.io"), "");
            configurations.flat_map(|stored| stored.value["webhooks"].items()).cloned().collect()
        };
        Self { mutating: hooks("mutating"), validating: hooks("validating") }
    }
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum Operation {
    Create,
    Update,
    Delete,
}

/// One attempt at a write, as webhooks see it. Objects are in the version of the request.
pub(crate) struct Admission<'a> {
    pub call: &'a Call,
    pub operation: Operation,
    pub old: Option<&'a Arc<Stored>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Request<'a> {
    #[serde(flatten)]
    about: Value,
    object: Option<Managed<'a>>,
    old_object: Option<Managed<'a>>,
}

impl Admission<'_> {
    fn sandbox(&self) -> &Sandbox {
        &self.call.sandbox
    }

    pub(crate) async fn mutate(&self, object: &mut Value, entries: &[Entry]) -> Result<()> {
        let hooks = self.sandbox().state().hooks.clone();
        let (mut again, mut called) = (Vec::new(), Vec::new());
        for hook in &hooks.mutating {
            let Some(endpoint) = self.endpoint_for(hook, object) else { continue };
            if self.mutate_by(hook, &endpoint, object, entries).await? {
                again.append(&mut called);
            }
            if hook["reinvocationPolicy"] == "IfNeeded" {
                called.push((hook, endpoint));
            }
        }
        for (hook, endpoint) in again {
            self.mutate_by(hook, &endpoint, object, entries).await?;
        }
        Ok(())
    }

    /// `object` is null for a deletion.
    pub(crate) async fn validate(&self, object: &Value, entries: &[Entry]) -> Result<()> {
        let hooks = self.sandbox().state().hooks.clone();
        for hook in &hooks.validating {
            let Some(endpoint) = self.endpoint_for(hook, object) else { continue };
            let converted = self.converted(object, &endpoint).await?;
            self.ask(hook, &endpoint, converted.as_ref().unwrap_or(object), entries).await?;
        }
        Ok(())
    }

    async fn converted(&self, object: &Value, to: &Endpoint) -> Result<Option<Value>> {
        if object.is_null() || object["apiVersion"] == to.api_version() {
            return Ok(None);
        }
        Ok(Some(self.sandbox().convert(object.clone(), to).await?))
    }

    /// Tells whether the hook changed the object.
    async fn mutate_by(
        &self,
        hook: &Value,
        endpoint: &Endpoint,
        object: &mut Value,
        entries: &[Entry],
    ) -> Result<bool> {
        let converted = self.converted(object, endpoint).await?;
        let response = self.ask(hook, endpoint, converted.as_ref().unwrap_or(object), entries).await?;
        let broken = |why: String| {
            Error::internal(format_args!("admission webhook {} sent a bad patch: {why}", hook["name"]))
        };
        let patch =
            BASE64_STANDARD.decode(response["patch"].text()).map_err(|error| broken(error.to_string()))?;
        if patch.is_empty() || patch == b"[]" {
            return Ok(false);
        }
        if response["patchType"] != "JSONPatch" || object.is_null() {
            return Err(broken("it needs patchType JSONPatch, and an object to change".into()));
        }
        let mut operations = patch::parse_operations(&patch).map_err(|error| broken(error.message))?;
        operations.retain(|operation| !operation.path().as_str().starts_with("/metadata/managedFields"));
        let mut patched = converted.unwrap_or_else(|| object.take());
        patch::apply_operations(&mut patched, operations).map_err(|error| broken(error.message))?;
        patched.unset(&["metadata", "managedFields"]);
        if let Some(why) = endpoint.decode(&mut patched).malformed {
            return Err(broken(why));
        }
        patched.set(&["apiVersion"], endpoint.api_version());
        *object = self.sandbox().convert(patched, &self.call.endpoint).await?;
        Ok(true)
    }

    /// The hook's response if it allows the write; null if it failed and may be ignored.
    async fn ask(
        &self,
        hook: &Value,
        endpoint: &Endpoint,
        object: &Value,
        entries: &[Entry],
    ) -> Result<Value> {
        let old = match self.old {
            Some(old) => Some(self.sandbox().present(old, endpoint).await?),
            None => None,
        };
        let request = Request {
            about: self.describe(endpoint, object),
            object: (!object.is_null()).then_some(Managed(object, entries)),
            old_object: old.as_ref().map(|old| old.managed()),
        };
        let target = WebhookTarget::from_client_config(&hook["clientConfig"]);
        let timeout = Duration::from_secs(hook["timeoutSeconds"].as_u64().unwrap_or(10));
        let response = match self
            .sandbox()
            .review(&target, ("admission.k8s.io/v1", "AdmissionReview"), request, timeout)
            .await
        {
            Ok(response) => response,
            Err(_) if hook["failurePolicy"] == "Ignore" => return Ok(Value::Null),
            Err(why) => {
                return Err(Error::internal(format_args!("failed calling webhook {}: {why}", hook["name"])));
            }
        };
        response["warnings"].texts().for_each(|warning| self.call.warn(warning.into()));
        if response["allowed"] == true { Ok(response) } else { Err(denial(hook, &response["status"])) }
    }

    fn describe(&self, endpoint: &Endpoint, object: &Value) -> Value {
        let call = self.call;
        let resource = |of: &Endpoint| json!({"group": of.group(), "version": of.version_name(), "resource": of.resource.plural});
        let name = self.old.map_or(object.name(), |old| old.value.name());
        let mut about = json!({
            "kind": endpoint.group_version_kind(), "resource": resource(endpoint),
            "requestKind": call.endpoint.group_version_kind(), "requestResource": resource(&call.endpoint),
            "operation": self.operation, "dryRun": call.dry_run,
            "userInfo": {"username": crate::USER, "groups": ["system:masters", "system:authenticated"]},
            "options": {"apiVersion": "meta.k8s.io/v1", "kind": self.options_kind()},
        });
        let subresource = call.subresource();
        for (field, text) in [
            ("name", name),
            ("namespace", &call.namespace),
            ("subResource", subresource),
            ("requestSubResource", subresource),
        ] {
            about.set(&[field], (!text.is_empty()).then_some(text));
        }
        about
    }

    fn options_kind(&self) -> &'static str {
        match self.operation {
            Operation::Create => "CreateOptions",
            Operation::Update => "UpdateOptions",
            Operation::Delete => "DeleteOptions",
        }
    }

    /// The version in which a hook wants to see this write, if it wants to.
    fn endpoint_for(&self, hook: &Value, object: &Value) -> Option<Endpoint> {
        let asked = &self.call.endpoint;
        // Otherwise a broken hook could never be removed.
        if asked.group() == "admissionregistration.k8s.io" {
            return None;
        }
        let covers =
            |endpoint: &Endpoint| hook["rules"].items().iter().any(|rule| self.is_covered(rule, endpoint));
        let equivalents = Endpoint::all_of(&asked.resource).filter(|_| hook["matchPolicy"] != "Exact");
        let endpoint = std::iter::once(asked.clone()).chain(equivalents).find(covers)?;
        let sides = [Some(object).filter(|object| !object.is_null()), self.old.map(|old| &*old.value)];
        let selected =
            sides.iter().flatten().any(|side| selects(&hook["objectSelector"], side.meta("labels")));
        let in_namespace = |namespace: &Value| selects(&hook["namespaceSelector"], namespace.meta("labels"));
        let in_scope = if &*asked.resource.name == "namespaces" {
            sides.into_iter().flatten().next().is_some_and(in_namespace)
        } else {
            let key = store::key("", &self.call.namespace);
            self.sandbox()
                .state()
                .get("namespaces", &key)
                .is_none_or(|namespace| in_namespace(&namespace.value))
        };
        (selected && in_scope).then_some(endpoint)
    }

    fn is_covered(&self, rule: &Value, endpoint: &Endpoint) -> bool {
        let allows = |field: &str, wanted| rule[field].texts().any(|entry| entry == "*" || entry == wanted);
        let subresource = self.call.subresource();
        let names_resource = |entry: &str| {
            let (resource, sub) = entry.split_once('/').unwrap_or((entry, ""));
            (resource == "*" || resource == endpoint.resource.plural) && (sub == "*" || sub == subresource)
        };
        let operation = match self.operation {
            Operation::Create => "CREATE",
            Operation::Update => "UPDATE",
            Operation::Delete => "DELETE",
        };
        rule["resources"].texts().any(names_resource)
            && allows("operations", operation)
            && allows("apiGroups", endpoint.group())
            && allows("apiVersions", endpoint.version_name())
            && rule["scope"] != if endpoint.resource.namespaced { "Cluster" } else { "Namespaced" }
    }
}

fn denial(hook: &Value, status: &Value) -> Error {
    let code = u16::try_from(status["code"].int()).ok().filter(|code| (400..600).contains(code));
    let why =
        [&status["message"], &status["reason"]].into_iter().map(Json::text).find(|text| !text.is_empty());
    let why = why.map_or(" without explanation".into(), |why| format!(": {why}"));
    let message = format_args!("admission webhook {} denied the request{why}", hook["name"]);
    Error {
        details: status["details"].clone(),
        ..Error::new(code.unwrap_or(400), status["reason"].text(), message)
    }
}
