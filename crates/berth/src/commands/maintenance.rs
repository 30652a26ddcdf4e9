//! `berth maintenance`.

use anyhow::{Context, ensure};
use berth_api::Time;
use berth_api::annotations::{MAINTENANCE, Maintenance};
use berth_control::{MaintenanceReport, Source};
use berth_insight::Objects;
use clap::{Args, Subcommand};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::api::text;
use super::connection::{Cluster, Connection, runtime};
use super::kueue_version::VersionFlag;
use super::output::{Format, Table, print_to_stderr};
use super::{cluster, files, print, values, warn};

const MAX_NAMED_NODES: usize = 5;

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    /// Without one, it lists the windows and the jobs that they would hit
    #[command(subcommand)]
    change: Option<Change>,
    #[arg(short, long, global = true, value_name = "FORMAT", default_value = "table")]
    output: Format,
    /// The manager's Configuration; otherwise the one in the cluster
    // A global argument is also handed up to the manager's own, which has the same name and another type.
    #[arg(id = "configuration", long = "config", global = true, value_name = "FILE")]
    config: Option<std::path::PathBuf>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Debug, Subcommand)]
enum Change {
    /// Give nodes a window, in place of any that they have
    Set {
        #[command(flatten)]
        nodes: Nodes,
        /// When it begins: a time such as 2027-03-01T08:00:00Z, a duration from now such as 2h, or now
        #[arg(long, value_name = "TIME", value_parser = coming_time)]
        from: Time,
        /// When it ends, in the same forms [default: when it is lifted]
        #[arg(long, value_name = "TIME", value_parser = coming_time)]
        until: Option<Time>,
        /// How long it lasts, such as 4h
        #[arg(long = "for", value_name = "DURATION", value_parser = values::duration, conflicts_with = "until")]
        length: Option<std::time::Duration>,
    },
    /// Take their windows from nodes
    Lift(Nodes),
}

#[derive(Debug, Args)]
struct Nodes {
    #[arg(value_name = "NODE", required_unless_present = "selector", conflicts_with = "selector")]
    names: Vec<String>,
    /// All the nodes with these labels, such as example.com/rack=r7
    #[arg(short = 'l', long, value_name = "LABELS", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    selector: Option<String>,
    /// Only show what would follow
    #[arg(long)]
    dry_run: bool,
}

fn coming_time(text: &str) -> anyhow::Result<Time> {
    let from_now = || Timestamp::now().checked_add(values::duration(text).ok()?).ok();
    let time = text.parse().ok().or_else(from_now).or_else(|| (text == "now").then(Timestamp::now));
    time.map(Time::truncated)
        .context("expected a time such as 2027-03-01T08:00:00Z, a duration such as 2h, or now")
}

impl Change {
    /// Returns the nodes, and their new window.
    fn read(&self) -> anyhow::Result<(&Nodes, Option<Maintenance>)> {
        let (nodes, from, until, length) = match self {
            Self::Lift(nodes) => return Ok((nodes, None)),
            Self::Set { nodes, from, until, length } => (nodes, *from, *until, *length),
        };
        let end = length.map(|length| from.0.checked_add(length)).transpose().context("--for is too long")?;
        let until = until.or(end.map(Time::truncated));
        if let Some(until) = until {
            ensure!(until > from, "the window would end at {until}, which is not after its start at {from}");
            ensure!(until.0 > Timestamp::now(), "the window would end at {until}, which has passed");
        }
        Ok((nodes, Some(Maintenance { from, until })))
    }
}

