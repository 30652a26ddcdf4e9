//! Follows jobs to their end: their progress on standard error, and their logs on standard output.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Context;
use berth_api::Kind;
use berth_control::{CANNOT_START, JobState};
use berth_insight::tables::{short_reason, state_in_words};
use berth_jobs::pods::POD;
use futures_util::StreamExt;
use futures_util::future::join;
use futures_util::stream::FuturesUnordered;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::Ended;
use super::logs::{self, Log};
use super::targets::{Target, reference};
use crate::commands::api::{is_final, items, text};
use crate::commands::connection::Cluster;
use crate::commands::discovery::Discovery;
use crate::commands::interruption::interruption;
use crate::commands::output::print_to_stderr;
use crate::commands::pods_of::selectors;
use crate::commands::warn;

const POLL: Duration = Duration::from_secs(1);
/// Once the jobs have ended, their logs get so long to end too.
const PATIENCE: Duration = Duration::from_secs(60);
const INTERRUPTED: u8 = 130;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Until {
    Ended,
    /// A job that has not succeeded is an error.
    Succeeded,
}

#[derive(Clone, PartialEq)]
enum Progress {
    Going(JobState, String),
    Succeeded,
    Failed(String),
}

/// With `logs`, those of that container, or of each pod's first, are printed too.
pub(super) async fn follow(
    cluster: &Cluster,
    jobs: &[Value],
    until: Until,
    logs: Option<Option<&str>>,
) -> anyhow::Result<()> {
    let (interrupted, (found, mut new_logs)) = (interruption()?, mpsc::unbounded_channel());
    let (has_ended, ended) = tokio::sync::oneshot::channel::<()>();
    let mut watched = None;
    let watching = async {
        let _has_ended = has_ended;
        watched = Some(watch(cluster, jobs, logs.map(|container| (container, found))).await);
    };
    let copying = async {
        let mut copies = FuturesUnordered::new();
        let mut too_late = std::pin::pin!(async { (ended.await, sleep(PATIENCE).await) });
        while !(new_logs.is_closed() && new_logs.is_empty() && copies.is_empty()) {
            tokio::select! {
                log = new_logs.recv(), if !new_logs.is_closed() || !new_logs.is_empty() => copies.extend(log.map(Log::follow)),
                Some(copied) = copies.next() => match copied {
                    Err(error) if error.is::<std::io::Error>() && until == Until::Ended => std::process::exit(0),
                    Err(error) => warn(&format!("{error:#}")),
                    Ok(()) => {}
                },
                _ = &mut too_late => break,
            }
        }
    };
    tokio::select! {
        _ = join(watching, copying) => {}
        () = interrupted => {}
    }
    // Once the jobs have ended, an interruption only cuts their logs short.
    let Some(failures) = watched.transpose()? else {
        let name =
            jobs[0]["metadata"]["labels"][berth_api::annotations::ARRAY].as_str().filter(|_| jobs.len() > 1);
        let name = name.map_or_else(|| reference(&jobs[0]), Into::into);
        let message = format!(
            "interrupted; {name} keeps running or waiting. `berth logs -f {name}` follows it again, and `berth cancel {name}` ends it"
        );
        return Err(Ended { message, code: INTERRUPTED }.into());
    };
    let Some((job, cause)) = failures.first().filter(|_| until == Until::Succeeded) else { return Ok(()) };
    let others = if jobs.len() > 1 {
        format!("{} of {} jobs did not succeed; ", failures.len(), jobs.len())
    } else {
        String::new()
    };
    Err(Ended {
        message: format!("{others}{} {cause}", reference(job)),
        code: exit_code(cluster, job).await.unwrap_or(1),
    }
    .into())
}

/// Returns the jobs that have not succeeded, each with its fate.
async fn watch<'a>(
    cluster: &'a Cluster,
    jobs: &'a [Value],
    logs: Option<(Option<&str>, mpsc::UnboundedSender<Log<'a>>)>,
) -> anyhow::Result<Vec<(&'a Value, String)>> {
    let (mut discovery, mut told, mut followed) = (Discovery::new(cluster), BTreeMap::new(), BTreeSet::new());
    let (mut open, mut failures): (Vec<_>, _) = (jobs.iter().collect(), Vec::new());
    while !open.is_empty() {
        let round = async {
            let targets = read(cluster, &mut discovery, &open).await?;
            let has_pods =
                |it: &&Target| it.job["spec"]["suspend"] != true || it.job["status"]["startTime"].is_string();
            let started: Vec<_> =
                targets.iter().flatten().filter(has_pods).map(|it| it.job.clone()).collect();
            let found = match &logs {
                Some((container, _)) => logs::of_jobs(cluster, &started, jobs.len() > 1, *container).await?,
                None => Vec::new(),
            };
            anyhow::Ok((targets, found))
        };
        match round.await {
            Ok((targets, found)) => {
                for (job, target) in std::mem::take(&mut open).into_iter().zip(targets) {
                    let progress = target
                        .as_ref()
                        .map_or_else(|| Progress::Failed("was deleted".to_owned()), progress_of);
                    if told.insert(reference(job), progress.clone()).as_ref() != Some(&progress) {
                        print_to_stderr(&format!("{} {}", reference(job), in_words(&progress)));
                    }
                    match progress {
                        Progress::Going(..) => open.push(job),
                        Progress::Failed(cause) => failures.push((job, cause)),
                        Progress::Succeeded => {}
                    }
                }
                let new = found.into_iter().filter(|log| followed.insert(log.uid.clone()));
                for (log, (_, sender)) in new.zip(logs.iter().cycle()) {
                    drop(sender.send(log));
                }
            }
            Err(error) if is_final(&error) => {
                return Err(error.context("cannot follow it any longer, and it keeps running or waiting"));
            }
            Err(error) => warn(&format!("{error:#}; trying again")),
        }
        sleep(if open.is_empty() { Duration::ZERO } else { POLL }).await;
    }
    Ok(failures)
}

