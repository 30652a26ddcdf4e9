//! What holders have used and may still use of a budget, as a function of time, so that a tick needs no recount.

use super::Budget;
use crate::holders::Holder;
use crate::{Amount, Seconds};

/// No real rate is this high, and its product with any number of seconds still fits an [`Amount`].
const MAX_RATE: Amount = 1 << 62;

/// Sums wrap, so that whatever was added can be taken out again exactly.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Commitment {
    at_epoch: Amount,
    per_second: Amount,
}

impl Commitment {
    /// Returns when the holder's cost starts to grow. It is charged up to its limit before that, and up to now after.
    pub(super) fn grows_from(holder: &Holder) -> Option<Seconds> {
        let run_times = holder.run_times.as_ref()?;
        run_times.started_at.map(|start| run_times.ends_at.map_or(start, |end| end.max(start)))
    }

    /// Returns the holder's cost since the period began. It is valid until the day ends or the cost starts to grow.
    pub(super) fn of(holder: &Holder, budget: &Budget, now: Seconds) -> Self {
        let Some(run_times) = &holder.run_times else { return Self::default() };
        let billed = run_times.billed.iter().filter(|(resource, _)| *resource == budget.resource);
        let rate = billed.map(|(_, amount)| *amount).fold(0, Amount::saturating_add).clamp(0, MAX_RATE);
        let fixed = |seconds: Amount| Self { at_epoch: rate * seconds.max(0), per_second: 0 };
        let Some((start, grows_from)) = run_times.started_at.zip(Self::grows_from(holder)) else {
            return fixed(holder.identity.run.map_or(0, |run| run.get().into()));
        };
        let start = Amount::from(start.max(Seconds::of_day(budget.period.around(now.day()).start)).0);
        match now < grows_from {
            true => fixed(Amount::from(grows_from.0) - start),
            false => Self { at_epoch: -rate * start, per_second: rate },
        }
    }

    pub(super) fn add(&mut self, other: Self, sign: Amount) {
        self.at_epoch = self.at_epoch.wrapping_add(sign * other.at_epoch);
        self.per_second = self.per_second.wrapping_add(sign * other.per_second);
    }

    pub(super) fn at(self, now: Seconds) -> Amount {
        let total = self.at_epoch.wrapping_add(self.per_second.wrapping_mul(now.0.into()));
        if total < 0 { Amount::MAX } else { total }
    }
}
