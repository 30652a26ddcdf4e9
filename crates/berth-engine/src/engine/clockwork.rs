//! What the passing of time does, and how holders and waiting Workloads enter into it.

use std::collections::BTreeSet;

use super::{Engine, Ticket, effort};
use crate::backlog::{ClassId, Rank};
use crate::forest::NodeId;
use crate::holders::Holder;
use crate::timing::{Terms, Timed, Timing};
use crate::{Seconds, WorkloadId};

impl Ticket {
    pub(super) fn rank(&self, id: WorkloadId) -> Rank {
        let mut rank = Rank::new(id, &self.identity);
        rank.priority.0 = rank.priority.0.saturating_add(self.boost);
        rank
    }
}

impl Timing {
    /// It keeps what it gained by waiting, or those whom it overtook would preempt it at once.
    pub(super) fn age_holder(&self, holder: &mut Holder) {
        let aging = self.terms.get(&holder.queue).and_then(|terms| terms.rules.aging);
        let own = holder.identity.priority - holder.boost;
        let boost = aging.map_or(0, |aging| aging.boost(holder.identity.queued_at, holder.reserved_at).0);
        holder.identity.priority = own.saturating_add(boost);
        holder.boost = holder.identity.priority - own;
    }

    pub(super) fn enter(&mut self, id: WorkloadId, holder: &Holder) {
        if self.terms.is_empty() {
            return;
        }
        let terms = self.terms.get(&holder.queue);
        self.rations.count(id, holder, terms, 1);
        self.idling.end();
        let ends = terms.iter().flat_map(|terms| terms.protections()).map(|it| holder.protected_until(it));
        self.alarms.extend(ends.filter(|end| *end > self.now).map(|end| (end, holder.queue)));
        self.disturb(holder.queue).into_iter().for_each(|realm| realm.enter(id, holder));
    }

    pub(super) fn leave(&mut self, id: WorkloadId, holder: &Holder) {
        if !self.terms.is_empty() {
            self.rations.count(id, holder, self.terms.get(&holder.queue), -1);
            self.idling.end();
            self.disturb(holder.queue).into_iter().for_each(|realm| realm.leave(id, holder));
        }
    }

    pub(super) fn reordered(&mut self, queue: NodeId) {
        if self.terms.get(&queue).is_some_and(|terms| terms.backfills()) {
            self.disturb(queue).map(|realm| realm.reordered.insert(queue));
        }
    }
}

impl Engine {
    /// When a [`cycle`](Self::cycle) is due although nothing else has changed.
    pub fn next_deadline(&self) -> Option<Seconds> {
        let timing = &self.facts.timing;
        let is_spent = timing.rations.has_spending() || self.facts.holders.all().next().is_some();
        let is_awaited = timing.rations.has_budgets() && !self.tickets.is_empty() && is_spent;
        let midnight = is_awaited.then(|| Seconds::of_day(timing.now.day() + 1));
        let aging =
            timing.ripening.first().filter(|_| !timing.idling.has_begun() || self.may_age_into_a_start());
        let aging = aging.map(|(due, _)| timing.idling.next_look(*due, timing.now));
        [timing.alarms.first().map(|it| it.0), aging, midnight].into_iter().flatten().min()
    }

    /// Aging changes only the order, and that keeps nobody waiting unless a queue holds its place for its head.
    fn may_age_into_a_start(&self) -> bool {
        let waiting = || self.lines.iter().filter(|(_, line)| !line.backlog.is_empty());
        let terms = |queue: &NodeId| self.facts.timing.terms.get(queue);
        let holds_place =
            |(queue, _): (&NodeId, _)| self.is_strict(*queue) || terms(queue).is_some_and(Terms::backfills);
        // Among those of one priority that age alike, the older stays ahead.
        let mut paces = waiting().flat_map(|(queue, line)| {
            let aging = terms(queue).and_then(|terms| terms.rules.aging);
            line.backlog.sizes().map(move |(likeness, _)| (likeness.priority, aging))
        });
        waiting().any(holds_place) && paces.next().is_some_and(|first| paces.any(|pace| pace != first))
    }

