//! Durations in Go's notation, such as `1h30m` or `250ms`.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::SmolStr;
use crate::quantity::split_digits;

const MICROSECOND: u64 = 1_000;
const MILLISECOND: u64 = 1_000 * MICROSECOND;
const SECOND: u64 = 1_000 * MILLISECOND;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;

/// A signed number of nanoseconds, read and written as Go does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GoDuration(i64);

/// Text that is not a duration.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a duration of at most 292 years, such as 90s or 1h30m")]
pub struct DurationError(String);

impl GoDuration {
    /// Also reads days, as in `7d`. Only Berth's own settings may have them, since Kueue could not read them.
    pub fn parse_with_days(text: &str) -> Result<Self, DurationError> {
        read_nanos(text, true).map(Self).ok_or_else(|| DurationError(text.to_owned()))
    }

    pub const fn from_nanos(nanos: i64) -> Self {
        Self(nanos)
    }

    pub const fn nanos(self) -> i64 {
        self.0
    }

    /// The same duration, or zero if it is negative.
    pub fn as_std(self) -> Duration {
        Duration::from_nanos(u64::try_from(self.0).unwrap_or(0))
    }

    pub const fn is_negative(self) -> bool {
        self.0 < 0
    }
}

impl From<Duration> for GoDuration {
    /// Saturates at about 292 years.
    fn from(duration: Duration) -> Self {
        Self(i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX))
    }
}

/// Reads one number and its unit. Returns its nanoseconds and the rest of the text.
fn read_term(text: &str, takes_days: bool) -> Option<(u64, &str)> {
    let (whole, rest) = split_digits(text);
    let (fraction, rest) = rest.strip_prefix('.').map_or(("", rest), split_digits);
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let (unit, rest) =
        rest.split_at(rest.find(|c: char| c == '.' || c.is_ascii_digit()).unwrap_or(rest.len()));
    let unit = match unit {
        "ns" => 1,
        "us" | "\u{b5}s" | "\u{3bc}s" => MICROSECOND,
        "ms" => MILLISECOND,
        "s" => SECOND,
        "m" => MINUTE,
        "h" => HOUR,
        "d" if takes_days => 24 * HOUR,
        _ => return None,
    };
    let whole: u64 = if whole.is_empty() { 0 } else { whole.parse().ok()? };
    let part = fraction.bytes().rev().fold(0, |carry, digit| (u64::from(digit - b'0') * unit + carry) / 10);
    Some((whole.checked_mul(unit)?.checked_add(part)?, rest))
}

fn read_nanos(text: &str, takes_days: bool) -> Option<i64> {
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    if rest == "0" {
        return Some(0);
    }
    let mut total = 0_u64;
    loop {
        let (nanos, after) = read_term(rest, takes_days)?;
        (total, rest) = (total.checked_add(nanos)?, after);
        if rest.is_empty() {
            break;
        }
    }
    if text.starts_with('-') { 0_i64.checked_sub_unsigned(total) } else { total.try_into().ok() }
}

impl FromStr for GoDuration {
    type Err = DurationError;

    fn from_str(text: &str) -> Result<Self, DurationError> {
        read_nanos(text, false).map(Self).ok_or_else(|| DurationError(text.to_owned()))
    }
}

fn write_decimal(formatter: &mut fmt::Formatter<'_>, nanos: u64, unit: u64, suffix: &str) -> fmt::Result {
    write!(formatter, "{}", nanos / unit)?;
    if !nanos.is_multiple_of(unit) {
        let fraction = format!("{:01$}", nanos % unit, unit.ilog10() as usize);
        write!(formatter, ".{}", fraction.trim_end_matches('0'))?;
    }
    formatter.write_str(suffix)
}

impl fmt::Display for GoDuration {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_negative() {
            formatter.write_str("-")?;
        }
        let nanos = self.0.unsigned_abs();
        if nanos >= HOUR {
            write!(formatter, "{}h", nanos / HOUR)?;
        }
        if nanos >= MINUTE {
            write!(formatter, "{}m", nanos % HOUR / MINUTE)?;
        }
        match nanos {
            1..MICROSECOND => write_decimal(formatter, nanos, 1, "ns"),
            MICROSECOND..MILLISECOND => write_decimal(formatter, nanos, MICROSECOND, "\u{b5}s"),
            MILLISECOND..SECOND => write_decimal(formatter, nanos, MILLISECOND, "ms"),
            _ => write_decimal(formatter, nanos % MINUTE, SECOND, "s"),
        }
    }
}

impl Serialize for GoDuration {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for GoDuration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        SmolStr::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
