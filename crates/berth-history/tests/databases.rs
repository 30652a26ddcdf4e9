//! One suite, on SQLite and with `--ignored` on a real PostgreSQL.
#![allow(clippy::unwrap_used)]

use std::collections::BTreeSet;
use std::time::Duration;

use berth_api::Time;
use berth_api::history::{Batch, JobRecord, Run, State, Stop, Usage};
use berth_history::{Database, Filter, Location, ReportFilter, Visible};
use berth_testbed::Postgres;
use sqlx::{AnyConnection, Connection};

const DAY: i64 = 86_400;
const NOW: i64 = 400 * DAY;
const ODD: &str = "x'); DROP TABLE jobs; --\0\n%_\u{202e}";

fn at(second: i64) -> Time {
    Time(jiff::Timestamp::constant(second, 0))
}

/// It waits for a minute, and then runs on two GPUs at 3 an hour each.
fn job(name: &str, start: i64, end: Option<i64>) -> JobRecord {
    let usage =
        vec![Usage { flavor: "a100".into(), resource: "gpu".into(), amount: 2.0, cost_per_hour: Some(6.0) }];
    let mut run = Run {
        start: at(start),
        admitted: at(start),
        usage,
        local_queue: "main".into(),
        cluster_queue: "lab".into(),
        ..Run::default()
    };
    end.into_iter().for_each(|end| run.close(at(end)));
    JobRecord {
        uid: name.into(),
        name: name.into(),
        namespace: "team".into(),
        user: "ada".into(),
        local_queue: "main".into(),
        cluster_queue: "lab".into(),
        state: if end.is_some() { State::Finished } else { State::Running },
        submitted: at(start - 60),
        ended: end.map(at),
        runs: vec![run],
        ..JobRecord::default()
    }
}

/// Each case has a cluster of its own in the one database.
struct Cluster<'a>(&'a Database, &'static str);

impl Cluster<'_> {
    fn batch(&self, records: Vec<JobRecord>) -> Batch {
        let own = |it: JobRecord| JobRecord {
            cluster: self.1.into(),
            uid: format!("{}-{}", self.1, it.uid).into(),
            ..it
        };
        Batch {
            cluster: self.1.into(),
            at: at(NOW),
            records: records.into_iter().map(own).collect(),
            is_complete: true,
            ..Batch::default()
        }
    }

    async fn store(&self, records: Vec<JobRecord>) {
        self.0.store(&self.batch(records)).await.unwrap();
    }

    fn visible(&self) -> Visible {
        Visible { cluster: Some(self.1.into()), namespaces: None }
    }

    /// Reads every page, of two jobs each.
    async fn names(&self, mut filter: Filter) -> Vec<String> {
        let mut names = Vec::new();
        filter.limit = 2;
        loop {
            let page = self.0.page(&filter, &self.visible(), NOW).await.unwrap();
            names.extend(page.jobs.iter().map(|it| it.name.to_string()));
            filter.after = page.next;
            if filter.after.is_none() {
                return names;
            }
        }
    }

    /// Returns the hours, the lost hours and the cost of each day.
    async fn days(&self) -> Vec<(f64, f64, f64)> {
        let filter = ReportFilter { period: "day".into(), ..ReportFilter::default() };
        let report = self.0.report(&filter, &self.visible(), NOW).await.unwrap();
        report.usage.iter().map(|it| (it.hours, it.lost_hours, it.cost.unwrap())).collect()
    }
}

async fn a_job_is_counted_once_however_often_it_is_stored(cluster: Cluster<'_>) {
    cluster.store(vec![job("train", NOW - 7200, None)]).await;
    assert_eq!(cluster.days().await, [(4.0, 0.0, 12.0)]);
    let mut ended = job("train", NOW - 7200, Some(NOW - 3600));
    ended.runs[0].stopped = Some(Stop { lost_seconds: Some(1800), ..Stop::default() });
    let batch = cluster.batch(vec![ended]);
    let (first, second) = tokio::join!(cluster.0.store(&batch), cluster.0.store(&batch));
    first.and(second).unwrap();
    assert_eq!(cluster.names(Filter::default()).await, ["train"]);
    assert_eq!(cluster.days().await, [(2.0, 1.0, 6.0)]);
    let waits = cluster.0.report(&ReportFilter::default(), &cluster.visible(), NOW).await.unwrap().waits;
    assert_eq!((waits.len(), waits[0].jobs, waits[0].seconds), (1, 1, 60));
}

