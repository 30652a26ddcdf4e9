//! The part of an outcome in which jobs keep their quota, and get other nodes or fewer pods.

use std::sync::Arc;

use berth_engine::WorkloadId;

use super::{Moved, Settling, Shrink};
use crate::base::conditions::{Conditions, MOVING};
use crate::features::topology::{self, Hit};
use crate::lifecycle::{AssignmentUpdate, Transition};
use crate::owners;
use crate::scheduler::model::encode;
use crate::store::{Phase, Store, WorkloadEntry};

pub(super) fn has_several_hosts(store: &Store, workload: &WorkloadEntry) -> bool {
    let places = workload.held().map(|it| topology::topology_assignments(store, workload, it));
    places.iter().flatten().any(|it| it.domains.len() > 1)
}

impl Settling<'_> {
    /// Takes up a move or a shrink that is under way, and the maintenance that is due.
    pub(super) fn resume_changes(&mut self, id: WorkloadId) {
        let (store, now) = (self.stored.store, self.stored.now);
        let Some(workload) = self.changed.get(&id).or_else(|| store.workloads().get(id)) else { return };
        let keeps =
            owners::elasticity(store, workload).and_then(|it| it.shrinks_to.filter(|to| *to < it.pods));
        if let Some(hit) =
            Hit::on(store, &self.scheduler, (id, workload), now).filter(|it| it.notice_at() <= now)
        {
            self.scheduler.pass_time(now);
            let update = hit.leave(store, &mut self.scheduler, workload);
            self.update_assignment(id, &update);
        } else if let Some(keeps) = keeps {
            self.note_shrink(id, keeps, None);
        } else {
            self.note_move(id);
        }
    }

    pub(super) fn begin_moves(&mut self) {
        for decided in self.scheduler.plan_moves() {
            if let Some(update) = topology::begin_move(self.stored.store, &decided) {
                self.update_assignment(decided.workload, &update);
            }
        }
    }

    fn update_assignment(&mut self, id: WorkloadId, update: &AssignmentUpdate) {
        self.advance(id, Some(Transition::UpdateAssignment(update)), false);
        self.note_move(id);
    }

    fn note_move(&mut self, id: WorkloadId) {
        let Some(workload) = self.workload(id).filter(|it| it.moving_since().is_some()) else { return };
        let moved = Moved {
            workload: workload.key.text().clone(),
            reason: workload.status.affirmed(MOVING).map(|it| it.reason.clone()).unwrap_or_default(),
            message: workload.cause_of_move().unwrap_or_default().into(),
            by: None,
        };
        self.moves.insert(id, moved);
        self.await_pods(id);
    }

    pub(super) fn note_shrink(&mut self, id: WorkloadId, pods: i32, by: Option<WorkloadId>) {
        let name = |id| self.workload(id).map(|it| it.key.text().clone());
        let shrink = Shrink { workload: name(id).unwrap_or_default(), pods, by: by.and_then(name) };
        self.shrinks.insert(id, shrink);
        self.await_pods(id);
    }

    pub(super) fn await_pods(&mut self, id: WorkloadId) {
        let may_be_there = self.moves.contains_key(&id) || self.shrinks.contains_key(&id);
        if !(may_be_there && self.leaving.contains(&id)) {
            self.leaving.push_back(id);
        }
    }

    /// The pods that the Workload was to lose have ended.
    pub(super) fn end_pods(&mut self, id: WorkloadId) {
        let Some(workload) = self.workload(id) else { return };
        let keeps = self.shrinks.get(&id).filter(|_| Phase::of(&workload.status) == Phase::Admitted);
        match (workload.admission_after_move(), keeps) {
            (Some(admission), _) => self.advance(id, Some(Transition::EndMove(admission)), false),
            (None, Some(shrink)) => self.resize(id, shrink.pods),
            (None, None) => {
                self.close_run(id);
                self.take_latest_size(id);
                self.advance(id, None, true);
            }
        }
    }

    fn next_slice(&self, id: WorkloadId) -> Option<(WorkloadId, &WorkloadEntry)> {
        let workloads = self.stored.store.workloads();
        let slice = workloads.get(id).filter(|it| !it.is_ownerless())?;
        workloads
            .successors_of(slice)
            .find(|(next, _)| self.workload(*next).is_some_and(|it| Phase::of(&it.status) == Phase::Waiting))
    }

    /// An elastic job that is stopped does not grow.
    pub(super) fn drop_next_slice(&mut self, id: WorkloadId) {
        if let Some((next, _)) = self.next_slice(id) {
            self.dropped.insert(next);
            self.place(next);
        }
    }

    /// It then waits for all the pods that it wanted.
    fn take_latest_size(&mut self, id: WorkloadId) {
        if let Some(((_, next), slice)) = self.next_slice(id).zip(self.workload(id)) {
            let mut resized = slice.clone();
            resized.shapes = Arc::clone(&next.shapes);
            self.changed.insert(id, resized);
        }
    }

    fn resize(&mut self, id: WorkloadId, pods: i32) {
        let (store, Some(mut slice)) = (self.stored.store, self.workload(id).cloned()) else { return };
        let mut places =
            slice.held().map(|it| topology::topology_assignments(store, &slice, it)).unwrap_or_default();
        Arc::make_mut(&mut slice.shapes).iter_mut().for_each(|shape| shape.count = pods);
        let assignments = Arc::make_mut(&mut slice.status).admission.iter_mut();
        for (assignment, place) in assignments.flat_map(|it| &mut it.pod_set_assignments).zip(&mut places) {
            drop(place.split_off(pods));
            assignment.topology_assignment = encode(place, &store.settings().gates);
        }
        self.changed.insert(id, slice);
        self.place(id);
    }
}
