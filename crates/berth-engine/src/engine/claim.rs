//! A preemptor's claim on its position in the queue, and on the quota that its victims release.

use std::collections::BTreeSet;

use super::Engine;
use super::heads::Nominee;
use crate::assign::{Assignment, Mode};
use crate::evaluator::Evaluation;
use crate::forest::QuotaNodeId;
use crate::holders::Holder;
use crate::preempt::Victim;
use crate::{Decision, Name, Seconds, WorkloadId};

/// A preemptor keeps its queue waiting for this long, and then gets a promise.
const PATIENCE_SECONDS: i64 = 2;

#[derive(Clone, Debug)]
pub(super) struct Claim {
    pub workload: WorkloadId,
    /// This sequence number orders the claims of which a victim has left.
    pub since: u64,
    /// A victim has left, so the preemptor goes before every head that has no such claim.
    pub victim_left: bool,
    /// The plan lists only the victims that still hold quota.
    plan: Evaluation,
    /// These victims came back while it waited, and it had to preempt them again.
    returned: BTreeSet<Name>,
    /// This is `None` for a restored claim that has not preempted again.
    slow_from: Option<Seconds>,
}

impl Claim {
    pub(super) fn restored(workload: WorkloadId, since: u64) -> Self {
        Self {
            workload,
            since,
            victim_left: true,
            plan: Evaluation::default(),
            returned: BTreeSet::new(),
            slow_from: None,
        }
    }

    pub(super) fn is_slow(&self, now: Seconds) -> bool {
        self.slow_from.is_some_and(|time| time <= now)
    }

    pub(super) fn has_preempted_twice(&self, victim: &Name) -> bool {
        self.returned.contains(victim)
    }

    pub(super) fn victims(&self) -> impl Iterator<Item = WorkloadId> {
        self.plan.victims.iter().map(|victim| victim.id)
    }

    /// Invalidates the planned flavors, which a new configuration may not allow.
    pub(super) fn forget_flavors(&mut self) {
        self.plan.assignment.mode = Mode::NoFit;
    }
}

impl Engine {
    /// Updates the queue's claim for the victims that have left or been spared.
    pub(super) fn review_claim(&mut self, queue: QuotaNodeId) {
        let Some(queue_state) = self.queue_states.get_mut(&queue) else { return };
        let Some(claim) = &mut queue_state.claim else { return };
        let mut victim_spared = false;
        claim.plan.victims.retain_mut(|victim| {
            let same = |holder: &&Holder| holder.queue == victim.queue && holder.sequence == victim.sequence;
            match self.inputs.holders.get(victim.id).filter(same) {
                Some(holder) if holder.evicted && !holder.unstoppable => {
                    claim.victim_left |= victim.usage != holder.usage;
                    victim.usage.clone_from(&holder.usage);
                    victim.footprint.clone_from(&holder.footprint);
                    return true;
                }
                Some(_) => victim_spared = true,
                None => claim.victim_left = true,
            }
            false
        });
        if victim_spared && !claim.victim_left {
            queue_state.claim = None;
        }
    }

    /// Returns the claim's plan if the head should keep it.
    ///
    /// As victims leave, a new search may miss the remaining ones or pick others. So the plan stays, for as long as it
    /// frees enough, if a victim has left, or if the new search fails or would evict a past victim again.
    pub(super) fn claimed_plan(
        &mut self,
        queue: QuotaNodeId,
        id: WorkloadId,
        fresh: &Evaluation,
    ) -> Option<Evaluation> {
        let claim =
            self.queue_states.get(&queue)?.claim.as_ref().filter(|claim| claim.workload == id).filter(
                |claim| {
                    claim.victim_left || !fresh.is_viable() || self.evicted_again(id, fresh).next().is_some()
                },
            )?;
        let mut plan = Some(&claim.plan).filter(|plan| plan.assignment.mode == Mode::Preempt)?.clone();
        let mut fits_without = |assignment: &mut Assignment, victims: &[Victim]| {
            self.forest.without(victims, |forest| forest.fits(queue, &assignment.usage))
                && (assignment.placement_plan.as_mut())
                    .is_none_or(|it| it.place_without(&mut self.nodes, victims, &self.inputs.names))
        };
        if fits_without(&mut plan.assignment, &[]) {
            plan.assignment.mode = Mode::Fit;
            plan.victims.clear();
            return Some(plan);
        }
        fits_without(&mut plan.assignment, &plan.victims).then_some(plan)
    }

