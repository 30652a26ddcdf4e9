//! Starts every listener that the settings ask for.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use berth_api::config::Settings;
use berth_api::gates::Gate;
use berth_runtime::{Client, Handle};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::access::ClientCertificates;
use crate::certificates;
use crate::health::Probes;
use crate::listen::{self, Responder, serve};
use crate::metrics::Scrapes;
use crate::profiles::Profiles;
use crate::tls::{self, Clients, Identity};
use crate::visibility::Visibility;
use crate::webhooks::Webhooks;

const OFF: &str = "0";
/// Where Kueue's install mounts certificates that something else issues.
const METRICS_CERTIFICATES: &str = "/etc/kueue/metrics/certs";
const VISIBILITY_CERTIFICATES: &str = "/visibility";

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ServeError {
    #[error("{setting}: cannot listen on {address}: {cause}")]
    Bind { setting: &'static str, address: String, cause: std::io::Error },
    #[error("tls: {0}")]
    Tls(#[from] rustls::Error),
    #[error("{0}")]
    Certificate(String),
}

/// The servers run until this is dropped.
pub struct Servers {
    _tasks: JoinSet<()>,
}

impl Servers {
    /// Fails at once if a port is taken. Certificates follow in the background, and readiness with them.
    pub async fn start(
        settings: Arc<Settings>,
        client: Client,
        manager: Handle,
        history: Option<berth_history::Database>,
    ) -> Result<Self, ServeError> {
        let (mut tasks, ready) = (JoinSet::new(), Arc::new(AtomicBool::new(false)));
        let address = &settings.health.health_probe_bind_address;
        if address != OFF {
            let probes = Probes {
                settings: settings.health.clone(),
                ready: Arc::clone(&ready),
                manager: manager.clone(),
            };
            tasks.spawn(serve(bind("health.healthProbeBindAddress", address).await?, None, Arc::new(probes)));
        }
        if let Some(address) = settings.pprof_bind_address.as_ref().filter(|address| *address != OFF) {
            tasks.spawn(serve(bind("pprofBindAddress", address).await?, None, Arc::new(Profiles)));
        }

        let (host, port) = (&settings.webhook.host, settings.webhook.port);
        let address = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        let (listener, identity) = (bind("webhook", &address).await?, Identity::default());
        let acceptor = tls::acceptor(&settings.tls, &identity, Clients::Anonymous)?;
        if settings.internal_cert_management.enable {
            tasks.spawn(certificates::manage(Arc::clone(&settings), client.clone(), identity.clone()));
        } else {
            let folder = Path::new(settings.webhook.cert_dir.as_str());
            tasks.spawn(
                certificates::follow_files(folder, identity.clone()).map_err(ServeError::Certificate)?,
            );
        }
        if settings.metrics.bind_address != OFF {
            let (address, scrapes) = (&settings.metrics.bind_address, Scrapes::new(&client, manager.clone()));
            let place = ("metrics.bindAddress", address.as_str());
            serve_tls(&settings, place, METRICS_CERTIFICATES, Arc::new(scrapes), &mut tasks).await?;
        }
        if settings.gates.enabled(Gate::VisibilityOnDemand) {
            start_visibility(&settings, &client, manager.clone(), history, &mut tasks).await?;
        }
        let webhooks = Arc::new(Webhooks::new(settings, client, manager));
        tasks.spawn(async move {
            identity.present().await;
            ready.store(true, Ordering::Relaxed);
            tracing::info!(%address, "serving webhooks");
            serve(listener, Some(acceptor), webhooks).await;
        });
        Ok(Self { _tasks: tasks })
    }
}

/// Listens at the address that a setting gives, with the certificate in `folder` or else a self-signed one.
pub async fn serve_tls(
    settings: &Settings,
    (setting, address): (&'static str, &str),
    folder: &str,
    responder: Arc<impl Responder>,
    tasks: &mut JoinSet<()>,
) -> Result<SocketAddr, ServeError> {
    let listener = bind(setting, address).await?;
    let bound = listener.local_addr();
    let identity = certificates::standalone(settings, folder, tasks).map_err(ServeError::Certificate)?;
    let acceptor = tls::acceptor(&settings.tls, &identity, Clients::Anonymous)?;
    tasks.spawn(serve(listener, Some(acceptor), responder));
    bound.map_err(|cause| ServeError::Bind { setting, address: address.to_owned(), cause })
}

async fn start_visibility(
    settings: &Settings,
    client: &Client,
    manager: Handle,
    history: Option<berth_history::Database>,
    tasks: &mut JoinSet<()>,
) -> Result<(), ServeError> {
    let address =
        SocketAddr::new(settings.visibility_server.bind_address, settings.visibility_server.bind_port);
    let listener = bind("visibilityServer", &address.to_string()).await?;
    let identity = certificates::standalone(settings, VISIBILITY_CERTIFICATES, tasks)
        .map_err(ServeError::Certificate)?;
    let acceptor = tls::acceptor(&settings.tls, &identity, Clients::MayShowCertificates)?;
    let trust = ClientCertificates::default();
    tasks.spawn(trust.clone().follow(client.clone()));
    let visibility = Arc::new(Visibility::new(client, trust.clone(), manager).with_history(history));
    tasks.spawn(async move {
        // If it were refused, the API server would mark the API unavailable for a while. Tokens work regardless.
        let _ = tokio::time::timeout(Duration::from_secs(3), trust.loaded()).await;
        serve(listener, Some(acceptor), visibility).await;
    });
    Ok(())
}

async fn bind(setting: &'static str, address: &str) -> Result<TcpListener, ServeError> {
    listen::bind(address).await.map_err(|cause| ServeError::Bind {
        setting,
        address: address.to_owned(),
        cause,
    })
}
