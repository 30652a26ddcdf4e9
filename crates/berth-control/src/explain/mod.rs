//! Why one Workload waits, and what would start it.
//!
//! An [`Explainer`] copies what it needs from the store, so that the trials can run on another thread.

macro_rules! records {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "camelCase")]
        $item
    )*};
}

mod answer;
mod capacity;
mod diagnosis;
mod edits;
mod facts;
mod moves;
mod nodes;
mod pending;
mod queue;
mod remedies;
mod subject;
mod tenant;
mod trial;

use std::collections::BTreeMap;

use berth_api::SmolStr;
use berth_api::gates::Gates;
use berth_api::resource::Key;
use berth_api::v1beta2::PriorityClassRef;
use berth_engine::{Engine, Seconds, Waiting, WorkloadId};

pub use self::answer::*;
pub use self::capacity::*;
use self::edits::Editor;
use self::facts::facts_of;
pub(crate) use self::facts::namespace_answer;
pub use self::pending::{Estimates, NoAnswer, Page, PageEstimator, PendingWorkload, QueueName};
pub(crate) use self::pending::{
    active_in, page_estimator, pending_in_order, pending_requests, pending_workloads,
};
pub use self::queue::{JobLister, QueuedJob, is_gpu};
pub use self::subject::Subject;
pub(crate) use self::subject::{explain_absence, workload_meant};
pub use self::tenant::Questions;
use crate::base::{Target, in_namespace};
use crate::features::time;
use crate::features::time::{Estimator, Runtimes};
use crate::owners;
use crate::reconcile::{Context, identity, reason_for_waiting, waiting};
use crate::scheduler::EngineInput;
use crate::store::{Hold, Phase, QueueEntry, Store, WorkloadEntry, has_several_holds, hold, is_pending};

const MAX_NAMED_JOBS: usize = 5;
const MAX_OTHER_QUEUES: usize = 8;

/// Whose jobs an answer may name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    Everyone,
    OwnNamespace,
}

pub struct Explainer {
    /// Says what the store alone can tell.
    facts: Explanation,
    case: Option<Case>,
}

/// A Workload without quota, and a copy of the engine in which to try things.
struct Case {
    id: WorkloadId,
    engine: Engine,
    now: Seconds,
    gates: Gates,
    /// Says how it waits, or would if nothing held it back.
    waiting: Option<Waiting>,
    is_held: bool,
    /// It is false for a job that has not been submitted.
    is_stored: bool,
    /// Says where its ClusterQueue does not go by its spec.
    queue_notes: Vec<String>,
    editor: Editor,
    /// The seconds of its limit that its earlier runs have taken.
    spent: u32,
    /// The time limit plus this gives the longest run. It is the grace period, less the earlier runs.
    beyond_limit: i64,
    /// Says whether lifting its hold leaves it in an active queue.
    can_be_released: bool,
    /// Says how the others would wait that the same hold keeps back.
    released_with_it: Vec<(WorkloadId, Waiting)>,
    /// It is `None` for a Workload that is held.
    estimator: Option<(Estimator, Runtimes)>,
    /// Says how it would wait in the other LocalQueues of its namespace.
    elsewhere: Vec<(SmolStr, Waiting)>,
    /// Holds the classes above its own priority, lowest first.
    classes: Vec<(i32, SmolStr)>,
    /// Says how each holder would wait after an eviction.
    requeued: BTreeMap<WorkloadId, Waiting>,
    /// These are being moved to make room for it.
    movers: Vec<WorkloadId>,
    queues: BTreeMap<SmolStr, QueueEntry>,
    /// They are sorted, and only those that the audience may know of are here.
    names: Vec<(WorkloadId, Key, Option<Target>)>,
}

/// Asks about the Workload of this name in that LocalQueue, which need not exist. `KIND/NAME` is a job without one.
pub(crate) fn explainer_by_name(
    context: Context,
    queue: &Key,
    workload: &str,
    audience: Audience,
) -> Result<Explainer, NoAnswer> {
    if !context.store.is_current() {
        return Err(NoAnswer::Loading);
    }
    if let Some((kind, name)) = workload.split_once('/') {
        let subject = Subject { kind: kind.into(), key: queue.sibling(name) };
        let answer =
            explain_absence(context, &subject, true).filter(|_| workload_meant(context, &subject).is_none());
        return answer
            .filter(|it| it.local_queue == queue.name())
            .map(Explainer::from)
            .ok_or(NoAnswer::NoSuchWorkload);
    }
    let found =
        context.store.workloads().find(&queue.sibling(workload)).filter(|(_, it)| it.local_queue == *queue);
    Ok(explainer(context, found.ok_or(NoAnswer::NoSuchWorkload)?, audience, true))
}

