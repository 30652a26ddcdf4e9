//! What stands between one Workload and its quota. These are for a copy of the engine, and need not be quick.

use super::Engine;
use crate::assign::Cursor;
use crate::forest::NodeId;
use crate::holders::{Cutoff, Holder};
use crate::judge::Judge;
use crate::names::Pair;
use crate::reach::{Reach, entitlement};
use crate::{Amount, Name, PodSetRefusal, Queue, Victims, Waiting, WorkloadId};

/// One resource of one flavor, as a waiting Workload finds it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Availability {
    pub available: Amount,
    /// Idle below the limit that binds, and kept from it by lending limits.
    pub withheld: Amount,
    /// The holders below that limit, the largest first.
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
    /// It may be preempted.
    None,
    NoPreemptionInQueue,
    NoReclaim,
    InactiveQueue,
    /// Its queue, or a cohort between the two queues, does not borrow.
    WithinQuota,
    Priority,
    MinimumRuntime,
    /// Only the first Workload of a queue that backfills has victims.
    Backfill,
    /// The request is larger than the nominal quota, and such a one has no victims.
    AboveQuota,
    /// The preemptor would be borrowing too.
    WouldBorrow,
    /// It may be preempted only as far as the shares allow.
    Share,
    /// It has preempted this Workload, which may not take the quota straight back.
    PreviousPreemptor,
    /// Attempts to stop it keep failing.
    Unstoppable,
}

impl Engine {
    pub fn queue(&self, name: &str) -> Option<&Queue> {
        self.line_named(name)?.policy.as_ref()
    }

    /// In order of id, each with whether it is evicted.
    pub fn holders(&self) -> Vec<(WorkloadId, bool)> {
        let mut all: Vec<_> = self.facts.holders.all().map(|(id, holder)| (id, holder.evicted)).collect();
        all.sort();
        all
    }

    pub fn waiting_as(&self, id: WorkloadId) -> Option<Waiting> {
        let ticket = self.tickets.get(&id)?;
        let likeness = &self.lines[&ticket.queue].backlog.class(ticket.class).likeness;
        Some(Waiting {
            identity: ticket.identity.clone(),
            queue: self.forest[ticket.queue].name.clone(),
            pod_sets: likeness.pod_sets.clone(),
            obstacle: likeness.obstacle.clone(),
        })
    }

    /// The holders that it waits to see stop, also those that were evicted for another reason.
    pub fn victims_of(&self, id: WorkloadId) -> Vec<WorkloadId> {
        let claim = self.tickets.get(&id).and_then(|ticket| self.lines[&ticket.queue].claim.as_ref());
        claim.filter(|claim| claim.workload == id).map(|claim| claim.victims().collect()).unwrap_or_default()
    }

    /// Forgets every other Workload.
    pub fn keep_only(&mut self, id: WorkloadId) {
        let all: Vec<_> =
            self.tickets.keys().copied().chain(self.facts.holders.all().map(|it| it.0)).collect();
        for other in all.into_iter().filter(|other| *other != id) {
            self.stop_making_room(other);
            self.remove(other);
        }
    }

    /// Judges it as if its turn had come: what it lacks, or `None` if it could start.
    pub fn examine(&mut self, id: WorkloadId) -> Option<Vec<PodSetRefusal>> {
        let (queue, class) = self.tickets.get(&id).map(|ticket| (ticket.queue, ticket.class))?;
        let (verdict, ..) = self.timely_verdict(id, queue, class, &Cursor::default(), &mut Reach::default());
        (!verdict.is_viable()).then_some(verdict.assignment.refusals)
    }

    /// `missing` is how much more than is available it needs.
    pub fn availability(
        &mut self,
        id: WorkloadId,
        flavor: &Name,
        resource: &Name,
        missing: Amount,
    ) -> Option<Availability> {
        let (queue, class) = self.tickets.get(&id).map(|ticket| (ticket.queue, ticket.class))?;
        let (pair, demand) = (self.facts.names.pair(flavor, resource), self.demand(queue, class));
        let (mut reach, bounds) = (Reach::default(), self.bounds(id, queue, class));
        let mut judge = self.judge(id, queue, &demand, &mut reach)?;
        judge.bounds = bounds.as_ref();
        let (forest, room) = (&*judge.forest, judge.forest.available(queue, pair));
        let is_below = |node: NodeId| forest.path(node).any(|above| above == room.bound_by);
        let holders = judge.view.holders.all().filter(|(_, holder)| is_below(holder.queue));
        let quota_holders = holders.filter_map(|(id, holder)| {
            let amount = holder.usage.get(pair).filter(|amount| *amount > 0)?;
            let exemption = judge.exemption(holder, pair, room.amount + missing);
            Some(QuotaHolder { id, queue: forest[holder.queue].name.clone(), amount, exemption })
        });
        let mut quota_holders: Vec<_> = quota_holders.collect();
        quota_holders.sort_by_key(|quota_holder| (-quota_holder.amount, quota_holder.id));
        let (mut withheld, mut pending) = (0, vec![room.bound_by]);
        while let Some(node) = pending.pop() {
            if forest.path(queue).all(|own| own != node) {
                withheld += forest.account(node, pair).kept_unused();
            }
            pending.extend(forest.children(node));
        }
        Some(Availability { available: room.amount, withheld, quota_holders })
    }
}

impl Judge<'_> {
    fn exemption(&self, holder: &Holder, pair: Pair, need: Amount) -> Exemption {
        let (forest, own, policy) = (&*self.forest, self.view.queue, self.view.policy);
        let is_outside = holder.queue != own;
        let victims = if is_outside { policy.reclaim } else { policy.within_queue };
        let mut theirs =
            forest.path(holder.queue).take_while(|node| forest.path(own).all(|ours| ours != *node));
        let would_borrow = is_outside && need > entitlement(forest, own, pair);
        let priority = self.identity.priority;
        if victims == Victims::Never {
            if is_outside { Exemption::NoReclaim } else { Exemption::NoPreemptionInQueue }
        } else if !forest[holder.queue].active {
            Exemption::InactiveQueue
        } else if !theirs.all(|node| forest.borrows_any(node, [pair])) {
            Exemption::WithinQuota
        } else if !self.view.cutoff(victims, priority, self.identity.queued_at).exposes(&holder.identity) {
            Exemption::Priority
        } else if holder.is_protected(self.view.timing.protection(own, holder.queue), self.view.timing.now) {
            Exemption::MinimumRuntime
        } else if !self.may_preempt() {
            Exemption::Backfill
        } else if !self.may_seek_victims(pair, need) {
            Exemption::AboveQuota
        } else if self.spared.is_some_and(|spared| spared.contains(&holder.identity.uid)) {
            Exemption::PreviousPreemptor
        } else if would_borrow && self.view.settings.fair_sharing.is_some() {
            Exemption::Share
        } else if would_borrow
            && !Cutoff::while_borrowing(policy.borrow_within_cohort, priority).exposes(&holder.identity)
        {
            Exemption::WouldBorrow
        } else if holder.unstoppable {
            Exemption::Unstoppable
        } else {
            Exemption::None
        }
    }
}
