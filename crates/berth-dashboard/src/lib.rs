//! The live dashboard. `docs/dashboard.md` describes it.
//!
//! It follows the cluster with watches and a store of its own, so it asks nothing of the scheduler. A page polls a
//! view, and is sent what has changed in it.

mod answers;
mod assets;
mod authenticator;
mod cluster_cache;
mod history;
mod past;
mod query;
mod recent_events;
mod refusal;
mod rights;
mod router;
mod stored;
mod tenant;
mod views;

use std::net::Ipv4Addr;
use std::sync::Arc;

use berth_api::config::Settings;
use berth_runtime::Client;
use berth_server::ServeError;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

pub use self::authenticator::Links;
use self::authenticator::{Authenticator, LoginLinks};
pub use self::past::Past;
use self::router::Router;

/// Where something else may put a certificate, as it does for the metrics.
const CERTIFICATES: &str = "/etc/kueue/dashboard/certs";

/// The dashboard serves, on the runtime that started it, until this is dropped.
pub struct Dashboard {
    _tasks: JoinSet<()>,
}

impl Dashboard {
    /// Shows all that `client` can read to whoever opens one of the links. Port 0 picks a free one.
    /// With a `tenant`, it reads only that namespace, and asks the manager for the rest.
    pub async fn on_loopback(
        settings: &Settings,
        client: Client,
        (port, tenant): (u16, Option<berth_api::SmolStr>),
        past: Option<Past>,
    ) -> std::io::Result<(Self, Links)> {
        let (listener, mut tasks) = (TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?, JoinSet::new());
        let (login_links, links) = LoginLinks::new(listener.local_addr()?, tenant)?;
        let router = Router::start(settings, client, Authenticator::ByLink(login_links), past, &mut tasks);
        tasks.spawn(berth_server::serve(listener, None, Arc::new(router)));
        Ok((Self { _tasks: tasks }, links))
    }

    /// Serves over TLS, and shows the owner of a Kubernetes token what RBAC lets them read.
    /// `place` is the name of the setting, and the address that it gives.
    pub async fn for_cluster(
        settings: &Settings,
        client: Client,
        place: (&'static str, &str),
        past: Option<Past>,
    ) -> Result<Self, ServeError> {
        let (authenticator, mut tasks) = (Authenticator::reviewing(&client), JoinSet::new());
        let router = Arc::new(Router::start(settings, client, authenticator, past, &mut tasks));
        let address = berth_server::serve_tls(settings, place, CERTIFICATES, router, &mut tasks).await?;
        tracing::info!(%address, "serving the dashboard");
        Ok(Self { _tasks: tasks })
    }
}
