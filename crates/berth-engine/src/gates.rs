//! What a refusal depends on. A parked class is not judged again until one of its gates opens.

use crate::Amount;
use crate::backlog::Rank;
use crate::demand::{Ask, Demand, GroupAsk};
use crate::forest::Forest;
use crate::judge::View;
use crate::names::{Amounts, FlavorId, Pair};
use crate::reach::{Reach, entitlement};
use crate::timing::{Bounds, Ration};

/// A level that rises and falls with events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Watch {
    /// The most of a pair that the class could get, by preempting if need be.
    Reach(Pair),
    /// The most that a request above the queue's nominal quota could get.
    AboveNominal(Pair),
    /// The most that is free and not booked, for a Workload behind the first of a queue that backfills.
    Spare(Pair),
    /// What is left of a cap or a budget.
    Ration(Ration),
    /// How often the tree's holders have changed.
    Changes,
    /// How often anything in the tree has.
    Events,
}

/// Open once the watched level is at least `need`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Gate {
    pub watch: Watch,
    pub need: Amount,
}

/// The levels of [`Watch::Changes`] and [`Watch::Events`].
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Clock {
    pub changes: u64,
    pub events: u64,
}

/// Reads the levels for one queue.
pub(crate) struct Gauge<'a> {
    pub view: View<'a>,
    pub forest: &'a Forest,
    pub reach: &'a mut Reach,
    pub clock: Clock,
    /// Set for a Workload behind the first of a queue that backfills.
    pub bounds: Option<&'a Bounds>,
}

impl Gauge<'_> {
    pub(crate) fn level(&mut self, watch: Watch, rank: &Rank) -> Amount {
        let (forest, queue) = (self.forest, self.view.queue);
        match watch {
            Watch::Reach(pair) => self.reach.of(self.view, forest, pair, rank.priority.0, rank.queued_at),
            Watch::AboveNominal(pair) => {
                forest.available(queue, pair).amount.max(entitlement(forest, queue, pair))
            }
            Watch::Spare(pair) => forest
                .available(queue, pair)
                .amount
                .min(self.bounds.map_or(Amount::MAX, |it| it.ceiling(pair))),
            Watch::Ration(ration) => self.view.timing.left(queue, ration, self.view.names),
            Watch::Changes => self.clock.changes.into(),
            Watch::Events => self.clock.events.into(),
        }
    }

    /// Closed gates of which one must open before the demand can be met: none if only a change of
    /// configuration can help, and `None` if no single resource group explains the refusal.
    pub(crate) fn closed_gates(&mut self, demand: &Demand, rank: &Rank) -> Option<Vec<Gate>> {
        let counts = &demand.min_counts;
        // What earlier pod sets take wherever they have no choice of flavor.
        let mut certain = Amounts::default();
        for ask in demand.units.iter().flat_map(|unit| &unit.asks) {
            let ask = match ask {
                Ask::Uncovered { request, .. } if request.total(counts) > 0 => return Some(Vec::new()),
                Ask::Uncovered { .. } => continue,
                Ask::Covered(ask) => ask,
            };
            let possible = self.possible_flavors(ask, counts, &certain);
            let gate = |&flavor: &FlavorId| {
                needs(ask, flavor, counts, &certain)
                    .find_map(|(pair, need)| self.closed_gate(pair, need, rank))
            };
            if let Some(mut gates) = possible.iter().map(gate).collect::<Option<Vec<_>>>() {
                gates.sort();
                gates.dedup_by_key(|gate| gate.watch);
                gates.shrink_to_fit();
                return Some(gates);
            }
            if let [flavor] = possible[..] {
                needs(ask, flavor, counts, &Amounts::default())
                    .for_each(|(pair, need)| certain.add(pair, need));
            }
        }
        None
    }

    fn possible_flavors(&self, ask: &GroupAsk, counts: &[i32], certain: &Amounts) -> Vec<FlavorId> {
        let within_capacity = |(pair, need)| need <= self.forest.potential(self.view.queue, pair).amount;
        let matching =
            ask.flavors.iter().filter(|(_, mismatch)| mismatch.is_none()).map(|(flavor, _)| *flavor);
        matching.filter(|&flavor| needs(ask, flavor, counts, certain).all(within_capacity)).collect()
    }

    fn closed_gate(&mut self, pair: Pair, need: Amount, rank: &Rank) -> Option<Gate> {
        if self.bounds.is_some() {
            return (need > self.level(Watch::Spare(pair), rank))
                .then_some(Gate { watch: Watch::Spare(pair), need });
        }
        let above_nominal = need > self.forest.account(self.view.queue, pair).quota()
            && !self.view.preempts_while_borrowing();
        let mut watches =
            [Watch::Reach(pair)].into_iter().chain(above_nominal.then_some(Watch::AboveNominal(pair)));
        watches.find(|&watch| need > self.level(watch, rank)).map(|watch| Gate { watch, need })
    }
}

fn needs(
    ask: &GroupAsk,
    flavor: FlavorId,
    counts: &[i32],
    earlier: &Amounts,
) -> impl Iterator<Item = (Pair, Amount)> {
    ask.resources.iter().map(move |(resource, request)| {
        let pair = Pair { resource: *resource, flavor };
        (pair, earlier.get(pair).unwrap_or(0) + request.total(counts))
    })
}
