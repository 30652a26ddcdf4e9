//! The visibility API, which the API server forwards to us: who waits where in which queue.

mod documents;
mod estimates;
mod explain;
mod history;
mod route;
mod tenant;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use berth_api::manifests::VISIBILITY_GROUP;
use berth_control::explain::Explanation;
use berth_control::{Control, NoAnswer, Page, PendingWorkload, QueueName};
use berth_runtime::{Client, Handle};
use bytes::Bytes;
use http::header::RETRY_AFTER;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, sleep_until};

use self::estimates::SharedEstimates;
use self::route::{Route, SUBRESOURCE};
use crate::access::{Access, CacheTtls, ClientCertificates, Denial, User, Wanted};
use crate::listen::{Responder, ShownCertificates, reply, text};

const KIND: &str = "PendingWorkloadsSummary";
const JSON: &str = "application/json";
const REUSE: Duration = Duration::from_secs(10);
const MAX_WAITING: usize = 64;
/// Sorting a queue holds up scheduling, so the manager is then left alone for this many times as long.
const REST_FACTOR: u32 = 9;

pub struct Visibility {
    database: Option<berth_history::Database>,
    access: Access,
    certificates: ClientCertificates,
    manager: Handle,
    waiting: Semaphore,
    /// When the manager may be asked again.
    next_turn: Arc<Mutex<Instant>>,
    /// Each explanation holds copies of the engine, so one is worked out at a time.
    explainer: Arc<Mutex<()>>,
    estimates: Arc<SharedEstimates>,
    /// A long list takes tens of megabytes, so one is put together at a time.
    listing: Mutex<()>,
}

/// An error that is sent as a Kubernetes Status.
struct Refusal {
    code: StatusCode,
    message: String,
    details: Value,
}

impl Visibility {
    /// Serves a server in the same process, which has no other user than its administrator.
    pub fn in_process(client: &Client, manager: Handle, database: Option<berth_history::Database>) -> Self {
        Self::new(client, ClientCertificates::default(), manager).with_history(database)
    }

    pub async fn answer_administrator(&self, name: &str, request: Request<Bytes>) -> Response<Bytes> {
        let user =
            User { username: name.to_owned(), groups: vec!["system:masters".to_owned()], ..User::default() };
        self.answer_user(&user, Route::of(request.uri().path()), &request)
            .await
            .unwrap_or_else(Refusal::into_response)
    }

    pub(crate) fn with_history(self, database: Option<berth_history::Database>) -> Self {
        Self { database, ..self }
    }

    pub(crate) fn new(client: &Client, certificates: ClientCertificates, manager: Handle) -> Self {
        let access = Access::new(client, CacheTtls { identity: REUSE, allowed: REUSE, denied: REUSE });
        let next_turn = Arc::new(Mutex::new(Instant::now()));
        Self {
            database: None,
            access,
            certificates,
            manager,
            waiting: Semaphore::new(MAX_WAITING),
            next_turn,
            explainer: Arc::default(),
            estimates: Arc::default(),
            listing: Mutex::default(),
        }
    }

    async fn admit(&self, request: &Request<Bytes>, route: &Route) -> Result<User, Denial> {
        let shown = request.extensions().get::<ShownCertificates>();
        let user = match shown.and_then(|chain| self.certificates.identify(&chain.0, request.headers())) {
            Some(user) => user,
            None => self.access.identify(request.headers()).await?,
        };

        let wanted = match route {
            Route::Pending { version, queue } => {
                let (resource, namespace, name) = route::parts(queue);
                Wanted::Resource(json!({
                    "group": VISIBILITY_GROUP, "version": version, "resource": resource,
                    "subresource": SUBRESOURCE, "namespace": namespace, "name": name,
                }))
            }
            _ => Wanted::Path(request.uri().path()),
        };
        self.authorize(&user, wanted).await.map(|()| user)
    }

    async fn authorize(&self, user: &User, wanted: Wanted<'_>) -> Result<(), Denial> {
        match user.groups.iter().any(|group| group == "system:masters") {
            true => Ok(()),
            false => self.access.authorize(user, wanted).await,
        }
    }

    async fn answer(&self, request: &Request<Bytes>) -> Result<Response<Bytes>, Refusal> {
        let route = Route::of(request.uri().path());
        if route == Route::Health {
            return Ok(text(StatusCode::OK, "ok"));
        }
        self.answer_user(&self.admit(request, &route).await?, route, request).await
    }

