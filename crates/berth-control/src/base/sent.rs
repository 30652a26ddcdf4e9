//! Writes that may still land.

/// Whether a write that would take quota or start pods is under way against an object's current version.
/// A new version settles the question, since every write is conditional on the version it was built from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Sent {
    #[default]
    Nothing,
    InFlight,
    /// It had no answer, and may still land.
    Unanswered,
}

impl Sent {
    pub(crate) fn may_land(self) -> bool {
        self != Self::Nothing
    }

    pub(crate) fn send(&mut self) {
        if *self == Self::Nothing {
            *self = Self::InFlight;
        }
    }

    pub(crate) fn fail(&mut self, answered: bool) {
        *self = if answered && *self != Self::Unanswered { Self::Nothing } else { Self::Unanswered };
    }
}
