//! When waiting Workloads would start, found by playing a copy of the engine forward.

use std::collections::{BTreeMap, BTreeSet};

use super::{Engine, Line};
use crate::forest::NodeId;
use crate::{Decision, Scope, Seconds, WorkloadId};

/// How many of a queue's first Workloads get an answer, and how many of all other queues compete with them.
const DEPTH: usize = 500;
/// A rehearsal ends after so long without a start or an end. It is more than any budget's period.
const PATIENCE: i64 = 32 * 86_400;

/// It also ends after this much [`effort`](super::effort), which takes about half a second.
const MOST_EFFORT: u64 = 10_000_000;

/// How a Workload is taken to go.
#[derive(Clone, Copy, Debug, Default)]
pub struct ExpectedRun {
    /// The seconds until its quota is back: from now for a holder, and else from its start. `None` for never.
    pub remaining: Option<i64>,
    /// The seconds that it takes to leave when it is preempted.
    pub stopping: i64,
}

/// A copy of what one queue's starts depend on. It can be played on another thread.
#[derive(Clone)]
pub struct StartEstimator {
    engine: Engine,
    queue: NodeId,
    awaited: BTreeSet<WorkloadId>,
    holders: Vec<WorkloadId>,
}

impl StartEstimator {
    /// Those whose [`ExpectedRun`] is needed.
    pub fn workloads(&self) -> impl Iterator<Item = WorkloadId> {
        self.holders.iter().chain(self.engine.tickets.keys()).copied()
    }

    /// When the awaited Workloads start if nothing arrives. With `in_order`, none passes another.
    ///
    /// One that is missing never starts, or it would take too long to find out when.
    pub fn estimate_starts(
        self,
        now: Seconds,
        in_order: bool,
        expected_run: impl Fn(WorkloadId) -> ExpectedRun,
    ) -> BTreeMap<WorkloadId, Seconds> {
        let Self { mut engine, queue, mut awaited, holders } = self;
        if in_order {
            engine.make_strict(queue);
        }
        let end = |id| Some((now.plus(expected_run(id).remaining?.max(0)), id));
        let mut ends: BTreeSet<_> = holders.into_iter().filter_map(end).collect();
        let (mut now, mut last_change, mut starts) = (now, now, BTreeMap::new());
        let last_effort = engine.effort() + MOST_EFFORT;
        while !awaited.is_empty() && now <= last_change.plus(PATIENCE) && engine.effort() < last_effort {
            if engine.cycle(now) {
                while let Some(decision) = engine.poll_decision() {
                    match decision {
                        Decision::Reserve { workload, .. } => {
                            starts.extend(awaited.take(&workload).map(|id| (id, now)));
                            ends.extend(
                                expected_run(workload).remaining.map(|it| (now.plus(it.max(1)), workload)),
                            );
                            engine.begin_run(workload);
                        }
                        Decision::Preempt { victim, .. } => {
                            _ = ends.insert((now.plus(expected_run(victim).stopping), victim))
                        }
                        Decision::Refuse { .. } => {}
                    }
                }
                continue;
            }
            let Some(next) = ends.first().map(|it| it.0).into_iter().chain(engine.next_deadline()).min()
            else {
                break;
            };
            now = next.max(now);
            engine.pass_time(now);
            while let Some(&(_, id)) = ends.first().filter(|end| end.0 <= now) {
                ends.pop_first();
                engine.end_run(id);
                last_change = now;
            }
        }
        starts
    }
}

impl Engine {
    /// Whether the queue's Workloads are safe from being held up for ever by those behind them.
    pub fn keeps_order(&self, queue: &str) -> bool {
        let is_strict =
            self.line_named(queue).and_then(|line| line.policy.as_ref()).is_some_and(|it| it.strict_fifo);
        is_strict || self.rules_of(queue).backfill == Some(true)
    }

