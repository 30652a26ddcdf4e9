//! The manager process.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use berth_api::config::Live;
use berth_api::config::Settings;
use berth_api::{KueueVersion, names};
use berth_runtime::{Client, Clock, Manager};
use berth_server::Servers;
use clap::Args;
use tokio::runtime;
use tokio::signal::unix::{SignalKind, signal};

use super::extras::{self, ExtraFlags};
use super::interruption::interruption;
use super::kueue_version::VersionFlag;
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
    pub(super) feature_gates: Option<String>,
    /// Credentials; otherwise KUBECONFIG, the pod's ServiceAccount, or ~/.kube/config
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Serve the dashboard there, such as :8090, over TLS to those with a Kubernetes token; 0 is off
    #[arg(long, value_name = "ADDRESS", default_value = "0")]
    dashboard_bind_address: String,
    #[command(flatten)]
    pub(super) version: VersionFlag,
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
    match manage(arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!(target: logging::FATAL, error = format!("{error:#}"), "the manager cannot go on");
            ExitCode::FAILURE
        }
    }
}

fn load_settings(arguments: &Arguments, version: KueueVersion) -> anyhow::Result<Settings> {
    let path = arguments.config.as_deref().filter(|path| !path.is_empty());
    let read = |path| anyhow::Ok(berth_api::documents::to_text(&std::fs::read(path)?)?);
    let text = path.map(|path| read(path).with_context(|| format!("cannot read {path}"))).transpose()?;
    arguments.settings(version, text.as_deref(), berth_runtime::own_namespace()).with_context(|| {
        path.map_or("invalid settings".to_owned(), |path| format!("invalid settings ({path})"))
    })
}

impl Arguments {
    /// `text` is that of the Configuration.
    pub(super) fn settings(
        &self,
        version: KueueVersion,
        text: Option<&str>,
        own_namespace: Option<String>,
    ) -> anyhow::Result<Settings> {
        let mut settings =
            Settings::load(version, text, self.feature_gates.as_deref(), own_namespace.as_deref())?;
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

/// Waits until the API server tells which release is installed.
async fn await_install(client: &Client) -> KueueVersion {
    const PAUSE: Duration = Duration::from_millis(500);
    const PATIENCE: Duration = Duration::from_secs(10);
    let mut attempts = 0u64;
    loop {
        let cause = match tokio::time::timeout(PATIENCE, berth_runtime::installed_version(client)).await {
            Ok(Ok(Some(version))) => return version,
            Ok(Ok(None)) => super::cluster::NOT_INSTALLED.to_owned(),
            Ok(Err(failure)) => failure.to_string(),
            Err(_) => "the API server does not answer".to_owned(),
        };
        attempts += 1;
        if attempts.is_power_of_two() {
            tracing::warn!(cause, "cannot tell which release of Kueue's API is installed; retrying");
        }
        tokio::time::sleep(PAUSE).await;
    }
}

fn manage(arguments: &Arguments) -> anyhow::Result<()> {
    let given = arguments.version.given()?;
    // A mistake shows at once, even with no server to ask.
    let mut settings = load_settings(arguments, given.unwrap_or_default());
    if settings.is_err() && given.is_none() {
        settings = load_settings(arguments, KueueVersion::LATEST).or(settings);
    }
    settings?;
    let history = arguments.extras.history.database()?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting Berth");
    // The servers and the Lease each have a thread and a connection, so that neither waits for the scheduler.
    let thread =
        |name| runtime::Builder::new_multi_thread().worker_threads(1).thread_name(name).enable_all().build();
    let (serving, electing) = (thread("servers")?, thread("lease")?);
    let recording = history.as_ref().map(|_| thread("history")).transpose()?;
    let result = runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut shutdown = Box::pin(shutdown_signal()?);
        let server = berth_runtime::connect(arguments.kubeconfig.as_deref()).await?;
        let version = match given {
            Some(version) => version,
            None => {
                let client = Client::new(server.connection());
                tokio::select! {
                    version = await_install(&client) => version,
                    () = &mut shutdown => return Ok(()),
                }
            }
        };
        let settings = Arc::new(load_settings(arguments, version)?);
        tracing::info!(%version, "following Kueue");
        let limit = &settings.client_connection;
        let connect = || Client::new(server.connection()).limited(limit.qps, limit.burst);
        let client = connect();
        extras::check_rights(&settings.extras, client.clone()).await?;
        let manager = Manager::new(Arc::clone(&settings), client, Clock::System, identity())
            .electing_on(electing.handle().clone(), &connect());
        let recorder = recording.iter().zip(&history);
        let manager = recorder.fold(manager, |it, (runtime, database)| {
            it.recording_on(runtime.handle().clone(), database.sink())
        });
        let _servers = serving
            .spawn(Servers::start(Arc::clone(&settings), connect(), manager.handle(), history.clone()))
            .await??;
        let _dashboard = match arguments.dashboard_bind_address.as_str() {
            "" | "0" => None,
            address => Some(super::ui::beside_manager(&settings, address, connect(), history.clone()).await?),
        };
        // As a task, the manager is woken without another system call.
        Ok(tokio::spawn(manager.run(shutdown)).await??)
    });
    serving.shutdown_background();
    electing.shutdown_background();
    recording.into_iter().for_each(runtime::Runtime::shutdown_background);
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
