//! `berth kinds`.

mod check;

use std::path::PathBuf;

use berth_api::resource::{Key, Resource};
use berth_control::Failure;
use berth_insight::{KnownKind, Objects};

use clap::{Args, Subcommand};

use super::connection::{Connection, NAMING_A_CLUSTER, runtime};
use super::kueue_version::VersionFlag;
use super::output::Table;
use super::{cluster, files, print, warn};

#[derive(Debug, Args)]
#[command(args_conflicts_with_subcommands = true, mut_args(|flag| flag.global(false)))]
pub(crate) struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    /// Descriptions, their ConfigMaps or a Configuration, in place of the live cluster
    #[arg(short, long = "filename", value_name = "FILE|DIR|-", conflicts_with_all = NAMING_A_CLUSTER)]
    files: Vec<PathBuf>,
    /// The manager's Configuration; otherwise the one among the files or in the cluster
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Check a description, try it on a job, and print what the cluster needs for it
    Check(check::Arguments),
}

pub(crate) fn run(arguments: &Arguments) -> anyhow::Result<()> {
    if let Some(Command::Check(arguments)) = &arguments.command {
        return check::run(arguments);
    }
    let mut objects =
        files::objects(VersionFlag::default(), arguments.config.iter().chain(&arguments.files))?;
    let mut absent = Vec::new();
    if arguments.files.is_empty() {
        absent = runtime()?.block_on(ask_cluster(arguments, &mut objects))?;
    }
    Ok(print(&table(&objects.known_kinds(), &absent)?)?)
}

/// Returns the queued kinds that it does not serve.
async fn ask_cluster(arguments: &Arguments, objects: &mut Objects) -> anyhow::Result<Vec<Resource>> {
    let client = match arguments.connection.open().await {
        Err(error) if !arguments.connection.names_a_cluster() => {
            warn(&format!(
                "there is no cluster to ask, so the built-in kinds are listed as if all were enabled: {error}"
            ));
            return Ok(Vec::new());
        }
        cluster => cluster?.client,
    };
    cluster::read_setup(&client, objects).await?;
    let mut absent = Vec::new();
    for resource in objects.known_kinds().into_iter().filter(|it| it.is_queued).filter_map(|it| it.resource) {
        // A kind that is served answers about the object, whether or not that exists.
        if let Err(Failure::Refused { code: 404, .. }) =
            client.find(&resource, &Key::new("default", "any")).await
        {
            absent.push(resource);
        }
    }
    Ok(absent)
}

fn table(kinds: &[KnownKind], absent: &[Resource]) -> anyhow::Result<String> {
    let mut table = Table::new(["KIND", "API VERSION", "SOURCE", "STATE"]);
    for known in kinds {
        let state = match &known.resource {
            None => "not in force",
            Some(_) if !known.is_queued => "not enabled",
            Some(resource) if absent.contains(resource) => "waiting for its CRD",
            Some(_) => "queued",
        };
        let (kind, api_version) =
            known.resource.as_ref().map_or(("-", "-"), |it| (&it.kind, &it.api_version));
        let problem = known.problem.as_ref().map(|problem| format!("; {problem}")).unwrap_or_default();
        table.row([kind, api_version, &known.source, &format!("{state}{problem}")]);
    }
    table.render()
}
