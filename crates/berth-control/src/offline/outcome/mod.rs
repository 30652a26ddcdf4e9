//! What comes of the scheduler's decisions once every victim has left and queued again, while the clock stands still.
//!
//! The manager's own lifecycle makes each next status. Those are kept here, so the store stays as it is.

mod moves_and_shrinks;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use berth_api::SmolStr;
use berth_api::v1beta2::{Admission, CheckState};
use berth_engine::{Decision, Waiting, WorkloadId};
use jiff::Timestamp;
use serde::Serialize;

use self::moves_and_shrinks::has_several_hosts;
use crate::base::Effects;
use crate::base::conditions::{
    ADMITTED, Conditions, DEACTIVATION_TARGET, EVICTED, PODS_READY, PREEMPTED, QUOTA_RESERVED, REQUEUED,
    preemptor_uid,
};
use crate::features::budgets::{Budgets, stop_if_exhausted};
use crate::lifecycle::{JobFacts, Transition};
use crate::owners::predecessor_of;
use crate::reconcile::{Context, reason_for_waiting};
use crate::scheduler::{EngineInput, Scheduler, Wait};
use crate::store::{Phase, WorkloadEntry, is_on_hold};

/// The longest way through the lifecycle without a decision is a timeout, its eviction and the release.
const MAX_STEPS: usize = 8;
/// Past this much of [`berth_engine::Engine::effort`], the outcome is given as it stands.
const MAX_EFFORT: u64 = 400_000_000;
/// So it is once one Workload has been given quota this often.
const MAX_RESERVATIONS: usize = 32;

/// Each list is sorted by Workload. One that is stopped, and then starts again or waits, is in two of them.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Outcome {
    pub start: Vec<Start>,
    pub stop: Vec<Stop>,
    pub waiting: Vec<Wait>,
    /// These are stopped and started on other nodes, and keep their quota.
    #[serde(rename = "move", skip_serializing_if = "Vec::is_empty")]
    pub moves: Vec<Moved>,
    /// These run on with fewer pods.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shrink: Vec<Shrink>,
    /// The scheduler had not come to rest, so more would follow.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unsettled: bool,
    /// A minimum runtime ends then, after which a waiting Workload may preempt more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protected_until: Option<Timestamp>,
    /// Whether these start or stop depends on the order in which the pods of stopped jobs end.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub uncertain: BTreeSet<SmolStr>,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Start {
    pub workload: SmolStr,
    pub admission: Admission,
    /// The admission checks that must pass first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<SmolStr>,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Stop {
    pub workload: SmolStr,
    /// The reason and the message of its Evicted condition.
    pub reason: SmolStr,
    pub message: SmolStr,
    /// The reason of its Preempted condition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preemption: Option<SmolStr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<SmolStr>,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Moved {
    pub workload: SmolStr,
    /// The reason of its condition `berth/Moving`, and its cause in words.
    pub reason: SmolStr,
    pub message: SmolStr,
    /// The gang that it makes room for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<SmolStr>,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Shrink {
    pub workload: SmolStr,
    /// It keeps so many.
    pub pods: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<SmolStr>,
}

/// The order in which Workloads that are evicted at one time give their quota back.
#[derive(Clone, Copy)]
enum Departure {
    EarliestFirst,
    LatestFirst,
    Together,
}

struct Settling<'a> {
    stored: Context<'a>,
    scheduler: Scheduler,
    /// This is a copy, made when a run first ends under a rule about time.
    budgets: Option<Budgets>,
    changed: BTreeMap<WorkloadId, WorkloadEntry>,
    /// These are evicted, moving or shrinking, and their pods have yet to end.
    leaving: VecDeque<WorkloadId>,
    /// Holds the first stop of each.
    stops: BTreeMap<WorkloadId, Stop>,
    moves: BTreeMap<WorkloadId, Moved>,
    shrinks: BTreeMap<WorkloadId, Shrink>,
    /// These slices were to replace one that has been stopped.
    dropped: BTreeSet<WorkloadId>,
    reservations: BTreeMap<WorkloadId, usize>,
    unsettled: bool,
}

