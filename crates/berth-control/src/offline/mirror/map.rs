//! How full a topology's domains are, and where a Workload's pods are among them.

use std::collections::HashMap;

use berth_api::SmolStr;
use berth_api::resource::Key;
use berth_engine::{Amount, TopologyAssignment};
use serde::Serialize;

use super::rows::Name;
use super::{Mirror, in_units};
use crate::base::conditions::{Conditions, MOVING, preemptor_uid};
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
    /// What is left on the nodes that are usable.
    pub free: f64,
    /// Counts the pods of the chosen Workload.
    pub pods: i64,
}

/// Pods that have ended while their job goes on. The scheduler gives their places to no other job.
#[derive(Debug, Default, Serialize)]
pub struct EndedPods {
    amount: f64,
    /// Counts those of the chosen Workload.
    chosen: i32,
}

/// A job that is being moved, or was in its present admission.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Mover {
    #[serde(flatten)]
    name: Name,
    since: berth_api::Time,
    is_done: bool,
    /// It is false if the cause is maintenance.
    is_for_gang: bool,
    gang: Option<Name>,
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
        let leaf_domains =
            self.control.occupancy(flavor, resource, self.now).into_iter().map(|leaf| LeafDomain {
                // An assignment names either the host alone, or every level.
                pods: (0..leaf.path.len()).filter_map(|top| pods.get(&leaf.path[top..])).sum(),
                nodes: leaf.nodes,
                unusable: leaf.unusable,
                capacity: in_units(resource, leaf.capacity),
                used: in_units(resource, leaf.used),
                free: in_units(resource, leaf.free),
                path: leaf.path,
            });
        leaf_domains.collect()
    }

    pub fn ended_pods(&self, flavor: &str, resource: &SmolStr, chosen: Option<&Key>) -> EndedPods {
        let (store, mut ended) = (self.control.store(), EndedPods::default());
        for (_, workload) in store.workloads().holders() {
            let reclaimable = &workload.status.reclaimable_pods;
            let Some(admission) = workload.held().filter(|_| !reclaimable.is_empty()) else { continue };
            let places = topology::assignments_by_pod_set(store, workload, admission);
            for (pod_set, place) in admission.pod_set_assignments.iter().zip(places) {
                let Some(place) = place.filter(|it| it.flavor == flavor) else { continue };
                let count = reclaimable.iter().find(|it| it.name == pod_set.name).map_or(0, |it| it.count);
                let each = place.per_pod.iter().find(|(name, _)| name == resource);
                let each = each.map_or(Amount::from(resource == "pods"), |(_, each)| *each);
                ended.amount += in_units(resource, each) * f64::from(count);
                ended.chosen += if chosen == Some(&workload.key) { count } else { 0 };
            }
        }
        ended
    }

    /// Returns the latest moves in the flavor; those of one `namespace` unless that is empty.
    pub fn movers(&self, flavor: &str, namespace: &str, limit: usize) -> Vec<Mover> {
        let workloads = self.control.store().workloads();
        let moved = self.placed(flavor, namespace).filter_map(|it| Some((it.status.condition(MOVING)?, it)));
        let mut moved: Vec<_> = moved.collect();
        moved.sort_by_key(|(condition, it)| (std::cmp::Reverse(condition.last_transition_time), &it.key));
        let mover = |(condition, workload): (&berth_api::meta::Condition, &WorkloadEntry)| {
            let uid = workload.cause_of_move().and_then(preemptor_uid);
            let gang = uid.and_then(|uid| workloads.all().find(|(_, it)| it.uid == uid));
            Mover {
                name: Name::of(workload),
                since: condition.last_transition_time,
                is_done: !condition.is_true(),
                is_for_gang: uid.is_some(),
                gang: gang.map(|(_, it)| Name::of(it)),
            }
        };
        moved.into_iter().take(limit).map(mover).collect()
    }

    /// Returns the holders whose pods have places in the flavor; those of one `namespace` unless that is empty.
    pub fn placed_in<'a>(&'a self, flavor: &'a str, namespace: &'a str) -> impl Iterator<Item = Name> + 'a {
        self.placed(flavor, namespace).map(Name::of)
    }

    fn placed<'a>(&'a self, flavor: &'a str, namespace: &'a str) -> impl Iterator<Item = &'a WorkloadEntry> {
        let is_placed = move |workload: &&WorkloadEntry| {
            let mut pod_sets = workload.held().into_iter().flat_map(|it| &it.pod_set_assignments);
            (namespace.is_empty() || workload.key.namespace() == namespace)
                && pod_sets.any(|it| {
                    it.topology_assignment.is_some() && it.flavors.values().any(|own| own == flavor)
                })
        };
        self.control.store().workloads().all().map(|(_, workload)| workload).filter(is_placed)
    }
}
