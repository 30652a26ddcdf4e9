//! The pending Workloads of a queue, as the visibility API and the metrics show them.
//!
//! Most wait in the engine. The others have a reservation on its way, or are held back for a while.

use std::collections::BTreeMap;

use berth_api::SmolStr;
use berth_api::meta::{ObjectMeta, OwnerReference};
use berth_api::resource::{Key, Resource};
use berth_engine::{Amount, WorkloadId};
use jiff::Timestamp;
use serde::Serialize;

use crate::control::Control;
use crate::index::WorkloadEntry;
use crate::lifecycle::is_pending;
use crate::reconcile::Cluster;
use crate::timing::{Estimate, Estimator, Runtimes};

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
    /// Only where some queue has a rule about time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimated_start: Option<Estimate>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoAnswer {
    /// The index is not complete yet.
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

impl Control {
    /// The items have estimates only if some are given.
    pub fn pending_workloads(
        &self,
        now: Timestamp,
        page: &Page,
        estimates: Option<&Estimates>,
    ) -> Result<Vec<PendingWorkload>, NoAnswer> {
        let item =
            |(_, workload, position_in_cluster_queue, position_in_local_queue): Placed| PendingWorkload {
                metadata: public_metadata(workload),
                priority: workload.priority,
                estimated_start: estimates.map(|all| all.0.get(&workload.uid).copied().unwrap_or_default()),
                local_queue_name: workload.local_queue.name().into(),
                position_in_cluster_queue,
                position_in_local_queue,
            };
        Ok(self.on_page(now, page)?.1.into_iter().map(item).collect())
    }

    /// `None` where no queue has a rule about time.
    pub fn page_estimator(&self, now: Timestamp, page: &Page) -> Result<Option<PageEstimator>, NoAnswer> {
        if !self.scheduler.engine.has_time_rules() {
            return Ok(None);
        }
        let ((queue, placed), cluster) = (self.on_page(now, page)?, self.cluster(now));
        let uids: BTreeMap<_, _> = placed.into_iter().map(|(id, it, ..)| (id, it.uid.clone())).collect();
        let estimator = cluster.estimator(queue, |id| uids.contains_key(&id));
        Ok(Some(PageEstimator { estimator, runtimes: cluster.runtimes(), uids }))
    }

    /// With the name of the ClusterQueue.
    fn on_page<'a>(
        &'a self,
        now: Timestamp,
        page: &'a Page,
    ) -> Result<(&'a SmolStr, Vec<Placed<'a>>), NoAnswer> {
        if !self.is_current() {
            return Err(NoAnswer::Loading);
        }
        let found = match &page.queue {
            QueueName::Cluster(name) => self.index.cluster_queues.contains_key(name).then_some((name, None)),
            QueueName::Local(key) => {
                self.index.local_queues.get(key).map(|queue| (&queue.spec.cluster_queue, Some(key)))
            }
        };
        let (cluster_queue, only) = found.ok_or(NoAnswer::NoSuchQueue)?;
        let mut seen = BTreeMap::<&Key, usize>::new();
        let in_order = self.cluster(now).pending_in_order(cluster_queue).into_iter();
        let placed = in_order
            .filter_map(|id| Some((id, self.index.workloads.get(id)?)))
            .enumerate()
            .filter(|(_, (_, workload))| only.is_none_or(|key| workload.local_queue == *key))
            .map(|(position, (id, workload))| {
                let ahead = seen.entry(&workload.local_queue).or_default();
                (id, workload, position, std::mem::replace(ahead, *ahead + 1))
            });
        Ok((cluster_queue, placed.skip(page.offset).take(page.limit).collect()))
    }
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

impl<'a> Cluster<'a> {
    pub(crate) fn pending_in_order(self, queue: &SmolStr) -> Vec<WorkloadId> {
        let held_back: Vec<_> = self.held_back(queue).map(|(id, it)| (id, self.identity(it))).collect();
        let waiting = self.scheduler.engine.waiting_in_order_among(queue, &held_back);
        self.being_reserved(queue).map(|(id, _)| id).chain(waiting).collect()
    }

    /// The LocalQueue of each Workload that is not waiting for something to change.
    pub(crate) fn active_in(self, queue: &'a SmolStr) -> impl Iterator<Item = &'a SmolStr> {
        let reserved = self.being_reserved(queue).map(|(_, workload)| workload.local_queue.text());
        self.scheduler.engine.active_local_queues(queue).chain(reserved)
    }

    /// By resource.
    pub(crate) fn pending_requests(self, queue: &SmolStr) -> BTreeMap<SmolStr, Amount> {
        let mut totals = self.scheduler.engine.waiting_requests(queue);
        for (_, workload) in self.being_reserved(queue).chain(self.held_back(queue)) {
            self.demand(workload).0.iter().for_each(|pod_set| pod_set.add_requests(1, &mut totals));
        }
        totals
    }

    fn being_reserved(
        self,
        queue: &SmolStr,
    ) -> impl Iterator<Item = (WorkloadId, &'a WorkloadEntry)> + use<'a> {
        let reserved = self.scheduler.intents.reservations_in(queue);
        reserved.filter_map(|id| Some((id, self.index.workloads.get(id).filter(|it| is_pending(it))?)))
    }

    /// Those that are backing off, or being brought in line with their jobs.
    fn held_back(self, queue: &SmolStr) -> impl Iterator<Item = (WorkloadId, &'a WorkloadEntry)> + use<'a> {
        let Self { index, scheduler, .. } = self;
        let pending: i32 = index.feeders.get(queue).map(|key| self.pending_in(key)).sum();
        let (active, parked) = scheduler.engine.waiting_counts(queue);
        // Most often there are none, and the counts show that without a look at each Workload.
        let any = usize::try_from(pending) != Ok(active + parked + self.being_reserved(queue).count());
        let open = index.feeders.get(queue).filter(move |key| any && self.pending_in(key) > 0);
        open.flat_map(|key| index.workloads.in_local_queue(key)).filter(|(id, workload)| {
            !scheduler.engine.is_waiting(*id)
                && scheduler.intents.reservation(*id).is_none()
                && is_pending(workload)
        })
    }
}
