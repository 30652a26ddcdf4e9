//! `berth create`.

use std::collections::BTreeMap;

use anyhow::{anyhow, bail, ensure};
use berth_api::meta::{Taint, Toleration};
use berth_api::v1beta2::API_VERSION;
use berth_api::{Kind, names};
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::DryRun;
use super::printer::{PrintFlags, Printer, full_name};
use super::quotas::{Amounts, amounts, resource_groups};
use crate::commands::completion::names_of;
use crate::commands::connection::Connection;
use crate::commands::print;
use crate::commands::values::label;

const AMOUNTS: &str = "FLAVOR:RESOURCE=AMOUNT;…";
const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];

// Of each command that writes one object and prints it.
#[derive(Debug, Args)]
pub(crate) struct Flags {
    /// Only show the result: as this program makes it, or as the server would store it
    #[arg(long, global = true, value_name = "WHERE", default_value = "none")]
    pub(super) dry_run: DryRun,
    #[command(flatten)]
    pub(super) print: PrintFlags,
}

impl Flags {
    pub(super) fn report(&self, printer: Option<Printer>, object: Value, done: &str) -> anyhow::Result<()> {
        Ok(print(&match printer {
            Some(printer) => printer.render(object)?,
            None => {
                format!("{} {done}{}", full_name(&object), self.dry_run.note()).trim_end().to_owned() + "\n"
            }
        })?)
    }
}

#[derive(Debug, Subcommand)]
pub(crate) enum Noun {
    /// A pool of quota
    #[command(visible_alias = "cq")]
    Clusterqueue(ClusterQueue),
    /// A namespace's way into a ClusterQueue
    #[command(visible_alias = "lq")]
    Localqueue(LocalQueue),
    /// A sort of node that quota is counted in
    #[command(visible_alias = "rf")]
    Resourceflavor(Flavor),
}

#[derive(Debug, Args)]
pub(crate) struct ClusterQueue {
    #[arg(value_parser = name)]
    name: String,
    /// The cohort to borrow from and lend to
    #[arg(long, add = names_of(Kind::Cohort))]
    cohort: Option<String>,
    /// Whether a Workload that cannot start holds up those behind it
    #[arg(long, alias = "queueing-strategy", value_name = "STRATEGY", default_value = "BestEffortFIFO")]
    #[arg(value_parser = ["BestEffortFIFO", "StrictFIFO"])]
    queuing_strategy: String,
    /// The labels of the namespaces that may submit [default: all may]
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = label)]
    namespace_selector: Vec<(String, String)>,
    /// Which Workloads of borrowing queues give way
    #[arg(long, value_name = "POLICY", default_value = "Never", value_parser = ["Never", "LowerPriority", "Any"])]
    reclaim_within_cohort: String,
    /// Which Workloads of this queue give way
    #[arg(long, value_name = "POLICY", default_value = "Never")]
    #[arg(value_parser = ["Never", "LowerPriority", "LowerOrNewerEqualPriority"])]
    preemption_within_cluster_queue: String,
    /// The quota that it owns; commas separate flavors
    #[arg(long, value_name = AMOUNTS, value_delimiter = ',', value_parser = amounts)]
    nominal_quota: Vec<Amounts>,
    /// The most that it may borrow
    #[arg(long, value_name = AMOUNTS, value_delimiter = ',', value_parser = amounts)]
    borrowing_limit: Vec<Amounts>,
    /// The most that it lends
    #[arg(long, value_name = AMOUNTS, value_delimiter = ',', value_parser = amounts)]
    lending_limit: Vec<Amounts>,
}

#[derive(Debug, Args)]
pub(crate) struct LocalQueue {
    #[arg(value_parser = name)]
    name: String,
    /// The ClusterQueue that it feeds
    #[arg(short, long, value_name = "NAME", value_parser = name, add = names_of(Kind::ClusterQueue))]
    clusterqueue: String,
    /// Create it even if that does not exist
    #[arg(short, long)]
    ignore_unknown_cq: bool,
}

#[derive(Debug, Args)]
pub(crate) struct Flavor {
    #[arg(value_parser = name)]
    name: String,
    /// The labels of its nodes
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = label)]
    node_labels: Vec<(String, String)>,
    /// The taints of its nodes
    #[arg(long, value_name = "KEY[=VALUE]:EFFECT", value_delimiter = ',', value_parser = taint)]
    node_taints: Vec<Taint>,
    /// Tolerations for the pods that get it
    #[arg(long, value_name = "[KEY[=VALUE]][:EFFECT]", value_delimiter = ',', value_parser = toleration)]
    tolerations: Vec<Toleration>,
}

