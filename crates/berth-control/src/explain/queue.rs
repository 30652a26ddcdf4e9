//! Jobs by their own names, with their places in their queues.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::{ResourceList, SmolStr, Time};
use berth_engine::WorkloadId;
use serde::{Deserialize, Serialize};

use super::pending_in_order;
use crate::base::conditions::{Conditions, FINISHED, QUOTA_RESERVED};
use crate::features::time::{self, Estimate, Estimator, Runtimes};
use crate::owners::{self, Role};
use crate::reconcile::{Context, reason_for_waiting};
use crate::scheduler::requests_of_pods;
use crate::store::{JobEntry, JobState, PodSetShape, WorkloadEntry, job_or_group_of, name_of};

/// Each estimate holds a copy of the engine.
const MAX_ESTIMATED_QUEUES: usize = 4;
const MAX_NAMED_PREREQUISITES: usize = 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct QueuedJob {
    pub namespace: SmolStr,
    pub kind: SmolStr,
    pub name: SmolStr,
    pub workload: SmolStr,
    pub state: JobState,
    /// Its user has put it on hold.
    pub held: bool,
    pub user: SmolStr,
    pub local_queue: SmolStr,
    pub cluster_queue: SmolStr,
    pub priority: i32,
    pub pods: i64,
    /// This and the requests are those of all its pods, or of those that it was admitted with in part.
    pub gpus: i64,
    pub requests: ResourceList,
    pub submitted: Option<Time>,
    pub used_seconds: i64,
    pub left_seconds: Option<i64>,
    /// Its place in its ClusterQueue, from 1.
    pub position: Option<usize>,
    pub estimated_start: Option<Estimate>,
    pub reason: String,
    /// The first of the jobs that it still waits for.
    pub after: Vec<SmolStr>,
}

/// A copy of what the list depends on. Working out the estimates is for another thread.
pub struct JobLister {
    jobs: Vec<(Option<WorkloadId>, QueuedJob)>,
    estimators: Vec<Estimator>,
    runtimes: Runtimes,
}

/// Returns true for a resource that `--gpus` may stand for.
pub fn is_gpu(resource: &str) -> bool {
    resource.rsplit('/').next().is_some_and(|name| name == "gpu" || name.ends_with("-gpu"))
        || resource == "gpu.intel.com/i915"
}

impl JobLister {
    pub(super) fn new(context: Context, namespaces: Option<&[SmolStr]>) -> Self {
        let Context { store, scheduler, now, .. } = context;
        let workloads: Vec<_> = match namespaces {
            Some(names) => names.iter().flat_map(|name| store.workloads().in_namespace(name)).collect(),
            None => store.workloads().all().collect(),
        };
        let shown = workloads.into_iter().filter(|(_, it)| !it.is_variant() && !owners::is_past(it));
        let mut jobs: Vec<_> = shown.map(|(id, it)| (Some(id), row(context, id, it))).collect();
        let waiting = || jobs.iter().filter(|(_, it)| it.state == JobState::Waiting);
        let ids: BTreeSet<_> = waiting().filter_map(|it| it.0).collect();
        let queues: BTreeSet<_> = waiting().map(|(_, it)| it.cluster_queue.clone()).collect();
        let positions: BTreeMap<_, _> =
            queues.iter().flat_map(|it| pending_in_order(context, it).into_iter().zip(1..)).collect();
        jobs.iter_mut().for_each(|(id, job)| job.position = id.and_then(|id| positions.get(&id).copied()));
        let is_asked = |job: &&JobEntry| {
            namespaces.is_none_or(|all| all.iter().any(|it| it == job.target.key.namespace()))
        };
        jobs.extend(
            store
                .jobs()
                .all()
                .filter(is_asked)
                .filter_map(|job| Some((None, without_workload(context, job)?))),
        );
        let estimator =
            |queue: &SmolStr| time::estimator_for(store, scheduler, queue, |id| ids.contains(&id), now);
        let estimators = queues.iter().take(MAX_ESTIMATED_QUEUES).map(estimator).collect();
        Self { jobs, estimators, runtimes: time::past_runtimes(store) }
    }

