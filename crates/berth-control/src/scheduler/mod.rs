//! Keeps the engine in step with the store, and turns its decisions into intents.
//!
//! The engine's usage is always the stored admissions plus the reservations under way. Quota is
//! charged at the decision and released only once the release is stored.

mod failed_writes;
mod forecast;
mod history;
mod intents;
mod log;
pub(crate) mod model;
mod placement;
mod policies;
mod preemption_rules;
mod recent_use;
mod settle;
mod shrinks;
mod time_limits;
mod usage;

use std::collections::{BTreeMap, BTreeSet};

use berth_api::ResourceList;
use berth_api::config::Settings;
use berth_api::gates::Gate;
use berth_api::resource::Key;
use berth_api::v1beta2::{PodSetRequest, QueueingStrategy};
use berth_engine::{
    Decision, Engine, Holding, PodSet, PreemptionReason, Refusal, Seconds, Spending, Waiting, WorkloadId,
};
use jiff::Timestamp;

pub(crate) use self::failed_writes::FailedStep;
use self::failed_writes::FailedWrites;
pub use self::forecast::{Admit, Forecast, Preempt, Wait};
use self::history::UsageHistory;
use self::intents::{Intents, Preemption, Reservation};
pub(crate) use self::log::log_status_change;
use self::policies::Policies;
use self::recent_use::RecentUse;
pub use self::recent_use::ShareRow;
pub(crate) use self::recent_use::{Average, Member};
pub(crate) use self::settle::settle;
pub(crate) use self::time_limits::{
    is_accounted, latest_end, longest_run, notice_for, notice_period_end, policy_for, seconds_left,
};
use crate::base::conditions::{ADMITTED, Conditions};
use crate::lifecycle::AssignmentUpdate;
use crate::store::{Store, WorkloadEntry, is_pending, sum_by_resource, to_quantity};

pub(crate) struct Scheduler {
    engine: Engine,
    intents: Intents,
    history: Option<UsageHistory>,
    /// These were evaluated as the head of their queue, and that verdict is not in their status yet.
    evaluated: BTreeSet<WorkloadId>,
    failed_writes: FailedWrites,
    /// Each stands, and is charged, until its Workload's version has moved on.
    assignment_updates: BTreeMap<WorkloadId, AssignmentUpdate>,
    /// It is keyed by victim.
    shrinks: BTreeMap<WorkloadId, shrinks::Shrink>,
    policies: Policies,
    recent_use: RecentUse,
}

