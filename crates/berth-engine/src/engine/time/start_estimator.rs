//! Estimates when waiting Workloads would start, by running a copy of the engine forward in time.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::{Engine, QueueState};
use crate::forest::QuotaNodeId;
use crate::{Decision, Scope, Seconds, WorkloadId};

/// How many of a queue's first Workloads get an estimate, and how many from all other queues compete with them.
const DEPTH: usize = 500;
/// The estimation stops after this long without a start or an end. It exceeds any budget's period.
const MAX_IDLE_SECONDS: i64 = 32 * 86_400;

/// The estimation also stops after this much [`effort`](Engine::effort), which takes about half a second.
const MAX_EFFORT: u64 = 10_000_000;

/// How long a Workload is expected to run, and to stop.
#[derive(Clone, Copy, Debug, Default)]
pub struct ExpectedRun {
    /// The seconds until it releases its quota, or `None` for never. They count from now for a holder, and otherwise
    /// from its start.
    pub remaining: Option<i64>,
    /// The seconds that it takes to stop when it is preempted.
    pub stopping: i64,
}

/// A copy of the state that one queue's starts depend on. It can run on another thread.
#[derive(Clone)]
pub struct StartEstimator {
    engine: Engine,
    queue: QuotaNodeId,
    awaited: BTreeSet<WorkloadId>,
    holders: Vec<WorkloadId>,
}

impl StartEstimator {
    /// Returns the Workloads whose [`ExpectedRun`] is needed.
    pub fn workloads(&self) -> impl Iterator<Item = WorkloadId> {
        self.holders.iter().chain(self.engine.entries.keys()).copied()
    }

    /// Returns when each awaited Workload starts if nothing else arrives. With `in_order`, none overtakes another.
    ///
    /// A Workload is left out if it never starts, or if finding its start would take too long.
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
        let end = |id: WorkloadId| {
            let ExpectedRun { remaining, stopping } = expected_run(id.whole());
            Some((now.plus(if id.is_surplus() { stopping } else { remaining?.max(0) }), id))
        };
        let mut ends: BTreeSet<_> = holders.into_iter().filter_map(end).collect();
        let (mut now, mut last_change, mut starts) = (now, now, BTreeMap::new());
        let last_effort = engine.effort() + MAX_EFFORT;
        while !awaited.is_empty()
            && now <= last_change.plus(MAX_IDLE_SECONDS)
            && engine.effort() < last_effort
        {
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
                        Decision::Shrink { victim, .. } => {
                            _ = ends.insert((now.plus(expected_run(victim).stopping), victim.surplus()))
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
    /// Returns true if later Workloads cannot delay the queue's earlier ones indefinitely.
    pub fn keeps_order(&self, queue: &str) -> bool {
        let is_strict = self
            .queue_state_named(queue)
            .and_then(|queue_state| queue_state.policy.as_ref())
            .is_some_and(|it| it.strict_fifo);
        is_strict || self.rules_of(queue).backfill == Some(true)
    }

    /// Returns an estimator for the queue's first Workloads that are `wanted`, or `None` if there are none.
    pub fn start_estimator(
        &self,
        queue: &str,
        wanted: impl Fn(WorkloadId) -> bool,
    ) -> Option<StartEstimator> {
        let own = self.forest.queue(queue).filter(|id| self.queue_states.contains_key(id))?;
        let first = self.first_startable(own, DEPTH);
        let awaited = Some(first.iter().copied().filter(|id| wanted(*id)).collect::<BTreeSet<_>>());
        let awaited = awaited.filter(|awaited| !awaited.is_empty())?;
        let (mut engine, root) = (self.without_backlog(own), self.forest.root(own));
        let competes = |queue: &QuotaNodeId| {
            self.forest.root(*queue) == root || (self.has_topology(own) && self.has_topology(*queue))
        };
        let other_queues: BTreeSet<_> =
            self.queue_states.keys().copied().filter(|it| *it != own && competes(it)).collect();
        let of_other_queues = other_queues
            .iter()
            .flat_map(|other| self.first_startable(*other, DEPTH.div_ceil(other_queues.len())));
        for id in first.into_iter().chain(of_other_queues) {
            engine.set_waiting(id, self.waiting_as(id)?);
        }
        let holders = self
            .inputs
            .holders
            .all()
            .filter(|(_, it)| !it.is_promised() && (it.queue == own || other_queues.contains(&it.queue)));
        Some(StartEstimator { engine, queue: own, awaited, holders: holders.map(|(id, _)| id).collect() })
    }

    fn make_strict(&mut self, queue: QuotaNodeId) {
        self.queue_state(queue).policy.iter_mut().for_each(|policy| policy.strict_fifo = true);
        if self.has_time_rules() {
            let scope = Scope::Queue(self.forest[queue].name.clone());
            self.inputs.timing.rules.entry(scope).or_default().backfill = Some(false);
        }
    }

    fn without_backlog(&self, own: QuotaNodeId) -> Self {
        let bare = |queue_state: &QueueState| QueueState {
            policy: queue_state.policy.clone(),
            layout: queue_state.layout.clone(),
            ..QueueState::default()
        };
        let mut copy = Self {
            inputs: self.inputs.clone(),
            forest: self.forest.clone(),
            queue_states: self
                .queue_states
                .iter()
                .map(|(id, queue_state)| (*id, bare(queue_state)))
                .collect(),
            reconfigured: self.queue_states.keys().copied().collect(),
            sequence: self.sequence,
            promises: self.promises.clone(),
            ..Self::default()
        };
        if !self.promises.is_empty()
            || self
                .forest
                .queues_below(self.forest.root(own))
                .into_iter()
                .any(|queue| self.has_topology(queue))
        {
            copy.nodes = self.nodes.clone();
        }
        copy.revoke_all(|_, _| true);
        copy.inputs.settings.block_admission = false;
        copy.inputs.timing.outdated = true;
        copy
    }

    /// Returns the first `count` Workloads, unsorted. One that can never start is left out, unless it blocks the
    /// others.
    fn first_startable(&self, queue: QuotaNodeId, count: usize) -> Vec<WorkloadId> {
        let backlog = &self.queue_states[&queue].backlog;
        let class = |id| backlog.class(self.entries[&id].class);
        let can_start = |id| {
            class(id).parked.is_none()
                || self.promises.contains(id)
                || !class(id).wake_conditions().is_empty()
        };
        let mut members: Vec<_> = backlog.members().filter(|(_, rank)| can_start(rank.id)).collect();
        if members.len() > count {
            members.select_nth_unstable_by_key(count, |(sub_queue, rank)| self.inputs.place(sub_queue, rank));
        }
        members.into_iter().take(count).map(|(_, rank)| rank.id).collect()
    }

    fn begin_run(&mut self, id: WorkloadId) {
        let (timing, holders) = (&mut self.inputs.timing, &mut self.inputs.holders);
        if let Some(mut holder) = holders.remove(id) {
            timing.leave(id, &holder);
            holder.run_times.iter_mut().for_each(|run_times| run_times.started_at = Some(timing.now));
            timing.enter(id, &holder);
            holders.insert(id, holder);
        }
    }

    fn end_run(&mut self, id: WorkloadId) {
        let timing = &mut self.inputs.timing;
        if let Some(holder) = self.inputs.holders.get(id) {
            timing.allowances.record_ended_run(holder, timing.queue_rules.get(&holder.queue));
        }
        self.remove(id);
    }
}
