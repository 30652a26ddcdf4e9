//! The one owner of state: one of each part, and the order in which they are called.

mod advance;
mod changes;
mod edit_pause;
mod failures;
mod questions;
mod queues;
mod requests;
mod takeover;
mod view;

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_api::SmolStr;
use berth_api::config::Settings;
use berth_api::v1beta2::ClusterSource;
use jiff::Timestamp;

use self::failures::UnansweredWrites;
pub use self::requests::SentRequest;
pub use self::view::AdmissionView;
use crate::base::{Effect, Effects, Event, Outbox, Selection, Source, Target, Versions, WorkQueue};
use crate::features::{Features, multikueue};
use crate::metrics::Meters;
use crate::reconcile::Context;
use crate::scheduler::Scheduler;
use crate::store::{Mode, Store};

/// Call it in this order, over and over:
///
/// 1. [`observe`](Self::observe) each change, and [`complete`](Self::complete) each request that has ended;
/// 2. [`advance`](Self::advance);
/// 3. send what [`next_request`](Self::next_request) gives, for as long as a lane [`has_work`](Self::has_work);
/// 4. sleep until a change, a reply or [`next_deadline`](Self::next_deadline).
///
/// It asks for nothing before [`lead`](Self::lead) and [`caught_up`](Self::caught_up).
pub struct Control {
    store: Store,
    scheduler: Scheduler,
    features: Features,
    /// It is empty whenever a public method returns.
    effects: Effects,
    work_queue: WorkQueue,
    outbox: Outbox,
    view: AdmissionView,
    meters: Meters,
    /// Holds the last blocking event of each object that has one.
    blocking_events: BTreeMap<Target, Event>,
    /// After a conflict, this holds the object to read again and the version that conflicted. A newer one needs no read.
    stale: BTreeMap<Target, (Target, u64)>,
    unanswered: UnansweredWrites,
    /// Says whose turn it is among the sub-queues that only inform.
    informing_turn: usize,
    edit_pause: edit_pause::EditPause,
    at_rest: bool,
}

impl Control {
    /// `instance` names this process in the Events that it writes.
    pub fn new(settings: Arc<Settings>, instance: &str) -> Self {
        Self::in_mode(Mode::Following, settings, instance)
    }

    /// It works on a fixed set of objects, which are [added](Self::add) one by one.
    pub(crate) fn offline(settings: Arc<Settings>) -> Self {
        let mut control = Self::in_mode(Mode::Offline, settings, "");
        control.store.begin_node_sync();
        control.store.follow_disruption_budgets();
        control
    }

    /// It follows Workloads but not their jobs, and decides nothing.
    pub(crate) fn without_jobs(settings: &Settings) -> Self {
        let mut settings = settings.clone();
        settings.integrations.frameworks.clear();
        settings.integrations.external_frameworks.clear();
        Self::in_mode(Mode::Offline, Arc::new(settings), "")
    }

    fn in_mode(mode: Mode, settings: Arc<Settings>, instance: &str) -> Self {
        let store = Store::new(settings, mode);
        Self {
            scheduler: Scheduler::new(store.settings()),
            features: Features::default(),
            effects: Effects::default(),
            work_queue: WorkQueue::default(),
            outbox: Outbox::new(instance),
            view: AdmissionView::new(Arc::clone(store.kinds())),
            meters: Meters::default(),
            blocking_events: BTreeMap::new(),
            stale: BTreeMap::new(),
            unanswered: UnansweredWrites::default(),
            informing_turn: 0,
            edit_pause: edit_pause::EditPause::default(),
            at_rest: true,
            store,
        }
    }

    /// Returns what must be listed and watched.
    pub fn sources(&self) -> Vec<Source> {
        self.store.sources().to_vec()
    }

    /// Returns which objects of the source are needed, and how much of each.
    pub fn selection(&self, source: Source) -> Selection {
        self.store.selection(source)
    }

    /// While this stays the same, so do [`Self::sources`] and the generation of each.
    pub fn sources_generation(&self) -> u64 {
        self.store.sources_generation()
    }

    /// The source must be listed anew whenever this changes.
    pub fn generation_of(&self, source: Source) -> Option<u64> {
        self.store.versions(source).map(Versions::generation)
    }

    /// While this stays the same, so do [`Self::workers`] and [`Self::worker_sources`].
    pub fn workers_generation(&self) -> (bool, u64, u64) {
        (self.is_leading(), self.features.workers.generation(), self.sources_generation())
    }

    /// Returns the worker clusters to connect to. Only a leader has any.
    pub fn workers(&self) -> impl Iterator<Item = (&SmolStr, &ClusterSource)> {
        self.features.workers.clusters().filter(|_| self.is_leading())
    }

    /// Returns what to follow on each worker, with the label selector for it. All but the Workloads may be
    /// unavailable.
    pub fn worker_sources(&self) -> Vec<(Source, SmolStr)> {
        multikueue::worker_sources(&self.store)
    }

    pub fn settings(&self) -> &Settings {
        self.store.settings()
    }

    pub fn view(&self) -> AdmissionView {
        self.view.clone()
    }

    pub fn is_view_loaded(&self) -> bool {
        self.store.is_view_loaded()
    }

    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    pub(crate) fn scheduler(&self) -> &Scheduler {
        &self.scheduler
    }

    pub(crate) fn context(&self, now: Timestamp) -> Context<'_> {
        Context { store: &self.store, scheduler: &self.scheduler, features: &self.features, now }
    }

    /// A replay stores its own writes, so it needs no work queue.
    pub(crate) fn into_parts(self) -> (Store, Scheduler, Features) {
        (self.store, self.scheduler, self.features)
    }

    fn is_leading(&self) -> bool {
        self.store.mode() == Mode::Leading
    }

    /// Hands what the parts have asked for to the work queue and the outbox.
    fn apply_effects(&mut self) {
        for effect in self.effects.take() {
            match effect {
                Effect::Record(record) => self.record(record.0, record.1, record.2),
                _ if !self.store.is_current() => {}
                Effect::Enqueue(target) => self.work_queue.enqueue(target),
                Effect::EnqueueIfIdle(target) => self.work_queue.enqueue_if_idle(target),
                Effect::EnqueueLowPriority(target) => self.work_queue.enqueue_low_priority(target),
                Effect::PauseForEdits => self.edit_pause.note_edit(),
                Effect::EnqueueBlocked => {
                    self.blocking_events.keys().for_each(|target| self.work_queue.enqueue(target.clone()))
                }
                Effect::EnqueueQueueStatus(name) => {
                    self.work_queue.enqueue_if_idle(Source::ClusterQueue.named(&name));
                    let fair_sharing = self.store.settings().fair_sharing.iter();
                    let cohorts = fair_sharing.flat_map(|_| self.scheduler.engine().cohort_path(&name));
                    cohorts.for_each(|cohort| self.work_queue.enqueue_if_idle(Source::Cohort.named(&cohort)));
                }
            }
        }
    }

    fn record(&mut self, about: Target, event: Event, now: Timestamp) {
        if let Some(uid) = self.store.object_version(&about).map(|version| version.uid.clone()) {
            self.outbox.push(about, uid, event, now);
        }
    }
}
