//! Works through the work queue, and lets the engine decide.

use berth_api::SmolStr;
use berth_api::resource::Key;
use berth_engine::{Decision, WorkloadId};
use jiff::Timestamp;

use super::Control;
use crate::base::{Event, Lane, Plan, Source, SubQueue, Target};
use crate::features::history::Sighting;
use crate::features::{time, topology};
use crate::owners;
use crate::store::{Store, WorkloadEntry};

/// These bound one call of [`Control::advance`], so that replies and watches get their turn.
const CYCLES_AT_ONCE: usize = 64;
const RECONCILES_AT_ONCE: usize = 2048;
const LOW_PRIORITY_AT_ONCE: usize = 128;
/// No cycle starts past this much of [`berth_engine::Engine::effort`].
const EFFORT_AT_ONCE: u64 = 500_000;

impl Control {
    /// Fires the timers that are due, works through what has changed, and lets the engine decide.
    pub fn advance(&mut self, now: Timestamp) {
        if !self.store.is_current() {
            return;
        }
        self.work_queue.fire_timers(now);
        self.scheduler.pass_time(now);
        self.fade_use(now);
        let (mut budget, last_effort) =
            (RECONCILES_AT_ONCE, self.scheduler.engine().effort() + EFFORT_AT_ONCE);
        // The engine must not decide while a change is still on its way to it.
        for _ in 0..CYCLES_AT_ONCE {
            let is_spent = self.scheduler.engine().effort() > last_effort;
            if !self.reconcile_within(now, &mut budget) || !self.is_leading() || is_spent {
                return;
            }
            if self.edit_pause.holds(now) || self.features.orchestration.pauses_scheduler(now) {
                self.at_rest = false;
                return;
            }
            // Workloads that hold quota have the first pick of new room.
            if self.features.topology.retry_unplaced(&self.store, &self.scheduler, &mut self.effects) {
                self.apply_effects();
                continue;
            }
            self.at_rest = !self.scheduler.cycle(now);
            let succeeded = self.adopt_decisions(now);
            if self.at_rest {
                self.begin_moves();
                self.work_queue.promote_low_priority(LOW_PRIORITY_AT_ONCE);
                self.reconcile_within(now, &mut budget);
                return;
            }
            self.meters.note_cycle(succeeded);
        }
    }

    pub(crate) fn fade_use(&mut self, now: Timestamp) {
        self.scheduler.fade_use(&self.store, now);
    }

    fn begin_moves(&mut self) {
        for decided in self.scheduler.plan_moves() {
            self.scheduler
                .set_assignment_update(decided.workload, topology::begin_move(&self.store, &decided));
            self.store.enqueue_workloads([decided.workload], &mut self.effects);
        }
        self.apply_effects();
    }

    /// Returns true if the cycle has reserved quota or preempted.
    fn adopt_decisions(&mut self, now: Timestamp) -> bool {
        let mut succeeded = false;
        while let Some(decision) = self.scheduler.poll_decision() {
            succeeded |= !matches!(decision, Decision::Refuse { .. });
            if let Decision::Preempt { victim, by, .. } | Decision::Shrink { victim, by, .. } = decision
                && self.demands_dry_run(by, now)
            {
                self.store.enqueue_workloads([by, victim], &mut self.effects);
                continue;
            }
            let id = self.scheduler.adopt(&decision, self.context(now).basis_of(&decision), &self.store);
            match (decision, self.store.workloads().get(id)) {
                (Decision::Refuse { evaluated: false, .. }, Some(workload)) => {
                    self.effects.enqueue_low_priority(workload.target())
                }
                (Decision::Shrink { .. }, _) => self.store.enqueue_reconsidered(vec![id], &mut self.effects),
                _ => self.store.enqueue_workloads([id], &mut self.effects),
            }
            self.store.enqueue_parent(id, &mut self.effects);
        }
        self.store.enqueue_workloads(self.scheduler.take_out_of_budget(), &mut self.effects);
        self.apply_effects();
        succeeded
    }

    fn demands_dry_run(&mut self, preemptor: WorkloadId, now: Timestamp) -> bool {
        let Some(workload) = self.store.workloads().get(preemptor).filter(|it| it.held().is_none()) else {
            return false;
        };
        let queue = self.store.route(&workload.local_queue, None).cluster_name;
        self.scheduler.failed_writes_mut().demand_dry_run(preemptor, workload, queue, now)
    }

