//! `berth run`: learns what the cluster offers, refuses what could never start, and creates the rest.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use berth_api::annotations::{AFTER, AFTER_ANY, job_list};
use berth_api::resource::Resource;
use berth_api::{Kind, SmolStr, documents};
use berth_control::JobState;
use berth_control::explain::{Change, Explanation, State, is_gpu};
use berth_insight::did_you_mean;
use berth_insight::tables::{likely_start, short_reason};
use clap::Args;
use serde_json::{Value, json};

use super::follow::{Until, follow};
use super::manifest::{Facts, Request, service};
use super::targets::{DryRun, named, reference};
use super::{JOB, overview};
use crate::commands::api::{NoManager, text};
use crate::commands::connection::{Cluster, Connection};
use crate::commands::discovery::Discovery;
use crate::commands::explain::{render, try_job};
use crate::commands::output::{Format, document, print_to_stderr};
use crate::commands::{print, printable, warn};

pub(super) const POD_TEMPLATE: Resource = Resource::of("v1", "PodTemplate", "podtemplates");
const SERVICE: Resource = Resource::of("v1", "Service", "services");
/// The manager is asked so often, a quarter of a second apart, until it has judged the new job.
const TRIES: usize = 8;

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    request: Request,
    /// Show its progress, and exit with its result
    #[arg(long)]
    wait: bool,
    /// Like --wait, with its logs
    #[arg(short, long)]
    follow: bool,
    /// Say whether and when it would start, and submit nothing
    #[arg(long, conflicts_with_all = ["wait", "follow", "dry_run"])]
    test_only: bool,
    /// Submit it even if it could never start as things are
    #[arg(long)]
    force: bool,
    /// Submit nothing; with -o yaml, print the manifest
    #[arg(long, value_name = "WHERE", default_value = "none", num_args = 0..=1, require_equals = true, default_missing_value = "client")]
    #[arg(conflicts_with_all = ["wait", "follow"])]
    dry_run: DryRun,
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    connection: Connection,
}

pub(super) async fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let Arguments { request, dry_run, output, .. } = arguments;
    let cluster = arguments.connection.open().await;
    if *dry_run == DryRun::Client {
        let facts = facts_if_reachable(arguments, cluster.as_ref().ok()).await?;
        return show(&request.jobs(&facts)?, *output, " (client dry run)");
    }
    let cluster = cluster?;
    let jobs = request.jobs(&facts(request, &cluster).await?)?;
    if arguments.test_only {
        let answer = try_job(&cluster, &jobs[0]).await?.map_err(anyhow::Error::msg)?;
        print(&render(&answer, *output)?)?;
        anyhow::ensure!(answer.state != State::NeverFits, "the job could never start");
        return Ok(());
    }
    check(&cluster, &jobs, arguments.force).await?;
    if *dry_run == DryRun::Server {
        return show(&jobs, *output, " (server dry run)");
    }
    let mut created = Vec::new();
    for job in &jobs {
        let made = create(&cluster, job).await;
        let partly = || {
            format!(
                "only {} of {} tasks are created; `berth cancel {}` removes them",
                created.len(),
                jobs.len(),
                request.name
            )
        };
        let made = if created.is_empty() { made? } else { made.with_context(partly)? };
        created.push(made);
    }
    show(&created, *output, "")?;
    if arguments.wait || arguments.follow {
        return follow(&cluster, &created, Until::Succeeded, arguments.follow.then_some(None)).await;
    }
    if *output == Format::Table {
        print(&format!("{}\n", printable(&outlook(&cluster, &created[0]).await)))?;
    }
    Ok(())
}

/// A manifest can be written without a cluster, unless it needs a template.
async fn facts_if_reachable(arguments: &Arguments, cluster: Option<&Cluster>) -> anyhow::Result<Facts> {
    let request = &arguments.request;
    Ok(match cluster {
        Some(cluster) if cluster.at("/api").get().await.is_ok() => facts(request, cluster).await?,
        _ => {
            ensure!(request.template.is_none(), "--template: the cluster cannot be reached");
            let namespace = cluster.map(|it| it.namespace.as_str()).or(arguments.connection.namespace());
            let local_queue =
                request.queue.clone().context("the cluster cannot be reached, so name the queue with -q")?;
            let [after, after_any] = [&request.after, &request.after_any]
                .map(|it| job_list(&it.join(",")).map_err(anyhow::Error::msg));
            let (after, after_any) = (Vec::from_iter(after?), Vec::from_iter(after_any?));
            Facts {
                namespace: namespace.unwrap_or("default").to_owned(),
                local_queue,
                after,
                after_any,
                ..Facts::default()
            }
        }
    })
}

