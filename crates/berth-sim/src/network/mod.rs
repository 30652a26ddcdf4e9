//! What lies between a replica and the API server, and how it fails.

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

use crate::checkers::Horizon;
use crate::dice::Dice;

/// One replica's connection.
#[derive(Clone)]
pub(crate) struct Link {
    network: Arc<Network>,
    place: usize,
    state: Arc<Mutex<State>>,
}

struct State {
    dice: Dice,
    cut_until: Instant,
    /// Meanwhile requests get no answer at all, instead of an error.
    hangs: bool,
    /// What it has been told. News of this very instant may not have reached its index yet, so it waits in
    /// `news` until the next.
    horizon: Horizon,
    news: (Instant, Horizon),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Answered,
    Slow,
    /// It is turned away with this status, and has no effect.
    Refused(u16),
    /// So it is each time, with this message.
    Barred(u16, &'static str),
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

const FAULTS: &[(usize, Fate)] = &[
    (6, Fate::Slow),
    (2, Fate::Refused(429)),
    (2, Fate::Refused(500)),
    (1, Fate::Refused(409)),
    (3, Fate::Overtaken),
    (4, Fate::ReplyLost),
    (1, Fate::ReplyNeverComes),
    (4, Fate::LandsLate),
];

type Outcome = Result<Response<ResponseBody>, BoxError>;

impl Transport for Link {
    fn send(&self, request: Request<Bytes>) -> BoxFuture<'static, Outcome> {
        Box::pin(self.clone().carry(request))
    }
}

impl Link {
    pub(crate) fn new(network: Arc<Network>, place: usize, dice: Dice) -> Self {
        let (now, horizon) = (Instant::now(), Horizon::default());
        Self {
            network,
            place,
            state: Arc::new(Mutex::new(State {
                dice,
                cut_until: now,
                hangs: false,
                horizon,
                news: (now, horizon),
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
        if state.news.0 < Instant::now() {
            (state.horizon, state.news.0) = (state.news.1, Instant::now());
        }
        state
    }

    /// It has been sent everything about the collection at `path` up to `revision`.
    fn told(&self, path: &str, revision: u64) {
        self.state().news.1.advance(path.rsplit('/').next().unwrap_or_default(), revision);
    }

    fn meets_a_fault(&self, share: u32) -> bool {
        self.network.journal.lock().stormy
            && self.state().dice.percent(self.network.fault_rate.div_ceil(share))
    }

    fn choose_fate(&self, request: &Request<Bytes>) -> Fate {
        if let Some(fate) = self.network.unwritable.and_then(|it| it.fate_of(request)) {
            return fate;
        }
        // A Lease that failed as often as the rest would leave little time with a leader.
        let is_faulty = self.meets_a_fault(if request.uri().path().contains("/leases") { 4 } else { 1 });
        let mut state = self.state();
        match state.dice.weighted(if is_faulty { FAULTS } else { &[] }) {
            _ if Instant::now() < state.cut_until => Fate::Dropped,
            Some(Fate::Refused(409) | Fate::Overtaken | Fate::ReplyNeverComes)
                if request.method() == Method::GET =>
            {
                Fate::Slow
            }
            fault => fault.unwrap_or(Fate::Answered),
        }
    }

    fn record(&self, request: &Request<Bytes>, fate: Fate) {
        let (path, mut journal) = (request.uri().path(), self.network.journal.lock());
        let is_routine = matches!(fate, Fate::Barred(..))
            || path.contains("/leases")
            || path.ends_with("/berth-probe")
            || (self.network.samples_usage && path.contains("/localqueues/"));
        if !is_routine {
            journal.stir(path);
            journal.leader = Some(self.place).filter(|_| request.method() != Method::GET).or(journal.leader);
        }
        journal.count("requests");
        if fate != Fate::Answered {
            journal.count(&if let Fate::Barred(..) = fate {
                "request: Barred".to_owned()
            } else {
                format!("request: {fate:?}")
            });
        }
        let shown = if request.body().starts_with(b"[") && !path.contains("queues/") {
            &request.body()[..]
        } else {
            b""
        };
        journal.note(format_args!(
            "replica {} sends {} {path} {fate:?} {}",
            self.place,
            request.method(),
            shown.escape_ascii()
        ));
    }

    async fn carry(self, request: Request<Bytes>) -> Outcome {
        let (fate, path) = (self.choose_fate(&request), request.uri().path().to_owned());
        self.record(&request, fate);
        let [there, back] = match fate {
            Fate::Slow => [0..=1500, 0..=1500],
            Fate::LandsLate => [200..=8000, 1..=100],
            Fate::Dropped => [0..=0, 100..=2000],
            _ => [1..=10, 1..=10],
        }
        .map(|range| self.state().dice.millis(range));
        let [is_watch, is_later_page] = ["watch", "continue"].map(|name| parameter(&request, name).is_some());
        let served = match fate {
            Fate::Refused(code) => Some((0, reply(code, "{\"message\":\"an injected fault\"}".into()))),
            Fate::Barred(code, message) => {
                Some((0, reply(code, json!({"message": message}).to_string().into())))
            }
            Fate::Dropped if self.state().hangs => std::future::pending().await,
            Fate::Dropped => None,
            // The server goes on with a request whatever becomes of its sender.
            _ => {
                let horizon = self.state().horizon;
                let serving = tokio::spawn(self.network.clone().serve(request, fate, horizon, there));
                if fate == Fate::LandsLate { None } else { serving.await? }
            }
        };
        sleep(back).await;
        match (served, fate) {
            (_, Fate::ReplyNeverComes) => std::future::pending().await,
            (None, _) | (_, Fate::ReplyLost) => Err("the connection was reset".into()),
            // A later page is of the moment of the first.
            (Some((_, response)), _) if is_later_page || !response.status().is_success() => Ok(response),
            (Some((_, response)), _) if is_watch => {
                Ok(response.map(|body| watch::unreliable(self, path, body)))
            }
            // The pods of one deleted job say nothing of the others.
            (Some((_, response)), _) if path.ends_with("/default/pods") => Ok(response),
            (Some((revision, response)), _) => {
                self.told(&path, revision);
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
