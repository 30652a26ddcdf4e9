//! Walking along the timeline to the earliest start of a queue's first Workload.

use std::mem::replace;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Engine, effort};
use crate::assign::Cursor;
use crate::backlog::Rank;
use crate::demand::Demand;
use crate::forest::NodeId;
use crate::gates::{Clock, Gauge};
use crate::judge::Verdict;
use crate::reach::Reach;
use crate::timing::{Booking, Gone, Leavers, Outlook, Timed};
use crate::{Seconds, Victims, WorkloadId};

/// Placing pods is slow, so after each so many failures one more step is passed over between two tries.
const TRIES_PER_STRIDE: usize = 16;

/// A queue's first Workload.
pub(super) struct Front {
    pub queue: NodeId,
    pub realm: usize,
    pub rank: Rank,
    pub timed: Timed,
    pub demand: Arc<Demand>,
}

impl Front {
    fn is_placed(&self) -> bool {
        self.demand.is_placed()
    }
}

#[derive(Default)]
struct Walk {
    /// Supposed gone.
    passed: (Gone, Leavers),
    failures: usize,
    untried: usize,
    /// The start that it was booked for before, which is never passed over.
    promised: Option<Seconds>,
}

impl Engine {
    /// `None` if it could not start even with nobody in its way.
    pub(super) fn book_start(&mut self, front: Front) -> Option<Booking> {
        let before = self.facts.timing.realms[front.realm].booking(front.queue);
        let promised = before.filter(|it| it.rank == front.rank).map(|it| it.outlook.at);
        let mut walk = Walk { promised, ..Walk::default() };
        let from = self.resume(&front, &mut walk);
        let found = self.walk_by_limits(&front, from, &mut walk).or_else(|| {
            self.leap(&front, &mut walk, Default::default());
            self.walk_by_age(&front, &mut walk)
        });
        let leavers = self.leap(&front, &mut walk, Default::default());
        let (outlook, Verdict { assignment, victims }) = found?;
        let Front { queue, rank, timed, demand, .. } = front;
        Some(Booking {
            queue,
            rank,
            timed,
            demand,
            outlook,
            leavers,
            footprint: assignment.siting.and_then(|siting| siting.footprint),
            usage: assignment.usage,
            borrows: assignment.borrow_level > 0,
            preempts: !victims.is_empty(),
        })
    }

    /// Whether quota that is in reach at one time is so at every later one. What it may reclaim can shrink.
    fn only_gains(&self, front: &Front) -> bool {
        self.lines[&front.queue].policy.as_ref().is_some_and(|policy| policy.reclaim == Victims::Never)
            && self.facts.timing.realms[front.realm].windows.is_empty()
    }

    /// Goes to a time before which it cannot start, where possible by a few steps back from the last booking.
    fn resume(&mut self, front: &Front, walk: &mut Walk) -> Outlook {
        let (now, realm) = (self.facts.timing.now, &self.facts.timing.realms[front.realm]);
        let is_ahead = |it: &&Booking| now < it.outlook.at && it.outlook.at < Seconds::NEVER;
        // One that waits for nodes often has quota all along, so going back would only double its walk.
        let can_go_back = self.only_gains(front) && !front.is_placed();
        if let Some(before) = realm.booking(front.queue).filter(is_ahead).filter(|_| can_go_back) {
            let mut at = before.outlook.at;
            self.leap(front, walk, (before.outlook.gone, before.leavers.clone()));
            loop {
                let realm = &self.facts.timing.realms[front.realm];
                let earlier = realm.ends.range(..(at, WorkloadId(0))).next_back().map(|it| it.0);
                let Some(earlier) = earlier.filter(|it| *it > now) else { break };
                let outlook = Outlook { at: earlier, gone: Gone::EndedBy(earlier) };
                let back =
                    realm.ends_after(outlook.gone).take_while(|it| it.0 <= at).map(|it| it.1).collect();
                self.step(front, walk, (outlook.gone, back), 1);
                if !self.has_quota_in_reach(front) {
                    return outlook;
                }
                at = earlier;
            }
            self.leap(front, walk, Default::default());
        }
        Outlook { at: now, gone: Gone::Nobody }
    }

