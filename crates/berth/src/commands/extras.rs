//! The manager's flags for what Kueue's Configuration has no key for.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use berth_api::config::{Extras, LocalQueueName, Settings, TimeSharing};
use berth_api::gates::Gate;
use berth_api::meta::LabelSelector;
use berth_api::{GROUP, names};
use berth_runtime::Client;
use clap::Args;

use super::connection::Cluster;
use super::rights::Right;
use super::values::{duration, label};

#[derive(Debug, Args)]
#[command(about = None, long_about = None)]
pub(crate) struct ExtraFlags {
    /// Create a LocalQueue of this name in each namespace that a ClusterQueue selects
    #[arg(long, value_name = "NAME", group = "populator")]
    populate_local_queues: Option<String>,
    /// Likewise, but one for each ClusterQueue, under its name
    #[arg(long, group = "populator")]
    populate_per_cluster_queue: bool,
    /// Lower a Workload's priority once it has run this long, so that its equals get a turn
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    time_sharing: Option<Duration>,
    /// By how much
    #[arg(long, value_name = "N", default_value_t = 100_000, requires = "time_sharing",
        value_parser = clap::value_parser!(i32).range(1..))]
    time_sharing_penalty: i32,
    /// Leave Workloads of a higher priority alone
    #[arg(long, value_name = "N", requires = "time_sharing", allow_negative_numbers = true)]
    time_sharing_max_priority: Option<i32>,
    /// Leave Workloads without these labels alone
    #[arg(long, value_name = "KEY=VALUE", requires = "time_sharing", value_delimiter = ',', value_parser = label)]
    time_sharing_selector: Vec<(String, String)>,
    /// Accounts that may submit jobs in another user's name, such as a workflow engine's
    #[arg(long, value_name = "USERS", value_delimiter = ',')]
    trusted_submitters: Vec<String>,
    #[command(flatten)]
    pub(super) history: super::history::HistoryFlags,
}

impl ExtraFlags {
    pub(super) fn resolve(&self, settings: &Settings) -> anyhow::Result<Extras> {
        let populator = match &self.populate_local_queues {
            Some(name) => {
                names::dns_subdomain(name)
                    .map_err(|cause| anyhow!("--populate-local-queues: {name:?}: {cause}"))?;
                Some(LocalQueueName::Fixed(name.into()))
            }
            None => self.populate_per_cluster_queue.then_some(LocalQueueName::OfClusterQueue),
        };
        let match_labels = self.time_sharing_selector.iter().map(|(key, value)| (key.into(), value.into()));
        let time_sharing = self.time_sharing.filter(|turn| !turn.is_zero()).map(|turn| TimeSharing {
            turn,
            penalty: self.time_sharing_penalty,
            max_priority: self.time_sharing_max_priority,
            selector: LabelSelector { match_labels: match_labels.collect(), ..LabelSelector::default() },
        });
        ensure!(
            time_sharing.is_none() || settings.gates.enabled(Gate::PriorityBoost),
            "--time-sharing needs the gate PriorityBoost"
        );
        Ok(Extras {
            populator,
            time_sharing,
            records_history: self.history.is_given(),
            trusted_submitters: self.trusted_submitters.clone(),
        })
    }
}

pub(super) async fn check_rights(extras: &Extras, client: Client) -> anyhow::Result<()> {
    let cluster = Cluster { client, namespace: String::new() };
    for (is_on, option, right, remedy) in [
        (
            extras.populator.is_some(),
            "the populator",
            Right::new("create", GROUP, "localqueues"),
            "`berth manifests --populator` grants that",
        ),
        (
            extras.time_sharing.is_some(),
            "time-sharing",
            Right::new("patch", GROUP, "workloads"),
            "kueue-manager-role usually grants that",
        ),
    ] {
        let is_met =
            !is_on || right.is_held(&cluster, None).await.context("cannot check the manager's rights")?;
        ensure!(is_met, "{option} needs the right to {right}; {remedy}");
    }
    Ok(())
}
