//! Reads request bodies, within limits.

use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde_json::Value;

use super::{Call, protobuf};
use crate::error::{Error, Result};
use crate::json::{Json, depth};
use crate::schema::Schema;
use crate::schema::decode::Decoded;

pub(super) const MAX_BYTES: usize = 3 << 20;
/// Far enough below serde_json's limit that clients can read any object inside a list or a review.
pub(super) const MAX_DEPTH: usize = 100;

pub(super) fn check_size(bytes: usize) -> Result<()> {
    if bytes > MAX_BYTES { Err(oversized()) } else { Ok(()) }
}

fn oversized() -> Error {
    Error::too_large(format_args!("limit is {MAX_BYTES}"))
}

pub(crate) async fn read<B>(body: B) -> Result<Bytes>
where
    B: hyper::body::Body<Data = Bytes>,
    B::Error: Into<Box<dyn std::error::Error + Send + Sync>>,
{
    match Limited::new(body, MAX_BYTES).collect().await {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(oversized()),
        Err(error) => Err(Error::bad_request(error)),
    }
}

pub(super) fn unsupported_media_type(accepted: &str) -> Error {
    let message = format_args!(
        "the body of the request was in an unknown format - accepted media types include: {accepted}"
    );
    Error::new(415, "UnsupportedMediaType", message)
}

pub(super) fn json_object(bytes: &[u8]) -> Result<Value> {
    bounded_object(serde_json::from_slice(bytes).map_err(|error| format!("error decoding JSON: {error}")))
}

pub(super) fn yaml_object(bytes: &[u8]) -> Result<Value> {
    let parsed = serde_json::from_slice(bytes).or_else(|_| serde_saphyr::from_slice(bytes));
    bounded_object(parsed.map_err(|error| format!("error decoding YAML: {:.500}", error.to_string())))
}

fn bounded_object(parsed: std::result::Result<Value, String>) -> Result<Value> {
    match parsed.map_err(Error::bad_request)? {
        value if !value.is_object() => Err(Error::bad_request("the body is not an object")),
        value if depth(&value) > MAX_DEPTH => {
            Err(Error::bad_request(format_args!("exceeded max depth of {MAX_DEPTH}")))
        }
        value => Ok(value),
    }
}

impl Call {
    pub(super) fn parse(&self, bytes: &[u8], schema: &Schema) -> Result<Value> {
        match self.content_type() {
            "" | "application/json" => json_object(bytes),
            "application/yaml" => yaml_object(bytes),
            "application/vnd.kubernetes.protobuf" if !self.endpoint.is_custom() => {
                protobuf::decode(schema, bytes).ok_or_else(|| Error::bad_request("error decoding protobuf"))
            }
            _ => Err(unsupported_media_type("application/json, application/yaml")),
        }
    }

    /// Why an object cannot be this endpoint's, given what decoding it found.
    pub(super) fn objection(&self, decoded: Decoded) -> Option<String> {
        let mut unknown = decoded.unknown_fields.iter().map(|field| format!("unknown field {field:?}"));
        match self.parameter("fieldValidation") {
            _ if decoded.malformed.is_some() => return decoded.malformed,
            "Strict" if unknown.len() > 0 => {
                return Some(format!(
                    "strict decoding error: {}",
                    unknown.take(100).collect::<Vec<_>>().join(", ")
                ));
            }
            "Ignore" => {}
            _ => unknown.by_ref().take(100).for_each(|warning| self.warn(warning)),
        }
        None
    }

    /// Built-in kinds may leave out `apiVersion` and `kind`.
    pub(super) fn check_type(&self, object: &mut Value) -> Result<()> {
        for (field, wanted) in
            [("apiVersion", self.endpoint.api_version()), ("kind", &self.endpoint.resource.kind)]
        {
            if object[field].text().is_empty() && !self.endpoint.is_custom() {
                object.set(&[field], wanted);
            } else if object[field] != wanted {
                let message = format_args!(
                    "the {field} in the data ({}) does not match the expected {field} ({wanted})",
                    object[field]
                );
                return Err(Error::bad_request(message));
            }
        }
        Ok(())
    }

    /// Makes an object agree with the URL.
    pub(super) fn check_identity(&self, object: &mut Value) -> Result<()> {
        if !self.name.is_empty() && object.name() != self.name {
            let (sent, asked) = (object.name(), &self.name);
            return Err(Error::bad_request(format_args!(
                "the name of the object ({sent}) does not match the name on the URL ({asked})"
            )));
        }
        if !self.namespace.is_empty() && ![self.namespace.as_str(), ""].contains(&object.namespace()) {
            return Err(Error::bad_request(
                "the namespace of the provided object does not match the namespace sent on the request",
            ));
        }
        object
            .set(&["metadata", "namespace"], (!self.namespace.is_empty()).then_some(self.namespace.as_str()));
        Ok(())
    }
}
