//! Decisions that the engine has made and the API server has not stored yet.

use std::collections::BTreeMap;

use berth_api::SmolStr;
use berth_api::v1beta2::Admission;
use berth_engine::{TopologyAssignment, Waiting, WorkloadId};

use crate::base::Multimap;

/// A reservation is charged in the engine from the moment of the decision.
pub(crate) struct Reservation {
    pub(crate) admission: Admission,
    /// They are kept only for a slice that replaces another.
    pub(super) topology_assignments: Vec<TopologyAssignment>,
    /// The engine evaluated the Workload in this form.
    pub(super) basis: Waiting,
    /// Something that it rested on has changed. It is taken back as soon as it cannot land any more.
    pub(crate) withdrawn: bool,
    pub(crate) sequence: u64,
}

pub(crate) struct Preemption {
    pub(crate) by: WorkloadId,
    pub(crate) reason: &'static str,
    pub(crate) message: String,
    /// Says when the victim was admitted, as far as that was stored.
    pub(super) victim_start: Option<berth_engine::Seconds>,
    pub(super) sequence: u64,
}

#[derive(Default)]
pub(crate) struct Intents {
    reservations: BTreeMap<WorkloadId, Reservation>,
    by_queue: Multimap<SmolStr, (u64, WorkloadId)>,
    /// It is keyed by victim.
    pub(super) preemptions: BTreeMap<WorkloadId, Preemption>,
    sequence: u64,
}

impl Intents {
    pub(crate) fn reservation(&self, id: WorkloadId) -> Option<&Reservation> {
        self.reservations.get(&id)
    }

    pub(crate) fn preemption(&self, victim: WorkloadId) -> Option<&Preemption> {
        self.preemptions.get(&victim)
    }

    pub(crate) fn reserves_in(&self, queue: &SmolStr) -> bool {
        self.by_queue.get(queue).next().is_some()
    }

    /// Returns them in the order of the decisions.
    pub(crate) fn reservations_in(&self, queue: &SmolStr) -> impl Iterator<Item = WorkloadId> + use<'_> {
        self.by_queue.get(queue).map(|(_, id)| *id)
    }

    pub(super) fn next_sequence(&mut self) -> u64 {
        self.sequence += 1;
        self.sequence
    }

    pub(super) fn reserve(&mut self, id: WorkloadId, reservation: Reservation) {
        self.by_queue.set(&reservation.admission.cluster_queue, (reservation.sequence, id), true);
        self.reservations.insert(id, reservation);
    }

    pub(super) fn end_reservation(&mut self, id: WorkloadId) -> Option<Reservation> {
        let reservation = self.reservations.remove(&id)?;
        self.by_queue.set(&reservation.admission.cluster_queue, (reservation.sequence, id), false);
        Some(reservation)
    }

    /// Returns whether it had a reservation that still stood.
    pub(super) fn withdraw(&mut self, id: WorkloadId) -> bool {
        self.reservations
            .get_mut(&id)
            .is_some_and(|reservation| !std::mem::replace(&mut reservation.withdrawn, true))
    }

    /// Withdraws what may have been decided only because of `cause`, and returns whose decisions those are.
    /// Other reservations stand: less usage makes none of them wrong.
    pub(super) fn withdraw_after(&mut self, cause: &Reservation, keeps_order: bool) -> Vec<WorkloadId> {
        let in_order = self.by_queue.get(&cause.admission.cluster_queue).take_while(|_| keeps_order);
        let mut affected: Vec<_> =
            in_order.filter(|(sequence, _)| *sequence > cause.sequence).map(|(_, id)| *id).collect();
        affected.retain(|id| self.withdraw(*id));
        affected.extend(
            self.preemptions.extract_if(.., |_, it| it.sequence > cause.sequence).map(|(victim, _)| victim),
        );
        affected
    }

    pub(super) fn withdraw_all(&mut self) -> Vec<WorkloadId> {
        let mut affected: Vec<_> = self.reservations.keys().copied().collect();
        affected.retain(|id| self.withdraw(*id));
        affected.extend(std::mem::take(&mut self.preemptions).into_keys());
        affected
    }
}
