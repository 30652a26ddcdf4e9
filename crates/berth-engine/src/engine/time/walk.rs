//! Walks along the timeline to the earliest start of a queue's first Workload.

use std::mem::replace;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::assign::Cursor;
use crate::backlog::Rank;
use crate::demand::Demand;
use crate::engine::{Engine, effort};
use crate::evaluator::Evaluation;
use crate::forest::QuotaNodeId;
use crate::obtainable::Obtainable;
use crate::timing::{Booking, FuturePoint, Gone, ReleasedUsage, TimeKey};
use crate::wake::{ChangeCounters, SignalReader};
use crate::{Seconds, Victims, WorkloadId};

/// Placing pods is slow, so each run of this many failures adds one skipped step between two tries.
const TRIES_PER_STRIDE: usize = 16;

/// A queue's first Workload.
pub(in crate::engine) struct FirstWorkload {
    pub queue: QuotaNodeId,
    pub timeline: usize,
    pub rank: Rank,
    pub time_key: TimeKey,
    pub demand: Arc<Demand>,
}

impl FirstWorkload {
    fn is_placed(&self) -> bool {
        self.demand.is_placed()
    }
}

#[derive(Default)]
struct Walk {
    /// The holders whose removal is being simulated.
    passed: (Gone, ReleasedUsage),
    failures: usize,
    untried: usize,
    /// The Workload's previous booked start, which is never skipped.
    promised: Option<Seconds>,
}

impl Engine {
    /// Returns `None` if the Workload could not start even after every holder has left.
    pub(in crate::engine) fn book_start(&mut self, front: FirstWorkload) -> Option<Booking> {
        let before = self.inputs.timing.timelines[front.timeline].booking(front.queue);
        let promised = before.filter(|it| it.rank == front.rank).map(|it| it.future.at);
        let mut walk = Walk { promised, ..Walk::default() };
        let from = self.resume(&front, &mut walk);
        let found = self.walk_by_limits(&front, from, &mut walk).or_else(|| {
            self.jump_to(&front, &mut walk, Default::default());
            self.walk_by_age(&front, &mut walk)
        });
        let released_usage = self.jump_to(&front, &mut walk, Default::default());
        let (future, Evaluation { assignment, victims }) = found?;
        let FirstWorkload { queue, rank, time_key, demand, .. } = front;
        Some(Booking {
            queue,
            rank,
            time_key,
            demand,
            future,
            released_usage,
            footprint: assignment.placement_plan.and_then(|plan| plan.footprint),
            usage: assignment.usage,
            borrows: assignment.borrow_level > 0,
            preempts: !victims.is_empty(),
        })
    }

    /// Returns true if obtainable quota can only grow with time. With reclaim or windows it can also shrink.
    fn only_gains(&self, front: &FirstWorkload) -> bool {
        self.queue_states[&front.queue].policy.as_ref().is_some_and(|policy| policy.reclaim == Victims::Never)
            && self.inputs.timing.timelines[front.timeline].windows.is_empty()
    }

    /// Moves to a time before which the Workload cannot start, if possible by stepping back from its last booking.
    fn resume(&mut self, front: &FirstWorkload, walk: &mut Walk) -> FuturePoint {
        let (now, timeline) = (self.inputs.timing.now, &self.inputs.timing.timelines[front.timeline]);
        let is_ahead = |it: &&Booking| now < it.future.at && it.future.at < Seconds::NEVER;
        // A Workload that waits for nodes often has quota all along, so stepping back would only double its walk.
        let can_go_back = self.only_gains(front) && !front.is_placed();
        if let Some(before) = timeline.booking(front.queue).filter(is_ahead).filter(|_| can_go_back) {
            let mut at = before.future.at;
            self.jump_to(front, walk, (before.future.gone, before.released_usage.clone()));
            loop {
                let timeline = &self.inputs.timing.timelines[front.timeline];
                let earlier = timeline.ends.range(..(at, WorkloadId(0))).next_back().map(|it| it.0);
                let Some(earlier) = earlier.filter(|it| *it > now) else { break };
                let future = FuturePoint { at: earlier, gone: Gone::EndedBy(earlier) };
                let back =
                    timeline.ends_after(future.gone).take_while(|it| it.0 <= at).map(|it| it.1).collect();
                self.step(front, walk, (future.gone, back), 1);
                if !self.can_obtain_quota(front) {
                    return future;
                }
                at = earlier;
            }
            self.jump_to(front, walk, Default::default());
        }
        FuturePoint { at: now, gone: Gone::Nobody }
    }

    /// Tries each time at which a holder, a minimum runtime or a window ends. A holder that overruns counts as ending
    /// now.
    fn walk_by_limits(
        &mut self,
        front: &FirstWorkload,
        mut future: FuturePoint,
        walk: &mut Walk,
    ) -> Option<(FuturePoint, Evaluation)> {
        loop {
            let timing = &self.inputs.timing;
            let end = timing.timelines[front.timeline].ends_after(future.gone).next();
            let mut alarms = timing.alarms.range((future.at.plus(1), QuotaNodeId::FIRST)..);
            let alarm = alarms.find(|(_, queue)| {
                timing.queue_rules.get(queue).is_some_and(|it| it.timeline == Some(front.timeline))
            });
            let back_in_service = self.nodes.windows().next_end(future.at).filter(|_| front.is_placed());
            let next =
                end.map(|it| it.0).into_iter().chain(alarm.map(|it| it.0)).chain(back_in_service).min();
            let next = next.filter(|next| *next < Seconds::NEVER).map(|next| next.max(future.at));
            if let Some(evaluation) = self.try_start(front, future, walk, next.is_none()) {
                return Some((future, evaluation));
            }
            let (timeline, at) = (&self.inputs.timing.timelines[front.timeline], next?);
            let passed = replace(&mut future, FuturePoint { at, gone: Gone::EndedBy(at) }).gone;
            if future.gone == timeline.overdue.0 {
                self.jump_to(front, walk, timeline.overdue.clone());
            } else {
                let leaving =
                    timeline.ends_after(passed).take_while(|it| it.0 <= at).map(|it| it.1).collect();
                self.step(front, walk, (future.gone, leaving), -1);
            }
        }
    }

