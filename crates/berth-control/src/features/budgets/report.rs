//! Usage by period: what the ledgers hold, and what Workloads show beyond that.

use std::collections::BTreeMap;
use std::ops::Range;

use berth_api::SmolStr;
use berth_engine::{Amount, COST, Period, Seconds};
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use serde::Serialize;

use super::Budgets;
use super::account::Account;
use super::config_maps::split;
use super::ledger::Ledger;
use super::runs::Cut;
use crate::scheduler::{Scheduler, is_accounted};
use crate::store::{Store, WorkloadEntry, hours};

#[derive(Clone, Debug, PartialEq, Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct UsageRow {
    /// This is the period's first day.
    pub period: Date,
    pub cluster_queue: SmolStr,
    pub namespace: SmolStr,
    pub local_queue: SmolStr,
    /// It is empty for what was recorded without one.
    pub flavor: SmolStr,
    pub resource: SmolStr,
    /// They are hours of cores, bytes or pieces.
    pub hours: f64,
    /// Hours that had no price have a row of their own.
    pub cost: Option<f64>,
}

impl UsageRow {
    /// Returns the period's first day, counted from the epoch.
    pub(crate) fn day(&self) -> i64 {
        self.period.duration_since(Date::constant(1970, 1, 1)).as_hours() / 24
    }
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
        self.usage_within(None, scheduler, period, days, workloads, now)
    }

    /// Like [`Self::usage`]. With a `cohort`, only what ran while its queue was below that one counts.
    pub(crate) fn usage_within<'w>(
        &self,
        cohort: Option<&SmolStr>,
        scheduler: &Scheduler,
        period: Period,
        days: Range<i64>,
        workloads: impl Iterator<Item = &'w WorkloadEntry>,
        now: Timestamp,
    ) -> Vec<UsageRow> {
        let mut shown = BTreeMap::new();
        let up_to_now = Some((Cut::End(now.as_second()), now.as_second()));
        for workload in workloads {
            for run in workload.shown_runs() {
                let queue = run.local_queue.text().clone();
                if let Some(run) = self.uncounted(scheduler, workload, run, up_to_now) {
                    shown
                        .entry(queue.clone())
                        .or_insert_with(|| Ledger::new(queue))
                        .add(&run, scheduler.engine());
                }
            }
        }
        let mut totals = BTreeMap::<_, (Amount, Amount)>::new();
        for ledger in self.accounts.values().map(Account::sums).chain(shown.values()) {
            for series in
                ledger.series.iter().filter(|it| cohort.is_none_or(|name| it.cohorts.contains(name)))
            {
                let within = series.days.iter().filter(|(day, _)| days.contains(&(*day).into()));
                for &(day, amount) in within {
                    let first = period.around(day.into()).start;
                    let key = (
                        first,
                        &series.cluster_queue,
                        &ledger.local_queue,
                        &series.resource,
                        &series.flavor,
                        !series.costs.is_empty(),
                    );
                    let cost = series
                        .costs
                        .binary_search_by_key(&day, |it| it.0)
                        .map_or(0, |place| series.costs[place].1);
                    let total = totals.entry(key).or_default();
                    *total = (total.0.saturating_add(amount), total.1.saturating_add(cost));
                }
            }
        }
        let rows = totals.into_iter().filter_map(
            |((first, cluster_queue, local_queue, resource, flavor, is_priced), (amount, cost))| {
                let queue = split(local_queue)?;
                Some(UsageRow {
                    period: Offset::UTC
                        .to_datetime(Timestamp::from_second(Seconds::of_day(first).0).ok()?)
                        .date(),
                    cluster_queue: cluster_queue.clone(),
                    namespace: queue.namespace().into(),
                    local_queue: queue.name().into(),
                    flavor: flavor.clone(),
                    resource: resource.clone(),
                    hours: hours(resource, amount),
                    cost: is_priced.then(|| hours(COST, cost)),
                })
            },
        );
        rows.collect()
    }

    /// Returns what a report of those days may lack, in words. `is_asked` takes a namespace and a ClusterQueue.
    pub(crate) fn gaps(
        &self,
        store: &Store,
        scheduler: &Scheduler,
        days: &Range<i64>,
        is_asked: &dyn Fn(&str, &str) -> bool,
    ) -> Vec<String> {
        const PART: &str = "only the Workloads that still exist are counted";
        let (mut gaps, ledgers) = (Vec::new(), || self.accounts.values().filter_map(Account::ledger));
        let is_used =
            |queue: &&SmolStr| store.local_queues_of().get(queue).any(|it| is_asked(it.namespace(), queue));
        let queues = store.cluster_queues().keys().filter(is_used);
        let unaccounted: Vec<_> =
            queues.filter(|queue| scheduler.policies().in_force(queue).is_unaccounted).collect();
        if let Some(first) = unaccounted.first() {
            let count = unaccounted.len();
            gaps.push(format!("{count} ClusterQueue(s), such as {first}, keep no ledger under berth/accounting=false, so there {PART}"));
        }
        if ledgers().next().is_none() {
            gaps.push(format!("no usage ledger was found, so {PART}"));
        }
        let is_shown = |ledger: &&Ledger| {
            split(&ledger.local_queue).is_some_and(|key| {
                ledger.series.iter().any(|it| is_asked(key.namespace(), &it.cluster_queue))
            })
        };
        let begun = ledgers()
            .filter(is_shown)
            .filter_map(|ledger| Some((ledger.complete_from?, &ledger.local_queue)));
        let late: Vec<_> = begun.filter(|(from, _)| Seconds::of_day(days.start).0 < *from).collect();
        if let Some((from, queue)) = late.iter().max() {
            let (count, from) = (late.len(), Timestamp::from_second(*from).unwrap_or_default());
            gaps.push(format!("the ledgers of {count} LocalQueue(s) may lack earlier runs; that of {queue} is complete only since {from}"));
        }
        gaps
    }
}

/// Returns the holders whose runs will go into a ledger.
pub(crate) fn accounted_holders<'a>(
    store: &'a Store,
    scheduler: &'a Scheduler,
) -> impl Iterator<Item = &'a WorkloadEntry> {
    store.workloads().holders().map(|(_, it)| it).filter(move |it| is_accounted(store, scheduler, it))
}
