//! One request to the API server, over any transport.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use berth_api::resource::{Key, Resource};
use berth_control::{Failure, Request, Verb};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use http::{Method, StatusCode};
use http_body_util::BodyExt;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::Value;
use smol_str::SmolStr;

use crate::pacing::RateLimit;

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
pub type ResponseBody = http_body_util::combinators::UnsyncBoxBody<Bytes, BoxError>;

/// Carries a request whose URI is only a path and query: over a socket, or into a sandbox.
pub trait Transport: Send + Sync + 'static {
    fn send(
        &self,
        request: http::Request<Bytes>,
    ) -> BoxFuture<'static, Result<http::Response<ResponseBody>, BoxError>>;
}

pub(crate) const JSON: &str = "application/json";
const AGENT: &str = concat!("berth/", env!("CARGO_PKG_VERSION"));
/// Kueue's writes other than applies are recorded under this name, so that a swap changes no ownership.
const DEFAULT_MANAGER: &str = "kueue";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[derive(Clone)]
pub struct Client {
    transport: Arc<dyn Transport>,
    limit: Arc<RateLimit>,
    pub(crate) page_size: usize,
    /// The plurals by API version and kind.
    plurals: Arc<Mutex<BTreeMap<(SmolStr, SmolStr), SmolStr>>>,
}

impl Client {
    pub fn new(transport: impl Transport) -> Self {
        Self {
            transport: Arc::new(transport),
            limit: Arc::default(),
            page_size: 500,
            plurals: Arc::default(),
        }
    }

    /// Returns a client that asks for lists in pages of this size.
    pub fn paged(&self, page_size: usize) -> Self {
        Self { page_size, ..self.clone() }
    }

    /// Returns a client on the same connection with a rate limit of its own. A `qps` that is not positive means no
    /// limit.
    pub fn limited(&self, qps: f64, burst: u32) -> Self {
        Self { limit: Arc::new(RateLimit::new(qps, burst)), ..self.clone() }
    }

    pub(crate) fn unlimited(&self) -> Self {
        Self { limit: Arc::default(), ..self.clone() }
    }

    pub(crate) fn limit(&self) -> &RateLimit {
        &self.limit
    }

    /// Sends `request` within the budget, and returns the body of a successful reply.
    pub async fn call(&self, request: &Request) -> Result<Bytes, Failure> {
        self.limit.acquire().await;
        self.call_within(request, DEFAULT_TIMEOUT).await
    }

    /// Like [`Self::call`], for replies that are read whole.
    pub async fn call_json(&self, request: &Request) -> Result<Value, Failure> {
        serde_json::from_slice(&self.call(request).await?).map_err(Failure::unanswered)
    }

    /// The caller has already passed the rate limit. The server gets the same timeout as the client.
    pub(crate) async fn call_within(&self, request: &Request, timeout: Duration) -> Result<Bytes, Failure> {
        let attempt = async {
            let path = self.object_path(request).await?;
            match request.verb {
                Verb::PatchByUpdate => self.patch_by_update(&path, request, timeout).await,
                _ => self.exchange(&path, request, timeout).await,
            }
        };
        tokio::time::timeout(timeout, attempt).await.unwrap_or_else(|_| Err(Failure::unanswered("timed out")))
    }

    async fn patch_by_update(
        &self,
        path: &str,
        request: &Request,
        timeout: Duration,
    ) -> Result<Bytes, Failure> {
        let stored = self
            .exchange(path, &Request { verb: Verb::Get, body: Value::Null, ..request.clone() }, timeout)
            .await?;
        let mut body: Value = serde_json::from_slice(&stored).map_err(Failure::unanswered)?;
        let patch = json_patch::Patch::deserialize(&request.body).map_err(Failure::unanswered)?;
        json_patch::patch(&mut body, &patch).map_err(|_| Failure::Conflict)?;
        self.limit.acquire().await;
        self.exchange(path, &Request { verb: Verb::Update, body, ..request.clone() }, timeout).await
    }

