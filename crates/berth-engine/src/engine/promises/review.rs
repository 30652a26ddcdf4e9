//! Keeps the promises for which room has come, and revokes those for which it no longer will.

use std::collections::BTreeSet;
use std::mem::take;

use super::Promise;
use crate::WorkloadId;
use crate::assign::Assignment;
use crate::engine::{Engine, effort};
use crate::forest::QuotaNodeId;
use crate::names::Amounts;

impl Engine {
    pub(in crate::engine) fn review_promises(&mut self) {
        if take(&mut self.promises.is_growing) || !self.promises.needs_review {
            return;
        }
        let all = self.promises.oldest_first();
        self.effort += effort::STOP * all.len() as u64;
        for &id in all.iter().rev() {
            if !self.can_be_kept(id) {
                self.revoke(id);
            }
        }
        for id in self.promises_with_room() {
            self.keep(id);
        }
        for queue in self.promises.by_queue.keys().map(|(queue, _)| *queue).collect::<BTreeSet<_>>() {
            while self.start_elsewhere(queue) {}
        }
        self.promises.needs_review = false;
    }

    /// A victim may have been spared, a holder may have grown, or a node may have failed.
    fn can_be_kept(&mut self, id: WorkloadId) -> bool {
        let Promise { queue, plan, .. } = &self.promises.by_workload[&id];
        let Assignment { usage, placement_plan, .. } = &plan.assignment;
        self.forest.simulate_remove(*queue, usage);
        let has_quota = self.forest.fits(*queue, usage);
        self.forest.simulate_add(*queue, usage);
        has_quota
            && placement_plan.as_ref().is_none_or(|it| {
                self.nodes
                    .without([&it.footprint].into_iter(), |nodes| it.has_room(nodes, &self.inputs.names))
            })
    }

    /// Returns the promises that can start now, the oldest first. None takes idle room that an older one counts on.
    fn promises_with_room(&mut self) -> Vec<WorkloadId> {
        let all = self.promises.oldest_first();
        let is_strict: BTreeSet<_> =
            self.promises.by_queue.keys().map(|it| it.0).filter(|it| self.is_strict(*it)).collect();
        let Self { promises, forest, nodes, inputs, .. } = self;
        let leaving = || promises.leaving.iter().filter_map(|id| inputs.holders.get(*id)?.leaving());
        let placement_plan = |id| promises.by_workload[id].plan.assignment.placement_plan.as_deref();
        leaving().for_each(|(_, footprint)| nodes.charge(footprint, 1));
        all.iter().filter_map(placement_plan).for_each(|it| nodes.charge(&it.footprint, -1));
        let (mut ready, mut taken, mut blocked) = (Vec::new(), Vec::new(), BTreeSet::new());
        for id in &all {
            let Promise { queue, plan, .. } = &promises.by_workload[id];
            let mut usage = plan.assignment.usage.clone();
            if !blocked.contains(queue)
                && forest.fits_beside_holders(*queue, &usage)
                && placement_plan(id).is_none_or(|it| it.has_room(nodes, &inputs.names))
            {
                ready.push(*id);
            } else {
                let awaited =
                    plan.victims.iter().filter_map(|victim| inputs.holders.get(victim.id)?.leaving());
                usage = without(usage, awaited.map(|(usage, _)| usage));
                blocked.extend(is_strict.get(queue).copied());
            }
            placement_plan(id).into_iter().for_each(|it| nodes.charge(&it.footprint, 1));
            forest.charge_held(*queue, &usage, 1);
            taken.push((*queue, usage));
        }
        taken.iter().for_each(|(queue, usage)| forest.charge_held(*queue, usage, -1));
        leaving().for_each(|(_, footprint)| nodes.charge(footprint, -1));
        ready
    }

    /// A window may have come near, or a budget may have been spent, while the Workload waited.
    fn keep(&mut self, id: WorkloadId) {
        let Promise { queue, sequence, plan } = self.promises.by_workload[&id].clone();
        let is_held_back = self.is_strict(queue) && self.promises.of(queue).next() != Some(id);
        if is_held_back || self.awaits_pods_ready(queue) {
            return;
        }
        let Some(holder) = self.uncharge(id) else { return };
        if self.is_within_bounds(id, queue, &plan.assignment, false) {
            self.promises.remove(id);
            self.reserve(id, &plan.assignment, Some(sequence));
        } else {
            self.charge(id, holder);
            self.revoke(id);
        }
    }

    /// Starts the queue's oldest promise on other flavors or nodes, if those are free now.
    fn start_elsewhere(&mut self, queue: QuotaNodeId) -> bool {
        let Some(id) = self.promises.of(queue).next() else { return false };
        let has_choice = self.queue_states[&queue].layout.all().nth(1).is_some() || self.has_topology(queue);
        if !has_choice || self.awaits_pods_ready(queue) {
            return false;
        }
        let Some((holder, promise)) = self.uncharge(id).zip(self.promises.remove(id)) else { return false };
        let Some(evaluation) = self.evaluate_for_now(id, (queue, self.entries[&id].class), &promise.plan)
        else {
            self.charge(id, holder);
            self.promises.insert(id, promise);
            return false;
        };
        self.reserve(id, &evaluation.assignment, Some(promise.sequence));
        self.quota_released(queue);
        if holder.footprint.is_some() {
            self.neighbours.room_gained();
        }
        true
    }
}

/// An amount may end up negative, and is then not charged.
fn without<'a>(mut usage: Amounts, others: impl Iterator<Item = &'a Amounts>) -> Amounts {
    others.flat_map(Amounts::iter).for_each(|(flavor_resource, amount)| usage.add(flavor_resource, -amount));
    usage
}
