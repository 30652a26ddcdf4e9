//! Promises keep quota for preemptors whose victims are slow to leave, so that their queues can move on.
//!
//! A Workload with a promise stays parked in its queue, and is charged as a holder. Its victims' quota counts as free.
//! Later heads are thus evaluated for the time when all victims have left, and get a promise too if they need that time.

mod making;
mod present;
mod review;

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::Engine;
use crate::evaluator::Evaluation;
use crate::forest::QuotaNodeId;
use crate::holders::Holder;
use crate::names::FlavorResource;
use crate::obtainable::Obtainable;
use crate::timing::ReleasedUsage;
use crate::{Amount, WorkloadId};

#[derive(Clone, Debug)]
struct Promise {
    queue: QuotaNodeId,
    sequence: u64,
    plan: Evaluation,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Promises {
    by_workload: FxHashMap<WorkloadId, Promise>,
    /// The key is the queue, and the sequence number of the promise.
    by_queue: BTreeMap<(QuotaNodeId, u64), WorkloadId>,
    leaving: BTreeSet<WorkloadId>,
    leaving_usage: ReleasedUsage,
    promised_usage: ReleasedUsage,
    needs_review: bool,
    /// The last cycle made a promise. A review waits until no more follow, so that many cost one review.
    is_growing: bool,
}

impl Promises {
    pub(super) fn is_empty(&self) -> bool {
        self.by_workload.is_empty() && self.leaving.is_empty()
    }

    pub(super) fn contains(&self, id: WorkloadId) -> bool {
        self.by_workload.contains_key(&id)
    }

    pub(super) fn note_change(&mut self) {
        self.needs_review = !self.by_workload.is_empty();
    }

    pub(super) fn needs_review(&self) -> bool {
        self.needs_review
    }

    /// Returns how much more the queue holds now than it will once its victims have left and its promises are kept.
    pub(super) fn held_beyond(&self, queue: QuotaNodeId, flavor_resource: FlavorResource) -> Amount {
        self.leaving_usage.of(queue, flavor_resource) - self.promised_usage.of(queue, flavor_resource)
    }

    /// Counts a holder in if it is leaving or promised, or with a negative sign counts it out.
    pub(super) fn count(&mut self, id: WorkloadId, holder: &Holder, sign: i32) {
        if holder.is_promised() {
            self.promised_usage.count(holder, sign.into());
        }
        if let Some((usage, _)) = holder.leaving() {
            self.leaving_usage.count_usage(holder.queue, usage, sign.into());
            if sign > 0 {
                self.leaving.insert(id)
            } else {
                self.leaving.remove(&id)
            };
        }
    }

    /// Returns the queue's promises, the oldest first.
    fn of(&self, queue: QuotaNodeId) -> impl DoubleEndedIterator<Item = WorkloadId> {
        self.by_queue.range((queue, 0)..=(queue, u64::MAX)).map(|(_, id)| *id)
    }

    fn oldest_first(&self) -> Vec<WorkloadId> {
        let mut all: Vec<_> = self.by_queue.iter().map(|((_, sequence), id)| (*sequence, *id)).collect();
        all.sort_unstable();
        all.into_iter().map(|(_, id)| id).collect()
    }

    fn insert(&mut self, id: WorkloadId, promise: Promise) {
        self.by_queue.insert((promise.queue, promise.sequence), id);
        self.by_workload.insert(id, promise);
    }

    fn remove(&mut self, id: WorkloadId) -> Option<Promise> {
        let promise = self.by_workload.remove(&id)?;
        self.by_queue.remove(&(promise.queue, promise.sequence));
        Some(promise)
    }
}

impl Engine {
    /// Returns the number of the Workload's promise, if it has one. An older promise has a lower number.
    pub fn promise_number(&self, id: WorkloadId) -> Option<u64> {
        self.promises.by_workload.get(&id).map(|promise| promise.sequence)
    }

    /// Takes back the Workload's promise, if it has one. It is then evaluated like any other.
    pub(super) fn revoke(&mut self, id: WorkloadId) {
        let Some(Promise { queue, .. }) = self.promises.remove(id) else { return };
        if self.uncharge(id).is_some_and(|holder| holder.footprint.is_some()) {
            self.neighbours.room_gained();
        }
        self.quota_released(queue);
        if let Some(class) = self.entries.get(&id).map(|entry| entry.class) {
            self.queue_state(queue).backlog.unpark(class);
            self.head_changed(queue);
        }
    }

    /// Revokes the promises in the queues that pass `concerns`, and charges their victims in full again.
    pub(super) fn revoke_all(&mut self, concerns: impl Fn(&Self, QuotaNodeId) -> bool) {
        for id in self.promises.oldest_first().into_iter().chain(self.promises.leaving.clone()) {
            if self.inputs.holders.get(id).is_some_and(|holder| concerns(self, holder.queue)) {
                self.revoke(id);
                self.uncharge(id).into_iter().for_each(|holder| self.hold(id, holder.into_holding()));
            }
        }
    }

    pub(super) fn revoke_on_host(&mut self, host: &str) {
        for id in self.promises.oldest_first() {
            if self.has_pods_on(id, host) {
                self.revoke(id);
            }
        }
    }

    pub(super) fn revoke_placed(&mut self) {
        for id in self.promises.oldest_first() {
            if self
                .promises
                .by_workload
                .get(&id)
                .is_some_and(|it| it.plan.assignment.placement_plan.is_some())
            {
                self.revoke(id);
            }
        }
    }

    /// A strict queue starts in order, so a head that outranks promised Workloads goes before them.
    pub(super) fn revoke_behind(
        &mut self,
        head: WorkloadId,
        queue: QuotaNodeId,
        obtainable: &mut Obtainable,
    ) {
        let rank = |engine: &Self, id| engine.entries[&id].rank(id);
        let newest = |engine: &Self| engine.promises.of(queue).next_back();
        while let Some(last) = newest(self)
            && self.is_strict(queue)
            && !self.inputs.has_sub_queues(queue)
            && rank(self, last) > rank(self, head)
        {
            self.revoke(last);
            *obtainable = Obtainable::default();
        }
    }

    /// Returns the victims that a promised Workload waits for. One without its own waits for those of its tree.
    pub(super) fn awaited_by(&self, id: WorkloadId) -> Option<Vec<WorkloadId>> {
        let promise = self.promises.by_workload.get(&id)?;
        let victims = promise.plan.victims.iter().map(|victim| victim.id);
        let own: Vec<_> = victims.filter(|victim| self.promises.leaving.contains(victim)).collect();
        Some(if own.is_empty() { self.leaving_near(promise.queue).map(|(id, _)| id).collect() } else { own })
    }

    fn leaving_near(&self, queue: QuotaNodeId) -> impl Iterator<Item = (WorkloadId, &Holder)> {
        let root = self.forest.root(queue);
        let all = self.promises.leaving.iter().filter_map(|id| Some((*id, self.inputs.holders.get(*id)?)));
        all.filter(move |(_, holder)| self.forest.root(holder.queue) == root)
    }
}
