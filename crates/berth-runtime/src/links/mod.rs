//! The links to MultiKueue's worker clusters. Each has its own connection, budget, deadlines and backoff.

mod credentials;
mod kubeconfig;
mod link;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use berth_api::config::Settings;
use berth_api::v1beta2::ClusterSource;
use berth_control::{Control, Failure, SentRemoteRequest, Source};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use jiff::Timestamp;
use serde_json::Value;
use smol_str::SmolStr;
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::Instant;

use self::link::{Link, LinkUpdate, Report};
use crate::client::Client;
use crate::clock::Clock;
use crate::lease::{LeaseTerm, time_to_write};

const DEADLINE: Duration = Duration::from_secs(10);
const REQUESTS_AT_ONCE: usize = 16;
const REPORTS_AT_ONCE: usize = 128;

/// Opens a connection, given a validated kubeconfig. Its error must not quote the kubeconfig.
pub type Dialer = Arc<dyn Fn(Value) -> BoxFuture<'static, Result<Client, String>> + Send + Sync>;

pub(crate) enum LinkEvent {
    Reply(SmolStr, Box<SentRemoteRequest>, Result<Bytes, Failure>),
    Report(Report),
}

struct Running {
    number: u64,
    basis: (ClusterSource, Vec<(Source, SmolStr)>),
    task: AbortHandle,
    client: Option<Client>,
}

pub(crate) struct Links {
    pub(crate) dialer: Dialer,
    settings: Arc<Settings>,
    home: Client,
    running: BTreeMap<SmolStr, Running>,
    tasks: JoinSet<()>,
    started: u64,
    generation: Option<(bool, u64, u64)>,
    reports: (mpsc::Sender<Report>, mpsc::Receiver<Report>),
    in_flight: FuturesUnordered<BoxFuture<'static, LinkEvent>>,
    loads: BTreeMap<SmolStr, usize>,
    /// A request got no answer, and may still be applied until this time.
    in_doubt_until: Option<Instant>,
}

impl Links {
    pub(crate) fn new(settings: Arc<Settings>, home: Client) -> Self {
        let (running, tasks, in_flight, loads, in_doubt_until) = Default::default();
        let (dialer, reports) = (Arc::new(crate::connect::dial), mpsc::channel(REPORTS_AT_ONCE));
        Self {
            dialer,
            settings,
            home,
            running,
            tasks,
            started: 0,
            generation: None,
            reports,
            in_flight,
            loads,
            in_doubt_until,
        }
    }

    fn update(&mut self, control: &mut Control) {
        if self.generation.replace(control.workers_generation()) == Some(control.workers_generation()) {
            return;
        }
        let sources = control.worker_sources();
        let wanted: BTreeMap<_, _> =
            control.workers().map(|(name, it)| (name.clone(), (it.clone(), sources.clone()))).collect();
        let outdated = |name: &SmolStr, link: &mut Running| {
            wanted.get(name) != Some(&link.basis) || !control.knows_link(name)
        };
        self.running.extract_if(.., outdated).for_each(|(_, link)| link.task.abort());
        while self.tasks.try_join_next().is_some() {}
        for (worker, basis) in wanted {
            self.running.entry(worker.clone()).or_insert_with(|| {
                control.begin_link(&worker);
                self.started += 1;
                let (settings, dialer, reports) =
                    (self.settings.clone(), self.dialer.clone(), self.reports.0.clone());
                let link = Link {
                    worker,
                    number: self.started,
                    sources: sources.clone(),
                    settings,
                    dialer,
                    reports,
                };
                let task = self.tasks.spawn(link.run(basis.0.clone(), self.home.clone()));
                Running { number: self.started, basis, task, client: None }
            });
        }
    }

    /// Starts what may start now, and returns when to call again.
    pub(crate) fn dispatch(
        &mut self,
        control: &mut Control,
        clock: Clock,
        term: Option<LeaseTerm>,
    ) -> Option<Instant> {
        self.update(control);
        let (now, wall, mut again) = (Instant::now(), clock.now(), None::<Instant>);
        let timeout = time_to_write(term, now, DEADLINE)?;
        for (name, client) in
            self.running.iter().filter_map(|(name, link)| Some((name, link.client.as_ref()?)))
        {
            let load = self.loads.entry(name.clone()).or_default();
            let due = loop {
                let refill = client.limit().empty_until(now);
                if *load >= REQUESTS_AT_ONCE || refill.is_some() {
                    break refill;
                }
                let Some((sent_request, request)) = control.next_remote_request(wall, name) else {
                    break control.next_remote_deadline(name).map(|time| clock.instant_of(time));
                };
                client.limit().spend(now);
                *load += 1;
                let (name, client) = (name.clone(), client.clone());
                self.in_flight.push(Box::pin(async move {
                    LinkEvent::Reply(
                        name,
                        Box::new(sent_request),
                        client.call_within(&request, timeout).await,
                    )
                }));
            };
            again = again.into_iter().chain(due).min();
        }
        again
    }

    pub(crate) async fn next(&mut self) -> LinkEvent {
        tokio::select! {
            biased;
            Some(reply) = self.in_flight.next() => reply,
            Some(report) = self.reports.1.recv() => LinkEvent::Report(report),
        }
    }

    pub(crate) fn settle(&mut self, control: &mut Control, now: Timestamp, event: LinkEvent) {
        let first = match event {
            LinkEvent::Report(report) => Some(report),
            LinkEvent::Reply(name, sent_request, result) => {
                self.loads.entry(name).and_modify(|load| *load -= 1);
                if let Err(Failure::Unanswered(_)) = result {
                    self.in_doubt_until = Some(Instant::now() + DEADLINE);
                }
                control.complete_remote(now, *sent_request, result.as_deref());
                None
            }
        };
        let more = std::iter::from_fn(|| self.reports.1.try_recv().ok()).take(REPORTS_AT_ONCE);
        for Report { worker, number, update } in first.into_iter().chain(more) {
            let Some(link) = self.running.get_mut(&worker).filter(|link| link.number == number) else {
                continue;
            };
            match update {
                LinkUpdate::Change(source, change) => control.observe_worker(now, &worker, source, change),
                LinkUpdate::Up(client) => {
                    link.client = Some(client);
                    control.set_link(now, &worker, Ok(()));
                }
                LinkUpdate::Down(fault) => {
                    link.client = None;
                    control.set_link(now, &worker, Err(fault));
                }
            }
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    /// Returns true if every request that was sent has been applied or never will be.
    pub(crate) fn is_settled(&self) -> bool {
        self.is_idle() && self.in_doubt_until.is_none_or(|until| until <= Instant::now())
    }
}
