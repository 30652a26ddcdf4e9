//! The bounds that bookings, windows, caps and budgets set on one Workload.

use std::collections::BTreeSet;

use super::{Allowance, AllowanceExceeded, TimeKey};
use crate::demand::Demand;
use crate::evaluator::QueueView;
use crate::forest::QuotaNodeId;
use crate::names::{Amounts, FlavorResource, Names};
use crate::topology::Footprint;
use crate::{Amount, Cause, Name, WorkloadId};

#[derive(Clone, Debug)]
pub(crate) struct Bounds {
    pub time_key: TimeKey,

    pub may_preempt: bool,
    /// This is set for a filler. It may preempt only in other queues, and only for a request of at most this much.
    pub reclaimable: Option<Amounts>,
    /// These holders are no victims, since their quota would go back to their windows.
    pub in_windows: BTreeSet<WorkloadId>,
    /// The lowest ceiling of each flavor resource that has one, with the name of the queue that it is kept for.
    pub ceilings: Vec<(FlavorResource, Ceiling, Name)>,
    /// The placements that are booked for other Workloads.
    pub nodes: Vec<Footprint>,
    /// Each allowance with the amount that is left of it.
    pub allowances: Vec<(Allowance, Amount)>,
}

/// The most of a flavor resource that a Workload may take, because the rest is kept for another.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ceiling {
    pub amount: Amount,
    pub kept_for: QuotaNodeId,
    pub is_window: bool,
}

impl Bounds {
    pub(crate) fn ceiling(&self, flavor_resource: FlavorResource) -> Amount {
        self.ceilings.iter().find(|it| it.0 == flavor_resource).map_or(Amount::MAX, |it| it.1.amount)
    }

    pub(crate) fn excess(
        &self,
        flavor_resource: FlavorResource,
        amount: Amount,
        names: &Names,
    ) -> Option<Cause> {
        let (_, ceiling, queue) =
            self.ceilings.iter().find(|it| it.0 == flavor_resource && amount > it.1.amount)?;
        let (flavor, resource) =
            (names.flavor_name(flavor_resource.flavor), names.resource_name(flavor_resource.resource));
        Some(match ceiling.is_window {
            true => Cause::Reserved { flavor, resource, queue: queue.clone() },
            false => Cause::Booked { flavor, resource, queue: queue.clone() },
        })
    }

    pub(crate) fn allowance_exceeded(
        &self,
        view: QueueView,
        demand: &Demand,
        counts: &[i32],
    ) -> Option<AllowanceExceeded> {
        self.first_exceeded(view, |it| {
            view.timing.allowances.need(it, self.time_key, demand, counts, view.names)
        })
    }

    /// Checks the budgets whose charge depends on the flavors that were chosen.
    pub(crate) fn budget_exceeded(
        &self,
        view: QueueView,
        usage: impl Iterator<Item = (FlavorResource, Amount)> + Clone,
    ) -> Option<AllowanceExceeded> {
        self.first_exceeded(view, |it| {
            view.timing.allowances.need_on_flavors(it, self.time_key, usage.clone(), view.names)
        })
    }

    fn first_exceeded(
        &self,
        view: QueueView,
        need: impl Fn(Allowance) -> Amount,
    ) -> Option<AllowanceExceeded> {
        let mut needs = self.allowances.iter().map(|&(allowance, left)| (allowance, need(allowance), left));
        let (short, need, left) = needs.find(|(_, need, left)| need > left)?;
        Some(view.timing.allowances.exceeded(
            view.timing.queue_rules.get(&view.queue)?,
            short,
            (need, left),
            view.names,
        ))
    }
}