/// Returns each job as it is now, or `None` if it is gone. The jobs are one, or the tasks of one sweep.
async fn read(
    cluster: &Cluster,
    discovery: &mut Discovery<'_>,
    jobs: &[&Value],
) -> anyhow::Result<Vec<Option<Target>>> {
    let (first, namespace) = (jobs[0], &cluster.namespace);
    let served = discovery
        .kind(text(&first["apiVersion"]), text(&first["kind"]))
        .await?
        .context("its kind is not served")?;
    let (all, mut workloads) =
        (served.collection(cluster, namespace), cluster.all(Kind::Workload, namespace));
    let (metadata, array) = (&first["metadata"], berth_api::annotations::ARRAY);
    let selected = match jobs.len() {
        1 => all.with("fieldSelector", format!("metadata.name={}", text(&metadata["name"]))),
        _ => all.with("labelSelector", format!("{array}={}", text(&metadata["labels"][array]))),
    };
    if jobs.len() == 1 && first["kind"] == "Job" {
        workloads = workloads
            .with("labelSelector", format!("{}={}", berth_api::keys::JOB_UID_LABEL, text(&metadata["uid"])));
    }
    // A Workload shows its job's result only after the job does, so it is read first.
    let workloads = workloads.items().await?;
    let target =
        |job: Value| (text(&job["metadata"]["uid"]).to_owned(), Target { job, workloads: Vec::new() });
    let mut present: BTreeMap<_, _> = selected.items().await?.into_iter().map(target).collect();
    for workload in workloads {
        for owner in items(&workload["metadata"]["ownerReferences"]) {
            present
                .get_mut(text(&owner["uid"]))
                .into_iter()
                .for_each(|it| it.workloads.push(workload.clone()));
        }
    }
    Ok(jobs.iter().map(|job| present.remove(text(&job["metadata"]["uid"]))).collect())
}

fn progress_of(target: &Target) -> Progress {
    let condition = |object: &Value, kind: &str, status: &str| {
        let found = items(&object["status"]["conditions"])
            .iter()
            .find(|it| it["type"] == kind && it["status"] == status);
        found.map(|it| text(&it["message"]).to_owned())
    };
    let status = target.status().map(|it| it.0).unwrap_or_default();
    let waits =
        target.workloads.iter().find_map(|it| condition(it, "QuotaReserved", "False")).unwrap_or_default();
    let result = ["Complete", "Failed"]
        .map(|kind| condition(&target.job, kind, "True").filter(|_| target.job["kind"] == "Job"));
    match (status.state, result) {
        (JobState::TimedOut, _) => Progress::Failed("has run out of time".to_owned()),
        (_, [_, Some(cause)]) => Progress::Failed(format!("has failed: {cause}")),
        (JobState::Failed, _) => Progress::Failed(format!("has failed: {}", status.cause)),
        (JobState::Finished, _) | (_, [Some(_), _]) => Progress::Succeeded,
        (JobState::Waiting, _) if waits.starts_with(CANNOT_START) => {
            Progress::Failed(format!("stays queued, but {}", short_reason(&waits)))
        }
        (JobState::Waiting, _) => Progress::Going(status.state, short_reason(&waits).to_owned()),
        (state, _) => Progress::Going(state, status.cause),
    }
}

fn in_words(progress: &Progress) -> String {
    match progress {
        Progress::Going(state, cause) if cause.is_empty() => format!("is {}", state_in_words(*state)),
        Progress::Going(state, cause) => format!("is {}: {cause}", state_in_words(*state)),
        Progress::Succeeded => "has succeeded".to_owned(),
        Progress::Failed(cause) => cause.clone(),
    }
}

/// Returns the code of the container that failed first.
async fn exit_code(cluster: &Cluster, job: &Value) -> Option<u8> {
    let pods = cluster
        .collection(&POD, &cluster.namespace)
        .with("labelSelector", selectors(job)?.0)
        .items()
        .await
        .ok()?;
    let ends = pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    let ends =
        ends.flat_map(|pod| items(&pod["status"]["containerStatuses"])).map(|it| &it["state"]["terminated"]);
    let first =
        ends.filter(|it| it["exitCode"].as_u64() > Some(0)).min_by_key(|it| text(&it["finishedAt"]))?;
    first["exitCode"].as_u64()?.try_into().ok()
}
