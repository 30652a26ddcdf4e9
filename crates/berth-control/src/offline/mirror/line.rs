//! A ClusterQueue's Workloads in time: who waits in which order, and when each runs.

use std::collections::BTreeSet;

use berth_api::resource::Key;
use berth_api::{SmolStr, Time};
use berth_engine::WorkloadId;
use serde::Serialize;

use super::rows::Row;
use super::{Mirror, Window, to_time};
use crate::base::conditions::ADMITTED;
use crate::explain;
use crate::features::time;
use crate::features::time::Estimate;
use crate::reconcile::reason_for_waiting;
use crate::scheduler::{latest_end, longest_run};
use crate::store::{WorkloadEntry, is_pending};

/// Of those that wait, a schedule has only the first.
const PLANNED: usize = 25;

#[derive(Serialize)]
struct Part<T> {
    total: usize,
    rows: Vec<T>,
}

#[derive(Serialize)]
struct Place {
    #[serde(flatten)]
    row: Row,
    /// This is its position in its ClusterQueue, from 1. The Workloads of a stopped LocalQueue have none.
    position: Option<usize>,
    reason: String,
    estimate: Estimate,
    booked: bool,
}

#[derive(Serialize)]
struct Bar {
    #[serde(flatten)]
    row: Row,
    start: Option<Time>,
    /// Says when its quota is back at the latest.
    end: Option<Time>,
    booked: bool,
    /// It started while the booked Workload, which stands before it, was waiting.
    backfilled: bool,
}

#[derive(Serialize)]
struct Schedule {
    backfills: bool,
    /// Counts those among `running` that have quota, and have not been admitted.
    reserved: usize,
    running: Part<Bar>,
    waiting: Part<Bar>,
}

/// An empty `namespace` or `local_queue` stands for all.
fn is_in(workload: &WorkloadEntry, namespace: &str, local_queue: &str) -> bool {
    (namespace.is_empty() || workload.key.namespace() == namespace)
        && (local_queue.is_empty() || workload.local_queue.name() == local_queue)
}

impl Mirror {
    /// Unlike its status, this counts them while the LocalQueue is stopped or has no ClusterQueue.
    pub fn waiting_in(&self, local_queue: &Key) -> i32 {
        self.control.store().workloads().totals().local_queue(local_queue).pending
    }

    /// Counts those of all its LocalQueues, also of stopped ones.
    pub fn waiting_for(&self, cluster_queue: &SmolStr) -> i32 {
        self.control.store().local_queues_of().get(cluster_queue).map(|key| self.waiting_in(key)).sum()
    }

    /// Returns each waiting Workload with its place in the whole queue, and then those that have no place.
    fn waiting(
        &self,
        queue: &SmolStr,
        namespace: &str,
        local_queue: &str,
    ) -> Vec<(Option<usize>, WorkloadId, &WorkloadEntry)> {
        let (store, in_order) =
            (self.control.store(), explain::pending_in_order(self.settled_context(), queue));
        let placed: BTreeSet<_> = in_order.iter().copied().collect();
        let members =
            store.local_queues_of().get(queue).flat_map(|key| store.workloads().in_local_queue(key));
        let mut held: Vec<_> = members.filter(|(id, it)| is_pending(it) && !placed.contains(id)).collect();
        held.sort_by_key(|&(_, it)| (it.created, &it.key));
        let in_order = in_order.into_iter().zip(1..);
        let entries = in_order
            .filter_map(|(id, at)| Some((Some(at), id, store.workloads().get(id)?)))
            .chain(held.into_iter().map(|(id, it)| (None, id, it)));
        entries.filter(|(.., it)| is_in(it, namespace, local_queue)).collect()
    }

    /// Returns the waiting Workloads of one `namespace` and `local_queue`, where these are not empty.
    pub fn line(
        &self,
        queue: &SmolStr,
        namespace: &str,
        local_queue: &str,
        window: Window,
    ) -> impl Serialize {
        let (context, waiting) = (self.settled_context(), self.waiting(queue, namespace, local_queue));
        let booked = context.scheduler.engine().booked_start(queue).map(|(id, _)| id);
        let shown: BTreeSet<_> = window.of(&waiting).map(|(_, id, _)| *id).collect();
        let estimates = time::estimator_for(
            context.store,
            context.scheduler,
            queue,
            |id| shown.contains(&id),
            context.now,
        )
        .estimates(&time::past_runtimes(context.store));
        let place = |&(position, id, workload)| Place {
            row: self.row(workload),
            position,
            reason: match context.scheduler.intents().reservation(id) {
                Some(_) => "There is room for it, so it is about to start".to_owned(),
                None => reason_for_waiting(context.store, context.scheduler, id, workload, context.now),
            },
            estimate: estimates.get(&id).copied().unwrap_or_default(),
            booked: booked == Some(id),
        };
        Part { total: waiting.len(), rows: window.of(&waiting).map(place).collect() }
    }

    /// The window is of the holders, in the order in which they started. Every job takes its whole limit.
    pub fn schedule(&self, queue: &SmolStr, namespace: &str, window: Window) -> impl Serialize {
        let (context, waiting) = (self.settled_context(), self.waiting(queue, namespace, ""));
        let (engine, workloads) = (context.scheduler.engine(), context.store.workloads());
        let booking = engine.booked_start(queue);
        let front = booking.and_then(|(id, _)| workloads.get(id));

        let holders = workloads.holding_in(queue).filter(|(_, it)| is_in(it, namespace, ""));
        let mut holders: Vec<_> = holders.map(|(_, it)| (it.since(ADMITTED).and_then(to_time), it)).collect();
        holders.sort_by_key(|&(start, it)| (start.is_none(), start, &it.key));
        let held = |&(start, workload): &(Option<Time>, &WorkloadEntry)| Bar {
            row: self.row(workload),
            start,
            end: start.and(latest_end(context.store, context.scheduler, workload)).and_then(to_time),
            booked: false,
            backfilled: front.is_some_and(|front| {
                Some(front.created) < start
                    && (front.priority, workload.created) > (workload.priority, front.created)
            }),
        };

        let is_planned = |id| waiting.iter().take(PLANNED).any(|it| it.1 == id);
        let starts = time::estimator_for(context.store, context.scheduler, queue, is_planned, context.now)
            .starts_by_limits();
        let planned = |&(_, id, workload): &(Option<usize>, WorkloadId, &WorkloadEntry)| {
            let booking = booking.filter(|(booked, _)| *booked == id);
            let start = booking.and_then(|(_, start)| start).or(starts.get(&id).copied());
            let end = start
                .zip(longest_run(context.store, workload))
                .map(|(start, run)| start.plus(run.get().into()));
            let (start, end) = (start.and_then(to_time), end.and_then(to_time));
            Bar { row: self.row(workload), start, end, booked: booking.is_some(), backfilled: false }
        };
        Schedule {
            backfills: engine.rules_of(queue).backfill == Some(true),
            reserved: holders.iter().filter(|(start, _)| start.is_none()).count(),
            running: Part { total: holders.len(), rows: window.of(&holders).map(held).collect() },
            waiting: Part { total: waiting.len(), rows: waiting.iter().take(PLANNED).map(planned).collect() },
        }
    }
}
