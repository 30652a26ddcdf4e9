//! A database, with its connections and the version of its schema.

use std::sync::Arc;
use std::time::Duration;

use berth_api::history::{Batch, Sink};
use sqlx::any::AnyPoolOptions;
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::{AnyConnection, AnyPool, Connection, SqlStr};
use tokio::sync::{OnceCell, Semaphore};

use crate::page::{self, Filter, Page};
use crate::report::{self, Report, ReportFilter};
use crate::sql::Sql;
use crate::{Location, Visible, write};

/// A released migration never changes. A change to the schema is the next file.
const MIGRATIONS: [&str; 1] = [include_str!("../migrations/0001_history.sql")];
const TIMEOUT: Duration = Duration::from_secs(60);
/// The API server waits five seconds for the manager, and the cause of a failure must get there sooner.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// One more connection is kept for writing, so that no number of readers holds that up.
const READERS: u32 = 3;

#[derive(Debug, thiserror::Error)]
#[error("the history in {place}: {cause}")]
pub struct Error {
    place: String,
    cause: Cause,
}

impl Error {
    /// Says what is wrong, and nothing of where the database is or what it has answered.
    pub fn for_tenants(&self) -> String {
        match self.cause {
            Cause::TooLarge(_) | Cause::Timeout | Cause::Unreachable => {
                format!("the history: {}", self.cause)
            }
            _ => "the history's database fails; the manager's log has the cause".to_owned(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Cause {
    #[error("{0}")]
    Driver(#[from] sqlx::Error),
    #[error("{0}")]
    Migration(MigrateError),
    #[error("its schema has version {0}, from a later Berth; this one knows versions up to {last}", last = MIGRATIONS.len())]
    LaterSchema(i64),
    #[error("a record cannot be read: {0}")]
    Record(#[from] serde_json::Error),
    #[error("the answer would have over {0} rows; ask for fewer days or one namespace")]
    TooLarge(usize),
    #[error("there is no answer after {} seconds", TIMEOUT.as_secs())]
    Timeout,
    #[error("the database takes no connection")]
    Unreachable,
}

/// Clones share the connections. Nothing is opened until it is needed, and a database that is down is tried again.
#[derive(Clone)]
pub struct Database(Arc<Shared>);

struct Shared {
    location: Location,
    may_write: bool,
    retention: Option<Duration>,
    pool: OnceCell<AnyPool>,
    readers: Semaphore,
}

impl Database {
    /// It creates or upgrades the tables. With a `retention`, jobs that ended longer ago are deleted.
    pub fn for_writing(location: Location, retention: Option<Duration>) -> Self {
        Self::new(location, true, retention)
    }

    pub fn for_reading(location: Location) -> Self {
        Self::new(location, false, None)
    }

    fn new(location: Location, may_write: bool, retention: Option<Duration>) -> Self {
        sqlx::any::install_default_drivers();
        Self(Arc::new(Shared {
            location,
            may_write,
            retention,
            pool: OnceCell::new(),
            readers: Semaphore::new(READERS as usize),
        }))
    }

    pub fn sink(&self) -> Sink {
        let database = self.clone();
        Arc::new(move |batch| {
            let database = database.clone();
            Box::pin(async move { database.store(&batch).await.map_err(|error| error.to_string()) })
        })
    }

    /// Stores all of the batch, or nothing.
    pub async fn store(&self, batch: &Batch) -> Result<(), Error> {
        self.named(async {
            let mut connection = self.connection().await?;
            let mut transaction = connection.begin().await?;
            write::store(&mut transaction, batch, self.0.retention).await?;
            Ok(transaction.commit().await?)
        })
        .await
    }

    /// `now` is in seconds since 1970, here and below.
    pub async fn page(&self, filter: &Filter, visible: &Visible, now: i64) -> Result<Page, Error> {
        self.named(async {
            let _turn = self.0.readers.acquire().await;
            page::read(&mut *self.connection().await?, filter, visible, now).await
        })
        .await
    }

    pub async fn report(&self, filter: &ReportFilter, visible: &Visible, now: i64) -> Result<Report, Error> {
        self.named(async {
            let _turn = self.0.readers.acquire().await;
            report::read(&mut *self.connection().await?, filter, visible, now).await
        })
        .await
    }

    /// Returns every namespace that has had a job, at the cost of one step in an index for each.
    pub async fn namespaces(&self) -> Result<Vec<String>, Error> {
        let sql = Sql::new(
            "WITH RECURSIVE found (name) AS (SELECT MIN(namespace) FROM jobs UNION ALL \
             SELECT (SELECT MIN(namespace) FROM jobs WHERE namespace > found.name) FROM found WHERE name IS NOT NULL) \
             SELECT name FROM found WHERE name IS NOT NULL",
        );
        self.named(async {
            let _turn = self.0.readers.acquire().await;
            let rows = sql.rows::<(String,)>(&mut *self.connection().await?).await?;
            Ok(rows.into_iter().map(|row| row.0).collect())
        })
        .await
    }

    /// Returns what a dashboard has saved of its charts.
    pub async fn charts(&self, cluster: &str) -> Result<Option<String>, Error> {
        self.named(async {
            let sql = Sql::new("SELECT charts FROM charts WHERE cluster = ").value(cluster);
            Ok(sql.rows::<(String,)>(&mut *self.connection().await?).await?.pop().map(|row| row.0))
        })
        .await
    }

    pub async fn save_charts(&self, cluster: &str, charts: String) -> Result<(), Error> {
        self.named(async {
            let sql = Sql::new("INSERT INTO charts VALUES ").list([cluster.into(), charts.into()]);
            let sql = sql.text(" ON CONFLICT (cluster) DO UPDATE SET charts = excluded.charts");
            sql.run(&mut *self.connection().await?).await
        })
        .await
    }

    async fn named<T>(&self, work: impl Future<Output = Result<T, Cause>>) -> Result<T, Error> {
        let result = tokio::time::timeout(TIMEOUT, work).await.unwrap_or(Err(Cause::Timeout));
        result.map_err(|cause| Error { place: self.0.location.to_string(), cause })
    }

    /// The version is read each time, since another replica may have been upgraded meanwhile.
    async fn connection(&self) -> Result<sqlx::pool::PoolConnection<sqlx::Any>, Cause> {
        let mut connection = match self.0.pool.get_or_try_init(|| self.open()).await?.acquire().await {
            Err(sqlx::Error::PoolTimedOut) => return Err(Cause::Unreachable),
            connection => connection?,
        };
        let versions =
            Sql::new("SELECT version FROM berth_migrations").rows::<(i64,)>(&mut connection).await?;
        match versions
            .into_iter()
            .map(|row| row.0)
            .find(|version| usize::try_from(*version).is_ok_and(|it| it > MIGRATIONS.len()))
        {
            Some(version) => Err(Cause::LaterSchema(version)),
            None => Ok(connection),
        }
    }

    async fn open(&self) -> Result<AnyPool, Cause> {
        let options = self.0.location.options(self.0.may_write)?;
        // A pool would only say that it has timed out, and not why.
        let mut connection = AnyConnection::connect_with(&options).await?;
        if self.0.may_write {
            migrator().run_direct(None, &mut connection, false).await.map_err(|error| match error {
                MigrateError::VersionMissing(version) => Cause::LaterSchema(version),
                other => Cause::Migration(other),
            })?;
            if self.0.location.is_sqlite() {
                // Readers and the writer then do not wait for each other.
                Sql::new("PRAGMA journal_mode = WAL").run(&mut connection).await?;
            }
        }
        connection.close().await?;
        Ok(AnyPoolOptions::new()
            .max_connections(READERS + 1)
            .acquire_timeout(CONNECT_TIMEOUT)
            .connect_lazy_with(options))
    }
}

fn migrator() -> Migrator {
    let migration = |(version, text)| {
        Migration::new(version, "history".into(), MigrationType::Simple, SqlStr::from_static(text), false)
    };
    let mut migrator = Migrator::with_migrations((1..).zip(MIGRATIONS).map(migration).collect());
    migrator.dangerous_set_table_name("berth_migrations");
    migrator
}
