//! Applies changes to nodes, and wakes the queues that they affect.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::num::NonZeroU32;

use crate::engine::Engine;
use crate::forest::QuotaNodeId;
use crate::topology::{Footprint, Stay};
use crate::{
    Amount, Health, Name, Node, NodeFindings, Occupancy, Placement, PodRequests, PodSet, Seconds,
    TopologyAssignment, WorkloadId,
};

/// Queues of different cohort trees share nodes, so a change in one tree may have to wake another.
#[derive(Clone, Debug, Default)]
pub(in crate::engine) struct Neighbours {
    /// This grows whenever a node may have gained capacity.
    generation: u64,
    seen_generation: u64,
    node_changes: u64,
    /// The queues that have had a head refused since the generation last grew.
    awaiting_capacity: BTreeSet<QuotaNodeId>,
    /// The queues whose head stays in front, and assumes a placement in each cycle that it is part of.
    assuming: BTreeSet<QuotaNodeId>,
    /// A queue with a topology has work to do, so the heads of the `assuming` queues must join its cycle.
    needs_recheck: bool,
    /// The placements kept for holders that wait for their victims to leave. They are charged to the nodes.
    pub held_placements: BTreeMap<WorkloadId, Footprint>,
}

impl Neighbours {
    pub(in crate::engine) fn room_gained(&mut self) {
        self.generation += 1;
    }

    pub(in crate::engine) fn head_left(&mut self, queue: QuotaNodeId) {
        if self.assuming.remove(&queue) {
            self.room_gained();
        }
    }
}

impl Engine {
    /// Sets a node, or removes it with `None`. Returns true if that changed anything.
    pub fn set_node(&mut self, name: &str, node: Option<Node>) -> bool {
        let host = self.nodes.hostname(name).cloned();
        let has_new_window = self.maintenance_of(name) != node.as_ref().and_then(|it| it.maintenance);
        let changed = self.nodes.set_node(name, node);
        if has_new_window {
            let timing = &mut self.inputs.timing;
            (timing.has_maintenance, timing.outdated) = (!self.nodes.windows().is_empty(), true);
            self.forget_planned_places();
        }
        if changed {
            self.neighbours.node_changes += 1;
            // Its taints or labels may no longer suit the pods that were to go there.
            host.iter().for_each(|host| self.revoke_on_host(host));
            self.neighbours.room_gained();
        }
        changed
    }

    /// This number grows with every change to a node.
    pub fn node_changes(&self) -> u64 {
        self.neighbours.node_changes
    }

    /// Returns what the flavor's usable nodes can allocate, or `None` if there is no such flavor.
    pub fn usable_capacity(&self, flavor: &str, now: Seconds) -> Option<BTreeMap<Name, Amount>> {
        let names = &self.inputs.names;
        Some(self.nodes.usable_capacity(names.flavor(names.find_flavor(flavor)?)?, now))
    }

    /// Sets a pod that runs on the named node outside any topology assignment, or removes it with `None`.
    pub fn set_foreign_pod(&mut self, name: &str, pod: Option<(Name, PodRequests)>) {
        if self.nodes.set_foreign_pod(name, pod) {
            self.neighbours.room_gained();
        }
    }

    pub fn hostname(&self, node: &str) -> Option<&Name> {
        self.nodes.hostname(node)
    }

    /// Returns true if the pods assigned to the node do not fit beside its foreign pods.
    pub fn is_oversold(&self, node: &str) -> bool {
        self.nodes.is_oversold(node)
    }

    /// Returns the usage of each lowest domain, in order of path. It is empty for a flavor without a topology.
    pub fn occupancy(&mut self, flavor: &str, resource: &Name, now: Seconds) -> Vec<Occupancy> {
        let names = &self.inputs.names;
        names.find_flavor(flavor).map(|id| self.nodes.occupancy(id, resource, now, names)).unwrap_or_default()
    }

    /// `run` is the longest time for which the pods would stay.
    pub fn node_findings(&mut self, flavor: &str, pod_set: &PodSet, run: Option<NonZeroU32>) -> NodeFindings {
        let (names, stay) = (&self.inputs.names, Stay::of_run(self.inputs.timing.now, run));
        names.find_flavor(flavor).map(|id| self.nodes.findings(id, pod_set, stay, names)).unwrap_or_default()
    }

    /// Puts every node in service, for a trial on a copy.
    pub fn suppose_nodes_in_service(&mut self) {
        for node in self.nodes.all_in_service() {
            self.set_node(&node.name.clone(), Some(node));
        }
    }

    pub fn has_pods_on(&self, holder: WorkloadId, host: &str) -> bool {
        let topology_assignments =
            self.inputs.holders.get(holder).and_then(|holder| holder.footprint.as_deref());
        topology_assignments.into_iter().flatten().flat_map(TopologyAssignment::hosts).any(|own| own == host)
    }

    /// While this number stays the same, pods that could not be placed still cannot.
    pub fn capacity_generation(&self) -> u64 {
        self.neighbours.generation
    }

    pub fn health(&self, host: &str, flavor: &str, placement: &Placement) -> Health {
        let flavor = self.inputs.names.find_flavor(flavor).and_then(|id| self.inputs.names.flavor(id));
        self.nodes.health(host, placement, flavor.unwrap_or(&Default::default()))
    }

    pub(in crate::engine) fn has_topology(&self, queue: QuotaNodeId) -> bool {
        let names = &self.inputs.names;
        self.queue_states
            .get(&queue)
            .is_some_and(|queue_state| queue_state.layout.all().any(|it| names.topology(it).is_some()))
    }

    /// Notes that the queue has new work, which may compete for the nodes that other heads wait for.
    pub(in crate::engine) fn recheck_neighbours(&mut self, queue: QuotaNodeId) {
        if !self.neighbours.assuming.is_empty() && self.has_topology(queue) {
            self.neighbours.needs_recheck = true;
        }
    }

    /// Notes that the queue's head was evaluated and did not start, so that new capacity wakes the queue.
    pub(in crate::engine) fn await_room(&mut self, queue: QuotaNodeId) {
        if !self.has_topology(queue) {
            return;
        }
        self.neighbours.awaiting_capacity.insert(queue);
        let queue_state = &self.queue_states[&queue];
        if queue_state.blocked_head.is_some() && (queue_state.claim.is_some() || self.is_strict(queue)) {
            self.neighbours.assuming.insert(queue);
        } else {
            self.neighbours.assuming.remove(&queue);
        }
    }

    pub(in crate::engine) fn wake_neighbours(&mut self) {
        if self.neighbours.seen_generation != self.neighbours.generation {
            self.neighbours.seen_generation = self.neighbours.generation;
            self.promises.note_change();
            for queue in take(&mut self.neighbours.awaiting_capacity) {
                if self.queue_states.get(&queue).is_some_and(|queue_state| !queue_state.backlog.is_empty()) {
                    self.quota_released(queue);
                }
            }
        }
        if take(&mut self.neighbours.needs_recheck) {
            self.neighbours.assuming.retain(|queue| self.queue_states.contains_key(queue));
            for queue in self.neighbours.assuming.clone() {
                let root = self.forest.root(queue);
                self.awake.insert(root);
                self.tree(root).positions.clear();
            }
        }
    }
}
