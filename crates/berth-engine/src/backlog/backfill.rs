//! The index of a sub-queue that backfills. One order finds the first Workload, and another fills in behind it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use super::{Backlog, Class, ClassId, Rank};
use crate::wake::{Signal, WakeCondition};
use crate::wake_index::WakeIndex;
use crate::{Amount, Name, Obstacle};

/// Within a priority the shortest limit goes first, which on real traces shortens waits the most.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FillOrder {
    priority: Reverse<i32>,
    /// The time limit in seconds, or [`NO_LIMIT`].
    run: u64,
    rank: Rank,
}

const NO_LIMIT: u64 = 1 << 32;

impl FillOrder {
    pub(crate) fn new(rank: &Rank, run: Option<u32>) -> Self {
        Self { priority: rank.priority, run: run.map_or(NO_LIMIT, u64::from), rank: rank.clone() }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct BackfillIndex {
    /// The classes that wait only for free quota, so that a start can be booked for them.
    bookable: BTreeMap<Rank, ClassId>,
    active: BTreeMap<FillOrder, ClassId>,
    parked: BTreeMap<Signal, WakeIndex<FillOrder, ClassId>>,
    /// The shortest time limit that any class has had.
    shortest: Option<u32>,
}

impl Class {
    pub(crate) fn backfills(&self) -> bool {
        self.key.time_key.as_ref().is_some_and(|time_key| time_key.backfills)
    }

    pub(crate) fn fill_order(&self) -> FillOrder {
        FillOrder::new(&self.first, self.key.time_key.as_ref().and_then(|time_key| time_key.run))
    }

    /// A class that waits for an allowance stays in the ordinary index, so that it wakes in queue order.
    pub(super) fn is_in_backfill_index(&self) -> bool {
        self.backfills()
            && !self
                .wake_conditions()
                .iter()
                .any(|condition| matches!(condition.signal, Signal::Allowance(_)))
    }

    pub(crate) fn wake_conditions(&self) -> &[WakeCondition] {
        self.parked.as_ref().map_or(&[], |parked| &parked.conditions)
    }
}

impl BackfillIndex {
    pub(super) fn has_wake_conditions(&self) -> bool {
        !self.parked.is_empty()
    }

    pub(super) fn add_to_index(&mut self, id: ClassId, class: &Class) {
        let is_blocked = class.key.obstacle.as_ref().is_some_and(|it| *it != Obstacle::PreemptionGated)
            || class.key.pod_sets.is_empty();
        self.shortest =
            self.shortest.into_iter().chain(class.key.time_key.as_ref().and_then(|it| it.run)).min();
        if class.parked.is_none() {
            self.active.insert(class.fill_order(), id);
        }
        if !is_blocked && (class.parked.is_none() || !class.wake_conditions().is_empty()) {
            self.bookable.insert(class.first.clone(), id);
        }
        for condition in class.wake_conditions() {
            self.parked.entry(condition.signal).or_default().insert(class.fill_order(), condition.need, id);
        }
    }

    pub(super) fn remove_from_index(&mut self, class: &Class) {
        let order = class.fill_order();
        self.bookable.remove(&class.first);
        self.active.remove(&order);
        for condition in class.wake_conditions() {
            let index = self.parked.entry(condition.signal).or_default();
            index.remove(&order);
            if index.is_empty() {
                self.parked.remove(&condition.signal);
            }
        }
    }
}

impl Backlog {
    fn backfill_indexes(&self) -> impl Iterator<Item = (&Name, &BackfillIndex)> {
        self.sub_queues.iter().filter_map(|(name, sub_queue)| Some((name, sub_queue.backfill.as_deref()?)))
    }

    /// Returns the first bookable class of each sub-queue that comes after the sub-queue's entry in `passed`.
    pub(crate) fn first_bookable<'a>(
        &'a self,
        passed: &'a BTreeMap<Name, Rank>,
    ) -> impl Iterator<Item = ClassId> {
        self.backfill_indexes().filter_map(|(sub_queue, backfill)| {
            let from = passed.get(sub_queue).map_or(Unbounded, Excluded);
            backfill.bookable.range((from, Unbounded)).next().map(|(_, id)| *id)
        })
    }

    pub(crate) fn first_active_fillers(&self) -> impl Iterator<Item = ClassId> {
        self.backfill_indexes().filter_map(|(_, backfill)| backfill.active.values().next().copied())
    }

    /// Returns the first parked class whose wake condition is met, for each sub-queue and signal.
    ///
    /// `level` gets a time limit and a need. It must not grow with the limit, and may return any bound below the need.
    pub(crate) fn first_woken_fillers(
        &self,
        mut level: impl FnMut(Signal, Option<u32>, Amount) -> Amount,
    ) -> Vec<ClassId> {
        let indexes = self
            .backfill_indexes()
            .flat_map(|(_, backfill)| backfill.parked.iter().map(|it| (it, backfill.shortest)));
        let met = indexes.filter_map(|((&signal, index), shortest)| {
            let mut highest = level(signal, Some(0), Amount::MAX);
            let mut condition = index.first_met(None, highest)?;
            loop {
                let own = level(signal, condition.key.run.try_into().ok(), condition.need).min(highest);
                if condition.need <= own {
                    return Some(condition.value);
                }
                highest = highest.min(level(signal, shortest, condition.need));
                // The next priority starts with short time limits again.
                let priority = condition.key.priority;
                condition = match index.first_met(Some(&condition.key), own) {
                    next if own >= highest => next?,
                    Some(next) if next.key.priority == priority => next,
                    _ => index.first_met(
                        Some(&FillOrder { priority, run: u64::MAX, rank: Rank::FIRST }),
                        highest,
                    )?,
                };
            }
        });
        met.collect()
    }

    /// Moves a member to another position in the order.
    pub(crate) fn rerank(&mut self, id: ClassId, before: Rank, after: Rank) {
        self.members.remove(&(id, before));
        self.members.insert((id, after));
        if let Some((_, first)) = self.members.range((id, Rank::FIRST)..).next().cloned() {
            self.reindex(id, |class| class.first = first);
        }
    }
}
