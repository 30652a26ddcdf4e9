//! The scheduler waits a moment after a queue or a cohort is edited. One `kubectl apply` that moves quota between two
//! queues arrives as two edits, and between them a job may look like a borrower, or find room that is not meant for it.

use std::time::Duration;

use jiff::Timestamp;

use crate::base::later;

const AFTER_AN_EDIT: Duration = Duration::from_millis(100);
/// Edits that never end let the scheduler have a turn this often.
const LONGEST: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct EditPause {
    has_new_edit: bool,
    /// When the pause began, and when it ends.
    span: Option<(Timestamp, Timestamp)>,
}

impl EditPause {
    pub(super) fn note_edit(&mut self) {
        self.has_new_edit = true;
    }

    pub(super) fn holds(&mut self, now: Timestamp) -> bool {
        if std::mem::take(&mut self.has_new_edit) {
            let start = self.span.map_or(now, |(start, _)| start);
            self.span = Some((start, later(now, AFTER_AN_EDIT).min(later(start, LONGEST))));
        }
        self.span.take_if(|(_, end)| *end <= now);
        self.span.is_some()
    }

    pub(super) fn end(&self) -> Option<Timestamp> {
        self.span.map(|(_, end)| end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_ends_soon_after_the_last_edit_and_a_second_after_the_first() {
        let mut pause = EditPause::default();
        let mut holds_at = |millisecond, is_edited| {
            if is_edited {
                pause.note_edit();
            }
            pause.holds(later(Timestamp::UNIX_EPOCH, Duration::from_millis(millisecond)))
        };
        let steps = [(0, false), (10, true), (90, true), (189, false), (190, false)];
        assert_eq!(steps.map(|(at, is_edited)| holds_at(at, is_edited)), [false, true, true, true, false]);
        let turns: Vec<_> = (1000..3100).step_by(50).filter(|at| !holds_at(*at, true)).collect();
        assert_eq!(turns, [2000, 3050]);
    }
}
