//! `berth list`.

mod age;
mod pods;
mod workloads;

use anyhow::Context;
use berth_api::meta::{Condition, ObjectMeta};
use berth_api::v1beta2::{ClusterQueue, LocalQueue, ResourceFlavor};
use berth_api::{Kind, Time, documents};
use clap::builder::BoolishValueParser;
use clap::{Args, Subcommand};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::printer::{PrintFlags, Printer, full_name};
use super::{WORKLOAD_ALIASES, scope};
use crate::commands::api::{Call, items};
use crate::commands::completion::names_of;
use crate::commands::connection::{Cluster, Connection};
use crate::commands::output::{Table, print_to_stderr};
use crate::commands::print;

const PAGE_SIZE: &str = "KUEUECTL_LIST_REQUEST_LIMIT";

#[derive(Debug, Subcommand)]
pub(crate) enum Noun {
    /// ClusterQueues, with their counts
    #[command(visible_alias = "cq", alias = "clusterqueues")]
    Clusterqueue {
        /// Only those that can admit, or only those that cannot
        #[arg(long, value_name = "BOOL", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
        active: Option<bool>,
        #[command(flatten)]
        flags: Flags,
    },
    /// LocalQueues, with their counts
    #[command(visible_alias = "lq", alias = "localqueues")]
    Localqueue {
        /// Only those that feed this ClusterQueue
        #[arg(short, long, value_name = "NAME", add = names_of(Kind::ClusterQueue))]
        clusterqueue: Option<String>,
        /// Only those that take jobs, or only those that do not
        #[arg(long, value_name = "BOOL", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
        active: Option<bool>,
        #[command(flatten)]
        flags: Namespaced,
    },
    /// ResourceFlavors, with their node labels
    #[command(visible_alias = "rf", alias = "resourceflavors")]
    Resourceflavor(Flags),
    /// Workloads, with their jobs and places in the queue
    #[command(visible_aliases = WORKLOAD_ALIASES, alias = "workloads")]
    Workload(workloads::Arguments),
    /// The pods of a job
    #[command(visible_alias = "po", alias = "pod")]
    Pods(pods::Arguments),
}

#[derive(Debug, Args)]
pub(crate) struct Flags {
    /// Only those with these labels, such as team=a,tier!=low
    #[arg(short = 'l', long, default_value = "", hide_default_value = true)]
    selector: String,
    /// Only those with these fields, such as metadata.name=a
    #[arg(long, value_name = "SELECTOR", default_value = "", hide_default_value = true)]
    field_selector: String,
    #[command(flatten)]
    print: PrintFlags,
}

#[derive(Debug, Args)]
pub(crate) struct Namespaced {
    /// In every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    #[command(flatten)]
    flags: Flags,
}

pub(super) async fn run(noun: &Noun, connection: &Connection) -> anyhow::Result<()> {
    let cluster = &connection.open().await?;
    match noun {
        Noun::Clusterqueue { active, flags } => {
            let is_active = |it: &ClusterQueue| since(&it.status.conditions, "Active").is_some();
            let listing = Listing::new(cluster, flags, None)?;
            let Some(queues) = listing
                .read(Kind::ClusterQueue, |it| active.is_none_or(|wanted| is_active(it) == wanted))
                .await?
            else {
                return Ok(());
            };
            let rows = queues.iter().map(|it: &ClusterQueue| {
                let [pending, admitted] =
                    [it.status.pending_workloads, it.status.admitted_workloads].map(|it| it.to_string());
                (
                    &it.metadata,
                    [it.spec.cohort_name.to_string(), pending, admitted, is_active(it).to_string()],
                )
            });
            listing.show(["COHORT", "PENDING WORKLOADS", "ADMITTED WORKLOADS", "ACTIVE"], rows)
        }
        Noun::Localqueue { clusterqueue, active, flags } => {
            let is_active = |it: &LocalQueue| since(&it.status.conditions, "Active").is_some();
            let listing = flags.listing(cluster)?;
            let wanted = |it: &LocalQueue| {
                passes(clusterqueue, &it.spec.cluster_queue)
                    && active.is_none_or(|wanted| is_active(it) == wanted)
            };
            let Some(queues) = listing.read(Kind::LocalQueue, wanted).await? else { return Ok(()) };
            let rows = queues.iter().map(|it: &LocalQueue| {
                let [pending, admitted] =
                    [it.status.pending_workloads, it.status.admitted_workloads].map(|it| it.to_string());
                (
                    &it.metadata,
                    [it.spec.cluster_queue.to_string(), pending, admitted, is_active(it).to_string()],
                )
            });
            listing.show(["CLUSTERQUEUE", "PENDING WORKLOADS", "ADMITTED WORKLOADS", "ACTIVE"], rows)
        }
        Noun::Resourceflavor(flags) => {
            let listing = Listing::new(cluster, flags, None)?;
            let Some(flavors) = listing.read(Kind::ResourceFlavor, |_| true).await? else { return Ok(()) };
            let rows = flavors.iter().map(|it: &ResourceFlavor| {
                let mut labels: Vec<_> =
                    it.spec.node_labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
                labels.sort();
                (&it.metadata, [labels.join(", ")])
            });
            listing.show(["NODE LABELS"], rows)
        }
        Noun::Workload(arguments) => workloads::run(arguments, cluster).await,
        Noun::Pods(arguments) => pods::run(arguments, cluster).await,
    }
}

