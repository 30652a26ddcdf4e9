//! Applies the arrival, change and removal of Workloads.

use std::sync::Arc;

use super::claim::Claim;
use super::{Engine, WaitingEntry};
use crate::backlog::{EquivalenceKey, Rank};
use crate::forest::QuotaNodeId;
use crate::holders::{Holder, Standing};
use crate::{Holding, Identity, MAX_REQUEST, Obstacle, PodSet, Queue, Waiting, WorkloadId};

impl Engine {
    /// Makes the Workload wait, releasing any quota that it holds.
    pub fn set_waiting(&mut self, id: WorkloadId, waiting: Waiting) {
        if self.waits_as(id, &waiting) {
            return;
        }
        let unconfirmed = self.inputs.holders.get(id).and_then(|holder| holder.unconfirmed_claim);
        self.note_priority(id, &waiting.identity);
        self.remove(id);
        let Waiting { identity, queue, pod_sets, obstacle } = waiting;
        let queue = self.forest.ensure_queue(&queue);
        self.enqueue(id, queue, identity, (pod_sets, obstacle), false);
        if let Some(since) = unconfirmed
            && self.queue_state(queue).claim.is_none()
        {
            let class = self.entries[&id].class;
            self.queue_state(queue).claim = Some(Claim::restored(id, since));
            self.queue_state(queue).backlog.unpark(class);
            self.head_changed(queue);
        }
    }

    /// Forgets who preempted whom if the priority of either has changed.
    fn note_priority(&mut self, id: WorkloadId, identity: &Identity) {
        let as_holder = || self.inputs.holders.get(id).map(|holder| holder.identity.priority - holder.boost);
        let before = self.entries.get(&id).map(|entry| entry.identity.priority).or_else(as_holder);
        if before.is_some_and(|priority| priority != identity.priority) {
            for queue_state in self.queue_states.values_mut() {
                queue_state.preempted_by.retain(|victim, preemptors| {
                    preemptors.remove(&identity.uid);
                    *victim != identity.uid && !preemptors.is_empty()
                });
            }
        }
    }

    fn waits_as(&self, id: WorkloadId, waiting: &Waiting) -> bool {
        self.entries.get(&id).is_some_and(|entry| {
            let key = &self.queue_states[&entry.queue].backlog.class(entry.class).key;
            entry.identity == waiting.identity
                && self.forest[entry.queue].name == waiting.queue
                && key.obstacle == waiting.obstacle
                && (Arc::ptr_eq(&key.pod_sets, &waiting.pod_sets) || key.pod_sets == waiting.pod_sets)
        })
    }

    /// Charges the Workload's usage, whether or not it fits or its queue exists.
    pub fn set_holding(&mut self, id: WorkloadId, holding: Holding) {
        self.note_priority(id, &holding.identity);
        let left_queue = self.leave_queue(id);
        let names = &mut self.inputs.names;
        let flavored = holding.usage.iter().filter(|usage| !usage.flavor.is_empty());
        let usage = flavored.map(|each| {
            (names.flavor_resource(&each.flavor, &each.resource), each.amount.clamp(0, MAX_REQUEST))
        });
        let mut holder = Holder {
            usage: usage.collect(),
            footprint: (!holding.topology_assignments.is_empty())
                .then(|| holding.topology_assignments.into()),
            queue: self.forest.ensure_queue(&holding.queue),
            identity: holding.identity,
            reserved_at: holding.reserved_at,
            sequence: self.inputs.holders.get(id).map_or(0, |holder| holder.sequence),
            is_stored: true,
            evicted: holding.evicted,
            unstoppable: holding.unstoppable,
            pods_ready: holding.pods_ready,
            unconfirmed_claim: None,
            run_times: holding.run_times,
            boost: 0,
            standing: Standing::Holds,
        };
        self.inputs.timing.age_holder(&mut holder);
        match holder.elastic().and_then(|it| holder.split_off(it.shrinks_to?)) {
            Some(surplus) => self.replace_holder(id.surplus(), surplus),
            None => self.remove_surplus(id),
        }
        self.replace_holder(id, holder);
        left_queue.into_iter().for_each(|queue| self.drop_if_unused(queue));
    }

