//! The pending Workloads of a queue, as the visibility API and the metrics show them.
//!
//! Most wait in the engine. The others have a reservation on its way, or are held back for a while.

use std::collections::BTreeMap;

use berth_api::SmolStr;
use berth_api::meta::{ObjectMeta, OwnerReference};
use berth_api::resource::{Key, Resource};
use berth_engine::{Amount, WorkloadId};
use serde::Serialize;

use crate::features::time;
use crate::features::time::{Estimate, Estimator, Runtimes};
use crate::reconcile::{Context, identity};
use crate::store::{WorkloadEntry, is_pending};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum QueueName {
    Cluster(SmolStr),
    Local(Key),
}

/// An item of a PendingWorkloadsSummary. Positions count from 0.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PendingWorkload {
    pub metadata: ObjectMeta,
    pub priority: i32,
    pub local_queue_name: SmolStr,
    pub position_in_cluster_queue: usize,
    pub position_in_local_queue: usize,
    /// It is set only where some queue has a rule about time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimated_start: Option<Estimate>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoAnswer {
    /// The store is not complete yet.
    Loading,
    NoSuchQueue,
    NoSuchWorkload,
}

/// A part of a queue's pending Workloads: at most `limit`, after the first `offset`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Page {
    pub queue: QueueName,
    pub offset: usize,
    pub limit: usize,
}

/// A copy of what the estimates for one page depend on. Working them out is for another thread.
pub struct PageEstimator {
    estimator: Estimator,
    runtimes: Runtimes,
    uids: BTreeMap<WorkloadId, SmolStr>,
}

/// By the Workloads' UIDs. One that is missing is unknown.
#[derive(Debug, Default)]
pub struct Estimates(BTreeMap<SmolStr, Estimate>);

impl PageEstimator {
    pub fn estimates(mut self) -> Estimates {
        let found = self.estimator.estimates(&self.runtimes).into_iter();
        Estimates(found.filter_map(|(id, estimate)| Some((self.uids.remove(&id)?, estimate))).collect())
    }
}

/// A pending Workload, and its positions in its ClusterQueue and its LocalQueue.
type Placed<'a> = (WorkloadId, &'a WorkloadEntry, usize, usize);

/// The items have estimates only if some are given.
pub(crate) fn pending_workloads(
    context: Context,
    page: &Page,
    estimates: Option<&Estimates>,
) -> Result<Vec<PendingWorkload>, NoAnswer> {
    let item = |(_, workload, position_in_cluster_queue, position_in_local_queue): Placed| PendingWorkload {
        metadata: public_metadata(workload),
        priority: workload.priority,
        estimated_start: estimates.map(|all| all.0.get(&workload.uid).copied().unwrap_or_default()),
        local_queue_name: workload.local_queue.name().into(),
        position_in_cluster_queue,
        position_in_local_queue,
    };
    Ok(on_page(context, page)?.1.into_iter().map(item).collect())
}

/// Returns `None` where no queue has a rule about time.
pub(crate) fn page_estimator(context: Context, page: &Page) -> Result<Option<PageEstimator>, NoAnswer> {
    let Context { store, scheduler, now, .. } = context;
    if !scheduler.engine().has_time_rules() {
        return Ok(None);
    }
    let (queue, placed) = on_page(context, page)?;
    let uids: BTreeMap<_, _> = placed.into_iter().map(|(id, it, ..)| (id, it.uid.clone())).collect();
    let estimator = time::estimator_for(store, scheduler, queue, |id| uids.contains_key(&id), now);
    Ok(Some(PageEstimator { estimator, runtimes: time::past_runtimes(store), uids }))
}

/// Returns the name of the ClusterQueue, and the Workloads on the page.
fn on_page<'a>(context: Context<'a>, page: &'a Page) -> Result<(&'a SmolStr, Vec<Placed<'a>>), NoAnswer> {
    let Context { store, .. } = context;
    if !store.is_current() {
        return Err(NoAnswer::Loading);
    }
    let found = match &page.queue {
        QueueName::Cluster(name) => store.cluster_queues().contains_key(name).then_some((name, None)),
        QueueName::Local(key) => {
            store.local_queues().get(key).map(|queue| (&queue.spec.cluster_queue, Some(key)))
        }
    };
    let (cluster_queue, only) = found.ok_or(NoAnswer::NoSuchQueue)?;
    let mut seen = BTreeMap::<&Key, usize>::new();
    let in_order = pending_in_order(context, cluster_queue).into_iter();
    let placed = in_order
        .filter_map(|id| Some((id, store.workloads().get(id)?)))
        .enumerate()
        .filter(|(_, (_, workload))| only.is_none_or(|key| workload.local_queue == *key))
        .map(|(position, (id, workload))| {
            let ahead = seen.entry(&workload.local_queue).or_default();
            (id, workload, position, std::mem::replace(ahead, *ahead + 1))
        });
    Ok((cluster_queue, placed.skip(page.offset).take(page.limit).collect()))
}

