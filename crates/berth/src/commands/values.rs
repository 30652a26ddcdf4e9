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
