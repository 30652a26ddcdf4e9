//! Sends the requests that [`Control`] asks for, as fast as the budget, the server and the Lease allow.

use std::collections::VecDeque;
use std::time::Duration;

use berth_control::{Control, Failure, LONGEST_REQUEST, Lane, SentRequest};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};
use jiff::Timestamp;
use tokio::time::Instant;

use crate::client::Client;
use crate::lease::{LeaseTerm, time_to_write};
use crate::pacing::ConcurrencyLimit;

/// A request that takes longer most often hangs in some webhook. It then stops counting against the concurrency limit.
const OVERDUE: Duration = Duration::from_secs(1);
/// This limit includes the overdue requests.
const MAX_IN_FLIGHT: usize = 256;
/// Writes that only inform wait until no other has been in flight for this long.
const QUIET_PERIOD: Duration = Duration::from_millis(25);
/// One informing write goes this often regardless, so that they never starve.
const MAX_INFORM_INTERVAL: Duration = Duration::from_millis(100);
/// Under constant load, informing writes stop waiting for a quiet period after this long, or they would pile up.
const MAX_QUIET_WAIT: Duration = Duration::from_secs(30);
/// This is low enough that informing writes never fill the server ahead of a deciding one.
const INFORMING_AT_ONCE: usize = 8;

pub(crate) struct Reply {
    sent_request: SentRequest,
    lane: Lane,
    sent_at: Instant,
    result: Result<Bytes, Failure>,
}

pub(crate) struct Writer {
    client: Client,
    window: ConcurrencyLimit,
    in_flight: FuturesUnordered<BoxFuture<'static, Reply>>,
    /// The requests in flight that are not overdue, the oldest first. Equal ones need not be told apart.
    not_overdue: VecDeque<(Instant, Lane)>,
    /// Since when the informing lane has not been empty.
    informing_since: Option<Instant>,
    last_urgent: Instant,
    last_informed: Instant,
    /// A write got no answer, and may still be applied until this time.
    in_doubt_until: Instant,
}

impl Writer {
    pub(crate) fn new(client: Client) -> Self {
        let now = Instant::now();
        Self {
            client,
            window: ConcurrencyLimit::new(),
            in_flight: FuturesUnordered::new(),
            not_overdue: VecDeque::new(),
            informing_since: None,
            last_urgent: now,
            last_informed: now,
            in_doubt_until: now,
        }
    }

    /// Starts what may start now. Returns when to call again, if not only after a reply or a change.
    /// `term` is `None` when there is no election.
    pub(crate) fn dispatch(
        &mut self,
        control: &mut Control,
        wall: Timestamp,
        term: Option<LeaseTerm>,
    ) -> Option<Instant> {
        loop {
            let now = Instant::now();
            let timeout = time_to_write(term, now, LONGEST_REQUEST)?;
            self.not_overdue.retain(|(sent_at, _)| now < *sent_at + OVERDUE);
            let next_overdue = self.not_overdue.front().map(|(sent_at, _)| *sent_at + OVERDUE);
            if self.not_overdue.len() >= self.window.size() || self.in_flight.len() >= MAX_IN_FLIGHT {
                return next_overdue;
            }
            let lane = match self.choose_lane(control, now) {
                Ok(lane) => lane,
                Err(later) => return later.into_iter().chain(next_overdue).min(),
            };
            if let Some(refill) = self.client.limit().empty_until(now) {
                return Some(refill);
            }
            let Some((sent_request, request)) = control.next_request(wall, lane) else { continue };
            self.client.limit().spend(now);
            self.not_overdue.push_back((now, lane));
            if lane == Lane::Inform {
                self.last_informed = now;
            }
            let client = self.client.clone();
            self.in_flight.push(Box::pin(async move {
                // The time that the Lease allows has been running since `now`.
                let result = match timeout.checked_sub(now.elapsed()).filter(|left| left.as_millis() > 0) {
                    Some(left) => client.call_within(&request, left).await,
                    None => Err(Failure::Throttled(Duration::ZERO)),
                };
                Reply { sent_request, lane, sent_at: now, result }
            }));
        }
    }

    /// Returns the lane to serve now, or else when one may be served.
    fn choose_lane(&mut self, control: &Control, now: Instant) -> Result<Lane, Option<Instant>> {
        let urgent =
            [Lane::Decide, Lane::Create, Lane::Tidy].into_iter().find(|lane| control.has_work(*lane));
        if !control.has_work(Lane::Inform) {
            self.informing_since = None;
            return urgent.ok_or(None);
        }
        let overdue = now - *self.informing_since.get_or_insert(now) > MAX_QUIET_WAIT;
        let informing = self.not_overdue.iter().filter(|(_, lane)| *lane == Lane::Inform).count();
        if informing >= INFORMING_AT_ONCE {
            return urgent.ok_or(None);
        }
        let trickle = self.last_informed.max(self.informing_since.unwrap_or(now)) + MAX_INFORM_INTERVAL;
        let turn = match urgent {
            None if overdue => now,
            None if self.not_overdue.len() == informing => trickle.min(self.last_urgent + QUIET_PERIOD),
            _ => trickle,
        };
        if turn <= now { Ok(Lane::Inform) } else { urgent.ok_or(Some(turn)) }
    }

    /// Returns the next reply. It never returns while nothing is in flight.
    pub(crate) async fn reply(&mut self) -> Reply {
        match self.in_flight.next().await {
            Some(reply) => reply,
            None => std::future::pending().await,
        }
    }

    pub(crate) fn settle(&mut self, control: &mut Control, wall: Timestamp, reply: Reply) {
        let now = Instant::now();
        if let Some(place) = self.not_overdue.iter().position(|it| *it == (reply.sent_at, reply.lane)) {
            self.not_overdue.remove(place);
        }
        if reply.lane != Lane::Inform {
            self.last_urgent = now;
        }
        if let Err(Failure::Unanswered(_)) = reply.result {
            self.in_doubt_until = self.in_doubt_until.max(reply.sent_at + LONGEST_REQUEST);
        }
        // A slow failure says something only about its own object, since an overloaded server answers 429.
        if !matches!(reply.result, Err(Failure::Unanswered(_) | Failure::Refused { .. })) {
            self.window.record(reply.sent_at, now, matches!(reply.result, Err(Failure::Throttled(_))));
        }
        control.time_request(reply.lane, now - reply.sent_at, reply.result.as_ref().err());
        control.complete(wall, reply.sent_request, reply.result.as_deref());
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    /// Returns true if every write that was sent has been applied or never will be.
    pub(crate) fn is_settled(&self) -> bool {
        self.is_idle() && self.in_doubt_until <= Instant::now()
    }
}
