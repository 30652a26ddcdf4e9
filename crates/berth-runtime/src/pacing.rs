//! How fast requests may go: the configured rate, and a concurrency that follows the server's health.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

/// A token bucket, kept as the time at which it will be full again.
#[derive(Default)]
pub(crate) struct RateLimit(Option<Bucket>);

struct Bucket {
    per_token: Duration,
    /// How far `full_at` may lie ahead while a token is still left.
    slack: Duration,
    full_at: Mutex<Instant>,
}

impl RateLimit {
    pub(crate) fn new(qps: f64, burst: u32) -> Self {
        const SLOWEST: Duration = Duration::from_secs(3600);
        Self((qps > 0.0).then(|| {
            let per_token = Duration::try_from_secs_f64(1.0 / qps).unwrap_or(SLOWEST).min(SLOWEST);
            Bucket {
                per_token,
                slack: per_token * burst.saturating_sub(1),
                full_at: Mutex::new(Instant::now()),
            }
        }))
    }

    /// Returns when the next token comes, or `None` if there is one now.
    pub(crate) fn empty_until(&self, now: Instant) -> Option<Instant> {
        let bucket = self.0.as_ref()?;
        let full_at = *bucket.full_at.lock().unwrap_or_else(PoisonError::into_inner);
        let wait = full_at.saturating_duration_since(now).checked_sub(bucket.slack)?;
        (!wait.is_zero()).then(|| now + wait)
    }

    pub(crate) fn spend(&self, now: Instant) {
        if let Some(bucket) = &self.0 {
            let mut full_at = bucket.full_at.lock().unwrap_or_else(PoisonError::into_inner);
            *full_at = (*full_at).max(now) + bucket.per_token;
        }
    }

    pub(crate) async fn acquire(&self) {
        let now = Instant::now();
        let turn = self.empty_until(now);
        self.spend(now);
        if let Some(turn) = turn {
            tokio::time::sleep_until(turn).await;
        }
    }
}

/// How many requests may be in flight: it grows slowly while replies are quick, and halves when they are not.
pub(crate) struct ConcurrencyLimit {
    size: usize,
    quick_replies: usize,
    shrunk_at: Option<Instant>,
}

impl ConcurrencyLimit {
    const FIRST: usize = 16;
    const MAX_SIZE: usize = 64;
    const QUICK: Duration = Duration::from_millis(100);
    const SLOW: Duration = Duration::from_secs(2);

    pub(crate) fn new() -> Self {
        Self { size: Self::FIRST, quick_replies: 0, shrunk_at: None }
    }

    pub(crate) fn size(&self) -> usize {
        self.size
    }

    pub(crate) fn record(&mut self, sent_at: Instant, now: Instant, throttled: bool) {
        let latency = now - sent_at;
        if throttled || latency > Self::SLOW {
            // Requests sent before the last cut report the overload that caused it.
            if self.shrunk_at.is_none_or(|cut| sent_at > cut) {
                *self = Self { size: (self.size / 2).max(2), quick_replies: 0, shrunk_at: Some(now) };
            }
        } else if latency < Self::QUICK || self.size < Self::FIRST {
            self.quick_replies += 1;
            if self.quick_replies >= self.size {
                self.quick_replies = 0;
                self.size = (self.size + 1).min(Self::MAX_SIZE);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_goes_at_once_and_the_rest_at_the_rate() {
        let (limit, start) = (RateLimit::new(10.0, 5), Instant::now());
        for _ in 0..5 {
            limit.acquire().await;
        }
        assert_eq!(start.elapsed(), Duration::ZERO);
        for _ in 0..20 {
            limit.acquire().await;
        }
        assert_eq!(start.elapsed(), Duration::from_secs(2));
    }

    #[test]
    fn a_negative_rate_is_no_limit() {
        let (limit, now) = (RateLimit::new(-1.0, 1), Instant::now());
        (0..100).for_each(|_| limit.spend(now));
        assert_eq!(limit.empty_until(now), None);
    }

    #[test]
    fn one_overload_halves_the_window_once_and_quick_replies_restore_it() {
        let (mut window, start) = (ConcurrencyLimit::new(), Instant::now());
        let later = start + Duration::from_millis(10);
        (0..5).for_each(|_| window.record(start, later, true));
        assert_eq!(window.size(), 8);
        (0..10_000).for_each(|_| window.record(start, later, false));
        assert_eq!(window.size(), ConcurrencyLimit::MAX_SIZE);
    }
}
