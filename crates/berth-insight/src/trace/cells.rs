//! Numbers, times and durations as spreadsheets and people spell them.

use berth_api::{GoDuration, Quantity};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::strtime;
use jiff::tz::TimeZone;

use super::conventions::{Conventions, may_be_thousands};

/// About 3,000 years.
const MAX_SECONDS: f64 = 1e11;

pub(super) fn small(number: i64) -> Result<i32, String> {
    i32::try_from(number).map_err(|_| format!("{number} is over the limit of {}", i32::MAX))
}

pub(super) fn limit(seconds: i64) -> Option<i32> {
    (seconds > 0).then(|| small(seconds).unwrap_or(i32::MAX))
}

/// Reads a number that a program has written.
pub(super) fn whole(text: &str) -> Result<i64, String> {
    Conventions { has_decimal_point: Some(true), is_day_first: None }.whole(text)
}

impl Conventions {
    /// Rounds up, so that a job that ran at all has a runtime.
    fn whole(self, text: &str) -> Result<i64, String> {
        let number = self.plain(text)?.parse::<f64>().ok().filter(|number| number.is_finite());
        let number = number.ok_or_else(|| format!("{text:?} is not a number"))?;
        if number.abs() > MAX_SECONDS {
            return Err(format!("{text} is over the limit of {MAX_SECONDS}"));
        }
        #[expect(clippy::cast_possible_truncation, reason = "it is whole, and within the limit")]
        Ok(number.ceil() as i64)
    }

    pub(super) fn integer(self, text: &str) -> Result<i32, String> {
        let number = self.whole(text)?;
        match self.plain(text)?.parse::<f64>().is_ok_and(|exact| exact.fract() == 0.0) {
            true => small(number),
            false => Err(format!("{text:?} is not a whole number")),
        }
    }

    /// Returns the number with a decimal point, and without thousands separators.
    fn plain(self, text: &str) -> Result<String, String> {
        let bare = text.replace([' ', '\'', '\u{a0}', '\u{202f}'], "");
        let Some(last) = bare.rfind(['.', ',']) else { return Ok(bare) };
        let (before, is_point, after) = (&bare[..last], &bare[last..=last] == ".", &bare[last + 1..]);
        let (mark, other, name) = if is_point { ('.', ',', "point") } else { (',', '.', "comma") };
        let is_decimal = match self.has_decimal_point {
            _ if before.contains(mark) && after.len() != 3 => return Ok(bare),
            _ if before.contains(mark) => false,
            _ if !may_be_thousands(before, after) => true,
            Some(has_decimal_point) => has_decimal_point == is_point,
            None => {
                return Err(format!(
                    "{text:?} may have a decimal {name} or a thousands mark; write it without the {name}"
                ));
            }
        };
        Ok(if is_decimal { format!("{}.{after}", before.replace(other, "")) } else { bare.replace(mark, "") })
    }

    pub(super) fn quantity(self, text: &str) -> Result<Quantity, String> {
        let quantity = self.plain(text)?.parse::<Quantity>().ok().filter(|quantity| !quantity.is_negative());
        quantity.ok_or_else(|| format!("{text:?} is not an amount such as 2, 500m or 4Gi"))
    }

    /// Seconds, `1h30m`, `[days-]hours:minutes:seconds`, or `0 days 01:30:00`.
    pub(super) fn duration(self, text: &str) -> Result<i64, String> {
        if !text.contains(|character: char| {
            character == ':' || character.is_alphabetic() && !matches!(character, 'e' | 'E')
        }) {
            return self.whole(text);
        }
        let bare = text.to_lowercase().replace(' ', "");
        let marks = ["days,", "days", "day,", "day", "-", "d"];
        let (days, rest) = marks.into_iter().find_map(|mark| bare.split_once(mark)).unwrap_or(("0", &bare));
        let spelt = match rest.split(':').collect::<Vec<_>>()[..] {
            [hours, minutes, seconds] => format!("{hours}h{minutes}m{seconds}s"),
            [_, _] => return Err(format!("{text:?} may be hours or minutes; write hours:minutes:seconds")),
            [""] => "0s".to_owned(),
            _ => rest.to_owned(),
        };
        let seconds =
            spelt.parse::<GoDuration>().ok().map(|it| it.nanos().saturating_add(999_999_999) / 1_000_000_000);
        let total =
            days.parse::<u16>().ok().zip(seconds).map(|(days, seconds)| i64::from(days) * 86_400 + seconds);
        total.ok_or_else(|| format!("{text:?} is not a duration such as 90, 1h30m or 01:30:00"))
    }

    /// A duration, or one of Slurm's words for a job without a limit of its own.
    pub(super) fn time_limit(self, text: &str) -> Result<Option<i32>, String> {
        match ["unlimited", "partition_limit", "invalid"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
            true => Ok(None),
            false => self.duration(text).map(limit),
        }
    }

    /// Seconds, or a date and time. One without an offset is in UTC.
    pub(super) fn instant(self, text: &str) -> Result<i64, String> {
        let seconds = if self.plain(text)?.parse::<f64>().is_ok() {
            self.whole(text)?
        } else if let Ok(time) = text.parse::<Timestamp>() {
            time.as_second()
        } else if text.starts_with(|first: char| first.is_ascii_digit())
            && !text.contains([':', '-', '/'])
            && text.matches('.').count() < 2
            && !text.contains(' ')
        {
            self.duration(text)?
        } else {
            let time = TimeZone::UTC.to_timestamp(self.civil(text)?);
            time.map_err(|_| format!("{text:?} is out of range"))?.as_second()
        };
        if seconds < 0 { Err(format!("{text:?} is before the beginning of time")) } else { Ok(seconds) }
    }

    fn civil(self, text: &str) -> Result<DateTime, String> {
        let bare = text.trim_end_matches("UTC").trim_end();
        if let Ok(time) = bare.parse() {
            return Ok(time);
        }
        let spelt = |date: &str| {
            [" %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p", ""].iter().find_map(|time| {
                let found = strtime::parse(format!("{date}{time}"), bare).ok()?.to_datetime().ok()?;
                // `%Y` takes two digits too.
                (found.year() >= 1000).then_some(found)
            })
        };
        let (day_first, month_first) = (spelt("%d/%m/%Y"), spelt("%m/%d/%Y"));
        if let Some((one, other)) = day_first.zip(month_first).filter(|(one, other)| one != other) {
            let meant = self.is_day_first.map(|is_day_first| if is_day_first { one } else { other });
            return meant.ok_or_else(|| {
                format!("{text:?} may have the day or the month first; write year-month-day")
            });
        }
        let others = [
            "%Y-%m-%d",
            "%Y/%m/%d",
            "%Y.%m.%d",
            "%d.%m.%Y",
            "%d %b %Y",
            "%d %B %Y",
            "%d-%b-%Y",
            "%b %d, %Y",
            "%B %d, %Y",
        ];
        let found = day_first.or(month_first).or_else(|| others.into_iter().find_map(spelt));
        found.ok_or_else(|| format!("{text:?} is neither seconds nor a time such as 2026-01-31 10:00:00"))
    }
}