async fn days_are_those_of_the_queues_time_zone(cluster: Cluster<'_>) {
    let record = job("night", 100 * DAY - 3 * 3600, Some(100 * DAY));
    cluster.store(vec![JobRecord { time_zone: "Europe/Berlin".into(), ..record }]).await;
    assert_eq!(cluster.days().await, [(4.0, 0.0, 12.0), (2.0, 0.0, 6.0)]);
}

async fn filters_find_their_jobs_page_by_page(cluster: Cluster<'_>) {
    let other = JobRecord {
        namespace: "other".into(),
        user: ODD.into(),
        local_queue: "side".into(),
        state: State::Failed,
        ..job("odd", 9 * DAY, Some(9 * DAY + 1))
    };
    let lengths = [("minute", 60), ("week", 7 * DAY), ("year", 300 * DAY)];
    let mut jobs = Vec::from(lengths.map(|(name, length)| job(name, 10 * DAY, Some(10 * DAY + length))));
    jobs.extend([other, job("open", 10 * DAY, None), job("late", 20 * DAY, Some(20 * DAY + 60))]);
    cluster.store(jobs).await;
    let all = Filter::default;
    let cases: [(Filter, &[&str]); 9] = [
        (all(), &["open", "year", "late", "week", "minute", "odd"]),
        (Filter { user: Some(ODD.into()), ..all() }, &["odd"]),
        (Filter { user: Some("%".into()), ..all() }, &[]),
        (Filter { namespace: Some("other".into()), ..all() }, &["odd"]),
        (Filter { queue: Some("side".into()), ..all() }, &["odd"]),
        (Filter { queue: Some("lab".into()), state: Some(State::Running), ..all() }, &["open"]),
        (Filter { name: Some("week".into()), ..all() }, &["week"]),
        (Filter { since: Some(at(11 * DAY)), until: Some(at(12 * DAY)), ..all() }, &["open", "year", "week"]),
        (Filter { until: Some(at(10 * DAY + 30)), ..all() }, &["open", "year", "week", "minute", "odd"]),
    ];
    for (filter, expected) in cases {
        assert_eq!(cluster.names(filter.clone()).await, expected, "{filter:?}");
    }
}

async fn a_reader_learns_no_name_of_another_namespace(cluster: Cluster<'_>) {
    let mut victim = job("victim", DAY, Some(2 * DAY));
    victim.runs[0].stopped = Some(Stop { by: Some("other/secret".into()), ..Stop::default() });
    cluster
        .store(vec![
            victim,
            JobRecord { namespace: "other".into(), user: "secret".into(), ..job("secret", DAY, None) },
        ])
        .await;
    let own = Visible { namespaces: Some(vec!["team".into()]), ..cluster.visible() };
    for namespace in [None, Some("other".into())] {
        let page = cluster
            .0
            .page(&Filter { namespace: namespace.clone(), limit: 9, ..Filter::default() }, &own, NOW)
            .await
            .unwrap();
        let report = cluster
            .0
            .report(&ReportFilter { namespace: namespace.clone(), ..ReportFilter::default() }, &own, NOW)
            .await
            .unwrap();
        assert_eq!(page.jobs.len(), usize::from(namespace.is_none()));
        assert!(!format!("{page:?}{report:?}").contains("secret"));
    }
}

async fn what_went_unseen_ends_and_leaves_a_gap(cluster: Cluster<'_>) {
    let before = cluster.batch(vec![job("gone", NOW - 7200, None), job("stays", NOW - 7200, None)]);
    cluster.0.store(&Batch { at: at(NOW - 3600), ..before.clone() }).await.unwrap();
    let gaps = async || cluster.0.page(&Filter::default(), &cluster.visible(), NOW).await.unwrap().gaps;
    assert_eq!(gaps().await[0].cause, "the recorder was behind or had stopped");
    let existing = Some(BTreeSet::from([before.records[1].uid.clone()]));
    cluster.0.store(&Batch { existing, ..cluster.batch(Vec::new()) }).await.unwrap();
    assert_eq!(cluster.names(Filter { state: Some(State::Unknown), ..Filter::default() }).await, ["gone"]);
    assert_eq!(
        Vec::from_iter(gaps().await.iter().map(|it| (it.from, it.until))),
        [(at(NOW - 3600), at(NOW))]
    );
    assert_eq!(cluster.days().await, [(6.0, 0.0, 18.0)]);
}

