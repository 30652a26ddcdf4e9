//! Moves smaller jobs for a gang that has quota and lacks only nodes. `docs/waste.md` gives the rules.

use std::collections::BTreeSet;

use super::move_plan::{MovePlan, Mover, Planner, size_beside};
use crate::assign::{Cursor, Mode};
use crate::backlog::{Class, Rank};
use crate::engine::Engine;
use crate::forest::QuotaNodeId;
use crate::holders::{Holder, Standing};
use crate::obtainable::Obtainable;
use crate::topology::{Footprint, Gang};
use crate::{Disruption, Name, Seconds, TopologyAssignment, WorkloadId, Yield};

/// Moves are planned at most this often, and each time jobs are moved for at most one gang.
const REVIEW_SECONDS: i64 = 60;
/// A gang whose moves do not pay yet is reviewed at least this often, since each checkpoint makes them cheaper.
const RETRY_SECONDS: i64 = 300;
/// A job that has been started again is not moved for this long.
const REST_SECONDS: i64 = 600;
/// The gang's nodes are kept for it for at most this long after the movers' notice.
const PATIENCE_SECONDS: i64 = 900;
/// One review looks at so many gangs, and plans for so many of those.
const MAX_GANGS: usize = 256;
const MAX_PLANS: usize = 8;

/// The holder is now charged for both places, until the caller says otherwise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
    pub workload: WorkloadId,
    pub gang: WorkloadId,
    /// It has one assignment for each pod set.
    pub to: Vec<TopologyAssignment>,
}

#[derive(Clone, Debug, Default)]
pub(in crate::engine) struct Defragmenter {
    /// These counts change whenever a Workload arrives, starts or leaves its nodes.
    seen: Option<(u64, u64, usize)>,
    next_allowed: Seconds,
    due: Option<Seconds>,
    kept: Option<KeptRoom>,
    /// A move is under way that this engine has not decided, as after a restart.
    has_unknown_move: bool,
}

/// The nodes of a gang, which are charged while the movers leave them.
#[derive(Clone, Debug)]
struct KeptRoom {
    gang: (WorkloadId, Name),
    room: Footprint,
    movers: Vec<WorkloadId>,
    until: Seconds,
}

impl Defragmenter {
    pub(in crate::engine) fn outdate(&mut self) {
        self.seen = None;
    }

    pub(in crate::engine) fn note_unknown_move(&mut self) {
        self.has_unknown_move = true;
    }

    pub(in crate::engine) fn next_deadline(&self) -> Option<Seconds> {
        self.kept.as_ref().map(|kept| kept.until).or(self.due)
    }

    fn review_at(&mut self, time: Seconds) {
        self.due = Some(self.due.unwrap_or(Seconds::NEVER).min(time.max(self.next_allowed)));
    }
}

impl Holder {
    /// Returns what says whether it may be moved.
    pub(in crate::engine) fn mobility(&self) -> Option<(bool, &[Disruption])> {
        self.run_times.as_ref().map(|it| (it.movable.is_some(), &it.disruptions[..]))
    }

    pub(in crate::engine) fn is_moving(&self) -> bool {
        self.run_times.as_ref().is_some_and(|it| it.is_moving)
    }
}

impl Engine {
    /// Decides on the moves for one gang, if any pay. Call it whenever [`Self::cycle`] has returned false.
    pub fn plan_moves(&mut self) -> Vec<Move> {
        let (now, seen) =
            (self.inputs.timing.now, (self.sequence, self.capacity_generation(), self.entries.len()));
        let defragmenter = &mut self.defragmenter;
        if self.inputs.timing.defragmenting.is_empty() || self.entries.is_empty() {
            (defragmenter.seen, defragmenter.due) = (None, None);
        } else if defragmenter.seen.replace(seen) != Some(seen) {
            defragmenter.review_at(now);
        }
        if defragmenter.kept.is_some() || defragmenter.due.take_if(|due| *due <= now).is_none() {
            return Vec::new();
        }
        defragmenter.next_allowed = now.plus(2);
        if self.is_preempting() {
            self.defragmenter.review_at(now);
            return Vec::new();
        }
        let mut waiting: Vec<_> =
            self.inputs.timing.defragmenting.iter().flat_map(|it| self.gangs_in(*it)).collect();
        waiting.sort();
        let mut plans = 0;
        for rank in waiting.into_iter().take(MAX_GANGS) {
            let Some((gangs, booked)) = (plans < MAX_PLANS).then(|| self.lacks_only_nodes(rank.id)).flatten()
            else {
                continue;
            };
            plans += 1;
            self.defragmenter.next_allowed = now.plus(REVIEW_SECONDS);
            let Some(plan) = self.plan_beside(rank.id, &gangs, &booked) else { continue };
            let pays_at = plan.pays_at(rank.queued_at);
            if pays_at <= now {
                return self.begin(rank.id, plan);
            }
            self.defragmenter.review_at(pays_at.min(now.plus(RETRY_SECONDS)));
        }
        Vec::new()
    }

