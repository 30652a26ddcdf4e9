//! Tells the Lease and the liveness probe, which have threads of their own, whether the manager's loop still runs.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

/// An idle loop runs this often.
pub(crate) const INTERVAL: Duration = Duration::from_secs(5);
/// This is far longer than any healthy iteration, and every write that began before it has timed out.
pub(crate) const STUCK_AFTER: Duration = berth_control::LONGEST_REQUEST.saturating_add(INTERVAL);

#[derive(Clone)]
pub(crate) struct Heartbeat(Arc<Mutex<Instant>>);

impl Heartbeat {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }

    pub(crate) fn beat(&self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
    }

    pub(crate) fn is_stuck(&self) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).elapsed() > STUCK_AFTER
    }
}