impl Namespaced {
    fn listing<'a>(&'a self, cluster: &'a Cluster) -> anyhow::Result<Listing<'a>> {
        Listing::new(cluster, &self.flags, Some(scope(cluster, self.all_namespaces)))
    }
}

struct Listing<'a> {
    cluster: &'a Cluster,
    flags: &'a Flags,
    /// This is `None` for a cluster-scoped kind, and empty for all namespaces.
    namespace: Option<&'a str>,
    printer: Option<Printer>,
    page_size: u32,
    now: Time,
}

impl<'a> Listing<'a> {
    fn new(cluster: &'a Cluster, flags: &'a Flags, namespace: Option<&'a str>) -> anyhow::Result<Self> {
        let page_size =
            std::env::var(PAGE_SIZE).ok().filter(|it| !it.is_empty()).map_or(Ok(500), |it| it.parse());
        let page_size = page_size.with_context(|| format!("{PAGE_SIZE} must be a whole number"))?;
        Ok(Self {
            cluster,
            flags,
            namespace,
            printer: flags.print.printer()?,
            page_size,
            now: Time(Timestamp::now()),
        })
    }

    fn narrowed(&self, collection: &Call<'a>) -> Call<'a> {
        let selected = collection
            .with("labelSelector", &self.flags.selector)
            .with("fieldSelector", &self.flags.field_selector);
        selected.with("limit", self.page_size)
    }

    /// Returns the objects for a table, or `None` if `-o` has printed them in another form.
    async fn read<T: DeserializeOwned>(
        &self,
        kind: Kind,
        wanted: impl Fn(&T) -> bool,
    ) -> anyhow::Result<Option<Vec<T>>> {
        let listed = self.narrowed(&self.cluster.all(kind, self.namespace.unwrap_or_default())).list().await;
        let is_whole = self.flags.selector.is_empty() && self.flags.field_selector.is_empty();
        let mut list = match listed {
            Err(denial) if kind == Kind::ClusterQueue && is_whole => {
                serde_json::json!({"apiVersion": "v1", "kind": "List", "items": self.cluster.own_queues_after(denial).await?})
            }
            listed => listed?,
        };
        let (mut objects, mut kept) = (Vec::new(), Vec::new());
        for item in items(&list["items"]) {
            let object =
                documents::decode(item).with_context(|| format!("cannot read {}", full_name(item)))?;
            if wanted(&object) {
                kept.extend(self.printer.as_ref().map(|_| item.clone()));
                objects.push(object);
            }
        }
        if objects.is_empty() {
            self.say_that_there_are_none();
        }
        let Some(printer) = &self.printer else { return Ok(Some(objects)) };
        list["items"] = Value::Array(kept);
        print(&printer.render(list)?)?;
        Ok(None)
    }

    fn say_that_there_are_none(&self) {
        match self.namespace.filter(|it| !it.is_empty()) {
            Some(namespace) => print_to_stderr(&format!("No resources found in {namespace} namespace.")),
            None => print_to_stderr("No resources found"),
        }
    }

    /// Each row gets its name before, and its age after.
    fn show<'m, const N: usize>(
        &self,
        headings: [&str; N],
        rows: impl Iterator<Item = (&'m ObjectMeta, [String; N])>,
    ) -> anyhow::Result<()> {
        let rows = rows.map(|(metadata, cells)| {
            let age = metadata.creation_timestamp.map(|it| age::between(it, self.now)).unwrap_or_default();
            (
                metadata.namespace.as_str(),
                [metadata.name.to_string()].into_iter().chain(cells).chain([age]).collect(),
            )
        });
        self.table(["NAME"].into_iter().chain(headings).chain(["AGE"]).map(str::to_owned).collect(), rows)
    }

    /// Each row comes with its namespace.
    fn table<'m>(
        &self,
        headings: Vec<String>,
        rows: impl Iterator<Item = (&'m str, Vec<String>)>,
    ) -> anyhow::Result<()> {
        let (mut table, mut rows) = (Table::default(), rows.peekable());
        for (namespace, cells) in rows.peek().map(|_| ("NAMESPACE", headings)).into_iter().chain(rows) {
            let namespace = (self.namespace == Some("")).then_some(namespace);
            table.row(namespace.into_iter().chain(cells.iter().map(String::as_str)));
        }
        Ok(print(&table.render()?)?)
    }
}

fn passes(filter: &Option<String>, name: &str) -> bool {
    filter.as_ref().is_none_or(|wanted| wanted.is_empty() || wanted == name)
}

/// Returns since when the condition has been true, if it is.
fn since(conditions: &[Condition], kind: &str) -> Option<Time> {
    conditions.iter().find(|it| it.kind == kind && it.is_true()).map(|it| it.last_transition_time)
}
