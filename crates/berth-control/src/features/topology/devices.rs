//! Adds the devices that drivers publish to what their nodes can allocate.

use berth_api::gates::Gate;
use berth_api::{Map, SmolStr};
use berth_engine::{Amount, Node};

use super::TopologyState;
use crate::base::{Effects, put};
use crate::scheduler::Scheduler;
use crate::store::Store;

/// It stays empty without the gate `KueueDRADeviceFeasibility`.
#[derive(Default)]
pub(super) struct NodeDevices {
    /// Holds each node without its devices.
    nodes: Map<Node>,
    amounts: Map<Vec<(SmolStr, Amount)>>,
    seen_changes: u64,
}

fn is_on(store: &Store) -> bool {
    store.settings().gates.enabled(Gate::KueueDRADeviceFeasibility)
}

impl NodeDevices {
    /// Takes in a node as it is stored, and returns it with its devices.
    pub(super) fn add_to(&mut self, store: &Store, name: &str, node: Option<Node>) -> Option<Node> {
        if is_on(store) {
            put(&mut self.nodes, name.into(), node.clone());
        }
        Some(self.with_devices(node?))
    }

    fn with_devices(&self, mut node: Node) -> Node {
        for (resource, amount) in self.amounts.get(&node.name).into_iter().flatten() {
            match node.allocatable.binary_search_by(|(own, _)| own.cmp(resource)) {
                // A device plugin may offer the same devices.
                Ok(place) => node.allocatable[place].1 = node.allocatable[place].1.max(*amount),
                Err(place) => node.allocatable.insert(place, (resource.clone(), *amount)),
            }
        }
        node
    }

    /// Returns the nodes whose devices have changed. It counts once for any number of changes.
    fn recount(&mut self, store: &Store) -> Vec<Node> {
        let changes = store.devices().changes();
        if !is_on(store) || std::mem::replace(&mut self.seen_changes, changes) == changes {
            return Vec::new();
        }
        let before = std::mem::replace(&mut self.amounts, store.devices().on_nodes(store.settings().gates));
        let changed =
            self.nodes.values().filter(|node| before.get(&node.name) != self.amounts.get(&node.name));
        changed.map(|node| self.with_devices(node.clone())).collect()
    }
}

impl TopologyState {
    /// Returns whether a node has changed.
    pub(crate) fn follow_devices(
        &mut self,
        store: &Store,
        scheduler: &mut Scheduler,
        effects: &mut Effects,
    ) -> bool {
        let changed = self.devices.recount(store);
        for node in &changed {
            self.give_to_engine(store, scheduler, &node.name, Some(node.clone()), effects);
        }
        !changed.is_empty()
    }
}
