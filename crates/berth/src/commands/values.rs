//! Values of flags that several commands share.

use std::time::Duration;

use anyhow::{Context, ensure};
use berth_api::{GoDuration, names};

pub(super) fn label(text: &str) -> anyhow::Result<(String, String)> {
    let (key, value) = pair(text)?;
    names::qualified_name(&key).and(names::label_value(&value)).map_err(anyhow::Error::msg)?;
    Ok((key, value))
}

pub(super) fn pair(text: &str) -> anyhow::Result<(String, String)> {
    let (key, value) = text.split_once('=').context("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

pub(super) fn duration(text: &str) -> anyhow::Result<Duration> {
    let duration = GoDuration::parse_with_days(text)?;
    ensure!(!duration.is_negative(), "must not be negative");
    Ok(duration.as_std())
}

/// Reads a time, a day of UTC, or how long ago.
pub(super) fn moment(text: &str) -> anyhow::Result<berth_api::Time> {
    let day = || {
        jiff::tz::Offset::UTC
            .to_timestamp(text.parse::<jiff::civil::Date>().ok().filter(|_| !text.contains(':'))?.into())
            .ok()
    };
    let ago = || jiff::Timestamp::now().checked_sub(duration(text).ok()?).ok();
    let time = text.parse().ok().or_else(day).or_else(ago);
    time.map(berth_api::Time::truncated).context(
        "expected a duration such as 7d, a day such as 2026-01-31, or a time such as 2026-01-31T10:00:00Z",
    )
}
