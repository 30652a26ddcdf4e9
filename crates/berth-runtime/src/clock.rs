//! Wall time, which a simulation ties to tokio's paused clock.

use jiff::Timestamp;
use tokio::time::Instant;

#[derive(Clone, Copy, Debug)]
pub enum Clock {
    System,
    /// Reads `wall` at `instant`, and advances with tokio's clock.
    Virtual {
        wall: Timestamp,
        instant: Instant,
    },
}

impl Clock {
    pub fn now(&self) -> Timestamp {
        match self {
            Clock::System => Timestamp::now(),
            Clock::Virtual { wall, instant } => wall.checked_add(instant.elapsed()).unwrap_or(Timestamp::MAX),
        }
    }

    /// Returns when to wake for `time`. The wall clock may be set meanwhile, so far times are approached in steps.
    pub(crate) fn instant_of(&self, time: Timestamp) -> Instant {
        const MAX_STEP: std::time::Duration = std::time::Duration::from_secs(60);
        let wait = time.duration_since(self.now()).try_into().unwrap_or(std::time::Duration::ZERO);
        Instant::now() + wait.min(MAX_STEP)
    }
}
