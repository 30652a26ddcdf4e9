//! Feeds a [`Shadow`] from watches. Nothing here can write.

use std::time::Duration;

use berth_control::shadow::{Finding, Shadow};
use tokio::time::{Instant, timeout_at};

use crate::client::Client;
use crate::clock::Clock;
use crate::watches::Watches;

const BATCH: usize = 1024;
const QUIET_STEP: Duration = Duration::from_millis(250);
/// A review copies the engine, so on a large cluster the watches then get this many times as long.
const REST_FACTOR: u32 = 3;

pub struct Shadowing {
    shadow: Shadow,
    clock: Clock,
    watches: Watches,
    next_review: Instant,
}

impl Shadowing {
    pub fn new(shadow: Shadow, client: Client, clock: Clock) -> Self {
        Self { shadow, clock, watches: Watches::new(client, BATCH), next_review: Instant::now() }
    }

    pub fn has_begun(&self) -> bool {
        self.shadow.has_begun()
    }

    /// Returns after some changes or a short while, often with nothing. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Vec<Finding> {
        let mut deadline = Instant::now() + QUIET_STEP;
        loop {
            self.watches.update(self.shadow.control());
            let _ = timeout_at(deadline, self.watches.gather()).await;
            while let Some((source, change)) = self.watches.take(self.shadow.control()) {
                self.shadow.observe(self.clock.now(), source, change);
            }
            deadline = self.next_review;
            let began = Instant::now();
            if began >= deadline {
                let findings = self.shadow.review(self.clock.now());
                self.next_review = Instant::now() + began.elapsed() * REST_FACTOR;
                return findings;
            }
        }
    }
}
