//! `berth queue` and `berth capacity`.

use std::time::Duration;

use berth_api::SmolStr;
use berth_control::Source;
use berth_control::explain::{Questions, QueueCapacity, QueuedJob};
use berth_insight::Objects;
use berth_insight::tables::{self, Sheet};
use clap::Args;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::commands::api::{NoManager, is_final, is_forbidden};
use crate::commands::completion::names_of;
use crate::commands::connection::{Cluster, Connection};
use crate::commands::output::{Format, Table, is_terminal, print_if_read};
use crate::commands::{cluster, print, printable, warn};

const REFRESH: Duration = Duration::from_secs(2);

#[derive(Debug, Args)]
pub(crate) struct Jobs {
    /// Only the jobs that you have submitted
    #[arg(long)]
    mine: bool,
    /// Only those of this LocalQueue
    #[arg(short, long, value_name = "NAME", add = names_of(berth_api::Kind::LocalQueue))]
    queue: Option<SmolStr>,
    /// Show it again whenever it changes
    #[arg(short, long)]
    watch: bool,
    /// Every namespace that you may see
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Debug, Args)]
pub(crate) struct Capacity {
    /// Only this LocalQueue
    #[arg(short, long, value_name = "NAME", add = names_of(berth_api::Kind::LocalQueue))]
    queue: Option<SmolStr>,
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    connection: Connection,
}

/// Asks the manager. Beside Kueue, someone who may read the whole cluster gets the answer from `instead`.
async fn ask<T: DeserializeOwned>(
    cluster: &Cluster,
    (question, details, field): (&'static str, Value, &str),
    instead: impl FnOnce(Questions) -> T,
) -> anyhow::Result<T> {
    let absence = match cluster.ask_manager::<Value>(question, &details).await {
        Err(error) if error.is::<NoManager>() => error,
        reply => return Ok(T::deserialize(&reply?[field])?),
    };
    match cluster::check_right(&cluster.client, Source::ClusterQueue).await {
        Err(denial) if is_forbidden(&denial) => return Err(absence),
        checked => checked?,
    }
    let mut objects = Objects::default();
    cluster::read_all(&cluster.client, &mut objects).await?;
    Ok(berth_insight::ask(objects, Timestamp::now(), instead)?.0)
}

pub(crate) async fn capacity(cluster: &Cluster) -> anyhow::Result<Vec<QueueCapacity>> {
    let question = ("capacity", json!({"namespace": cluster.namespace}), "queues");
    ask(cluster, question, |it| it.capacity(&cluster.namespace, "").answer()).await
}

pub(super) async fn jobs(
    cluster: &Cluster,
    namespace: Option<&str>,
    mine: bool,
) -> anyhow::Result<Vec<QueuedJob>> {
    let (question, own) = (json!({"namespace": namespace, "mine": mine}), namespace.map(|it| [it.into()]));
    let instead = |it: Questions| {
        mine.then(|| warn("without Berth's manager, --mine shows everybody's jobs"));
        it.jobs(own.as_ref().map(|it| &it[..])).answer()
    };
    ask(cluster, ("jobs", question, "jobs"), instead).await
}

fn render(sheet: &Sheet) -> anyhow::Result<String> {
    let mut table = Table::new(&sheet.columns);
    sheet.rows.iter().for_each(|row| table.row(row));
    let lines = |all: &[String]| {
        all.iter().filter(|it| !it.is_empty()).map(|it| printable(it) + "\n").collect::<String>()
    };
    let rows = if sheet.rows.is_empty() { String::new() } else { table.render()? };
    Ok(lines(std::slice::from_ref(&sheet.title)) + &rows + &lines(&sheet.notes))
}

pub(super) async fn list_jobs(arguments: &Jobs) -> anyhow::Result<()> {
    let cluster = arguments.connection.open().await?;
    let namespace = (!arguments.all_namespaces).then_some(cluster.namespace.as_str());
    let (clears, mut shown) = (arguments.watch && arguments.output == Format::Table && is_terminal(), None);
    loop {
        match jobs(&cluster, namespace, arguments.mine).await {
            Ok(mut jobs) => {
                jobs.retain(|job| arguments.queue.as_ref().is_none_or(|it| *it == job.local_queue));
                if arguments.mine && jobs.iter().any(|job| job.user.is_empty()) {
                    warn("jobs whose submitter was not recorded are shown too");
                }
                let table = || render(&tables::jobs(&jobs, arguments.all_namespaces, Timestamp::now()));
                let text = arguments.output.render(&json!({"jobs": jobs}), table)?;
                // In a pipe, the clock alone is no news.
                let outline =
                    Vec::from_iter(jobs.into_iter().map(|it| (it.name, it.state, it.position, it.reason)));
                let lead = match arguments.output {
                    _ if clears => "\x1b[H\x1b[2J",
                    _ if shown.is_none() => "",
                    Format::Yaml => "---\n",
                    Format::Table | Format::Json => "\n",
                };
                if (clears || shown.as_ref() != Some(&outline)) && !print_if_read(&format!("{lead}{text}"))? {
                    return Ok(());
                }
                shown = Some(outline);
            }
            Err(error) if shown.is_some() && !is_final(&error) => {
                warn(&format!("this is out of date: {error:#}"))
            }
            Err(error) => return Err(error),
        }
        if !arguments.watch {
            return Ok(());
        }
        tokio::time::sleep(REFRESH).await;
    }
}

pub(super) async fn show_capacity(arguments: &Capacity) -> anyhow::Result<()> {
    let cluster = arguments.connection.open().await?;
    let mut queues = capacity(&cluster).await?;
    queues.retain(|it| arguments.queue.as_ref().is_none_or(|name| *name == it.local_queue));
    let name = arguments.queue.as_ref().map(|name| format!(" {name:?}")).unwrap_or_default();
    anyhow::ensure!(!queues.is_empty(), "namespace {} has no LocalQueue{name}", cluster.namespace);
    let sheets = || queues.iter().map(|it| render(&tables::capacity(it))).collect::<Result<Vec<_>, _>>();
    Ok(print(&arguments.output.render(&json!({"queues": queues}), || Ok(sheets()?.join("\n")))?)?)
}
