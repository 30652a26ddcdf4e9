//! Topology-aware placement: nodes and the pods on them, assignments that change, and the topology gate.
//!
//! The engine keeps the nodes and chooses among them. Nothing here costs anything until a Topology or
//! an assignment exists.

mod assignments;
mod coverage;
mod devices;
mod disruption;
mod failures;
mod maintenance;
mod moves;
mod nodes;
mod pod;
#[cfg(test)]
mod tests;
mod ungate;
mod updates;

use std::collections::{BTreeMap, BTreeSet};

use berth_api::SmolStr;
use berth_api::resource::Key;
use berth_engine::WorkloadId;
use jiff::Timestamp;

pub(crate) use self::assignments::{assignments_by_pod_set, limit_elastic, topology_assignments};
use self::devices::NodeDevices;
use self::disruption::DisruptionBudget;
pub(crate) use self::maintenance::Hit;
pub(crate) use self::moves::{begin_move, end_move, movable};
use self::pod::WorkloadPod;
use crate::base::{Event, Multimap, Sent};
use crate::store::{Mode, NodeSync, RunningPod, Store, WorkloadEntry};

#[derive(Default)]
pub(crate) struct TopologyState {
    /// Holds the unfinished pods that name a Workload.
    workload_pods: BTreeMap<Key, WorkloadPod>,
    by_workload: Multimap<Key, Key>,
    /// Holds the hosts in each Workload's assignment, and the reverse.
    hosts: BTreeMap<WorkloadId, Vec<SmolStr>>,
    by_host: Multimap<SmolStr, WorkloadId>,

    /// These holders wait for room. They were last tried at the engine's `capacity_generation` below.
    unplaced: BTreeSet<WorkloadId>,
    capacity_generation: u64,
    /// Holds why the last placement of a holder failed, until one succeeds or is no longer needed.
    failed_placements: BTreeMap<WorkloadId, FailedPlacement>,
    /// Holds when such a holder is to be warned again.
    next_warnings: BTreeMap<WorkloadId, Timestamp>,
    /// Holds when a holder was first seen with failed hosts, until it has none.
    failing_since: BTreeMap<WorkloadId, Timestamp>,
    /// Says when an assignment needs another reconcile, even if nothing changes.
    reviews: BTreeMap<WorkloadId, Timestamp>,
    devices: NodeDevices,
    disruption_budgets: BTreeMap<Key, DisruptionBudget>,
    /// Says what is wrong with the `berth/` annotations of each node that has a faulty one.
    faulty_nodes: BTreeMap<Key, String>,
}

struct FailedPlacement {
    /// It is empty for a delayed placement.
    hosts: Vec<SmolStr>,
    /// It is `None` until a placement has been tried.
    cause: Option<String>,
}

impl TopologyState {
    /// Returns the Workload's failed hosts that have no replacement yet, or `None` if that is not known.
    pub(crate) fn unhealthy_hosts(&self, store: &Store, workload: &WorkloadEntry) -> Option<&[SmolStr]> {
        if store.node_sync() != NodeSync::Complete || store.mode() != Mode::Leading {
            return None;
        }
        let id = (!self.failed_placements.is_empty()).then(|| store.workloads().id(&workload.key)).flatten();
        Some(id.and_then(|id| self.failed_placements.get(&id)).map_or(&[], |it| &it.hosts))
    }

    pub(crate) fn placement_warning(&self, id: WorkloadId) -> Option<Event> {
        Some(Event::warning("SecondPassFailed", self.failed_placements.get(&id)?.cause.as_ref()?))
    }

    pub(crate) fn node_warning(&self, node: &Key) -> Option<Event> {
        self.faulty_nodes
            .get(node)
            .map(|faults| Event::warning("InvalidAnnotation", format!("Ignored: {faults}")))
    }

    pub(crate) fn sent(&mut self, pod: &Key) -> Option<&mut Sent> {
        Some(&mut self.workload_pods.get_mut(pod)?.sent)
    }

    pub(crate) fn next_review(&self, id: WorkloadId) -> Option<Timestamp> {
        self.reviews.get(&id).copied()
    }

    /// Returns the names that pods give their Workloads, whether those exist or not.
    pub(crate) fn workloads_with_pods(&self) -> impl Iterator<Item = &Key> {
        self.workload_pods.values().map(|workload_pod| &workload_pod.workload)
    }

    pub(crate) fn running_pod(&self, key: &Key) -> Option<RunningPod<'_>> {
        self.workload_pods.get_key_value(key).map(|(key, pod)| pod.as_running(key))
    }

    pub(crate) fn running_pods(&self, workload: &WorkloadEntry) -> impl Iterator<Item = RunningPod<'_>> {
        self.pods_of(workload).map(|(key, pod)| pod.as_running(key))
    }

    fn pods_of(&self, workload: &WorkloadEntry) -> impl Iterator<Item = (&Key, &WorkloadPod)> {
        self.by_workload.get(&workload.known_as()).filter_map(|key| self.workload_pods.get_key_value(key))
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

        self.unplaced.remove(&id);
        self.failed_placements.remove(&id);
        self.next_warnings.remove(&id);
        self.failing_since.remove(&id);
        self.reviews.remove(&id);
    }
}
