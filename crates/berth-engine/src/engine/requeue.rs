//! The end of a cycle: heads that did not start stay in front or are parked, and are told why.

use std::mem::take;
use std::sync::Arc;

use super::heads::Nominee;
use super::serve::Outcome;
use super::{Engine, Scan};
use crate::backlog::{ClassId, Parked, Rank};
use crate::forest::NodeId;
use crate::gates::{Gate, Gauge, Watch};
use crate::reach::Reach;
use crate::{Amount, Decision, Obstacle, Refusal, WorkloadId};

impl Engine {
    pub(super) fn requeue(&mut self, head: Nominee, outcome: Outcome, reach: &mut Reach) {
        let Nominee { id, queue, verdict, barred, scan, .. } = head;
        let was_skipped = matches!(outcome, Outcome::Skipped(_)) && !verdict.victims.is_empty();
        self.line(queue).skipped_preemptor = was_skipped.then_some(id);
        let mut scan = Scan { cursor: verdict.assignment.cursor, attempts: scan.attempts + 1, ..scan };
        let unassigned =
            Refusal::Unassigned { pod_sets: verdict.assignment.refusals, victims: verdict.victims.len() };
        match outcome {
            Outcome::Reserved => {
                self.line(queue).standing = None;
                return;
            }
            Outcome::Preempting => {
                let refusal = Arc::new(unassigned);
                self.tell(id, &refusal, true);
                self.line(queue).standing = Some((id, refusal));
            }
            Outcome::AwaitingPodsReady => self.stand(id, queue, Refusal::AwaitingPodsReady, Scan::default()),
            Outcome::Skipped(refusal) if self.facts.settings.preserve_scan_progress => {
                scan.was_skipped = true;
                self.stand(id, queue, refusal, scan);
            }
            Outcome::Skipped(refusal) => self.stand(id, queue, refusal, Scan::default()),
            Outcome::Refused if !scan.cursor.is_at_start() => self.stand(id, queue, unassigned, scan),
            Outcome::Refused => {
                let refusal = barred.unwrap_or(unassigned);
                self.line(queue).claim = None;
                let steps_aside = matches!(
                    refusal,
                    Refusal::Obstacle(Obstacle::NamespaceMismatch) | Refusal::AllowanceExceeded(_)
                );
                if self.is_strict(queue) && !steps_aside {
                    self.stand(id, queue, refusal, scan);
                } else {
                    self.park(id, Arc::new(refusal), &scan, reach);
                }
            }
        }
        self.await_room(queue);
    }

    pub(super) fn is_strict(&self, queue: NodeId) -> bool {
        self.lines[&queue].policy.as_ref().is_some_and(|policy| policy.strict_fifo)
            && !self.facts.timing.terms.get(&queue).is_some_and(|terms| terms.backfills())
    }

    /// The head stays. Its refusal may last only a cycle, so it is told when its tree rests.
    fn stand(&mut self, id: WorkloadId, queue: NodeId, refusal: Refusal, scan: Scan) {
        let line = self.line(queue);
        line.standing = Some((id, Arc::new(refusal)));
        if !scan.cursor.is_at_start() {
            line.scans.insert(id, scan);
        }
    }

    pub(super) fn park(&mut self, id: WorkloadId, refusal: Arc<Refusal>, scan: &Scan, reach: &mut Reach) {
        let ticket = &self.tickets[&id];
        let (queue, class, rank) = (ticket.queue, ticket.class, ticket.rank(id));
        let root = self.forest.root(queue);
        self.tree(root).positions.clear();
        self.stir_neighbours(queue);
        self.line(queue).standing = None;
        // A failed preemptor had jumped the order, so it does not speak for an older equal.
        if self.line(queue).backlog.class(class).first != rank {
            return;
        }
        let gates = match *refusal {
            Refusal::Unassigned { .. }
            | Refusal::AllowanceExceeded(_)
            | Refusal::Obstacle(Obstacle::PreemptionGated) => {
                self.gates(root, queue, class, &rank, scan, reach)
            }
            _ => Vec::new(),
        };
        let preempts = self.line(queue).policy.as_ref().is_some_and(|policy| policy.preempts());
        let tree = self.tree(root);
        for gate in &gates {
            tree.watchers.insert(queue);
            if preempts || matches!(gate.watch, Watch::Changes | Watch::Events) {
                tree.keen_watchers.insert(queue);
            }
        }
        let refusal = self.refusals.share(refusal);
        self.tell(id, &refusal, true);
        let line = self.line(queue);
        // The one that is booked comes up again at nearly every release.
        let demand = line.backlog.class(class).demand.clone().filter(|_| line.front == Some(id));
        line.backlog.park(class, Parked { refusal, gates });
        line.backlog.class_mut(class).demand = demand;
        self.facts.timing.reordered(queue);
        self.tell_class(queue, class);
    }

