//! Who a caller is and what they may do. The API server decides both.

mod client_certificates;
#[cfg(test)]
pub(crate) mod tests;
mod ttl_cache;

use std::collections::BTreeMap;
use std::time::Duration;

use berth_api::resource::{Key, Resource};
use berth_control::{Failure, Request, Verb};
use berth_runtime::Client;
use http::header::AUTHORIZATION;
use http::{HeaderMap, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

pub(crate) use self::client_certificates::ClientCertificates;
pub(crate) use self::ttl_cache::TtlCache;

const TOKEN_REVIEW: Resource = Resource::of("authentication.k8s.io/v1", "TokenReview", "tokenreviews");
const ACCESS_REVIEW: Resource =
    Resource::of("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews");
const REVIEW_TIMEOUT: Duration = Duration::from_secs(10);
const REVIEWS_AT_ONCE: usize = 32;
/// Anyone who reaches the port can cause a review, so they must not be able to flood the API server.
const REVIEWS_PER_SECOND: f64 = 100.0;
const MAX_TOKEN_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct User {
    pub username: String,
    pub(crate) uid: String,
    pub(crate) groups: Vec<String>,
    pub(crate) extra: BTreeMap<String, Vec<String>>,
}

/// What a caller wants to `get`.
pub enum Wanted<'a> {
    Path(&'a str),
    /// A SubjectAccessReview's `resourceAttributes`. They may name another verb.
    Resource(Value),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error("Unauthorized")]
    Unknown,
    #[error("Unauthorized: the API server could not be asked whose token this is")]
    Unidentified,
    #[error("Forbidden: user {0:?} may not get this")]
    Forbidden(String),
    #[error("Forbidden: the API server could not be asked whether user {0:?} may get this")]
    Unchecked(String),
    #[error("too many requests are under way; try again")]
    Busy,
}

impl Denial {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::Unknown | Self::Unidentified => StatusCode::UNAUTHORIZED,
            Self::Forbidden(_) | Self::Unchecked(_) => StatusCode::FORBIDDEN,
            Self::Busy => StatusCode::TOO_MANY_REQUESTS,
        }
    }
}

/// For how long each answer of the API server is reused.
pub struct CacheTtls {
    pub identity: Duration,
    pub allowed: Duration,
    pub denied: Duration,
}

pub struct Access {
    client: Client,
    ttls: CacheTtls,
    under_way: Semaphore,
    identities: TtlCache<Option<User>>,
    rights: TtlCache<bool>,
}

impl Access {
    pub fn new(client: &Client, ttls: CacheTtls) -> Self {
        Self {
            client: client.limited(REVIEWS_PER_SECOND, 200),
            ttls,
            under_way: Semaphore::new(REVIEWS_AT_ONCE),
            identities: TtlCache::default(),
            rights: TtlCache::default(),
        }
    }

    /// Returns the owner of the bearer token.
    pub async fn identify(&self, headers: &HeaderMap) -> Result<User, Denial> {
        let token = bearer_token(headers).ok_or(Denial::Unknown)?;
        if let Some(known) = self.identities.get(token) {
            return known.ok_or(Denial::Unknown);
        }
        let status = self.review(&TOKEN_REVIEW, json!({"token": token}), Denial::Unidentified).await?;
        let user = User::deserialize(&status["user"]).ok();
        let user = user.filter(|user| status["authenticated"] == true && !user.username.is_empty());
        self.identities.put(token, user.clone(), self.ttls.identity);
        user.ok_or(Denial::Unknown)
    }

    pub async fn authorize(&self, user: &User, wanted: Wanted<'_>) -> Result<(), Denial> {
        let (field, mut attributes) = match wanted {
            Wanted::Path(path) => ("nonResourceAttributes", json!({"path": path})),
            Wanted::Resource(attributes) => ("resourceAttributes", attributes),
        };
        if attributes["verb"].is_null() {
            attributes["verb"] = "get".into();
        }
        let User { username, uid, groups, extra } = user;
        let spec = json!({"user": username, "uid": uid, "groups": groups, "extra": extra, field: attributes});
        let question = spec.to_string();
        let allowed = match self.rights.get(&question) {
            Some(allowed) => allowed,
            None => {
                let status = self.review(&ACCESS_REVIEW, spec, Denial::Unchecked(username.clone())).await?;
                let allowed = status["allowed"] == true && status["denied"] != true;
                let lifetime = if allowed { self.ttls.allowed } else { self.ttls.denied };
                self.rights.put(&question, allowed, lifetime);
                allowed
            }
        };
        if allowed { Ok(()) } else { Err(Denial::Forbidden(username.clone())) }
    }

    /// Returns the review's status, or `otherwise` if it has none.
    async fn review(&self, kind: &Resource, spec: Value, otherwise: Denial) -> Result<Value, Denial> {
        let _turn = self.under_way.try_acquire().map_err(|_| Denial::Busy)?;
        let body = json!({"apiVersion": kind.api_version, "kind": kind.kind, "spec": spec});
        let request = Request::new(Verb::Create, kind, &Key::default(), body);
        let reply = tokio::time::timeout(REVIEW_TIMEOUT, self.client.call_json(&request)).await;
        match reply.unwrap_or_else(|elapsed| Err(Failure::unanswered(elapsed))) {
            Ok(review) => Ok(review["status"].clone()),
            Err(error) => {
                tracing::warn!(kind = %kind.kind, %error, "a review failed, so its caller is refused");
                Err(otherwise)
            }
        }
    }
}

pub fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.trim().split_once(' ')?;
    (scheme.eq_ignore_ascii_case("bearer") && token.len() <= MAX_TOKEN_BYTES).then(|| token.trim_start())
}
