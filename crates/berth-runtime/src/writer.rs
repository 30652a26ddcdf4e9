//! Sends the requests that [`Control`] asks for, as fast as the budget, the server and the Lease allow.

use std::collections::VecDeque;
use std::time::Duration;

use berth_control::{Control, Failure, LONGEST_REQUEST, Lane, Ticket};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};
use jiff::Timestamp;
use tokio::time::Instant;

use crate::client::Client;
use crate::lease::{Term, time_to_write};
use crate::pacing::Window;

/// A request that takes longer most often hangs in somebody's webhook. It then holds up no other.
const OVERDUE: Duration = Duration::from_secs(1);
/// With the overdue ones.
const MOST_IN_FLIGHT: usize = 256;
/// Writes that only inform wait until no other has been in flight for this long.
const LULL: Duration = Duration::from_millis(25);
/// One of them goes this often regardless, so that they never starve.
const TRICKLE: Duration = Duration::from_millis(100);
/// Under load that never lulls they stop waiting for one, or they would pile up.
const PATIENCE: Duration = Duration::from_secs(30);
/// Few enough that a deciding write never finds the server full of them.
const INFORMING_AT_ONCE: usize = 8;

pub(crate) struct Reply {
    ticket: Ticket,
    lane: Lane,
    sent_at: Instant,
    result: Result<Bytes, Failure>,
}

pub(crate) struct Writer {
    client: Client,
    window: Window,
    in_flight: FuturesUnordered<BoxFuture<'static, Reply>>,
    /// The requests in flight that are not overdue, the oldest first. Equal ones need not be told apart.
    timely: VecDeque<(Instant, Lane)>,
    /// Since when the informing lane has not been empty.
    informing_since: Option<Instant>,
    last_urgent: Instant,
    last_informed: Instant,
    /// Some write had no answer, and may land until then.
    in_doubt_until: Instant,
}

impl Writer {
    pub(crate) fn new(client: Client) -> Self {
        let now = Instant::now();
        Self {
            client,
            window: Window::new(),
            in_flight: FuturesUnordered::new(),
            timely: VecDeque::new(),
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
        term: Option<Term>,
    ) -> Option<Instant> {
        loop {
            let now = Instant::now();
            let timeout = time_to_write(term, now, LONGEST_REQUEST)?;
            self.timely.retain(|(sent_at, _)| now < *sent_at + OVERDUE);
            let next_overdue = self.timely.front().map(|(sent_at, _)| *sent_at + OVERDUE);
            if self.timely.len() >= self.window.size() || self.in_flight.len() >= MOST_IN_FLIGHT {
                return next_overdue;
            }
            let lane = match self.choose_lane(control, now) {
                Ok(lane) => lane,
                Err(later) => return later.into_iter().chain(next_overdue).min(),
            };
            if let Some(refill) = self.client.limit().empty_until(now) {
                return Some(refill);
            }
            let Some((ticket, request)) = control.next_request(wall, lane) else { continue };
            self.client.limit().spend(now);
            self.timely.push_back((now, lane));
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
                Reply { ticket, lane, sent_at: now, result }
            }));
        }
    }

    /// The lane to serve now, or else when one may be served.
    fn choose_lane(&mut self, control: &Control, now: Instant) -> Result<Lane, Option<Instant>> {
        let urgent =
            [Lane::Decide, Lane::Create, Lane::Tidy].into_iter().find(|lane| control.has_work(*lane));
        if !control.has_work(Lane::Inform) {
            self.informing_since = None;
            return urgent.ok_or(None);
        }
        let overdue = now - *self.informing_since.get_or_insert(now) > PATIENCE;
        let informing = self.timely.iter().filter(|(_, lane)| *lane == Lane::Inform).count();
        if informing >= INFORMING_AT_ONCE {
            return urgent.ok_or(None);
        }
        let trickle = self.last_informed.max(self.informing_since.unwrap_or(now)) + TRICKLE;
        let turn = match urgent {
            None if overdue => now,
            None if self.timely.len() == informing => trickle.min(self.last_urgent + LULL),
            _ => trickle,
        };
        if turn <= now { Ok(Lane::Inform) } else { urgent.ok_or(Some(turn)) }
    }

    /// The next reply; never, while nothing is in flight.
    pub(crate) async fn reply(&mut self) -> Reply {
        match self.in_flight.next().await {
            Some(reply) => reply,
            None => std::future::pending().await,
        }
    }

    pub(crate) fn settle(&mut self, control: &mut Control, wall: Timestamp, reply: Reply) {
        let now = Instant::now();
        if let Some(place) = self.timely.iter().position(|it| *it == (reply.sent_at, reply.lane)) {
            self.timely.remove(place);
        }
        if reply.lane != Lane::Inform {
            self.last_urgent = now;
        }
        if let Err(Failure::Unanswered(_)) = reply.result {
            self.in_doubt_until = self.in_doubt_until.max(reply.sent_at + LONGEST_REQUEST);
        }
        // A request that fails slowly tells of its own object, and an overloaded server says 429.
        if !matches!(reply.result, Err(Failure::Unanswered(_) | Failure::Refused { .. })) {
            self.window.record(reply.sent_at, now, matches!(reply.result, Err(Failure::Throttled(_))));
        }
        control.time_request(reply.lane, now - reply.sent_at, reply.result.as_ref().err());
        control.complete(wall, reply.ticket, reply.result.as_deref());
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    /// Whether every write that was ever sent has landed or never will.
    pub(crate) fn is_settled(&self) -> bool {
        self.is_idle() && self.in_doubt_until <= Instant::now()
    }
}
