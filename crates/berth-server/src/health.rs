//! The liveness and readiness probes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use berth_api::config::Health;
use berth_runtime::Handle;
use bytes::Bytes;
use http::{Request, Response, StatusCode};

use crate::listen::{Responder, text};

pub(crate) struct Probes {
    pub(crate) settings: Health,
    /// Whether the webhooks answer. Leadership plays no part: followers serve them too.
    pub(crate) ready: Arc<AtomicBool>,
    pub(crate) manager: Handle,
}

impl Responder for Probes {
    async fn respond(&self, request: Request<Bytes>) -> Response<Bytes> {
        let asks = |endpoint: &str| {
            let rest =
                request.uri().path().trim_start_matches('/').strip_prefix(endpoint.trim_start_matches('/'));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        match (asks(&self.settings.liveness_endpoint_name), asks(&self.settings.readiness_endpoint_name)) {
            (_, true) if !self.ready.load(Ordering::Relaxed) => {
                text(StatusCode::SERVICE_UNAVAILABLE, "the webhooks are not being served")
            }
            (false, false) => text(StatusCode::NOT_FOUND, "not found"),
            _ if self.manager.is_stuck() => {
                text(StatusCode::SERVICE_UNAVAILABLE, "the manager's loop is stuck")
            }
            _ => text(StatusCode::OK, "ok"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use berth_runtime::{Client, Clock, Manager};

    use super::*;
    use crate::access::tests::{Reviews, get};

    #[tokio::test(start_paused = true)]
    async fn the_probes_fail_once_the_loop_has_stopped_turning() {
        let manager =
            Manager::new(Default::default(), Client::new(Reviews::default()), Clock::System, String::new());
        let probes =
            Probes { settings: Health::default(), ready: Arc::new(true.into()), manager: manager.handle() };
        let answers = async || {
            [probes.respond(get("/healthz", "")).await, probes.respond(get("/readyz", "")).await]
                .map(|it| it.status().as_u16())
        };
        assert_eq!(answers().await, [200, 200]);
        tokio::time::sleep(Duration::from_secs(36)).await;
        assert_eq!(answers().await, [503, 503]);
    }
}
