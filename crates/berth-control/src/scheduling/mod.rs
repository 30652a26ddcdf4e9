//! Keeps the engine in step with the index, and turns its decisions into intents.
//!
//! The engine's usage is always the stored admissions plus the reservations under way. Quota is
//! charged at the decision and released only once the release is stored.

mod history;
mod intents;
pub(crate) mod model;
mod setbacks;
mod standing;
mod usage;

use std::collections::BTreeSet;

use berth_api::config::Settings;
use berth_api::gates::{Gate, Gates};
use berth_api::v1beta2::{PodSetRequest, QueueingStrategy};
use berth_engine::{Decision, Engine, Holding, PodSet, PreemptionReason, Refusal, Waiting, WorkloadId};

use self::history::UsageHistory;
use self::intents::{Intents, Preemption, Reservation};
pub(crate) use self::model::admission;
pub(crate) use self::setbacks::FailedStep;
use self::setbacks::Setbacks;
pub(crate) use self::standing::Standing;
use crate::demand::to_quantity;
use crate::index::{Index, WorkloadEntry};
use crate::lifecycle::conditions::{ADMITTED, Conditions};

pub(crate) struct Scheduler {
    pub(crate) engine: Engine,
    pub(crate) intents: Intents,
    pub(crate) history: Option<UsageHistory>,
    /// Judged as the head of their queue, with that verdict not yet in their status.
    pub(crate) judged: BTreeSet<WorkloadId>,
    pub(crate) setbacks: Setbacks,
}

