//! The liveness and readiness probes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use berth_api::config::Health;
use bytes::Bytes;
use http::{Request, Response, StatusCode};

use crate::listen::{Responder, text};

pub(crate) struct Probes {
    pub(crate) settings: Health,
    /// Whether the webhooks answer. Leadership plays no part: followers serve them too.
    pub(crate) ready: Arc<AtomicBool>,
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
            _ => text(StatusCode::OK, "ok"),
        }
    }
}
