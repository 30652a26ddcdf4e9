//! The manager process.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use berth_api::config::Live;
use berth_api::config::Settings;
use berth_api::names;
use berth_runtime::{Client, Clock, Manager};
use berth_server::Servers;
use clap::Args;
use tokio::runtime;
use tokio::signal::unix::{SignalKind, signal};

use super::extras::{self, ExtraFlags};
use super::interruption::interruption;
use crate::logging::{self, LogFlags};

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    /// The Configuration file; without one, the defaults
    #[arg(long, value_name = "FILE")]
    config: Option<String>,
    /// Watch this ConfigMap of the manager's namespace, and apply its Configuration where that needs no restart
    #[arg(long, value_name = "NAME")]
    live_config: Option<String>,
    /// Comma-separated pairs, such as PartialAdmission=false
    #[arg(long, value_name = "GATES")]
    feature_gates: Option<String>,
    /// Credentials; otherwise KUBECONFIG, the pod's ServiceAccount, or ~/.kube/config
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Serve the dashboard there, such as :8090, over TLS to those with a Kubernetes token; 0 is off
    #[arg(long, value_name = "ADDRESS", default_value = "0")]
    dashboard_bind_address: String,
    #[command(flatten)]
    extras: ExtraFlags,
    #[command(flatten)]
    logging: LogFlags,
}

pub(crate) fn run(arguments: &Arguments) -> ExitCode {
    logging::start(&arguments.logging);
    // A task that dies of a bug would leave a manager that looks alive and does only part of its work.
    std::panic::set_hook(Box::new(|panic| {
        if berth_api::is_catching_panic() {
            return;
        }
        tracing::error!(target: logging::FATAL, %panic, "the manager has a bug");
        std::process::exit(1);
    }));
    match load_settings(arguments).and_then(|settings| manage(Arc::new(settings), arguments)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!(target: logging::FATAL, error = format!("{error:#}"), "the manager cannot go on");
            ExitCode::FAILURE
        }
    }
}

fn load_settings(arguments: &Arguments) -> anyhow::Result<Settings> {
    let path = arguments.config.as_deref().filter(|path| !path.is_empty());
    let read = |path| anyhow::Ok(berth_api::documents::to_text(&std::fs::read(path)?)?);
    let text = path.map(|path| read(path).with_context(|| format!("cannot read {path}"))).transpose()?;
    arguments.settings(text.as_deref(), berth_runtime::own_namespace()).with_context(|| {
        path.map_or("invalid settings".to_owned(), |path| format!("invalid settings ({path})"))
    })
}

impl Arguments {
    /// `text` is that of the Configuration.
    pub(super) fn settings(
        &self,
        text: Option<&str>,
        own_namespace: Option<String>,
    ) -> anyhow::Result<Settings> {
        let mut settings = Settings::load(text, self.feature_gates.as_deref(), own_namespace.as_deref())?;
        berth_jobs::check_device_selectors(&settings.resources)?;
        settings.extras = self.extras.resolve(&settings)?;
        if let Some(name) = &self.live_config {
            names::dns_subdomain(name)
                .map_err(|cause| anyhow::anyhow!("--live-config: {name:?}: {cause}"))?;
            settings.live =
                Some(Live { config_map: name.into(), gates_flag: self.feature_gates.clone(), own_namespace });
        }
        Ok(settings)
    }
}

fn manage(settings: Arc<Settings>, arguments: &Arguments) -> anyhow::Result<()> {
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting Berth");
    // The servers and the Lease each have a thread and a connection, so that neither waits for the scheduler.
    let thread =
        |name| runtime::Builder::new_multi_thread().worker_threads(1).thread_name(name).enable_all().build();
    let (serving, electing) = (thread("servers")?, thread("lease")?);
    let result = runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let shutdown = shutdown_signal()?;
        let limit = &settings.client_connection;
        let server = berth_runtime::connect(arguments.kubeconfig.as_deref()).await?;
        let connect = || Client::new(server.connection()).limited(limit.qps, limit.burst);
        let client = connect();
        extras::check_rights(&settings.extras, client.clone()).await?;
        let manager = Manager::new(Arc::clone(&settings), client, Clock::System, identity())
            .electing_on(electing.handle().clone(), &connect());
        let _servers =
            serving.spawn(Servers::start(Arc::clone(&settings), connect(), manager.handle())).await??;
        let _dashboard = match arguments.dashboard_bind_address.as_str() {
            "" | "0" => None,
            address => Some(super::ui::beside_manager(&settings, address, connect()).await?),
        };
        // As a task, the manager is woken without another system call.
        Ok(tokio::spawn(manager.run(shutdown)).await??)
    });
    serving.shutdown_background();
    electing.shutdown_background();
    result
}

fn shutdown_signal() -> std::io::Result<impl Future<Output = ()>> {
    let mut interrupted = Box::pin(interruption()?);
    // Kueue dumps its caches on SIGUSR2, so that signal must not end the process.
    let mut dump = signal(SignalKind::user_defined2())?;
    Ok(async move {
        loop {
            tokio::select! {
                () = &mut interrupted => break,
                _ = dump.recv() => tracing::info!("`berth plan` shows what waits, and why"),
            }
        }
        tracing::info!("shutting down");
    })
}

/// The host's name, and a random part that tells this run from an earlier one in the same pod.
fn identity() -> String {
    let host =
        std::fs::read_to_string("/proc/sys/kernel/hostname").ok().or_else(|| std::env::var("HOSTNAME").ok());
    let random = |seed| RandomState::new().hash_one(seed);
    format!("{}_{:016x}{:016x}", host.as_deref().unwrap_or("berth").trim(), random(0), random(1))
}