    fn gates(
        &mut self,
        root: NodeId,
        queue: NodeId,
        class: ClassId,
        rank: &Rank,
        scan: &Scan,
        reach: &mut Reach,
    ) -> Vec<Gate> {
        let (demand, clock) = (self.demand(queue, class), self.tree(root).clock);
        if let Some((ration, need)) =
            self.timed_class(queue, class).and_then(|it| self.closed_ration(queue, it, &demand))
        {
            return vec![Gate { watch: Watch::Ration(ration), need }];
        }
        let is_behind =
            self.lines[&queue].backlog.class(class).backfills() && self.lines[&queue].front != Some(rank.id);
        let bounds = is_behind.then(|| self.bounds(rank.id, queue, class)).flatten();
        // Gates are read for all LocalQueues at once, which says nothing about the owner of a window.
        let windows = self.facts.timing.realm(queue).map_or(&[][..], |realm| &realm.windows);
        let owns_window = bounds.as_ref().is_some_and(|bounds| {
            windows.iter().any(|window| window.local.is_some() && window.is_for(queue, bounds.timed))
        });
        let closed = self.lines[&queue].policy.as_ref().and_then(|policy| {
            let view = self.facts.view(queue, policy);
            Gauge { view, forest: &self.forest, reach, clock, bounds: bounds.as_ref() }
                .closed_gates(&demand, rank)
        });
        if let Some(gates) = closed.filter(|gates| gates.is_empty() || !owns_window) {
            return gates;
        }
        self.tree(root).recheck = true;
        if !scan.was_skipped {
            return vec![Gate { watch: Watch::Changes, need: Amount::from(scan.began) + 1 }];
        }
        // The head that it gave way to may have left the room free after all: one more try per event.
        let retried_at = self.line(queue).backlog.class_mut(class).retried_at.replace(clock.events);
        let need = Amount::from(clock.events) + Amount::from(retried_at == Some(clock.events));
        vec![Gate { watch: Watch::Events, need }]
    }

    /// Scans that are out of step may never end together. Such a head has tried all it ever will,
    /// and must not hold up a queue that is not strict. Returns whether there was one.
    pub(super) fn park_endless_scans(
        &mut self,
        heads: &[WorkloadId],
        idle_cycles: usize,
        reach: &mut Reach,
    ) -> bool {
        for &id in heads {
            let queue = self.tickets[&id].queue;
            let line = &self.lines[&queue];
            let never_viable = line.claim.is_none()
                && line.scans.get(&id).is_some_and(|scan| !scan.was_skipped && scan.attempts >= idle_cycles);
            if never_viable && !self.is_strict(queue) {
                let line = self.line(queue);
                if let (Some(scan), Some((_, refusal))) = (line.scans.remove(&id), line.standing.take()) {
                    self.park(id, refusal, &scan, reach);
                    return true;
                }
            }
        }
        false
    }

    pub(super) fn rest(&mut self, root: NodeId, heads: &[WorkloadId]) {
        self.awake.remove(&root);
        self.tree(root).positions = Vec::new();
        for &id in heads {
            let line = self.line(self.tickets[&id].queue);
            line.scans.clear();
            if let Some((head, refusal)) = line.standing.clone() {
                self.tell(head, &refusal, true);
            }
        }
    }

    pub(super) fn tell_newcomers(&mut self) {
        for id in take(&mut self.newcomers) {
            if let Some(ticket) = self.tickets.get(&id) {
                self.tell_class(ticket.queue, ticket.class);
            }
        }
    }

    fn tell_class(&mut self, queue: NodeId, class: ClassId) {
        let backlog = &self.lines[&queue].backlog;
        let Some(refusal) = backlog.class(class).parked.as_ref().map(|parked| parked.refusal.clone()) else {
            return;
        };
        let mut untold = backlog.untold(class);
        untold.sort_by_cached_key(|id| self.tickets[id].rank(*id));
        untold.into_iter().for_each(|id| self.tell(id, &refusal, false));
    }

    fn tell(&mut self, id: WorkloadId, refusal: &Arc<Refusal>, evaluated: bool) {
        let Some(ticket) = self.tickets.get_mut(&id) else { return };
        if ticket.told.replace(refusal.clone()).as_ref() != Some(refusal) {
            self.lines.entry(ticket.queue).or_default().backlog.mark_told(ticket.class, id);
            self.decisions.push_back(Decision::Refuse { workload: id, refusal: refusal.clone(), evaluated });
        }
    }
}
