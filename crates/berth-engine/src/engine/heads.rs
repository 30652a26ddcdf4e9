//! The first steps of a cycle: finding each queue's head, and judging it.

use std::mem::take;
use std::sync::Arc;

use super::activity::Position;
use super::{Engine, Facts, Line, Scan, effort};
use crate::assign::{Cursor, Mode};
use crate::backlog::{Backlog, ClassId, Rank};
use crate::demand::Demand;
use crate::forest::NodeId;
use crate::gates::{Clock, Gauge};
use crate::judge::{Judge, Verdict};
use crate::reach::Reach;
use crate::timing::Bounds;
use crate::workload::Obstacle;
use crate::{Refusal, WorkloadId};

/// Flavor scans of different lengths can take very long to line up again; a tree rests anyway.
const MAX_IDLE_CYCLES: usize = 256;

/// A verdict, with the nominee's `fallback` and `follows_plan`.
pub(super) type Ruling = (Verdict, Option<Box<Verdict>>, bool);

/// A head with its verdict.
pub(super) struct Nominee {
    pub id: WorkloadId,
    pub rank: Rank,
    pub queue: NodeId,
    pub root: NodeId,
    pub verdict: Verdict,
    /// The plan of its claim, for when the verdict is a fit elsewhere that an earlier head takes.
    pub fallback: Option<Box<Verdict>>,
    /// The verdict is the plan of its claim.
    pub follows_plan: bool,
    /// Set where it was refused without a look at the quota.
    pub barred: Option<Refusal>,
    /// The number of its claim, if that is owed.
    pub precedence: Option<u64>,
    pub scan: Scan,
}

impl Engine {
    /// The tree's heads for this cycle. With none, the tree has come to rest.
    pub(super) fn heads(&mut self, root: NodeId, reach: &mut Reach) -> Vec<WorkloadId> {
        if self.forest.is_halted(root) {
            self.awake.remove(&root);
            return Vec::new();
        }
        if take(&mut self.tree(root).released) {
            self.stir(root, false);
        }
        loop {
            let heads = self.current_heads(root, reach);
            let position = self.position(&heads);
            let tree = self.tree(root);
            if !heads.is_empty()
                && tree.positions.len() < MAX_IDLE_CYCLES
                && !tree.positions.contains(&position)
            {
                tree.positions.push(position);
                return heads;
            }
            let idle_cycles = tree.positions.len();
            if self.park_endless_scans(&heads, idle_cycles, reach) {
                continue;
            }
            if !take(&mut self.tree(root).recheck) {
                self.rest(root, &heads);
                return Vec::new();
            }
            self.stir(root, true);
        }
    }

    /// Makes the tree's watchers read their gates, and forgets those that have none left.
    fn stir(&mut self, root: NodeId, only_keen: bool) {
        let tree = self.activity.entry(root).or_default();
        let watchers = if only_keen { &mut tree.keen_watchers } else { &mut tree.watchers };
        watchers.retain(|queue| {
            let Some(line) = self.lines.get_mut(queue).filter(|line| line.backlog.has_gates()) else {
                return false;
            };
            line.stirred = true;
            tree.contenders.insert(*queue);
            true
        });
    }

    fn current_heads(&mut self, root: NodeId, reach: &mut Reach) -> Vec<WorkloadId> {
        let mut contenders = take(&mut self.tree(root).contenders);
        let (clock, mut heads) = (self.tree(root).clock, Vec::new());
        contenders.retain(|&queue| {
            self.review_claim(queue);
            self.head(queue, clock, reach).map(|head| heads.push(head)).is_some()
        });
        self.tree(root).contenders = contenders;
        heads
    }

    /// A parked class whose gate is open leaves its place only when its turn has come, so a release
    /// costs the same however many classes it could have served.
    fn head(&mut self, queue: NodeId, clock: Clock, reach: &mut Reach) -> Option<WorkloadId> {
        let line = self.lines.get_mut(&queue)?;
        let policy = line.policy.as_ref().filter(|policy| policy.active)?;
        if let Some(claimant) = line.claimant_in_front() {
            return Some(claimant);
        }
        let class = if self.facts.timing.terms.get(&queue).is_some_and(|terms| terms.backfills()) {
            self.next_to_fill(queue, clock, reach)?
        } else {
            let mut open = Vec::new();
            if line.stirred {
                let view = self.facts.view(queue, policy);
                let mut gauge = Gauge { view, forest: &self.forest, reach, clock, bounds: None };
                open = line.backlog.first_open(|watch, rank| gauge.level(watch, rank));
                line.stirred = !open.is_empty();
            }
            self.facts.first_of(&line.backlog, line.backlog.first_active().chain(open))?
        };
        let line = self.lines.get_mut(&queue)?;
        line.backlog.unpark(class);
        let head = line.backlog.class(class).first.id;
        line.claim.take_if(|claim| claim.workload != head);
        Some(head)
    }

    fn position(&self, heads: &[WorkloadId]) -> Position {
        let state = |&id: &WorkloadId| {
            let line = &self.lines[&self.tickets[&id].queue];
            let cursor = line.scans.get(&id).map(|scan| scan.cursor.clone()).unwrap_or_default();
            (id, cursor, line.claim.as_ref().map(|claim| claim.owed))
        };
        heads.iter().map(state).collect()
    }

