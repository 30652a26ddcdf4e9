//! The flags of a process that records history.

use std::time::Duration;

use anyhow::anyhow;
use berth_history::{Database, Location};
use clap::Args;

use crate::commands::values::duration;

#[derive(Debug, Args)]
#[command(about = None, long_about = None)]
pub(crate) struct HistoryFlags {
    /// Record every job in sqlite:PATH or postgres://USER@HOST/DATABASE, whose password is read from PGPASSWORD
    #[arg(long, value_name = "URL")]
    history: Option<String>,
    /// Forget jobs this long after their end; 0 keeps them all
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "400d", requires = "history")]
    history_retention: Duration,
}

impl HistoryFlags {
    pub(crate) fn is_given(&self) -> bool {
        self.history.is_some()
    }

    pub(crate) fn database(&self) -> anyhow::Result<Option<Database>> {
        let retention = Some(self.history_retention).filter(|it| !it.is_zero());
        self.history
            .as_deref()
            .map(|url| Ok(Database::for_writing(location("--history", url)?, retention)))
            .transpose()
    }
}

/// clap would repeat a wrong value, with its password.
pub(crate) fn location(flag: &str, url: &str) -> anyhow::Result<Location> {
    url.parse().map_err(|cause| anyhow!("{flag}: {cause}"))
}
