//! Fills a database with a year of jobs, and times pages and a month's report.
//!
//! `cargo bench -p berth-history -- sqlite|postgres [JOBS]`
#![allow(clippy::unwrap_used)]

use std::time::Instant;

use berth_api::Time;
use berth_api::history::{Batch, JobRecord, Run, State, Usage};
use berth_history::{Database, Filter, ReportFilter, Visible};
use berth_testbed::Postgres;
use sqlx::{AnyConnection, AssertSqlSafe, Connection};

/// The year 2026.
const YEAR: std::ops::Range<i64> = 1_767_225_600..1_798_761_600;

fn at(second: i64) -> Time {
    Time(jiff::Timestamp::constant(second, 0))
}

/// 1,000 users in 50 teams have jobs of up to an hour, and one job in a hundred takes two days. All of them run every
/// day, on two flavors with three resources. The rows are made in SQL, since that takes minutes and not hours.
fn filling(jobs: i64) -> [String; 4] {
    let usage = ["cpu", "memory", "nvidia.com/gpu"].map(|resource| Usage {
        flavor: "a100".into(),
        resource: resource.into(),
        amount: 8.0,
        cost_per_hour: Some(2.5),
    });
    let mut run = Run { usage: usage.into(), nodes: ["node-0001".into()].into(), ..Run::default() };
    run.close(at(1234));
    let record = serde_json::to_string(&JobRecord { runs: vec![run], ..JobRecord::default() }).unwrap();
    let numbers = |count: i64| {
        format!(
            "WITH RECURSIVE numbers(n) AS (SELECT CAST(0 AS BIGINT) UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {count})"
        )
    };
    let (end, first_day) =
        (format!("{} + n * {} / {jobs}", YEAR.start, YEAR.end - YEAR.start), YEAR.start / 86_400);
    let (team, user) = ("'team-' || (n % 50)", "'user-' || (n % 1000)");
    [
        format!(
            "{} INSERT INTO jobs SELECT 'uid-' || (100000000 + n), 'one', {team}, 'job-' || (100000000 + n), {user}, 'main', {team}, \
             CASE WHEN n % 19 = 0 THEN 'failed' ELSE 'finished' END, {end} - CASE WHEN n % 101 = 0 THEN 172800 ELSE n % 3600 END, {end}, \
             CASE WHEN n % 101 = 0 THEN 2 ELSE 0 END, '{record}' FROM numbers",
            numbers(jobs)
        ),
        format!(
            "{} INSERT INTO daily_usage SELECT {first_day} + n / 6000, 'one', 0, {team}, 'main', {team}, {user}, \
             'flavor-' || (n / 1000 % 2), 'resource-' || (n / 2000 % 3), 1, 8.5, 0.5, 21.25 FROM numbers",
            numbers(365 * 6000)
        ),
        format!(
            "{} INSERT INTO daily_waits SELECT {first_day} + n / 1000, 'one', 0, {team}, {team}, {user}, 14, 900, 300 FROM numbers",
            numbers(365 * 1000)
        ),
        // The filling leaves a log of gigabytes, which real batches never do.
        "PRAGMA wal_checkpoint(TRUNCATE)".to_owned(),
    ]
}

async fn time(name: &str, work: impl AsyncFn() -> usize) {
    let (mut times, mut rows) = (Vec::new(), 0);
    for _ in 0..5 {
        let began = Instant::now();
        rows = work().await;
        times.push(began.elapsed());
    }
    times.sort();
    println!("{name:32} {rows:6} rows   median {:9.1?}   slowest {:9.1?}", times[2], times[4]);
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let arguments: Vec<_> = std::env::args().collect();
    let Some(engine) = arguments.iter().find(|it| *it == "sqlite" || *it == "postgres") else { return };
    let jobs = arguments.iter().find_map(|it| it.parse().ok()).unwrap_or(5_000_000);
    let (folder, server) =
        (tempfile::tempdir().unwrap(), (engine == "postgres").then(|| Postgres::start().unwrap()));
    let url = server.as_ref().map_or(format!("sqlite:{}/history.db", folder.path().display()), Postgres::url);
    let database = Database::for_writing(url.parse().unwrap(), None);
    database.store(&Batch { cluster: "one".into(), at: at(YEAR.end), ..Batch::default() }).await.unwrap();
    let mut connection = AnyConnection::connect(&url).await.unwrap();
    let mut statements = filling(jobs);
    if server.is_some() {
        // PostgreSQL does this by itself within minutes.
        "ANALYZE".clone_into(&mut statements[3]);
    } else {
        sqlx::raw_sql("PRAGMA cache_size = -2000000").execute(&mut connection).await.unwrap();
    }
    for statement in statements {
        sqlx::raw_sql(AssertSqlSafe(statement)).execute(&mut connection).await.unwrap();
    }
    connection.close().await.unwrap();

    let (all, middle) = (|| Filter { limit: 100, ..Filter::default() }, YEAR.start + 180 * 86_400);
    let cluster = Visible { cluster: Some("one".into()), namespaces: None };
    let tenant = Visible { namespaces: Some(vec!["team-7".into(), "team-8".into()]), ..cluster.clone() };
    let pages = [
        ("the latest", all(), &cluster),
        ("two visible namespaces", all(), &tenant),
        ("a user", Filter { user: Some("user-7".into()), ..all() }, &cluster),
        ("a queue", Filter { queue: Some("team-7".into()), ..all() }, &cluster),
        ("a name", Filter { name: Some("job-100001234".into()), ..all() }, &cluster),
        ("a name, as a tenant", Filter { name: Some("job-100001207".into()), ..all() }, &tenant),
        (
            "a user's failed jobs",
            Filter { user: Some("user-7".into()), state: Some(State::Failed), ..all() },
            &cluster,
        ),
        (
            "a week half a year ago",
            Filter { since: Some(at(middle)), until: Some(at(middle + 7 * 86_400)), ..all() },
            &cluster,
        ),
    ];
    for (name, filter, visible) in pages {
        time(name, async || database.page(&filter, visible, YEAR.end).await.unwrap().jobs.len()).await;
    }
    let month = ReportFilter {
        from: "2026-07-01".parse().ok(),
        to: "2026-07-31".parse().ok(),
        ..ReportFilter::default()
    };
    time("a month's report", async || database.report(&month, &cluster, YEAR.end).await.unwrap().usage.len())
        .await;
}
