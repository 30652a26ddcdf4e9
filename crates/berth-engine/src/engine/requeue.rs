//! The end of a cycle: each head that did not start stays in front or is parked, and its refusal is reported.

use std::mem::take;
use std::sync::Arc;

use super::heads::Nominee;
use super::serve::Outcome;
use super::{Engine, Scan};
use crate::backlog::{ClassId, Parked, Rank};
use crate::forest::QuotaNodeId;
use crate::obtainable::Obtainable;
use crate::wake::{Signal, SignalReader, WakeCondition};
use crate::{Amount, Decision, Obstacle, Refusal, WorkloadId};

/// A Workload that has fitted no period of a budget in so long never will, and a virtual clock must reach an end.
const MAX_RETRY_SECONDS: i64 = 400 * 86_400;

impl Engine {
    pub(super) fn requeue(&mut self, head: Nominee, outcome: Outcome, obtainable: &mut Obtainable) {
        let Nominee { id, queue, evaluation, early_refusal, scan, .. } = head;
        let was_skipped = matches!(outcome, Outcome::Skipped(_)) && !evaluation.victims.is_empty();
        self.queue_state(queue).skipped_preemptor = was_skipped.then_some(id);
        let began_at = matches!(outcome, Outcome::Deferred).then(|| scan.clone());
        let mut scan = Scan { cursor: evaluation.assignment.cursor, attempts: scan.attempts + 1, ..scan };
        let unassigned = Refusal::Unassigned {
            pod_sets: evaluation.assignment.refusals,
            victims: evaluation.victims.len(),
        };
        match outcome {
            Outcome::Reserved => {
                self.queue_state(queue).blocked_head = None;
                return;
            }
            Outcome::Preempting => {
                let refusal = Arc::new(unassigned);
                self.queue_state(queue).blocked_head = Some((id, refusal.clone()));
                self.report_refusal(id, &refusal, true);
            }
            Outcome::Deferred => {
                let unfinished = began_at.filter(|scan| !scan.cursor.is_at_start());
                self.queue_state(queue).scans.extend(unfinished.map(|scan| (id, scan)));
            }
            // The quota that it waits for is on its way, so its scan must not move on to another flavor.
            Outcome::AwaitingVictims | Outcome::Skipped(Refusal::FitsAfterPreemptions) => {
                self.keep_head(id, queue, Refusal::FitsAfterPreemptions, Scan::default())
            }
            Outcome::AwaitingPodsReady => {
                self.keep_head(id, queue, Refusal::AwaitingPodsReady, Scan::default())
            }
            Outcome::Skipped(refusal) if self.inputs.settings.preserve_scan_progress => {
                scan.was_skipped = true;
                self.keep_head(id, queue, refusal, scan);
            }
            Outcome::Skipped(refusal) => self.keep_head(id, queue, refusal, Scan::default()),
            Outcome::Refused if !scan.cursor.is_at_start() => self.keep_head(id, queue, unassigned, scan),
            Outcome::Refused => {
                let refusal = early_refusal.unwrap_or(unassigned);
                self.queue_state(queue).claim = None;
                let steps_aside = matches!(
                    refusal,
                    Refusal::Obstacle(Obstacle::NamespaceMismatch) | Refusal::AllowanceExceeded(_)
                );
                if self.is_strict(queue) && !steps_aside {
                    self.keep_head(id, queue, refusal, scan);
                } else {
                    self.park(id, Arc::new(refusal), &scan, obtainable);
                }
            }
        }
        self.await_room(queue);
    }

    pub(super) fn is_strict(&self, queue: QuotaNodeId) -> bool {
        self.queue_states[&queue].policy.as_ref().is_some_and(|policy| policy.strict_fifo)
            && !self.inputs.timing.queue_rules.get(&queue).is_some_and(|queue_rules| queue_rules.backfills())
    }

    /// Keeps the head in front. Its refusal may last only one cycle, so it is reported when the tree goes idle.
    fn keep_head(&mut self, id: WorkloadId, queue: QuotaNodeId, refusal: Refusal, scan: Scan) {
        let queue_state = self.queue_state(queue);
        queue_state.blocked_head = Some((id, Arc::new(refusal)));
        if !scan.cursor.is_at_start() {
            queue_state.scans.insert(id, scan);
        }
    }