    pub(super) fn demand(&mut self, queue: NodeId, class: ClassId) -> Arc<Demand> {
        let Line { backlog, layout, .. } = self.lines.entry(queue).or_default();
        let (class, Facts { names, settings, .. }) = (backlog.class_mut(class), &self.facts);
        let read = || Arc::new(Demand::new(&class.likeness.pod_sets, layout, names, settings));
        class.demand.get_or_insert_with(read).clone()
    }

    pub(super) fn nominate(&mut self, id: WorkloadId, root: NodeId, reach: &mut Reach) -> Nominee {
        let ticket = &self.tickets[&id];
        let (queue, class, rank) = (ticket.queue, ticket.class, ticket.rank(id));
        let began = self.tree(root).clock.changes;
        let line = self.line(queue);
        let scan = line.scans.remove(&id).unwrap_or(Scan { began, ..Scan::default() });
        let precedence = line.claim.as_ref().filter(|claim| claim.owed).map(|claim| claim.since);
        let likeness = &line.backlog.class(class).likeness;
        let is_gated = likeness.obstacle == Some(Obstacle::PreemptionGated);
        let mut barred = (likeness.obstacle.clone().filter(|_| !is_gated).map(Refusal::Obstacle))
            .or(likeness.pod_sets.is_empty().then_some(Refusal::NoPodSets))
            .or_else(|| {
                let (timed, demand) = (self.timed_class(queue, class)?, self.demand(queue, class));
                self.withheld(queue, timed, &demand)
            });
        let (mut verdict, fallback, follows_plan) = match barred {
            Some(_) => Default::default(),
            None => self.timely_verdict(id, queue, class, &scan.cursor, reach),
        };
        if is_gated && !verdict.victims.is_empty() {
            (verdict, barred) = (Verdict::default(), Some(Refusal::Obstacle(Obstacle::PreemptionGated)));
        }
        Nominee { id, rank, queue, root, verdict, fallback, follows_plan, barred, precedence, scan }
    }

    pub(super) fn judge<'a>(
        &'a mut self,
        id: WorkloadId,
        queue: NodeId,
        demand: &'a Demand,
        reach: &'a mut Reach,
    ) -> Option<Judge<'a>> {
        self.effort += if demand.is_placed() { effort::PLACEMENT } else { effort::VERDICT };
        let (line, identity) = (&self.lines[&queue], &self.tickets[&id].identity);
        Some(Judge {
            view: self.facts.view(queue, line.policy.as_ref()?),
            forest: &mut self.forest,
            fleet: &mut self.fleet,
            reach,
            identity,
            spared: line.displaced_by.get(&identity.uid),
            predecessor: demand.pod_sets.iter().find_map(|pod_set| Some(&pod_set.inheritance.as_ref()?.from)),
            only_fits: false,
            pinned: None,
            bounds: None,
        })
    }

    pub(super) fn verdict(
        &mut self,
        id: WorkloadId,
        (queue, class): (NodeId, ClassId),
        cursor: &Cursor,
        reach: &mut Reach,
        bounds: Option<&Bounds>,
    ) -> Ruling {
        let demand = self.demand(queue, class);
        let Some(mut judge) = self.judge(id, queue, &demand, reach) else { return Default::default() };
        judge.bounds = bounds;
        let mut verdict = judge.verdict(&demand, cursor);
        if !verdict.is_viable() && !cursor.is_at_start() {
            // A resumed scan has not seen the earlier flavors, and a refusal should speak of all.
            let whole = judge.assign(&demand, demand.full_counts.clone(), &Cursor::default());
            if !whole.refusals.is_empty() {
                verdict.assignment.refusals = whole.refusals;
            }
        }
        let fits_whole =
            verdict.assignment.mode == Mode::Fit && verdict.assignment.counts == demand.full_counts;
        match self.standing_plan(queue, id, &verdict) {
            Some(plan) if !fits_whole => (plan, None, true),
            plan => (verdict, plan.map(Box::new), false),
        }
    }
}

impl Line {
    /// A preemptor stays the head, except where a strict order by priority says otherwise.
    pub(super) fn claimant_in_front(&self) -> Option<WorkloadId> {
        let policy = self.policy.as_ref()?;
        self.claim
            .as_ref()
            .filter(|_| !policy.strict_fifo || policy.orders_by_usage)
            .map(|claim| claim.workload)
    }
}

impl Facts {
    pub(super) fn first_of(
        &self,
        backlog: &Backlog,
        classes: impl Iterator<Item = ClassId>,
    ) -> Option<ClassId> {
        classes.min_by_key(|&id| self.place(&backlog.class(id).likeness.lane, &backlog.class(id).first))
    }

    /// The order within a queue. Usage is never negative, so its bits sort as it does.
    pub(super) fn place<'a>(&self, lane: &str, rank: &'a Rank) -> (u64, &'a Rank) {
        (self.usage_of(lane).to_bits(), rank)
    }
}
