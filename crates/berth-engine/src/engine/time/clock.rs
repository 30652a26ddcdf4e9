//! Advances the clock, and keeps the time state current as Workloads arrive, start and leave.

use std::collections::BTreeSet;

use crate::backlog::{ClassId, Rank};
use crate::engine::{Engine, WaitingEntry, effort};
use crate::forest::QuotaNodeId;
use crate::holders::{Cutoff, Holder};
use crate::timing::{QueueRules, TimeKey, Timing};
use crate::{Seconds, WorkloadId};

impl WaitingEntry {
    pub(in crate::engine) fn rank(&self, id: WorkloadId) -> Rank {
        let mut rank = Rank::new(id, &self.identity);
        rank.priority.0 = rank.priority.0.saturating_add(self.boost);
        rank
    }
}

impl Timing {
    /// A holder keeps the priority that it gained by waiting. Otherwise those that it overtook would preempt it at
    /// once.
    pub(in crate::engine) fn age_holder(&self, holder: &mut Holder) {
        let aging = self.queue_rules.get(&holder.queue).and_then(|queue_rules| queue_rules.rules.aging);
        let own = holder.identity.priority - holder.boost;
        let boost = aging.map_or(0, |aging| aging.boost(holder.identity.queued_at, holder.reserved_at).0);
        holder.identity.priority = own.saturating_add(boost);
        holder.boost = holder.identity.priority - own;
    }

    pub(in crate::engine) fn enter(&mut self, id: WorkloadId, holder: &Holder) {
        if self.queue_rules.is_empty() {
            return;
        }
        let queue_rules = self.queue_rules.get(&holder.queue);
        self.allowances.count(id, holder, queue_rules, 1);
        self.aging_backoff.end();
        let ends = queue_rules
            .iter()
            .flat_map(|queue_rules| queue_rules.protections())
            .map(|it| holder.protected_until(it));
        self.alarms.extend(ends.filter(|end| *end > self.now).map(|end| (end, holder.queue)));
        self.mark_for_review(holder.queue).into_iter().for_each(|timeline| timeline.enter(id, holder));
    }

    pub(in crate::engine) fn leave(&mut self, id: WorkloadId, holder: &Holder) {
        if !self.queue_rules.is_empty() {
            self.allowances.count(id, holder, self.queue_rules.get(&holder.queue), -1);
            self.aging_backoff.end();
            self.mark_for_review(holder.queue).into_iter().for_each(|timeline| timeline.leave(id, holder));
        }
    }

    pub(in crate::engine) fn reordered(&mut self, queue: QuotaNodeId) {
        if self.queue_rules.get(&queue).is_some_and(|queue_rules| queue_rules.backfills()) {
            self.mark_for_review(queue).map(|timeline| timeline.reordered.insert(queue));
        }
    }
}

impl Engine {
    /// Returns when a [`cycle`](Self::cycle) is due even if nothing else changes.
    pub fn next_deadline(&self) -> Option<Seconds> {
        let timing = &self.inputs.timing;
        let accounts = &timing.allowances.accounts;
        let is_spent = accounts.has_spending() || self.inputs.holders.all().next().is_some();
        let next_period = accounts
            .next_period()
            .filter(|_| (!self.entries.is_empty() && is_spent) || accounts.is_growing());
        let retry = self.retries.first().map(|(time, _)| *time);
        let aging = timing
            .aging_deadlines
            .first()
            .filter(|_| !timing.aging_backoff.has_begun() || self.may_age_into_a_start());
        let aging = aging.map(|(due, _)| timing.aging_backoff.next_deadline(*due, timing.now));
        [timing.alarms.first().map(|it| it.0), aging, next_period, accounts.next_run_out(), retry]
            .into_iter()
            .chain([self.defragmenter.next_deadline(), self.nodes.windows().next_end(timing.now)])
            .flatten()
            .min()
    }

    /// Returns when the next minimum runtime ends that keeps a holder from a waiting Workload that could preempt it.
    pub fn next_protection_end(&self) -> Option<Seconds> {
        let (timing, forest) = (&self.inputs.timing, &self.forest);
        let fronts =
            self.queue_states.iter().filter(|(queue, _)| timing.is_on() && !forest.is_halted(**queue));
        let ends = fronts.filter_map(|(&queue, state)| {
            let policy = state.policy.as_ref().filter(|policy| policy.active && policy.preempts())?;
            let priority = state.backlog.sizes().map(|(key, _)| key.priority).max()?;
            let others = forest.queues_below(forest.root(queue)).into_iter();
            let ends = others.flat_map(|other| {
                let by_policy = if other == queue { policy.within_queue } else { policy.reclaim };
                let victims = if policy.has_rules() { crate::Victims::Any } else { by_policy };
                let (cutoff, seconds) =
                    (Cutoff::new(victims, priority, Seconds(0)), timing.protection(queue, other));
                let holders = self.inputs.holders.preemptible(other, None, cutoff, Seconds::NEVER);
                let protected = holders.take_while(move |_| seconds > 0).map(|(_, holder)| holder);
                protected
                    .filter(move |it| it.is_protected(seconds, timing.now))
                    .map(move |it| it.protected_until(seconds))
            });
            ends.min()
        });
        ends.min()
    }