    pub(super) fn park(
        &mut self,
        id: WorkloadId,
        refusal: Arc<Refusal>,
        scan: &Scan,
        obtainable: &mut Obtainable,
    ) {
        let entry = &self.entries[&id];
        let (queue, class, rank) = (entry.queue, entry.class, entry.rank(id));
        let root = self.forest.root(queue);
        self.tree(root).positions.clear();
        self.recheck_neighbours(queue);
        self.queue_state(queue).blocked_head = None;
        // A failed preemptor was served out of order, so its refusal does not apply to an older member of its class.
        if self.queue_state(queue).backlog.class(class).first != rank {
            return;
        }
        let conditions = match *refusal {
            Refusal::Unassigned { .. }
            | Refusal::AllowanceExceeded(_)
            | Refusal::Obstacle(Obstacle::PreemptionGated) => {
                self.wake_conditions(root, queue, class, &rank, scan, obtainable)
            }
            _ => Vec::new(),
        };
        let preempts = self.queue_state(queue).policy.as_ref().is_some_and(|policy| policy.preempts());
        let tree = self.tree(root);
        for condition in &conditions {
            tree.parked_queues.insert(queue);
            if preempts || matches!(condition.signal, Signal::Changes | Signal::Events) {
                tree.eager_queues.insert(queue);
            }
        }
        let refusal = self.refusals.share(refusal);
        self.report_refusal(id, &refusal, true);
        let queue_state = self.queue_state(queue);
        // The booked Workload is evaluated again at nearly every release, so its demand is kept.
        let demand =
            queue_state.backlog.class(class).demand.clone().filter(|_| queue_state.front == Some(id));
        queue_state.backlog.park(class, Parked { refusal, conditions });
        queue_state.backlog.class_mut(class).demand = demand;
        self.inputs.timing.reordered(queue);
        self.report_to_class(queue, class);
    }

    fn wake_conditions(
        &mut self,
        root: QuotaNodeId,
        queue: QuotaNodeId,
        class: ClassId,
        rank: &Rank,
        scan: &Scan,
        obtainable: &mut Obtainable,
    ) -> Vec<WakeCondition> {
        let (demand, counters) = (self.demand(queue, class), self.tree(root).counters);
        if let Some((allowance, need)) =
            self.time_key_of_class(queue, class).and_then(|it| self.exceeded_allowance(queue, it, &demand))
        {
            let time_key = self.time_key_of_class(queue, class);
            let retry =
                self.inputs.timing.allowances.retry_at(allowance, time_key.and_then(|it| it.run), need);
            let retry = retry.filter(|time| *time < rank.queued_at.plus(MAX_RETRY_SECONDS));
            self.retries.extend(retry.map(|time| (time, queue)));
            let by_clock = retry.map(|time| WakeCondition { signal: Signal::Clock, need: time.0.into() });
            return [WakeCondition { signal: Signal::Allowance(allowance), need }]
                .into_iter()
                .chain(by_clock)
                .collect();
        }
        let is_behind = self.queue_states[&queue].backlog.class(class).backfills()
            && self.queue_states[&queue].front != Some(rank.id);
        let bounds = is_behind.then(|| self.bounds(rank.id, queue, class, 0)).flatten();
        // Signals are read for all LocalQueues at once, so they do not apply to the LocalQueue that owns a window.
        let windows = self.inputs.timing.timeline(queue).map_or(&[][..], |timeline| &timeline.windows);
        let owns_window = bounds.as_ref().is_some_and(|bounds| {
            windows.iter().any(|window| window.local.is_some() && window.is_for(queue, bounds.time_key))
        });
        let unmet = self.queue_states[&queue].policy.as_ref().and_then(|policy| {
            let view = self.inputs.view(queue, policy);
            SignalReader { view, forest: &self.forest, obtainable, counters, bounds: bounds.as_ref() }
                .unmet_conditions(&demand, rank)
        });
        if let Some(conditions) = unmet.filter(|conditions| conditions.is_empty() || !owns_window) {
            return conditions;
        }
        self.tree(root).recheck_before_idle = true;
        if !scan.was_skipped {
            return vec![WakeCondition { signal: Signal::Changes, need: Amount::from(scan.began) + 1 }];
        }
        // The head that it was skipped for may not have taken the quota after all, so it gets one more try per event.
        let retried_at = self.queue_state(queue).backlog.class_mut(class).retried_at.replace(counters.events);
        let need = Amount::from(counters.events) + Amount::from(retried_at == Some(counters.events));
        vec![WakeCondition { signal: Signal::Events, need }]
    }