async fn facts(request: &Request, cluster: &Cluster) -> anyhow::Result<Facts> {
    let (namespace, mut discovery) = (cluster.namespace.clone(), Discovery::new(cluster));
    let names = cluster.all(Kind::LocalQueue, &namespace).names().await?;
    let local_queue = match (&request.queue, &names[..]) {
        (_, []) => bail!("namespace {namespace} has no LocalQueue; choose another with -n"),
        (Some(name), _) if names.contains(name) => name,
        (Some(name), _) => bail!(
            "namespace {namespace} has no LocalQueue {name:?}, only {}{}",
            names.join(", "),
            did_you_mean(name, &names)
        ),
        (None, [only]) => only,
        (None, _) => names
            .iter()
            .find(|it| *it == "default")
            .with_context(|| format!("choose a LocalQueue with -q: {}", names.join(", ")))?,
    };
    let capacity = match overview::capacity(cluster).await {
        Err(error) if error.is::<NoManager>() => {
            warn(&format!("{error}, so the job is not checked against its queue"));
            None
        }
        all => all?.into_iter().find(|it| it.local_queue == local_queue),
    };
    let mut facts = Facts { local_queue: local_queue.clone(), capacity, namespace, ..Facts::default() };
    if let Some(name) = &request.template {
        let found = cluster.collection(&POD_TEMPLATE, &facts.namespace).require(name).await;
        facts.template = found.context("--template")?["template"].take();
    }
    for (flag, given, found) in [
        ("--after", &request.after, &mut facts.after),
        ("--after-any", &request.after_any, &mut facts.after_any),
    ] {
        for name in given {
            found.extend(
                named(cluster, &mut discovery, name.trim()).await.context(flag)?.iter().map(reference),
            );
        }
    }
    Ok(facts)
}

/// Finds all that would go wrong before anything is created.
async fn check(cluster: &Cluster, jobs: &[Value], is_forced: bool) -> anyhow::Result<()> {
    let (all, first) = (cluster.collection(&JOB, &cluster.namespace), &jobs[0]);
    all.with("dryRun", "All").create(first).await?;
    if let Some(service) = service(first) {
        cluster.collection(&SERVICE, &cluster.namespace).with("dryRun", "All").create(&service).await?;
    }
    let taken = if jobs.len() > 1 { BTreeSet::from_iter(all.names().await?) } else { BTreeSet::new() };
    if let Some(job) = jobs.iter().find(|job| taken.contains(text(&job["metadata"]["name"]))) {
        bail!("{} exists already; choose another name, or cancel it", reference(job));
    }
    let mut unchained = first.clone();
    json_patch::merge(&mut unchained, &json!({"metadata": {"annotations": {AFTER: null, AFTER_ANY: null}}}));
    let answer = match try_job(cluster, &unchained).await {
        _ if is_forced => return Ok(()),
        Err(error) if error.is::<NoManager>() => return Ok(()),
        tried => tried?,
    };
    let answer = match answer {
        Ok(answer) => answer,
        Err(cause) => {
            let queues =
                overview::capacity(cluster).await?.into_iter().filter(|_| cause.contains("PriorityClass"));
            let classes: BTreeSet<_> = queues.flat_map(|it| it.priority_classes).collect();
            let hint = classes
                .first()
                .map(|_| format!("; you may use {}", Vec::<SmolStr>::from_iter(classes.clone()).join(", ")));
            bail!("nothing was submitted: {cause}{}", hint.unwrap_or_default());
        }
    };
    if answer.state == State::NeverFits {
        render(&without_edits(&answer), Format::Table)?.lines().for_each(print_to_stderr);
        let flags: Vec<_> = answer.suggestions.iter().filter_map(|it| as_flag(&it.change)).collect();
        let hint = if flags.is_empty() {
            "`berth capacity` shows what the queues have".to_owned()
        } else {
            format!("try {}", flags.join(", or "))
        };
        bail!("nothing was submitted, since the job could never start; {hint}");
    }
    Ok(())
}

