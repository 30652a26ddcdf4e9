//! A job's own timeouts for its pods to become ready.

use std::time::Duration;

use serde::Deserialize;

/// The value of the annotation [`crate::keys::WAIT_FOR_PODS_READY`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PodsReadyTimeouts {
    pub timeout: Duration,
    /// `None` leaves the cluster's in force.
    pub recovery_timeout: Option<Duration>,
}

impl PodsReadyTimeouts {
    /// Refuses a timeout above `longest`.
    pub fn parse(text: &str, longest: Duration) -> Result<Self, String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        struct Given {
            timeout_seconds: i64,
            recovery_timeout_seconds: Option<i64>,
        }
        let given: Given = serde_json::from_str(text)
            .map_err(|error| format!(r#"must be JSON such as {{"timeoutSeconds": 600}}: {error}"#))?;
        let read = |key: &str, seconds: i64| match Duration::from_secs(seconds.unsigned_abs()) {
            _ if seconds <= 0 => Err(format!("{key} must be above 0")),
            own if own > longest => Err(format!(
                "{key} must be at most {}, the cluster's maxTimeoutOnWorkload",
                longest.as_secs()
            )),
            own => Ok(own),
        };
        let recovery = given.recovery_timeout_seconds.map(|it| read("recoveryTimeoutSeconds", it));
        Ok(Self {
            timeout: read("timeoutSeconds", given.timeout_seconds)?,
            recovery_timeout: recovery.transpose()?,
        })
    }
}
