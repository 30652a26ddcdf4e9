//! An index of its own that follows a cluster, whoever schedules it, and answers a dashboard's questions.
//!
//! Amounts are in cores, bytes or pieces.

mod budgets;
mod happenings;
mod line;
mod map;
mod rows;
mod trial;

use std::cell::OnceCell;

use berth_api::config::Settings;
use berth_api::resource::Key;
use berth_api::v1beta2::{ClusterQueue, Cohort, LocalQueue, ResourceFlavor};
use berth_api::{Map, SmolStr};
pub use berth_engine::Scope;
use berth_engine::{Amount, Seconds};
use jiff::Timestamp;

pub use self::happenings::{Happening, Milestone};
pub use self::map::Site;
pub use self::rows::{Name, Order, Selection, Stage};
pub use self::trial::QuotaChange;
use crate::control::Control;
use crate::demand::to_quantity;
use crate::forecast::Forecast;
use crate::reconcile::Cluster;
use crate::scheduling::Scheduler;
use crate::source::{Change, Source};

/// Bookings and aging move with the clock alone.
const SETTLED_SECONDS: i64 = 5;

/// It makes no request: [`observe`](Self::observe) each change, and [`refresh`](Self::refresh) before asking.
pub struct Mirror {
    control: Control,
    now: Timestamp,
    edition: u64,
    settled: OnceCell<Settled>,
    news: Vec<Happening>,
}

/// A copy of the scheduler that has run to rest. Only such a one knows reasons, bookings and budgets.
struct Settled {
    at: Timestamp,
    scheduler: Scheduler,
    forecast: Forecast,
}

/// A part of a list.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub offset: usize,
    pub limit: usize,
}

impl Window {
    pub fn of<T>(self, items: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
        items.into_iter().skip(self.offset).take(self.limit)
    }
}

impl Mirror {
    pub fn new(settings: &Settings) -> Self {
        let (now, edition, settled, news) = Default::default();
        Self { control: Control::onlooker(settings), now, edition, settled, news }
    }

    /// It tells what to watch.
    pub fn control(&self) -> &Control {
        &self.control
    }

    /// It grows with every change.
    pub fn edition(&self) -> u64 {
        self.edition
    }

    pub fn observe(&mut self, now: Timestamp, source: Source, change: Change<impl AsRef<[u8]>>) {
        let before = match (source, &change) {
            (Source::Workload, Change::Stored(json)) => self.before_change(json.as_ref()),
            _ => None,
        };
        self.control.observe(now, source, change);
        before.into_iter().for_each(|before| self.note_milestones(&before));
        self.edition += 1;
        self.settled.take();
    }

    /// False until everything has been listed. No answer is right before that.
    pub fn refresh(&mut self, now: Timestamp) -> bool {
        self.now = now;
        if self.settled.get().is_some_and(|it| now.duration_since(it.at).as_secs() >= SETTLED_SECONDS) {
            self.settled.take();
        }
        if self.control.is_current() {
            self.control.look_at_all_changes(now);
        }
        self.control.is_current()
    }

    pub fn cohorts(&self) -> &Map<Cohort> {
        &self.control.index.cohorts
    }

    pub fn flavors(&self) -> &Map<ResourceFlavor> {
        &self.control.index.flavors
    }

    pub fn cluster_queues(&self) -> impl Iterator<Item = &ClusterQueue> + Clone {
        self.control.index.cluster_queues.values().map(|queue| &queue.object)
    }

    pub fn cluster_queue(&self, name: &str) -> Option<&ClusterQueue> {
        self.control.index.cluster_queues.get(name).map(|queue| &queue.object)
    }

    pub fn local_queues(&self) -> &std::collections::BTreeMap<Key, LocalQueue> {
        &self.control.index.local_queues
    }

    /// The nearest first.
    pub fn cohorts_above(&self, queue: &str) -> Vec<SmolStr> {
        self.control.scheduler.engine.cohort_path(queue)
    }

    fn cluster(&self) -> Cluster<'_> {
        self.control.cluster(self.now)
    }

    fn settled(&self) -> &Settled {
        self.settled.get_or_init(|| self.settle(|_| {}))
    }

    fn settled_cluster(&self) -> Cluster<'_> {
        Cluster { scheduler: &self.settled().scheduler, ..self.cluster() }
    }

    fn settle(&self, change: impl FnOnce(&mut Scheduler)) -> Settled {
        let Control { scheduler: own, index, settings, .. } = &self.control;
        let mut scheduler = Scheduler::new(settings);
        (scheduler.engine, scheduler.history) = (own.engine.clone(), own.history.clone());
        change(&mut scheduler);
        let forecast = scheduler.run_to_rest(index, settings, Seconds(self.now.as_second()));
        Settled { at: self.now, scheduler, forecast }
    }
}

fn in_units(resource: &str, amount: Amount) -> f64 {
    to_quantity(resource, amount).to_f64()
}

fn time(Seconds(second): Seconds) -> Option<berth_api::Time> {
    Timestamp::from_second(second).ok().map(berth_api::Time)
}
