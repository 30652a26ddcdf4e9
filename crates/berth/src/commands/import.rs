//! `berth import`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use berth_api::resource::{Key, Resource};
use berth_api::v1beta2::API_VERSION;
use berth_api::{Kind, keys};
use berth_control::Source;
use berth_insight::{Importer, Mapping, Objects, PodImport};
use berth_jobs::pods::POD;
use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args};
use futures_util::{StreamExt, stream};
use http::StatusCode;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::api::{text, unless};
use super::connection::{Cluster, Connection, runtime};
use super::output::print_to_stderr;
use super::values::{label, pair};
use super::{files, print, printable};

const TRIES: usize = 5;

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    /// The label whose value picks a pod's LocalQueue
    #[arg(
        long,
        value_name = "KEY",
        requires = "queuemapping",
        required_unless_present = "queuemapping_file"
    )]
    queuelabel: Option<String>,
    /// The LocalQueue for each value of that label
    #[arg(long, value_name = "VALUE=QUEUE", value_delimiter = ',', value_parser = pair, requires = "queuelabel")]
    queuemapping: Vec<(String, String)>,
    /// A list of rules, each with match and toLocalQueue or skip; the first that matches decides
    #[arg(long, value_name = "FILE", conflicts_with_all = ["queuelabel", "queuemapping"])]
    queuemapping_file: Option<PathBuf>,
    /// Only check; --dry-run=false imports
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value = "true", default_missing_value = "true")]
    #[arg(num_args = 0..=1, value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    dry_run: bool,
    /// More labels for the pods and their Workloads
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = label)]
    add_labels: Vec<(String, String)>,
    /// Resources that are not charged
    #[arg(long, value_name = "PREFIX", value_delimiter = ',')]
    exclude_resource_prefixes: Vec<String>,
    /// How many pods are handled at once
    #[arg(short, long, value_name = "COUNT", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..))]
    concurrent_workers: u16,
    /// The most requests a second
    #[arg(long, default_value_t = 50.0, value_parser = rate)]
    qps: f64,
    /// How many requests may be sent at once beyond that
    #[arg(long, default_value_t = 50)]
    burst: u32,
    /// Name each pod
    #[arg(short, long, action = ArgAction::Count)]
    verbose: u8,
    #[command(flatten)]
    connection: Connection,
}

fn rate(text: &str) -> anyhow::Result<f64> {
    let rate: f64 = text.parse()?;
    ensure!(rate >= 0.001 && rate.is_finite(), "must be at least 0.001");
    Ok(rate)
}

pub(crate) fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let namespaces = arguments.connection.namespaces();
    ensure!(!namespaces.is_empty(), "name the namespaces to import from with -n");
    let mapping = match &arguments.queuemapping_file {
        Some(path) => files::read_one(path, |content| Mapping::read(content).map_err(anyhow::Error::msg))?,
        None => {
            Mapping::by_label(arguments.queuelabel.as_deref().unwrap_or_default(), &arguments.queuemapping)
        }
    };
    runtime()?.block_on(async {
        let mut cluster = arguments.connection.open().await?;
        cluster.client = cluster.client.limited(arguments.qps, arguments.burst);
        let importer = Importer {
            mapping,
            labels: arguments.add_labels.iter().map(|(key, value)| (key.into(), value.into())).collect(),
            excluded_prefixes: arguments
                .exclude_resource_prefixes
                .iter()
                .filter(|it| !it.is_empty())
                .cloned()
                .collect(),
            objects: read_queues(&cluster, &namespaces).await?,
        };
        let mut pods = Vec::new();
        for namespace in &namespaces {
            pods.extend(cluster.collection(&POD, namespace).items().await?);
        }
        import(arguments, &cluster, &importer, &pods).await
    })
}

async fn read_queues(cluster: &Cluster, namespaces: &[&str]) -> anyhow::Result<Objects> {
    let mut objects = Objects::default();
    let shared = [Source::ClusterQueue, Source::Flavor, Source::PriorityClass].map(|source| (source, ""));
    for (source, namespace) in shared.into_iter().chain(namespaces.iter().map(|it| (Source::LocalQueue, *it)))
    {
        let found = cluster.collection(&source.resource(), namespace).items().await?;
        // Listing in a namespace that does not exist is no error.
        if found.is_empty() && !namespace.is_empty() {
            cluster.collection(&Resource::of("v1", "Namespace", "namespaces"), "").require(namespace).await?;
        }
        found.into_iter().for_each(|object| objects.add_stored(object));
    }
    Ok(objects)
}

