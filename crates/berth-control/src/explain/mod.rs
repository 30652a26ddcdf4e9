//! Why one Workload waits, and what would start it.
//!
//! An [`Inquiry`] copies what it needs from the index, so that the trials can run on another thread.

mod answer;
mod diagnosis;
mod facts;
mod remedies;
mod subject;
mod trial;

use std::collections::BTreeMap;

use berth_api::SmolStr;
use berth_api::gates::Gates;
use berth_api::resource::Key;
use berth_engine::{Engine, Seconds, Waiting, WorkloadId};
use jiff::Timestamp;

pub use self::answer::*;
pub(crate) use self::facts::preemptor_uid;
pub use self::subject::Subject;
use crate::control::Control;
use crate::index::{QueueEntry, WorkloadEntry};
use crate::lifecycle::{Hold, Phase, hold};
use crate::pending::NoAnswer;
use crate::reconcile::Cluster;
use crate::scheduling::Standing;
use crate::source::Target;
use crate::timing::{Estimator, Runtimes};

const MAX_NAMED_JOBS: usize = 5;
const MAX_OTHER_QUEUES: usize = 8;

/// Whose jobs an answer may name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    Everyone,
    OwnNamespace,
}

pub struct Inquiry {
    /// What the index alone can tell.
    facts: Explanation,
    case: Option<Case>,
}

/// A Workload without quota, and a copy of the engine in which to try things.
struct Case {
    id: WorkloadId,
    engine: Engine,
    now: Seconds,
    gates: Gates,
    /// How it waits, or would if nothing held it back.
    waiting: Option<Waiting>,
    is_held: bool,
    /// What its time limit must be lengthened by to give its longest run: its grace period, less its earlier runs.
    beyond_limit: i64,
    /// Whether lifting its hold leaves it in an active queue.
    can_be_released: bool,
    /// Unless it is held.
    estimator: Option<(Estimator, Runtimes)>,
    /// How it would wait in the other LocalQueues of its namespace.
    elsewhere: Vec<(SmolStr, Waiting)>,
    /// Those above its own priority, lowest first.
    classes: Vec<(i32, SmolStr)>,
    /// How each holder would wait after an eviction.
    comebacks: BTreeMap<WorkloadId, Waiting>,
    queues: BTreeMap<SmolStr, QueueEntry>,
    /// Sorted, and only those that the audience may know of.
    names: Vec<(WorkloadId, Key, Option<Target>)>,
}

impl Control {
    /// About the Workload of this name in that LocalQueue, which need not exist.
    pub fn inquire(
        &self,
        now: Timestamp,
        queue: &Key,
        workload: &str,
        audience: Audience,
    ) -> Result<Inquiry, NoAnswer> {
        if !self.is_current() {
            return Err(NoAnswer::Loading);
        }
        let found =
            self.index.workloads.find(&queue.sibling(workload)).filter(|(_, it)| it.local_queue == *queue);
        let (id, workload) = found.ok_or(NoAnswer::NoSuchWorkload)?;
        Ok(self.cluster(now).inquire(id, workload, audience))
    }
}

impl From<Explanation> for Inquiry {
    fn from(facts: Explanation) -> Self {
        Self { facts, case: None }
    }
}

impl Inquiry {
    /// Runs a copy of the engine some dozens of times.
    pub fn answer(self) -> Explanation {
        let Self { mut facts, case } = self;
        if let Some(case) = case {
            case.diagnose(&mut facts);
            if let Some((estimator, runtimes)) =
                case.estimator.as_ref().filter(|_| facts.state == State::Waiting)
            {
                facts.estimated_start =
                    Some(estimator.estimates(runtimes).remove(&case.id).unwrap_or_default());
            }
            if facts.state != State::Starting {
                facts.suggestions = case.remedies(&facts.reasons);
            }
        }
        facts
    }
}

