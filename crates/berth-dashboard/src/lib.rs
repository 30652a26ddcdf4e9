//! The live dashboard. `docs/dashboard.md` describes it.
//!
//! It follows the cluster with watches and an index of its own, so it asks nothing of the scheduler. A page polls
//! a view, and is sent what has changed in it.

mod answers;
mod assets;
mod door;
mod history;
mod journal;
mod observatory;
mod query;
mod refusal;
mod rights;
mod site;
mod stored;
mod views;

use std::net::Ipv4Addr;
use std::sync::Arc;

use berth_api::config::Settings;
use berth_runtime::Client;
use berth_server::ServeError;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

pub use self::door::Links;
use self::door::{Door, Invitations};
use self::site::Site;

/// Where something else may put a certificate, as it does for the metrics.
const CERTIFICATES: &str = "/etc/kueue/dashboard/certs";

/// It serves, on the runtime that started it, until it is dropped.
pub struct Dashboard {
    _tasks: JoinSet<()>,
}

impl Dashboard {
    /// Shows all that `client` can read to whoever opens one of the links. Port 0 picks a free one.
    pub async fn on_loopback(
        settings: &Settings,
        client: Client,
        port: u16,
    ) -> std::io::Result<(Self, Links)> {
        let (listener, mut tasks) = (TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?, JoinSet::new());
        let (invitations, links) = Invitations::new(listener.local_addr()?)?;
        let site = Site::start(settings, client, Door::Invited(invitations), &mut tasks);
        tasks.spawn(berth_server::serve(listener, None, Arc::new(site)));
        Ok((Self { _tasks: tasks }, links))
    }

    /// Serves over TLS, and shows the owner of a Kubernetes token what RBAC lets them read.
    /// `place` is the name of the setting, and the address that it gives.
    pub async fn for_cluster(
        settings: &Settings,
        client: Client,
        place: (&'static str, &str),
    ) -> Result<Self, ServeError> {
        let (door, mut tasks) = (Door::reviewing(&client), JoinSet::new());
        let site = Arc::new(Site::start(settings, client, door, &mut tasks));
        let address = berth_server::serve_tls(settings, place, CERTIFICATES, site, &mut tasks).await?;
        tracing::info!(%address, "serving the dashboard");
        Ok(Self { _tasks: tasks })
    }
}
