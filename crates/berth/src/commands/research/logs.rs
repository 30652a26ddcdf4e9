//! `berth logs`, and the logs of a job that is being followed.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use berth_control::Failure;
use berth_jobs::pods::POD;
use clap::Args;
use http_body_util::BodyExt;
use jiff::Timestamp;
use serde_json::Value;

use super::follow::{self, Until};
use super::targets::{named, reference};
use crate::commands::api::{Call, items, text, unless_absent};
use crate::commands::connection::{Cluster, Connection};
use crate::commands::discovery::Discovery;
use crate::commands::output::{document, print_if_read};
use crate::commands::pods_of::{group_name, selectors};
use crate::commands::{completion, printable, warn};

const PAUSE: Duration = Duration::from_secs(1);
/// A longer line is printed in parts.
const LONGEST_LINE: usize = 1 << 20;
const RANK_KEYS: [&str; 4] = [
    "batch.kubernetes.io/job-completion-index",
    "training.kubeflow.org/replica-index",
    "apps.kubernetes.io/pod-index",
    "kueue.x-k8s.io/pod-group-pod-index",
];
const ROLE_KEYS: [&str; 2] = ["training.kubeflow.org/replica-type", "jobset.sigs.k8s.io/replicatedjob-name"];

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    /// A job of any kind. A bare name is a Job, or a whole sweep
    #[arg(value_name = "[KIND/]NAME", add = completion::jobs())]
    name: String,
    /// Go on until the job has ended, also across a preemption
    #[arg(short, long)]
    follow: bool,
    /// The container [default: each pod's first]
    #[arg(short, long, value_name = "NAME")]
    container: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

/// The log of one container.
pub(super) struct Log<'a> {
    pod: Call<'a>,
    name: String,
    pub(super) uid: String,
    container: String,
    prefix: String,
    /// The time of the last line that was printed, and how many lines had that time.
    printed: (Option<Timestamp>, usize),
}

pub(super) async fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let cluster = arguments.connection.open().await?;
    let jobs = named(&cluster, &mut Discovery::new(&cluster), &arguments.name).await?;
    let container = arguments.container.as_deref();
    if arguments.follow {
        return follow::follow(&cluster, &jobs, Until::Ended, Some(container)).await;
    }
    let logs = of_jobs(&cluster, &jobs, jobs.len() > 1, container).await?;
    ensure!(!logs.is_empty(), "no pod of {0} has started; `berth logs -f {0}` waits for one", arguments.name);
    let mut failures = 0;
    for mut log in logs {
        if let Err(error) = log.copy(false).await {
            failures += 1;
            warn(&format!("{error:#}"));
        }
    }
    ensure!(failures == 0, "{failures} log(s) cannot be read");
    Ok(())
}

fn marked<'a>(pod: &'a Value, keys: &[&str]) -> Option<&'a str> {
    keys.iter().find_map(|key| {
        ["labels", "annotations"].into_iter().find_map(|map| pod["metadata"][map][key].as_str())
    })
}

/// Returns the logs of the pods that have started, in order of rank.
pub(super) async fn of_jobs<'a>(
    cluster: &'a Cluster,
    jobs: &[Value],
    names_jobs: bool,
    container: Option<&str>,
) -> anyhow::Result<Vec<Log<'a>>> {
    let (all, mut logs) = (cluster.collection(&POD, &cluster.namespace), Vec::new());
    for job in jobs {
        let (labels, fields) =
            selectors(job).with_context(|| format!("cannot tell which pods belong to {}", reference(job)))?;
        let mut pods = all.with("labelSelector", labels).with("fieldSelector", fields).items().await?;
        // The pods of an earlier Job of this name may still be there.
        pods.retain(|pod| match text(&job["kind"]) {
            "Pod" => group_name(pod) == group_name(job),
            "Job" => items(&pod["metadata"]["ownerReferences"])
                .iter()
                .any(|it| it["uid"] == job["metadata"]["uid"]),
            _ => true,
        });
        pods.sort_by_cached_key(|pod| {
            let rank = marked(pod, &RANK_KEYS).and_then(|it| it.parse::<u32>().ok());
            (
                marked(pod, &ROLE_KEYS).map(str::to_owned),
                rank,
                text(&pod["metadata"]["creationTimestamp"]).to_owned(),
            )
        });
        let is_alone = pods.len() == 1 && job["spec"]["parallelism"].as_i64() <= Some(1);
        let labels: Vec<_> = pods.iter().map(label_of).collect();
        let are_distinct = BTreeSet::from_iter(&labels).len() == labels.len() || job["kind"] == "Job";
        for (pod, label) in pods.iter().zip(&labels).filter(|(pod, _)| pod["status"]["phase"] != "Pending") {
            let name = text(&pod["metadata"]["name"]);
            let own = (!is_alone).then_some(if are_distinct { label.as_str() } else { name });
            let parts: Vec<_> =
                names_jobs.then(|| text(&job["metadata"]["name"])).into_iter().chain(own).collect();
            let usual = marked(pod, &["kubectl.kubernetes.io/default-container"]);
            logs.push(Log {
                pod: all.child(name),
                name: name.to_owned(),
                uid: text(&pod["metadata"]["uid"]).to_owned(),
                container: container
                    .or(usual)
                    .unwrap_or(text(&pod["spec"]["containers"][0]["name"]))
                    .to_owned(),
                prefix: if parts.is_empty() {
                    String::new()
                } else {
                    format!("[{}] ", printable(&parts.join(" ")))
                },
                printed: (None, 0),
            });
        }
    }
    Ok(logs)
}

