//! Start estimates. One page's are worked out at a time, away from the scheduler, and shared between callers.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use berth_control::{Estimates, NoAnswer, Page};
use jiff::Timestamp;
use tokio::time::{Instant, timeout};

use super::Visibility;

/// A caller who would wait longer for its turn is told that the starts are unknown.
const TIMEOUT: Duration = Duration::from_secs(5);
/// Estimates are reused for this many times as long as they took, so cheap ones are always fresh.
const REUSE_FACTOR: u32 = 9;

#[derive(Default)]
pub(super) struct SharedEstimates {
    turn: Arc<tokio::sync::Mutex<()>>,
    /// Each entry has the time at which it expires.
    recent: Mutex<BTreeMap<Page, (Instant, Arc<Estimates>)>>,
}

impl SharedEstimates {
    fn get(&self, page: &Page, asked_at: Instant) -> Option<Arc<Estimates>> {
        let recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        recent.get(page).filter(|(expiry, _)| asked_at < *expiry).map(|(_, estimates)| Arc::clone(estimates))
    }

    fn put(&self, page: Page, estimates: Arc<Estimates>, took: Duration) {
        let (mut recent, now) = (self.recent.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
        recent.retain(|_, (expiry, _)| now < *expiry + TIMEOUT);
        recent.insert(page, (now + took * REUSE_FACTOR, estimates));
    }
}

impl Visibility {
    /// Returns `None` if no queue has a rule about time.
    pub(super) async fn estimates(&self, page: &Page) -> Result<Option<Arc<Estimates>>, NoAnswer> {
        let (shared, asked_at) = (Arc::clone(&self.estimates), Instant::now());
        if let Some(recent) = shared.get(page, asked_at) {
            return Ok(Some(recent));
        }
        let turn = timeout(TIMEOUT, Arc::clone(&shared.turn).lock_owned()).await;
        let (Ok(turn), None) = (turn, shared.get(page, asked_at)) else {
            return Ok(Some(shared.get(page, asked_at).unwrap_or_default()));
        };
        let (asked, page) = (page.clone(), page.clone());
        let Some(estimator) =
            self.ask(move |control| control.page_estimator(Timestamp::now(), &asked)).await?
        else {
            return Ok(None);
        };
        let estimating = tokio::task::spawn_blocking(move || {
            // The lock stays held even if the caller hangs up.
            let (_turn, began) = (turn, Instant::now());
            let estimates = Arc::new(estimator.estimates());
            shared.put(page, Arc::clone(&estimates), began.elapsed());
            estimates
        });
        Ok(Some(estimating.await.unwrap_or_default()))
    }
}

#[cfg(test)]
mod tests {
    use berth_control::QueueName;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_page_is_reused_in_proportion_to_its_cost_and_for_those_who_waited_for_it() {
        let (shared, before) = (SharedEstimates::default(), Instant::now());
        let page = |offset| Page { queue: QueueName::Cluster("team".into()), offset, limit: 10 };
        shared.put(page(0), Arc::default(), Duration::from_secs(1));
        assert!(shared.get(&page(10), before).is_none());
        tokio::time::sleep(Duration::from_secs(8)).await;
        assert!(shared.get(&page(0), Instant::now()).is_some());
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert!(shared.get(&page(0), Instant::now()).is_none() && shared.get(&page(0), before).is_some());
    }
}
