//! Booking the earliest start of each backfilling queue's first Workload.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;

use super::{Engine, Scan};
use crate::assign::Cursor;
use crate::backlog::{ClassId, Rank};
use crate::demand::Demand;
use crate::forest::NodeId;
use crate::gates::{Clock, Gauge, Watch};
use crate::judge::Verdict;
use crate::reach::Reach;
use crate::timing::{Booking, Gone, Outlook, Timed};
use crate::{Seconds, WorkloadId};

/// Placing pods is slow, so after each so many failures one more step is passed over between two tries.
const TRIES_PER_STRIDE: usize = 16;

/// A queue's first Workload.
struct Front {
    queue: NodeId,
    realm: usize,
    rank: Rank,
    timed: Timed,
    demand: Arc<Demand>,
}

/// A walk along the timeline.
#[derive(Default)]
struct Walk {
    /// Supposed gone.
    passed: Vec<WorkloadId>,
    failures: usize,
    untried: usize,
    /// The start that it was booked for before, which is never passed over.
    promised: Option<Seconds>,
}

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
            let (promised, demand) = (before.map(|it| it.outlook.at), before.map(|it| it.demand.clone()));
            let demand = demand.unwrap_or_else(|| self.demand(queue, class));
            if let Some(refusal) = self.withheld(queue, timed, &demand) {
                self.park(rank.id, Arc::new(refusal), &Scan::default(), &mut Reach::default());
            } else if stands && promised.is_some() {
                return;
            } else if let Some(booking) =
                self.book_start(Front { queue, realm, rank, timed, demand }, promised)
            {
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
            let gone = || realm.gone(booking.outlook.gone, &facts.holders);
            gone().for_each(|holder| forest.suppose_gone(holder.queue, &holder.usage));
            let fits = forest.fits(queue, &booking.usage);
            gone().for_each(|holder| forest.suppose(holder.queue, &holder.usage));
            fits
        })
    }

    /// `None` if it could not start even with nobody in its way.
    fn book_start(&mut self, front: Front, promised: Option<Seconds>) -> Option<Booking> {
        let mut walk = Walk { promised, ..Walk::default() };
        let by_limits = self.walk_by_limits(&front, &mut walk);
        self.pass_holders(&take(&mut walk).passed, &front, 1);
        let (outlook, verdict) = by_limits.or_else(|| {
            let by_age = self.walk_by_age(&front, &mut walk);
            self.pass_holders(&walk.passed, &front, 1);
            by_age
        })?;
        let (Front { queue, rank, timed, demand, .. }, Verdict { assignment, victims }) = (front, verdict);
        Some(Booking {
            queue,
            rank,
            timed,
            demand,
            outlook,
            footprint: assignment.siting.and_then(|siting| siting.footprint),
            usage: assignment.usage,
            borrows: assignment.borrow_level > 0,
            preempts: !victims.is_empty(),
        })
    }

    /// Stops at each time at which a holder, a protection or a window ends. One that overruns ends now.
    fn walk_by_limits(&mut self, front: &Front, walk: &mut Walk) -> Option<(Outlook, Verdict)> {
        let mut outlook = Outlook { at: self.facts.timing.now, gone: Gone::Nobody };
        loop {
            let timing = &self.facts.timing;
            let from = if let Gone::EndedBy(time) = outlook.gone { time.plus(1) } else { Seconds(i64::MIN) };
            let ends = timing.realms[front.realm].ends.range((from, WorkloadId(0))..);
            let mut alarms = timing.alarms.range((outlook.at.plus(1), NodeId::FIRST)..);
            let alarm = alarms
                .find(|(_, queue)| timing.terms.get(queue).is_some_and(|it| it.realm == Some(front.realm)));
            let next = ends.clone().map(|it| it.0).take(1).chain(alarm.map(|it| it.0)).min();
            let next = next.filter(|next| *next < Seconds::NEVER).map(|next| next.max(outlook.at));
            let leaving: Vec<_> = ends.take_while(|it| Some(it.0) <= next).map(|it| it.1).collect();
            if let Some(verdict) = self.try_start(front, outlook, walk, next.is_none()) {
                return Some((outlook, verdict));
            }
            outlook = Outlook { at: next?, gone: Gone::EndedBy(next?) };
            self.pass_holders(&leaving, front, -1);
            walk.passed.extend(leaving);
        }
    }

    fn walk_by_age(&mut self, front: &Front, walk: &mut Walk) -> Option<(Outlook, Verdict)> {
        let mut next = self.facts.timing.realms[front.realm].starts.first().copied();
        loop {
            let start = next?;
            next = self.facts.timing.realms[front.realm].starts.range(start..).nth(1).copied();
            self.pass_holders(&[start.2], front, -1);
            walk.passed.push(start.2);
            let outlook = Outlook { at: Seconds::NEVER, gone: Gone::StartedBy(start) };
            if let Some(verdict) = self.try_start(front, outlook, walk, next.is_none()) {
                return Some((outlook, verdict));
            }
        }
    }

    /// Supposes holders gone, or with a positive sign back.
    fn pass_holders(&mut self, ids: &[WorkloadId], front: &Front, sign: i32) {
        let is_placed = (0..front.demand.pod_sets.len()).any(|index| front.demand.places(index));
        for holder in ids.iter().filter_map(|id| self.facts.holders.get(*id)) {
            match sign < 0 {
                true => self.forest.suppose_gone(holder.queue, &holder.usage),
                false => self.forest.suppose(holder.queue, &holder.usage),
            }
            if is_placed {
                self.fleet.charge(&holder.footprint, sign);
            }
        }
    }

    fn try_start(
        &mut self,
        front: &Front,
        outlook: Outlook,
        walk: &mut Walk,
        is_last: bool,
    ) -> Option<Verdict> {
        let is_promised = walk.promised.take_if(|promised| *promised <= outlook.at).is_some();
        if walk.untried > 0 && !is_last && !is_promised {
            walk.untried -= 1;
            return None;
        }
        let Front { queue, timed, .. } = *front;
        let reserved =
            self.facts.timing.realms[front.realm].reserved(outlook.gone, &self.facts.holders, |it| {
                it.overlaps(outlook.at, timed.end(outlook.at)) && !it.is_for(queue, timed)
            });
        reserved.iter().for_each(|(queue, kept)| self.forest.suppose(*queue, kept));
        let verdict = self.has_quota_in_reach(front).then(|| self.verdict_in(front, outlook));
        reserved.iter().for_each(|(queue, kept)| self.forest.suppose_gone(*queue, kept));
        if let Some(None) = verdict {
            walk.failures += 1;
            walk.untried = walk.failures / TRIES_PER_STRIDE;
        }
        verdict?
    }

    fn has_quota_in_reach(&self, Front { queue, demand, rank, .. }: &Front) -> bool {
        self.lines[queue].policy.as_ref().is_some_and(|policy| {
            let (view, reach) = (self.facts.view(*queue, policy), &mut Reach::default());
            let mut gauge =
                Gauge { view, forest: &self.forest, reach, clock: Clock::default(), bounds: None };
            gauge.closed_gates(demand, rank).is_none()
        })
    }

    fn verdict_in(&mut self, front: &Front, outlook: Outlook) -> Option<Verdict> {
        let (mut reach, mut cursor) = (Reach::default(), Cursor::default());
        let flavors = self.lines[&front.queue].layout.all().count();
        let mut judge = self.judge(front.rank.id, front.queue, &front.demand, &mut reach)?;
        judge.view.outlook = Some(&outlook);
        for _ in 0..=flavors {
            let verdict = judge.verdict(&front.demand, &cursor);
            if verdict.is_viable() {
                return Some(verdict);
            }
            cursor = Some(verdict.assignment.cursor).filter(|cursor| !cursor.is_at_start())?;
        }
        None
    }
}
