//! What is remembered of a job, and how a later sighting of it is added to that. `docs/history.md` describes it.
//!
//! Adding the same sighting twice changes nothing, so a write may be repeated and a new leader may start afresh.

mod record;
mod run;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::record::{JobRecord, State};
pub use self::run::{Run, Stop, Usage};
use crate::{SmolStr, Time};

/// A manager keeps a deleted Workload for so long while its database does not answer. So a successor that begins
/// sooner after an orderly end has missed nothing, even if another manager ran in between and stored nothing.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// Stores a batch, or says why it cannot.
pub type Sink =
    Arc<dyn Fn(Arc<Batch>) -> Pin<Box<dyn Future<Output = Result<(), String>> + Send>> + Send + Sync>;

/// The sightings that are stored in one transaction.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    /// The UID of the namespace `kube-system`.
    pub cluster: SmolStr,
    pub at: Time,
    pub records: Vec<JobRecord>,
    /// The first batch of a recorder has the UID of every job that exists.
    pub existing: Option<BTreeSet<SmolStr>>,
    /// The period in which sightings were dropped.
    pub gap: Option<Gap>,
    /// No sighting from before `at` is left for a later batch.
    pub is_complete: bool,
    /// The recorder ends with this batch.
    pub is_last: bool,
}

/// A period from which jobs, runs or their ends may be missing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    pub from: Time,
    pub until: Time,
    pub cause: String,
}

/// How far a cluster's history has been recorded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Progress {
    pub complete_until: Time,
    pub has_ended_in_order: bool,
}

impl Batch {
    /// Returns the gaps that storing this batch reveals.
    pub fn gaps(&self, before: Option<Progress>) -> impl Iterator<Item = Gap> {
        let is_seamless = |it: &Progress| {
            it.has_ended_in_order
                && self.at.0.as_second() - it.complete_until.0.as_second() < PATIENCE.as_secs().cast_signed()
        };
        let missed = before.filter(|it| self.existing.is_some() && !is_seamless(it)).map(|it| Gap {
            from: it.complete_until.min(self.at),
            until: self.at,
            cause: "nothing was recording".to_owned(),
        });
        missed.into_iter().chain(self.gap.clone())
    }

    pub fn progress(&self, before: Option<Progress>) -> Progress {
        let earlier = before.filter(|_| !self.is_complete && self.existing.is_none());
        Progress {
            complete_until: earlier.map_or(self.at, |it| it.complete_until),
            has_ended_in_order: self.is_last && self.is_complete,
        }
    }
}

impl std::fmt::Display for Gap {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "the history may lack jobs from {} to {}, when {}", self.from, self.until, self.cause)
    }
}
