//! What bookings, windows, caps and budgets leave one Workload.

use std::collections::BTreeSet;

use super::{AllowanceExceeded, Ration, Timed};
use crate::demand::Demand;
use crate::forest::NodeId;
use crate::judge::View;
use crate::names::{Names, Pair};
use crate::topology::Footprint;
use crate::{Amount, Cause, Name, WorkloadId};

#[derive(Clone, Debug)]
pub(crate) struct Bounds {
    pub timed: Timed,

    pub may_preempt: bool,
    /// No victims, since their quota would go back to their windows.
    pub in_windows: BTreeSet<WorkloadId>,
    /// The lowest for each pair that has any, with the name of its keeper.
    pub ceilings: Vec<(Pair, Ceiling, Name)>,
    /// Booked for others.
    pub nodes: Vec<Footprint>,
    /// Each with what is left of it.
    pub rations: Vec<(Ration, Amount)>,
}

/// The most of a pair that a Workload may take, because the rest is kept for another.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ceiling {
    pub amount: Amount,
    pub keeper: NodeId,
    pub is_window: bool,
}

impl Bounds {
    pub(crate) fn ceiling(&self, pair: Pair) -> Amount {
        self.ceilings.iter().find(|it| it.0 == pair).map_or(Amount::MAX, |it| it.1.amount)
    }

    pub(crate) fn excess(&self, pair: Pair, amount: Amount, names: &Names) -> Option<Cause> {
        let (_, ceiling, queue) = self.ceilings.iter().find(|it| it.0 == pair && amount > it.1.amount)?;
        let (flavor, resource) = (names.flavor_name(pair.flavor), names.resource_name(pair.resource));
        Some(match ceiling.is_window {
            true => Cause::Reserved { flavor, resource, queue: queue.clone() },
            false => Cause::Booked { flavor, resource, queue: queue.clone() },
        })
    }

    pub(crate) fn allowance_exceeded(
        &self,
        view: View,
        demand: &Demand,
        counts: &[i32],
    ) -> Option<AllowanceExceeded> {
        let rations = &view.timing.rations;
        let (short, _) =
            self.rations.iter().find(|(it, left)| rations.need(*it, self.timed, demand, counts) > *left)?;
        Some(rations.blame(view.timing.terms.get(&view.queue)?, *short, view.names))
    }
}
