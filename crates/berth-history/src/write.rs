//! Stores a batch: the records, their sums, and how far the history is complete.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_api::history::{Batch, JobRecord, Progress};
use berth_engine::Seconds;
use sqlx::AnyConnection;

use crate::database::Cause;
use crate::page::{OPEN, span_of};
use crate::sql::{Sql, Value, insert, time};
use crate::sums::Sums;

/// One batch deletes at most so many old jobs, so that it stays quick.
const DELETIONS: i64 = 2000;

const JOBS: (&str, &str) = (
    "INSERT INTO jobs",
    " ON CONFLICT (uid) DO UPDATE SET name = excluded.name, submitter = excluded.submitter, \
     local_queue = excluded.local_queue, cluster_queue = excluded.cluster_queue, state = excluded.state, \
     submitted = excluded.submitted, ended = excluded.ended, span = excluded.span, record = excluded.record",
);
const USAGE: (&str, &str) = (
    "INSERT INTO daily_usage",
    " ON CONFLICT (day, cluster, is_copy, namespace, local_queue, cluster_queue, submitter, flavor, resource, is_priced) \
     DO UPDATE SET hours = daily_usage.hours + excluded.hours, \
     lost_hours = daily_usage.lost_hours + excluded.lost_hours, cost = daily_usage.cost + excluded.cost",
);
const WAITS: (&str, &str) = (
    "INSERT INTO daily_waits",
    " ON CONFLICT (day, cluster, is_copy, namespace, cluster_queue, submitter) \
     DO UPDATE SET jobs = daily_waits.jobs + excluded.jobs, seconds = daily_waits.seconds + excluded.seconds, \
     longest = CASE WHEN excluded.longest > daily_waits.longest THEN excluded.longest ELSE daily_waits.longest END",
);
const GAPS: (&str, &str) =
    ("INSERT INTO gaps", " ON CONFLICT (cluster, began, cause) DO UPDATE SET ended = excluded.ended");

pub(crate) async fn store(
    connection: &mut AnyConnection,
    batch: &Batch,
    retention: Option<Duration>,
) -> Result<(), Cause> {
    let before = lock(connection, batch).await?;
    let kept_from = retention.map(|it| batch.at.0.as_second().saturating_sub_unsigned(it.as_secs()));
    let (mut sums, mut rows) = (Sums::default(), Vec::new());
    let mut stored = stored_versions(connection, batch).await?;
    // A Workload may outlast the retention, and its job must not come back and be counted again.
    let is_kept =
        |record: &&JobRecord| record.ended.zip(kept_from).is_none_or(|(end, from)| end.0.as_second() >= from);
    for sighting in batch.records.iter().filter(is_kept) {
        let earlier = stored.remove(sighting.uid.as_str());
        let mut record = earlier.clone().unwrap_or_else(|| sighting.clone());
        record.merge(sighting.clone());
        if earlier.as_ref() != Some(&record) {
            sums.add_news(earlier.as_ref(), &record);
            rows.push(row(&record)?);
        }
    }
    for earlier in gone_unseen(connection, batch).await? {
        let mut record = earlier.clone();
        record.give_up(before.map_or(batch.at, |it| it.complete_until));
        sums.add_news(Some(&earlier), &record);
        rows.push(row(&record)?);
    }
    insert(connection, JOBS, rows).await?;
    add_sums(connection, sums).await?;

    let gaps = batch
        .gaps(before)
        .map(|it| vec![(&batch.cluster).into(), it.from.into(), it.cause.into(), it.until.into()])
        .collect();
    insert(connection, GAPS, gaps).await?;
    let after = batch.progress(before);
    let sql = Sql::new("UPDATE progress SET complete_until = ").value(after.complete_until);
    let sql = sql.text(", has_ended_in_order = ").value(i64::from(after.has_ended_in_order));
    sql.text(" WHERE cluster = ").value(&batch.cluster).run(connection).await?;
    match kept_from {
        Some(second) => delete_before(connection, &batch.cluster, second).await,
        None => Ok(()),
    }
}

/// Writes the cluster's row first, so that two recorders of one cluster take turns. Returns what that row said.
async fn lock(connection: &mut AnyConnection, batch: &Batch) -> Result<Option<Progress>, Cause> {
    let sql = Sql::new("INSERT INTO progress VALUES (").value(&batch.cluster).text(", -1, 0)");
    let sql = sql.text(" ON CONFLICT (cluster) DO UPDATE SET complete_until = progress.complete_until");
    let rows =
        sql.text(" RETURNING complete_until, has_ended_in_order").rows::<(i64, i64)>(connection).await?;
    let known = rows.into_iter().find(|(until, _)| *until >= 0);
    Ok(known.map(|(until, ended)| Progress { complete_until: time(until), has_ended_in_order: ended == 1 }))
}

