//! For each object on a worker, the next write that it needs.

use std::time::Duration;

use berth_api::gates::Gate;
use berth_api::keys::MULTIKUEUE_PREEMPTION_GATE as GATE;
use berth_api::resource::Key;
use berth_api::v1beta2::{CheckState, PreemptionGatePosition, PreemptionGateState, PriorityClassKind};
use berth_api::{SmolStr, Time};
use berth_jobs::copies;
use berth_jobs::pods::ServingKind;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::dispatch::{assigned_worker, bound_to, nominated, placed_on};
use super::worker::{JobCopy, Worker, WorkloadCopy};
use super::{RESERVATION_ANNOTATION, Workers};
use crate::base::conditions::{ADMITTED, BLOCKED_ON_PREEMPTION_GATES, Conditions, QUOTA_RESERVED};
use crate::base::{Action, Lane, Plan, Source, Target, Write, add, later, not_before, removal};
use crate::owners;
use crate::store::{Phase, Store, WorkloadEntry, keeps_quota, may_start};

/// How long one worker may preempt for a Workload before the next may too.
const PREEMPTION_TURN: Duration = Duration::from_mins(5);

#[derive(Clone, Copy)]
pub(super) struct WorkerView<'a> {
    pub(super) workers: &'a Workers,
    pub(super) store: &'a Store,
    pub(super) now: Timestamp,
    pub(super) name: &'a SmolStr,
    pub(super) worker: &'a Worker,
}

/// Tells one reservation of a Workload from any other, and names the worker that a copy was made for.
fn reservation(workload: &WorkloadEntry, worker: &str) -> SmolStr {
    let evictions = workload.status.scheduling_stats.iter().flat_map(|stats| &stats.evictions);
    let evictions: i64 = evictions.map(|it| i64::from(it.count)).sum();
    let since =
        workload.status.condition(QUOTA_RESERVED).map_or(0, |it| it.last_transition_time.0.as_second());
    format!("v1/{}/{since}/{evictions}/{worker}", workload.uid).into()
}

impl<'a> WorkerView<'a> {
    /// Returns whether the Workload is placed here, or may yet be.
    pub(super) fn is_wanted_for(self, workload: &WorkloadEntry) -> bool {
        let (status, check) = (&workload.status, self.store.dispatch_check(workload));
        let others_pass =
            || status.admission_checks.iter().all(|it| it.state == CheckState::Ready || Some(it) == check);
        keeps_quota(workload)
            && check.is_some()
            && match placed_on(self.store, workload) {
                Some(assigned) => assigned == self.name,
                None => {
                    nominated(self.store, workload).contains(self.name)
                        && others_pass()
                        && self.refusal(workload).is_none()
                }
            }
    }