impl Scheduler {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            engine: Engine::new(model::settings(settings)),
            intents: Intents::default(),
            history: settings.admission_fair_sharing.clone().map(UsageHistory::new),
            judged: BTreeSet::new(),
            setbacks: Setbacks::default(),
        }
    }

    pub(crate) fn sync_flavor(&mut self, name: &str, index: &Index, settings: &Settings) {
        let flavor = index.flavors.get(name).map(|flavor| {
            let topology = flavor
                .spec
                .topology_name
                .as_ref()
                .filter(|_| settings.gates.enabled(Gate::TopologyAwareScheduling));
            model::flavor(&flavor.spec, topology.and_then(|name| index.topologies.get(name)))
        });
        self.engine.set_flavor(name, flavor);
    }

    pub(crate) fn sync_settings(&mut self, settings: &Settings) {
        self.engine.set_settings(model::settings(settings));
    }

    pub(crate) fn sync_cohort(&mut self, name: &str, index: &Index) {
        self.engine.set_cohort(name, index.cohorts.get(name).map(|cohort| model::cohort(&cohort.spec)));
    }

    pub(crate) fn sync_queue(&mut self, name: &str, active: bool, index: &Index, settings: &Settings) {
        let queue = index.cluster_queues.get(name);
        self.engine.set_queue(
            name,
            queue.map(|queue| model::queue(&queue.object.spec, active, index.placed_later(queue), settings)),
        );
    }

    /// Takes back every decision that is not stored yet, and returns whose they are.
    pub(crate) fn reconsider(&mut self) -> Vec<WorkloadId> {
        self.intents.withdraw_all()
    }

    /// Tells the engine what is stored, unless a decision about the Workload still stands.
    /// Returns the Workloads whose decisions fall with that.
    pub(crate) fn place(
        &mut self,
        id: WorkloadId,
        workload: &WorkloadEntry,
        mut standing: Standing,
        index: &Index,
    ) -> Vec<WorkloadId> {
        self.setbacks.review(id, Some(workload));
        let mut affected = Vec::new();
        if let Some(reservation) = self.intents.reservation(id) {
            let stored = matches!(standing, Standing::Holding(_));
            let unchanged = matches!(&standing, Standing::Waiting(waiting) if *waiting == reservation.basis);
            if !stored && !unchanged {
                affected = self.withdraw(id, index);
            }
            let stands = self.intents.reservation(id).is_some_and(|reservation| !reservation.withdrawn);
            // A victim that has not started needs no eviction: it just does not get its quota.
            if !stored && (workload.sent.may_land() || (stands && self.intents.preemption(id).is_none())) {
                if !stands {
                    self.charge_in_full(id, workload);
                }
                return affected;
            }
            self.intents.end_reservation(id);
        }
        // A victim that has been admitted since may have a minimum runtime ahead of it.
        let is_unchanged =
            |it: &&Preemption| !self.engine.has_time_rules() || it.victim_start == workload.since(ADMITTED);
        let evicting = self
            .intents
            .preemption(id)
            .filter(is_unchanged)
            .is_some_and(|preemption| self.still_needs_room(preemption.by, index));
        match &mut standing {
            Standing::Holding(holding) if evicting && !holding.evicted && !holding.unstoppable => {
                holding.evicted = true
            }
            _ => drop(self.intents.preemptions.remove(&id)),
        }
        let admitted = workload.status.holds(ADMITTED);
        if admitted || !matches!(standing, Standing::Holding(_)) {
            self.settle_penalty(id, &workload.local_queue, admitted, index);
        }
        match standing {
            // It may have been left the charge of a variant that has gone.
            Standing::Outside if workload.is_parent() && workload.sent.may_land() => {}
            Standing::Outside => self.engine.remove(id),
            Standing::Waiting(waiting) => self.engine.set_waiting(id, waiting),
            Standing::Holding(holding) => self.engine.set_holding(id, holding),
        }
        affected
    }

    /// A slice is charged only for what it adds. If its reservation may land although the slice that
    /// it was to replace has changed, that part of the quota is no longer accounted for.
    fn charge_in_full(&mut self, id: WorkloadId, slice: &WorkloadEntry) {
        let reservation = self.intents.reservation(id).filter(|it| inherits(&it.basis));
        if let Some(Reservation { admission, basis, topology_assignments, .. }) = reservation {
            let (identity, queue, usage) =
                (basis.identity.clone(), basis.queue.clone(), slice.usage(admission, false));
            self.engine.set_holding(
                id,
                Holding {
                    identity,
                    queue,
                    usage,
                    topology_assignments: topology_assignments.clone(),
                    ..Holding::default()
                },
            );
        }
    }

    /// Returns the Workloads whose decisions fall with it.
    pub(crate) fn forget(
        &mut self,
        id: WorkloadId,
        workload: &WorkloadEntry,
        index: &Index,
    ) -> Vec<WorkloadId> {
        let mut affected = self.withdraw(id, index);
        affected.extend(
            self.intents
                .preemptions
                .extract_if(.., |victim, it| *victim == id || it.by == id)
                .map(|(victim, _)| victim),
        );
        self.intents.end_reservation(id);
        self.settle_penalty(id, &workload.local_queue, false, index);
        self.judged.remove(&id);
        self.setbacks.review(id, None);
        self.engine.remove(id);
        affected
    }

    pub(crate) fn withdraw(&mut self, id: WorkloadId, index: &Index) -> Vec<WorkloadId> {
        let Some(mut reservation) = self.intents.end_reservation(id) else { return Vec::new() };
        let queue = index.cluster_queues.get(&reservation.admission.cluster_queue);
        let keeps_order =
            queue.is_some_and(|queue| queue.object.spec.queueing_strategy == QueueingStrategy::StrictFIFO);
        let stood = !std::mem::replace(&mut reservation.withdrawn, true);
        let affected =
            if stood { self.intents.withdraw_after(&reservation, keeps_order) } else { Vec::new() };
        self.intents.reserve(id, reservation);
        affected
    }

    fn still_needs_room(&self, id: WorkloadId, index: &Index) -> bool {
        self.engine.is_making_room(id)
            || (self.intents.reservation(id).is_none()
                && index.workloads.get(id).is_some_and(crate::lifecycle::is_pending))
    }

    /// Records a decision, and returns whom it concerns. `basis` is how the engine saw a reserved Workload.
    pub(crate) fn adopt(
        &mut self,
        decision: &Decision,
        basis: Waiting,
        index: &Index,
        gates: &Gates,
    ) -> WorkloadId {
        let sequence = self.intents.next_sequence();
        match *decision {
            Decision::Reserve { workload, ref reservation } => {
                self.penalize(workload, reservation, index);
                let admission = model::admission(reservation, gates);
                let placed = reservation.pod_sets.iter().filter(|_| inherits(&basis));
                let topology_assignments =
                    placed.filter_map(|pod_set| pod_set.topology_assignment.as_deref().cloned()).collect();
                self.intents.reserve(
                    workload,
                    Reservation { admission, topology_assignments, basis, withdrawn: false, sequence },
                );
                workload
            }
            Decision::Preempt { victim, by, reason } => {
                let message = self.preemption_message(victim, by, reason, index);
                let reason = model::preemption_reason(reason).0;
                let victim_start = index.workloads.get(victim).and_then(|it| it.since(ADMITTED));
                self.intents
                    .preemptions
                    .insert(victim, Preemption { by, reason, message, victim_start, sequence });
                victim
            }
            Decision::Refuse { workload, evaluated, .. } => {
                if evaluated {
                    self.judged.insert(workload);
                }
                workload
            }
        }
    }

    fn preemption_message(
        &self,
        victim: WorkloadId,
        by: WorkloadId,
        reason: PreemptionReason,
        index: &Index,
    ) -> String {
        const UNKNOWN: &str = "UNKNOWN";
        let path = |id| {
            let Some(workload) = index.workloads.get(id) else { return UNKNOWN.to_owned() };
            let queue = index.route(&workload.local_queue, workload.held()).cluster_name;
            let cohorts: String =
                self.engine.cohort_path(queue).iter().rev().map(|cohort| format!("/{cohort}")).collect();
            format!("{cohorts}/{queue}")
        };
        let preemptor = index.workloads.get(by);
        let uid = preemptor.map_or(UNKNOWN, |it| &it.uid);
        let job_uid = preemptor.and_then(|it| it.controller_uid.as_deref()).unwrap_or(UNKNOWN);
        let (cause, from, to) = (model::preemption_reason(reason).1, path(by), path(victim));
        format!(
            "Preempted to accommodate a workload (UID: {uid}, JobUID: {job_uid}) due to {cause}; \
             preemptor path: {from}; preemptee path: {to}"
        )
    }
}

fn inherits(waiting: &Waiting) -> bool {
    waiting.pod_sets.iter().any(|pod_set| pod_set.inheritance.is_some())
}

pub(crate) fn describe(refusal: &Refusal) -> String {
    refusal.message(&|resource, amount| to_quantity(resource, amount).to_string())
}

pub(crate) fn total_requests(pod_sets: &[PodSet]) -> Vec<PodSetRequest> {
    pod_sets.iter().map(model::requests).collect()
}