    /// A plan knows only the windows of maintenance that there were when it was made.
    pub(super) fn forget_planned_places(&mut self) {
        let claims = self.queue_states.values_mut().filter_map(|it| it.claim.as_mut());
        claims.filter(|it| it.plan.assignment.placement_plan.is_some()).for_each(Claim::forget_flavors);
        self.revoke_placed();
    }

    /// Returns true if the queue has a record of who preempted the waiting Workload.
    pub(super) fn was_victim(&self, queue: QuotaNodeId, id: WorkloadId) -> bool {
        self.queue_states[&queue].preempted_by.contains_key(&self.entries[&id].identity.uid)
    }

    /// Returns the UIDs of the evaluation's running victims that this Workload has preempted before.
    fn evicted_again(&self, id: WorkloadId, evaluation: &Evaluation) -> impl Iterator<Item = &Name> {
        let uid = &self.entries[&id].identity.uid;
        let holders = evaluation.victims.iter().filter_map(|victim| self.inputs.holders.get(victim.id));
        let is_past_victim = move |holder: &&Holder| {
            let preempted_by = self.queue_states[&holder.queue].preempted_by.get(&holder.identity.uid);
            !holder.evicted && preempted_by.is_some_and(|preemptors| preemptors.contains(uid))
        };
        holders.filter(is_past_victim).map(|holder| &holder.identity.uid)
    }

    /// Evicts the head's victims, and records its claim on their quota.
    pub(super) fn preempt(&mut self, head: &Nominee) {
        let uid = self.entries[&head.id].identity.uid.clone();
        let again: Vec<_> = self.evicted_again(head.id, &head.evaluation).cloned().collect();
        self.evict(&head.evaluation.victims, head.id, head.queue, &uid);
        let earlier = self.queue_state(head.queue).claim.take().filter(|claim| claim.workload == head.id);
        let slow_from = earlier.as_ref().and_then(|claim| claim.slow_from).or_else(|| {
            let time = self.inputs.timing.now.plus(PATIENCE_SECONDS);
            self.retries.insert((time, head.queue));
            Some(time)
        });
        let (since, victim_left, mut returned) = match earlier {
            Some(claim) => (claim.since, claim.victim_left, claim.returned),
            None => (self.next_sequence(), false, BTreeSet::new()),
        };
        returned.extend(again);
        self.queue_state(head.queue).claim = Some(Claim {
            workload: head.id,
            since,
            victim_left,
            plan: head.evaluation.clone(),
            returned,
            slow_from,
        });
    }

    /// `queue` and `uid` belong to the preemptor.
    pub(super) fn evict(&mut self, victims: &[Victim], by: WorkloadId, queue: QuotaNodeId, uid: &Name) {
        let mut preemptors_so_far =
            self.queue_states[&queue].preempted_by.get(uid).cloned().unwrap_or_default();
        preemptors_so_far.insert(uid.clone());
        for victim in victims {
            let is_news = |holder: &&Holder| !holder.evicted || holder.is_promised();
            let Some(holder) = self.inputs.holders.get(victim.id).filter(is_news) else { continue };
            let (victim_uid, is_running) = (holder.identity.uid.clone(), !holder.evicted);
            if !victim_uid.is_empty() {
                let preempted_by = self.queue_state(victim.queue).preempted_by.entry(victim_uid);
                preempted_by.or_default().extend(preemptors_so_far.iter().cloned());
            }
            let Some(mut holder) = is_running.then(|| self.inputs.holders.remove(victim.id)).flatten() else {
                continue;
            };
            holder.evicted = true;
            holder.unconfirmed_claim = None;
            self.inputs.holders.insert(victim.id, holder);
            self.holders_changed(victim.queue);
            self.decisions.push_back(Decision::Preempt { victim: victim.id, by, reason: victim.reason });
        }
    }
}
