//! An AdmissionReview, and the answer to it.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use berth_api::SmolStr;
use berth_api::field::{FieldError, summarize};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

pub(super) struct Review {
    uid: SmolStr,
    pub(super) namespace: SmolStr,
    pub(super) object: Value,
    pub(super) old_object: Option<Value>,
}

pub(super) struct Denial {
    code: u16,
    reason: &'static str,
    message: String,
}

impl Denial {
    pub(super) fn invalid(errors: &[FieldError]) -> Self {
        Self { code: 403, reason: "Forbidden", message: summarize(errors) }
    }

    pub(super) fn malformed(message: &str) -> Self {
        Self { code: 400, reason: "BadRequest", message: message.to_owned() }
    }

    /// Nothing is wrong with the object, and the same request may succeed later.
    pub(super) fn undecided(message: String) -> Self {
        Self { code: 503, reason: "ServiceUnavailable", message }
    }
}

impl From<FieldError> for Denial {
    fn from(error: FieldError) -> Self {
        Self::invalid(&[error])
    }
}

impl Review {
    pub(super) fn read(body: &[u8]) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Envelope<'a> {
            #[serde(borrow)]
            request: Request<'a>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Request<'a> {
            uid: SmolStr,
            namespace: Option<SmolStr>,
            #[serde(borrow)]
            object: Option<&'a RawValue>,
            #[serde(borrow)]
            old_object: Option<&'a RawValue>,
        }
        let Envelope { request } = serde_json::from_slice(body)?;
        Ok(Self {
            uid: request.uid,
            namespace: request.namespace.unwrap_or_default(),
            object: request.object.map(without_managed_fields).transpose()?.unwrap_or_default(),
            old_object: request.old_object.map(without_managed_fields).transpose()?,
        })
    }

    /// The patch is the difference between two JSON documents, so it holds the intended change and nothing else.
    pub(super) fn answer(&self, verdict: Result<Option<Value>, Denial>) -> Value {
        let mut response = json!({"uid": self.uid, "allowed": verdict.is_ok()});
        match verdict {
            Ok(Some(changed)) if changed != self.object => {
                response["patchType"] = json!("JSONPatch");
                response["patch"] =
                    json!(STANDARD.encode(json!(json_patch::diff(&self.object, &changed)).to_string()));
            }
            Ok(_) => {}
            Err(Denial { code, reason, message }) => {
                response["status"] = json!({"code": code, "reason": reason, "message": message})
            }
        }
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }
}

/// No rule reads them, and they are often half of an object.
fn without_managed_fields(object: &RawValue) -> serde_json::Result<Value> {
    fn parse(json: &RawValue, depth: usize) -> serde_json::Result<Value> {
        let Ok(fields) = serde_json::from_str::<BTreeMap<String, &RawValue>>(json.get()) else {
            return serde_json::from_str(json.get());
        };
        let kept =
            fields.into_iter().filter(|(key, _)| depth == 0 || key != "managedFields").map(|(key, value)| {
                let value = if depth == 0 && key == "metadata" {
                    parse(value, 1)
                } else {
                    serde_json::from_str(value.get())
                };
                Ok((key, value?))
            });
        kept.collect::<Result<Map<_, _>, _>>().map(Value::Object)
    }
    parse(object, 0)
}