pub(super) async fn run(noun: &Noun, flags: &Flags, connection: &Connection) -> anyhow::Result<()> {
    let (kind, name, mut spec) = match noun {
        Noun::Clusterqueue(it) => (Kind::ClusterQueue, &it.name, it.spec()?),
        Noun::Localqueue(it) => (Kind::LocalQueue, &it.name, json!({"clusterQueue": it.clusterqueue})),
        Noun::Resourceflavor(it) => (Kind::ResourceFlavor, &it.name, it.spec()?),
    };
    if let Some(fields) = spec.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    let printer = flags.print.printer()?;
    let mut object =
        json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec});
    // A manifest that depends on no cluster can be made without one.
    if flags.dry_run != DryRun::Client || kind.is_namespaced() {
        let cluster = connection.open().await?;
        if let Noun::Localqueue(it) = noun {
            object["metadata"]["namespace"] = json!(cluster.namespace);
            if !it.ignore_unknown_cq {
                cluster.all(Kind::ClusterQueue, "").require(&it.clusterqueue).await?;
            }
        }
        if let Some(collection) = flags.dry_run.of(cluster.all(kind, &cluster.namespace)) {
            object = collection.create(&object).await?;
        }
    }
    flags.report(printer, object, "created")
}

impl ClusterQueue {
    fn spec(&self) -> anyhow::Result<Value> {
        let groups = resource_groups(&self.nominal_quota, &self.borrowing_limit, &self.lending_limit)?;
        Ok(json!({
            "cohortName": self.cohort.as_ref().filter(|it| !it.is_empty()),
            "queueingStrategy": self.queuing_strategy,
            "namespaceSelector": map(&self.namespace_selector).map_or(json!({}), |it| json!({"matchLabels": it})),
            "preemption": {
                "reclaimWithinCohort": self.reclaim_within_cohort,
                "withinClusterQueue": self.preemption_within_cluster_queue,
            },
            "resourceGroups": given(&groups),
        }))
    }
}

impl Flavor {
    fn spec(&self) -> anyhow::Result<Value> {
        for (index, Taint { key, effect, .. }) in self.node_taints.iter().enumerate() {
            let is_repeated =
                self.node_taints[..index].iter().any(|it| it.key == *key && it.effect == *effect);
            ensure!(!is_repeated, "--node-taints gives {key}:{effect} twice");
        }
        Ok(json!({
            "nodeLabels": map(&self.node_labels),
            "nodeTaints": given(&self.node_taints),
            "tolerations": given(&self.tolerations),
        }))
    }
}

fn given<T>(list: &[T]) -> Option<&[T]> {
    Some(list).filter(|list| !list.is_empty())
}

fn map(pairs: &[(String, String)]) -> Option<BTreeMap<String, String>> {
    Some(given(pairs)?.iter().cloned().collect())
}

fn name(text: &str) -> Result<String, String> {
    names::dns_subdomain(text).map(|()| text.to_owned())
}

fn toleration(text: &str) -> anyhow::Result<Toleration> {
    let (pair, effect) = text.split_once(':').unwrap_or((text, ""));
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    ensure!(
        effect.is_empty() || EFFECTS.contains(&effect),
        "the effect must be one of {}",
        EFFECTS.join(", ")
    );
    if !pair.is_empty() || effect.is_empty() {
        names::qualified_name(key).map_err(|cause| anyhow!("key: {cause}"))?;
    }
    names::label_value(value).map_err(|cause| anyhow!("value: {cause}"))?;
    let operator = if value.is_empty() { "Exists" } else { "Equal" }.into();
    Ok(Toleration {
        key: key.into(),
        operator,
        value: value.into(),
        effect: effect.into(),
        toleration_seconds: None,
    })
}

fn taint(text: &str) -> anyhow::Result<Taint> {
    match toleration(text)? {
        Toleration { key, effect, .. } if key.is_empty() || effect.is_empty() => {
            bail!("a taint needs a key and an effect")
        }
        Toleration { key, value, effect, .. } => Ok(Taint { key, value, effect, time_added: None }),
    }
}
