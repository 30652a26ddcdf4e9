//! Usage by period: what the ledgers hold, and what Workloads show beyond that.

use std::collections::BTreeMap;
use std::ops::Range;

use berth_api::SmolStr;
use berth_engine::{Amount, Period, Seconds};
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use serde::Serialize;

use super::Budgets;
use super::config_maps::split;
use super::ledger::Ledger;
use super::runs::{is_accounted, run_of};
use crate::scheduler::Scheduler;
use crate::store::{Store, WorkloadEntry, to_quantity};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct UsageRow {
    /// This is the period's first day.
    pub period: Date,
    pub cluster_queue: SmolStr,
    pub namespace: SmolStr,
    pub local_queue: SmolStr,
    pub resource: SmolStr,
    /// They are hours of cores, bytes or pieces.
    pub hours: f64,
}

impl Budgets {
    /// Returns sorted rows. `days` are counted from the epoch. Of the runs that no ledger has, only those of
    /// `workloads` count.
    pub(crate) fn usage<'w>(
        &self,
        scheduler: &Scheduler,
        period: Period,
        days: Range<i64>,
        workloads: impl Iterator<Item = &'w WorkloadEntry>,
        now: Timestamp,
    ) -> Vec<UsageRow> {
        let mut shown = BTreeMap::new();
        for (workload, run) in workloads
            .filter(|it| self.is_uncounted(it))
            .filter_map(|it| Some((it, run_of(scheduler, it, now)?)))
        {
            let queue = workload.local_queue.text();
            shown.entry(queue).or_insert_with(|| Ledger::new(queue.clone())).add(&run);
        }
        let mut totals = BTreeMap::<_, Amount>::new();
        for ledger in self.0.values().map(|account| &account.sums).chain(shown.values()) {
            for series in &ledger.series {
                let within = series.days.iter().filter(|(day, _)| days.contains(&(*day).into()));
                for &(day, amount) in within {
                    let first = period.around(day.into()).start;
                    let total = totals
                        .entry((first, &series.cluster_queue, &ledger.local_queue, &series.resource))
                        .or_default();
                    *total = total.saturating_add(amount);
                }
            }
        }
        let row = |((first, cluster_queue, local_queue, resource), amount): (
            (_, &SmolStr, &SmolStr, &SmolStr),
            _,
        )| {
            let queue = split(local_queue)?;
            Some(UsageRow {
                period: Offset::UTC
                    .to_datetime(Timestamp::from_second(Seconds::of_day(first).0).ok()?)
                    .date(),
                cluster_queue: cluster_queue.clone(),
                namespace: queue.namespace().into(),
                local_queue: queue.name().into(),
                resource: resource.clone(),
                hours: hours(resource, amount),
            })
        };
        totals.into_iter().filter_map(row).collect()
    }
}

/// Returns the ClusterQueues that have run something of which no ledger is kept.
pub(crate) fn unaccounted(store: &Store, scheduler: &Scheduler) -> std::collections::BTreeSet<SmolStr> {
    let workloads = store.workloads().all().filter(|(_, it)| !is_accounted(store, scheduler, it));
    workloads.filter_map(|(_, it)| Some(it.status.admission.as_ref()?.cluster_queue.clone())).collect()
}

/// Returns the holders whose runs will go into a ledger.
pub(crate) fn accounted_holders<'a>(
    store: &'a Store,
    scheduler: &'a Scheduler,
) -> impl Iterator<Item = &'a WorkloadEntry> {
    store.workloads().holders().map(|(_, it)| it).filter(move |it| is_accounted(store, scheduler, it))
}

/// Converts an amount times seconds to hours.
pub(crate) fn hours(resource: &str, amount: Amount) -> f64 {
    to_quantity(resource, 1).to_f64() * amount as f64 / 3600.0
}
