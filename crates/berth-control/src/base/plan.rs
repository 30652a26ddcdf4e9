//! What one reconcile has found: the next write, and when to reconcile again.

use jiff::Timestamp;

use super::events::Event;
use super::write::Write;

#[derive(Default)]
pub(crate) struct Plan {
    pub(crate) write: Option<Write>,
    /// Says when the plan changes by the mere passing of time.
    pub(crate) wake_at: Option<Timestamp>,
    /// Says what holds it up. This becomes an Event whenever it is new.
    pub(crate) blocking_event: Option<Event>,
}

impl From<Option<Write>> for Plan {
    fn from(write: Option<Write>) -> Self {
        Self { write, ..Self::default() }
    }
}

impl From<Write> for Plan {
    fn from(write: Write) -> Self {
        Some(write).into()
    }
}

impl From<Event> for Plan {
    fn from(blocking_event: Event) -> Self {
        Self { blocking_event: Some(blocking_event), ..Self::default() }
    }
}

/// Returns a plan that makes the write once `time` has come.
pub(crate) fn not_before(time: Timestamp, now: Timestamp, write: impl FnOnce() -> Write) -> Plan {
    if time <= now { write().into() } else { Plan { wake_at: Some(time), ..Plan::default() } }
}
