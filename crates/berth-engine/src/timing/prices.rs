//! What the resources of a flavor cost, now and in the past.

use std::ops::Range;

use crate::{Amount, Name, Seconds};

/// Money is counted like a resource of this name. Its amount is the price of one hour, in billionths.
pub const COST: &str = "berth/cost";

#[derive(Clone, Debug, PartialEq)]
pub struct Price {
    pub from: Seconds,
    /// The price of one hour of each resource, for an [`Amount`] of 1.
    pub per_hour: Vec<(Name, f64)>,
}

/// The prices of one flavor, the oldest first. Nothing has a price before the first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prices(pub Vec<Price>);

impl Price {
    #[expect(
        clippy::cast_possible_truncation,
        reason = "the cast saturates, and a billionth is precise enough"
    )]
    fn of(&self, resource: &str, amount: Amount) -> Option<Amount> {
        let (_, price) = self.per_hour.iter().find(|(own, _)| own == resource)?;
        Some((amount as f64 * price * 1e9).round() as Amount)
    }
}

impl Prices {
    /// Returns the amount of [`COST`] that a usage has at the latest price.
    pub(crate) fn latest(&self, resource: &str, amount: Amount) -> Option<Amount> {
        self.0.last()?.of(resource, amount)
    }

    pub(crate) fn last_change(&self) -> Option<Seconds> {
        self.0.last().map(|price| price.from)
    }

    /// Splits the span where the price changes. Each part has the usage's amount of [`COST`], if it had a price then.
    pub fn split(
        &self,
        resource: &str,
        amount: Amount,
        span: Range<Seconds>,
    ) -> impl Iterator<Item = (Range<Seconds>, Option<Amount>)> {
        let starts = self.0.iter().map(move |price| (price.from, price.of(resource, amount)));
        let ends = self.0.iter().map(|price| price.from).chain([Seconds::NEVER]);
        let parts = [(span.start, None)].into_iter().chain(starts).zip(ends);
        parts
            .map(move |((from, cost), until)| (from.max(span.start)..until.min(span.end), cost))
            .filter(|(part, _)| !part.is_empty())
    }
}