    fn replace_holder(&mut self, id: WorkloadId, mut holder: Holder) {
        let was_leaving =
            self.inputs.holders.get(id).is_some_and(|it| it.leaving().is_some() && it.queue == holder.queue);
        if was_leaving && holder.evicted && !holder.unstoppable {
            holder = holder.into_leaving();
        }
        self.inputs.holders.confirm(id, holder.pods_ready);
        let before = self.inputs.holders.get(id);
        if before == Some(&holder) {
            return;
        }
        let usage_changed = before.is_some_and(|before| before.capped_usage() != holder.capped_usage());
        if before.is_some_and(|before| before.footprint.is_some() && before.footprint != holder.footprint) {
            self.neighbours.room_gained();
        }
        if before.is_some_and(|before| before.mobility() != holder.mobility()) {
            self.defragmenter.outdate();
        }
        if holder.is_moving() && !before.is_some_and(Holder::is_moving) {
            self.defragmenter.note_unknown_move();
        }
        let released = self.release(id, usage_changed);
        self.hold(id, holder);
        released.into_iter().for_each(|queue| self.drop_if_unused(queue));
    }

    fn remove_surplus(&mut self, id: WorkloadId) {
        if !id.is_surplus() && self.inputs.holders.get(id.surplus()).is_some() {
            self.remove(id.surplus());
        }
    }

    /// Forgets the Workload, releasing any quota that it holds.
    pub fn remove(&mut self, id: WorkloadId) {
        self.remove_surplus(id);
        let finished = self.inputs.holders.get(id).is_some_and(|holder| !holder.evicted);
        if self.inputs.holders.get(id).is_some_and(|holder| holder.footprint.is_some()) {
            self.neighbours.room_gained();
        }
        if let Some(queue) = self.leave_queue(id).or_else(|| self.release(id, finished)) {
            self.drop_if_unused(queue);
        }
    }

    pub(super) fn hold(&mut self, id: WorkloadId, holder: Holder) {
        self.queue_states.entry(holder.queue).or_default();
        self.holders_changed(holder.queue);
        if self.nodes.may_open_domain(&holder.footprint) {
            self.neighbours.room_gained();
        }
        self.charge(id, holder);
        debug_assert!(
            self.inputs.holders.get(id).is_some_and(|holder| self.is_charge_exact(holder)),
            "after charging {id:?}, its queue's usage is not the sum of its holders'"
        );
    }

    /// Unlike [`Self::hold`], this wakes nothing.
    pub(super) fn charge(&mut self, id: WorkloadId, holder: Holder) {
        self.count_usage(id, &holder, 1);
        self.inputs.timing.enter(id, &holder);
        self.inputs.holders.insert(id, holder);
    }

    pub(super) fn uncharge(&mut self, id: WorkloadId) -> Option<Holder> {
        let holder = self.inputs.holders.remove(id)?;
        self.inputs.timing.leave(id, &holder);
        self.count_usage(id, &holder, -1);
        Some(holder)
    }

    fn count_usage(&mut self, id: WorkloadId, holder: &Holder, sign: i32) {
        let (forest, queue) = (&mut self.forest, holder.queue);
        match &holder.standing {
            Standing::Holds => forest.charge(queue, &holder.usage, sign.into()),
            Standing::Leaving(held) => forest.charge_held(queue, &held.0, sign.into()),
            Standing::Promised if sign > 0 => forest.simulate_add(queue, &holder.usage),
            Standing::Promised => forest.simulate_remove(queue, &holder.usage),
        }
        self.nodes.charge(&holder.footprint, sign);
        self.promises.count(id, holder, sign);
    }

    /// Returns true if the holder's queue is charged exactly what its holders have, in the holder's resources.
    fn is_charge_exact(&self, holder: &Holder) -> bool {
        holder.capped_usage().positive().all(|(flavor_resource, _)| {
            let account = self.forest.account(holder.queue, flavor_resource);
            let later = self.inputs.holders.total(holder.queue, flavor_resource);
            // A cycle may have assumed more usage for its heads, but never less.
            account.usage() >= later
                && account.held() == later + self.promises.held_beyond(holder.queue, flavor_resource)
        })
    }