impl Scheduler {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            engine: Engine::new(model::settings(settings)),
            intents: Intents::default(),
            history: settings.admission_fair_sharing.clone().map(UsageHistory::new),
            evaluated: BTreeSet::new(),
            failed_writes: FailedWrites::default(),
            assignment_updates: BTreeMap::new(),
            shrinks: BTreeMap::new(),
            policies: Policies::default(),
            recent_use: RecentUse::default(),
        }
    }

    /// Others may read the engine and copy it, but only the scheduler changes it.
    pub(crate) fn engine(&self) -> &Engine {
        &self.engine
    }

    pub(crate) fn intents(&self) -> &Intents {
        &self.intents
    }

    pub(crate) fn history(&self) -> Option<&UsageHistory> {
        self.history.as_ref()
    }

    pub(crate) fn policies(&self) -> &Policies {
        &self.policies
    }

    pub(crate) fn failed_writes(&self) -> &FailedWrites {
        &self.failed_writes
    }

    pub(crate) fn failed_writes_mut(&mut self) -> &mut FailedWrites {
        &mut self.failed_writes
    }

    pub(crate) fn is_evaluated(&self, id: WorkloadId) -> bool {
        self.evaluated.contains(&id)
    }

    /// The Workload's status has its last verdict.
    pub(crate) fn forget_verdict(&mut self, id: WorkloadId) {
        self.evaluated.remove(&id);
    }

    pub(crate) fn pass_time(&mut self, now: Timestamp) {
        self.engine.pass_time(Seconds(now.as_second()));
    }

    /// Runs one cycle. Returns false if the engine is at rest.
    pub(crate) fn cycle(&mut self, now: Timestamp) -> bool {
        self.engine.cycle(Seconds(now.as_second()))
    }

    pub(crate) fn poll_decision(&mut self) -> Option<Decision> {
        self.engine.poll_decision()
    }

    /// A parent is charged for a variant that has gone, while a write that takes over its admission may still land.
    pub(crate) fn inherit_charge(&mut self, parent: WorkloadId, holding: Holding) {
        self.engine.set_holding(parent, holding);
    }

    pub(crate) fn set_spending(&mut self, local_queue: &Key, spending: &Spending) {
        self.engine.set_spending(local_queue.text(), spending);
    }

    pub(crate) fn set_prices(&mut self, flavor: &str, prices: berth_engine::Prices) {
        self.engine.set_prices(flavor, prices);
    }

    pub(crate) fn take_out_of_budget(&mut self) -> Vec<WorkloadId> {
        self.engine.take_out_of_budget()
    }

    pub(crate) fn sync_flavor(&mut self, name: &str, store: &Store) {
        let settings = store.settings();
        let flavor = store.flavors().get(name).map(|flavor| {
            let topology = flavor
                .spec
                .topology_name
                .as_ref()
                .filter(|_| settings.gates.enabled(Gate::TopologyAwareScheduling));
            model::flavor(&flavor.spec, topology.and_then(|name| store.topologies().get(name)))
        });
        self.engine.set_flavor(name, flavor);
    }

    pub(crate) fn sync_settings(&mut self, settings: &Settings) {
        self.engine.set_settings(model::settings(settings));
    }

    pub(crate) fn sync_cohort(&mut self, name: &str, store: &Store) {
        self.engine.set_cohort(name, store.cohorts().get(name).map(|cohort| model::cohort(&cohort.spec)));
    }

    pub(crate) fn sync_queue(&mut self, name: &str, active: bool, store: &Store) {
        let queue = store.cluster_queues().get(name);
        self.engine.set_queue(
            name,
            queue.map(|queue| model::stored_queue(store, queue, &queue.object.spec, active)),
        );
    }

    /// Takes back every decision that is not stored yet, and returns whose they are.
    pub(crate) fn reconsider(&mut self) -> Vec<WorkloadId> {
        self.intents.withdraw_all()
    }

    /// Tells the engine what is stored, unless a decision about the Workload still stands.
    /// Returns the Workloads whose decisions are withdrawn with its own.
    pub(crate) fn place(
        &mut self,
        id: WorkloadId,
        workload: &WorkloadEntry,
        mut input: EngineInput,
        store: &Store,
    ) -> Vec<WorkloadId> {
        self.failed_writes.review(id, Some(workload));
        let mut affected = Vec::new();
        if let Some(reservation) = self.intents.reservation(id) {
            let stored = matches!(input, EngineInput::Holding(_));
            let unchanged = matches!(&input, EngineInput::Waiting(waiting) if *waiting == reservation.basis);
            if !stored && !unchanged {
                affected = self.withdraw(id, store);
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
            |it: &&Preemption| !self.engine.has_time_rules() || it.victim_start == workload.started_at();
        let evicting = self
            .intents
            .preemption(id)
            .filter(is_unchanged)
            .is_some_and(|preemption| self.still_needs_room(preemption.by, store));
        match &mut input {
            EngineInput::Holding(holding) if evicting && !holding.evicted && !holding.unstoppable => {
                holding.evicted = true
            }
            _ => drop(self.intents.preemptions.remove(&id)),
        }
        self.apply_shrink(id, &mut input, store);
        let is_holding = matches!(input, EngineInput::Holding(_));
        let is_used = workload.status.holds(ADMITTED) || (is_holding && usage::counts_reservations(store));
        if is_used || !is_holding {
            self.settle_penalty(id, &workload.local_queue, is_used, store);
        }
        let holding =
            if let EngineInput::Holding(it) = &input { Some((&it.queue, &it.usage[..])) } else { None };
        self.recent_use.follow(id, workload, holding, store, &mut self.engine);
        match input {
            // It may have been left the charge of a variant that has gone.
            EngineInput::Outside if workload.is_parent() && workload.sent.may_land() => {}
            EngineInput::Outside => self.engine.remove(id),
            EngineInput::Waiting(waiting) => {
                self.engine.set_waiting(id, waiting);
                self.engine.note_reason_read(id);
            }
            EngineInput::Holding(holding) => self.engine.set_holding(id, holding),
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
                    // Otherwise the engine would preempt it again at once, and so on for ever.
                    evicted: self.intents.preemption(id).is_some(),
                    ..Holding::default()
                },
            );
        }
    }

    /// Returns the Workloads whose decisions are withdrawn with its own.
    pub(crate) fn forget(
        &mut self,
        id: WorkloadId,
        workload: &WorkloadEntry,
        store: &Store,
    ) -> Vec<WorkloadId> {
        self.assignment_updates.remove(&id);
        self.engine.stop_making_room(id);
        let mut affected = self.withdraw(id, store);
        affected.extend(
            self.intents
                .preemptions
                .extract_if(.., |victim, it| *victim == id || it.by == id)
                .map(|(victim, _)| victim),
        );
        affected.extend(self.forget_shrinks(id));
        self.intents.end_reservation(id);
        self.settle_penalty(id, &workload.local_queue, false, store);
        self.recent_use.follow(id, workload, None, store, &mut self.engine);
        self.evaluated.remove(&id);
        self.failed_writes.review(id, None);
        self.engine.remove(id);
        affected
    }

    pub(crate) fn withdraw(&mut self, id: WorkloadId, store: &Store) -> Vec<WorkloadId> {
        let Some(mut reservation) = self.intents.end_reservation(id) else { return Vec::new() };
        let queue = store.cluster_queues().get(&reservation.admission.cluster_queue);
        let keeps_order =
            queue.is_some_and(|queue| queue.object.spec.queueing_strategy == QueueingStrategy::StrictFIFO);
        let stood = !std::mem::replace(&mut reservation.withdrawn, true);
        let affected =
            if stood { self.intents.withdraw_after(&reservation, keeps_order) } else { Vec::new() };
        self.intents.reserve(id, reservation);
        affected
    }

    fn still_needs_room(&self, id: WorkloadId, store: &Store) -> bool {
        self.engine.is_making_room(id)
            || (self.intents.reservation(id).is_none() && store.workloads().get(id).is_some_and(is_pending))
    }

    /// Records a decision, and returns whom it concerns. `basis` is how the engine saw a reserved Workload.
    pub(crate) fn adopt(&mut self, decision: &Decision, basis: Waiting, store: &Store) -> WorkloadId {
        let sequence = self.intents.next_sequence();
        let id = match *decision {
            Decision::Reserve { workload, ref reservation } => {
                self.penalize(workload, reservation, store);
                self.count_reservation(workload, reservation, store);
                let admission = model::admission(reservation, &store.settings().gates);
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
                let message = self.preemption_message(victim, by, reason, store);
                let reason = model::preemption_reason(reason).0;
                let victim_start = store.workloads().get(victim).and_then(|it| it.started_at());
                self.intents
                    .preemptions
                    .insert(victim, Preemption { by, reason, message, victim_start, sequence });
                victim
            }
            Decision::Shrink { victim, by, keeps } => {
                self.adopt_shrink(victim, by, keeps);
                victim
            }
            Decision::Refuse { workload, evaluated, .. } => {
                if evaluated {
                    self.evaluated.insert(workload);
                }
                workload
            }
        };
        self.log_decision(store, id, decision);
        id
    }

    fn preemption_message(
        &self,
        victim: WorkloadId,
        by: WorkloadId,
        reason: PreemptionReason,
        store: &Store,
    ) -> String {
        const UNKNOWN: &str = "UNKNOWN";
        let path = |id| {
            let Some(workload) = store.workloads().get(id) else { return UNKNOWN.to_owned() };
            let queue = store.route(&workload.local_queue, workload.held()).cluster_name;
            let cohorts: String =
                self.engine.cohort_path(queue).iter().rev().map(|cohort| format!("/{cohort}")).collect();
            format!("{cohorts}/{queue}")
        };
        let preemptor = store.workloads().get(by);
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

/// Returns what the Workload asks for at its full size.
pub(crate) fn requests_of_all_pods(store: &Store, workload: &WorkloadEntry) -> ResourceList {
    requests_of_pods(store, workload, workload.shapes.iter().map(|shape| shape.count))
}

/// `counts` has the pods of each pod set.
pub(crate) fn requests_of_pods(
    store: &Store,
    workload: &WorkloadEntry,
    counts: impl IntoIterator<Item = i32>,
) -> ResourceList {
    let mut pod_sets = store.demand(workload).0;
    pod_sets.iter_mut().zip(counts).for_each(|(pod_set, count)| pod_set.count = count);
    sum_by_resource(total_requests(&pod_sets).iter().flat_map(|it| &it.resources))
}

#[derive(Debug, PartialEq)]
pub(crate) enum EngineInput {
    /// It neither holds quota nor may ask for it now.
    Outside,
    Waiting(Waiting),
    Holding(Holding),
}
