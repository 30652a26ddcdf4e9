//! Days, weeks and months.

use std::ops::Range;

use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};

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

/// The days of one time zone, UTC by default. A day has the number of its date, counted from the epoch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Calendar(Option<TimeZone>);

impl Calendar {
    pub fn new(zone: TimeZone) -> Self {
        Self(Some(zone))
    }

    /// Returns the empty name for UTC.
    pub fn zone_name(&self) -> &str {
        self.0.as_ref().and_then(TimeZone::iana_name).unwrap_or_default()
    }

    pub fn day(&self, time: Seconds) -> i64 {
        let offset =
            self.0.as_ref().and_then(|zone| Some(zone.to_offset(Timestamp::from_second(time.0).ok()?)));
        time.plus(offset.map_or(0, Offset::seconds).into()).day()
    }

    pub fn start_of(&self, day: i64) -> Seconds {
        let in_zone = |zone: &TimeZone| {
            let midnight = Offset::UTC.to_datetime(Timestamp::from_second(Seconds::of_day(day).0).ok()?);
            Some(Seconds(zone.to_timestamp(midnight).ok()?.as_second()))
        };
        self.0.as_ref().and_then(in_zone).unwrap_or(Seconds::of_day(day))
    }

    /// Returns each day of the span with its seconds in it.
    pub fn days(&self, Range { start, end }: Range<Seconds>) -> impl Iterator<Item = (i64, i64)> {
        let part = move |day| (day, end.min(self.start_of(day + 1)).0 - start.max(self.start_of(day)).0);
        // Where the clock goes back over midnight, a second may lie after the start of the next day.
        (self.day(start)..=self.day(end) + 1).map(part).filter(|(_, seconds)| *seconds > 0)
    }
}

impl Seconds {
    pub const NEVER: Self = Self(i64::MAX);

    /// Returns the start of a day of UTC that is counted from the epoch.
    pub fn of_day(day: i64) -> Self {
        Self(day.saturating_mul(DAY))
    }

    pub fn day(self) -> i64 {
        self.0.div_euclid(DAY)
    }

    #[must_use]
    pub fn plus(self, seconds: i64) -> Self {
        Self(self.0.saturating_add(seconds))
    }
}