impl Outcome {
    /// `scheduler` is a copy that has not decided anything yet.
    pub(super) fn of(stored: Context, scheduler: Scheduler) -> Self {
        let settings = stored.store.settings();
        let (mut outcome, had_choice) =
            Self::after(stored, scheduler.copy(settings), Departure::EarliestFirst);
        if had_choice && !outcome.unsettled {
            for departure in [Departure::LatestFirst, Departure::Together] {
                let (other, _) = Self::after(stored, scheduler.copy(settings), departure);
                let differing: Vec<_> = outcome
                    .starts_and_stops()
                    .symmetric_difference(&other.starts_and_stops())
                    .map(|(name, _)| (*name).clone())
                    .collect();
                outcome.uncertain.extend(differing);
            }
        }
        outcome
    }

    /// Tries one order alone, for a caller that does not ask what is uncertain.
    pub(super) fn in_first_order(stored: Context, scheduler: Scheduler) -> Self {
        Self::after(stored, scheduler, Departure::EarliestFirst).0
    }

    /// Also returns whether several Workloads were ever leaving at once.
    fn after(stored: Context, scheduler: Scheduler, departure: Departure) -> (Self, bool) {
        let (budgets, changed, leaving, stops, moves, shrinks, dropped, reservations, unsettled) =
            Default::default();
        let mut settling = Settling {
            stored,
            scheduler,
            budgets,
            changed,
            leaving,
            stops,
            moves,
            shrinks,
            dropped,
            reservations,
            unsettled,
        };
        let had_choice = settling.settle(departure);
        (settling.outcome(), had_choice)
    }

    /// Returns each Workload that starts, with true, and each that stops, with false.
    fn starts_and_stops(&self) -> BTreeSet<(&SmolStr, bool)> {
        let starts = self.start.iter().map(|it| (&it.workload, true));
        starts.chain(self.stop.iter().map(|it| (&it.workload, false))).collect()
    }
}

