//! The release of Kueue whose behaviour Berth follows.

use std::str::FromStr;

use crate::record::{Choice, choice};

choice! {
    /// The default is the oldest, which is what anything that names no version was made under.
    pub enum KueueVersion {
        V0_19 = "0.19",
        V0_20 = "0.20",
    }
}

impl KueueVersion {
    pub const ALL: &[Self] = Self::VALUES;
    pub const LATEST: Self = Self::V0_20;

    pub fn serves_v1beta1(self) -> bool {
        self < Self::V0_20
    }
}

impl FromStr for KueueVersion {
    type Err = String;

    /// Takes an image's tag too, such as `v0.20.1`.
    fn from_str(text: &str) -> Result<Self, String> {
        let release: Vec<_> = text.trim().trim_start_matches('v').split('.').take(2).collect();
        Self::named(&release.join(".")).ok_or_else(|| format!("must be {}", Self::NAMES.join(" or ")))
    }
}
