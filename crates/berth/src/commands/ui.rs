//! `berth ui`, and the same dashboard beside the manager.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use berth_api::config::Settings;
use berth_control::Source;
use berth_control::mirror::Mirror;
use berth_dashboard::{Dashboard, Links, Past};
use berth_runtime::{Client, Watch};
use clap::Args;
use tokio::runtime::{Builder, Runtime};

use super::connection::{Cluster, Connection};
use super::interruption::interruption;
use super::kueue_version::VersionFlag;
use super::{cluster, files, print};

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    /// The port on loopback [default: any that is free]
    #[arg(long, value_name = "PORT", default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// The manager's Configuration; otherwise the one in the cluster
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    history: super::history::HistoryFlags,
    #[command(flatten)]
    version: VersionFlag,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) fn run(arguments: &Arguments) -> anyhow::Result<()> {
    crate::logging::start_with_warnings_only();
    let mut objects = files::objects(arguments.version, &arguments.config)?;
    let past = arguments.history.database()?.map(|database| Past { database, records_jobs: true });
    runtime()?.block_on(async {
        let Cluster { client, namespace } = arguments.connection.open().await?;
        let tenant = match cluster::check_right(&client, Source::Workload).await {
            Err(denial) if super::api::is_forbidden(&denial) && past.is_none() => {
                let own =
                    Watch { namespace: namespace.as_str().into(), ..Watch::all(Source::Workload.resource()) };
                cluster::read_into(&client, &own, &mut Default::default()).await?;
                super::warn(&format!(
                    "you may not list all Workloads, so only namespace {namespace} is shown"
                ));
                Some(namespace.into())
            }
            checked => checked.map(|()| None)?,
        };
        if tenant.is_none() {
            cluster::read_configuration(&client, &mut objects).await;
            cluster::check_rights(&client, Mirror::new(&objects.settings_or_default()).control().sources())
                .await?;
        }
        let (mut settings, port) = (objects.settings_or_default(), arguments.port);
        settings.extras.records_history = past.is_some();
        let mut interrupted = std::pin::pin!(interruption()?);
        let served = Dashboard::on_loopback(&settings, client, (port, tenant), past).await;
        let (_dashboard, mut links) =
            served.with_context(|| format!("--port: cannot listen on port {port}"))?;
        loop {
            tokio::select! {
                line = login_link(&mut links) => print(&line)?,
                () = &mut interrupted => return Ok(()),
            }
        }
    })
}

/// Each thread that has copied the engine keeps that much memory, so there are few.
fn runtime() -> std::io::Result<Runtime> {
    Builder::new_multi_thread()
        .worker_threads(1)
        .max_blocking_threads(2)
        .thread_name("dashboard")
        .enable_all()
        .build()
}

/// Returns the first link at once, and then one whenever the last link has been used.
pub(super) async fn login_link(links: &mut Links) -> String {
    format!("Dashboard (the link works once): {}\n", links.next().await)
}

/// The dashboard serves until this is dropped.
pub(super) struct DashboardThread {
    _dashboard: Dashboard,
    runtime: Option<Runtime>,
}

/// Starts the dashboard on its own thread and connection, so that neither the scheduler nor a webhook waits for it.
pub(super) async fn beside_manager(
    settings: &Arc<Settings>,
    address: &str,
    client: Client,
    history: Option<berth_history::Database>,
) -> anyhow::Result<DashboardThread> {
    let runtime = runtime()?;
    let (settings, address) = (Arc::clone(settings), address.to_owned());
    let started = runtime.spawn(async move {
        let place = ("--dashboard-bind-address", address.as_str());
        anyhow::Ok(
            Dashboard::for_cluster(
                &settings,
                client,
                place,
                history.map(|database| Past { database, records_jobs: false }),
            )
            .await?,
        )
    });
    match started.await.map_err(anyhow::Error::from).flatten() {
        Ok(dashboard) => Ok(DashboardThread { _dashboard: dashboard, runtime: Some(runtime) }),
        Err(error) => {
            runtime.shutdown_background();
            Err(error)
        }
    }
}

impl Drop for DashboardThread {
    /// Dropping a runtime would block, which the manager's own does not allow.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
