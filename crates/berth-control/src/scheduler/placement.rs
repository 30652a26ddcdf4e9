//! The calls by which the topology feature tells of nodes, and changes the places of a running Workload.

use berth_api::SmolStr;
use berth_engine::{PodRequests, Refusal, TopologyAssignment, Waiting, WorkloadId};

use super::Scheduler;
use crate::base::put;
use crate::lifecycle::AssignmentUpdate;
use crate::store::Store;

impl Scheduler {
    /// Returns true if the node has changed in a way that matters to placement.
    pub(crate) fn set_node(&mut self, name: &str, node: Option<berth_engine::Node>) -> bool {
        self.engine.set_node(name, node)
    }

    pub(crate) fn set_foreign_pod(&mut self, name: &str, room: Option<(SmolStr, PodRequests)>) {
        self.engine.set_foreign_pod(name, room);
    }

    pub(crate) fn occupancy(
        &mut self,
        flavor: &str,
        resource: &SmolStr,
        now: jiff::Timestamp,
    ) -> Vec<berth_engine::Occupancy> {
        self.engine.occupancy(flavor, resource, berth_engine::Seconds(now.as_second()))
    }

    pub(crate) fn place_pods(
        &mut self,
        id: WorkloadId,
        pod_sets: &[berth_engine::PodSet],
        flavors: &[Option<SmolStr>],
    ) -> Result<Vec<Option<TopologyAssignment>>, Refusal> {
        self.engine.place(id, pod_sets, flavors)
    }

    pub(crate) fn replace_host(
        &mut self,
        id: WorkloadId,
        pod_sets: &[berth_engine::PodSet],
        topology_assignments: &[Option<TopologyAssignment>],
        host: &str,
        can_wait: bool,
    ) -> Result<Vec<Option<TopologyAssignment>>, Refusal> {
        self.engine.replace_host(id, pod_sets, topology_assignments, host, can_wait)
    }

    pub(crate) fn place_elsewhere(
        &mut self,
        id: WorkloadId,
        pod_sets: &[berth_engine::PodSet],
    ) -> Option<Vec<TopologyAssignment>> {
        self.engine.place_elsewhere(id, pod_sets)
    }

    /// Call it whenever the engine is at rest.
    pub(crate) fn plan_moves(&mut self) -> Vec<berth_engine::Move> {
        self.engine.plan_moves()
    }

    pub(crate) fn stop_making_room(&mut self, id: WorkloadId) {
        self.engine.stop_making_room(id);
    }

    /// Records the preemptions that a placement has decided outside a cycle, and returns their victims.
    pub(crate) fn adopt_preemptions(&mut self, store: &Store) -> Vec<WorkloadId> {
        std::iter::from_fn(|| {
            self.engine.poll_decision().map(|it| self.adopt(&it, Waiting::default(), store))
        })
        .collect()
    }

    pub(crate) fn assignment_update(&self, id: WorkloadId) -> Option<&AssignmentUpdate> {
        self.assignment_updates.get(&id)
    }

    pub(crate) fn set_assignment_update(&mut self, id: WorkloadId, update: Option<AssignmentUpdate>) {
        put(&mut self.assignment_updates, id, update);
    }

    /// Withdraws the unstored reservations that chose the host before it changed. Returns whose decisions fall.
    pub(crate) fn withdraw_on_host(&mut self, host: &str, store: &Store) -> Vec<WorkloadId> {
        let unstored = store.cluster_queues().keys().flat_map(|queue| self.intents.reservations_in(queue));
        let mut affected: Vec<_> = unstored.filter(|id| self.engine.has_pods_on(*id, host)).collect();
        for id in affected.clone() {
            affected.extend(self.withdraw(id, store));
        }
        affected
    }
}
