//! Get and list.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use http::Response;
use serde_json::json;

use super::{Body, Call};
use crate::error::{Error, Result};
use crate::json::Json;
use crate::selector::Filter;
use crate::store::{Stored, scan};

impl Call {
    pub(super) fn stored(&self) -> Option<Arc<Stored>> {
        self.sandbox.state().get(&self.endpoint.resource.name, &self.key()).cloned()
    }

    pub(super) fn not_found(&self) -> Error {
        Error::not_found(&self.endpoint, &self.name)
    }

    pub(super) fn filter(&self) -> Result<Filter> {
        Filter::parse(
            &self.endpoint,
            &self.namespace,
            self.parameter("labelSelector"),
            self.parameter("fieldSelector"),
        )
    }

    pub(super) async fn get(&self) -> Result<Response<Body>> {
        self.reply_with(200, &self.stored().ok_or_else(|| self.not_found())?).await
    }

    pub(super) async fn list(&self) -> Result<Response<Body>> {
        let filter = self.filter()?;
        let limit = self.number("limit")?.filter(|limit| *limit > 0).unwrap_or(usize::MAX);
        let (revision, page, remaining) = {
            let state = self.sandbox.state();
            let (revision, after) = self.starting_point(state.revision)?;
            let (page, remaining) = state.read_at(&self.endpoint.resource.name, revision, |objects| {
                let mut matching =
                    scan(objects, &self.namespace, &after).filter(|stored| filter.matches(&stored.value));
                (matching.by_ref().take(limit).cloned().collect::<Vec<_>>(), matching.count())
            })?;
            (revision, page, remaining)
        };
        let mut metadata = json!({"resourceVersion": revision.to_string()});
        if let Some(last) = page.last().filter(|_| remaining > 0) {
            metadata.set(&["continue"], BASE64_URL_SAFE_NO_PAD.encode(format!("{revision} {}", last.key())));
            metadata.set(&["remainingItemCount"], (!filter.has_selectors()).then_some(remaining));
        }
        self.reply_with_list(&page, metadata).await
    }

    /// The revision to read, and the key to start after.
    fn starting_point(&self, newest: u64) -> Result<(u64, String)> {
        let token = self.parameter("continue");
        let asked = self.number("resourceVersion")?.unwrap_or(0);
        if !token.is_empty() {
            let decoded =
                BASE64_URL_SAFE_NO_PAD.decode(token).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            let point = decoded.as_ref().and_then(|text| text.split_once(' '));
            let point = point.and_then(|(revision, key)| Some((revision.parse().ok()?, key.to_owned())));
            return point.filter(|_| asked == 0).ok_or_else(|| {
                Error::bad_request("continue key is not valid, or was sent with a resource version")
            });
        }
        if asked > newest {
            let message = format_args!("Timeout: Too large resource version: {asked}, current: {newest}");
            let details = json!({"causes": [{"reason": "ResourceVersionTooLarge"}], "retryAfterSeconds": 1});
            return Err(Error { details, ..Error::new(504, "Timeout", message) });
        }
        let exact = match self.parameter("resourceVersionMatch") {
            "" => !self.parameter("limit").is_empty(),
            other => other == "Exact",
        };
        Ok((if exact && asked > 0 { asked } else { newest }, String::new()))
    }
}
