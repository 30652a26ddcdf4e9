//! The lane of a queue that backfills. It has two orders: one to find the first Workload, one to fill behind it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use super::{Backlog, Class, ClassId, Rank};
use crate::gate_index::GateIndex;
use crate::gates::{Gate, Watch};
use crate::{Amount, Name, Obstacle};

/// Within a priority the shortest limit goes first, which on real traces shortens waits the most.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FillOrder {
    priority: Reverse<i32>,
    /// [`NO_LIMIT`] for none.
    run: u64,
    rank: Rank,
}

const NO_LIMIT: u64 = 1 << 32;

#[derive(Clone, Debug, Default)]
pub(super) struct Fill {
    /// The classes that lack nothing but room.
    hopeful: BTreeMap<Rank, ClassId>,
    active: BTreeMap<FillOrder, ClassId>,
    parked: BTreeMap<Watch, GateIndex<FillOrder, ClassId>>,
    /// No class has had a shorter run.
    shortest: Option<u32>,
}

impl Class {
    pub(crate) fn backfills(&self) -> bool {
        self.likeness.timed.as_ref().is_some_and(|timed| timed.backfills)
    }

    pub(crate) fn fill_order(&self) -> FillOrder {
        let run = self.likeness.timed.as_ref().and_then(|timed| timed.run).map_or(NO_LIMIT, u64::from);
        FillOrder { priority: self.first.priority, run, rank: self.first.clone() }
    }

    /// A class that waits for a cap or budget is filed as in any queue, so that it comes back in its turn.
    pub(super) fn is_filed_to_fill(&self) -> bool {
        self.backfills() && !self.gates().iter().any(|gate| matches!(gate.watch, Watch::Ration(_)))
    }

    pub(crate) fn gates(&self) -> &[Gate] {
        self.parked.as_ref().map_or(&[], |parked| &parked.gates)
    }
}

impl Fill {
    pub(super) fn has_gates(&self) -> bool {
        !self.parked.is_empty()
    }

    pub(super) fn file(&mut self, id: ClassId, class: &Class) {
        let is_barred = class.likeness.obstacle.as_ref().is_some_and(|it| *it != Obstacle::PreemptionGated)
            || class.likeness.pod_sets.is_empty();
        self.shortest =
            self.shortest.into_iter().chain(class.likeness.timed.as_ref().and_then(|it| it.run)).min();
        if class.parked.is_none() {
            self.active.insert(class.fill_order(), id);
        }
        if !is_barred && (class.parked.is_none() || !class.gates().is_empty()) {
            self.hopeful.insert(class.first.clone(), id);
        }
        for gate in class.gates() {
            self.parked.entry(gate.watch).or_default().insert(class.fill_order(), gate.need, id);
        }
    }

    pub(super) fn unfile(&mut self, class: &Class) {
        let order = class.fill_order();
        self.hopeful.remove(&class.first);
        self.active.remove(&order);
        for gate in class.gates() {
            let index = self.parked.entry(gate.watch).or_default();
            index.remove(&order);
            if index.is_empty() {
                self.parked.remove(&gate.watch);
            }
        }
    }
}

impl Backlog {
    fn fills(&self) -> impl Iterator<Item = (&Name, &Fill)> {
        self.lanes.iter().filter_map(|(name, lane)| Some((name, lane.fill.as_deref()?)))
    }

    /// Of each lane, the first class that lacks nothing but room, after the lane's entry in `passed`.
    pub(crate) fn first_hopeful<'a>(
        &'a self,
        passed: &'a BTreeMap<Name, Rank>,
    ) -> impl Iterator<Item = ClassId> {
        self.fills().filter_map(|(lane, fill)| {
            let from = passed.get(lane).map_or(Unbounded, Excluded);
            fill.hopeful.range((from, Unbounded)).next().map(|(_, id)| *id)
        })
    }

    pub(crate) fn first_active_fillers(&self) -> impl Iterator<Item = ClassId> {
        self.fills().filter_map(|(_, fill)| fill.active.values().next().copied())
    }

    /// For each lane and watch, the first parked class whose gate is open.
    ///
    /// `level` is given a run and a need. It must not grow with the run, and may stop at any bound below the need.
    pub(crate) fn first_open_fillers(
        &self,
        mut level: impl FnMut(Watch, Option<u32>, Amount) -> Amount,
    ) -> Vec<ClassId> {
        let indexes = self.fills().flat_map(|(_, fill)| fill.parked.iter().map(|it| (it, fill.shortest)));
        let open = indexes.filter_map(|((&watch, index), shortest)| {
            let mut highest = level(watch, Some(0), Amount::MAX);
            let mut gate = index.first_met(None, highest)?;
            loop {
                let own = level(watch, gate.key.run.try_into().ok(), gate.need).min(highest);
                if gate.need <= own {
                    return Some(gate.value);
                }
                highest = highest.min(level(watch, shortest, gate.need));
                // The next priority begins with short runs again.
                let priority = gate.key.priority;
                gate = match index.first_met(Some(&gate.key), own) {
                    next if own >= highest => next?,
                    Some(next) if next.key.priority == priority => next,
                    _ => index.first_met(
                        Some(&FillOrder { priority, run: u64::MAX, rank: Rank::FIRST }),
                        highest,
                    )?,
                };
            }
        });
        open.collect()
    }

    /// Gives a member another place in the order.
    pub(crate) fn rerank(&mut self, id: ClassId, before: Rank, after: Rank) {
        self.members.remove(&(id, before));
        self.members.insert((id, after));
        if let Some((_, first)) = self.members.range((id, Rank::FIRST)..).next().cloned() {
            self.refile(id, |class| class.first = first);
        }
    }
}