    async fn exchange(&self, path: &str, request: &Request, timeout: Duration) -> Result<Bytes, Failure> {
        let (method, content_type) = match request.verb {
            Verb::Get | Verb::GetMetadata | Verb::ListMetadata => (Method::GET, JSON),
            Verb::Create => (Method::POST, JSON),
            Verb::Update | Verb::PatchByUpdate => (Method::PUT, JSON),
            Verb::Patch => (Method::PATCH, "application/json-patch+json"),
            Verb::MergePatch => (Method::PATCH, "application/merge-patch+json"),
            Verb::Apply(_) => (Method::PATCH, "application/apply-patch+yaml"),
            Verb::Delete => (Method::DELETE, JSON),
        };
        let parameters = match request.verb {
            Verb::ListMetadata => {
                let all = request.body.as_object().into_iter().flatten();
                all.map(|(name, value)| format!("&{name}={}", encode(value.as_str().unwrap_or_default())))
                    .collect()
            }
            Verb::Get | Verb::GetMetadata | Verb::Delete => String::new(),
            Verb::Apply(manager) => format!("&fieldManager={manager}&force=true"),
            _ => format!("&fieldManager={DEFAULT_MANAGER}"),
        };
        let dry_run = if request.dry_run { "&dryRun=All" } else { "" };
        let accept = match request.verb {
            Verb::GetMetadata => "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
            Verb::ListMetadata => "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
            _ => JSON,
        };
        let body = match &request.body {
            _ if method == Method::GET => Bytes::new(),
            Value::Null => Bytes::new(),
            body => serde_json::to_vec(body).map_err(Failure::unanswered)?.into(),
        };
        let head = http::Request::builder()
            .method(method)
            .uri(format!("{path}?timeout={}ms{parameters}{dry_run}", timeout.as_millis()))
            .header(CONTENT_TYPE, content_type)
            .header(ACCEPT, accept);
        read_whole(self.send(head, body, request.key.name()).await?).await
    }

    /// Starts a GET whose reply is read as it comes.
    pub async fn open(&self, uri: &str, accept: &str) -> Result<ResponseBody, Failure> {
        self.limit.acquire().await;
        self.send(http::Request::get(uri).header(ACCEPT, accept), Bytes::new(), "").await
    }

    async fn send(
        &self,
        head: http::request::Builder,
        body: Bytes,
        name: &str,
    ) -> Result<ResponseBody, Failure> {
        let (head, body) = self.begin(head, body).await?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let retry_after = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        Err(classify(head.status, retry_after, &read_whole(body).await?, name))
    }

    /// Sends any request within the rate limit. An error status is returned as a reply, so that a command can show its
    /// text.
    pub async fn raw(
        &self,
        head: http::request::Builder,
        body: Bytes,
    ) -> Result<http::Response<Bytes>, Failure> {
        self.limit.acquire().await;
        let (head, body) = self.begin(head, body).await?.into_parts();
        Ok(http::Response::from_parts(head, read_whole(body).await?))
    }

    async fn begin(
        &self,
        head: http::request::Builder,
        body: Bytes,
    ) -> Result<http::Response<ResponseBody>, Failure> {
        let request = head.header(USER_AGENT, AGENT).body(body).map_err(Failure::unanswered)?;
        self.transport.send(request).await.map_err(|error| Failure::Unanswered(with_causes(&*error)))
    }

    async fn object_path(&self, request: &Request) -> Result<String, Failure> {
        let collection = self.collection_path(&request.resource, request.key.namespace()).await?;
        let name = request.key.name();
        match request.verb {
            Verb::Create | Verb::ListMetadata => Ok(collection),
            // No object has such a name, and the path would mean something else.
            _ if matches!(name, "" | "." | "..") => Err(Failure::Gone),
            _ => Ok(format!("{collection}/{}{}", encode(name), if request.status { "/status" } else { "" })),
        }
    }

    pub(crate) async fn collection_path(
        &self,
        resource: &Resource,
        namespace: &str,
    ) -> Result<String, Failure> {
        let group = if resource.api_version.contains('/') { "apis" } else { "api" };
        let root = format!("/{group}/{}", resource.api_version);
        let plural = match &resource.plural {
            Some(plural) => plural.clone(),
            None => self.discover_plural(&root, resource).await?,
        };
        Ok(match namespace {
            "" => format!("{root}/{plural}"),
            _ => format!("{root}/namespaces/{}/{plural}", encode(namespace)),
        })
    }