    /// Returns the holders whose moves would let the gang start, and when those pay if they get no dearer.
    pub fn moves_for(&mut self, id: WorkloadId) -> Option<(Vec<WorkloadId>, Seconds)> {
        let queue = self.entries.get(&id)?.queue;
        let may_move = self.inputs.timing.defragmenting.contains(&queue);
        let rank = self.gangs_in(queue).into_iter().find(|rank| may_move && rank.id == id)?;
        let (gangs, booked) = self.lacks_only_nodes(id)?;
        let plan = self.plan_beside(id, &gangs, &booked)?;
        Some((plan.moves.iter().map(|(id, _)| *id).collect(), plan.pays_at(rank.queued_at)))
    }

    fn plan_beside(&mut self, id: WorkloadId, gangs: &[Gang], booked: &[Footprint]) -> Option<MovePlan> {
        booked.iter().for_each(|footprint| self.nodes.charge(footprint, 1));
        let plan = self.plan_for(id, gangs);
        booked.iter().for_each(|footprint| self.nodes.charge(footprint, -1));
        plan
    }

    /// What victims hold is neither free nor theirs to keep, so nothing is planned or started around them.
    fn is_preempting(&self) -> bool {
        !self.promises.is_empty() || self.queue_states.values().any(|it| it.claim.is_some())
    }

    /// Returns the queue's Workloads of several pods that its order would let start next.
    fn gangs_in(&self, queue: QuotaNodeId) -> Vec<Rank> {
        let is_open = |it: &&crate::engine::QueueState| {
            it.policy.as_ref().is_some_and(|it| it.active) && !self.forest.is_halted(queue)
        };
        let Some(state) = self.queue_states.get(&queue).filter(is_open) else { return Vec::new() };
        let is_next = |it: &&Class| {
            !self.is_strict(queue) || state.blocked_head.as_ref().is_some_and(|(id, _)| *id == it.first.id)
        };
        let is_gang = |it: &&Class| {
            it.key.obstacle.is_none()
                && it.key.pod_sets.iter().map(|it| i64::from(it.count)).sum::<i64>() > 1
                && it.key.pod_sets.iter().all(|it| it.inheritance.is_none())
        };
        state.backlog.classes().filter(is_next).filter(is_gang).map(|it| it.first.clone()).collect()
    }

    /// Returns what it must place, and the nodes that are booked for others.
    fn lacks_only_nodes(&mut self, id: WorkloadId) -> Option<(Vec<Gang>, Vec<Footprint>)> {
        let (queue, class) = self.entries.get(&id).map(|entry| (entry.queue, entry.class))?;
        let (demand, bounds) = (self.demand(queue, class), self.bounds(id, queue, class, 0));
        let mut obtainable = Obtainable::default();
        let mut evaluator = self.evaluator(id, queue, &demand, &mut obtainable)?;
        (evaluator.bounds, evaluator.only_fits) = (bounds.as_ref(), true);
        let assignment =
            evaluator.evaluate_at(&demand, demand.full_counts.clone(), &Cursor::default()).assignment;
        let plan = assignment.placement_plan.filter(|_| assignment.mode == Mode::Preempt)?;
        Some((plan.gangs, bounds.map(|it| it.nodes).unwrap_or_default()))
    }

    fn plan_for(&mut self, id: WorkloadId, gangs: &[Gang]) -> Option<MovePlan> {
        let (entry, timing) = (self.entries.get(&id)?, &self.inputs.timing);
        let (mut movers, mut free_from) = (Vec::new(), None::<Seconds>);
        for (id, holder) in self.inputs.holders.all() {
            let run = holder.run_times.as_ref().filter(|it| !it.is_moving);
            let Some((pod_sets, work)) = run.and_then(|it| it.movable.as_deref().zip(it.work)) else {
                continue;
            };
            let size = size_beside(gangs, &holder.footprint);
            let is_settled = !holder.evicted && !holder.unstoppable && holder.standing == Standing::Holds;
            if !is_settled
                || size >= 1.0
                || holder.identity.priority > entry.identity.priority.saturating_add(entry.boost)
            {
                continue;
            }
            let rest = if work.is_restart { REST_SECONDS } else { 0 };
            let from = work.since.plus(rest.max(timing.protection(entry.queue, holder.queue).into()));
            if from > timing.now {
                free_from = Some(free_from.map_or(from, |other| other.min(from)));
            } else {
                movers.push(Mover { id, holder, pod_sets, size, loss: timing.loss(holder, timing.now) });
            }
        }
        // The first bytes nearly always decide, and comparing those reads no holder again.
        movers.sort_by_cached_key(|it| {
            let uid = &it.holder.identity.uid;
            (uid.as_bytes().first_chunk().copied().map(u64::from_be_bytes), uid)
        });
        free_from.into_iter().for_each(|time| self.defragmenter.review_at(time));
        let (names, settings) = (&self.inputs.names, &self.inputs.settings);
        Planner { nodes: &mut self.nodes, names, settings, gangs, now: timing.now }.plan(movers)
    }

