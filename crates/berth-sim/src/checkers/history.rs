//! Which versions of the quotas a write may rest on.
//!
//! The manager cannot obey an edit that its watch has not brought yet. It must obey every one that had reached
//! it when it sent the write.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_sandbox::Change;
use serde_json::Value;

use crate::view::{CLUSTER_QUEUES, COHORTS, Read};

/// The revisions up to which a replica has been told of ClusterQueues and of Cohorts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Horizon {
    pub(crate) queues: u64,
    pub(crate) cohorts: u64,
}

impl Horizon {
    pub(crate) fn earlier(self, other: Self) -> Self {
        Self { queues: self.queues.min(other.queues), cohorts: self.cohorts.min(other.cohorts) }
    }
}

/// The revision from which it held, and the object unless there was none.
type Version = (u64, Option<Arc<Value>>);

/// By whether it is a ClusterQueue, and by name.
#[derive(Default)]
pub(crate) struct QuotaHistory(BTreeMap<(bool, String), Vec<Version>>);

impl QuotaHistory {
    pub(super) fn known(&self, is_queue: bool, name: &str, horizon: Horizon) -> Vec<Option<&Value>> {
        let versions = self.0.get(&(is_queue, name.to_owned())).map_or(&[][..], Vec::as_slice);
        let told = if is_queue { horizon.queues } else { horizon.cohorts };
        let oldest = versions.partition_point(|(since, _)| *since <= told).saturating_sub(1);
        versions[oldest..].iter().map(|(_, object)| object.as_deref()).collect()
    }

    /// Every mix of versions that a replica with this horizon may hold.
    pub(super) fn mixes(&self, horizon: Horizon) -> Vec<Vec<&Value>> {
        self.0.keys().fold(vec![Vec::new()], |mixes, (is_queue, name)| {
            let versions = self.known(*is_queue, name, horizon);
            let extended = mixes
                .iter()
                .flat_map(|mix| versions.iter().map(|it| mix.iter().copied().chain(*it).collect()));
            extended.collect()
        })
    }

    pub(crate) fn follow(&mut self, change: &Change) {
        let [old, new] = [&change.old, &change.new].map(|side| side.as_ref().map(|object| &object["spec"]));
        if let Some(object) = change.new.as_ref().or(change.old.as_ref())
            && [CLUSTER_QUEUES, COHORTS].contains(&&*change.resource)
            && old != new
        {
            let key = (&*change.resource == CLUSTER_QUEUES, object.name().to_owned());
            self.0.entry(key).or_insert_with(|| vec![(0, None)]).push((change.revision, change.new.clone()));
        }
    }
}
