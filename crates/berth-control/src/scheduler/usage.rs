//! Feeds the usage history from the store, and the engine from the history.

use berth_api::gates::Gate;
use berth_api::resource::Key;
use berth_engine::WorkloadId;
use jiff::Timestamp;

use super::{Scheduler, model};
use crate::store::Store;

/// Returns true if quota counts as used from its reservation, and not only from admission.
pub(super) fn counts_reservations(store: &Store) -> bool {
    store.settings().gates.enabled(Gate::AdmissionFairSharingAnchorAtQuotaReservation)
}

impl Scheduler {
    pub(crate) fn recent_use(&self) -> &super::RecentUse {
        &self.recent_use
    }

    /// Sets the time at which a Workload that starts or ends next does so.
    pub(crate) fn note_time(&mut self, now: Timestamp) {
        self.recent_use.set_time(now.as_second());
    }

    /// Brings the engine's figures of recent use up to date.
    pub(crate) fn fade_use(&mut self, store: &Store, now: Timestamp) {
        self.note_time(now);
        self.recent_use.fade(store, &mut self.engine);
    }

    /// Takes in the averages of a ledger.
    pub(crate) fn restore_use(&mut self, averages: &[(super::Member, super::Average)]) {
        self.recent_use.restore(averages);
    }

    pub(super) fn count_reservation(
        &mut self,
        id: WorkloadId,
        reservation: &berth_engine::Reservation,
        store: &Store,
    ) {
        if let Some(workload) = store.workloads().get(id).filter(|_| self.engine.has_time_rules()) {
            let usage =
                reservation.pod_sets.iter().flat_map(|it| &it.usage).filter(|it| !it.flavor.is_empty());
            let usage = Vec::from_iter(usage.cloned());
            self.recent_use.follow(id, workload, Some((&reservation.queue, &usage)), store, &mut self.engine);
        }
    }

    /// A leader's own figures are newer than the stored ones; a follower has only those.
    pub(crate) fn sync_usage(&mut self, key: &Key, leading: bool, store: &Store) {
        let queue = store.local_queues().get(key);
        if let Some(history) = &mut self.history
            && (!leading || queue.is_none() || history.account(key).is_none())
        {
            history.load(key, queue);
        }
        self.publish_usage(key, store);
    }

    pub(crate) fn sample_usage(&mut self, key: &Key, store: &Store, now: Timestamp) {
        if let Some(history) = self.history.as_mut().filter(|_| store.local_queues().contains_key(key)) {
            let (tally, queue) =
                (store.workloads().totals().local_queue(key), store.route(key, None).cluster);
            let by_usage = queue.is_some_and(|queue| model::orders_by_usage(&queue.object.spec));
            let usage = if by_usage && counts_reservations(store) {
                &tally.reserved_usage
            } else {
                &tally.admitted_usage
            };
            let groups = queue.iter().flat_map(|it| &it.object.spec.resource_groups);
            history.sample_if_due(key, usage, groups.flat_map(|it| &it.covered_resources), now);
            self.publish_usage(key, store);
        }
    }

    pub(super) fn penalize(
        &mut self,
        id: WorkloadId,
        reservation: &berth_engine::Reservation,
        store: &Store,
    ) {
        let by_usage = store
            .cluster_queues()
            .get(&reservation.queue)
            .is_some_and(|queue| model::orders_by_usage(&queue.object.spec));
        if let (Some(history), Some(workload), true) =
            (&mut self.history, store.workloads().get(id), by_usage)
        {
            let usage = reservation.pod_sets.iter().flat_map(|pod_set| &pod_set.usage);
            history.penalize(&workload.local_queue, id, usage.map(|it| (&it.resource, it.amount)));
            self.publish_usage(&workload.local_queue, store);
        }
    }

    pub(super) fn settle_penalty(&mut self, id: WorkloadId, key: &Key, admitted: bool, store: &Store) {
        if self.history.as_mut().is_some_and(|history| history.settle(key, id, admitted)) {
            self.publish_usage(key, store);
        }
    }

    /// Returns `None` without admission fair sharing, or without such a LocalQueue.
    pub(crate) fn usage(&self, key: &Key, store: &Store) -> Option<f64> {
        let weight = model::weight(store.local_queues().get(key)?.spec.fair_sharing.as_ref());
        Some(self.history.as_ref()?.usage(key, weight))
    }

    fn publish_usage(&mut self, key: &Key, store: &Store) {
        if self.history.is_some() {
            self.engine.set_local_queue_usage(key.text(), self.usage(key, store).unwrap_or_default());
        }
    }
}
