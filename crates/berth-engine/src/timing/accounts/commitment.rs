//! What holders have used and may still use of a budget, as a function of time, so that a tick needs no recount.

use std::collections::HashMap;
use std::ops::Range;

use super::Account;
use crate::holders::Holder;
use crate::timing::{Budget, COST, Prices};
use crate::{Amount, Name, Seconds, Usage};

/// No real rate is this high, and its product with any number of seconds still fits an [`Amount`].
pub(super) const MAX_RATE: Amount = 1 << 62;

/// The key is the flavor.
pub(super) type PriceList = HashMap<Name, Prices>;

/// Sums wrap, so that whatever was added can be taken out again exactly.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Commitment {
    at_epoch: Amount,
    pub per_second: Amount,
    /// What the holders without a limit would use during their notice.
    pub for_notice: Amount,
}

impl Budget {
    /// Returns what each second of the usage takes from the budget, at today's prices.
    pub(super) fn rate(&self, flavor: &str, resource: &str, amount: Amount, prices: &PriceList) -> Amount {
        let rate = match self.resource.as_str() {
            _ if self.flavor.as_ref().is_some_and(|own| own != flavor) => None,
            COST => prices.get(flavor).and_then(|prices| prices.latest(resource, amount)),
            own => (own == resource).then_some(amount),
        };
        rate.unwrap_or(0).clamp(0, MAX_RATE)
    }

    pub(super) fn rate_of(&self, usage: &[Usage], prices: &PriceList) -> Amount {
        usage
            .iter()
            .map(|it| self.rate(&it.flavor, &it.resource, it.amount, prices))
            .sum::<Amount>()
            .min(MAX_RATE)
    }

    /// Returns what the usage takes from the budget over that span, at the prices of each moment.
    fn used(&self, usage: &[Usage], span: &Range<Seconds>, prices: &PriceList) -> Amount {
        if self.resource != COST {
            return self.rate_of(usage, prices) * length(span);
        }
        let counted = usage.iter().filter(|it| self.flavor.as_ref().is_none_or(|own| *own == it.flavor));
        let parts = counted
            .filter_map(|it| Some(prices.get(&it.flavor)?.split(&it.resource, it.amount, span.clone())));
        parts.flatten().map(|(part, cost)| cost.unwrap_or(0).clamp(0, MAX_RATE) * length(&part)).sum()
    }
}

pub(super) fn length(span: &Range<Seconds>) -> Amount {
    (Amount::from(span.end.0) - Amount::from(span.start.0)).max(0)
}

impl Commitment {
    /// Returns when the holder's cost starts to grow. It is charged up to its limit before that, and up to now after.
    pub(super) fn grows_from(holder: &Holder) -> Option<Seconds> {
        let run_times = holder.run_times.as_ref()?;
        run_times.started_at.map(|start| run_times.ends_at.map_or(start, |end| end.max(start)))
    }

    /// Returns the holder's cost in the account's period. It is valid until a period ends or the cost starts to grow.
    pub(super) fn of(
        holder: &Holder,
        notice: u32,
        account: &Account,
        prices: &PriceList,
        now: Seconds,
    ) -> Self {
        let (Some(run_times), Some(budget)) = (&holder.run_times, &account.budget) else {
            return Self::default();
        };
        let rate = budget.rate_of(&run_times.billed, prices);
        let fixed = |at_epoch| Self { at_epoch, ..Self::default() };
        let Some((start, grows_from)) = run_times.started_at.zip(Self::grows_from(holder)) else {
            let (start, run) = (holder.reserved_at.max(account.present_from), holder.identity.run);
            return fixed(rate * account.seconds_charged(start, run.map(Into::into), notice));
        };
        let start = start.max(run_times.recorded_until.unwrap_or(start)).max(account.span.start);
        let for_notice =
            if run_times.ends_at.is_none() && account.is_present() { rate * Amount::from(notice) } else { 0 };
        if now < grows_from {
            let used = budget.used(&run_times.billed, &(start..grows_from.min(account.span.end)), prices);
            return fixed(used + for_notice);
        }
        if !account.is_present() {
            return Self::default();
        }
        let changes = run_times.billed.iter().filter_map(|it| prices.get(&it.flavor)?.last_change());
        let level_from = changes.fold(start, Ord::max);
        let earlier = budget.used(&run_times.billed, &(start..level_from), prices);
        Self {
            at_epoch: earlier + for_notice - rate * Amount::from(level_from.0),
            per_second: rate,
            for_notice,
        }
    }

    pub(super) fn add(&mut self, other: Self, sign: Amount) {
        self.at_epoch = self.at_epoch.wrapping_add(sign * other.at_epoch);
        self.per_second = self.per_second.wrapping_add(sign * other.per_second);
        self.for_notice = self.for_notice.wrapping_add(sign * other.for_notice);
    }

    /// The total is a little negative while another clock is ahead, and hugely so after an overflow.
    pub(super) fn at(self, now: Seconds) -> Amount {
        let total = self.at_epoch.wrapping_add(self.per_second.wrapping_mul(now.0.into()));
        if total < Amount::MIN / 2 { Amount::MAX } else { total.max(0) }
    }
}