    /// `work_ended` clears the queue's record of preemptions, so that its past victims may preempt anyone again.
    fn release(&mut self, id: WorkloadId, work_ended: bool) -> Option<QuotaNodeId> {
        let holder = self.uncharge(id)?;
        debug_assert!(
            self.is_charge_exact(&holder),
            "after releasing {id:?}, its queue's usage is not the sum of its holders'"
        );
        self.quota_released(holder.queue);
        if work_ended {
            self.queue_state(holder.queue).preempted_by.clear();
        }
        Some(holder.queue)
    }

    fn enqueue(
        &mut self,
        id: WorkloadId,
        queue: QuotaNodeId,
        identity: Identity,
        (pod_sets, obstacle): (Arc<[PodSet]>, Option<Obstacle>),
        is_alone: bool,
    ) {
        let time_key = self.time_key(queue, &identity).map(Box::new);
        let queue_state = self.queue_states.entry(queue).or_default();
        let sub_queue = self.inputs.sub_queue(queue, &identity);
        if !sub_queue.is_empty() {
            self.sub_queues.insert((sub_queue.clone(), queue));
        }
        let alone = (is_alone || obstacle.is_some() || queue_state.preempted_by.contains_key(&identity.uid))
            .then_some(id);
        let rank = Rank::new(id, &identity);
        let (priority, traits) = (identity.priority, identity.traits.clone());
        let key = EquivalenceKey { sub_queue, priority, pod_sets, obstacle, alone, time_key, traits };
        let class = queue_state.backlog.insert(key, rank.clone(), &mut self.pod_sets);
        if queue_state.policy.as_ref().is_some_and(Queue::preempts_by_age)
            && queue_state.backlog.class(class).first == rank
        {
            queue_state.backlog.unpark(class);
        }
        if queue_state.backlog.class(class).parked.is_some() {
            self.new_members.push(id);
        }
        let may_be_head = queue_state.backlog.leads(class, &rank)
            || (queue_state.needs_recheck && queue_state.backlog.class(class).first == rank);
        if may_be_head {
            self.head_changed(queue);
        }
        self.entries.insert(id, WaitingEntry { identity, queue, class, reported: None, boost: 0 });
        if self.has_time_rules() {
            self.inputs.timing.aging_backoff.end();
            self.inputs.timing.reordered(queue);
            self.age(id);
        }
    }

    fn leave_queue(&mut self, id: WorkloadId) -> Option<QuotaNodeId> {
        self.dequeue(id).map(|entry| entry.queue)
    }

    pub(super) fn dequeue(&mut self, id: WorkloadId) -> Option<WaitingEntry> {
        self.revoke(id);
        let entry = self.entries.remove(&id)?;
        let (queue_state, rank) = (self.queue_states.get_mut(&entry.queue)?, entry.rank(id));
        let class = queue_state.backlog.class(entry.class);
        let (sub_queue, was_first) = (class.key.sub_queue.clone(), class.first == rank);
        let mut head_changed = queue_state.backlog.leads(entry.class, &rank);
        head_changed |= queue_state.claim.take_if(|claim| claim.workload == id).is_some();
        if queue_state.blocked_head.take_if(|(head, _)| *head == id).is_some() {
            head_changed = true;
            self.neighbours.head_left(entry.queue);
        }
        queue_state.scans.remove(&id);
        let has_members_left = queue_state.backlog.remove(entry.class, &rank);
        if has_members_left && was_first && queue_state.policy.as_ref().is_some_and(Queue::preempts_by_age) {
            queue_state.backlog.unpark(entry.class);
            head_changed = true;
        }
        if !queue_state.backlog.has_sub_queue(&sub_queue) {
            self.sub_queues.remove(&(sub_queue, entry.queue));
        }
        if head_changed {
            self.head_changed(entry.queue);
        }
        self.leave_time(id, &entry, has_members_left);
        Some(entry)
    }

    /// Moves a Workload to the sub-queue and class that the queue's configuration now gives it.
    pub(super) fn reclassify(&mut self, id: WorkloadId, is_alone: bool) {
        let Some(entry) = self.entries.get(&id) else { return };
        let key = self.queue_states[&entry.queue].backlog.class(entry.class).key.clone();
        if let Some(WaitingEntry { identity, queue, .. }) = self.dequeue(id) {
            self.enqueue(id, queue, identity, (key.pod_sets.clone(), key.obstacle.clone()), is_alone);
        }
    }
}
