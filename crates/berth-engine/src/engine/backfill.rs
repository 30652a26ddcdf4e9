//! Booking the earliest start of each backfilling queue's first Workload.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;

use super::walk::Front;
use super::{Engine, Scan};
use crate::backlog::{ClassId, Rank};
use crate::forest::NodeId;
use crate::gates::Watch;
use crate::reach::Reach;
use crate::timing::Booking;
use crate::{Seconds, WorkloadId};

impl Engine {
    /// The Workload that the queue keeps room for, and from when, if its holders' limits tell that.
    pub fn booked_start(&self, queue: &str) -> Option<(WorkloadId, Option<Seconds>)> {
        let queue = self.forest.queue(queue)?;
        let booking = self.facts.timing.realm(queue)?.booking(queue)?;
        Some((booking.rank.id, Some(booking.outlook.at).filter(|at| *at < Seconds::NEVER)))
    }

    pub(super) fn review_bookings(&mut self) {
        for index in take(&mut self.facts.timing.unreviewed) {
            let (now, realm) = (self.facts.timing.now, &mut self.facts.timing.realms[index]);
            realm.note_overdue(now, &self.facts.holders);
            let (gained, lost, reordered) =
                (take(&mut realm.gained), take(&mut realm.lost), take(&mut realm.reordered));
            let queues =
                if gained || lost { realm.backfilling.clone() } else { reordered.into_iter().collect() };
            for queue in queues {
                let booking = self.facts.timing.realms[index].booking(queue);
                let stands = !gained
                    && booking.is_some_and(|it| it.outlook.at >= now)
                    && (!lost || self.is_kept(queue));
                self.review_front(queue, index, stands);
            }
        }
    }

    /// `stands`: the queue's booking is right, if it is still for the first Workload.
    fn review_front(&mut self, queue: NodeId, realm: usize, stands: bool) {
        let Some(line) = self.lines.get(&queue) else { return };
        let is_open = line.policy.as_ref().is_some_and(|it| it.active) && !self.forest.is_halted(queue);
        let (timing, names) = (&self.facts.timing, &self.facts.names);
        let level =
            |watch, _: &Rank| if let Watch::Ration(it) = watch { timing.left(queue, it, names) } else { -1 };
        for class in line.backlog.first_open(level) {
            self.reconsider(queue, class);
        }
        let mut passed_over = BTreeMap::new();
        loop {
            let backlog = &self.lines[&queue].backlog;
            let first = self.facts.first_of(backlog, backlog.first_hopeful(&passed_over)).filter(|_| is_open);
            let Some((class, timed)) = first.and_then(|it| Some((it, self.timed_class(queue, it)?))) else {
                break;
            };
            let rank = backlog.class(class).first.clone();
            let place = (backlog.class(class).likeness.lane.clone(), rank.clone());
            let before = self.facts.timing.realms[realm].booking(queue).filter(|it| it.rank == rank);
            let (was_booked, demand) = (before.is_some(), before.map(|it| it.demand.clone()));
            let demand = demand.unwrap_or_else(|| self.demand(queue, class));
            if let Some(refusal) = self.withheld(queue, timed, &demand) {
                self.park(rank.id, Arc::new(refusal), &Scan::default(), &mut Reach::default());
            } else if stands && was_booked {
                return;
            } else if let Some(booking) = self.book_start(Front { queue, realm, rank, timed, demand }) {
                self.promote(queue, Some(booking.rank.id));
                return self.set_booking(queue, Some(booking));
            }
            passed_over.insert(place.0, place.1);
        }
        self.promote(queue, None);
        self.set_booking(queue, None);
    }

    /// The first Workload is judged by other rules than those behind it, so a change of place voids a refusal.
    fn promote(&mut self, queue: NodeId, front: Option<WorkloadId>) {
        let before = std::mem::replace(&mut self.line(queue).front, front);
        for id in [before, front].into_iter().flatten().filter(|_| before != front) {
            if let Some(ticket) = self.tickets.get(&id) {
                self.reconsider(queue, ticket.class);
            }
        }
    }

    fn reconsider(&mut self, queue: NodeId, class: ClassId) {
        self.line(queue).backlog.unpark(class);
        self.head_changed(queue);
    }

    pub(super) fn set_booking(&mut self, queue: NodeId, booking: Option<Booking>) {
        let timing = &mut self.facts.timing;
        let Some(realm) = timing.terms.get(&queue).and_then(|terms| terms.realm) else { return };
        let bookings = &mut timing.realms[realm].bookings;
        let before = bookings.iter().position(|it| it.queue == queue).map(|place| bookings.remove(place));
        let gives_way = before.filter(|before| booking.as_ref().is_none_or(|after| !after.is_like(before)));
        if let Some(booking) = booking {
            bookings.insert(bookings.partition_point(|it| it.outlook.at <= booking.outlook.at), booking);
        }
        if let Some(before) = gives_way {
            let tree = self.wake(queue);
            (tree.released, tree.clock.changes) = (true, tree.clock.changes + 1);
            if before.footprint.is_some() {
                self.neighbours.room_gained();
            }
        }
    }

    /// Whether those who have started since have left the queue's booking its room. False where that is slow to tell.
    fn is_kept(&mut self, queue: NodeId) -> bool {
        let (facts, forest) = (&self.facts, &mut self.forest);
        let Some(realm) = facts.timing.realm(queue).filter(|realm| realm.windows.is_empty()) else {
            return false;
        };
        realm.booking(queue).filter(|it| !it.preempts && it.footprint.is_none()).is_some_and(|booking| {
            debug_assert_eq!(booking.leavers, realm.gone(booking.outlook.gone, &facts.holders).collect());
            booking.leavers.pass(forest, -1);
            let fits = forest.fits(queue, &booking.usage);
            booking.leavers.pass(forest, 1);
            fits
        })
    }
}
