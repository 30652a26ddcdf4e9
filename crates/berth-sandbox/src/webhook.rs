//! The way out to admission and conversion webhooks.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use serde::Serialize;
use serde_json::Value;

use crate::Sandbox;
use crate::json::Json;

pub(crate) type Caller = Arc<dyn Fn(WebhookCall) -> BoxFuture<'static, Result<Bytes, String>> + Send + Sync>;

/// A review to deliver. The answer is the body that the webhook would send back.
#[derive(Clone, Debug)]
pub struct WebhookCall {
    /// From the hook's `clientConfig`.
    pub target: WebhookTarget,
    /// An `AdmissionReview` or a `ConversionReview`, as JSON.
    pub review: Bytes,
}

/// Where a webhook's configuration says that it listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WebhookTarget {
    Service { namespace: String, name: String, path: String },
    Url(String),
}

impl WebhookTarget {
    pub(crate) fn from_client_config(config: &Value) -> Self {
        let field = |name| config["service"][name].text().into();
        match config["url"].as_str() {
            Some(url) => Self::Url(url.into()),
            None => Self::Service { namespace: field("namespace"), name: field("name"), path: field("path") },
        }
    }

    /// The path of the request, such as `/mutate-batch-v1-job`.
    pub fn path(&self) -> &str {
        match self {
            Self::Service { path, .. } => path,
            Self::Url(url) => url.match_indices('/').nth(2).map_or("", |(start, _)| &url[start..]),
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Review<'a, T> {
    api_version: &'a str,
    kind: &'a str,
    request: Identified<'a, T>,
}

#[derive(Serialize)]
struct Identified<'a, T> {
    uid: &'a str,
    #[serde(flatten)]
    rest: T,
}

impl Sandbox {
    /// Sends a review, and returns the `response` in the answer.
    pub(crate) async fn review(
        &self,
        target: &WebhookTarget,
        (api_version, kind): (&str, &str),
        request: impl Serialize,
        timeout: Duration,
    ) -> Result<Value, String> {
        let (caller, uid) = {
            let mut state = self.state();
            (state.caller.clone().ok_or("the sandbox has no webhook caller")?, state.new_uid())
        };
        let review = Review { api_version, kind, request: Identified { uid: &uid, rest: request } };
        let review = serde_json::to_vec(&review).map_err(|error| error.to_string())?.into();
        let call = caller(WebhookCall { target: target.clone(), review });
        let answer = tokio::time::timeout(timeout, call).await.map_err(|_| "context deadline exceeded")??;
        let mut answer: Value =
            serde_json::from_slice(&answer).map_err(|error| format!("invalid answer: {error}"))?;
        if answer["apiVersion"] != api_version || answer["kind"] != kind {
            return Err(format!("expected webhook response of {api_version}, Kind={kind}"));
        }
        let response = answer.unset(&["response"]).unwrap_or_default();
        if response["uid"] != uid {
            return Err(format!("expected response.uid={uid:?}, got {}", response["uid"]));
        }
        Ok(response)
    }
}
