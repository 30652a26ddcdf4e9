//! MultiKueue: Workloads that hold quota here and run on a worker cluster. `docs/multikueue.md` describes it.
//!
//! ```text
//! reserved ──nominate──▶ a copy on each nominee ──one is admitted──▶ placed ──▶ the job's copy, and its status back
//! ```
//!
//! A job is copied only after its worker's name is stored, so two workers never get it for one reservation. Each
//! worker has its own store of our copies and its own work queue, so that one which hangs holds up no other.

mod activity;
mod best_fit;
mod copies;
mod dispatch;
mod link;
mod local;
mod quota;
mod requests;
#[cfg(test)]
mod tests;
mod worker;

use std::collections::BTreeMap;

use berth_api::field::FieldError;
use berth_api::v1beta2::{ClusterSource, MultiKueueCluster, MultiKueueConfigSpec};
use berth_api::{Map, SmolStr};
use jiff::Timestamp;
use serde_json::Value;

use self::best_fit::Choices;
pub(crate) use self::link::worker_sources;
use self::local::enqueue_dispatched;
pub use self::requests::SentRemoteRequest;
pub use self::worker::LinkFault;
use self::worker::Worker;
use crate::base::{Effects, RawObject, Source, Target};
use crate::store::Store;

/// A Workload's copy names here the reservation that it was made for.
const RESERVATION_ANNOTATION: &str = "berth/reservation";

#[derive(Default)]
pub(crate) struct Workers {
    configs: Map<MultiKueueConfigSpec>,
    clusters: Map<MultiKueueCluster>,
    workers: Map<Worker>,
    /// It grows whenever a worker comes, goes or is to be reached in another way.
    generation: u64,
    /// Says when each worker that has no MultiKueueCluster was first missed.
    missed_since: Map<Timestamp>,
    /// Holds the whole JSON of the Workloads that are being dispatched, of their jobs, and of all external jobs.
    originals: BTreeMap<Target, Original>,
    choices: Choices,
}

struct Original {
    uid: SmolStr,
    json: Box<str>,
    /// The API server kept nothing new of this mirrored status, since it lacks those fields.
    pruned: Option<Value>,
}

impl Original {
    fn value(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }
}

impl Workers {
    /// It grows whenever a worker comes, goes or is to be reached in another way.
    pub(crate) fn generation(&self) -> u64 {
        self.generation
    }

    pub(crate) fn clusters(&self) -> impl Iterator<Item = (&SmolStr, &ClusterSource)> {
        self.clusters.iter().map(|(name, cluster)| (name, &cluster.spec.cluster_source))
    }

    /// An object has been stored or has gone.
    pub(crate) fn on_change(
        &mut self,
        store: &Store,
        target: &Target,
        raw: Option<&RawObject>,
        effects: &mut Effects,
    ) -> Result<(), FieldError> {
        if let Source::MultiKueue(part) = target.source {
            self.set_object(store, part, &target.key, raw, effects)?;
        }
        match target.source {
            Source::ClusterQueue | Source::LocalQueue => {}
            Source::AdmissionCheck => enqueue_dispatched(store, effects),
            _ => self.keep_original(store, target, raw, effects),
        }
        Ok(())
    }

    pub(crate) fn note_pruned(&mut self, target: &Target, status: &Value) {
        if let Some(original) = self.originals.get_mut(target) {
            original.pruned = Some(status.clone());
        }
    }
}
