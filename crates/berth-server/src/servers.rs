//! Starts every listener that the settings ask for.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use berth_api::config::Settings;
use berth_runtime::{Client, Handle};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::certificates;
use crate::health::Probes;
use crate::listen::{self, serve};
use crate::tls::{self, Identity};
use crate::webhooks::Webhooks;

const OFF: &str = "0";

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

/// They serve until this is dropped.
pub struct Servers {
    _tasks: JoinSet<()>,
}

impl Servers {
    /// Fails at once if a port is taken. Certificates follow in the background, and readiness with them.
    pub async fn start(settings: Arc<Settings>, client: Client, manager: Handle) -> Result<Self, ServeError> {
        let (mut tasks, ready) = (JoinSet::new(), Arc::new(AtomicBool::new(false)));
        let address = &settings.health.health_probe_bind_address;
        if address != OFF {
            let probes = Probes { settings: settings.health.clone(), ready: Arc::clone(&ready) };
            tasks.spawn(serve(bind("health.healthProbeBindAddress", address).await?, None, Arc::new(probes)));
        }

        let (host, port) = (&settings.webhook.host, settings.webhook.port);
        let address = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        let (listener, identity) = (bind("webhook", &address).await?, Identity::default());
        let acceptor = tls::acceptor(&settings.tls, &identity)?;
        if settings.internal_cert_management.enable {
            tasks.spawn(certificates::manage(Arc::clone(&settings), client.clone(), identity.clone()));
        } else {
            let folder = Path::new(settings.webhook.cert_dir.as_str());
            tasks.spawn(
                certificates::follow_files(folder, identity.clone()).map_err(ServeError::Certificate)?,
            );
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

async fn bind(setting: &'static str, address: &str) -> Result<TcpListener, ServeError> {
    listen::bind(address).await.map_err(|cause| ServeError::Bind {
        setting,
        address: address.to_owned(),
        cause,
    })
}
