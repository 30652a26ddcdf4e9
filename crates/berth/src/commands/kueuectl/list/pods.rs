//! `berth list pods`.

use anyhow::Context;
use berth_api::keys;
use berth_jobs::pods::POD;
use clap::Args;
use serde_json::Value;

use super::{Listing, Namespaced};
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
    let job = Discovery::new(cluster).object(&arguments.job, listing.namespace.unwrap_or_default()).await?;
    let (labels, fields) = selectors(&job)
        .with_context(|| format!("cannot tell which pods belong to a {}", text(&job["kind"])))?;
    let both = |own: &str, given: &str| format!("{own},{given}").trim_matches(',').to_owned();
    let pods = listing.narrowed(&cluster.collection(&POD, text(&job["metadata"]["namespace"])));
    let pods = pods.with("labelSelector", both(&labels, &listing.flags.selector));
    let pods = pods.with("fieldSelector", both(&fields, &listing.flags.field_selector));
    // An annotation can name a group, and the API server cannot select by that.
    let group = group_name(&job).filter(|_| job["kind"] == "Pod");
    let belongs = |pod: &Value| group.is_none() || group_name(pod) == group;

    let Some(printer) = &listing.printer else {
        let table = pods.accepting(AS_TABLE).list().await?;
        let rows: Vec<_> = items(&table["rows"]).iter().filter(|row| belongs(&row["object"])).collect();
        return show(&listing, items(&table["columnDefinitions"]), &rows);
    };
    let mut list = pods.list().await?;
    list["items"] = items(&list["items"]).iter().filter(|pod| belongs(pod)).cloned().collect();
    if items(&list["items"]).is_empty() {
        listing.say_that_there_are_none();
    }
    Ok(print(&printer.render(list)?)?)
}

/// Prints the server's own table.
fn show(listing: &Listing, columns: &[Value], rows: &[&Value]) -> anyhow::Result<()> {
    if rows.is_empty() {
        listing.say_that_there_are_none();
    }
    let is_shown = |column: &Value| {
        listing.flags.print.is_wide() || column["priority"].as_i64().unwrap_or_default() == 0
    };
    let headings = columns.iter().filter(|it| is_shown(it)).map(|it| text(&it["name"]).to_uppercase());
    let rows = rows.iter().map(|row| {
        let cells = items(&row["cells"]).iter().zip(columns).filter(|(_, column)| is_shown(column));
        let cells = cells.map(|(cell, _)| cell.as_str().map_or_else(|| cell.to_string(), str::to_owned));
        (text(&row["object"]["metadata"]["namespace"]), cells.collect())
    });
    listing.table(headings.collect(), rows)
}

/// The annotation wins over the label, as it does for the manager.
fn group_name(pod: &Value) -> Option<&str> {
    let names = ["annotations", "labels"].map(|map| text(&pod["metadata"][map][keys::POD_GROUP_NAME]));
    names.into_iter().find(|name| !name.is_empty())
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
        "Pod" if group_name(job).is_some() => String::new(),
        "Pod" => return Some((String::new(), format!("metadata.name={name}"))),
        _ => {
            let own = job["spec"]["selector"]["matchLabels"].as_object().filter(|it| !it.is_empty())?;
            own.iter().map(|(key, value)| format!("{key}={}", text(value))).collect::<Vec<_>>().join(",")
        }
    };
    Some((labels, String::new()))
}
