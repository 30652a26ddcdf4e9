//! The loop that owns the state: changes go in, requests come out.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use berth_api::config::Settings;
use berth_api::history::Sink;
use berth_api::resource::Key;
use berth_control::{AdmissionView, Control};
use tokio::sync::{SetOnce, mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use crate::client::Client;
use crate::clock::Clock;
use crate::heartbeat::{self, Heartbeat};
use crate::lease::{Elector, LeaseLost, LeaseTerm, Timing};
use crate::links::{Dialer, LinkEvent, Links};
use crate::watches::Watches;
use crate::writer::{Reply, Writer};

/// How many changes are applied before deciding again. It also bounds how far the watches read ahead.
const BATCH: usize = 128;
const SHUTDOWN_STEP: Duration = Duration::from_secs(3);

type Question = Box<dyn FnOnce(&mut Control) + Send>;

enum Wakeup {
    Reply(Reply),
    Worker(LinkEvent),
    Question(Question),
    Other,
}

/// How the servers reach a running [`Manager`].
#[derive(Clone)]
pub struct Handle {
    view: AdmissionView,
    /// Its waiters wake in order, which those of a `watch` channel do not. A simulated run depends on that order.
    loaded: Arc<SetOnce<()>>,
    questions: mpsc::Sender<Question>,
    clock: Clock,
    heartbeat: Heartbeat,
}

impl Handle {
    /// Returns the state that the webhooks need. Reading it never waits for the scheduler.
    pub fn view(&self) -> &AdmissionView {
        &self.view
    }

    /// Returns once [`Self::view`] is complete, and never if the manager stops before that.
    pub async fn view_loaded(&self) {
        self.loaded.wait().await;
    }

    /// Returns true if the manager's loop has made no progress for far too long.
    pub fn is_stuck(&self) -> bool {
        self.heartbeat.is_stuck()
    }

    /// Runs `question` between two iterations of the manager's loop, so it should only take a copy. Returns `None` once
    /// the loop has stopped.
    pub async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Control) -> T + Send + 'static,
    ) -> Option<T> {
        self.call(move |control| question(control)).await
    }

    pub fn now(&self) -> jiff::Timestamp {
        self.clock.now()
    }

    async fn call<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Control) -> T + Send + 'static,
    ) -> Option<T> {
        let (answer, answered) = oneshot::channel();
        self.questions.send(Box::new(move |control| drop(answer.send(question(control))))).await.ok()?;
        answered.await.ok()
    }
}

pub struct Manager {
    state: State,
    elector: Option<Elector>,
    /// Where the election runs, if not beside the loop.
    election_runtime: Option<tokio::runtime::Handle>,
    /// Where the history goes, and the runtime that takes it there.
    history: Option<(Sink, tokio::runtime::Handle)>,
    handle: Handle,
}

pub(crate) struct State {
    pub(crate) control: Control,
    pub(crate) client: Client,
    pub(crate) clock: Clock,
    pub(crate) identity: String,
    watches: Watches,
    links: Links,
    writer: Writer,
    loaded: Arc<SetOnce<()>>,
    questions: mpsc::Receiver<Question>,
    heartbeat: Heartbeat,
}

impl Manager {
    /// `identity` names this replica in the Lease, and must be unique to this run of it.
    pub fn new(settings: Arc<Settings>, client: Client, clock: Clock, identity: String) -> Self {
        let election = &settings.leader_election;
        let elector = election.leader_elect.then(|| {
            let timing = Timing {
                duration: election.lease_duration,
                renew_deadline: election.renew_deadline,
                retry_period: election.retry_period,
            };
            let lease = Key::new(&election.resource_namespace, &election.resource_name);
            Elector::new(&client, clock, lease, identity.clone(), timing)
        });
        let links = Links::new(settings.clone(), client.clone());
        let control = Control::new(settings, &identity);
        let (loaded, (ask, questions)) = (Arc::new(SetOnce::new()), mpsc::channel(16));
        let heartbeat = Heartbeat::new();
        let handle = Handle {
            view: control.view(),
            loaded: Arc::clone(&loaded),
            questions: ask,
            clock,
            heartbeat: heartbeat.clone(),
        };
        let writer = Writer::new(client.clone());
        let watches = Watches::new(client.clone(), BATCH);
        Self {
            state: State {
                control,
                client,
                clock,
                identity,
                watches,
                links,
                writer,
                loaded,
                questions,
                heartbeat,
            },
            elector,
            election_runtime: None,
            history: None,
            handle,
        }
    }

    /// Reaches worker clusters through `dialer` instead of sockets.
    #[must_use]
    pub fn dialling(mut self, dialer: Dialer) -> Self {
        self.state.links.dialer = dialer;
        self
    }

    /// Holds the Lease on another runtime and through another client, so that no load on the loop can cost it.
    #[must_use]
    pub fn electing_on(mut self, runtime: tokio::runtime::Handle, client: &Client) -> Self {
        self.elector.iter_mut().for_each(|elector| elector.use_client(client));
        Self { election_runtime: Some(runtime), ..self }
    }

