//! Dominant resource shares. A node's share is the fraction that it borrows of what its parent can lend.

use std::cmp::Ordering;

use crate::Amount;
use crate::forest::{Forest, QuotaNodeId};
use crate::names::ResourceId;
use crate::quota::Account;

/// A lower share is served first.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Share {
    /// This marks a borrower of weight 0, which comes after every other. Its `value` is unweighted.
    weightless: bool,
    value: f64,
}

impl Share {
    pub(crate) fn weighted(self) -> f64 {
        if self.weightless { f64::INFINITY } else { self.value }
    }
}

impl Ord for Share {
    fn cmp(&self, other: &Self) -> Ordering {
        self.weightless.cmp(&other.weightless).then(self.value.total_cmp(&other.value))
    }
}

impl PartialOrd for Share {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Share {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Share {}

/// A weight that is negative or not a number counts as 0.
pub(crate) fn usable_weight(weight: f64) -> f64 {
    if weight > 0.0 { weight.min(f64::MAX) } else { 0.0 }
}

impl Forest {
    pub(crate) fn share(&self, id: QuotaNodeId) -> Share {
        self.share_by(id, Account::usage)
    }

    pub(crate) fn past_share(&self, id: QuotaNodeId) -> f64 {
        let node = &self[id];
        if node.weight > 0.0 { node.past_borrowing / node.weight } else { node.past_borrowing }
    }

    /// Returns a borrower's share, raised by what its past exceeds `rival_past`. Nominal quota has no share.
    pub(crate) fn share_with_past(&self, id: QuotaNodeId, rival_past: f64) -> Share {
        let share = self.share(id);
        let past = if share.value > 0.0 { (self.past_share(id) - rival_past).max(0.0) } else { 0.0 };
        Share { value: share.value + past, ..share }
    }

    pub(crate) fn share_by(&self, id: QuotaNodeId, usage: impl Fn(&Account) -> Amount) -> Share {
        let node = &self[id];
        let Some(parent) = node.parent else { return Share::default() };
        let mut ratio = 0.0_f64;
        for cells in
            node.cells.chunk_by(|left, right| left.flavor_resource.resource == right.flavor_resource.resource)
        {
            let declared = cells.iter().map(|cell| &cell.account).filter(|account| account.is_declared());
            let borrowed: Amount = declared.map(|account| (usage(account) - account.quota()).max(0)).sum();
            let lendable =
                if borrowed > 0 { self.lendable(parent, cells[0].flavor_resource.resource) } else { 0 };
            if lendable > 0 {
                ratio = ratio.max(borrowed as f64 * 1000.0 / lendable as f64);
            }
        }
        if node.weight > 0.0 {
            Share { weightless: false, value: ratio / node.weight }
        } else {
            Share { weightless: ratio > 0.0, value: ratio }
        }
    }

    pub(crate) fn borrows(&self, id: QuotaNodeId) -> bool {
        self[id].cells.iter().any(|cell| cell.account.unused() < 0)
    }

    fn lendable(&self, cohort: QuotaNodeId, resource: ResourceId) -> Amount {
        let cells = &self[self.root(cohort)].cells;
        let from = cells.partition_point(|cell| cell.flavor_resource.resource < resource);
        let flavors = cells[from..].iter().take_while(|cell| cell.flavor_resource.resource == resource);
        flavors.map(|cell| self.potential(cohort, cell.flavor_resource).amount).sum()
    }

    /// Returns an upper bound on what the node can borrow of a resource without exceeding `share`.
    pub(crate) fn max_borrowable(&self, id: QuotaNodeId, resource: ResourceId, share: Share) -> Amount {
        let lendable = self[id].parent.map_or(0, |parent| self.lendable(parent, resource));
        let ratio = match (self[id].weight > 0.0, share.weightless) {
            _ if lendable == 0 => return Amount::MAX,
            (true, true) => return Amount::MAX,
            (true, false) => share.value * self[id].weight,
            (false, true) => share.value,
            (false, false) => 0.0,
        };
        const ROUNDING_MARGIN: f64 = 1.0 + 1e-9;
        #[expect(clippy::cast_possible_truncation, reason = "the cast saturates, and amounts are whole")]
        let max_borrowable = (ratio * lendable as f64 / 1000.0 * ROUNDING_MARGIN) as Amount;
        max_borrowable
    }
}
