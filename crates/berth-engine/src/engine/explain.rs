//! Explains why one Workload lacks quota. These methods run on a copy of the engine, and need not be fast.

use super::Engine;
use crate::assign::Cursor;
use crate::evaluator::Evaluator;
use crate::forest::QuotaNodeId;
use crate::holders::{Cutoff, Holder};
use crate::names::FlavorResource;
use crate::obtainable::{Obtainable, entitlement};
use crate::{AllowanceExceeded, Amount, Name, PodSetRefusal, Queue, Trigger, Victims, Waiting, WorkloadId};

/// How much of one flavor resource a waiting Workload could use, and who holds the rest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Availability {
    pub available: Amount,
    /// The unused quota below the binding limit that lending limits keep from the Workload.
    pub withheld: Amount,
    /// The holders below the binding limit, the largest first.
    pub quota_holders: Vec<QuotaHolder>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuotaHolder {
    pub id: WorkloadId,
    pub queue: Name,
    pub amount: Amount,
    pub exemption: Exemption,
}

/// The first rule that keeps a holder from being preempted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exemption {
    /// The holder may be preempted.
    None,
    NoPreemptionInQueue,
    NoReclaim,
    InactiveQueue,
    /// Its queue, or a cohort between the two queues, does not borrow.
    WithinQuota,
    Priority,
    MinimumRuntime,
    /// Behind the first Workload of a queue that backfills, one may only reclaim, and only if that delays no booking.
    Backfill,
    /// The request exceeds the nominal quota, and the queue's policy then allows no preemption.
    AboveQuota,
    /// The preemptor would be borrowing too.
    WouldBorrow,
    /// The holder may be preempted only as far as fair sharing allows.
    Share,
    /// The holder has preempted this Workload, which may not take the quota straight back.
    PreviousPreemptor,
    /// A rule selects the holder, but that would reclaim its quota at once.
    WouldReclaim,
    /// Attempts to stop the holder keep failing.
    Unstoppable,
}

impl Engine {
    pub fn queue(&self, name: &str) -> Option<&Queue> {
        self.queue_state_named(name)?.policy.as_ref()
    }

    /// Returns the holders in order of id, each with whether it is evicted.
    pub fn holders(&self) -> Vec<(WorkloadId, bool)> {
        let mut all: Vec<_> = self
            .inputs
            .holders
            .all()
            .filter(|(_, holder)| !holder.is_promised())
            .map(|(id, holder)| (id, holder.evicted))
            .collect();
        all.sort();
        all
    }

    pub fn waiting_as(&self, id: WorkloadId) -> Option<Waiting> {
        let entry = self.entries.get(&id)?;
        let key = &self.queue_states[&entry.queue].backlog.class(entry.class).key;
        Some(Waiting {
            identity: entry.identity.clone(),
            queue: self.forest[entry.queue].name.clone(),
            pod_sets: key.pod_sets.clone(),
            obstacle: key.obstacle.clone(),
        })
    }

    /// Returns the holders that the Workload waits for, including those that were evicted for another reason.
    pub fn victims_of(&self, id: WorkloadId) -> Vec<WorkloadId> {
        let claim = self.entries.get(&id).and_then(|entry| self.queue_states[&entry.queue].claim.as_ref());
        let claim = claim.filter(|claim| claim.workload == id);
        claim.map(|claim| claim.victims().collect()).or_else(|| self.awaited_by(id)).unwrap_or_default()
    }

    /// Forgets every other Workload.
    pub fn keep_only(&mut self, id: WorkloadId) {
        let all: Vec<_> =
            self.entries.keys().copied().chain(self.inputs.holders.all().map(|it| it.0)).collect();
        for other in all.into_iter().filter(|other| *other != id) {
            self.stop_making_room(other);
            self.remove(other);
        }
    }

    /// Evaluates the Workload as if it were the head. Returns what it lacks, or `None` if it could start.
    pub fn examine(&mut self, id: WorkloadId) -> Option<Vec<PodSetRefusal>> {
        let (queue, class) = self.entries.get(&id).map(|entry| (entry.queue, entry.class))?;
        if self.promises.contains(id) {
            return None;
        }
        let (evaluation, ..) =
            self.evaluate_head(id, queue, class, &Cursor::default(), &mut Obtainable::default());
        (!evaluation.is_viable()).then_some(evaluation.assignment.refusals)
    }

    /// Returns true if the Workload could start now without victims, and no head of a strict queue is in its way.
    pub fn fits_at_once(&mut self, id: WorkloadId) -> bool {
        let Some((queue, class)) = self.entries.get(&id).map(|entry| (entry.queue, entry.class)) else {
            return false;
        };
        let (time_key, demand) = (self.time_key_of_class(queue, class), self.demand(queue, class));
        let (active, parked) = self.waiting_counts(&self.forest[queue].name);
        let is_behind = self.is_strict(queue) && active + parked > 1;
        if is_behind || time_key.is_some_and(|it| self.exceeded_allowance(queue, it, &demand).is_some()) {
            return false;
        }
        let (evaluation, ..) =
            self.evaluate_head(id, queue, class, &Cursor::default(), &mut Obtainable::default());
        evaluation.is_viable() && evaluation.victims.is_empty() && self.fits_now(queue, &evaluation)
    }

    /// Returns each cap and budget that applies to the Workload, with what is left of it.
    pub fn allowances_left(&mut self, id: WorkloadId) -> Vec<(AllowanceExceeded, Amount)> {
        let entry = self.entries.get(&id).map(|entry| (entry.queue, entry.class));
        let key = entry.and_then(|(queue, class)| Some((queue, self.time_key_of_class(queue, class)?)));
        let (timing, names) = (&self.inputs.timing, &self.inputs.names);
        let Some(((queue, time_key), rules)) = key.and_then(|it| Some((it, timing.queue_rules.get(&it.0)?)))
        else {
            return Vec::new();
        };
        let all = timing
            .allowances
            .of(rules, time_key, names)
            .into_iter()
            .map(|it| (it, timing.left(queue, it, names)));
        all.map(|(it, left)| (timing.allowances.exceeded(rules, it, (0, left), names), left)).collect()
    }

