//! The commands of Kueue's `kueuectl`, with its flags, aliases and output.

mod create;
mod delete;
mod jsonpath;
mod list;
mod printer;
mod quotas;
mod switch;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;

use anyhow::Context;

use berth_api::manifests::DEPLOYMENT;
use berth_api::resource::Resource;
use clap::{Args, Subcommand, ValueEnum};

use super::api::{Call, items, text, unless_absent};
use super::connection::{Cluster, Connection, runtime};
use super::{print, printable};

const WORKLOAD_ALIASES: [&str; 3] = ["kwl", "kueueworkload", "kueueworkloads"];

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// List queues, flavors, Workloads, or the pods of a job
    List(Verb<list::Noun>),
    /// Create a queue or a flavor
    Create(Verb<create::Noun, create::Flags>),
    /// Stop a queue or a Workload
    Stop(Verb<switch::Stop, create::Flags>),
    /// Resume a queue or a Workload
    Resume(Verb<switch::Resume, create::Flags>),
    /// Delete Workloads with their jobs; for a queue or a flavor, run `kubectl delete`
    Delete(Verb<delete::Noun, delete::Flags>),
    /// Run `kubectl get`
    Get(Verb<AnyNoun>),
    /// Run `kubectl describe`
    Describe(Verb<AnyNoun>),
    /// Run `kubectl edit`
    Edit(Verb<AnyNoun>),
    /// Run `kubectl patch`
    Patch(Verb<AnyNoun>),
    /// Print this program's version, and the image of the cluster's manager
    Version(Connection),
}

#[derive(Debug, Args)]
pub(crate) struct Verb<Noun: Subcommand, Flags: Args = NoFlags> {
    #[command(subcommand)]
    noun: Noun,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Debug, Args)]
pub(crate) struct NoFlags {}

#[derive(Debug, Subcommand)]
pub(crate) enum AnyNoun {
    #[command(visible_aliases = WORKLOAD_ALIASES)]
    Workload(ForKubectl),
    #[command(flatten)]
    Other(QueueNoun),
}

#[derive(Debug, Subcommand)]
pub(crate) enum QueueNoun {
    #[command(visible_alias = "cq")]
    Clusterqueue(ForKubectl),
    #[command(visible_alias = "lq")]
    Localqueue(ForKubectl),
    #[command(visible_alias = "rf")]
    Resourceflavor(ForKubectl),
}

#[derive(Debug, Args)]
pub(crate) struct ForKubectl {
    /// Passed to kubectl as they are
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum DryRun {
    None,
    Client,
    Server,
}

impl DryRun {
    fn note(self) -> &'static str {
        match self {
            Self::None => "",
            Self::Client => " (client dry run)",
            Self::Server => " (server dry run)",
        }
    }

    /// Returns `None` if nothing is to be sent.
    fn of(self, call: Call<'_>) -> Option<Call<'_>> {
        match self {
            Self::None => Some(call),
            Self::Client => None,
            Self::Server => Some(call.with("dryRun", "All")),
        }
    }
}

pub(crate) fn run(command: &Command) -> anyhow::Result<()> {
    runtime()?.block_on(async {
        match command {
            Command::List(it) => list::run(&it.noun, &it.connection).await,
            Command::Create(it) => create::run(&it.noun, &it.flags, &it.connection).await,
            Command::Stop(it) => switch::run(it.noun.change(), &it.flags, &it.connection).await,
            Command::Resume(it) => switch::run(it.noun.change(), &it.flags, &it.connection).await,
            Command::Delete(Verb { noun: delete::Noun::Workload(it), flags, connection }) => {
                delete::run(it, flags, &connection.open().await?).await
            }
            Command::Version(connection) => version(connection).await,
            Command::Delete(_)
            | Command::Get(_)
            | Command::Describe(_)
            | Command::Edit(_)
            | Command::Patch(_) => {
                let error = std::process::Command::new("kubectl").args(std::env::args_os().skip(1)).exec();
                Err(error).context("cannot run kubectl, which this command needs")
            }
        }
    })
}

async fn version(connection: &Connection) -> anyhow::Result<()> {
    print(concat!("Client Version: v", env!("CARGO_PKG_VERSION"), "\n"))?;
    let cluster = connection.open().await?;
    let namespace = match connection.namespace() {
        Some(given) => given.to_owned(),
        None => super::manager_namespace::find(&cluster.client).await,
    };
    let deployments = cluster.collection(&Resource::of("apps/v1", "Deployment", "deployments"), &namespace);
    let deployment = unless_absent(deployments.child(DEPLOYMENT).get().await)?.unwrap_or_default();
    let containers = items(&deployment["spec"]["template"]["spec"]["containers"]);
    if let Some(manager) = containers.iter().find(|it| it["name"] == "manager") {
        print(&format!("Kueue Controller Manager Image: {}\n", printable(text(&manager["image"]))))?;
    }
    Ok(())
}

/// Returns the namespace, which is empty for all namespaces.
fn scope(cluster: &Cluster, all_namespaces: bool) -> &str {
    if all_namespaces { "" } else { &cluster.namespace }
}