/// A record that somebody has made unreadable is written anew.
async fn stored_versions(
    connection: &mut AnyConnection,
    batch: &Batch,
) -> Result<BTreeMap<String, JobRecord>, Cause> {
    if batch.records.is_empty() {
        return Ok(BTreeMap::new());
    }
    let uids: Vec<Value> = batch.records.iter().map(|it| (&it.uid).into()).collect();
    let rows = Sql::new("SELECT uid, record FROM jobs WHERE uid IN ")
        .list(uids)
        .rows::<(String, String)>(connection)
        .await?;
    Ok(rows.into_iter().filter_map(|(uid, text)| Some((uid, serde_json::from_str(&text).ok()?))).collect())
}

/// Returns the open records of jobs that a new recorder does not find in the cluster.
async fn gone_unseen(connection: &mut AnyConnection, batch: &Batch) -> Result<Vec<JobRecord>, Cause> {
    let Some(existing) = &batch.existing else { return Ok(Vec::new()) };
    let open = Sql::new("SELECT uid FROM jobs WHERE ended = ")
        .value(OPEN)
        .text(" AND cluster = ")
        .value(&batch.cluster);
    let mut uids = open.rows::<(String,)>(connection).await?;
    uids.retain(|(uid,)| !existing.contains(uid.as_str()));
    let mut records = Vec::new();
    for chunk in uids.chunks(500) {
        let uids: Vec<Value> = chunk.iter().map(|(uid,)| uid.as_str().into()).collect();
        let rows = Sql::new("SELECT record FROM jobs WHERE uid IN ")
            .list(uids)
            .rows::<(String,)>(connection)
            .await?;
        records.extend(rows.iter().filter_map(|(text,)| serde_json::from_str::<JobRecord>(text).ok()));
    }
    Ok(records)
}

fn row(record: &JobRecord) -> Result<Vec<Value>, Cause> {
    let last = record.runs.iter().filter_map(|run| run.end).chain(record.ended).max();
    let ended = last.filter(|_| !record.is_open()).map_or(OPEN, |end| end.0.as_second());
    let names = [
        &record.uid,
        &record.cluster,
        &record.namespace,
        &record.name,
        &record.user,
        &record.local_queue,
        &record.cluster_queue,
    ];
    let mut row = Vec::from(names.map(Value::from));
    let span = span_of(ended.saturating_sub(record.submitted.0.as_second()));
    row.extend([
        record.state.as_str().into(),
        record.submitted.into(),
        ended.into(),
        span.into(),
        serde_json::to_string(record)?.into(),
    ]);
    Ok(row)
}

async fn add_sums(connection: &mut AnyConnection, sums: Sums) -> Result<(), Cause> {
    let usage = sums.usage.into_iter().map(|(key, hours)| {
        let mut row = vec![key.day.into(), key.cluster.into(), i64::from(key.is_copy).into()];
        row.extend(key.names.map(Value::from));
        row.extend([
            i64::from(key.is_priced).into(),
            hours.used.into(),
            hours.lost.into(),
            hours.cost.into(),
        ]);
        row
    });
    let usage = usage.collect();
    insert(connection, USAGE, usage).await?;
    let waits = sums.waits.into_iter().map(|((day, cluster, is_copy, namespace, queue, user), waits)| {
        let mut row = vec![
            day.into(),
            cluster.into(),
            i64::from(is_copy).into(),
            namespace.into(),
            queue.into(),
            user.into(),
        ];
        row.extend([waits.jobs, waits.seconds, waits.longest].map(Value::from));
        row
    });
    let waits = waits.collect();
    insert(connection, WAITS, waits).await
}

async fn delete_before(connection: &mut AnyConnection, cluster: &str, second: i64) -> Result<(), Cause> {
    let own = |text, bound: i64| Sql::new(text).value(bound).text(" AND cluster = ").value(cluster);
    let jobs = own("DELETE FROM jobs WHERE uid IN (SELECT uid FROM jobs WHERE ended < ", second);
    jobs.text(" LIMIT ").value(DELETIONS).text(")").run(connection).await?;
    // A time zone's day may end a day after UTC's.
    let day = Seconds(second).day() - 1;
    own("DELETE FROM daily_usage WHERE day < ", day).run(connection).await?;
    own("DELETE FROM daily_waits WHERE day < ", day).run(connection).await?;
    own("DELETE FROM gaps WHERE ended < ", second).run(connection).await
}