impl From<Explanation> for Explainer {
    fn from(facts: Explanation) -> Self {
        Self { facts, case: None }
    }
}

impl Explainer {
    /// Runs a copy of the engine some dozens of times.
    pub fn answer(self) -> Explanation {
        let Self { mut facts, case } = self;
        if let Some(case) = case {
            case.diagnose(&mut facts);
            if let Some((estimator, runtimes)) =
                case.estimator.as_ref().filter(|_| facts.state == State::Waiting || !facts.after.is_empty())
            {
                facts.estimated_start =
                    Some(estimator.estimates(runtimes).remove(&case.id).unwrap_or_default());
            }
            if facts.state != State::Starting {
                facts.suggestions = case.remedies(&facts.reasons);
                facts.reasons.extend(
                    case.queue_notes.iter().map(|note| Reason::Told { message: note.as_str().into() }),
                );
            }
            let has_own_way = facts.suggestions.iter().any(|it| !matches!(it.change, Change::Quota { .. }));
            if facts.state == State::NeverFits && !case.is_stored && !has_own_way {
                facts.suggestions.splice(..0, case.later_remedies(&facts.reasons));
            }
        }
        facts
    }
}

/// `is_stored` is false for a Workload that has only been worked out from its job.
pub(crate) fn explainer(
    context: Context,
    (id, workload): (WorkloadId, &WorkloadEntry),
    audience: Audience,
    is_stored: bool,
) -> Explainer {
    let Context { store, scheduler, now, .. } = context;
    let mut facts = facts_of(context, workload, audience);
    // A parent never waits itself: its best variant does.
    let waits = |(id, _): &(WorkloadId, _)| scheduler.engine().is_waiting(*id);
    let variant = store
        .workloads()
        .variants_of(workload)
        .filter(waits)
        .min_by_key(|(_, it)| owners::variant_uid(store, scheduler, it, now));
    let (id, workload) = variant.unwrap_or((id, workload));
    if facts.state != State::Waiting || Phase::of(&workload.status) != Phase::Waiting {
        return Explainer { facts, case: None };
    }
    if scheduler.intents().reservation(id).is_some() {
        facts.state = State::Starting;
        return Explainer { facts, case: None };
    }
    let route = store.route(&workload.local_queue, None);
    let hold = hold(workload, route, now);
    let asks = match id == store.workloads().unused_id() {
        true => store.breach(workload, route).is_none() && store.uncountable(workload).is_none(),
        false => matches!(context.engine_input(id, workload), EngineInput::Waiting(_)),
    };
    let is_held = hold.is_some() || !asks;
    if is_held {
        facts.state = State::Held;
        facts.reasons.push(Reason::Told { message: reason_for_waiting(store, scheduler, id, workload, now) });
    }
    let estimator = (!is_held || !facts.after.is_empty()).then(|| {
        (
            time::estimator_for(store, scheduler, route.cluster_name, |other| other == id, now),
            time::past_runtimes(store),
        )
    });
    let elsewhere = other_queues(context, workload);
    let queues = elsewhere.iter().map(|(_, it)| it.queue.as_str()).chain([route.cluster_name]);
    let classes = store.workload_classes().iter().map(|(name, class)| (class.value, name.clone()));
    let limits = store.limits_of(workload);
    let mut classes: Vec<_> = classes
        .filter(|(value, _)| *value > workload.priority)
        .filter(|(_, name)| {
            store.check_class(&limits, &PriorityClassRef::workload_class(name.clone())).is_ok()
        })
        .map(|(value, name)| (workload.boosted(value), name))
        .collect();
    classes.sort();
    let spent = workload.status.accumulated_past_execution_time_seconds.unwrap_or(0);
    let case = Case {
        id,
        is_stored,
        queue_notes: route.cluster.map(|queue| notes_on(store, queue)).unwrap_or_default(),
        editor: Editor::new(store, store.workloads().parent_or_self(workload), hold.as_ref(), is_stored),
        spent: spent.try_into().unwrap_or(0),
        engine: scheduler.engine().clone(),
        now: Seconds(now.as_second()),
        gates: store.settings().gates,
        waiting: waiting(store, workload, identity(store, scheduler, workload, now), route),
        is_held,
        beyond_limit: workload.grace_seconds() - i64::from(spent),
        released_with_it: match route.is_stopped_locally() {
            true => others_in_local_queue(context, id, workload),
            false => Vec::new(),
        },
        can_be_released: hold.is_some_and(|hold| !matches!(hold, Hold::Deleting | Hold::Awaits(_)))
            && !has_several_holds(workload, route),
        queues: queues
            .filter_map(|name| Some((name.into(), store.cluster_queues().get(name)?.clone())))
            .collect(),
        estimator,
        elsewhere,
        classes,
        requeued: requeued(context),
        movers: moves::movers_for(store, workload),
        names: job_names(context, workload, audience),
    };
    Explainer { facts, case: Some(case) }
}

