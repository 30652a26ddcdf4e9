//! Enough OpenAPI for kubectl to leave validation to the server, compute patches and explain fields.

use http::Response;
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};

use super::discovery::RELEASE;
use super::patch::{APPLY, JSON, MERGE, STRATEGIC};
use super::{Body, reply, with_type};
use crate::catalog::{Catalog, Endpoint, endpoints};
use crate::error::{Error, Result};
use crate::json::Json;
use crate::schema::{Scalar, Schema, Shape};

/// A protobuf document that holds only `swagger: "2.0"`. kubectl fetches it for files of kind `List`.
const EMPTY_V2: &[u8] = b"\x0a\x032.0";

pub(super) fn respond(catalog: &Catalog, path: &[&str]) -> Result<Response<Body>> {
    let mut document = json!({});
    match path {
        ["v2"] => return Ok(with_type("application/octet-stream", Full::from(EMPTY_V2).boxed_unsync())),
        ["v3"] => {
            for prefix in endpoints(catalog).map(|endpoint| prefix(&endpoint)) {
                document.set(&["paths", &prefix, "serverRelativeURL"], format!("/openapi/v3/{prefix}"));
            }
        }
        ["v3", rest @ ..] => {
            endpoints(catalog)
                .filter(|endpoint| prefix(endpoint) == rest.join("/"))
                .for_each(|e| describe(&e, &mut document));
            document.get("paths").ok_or_else(Error::no_such_path)?;
            document.set(&["openapi"], "3.0.0");
            document.set(&["info"], json!({"title": "Kubernetes", "version": RELEASE}));
        }
        _ => return Err(Error::no_such_path()),
    }
    Ok(reply(200, document.to_string()))
}

fn prefix(endpoint: &Endpoint) -> String {
    format!("{}/{}", if endpoint.group().is_empty() { "api" } else { "apis" }, endpoint.api_version())
}

fn describe(endpoint: &Endpoint, document: &mut Value) {
    let resource = &endpoint.resource;
    let mut schema = match &endpoint.version().definition["schema"]["openAPIV3Schema"] {
        Value::Null => to_openapi(endpoint.schema()),
        declared => declared.clone(),
    };
    schema.set(&["x-kubernetes-group-version-kind"], json!([endpoint.group_version_kind()]));
    let name = format!("{}.{}", endpoint.api_version().replace('/', "."), resource.kind);
    document.set(&["components", "schemas", &name], schema);

    let patch_types = [JSON, MERGE, APPLY].into_iter().chain((!endpoint.is_custom()).then_some(STRATEGIC));
    let parameters = ["dryRun", "fieldManager", "fieldValidation"]
        .map(|name| json!({"name": name, "in": "query", "schema": {"type": "string"}}));
    let scope = if resource.namespaced { "namespaces/{namespace}/" } else { "" };
    let path = format!("/{}/{scope}{}/{{name}}", prefix(endpoint), resource.plural);
    document.set(&["paths", &path, "patch"], json!({
        "x-kubernetes-action": "patch", "x-kubernetes-group-version-kind": endpoint.group_version_kind(),
        "parameters": parameters,
        "requestBody": {"content": patch_types.map(|media_type| (media_type, json!({}))).collect::<Value>()},
        "responses": {"200": {"description": "OK"}},
    }));
}

fn to_openapi(schema: &Schema) -> Value {
    match &schema.shape {
        Shape::Any => json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}),
        Shape::Scalar(Scalar::Bool) => json!({"type": "boolean"}),
        Shape::Scalar(Scalar::Int32 | Scalar::Int64) => json!({"type": "integer"}),
        Shape::Scalar(_) => json!({"type": "string"}),
        Shape::List(list) => {
            let mut described = json!({"type": "array", "items": to_openapi(&list.items)});
            described.set(&["x-kubernetes-patch-strategy"], list.merge_key.map(|_| "merge"));
            described.set(&["x-kubernetes-patch-merge-key"], list.merge_key.filter(|key| !key.is_empty()));
            described
        }
        Shape::Object(object) => {
            let mut described = json!({"type": "object"});
            described.set(&["additionalProperties"], object.rest.as_deref().map(to_openapi));
            for (name, field) in &object.fields {
                let mut property = to_openapi(&field.schema);
                if field.retains_keys {
                    let merges = property.get("x-kubernetes-patch-strategy").is_some();
                    property.set(
                        &["x-kubernetes-patch-strategy"],
                        if merges { "merge,retainKeys" } else { "retainKeys" },
                    );
                }
                described.set(&["properties", name], property);
            }
            described
        }
    }
}
