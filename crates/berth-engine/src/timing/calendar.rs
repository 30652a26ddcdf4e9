//! Days, weeks and months of UTC.

use std::ops::Range;

use jiff::Timestamp;
use jiff::tz::Offset;

use crate::Seconds;

const DAY: i64 = 86_400;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Period {
    Day,
    /// A week starts on Monday.
    Week,
    Month,
}

impl Period {
    /// Returns the days of the period that contains `day`. Days are counted from the epoch.
    pub fn around(self, day: i64) -> Range<i64> {
        let midnight = Timestamp::from_second(Seconds::of_day(day).0).unwrap_or_default();
        let date = Offset::UTC.to_datetime(midnight).date();
        let (passed, length) = match self {
            Self::Day => (0, 1),
            Self::Week => (date.weekday().to_monday_zero_offset(), 7),
            Self::Month => (date.day() - 1, date.days_in_month()),
        };
        let first = day - i64::from(passed);
        first..first + i64::from(length)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
        }
    }
}

impl Seconds {
    pub(crate) const NEVER: Self = Self(i64::MAX);

    /// Returns the start of a day that is counted from the epoch.
    pub fn of_day(day: i64) -> Self {
        Self(day.saturating_mul(DAY))
    }

    pub fn day(self) -> i64 {
        self.0.div_euclid(DAY)
    }

    /// Returns each day up to `end` with its seconds in that span. It is empty if `end` comes first.
    pub fn days_until(self, end: Self) -> impl Iterator<Item = (i64, i64)> {
        let part = move |day| (day, end.min(Self::of_day(day + 1)).0 - self.max(Self::of_day(day)).0);
        (self.day()..=end.day()).map(part).filter(|(_, seconds)| *seconds > 0)
    }

    #[must_use]
    pub fn plus(self, seconds: i64) -> Self {
        Self(self.0.saturating_add(seconds))
    }
}