fn notes_on(store: &Store, queue: &QueueEntry) -> Vec<String> {
    let name = &queue.object.metadata.name;
    let by = queue.object.status.effective_quotas.as_ref().map(|it| &it.orchestrator_ref);
    let quota = by.map(|by| {
        format!("ClusterQueue {name} has its quota from {} {}, so it may change", by.kind, by.name)
    });
    let rules = store
        .preemption_rules(queue)
        .err()
        .map(|cause| format!("ClusterQueue {name} has no preemption rules: {cause}"));
    quota.into_iter().chain(rules).collect()
}

/// Returns one LocalQueue for each other ClusterQueue that would take the Workload. After a typo, the nearest name is first.
fn other_queues(context: Context, workload: &WorkloadEntry) -> Vec<(SmolStr, Waiting)> {
    let Context { store, scheduler, now, .. } = context;
    let own = store.route(&workload.local_queue, None);
    let is_open = hold(workload, own, now).is_none() && store.breach(workload, own).is_none();
    let mut seen = Vec::from_iter(is_open.then_some(own.cluster_name));
    let mut others: Vec<_> =
        in_namespace(store.local_queues(), workload.key.namespace()).map(|(key, _)| key).collect();
    if own.local.is_none() {
        others.sort_by_cached_key(|key| strsim::osa_distance(key.name(), workload.local_queue.name()));
    }
    let found = others.into_iter().filter_map(|key| {
        let route = store.route(key, None);
        if seen.contains(&route.cluster_name)
            || store.breach(workload, route).is_some()
            || hold(workload, route, now).is_some()
        {
            return None;
        }
        seen.push(route.cluster_name);
        let identity = berth_engine::Identity {
            local_queue: key.text().clone(),
            ..identity(store, scheduler, workload, now)
        };
        Some((key.name().into(), waiting(store, workload, identity, route)?))
    });
    found.take(MAX_OTHER_QUEUES).collect()
}

fn others_in_local_queue(
    context: Context,
    own: WorkloadId,
    workload: &WorkloadEntry,
) -> Vec<(WorkloadId, Waiting)> {
    let Context { store, scheduler, now, .. } = context;
    let route = store.route(&workload.local_queue, None);
    let others = store
        .workloads()
        .in_local_queue(&workload.local_queue)
        .filter(|(id, it)| *id != own && is_pending(it));
    others
        .filter_map(|(id, it)| Some((id, waiting(store, it, identity(store, scheduler, it, now), route)?)))
        .collect()
}

fn requeued(context: Context) -> BTreeMap<WorkloadId, Waiting> {
    let Context { store, scheduler, now, .. } = context;
    let returning = store.workloads().holders().filter_map(|(id, holder)| {
        let route = store.route(&holder.local_queue, None);
        let comes_back = hold(holder, route, now).is_none();
        Some((
            id,
            comes_back.then(|| waiting(store, holder, identity(store, scheduler, holder, now), route))??,
        ))
    });
    returning.collect()
}

fn job_names(
    context: Context,
    subject: &WorkloadEntry,
    audience: Audience,
) -> Vec<(WorkloadId, Key, Option<Target>)> {
    let workloads = context.store.workloads();
    let entry =
        |(id, it): (_, &WorkloadEntry)| (id, it.key.clone(), workloads.parent_or_self(it).job.clone());
    let mut names: Vec<_> = match audience {
        Audience::Everyone => workloads.all().map(entry).collect(),
        Audience::OwnNamespace => workloads.in_namespace(subject.key.namespace()).map(entry).collect(),
    };
    names.sort_unstable_by_key(|name| name.0);
    names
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
