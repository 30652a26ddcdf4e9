//! The network carries a replica's requests to the API server, and injects faults into them.

mod plant;
mod server;
mod unwritable;
mod watch;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use berth_runtime::{BoxError, ResponseBody, Transport};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
pub use plant::Plant;
use serde_json::json;
pub(crate) use server::Network;
use tokio::time::{Instant, sleep};
pub(crate) use unwritable::Unwritable;

use crate::checkers::SeenRevisions;
use crate::random::Random;

/// A link is one replica's connection.
#[derive(Clone)]
pub(crate) struct Link {
    network: Arc<Network>,
    replica: usize,
    state: Arc<Mutex<State>>,
}

struct State {
    random: Random,
    cut_until: Instant,
    /// While the link is cut, requests then get no answer at all instead of an error.
    hangs: bool,
    /// A revision that was delivered this very instant may not have reached the index yet, so it waits in
    /// `just_delivered` until time moves on.
    seen: SeenRevisions,
    just_delivered: (Instant, SeenRevisions),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Delivery {
    Answered,
    Slow,
    /// The server refuses the request with this status, and it has no effect.
    Refused(u16),
    /// The server refuses every such request, with this message.
    AlwaysRefused(u16, &'static str),
    /// Someone else changes the object just before it arrives.
    Overtaken,
    /// It takes effect, and the sender gets an error.
    ReplyLost,
    /// It takes effect, and the sender hears nothing.
    ReplyNeverComes,
    /// The sender gets an error, and it takes effect seconds later.
    LandsLate,
    Dropped,
}

const FAULTS: &[(usize, Delivery)] = &[
    (6, Delivery::Slow),
    (2, Delivery::Refused(429)),
    (2, Delivery::Refused(500)),
    (1, Delivery::Refused(409)),
    (3, Delivery::Overtaken),
    (4, Delivery::ReplyLost),
    (1, Delivery::ReplyNeverComes),
    (4, Delivery::LandsLate),
];

type Outcome = Result<Response<ResponseBody>, BoxError>;

impl Transport for Link {
    fn send(&self, request: Request<Bytes>) -> BoxFuture<'static, Outcome> {
        Box::pin(self.clone().carry(request))
    }
}

impl Link {
    pub(crate) fn new(network: Arc<Network>, replica: usize, random: Random) -> Self {
        let (now, seen) = (Instant::now(), SeenRevisions::default());
        Self {
            network,
            replica,
            state: Arc::new(Mutex::new(State {
                random,
                cut_until: now,
                hangs: false,
                seen,
                just_delivered: (now, seen),
            })),
        }
    }

    pub(crate) fn cut(&self, outage: Duration) {
        let mut state = self.state();
        (state.cut_until, state.hangs) = (Instant::now() + outage, false);
    }

    pub(crate) fn hang(&self, outage: Duration) {
        self.cut(outage);
        self.state().hangs = true;
    }

    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if state.just_delivered.0 < Instant::now() {
            (state.seen, state.just_delivered.0) = (state.just_delivered.1, Instant::now());
        }
        state
    }

    /// Records that the replica has been sent everything about the collection at `path` up to `revision`.
    fn mark_seen(&self, path: &str, revision: u64) {
        self.state().just_delivered.1.advance(path.rsplit('/').next().unwrap_or_default(), revision);
    }

    fn meets_a_fault(&self, share: u32) -> bool {
        self.network.journal.lock().injects_faults
            && self.state().random.percent(self.network.fault_rate.div_ceil(share))
    }

    fn choose_delivery(&self, request: &Request<Bytes>) -> Delivery {
        if let Some(delivery) = self.network.unwritable.and_then(|it| it.delivery_of(request)) {
            return delivery;
        }
        // A Lease that failed as often as the rest would leave little time with a leader.
        let is_faulty = self.meets_a_fault(if request.uri().path().contains("/leases") { 4 } else { 1 });
        let mut state = self.state();
        match state.random.weighted(if is_faulty { FAULTS } else { &[] }) {
            _ if Instant::now() < state.cut_until => Delivery::Dropped,
            Some(Delivery::Refused(409) | Delivery::Overtaken | Delivery::ReplyNeverComes)
                if request.method() == Method::GET =>
            {
                Delivery::Slow
            }
            fault => fault.unwrap_or(Delivery::Answered),
        }
    }