/// No pod is touched unless all pass the check.
async fn import(
    arguments: &Arguments,
    cluster: &Cluster,
    importer: &Importer,
    pods: &[Value],
) -> anyhow::Result<()> {
    let (now, workers) = (Timestamp::now(), usize::from(arguments.concurrent_workers));
    let check = async |pod| {
        let Some(pod_import) = importer.import_pod(pod, now).map_err(anyhow::Error::msg)? else {
            return Ok(None);
        };
        put_labels(cluster, pod, &pod_import, "All").await?;
        Ok(Some((pod, pod_import)))
    };
    let checked = stream::iter(pods).map(check).buffered(workers).collect().await;
    let pod_imports: Vec<_> =
        passed(pods.iter(), checked).context("nothing was imported")?.into_iter().flatten().collect();
    for (pod, PodImport { workload, .. }) in pod_imports.iter().filter(|_| arguments.verbose > 0) {
        print(&(printable(&format!("{} goes to LocalQueue {}", key(pod), workload.spec.queue_name)) + "\n"))?;
    }
    let counts = format!("{} of {} pods", pod_imports.len(), pods.len());
    if arguments.dry_run {
        return Ok(print(&format!("{counts} would be imported. Pass --dry-run=false to do it.\n"))?);
    }
    let imported = stream::iter(&pod_imports)
        .map(|(pod, it)| import_pod(cluster, pod, it))
        .buffered(workers)
        .collect()
        .await;
    passed(pod_imports.iter().map(|(pod, _)| *pod), imported)
        .context("the others were imported, and it is safe to try again")?;
    Ok(print(&format!("{counts} imported.\n"))?)
}

/// Reports each cause of failure once.
fn passed<'a, T>(
    pods: impl Iterator<Item = &'a Value>,
    results: Vec<anyhow::Result<T>>,
) -> anyhow::Result<Vec<T>> {
    let (mut passed, mut failed, total) = (Vec::new(), BTreeMap::<_, Vec<_>>::new(), results.len());
    for (pod, result) in pods.zip(results) {
        match result {
            Ok(value) => passed.push(value),
            Err(error) => failed.entry(format!("{error:#}")).or_default().push(key(pod)),
        }
    }
    for (cause, pods) in &failed {
        let others = if pods.len() > 1 { format!(" and {} more", pods.len() - 1) } else { String::new() };
        print_to_stderr(&format!("pod {}{others}: {cause}", pods[0]));
    }
    ensure!(failed.is_empty(), "{} of {total} pods failed", total - passed.len());
    Ok(passed)
}

/// The Workload comes first: a manager would stop a labelled pod that holds no quota.
async fn import_pod(cluster: &Cluster, pod: &Value, pod_import: &PodImport) -> anyhow::Result<()> {
    let workload = &pod_import.workload;
    let (collection, name) =
        (cluster.all(Kind::Workload, &workload.metadata.namespace), &workload.metadata.name);
    let new = json!({"apiVersion": API_VERSION, "kind": Kind::Workload, "metadata": workload.metadata, "spec": workload.spec});
    let mut created =
        unless(StatusCode::CONFLICT, collection.with("fieldManager", keys::MANAGER).create(&new).await)?;
    for _ in 0..TRIES {
        let stored = match created.take() {
            Some(stored) => stored,
            None => collection.child(name).get().await?,
        };
        let metadata = json!({"name": name, "resourceVersion": stored["metadata"]["resourceVersion"]});
        let admitted = json!({"apiVersion": API_VERSION, "kind": Kind::Workload, "metadata": metadata, "status": workload.status});
        if stored["status"]["admission"].is_object()
            || unless(
                StatusCode::CONFLICT,
                collection.child(name).child("status").apply(keys::ADMISSION_MANAGER, &admitted).await,
            )?
            .is_some()
        {
            return put_labels(cluster, pod, pod_import, "").await;
        }
    }
    bail!("its Workload keeps changing")
}

async fn put_labels(
    cluster: &Cluster,
    pod: &Value,
    pod_import: &PodImport,
    dry_run: &str,
) -> anyhow::Result<()> {
    let key = key(pod);
    let call = cluster.collection(&POD, key.namespace()).child(key.name()).with("dryRun", dry_run);
    match call.merge(&json!({"metadata": {"uid": pod["metadata"]["uid"], "labels": pod_import.labels}})).await
    {
        Err(error) if error.to_string().contains(keys::QUEUE_LABEL) => {
            bail!(
                "a webhook keeps running pods out of queues; turn the manager's pod integration off while importing"
            )
        }
        labelled => labelled.map(drop),
    }
}

fn key(pod: &Value) -> Key {
    Key::new(text(&pod["metadata"]["namespace"]), text(&pod["metadata"]["name"]))
}