    fn walk_by_age(&mut self, front: &FirstWorkload, walk: &mut Walk) -> Option<(FuturePoint, Evaluation)> {
        let mut next = self.inputs.timing.timelines[front.timeline].starts.first().copied();
        loop {
            let start = next?;
            next = self.inputs.timing.timelines[front.timeline].starts.range(start..).nth(1).copied();
            let future = FuturePoint { at: Seconds::NEVER, gone: Gone::StartedBy(start) };
            self.step(front, walk, (future.gone, [start.2].into()), -1);
            if let Some(evaluation) = self.try_start(front, future, walk, next.is_none()) {
                return Some((future, evaluation));
            }
        }
    }

    /// Moves to `gone` by simulating the removal of a few holders, or with a positive sign their return.
    fn step(
        &mut self,
        front: &FirstWorkload,
        walk: &mut Walk,
        (gone, ids): (Gone, SmallVec<[WorkloadId; 1]>),
        sign: i32,
    ) {
        walk.passed.0 = gone;
        self.effort += effort::STOP;
        for holder in ids.iter().filter_map(|id| self.inputs.holders.get(*id)) {
            walk.passed.1.count(holder, (-sign).into());
            match sign < 0 {
                true => self.forest.simulate_remove(holder.queue, &holder.usage),
                false => self.forest.simulate_add(holder.queue, &holder.usage),
            }
            if front.is_placed() {
                self.nodes.charge(&holder.footprint, sign);
            }
        }
    }

    /// Replaces the set of holders whose removal is simulated, and returns the usage of the previous set.
    fn jump_to(
        &mut self,
        front: &FirstWorkload,
        walk: &mut Walk,
        to: (Gone, ReleasedUsage),
    ) -> ReleasedUsage {
        let (from, timeline) = (replace(&mut walk.passed, to), &self.inputs.timing.timelines[front.timeline]);
        for ((gone, released_usage), sign) in [(&from, 1), (&walk.passed, -1)] {
            debug_assert_eq!(*released_usage, timeline.gone(*gone, &self.inputs.holders).collect());
            released_usage.simulate(&mut self.forest, sign.into());
            if front.is_placed() {
                timeline
                    .gone(*gone, &self.inputs.holders)
                    .for_each(|it| self.nodes.charge(&it.footprint, sign));
            }
        }
        from.1
    }

    fn try_start(
        &mut self,
        front: &FirstWorkload,
        future: FuturePoint,
        walk: &mut Walk,
        is_last: bool,
    ) -> Option<Evaluation> {
        let is_promised = walk.promised.take_if(|promised| *promised <= future.at).is_some();
        if walk.untried > 0 && !is_last && !is_promised {
            walk.untried -= 1;
            return None;
        }
        let FirstWorkload { queue, time_key, .. } = *front;
        let reserved = self.inputs.timing.timelines[front.timeline].reserved(
            (future.gone, &walk.passed.1),
            &self.inputs.holders,
            |it| it.overlaps(future.at, time_key.end(future.at)) && !it.is_for(queue, time_key),
        );
        reserved.iter().for_each(|(queue, kept)| self.forest.simulate_add(*queue, kept));
        let evaluation = self.can_obtain_quota(front).then(|| self.evaluate_in(front, future));
        reserved.iter().for_each(|(queue, kept)| self.forest.simulate_remove(*queue, kept));
        if let Some(None) = evaluation {
            walk.failures += 1;
            walk.untried = walk.failures / TRIES_PER_STRIDE;
        }
        evaluation?
    }

    fn can_obtain_quota(&self, FirstWorkload { queue, demand, rank, .. }: &FirstWorkload) -> bool {
        self.queue_states[queue].policy.as_ref().is_some_and(|policy| {
            let (view, obtainable) = (self.inputs.view(*queue, policy), &mut Obtainable::default());
            let mut reader = SignalReader {
                view,
                forest: &self.forest,
                obtainable,
                counters: ChangeCounters::default(),
                bounds: None,
            };
            reader.unmet_conditions(demand, rank).is_none()
        })
    }

    fn evaluate_in(&mut self, front: &FirstWorkload, future: FuturePoint) -> Option<Evaluation> {
        let (mut obtainable, mut cursor) = (Obtainable::default(), Cursor::default());
        let flavors = self.queue_states[&front.queue].layout.all().count();
        let bounds = self.inputs.timing.bounds_by_flavor(front.queue, front.time_key, &self.inputs.names);
        let mut evaluator = self.evaluator(front.rank.id, front.queue, &front.demand, &mut obtainable)?;
        evaluator.view.future = Some(&future);
        evaluator.bounds = bounds.as_ref();
        for _ in 0..=flavors {
            let evaluation = evaluator.evaluate(&front.demand, &cursor);
            if evaluation.is_viable() {
                return Some(evaluation);
            }
            cursor = Some(evaluation.assignment.cursor).filter(|cursor| !cursor.is_at_start())?;
        }
        None
    }
}