    /// Those that run come first, then those that wait in their order, and last those that have ended.
    pub fn answer(self) -> Vec<QueuedJob> {
        let all = self.estimators.iter().flat_map(|it| it.estimates(&self.runtimes));
        let estimates: BTreeMap<_, _> = all.filter(|(_, it)| *it != Estimate::default()).collect();
        let with_estimate = |(id, job): (Option<WorkloadId>, QueuedJob)| {
            let own = id.and_then(|id| estimates.get(&id).copied()).unwrap_or_default();
            QueuedJob { estimated_start: (job.state == JobState::Waiting).then_some(own), ..job }
        };
        let mut jobs: Vec<_> = self.jobs.into_iter().map(with_estimate).collect();
        jobs.sort_by_cached_key(|it| {
            (it.state, it.position.unwrap_or(usize::MAX), it.submitted, it.name.len(), it.name.clone())
        });
        jobs
    }
}

fn row(context: Context, id: WorkloadId, workload: &WorkloadEntry) -> QueuedJob {
    let Context { store, scheduler, now, .. } = context;
    let (status, (kind, name)) = (workload.job_status(now), job_or_group_of(workload));
    let pods = |shape: &PodSetShape| match workload.status.admission {
        Some(_) if shape.min_count.is_some() => workload.granted_pods(&shape.name, false),
        _ => shape.count,
    };
    let requests = requests_of_pods(store, workload, workload.shapes.iter().map(pods));
    let end = workload.since(FINISHED).map_or(now.as_second(), |end| end.0);
    let present = workload.started_at().map_or(0, |start| (end - start.0).max(0));
    let earlier = workload.status.accumulated_past_execution_time_seconds;
    // Running out of time clears the record, so that a new start has the whole limit.
    let all = store.time_limit(workload).filter(|_| status.state == JobState::TimedOut);
    let used = (present + i64::from(earlier.unwrap_or(0))).max(all.map_or(0, i64::from));
    let gpus = requests.iter().filter(|(resource, _)| is_gpu(resource)).map(|(_, it)| it.units_ceil());
    let is_judged = scheduler.engine().why_waiting(id).is_some() || !scheduler.engine().is_waiting(id);
    QueuedJob {
        namespace: workload.key.namespace().into(),
        kind,
        name: name.into(),
        workload: workload.key.name().into(),
        state: status.state,
        held: workload.is_held_by_user(),
        user: workload.submitter.clone(),
        local_queue: workload.local_queue.name().into(),
        cluster_queue: store
            .route(&workload.local_queue, workload.status.admission.as_deref())
            .cluster_name
            .into(),
        priority: workload.priority,
        pods: workload.shapes.iter().map(|shape| i64::from(pods(shape))).sum(),
        gpus: gpus.sum::<i128>().try_into().unwrap_or(i64::MAX),
        requests,
        submitted: Some(workload.created),
        used_seconds: used,
        left_seconds: store
            .time_limit(workload)
            .filter(|_| !workload.is_finished())
            .map(|it| (i64::from(it) - used).max(0)),
        reason: match status.state {
            JobState::Waiting if scheduler.intents().reservation(id).is_some() => {
                "It is about to start".to_owned()
            }
            JobState::Waiting if is_judged => reason_for_waiting(store, scheduler, id, workload, now),
            // A replica that does not lead has only what the leader has stored.
            JobState::Waiting => {
                workload.status.denied(QUOTA_RESERVED).map(|it| it.message.to_string()).unwrap_or_default()
            }
            _ => status.cause,
        },
        after: store
            .awaited_by(&name_of(workload))
            .take(MAX_NAMED_PREREQUISITES)
            .map(|it| it.reference().into())
            .collect(),
        ..QueuedJob::default()
    }
}

fn without_workload(Context { store, .. }: Context, entry: &JobEntry) -> Option<QueuedJob> {
    let (job, key) = (&entry.job, &entry.target.key);
    let lacks_one = store.workloads().controlled_by(&entry.uid).next().is_none()
        && job.progress.outcome.is_none()
        && !job.deleting
        && owners::role_of(store, entry) == Role::Queued;
    lacks_one.then(|| QueuedJob {
        namespace: key.namespace().into(),
        kind: job.kind.resource.kind.clone(),
        name: key.name().into(),
        local_queue: job.queue.clone(),
        reason: owners::create_workload(store, entry)
            .blocking_event
            .map(|it| it.note.to_string())
            .unwrap_or_default(),
        ..QueuedJob::default()
    })
}
