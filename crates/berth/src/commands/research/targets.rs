//! From names and selectors to queued jobs of any kind.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, ensure};
use berth_api::annotations::{ARRAY, job_reference};
use berth_api::{Kind, SmolStr, keys};
use clap::{Args, ValueEnum};
use http::StatusCode;
use serde_json::Value;

use super::JOB;
use crate::commands::api::{items, text, unless, unless_absent};
use crate::commands::completion;
use crate::commands::connection::{Cluster, Connection};
use crate::commands::discovery::Discovery;

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    /// Jobs of any kind. A bare name is a Job, or a whole sweep
    #[arg(value_name = "[KIND/]NAME", required_unless_present_any = ["selector", "all"], add = completion::jobs())]
    names: Vec<String>,
    /// The queued jobs with these labels, such as team=vision
    #[arg(short = 'l', long, conflicts_with = "names", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    selector: Option<String>,
    /// Every queued job of the namespace
    #[arg(long, conflicts_with_all = ["names", "selector"])]
    all: bool,
    /// Do not ask before acting on many
    #[arg(short, long)]
    pub(super) yes: bool,
    /// Only show what would be done
    #[arg(long, value_name = "WHERE", default_value = "none", num_args = 0..=1, require_equals = true, default_missing_value = "client")]
    pub(super) dry_run: DryRun,
    #[command(flatten)]
    pub(super) connection: Connection,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(super) enum DryRun {
    None,
    Client,
    Server,
}

pub(super) struct Target {
    pub(super) job: Value,
    pub(super) workloads: Vec<Value>,
}

pub(super) fn reference(job: &Value) -> SmolStr {
    job_reference(text(&job["kind"]), text(&job["metadata"]["name"]))
}

/// A bare name is that of a Job, or else of a sweep, which gives all its tasks.
pub(super) async fn named(
    cluster: &Cluster,
    discovery: &mut Discovery<'_>,
    name: &str,
) -> anyhow::Result<Vec<Value>> {
    let jobs = cluster.collection(&JOB, &cluster.namespace);
    let Some(bare) = Some(name.strip_prefix("job/").unwrap_or(name)).filter(|it| !it.contains('/')) else {
        return Ok(vec![discovery.object(name, &cluster.namespace).await?]);
    };
    if let Some(job) = unless_absent(jobs.child(bare).get().await)? {
        return Ok(vec![job]);
    }
    let mut tasks = match berth_api::names::dns_label(bare) {
        Ok(()) => jobs.with("labelSelector", format!("{ARRAY}={bare}")).items().await?,
        Err(_) => Vec::new(),
    };
    tasks.sort_by_key(|it| (reference(it).len(), reference(it)));
    if tasks.is_empty() { Ok(vec![jobs.require(bare).await?]) } else { Ok(tasks) }
}

impl Arguments {
    /// Returns true if the jobs were not all named one by one.
    pub(super) fn is_indirect(&self, found: usize) -> bool {
        found > self.names.len().max(1)
    }

    pub(super) async fn find(&self, cluster: &Cluster) -> anyhow::Result<Vec<Target>> {
        let (namespace, mut discovery) = (&cluster.namespace, Discovery::new(cluster));
        let listed = cluster.all(Kind::Workload, namespace).items().await;
        let workloads = if self.names.is_empty() {
            listed?
        } else {
            unless(StatusCode::FORBIDDEN, listed)?.unwrap_or_default()
        };
        let (mut by_owner, mut kinds) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::from([("batch/v1", "Job")]));
        for workload in &workloads {
            for owner in
                items(&workload["metadata"]["ownerReferences"]).iter().filter(|it| it["kind"] != "Workload")
            {
                by_owner.entry(text(&owner["uid"])).or_default().push(workload.clone());
                kinds.insert((text(&owner["apiVersion"]), text(&owner["kind"])));
            }
        }
        let is_queued = |job: &Value| {
            by_owner.contains_key(text(&job["metadata"]["uid"]))
                || job["metadata"]["labels"][keys::QUEUE_LABEL].is_string()
        };
        let mut jobs = Vec::new();
        for name in &self.names {
            for job in named(cluster, &mut discovery, name).await? {
                ensure!(is_queued(&job), "{} is not a queued job", reference(&job));
                jobs.push(job);
            }
        }
        for (api_version, kind) in kinds.into_iter().filter(|_| self.names.is_empty()) {
            let served = discovery
                .kind(api_version, kind)
                .await?
                .with_context(|| format!("the cluster serves no {kind}"))?;
            let all = served
                .collection(cluster, namespace)
                .with("labelSelector", self.selector.as_deref().unwrap_or_default());
            // A pod or a Job of a queued parent would only be made again.
            let is_child = |job: &Value| {
                let mut owners = items(&job["metadata"]["ownerReferences"]).iter();
                owners.any(|it| job["kind"] == "Pod" || by_owner.contains_key(text(&it["uid"])))
            };
            jobs.extend(all.items().await?.into_iter().filter(|job| is_queued(job) && !is_child(job)));
        }
        let mut seen = BTreeSet::new();
        jobs.retain(|job| seen.insert(text(&job["metadata"]["uid"]).to_owned()));
        let target = |job: Value| Target {
            workloads: by_owner.remove(text(&job["metadata"]["uid"])).unwrap_or_default(),
            job,
        };
        Ok(jobs.into_iter().map(target).collect())
    }
}

impl Target {
    /// Returns the state of the Workload that stands for it now, with the value that asks to requeue that.
    pub(super) fn status(&self) -> Option<(berth_control::JobStatus, String)> {
        let decoded = self
            .workloads
            .iter()
            .filter_map(|it| berth_api::documents::decode::<berth_api::v1beta2::Workload>(it).ok());
        let states = decoded.map(|it| {
            let status = berth_control::JobStatus::of(it.spec.active, &it.status, jiff::Timestamp::now());
            let has_timed_out = status.state == berth_control::JobState::TimedOut;
            (status, berth_api::annotations::requeue_token(&it.metadata.uid, &it.status, has_timed_out))
        });
        states.min_by_key(|(status, _)| status.state)
    }
}