    pub(crate) fn reconcile_all(&mut self, now: Timestamp) {
        self.reconcile_within(now, &mut { usize::MAX });
    }

    /// Takes each reconcile from `budget`. Returns true once the work queue is empty.
    fn reconcile_within(&mut self, now: Timestamp, budget: &mut usize) -> bool {
        if self.features.topology.follow_devices(&self.store, &mut self.scheduler, &mut self.effects) {
            self.apply_effects();
        }
        while *budget > 0
            && let Some(target) = self.work_queue.next_dirty()
        {
            self.reconcile(&target, now);
            *budget -= 1;
        }
        !self.work_queue.has_dirty()
    }

    /// Brings the engine up to date on the object, and queues its next write.
    pub(super) fn reconcile(&mut self, target: &Target, now: Timestamp) -> Plan {
        self.unanswered.review(target, || Some(self.store.object_version(target)?.version));
        self.before_plan(target, now);
        let mut plan = if self.is_leading() { self.context(now).plan(target) } else { Plan::default() };
        if plan.write.is_none() {
            self.note_settled(target);
        }
        let sighting = Sighting { store: &self.store, scheduler: &self.scheduler, now };
        let is_held = self.features.history.holds_back(sighting, target, &mut plan);
        self.features.budgets.hold_write(
            &self.store,
            &mut self.scheduler,
            target,
            &mut plan,
            now,
            &mut self.effects,
        );
        plan.write.take_if(|_| is_held);
        self.apply_effects();
        self.note_blocking_event(target, plan.blocking_event.take(), now);
        self.work_queue.schedule(target, plan.write.as_ref().map(|write| write.lane), plan.wake_at, now);
        plan
    }

    /// Brings the state that the object's plan reads up to date.
    fn before_plan(&mut self, target: &Target, now: Timestamp) {
        self.evaluate_groups_at(target, now);
        match target.source {
            Source::Workload => self.before_workload_plan(target, now),
            Source::LocalQueue if self.is_leading() => {
                self.scheduler.sample_usage(&target.key, &self.store, now)
            }
            Source::Job(_) => {
                let job = self.store.jobs().get(target);
                if job.is_some_and(|job| job.draft.is_some() && !owners::needs_draft(&self.store, job)) {
                    self.store.drop_draft(target);
                }
            }
            _ => {}
        }
        self.features.orchestration.before_plan(&self.store, &self.scheduler, target, now, &mut self.effects);
        self.features.workers.before_plan(&self.store, target, now, &mut self.effects);
    }

    fn before_workload_plan(&mut self, target: &Target, now: Timestamp) {
        let key = &target.key;
        let terms = |store: &Store, id, workload: &WorkloadEntry| {
            owners::pod_terms(store, &self.scheduler, id, workload, now)
        };
        let exceeded_before = queue_exceeded_by(&self.store, key);
        self.store.review_pods(key, terms, now, &mut self.effects);
        if let Some((id, workload)) =
            self.store.workloads().find(key).filter(|(_, it)| it.held().is_some() && it.run_start().is_some())
        {
            self.store.note_running(id, owners::still_runs(&self.store, id, workload, now), now.as_second());
        }
        // What pods take beyond the admission counts in the queue's share.
        if let Some(queue) = exceeded_before.or_else(|| queue_exceeded_by(&self.store, key)) {
            self.effects.enqueue_queue_status(&queue);
        }
        self.tell_engine(target, now);
        if self.features.topology.before_plan(&self.store, &mut self.scheduler, key, now, &mut self.effects) {
            self.tell_engine(target, now);
            self.store.enqueue_successors(key, &mut self.effects);
        }
        let Self { store, scheduler, features, effects, .. } = self;
        features.topology.review_coverage(store, scheduler, key, effects);
        if let Some((_, workload)) = store.workloads().find(key) {
            let pods = features.topology.running_pods(workload);
            time::enqueue_pods_due_notice(store, scheduler, workload, pods, now, effects);
        }
    }

    /// Works out anew what the pods around this object must do.
    pub(crate) fn evaluate_groups_at(&mut self, target: &Target, now: Timestamp) {
        for id in self.store.groups_at(target) {
            let Some(group) = self.store.pods().pod_group(&id) else { continue };
            let evaluation = owners::evaluate_group(&self.store, &self.scheduler, &id, group, now);
            self.store.set_group_status(&id, evaluation, target, &mut self.effects);
        }
    }