impl<'a> Cluster<'a> {
    pub(crate) fn inquire(self, id: WorkloadId, workload: &'a WorkloadEntry, audience: Audience) -> Inquiry {
        let mut facts = self.facts(workload, audience);
        // A parent never waits itself: its best variant does.
        let waits = |(id, _): &(WorkloadId, _)| self.scheduler.engine.is_waiting(*id);
        let variant = self
            .index
            .workloads
            .variants_of(workload)
            .filter(waits)
            .min_by_key(|(_, it)| self.family_uid(it));
        let (id, workload) = variant.unwrap_or((id, workload));
        if facts.state != State::Waiting || Phase::of(&workload.status) != Phase::Waiting {
            return Inquiry { facts, case: None };
        }
        if self.scheduler.intents.reservation(id).is_some() {
            facts.state = State::Starting;
            return Inquiry { facts, case: None };
        }
        let route = self.index.route(&workload.local_queue, None);
        let hold = hold(workload, route, self.now);
        let is_held = hold.is_some() || !matches!(self.standing(id, workload), Standing::Waiting(_));
        if is_held {
            facts.state = State::Held;
            facts.reasons.push(Reason::Told { message: self.reason_for_waiting(id, workload) });
        }
        let estimator =
            (!is_held).then(|| (self.estimator(route.cluster_name, |other| other == id), self.runtimes()));
        let elsewhere = self.elsewhere(workload);
        let queues = elsewhere.iter().map(|(_, it)| it.queue.as_str()).chain([route.cluster_name]);
        let classes = self.index.workload_classes.iter().map(|(name, class)| (class.value, name.clone()));
        let mut classes: Vec<_> = classes
            .filter(|(value, _)| *value > workload.priority)
            .map(|(value, name)| (workload.boosted(value), name))
            .collect();
        classes.sort();
        let case = Case {
            id,
            engine: self.scheduler.engine.clone(),
            now: Seconds(self.now.as_second()),
            gates: self.settings.gates,
            waiting: self.waiting(workload, self.identity(workload), route),
            is_held,
            beyond_limit: workload.grace_seconds()
                - i64::from(workload.status.accumulated_past_execution_time_seconds.unwrap_or(0)),
            can_be_released: hold.is_some_and(|hold| hold != Hold::Deleting),
            queues: queues
                .filter_map(|name| Some((name.into(), self.index.cluster_queues.get(name)?.clone())))
                .collect(),
            estimator,
            elsewhere,
            classes,
            comebacks: self.comebacks(),
            names: self.names(workload, audience),
        };
        Inquiry { facts, case: Some(case) }
    }

    /// One LocalQueue for each other ClusterQueue that would take it.
    fn elsewhere(self, workload: &WorkloadEntry) -> Vec<(SmolStr, Waiting)> {
        let own = self.index.route(&workload.local_queue, None);
        let mut seen = Vec::from_iter(hold(workload, own, self.now).is_none().then_some(own.cluster_name));
        let others = crate::index::in_namespace(&self.index.local_queues, workload.key.namespace());
        let found = others.filter_map(|(key, _)| {
            let route = self.index.route(key, None);
            if seen.contains(&route.cluster_name) || hold(workload, route, self.now).is_some() {
                return None;
            }
            seen.push(route.cluster_name);
            let identity =
                berth_engine::Identity { local_queue: key.text().clone(), ..self.identity(workload) };
            Some((key.name().into(), self.waiting(workload, identity, route)?))
        });
        found.take(MAX_OTHER_QUEUES).collect()
    }

    fn comebacks(self) -> BTreeMap<WorkloadId, Waiting> {
        let returning = self.index.workloads.holders().filter_map(|(id, holder)| {
            let route = self.index.route(&holder.local_queue, None);
            let comes_back = hold(holder, route, self.now).is_none();
            Some((id, comes_back.then(|| self.waiting(holder, self.identity(holder), route))??))
        });
        returning.collect()
    }

    fn names(self, subject: &WorkloadEntry, audience: Audience) -> Vec<(WorkloadId, Key, Option<Target>)> {
        let workloads = &self.index.workloads;
        let entry = |(id, it): (_, &WorkloadEntry)| (id, it.key.clone(), workloads.principal(it).job.clone());
        let mut names: Vec<_> = match audience {
            Audience::Everyone => workloads.all().map(entry).collect(),
            Audience::OwnNamespace => workloads.in_namespace(subject.key.namespace()).map(entry).collect(),
        };
        names.sort_unstable_by_key(|name| name.0);
        names
    }
}

impl Case {
    fn jobs(&self, ids: impl IntoIterator<Item = WorkloadId>) -> Jobs {
        let mut jobs = Jobs::default();
        for id in ids {
            jobs.count += 1;
            if jobs.named.len() < MAX_NAMED_JOBS
                && let Ok(place) = self.names.binary_search_by_key(&id, |name| name.0)
            {
                jobs.named.push(JobName::new(&self.names[place].1, self.names[place].2.as_ref()));
            }
        }
        jobs
    }
}
