//! The bounds that bookings, windows, caps and budgets set on one Workload.

use std::collections::BTreeSet;

use super::{Allowance, AllowanceExceeded, TimeKey};
use crate::demand::Demand;
use crate::evaluator::QueueView;
use crate::forest::QuotaNodeId;
use crate::names::{FlavorResource, Names};
use crate::topology::Footprint;
use crate::{Amount, Cause, Name, WorkloadId};

#[derive(Clone, Debug)]
pub(crate) struct Bounds {
    pub time_key: TimeKey,

    pub may_preempt: bool,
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
        let allowances = &view.timing.allowances;
        let (short, _) = self
            .allowances
            .iter()
            .find(|(it, left)| allowances.need(*it, self.time_key, demand, counts) > *left)?;
        Some(allowances.exceeded(view.timing.queue_rules.get(&view.queue)?, *short, view.names))
    }
}
