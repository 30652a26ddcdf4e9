//! Slows the aging steps while nothing else happens, since a Workload that can never start may age for ever.

use crate::Seconds;

/// This many consecutive aging steps each get a cycle at their exact time.
const EXACT_STEPS: u32 = 1000;
/// Later cycles are delayed by at most the idle time divided by this.
const LATENESS: i64 = 16;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct AgingBackoff {
    since: Seconds,
    steps: u32,
}

impl AgingBackoff {
    /// Resets the backoff, because a Workload has arrived, started or left.
    pub(crate) fn end(&mut self) {
        self.steps = 0;
    }

    pub(crate) fn note_aging(&mut self, now: Seconds) {
        if self.steps == 0 {
            self.since = now;
        }
        self.steps = self.steps.saturating_add(1);
    }

    pub(crate) fn has_begun(self) -> bool {
        self.steps > 0
    }

    /// Returns when to apply the aging that is `due`. The pauses grow, so that a virtual clock reaches an end.
    pub(crate) fn next_deadline(self, due: Seconds, now: Seconds) -> Seconds {
        match self.steps < EXACT_STEPS {
            true => due,
            false => due.max(now.plus(now.0.saturating_sub(self.since.0) / LATENESS)),
        }
    }
}