    fn record(&self, request: &Request<Bytes>, delivery: Delivery) {
        let (path, mut journal) = (request.uri().path(), self.network.journal.lock());
        let is_routine = matches!(delivery, Delivery::AlwaysRefused(..))
            || path.contains("/leases")
            || path.ends_with("/berth-probe")
            || (self.network.samples_usage && path.contains("/localqueues/"));
        if !is_routine {
            journal.note_activity(path);
            journal.leader =
                Some(self.replica).filter(|_| request.method() != Method::GET).or(journal.leader);
        }
        journal.count("requests");
        if delivery != Delivery::Answered {
            journal.count(&if let Delivery::AlwaysRefused(..) = delivery {
                "request: AlwaysRefused".to_owned()
            } else {
                format!("request: {delivery:?}")
            });
        }
        let shown = if request.body().starts_with(b"[") && !path.contains("queues/") {
            &request.body()[..]
        } else {
            b""
        };
        journal.note(format_args!(
            "replica {} sends {} {path} {delivery:?} {}",
            self.replica,
            request.method(),
            shown.escape_ascii()
        ));
    }

    async fn carry(self, request: Request<Bytes>) -> Outcome {
        let (delivery, path) = (self.choose_delivery(&request), request.uri().path().to_owned());
        self.record(&request, delivery);
        let [there, back] = match delivery {
            Delivery::Slow => [0..=1500, 0..=1500],
            Delivery::LandsLate => [200..=8000, 1..=100],
            Delivery::Dropped => [0..=0, 100..=2000],
            _ => [1..=10, 1..=10],
        }
        .map(|range| self.state().random.millis(range));
        let [is_watch, is_later_page] = ["watch", "continue"].map(|name| parameter(&request, name).is_some());
        let served = match delivery {
            Delivery::Refused(code) => Some((0, reply(code, "{\"message\":\"an injected fault\"}".into()))),
            Delivery::AlwaysRefused(code, message) => {
                Some((0, reply(code, json!({"message": message}).to_string().into())))
            }
            Delivery::Dropped if self.state().hangs => std::future::pending().await,
            Delivery::Dropped => None,
            // The server goes on with a request whatever becomes of its sender.
            _ => {
                let seen = self.state().seen;
                let serving = tokio::spawn(self.network.clone().serve(request, delivery, seen, there));
                if delivery == Delivery::LandsLate { None } else { serving.await? }
            }
        };
        sleep(back).await;
        match (served, delivery) {
            (_, Delivery::ReplyNeverComes) => std::future::pending().await,
            (None, _) | (_, Delivery::ReplyLost) => Err("the connection was reset".into()),
            // A later page shows the same moment as the first, so it brings nothing newer.
            (Some((_, response)), _) if is_later_page || !response.status().is_success() => Ok(response),
            (Some((_, response)), _) if is_watch => {
                Ok(response.map(|body| watch::unreliable(self, path, body)))
            }
            // The pods of one deleted job say nothing of the others.
            (Some((_, response)), _) if path.ends_with("/default/pods") => Ok(response),
            (Some((revision, response)), _) => {
                self.mark_seen(&path, revision);
                Ok(response)
            }
        }
    }
}

fn parameter<'a>(request: &'a Request<Bytes>, name: &str) -> Option<&'a str> {
    request.uri().query()?.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

pub(crate) fn reply(code: u16, body: Bytes) -> Response<ResponseBody> {
    let mut response = Response::new(Full::new(body).map_err(BoxError::from).boxed_unsync());
    *response.status_mut() = StatusCode::from_u16(code).unwrap_or_default();
    response
}
