//! Feeds a [`Mirror`] from watches. Nothing here can write.

use berth_control::mirror::Mirror;
use jiff::Timestamp;
use tokio::sync::mpsc;

use crate::client::Client;
use crate::watches::{Report, Watches};

const BATCH: usize = 1024;

/// Call [`deliver`](Self::deliver) and [`gather`](Self::gather) in turn. The mirror is free during the latter.
pub struct Feed {
    watches: Watches,
    changes: mpsc::Receiver<Report>,
    batch: Vec<Report>,
}

impl Feed {
    pub fn new(client: Client) -> Self {
        let (reports, changes) = mpsc::channel(BATCH);
        Self { watches: Watches::new(client, reports), changes, batch: Vec::new() }
    }

    /// Returns once there are changes.
    pub async fn gather(&mut self) {
        self.changes.recv_many(&mut self.batch, BATCH).await;
    }

    /// It also starts the watches that the mirror needs, so it must run within a runtime.
    pub fn deliver(&mut self, mirror: &mut Mirror, now: Timestamp) {
        for (source, edition, change) in self.batch.drain(..) {
            if mirror.control().edition_of(source) == Some(edition) {
                mirror.observe(now, source, change);
            }
        }
        self.watches.update(mirror.control());
    }
}