    /// Brings orders and protections up to `now`. A cycle does so by itself.
    pub fn pass_time(&mut self, now: Seconds) {
        let before = std::mem::replace(&mut self.facts.timing.now, now);
        if !self.facts.timing.is_on() && !self.facts.timing.outdated {
            return;
        }
        // What has ended by one reading of the clock may not have by an earlier one.
        self.facts.timing.outdated |= now < before;
        self.apply_reconfiguration();
        if now != before && self.facts.timing.rations.has_budgets() {
            let (timing, holders) = (&mut self.facts.timing, &self.facts.holders);
            if now.day() == before.day() {
                timing.rations.pass_time(now, holders, |holder| timing.terms.get(&holder.queue));
            } else {
                timing.rations.restart(now);
                holders
                    .all()
                    .for_each(|(id, it)| timing.rations.count(id, it, timing.terms.get(&it.queue), 1));
                self.release_everywhere();
            }
        }
        while let Some(&(_, queue)) = self.facts.timing.alarms.first().filter(|alarm| alarm.0 <= now) {
            self.facts.timing.alarms.pop_first();
            if self.lines.contains_key(&queue) {
                self.quota_released(queue);
            }
        }
        if self.facts.timing.ripening.first().is_some_and(|due| due.0 <= now) {
            self.facts.timing.idling.note_aging(now);
        }
        while let Some(&(_, id)) = self.facts.timing.ripening.first().filter(|due| due.0 <= now) {
            self.facts.timing.ripening.pop_first();
            self.effort += effort::AGING;
            self.age(id);
        }
    }

    pub(super) fn release_everywhere(&mut self) {
        for queue in self.lines.keys().copied().collect::<BTreeSet<_>>() {
            self.quota_released(queue);
        }
    }

    pub(super) fn recount_holders(&mut self) {
        let (timing, holders) = (&mut self.facts.timing, &mut self.facts.holders);
        timing.rations.restart(timing.now);
        for id in holders.all().map(|(id, _)| id).collect::<Vec<_>>() {
            let Some(mut holder) = holders.remove(id) else { continue };
            timing.age_holder(&mut holder);
            timing.enter(id, &holder);
            holders.insert(id, holder);
        }
    }

    /// Gives a waiting Workload the priority that its age has earned it.
    pub(super) fn age(&mut self, id: WorkloadId) {
        let (Some(ticket), timing) = (self.tickets.get_mut(&id), &mut self.facts.timing) else { return };
        let aging = timing.terms.get(&ticket.queue).and_then(|terms| terms.rules.aging);
        let (boost, next) =
            aging.map_or((0, None), |aging| aging.boost(ticket.identity.queued_at, timing.now));
        timing.ripening.extend(next.map(|time| (time, id)));
        if boost != ticket.boost {
            let (queue, class, before) = (ticket.queue, ticket.class, ticket.rank(id));
            ticket.boost = boost;
            let after = ticket.rank(id);
            timing.reordered(queue);
            let line = self.line(queue);
            line.backlog.rerank(class, before, after);
            line.stirred = true;
            self.head_changed(queue);
        }
    }

    /// The Workload waits no longer.
    pub(super) fn leave_time(&mut self, id: WorkloadId, ticket: &Ticket, has_heirs: bool) {
        let timing = &mut self.facts.timing;
        let Some(terms) = timing.terms.get(&ticket.queue) else { return };
        timing.idling.end();
        let next = terms.rules.aging.and_then(|aging| aging.boost(ticket.identity.queued_at, timing.now).1);
        next.map(|time| timing.ripening.remove(&(time, id)));
        timing.reordered(ticket.queue);
        if self.line(ticket.queue).front.take_if(|front| *front == id).is_some() {
            // Its class was refused as the first, and its next member is not.
            if has_heirs {
                self.line(ticket.queue).backlog.unpark(ticket.class);
            }
            self.set_booking(ticket.queue, None);
        }
    }

    pub(super) fn timed_class(&self, queue: NodeId, class: ClassId) -> Option<Timed> {
        self.lines[&queue].backlog.class(class).likeness.timed.as_deref().copied()
    }
}
