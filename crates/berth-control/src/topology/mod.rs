//! Topology-aware placement: nodes and the pods on them, assignments that change, and the topology gate.
//!
//! The engine keeps the nodes and chooses among them. Nothing here costs anything until a Topology or
//! an assignment exists.

mod amend;
mod coverage;
mod failures;
mod notice;
mod objects;
mod spreads;
mod tenant;
mod ungate;

use std::collections::{BTreeMap, BTreeSet};

use berth_api::SmolStr;
use berth_api::resource::Key;
use berth_engine::WorkloadId;
use jiff::Timestamp;

pub(crate) use self::amend::Amendment;
pub(crate) use self::spreads::{encode, request};
use self::tenant::Tenant;
use crate::index::{Multimap, Sent, WorkloadEntry};

#[derive(Default)]
pub(crate) struct Sites {
    pub(crate) survey: Survey,
    /// The unfinished pods that name a Workload.
    tenants: BTreeMap<Key, Tenant>,
    by_workload: Multimap<Key, Key>,
    /// The hosts in each Workload's assignment, and the reverse.
    hosts: BTreeMap<WorkloadId, Vec<SmolStr>>,
    by_host: Multimap<SmolStr, WorkloadId>,
    /// Each stands, and is charged, until its Workload's version has moved on.
    pub(crate) amendments: BTreeMap<WorkloadId, Amendment>,
    /// Holders that wait for room, and the engine's edition of it when they were last tried.
    unplaced: BTreeSet<WorkloadId>,
    capacity_generation: u64,
    /// When an assignment needs another look, even if nothing changes.
    reviews: BTreeMap<WorkloadId, Timestamp>,
}

/// How much is known of the pods on the nodes. Only a list that began after the need arose tells all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Survey {
    #[default]
    Unneeded,
    Needed,
    ListingPods,
    AwaitingNodes,
    Complete,
}

impl Sites {
    pub(crate) fn sent(&mut self, pod: &Key) -> Option<&mut Sent> {
        Some(&mut self.tenants.get_mut(pod)?.sent)
    }

    pub(crate) fn next_review(&self, id: WorkloadId) -> Option<Timestamp> {
        self.reviews.get(&id).copied()
    }

    /// The names that pods give their Workloads, whether those exist or not.
    pub(crate) fn workloads_with_pods(&self) -> impl Iterator<Item = &Key> {
        self.tenants.values().map(|tenant| &tenant.workload)
    }

    fn tenants_of(&self, workload: &WorkloadEntry) -> impl Iterator<Item = (&Key, &Tenant)> {
        self.by_workload.get(&workload.known_as()).filter_map(|key| self.tenants.get_key_value(key))
    }

    fn set_hosts(&mut self, id: WorkloadId, hosts: Vec<SmolStr>) {
        if self.hosts.get(&id).map_or(&[][..], Vec::as_slice) == hosts {
            return;
        }
        self.hosts.remove(&id).iter().flatten().for_each(|host| self.by_host.set(host, id, false));
        hosts.iter().for_each(|host| self.by_host.set(host, id, true));
        self.hosts.extend((!hosts.is_empty()).then_some((id, hosts)));
    }

    pub(crate) fn forget(&mut self, id: WorkloadId) {
        self.set_hosts(id, Vec::new());
        self.amendments.remove(&id);
        self.unplaced.remove(&id);
        self.reviews.remove(&id);
    }
}