    pub(super) fn refusal(self, workload: &WorkloadEntry) -> Option<&'a (String, jiff::Timestamp)> {
        self.worker.refusals.get(&workload.key).filter(|(_, until)| *until > self.now)
    }

    /// Returns the copy that was made for the Workload's present reservation.
    pub(super) fn copy_of(self, workload: &WorkloadEntry) -> Option<&'a WorkloadCopy> {
        let copy = self.worker.workloads.get(&workload.key)?;
        copy.reservation.as_ref().is_none_or(|own| *own == reservation(workload, self.name)).then_some(copy)
    }

    /// Two MultiKueueClusters may lead to one cluster, and then each sees the other's copies.
    pub(super) fn sees_foreign_copy(self, workload: &WorkloadEntry) -> bool {
        let marker = self.worker.workloads.get(&workload.key).and_then(|copy| copy.reservation.as_ref());
        self.workers.workers_of(self.store, workload).is_some_and(|names| !names.contains(self.name))
            && marker.is_none_or(|it| it.rsplit('/').next() != Some(self.name))
            && workload.status.cluster_name.as_ref() != Some(self.name)
            && !workload.status.nominated_cluster_names.contains(self.name)
    }

    fn is_assigned_to(self, workload: &WorkloadEntry) -> bool {
        assigned_worker(self.store, workload) == Some(self.name)
    }

    fn original(self, key: &Key) -> Option<&'a WorkloadEntry> {
        Some(self.store.workloads().find(key)?.1)
    }

    fn keeps_job(self, target: &Target, copy: &JobCopy) -> bool {
        // The store may not have the job yet.
        let named = copy
            .workload
            .as_ref()
            .and_then(|key| self.original(key))
            .filter(|it| it.job.as_ref() == Some(target));
        self.workers
            .workloads_for(self.store, target)
            .into_iter()
            .chain(named)
            .any(|it| self.is_assigned_to(it) || self.sees_foreign_copy(it))
    }

    fn is_about_to_go(self, job: &Target) -> bool {
        self.worker.jobs.get(job).is_some_and(|copy| !copy.deleting && !self.keeps_job(job, copy))
    }

    /// Returns the copies of the Workload's jobs that are to go.
    pub(super) fn stale_jobs(self, workload: &WorkloadEntry) -> impl Iterator<Item = &'a JobCopy> + use<'a> {
        let subjects =
            if self.worker.jobs.is_empty() { Vec::new() } else { self.store.objects_to_copy(workload) };
        subjects
            .into_iter()
            .filter_map(move |it| self.worker.jobs.get(&it).filter(|copy| !self.keeps_job(&it, copy)))
    }

    pub(super) fn plan(self, target: &Target) -> Plan {
        match target.source {
            Source::Workload => self.plan_workload(target),
            _ => self.plan_job(target).into(),
        }
    }

    fn discard(self, target: &Target, action: Action) -> Option<Write> {
        let collects = !self.store.settings().multi_kueue.gc_interval.is_zero();
        (collects || self.worker.claimed.contains(target))
            .then(|| Write::new(Lane::Decide, target.clone(), action))
    }

    /// Returns whether a job runs on the copy that is to run again. It is stopped before it is deleted, so that the
    /// two runs do not overlap and its pods keep their quota to the end.
    fn needs_stopping(self, key: &Key) -> bool {
        let runs = self.worker.workloads.get(key).is_some_and(|it| it.runs());
        runs && self.original(key).is_some_and(|original| !original.is_finished())
    }

    fn plan_workload(self, target: &Target) -> Plan {
        let original = self.original(&target.key);
        if original.is_some_and(|it| self.sees_foreign_copy(it)) {
            return Plan::default();
        }
        let wanted = original.filter(|it| self.is_wanted_for(it));
        let Some(WorkloadCopy { entry: copy, .. }) = self.worker.workloads.get(&target.key) else {
            return wanted.and_then(|original| self.create_workload(target, original)).into();
        };
        let is_usable = |it: &&WorkloadEntry| {
            // With no job to stop, nothing on the worker completes its eviction.
            let is_spent = !copy.active || copy.is_finished() || Phase::of(&copy.status) == Phase::Evicted;
            self.copy_of(it).is_some() && (placed_on(self.store, it).is_some() || !is_spent)
        };
        if let Some(original) = wanted.filter(is_usable) {
            return self.align(target, original, copy);
        }
        let hands_over = |earlier: &WorkloadEntry| {
            let later =
                earlier.controller_uid.iter().flat_map(|uid| self.store.workloads().controlled_by(uid));
            !keeps_quota(earlier)
                && later.into_iter().any(|(_, it)| it.details().replaces.is_some() && self.is_assigned_to(it))
        };
        match copy.finalizer {
            // The worker finishes a slice when it admits the next.
            _ if !copy.is_finished() && copy.status.holds(ADMITTED) && original.is_some_and(hands_over) => {
                None
            }
            _ if self.needs_stopping(&target.key) => {
                self.discard(target, Action::Patch(vec![add("/spec/active", false)])).filter(|_| copy.active)
            }
            // Its job goes first, so that it never runs without quota.
            _ if self.worker.jobs_naming(&target.key).any(|job| self.is_about_to_go(job)) => None,
            Some(place) => self.discard(target, Action::Patch(removal(place))),
            None => self.discard(target, Action::Delete).filter(|_| !copy.deleting),
        }
        .into()
    }

    fn create_workload(self, target: &Target, original: &WorkloadEntry) -> Option<Write> {
        // A job that is left from an earlier reservation would start on it.
        if placed_on(self.store, original).is_some() || self.stale_jobs(original).next().is_some() {
            return None;
        }
        let mut copy = self.plain_copy(target)?;
        copy["metadata"]["annotations"][RESERVATION_ANNOTATION] = json!(reservation(original, self.name));
        if self.store.settings().gates.enabled(Gate::MultiKueueOrchestratedPreemption) {
            let has_other_workers = bound_to(self.store, original).is_none();
            copy["spec"]["preemptionGates"] =
                has_other_workers.then(|| json!({"name": GATE})).into_iter().collect();
        }
        Some(Write::new(Lane::Create, target.clone(), Action::CreateObject(copy)))
    }

    fn plain_copy(self, target: &Target) -> Option<Value> {
        let original = self.workers.originals.get(target)?;
        Some(copies::plain_copy(original.value(), &self.store.settings().multi_kueue.origin))
    }

    /// While a Workload holds quota its counts can only fall, and little else can change.
    fn align(self, target: &Target, original: &WorkloadEntry, copy: &WorkloadEntry) -> Plan {
        let mut operations = Vec::new();
        let class =
            original.priority_class.as_ref().filter(|it| it.kind == PriorityClassKind::WorkloadPriorityClass);
        if class.is_some() && (original.priority, class) != (copy.priority, copy.priority_class.as_ref()) {
            operations
                .extend([add("/spec/priority", original.priority), add("/spec/priorityClassRef", class)]);
        }
        for (index, (own, copied)) in original.shapes.iter().zip(copy.shapes.iter()).enumerate() {
            operations.extend(
                (own.count < copied.count).then(|| add(&format!("/spec/podSets/{index}/count"), own.count)),
            );
        }
        match operations.is_empty() || copy.is_finished() {
            true => self.open_gate(target, original, copy),
            false => Write::new(Lane::Create, target.clone(), Action::Patch(operations)).into(),
        }
    }

    /// Of the workers that would have to preempt, the one that said so first may. The next may after a while.
    fn open_gate(self, target: &Target, original: &WorkloadEntry, copy: &WorkloadEntry) -> Plan {
        let blocked_since = |it: &WorkloadEntry| {
            let is_closed =
                it.details().preemption_gates.iter().any(|gate| gate == GATE) && it.opened_at(GATE).is_none();
            Some(it.status.affirmed(BLOCKED_ON_PREEMPTION_GATES).filter(|_| is_closed)?.last_transition_time)
        };
        if blocked_since(copy).is_none() {
            return Plan::default();
        }
        let copies = || {
            self.workers
                .worker_views(self.store, self.now)
                .filter_map(|worker_view| Some((worker_view, &worker_view.copy_of(original)?.entry)))
        };
        let blocked = copies().filter(|(worker_view, _)| worker_view.worker.connected);
        let first =
            blocked.filter_map(|(worker_view, it)| Some((blocked_since(it)?, worker_view.name))).min();
        let is_opening = copies().any(|(worker_view, _)| {
            worker_view.name != self.name && worker_view.worker.work_queue.is_in_flight(target)
        });
        if is_opening || first.is_none_or(|(_, name)| name != self.name) {
            return Plan::default();
        }
        let latest = copies().filter_map(|(_, it)| it.opened_at(GATE)).max();
        not_before(latest.map_or(self.now, |it| later(it.0, PREEMPTION_TURN)), self.now, || {
            let mut gates: Vec<_> =
                copy.status.preemption_gates.iter().filter(|it| it.name != GATE).cloned().collect();
            let (position, last_transition_time) = (PreemptionGatePosition::Open, Time::truncated(self.now));
            gates.push(PreemptionGateState { name: GATE.into(), position, last_transition_time });
            Write::new(
                Lane::Decide,
                target.clone(),
                Action::PatchStatus(vec![add("/status/preemptionGates", gates)]),
            )
        })
    }

    fn plan_job(self, target: &Target) -> Option<Write> {
        let workloads_for = self.workers.workloads_for(self.store, target);
        let is_admitted = |it: &WorkloadEntry| {
            let copy =
                self.copy_of(it).filter(|_| self.is_assigned_to(it) && placed_on(self.store, it).is_some());
            copy.is_some_and(|copy| may_start(&copy.entry))
        };
        let admitted = workloads_for.iter().copied().find(|it| is_admitted(it));
        match self.worker.jobs.get(target) {
            None => self.create_job(target, admitted.filter(|it| self.refusal(it).is_none())?),
            Some(copy) if copy.deleting => None,
            Some(copy) if self.keeps_job(target, copy) => {
                let all_admitted = workloads_for.iter().all(|it| it.is_finished() || is_admitted(it));
                self.align_job(target, copy, admitted?, all_admitted)
            }
            Some(copy) => {
                let mut workloads = workloads_for.iter().map(|it| &it.key).chain(&copy.workload);
                self.discard(target, Action::Delete)
                    .filter(|_| !workloads.any(|key| self.needs_stopping(key)))
            }
        }
    }

    fn create_job(self, target: &Target, workload: &WorkloadEntry) -> Option<Write> {
        let settings = self.store.settings();
        let mut copy = self.plain_copy(target)?;
        match target.source {
            Source::Job(_) => {
                let templates: Vec<_> = workload.pod_sets.iter().map(|it| it.info.clone()).collect();
                self.store.jobs().get(target)?.job.undo_start(&mut copy, &templates);
            }
            Source::Serving(_) => {
                copies::name_original(&mut copy, &self.store.serving_workloads().get(target)?.uid)
            }
            Source::Pod => {
                self.store
                    .pods()
                    .get(&target.key)
                    .filter(|(_, it)| !it.pod.has_ended() && !it.pod.is_deleting())?;
            }
            _ => {}
        }
        if target.source != Source::Serving(ServingKind::LeaderWorkerSet) {
            copies::name_workload(&mut copy, workload.key.name(), &settings.gates);
        }
        Some(Write::new(Lane::Decide, target.clone(), Action::CreateObject(copy)))
    }

    fn align_job(
        self,
        target: &Target,
        copy: &JobCopy,
        workload: &WorkloadEntry,
        all_admitted: bool,
    ) -> Option<Write> {
        let settings = self.store.settings();
        let is_covered = match (self.store.jobs().get(target), self.store.serving_workloads().get(target)) {
            (Some(job), _) => job.is_elastic() && owners::outgrown_slice(self.store, job).is_none(),
            (_, Some(entry)) => {
                let fits =
                    entry.serving.counts.iter().zip(workload.shapes.iter()).all(|(own, it)| *own <= it.count);
                fits && self.store.workloads().serving_group(&entry.uid, entry.serving.groups - 1).is_some()
            }
            _ => false,
        };
        let (before, resizes) = (copy.value(), is_covered && all_admitted);
        let (original, mut after) = (self.workers.originals.get(target)?.value(), before.clone());
        copies::follow_edits(&target.source.resource(), &original, &mut after, resizes, &settings.gates);
        if resizes && workload.details().chain.is_some() {
            copies::name_workload(&mut after, workload.key.name(), &settings.gates);
        }
        let operations = copies::difference(&before, &after);
        (!operations.is_empty()).then(|| Write::new(Lane::Create, target.clone(), Action::Patch(operations)))
    }
}
