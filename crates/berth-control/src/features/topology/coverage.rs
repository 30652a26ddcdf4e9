//! A bound pod takes room on its node, unless an assignment that holds quota has a place for it there.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::SmolStr;
use berth_api::resource::Key;
use berth_engine::{PodRequests, TopologyAssignment};

use super::TopologyState;
use super::assignments::assignments_by_pod_set;
use super::pod::WorkloadPod;
use crate::base::Effects;
use crate::lifecycle::AssignmentUpdate;
use crate::scheduler::Scheduler;
use crate::store::Store;

impl TopologyState {
    /// Tells the engine which pods of the Workload take room of their own. The Workload need not exist.
    pub(crate) fn review_coverage(
        &mut self,
        store: &Store,
        scheduler: &mut Scheduler,
        key: &Key,
        effects: &mut Effects,
    ) {
        if self.workload_pods.is_empty() {
            return;
        }
        let name = store.workloads().known_as(key);
        let pods = self.by_workload.get(&name).filter_map(|pod| self.workload_pods.get_key_value(pod));
        let mut bound: Vec<_> = pods.filter(|(_, workload_pod)| workload_pod.room.is_some()).collect();
        // A pod that shuts down leaves its place to the one that follows it.
        bound.sort_by_key(|(_, workload_pod)| workload_pod.deleting);
        let covered = covered_pods(store, scheduler, &name, &bound);
        let changed =
            bound.iter().filter(|(pod, workload_pod)| workload_pod.covered != covered.contains(pod));
        for pod in changed.map(|(pod, _)| (*pod).clone()).collect::<Vec<_>>() {
            let Some(workload_pod) = self.workload_pods.get_mut(&pod) else { continue };
            workload_pod.covered = !workload_pod.covered;
            let room = workload_pod.room.clone().filter(|_| !workload_pod.covered);
            set_foreign_pod(store, scheduler, &pod, room, effects);
        }
    }

    /// Makes a guess that stands until the Workload is reconciled. It spares the engine a change that is undone at
    /// once.
    pub(super) fn seems_covered(&self, store: &Store, pod: &Key, workload_pod: &WorkloadPod) -> bool {
        let workloads = store.workloads();
        match self
            .workload_pods
            .get(pod)
            .filter(|it| it.room.is_some() && it.workload == workload_pod.workload)
        {
            Some(before) => before.covered,
            None => {
                let holder = workloads
                    .holder_known_as(&workload_pod.workload)
                    .and_then(|id| workloads.get(id)?.held());
                holder
                    .iter()
                    .flat_map(|it| &it.pod_set_assignments)
                    .any(|it| it.topology_assignment.is_some())
            }
        }
    }
}

pub(super) fn set_foreign_pod(
    store: &Store,
    scheduler: &mut Scheduler,
    pod: &Key,
    room: Option<(SmolStr, PodRequests)>,
    effects: &mut Effects,
) {
    scheduler.set_foreign_pod(pod.text(), room.clone());
    let engine = scheduler.engine();
    let crowded = room.filter(|(node, _)| engine.is_oversold(node));
    if let Some(host) = crowded.and_then(|(node, _)| engine.hostname(&node).cloned()) {
        store.enqueue_reconsidered(scheduler.withdraw_on_host(&host, store), effects);
    }
}

/// Returns those of the pods that have a place in the assignment of the Workload that they know by `name`.
fn covered_pods<'p>(
    store: &Store,
    scheduler: &Scheduler,
    name: &Key,
    pods: &[(&'p Key, &WorkloadPod)],
) -> BTreeSet<&'p Key> {
    let (workloads, mut covered) = (store.workloads(), BTreeSet::new());
    let holder = workloads.holder_known_as(name).filter(|_| !pods.is_empty());
    let Some((id, workload)) = holder.and_then(|id| Some((id, workloads.get(id)?))) else {
        return covered;
    };
    let admission = match scheduler.assignment_update(id) {
        Some(AssignmentUpdate::Placed(updated)) => Some(updated),
        _ => workload.held(),
    };
    let Some(admission) = admission else { return covered };
    for (assignment, topology_assignment) in
        admission.pod_set_assignments.iter().zip(assignments_by_pod_set(store, workload, admission))
    {
        let Some(topology_assignment) = topology_assignment else { continue };
        let (by_host, mut free) =
            (topology_assignment.hosts().next().is_some(), BTreeMap::<Vec<SmolStr>, i32>::new());
        for (values, count) in &topology_assignment.domains {
            let wider = if by_host { values.len().saturating_sub(1) } else { 0 };
            *free.entry(values[wider..].to_vec()).or_default() += count;
        }
        for (pod, workload_pod) in
            pods.iter().filter(|(_, workload_pod)| workload_pod.is_of(workload, &assignment.name))
        {
            let place = place_of(scheduler, workload_pod, &topology_assignment, by_host).unwrap_or_default();
            if let Some(left) = free.get_mut(&place).filter(|left| **left > 0) {
                *left -= 1;
                covered.insert(*pod);
            }
        }
    }
    covered
}

fn place_of(
    scheduler: &Scheduler,
    workload_pod: &WorkloadPod,
    topology_assignment: &TopologyAssignment,
    by_host: bool,
) -> Option<Vec<SmolStr>> {
    if !by_host {
        return workload_pod.domain(&topology_assignment.levels);
    }
    Some(vec![workload_pod.bound_host(scheduler)?.clone()])
}
