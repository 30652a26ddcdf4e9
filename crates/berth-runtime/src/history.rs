//! Carries batches of history to a database, and tries again for as long as that is down.

use std::sync::Arc;
use std::time::Duration;

use berth_api::history::{Batch, Sink};
use tokio::time::sleep;

const POLL: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(2);

/// Never returns. `next` is told whether the batch that it gave last has been stored.
pub async fn record_history<F: Future<Output = Option<Arc<Batch>>>>(
    sink: Sink,
    mut next: impl FnMut(bool) -> F,
) {
    let (mut has_stored, mut failures) = (false, 0u64);
    loop {
        let batch = next(std::mem::take(&mut has_stored)).await;
        let Some(batch) = batch else {
            sleep(POLL).await;
            continue;
        };
        let is_complete = batch.is_complete;
        match sink(batch).await {
            Ok(()) => {
                if std::mem::take(&mut failures) > 0 {
                    tracing::info!("the history is being recorded again");
                }
                has_stored = true;
                // Sightings that share a transaction cost the database far less.
                sleep(if is_complete { POLL } else { Duration::ZERO }).await;
            }
            Err(error) => {
                failures += 1;
                if failures.is_power_of_two() {
                    tracing::error!(error, "cannot record the history; scheduling goes on");
                }
                sleep(RETRY).await;
            }
        }
    }
}