/// The lines to paste are for a manifest, which this user does not have.
fn without_edits(answer: &Explanation) -> Explanation {
    let mut answer = answer.clone();
    answer.suggestions.iter_mut().for_each(|it| (it.command, it.manifest) = (None, None));
    answer
}

fn as_flag(change: &Change) -> Option<String> {
    Some(match change {
        Change::Pods { count, .. } => format!("--nodes {count}"),
        Change::Request { resource, per_pod } if is_gpu(resource) => format!("--gpus {per_pod}"),
        Change::Request { resource, per_pod } if resource == "cpu" => format!("--cpus {per_pod}"),
        Change::Request { resource, per_pod } if resource == "memory" => format!("--memory {per_pod}"),
        Change::TimeLimit { seconds } => format!("--time {}m", seconds / 60),
        Change::PriorityClass { name } => format!("--priority {name}"),
        Change::LocalQueue { name } => format!("-q {name}"),
        _ => return None,
    })
}

/// The Service belongs to the Job, and so goes with it.
async fn create(cluster: &Cluster, job: &Value) -> anyhow::Result<Value> {
    let created = cluster.collection(&JOB, &cluster.namespace).create(job).await?;
    if let Some(service) = service(&created) {
        let made = cluster.collection(&SERVICE, &cluster.namespace).create(&service).await;
        made.with_context(|| {
            format!("{0} is created without its Service; run `berth cancel {0}`", reference(job))
        })?;
    }
    Ok(created)
}

fn show(jobs: &[Value], format: Format, note: &str) -> anyhow::Result<()> {
    let objects: Vec<_> = jobs.iter().flat_map(|job| [job.clone()].into_iter().chain(service(job))).collect();
    Ok(print(&match (format, &objects[..], jobs) {
        (Format::Yaml, ..) => document(documents::to_yaml(&objects)?),
        (Format::Json, [only], _) => format.render(only, || Ok(String::new()))?,
        (Format::Json, ..) => format
            .render(&json!({"apiVersion": "v1", "kind": "List", "items": objects}), || Ok(String::new()))?,
        (Format::Table, _, [first, .., last]) => {
            format!("{} jobs created, {} to {}{note}\n", jobs.len(), reference(first), reference(last))
        }
        (Format::Table, ..) => format!("{} created{note}\n", reference(&jobs[0])),
    })?)
}

/// Says when the job is likely to start.
async fn outlook(cluster: &Cluster, job: &Value) -> String {
    let (name, mut found) = (reference(job), None);
    for _ in 0..TRIES {
        tokio::time::sleep(Duration::from_millis(250)).await;
        let Ok(all) = overview::jobs(cluster, Some(&cluster.namespace), false).await else { break };
        found = all.into_iter().find(|it| it.kind == "Job" && it.name == text(&job["metadata"]["name"]));
        let is_judged = |it: &berth_control::explain::QueuedJob| {
            it.state != JobState::Waiting || !(it.reason.is_empty() || it.reason.contains("about to start"))
        };
        if found.as_ref().is_some_and(is_judged) {
            break;
        }
    }
    match found {
        Some(it) if it.state == JobState::Waiting => {
            let start = likely_start(&it, jiff::Timestamp::now())
                .map_or("when it will start is unknown".to_owned(), |when| {
                    format!("it is likely to start {when}")
                });
            let place = it.position.map(|place| format!(" at position {place}")).unwrap_or_default();
            format!("{name} is waiting{place}, and {start}: {}", short_reason(&it.reason))
        }
        Some(it) if it.state == JobState::Reserved => {
            format!("{name} has its quota, and starts after its checks: {}", it.reason)
        }
        Some(_) => format!("{name} starts now; `berth logs -f {name}` follows it"),
        None => format!("when {name} will start is unknown; `berth explain {name}` tells more"),
    }
}