    /// Stops at each time at which a holder, a protection or a window ends. One that overruns ends now.
    fn walk_by_limits(
        &mut self,
        front: &Front,
        mut outlook: Outlook,
        walk: &mut Walk,
    ) -> Option<(Outlook, Verdict)> {
        loop {
            let timing = &self.facts.timing;
            let end = timing.realms[front.realm].ends_after(outlook.gone).next();
            let mut alarms = timing.alarms.range((outlook.at.plus(1), NodeId::FIRST)..);
            let alarm = alarms
                .find(|(_, queue)| timing.terms.get(queue).is_some_and(|it| it.realm == Some(front.realm)));
            let next = end.map(|it| it.0).into_iter().chain(alarm.map(|it| it.0)).min();
            let next = next.filter(|next| *next < Seconds::NEVER).map(|next| next.max(outlook.at));
            if let Some(verdict) = self.try_start(front, outlook, walk, next.is_none()) {
                return Some((outlook, verdict));
            }
            let (realm, at) = (&self.facts.timing.realms[front.realm], next?);
            let passed = replace(&mut outlook, Outlook { at, gone: Gone::EndedBy(at) }).gone;
            if outlook.gone == realm.overdue.0 {
                self.leap(front, walk, realm.overdue.clone());
            } else {
                let leaving = realm.ends_after(passed).take_while(|it| it.0 <= at).map(|it| it.1).collect();
                self.step(front, walk, (outlook.gone, leaving), -1);
            }
        }
    }

    fn walk_by_age(&mut self, front: &Front, walk: &mut Walk) -> Option<(Outlook, Verdict)> {
        let mut next = self.facts.timing.realms[front.realm].starts.first().copied();
        loop {
            let start = next?;
            next = self.facts.timing.realms[front.realm].starts.range(start..).nth(1).copied();
            let outlook = Outlook { at: Seconds::NEVER, gone: Gone::StartedBy(start) };
            self.step(front, walk, (outlook.gone, [start.2].into()), -1);
            if let Some(verdict) = self.try_start(front, outlook, walk, next.is_none()) {
                return Some((outlook, verdict));
            }
        }
    }

    /// Comes to `gone` by supposing a few holders gone, or with a positive sign back.
    fn step(
        &mut self,
        front: &Front,
        walk: &mut Walk,
        (gone, ids): (Gone, SmallVec<[WorkloadId; 1]>),
        sign: i32,
    ) {
        walk.passed.0 = gone;
        self.effort += effort::STOP;
        for holder in ids.iter().filter_map(|id| self.facts.holders.get(*id)) {
            walk.passed.1.count(holder, (-sign).into());
            match sign < 0 {
                true => self.forest.suppose_gone(holder.queue, &holder.usage),
                false => self.forest.suppose(holder.queue, &holder.usage),
            }
            if front.is_placed() {
                self.fleet.charge(&holder.footprint, sign);
            }
        }
    }

    /// Supposes other holders gone instead, and returns those that were.
    fn leap(&mut self, front: &Front, walk: &mut Walk, to: (Gone, Leavers)) -> Leavers {
        let (from, realm) = (replace(&mut walk.passed, to), &self.facts.timing.realms[front.realm]);
        for ((gone, leavers), sign) in [(&from, 1), (&walk.passed, -1)] {
            debug_assert_eq!(*leavers, realm.gone(*gone, &self.facts.holders).collect());
            leavers.pass(&mut self.forest, sign.into());
            if front.is_placed() {
                realm.gone(*gone, &self.facts.holders).for_each(|it| self.fleet.charge(&it.footprint, sign));
            }
        }
        from.1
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
        let reserved = self.facts.timing.realms[front.realm].reserved(
            (outlook.gone, &walk.passed.1),
            &self.facts.holders,
            |it| it.overlaps(outlook.at, timed.end(outlook.at)) && !it.is_for(queue, timed),
        );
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