    /// The settings must ask for history too.
    #[must_use]
    pub fn recording_on(self, runtime: tokio::runtime::Handle, sink: Sink) -> Self {
        Self { history: Some((sink, runtime)), ..self }
    }

    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Runs until `shutdown`, then lets writes in flight end and hands the Lease back.
    pub async fn run(mut self, shutdown: impl Future<Output = ()>) -> Result<(), LeaseLost> {
        let (terms, (resign, resigned)) = (watch::Sender::new(None), oneshot::channel());
        let contending = self.elector.is_some().then(|| terms.subscribe());
        // Dropping this ends the election, and leaves the Lease to expire.
        let mut election = JoinSet::new();
        if let Some(elector) = self.elector {
            let runtime = self.election_runtime.unwrap_or_else(tokio::runtime::Handle::current);
            election.spawn_on(elector.run(terms, self.state.heartbeat.clone(), resigned), &runtime);
        }
        let mut recorder = JoinSet::new();
        if let Some((sink, runtime)) = &self.history {
            let handle = self.handle.clone();
            let next = move |has_stored| {
                let (handle, now) = (handle.clone(), handle.now());
                async move { handle.call(move |control| control.next_history(now, has_stored, false)).await? }
            };
            recorder.spawn_on(crate::record_history(Arc::clone(sink), next), runtime);
        }
        tokio::select! {
            biased;
            () = shutdown => {}
            Some(Ok(lost)) = election.join_next() => return lost,
            () = self.state.serve(contending) => {}
        }
        let _ = timeout(SHUTDOWN_STEP, self.state.drain()).await;
        drop(recorder);
        if let Some((sink, _)) = &self.history {
            let _ = timeout(SHUTDOWN_STEP, self.state.finish_history(sink)).await;
        }
        // A write that may still land must do so before a successor reads the state.
        if self.state.writer.is_settled() && self.state.links.is_settled() && resign.send(()).is_ok() {
            election.join_next().await;
        }
        Ok(())
    }
}

impl State {
    async fn serve(&mut self, mut terms: Option<watch::Receiver<Option<LeaseTerm>>>) {
        if let Some(terms) = &mut terms {
            let elected = async {
                if terms.wait_for(Option::is_some).await.is_err() {
                    pending::<()>().await;
                }
            };
            self.follow_until(elected, |_| false, None).await;
            tracing::info!("elected leader");
        }
        self.take_over().await;
        self.follow_until(pending::<()>(), |_| false, terms).await;
    }

    /// Runs the loop until `end` gives its value, or `done` holds.
    pub(crate) async fn follow_until<T>(
        &mut self,
        end: impl Future<Output = T>,
        done: impl Fn(&Control) -> bool,
        mut terms: Option<watch::Receiver<Option<LeaseTerm>>>,
    ) -> Option<T> {
        // This is not tokio's clock, which stands still in a simulation.
        let (mut end, mut turn_began) = (pin!(end), std::time::Instant::now());
        while !done(&self.control) {
            self.watches.update(&self.control);
            let term = terms.as_mut().and_then(|terms| *terms.borrow_and_update());
            let wake_at = self.act(term);
            self.control.time_turn(self.clock.now(), turn_began.elapsed());
            self.heartbeat.beat();
            let wakeup = tokio::select! {
                biased;
                value = &mut end => return Some(value),
                reply = self.writer.reply() => Wakeup::Reply(reply),
                event = self.links.next() => Wakeup::Worker(event),
                Some(question) = self.questions.recv() => Wakeup::Question(question),
                () = self.watches.gather() => Wakeup::Other,
                () = renewed(&mut terms) => Wakeup::Other,
                () = sleep_or_yield(wake_at) => Wakeup::Other,
            };
            turn_began = std::time::Instant::now();
            let now = self.clock.now();
            match wakeup {
                Wakeup::Reply(reply) => self.writer.settle(&mut self.control, now, reply),
                Wakeup::Worker(event) => self.links.settle(&mut self.control, now, event),
                Wakeup::Question(question) => question(&mut self.control),
                Wakeup::Other => {}
            }
            // Decide on all that is known, so that a stream of replies cannot keep changes waiting.
            self.watches.gather_ready();
            while let Some((source, change)) = self.watches.take(&self.control) {
                self.control.observe(now, source, change);
            }
        }
        None
    }

    /// Returns when the next iteration is due if nothing happens.
    fn act(&mut self, term: Option<LeaseTerm>) -> Instant {
        let now = self.clock.now();
        let began = std::time::Instant::now();
        self.control.advance(now);
        self.control.time_advance(began.elapsed());
        if !self.loaded.initialized() && self.control.is_view_loaded() {
            let _ = self.loaded.set(());
        }
        let next_dispatch = self.writer.dispatch(&mut self.control, now, term);
        let next_remote = self.links.dispatch(&mut self.control, self.clock, term);
        let next_timer = self.control.next_deadline().map(|time| self.clock.instant_of(time));
        [next_dispatch, next_remote, next_timer]
            .into_iter()
            .flatten()
            .fold(Instant::now() + heartbeat::INTERVAL, Ord::min)
    }

    async fn finish_history(&mut self, sink: &Sink) {
        let mut has_stored = false;
        while let Some(batch) = self.control.next_history(self.clock.now(), has_stored, true) {
            let is_last = batch.is_last;
            has_stored = sink(batch).await.is_ok();
            if is_last || !has_stored {
                return;
            }
        }
    }

    async fn drain(&mut self) {
        while !self.links.is_idle() {
            let event = self.links.next().await;
            self.links.settle(&mut self.control, self.clock.now(), event);
        }
        while !self.writer.is_idle() {
            let reply = self.writer.reply().await;
            self.writer.settle(&mut self.control, self.clock.now(), reply);
        }
    }
}

async fn renewed(terms: &mut Option<watch::Receiver<Option<LeaseTerm>>>) {
    let Some(terms) = terms else { return pending().await };
    if terms.changed().await.is_err() {
        pending().await
    }
}

async fn sleep_or_yield(at: Instant) {
    // A timer would round work that is due now up to the next millisecond.
    if at <= Instant::now() { tokio::task::yield_now().await } else { sleep_until(at).await }
}