pub(crate) fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let change = arguments.change.as_ref().map(Change::read).transpose()?;
    let mut objects = files::objects(VersionFlag::default(), &arguments.config)?.settings_alone();
    runtime()?.block_on(async {
        let cluster = arguments.connection.open().await?;
        // The jobs are read first, so that those which the change makes leave at once are listed too.
        cluster::read_all(&cluster.client, &mut objects)
            .await
            .context("cannot read the whole cluster, as this command for administrators must")?;
        if !objects.has_kind("Node") {
            cluster::read_source(&cluster.client, Source::Node, &mut objects).await?;
        }
        if let Some((nodes, window)) = change {
            let changed = annotate(&cluster, nodes, window).await?;
            objects.apply(changed);
        }
        anyhow::Ok(())
    })?;
    for (node, fault) in objects.faulty_node_annotations() {
        warn(&format!("Node {node}: ignored: {fault}"));
    }
    let (report, warnings) = berth_insight::maintenance(objects, Timestamp::now())?;
    warnings.iter().for_each(|warning| warn(warning));
    let unenforced =
        Vec::from_iter(report.windows.iter().filter(|it| !it.is_enforced).map(|it| it.node.as_str()));
    if !unenforced.is_empty() {
        let more = if unenforced.len() > MAX_NAMED_NODES { " and others" } else { "" };
        warn(&format!(
            "no flavor with a topology that ends in kubernetes.io/hostname has {}{more}, so Berth neither keeps pods off them nor stops those that run there; drain them yourself",
            unenforced[..unenforced.len().min(MAX_NAMED_NODES)].join(", ")
        ));
    }
    Ok(print(&arguments.output.render(&report, || tables(&report))?)?)
}

/// Returns the nodes as they are afterwards. No node is changed unless all are found.
async fn annotate(cluster: &Cluster, nodes: &Nodes, window: Option<Maintenance>) -> anyhow::Result<Objects> {
    let all = cluster.collection(&Source::Node.resource(), "");
    let mut found = Vec::new();
    for name in &nodes.names {
        found.push(all.require(name).await?);
    }
    if let Some(selector) = &nodes.selector {
        found = all.with("labelSelector", selector).items().await?;
        ensure!(!found.is_empty(), "no node has the labels {selector}");
    }
    let patch = json!({"metadata": {"annotations": {MAINTENANCE: window.map(|it| it.to_string())}}});
    let (mut changed, mut count) = (Objects::default(), 0);
    for node in found
        .iter()
        .filter(|it| window.is_some() || it["metadata"]["annotations"][MAINTENANCE] != Value::Null)
    {
        let (name, call) = (text(&node["metadata"]["name"]), all.child(text(&node["metadata"]["name"])));
        let call = if nodes.dry_run { call.with("dryRun", "All") } else { call };
        let reply = call.merge(&patch).await;
        changed
            .add_stored(reply.with_context(|| format!("cannot change node {name}, after {count} others"))?);
        count += 1;
    }
    let verb = if window.is_some() { "set on" } else { "lifted from" };
    let (plural, dry_run) =
        (if count == 1 { "" } else { "s" }, if nodes.dry_run { " (dry run)" } else { "" });
    print_to_stderr(&format!("Window {verb} {count} node{plural}{dry_run}."));
    Ok(changed)
}

fn tables(report: &MaintenanceReport) -> anyhow::Result<String> {
    if report.windows.is_empty() {
        return Ok("No node has a window of maintenance.\n".to_owned());
    }
    let (mut windows, now) = (Table::new(["NODE", "FROM", "UNTIL", "STATE"]), Timestamp::now());
    for window in &report.windows {
        let state = match window.until.is_some_and(|until| until.0 <= now) {
            true => "over",
            false if window.from.0 <= now => "begun",
            false => "ahead",
        };
        let until = window.until.map_or("it is lifted".to_owned(), |it| it.to_string());
        windows.row([window.node.to_string(), window.from.to_string(), until, state.to_owned()]);
    }
    if report.jobs.is_empty() {
        return Ok(windows.render()? + "\nNo running job would be hit.\n");
    }
    let mut jobs = Table::new(["NAMESPACE", "JOB", "NODE", "NOTICE AT", "THEN"]);
    for job in &report.jobs {
        let name = format!("{}/{}", job.kind.to_lowercase(), job.name);
        let fate = match (job.is_leaving, job.may_move) {
            (true, _) => "leaving already",
            (false, true) => "moved, or else queued again",
            (false, false) => "queued again",
        };
        jobs.row([
            job.namespace.to_string(),
            name,
            job.node.to_string(),
            job.notice_at.to_string(),
            fate.to_owned(),
        ]);
    }
    Ok(format!("{}\n{}", windows.render()?, jobs.render()?))
}
