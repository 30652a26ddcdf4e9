//! The connection to one worker: it lists and watches our copies there, and starts over when that fails.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use berth_api::config::Settings;
use berth_api::resource::Key;
use berth_api::v1beta2::ClusterSource;
use berth_control::{Change, Failure, LinkFault, Source};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde_json::Value;
use smol_str::SmolStr;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};

use super::kubeconfig::fault;
use super::{DEADLINE, Dialer, credentials};
use crate::client::Client;
use crate::watch::{Watch, Watcher};

const FAILED: &str = "ClientConnectionFailed";
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(15);
const PROBE_EVERY: Duration = Duration::from_secs(15);
/// How often to retry a kind that the worker lacks, or does not let Berth list.
const RELIST_INTERVAL: Duration = Duration::from_secs(60);

pub(super) enum LinkUpdate {
    Up(Client),
    Down(LinkFault),
    Change(Source, Change<Bytes>),
}

pub(crate) struct Report {
    pub(super) worker: SmolStr,
    /// Tells this link from an earlier one to the same worker.
    pub(super) number: u64,
    pub(super) update: LinkUpdate,
}

pub(super) struct Link {
    pub(super) worker: SmolStr,
    pub(super) number: u64,
    pub(super) sources: Vec<(Source, SmolStr)>,
    pub(super) settings: Arc<Settings>,
    pub(super) dialer: Dialer,
    pub(super) reports: mpsc::Sender<Report>,
}

impl Link {
    pub(super) async fn run(self, source: ClusterSource, home: Client) {
        let (latest, mut changes) = watch::channel(None);
        let connecting = async {
            loop {
                let current = changes.borrow_and_update().clone();
                tokio::select! {
                    biased;
                    _ = changes.changed() => {}
                    never = self.stay_connected(current) => match never {}
                }
            }
        };
        tokio::join!(biased; credentials::follow(source, home, self.settings.clone(), &latest), connecting);
    }

    async fn report(&self, update: LinkUpdate) {
        let _ = self.reports.send(Report { worker: self.worker.clone(), number: self.number, update }).await;
    }

    async fn stay_connected(&self, credentials: Option<credentials::Credentials>) -> Infallible {
        match credentials {
            None => {}
            Some(Err(fault)) => self.report(LinkUpdate::Down(fault)).await,
            Some(Ok(kubeconfig)) => {
                let mut pause = FIRST_PAUSE;
                loop {
                    let began = Instant::now();
                    let Err(cause) = self.run_connection(kubeconfig.clone()).await;
                    tracing::warn!(worker = %self.worker, cause, "cannot reach a worker cluster");
                    self.report(LinkUpdate::Down(fault(FAILED, cause))).await;
                    pause =
                        if began.elapsed() > MAX_PAUSE { FIRST_PAUSE } else { (pause * 2).min(MAX_PAUSE) };
                    sleep(pause).await;
                }
            }
        }
        std::future::pending().await
    }

    async fn run_connection(&self, kubeconfig: Value) -> Result<Infallible, String> {
        let limit = &self.settings.client_connection;
        let dialled = timeout(DEADLINE, (self.dialer)(kubeconfig))
            .await
            .map_err(|_| "getting credentials timed out")?;
        let client = dialled?.limited(limit.qps, limit.burst);
        probe(&client).await.map_err(|failure| failure.to_string())?;
        let unlisted = AtomicUsize::new(self.sources.len());
        let following =
            self.sources.iter().map(|(source, labels)| self.follow(&client, *source, labels, &unlisted));
        let mut following: FuturesUnordered<_> = following.collect();
        // A watch that hangs looks like one with no changes, so the connection is probed too.
        let probing = async {
            loop {
                sleep(PROBE_EVERY).await;
                if probe(&client).await.is_err()
                    && let Err(failure) = probe(&client).await
                {
                    return failure;
                }
            }
        };
        let failure = tokio::select! {
            biased;
            Some(failure) = following.next() => failure,
            failure = probing => failure,
        };
        Err(failure.to_string())
    }

    async fn follow(
        &self,
        client: &Client,
        source: Source,
        labels: &SmolStr,
        unlisted: &AtomicUsize,
    ) -> Failure {
        let mut watcher =
            Watcher::new(client.clone(), Watch { labels: labels.clone(), ..Watch::all(source.resource()) });
        let (mut is_listed, mut failed_at) = (false, None::<Instant>);
        loop {
            let change = match watcher.try_next().await {
                Ok(change) => change,
                Err(Failure::Refused { code: 403 | 404, .. }) if source != Source::Workload => {
                    Change::Unavailable
                }
                Err(failure) => {
                    let is_expiry = matches!(failure, Failure::Refused { code: 410, .. });
                    if !is_expiry
                        && failed_at.replace(Instant::now()).is_some_and(|time| time.elapsed() < DEADLINE)
                    {
                        return failure;
                    }
                    watcher.recover(&failure).await;
                    continue;
                }
            };
            let (is_absent, has_ended) =
                (matches!(change, Change::Unavailable), matches!(change, Change::ListEnded { .. }));
            self.report(LinkUpdate::Change(source, change)).await;
            if (is_absent || has_ended)
                && !std::mem::replace(&mut is_listed, true)
                && unlisted.fetch_sub(1, Ordering::Relaxed) == 1
            {
                self.report(LinkUpdate::Up(client.clone())).await;
            }
            if is_absent {
                sleep(RELIST_INTERVAL).await;
                watcher.relist();
            }
        }
    }
}

async fn probe(client: &Client) -> Result<(), Failure> {
    let (client, resource, key) =
        (client.unlimited(), Source::Workload.resource(), Key::new("default", "berth-probe"));
    timeout(DEADLINE, client.find(&resource, &key))
        .await
        .map_err(|_| Failure::unanswered("timed out"))?
        .map(drop)
}
