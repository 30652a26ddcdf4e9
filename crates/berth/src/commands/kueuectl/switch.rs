//! `berth stop` and `berth resume`.

use berth_api::Kind;
use berth_api::v1beta2::StopPolicy;
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::WORKLOAD_ALIASES;
use super::create::Flags;
use crate::commands::completion::names_of;
use crate::commands::connection::Connection;

#[derive(Debug, Subcommand)]
pub(crate) enum Stop {
    /// Admit nothing more, and evict what runs
    #[command(visible_alias = "cq", mut_arg("name", |it| it.add(names_of(Kind::ClusterQueue))))]
    Clusterqueue(Queue),
    /// Pass on nothing more, and evict what runs
    #[command(visible_alias = "lq", mut_arg("name", |it| it.add(names_of(Kind::LocalQueue))))]
    Localqueue(Queue),
    /// Evict it, and keep it out of the queue
    #[command(visible_aliases = WORKLOAD_ALIASES)]
    Workload {
        #[arg(add = names_of(Kind::Workload))]
        name: String,
    },
}

#[derive(Debug, Args)]
pub(crate) struct Queue {
    name: String,
    /// Let admitted Workloads finish
    #[arg(long)]
    keep_already_running: bool,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Resume {
    /// Admit Workloads again
    #[command(visible_alias = "cq")]
    Clusterqueue {
        #[arg(add = names_of(Kind::ClusterQueue))]
        name: String,
    },
    /// Pass Workloads on again
    #[command(visible_alias = "lq")]
    Localqueue {
        #[arg(add = names_of(Kind::LocalQueue))]
        name: String,
    },
    /// Let it queue again
    #[command(visible_aliases = WORKLOAD_ALIASES)]
    Workload {
        #[arg(add = names_of(Kind::Workload))]
        name: String,
    },
}

pub(super) struct Change<'a> {
    kind: Kind,
    name: &'a str,
    spec: Value,
    done: &'static str,
}

impl<'a> Change<'a> {
    fn of_queue(kind: Kind, name: &'a str, policy: StopPolicy) -> Self {
        Self { kind, name, spec: json!({"stopPolicy": policy}), done: "" }
    }

    fn of_workload(name: &'a str, active: bool) -> Self {
        Self {
            kind: Kind::Workload,
            name,
            spec: json!({"active": active}),
            done: if active { "resumed" } else { "stopped" },
        }
    }
}

impl Stop {
    pub(super) fn change(&self) -> Change<'_> {
        let policy =
            |it: &Queue| if it.keep_already_running { StopPolicy::Hold } else { StopPolicy::HoldAndDrain };
        match self {
            Self::Clusterqueue(it) => Change::of_queue(Kind::ClusterQueue, &it.name, policy(it)),
            Self::Localqueue(it) => Change::of_queue(Kind::LocalQueue, &it.name, policy(it)),
            Self::Workload { name } => Change::of_workload(name, false),
        }
    }
}

impl Resume {
    pub(super) fn change(&self) -> Change<'_> {
        match self {
            Self::Clusterqueue { name } => Change::of_queue(Kind::ClusterQueue, name, StopPolicy::None),
            Self::Localqueue { name } => Change::of_queue(Kind::LocalQueue, name, StopPolicy::None),
            Self::Workload { name } => Change::of_workload(name, true),
        }
    }
}

pub(super) async fn run(change: Change<'_>, flags: &Flags, connection: &Connection) -> anyhow::Result<()> {
    let (printer, cluster) = (flags.print.printer()?, connection.open().await?);
    let (collection, patch) = (cluster.all(change.kind, &cluster.namespace), json!({"spec": change.spec}));
    let mut object = collection.require(change.name).await?;
    match flags.dry_run.of(collection.child(change.name)) {
        Some(call) => object = call.merge(&patch).await?,
        None => json_patch::merge(&mut object, &patch),
    }
    flags.report(printer, object, change.done)
}
