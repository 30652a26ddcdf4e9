//! Workloads that arrive, change and leave.

use std::sync::Arc;

use super::claim::Claim;
use super::{Engine, Ticket};
use crate::backlog::{Likeness, Rank};
use crate::forest::NodeId;
use crate::holders::Holder;
use crate::{Holding, Identity, MAX_REQUEST, Name, Obstacle, PodSet, Queue, Waiting, WorkloadId};

impl Engine {
    /// Makes the Workload wait, releasing any quota that it holds.
    pub fn set_waiting(&mut self, id: WorkloadId, waiting: Waiting) {
        if self.waits_as(id, &waiting) {
            return;
        }
        let unconfirmed = self.facts.holders.get(id).and_then(|holder| holder.unconfirmed_claim);
        self.note_priority(id, &waiting.identity);
        self.remove(id);
        let Waiting { identity, queue, pod_sets, obstacle } = waiting;
        let queue = self.forest.ensure_queue(&queue);
        self.enqueue(id, queue, identity, pod_sets, obstacle);
        if let Some(since) = unconfirmed
            && self.line(queue).claim.is_none()
        {
            let class = self.tickets[&id].class;
            self.line(queue).claim = Some(Claim::restored(id, since));
            self.line(queue).backlog.unpark(class);
            self.head_changed(queue);
        }
    }

    /// Who lost to whom says nothing once the priority of either has changed.
    fn note_priority(&mut self, id: WorkloadId, identity: &Identity) {
        let as_holder = || self.facts.holders.get(id).map(|holder| holder.identity.priority - holder.boost);
        let before = self.tickets.get(&id).map(|ticket| ticket.identity.priority).or_else(as_holder);
        if before.is_some_and(|priority| priority != identity.priority) {
            for line in self.lines.values_mut() {
                line.displaced_by.retain(|victim, preemptors| {
                    preemptors.remove(&identity.uid);
                    *victim != identity.uid && !preemptors.is_empty()
                });
            }
        }
    }

    fn waits_as(&self, id: WorkloadId, waiting: &Waiting) -> bool {
        self.tickets.get(&id).is_some_and(|ticket| {
            let likeness = &self.lines[&ticket.queue].backlog.class(ticket.class).likeness;
            ticket.identity == waiting.identity
                && self.forest[ticket.queue].name == waiting.queue
                && likeness.obstacle == waiting.obstacle
                && (Arc::ptr_eq(&likeness.pod_sets, &waiting.pod_sets)
                    || likeness.pod_sets == waiting.pod_sets)
        })
    }

    /// Charges the Workload's usage, whether or not it fits or its queue exists.
    pub fn set_holding(&mut self, id: WorkloadId, holding: Holding) {
        self.note_priority(id, &holding.identity);
        let left_queue = self.leave_queue(id);
        let names = &mut self.facts.names;
        let flavored = holding.usage.iter().filter(|usage| !usage.flavor.is_empty());
        let usage = flavored
            .map(|each| (names.pair(&each.flavor, &each.resource), each.amount.clamp(0, MAX_REQUEST)));
        let mut holder = Holder {
            usage: usage.collect(),
            footprint: (!holding.topology_assignments.is_empty())
                .then(|| holding.topology_assignments.into()),
            queue: self.forest.ensure_queue(&holding.queue),
            identity: holding.identity,
            reserved_at: holding.reserved_at,
            sequence: self.facts.holders.get(id).map_or(0, |holder| holder.sequence),
            evicted: holding.evicted,
            unstoppable: holding.unstoppable,
            pods_ready: holding.pods_ready,
            unconfirmed_claim: None,
            run_times: holding.run_times,
            boost: 0,
        };
        self.facts.timing.age_holder(&mut holder);
        self.facts.holders.confirm(id, holder.pods_ready);
        let before = self.facts.holders.get(id);
        if before == Some(&holder) {
            return;
        }
        let usage_changed = before.is_some_and(|before| before.usage != holder.usage);
        if before.is_some_and(|before| before.footprint.is_some() && before.footprint != holder.footprint) {
            self.neighbours.room_gained();
        }
        let released = self.release(id, usage_changed);
        self.hold(id, holder);
        left_queue.or(released).into_iter().for_each(|queue| self.drop_if_unused(queue));
    }

    /// Forgets the Workload, releasing any quota that it holds.
    pub fn remove(&mut self, id: WorkloadId) {
        let finished = self.facts.holders.get(id).is_some_and(|holder| !holder.evicted);
        if self.facts.holders.get(id).is_some_and(|holder| holder.footprint.is_some()) {
            self.neighbours.room_gained();
        }
        if let Some(queue) = self.leave_queue(id).or_else(|| self.release(id, finished)) {
            self.drop_if_unused(queue);
        }
    }