fn public_metadata(workload: &WorkloadEntry) -> ObjectMeta {
    let job = workload.job.as_ref().zip(workload.controller_uid.clone()).map(|(job, uid)| {
        let Resource { api_version, kind, .. } = job.source.resource();
        OwnerReference { api_version, kind, name: job.key.name().into(), uid, ..OwnerReference::default() }
    });
    let owners = match workload.details().owners.as_slice() {
        [] => job.as_slice(),
        owners => owners,
    };
    let plain = |owner: &OwnerReference| OwnerReference {
        controller: None,
        block_owner_deletion: None,
        ..owner.clone()
    };
    ObjectMeta {
        name: workload.key.name().into(),
        namespace: workload.key.namespace().into(),
        creation_timestamp: Some(workload.created),
        owner_references: owners.iter().map(plain).collect(),
        ..ObjectMeta::default()
    }
}

pub(crate) fn pending_in_order(context: Context, queue: &SmolStr) -> Vec<WorkloadId> {
    let Context { store, scheduler, now, .. } = context;
    let held_back: Vec<_> =
        held_back_in(context, queue).map(|(id, it)| (id, identity(store, scheduler, it, now))).collect();
    let waiting = scheduler.engine().waiting_in_order_among(queue, &held_back);
    being_reserved(context, queue).map(|(id, _)| id).chain(waiting).collect()
}

/// Returns the LocalQueue of each Workload that is not waiting for something to change.
pub(crate) fn active_in<'a>(context: Context<'a>, queue: &'a SmolStr) -> impl Iterator<Item = &'a SmolStr> {
    let reserved = being_reserved(context, queue).map(|(_, workload)| workload.local_queue.text());
    context.scheduler.engine().active_local_queues(queue).chain(reserved)
}

/// Returns what the queue's pending Workloads ask for, by resource.
pub(crate) fn pending_requests(context: Context, queue: &SmolStr) -> BTreeMap<SmolStr, Amount> {
    let mut totals = context.scheduler.engine().waiting_requests(queue);
    for (_, workload) in being_reserved(context, queue).chain(held_back_in(context, queue)) {
        context.store.demand(workload).0.iter().for_each(|pod_set| pod_set.add_requests(1, &mut totals));
    }
    totals
}

fn being_reserved<'a>(
    context: Context<'a>,
    queue: &SmolStr,
) -> impl Iterator<Item = (WorkloadId, &'a WorkloadEntry)> + use<'a> {
    let reserved = context.scheduler.intents().reservations_in(queue);
    reserved.filter_map(|id| Some((id, context.store.workloads().get(id).filter(|it| is_pending(it))?)))
}

/// Returns those that are backing off, or being brought in line with their jobs.
fn held_back_in<'a>(
    context: Context<'a>,
    queue: &SmolStr,
) -> impl Iterator<Item = (WorkloadId, &'a WorkloadEntry)> + use<'a> {
    let scheduler = context.scheduler;
    let pending: i32 =
        context.store.local_queues_of().get(queue).map(|key| context.store.pending_in(key)).sum();
    let (active, parked) = scheduler.engine().waiting_counts(queue);
    // Most often there are none, and the counts show that without a visit to each Workload.
    let any = usize::try_from(pending) != Ok(active + parked + being_reserved(context, queue).count());
    let open = context
        .store
        .local_queues_of()
        .get(queue)
        .filter(move |key| any && context.store.pending_in(key) > 0);
    open.flat_map(|key| context.store.workloads().in_local_queue(key)).filter(|(id, workload)| {
        !scheduler.engine().is_waiting(*id)
            && scheduler.intents().reservation(*id).is_none()
            && is_pending(workload)
    })
}
