//! An AdmissionReview, and the answer to it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use berth_api::field::{FieldError, summarize};
use berth_api::{Lean, SmolStr};
use serde::Deserialize;
use serde_json::{Value, json};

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
        struct Envelope {
            request: Request,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Request {
            uid: SmolStr,
            namespace: Option<SmolStr>,
            object: Option<Lean>,
            old_object: Option<Lean>,
        }
        let Envelope { request } = serde_json::from_slice(body)?;
        Ok(Self {
            uid: request.uid,
            namespace: request.namespace.unwrap_or_default(),
            object: request.object.map(|it| it.0).unwrap_or_default(),
            old_object: request.old_object.map(|it| it.0),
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
