//! `berth delete workload`. A job would get a new Workload at once, so it is the job that is deleted.

use std::collections::BTreeSet;

use anyhow::Context;
use berth_api::meta::ObjectMeta;
use berth_api::{GROUP, Kind, SmolStr, documents};
use clap::{Args, Subcommand};
use http::StatusCode;
use serde_json::json;

use super::{DryRun, QueueNoun, WORKLOAD_ALIASES, scope};
use crate::commands::api::{Call, unless, unless_absent};
use crate::commands::completion::names_of;
use crate::commands::connection::Cluster;
use crate::commands::discovery::Discovery;
use crate::commands::{print, printable};

#[derive(Debug, Args)]
pub(crate) struct Flags {
    /// Only show what would be deleted
    #[arg(long, global = true, value_name = "WHERE", default_value = "none")]
    dry_run: DryRun,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Noun {
    /// Delete the jobs that own these Workloads, or a Workload itself if nothing owns it
    #[command(visible_aliases = WORKLOAD_ALIASES)]
    Workload(Workloads),
    #[command(flatten)]
    Other(QueueNoun),
}

#[derive(Debug, Args)]
pub(crate) struct Workloads {
    #[arg(value_name = "NAME", required_unless_present = "all", conflicts_with_all = ["all", "all_namespaces"])]
    #[arg(add = names_of(Kind::Workload))]
    names: Vec<String>,
    /// Every Workload of the namespace
    #[arg(long)]
    all: bool,
    /// With --all, those of every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Do not ask before deleting jobs
    #[arg(short, long)]
    yes: bool,
}

struct Deletion<'a> {
    call: Call<'a>,
    shown: String,
    uid: SmolStr,
}

pub(super) async fn run(wanted: &Workloads, flags: &Flags, cluster: &Cluster) -> anyhow::Result<()> {
    let collection = cluster.all(Kind::Workload, scope(cluster, wanted.all_namespaces));
    let mut workloads = if wanted.all { collection.items().await? } else { Vec::new() };
    for name in &wanted.names {
        workloads.push(collection.require(name).await?);
    }
    let (mut discovery, mut deletion, mut jobs) = (Discovery::new(cluster), Vec::new(), String::new());
    for workload in &workloads {
        let metadata: ObjectMeta = documents::decode(&workload["metadata"])?;
        let own = deletions_for(&metadata, cluster, &mut discovery).await?;
        if !metadata.owner_references.is_empty() {
            let owners: Vec<_> = own.iter().map(|it| it.shown.as_str()).collect();
            let key = printable(&format!("{}/{}", metadata.namespace, metadata.name));
            jobs += &format!("  - {} associated with the {key} workload\n", owners.join(", "));
        }
        deletion.extend(own);
    }
    if !jobs.is_empty() && !wanted.yes && flags.dry_run == DryRun::None && !is_confirmed(&jobs)? {
        return Ok(print("Deletion is canceled\n")?);
    }
    let mut seen = BTreeSet::new();
    for it in deletion.iter().filter(|it| seen.insert(&it.uid)) {
        delete(it, flags.dry_run).await?;
        print(&format!("{} deleted{}\n", it.shown, flags.dry_run.note()))?;
    }
    Ok(())
}

async fn deletions_for<'a>(
    workload: &ObjectMeta,
    cluster: &'a Cluster,
    discovery: &mut Discovery<'_>,
) -> anyhow::Result<Vec<Deletion<'a>>> {
    let ObjectMeta { name, namespace, uid, owner_references, .. } = workload;
    if owner_references.is_empty() {
        let call = cluster.all(Kind::Workload, namespace).child(name);
        return Ok(vec![Deletion {
            call,
            shown: printable(&format!("workload.{GROUP}/{name}")),
            uid: uid.clone(),
        }]);
    }
    let mut deletion = Vec::new();
    for owner in owner_references {
        let served = discovery.kind(&owner.api_version, &owner.kind).await?.with_context(|| {
            format!(
                "Workload {namespace}/{name} belongs to a {} of {}, which the cluster does not serve",
                owner.kind, owner.api_version
            )
        })?;
        deletion.push(Deletion {
            call: served.collection(cluster, namespace).child(&owner.name),
            shown: printable(&format!("{}/{}", served.full_name(), owner.name)),
            uid: owner.uid.clone(),
        });
    }
    Ok(deletion)
}

fn is_confirmed(jobs: &str) -> std::io::Result<bool> {
    print(&format!("This operation will also delete:\n{jobs}Do you want to proceed (y/n)? "))?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    Ok(["y", "yes"].iter().any(|yes| answer.trim().eq_ignore_ascii_case(yes)))
}

/// A Job's default is to leave its pods running. The UID spares a newer job of the same name.
async fn delete(deletion: &Deletion<'_>, dry_run: DryRun) -> anyhow::Result<()> {
    let mut options = json!({"propagationPolicy": "Background", "preconditions": {"uid": deletion.uid}});
    match dry_run {
        DryRun::Client => return Ok(()),
        DryRun::Server => options["dryRun"] = json!(["All"]),
        DryRun::None => {}
    }
    unless(StatusCode::CONFLICT, unless_absent(deletion.call.delete(&options).await)).map(drop)
}
