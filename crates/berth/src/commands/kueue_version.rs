//! The choice of the Kueue release to follow.

use anyhow::anyhow;
use berth_api::KueueVersion;
use clap::Args;

pub(super) const VARIABLE: &str = "BERTH_KUEUE_VERSION";

#[derive(Clone, Copy, Debug, Default, Args)]
#[command(about = None, long_about = None)]
pub(crate) struct VersionFlag {
    /// Behave as this release of Kueue, 0.19 or 0.20 [default: BERTH_KUEUE_VERSION, the cluster's or snapshot's, or 0.20]
    #[arg(long, value_name = "VERSION")]
    pub(super) kueue_version: Option<KueueVersion>,
}

impl VersionFlag {
    /// Returns the version that the flag gives, or else the variable.
    pub(super) fn given(self) -> anyhow::Result<Option<KueueVersion>> {
        self.or_variable(&std::env::var(VARIABLE).unwrap_or_default())
    }

    pub(super) fn or_variable(self, text: &str) -> anyhow::Result<Option<KueueVersion>> {
        match self.kueue_version {
            None if !text.is_empty() => {
                text.parse().map(Some).map_err(|cause| anyhow!("{VARIABLE}: {text:?}: {cause}"))
            }
            given => Ok(given),
        }
    }
}
