//! An AdmissionReview, and the answer to it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use berth_api::field::{FieldError, summarize};
use berth_api::meta::ObjectMeta;
use berth_api::{SmolStr, WithoutManagedFields, documents};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::weight::{self, MAX_OBJECT_WEIGHT};
use crate::access::User;

pub(super) struct Review {
    uid: SmolStr,
    pub(super) namespace: SmolStr,
    pub(super) user: User,
    pub(super) object: Value,
    pub(super) old_object: Option<Value>,
}

#[derive(Serialize)]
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

/// A review as it is sent, with its objects read as `T` and its user as `U`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Request<T, U = IgnoredAny> {
    pub(super) uid: SmolStr,
    namespace: Option<SmolStr>,
    user_info: Option<U>,
    pub(super) object: Option<T>,
    pub(super) old_object: Option<T>,
}

impl<T: DeserializeOwned, U: DeserializeOwned> Request<T, U> {
    pub(super) fn read(body: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(body).map(|Envelope { request }| request)
    }
}

#[derive(Deserialize)]
pub(super) struct Envelope<T> {
    pub(super) request: T,
}

impl Review {
    pub(super) fn read(body: &[u8]) -> serde_json::Result<Self> {
        let request = Request::<WithoutManagedFields, User>::read(body)?;
        Ok(Self {
            uid: request.uid,
            namespace: request.namespace.unwrap_or_default(),
            user: request.user_info.unwrap_or_default(),
            object: request.object.map(|it| it.0).unwrap_or_default(),
            old_object: request.old_object.map(|it| it.0),
        })
    }

    /// The patch is the difference between two JSON documents, so it holds the intended change and nothing else.
    pub(super) fn answer(
        &self,
        verdict: Result<Option<Value>, Denial>,
        warnings: Vec<String>,
    ) -> serde_json::Result<Vec<u8>> {
        let mut response = Response { warnings, ..Response::allowing(&self.uid) };
        match verdict {
            Ok(Some(changed)) if changed != self.object => {
                let patch = serde_json::to_vec(&json_patch::diff(&self.object, &changed))?;
                (response.patch_type, response.patch) = (Some("JSONPatch"), Some(STANDARD.encode(patch)));
            }
            Ok(_) => {}
            Err(denial) => (response.allowed, response.status) = (false, Some(denial)),
        }
        response.to_json()
    }
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Response<'a> {
    uid: &'a str,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Denial>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
}

impl<'a> Response<'a> {
    pub(super) fn allowing(uid: &'a str) -> Self {
        Self { uid, allowed: true, ..Self::default() }
    }

    pub(super) fn to_json(&self) -> serde_json::Result<Vec<u8>> {
        wrap_response("admission.k8s.io/v1", "AdmissionReview", self)
    }
}

/// Returns a refusal if the review would take too much memory to parse.
pub(super) fn refuse_if_too_heavy(body: &[u8]) -> serde_json::Result<Option<Vec<u8>>> {
    let Envelope { request } = serde_json::from_slice::<Envelope<Request<&RawValue>>>(body)?;
    let object = request.object.map_or("", RawValue::get);
    // The old object may be larger, so that an oversized one that is already stored can be reduced.
    let verdict = weight::check(object.as_bytes(), MAX_OBJECT_WEIGHT)
        .and_then(|()| weight::check(body, 3 * MAX_OBJECT_WEIGHT));
    let Err(cause) = verdict else { return Ok(None) };
    let status = Some(FieldError::forbidden("object", cause).into());
    Response { uid: &request.uid, status, ..Response::default() }.to_json().map(Some)
}

/// The body of an answer to a review of that kind.
pub(super) fn wrap_response(
    api_version: &str,
    kind: &str,
    response: &impl Serialize,
) -> serde_json::Result<Vec<u8>> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Answer<'a, T> {
        api_version: &'a str,
        kind: &'a str,
        response: T,
    }
    serde_json::to_vec(&Answer { api_version, kind, response })
}

pub(super) fn metadata(object: &Value) -> Result<ObjectMeta, FieldError> {
    documents::decode_at::<Option<_>>(&object["metadata"], &"metadata".into()).map(Option::unwrap_or_default)
}
