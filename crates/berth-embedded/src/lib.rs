//! The real manager, its webhooks and its install on a [`Sandbox`], with no socket between them.
//!
//! On one tokio thread in paused time, the same settings and requests give the same run.

mod load;
mod replica;
mod workers;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::Mutex;

use berth_api::config::Settings;
use berth_api::{KueueVersion, manifests};
use berth_runtime::Client;
use berth_runtime::{BoxError, ResponseBody, Transport};
use berth_sandbox::Sandbox;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
pub use load::Refusal;
use replica::Service;
pub use replica::{Exit, Replica};
pub use workers::{dispatcher_objects, worker_objects};

/// A sandbox with Berth installed. Clones share it.
///
/// As on a cluster, writes that need a webhook fail while no [`Replica`] runs.
#[derive(Clone)]
pub struct Embedded {
    sandbox: Sandbox,
    service: Service,
    history: Option<berth_api::history::Sink>,
    /// The workers' clients, by the URL of their server.
    workers: Arc<Mutex<BTreeMap<String, Client>>>,
}

impl Embedded {
    /// Installs the CRDs, roles and webhooks for a manager in `namespace`.
    pub async fn install(sandbox: Sandbox, namespace: &str, version: KueueVersion) -> Result<Self, Refusal> {
        let embedded = Self::around(sandbox);
        for object in manifests::install(namespace, version) {
            embedded.load(object).await?;
        }
        Ok(embedded)
    }

    /// Returns an independent copy with no replica. It costs far less than another install.
    pub fn fork(&self, settings: berth_sandbox::Settings) -> Self {
        Self::around(self.sandbox.fork(settings))
    }

    fn around(sandbox: Sandbox) -> Self {
        let service = Service::default();
        let callee = service.clone();
        sandbox.set_webhook_caller(move |call| callee.clone().review(call));
        Self { sandbox, service, history: None, workers: Arc::default() }
    }

    pub fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    /// The replicas that this starts record their history there, if their settings ask for that.
    #[must_use]
    pub fn recording(self, sink: berth_api::history::Sink) -> Self {
        Self { history: Some(sink), ..self }
    }

    /// Has the replica answer the visibility API.
    pub fn serve_visibility(&self, replica: &Replica, history: Option<berth_history::Database>) {
        let server =
            Arc::new(berth_server::Visibility::in_process(&self.client(), replica.handle().clone(), history));
        self.sandbox.set_extension(manifests::VISIBILITY_GROUP, move |request| {
            let server = Arc::clone(&server);
            async move { server.answer_administrator(berth_sandbox::USER, request).await }
        });
    }

    /// Starts a replica on the current runtime. Its webhooks answer at once.
    pub fn start(&self, settings: Arc<Settings>) -> Replica {
        self.start_over(settings, self.client())
    }

    /// Like [`Self::start`], for a replica that reaches the sandbox through `client`.
    pub fn start_over(&self, settings: Arc<Settings>, client: Client) -> Replica {
        Replica::start(self, settings, client)
    }
}

/// Hands each request straight to a sandbox.
pub struct Direct(pub Sandbox);

impl Transport for Direct {
    fn send(
        &self,
        request: http::Request<Bytes>,
    ) -> BoxFuture<'static, Result<http::Response<ResponseBody>, BoxError>> {
        let sandbox = self.0.clone();
        Box::pin(async move {
            // A request is a chance for others to run, as it is over a socket.
            tokio::task::yield_now().await;
            Ok(sandbox.handle(request).await.map(|body| body.map_err(BoxError::from).boxed_unsync()))
        })
    }
}
