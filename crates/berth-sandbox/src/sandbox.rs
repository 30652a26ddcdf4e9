//! The handle to one server.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use jiff::Timestamp;
use serde_json::Value;

use crate::rest::{self, Body};
use crate::store::{Change, State};
use crate::webhook::WebhookCall;

/// How a [`Sandbox`] behaves. The same settings and requests, on one thread in paused time, give the same
/// bytes.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Decides uids and generated names.
    pub seed: u64,
    /// The wall time at which the sandbox is made. From then on it follows tokio's clock.
    pub start: Timestamp,
    /// How many changes of each resource are remembered. A watch or a next page from before them gets 410.
    pub watch_history: usize,
    /// How many unread events a watcher may have before it is dropped.
    pub watch_backlog: usize,
    /// The time between bookmarks, for watches that allow them.
    pub bookmark_interval: Duration,
    /// Whether owner references are followed and deleted namespaces emptied. A bare kube-apiserver does neither.
    pub collect_garbage: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            seed: 0,
            start: Timestamp::now(),
            watch_history: 1000,
            watch_backlog: 10_000,
            bookmark_interval: Duration::from_secs(60),
            collect_garbage: true,
        }
    }
}

pub(crate) type Extension = Arc<dyn Fn(Request<Bytes>) -> BoxFuture<'static, Response<Bytes>> + Send + Sync>;

/// An API server in this process. Clones share it. It starts no task or thread of its own.
///
/// It is also a `tower` service, which is all that `kube::Client::new` needs.
#[derive(Clone)]
pub struct Sandbox(Arc<Mutex<State>>);

impl Sandbox {
    /// A server with the built-in kinds and the namespaces that every cluster has.
    pub fn new(settings: Settings) -> Self {
        Self(Arc::new(Mutex::new(State::new(settings))))
    }

    /// An independent server that starts with this one's objects and CRDs, which it shares instead of
    /// copying. Watch history, watchers, observers and the webhook caller are not carried over.
    pub fn fork(&self, settings: Settings) -> Self {
        Self(Arc::new(Mutex::new(self.state().fork(settings))))
    }

    /// Answers one request, with no authentication. The body of a watch streams until it is dropped.
    pub async fn handle(&self, request: Request<Bytes>) -> Response<Body> {
        let extension =
            self.state().extension.clone().filter(|(prefix, _)| request.uri().path().starts_with(prefix));
        match extension {
            Some((_, serve)) => serve(request)
                .await
                .map(|body| http_body_util::BodyExt::boxed_unsync(http_body_util::Full::new(body))),
            None if let Some(log) = self.log_of(request.uri().path()) => {
                Response::new(http_body_util::BodyExt::boxed_unsync(http_body_util::Full::new(log.into())))
            }
            None => rest::respond(self, request).boxed().await,
        }
    }

    /// No container runs, so a pod's log says what it would have run.
    fn log_of(&self, path: &str) -> Option<String> {
        let (namespace, name) =
            path.strip_prefix("/api/v1/namespaces/")?.strip_suffix("/log")?.split_once("/pods/")?;
        let pod = self
            .state()
            .objects("pods", namespace)
            .find(|it| it.value["metadata"]["name"] == name)?
            .value
            .clone();
        let container = &pod["spec"]["containers"][0];
        let words = ["command", "args"].into_iter().filter_map(|field| container[field].as_array()).flatten();
        Some(format!("The sandbox only pretends to run {}\n", words.cloned().collect::<Value>()))
    }

    /// Passes the requests for an API group on to `serve`, as an APIService does.
    pub fn set_extension<F, R>(&self, group: &str, serve: F)
    where
        F: Fn(Request<Bytes>) -> R + Send + Sync + 'static,
        R: Future<Output = Response<Bytes>> + Send + 'static,
    {
        self.state().extension =
            Some((format!("/apis/{group}/"), Arc::new(move |request| serve(request).boxed())));
    }

    /// Sets what answers admission and conversion reviews. Until then, every webhook is unreachable.
    /// An `Err` is a failed call, which the hook's `failurePolicy` judges.
    pub fn set_webhook_caller<F, R>(&self, caller: F)
    where
        F: Fn(WebhookCall) -> R + Send + Sync + 'static,
        R: Future<Output = Result<Bytes, String>> + Send + 'static,
    {
        self.state().caller = Some(Arc::new(move |call| caller(call).boxed()));
    }

    /// Reports every later change, in order, before any client can see it. The store is locked meanwhile, so
    /// `observer` must not call the sandbox.
    pub fn observe(&self, mut observer: impl FnMut(&Change) + Send + 'static) {
        self.state().observers.push(Box::new(move |change| {
            observer(change);
            true
        }));
    }

    /// The objects of a resource, named as in [`Change::resource`] and in the same form, by namespace and name.
    pub fn objects(&self, resource: &str) -> Vec<Arc<Value>> {
        self.state().objects(resource, "").map(|stored| stored.value.clone()).collect()
    }

    /// The newest resourceVersion. It stands still while nothing changes.
    pub fn revision(&self) -> u64 {
        self.state().revision
    }

    /// The server's wall time.
    pub fn now(&self) -> Timestamp {
        self.state().now()
    }

    pub(crate) fn now_in_seconds(&self) -> Timestamp {
        self.state().now_in_seconds()
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }
}

/// An observer's failed assertion should not turn every later request into a second panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<B> tower::Service<Request<B>> for Sandbox
where
    B: hyper::body::Body<Data = Bytes> + Send + 'static,
    B::Error: Into<Box<dyn std::error::Error + Send + Sync>>,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let sandbox = self.clone();
        Box::pin(async move {
            let (head, body) = request.into_parts();
            Ok(match rest::body::read(body).await {
                Ok(body) => sandbox.handle(Request::from_parts(head, body)).await,
                Err(error) => rest::failure(&error),
            })
        })
    }
}
