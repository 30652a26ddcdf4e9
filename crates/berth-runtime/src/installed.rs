//! Which release of Kueue a cluster's CRDs are those of.

use berth_api::{GROUP, KueueVersion};
use berth_control::Failure;
use serde_json::Value;

use crate::client::{Client, JSON, read_whole};

/// Returns `None` if the API is not installed. Discovery is open to every user, and the CRDs are not.
pub async fn installed_version(client: &Client) -> Result<Option<KueueVersion>, Failure> {
    let body = match client.open(&format!("/apis/{GROUP}"), JSON).await {
        Err(Failure::Gone | Failure::Refused { code: 404, .. }) => return Ok(None),
        body => read_whole(body?).await?,
    };
    let group: Value = serde_json::from_slice(&body).map_err(Failure::unanswered)?;
    let serves =
        |version: &str| group["versions"].as_array().into_iter().flatten().any(|it| it["version"] == version);
    Ok(serves("v1beta2").then(|| if serves("v1beta1") { KueueVersion::V0_19 } else { KueueVersion::V0_20 }))
}