fn label_of(pod: &Value) -> String {
    match (marked(pod, &ROLE_KEYS), marked(pod, &RANK_KEYS)) {
        (Some(role), Some(rank)) => format!("{role}-{rank}"),
        (_, rank) => rank.unwrap_or(text(&pod["metadata"]["name"])).to_owned(),
    }
}

impl Log<'_> {
    /// Goes on until the pod has ended or gone. A connection that is lost is made again, and no line comes twice.
    pub(super) async fn follow(mut self) -> anyhow::Result<()> {
        loop {
            let is_live = unless_absent(self.pod.get().await).map(|pod| {
                pod.filter(|it| it["metadata"]["uid"] == self.uid)
                    .map(|it| it["status"]["phase"] == "Running")
            });
            if matches!(is_live, Ok(None)) {
                return Ok(());
            }
            match self.copy(true).await {
                Ok(()) if matches!(is_live, Ok(Some(false))) => return Ok(()),
                Err(error) if error.is::<std::io::Error>() => return Err(error),
                Err(error)
                    if matches!(error.downcast_ref(), Some(Failure::Refused { code: 401 | 403, .. })) =>
                {
                    return Err(error);
                }
                Err(error) if !matches!(error.downcast_ref(), Some(Failure::Gone)) => {
                    warn(&format!("{error:#}; trying again"))
                }
                _ => {}
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    async fn copy(&mut self, follows: bool) -> anyhow::Result<()> {
        let since =
            self.printed.0.map(|time| berth_api::Time::truncated(time).to_string()).unwrap_or_default();
        let call = self.pod.child("log").with("container", &self.container).with("timestamps", true);
        let cannot = format!("cannot read the log of pod {}", self.name);
        let mut body =
            call.with("follow", follows).with("sinceTime", since).open().await.context(cannot.clone())?;
        let (mut rest, mut read) = (Vec::new(), (None, 0));
        while let Some(frame) = body.frame().await {
            rest.extend(frame.map_err(|error| anyhow!("{cannot}: {error}"))?.into_data().unwrap_or_default());
            let whole = rest.iter().rposition(|byte| *byte == b'\n').map(|last| last + 1);
            let lines: Vec<_> = rest
                .drain(..whole.unwrap_or(if rest.len() > LONGEST_LINE { rest.len() } else { 0 }))
                .collect();
            self.print_new(&lines, &mut read)?;
        }
        Ok(self.print_new(&rest, &mut read)?)
    }

    /// `read` counts like `printed`, for this connection alone.
    fn print_new(&mut self, lines: &[u8], read: &mut (Option<Timestamp>, usize)) -> std::io::Result<()> {
        let mut shown = String::new();
        for line in String::from_utf8_lossy(lines).lines() {
            let stamped = line.split_once(' ').and_then(|(time, rest)| Some((time.parse().ok()?, rest)));
            // The two output streams of a container may be out of order by a moment.
            let time = stamped.map(|it| it.0).max(read.0);
            *read = (time, if time == read.0 { read.1 + 1 } else { 1 });
            if *read > self.printed {
                self.printed = *read;
                shown += &format!("{}{}\n", self.prefix, stamped.map_or(line, |it| it.1));
            }
        }
        if print_if_read(&document(shown))? { Ok(()) } else { Err(std::io::ErrorKind::BrokenPipe.into()) }
    }
}
