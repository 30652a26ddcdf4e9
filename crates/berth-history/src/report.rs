//! Usage, cost and waits over some days, from the daily sums and the runs that go on.

use std::collections::BTreeMap;
use std::ops::Range;

use berth_api::SmolStr;
use berth_api::history::{Gap, JobRecord, State};
use berth_engine::{Period, Seconds};
use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;

use crate::Visible;
use crate::database::Cause;
use crate::page::OPEN;
use crate::sql::{Sql, gaps, time};
use crate::sums::{Hours, Sums};

const MAX_ROWS: usize = 200_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct ReportFilter {
    /// The first and the last day, in each queue's time zone.
    pub from: Option<Date>,
    pub to: Option<Date>,
    /// `day`, `week` or `month`. With anything else, all the days are one period.
    pub period: SmolStr,
    pub namespace: Option<SmolStr>,
    pub cluster_queue: Option<SmolStr>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub usage: Vec<UsageRow>,
    /// They cover all the days together.
    pub waits: Vec<WaitRow>,
    pub gaps: Vec<Gap>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UsageRow {
    /// The period's first day.
    pub period: Date,
    pub namespace: SmolStr,
    pub local_queue: SmolStr,
    pub cluster_queue: SmolStr,
    pub user: SmolStr,
    pub flavor: SmolStr,
    pub resource: SmolStr,
    pub hours: f64,
    /// The part of the hours whose work was lost to preemption.
    pub lost_hours: f64,
    /// Hours that had no price have a row of their own.
    pub cost: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WaitRow {
    pub cluster_queue: SmolStr,
    pub user: SmolStr,
    pub jobs: i64,
    pub seconds: i64,
    pub longest_seconds: i64,
}

const EPOCH: Date = Date::constant(1970, 1, 1);

impl ReportFilter {
    /// Returns the days, counted from the epoch.
    pub fn days(&self) -> Range<i64> {
        let day = |date: Date| date.duration_since(EPOCH).as_hours() / 24;
        self.from.map_or(i64::MIN, day)..self.to.map_or(i64::MAX, |last| day(last) + 1)
    }

    fn period_around(&self, day: i64) -> Range<i64> {
        let period =
            [Period::Day, Period::Week, Period::Month].into_iter().find(|it| it.as_str() == self.period);
        period.map_or(self.days().start.max(0)..i64::MAX, |period| period.around(day))
    }

    /// Adds the conditions on a table of daily sums. Over several clusters, a job counts where it was submitted.
    fn narrow(&self, sql: Sql, days: Range<i64>, visible: &Visible) -> Sql {
        let sql =
            sql.text(" WHERE day >= ").value(days.start).text(" AND day < ").value(days.end).within(visible);
        let sql = sql
            .given(" AND namespace = ", self.namespace.as_ref())
            .given(" AND cluster_queue = ", self.cluster_queue.as_ref());
        sql.text(if visible.cluster.is_none() { " AND is_copy = 0" } else { "" })
    }
}

/// The key is the period's first day, the names of a row, and whether its hours had a price.
type Totals = BTreeMap<(i64, [String; 6], bool), Hours>;

pub(crate) async fn read(
    connection: &mut AnyConnection,
    filter: &ReportFilter,
    visible: &Visible,
    now: i64,
) -> Result<Report, Cause> {
    let days = filter.days();
    let mut totals = ended_runs(connection, filter, visible).await?;
    for (key, hours) in open_runs(connection, filter, visible, now).await?.usage {
        if days.contains(&key.day) && filter.cluster_queue.as_ref().is_none_or(|name| *name == key.names[2]) {
            let total =
                totals.entry((filter.period_around(key.day).start, key.names, key.is_priced)).or_default();
            (total.used, total.cost) = (total.used + hours.used, total.cost + hours.cost);
        }
    }
    let row = |((first, names, is_priced), hours): ((i64, [String; 6], bool), Hours)| {
        let [namespace, local_queue, cluster_queue, user, flavor, resource] = names.map(SmolStr::from);
        let period = jiff::tz::Offset::UTC.to_datetime(time(Seconds::of_day(first).0).0).date();
        let cost = is_priced.then_some(hours.cost);
        UsageRow {
            period,
            namespace,
            local_queue,
            cluster_queue,
            user,
            flavor,
            resource,
            hours: hours.used,
            lost_hours: hours.lost,
            cost,
        }
    };

    let sql = Sql::new(
        "SELECT cluster_queue, submitter, CAST(SUM(jobs) AS BIGINT), CAST(SUM(seconds) AS BIGINT), MAX(longest) FROM daily_waits",
    );
    let sql = filter.narrow(sql, days.clone(), visible).text(" GROUP BY cluster_queue, submitter");
    let waits = sql.rows::<(String, String, i64, i64, i64)>(connection).await?;
    let wait = |(queue, user, jobs, seconds, longest_seconds): (String, String, _, _, _)| WaitRow {
        cluster_queue: queue.into(),
        user: user.into(),
        jobs,
        seconds,
        longest_seconds,
    };
    // A time zone's day may begin or end up to a day from UTC's.
    let period = Seconds::of_day(days.start).plus(-86_400).0..Seconds::of_day(days.end).plus(86_400).0;
    let gaps = gaps(connection, visible, period, now).await?;
    Ok(Report {
        usage: totals.into_iter().map(row).collect(),
        waits: waits.into_iter().map(wait).collect(),
        gaps,
    })
}

/// The database sums each period that has any usage.
async fn ended_runs(
    connection: &mut AnyConnection,
    filter: &ReportFilter,
    visible: &Visible,
) -> Result<Totals, Cause> {
    const NAMES: &str = "namespace, local_queue, cluster_queue, submitter, flavor, resource, is_priced";
    type Row = (String, String, String, String, String, String, i64, f64, f64, f64);
    let (mut totals, mut days) = (Totals::new(), filter.days());
    loop {
        let first = filter
            .narrow(Sql::new("SELECT day FROM daily_usage"), days.clone(), visible)
            .text(" ORDER BY day LIMIT 1");
        let Some((day,)) = first.rows::<(i64,)>(connection).await?.pop() else { return Ok(totals) };
        let period = filter.period_around(day);
        let sql =
            Sql::new("SELECT ").text(NAMES).text(", SUM(hours), SUM(lost_hours), SUM(cost) FROM daily_usage");
        let sql = filter.narrow(sql, day..period.end.min(days.end), visible).text(" GROUP BY ").text(NAMES);
        for (namespace, local, queue, user, flavor, resource, is_priced, used, lost, cost) in
            sql.rows::<Row>(connection).await?
        {
            totals.insert(
                (period.start, [namespace, local, queue, user, flavor, resource], is_priced == 1),
                Hours { used, lost, cost },
            );
        }
        if totals.len() > MAX_ROWS {
            return Err(Cause::TooLarge(MAX_ROWS));
        }
        days.start = period.end;
    }
}

/// A run that goes on counts for as long as its recorder has vouched for it, or until now if that is at work.
async fn open_runs(
    connection: &mut AnyConnection,
    filter: &ReportFilter,
    visible: &Visible,
    now: i64,
) -> Result<Sums, Cause> {
    let started =
        State::ALL.into_iter().filter(|state| *state != State::Waiting).map(|state| state.as_str().into());
    let sql = Sql::new(
        "SELECT record, (SELECT complete_until FROM progress WHERE progress.cluster = jobs.cluster) FROM jobs WHERE ended = ",
    );
    let sql = sql
        .value(OPEN)
        .text(" AND state IN ")
        .list(started)
        .within(visible)
        .given(" AND namespace = ", filter.namespace.as_ref());
    let mut sums = Sums::default();
    for (text, complete_until) in sql.rows::<(String, i64)>(connection).await? {
        let record: JobRecord = serde_json::from_str(&text)?;
        let until = if crate::sql::is_silent(complete_until, now) { complete_until } else { now };
        for run in record
            .runs
            .iter()
            .filter(|run| run.end.is_none() && (visible.cluster.is_some() || !record.is_copy))
        {
            let mut run = run.clone();
            run.close(time(until));
            sums.add_run(&record, &run);
        }
    }
    Ok(sums)
}
