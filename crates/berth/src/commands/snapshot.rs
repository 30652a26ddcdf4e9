//! `berth snapshot`.

use std::path::PathBuf;

use anyhow::Context;

use clap::Args;
use jiff::Timestamp;

use super::connection::{Connection, runtime};
use super::kueue_version::VersionFlag;
use super::output::document;
use super::{cluster, files, print};

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    /// Where to save it [default: standard output]
    file: Option<PathBuf>,
    /// The manager's Configuration; otherwise the one in the cluster
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    version: VersionFlag,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let mut objects = files::objects(arguments.version, &arguments.config)?;
    runtime()?.block_on(async {
        let client = arguments.connection.open().await?.client;
        cluster::read_only(&client, &mut objects, berth_insight::is_in_snapshots).await?;
        cluster::read_nodes(&client, &mut objects).await;
        anyhow::Ok(())
    })?;
    let snapshot = objects.to_snapshot(Timestamp::now());
    match arguments.file.as_ref().filter(|path| path.as_os_str() != "-") {
        Some(path) => {
            std::fs::write(path, snapshot).with_context(|| format!("cannot write {}", path.display()))
        }
        None => Ok(print(&document(snapshot))?),
    }
}
