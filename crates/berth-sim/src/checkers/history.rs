//! The history keeps the versions of each object that a write may rest on.
//!
//! The manager cannot obey an edit that its watch has not brought yet. It must obey every one that had reached
//! it when it sent the write.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_sandbox::Change;
use serde_json::Value;

use super::provisioning::Requests;
use super::variants::AdmittedVariants;
use crate::placement::Placed;
use crate::view::{
    CLAIM_TEMPLATES, CLUSTER_QUEUES, COHORTS, DEVICE_CLASSES, FLAVORS, NODES, PODS, PROVISIONING_CONFIGS,
    RESOURCE_SLICES, Read, WORKLOADS,
};

const WATCHED: [&str; 8] = [
    CLUSTER_QUEUES,
    COHORTS,
    NODES,
    PODS,
    PROVISIONING_CONFIGS,
    DEVICE_CLASSES,
    CLAIM_TEMPLATES,
    RESOURCE_SLICES,
];

/// A replica has been sent each watched resource up to these revisions.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct SeenRevisions([u64; WATCHED.len()]);

impl SeenRevisions {
    pub(crate) fn earlier(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index].min(other.0[index])))
    }

    fn later(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index].max(other.0[index])))
    }

    pub(crate) fn advance(&mut self, plural: &str, revision: u64) {
        if let Some(index) = WATCHED.iter().position(|it| it.split('.').next() == Some(plural)) {
            self.0[index] = revision.max(self.0[index]);
        }
    }

    fn of(self, resource: &str) -> u64 {
        WATCHED.iter().position(|it| *it == resource).map_or(0, |index| self.0[index])
    }
}

/// A version starts at a revision, and has no object while that did not exist.
type Version = (u64, Option<Arc<Value>>);

#[derive(Default)]
pub(crate) struct History {
    /// Versions are keyed by resource and name. A change that no checker looks at makes none.
    versions: BTreeMap<Arc<str>, BTreeMap<String, Vec<Version>>>,
    /// The leader has seen at least this much.
    leader: SeenRevisions,
    pub(crate) executions: super::Executions,
    pub(super) admitted_variants: AdmittedVariants,
    pub(super) requests: Requests,
    /// The UID of every Workload that was to be spread.
    pub(super) peers: std::collections::BTreeSet<String>,
    at_last_change: BTreeMap<String, SeenRevisions>,
}

impl History {
    pub(super) fn names(&self, resource: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.versions.get(resource).into_iter().flat_map(|names| names.keys().map(String::as_str))
    }

    /// Splits the versions into those that a replica has seen replaced, and those that it may still hold.
    fn split(&self, resource: &str, name: &str, seen: SeenRevisions) -> (&[Version], &[Version]) {
        let versions = self.versions.get(resource).and_then(|it| it.get(name)).map_or(&[][..], Vec::as_slice);
        let revision = seen.of(resource);
        versions.split_at(versions.partition_point(|(since, _)| *since <= revision).saturating_sub(1))
    }

    pub(super) fn known(&self, resource: &str, name: &str, seen: SeenRevisions) -> Vec<Option<&Value>> {
        self.split(resource, name, seen).1.iter().map(|(_, object)| object.as_deref()).collect()
    }

    /// Returns what [`Self::known`] does, with the last version of an object that is gone.
    pub(super) fn last_seen(&self, resource: &str, name: &str, seen: SeenRevisions) -> Vec<&Value> {
        let (past, known) = self.split(resource, name, seen);
        let before = past.last().filter(|_| known[0].1.is_none());
        before.into_iter().chain(known).filter_map(|(_, object)| object.as_deref()).collect()
    }

    /// A flavor always comes back as it was, so any version will do.
    pub(super) fn has_topology(&self, flavor: &str) -> bool {
        let versions = self.last_seen(FLAVORS, flavor, SeenRevisions::default());
        versions.iter().any(|flavor| !flavor["spec"]["topologyName"].is_null())
    }

    pub(super) fn at_last_change(&self, workload: &str) -> SeenRevisions {
        self.at_last_change.get(workload).copied().unwrap_or_default()
    }

    /// Returns every combination of versions of the ClusterQueues and Cohorts that a replica may hold.
    pub(super) fn combinations(&self, seen: SeenRevisions) -> Vec<Vec<&Value>> {
        let objects = [COHORTS, CLUSTER_QUEUES]
            .into_iter()
            .flat_map(|resource| self.names(resource).map(move |name| self.known(resource, name, seen)));
        objects.fold(vec![Vec::new()], |combinations, versions| {
            let extended = combinations.iter().flat_map(|combination| {
                versions.iter().map(|it| combination.iter().copied().chain(*it).collect())
            });
            extended.collect()
        })
    }

    /// This must run after the checkers, which compare a change with what came before it.
    pub(crate) fn follow(&mut self, change: &Change, seen: SeenRevisions) {
        let [old, new] = [&change.old, &change.new].map(|side| side.as_deref().unwrap_or(&Value::Null));
        let name = if new.is_null() { old.name() } else { new.name() };
        self.leader = self.leader.later(seen);
        self.admitted_variants.follow(new);
        if &*change.resource == WORKLOADS && !new.label(crate::world::latest::SERVICE).is_empty() {
            self.peers.insert(new["metadata"]["uid"].text().to_owned());
        }
        self.requests.follow(&change.resource, old, new);
        let is_new_version = match &*change.resource {
            CLUSTER_QUEUES | COHORTS | FLAVORS => {
                old["spec"] != new["spec"]
                    || old["status"]["effectiveQuotas"] != new["status"]["effectiveQuotas"]
            }
            NODES | PROVISIONING_CONFIGS | DEVICE_CLASSES | CLAIM_TEMPLATES | RESOURCE_SLICES => true,
            PODS => [old, new].iter().any(|pod| pod.is_foreign_on(pod["spec"]["nodeName"].text())),
            WORKLOADS => {
                self.at_last_change.insert(name.to_owned(), self.leader);
                old.assignment()["topologyAssignment"] != new.assignment()["topologyAssignment"]
            }
            _ => false,
        };
        if is_new_version {
            let versions = self.versions.entry(change.resource.clone()).or_default().entry(name.to_owned());
            versions.or_insert_with(|| vec![(0, None)]).push((change.revision, change.new.clone()));
        }
    }
}
