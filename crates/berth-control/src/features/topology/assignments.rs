//! Topology requests and assignments, between the API's terms and the engine's.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_api::SmolStr;
use berth_api::gates::Gate;
use berth_api::keys::HOSTNAME_LABEL;
use berth_api::v1beta2::{Admission, PodSetAssignment};
use berth_engine::{PodSet, TopologyAssignment, TopologyConstraint, TopologyRequest};

use super::TopologyState;
use crate::scheduler::Scheduler;
use crate::store::{Store, WorkloadEntry, engine_toleration};

/// A leader that asks for nothing has no flavor of its own, and a flavor may be gone.
pub(super) fn topology_flavor(store: &Store, admission: &Admission, pod_set: &PodSetAssignment) -> SmolStr {
    let all = admission.pod_set_assignments.iter().filter(|_| pod_set.flavors.is_empty());
    let mut flavors = pod_set.flavors.values().chain(all.flat_map(|other| other.flavors.values()));
    flavors.clone().find(|name| store.has_topology(name)).or(flavors.next()).cloned().unwrap_or_default()
}

/// A holder's pod sets as they were admitted, in the order of its admission.
#[derive(Default)]
pub(super) struct Layout {
    pub(super) pod_sets: Vec<PodSet>,
    pub(super) topology_assignments: Vec<Option<TopologyAssignment>>,
}

pub(crate) fn topology_assignments(
    store: &Store,
    workload: &WorkloadEntry,
    admission: &Admission,
) -> Vec<TopologyAssignment> {
    assignments_by_pod_set(store, workload, admission).into_iter().flatten().collect()
}

impl TopologyState {
    /// Returns what it takes of the nodes. In a domain of several hosts, a pod that is bound counts on its own.
    pub(crate) fn footprint(
        &self,
        store: &Store,
        scheduler: &Scheduler,
        workload: &WorkloadEntry,
        admission: &Admission,
    ) -> Vec<TopologyAssignment> {
        let mut footprint = Vec::new();
        let topology_assignments =
            admission.pod_set_assignments.iter().zip(assignments_by_pod_set(store, workload, admission));
        for (assignment, mut topology_assignment) in topology_assignments
            .filter_map(|(assignment, topology_assignment)| Some((assignment, topology_assignment?)))
        {
            if topology_assignment.hosts().next().is_none() {
                footprint.extend(self.take_bound(
                    scheduler,
                    workload,
                    &assignment.name,
                    &mut topology_assignment,
                ));
            }
            footprint.push(topology_assignment);
        }
        footprint
    }

    /// Like [`Self::footprint`], while a change is not stored yet. A host that it gives up may still keep its pods.
    pub(crate) fn footprint_until_stored(
        &self,
        store: &Store,
        scheduler: &Scheduler,
        workload: &WorkloadEntry,
        updated: &Admission,
    ) -> Vec<TopologyAssignment> {
        let mut footprint = self.footprint(store, scheduler, workload, updated);
        let hosts: std::collections::BTreeSet<_> =
            footprint.iter().flat_map(TopologyAssignment::hosts).cloned().collect();
        let stored = workload.held().into_iter().flat_map(|it| assignments_by_pod_set(store, workload, it));
        for mut given_up in stored.flatten().filter(|it| it.hosts().next().is_some()) {
            given_up.domains.retain(|(values, _)| values.last().is_some_and(|host| !hosts.contains(host)));
            footprint.extend(Some(given_up).filter(|it| it.pods() > 0));
        }
        footprint
    }

    /// Moves the places of the bound pods out of `topology_assignment`, into one by host.
    fn take_bound(
        &self,
        scheduler: &Scheduler,
        workload: &WorkloadEntry,
        pod_set: &str,
        topology_assignment: &mut TopologyAssignment,
    ) -> Option<TopologyAssignment> {
        let mut bound = BTreeMap::<_, Vec<_>>::new();
        let workload_pods = self.pods_of(workload).map(|(_, workload_pod)| workload_pod);
        let mut workload_pods: Vec<_> =
            workload_pods.filter(|workload_pod| workload_pod.is_of(workload, pod_set)).collect();
        // As for coverage, a pod that shuts down leaves its place to the one that follows it.
        workload_pods.sort_by_key(|workload_pod| workload_pod.deleting);
        for workload_pod in workload_pods {
            let host = workload_pod.room.as_ref().and_then(|(node, _)| scheduler.engine().hostname(node));
            if let Some((values, host)) = workload_pod.domain(&topology_assignment.levels).zip(host) {
                bound.entry(values).or_default().push(host);
            }
        }
        let mut hosts = BTreeMap::<_, i32>::new();
        for (values, count) in &mut topology_assignment.domains {
            for host in bound.remove(values).into_iter().flatten().take(usize::try_from(*count).unwrap_or(0))
            {
                *hosts.entry(vec![host.clone()]).or_default() += 1;
                *count -= 1;
            }
        }
        (!hosts.is_empty()).then(|| TopologyAssignment {
            flavor: topology_assignment.flavor.clone(),
            per_pod: topology_assignment.per_pod.clone(),
            levels: vec![HOSTNAME_LABEL.into()],
            domains: hosts.into_iter().collect(),
            placement: None,
            peer: None,
        })
    }
}

