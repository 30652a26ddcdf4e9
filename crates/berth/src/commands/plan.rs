//! `berth plan`.

use std::path::PathBuf;

use anyhow::ensure;
use berth_api::resource::{Key, Resource};
use berth_api::v1beta2::{Admission, PodSetAssignment};
use berth_control::Outcome;
use berth_insight::{Answer, Objects};
use clap::Args;
use jiff::Timestamp;

use super::connection::{Connection, runtime};
use super::kueue_version::VersionFlag;
use super::output::{BAD, Format, GOOD, NOTABLE, Table, paint};
use super::{cluster, files, print, warn};

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    /// A file, a folder of .yaml, .yml and .json files, or - for standard input; without any, the live cluster
    #[arg(short, long = "filename", value_name = "FILE|DIR|-")]
    files: Vec<PathBuf>,
    /// Lay the files over the live cluster, as a change to try
    #[arg(long, requires = "files")]
    live: bool,
    /// The time to plan for, such as 2026-01-01T10:00:00Z [default: a snapshot's, or now]
    #[arg(long, value_name = "TIME")]
    now: Option<Timestamp>,
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    /// The manager's Configuration; otherwise the one among the files or in the cluster
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    version: VersionFlag,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let objects = files::objects(arguments.version, arguments.config.iter().chain(&arguments.files))?;
    let now = arguments.now.or(objects.taken_at()).unwrap_or_else(Timestamp::now);
    let answer = if arguments.files.is_empty() || arguments.live {
        plan_live(objects, now, &arguments.connection)?
    } else {
        ensure!(
            !arguments.connection.names_a_cluster(),
            "-f reads no cluster; add --live to lay the files over one"
        );
        let is_whole =
            objects.taken_at().is_some() || (objects.has_jobs() && objects.has_kind("ClusterQueue"));
        if !is_whole && !objects.is_empty() {
            warn(
                "the files are taken as the whole cluster; to try them as a change, add --live, or put -f SNAPSHOT first",
            );
        }
        berth_insight::plan(objects, now, |_, _| None)?
    };
    answer.warnings.iter().for_each(|warning| warn(warning));
    if answer.outcome.unsettled {
        warn("the scheduler did not come to rest, so the outcome is not complete");
    }
    if !answer.outcome.uncertain.is_empty() {
        let names = Vec::from_iter(answer.outcome.uncertain.iter().map(|name| name.as_str()));
        warn(&format!(
            "these may fare otherwise, depending on which stopped job's pods end first: {}",
            names.join(", ")
        ));
    }
    if let Some(end) = answer.outcome.protected_until {
        warn(&format!("a minimum runtime ends at {end}, and more jobs may be preempted from then on"));
    }
    Ok(print(&arguments.output.render(&answer, || table(&answer.outcome))?)?)
}

fn plan_live(change: Objects, now: Timestamp, connection: &Connection) -> anyhow::Result<Answer> {
    let mut objects = change.settings_alone();
    let runtime = runtime()?;
    let client = runtime.block_on(async {
        let client = connection.open().await?.client;
        cluster::read_all(&client, &mut objects).await?;
        anyhow::Ok(client)
    })?;
    objects.apply(change);
    let read_owner = |resource: &Resource, key: &Key| {
        let found = runtime
            .block_on(client.find(resource, key))
            .inspect_err(|error| warn(&format!("cannot read {} {key}: {error}", resource.kind)));
        serde_json::from_value(found.ok()??["metadata"].take()).ok()
    };
    Ok(berth_insight::plan(objects, now, read_owner)?)
}

fn table(outcome: &Outcome) -> anyhow::Result<String> {
    let started = outcome.start.iter().map(|it| {
        let checks = it.checks.iter().map(|check| format!("; once admission check {check} passes"));
        (paint(GOOD, "start"), &it.workload, placement(&it.admission) + &checks.collect::<String>())
    });
    let stopped = outcome.stop.iter().map(|it| {
        let details = match (&it.by, &it.preemption) {
            (Some(by), Some(ground)) => format!("preempted for {by} ({ground})"),
            _ => format!("{} ({})", it.message, it.reason),
        };
        (paint(BAD, "stop"), &it.workload, details)
    });
    let moved = outcome.moves.iter().map(|it| {
        let details =
            it.by.as_ref().map_or_else(|| it.message.to_string(), |by| format!("to make room for {by}"));
        (paint(NOTABLE, "move"), &it.workload, details)
    });
    let shrunk = outcome.shrink.iter().map(|it| {
        let by = it.by.as_ref().map(|by| format!(", to make room for {by}")).unwrap_or_default();
        (paint(NOTABLE, "shrink"), &it.workload, format!("keeps {} of its pods{by}", it.pods))
    });
    let waiting = outcome.waiting.iter().map(|it| (paint(NOTABLE, "wait"), &it.workload, it.reason.clone()));
    let rows: Vec<_> = started.chain(stopped).chain(moved).chain(shrunk).chain(waiting).collect();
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