impl Settling<'_> {
    fn context(&self) -> Context<'_> {
        Context { scheduler: &self.scheduler, ..self.stored }
    }

    fn workload(&self, id: WorkloadId) -> Option<&WorkloadEntry> {
        self.changed.get(&id).or_else(|| self.stored.store.workloads().get(id))
    }

    fn settle(&mut self, departure: Departure) -> bool {
        let last_effort = self.scheduler.engine().effort().saturating_add(MAX_EFFORT);
        let may_move = |it: &WorkloadEntry| it.held().is_some() || it.status.denied(REQUEUED).is_some();
        let mut due: Vec<_> =
            self.stored.store.workloads().all().filter(|(_, it)| may_move(it) && !it.is_variant()).collect();
        due.sort_by_key(|(_, it)| &it.key);
        due.iter().for_each(|(id, _)| self.advance(*id, None, false));
        due.iter().for_each(|(id, _)| self.resume_changes(*id));
        let mut had_choice = false;
        while !self.unsettled {
            if self.decide(last_effort) {
                continue;
            }
            if self.leaving.is_empty() {
                self.begin_moves();
            }
            let Some(last) = self.leaving.len().checked_sub(1) else { break };
            had_choice |= last > 0;
            let next = match departure {
                Departure::EarliestFirst => 0..=0,
                Departure::LatestFirst => last..=last,
                Departure::Together => 0..=last,
            };
            for id in self.leaving.drain(next).collect::<Vec<_>>() {
                self.end_pods(id);
            }
        }
        had_choice
    }

    /// Runs the engine until it rests, and then stores its decisions. Returns whether there were any.
    fn decide(&mut self, last_effort: u64) -> bool {
        let (mut decided, mut is_busy) = (Vec::new(), true);
        while is_busy && !self.unsettled {
            is_busy = self.scheduler.cycle(self.stored.now);
            self.unsettled |= self.scheduler.engine().effort() > last_effort;
            let decisions: Vec<_> = std::iter::from_fn(|| self.scheduler.poll_decision()).collect();
            decided.extend(decisions.iter().filter_map(|decision| self.adopt(decision)));
        }
        decided.extend(self.scheduler.take_out_of_budget());
        let mut has_changed = false;
        for id in decided {
            let intents = self.scheduler.intents();
            if intents.preemption(id).is_some_and(|it| intents.reservation(it.by).is_some()) {
                // The manager spares a victim whose preemptor has got its quota before the eviction is written.
                self.place(id);
                has_changed = true;
            }
            let (intents, store) = (self.scheduler.intents(), self.stored.store);
            let admission = intents.reservation(id).map(|it| it.admission.clone());
            let preemption = intents.preemption(id).map(|it| (it.reason, it.message.clone()));
            let holder = self
                .workload(id)
                .filter(|it| matches!(Phase::of(&it.status), Phase::Reserved | Phase::Admitted));
            let transition = match (&admission, &preemption, holder) {
                (Some(admission), ..) => Some(Transition::Reserve(admission)),
                (_, Some((reason, message)), Some(_)) => Some(Transition::Preempt { reason, message }),
                (.., Some(holder)) => stop_if_exhausted(store, &self.scheduler, id, holder),
                _ => None,
            };
            if transition.is_some() {
                has_changed = true;
                self.advance(id, transition, false);
            }
            if admission.is_some() {
                self.supersede_predecessor(id);
            }
        }
        has_changed
    }

    /// Returns the Workload whose status the decision changes.
    fn adopt(&mut self, decision: &Decision) -> Option<WorkloadId> {
        let basis = match *decision {
            Decision::Refuse { .. } => return None,
            Decision::Preempt { .. } => Waiting::default(),
            Decision::Shrink { victim, by, keeps } => {
                self.note_shrink(victim, keeps, Some(by));
                Waiting::default()
            }
            Decision::Reserve { workload: id, .. } => {
                match self.context().engine_input(id, self.workload(id)?) {
                    EngineInput::Waiting(waiting) => waiting,
                    _ => Waiting::default(),
                }
            }
        };
        let id = self.scheduler.adopt(decision, basis, self.stored.store);
        let count = self.reservations.entry(id).or_default();
        *count += usize::from(matches!(decision, Decision::Reserve { .. }));
        self.unsettled |= *count >= MAX_RESERVATIONS;
        if matches!(decision, Decision::Preempt { .. }) && self.scheduler.intents().reservation(id).is_some()
        {
            // A victim that has not started just does not get its quota.
            self.place(id);
            return None;
        }
        Some(id)
    }

    /// Takes the Workload through its lifecycle as far as it goes. Pods that start are taken to get ready.
    fn advance(&mut self, id: WorkloadId, mut transition: Option<Transition>, stopped: bool) {
        let Some(status) = self.workload(id).map(|it| Arc::clone(&it.status)) else { return };
        let job = JobFacts {
            stopped,
            runs: status.holds(ADMITTED) && !stopped,
            pods_ready: status.holds(PODS_READY) || matches!(transition, Some(Transition::Reserve(_))),
            on_hold: is_on_hold(&status),
        };
        for _ in 0..MAX_STEPS {
            let Some(workload) = self.workload(id) else { return };
            let status = self.context().situation(workload, Some(job), transition.take()).next().status;
            let active = workload.active && !status.holds(DEACTIVATION_TARGET);
            if (active, &status) == (workload.active, &*workload.status) {
                break;
            }
            let mut next = workload.clone();
            (next.active, next.status) = (active, Arc::new(status));
            self.changed.insert(id, next);
        }
        if status.holds(QUOTA_RESERVED) && !stopped {
            self.note_stop(id);
        }
        self.place(id);
    }

    fn note_stop(&mut self, id: WorkloadId) {
        let Some(workload) = self.workload(id) else { return };
        let (status, phase) = (&*workload.status, Phase::of(&workload.status));
        // A reservation that has not started is taken back without an eviction.
        let Some(cause) = status.affirmed(EVICTED).or(status.denied(QUOTA_RESERVED)) else { return };
        let preemption = status.affirmed(PREEMPTED).filter(|_| cause.reason == PREEMPTED);
        let stop = Stop {
            workload: workload.key.text().clone(),
            reason: cause.reason.clone(),
            message: cause.message.clone(),
            preemption: preemption.map(|it| it.reason.clone()),
            by: None,
        };
        if phase == Phase::Evicted {
            self.await_pods(id);
            self.drop_next_slice(id);
        }
        self.stops.entry(id).or_insert(stop);
    }

    fn close_run(&mut self, id: WorkloadId) {
        let Context { store, features, now, .. } = self.stored;
        let workload = self.changed.get(&id).or_else(|| store.workloads().get(id));
        if let Some(workload) = workload.filter(|_| self.scheduler.engine().has_time_rules()) {
            let budgets = self.budgets.get_or_insert_with(|| features.budgets.clone());
            budgets.close_run(store, &mut self.scheduler, workload, now, &mut Effects::default());
        }
    }

    /// A slice takes over the quota of the one that it replaces, whose pods run on.
    fn supersede_predecessor(&mut self, slice: WorkloadId) {
        let store = self.stored.store;
        let earlier =
            self.workload(slice).and_then(|it| store.workloads().id(&predecessor_of(store, it)?.key));
        if let Some((id, mut earlier)) = earlier.and_then(|id| Some((id, self.workload(id)?.clone()))) {
            earlier.superseded = true;
            self.changed.insert(id, earlier);
            self.place(id);
        }
    }

    fn place(&mut self, id: WorkloadId) {
        let store = self.stored.store;
        if let Some(workload) = self.changed.get(&id).or_else(|| store.workloads().get(id)) {
            let input = match self.dropped.contains(&id) {
                true => EngineInput::Outside,
                false => self.context().engine_input(id, workload),
            };
            self.scheduler.place(id, workload, input, store);
        }
    }

    fn outcome(mut self) -> Outcome {
        let (store, now, mut stops) = (self.stored.store, self.stored.now, std::mem::take(&mut self.stops));
        let protected_until =
            self.scheduler.engine().next_protection_end().and_then(|end| Timestamp::from_second(end.0).ok());
        let mut outcome = Outcome { unsettled: self.unsettled, protected_until, ..Outcome::default() };
        for (id, before) in
            store.workloads().all().filter(|(id, it)| !it.is_variant() && !self.dropped.contains(id))
        {
            let (after, name) = (self.changed.get(&id).unwrap_or(before), before.key.text().clone());
            let stop = stops.remove(&id).filter(|_| before.held().is_some());
            let is_new = before.held().is_none() || stop.is_some();
            outcome.moves.extend(self.moves.remove(&id).filter(|_| !is_new));
            if let Some(shrink) = self.shrinks.remove(&id).filter(|_| !is_new) {
                // Its controller chooses which pods end, and so on which nodes there will be room.
                outcome.uncertain.extend(has_several_hosts(store, before).then(|| name.clone()));
                outcome.shrink.push(shrink);
            }
            outcome.stop.extend(stop);
            match (Phase::of(&after.status), after.held()) {
                (Phase::Waiting, _) => {
                    let reason = reason_for_waiting(store, &self.scheduler, id, after, now);
                    outcome.waiting.push(Wait { workload: name, reason });
                }
                (Phase::Reserved | Phase::Admitted, Some(admission)) if is_new => {
                    let unready =
                        after.status.admission_checks.iter().filter(|it| it.state != CheckState::Ready);
                    let checks = unready.map(|it| it.name.clone()).collect();
                    outcome.start.push(Start { workload: name, admission: admission.clone(), checks });
                }
                _ => {}
            }
        }
        let preemptors =
            store.workloads().all().filter(|_| !outcome.stop.is_empty() || !outcome.moves.is_empty());
        let names: BTreeMap<_, _> = preemptors.map(|(_, it)| (it.uid.as_str(), it.key.text())).collect();
        for stop in outcome.stop.iter_mut().filter(|it| it.preemption.is_some()) {
            stop.by = preemptor_uid(&stop.message).and_then(|uid| names.get(uid).copied()).cloned();
        }
        for moved in &mut outcome.moves {
            moved.by = preemptor_uid(&moved.message).and_then(|uid| names.get(uid).copied()).cloned();
        }
        outcome.moves.sort_by(|a, b| a.workload.cmp(&b.workload));
        outcome.shrink.sort_by(|a, b| a.workload.cmp(&b.workload));
        outcome.start.sort_by(|a, b| a.workload.cmp(&b.workload));
        outcome.stop.sort_by(|a, b| a.workload.cmp(&b.workload));
        outcome.waiting.sort_by(|a, b| a.workload.cmp(&b.workload));
        outcome
    }
}
