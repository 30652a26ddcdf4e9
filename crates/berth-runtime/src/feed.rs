//! Feeds a [`Mirror`] from watches. Nothing here can write.

use berth_control::mirror::Mirror;
use jiff::Timestamp;

use crate::client::Client;
use crate::watches::Watches;

const BATCH: usize = 1024;

/// Call [`deliver`](Self::deliver) and [`gather`](Self::gather) in turn. The mirror is free during the latter.
pub struct Feed {
    watches: Watches,
}

impl Feed {
    /// With a namespace, the mirror gets only the Workloads and LocalQueues there.
    pub fn new(client: Client, only_namespace: Option<smol_str::SmolStr>) -> Self {
        Self { watches: Watches::new(client, BATCH).within(only_namespace) }
    }

    /// Returns once there are changes.
    pub async fn gather(&mut self) {
        self.watches.gather().await;
    }

    /// Gives the gathered changes to the mirror. It also starts the watches that the mirror needs, so it needs a
    /// runtime.
    pub fn deliver(&mut self, mirror: &mut Mirror, now: Timestamp) {
        while let Some((source, change)) = self.watches.take(mirror.control()) {
            mirror.observe(now, source, change);
        }
        self.watches.update(mirror.control());
    }
}