    /// For those of the queue's first Workloads that are `wanted`. `None` if there are none.
    pub fn start_estimator(
        &self,
        queue: &str,
        wanted: impl Fn(WorkloadId) -> bool,
    ) -> Option<StartEstimator> {
        let own = self.forest.queue(queue).filter(|id| self.lines.contains_key(id))?;
        let first = self.first_with_hope(own, DEPTH);
        let awaited = Some(first.iter().copied().filter(|id| wanted(*id)).collect::<BTreeSet<_>>());
        let awaited = awaited.filter(|awaited| !awaited.is_empty())?;
        let (mut engine, root) = (self.without_backlog(own), self.forest.root(own));
        let is_near = |queue: &NodeId| {
            self.forest.root(*queue) == root || (self.has_topology(own) && self.has_topology(*queue))
        };
        let other_queues: BTreeSet<_> =
            self.lines.keys().copied().filter(|it| *it != own && is_near(it)).collect();
        let of_other_queues = other_queues
            .iter()
            .flat_map(|other| self.first_with_hope(*other, DEPTH.div_ceil(other_queues.len())));
        for id in first.into_iter().chain(of_other_queues) {
            engine.set_waiting(id, self.waiting_as(id)?);
        }
        let holders =
            self.facts.holders.all().filter(|(_, it)| it.queue == own || other_queues.contains(&it.queue));
        Some(StartEstimator { engine, queue: own, awaited, holders: holders.map(|(id, _)| id).collect() })
    }

    fn make_strict(&mut self, queue: NodeId) {
        self.line(queue).policy.iter_mut().for_each(|policy| policy.strict_fifo = true);
        if self.has_time_rules() {
            let scope = Scope::Queue(self.forest[queue].name.clone());
            self.facts.timing.rules.entry(scope).or_default().backfill = Some(false);
        }
    }

    fn without_backlog(&self, own: NodeId) -> Self {
        let bare = |line: &Line| Line {
            policy: line.policy.clone(),
            layout: line.layout.clone(),
            ..Line::default()
        };
        let mut copy = Self {
            facts: self.facts.clone(),
            forest: self.forest.clone(),
            lines: self.lines.iter().map(|(id, line)| (*id, bare(line))).collect(),
            reconfigured: self.lines.keys().copied().collect(),
            sequence: self.sequence,
            ..Self::default()
        };
        if self.forest.queues_below(self.forest.root(own)).into_iter().any(|queue| self.has_topology(queue)) {
            copy.fleet = self.fleet.clone();
        }
        copy.facts.settings.block_admission = false;
        copy.facts.timing.outdated = true;
        copy
    }

    /// In no order. One that can never start is left out, unless it holds up the others.
    fn first_with_hope(&self, queue: NodeId, count: usize) -> Vec<WorkloadId> {
        let backlog = &self.lines[&queue].backlog;
        let class = |id| backlog.class(self.tickets[&id].class);
        let has_hope = |id| class(id).parked.is_none() || !class(id).gates().is_empty();
        let mut members: Vec<_> = backlog.members().filter(|(_, rank)| has_hope(rank.id)).collect();
        if members.len() > count {
            members.select_nth_unstable_by_key(count, |(lane, rank)| self.facts.place(lane, rank));
        }
        members.into_iter().take(count).map(|(_, rank)| rank.id).collect()
    }

    fn begin_run(&mut self, id: WorkloadId) {
        let (timing, holders) = (&mut self.facts.timing, &mut self.facts.holders);
        if let Some(mut holder) = holders.remove(id) {
            timing.leave(id, &holder);
            holder.run_times.iter_mut().for_each(|run_times| run_times.started_at = Some(timing.now));
            timing.enter(id, &holder);
            holders.insert(id, holder);
        }
    }

    fn end_run(&mut self, id: WorkloadId) {
        let timing = &mut self.facts.timing;
        if let Some(holder) = self.facts.holders.get(id) {
            timing.rations.close(holder, timing.terms.get(&holder.queue));
        }
        self.remove(id);
    }
}
