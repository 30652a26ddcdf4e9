//! How long each LocalQueue's jobs really run.

use std::collections::{BTreeMap, VecDeque};

use berth_api::resource::Key;

/// Jobs with the same limit tend to be reruns of one another, so the latest of those tell the most.
const ALIKE: usize = 16;
const ENOUGH_ALIKE: usize = 3;
const REMEMBERED: usize = 256;

#[derive(Default)]
pub(crate) struct Runtimes(BTreeMap<Key, VecDeque<Sample>>);

struct Sample {
    limit: Option<i32>,
    seconds: i64,
}

impl Runtimes {
    /// Runs must be recorded in the order in which they ended.
    pub(crate) fn record(&mut self, queue: &Key, limit: Option<i32>, seconds: i64) {
        let samples = self.0.entry(queue.clone()).or_default();
        samples.push_front(Sample { limit, seconds });
        samples.truncate(REMEMBERED);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the median runtime of like jobs that outlasted `elapsed`, or without any, the limit.
    pub(crate) fn predict(&self, queue: &Key, limit: Option<i32>, elapsed: i64) -> Option<i64> {
        let samples = || self.0.get(queue).into_iter().flatten();
        let alike = samples().filter(|it| it.limit == limit).map(|it| it.seconds);
        let mut seconds: Vec<_> = alike.filter(|it| *it > elapsed).take(ALIKE).collect();
        if let Some(limit) = limit.filter(|_| seconds.len() < ENOUGH_ALIKE) {
            let scaled = |it: &Sample| it.seconds.saturating_mul(limit.into()).checked_div(it.limit?.into());
            seconds = samples().filter_map(scaled).filter(|it| *it > elapsed).collect();
        }
        let (middle, limit) = (seconds.len() / 2, limit.map(i64::from));
        let median = (!seconds.is_empty()).then(|| *seconds.select_nth_unstable(middle).1);
        median.into_iter().chain(limit).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn like_jobs_come_first_then_the_share_of_the_limit_then_the_limit() {
        let (mut runtimes, queue) = (Runtimes::default(), Key::new("ml", "team"));
        assert_eq!(runtimes.predict(&queue, None, 0), None);
        assert_eq!(runtimes.predict(&queue, Some(100), 0), Some(100));
        [10, 20, 30, 70, 80].into_iter().for_each(|seconds| runtimes.record(&queue, Some(100), seconds));
        assert_eq!(runtimes.predict(&queue, Some(100), 0), Some(30));
        assert_eq!(runtimes.predict(&queue, Some(100), 25), Some(70));
        assert_eq!(runtimes.predict(&queue, Some(1000), 0), Some(300));
        assert_eq!(runtimes.predict(&queue, Some(100), 90), Some(100));
        assert_eq!(runtimes.predict(&Key::new("ml", "other"), None, 0), None);
    }
}
