//! What has been used, by period.

use std::ops::Range;

use berth_control::{Period, UsageRow};
use jiff::Timestamp;

use crate::{InputError, Objects};

/// The rows for those days since the epoch, and warnings about them.
pub fn usage(
    objects: Objects,
    now: Timestamp,
    period: Period,
    days: Range<i64>,
    is_asked: &dyn Fn(&str, &str) -> bool,
) -> Result<(Vec<UsageRow>, Vec<String>), InputError> {
    let (snapshot, mut warnings) = crate::plan::load(objects, now, |_, _| None)?;
    let (rows, gaps) = snapshot.usage(period, days, is_asked);
    warnings.extend(gaps);
    Ok((rows, warnings))
}
