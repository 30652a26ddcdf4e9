//! How long nothing but aging has happened. A Workload that can never start may age for ever.

use crate::Seconds;

/// So many steps of aging in a row each get a cycle at their exact time.
const EXACT_STEPS: u32 = 1000;
/// After those, a cycle comes late by at most this part of the time for which nothing has happened.
const LATENESS: i64 = 16;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Idling {
    since: Seconds,
    steps: u32,
}

impl Idling {
    /// A Workload has arrived, started or left.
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

    /// When to look at aging that is `due`. The pauses grow, so that a clock which jumps comes to an end.
    pub(crate) fn next_look(self, due: Seconds, now: Seconds) -> Seconds {
        match self.steps < EXACT_STEPS {
            true => due,
            false => due.max(now.plus(now.0.saturating_sub(self.since.0) / LATENESS)),
        }
    }
}
