//! Books the earliest start of the first Workload of each queue that backfills.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;

use super::walk::FirstWorkload;
use crate::backlog::{ClassId, Rank};
use crate::engine::{Engine, Scan};
use crate::forest::QuotaNodeId;
use crate::obtainable::Obtainable;
use crate::timing::Booking;
use crate::wake::Signal;
use crate::{Seconds, WorkloadId};

impl Engine {
    /// Returns the Workload that the queue keeps quota for, and its start if the holders' time limits determine one.
    pub fn booked_start(&self, queue: &str) -> Option<(WorkloadId, Option<Seconds>)> {
        let queue = self.forest.queue(queue)?;
        let booking = self.inputs.timing.timeline(queue)?.booking(queue)?;
        Some((booking.rank.id, Some(booking.future.at).filter(|at| *at < Seconds::NEVER)))
    }

    pub(in crate::engine) fn review_bookings(&mut self) {
        for index in take(&mut self.inputs.timing.unreviewed) {
            let (now, timeline) = (self.inputs.timing.now, &mut self.inputs.timing.timelines[index]);
            timeline.note_overdue(now, &self.inputs.holders);
            let (gained, lost, reordered) =
                (take(&mut timeline.gained), take(&mut timeline.lost), take(&mut timeline.reordered));
            let queues =
                if gained || lost { timeline.backfilling.clone() } else { reordered.into_iter().collect() };
            for queue in queues {
                let booking = self.inputs.timing.timelines[index].booking(queue);
                let is_valid = !gained
                    && booking.is_some_and(|it| it.future.at >= now)
                    && (!lost || self.is_kept(queue));
                self.review_front(queue, index, is_valid);
            }
        }
    }

    /// `is_valid` says that the queue's booking is still right, provided that it is still for the first Workload.
    fn review_front(&mut self, queue: QuotaNodeId, timeline: usize, is_valid: bool) {
        let Some(queue_state) = self.queue_states.get(&queue) else { return };
        let can_admit =
            queue_state.policy.as_ref().is_some_and(|it| it.active) && !self.forest.is_halted(queue);
        let (timing, names) = (&self.inputs.timing, &self.inputs.names);
        let level = |signal, _: &Rank| match signal {
            Signal::Allowance(it) => timing.left(queue, it, names),
            Signal::Clock => timing.now.0.into(),
            _ => -1,
        };
        for class in queue_state.backlog.first_woken(level) {
            self.unpark_class(queue, class);
        }
        let mut passed_over = BTreeMap::new();
        loop {
            let backlog = &self.queue_states[&queue].backlog;
            let first =
                self.inputs.first_of(backlog, backlog.first_bookable(&passed_over)).filter(|_| can_admit);
            let Some((class, time_key)) = first.and_then(|it| Some((it, self.time_key_of_class(queue, it)?)))
            else {
                break;
            };
            let rank = backlog.class(class).first.clone();
            let place = (backlog.class(class).key.sub_queue.clone(), rank.clone());
            let before = self.inputs.timing.timelines[timeline].booking(queue).filter(|it| it.rank == rank);
            let (was_booked, demand) = (before.is_some(), before.map(|it| it.demand.clone()));
            let demand = demand.unwrap_or_else(|| self.demand(queue, class));
            if let Some(refusal) = self.allowance_refusal(queue, time_key, &demand) {
                self.park(rank.id, Arc::new(refusal), &Scan::default(), &mut Obtainable::default());
            } else if is_valid && was_booked {
                return;
            } else if let Some(booking) =
                self.book_start(FirstWorkload { queue, timeline, rank, time_key, demand })
            {
                self.set_front(queue, Some(booking.rank.id));
                return self.set_booking(queue, Some(booking));
            }
            passed_over.insert(place.0, place.1);
        }
        self.set_front(queue, None);
        self.set_booking(queue, None);
    }

    /// The first Workload is evaluated by other rules than those behind it, so a change of position unparks both.
    fn set_front(&mut self, queue: QuotaNodeId, front: Option<WorkloadId>) {
        let before = std::mem::replace(&mut self.queue_state(queue).front, front);
        for id in [before, front].into_iter().flatten().filter(|_| before != front) {
            if let Some(entry) = self.entries.get(&id) {
                self.unpark_class(queue, entry.class);
            }
        }
    }

    fn unpark_class(&mut self, queue: QuotaNodeId, class: ClassId) {
        self.queue_state(queue).backlog.unpark(class);
        self.head_changed(queue);
    }

    pub(in crate::engine) fn set_booking(&mut self, queue: QuotaNodeId, booking: Option<Booking>) {
        let timing = &mut self.inputs.timing;
        let Some(timeline) = timing.queue_rules.get(&queue).and_then(|queue_rules| queue_rules.timeline)
        else {
            return;
        };
        let bookings = &mut timing.timelines[timeline].bookings;
        let before = bookings.iter().position(|it| it.queue == queue).map(|place| bookings.remove(place));
        let gives_way = before.filter(|before| booking.as_ref().is_none_or(|after| !after.is_like(before)));
        if let Some(booking) = booking {
            bookings.insert(bookings.partition_point(|it| it.future.at <= booking.future.at), booking);
        }
        if let Some(before) = gives_way {
            let tree = self.wake(queue);
            (tree.released, tree.counters.changes) = (true, tree.counters.changes + 1);
            if before.footprint.is_some() {
                self.neighbours.room_gained();
            }
        }
    }

    /// Returns true if the queue's booking still fits after later starts. It returns false where that is slow to check.
    fn is_kept(&mut self, queue: QuotaNodeId) -> bool {
        let (inputs, forest) = (&self.inputs, &mut self.forest);
        let Some(timeline) = inputs.timing.timeline(queue).filter(|timeline| timeline.windows.is_empty())
        else {
            return false;
        };
        timeline.booking(queue).filter(|it| !it.preempts && it.footprint.is_none()).is_some_and(|booking| {
            debug_assert_eq!(
                booking.released_usage,
                timeline.gone(booking.future.gone, &inputs.holders).collect()
            );
            booking.released_usage.simulate(forest, -1);
            let fits = forest.fits(queue, &booking.usage);
            booking.released_usage.simulate(forest, 1);
            fits
        })
    }
}
