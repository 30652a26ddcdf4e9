//! Nodes that come, change and go, and whom that wakes.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use super::Engine;
use crate::forest::NodeId;
use crate::topology::Footprint;
use crate::{Health, Name, Node, Occupancy, Placement, PodRequests, TopologyAssignment, WorkloadId};

/// Nodes are shared by queues of different trees, so what happens in one tree may concern another.
#[derive(Clone, Debug, Default)]
pub(super) struct Neighbours {
    /// How often a node may have gained room.
    gains: u64,
    gains_told: u64,
    /// The queues that have had a head turned away since the last gain.
    hopeful: BTreeSet<NodeId>,
    /// The queues whose head stays in front, and books nodes in each cycle that it is part of.
    booking: BTreeSet<NodeId>,
    /// A queue with a topology has work to do, so those heads must take part.
    stirred: bool,
    /// The places that holders wait for their victims to leave. They are charged.
    pub earmarks: BTreeMap<WorkloadId, Footprint>,
}

impl Neighbours {
    pub(super) fn room_gained(&mut self) {
        self.gains += 1;
    }

    pub(super) fn head_left(&mut self, queue: NodeId) {
        if self.booking.remove(&queue) {
            self.room_gained();
        }
    }
}

impl Engine {
    /// `None` removes it. Returns whether it is news; if not, it wakes nothing.
    pub fn set_node(&mut self, name: &str, node: Option<Node>) -> bool {
        let is_news = self.fleet.set_node(name, node);
        if is_news {
            self.neighbours.room_gained();
        }
        is_news
    }

    /// A pod that takes room on the named node, and is part of no holder's spread. `None` removes it.
    pub fn set_foreign_pod(&mut self, name: &str, pod: Option<(Name, PodRequests)>) {
        if self.fleet.set_foreign_pod(name, pod) {
            self.neighbours.room_gained();
        }
    }

    pub fn hostname(&self, node: &str) -> Option<&Name> {
        self.fleet.hostname(node)
    }

    /// Whether the pods that are assigned to the node lack room beside its foreign pods.
    pub fn is_oversold(&self, node: &str) -> bool {
        self.fleet.is_oversold(node)
    }

    /// In order of path. Empty for a flavor without a topology.
    pub fn occupancy(&mut self, flavor: &str, resource: &Name) -> Vec<Occupancy> {
        let names = &self.facts.names;
        names.find_flavor(flavor).map(|id| self.fleet.occupancy(id, resource, names)).unwrap_or_default()
    }

    pub fn has_pods_on(&self, holder: WorkloadId, host: &str) -> bool {
        let topology_assignments =
            self.facts.holders.get(holder).and_then(|holder| holder.footprint.as_deref());
        topology_assignments.into_iter().flatten().flat_map(TopologyAssignment::hosts).any(|own| own == host)
    }

    /// While this stays the same, pods that could not be placed still cannot.
    pub fn capacity_generation(&self) -> u64 {
        self.neighbours.gains
    }

    pub fn health(&self, host: &str, flavor: &str, placement: &Placement) -> Health {
        let flavor = self.facts.names.find_flavor(flavor).and_then(|id| self.facts.names.flavor(id));
        self.fleet.health(host, placement, flavor.unwrap_or(&Default::default()))
    }

    pub(super) fn has_topology(&self, queue: NodeId) -> bool {
        let names = &self.facts.names;
        self.lines.get(&queue).is_some_and(|line| line.layout.all().any(|it| names.topology(it).is_some()))
    }

    /// The queue has something new to try.
    pub(super) fn stir_neighbours(&mut self, queue: NodeId) {
        if !self.neighbours.booking.is_empty() && self.has_topology(queue) {
            self.neighbours.stirred = true;
        }
    }

    /// The queue's head has had its turn, and has not started.
    pub(super) fn await_room(&mut self, queue: NodeId) {
        if !self.has_topology(queue) {
            return;
        }
        self.neighbours.hopeful.insert(queue);
        let line = &self.lines[&queue];
        if line.standing.is_some() && (line.claim.is_some() || self.is_strict(queue)) {
            self.neighbours.booking.insert(queue);
        } else {
            self.neighbours.booking.remove(&queue);
        }
    }

    pub(super) fn wake_neighbours(&mut self) {
        if self.neighbours.gains_told != self.neighbours.gains {
            self.neighbours.gains_told = self.neighbours.gains;
            for queue in take(&mut self.neighbours.hopeful) {
                if self.lines.get(&queue).is_some_and(|line| !line.backlog.is_empty()) {
                    self.quota_released(queue);
                }
            }
        }
        if take(&mut self.neighbours.stirred) {
            self.neighbours.booking.retain(|queue| self.lines.contains_key(queue));
            for queue in self.neighbours.booking.clone() {
                let root = self.forest.root(queue);
                self.awake.insert(root);
                self.tree(root).positions.clear();
            }
        }
    }
}
