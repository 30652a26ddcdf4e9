//! Turns a head that must wait for victims into a promise.

use std::sync::Arc;

use super::Promise;
use crate::backlog::Parked;
use crate::engine::Engine;
use crate::engine::heads::Nominee;
use crate::evaluator::Evaluation;
use crate::forest::QuotaNodeId;
use crate::holders::{Holder, Standing};
use crate::{Refusal, WorkloadId};

impl Engine {
    /// Returns true if the preemptor should not keep its queue waiting. Most victims leave within a moment, and for
    /// those the queue keeps Kueue's order. A minimum runtime would protect whoever borrows in that moment.
    pub(in crate::engine) fn waits_long(&self, head: &Nominee) -> bool {
        let (timing, queue_state) = (&self.inputs.timing, &self.queue_states[&head.queue]);
        let mut victims = head.evaluation.victims.iter();
        queue_state.claim.as_ref().is_some_and(|claim| claim.is_slow(timing.now))
            || self.promises.of(head.queue).next().is_some()
            || self.is_filler(head.id, head.queue)
            || victims.any(|victim| {
                timing.notice(victim.queue) > 0
                    || timing.protection(head.queue, victim.queue) > 0
                    || self.promises.contains(victim.id)
            })
    }

    /// Returns false, and changes nothing, if the head relies on more than its own victims and those of promises.
    pub(in crate::engine) fn promise(&mut self, head: &Nominee, refusal: Refusal) -> bool {
        let (id, queue, plan) = (head.id, head.queue, &head.evaluation);
        let is_unchanged = |holder: &Holder| holder.evicted && holder.leaving().is_none();
        let mut victims = plan.victims.iter().map(|victim| self.inputs.holders.get(victim.id));
        if !victims.all(|holder| holder.is_some_and(is_unchanged)) || !self.fits_without_victims(queue, plan)
        {
            return false;
        }
        let start = self.inputs.timing.now.plus(self.longest_wait(queue, plan).into());
        for victim in &plan.victims {
            self.revoke(victim.id);
            self.uncharge(victim.id)
                .into_iter()
                .for_each(|holder| self.hold(victim.id, holder.into_leaving()));
            self.quota_released(victim.queue);
            if victim.footprint.is_some() {
                self.neighbours.room_gained();
            }
        }
        self.park_alone(id, refusal);
        let (_, holder) = self.holder_for(id, &plan.assignment, start);
        let promise = Promise { queue, sequence: holder.sequence, plan: plan.clone() };
        self.promises.insert(id, promise);
        self.hold(id, Holder { evicted: true, pods_ready: true, standing: Standing::Promised, ..holder });
        self.promises.is_growing = true;
        true
    }

    pub(super) fn fits_without_victims(&mut self, queue: QuotaNodeId, plan: &Evaluation) -> bool {
        let (Evaluation { assignment, victims }, names) = (plan, &self.inputs.names);
        let gone = victims.iter().map(|victim| &victim.footprint);
        self.forest.without(victims, |forest| forest.fits(queue, &assignment.usage))
            && (assignment.placement_plan.as_ref())
                .is_none_or(|it| self.nodes.without(gone, |nodes| it.has_room(nodes, names)))
    }

    /// Parks the Workload in a class of its own, which nothing wakes.
    fn park_alone(&mut self, id: WorkloadId, refusal: Refusal) {
        let refusal = self.refusals.share(Arc::new(refusal));
        self.reclassify(id, true);
        let entry = &self.entries[&id];
        let (queue, class) = (entry.queue, entry.class);
        self.queue_state(queue)
            .backlog
            .park(class, Parked { refusal: refusal.clone(), conditions: Vec::new() });
        self.head_changed(queue);
        self.report_refusal(id, &refusal, true);
    }
}
