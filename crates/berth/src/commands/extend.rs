//! `berth extend`.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use berth_api::annotations::{self, EXTENSION};
use berth_api::v1beta2::Workload;
use berth_api::{GoDuration, Kind, documents};
use clap::Args;
use serde_json::{Value, json};

use super::api::text;
use super::connection::{Cluster, Connection, runtime};
use super::discovery::Discovery;
use super::output::{print, printable, warn};
use super::values;

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    /// A running job of any kind or a Workload, such as job/train
    #[arg(value_name = "KIND/NAME")]
    subject: String,
    /// How much to add to its time limit, such as 2h or 1d
    #[arg(value_parser = values::duration)]
    duration: Duration,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let subject = &arguments.subject;
    ensure!(!arguments.duration.is_zero(), "the duration must be above zero");
    runtime()?.block_on(async {
        let cluster = arguments.connection.open().await?;
        let (object, workload) = running_workload(&cluster, subject).await?;
        let Workload { metadata, spec, status } = &workload;
        let has_default = status.conditions.iter().any(|it| it.kind == berth_control::TIME_LIMIT);
        ensure!(spec.maximum_execution_time_seconds.is_some() || has_default, "{subject} has no time limit");
        let earlier =
            annotations::read(Kind::Workload.as_str(), &metadata.annotations).0.extension.unwrap_or(0);
        let total = GoDuration::from(Duration::from_secs(earlier.into()) + arguments.duration);
        // With the version, two extensions at once cannot overwrite each other.
        let version = &object["metadata"]["resourceVersion"];
        let patch = json!({"metadata": {"resourceVersion": version, "annotations": {EXTENSION: total}}});
        cluster.all(Kind::Workload, &cluster.namespace).child(&metadata.name).merge(&patch).await?;
        if let Some(worker) = &status.cluster_name {
            warn(&format!(
                "it runs on worker cluster {worker}, which has its own limit; extend it there too"
            ));
        }
        Ok(print(&format!("{} extended, by {total} in all\n", printable(subject)))?)
    })
}

async fn running_workload(cluster: &Cluster, subject: &str) -> anyhow::Result<(Value, Workload)> {
    let job = Discovery::new(cluster).object(subject, &cluster.namespace).await?;
    let uid = text(&job["metadata"]["uid"]);
    let mut found = Vec::new();
    for object in cluster.all(Kind::Workload, &cluster.namespace).items().await? {
        let Ok(workload) = documents::decode::<Workload>(&object) else { continue };
        let Workload { metadata, spec, status } = &workload;
        let holds = |kind: &str| status.conditions.iter().any(|it| it.kind == kind && it.is_true());
        let is_its = metadata.uid == uid || metadata.owner_references.iter().any(|owner| owner.uid == uid);
        if is_its && spec.active && holds("Admitted") && !holds("Finished") && !holds("DeactivationTarget") {
            found.push((object, workload));
        }
    }
    if found.len() > 1 {
        bail!("{subject} has {} running Workloads; name one as workload/NAME", found.len());
    }
    found.pop().with_context(|| {
        format!("{subject} is not running; one that has timed out starts anew with `berth resume workload`")
    })
}