    pub(super) fn hold(&mut self, id: WorkloadId, holder: Holder) {
        self.lines.entry(holder.queue).or_default();
        self.forest.charge(holder.queue, &holder.usage, 1);
        self.fleet.charge(&holder.footprint, 1);
        self.holders_changed(holder.queue);
        self.facts.timing.enter(id, &holder);
        self.facts.holders.insert(id, holder);
    }

    /// `work_ended` gives the queue's past victims a new footing, on which they may preempt anyone.
    fn release(&mut self, id: WorkloadId, work_ended: bool) -> Option<NodeId> {
        let holder = self.facts.holders.remove(id)?;
        self.facts.timing.leave(id, &holder);
        self.forest.charge(holder.queue, &holder.usage, -1);
        self.fleet.charge(&holder.footprint, -1);
        self.quota_released(holder.queue);
        if work_ended {
            self.line(holder.queue).displaced_by.clear();
        }
        Some(holder.queue)
    }

    fn enqueue(
        &mut self,
        id: WorkloadId,
        queue: NodeId,
        identity: Identity,
        pod_sets: Arc<[PodSet]>,
        obstacle: Option<Obstacle>,
    ) {
        let timed = self.timed(queue, &identity).map(Box::new);
        let line = self.lines.entry(queue).or_default();
        let lane = match self.facts.orders_by_usage.contains(&queue) {
            true => identity.local_queue.clone(),
            false => Name::default(),
        };
        if !lane.is_empty() {
            self.lanes.insert((lane.clone(), queue));
        }
        let alone = (obstacle.is_some() || line.displaced_by.contains_key(&identity.uid)).then_some(id);
        let rank = Rank::new(id, &identity);
        let likeness = Likeness { lane, priority: identity.priority, pod_sets, obstacle, alone, timed };
        let class = line.backlog.insert(likeness, rank.clone(), &mut self.pod_sets);
        if line.policy.as_ref().is_some_and(Queue::preempts_by_age) && line.backlog.class(class).first == rank
        {
            line.backlog.unpark(class);
        }
        if line.backlog.class(class).parked.is_some() {
            self.newcomers.push(id);
        }
        let may_be_head =
            line.backlog.leads(class, &rank) || (line.stirred && line.backlog.class(class).first == rank);
        if may_be_head {
            self.head_changed(queue);
        }
        self.tickets.insert(id, Ticket { identity, queue, class, told: None, boost: 0 });
        if self.has_time_rules() {
            self.facts.timing.idling.end();
            self.facts.timing.reordered(queue);
            self.age(id);
        }
    }

    fn leave_queue(&mut self, id: WorkloadId) -> Option<NodeId> {
        self.dequeue(id).map(|ticket| ticket.queue)
    }

    pub(super) fn dequeue(&mut self, id: WorkloadId) -> Option<Ticket> {
        let ticket = self.tickets.remove(&id)?;
        let (line, rank) = (self.lines.get_mut(&ticket.queue)?, ticket.rank(id));
        let class = line.backlog.class(ticket.class);
        let (lane, was_first) = (class.likeness.lane.clone(), class.first == rank);
        let mut head_changed = line.backlog.leads(ticket.class, &rank);
        head_changed |= line.claim.take_if(|claim| claim.workload == id).is_some();
        if line.standing.take_if(|(head, _)| *head == id).is_some() {
            head_changed = true;
            self.neighbours.head_left(ticket.queue);
        }
        line.scans.remove(&id);
        let has_heirs = line.backlog.remove(ticket.class, &rank);
        if has_heirs && was_first && line.policy.as_ref().is_some_and(Queue::preempts_by_age) {
            line.backlog.unpark(ticket.class);
            head_changed = true;
        }
        if !line.backlog.has_lane(&lane) {
            self.lanes.remove(&(lane, ticket.queue));
        }
        if head_changed {
            self.head_changed(ticket.queue);
        }
        self.leave_time(id, &ticket, has_heirs);
        Some(ticket)
    }

    /// Moves a Workload to the lane that its queue's order now gives it.
    pub(super) fn reclassify(&mut self, id: WorkloadId) {
        let Some(ticket) = self.tickets.get(&id) else { return };
        let likeness = self.lines[&ticket.queue].backlog.class(ticket.class).likeness.clone();
        if let Some(Ticket { identity, queue, .. }) = self.dequeue(id) {
            self.enqueue(id, queue, identity, likeness.pod_sets.clone(), likeness.obstacle.clone());
        }
    }
}