    async fn answer_user(
        &self,
        user: &User,
        route: Route,
        request: &Request<Bytes>,
    ) -> Result<Response<Bytes>, Refusal> {
        let query = request.uri().query().unwrap_or_default();
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "this API can only be read"));
        }
        let body = match route {
            Route::Pending { version, queue } => {
                let page = route::page(queue, query)
                    .map_err(|cause| Refusal::new(StatusCode::BAD_REQUEST, cause))?;
                let _place = self.waiting.try_acquire().map_err(|_| Denial::Busy)?;
                let summary = Summary::new(version);
                match route::parameter(query, "explain") {
                    Some(workload) => {
                        let explanation = Some(self.explain(user, page.queue, workload).await?);
                        Summary { explanation, ..summary }.into_json().await?
                    }
                    None => {
                        let estimates =
                            route::parameter(query, "estimates").map_or(Ok(true), |it| it.parse());
                        let estimates = estimates.map_err(|_| {
                            Refusal::new(StatusCode::BAD_REQUEST, "estimates must be true or false")
                        })?;
                        self.list(page, estimates, summary).await?
                    }
                }
            }
            Route::Document(documents::Document::Resources(_))
                if let Some(answer) = self.answer_question(user, query).await? =>
            {
                answer
            }
            Route::Document(document) => document.content().to_string(),
            Route::Health | Route::Unknown => {
                return Err(Refusal::new(
                    StatusCode::NOT_FOUND,
                    "the server could not find the requested resource",
                ));
            }
        };
        Ok(reply(StatusCode::OK, JSON, body))
    }

    /// Returns `None` if the query asks none of Berth's own questions.
    async fn answer_question(&self, user: &User, query: &str) -> Result<Option<String>, Refusal> {
        let asked = ["history", "report", "jobs", "capacity", "queues", "usage", "trial"]
            .into_iter()
            .find_map(|name| Some((name, route::parameter(query, name)?)));
        let Some((name, text)) = asked else { return Ok(None) };
        let _place = self.waiting.try_acquire().map_err(|_| Denial::Busy)?;
        Ok(Some(match name {
            "history" => self.history(user, history::parse(name, &text)?).await?,
            "report" => self.report(user, history::parse(name, &text)?).await?,
            "usage" => self.usage(user, history::parse(name, &text)?).await?,
            _ => self.answer_tenant(user, name, history::parse(name, &text)?).await?,
        }))
    }

    async fn list(&self, page: Page, wants_estimates: bool, summary: Summary) -> Result<String, Refusal> {
        let queue = page.queue.clone();
        let refusal = |cause| {
            if cause == NoAnswer::Loading { Refusal::unavailable() } else { Refusal::no_such(&queue) }
        };
        let estimates = if wants_estimates { self.estimates(&page).await.map_err(refusal)? } else { None };
        let _turn = self.listing.lock().await;
        let items =
            self.ask(move |control| control.pending_workloads(Timestamp::now(), &page, estimates.as_deref()));
        Summary { items: items.await.map_err(refusal)?, ..summary }.into_json().await
    }

    async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Control) -> Result<T, NoAnswer> + Send + 'static,
    ) -> Result<T, NoAnswer> {
        let mut next_turn = Arc::clone(&self.next_turn).lock_owned().await;
        sleep_until(*next_turn).await;
        // The lock moves into the closure, so that the rest period applies even if the caller hangs up.
        let answer = self.manager.ask(move |control| {
            let began = Instant::now();
            let answer = question(control);
            *next_turn = Instant::now() + began.elapsed() * REST_FACTOR;
            answer
        });
        answer.await.unwrap_or(Err(NoAnswer::Loading))
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    kind: &'static str,
    api_version: String,
    metadata: Value,
    items: Vec<PendingWorkload>,
    #[serde(skip_serializing_if = "Option::is_none")]
    explanation: Option<Explanation>,
}

impl Summary {
    fn new(version: &str) -> Self {
        let api_version = format!("{VISIBILITY_GROUP}/{version}");
        Self { kind: KIND, api_version, metadata: json!({}), items: Vec::new(), explanation: None }
    }

    /// This runs on another thread, because the webhooks share this one.
    async fn into_json(self) -> Result<String, Refusal> {
        let written = tokio::task::spawn_blocking(move || serde_json::to_string(&self)).await;
        written.ok().and_then(Result::ok).ok_or_else(Refusal::unavailable)
    }
}

impl Responder for Visibility {
    async fn respond(&self, request: Request<Bytes>) -> Response<Bytes> {
        self.answer(&request).await.unwrap_or_else(Refusal::into_response)
    }
}

impl Refusal {
    fn new(code: StatusCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), details: json!({}) }
    }

    fn unavailable() -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "the manager is starting or stopping")
    }

    fn no_such(queue: &QueueName) -> Self {
        let (resource, _, name) = route::parts(queue);
        let kind = resource.trim_end_matches('s');
        Self {
            code: StatusCode::NOT_FOUND,
            message: format!("{kind}.{VISIBILITY_GROUP} {name:?} not found"),
            details: json!({"name": name, "group": VISIBILITY_GROUP, "kind": kind}),
        }
    }

    fn into_response(self) -> Response<Bytes> {
        let Self { code, message, details } = self;
        let status = json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure", "message": message,
            "reason": code.canonical_reason().unwrap_or_default().replace(' ', ""),
            "details": details, "code": code.as_u16(),
        });
        let mut response = reply(code, JSON, status.to_string());
        if matches!(code, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}

impl From<Denial> for Refusal {
    fn from(denial: Denial) -> Self {
        Self::new(denial.status(), denial.to_string())
    }
}