async fn suite(url: &str, driver_url: &str) {
    let location: Location = url.parse().unwrap();
    let database = Database::for_writing(location.clone(), None);
    a_job_is_counted_once_however_often_it_is_stored(Cluster(&database, "once")).await;
    days_are_those_of_the_queues_time_zone(Cluster(&database, "zone")).await;
    filters_find_their_jobs_page_by_page(Cluster(&database, "filters")).await;
    a_reader_learns_no_name_of_another_namespace(Cluster(&database, "rights")).await;
    what_went_unseen_ends_and_leaves_a_gap(Cluster(&database, "gaps")).await;

    let all =
        database.page(&Filter { limit: 1000, ..Filter::default() }, &Visible::default(), NOW).await.unwrap();
    let mut namespaces = Vec::from_iter(all.jobs.iter().map(|it| it.namespace.to_string()));
    namespaces.sort();
    namespaces.dedup();
    assert_eq!(database.namespaces().await.unwrap(), namespaces);

    let forgetful = Database::for_writing(location.clone(), Some(Duration::from_hours(24 * 200)));
    let (cluster, reader) = (Cluster(&forgetful, "filters"), Database::for_reading(location.clone()));
    cluster.store(vec![job("minute", 10 * DAY, Some(10 * DAY + 60))]).await;
    assert_eq!(Cluster(&reader, "filters").names(Filter::default()).await, ["open", "year"]);
    assert_eq!(Cluster(&reader, "zone").names(Filter::default()).await, ["night"]);
    for charts in ["[]", "[1]"] {
        database.save_charts("one", charts.to_owned()).await.unwrap();
        assert_eq!(reader.charts("one").await.unwrap().as_deref(), Some(charts));
    }

    let mut connection = AnyConnection::connect(driver_url).await.unwrap();
    sqlx::query("UPDATE berth_migrations SET version = 99").execute(&mut connection).await.unwrap();
    for later in [database, Database::for_writing(location, None)] {
        let error =
            later.store(&Cluster(&later, "later").batch(vec![job("new", DAY, None)])).await.unwrap_err();
        assert!(error.to_string().contains("version 99, from a later Berth"), "{error}");
    }
    assert!(
        sqlx::query("SELECT uid FROM jobs WHERE cluster = 'later'")
            .fetch_all(&mut connection)
            .await
            .unwrap()
            .is_empty()
    );
}

#[tokio::test]
async fn on_sqlite() {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite:{}/history.db", folder.path().display());
    suite(&url, &url).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn on_postgres() {
    let server = Postgres::start().unwrap();
    suite(&server.url(), &server.url()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_database_that_comes_back_is_used_again_and_no_error_has_its_password() {
    let server = Postgres::start().unwrap();
    let database = Database::for_writing(server.url().parse().unwrap(), None);
    let cluster = Cluster(&database, "one");
    for name in ["first", "second"] {
        server.stop().unwrap();
        let error = database.store(&cluster.batch(Vec::new())).await.unwrap_err();
        assert!(!format!("{error} {error:?}").contains(Postgres::PASSWORD), "{error}");
        server.resume().unwrap();
        cluster.store(vec![job(name, DAY, None)]).await;
    }
    assert_eq!(cluster.names(Filter::default()).await, ["second", "first"]);
}

#[tokio::test]
async fn a_wrong_place_is_named_and_left_alone() {
    for (url, cause) in [
        ("mysql://a:hunter2@b", "expected sqlite:PATH"),
        ("postgres://a:hunter2@b:port/c", "not valid"),
        ("sqlite:", "needs the path"),
    ] {
        let error = url.parse::<Location>().err().unwrap();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
    let folder = tempfile::tempdir().unwrap();
    let (notes, absent) = (folder.path().join("my notes?.txt"), folder.path().join("absent.db"));
    std::fs::write(&notes, "dear diary ".repeat(99)).unwrap();
    let at = |path: &std::path::Path| format!("sqlite:{}", path.display()).parse().unwrap();
    let error =
        Database::for_writing(at(&notes), None).store(&Batch::default()).await.unwrap_err().to_string();
    assert!(error.contains("my notes?.txt") && error.contains("not a database"), "{error}");
    assert_eq!(std::fs::read_to_string(&notes).unwrap(), "dear diary ".repeat(99));
    assert!(Database::for_reading(at(&absent)).charts("").await.is_err() && !absent.exists());
}