    async fn discover_plural(&self, root: &str, resource: &Resource) -> Result<SmolStr, Failure> {
        #[derive(Deserialize)]
        struct Served {
            resources: Vec<Entry>,
        }
        #[derive(Deserialize)]
        struct Entry {
            name: SmolStr,
            kind: SmolStr,
        }
        let plurals = || self.plurals.lock().unwrap_or_else(PoisonError::into_inner);
        let id = (resource.api_version.clone(), resource.kind.clone());
        if let Some(plural) = plurals().get(&id) {
            return Ok(plural.clone());
        }
        let listing = read_whole(self.open(root, JSON).await?).await?;
        let served: Served = serde_json::from_slice(&listing).map_err(Failure::unanswered)?;
        let entry = served
            .resources
            .into_iter()
            .find(|entry| entry.kind == resource.kind && !entry.name.contains('/'));
        let message = || format!("{} serves no kind {}", resource.api_version, resource.kind);
        let plural = entry.ok_or_else(|| Failure::Refused { code: 404, message: message() })?.name;
        plurals().insert(id, plural.clone());
        Ok(plural)
    }

    /// Returns the object, or `None` if there is none of that name.
    pub async fn find(&self, resource: &Resource, key: &Key) -> Result<Option<Value>, Failure> {
        match self.call_json(&Request::new(Verb::Get, resource, key, Value::Null)).await {
            Err(Failure::Gone) => Ok(None),
            other => other.map(Some),
        }
    }
}

pub(crate) fn encode(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, RESERVED)
}

pub(crate) async fn read_whole(body: ResponseBody) -> Result<Bytes, Failure> {
    body.collect().await.map(|whole| whole.to_bytes()).map_err(Failure::unanswered)
}

pub(crate) fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// `name` is the object asked for. A 404 about anything else, such as a kind that a restarting
/// server does not serve yet, must not be taken for its deletion.
fn classify(code: StatusCode, retry_after: Option<u64>, body: &[u8], name: &str) -> Failure {
    let status: Value = serde_json::from_slice(body).unwrap_or_default();
    let message = match status["message"].as_str() {
        Some(message) => message.to_owned(),
        None => String::from_utf8_lossy(body).chars().take(200).collect(),
    };
    match code {
        StatusCode::NOT_FOUND if status["details"]["name"] == name => Failure::Gone,
        StatusCode::CONFLICT => Failure::Conflict,
        StatusCode::TOO_MANY_REQUESTS => {
            Failure::Throttled(Duration::from_secs(retry_after.unwrap_or(1).min(60)))
        }
        _ if code.is_client_error() || was_never_stored(code, &message) => {
            Failure::Refused { code: code.as_u16(), message }
        }
        _ => Failure::Unanswered(format!("{code}: {message}")),
    }
}

/// Most server errors leave the outcome open. A webhook is called before storage, and etcd refuses by size first.
fn was_never_stored(code: StatusCode, message: &str) -> bool {
    let is_of_webhook = message.starts_with("Internal error occurred: failed calling webhook")
        || message.starts_with("admission webhook ");
    code == StatusCode::INTERNAL_SERVER_ERROR && (is_of_webhook || berth_control::is_too_large(message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_404_about_the_object_itself_means_that_it_is_gone() {
        let about = |name: &str| format!(r#"{{"message":"not found","details":{{"name":"{name}"}}}}"#);
        let classified = |body: &str| classify(StatusCode::NOT_FOUND, None, body.as_bytes(), "train");
        assert_eq!(classified(&about("train")), Failure::Gone);
        assert!(matches!(classified(&about("its-namespace")), Failure::Refused { code: 404, .. }));
        assert!(matches!(classified("404 page not found"), Failure::Refused { code: 404, .. }));
    }

    #[test]
    fn a_server_error_leaves_the_outcome_open() {
        assert!(matches!(classify(StatusCode::GATEWAY_TIMEOUT, None, b"", "train"), Failure::Unanswered(_)));
    }

    #[test]
    fn but_not_one_from_before_storage() {
        let is_refusal = |message: &str| {
            let body = serde_json::json!({"message": message}).to_string();
            matches!(
                classify(StatusCode::INTERNAL_SERVER_ERROR, None, body.as_bytes(), "train"),
                Failure::Refused { .. }
            )
        };
        assert!(is_refusal(
            "Internal error occurred: failed calling webhook \"a.example\": connection refused"
        ));
        assert!(is_refusal("etcdserver: request is too large"));
        assert!(!is_refusal("etcdserver: request timed out"));
    }

    #[test]
    fn names_cannot_escape_their_path_segment() {
        assert_eq!(encode("../secrets?x=1").to_string(), "..%2Fsecrets%3Fx%3D1");
    }
}
