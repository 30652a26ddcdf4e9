//! The scheduler waits while shares are written one by one. In between, a job within both its old and its new share
//! can look like a borrower, and would be preempted for nothing.

use std::time::Duration;

use jiff::Timestamp;

use crate::base::later;

/// Shares that cannot be written hold the scheduler up for no longer than this, and only once.
const LONGEST: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Default)]
pub(super) enum Pause {
    #[default]
    Unneeded,
    Until(Timestamp),
    GivenUp,
}

impl Pause {
    pub(super) fn follow(&mut self, has_writes: bool, now: Timestamp) {
        *self = match *self {
            _ if !has_writes => Self::Unneeded,
            Self::Unneeded => Self::Until(later(now, LONGEST)),
            begun => begun,
        };
    }

    pub(super) fn holds(&mut self, now: Timestamp) -> bool {
        if self.end().is_some_and(|end| end <= now) {
            *self = Self::GivenUp;
        }
        self.end().is_some()
    }

    pub(super) fn end(self) -> Option<Timestamp> {
        if let Self::Until(end) = self { Some(end) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_that_never_land_hold_the_scheduler_once() {
        let mut pause = Pause::default();
        let steps = [(0, true), (9, true), (10, true), (30, true), (31, false), (32, true), (33, false)];
        let held = steps.map(|(second, has_writes)| {
            pause.follow(has_writes, Timestamp::constant(second, 0));
            pause.holds(Timestamp::constant(second, 0))
        });
        assert_eq!(held, [true, true, false, false, false, true, false]);
    }
}