/// Keeps an elastic job to what can grow pod by pod, on nodes that exist. The result says why it cannot run.
pub(crate) fn limit_elastic(store: &Store, queue: &str, pod_sets: &[PodSet]) -> Option<String> {
    let requests = || pod_sets.iter().filter_map(|pod_set| pod_set.topology.as_deref());
    let is_tied = |it: &TopologyRequest| {
        matches!(it.constraint, TopologyConstraint::Required(_) | TopologyConstraint::Preferred(_))
            || !it.slices.is_empty()
    };
    if requests().any(is_tied) {
        return Some("An elastic job's topology can only be unconstrained, and without slices".to_owned());
    }
    requests().next()?;
    let queue = store.cluster_queues().get(queue)?;
    let delayed = store.placed_later(queue).into_iter().find(|it| store.has_topology(it))?;
    let is_placed = requests().any(|it| it.constraint != TopologyConstraint::Unstated)
        || queue.flavors().all(|flavor| store.has_topology(flavor));
    is_placed.then(|| {
        format!("An elastic job cannot be placed on flavor {delayed}, whose nodes are provisioned later")
    })
}

/// The result is empty if no pod set has an assignment.
pub(crate) fn assignments_by_pod_set(
    store: &Store,
    workload: &WorkloadEntry,
    admission: &Admission,
) -> Vec<Option<TopologyAssignment>> {
    let is_placed = admission.pod_set_assignments.iter().any(|it| it.topology_assignment.is_some());
    if !is_placed || !store.settings().gates.enabled(Gate::TopologyAwareScheduling) {
        return Vec::new();
    }
    layout_of(store, workload, admission).topology_assignments
}

pub(super) fn layout_of(store: &Store, workload: &WorkloadEntry, admission: &Admission) -> Layout {
    let (wanted, mut layout) = (store.demand(workload).0, Layout::default());
    for assignment in &admission.pod_set_assignments {
        let mut pod_set = wanted.iter().find(|it| it.name == assignment.name).cloned().unwrap_or_default();
        pod_set.count = assignment.count.unwrap_or(pod_set.count);
        let updates = workload.status.admission_checks.iter().flat_map(|check| &check.pod_set_updates);
        for update in updates.filter(|update| update.name == assignment.name) {
            pod_set.placement.node_selector.extend(update.node_selector.clone());
            pod_set.placement.tolerations.extend(update.tolerations.iter().map(engine_toleration));
        }
        let stored =
            assignment.topology_assignment.as_ref().filter(|_| !has_finished(store, workload, assignment));
        let is_counted = |other: &TopologyAssignment| {
            other.peer == pod_set.topology.as_ref().and_then(|it| it.peer.clone())
        };
        let is_first_of_group = !layout.topology_assignments.iter().flatten().any(is_counted);
        // One that cannot be read has no place for any pod.
        layout.topology_assignments.push(stored.map(|stored| {
            TopologyAssignment {
                flavor: topology_flavor(store, admission, assignment),
                per_pod: pod_set.topology.as_ref().map(|it| it.per_pod.clone()).unwrap_or_default(),
                levels: stored.levels.clone(),
                domains: stored.decode().into_iter().flatten().map(|it| (it.values, it.count)).collect(),
                placement: stored
                    .levels
                    .last()
                    .is_some_and(|level| level != HOSTNAME_LABEL)
                    .then(|| Arc::new(pod_set.placement.clone())),
                peer: pod_set.topology.as_ref().filter(|_| is_first_of_group).and_then(|it| it.peer.clone()),
            }
        }));
        layout.pod_sets.push(pod_set);
    }
    layout
}

/// All its pods have given their quota back, and so their places too. While some remain, it keeps every place,
/// since a pod that fails may be made again in any of them.
fn has_finished(store: &Store, workload: &WorkloadEntry, assignment: &PodSetAssignment) -> bool {
    let reclaims = store.reclaims_pods();
    let shape = workload.shapes.iter().find(|shape| shape.name == assignment.name);
    shape.is_some_and(|shape| shape.count > 0 && workload.needed_pods(shape, reclaims) == 0)
}
