//! Which versions of the quotas, nodes and foreign pods a write may rest on.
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

/// The revision up to which a replica has been told of each watched resource.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Horizon([u64; WATCHED.len()]);

impl Horizon {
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

/// The revision from which it held, and the object unless there was none.
type Version = (u64, Option<Arc<Value>>);

#[derive(Default)]
pub(crate) struct History {
    /// By resource and name. A change that no checker looks at makes no version.
    versions: BTreeMap<Arc<str>, BTreeMap<String, Vec<Version>>>,
    /// The least that the leader knows, and what that was when each Workload last changed.
    leader: Horizon,
    pub(crate) runs: super::Runs,
    pub(super) admitted_variants: AdmittedVariants,
    pub(super) requests: Requests,
    at_last_change: BTreeMap<String, Horizon>,
}

impl History {
    pub(super) fn names(&self, resource: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.versions.get(resource).into_iter().flat_map(|names| names.keys().map(String::as_str))
    }

    /// Those that a replica with this horizon has left behind, and the others.
    fn split(&self, resource: &str, name: &str, horizon: Horizon) -> (&[Version], &[Version]) {
        let versions = self.versions.get(resource).and_then(|it| it.get(name)).map_or(&[][..], Vec::as_slice);
        let told = horizon.of(resource);
        versions.split_at(versions.partition_point(|(since, _)| *since <= told).saturating_sub(1))
    }

    pub(super) fn known(&self, resource: &str, name: &str, horizon: Horizon) -> Vec<Option<&Value>> {
        self.split(resource, name, horizon).1.iter().map(|(_, object)| object.as_deref()).collect()
    }

    /// Like [`Self::known`], with an object that is gone as it was before.
    pub(super) fn last_seen(&self, resource: &str, name: &str, horizon: Horizon) -> Vec<&Value> {
        let (past, known) = self.split(resource, name, horizon);
        let before = past.last().filter(|_| known[0].1.is_none());
        before.into_iter().chain(known).filter_map(|(_, object)| object.as_deref()).collect()
    }

    /// A flavor always comes back as it was.
    pub(super) fn has_topology(&self, flavor: &str) -> bool {
        let versions = self.last_seen(FLAVORS, flavor, Horizon::default());
        versions.iter().any(|flavor| !flavor["spec"]["topologyName"].is_null())
    }

    pub(super) fn at_last_change(&self, workload: &str) -> Horizon {
        self.at_last_change.get(workload).copied().unwrap_or_default()
    }

    /// Every mix of versions of the ClusterQueues and Cohorts that a replica with this horizon may hold.
    pub(super) fn mixes(&self, horizon: Horizon) -> Vec<Vec<&Value>> {
        let objects = [COHORTS, CLUSTER_QUEUES]
            .into_iter()
            .flat_map(|resource| self.names(resource).map(move |name| self.known(resource, name, horizon)));
        objects.fold(vec![Vec::new()], |mixes, versions| {
            let extended = mixes
                .iter()
                .flat_map(|mix| versions.iter().map(|it| mix.iter().copied().chain(*it).collect()));
            extended.collect()
        })
    }

    /// Comes after the checkers. `horizon` is that of the writes under way.
    pub(crate) fn follow(&mut self, change: &Change, horizon: Horizon) {
        let [old, new] = [&change.old, &change.new].map(|side| side.as_deref().unwrap_or(&Value::Null));
        let name = if new.is_null() { old.name() } else { new.name() };
        self.leader = self.leader.later(horizon);
        self.admitted_variants.follow(new);
        self.requests.follow(&change.resource, old, new);
        let is_news = match &*change.resource {
            CLUSTER_QUEUES | COHORTS | FLAVORS => old["spec"] != new["spec"],
            NODES | PROVISIONING_CONFIGS | DEVICE_CLASSES | CLAIM_TEMPLATES | RESOURCE_SLICES => true,
            PODS => [old, new].iter().any(|pod| pod.is_foreign_on(pod["spec"]["nodeName"].text())),
            WORKLOADS => {
                self.at_last_change.insert(name.to_owned(), self.leader);
                old.assignment()["topologyAssignment"] != new.assignment()["topologyAssignment"]
            }
            _ => false,
        };
        if is_news {
            let versions = self.versions.entry(change.resource.clone()).or_default().entry(name.to_owned());
            versions.or_insert_with(|| vec![(0, None)]).push((change.revision, change.new.clone()));
        }
    }
}