    /// Parks a head whose flavor scans never end in the same cycle, and returns true if there was one. Such a head has
    /// tried every combination that it ever will, and must not block a `BestEffortFIFO` queue.
    pub(super) fn park_endless_scans(
        &mut self,
        heads: &[WorkloadId],
        idle_cycles: usize,
        obtainable: &mut Obtainable,
    ) -> bool {
        for &id in heads {
            let queue = self.entries[&id].queue;
            let queue_state = &self.queue_states[&queue];
            let never_viable = queue_state.claim.is_none()
                && queue_state
                    .scans
                    .get(&id)
                    .is_some_and(|scan| !scan.was_skipped && scan.attempts >= idle_cycles);
            if never_viable && !self.is_strict(queue) {
                let queue_state = self.queue_state(queue);
                if let (Some(scan), Some((_, refusal))) =
                    (queue_state.scans.remove(&id), queue_state.blocked_head.take())
                {
                    self.park(id, refusal, &scan, obtainable);
                    return true;
                }
            }
        }
        false
    }

    pub(super) fn go_idle(&mut self, root: QuotaNodeId, heads: &[WorkloadId]) {
        self.awake.remove(&root);
        self.tree(root).positions = Vec::new();
        for &id in heads {
            let queue_state = self.queue_state(self.entries[&id].queue);
            queue_state.scans.clear();
            if let Some((head, refusal)) = queue_state.blocked_head.clone() {
                self.report_refusal(head, &refusal, true);
            }
        }
    }

    pub(super) fn report_to_new_members(&mut self) {
        for id in take(&mut self.new_members) {
            if let Some(entry) = self.entries.get(&id) {
                self.report_to_class(entry.queue, entry.class);
            }
        }
    }

    fn report_to_class(&mut self, queue: QuotaNodeId, class: ClassId) {
        let backlog = &self.queue_states[&queue].backlog;
        let Some(refusal) = backlog.class(class).parked.as_ref().map(|parked| parked.refusal.clone()) else {
            return;
        };
        let mut unreported = backlog.unreported(class);
        unreported.sort_by_cached_key(|id| self.entries[id].rank(*id));
        unreported.into_iter().for_each(|id| self.report_refusal(id, &refusal, false));
    }

    pub(super) fn report_refusal(&mut self, id: WorkloadId, refusal: &Arc<Refusal>, evaluated: bool) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        let queue_state = self.queue_states.entry(entry.queue).or_default();
        // The refusal of a head that stays in front lasts only until its class is parked.
        match queue_state.blocked_head.as_ref().is_some_and(|(head, _)| *head == id) {
            true => queue_state.backlog.mark_unreported(entry.class, id),
            false => queue_state.backlog.mark_reported(entry.class, id),
        }
        if entry.reported.replace(refusal.clone()).as_ref() != Some(refusal) {
            self.decisions.push_back(Decision::Refuse { workload: id, refusal: refusal.clone(), evaluated });
        }
    }

    /// The caller has read [`Self::why_waiting`], which may differ from the last refusal that it was given. That
    /// refusal is then news again.
    pub fn note_reason_read(&mut self, id: WorkloadId) {
        let Some(entry) = self.entries.get(&id).filter(|entry| entry.reported.is_some()) else { return };
        let (queue, class) = (entry.queue, entry.class);
        if self.queue_states[&queue].backlog.class(class).parked.is_none()
            && self.why_waiting(id) != entry.reported
        {
            self.queue_state(queue).backlog.mark_unreported(class, id);
            self.entries.entry(id).and_modify(|entry| entry.reported = None);
        }
    }
}
