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
) -> Result<(Vec<UsageRow>, Vec<String>), InputError> {
    let (snapshot, mut warnings) = crate::plan::load(objects, now, |_, _| None)?;
    let (rows, unaccounted) = snapshot.usage(period, days);
    if let Some(first) = unaccounted.first() {
        warnings.push(format!(
            "{} ClusterQueue(s), such as {first}, keep no ledger, so only their Workloads that still exist are counted; \
             the annotation berth/accounting=true starts one",
            unaccounted.len()
        ));
    }
    Ok((rows, warnings))
}
