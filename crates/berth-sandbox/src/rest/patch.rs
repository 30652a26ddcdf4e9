//! The four kinds of patch.

use std::sync::Arc;

use http::Response;
use json_patch::{AddOperation, PatchOperation};
use serde_json::Value;

use super::body::{MAX_BYTES, MAX_DEPTH, json_object, unsupported_media_type, yaml_object};
use super::write::{Draft, Edit};
use super::{Body, Call, strategic};
use crate::error::{Error, Fault, Problems, Result};
use crate::fields::entry::take_entries;
use crate::json::{Json, depth};
use crate::schema::decode::decode_applied;
use crate::store::Stored;

const MAX_OPERATIONS: usize = 10_000;
pub(super) const JSON: &str = "application/json-patch+json";
pub(super) const MERGE: &str = "application/merge-patch+json";
pub(super) const STRATEGIC: &str = "application/strategic-merge-patch+json";
pub(super) const APPLY: &str = "application/apply-patch+yaml";

pub(super) enum Patch {
    Json(Vec<PatchOperation>),
    Merge(Value),
    Strategic(Value),
    Apply(Value),
}

impl Patch {
    fn concerns_managed_fields(&self) -> bool {
        match self {
            Patch::Json(operations) => {
                operations.iter().any(|op| op.path().as_str().starts_with("/metadata/managedFields"))
            }
            _ => false,
        }
    }
}

impl Call {
    pub(super) async fn patch(&self, body: &[u8]) -> Result<Response<Body>> {
        let mut problems = Problems::default();
        if self.content_type() == APPLY && self.parameter("fieldManager").is_empty() {
            problems.add(Fault::Required, "fieldManager", "is required for apply patch");
        } else if self.content_type() != APPLY && self.query.contains_key("force") {
            problems.add(Fault::Forbidden, "force", "may not be specified for non-apply patch");
        }
        let patch = match self.content_type() {
            JSON => parse_operations(body).map(Patch::Json),
            MERGE => json_object(body).map(Patch::Merge),
            STRATEGIC if !self.endpoint.is_custom() => json_object(body).map(Patch::Strategic),
            APPLY => yaml_object(body).map(Patch::Apply),
            _ => return Err(unsupported_media_type(&[JSON, MERGE, APPLY].join(", "))),
        };
        self.check_options("PatchOptions", problems)?;
        self.edit(&Edit::Patch(patch?)).await
    }

    pub(super) async fn patched(&self, live: Option<&Arc<Stored>>, patch: &Patch) -> Result<Draft> {
        let mut object = match (patch, live) {
            (Patch::Apply(config), _) => return self.applied(live, config).await,
            (_, None) => return Err(self.not_found()),
            (_, Some(live)) if patch.concerns_managed_fields() => serde_json::json!(live.managed()),
            (_, Some(live)) => Value::clone(&live.value),
        };
        match patch {
            Patch::Json(operations) => apply_operations(&mut object, operations.clone())?,
            Patch::Strategic(patch) => strategic::merge(self.endpoint.schema(), &mut object, patch)?,
            Patch::Merge(patch) | Patch::Apply(patch) => json_patch::merge(&mut object, patch),
        }
        self.check_type(&mut object)?;
        let entries = take_entries(&mut object);
        if let Some(why) = self.objection(self.endpoint.decode(&mut object)) {
            let mut problems = Problems::default();
            problems.add(Fault::Invalid, "patch", why);
            problems.check("", "", "")?;
        }
        self.check_identity(&mut object)?;
        self.track(live, Draft { object, entries }).await
    }

    async fn applied(&self, live: Option<&Arc<Stored>>, config: &Value) -> Result<Draft> {
        if config["apiVersion"] != self.endpoint.api_version()
            || config["kind"] != self.endpoint.resource.kind
        {
            let (api_version, kind) = (config["apiVersion"].text(), config["kind"].text());
            return Err(Error::bad_request(format_args!("invalid object type: {api_version}, Kind={kind}")));
        }
        if !config.meta("managedFields").is_null() {
            return Err(Error::bad_request("metadata.managedFields must be nil"));
        }
        let entries = live.map(|live| live.entries.clone()).unwrap_or_default();
        let (mut object, entries) =
            self.manager().apply(live.map(|live| &*live.value), entries, config, self.flag("force")).await?;
        if let Some(why) = decode_applied(self.endpoint.schema(), &mut object).malformed {
            return Err(Error::unclassified(format_args!(
                "failed to convert new object to proper version: {why}"
            )));
        }
        (self.endpoint.resource.behavior.defaults)(&mut object);
        self.check_identity(&mut object)?;
        Ok(Draft { object, entries: Some(entries) })
    }
}

pub(crate) fn parse_operations(bytes: &[u8]) -> Result<Vec<PatchOperation>> {
    let operations: Vec<Value> = serde_json::from_slice(bytes)
        .map_err(|error| Error::bad_request(format_args!("error decoding patch: {error}")))?;
    if operations.len() > MAX_OPERATIONS {
        let count = operations.len();
        return Err(Error::too_large(format_args!(
            "The allowed maximum operations in a JSON patch is {MAX_OPERATIONS}, got {count}"
        )));
    }
    operations.into_iter().map(|operation| serde_json::from_value(operation).map_err(rejected)).collect()
}

fn rejected(why: impl std::fmt::Display) -> Error {
    Error::new(
        422,
        "Invalid",
        format_args!("the server rejected our request due to an error in our request: {why}"),
    )
}

pub(crate) fn apply_operations(object: &mut Value, operations: Vec<PatchOperation>) -> Result<()> {
    let mut copied_bytes = 0;
    for operation in operations {
        let found = |path: &str| object.pointer(path).unwrap_or(&Value::Null);
        let placed = match &operation {
            PatchOperation::Add(add) => &add.value,
            PatchOperation::Replace(replace) => &replace.value,
            PatchOperation::Move(moved) => found(moved.from.as_str()),
            PatchOperation::Copy(copy) => {
                copied_bytes += found(copy.from.as_str()).to_string().len();
                found(copy.from.as_str())
            }
            _ => &Value::Null,
        };
        if copied_bytes > MAX_BYTES || operation.path().count() + depth(placed) > MAX_DEPTH {
            return Err(rejected("the result is too large or too deeply nested"));
        }
        // Kubernetes departs from RFC 6902: a missing field can be replaced, and tests as null.
        let in_object = operation.path().parent().is_some_and(|parent| found(parent.as_str()).is_object());
        let operation = match operation {
            PatchOperation::Replace(op) if in_object => {
                PatchOperation::Add(AddOperation { path: op.path, value: op.value })
            }
            PatchOperation::Test(op)
                if in_object && op.value.is_null() && found(op.path.as_str()).is_null() =>
            {
                continue;
            }
            other => other,
        };
        json_patch::patch_unsafe(object, &[operation]).map_err(rejected)?;
    }
    Ok(())
}
