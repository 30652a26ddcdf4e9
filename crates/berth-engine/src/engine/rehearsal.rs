//! When waiting Workloads would start, found by playing a copy of the engine forward.

use std::collections::{BTreeMap, BTreeSet};

use super::{Engine, Line};
use crate::forest::NodeId;
use crate::{Decision, Scope, Seconds, Waiting, WorkloadId};

/// How many of a queue's first Workloads get an answer, and how many of all other queues compete with them.
const DEPTH: usize = 500;
/// A rehearsal ends after so long without a start or an end. It is more than any budget's period.
const PATIENCE: i64 = 32 * 86_400;

/// How a Workload is taken to go.
#[derive(Clone, Copy, Debug, Default)]
pub struct Course {
    /// The seconds until its quota is back: from now for a holder, and else from its start. `None` for never.
    pub remaining: Option<i64>,
    /// The seconds that it takes to leave when it is preempted.
    pub stopping: i64,
}

impl Engine {
    /// Whether the queue's Workloads are safe from being held up for ever by those behind them.
    pub fn keeps_order(&self, queue: &str) -> bool {
        let is_strict =
            self.line_named(queue).and_then(|line| line.policy.as_ref()).is_some_and(|it| it.strict_fifo);
        is_strict || self.rules_of(queue).backfill == Some(true)
    }

    /// When the queue's first Workloads start if nothing arrives. With `in_order`, none passes another.
    pub fn rehearse(
        &self,
        queue: &str,
        now: Seconds,
        in_order: bool,
        course: impl Fn(WorkloadId) -> Course,
    ) -> BTreeMap<WorkloadId, Seconds> {
        let mut starts = BTreeMap::new();
        let Some(own) = self.forest.queue(queue).filter(|id| self.lines.contains_key(id)) else {
            return starts;
        };
        let (mut copy, root) = (self.without_backlog(own), self.forest.root(own));
        let is_near = |queue: NodeId| {
            self.forest.root(queue) == root || (self.has_topology(own) && self.has_topology(queue))
        };
        let rivals: BTreeSet<_> =
            self.lines.keys().copied().filter(|it| *it != own && is_near(*it)).collect();
        let mut awaited = self.lend_backlog(own, DEPTH, &mut copy);
        rivals
            .iter()
            .for_each(|rival| _ = self.lend_backlog(*rival, DEPTH.div_ceil(rivals.len()), &mut copy));
        if in_order {
            copy.line(own).policy.iter_mut().for_each(|policy| policy.strict_fifo = true);
            if copy.keeps_time() {
                copy.facts.timing.rules.entry(Scope::Queue(queue.into())).or_default().backfill = Some(false);
            }
        }
        let holders = self.facts.holders.all().filter(|(_, holder)| is_near(holder.queue));
        let mut ends: BTreeSet<_> =
            holders.filter_map(|(id, _)| Some((now.plus(course(id).remaining?.max(0)), id))).collect();
        let (mut now, mut last_change) = (now, now);
        while !awaited.is_empty() && now <= last_change.plus(PATIENCE) {
            while copy.cycle(now) {
                while let Some(decision) = copy.poll_decision() {
                    match decision {
                        Decision::Reserve { workload, .. } => {
                            starts.extend(awaited.take(&workload).map(|id| (id, now)));
                            ends.extend(course(workload).remaining.map(|it| (now.plus(it.max(1)), workload)));
                            copy.begin_run(workload);
                        }
                        Decision::Preempt { victim, .. } => {
                            _ = ends.insert((now.plus(course(victim).stopping), victim))
                        }
                        _ => {}
                    }
                }
            }
            let Some(next) = ends.first().map(|it| it.0).into_iter().chain(copy.next_deadline()).min() else {
                break;
            };
            now = next.max(now);
            copy.pass_time(now);
            while let Some(&(_, id)) = ends.first().filter(|end| end.0 <= now) {
                ends.pop_first();
                copy.end_run(id);
                last_change = now;
            }
        }
        starts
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

    /// Returns who they are. One that can never start is left out, unless it holds up the others.
    fn lend_backlog(&self, queue: NodeId, count: usize, to: &mut Self) -> BTreeSet<WorkloadId> {
        let backlog = &self.lines[&queue].backlog;
        let class = |id| backlog.class(self.tickets[&id].class);
        let has_hope = |id| class(id).parked.is_none() || !class(id).gates().is_empty();
        let mut members: Vec<_> = backlog.members().filter(|(_, rank)| has_hope(rank.id)).collect();
        if members.len() > count {
            members.select_nth_unstable_by_key(count, |(lane, rank)| self.facts.place(lane, rank));
        }
        let lend = |id| {
            let (likeness, identity) = (&class(id).likeness, self.tickets[&id].identity.clone());
            let (pod_sets, obstacle) = (likeness.pod_sets.clone(), likeness.obstacle.clone());
            to.set_waiting(
                id,
                Waiting { identity, queue: self.forest[queue].name.clone(), pod_sets, obstacle },
            );
            id
        };
        members.into_iter().take(count).map(|(_, rank)| rank.id).map(lend).collect()
    }

    fn begin_run(&mut self, id: WorkloadId) {
        let (timing, holders) = (&mut self.facts.timing, &mut self.facts.holders);
        if let Some(mut holder) = holders.remove(id) {
            timing.leave(id, &holder);
            holder.tenure.iter_mut().for_each(|tenure| tenure.started_at = Some(timing.now));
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