    /// Returns true if aging could let a Workload start. That needs a queue whose head blocks others, since aging
    /// changes only the order.
    fn may_age_into_a_start(&self) -> bool {
        let waiting = || self.queue_states.iter().filter(|(_, queue_state)| !queue_state.backlog.is_empty());
        let queue_rules = |queue: &QuotaNodeId| self.inputs.timing.queue_rules.get(queue);
        let holds_place = |(queue, _): (&QuotaNodeId, _)| {
            self.is_strict(*queue) || queue_rules(queue).is_some_and(QueueRules::backfills)
        };
        // Among Workloads of one priority that age alike, the older one stays ahead.
        let mut paces = waiting().flat_map(|(queue, queue_state)| {
            let aging = queue_rules(queue).and_then(|queue_rules| queue_rules.rules.aging);
            queue_state.backlog.sizes().map(move |(key, _)| (key.priority, aging))
        });
        waiting().any(holds_place) && paces.next().is_some_and(|first| paces.any(|pace| pace != first))
    }

    /// Returns the time that it was last told.
    pub fn now(&self) -> Seconds {
        self.inputs.timing.now
    }

    /// Updates aging, budgets and minimum runtimes to `now`. A cycle calls this itself.
    pub fn pass_time(&mut self, now: Seconds) {
        let before = std::mem::replace(&mut self.inputs.timing.now, now);
        while let Some(&(_, queue)) = self.retries.first().filter(|(time, _)| *time <= now) {
            self.retries.pop_first();
            if self.queue_states.get(&queue).is_some_and(|queue_state| !queue_state.backlog.is_empty()) {
                self.quota_released(queue);
            }
        }
        if !self.inputs.timing.is_on() && !self.inputs.timing.outdated {
            return;
        }
        if self.nodes.windows().next_end(before).is_some_and(|end| end <= now) {
            self.neighbours.room_gained();
        }
        // If the clock goes back, what had ended may be in force again.
        self.inputs.timing.outdated |= now < before;
        self.apply_reconfiguration();
        if now != before && !self.inputs.timing.allowances.accounts.is_empty() {
            let (timing, holders) = (&mut self.inputs.timing, &self.inputs.holders);
            if timing.allowances.accounts.next_period().is_none_or(|next| now < next) {
                timing.allowances.pass_time(now, holders, |holder| timing.queue_rules.get(&holder.queue));
            } else {
                timing.allowances.restart(now);
                holders.all().for_each(|(id, it)| {
                    timing.allowances.count(id, it, timing.queue_rules.get(&it.queue), 1)
                });
                self.release_everywhere();
            }
        }
        while let Some(&(_, queue)) = self.inputs.timing.alarms.first().filter(|alarm| alarm.0 <= now) {
            self.inputs.timing.alarms.pop_first();
            if self.queue_states.contains_key(&queue) {
                self.quota_released(queue);
            }
        }
        if self.inputs.timing.aging_deadlines.first().is_some_and(|due| due.0 <= now) {
            self.inputs.timing.aging_backoff.note_aging(now);
        }
        while let Some(&(_, id)) = self.inputs.timing.aging_deadlines.first().filter(|due| due.0 <= now) {
            self.inputs.timing.aging_deadlines.pop_first();
            self.effort += effort::AGING;
            self.age(id);
        }
    }

    pub(in crate::engine) fn release_everywhere(&mut self) {
        for queue in self.queue_states.keys().copied().collect::<BTreeSet<_>>() {
            self.quota_released(queue);
        }
    }

    pub(in crate::engine) fn recount_holders(&mut self) {
        let (timing, holders) = (&mut self.inputs.timing, &mut self.inputs.holders);
        timing.allowances.restart(timing.now);
        for id in holders.all().map(|(id, _)| id).collect::<Vec<_>>() {
            let Some(mut holder) = holders.remove(id) else { continue };
            timing.age_holder(&mut holder);
            timing.enter(id, &holder);
            holders.insert(id, holder);
        }
    }

    /// Raises a waiting Workload's priority according to its age.
    pub(in crate::engine) fn age(&mut self, id: WorkloadId) {
        let (Some(entry), timing) = (self.entries.get_mut(&id), &mut self.inputs.timing) else { return };
        let aging = timing.queue_rules.get(&entry.queue).and_then(|queue_rules| queue_rules.rules.aging);
        let (boost, next) =
            aging.map_or((0, None), |aging| aging.boost(entry.identity.queued_at, timing.now));
        timing.aging_deadlines.extend(next.map(|time| (time, id)));
        if boost != entry.boost {
            let (queue, class, before) = (entry.queue, entry.class, entry.rank(id));
            entry.boost = boost;
            let after = entry.rank(id);
            timing.reordered(queue);
            let queue_state = self.queue_state(queue);
            queue_state.backlog.rerank(class, before, after);
            queue_state.needs_recheck = true;
            self.head_changed(queue);
        }
    }

    /// Drops the time state of a Workload that has left its queue.
    pub(in crate::engine) fn leave_time(
        &mut self,
        id: WorkloadId,
        entry: &WaitingEntry,
        has_members_left: bool,
    ) {
        let timing = &mut self.inputs.timing;
        let Some(queue_rules) = timing.queue_rules.get(&entry.queue) else { return };
        timing.aging_backoff.end();
        let next =
            queue_rules.rules.aging.and_then(|aging| aging.boost(entry.identity.queued_at, timing.now).1);
        next.map(|time| timing.aging_deadlines.remove(&(time, id)));
        timing.reordered(entry.queue);
        if self.queue_state(entry.queue).front.take_if(|front| *front == id).is_some() {
            // The class was refused by the rules for the first Workload, and those do not apply to its next member.
            if has_members_left {
                self.queue_state(entry.queue).backlog.unpark(entry.class);
            }
            self.set_booking(entry.queue, None);
        }
    }

    pub(in crate::engine) fn time_key_of_class(&self, queue: QuotaNodeId, class: ClassId) -> Option<TimeKey> {
        self.queue_states[&queue].backlog.class(class).key.time_key.as_deref().copied()
    }
}
