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
    let ((rows, gaps), mut warnings) = ask(objects, now, |it| it.usage(period, days, is_asked))?;
    warnings.extend(gaps);
    Ok((rows, warnings))
}

/// The recent use of teams and users, and warnings about the objects.
pub fn shares(
    objects: Objects,
    now: Timestamp,
) -> Result<(Vec<berth_control::ShareRow>, Vec<String>), InputError> {
    crate::plan::load(objects, now, |_, _| None).map(|(snapshot, warnings)| (snapshot.shares(), warnings))
}

/// The windows of maintenance and the jobs that they would hit, and warnings about the objects.
pub fn maintenance(
    objects: Objects,
    now: Timestamp,
) -> Result<(berth_control::MaintenanceReport, Vec<String>), InputError> {
    crate::plan::load(objects, now, |_, _| None)
        .map(|(snapshot, warnings)| (snapshot.maintenance(), warnings))
}

/// Puts a question to the objects that the manager would otherwise answer. Also returns warnings about them.
pub fn ask<T>(
    objects: Objects,
    now: Timestamp,
    question: impl FnOnce(berth_control::explain::Questions) -> T,
) -> Result<(T, Vec<String>), InputError> {
    let (mut snapshot, warnings) = crate::plan::load(objects, now, |_, _| None)?;
    Ok((question(snapshot.questions()), warnings))
}
