//! Usage by period: what the ledgers hold, and what Workloads show beyond that.

use std::collections::BTreeMap;
use std::ops::Range;

use berth_api::SmolStr;
use berth_engine::{Amount, Period, Seconds};
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use serde::Serialize;

use super::books::split;
use super::ledger::Ledger;
use crate::demand::to_quantity;
use crate::index::WorkloadEntry;
use crate::reconcile::Cluster;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct UsageRow {
    /// Its first day.
    pub period: Date,
    pub cluster_queue: SmolStr,
    pub namespace: SmolStr,
    pub local_queue: SmolStr,
    pub resource: SmolStr,
    /// Of cores, bytes or pieces.
    pub hours: f64,
}

impl<'a> Cluster<'a> {
    /// Sorted. `days` are counted from the epoch. Of the runs that no ledger has, only those of `workloads` count.
    pub(crate) fn usage(
        &self,
        period: Period,
        days: Range<i64>,
        workloads: impl Iterator<Item = &'a WorkloadEntry>,
    ) -> Vec<UsageRow> {
        let mut shown = BTreeMap::new();
        for (workload, run) in
            workloads.filter(|it| self.is_uncounted(it)).filter_map(|it| Some((it, self.run(it)?)))
        {
            let queue = workload.local_queue.text();
            shown.entry(queue).or_insert_with(|| Ledger::new(queue.clone())).add(&run);
        }
        let mut totals = BTreeMap::<_, Amount>::new();
        for ledger in self.index.books.0.values().map(|book| &book.sums).chain(shown.values()) {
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

    /// The ClusterQueues that have run something of which no ledger is kept.
    pub(crate) fn unaccounted(&self) -> std::collections::BTreeSet<SmolStr> {
        let workloads = self.index.workloads.all().filter(|(_, it)| !self.is_accounted(it));
        workloads.filter_map(|(_, it)| Some(it.status.admission.as_ref()?.cluster_queue.clone())).collect()
    }

    /// The holders whose runs will go into a ledger.
    pub(crate) fn accounted_holders(self) -> impl Iterator<Item = &'a WorkloadEntry> {
        self.index.workloads.holders().map(|(_, it)| it).filter(move |it| self.is_accounted(it))
    }
}

/// From an amount times seconds.
pub(crate) fn hours(resource: &str, amount: Amount) -> f64 {
    to_quantity(resource, 1).to_f64() * amount as f64 / 3600.0
}
