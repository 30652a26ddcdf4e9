//! One read of a whole collection, for commands that ask and exit.

use berth_control::Failure;
use bytes::Bytes;

use crate::client::Client;
use crate::watch::Watch;

#[derive(Debug, thiserror::Error)]
#[error("cannot list the cluster's {kind} objects: {cause}")]
pub struct SnapshotError {
    kind: smol_str::SmolStr,
    cause: Failure,
}

impl SnapshotError {
    /// Returns true if the server does not serve that kind.
    pub fn is_absent(&self) -> bool {
        matches!(self.cause, Failure::Refused { code: 404, .. })
    }

    pub fn is_forbidden(&self) -> bool {
        matches!(self.cause, Failure::Refused { code: 403, .. })
    }
}

/// Hands the JSON of each object to `each`.
pub async fn list_all(
    client: &Client,
    watch: &Watch,
    mut each: impl FnMut(Bytes),
) -> Result<(), SnapshotError> {
    let mut next = String::new();
    let pages = async {
        loop {
            let mut page = watch.page(client, &next).await?;
            while let Some(item) = page.next().await? {
                each(item);
            }
            next = page.position().next;
            if next.is_empty() {
                return Ok(());
            }
        }
    };
    pages.await.map_err(|cause| SnapshotError { kind: watch.resource.kind.clone(), cause })
}