    fn begin(&mut self, gang: WorkloadId, MovePlan { room, moves, .. }: MovePlan) -> Vec<Move> {
        for (id, to) in &moves {
            let Some(mut holder) = self.uncharge(*id) else { continue };
            let both = holder.footprint.iter().flat_map(|it| it.iter()).chain(to).cloned().collect();
            holder.footprint = Some(both);
            holder.run_times.iter_mut().for_each(|it| it.is_moving = true);
            self.charge(*id, holder);
        }
        self.keep_room(gang, room, moves.iter().map(|(id, _)| *id).collect());
        moves.into_iter().map(|(workload, to)| Move { workload, gang, to }).collect()
    }

    fn keep_room(&mut self, gang: WorkloadId, room: Footprint, movers: Vec<WorkloadId>) {
        let holders = movers.iter().filter_map(|id| self.inputs.holders.get(*id));
        let notice = holders.map(|it| self.inputs.timing.notice(it.queue)).max().unwrap_or(0);
        self.nodes.charge(&room, 1);
        self.defragmenter.kept = Some(KeptRoom {
            gang: (gang, self.entries[&gang].identity.uid.clone()),
            room,
            movers,
            until: self.inputs.timing.now.plus(i64::from(notice) + PATIENCE_SECONDS),
        });
    }

    /// Works out again which nodes the moves that are under way will free for their gang.
    fn restore_room(&mut self) -> Option<()> {
        let yielding = self.inputs.holders.all().filter_map(|(id, holder)| {
            let Yield { gang, old_places } = holder.run_times.as_ref()?.yields_to.as_ref()?;
            Some((id, gang, Some(holder.footprint.as_deref()?.get(..*old_places)?.into())))
        });
        let yielding: Vec<(_, _, Footprint)> = yielding.collect();
        let uids: BTreeSet<_> = yielding.iter().map(|it| it.1).collect();
        let waiting = self.entries.iter().filter(|(_, it)| uids.contains(&it.identity.uid));
        let (uid, gang) = waiting.map(|(id, it)| (&it.identity.uid, *id)).min()?;
        let (movers, left): (Vec<_>, Vec<_>) =
            yielding.into_iter().filter(|it| it.1 == uid).map(|(id, _, left)| (id, left)).unzip();
        let ((gangs, _), names) = (self.lacks_only_nodes(gang)?, &self.inputs.names);
        let room = self.nodes.without(left.iter(), |nodes| nodes.place(&gangs, false, names)).ok()?;
        self.keep_room(gang, Some(room.into()), movers);
        Some(())
    }

    /// Once the movers have left, the gang starts before anything else can take its nodes.
    pub(in crate::engine) fn use_kept_room(&mut self) {
        if std::mem::take(&mut self.defragmenter.has_unknown_move) && self.defragmenter.kept.is_none() {
            self.restore_room();
        }
        let Some(kept) = self.defragmenter.kept.take() else { return };
        let (id, uid) = kept.gang.clone();
        let entry = self.entries.get(&id).filter(|entry| entry.identity.uid == uid);
        let place = entry.map(|entry| (entry.queue, entry.class));
        let is_blocked =
            kept.movers.iter().filter_map(|it| self.inputs.holders.get(*it)).any(Holder::is_moving)
                || place.is_some_and(|(queue, _)| self.awaits_pods_ready(queue));
        if is_blocked && place.is_some() && self.inputs.timing.now < kept.until {
            self.defragmenter.kept = Some(kept);
            return;
        }
        self.nodes.charge(&kept.room, -1);
        self.neighbours.room_gained();
        self.release_everywhere();
        let Some((queue, class)) = place.filter(|_| !is_blocked && !self.is_preempting()) else { return };
        if self.gangs_in(queue).iter().any(|rank| rank.id == id) {
            let (evaluation, ..) =
                self.evaluate_head(id, queue, class, &Cursor::default(), &mut Obtainable::default());
            if evaluation.assignment.mode == Mode::Fit {
                self.reserve(id, &evaluation.assignment, None);
            }
        }
    }
}
