//! How full a topology's domains are, and where a Workload's pods are among them.

use std::collections::HashMap;

use berth_api::SmolStr;
use berth_api::resource::Key;
use berth_engine::TopologyAssignment;

use super::rows::Name;
use super::{Mirror, in_units};
use crate::features::topology;
use crate::store::WorkloadEntry;

/// One of a topology's lowest domains, most often a node.
#[derive(Clone, Debug, Default)]
pub struct LeafDomain {
    /// Holds the domain's value at every level.
    pub path: Vec<SmolStr>,
    pub nodes: usize,
    pub unusable: usize,
    pub capacity: f64,
    pub used: f64,
    /// Counts the pods of the chosen Workload.
    pub pods: i64,
}

impl Mirror {
    pub(super) fn topology_assignments(&self, workload: &WorkloadEntry) -> Vec<TopologyAssignment> {
        workload
            .held()
            .map(|admission| topology::topology_assignments(self.context().store, workload, admission))
            .unwrap_or_default()
    }

    /// Returns the node labels of the flavor's topology, widest first. Empty if it has none.
    pub fn levels(&self, flavor: &str) -> Vec<SmolStr> {
        let store = &self.control.store();
        let topology = store
            .flavors()
            .get(flavor)
            .and_then(|it| store.topologies().get(it.spec.topology_name.as_ref()?));
        topology.iter().flat_map(|it| &it.spec.levels).map(|level| level.node_label.clone()).collect()
    }

    /// Returns the lowest domains in order of path.
    pub fn leaf_domains(
        &mut self,
        flavor: &str,
        resource: &SmolStr,
        chosen: Option<&Key>,
    ) -> Vec<LeafDomain> {
        if self.levels(flavor).is_empty() {
            return Vec::new();
        }
        let chosen = chosen.and_then(|key| self.control.store().workloads().find(key));
        let topology_assignments =
            chosen.map(|(_, workload)| self.topology_assignments(workload)).unwrap_or_default();
        let mut pods = HashMap::<&[SmolStr], i64>::new();
        for (values, count) in
            topology_assignments.iter().filter(|it| it.flavor == flavor).flat_map(|it| &it.domains)
        {
            *pods.entry(values).or_default() += i64::from(*count);
        }
        let leaf_domains = self.control.occupancy(flavor, resource).into_iter().map(|leaf| LeafDomain {
            // An assignment names either the host alone, or every level.
            pods: (0..leaf.path.len()).filter_map(|top| pods.get(&leaf.path[top..])).sum(),
            nodes: leaf.nodes,
            unusable: leaf.unusable,
            capacity: in_units(resource, leaf.capacity),
            used: in_units(resource, leaf.used),
            path: leaf.path,
        });
        leaf_domains.collect()
    }

    /// Returns the holders whose pods have places in the flavor; those of one `namespace` unless that is empty.
    pub fn placed_in<'a>(&'a self, flavor: &'a str, namespace: &'a str) -> impl Iterator<Item = Name> + 'a {
        let is_placed = move |workload: &&WorkloadEntry| {
            let mut pod_sets = workload.held().into_iter().flat_map(|it| &it.pod_set_assignments);
            (namespace.is_empty() || workload.key.namespace() == namespace)
                && pod_sets.any(|it| {
                    it.topology_assignment.is_some() && it.flavors.values().any(|own| own == flavor)
                })
        };
        self.control.store().workloads().all().map(|(_, workload)| workload).filter(is_placed).map(Name::of)
    }
}
