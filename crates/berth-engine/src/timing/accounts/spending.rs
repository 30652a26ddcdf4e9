//! What ended runs have used, by scope and day.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use crate::timing::{Budget, Scope, Spending, Spent};
use crate::{Amount, Name};

/// Amounts times seconds are clamped to this, so that no sum of them overflows.
pub(in crate::timing) const MAX_SPENDING: Amount = 1 << 100;

#[derive(Clone, Debug, Default)]
pub(super) struct SpendingRecord {
    by_local_queue: HashMap<Name, Spending>,
    /// How many LocalQueues below each scope have an unknown spending.
    unknown: BTreeMap<Scope, Amount>,
    /// The key is the scope, the resource, the flavor or `None` for all of them, and the day.
    totals: BTreeMap<(Scope, Name, Option<Name>, i64), Amount>,
    last_day: Option<i64>,
}

impl SpendingRecord {
    pub(super) fn last_day(&self) -> Option<i64> {
        self.last_day
    }

    pub(super) fn is_known(&self, scope: &Scope) -> bool {
        self.unknown.get(scope).is_none_or(|count| *count == 0)
    }

    pub(super) fn total(&self, scope: &Scope, budget: &Budget, days: &Range<i64>) -> Amount {
        let key = |day| (scope.clone(), budget.resource.clone(), budget.flavor.clone(), day);
        self.totals.range(key(days.start)..key(days.end)).map(|(_, amount)| amount).sum()
    }

    /// Returns what the LocalQueue had before.
    pub(super) fn replace(&mut self, local_queue: &Name, spending: &Spending) -> Option<Spending> {
        let before = self.by_local_queue.insert(local_queue.clone(), spending.clone());
        for (spending, sign) in before.iter().map(|it| (it, -1)).chain([(spending, 1)]) {
            match spending {
                Spending::Known(all) => all.iter().for_each(|spent| self.add(spent, sign)),
                Spending::Unknown(scopes) => {
                    scopes.iter().for_each(|it| *self.unknown.entry(it.clone()).or_default() += sign)
                }
            }
        }
        before
    }

    pub(super) fn add(&mut self, Spent { scope, resource, flavor, day, amount }: &Spent, sign: Amount) {
        self.last_day = self.last_day.max(Some(*day));
        for flavor in [None, Some(flavor.clone())] {
            let key = (scope.clone(), resource.clone(), flavor, *day);
            let total = self.totals.entry(key.clone()).or_default();
            *total += sign * amount.clamp(&0, &MAX_SPENDING);
            if *total == 0 {
                self.totals.remove(&key);
            }
        }
    }
}

impl Spending {
    /// An unknown spending counts as the largest.
    pub(super) fn total(&self) -> Amount {
        match self {
            Self::Known(all) => all.iter().fold(0, |sum, spent| spent.amount.saturating_add(sum)),
            Self::Unknown(_) => Amount::MAX,
        }
    }

    pub(super) fn known(&self) -> &[Spent] {
        if let Self::Known(all) = self { all } else { &[] }
    }
}