    /// Returns a queue's nominal quota, its usage, and how much more it could take with borrowing.
    pub fn quota_state(&mut self, queue: &str, flavor: &Name, resource: &Name) -> (Amount, Amount, Amount) {
        let Some(queue) = self.forest.queue(queue).filter(|it| !self.forest.is_halted(*it)) else {
            return (0, 0, 0);
        };
        let flavor_resource = self.inputs.names.flavor_resource(flavor, resource);
        let account = self.forest.account(queue, flavor_resource);
        (account.quota(), account.usage(), self.forest.available(queue, flavor_resource).amount)
    }

    /// `missing` is the amount that the Workload needs beyond what is available.
    pub fn availability(
        &mut self,
        id: WorkloadId,
        flavor: &Name,
        resource: &Name,
        missing: Amount,
    ) -> Option<Availability> {
        let (queue, class) = self.entries.get(&id).map(|entry| (entry.queue, entry.class))?;
        let (flavor_resource, demand) =
            (self.inputs.names.flavor_resource(flavor, resource), self.demand(queue, class));
        let (mut obtainable, bounds) = (Obtainable::default(), self.bounds(id, queue, class, 0));
        let mut evaluator = self.evaluator(id, queue, &demand, &mut obtainable)?;
        evaluator.bounds = bounds.as_ref();
        let (forest, available) = (&*evaluator.forest, evaluator.forest.available(queue, flavor_resource));
        let is_below = |node: QuotaNodeId| forest.path(node).any(|above| above == available.bound_by);
        let holders = evaluator.view.holders.all().filter(|(_, holder)| is_below(holder.queue));
        let quota_holders = holders.filter_map(|(id, holder)| {
            let amount = holder.usage.get(flavor_resource).filter(|amount| *amount > 0)?;
            let exemption = evaluator.exemption(holder, flavor_resource, available.amount + missing);
            Some(QuotaHolder { id: id.whole(), queue: forest[holder.queue].name.clone(), amount, exemption })
        });
        let mut quota_holders: Vec<_> = quota_holders.collect();
        quota_holders.sort_by_key(|quota_holder| (-quota_holder.amount, quota_holder.id));
        let (mut withheld, mut pending) = (0, vec![available.bound_by]);
        while let Some(node) = pending.pop() {
            if forest.path(queue).all(|own| own != node) {
                withheld += forest.account(node, flavor_resource).kept_unused();
            }
            pending.extend(forest.children(node));
        }
        Some(Availability { available: available.amount, withheld, quota_holders })
    }
}

impl Evaluator<'_> {
    fn exemption(&self, holder: &Holder, flavor_resource: FlavorResource, need: Amount) -> Exemption {
        let (forest, own, policy) = (&*self.forest, self.view.queue, self.view.policy);
        let is_outside = holder.queue != own;
        let victims = if is_outside { policy.reclaim } else { policy.within_queue };
        let mut theirs =
            forest.path(holder.queue).take_while(|node| forest.path(own).all(|ours| ours != *node));
        let would_borrow = is_outside && need > entitlement(forest, own, flavor_resource);
        let priority = self.identity.priority;
        let is_protected =
            holder.is_protected(self.view.timing.protection(own, holder.queue), self.view.timing.now);
        let has_rule = policy.preemption_rules.iter().any(|rule| {
            rule.trigger != Trigger::LacksOnlyNodes && rule.allows(forest, own, self.identity, holder)
        });
        if has_rule && forest[holder.queue].active && self.may_preempt() && !self.only_reclaims() {
            match self.spared.is_some_and(|spared| spared.contains(&holder.identity.uid)) {
                _ if self.view.would_be_reclaimed(forest, self.identity, (flavor_resource, need), holder) => {
                    Exemption::WouldReclaim
                }
                _ if is_protected => Exemption::MinimumRuntime,
                true => Exemption::PreviousPreemptor,
                false if holder.unstoppable => Exemption::Unstoppable,
                false => Exemption::None,
            }
        } else if victims == Victims::Never {
            if is_outside { Exemption::NoReclaim } else { Exemption::NoPreemptionInQueue }
        } else if !forest[holder.queue].active {
            Exemption::InactiveQueue
        } else if !theirs.all(|node| forest.borrows_any(node, [flavor_resource])) {
            Exemption::WithinQuota
        } else if !self.view.cutoff(victims, priority, self.identity.queued_at).allows(&holder.identity) {
            Exemption::Priority
        } else if is_protected {
            Exemption::MinimumRuntime
        } else if !self.may_preempt()
            || (!is_outside && self.only_reclaims())
            || !self.may_reclaim(flavor_resource, need)
        {
            Exemption::Backfill
        } else if !self.may_seek_victims(flavor_resource, need) {
            Exemption::AboveQuota
        } else if (would_borrow || !is_outside)
            && self.spared.is_some_and(|spared| spared.contains(&holder.identity.uid))
        {
            Exemption::PreviousPreemptor
        } else if would_borrow && self.view.settings.fair_sharing.is_some() {
            Exemption::Share
        } else if would_borrow
            && !Cutoff::while_borrowing(policy.borrow_within_cohort, priority).allows(&holder.identity)
        {
            Exemption::WouldBorrow
        } else if holder.unstoppable {
            Exemption::Unstoppable
        } else {
            Exemption::None
        }
    }
}
