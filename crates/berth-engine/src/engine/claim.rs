//! A preemptor's hold on its place, and on the quota that its victims give up.

use super::Engine;
use super::heads::Nominee;
use crate::assign::{Assignment, Mode};
use crate::forest::NodeId;
use crate::holders::Holder;
use crate::judge::Verdict;
use crate::preempt::Victim;
use crate::{Decision, Name, WorkloadId};

#[derive(Clone, Debug)]
pub(super) struct Claim {
    pub workload: WorkloadId,
    /// Orders claims that are owed.
    pub since: u64,
    /// A victim has gone, so the claimant goes before every head that is not owed.
    pub owed: bool,
    /// Its victims are those that are still here.
    plan: Verdict,
}

impl Claim {
    pub(super) fn restored(workload: WorkloadId, since: u64) -> Self {
        Self { workload, since, owed: true, plan: Verdict::default() }
    }

    pub(super) fn victims(&self) -> impl Iterator<Item = WorkloadId> {
        self.plan.victims.iter().map(|victim| victim.id)
    }

    /// The planned flavors may no longer be allowed.
    pub(super) fn forget_flavors(&mut self) {
        self.plan.assignment.mode = Mode::NoFit;
    }
}

impl Engine {
    /// Brings the queue's claim up to date with what has become of its victims.
    pub(super) fn review_claim(&mut self, queue: NodeId) {
        let Some(line) = self.lines.get_mut(&queue) else { return };
        let Some(claim) = &mut line.claim else { return };
        let mut reprieved = false;
        claim.plan.victims.retain_mut(|victim| {
            let same = |holder: &&Holder| holder.queue == victim.queue && holder.sequence == victim.sequence;
            match self.facts.holders.get(victim.id).filter(same) {
                Some(holder) if holder.evicted && !holder.unstoppable => {
                    claim.owed |= victim.usage != holder.usage;
                    victim.usage.clone_from(&holder.usage);
                    victim.footprint.clone_from(&holder.footprint);
                    return true;
                }
                Some(_) => reprieved = true,
                None => claim.owed = true,
            }
            false
        });
        if reprieved && !claim.owed {
            line.claim = None;
        }
    }

    /// As victims go, a fresh search may no longer find the others, or may pick new ones. A claim
    /// sticks to its plan, for as long as that makes room, if it is owed, finds nothing afresh, or
    /// would evict one of its past victims again.
    pub(super) fn standing_plan(
        &mut self,
        queue: NodeId,
        id: WorkloadId,
        fresh: &Verdict,
    ) -> Option<Verdict> {
        let claim = self
            .lines
            .get(&queue)?
            .claim
            .as_ref()
            .filter(|claim| claim.workload == id)
            .filter(|claim| claim.owed || !fresh.is_viable() || self.evicts_again(id, fresh))?;
        let mut plan = Some(&claim.plan).filter(|plan| plan.assignment.mode == Mode::Preempt)?.clone();
        let mut fits_without = |assignment: &mut Assignment, victims: &[Victim]| {
            self.forest.without(victims, |forest| forest.fits(queue, &assignment.usage))
                && (assignment.siting.as_mut())
                    .is_none_or(|it| it.settle(&mut self.fleet, victims, &self.facts.names))
        };
        if fits_without(&mut plan.assignment, &[]) {
            plan.assignment.mode = Mode::Fit;
            plan.victims.clear();
            return Some(plan);
        }
        fits_without(&mut plan.assignment, &plan.victims).then_some(plan)
    }

    fn evicts_again(&self, id: WorkloadId, verdict: &Verdict) -> bool {
        let uid = &self.tickets[&id].identity.uid;
        let running = verdict.victims.iter().filter_map(|victim| self.facts.holders.get(victim.id));
        running.filter(|holder| !holder.evicted).any(|holder| {
            let displaced_by = self.lines[&holder.queue].displaced_by.get(&holder.identity.uid);
            displaced_by.is_some_and(|preemptors| preemptors.contains(uid))
        })
    }

    /// Evicts the head's victims, and records its claim on their quota.
    pub(super) fn preempt(&mut self, head: &Nominee) {
        let uid = self.tickets[&head.id].identity.uid.clone();
        self.evict(&head.verdict.victims, head.id, head.queue, &uid);
        let earlier = self.line(head.queue).claim.take().filter(|claim| claim.workload == head.id);
        let (since, owed) =
            earlier.map_or_else(|| (self.next_sequence(), false), |claim| (claim.since, claim.owed));
        self.line(head.queue).claim =
            Some(Claim { workload: head.id, since, owed, plan: head.verdict.clone() });
    }

    /// `queue` and `uid` are the preemptor's.
    pub(super) fn evict(&mut self, victims: &[Victim], by: WorkloadId, queue: NodeId, uid: &Name) {
        let mut lineage = self.lines[&queue].displaced_by.get(uid).cloned().unwrap_or_default();
        lineage.insert(uid.clone());
        for victim in victims {
            let is_running = self.facts.holders.get(victim.id).is_some_and(|holder| !holder.evicted);
            let Some(mut holder) = is_running.then(|| self.facts.holders.remove(victim.id)).flatten() else {
                continue;
            };
            if !holder.identity.uid.is_empty() {
                let displaced_by = self.line(victim.queue).displaced_by.entry(holder.identity.uid.clone());
                displaced_by.or_default().extend(lineage.iter().cloned());
            }
            holder.evicted = true;
            holder.unconfirmed_claim = None;
            self.facts.holders.insert(victim.id, holder);
            self.holders_changed(victim.queue);
            self.decisions.push_back(Decision::Preempt { victim: victim.id, by, reason: victim.reason });
        }
    }
}
