//! One run of the manager, and the Service in front of the webhooks of all of them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use berth_api::config::Settings;
use berth_runtime::{Client, Clock, Handle, LeaseLost, Manager};
use berth_sandbox::WebhookCall;
use berth_server::Webhooks;
use bytes::Bytes;
use tokio::sync::Notify;
use tokio::task::{JoinError, JoinHandle};
use tokio::time::Instant;

use crate::Embedded;

/// Why a replica ended without being asked to.
#[derive(Debug, thiserror::Error)]
pub enum Exit {
    #[error(transparent)]
    LeaseLost(#[from] LeaseLost),
    #[error("the manager has a bug: {0}")]
    Panicked(#[from] JoinError),
}

/// A running manager. Dropping it is a kill: the Lease is left to expire.
#[must_use = "the replica is killed when this is dropped"]
pub struct Replica {
    handle: Handle,
    shutdown: Arc<Notify>,
    task: JoinHandle<Result<(), LeaseLost>>,
    /// An aborted task is dropped only later, and a killed replica answers no review.
    _endpoint: Endpoint,
}

impl Replica {
    pub(crate) fn start(embedded: &Embedded, settings: Arc<Settings>, client: Client) -> Self {
        let limit = &settings.client_connection;
        let connect = || client.limited(limit.qps, limit.burst);
        let clock = Clock::Virtual { wall: embedded.sandbox.now(), instant: Instant::now() };
        let number = embedded.service.next_number();
        let manager = Manager::new(settings.clone(), connect(), clock, format!("sandbox_{number}"))
            .dialling(embedded.dialer());
        let manager = embedded
            .history
            .iter()
            .fold(manager, |it, sink| it.recording_on(tokio::runtime::Handle::current(), Arc::clone(sink)));
        let (handle, shutdown) = (manager.handle(), Arc::new(Notify::new()));
        let webhooks = Webhooks::new(settings.clone(), connect(), handle.clone());
        let (endpoint, asked) = (embedded.service.join(number, webhooks), shutdown.clone());
        let _endpoint = endpoint.clone();
        let task = tokio::spawn(async move {
            let _endpoint = endpoint;
            manager.run(asked.notified()).await
        });
        Self { handle, shutdown, task, _endpoint }
    }

    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Shuts down as on SIGTERM: writes in flight end, and the Lease is released.
    pub fn shut_down(&self) {
        self.shutdown.notify_one();
    }

    /// Waits for the end, which it reports once.
    pub async fn ended(&mut self) -> Result<(), Exit> {
        Ok((&mut self.task).await??)
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Sends reviews to the running replicas in turn.
#[derive(Clone, Default)]
pub(crate) struct Service(Arc<Mutex<Endpoints>>);

#[derive(Default)]
struct Endpoints {
    running: BTreeMap<u64, Arc<Webhooks>>,
    started: u64,
    calls: usize,
}

/// Leaves the Service when any copy is dropped.
#[derive(Clone)]
struct Endpoint(Service, u64);

impl Service {
    fn endpoints(&self) -> MutexGuard<'_, Endpoints> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn next_number(&self) -> u64 {
        let mut endpoints = self.endpoints();
        endpoints.started += 1;
        endpoints.started
    }

    fn join(&self, number: u64, webhooks: Webhooks) -> Endpoint {
        self.endpoints().running.insert(number, Arc::new(webhooks));
        Endpoint(self.clone(), number)
    }

    fn pick(&self) -> Option<Arc<Webhooks>> {
        let mut endpoints = self.endpoints();
        endpoints.calls += 1;
        let turn = endpoints.calls.checked_rem(endpoints.running.len())?;
        endpoints.running.values().nth(turn).cloned()
    }

    pub(crate) async fn review(self, call: WebhookCall) -> Result<Bytes, String> {
        let webhooks = self.pick().ok_or("no endpoints available for the service")?;
        let response = webhooks.review(call.target.path(), &call.review).await;
        match response.status().is_success() {
            true => Ok(response.into_body()),
            false => Err(String::from_utf8_lossy(response.body()).into()),
        }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.0.endpoints().running.remove(&self.1);
    }
}
