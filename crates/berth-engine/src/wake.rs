//! Wake conditions. A parked class is not evaluated again until one of its conditions is met.

use crate::Amount;
use crate::backlog::Rank;
use crate::demand::{Demand, DemandItem, GroupDemand};
use crate::evaluator::QueueView;
use crate::forest::Forest;
use crate::names::{Amounts, FlavorId, FlavorResource};
use crate::obtainable::{Obtainable, entitlement};
use crate::timing::{Allowance, Bounds};

/// A value that a parked class waits on. It rises and falls with events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Signal {
    /// The most of a flavor resource that the class could get, by preempting if necessary.
    Obtainable(FlavorResource),
    /// The most that a request above the queue's nominal quota could get.
    AboveNominal(FlavorResource),
    /// The amount that is free and not booked, or that can be reclaimed, for a filler in a queue that backfills.
    Spare(FlavorResource),
    /// What is left of a cap or a budget.
    Allowance(Allowance),
    /// The time, in seconds.
    Clock,
    /// How often the tree's holders have changed.
    Changes,
    /// How often anything in the tree has changed.
    Events,
}

/// The condition is met once the signal's level is at least `need`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WakeCondition {
    pub signal: Signal,
    pub need: Amount,
}

/// The levels of [`Signal::Changes`] and [`Signal::Events`].
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ChangeCounters {
    pub changes: u64,
    pub events: u64,
}

/// Reads the signals for one queue.
pub(crate) struct SignalReader<'a> {
    pub view: QueueView<'a>,
    pub forest: &'a Forest,
    pub obtainable: &'a mut Obtainable,
    pub counters: ChangeCounters,
    /// This is set for a filler in a queue that backfills.
    pub bounds: Option<&'a Bounds>,
}

impl SignalReader<'_> {
    pub(crate) fn level(&mut self, signal: Signal, rank: &Rank) -> Amount {
        let (forest, queue) = (self.forest, self.view.queue);
        match signal {
            Signal::Obtainable(flavor_resource) => {
                self.obtainable.of(self.view, forest, flavor_resource, rank.priority.0, rank.queued_at)
            }
            Signal::AboveNominal(flavor_resource) => forest
                .available(queue, flavor_resource)
                .amount
                .max(entitlement(forest, queue, flavor_resource)),
            Signal::Spare(flavor_resource) => {
                let available = forest.available(queue, flavor_resource).amount;
                let reclaimable = self.bounds.and_then(|it| it.reclaimable.as_ref()?.get(flavor_resource));
                let ceiling = self.bounds.map_or(Amount::MAX, |it| it.ceiling(flavor_resource));
                reclaimable.filter(|it| *it > available).unwrap_or(available.min(ceiling))
            }
            Signal::Clock => self.view.timing.now.0.into(),
            Signal::Allowance(allowance) => self.view.timing.left(queue, allowance, self.view.names),
            Signal::Changes => self.counters.changes.into(),
            Signal::Events => self.counters.events.into(),
        }
    }

    /// Returns the unmet conditions, one of which must be met before the demand can fit.
    ///
    /// The list is empty if only a change of configuration can help. It is `None` if no single resource group explains
    /// the refusal.
    pub(crate) fn unmet_conditions(&mut self, demand: &Demand, rank: &Rank) -> Option<Vec<WakeCondition>> {
        let counts = &demand.min_counts;
        // This is the usage of the earlier pod sets that have only one possible flavor.
        let mut certain = Amounts::default();
        for item in demand.pod_set_groups.iter().flat_map(|pod_set_group| &pod_set_group.items) {
            let item = match item {
                DemandItem::Uncovered { request, .. } if request.total(counts) > 0 => return Some(Vec::new()),
                DemandItem::Uncovered { .. } => continue,
                DemandItem::Covered(item) => item,
            };
            let possible = self.possible_flavors(item, counts, &certain);
            let condition = |&flavor: &FlavorId| {
                needs(item, flavor, counts, &certain)
                    .find_map(|(flavor_resource, need)| self.unmet_condition(flavor_resource, need, rank))
            };
            if let Some(mut conditions) = possible.iter().map(condition).collect::<Option<Vec<_>>>() {
                conditions.sort();
                conditions.dedup_by_key(|condition| condition.signal);
                conditions.shrink_to_fit();
                return Some(conditions);
            }
            if let [flavor] = possible[..] {
                needs(item, flavor, counts, &Amounts::default())
                    .for_each(|(flavor_resource, need)| certain.add(flavor_resource, need));
            }
        }
        None
    }

    fn possible_flavors(&self, item: &GroupDemand, counts: &[i32], certain: &Amounts) -> Vec<FlavorId> {
        let within_capacity =
            |(flavor_resource, need)| need <= self.forest.potential(self.view.queue, flavor_resource).amount;
        let matching =
            item.flavors.iter().filter(|(_, mismatch)| mismatch.is_none()).map(|(flavor, _)| *flavor);
        matching.filter(|&flavor| needs(item, flavor, counts, certain).all(within_capacity)).collect()
    }

    fn unmet_condition(
        &mut self,
        flavor_resource: FlavorResource,
        need: Amount,
        rank: &Rank,
    ) -> Option<WakeCondition> {
        if self.bounds.is_some() {
            return (need > self.level(Signal::Spare(flavor_resource), rank))
                .then_some(WakeCondition { signal: Signal::Spare(flavor_resource), need });
        }
        let above_nominal = need > self.forest.account(self.view.queue, flavor_resource).quota()
            && !self.view.preempts_while_borrowing();
        let mut signals = [Signal::Obtainable(flavor_resource)]
            .into_iter()
            .chain(above_nominal.then_some(Signal::AboveNominal(flavor_resource)));
        signals.find(|&signal| need > self.level(signal, rank)).map(|signal| WakeCondition { signal, need })
    }
}

fn needs(
    item: &GroupDemand,
    flavor: FlavorId,
    counts: &[i32],
    earlier: &Amounts,
) -> impl Iterator<Item = (FlavorResource, Amount)> {
    item.resources.iter().map(move |(resource, request)| {
        let flavor_resource = FlavorResource { resource: *resource, flavor };
        (flavor_resource, earlier.get(flavor_resource).unwrap_or(0) + request.total(counts))
    })
}
