//! `berth list pods`.

use anyhow::Context;
use berth_api::keys;
use berth_jobs::pods::POD;
use clap::Args;
use serde_json::Value;

use super::Namespaced;
use crate::commands::api::{items, text};
use crate::commands::connection::Cluster;
use crate::commands::discovery::Discovery;
use crate::commands::print;

const AS_TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io";

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    /// The job
    #[arg(long = "for", value_name = "TYPE[.GROUP]/NAME")]
    job: String,
    #[command(flatten)]
    flags: Namespaced,
}

pub(super) async fn run(arguments: &Arguments, cluster: &Cluster) -> anyhow::Result<()> {
    let listing = arguments.flags.listing(cluster)?;
    let namespace = listing.namespace.unwrap_or_default();
    let job = Discovery::new(cluster).object(&arguments.job, namespace).await?;
    let (labels, fields) = selectors(&job)
        .with_context(|| format!("cannot tell which pods belong to a {}", text(&job["kind"])))?;
    let both = |own: &str, given: &str| format!("{own},{given}").trim_matches(',').to_owned();
    let pods = listing.narrowed(&cluster.collection(&POD, namespace));
    let pods = pods.with("labelSelector", both(&labels, &listing.flags.selector));
    let pods = pods.with("fieldSelector", both(&fields, &listing.flags.field_selector));
    let found = match &listing.printer {
        Some(_) => pods.items().await?,
        None => {
            let table = pods.accepting(AS_TABLE).list().await?;
            let columns = items(&table["columnDefinitions"]);
            let is_shown = |column: &Value| {
                listing.flags.print.is_wide() || column["priority"].as_i64().unwrap_or_default() == 0
            };
            let headings =
                columns.iter().filter(|it| is_shown(it)).map(|it| text(&it["name"]).to_uppercase());
            let rows = items(&table["rows"]).iter().map(|row| {
                let cells = items(&row["cells"]).iter().zip(columns).filter(|(_, column)| is_shown(column));
                let cells =
                    cells.map(|(cell, _)| cell.as_str().map_or_else(|| cell.to_string(), str::to_owned));
                (text(&row["object"]["metadata"]["namespace"]), cells.collect())
            });
            listing.table(headings.collect(), rows)?;
            items(&table["rows"]).to_vec()
        }
    };
    if found.is_empty() {
        listing.say_that_there_are_none();
    }
    // As in kueuectl, each pod is printed by itself, so a template is written for one.
    if let Some(printer) = &listing.printer {
        let separator = if listing.flags.print.is_yaml() { "---\n" } else { "" };
        print(
            &found.into_iter().map(|pod| printer.render(pod)).collect::<Result<Vec<_>, _>>()?.join(separator),
        )?;
    }
    Ok(())
}

/// The label selector and the field selector for a job's pods.
fn selectors(job: &Value) -> Option<(String, String)> {
    const RAY: &str = "ray.io/cluster";
    let (kind, name) = (text(&job["kind"]), text(&job["metadata"]["name"]));
    let kubeflow = |operator: &str| {
        format!("training.kubeflow.org/job-name={name},training.kubeflow.org/operator-name={operator}")
    };
    // While there is no cluster yet, this matches nothing.
    let of_cluster = |status: &Value| format!("{RAY}={}", text(&status["rayClusterName"]));
    let labels = match kind {
        "Job" if job["apiVersion"] == "batch/v1" => format!("batch.kubernetes.io/job-name={name}"),
        "JobSet" | "TrainJob" => format!("jobset.sigs.k8s.io/jobset-name={name}"),
        "MPIJob" => kubeflow("mpi-operator"),
        "JAXJob" | "PaddleJob" | "PyTorchJob" | "TFJob" | "XGBoostJob" => {
            kubeflow(&format!("{}-controller", kind.to_lowercase()))
        }
        "RayCluster" => format!("{RAY}={name}"),
        "RayJob" => of_cluster(&job["status"]),
        "RayService" => of_cluster(&job["status"]["activeServiceStatus"]),
        "SparkApplication" => format!("sparkoperator.k8s.io/app-name={name}"),
        "AppWrapper" => format!("workload.codeflare.dev/appwrapper={name}"),
        "LeaderWorkerSet" => format!("leaderworkerset.sigs.k8s.io/name={name}"),
        "Pod" => match job["metadata"]["labels"][keys::POD_GROUP_NAME].as_str() {
            Some(group) => format!("{}={group}", keys::POD_GROUP_NAME),
            None => return Some((String::new(), format!("metadata.name={name}"))),
        },
        _ => {
            let own = job["spec"]["selector"]["matchLabels"].as_object().filter(|it| !it.is_empty())?;
            own.iter().map(|(key, value)| format!("{key}={}", text(value))).collect::<Vec<_>>().join(",")
        }
    };
    Some((labels, String::new()))
}
