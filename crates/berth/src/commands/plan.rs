//! `berth plan`.

use std::path::PathBuf;

use berth_api::resource::{Key, Resource};
use berth_api::v1beta2::{Admission, PodSetAssignment};
use berth_control::Forecast;
use berth_insight::{Answer, Objects};
use clap::Args;
use jiff::Timestamp;

use super::connection::{Connection, NAMING_A_CLUSTER, runtime};
use super::output::{BAD, Format, GOOD, NOTABLE, Table, paint};
use super::{cluster, files, print, warn};

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    /// A file, a folder of .yaml, .yml and .json files, or - for standard input; without any, the live cluster
    #[arg(short, long = "filename", value_name = "FILE|DIR|-", conflicts_with_all = NAMING_A_CLUSTER)]
    files: Vec<PathBuf>,
    /// The time to plan for, such as 2026-01-01T10:00:00Z [default: a snapshot's, or now]
    #[arg(long, value_name = "TIME")]
    now: Option<Timestamp>,
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    /// The manager's Configuration; otherwise the one among the files or in the cluster
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let objects = files::objects(arguments.config.iter().chain(&arguments.files))?;
    let now = arguments.now.or(objects.taken_at()).unwrap_or_else(Timestamp::now);
    let answer = match arguments.files.is_empty() {
        true => plan_live(objects, now, &arguments.connection)?,
        false => berth_insight::plan(objects, now, |_, _| None)?,
    };
    answer.warnings.iter().for_each(|warning| warn(warning));
    Ok(print(&arguments.output.render(&answer.forecast, || table(&answer.forecast))?)?)
}

fn plan_live(mut objects: Objects, now: Timestamp, connection: &Connection) -> anyhow::Result<Answer> {
    let runtime = runtime()?;
    let client = runtime.block_on(async {
        let client = connection.open().await?.client;
        cluster::read_all(&client, &mut objects).await?;
        anyhow::Ok(client)
    })?;
    let read_owner = |resource: &Resource, key: &Key| {
        let found = runtime
            .block_on(client.find(resource, key))
            .inspect_err(|error| warn(&format!("cannot read {} {key}: {error}", resource.kind)));
        serde_json::from_value(found.ok()??["metadata"].take()).ok()
    };
    Ok(berth_insight::plan(objects, now, read_owner)?)
}

fn table(forecast: &Forecast) -> anyhow::Result<String> {
    let admitted =
        forecast.admit.iter().map(|it| (paint(GOOD, "admit"), &it.workload, placement(&it.admission)));
    let preempted = forecast
        .preempt
        .iter()
        .map(|it| (paint(BAD, "preempt"), &it.workload, format!("for {} ({})", it.by, it.reason)));
    let waiting = forecast.waiting.iter().map(|it| (paint(NOTABLE, "wait"), &it.workload, it.reason.clone()));
    let rows: Vec<_> = admitted.chain(preempted).chain(waiting).collect();
    if rows.is_empty() {
        return Ok("No Workload is waiting.\n".to_owned());
    }
    let mut table = Table::new(["ACTION", "WORKLOAD", "DETAILS"]);
    for (action, workload, details) in rows {
        table.row([action, workload.into(), details.into()]);
    }
    table.render()
}

pub(super) fn placement(admission: &Admission) -> String {
    let pod_set = |assignment: &PodSetAssignment| {
        let amounts = assignment.resource_usage.iter().map(|(resource, amount)| {
            match assignment.flavors.get(resource) {
                Some(flavor) => format!(", {resource} {amount} on {flavor}"),
                None => format!(", {resource} {amount}"),
            }
        });
        format!(
            "{} x{}{}",
            assignment.name,
            assignment.count.unwrap_or_default(),
            amounts.collect::<String>()
        )
    };
    let pod_sets: Vec<_> = admission.pod_set_assignments.iter().map(pod_set).collect();
    format!("in {}: {}", admission.cluster_queue, pod_sets.join("; "))
}
