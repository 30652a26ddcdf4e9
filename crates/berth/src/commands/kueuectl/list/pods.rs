//! `berth list pods`.

use anyhow::Context;
use berth_jobs::pods::POD;
use clap::Args;
use serde_json::Value;

use super::{Listing, Namespaced};
use crate::commands::api::{items, text};
use crate::commands::connection::Cluster;
use crate::commands::discovery::Discovery;
use crate::commands::pods_of::{group_name, selectors};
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
