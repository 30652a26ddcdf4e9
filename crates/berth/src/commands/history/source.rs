//! Where a command reads the history: through the manager, or from the database.

use berth_api::history::Gap;
use berth_history::{Database, Filter, MAX_PAGE, Page, Report, ReportFilter, Visible};
use clap::Args;
use jiff::Timestamp;

use super::location;
use crate::commands::connection::{Cluster, Connection};
use crate::commands::warn;

const MAX_GAPS_SHOWN: usize = 3;

#[derive(Debug, Args)]
#[command(about = None, long_about = None)]
pub(crate) struct SourceFlag {
    /// Read the history from this database, and not through the manager
    #[arg(long, value_name = "URL")]
    database: Option<String>,
}

pub(crate) enum Source {
    Manager(Cluster),
    Database(Database),
}

impl SourceFlag {
    pub(crate) fn is_given(&self) -> bool {
        self.database.is_some()
    }

    pub(crate) async fn open(&self, connection: &Connection) -> anyhow::Result<Source> {
        Ok(match &self.database {
            Some(url) => Source::at("--database", url)?,
            None => Source::Manager(connection.open().await?),
        })
    }
}

impl Source {
    pub(crate) fn at(flag: &str, url: &str) -> anyhow::Result<Self> {
        Ok(Self::Database(Database::for_reading(location(flag, url)?)))
    }

    /// Reads pages until it has `limit` jobs.
    pub(crate) async fn jobs(&self, mut filter: Filter, limit: usize) -> anyhow::Result<Page> {
        let mut all = Page::default();
        loop {
            filter.limit = (limit - all.jobs.len()).min(MAX_PAGE);
            let page: Page = match self {
                Self::Manager(cluster) => cluster.ask_manager("history", &filter).await?,
                Self::Database(it) => {
                    it.page(&filter, &Visible::default(), Timestamp::now().as_second()).await?
                }
            };
            all.jobs.extend(page.jobs);
            (all.gaps, all.next) = (page.gaps, page.next.clone());
            filter.after = page.next;
            if filter.after.is_none() || all.jobs.len() >= limit {
                return Ok(all);
            }
        }
    }

    pub(crate) async fn report(&self, filter: &ReportFilter) -> anyhow::Result<Report> {
        match self {
            Self::Manager(cluster) => cluster.ask_manager("report", filter).await,
            Self::Database(it) => {
                Ok(it.report(filter, &Visible::default(), Timestamp::now().as_second()).await?)
            }
        }
    }
}

/// Says nothing if there is no history to read.
pub(crate) fn warn_if_failing(error: &anyhow::Error) {
    if crate::commands::api::is_refusal(error, http::StatusCode::BAD_GATEWAY) {
        warn(&format!("the job may be in the history, which cannot be read: {error:#}"));
    }
}

pub(crate) fn warn_of(gaps: &[Gap]) {
    gaps.iter().take(MAX_GAPS_SHOWN).for_each(|gap| warn(&gap.to_string()));
    if gaps.len() > MAX_GAPS_SHOWN {
        warn(&format!(
            "there are {} earlier gaps; `berth history -o json` lists them",
            gaps.len() - MAX_GAPS_SHOWN
        ));
    }
}