    /// Tells the engine how the Workload is stored, and enqueues those whose decisions fall with that.
    fn tell_engine(&mut self, target: &Target, now: Timestamp) {
        let Some((id, workload)) = self.store.workloads().find(&target.key) else { return };
        let (input, intents) = (self.context(now).engine_input(id, workload), self.scheduler.intents());
        let reserved_in =
            intents.reservation(id).map(|reservation| reservation.admission.cluster_queue.clone());
        let was_victim = intents.preemption(id).is_some();
        let mut affected = self.scheduler.place(id, workload, input, &self.store);
        affected.extend(self.store.workloads().variants_of(workload).map(|(id, _)| id));
        if was_victim && self.scheduler.intents().preemption(id).is_none() {
            workload.job.iter().for_each(|job| self.effects.enqueue(job.clone()));
            self.store.enqueue_parent(id, &mut self.effects);
            // The gates of its pods were kept shut while it was a victim.
            self.evaluate_groups_at(target, now);
        }
        if let Some(queue) = reserved_in.filter(|_| self.scheduler.intents().reservation(id).is_none()) {
            self.effects.enqueue_queue_status(&queue);
            self.store.enqueue_parent(id, &mut self.effects);
            if let Some(earlier) =
                self.store.workloads().get(id).and_then(|it| it.details().replaces.as_ref())
            {
                self.effects.enqueue(Source::Workload.at(earlier));
            }
        }
        self.store.enqueue_reconsidered(affected, &mut self.effects);
        self.at_rest = false;
    }

    /// The object needs no write, so whatever was waiting to be written is known to be stored.
    fn note_settled(&mut self, target: &Target) {
        self.stale.remove(target);
        if let Some(id) = self.store.workloads().id(&target.key).filter(|_| target.source == Source::Workload)
        {
            self.scheduler.forget_verdict(id);
            self.store.end_repricing(id);
        }
    }

    fn note_blocking_event(&mut self, target: &Target, event: Option<Event>, now: Timestamp) {
        match event {
            None => drop(self.blocking_events.remove(target)),
            Some(event) if self.blocking_events.get(target) == Some(&event) => {}
            Some(event) => {
                self.record(target.clone(), event.clone(), now);
                self.blocking_events.insert(target.clone(), event);
            }
        }
    }

    pub fn has_work(&self, lane: Lane) -> bool {
        let is_queued = |sub_queue| self.work_queue.first_in(sub_queue).is_some();
        let work = is_queued(SubQueue::Of(lane))
            || (lane == Lane::Inform && (is_queued(SubQueue::QueueStatus) || !self.outbox.is_empty()));
        // A write must be built from all that is known.
        work && !self.work_queue.has_dirty()
    }

    /// Returns when to call [`Self::advance`] if nothing else happens. It may have passed already.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        debug_assert!(self.effects.is_empty(), "a method returned without applying its effects");
        let has_more = (!self.at_rest || self.work_queue.has_low_priority()) && self.is_leading();
        let end_of_pause = self
            .edit_pause
            .end()
            .or(self.features.orchestration.end_of_pause())
            .filter(|_| self.is_leading());
        match self.store.is_current() {
            true if end_of_pause.is_some() && !self.work_queue.has_dirty() => {
                self.work_queue.next_deadline().into_iter().chain(end_of_pause).min()
            }
            true if has_more || self.work_queue.has_dirty() => Some(Timestamp::UNIX_EPOCH),
            true => {
                let of_engine = self
                    .scheduler
                    .engine()
                    .next_deadline()
                    .map(|it| it.0)
                    .into_iter()
                    .chain(self.scheduler.recent_use().next_deadline())
                    .filter_map(|it| Timestamp::from_second(it).ok());
                self.work_queue.next_deadline().into_iter().chain(of_engine).min()
            }
            false => None,
        }
    }
}

/// Returns the Workload's ClusterQueue if its pods take more than it was admitted for.
fn queue_exceeded_by(store: &Store, workload: &Key) -> Option<SmolStr> {
    let (_, workload) = store.workloads().find(workload)?;
    let admission = workload.held().filter(|_| !store.live_pods().of(workload).excess().is_empty())?;
    Some(admission.cluster_queue.clone())
}
