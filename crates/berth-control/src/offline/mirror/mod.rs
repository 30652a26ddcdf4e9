//! A store of its own that follows a cluster, whoever schedules it, and answers a dashboard's questions.
//!
//! Amounts are in cores, bytes or pieces.

mod budgets;
mod line;
mod map;
mod rows;
mod search;
mod timeline;
mod trial;
mod workload_events;

use std::cell::OnceCell;

use berth_api::config::Settings;
use berth_api::resource::Key;
use berth_api::v1beta2::{ClusterQueue, Cohort, LocalQueue, ResourceFlavor};
use berth_api::{Map, SmolStr};
use berth_engine::{Amount, Seconds};
use jiff::Timestamp;

pub use self::map::{EndedPods, LeafDomain, Mover};
pub use self::rows::{Name, Order, Selection};
pub use self::timeline::{Step, Timeline};
pub use self::trial::QuotaChange;
pub use self::workload_events::{Milestone, WorkloadEvent};
use super::Outcome;
use crate::base::{Change, Source};
use crate::control::Control;
use crate::reconcile::Context;
use crate::scheduler::Scheduler;
use crate::store::to_quantity;
pub use berth_engine::Scope;

/// Bookings and aging move with the clock alone.
const SETTLED_SECONDS: i64 = 5;

/// It makes no request: [`observe`](Self::observe) each change, and [`refresh`](Self::refresh) before asking.
pub struct Mirror {
    control: Control,
    now: Timestamp,
    generation: u64,
    settled: OnceCell<Settled>,
    news: Vec<WorkloadEvent>,
}

/// A copy of the scheduler that has run to rest. Only such a one knows reasons, bookings and budgets.
struct Settled {
    at: Timestamp,
    scheduler: Scheduler,
    /// What would happen without any change.
    outcome: OnceCell<Outcome>,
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
        let (now, generation, settled, news) = Default::default();
        Self { control: Control::without_jobs(settings), now, generation, settled, news }
    }

    /// It tells what to watch.
    pub fn control(&self) -> &Control {
        &self.control
    }

    /// It grows with every change.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn observe(&mut self, now: Timestamp, source: Source, change: Change<impl AsRef<[u8]>>) {
        let before = match (source, &change) {
            (Source::Workload, Change::Stored(json)) => self.before_change(json.as_ref()),
            _ => None,
        };
        self.control.observe(now, source, change);
        before.into_iter().for_each(|before| self.note_milestones(&before));
        self.generation += 1;
        self.settled.take();
    }

    /// Returns false until everything has been listed. No answer is right before that.
    pub fn refresh(&mut self, now: Timestamp) -> bool {
        self.now = now;
        if self.settled.get().is_some_and(|it| now.duration_since(it.at).as_secs() >= SETTLED_SECONDS) {
            self.settled.take();
        }
        if self.control.store().is_current() {
            self.control.fade_use(now);
            self.control.reconcile_all(now);
        }
        self.control.store().is_current()
    }

    /// See [`Control::next_history`].
    pub fn next_history(
        &mut self,
        now: Timestamp,
        has_stored: bool,
    ) -> Option<std::sync::Arc<berth_api::history::Batch>> {
        self.control.next_history(now, has_stored, false)
    }

    pub fn questions(&self) -> crate::explain::Questions<'_> {
        crate::explain::Questions::new(self.settled_context())
    }

    pub fn cohorts(&self) -> &Map<Cohort> {
        self.control.store().cohorts()
    }

    pub fn flavors(&self) -> &Map<ResourceFlavor> {
        self.control.store().flavors()
    }

    pub fn cluster_queues(&self) -> impl Iterator<Item = &ClusterQueue> + Clone {
        self.control.store().cluster_queues().values().map(|queue| &queue.object)
    }

    pub fn cluster_queue(&self, name: &str) -> Option<&ClusterQueue> {
        self.control.store().cluster_queues().get(name).map(|queue| &queue.object)
    }

    pub fn local_queues(&self) -> &std::collections::BTreeMap<Key, LocalQueue> {
        self.control.store().local_queues()
    }

    /// The nearest cohort comes first.
    pub fn cohorts_above(&self, queue: &str) -> Vec<SmolStr> {
        self.control.scheduler().engine().cohort_path(queue)
    }

    fn context(&self) -> Context<'_> {
        self.control.context(self.now)
    }

    fn settled(&self) -> &Settled {
        self.settled.get_or_init(|| {
            let mut scheduler = self.copy_scheduler();
            scheduler.run_to_rest(self.control.store(), self.now);
            Settled { at: self.now, scheduler, outcome: OnceCell::new() }
        })
    }

    fn settled_context(&self) -> Context<'_> {
        Context { scheduler: &self.settled().scheduler, ..self.context() }
    }

    fn copy_scheduler(&self) -> Scheduler {
        self.control.scheduler().copy(self.control.settings())
    }
}

fn in_units(resource: &str, amount: Amount) -> f64 {
    to_quantity(resource, amount).to_f64()
}

fn to_time(Seconds(second): Seconds) -> Option<berth_api::Time> {
    Timestamp::from_second(second).ok().map(berth_api::Time)
}
