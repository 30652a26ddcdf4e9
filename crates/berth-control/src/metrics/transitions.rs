//! Counts what happens to Workloads, from the difference between two stored versions.
//!
//! So an event counts once, and only when it is stored, however many tries its write took.

use berth_api::config::SourceKind;
use berth_api::gates::Gate;
use berth_api::meta::Condition;
use berth_api::resource::Key;
use berth_api::v1beta2::{WorkloadSchedulingStatsEviction, WorkloadStatus};
use berth_api::{KueueVersion, SmolStr};
use berth_engine::Seconds;
use jiff::Timestamp;

use super::catalog::Metric;
use super::meters::{Meters, Subject, read_custom_values};
use super::timings::seconds_between;
use crate::base::Source;
use crate::base::conditions::{
    ADMITTED, Conditions, EVICTED, FINISHED, MOVING, PODS_READY, PREEMPTED, QUOTA_RESERVED, REQUEUED,
};
use crate::features::multikueue::Workers;
use crate::owners::REPLACED;
use crate::scheduler::{Scheduler, policy_for};
use crate::store::{GateRemoval, Mode, Store, WorkloadEntry, to_quantity};

/// Two versions of one Workload.
struct StatusChange<'a> {
    before: &'a WorkloadStatus,
    after: &'a WorkloadStatus,
    now: Timestamp,
    queued_at: Timestamp,
    class: &'a str,
    cluster_queue: SmolStr,
    /// These are its ClusterQueue and its LocalQueue.
    queues: [Subject; 2],
}

impl<'a> StatusChange<'a> {
    fn gained(&self, kind: &str) -> Option<&'a Condition> {
        self.after.affirmed(kind).filter(|_| !self.before.holds(kind))
    }

    fn since(&self, condition: &Condition) -> f64 {
        seconds_between(condition.last_transition_time.0, self.now)
    }

    fn since_queued(&self) -> f64 {
        seconds_between(self.queued_at, self.now)
    }
}

impl Meters {
    /// The Workload at `key` has just been stored. `before` is the version that it replaced.
    pub(crate) fn count_transition(
        &mut self,
        store: &Store,
        scheduler: &Scheduler,
        key: &Key,
        before: Option<&WorkloadEntry>,
        now: Timestamp,
    ) {
        let Some((_, workload)) = store.workloads().find(key) else { return };
        let Some(before) = before else { return self.count_creation(store, scheduler, key) };
        if std::sync::Arc::ptr_eq(&before.status, &workload.status) {
            return;
        }
        let (after, class) =
            (workload.status.clone(), workload.priority_class.as_ref().map(|it| it.name.clone()));
        let (is_parent, is_variant) = (workload.is_parent(), workload.is_variant());
        let admission = after.admission.as_ref().or(before.status.admission.as_ref());
        let cluster_queue = admission.map(|admission| admission.cluster_queue.clone()).unwrap_or_default();
        let change = StatusChange {
            before: &before.status,
            after: &after,
            now,
            queued_at: after.condition(REQUEUED).map_or(workload.created, |it| it.last_transition_time).0,
            class: class.as_deref().unwrap_or_default(),
            queues: [
                Subject::ClusterQueue(cluster_queue.clone()),
                Subject::LocalQueue(workload.local_queue.clone()),
            ],
            cluster_queue,
        };
        if let (Some(worker), None) = (&after.cluster_name, &before.status.cluster_name) {
            self.count(
                store,
                scheduler,
                &Subject::Dispatcher(change.cluster_queue.clone()),
                Metric::RemoteAdmissions,
                &[worker],
                1.0,
            );
        }
        // A variant is counted up to its admission, and its parent from then on.

        if change.gained(FINISHED).is_some() && !is_variant {
            self.count_in_both(store, scheduler, &change, Metric::Finishes, 1.0);
        }
        // Dashboards sum over replicas, so the rest is counted by the one that did it.
        if store.mode() == Mode::Leading && admission.is_some() && !(is_variant && before.superseded) {
            if !is_parent {
                self.count_start(store, scheduler, &change);
            }
            self.count_readiness(store, scheduler, &change);
            self.count_eviction(store, scheduler, &change);
            if !is_variant {
                self.count_lost_work(store, scheduler, &change, before);
            }
            if store.settings().version() >= KueueVersion::V0_20 && !is_variant {
                self.count_durations(store, scheduler, &change);
            }
            if change.gained(FINISHED).is_some_and(|finished| finished.reason == REPLACED) {
                self.count(store, scheduler, &change.queues[0], Metric::ReplacedSlices, &[], 1.0);
            }
        }
    }

    fn count_in_both(
        &mut self,
        store: &Store,
        scheduler: &Scheduler,
        change: &StatusChange,
        metric: Metric,
        value: f64,
    ) {
        change
            .queues
            .iter()
            .for_each(|queue| self.count(store, scheduler, queue, metric, &[change.class], value));
    }

    fn count_creation(&mut self, store: &Store, scheduler: &Scheduler, key: &Key) {
        let Some((_, workload)) = store.workloads().find(key) else { return };
        let details = workload.details();
        let of_job =
            workload.job.as_ref().and_then(|job| Some((job.source, store.jobs().get(job)?.draft.as_ref()?)));
        let of_serving_workload = || {
            details
                .serving
                .as_ref()
                .and_then(|(it, _)| Some((it.source, &store.serving_workloads().get(it)?.draft)))
        };
        let of_pod = || Some((Source::Pod, store.pods().get(details.pod_owner.as_ref()?)?.1.draft.as_ref()?));
        let Some((source, draft)) = of_job.or_else(of_serving_workload).or_else(of_pod) else { return };
        let draft = draft.as_ref().ok();
        if let Some(submitted) = draft.and_then(|draft| draft.job_created)
            && store.settings().gates.enabled(Gate::MetricForWorkloadCreationLatency)
        {
            let queue = store.local_queues().get(&workload.local_queue).map(|queue| &queue.metadata);
            let subject = Subject::LocalQueues(read_custom_values(store, SourceKind::LocalQueue, queue));
            let (kind, latency) = (source.resource().kind, seconds_between(submitted.0, workload.created.0));
            self.count(store, scheduler, &subject, Metric::CreationLatency, &[&kind], latency);
        }
    }

    pub(crate) fn count_gate_removal(
        &mut self,
        store: &Store,
        scheduler: &Scheduler,
        GateRemoval { workload: id, gate, in_group }: GateRemoval,
        now: Timestamp,
    ) {
        let workload = store.workloads().get(id).filter(|_| store.mode() == Mode::Leading);
        if let Some((admission, admitted)) =
            workload.and_then(|it| it.held().zip(it.status.affirmed(ADMITTED)))
        {
            let labels = [gate, if in_group { "true" } else { "false" }];
            let (queue, waited) =
                (admission.cluster_queue.clone(), seconds_between(admitted.last_transition_time.0, now));
            self.count(store, scheduler, &Subject::ClusterQueue(queue), Metric::GateRemoval, &labels, waited);
        }
    }

    fn count_start(&mut self, store: &Store, scheduler: &Scheduler, change: &StatusChange) {
        let (class, [cluster_queue, local_queue]) = ([change.class], &change.queues);
        if change.gained(QUOTA_RESERVED).is_some() {
            self.count_in_both(store, scheduler, change, Metric::Reservations, 1.0);
            self.count_in_both(store, scheduler, change, Metric::ReservationWait, change.since_queued());
        }
        if change.gained(ADMITTED).is_some() {
            self.count_in_both(store, scheduler, change, Metric::Admissions, 1.0);
            self.count(store, scheduler, cluster_queue, Metric::AdmissionWait, &class, change.since_queued());
            self.count(
                store,
                scheduler,
                local_queue,
                Metric::LocalAdmissionWait,
                &class,
                change.since_queued(),
            );
            if !change.after.admission_checks.is_empty() {
                let waited = change.before.affirmed(QUOTA_RESERVED).map_or(0.0, |it| change.since(it));
                self.count_in_both(store, scheduler, change, Metric::ChecksWait, waited);
            }
            for cohort in scheduler.engine().cohort_path(&change.cluster_queue) {
                self.count(store, scheduler, &Subject::Cohort(cohort), Metric::CohortAdmissions, &class, 1.0);
            }
        }
    }

    fn count_readiness(&mut self, store: &Store, scheduler: &Scheduler, change: &StatusChange) {
        if change.gained(PODS_READY).is_some_and(|ready| ready.reason == "Started")
            && let Some(admitted) = change.after.affirmed(ADMITTED)
        {
            self.count_in_both(store, scheduler, change, Metric::ReadyWait, change.since_queued());
            self.count_in_both(store, scheduler, change, Metric::AdmittedUntilReady, change.since(admitted));
        }
    }

    fn count_durations(&mut self, store: &Store, scheduler: &Scheduler, change: &StatusChange) {
        if change.gained(PODS_READY).is_some_and(|ready| ready.reason == "Recovered")
            && let Some(lost) = change.before.denied(PODS_READY)
        {
            self.count_in_both(store, scheduler, change, Metric::RecoveryWait, change.since(lost));
        }
        if let Some((finished, admitted)) = change.gained(FINISHED).zip(change.after.affirmed(ADMITTED))
            && finished.reason != REPLACED
        {
            let earlier = f64::from(change.after.accumulated_past_execution_time_seconds.unwrap_or(0));
            let last = seconds_between(admitted.last_transition_time.0, finished.last_transition_time.0);
            self.count_in_both(store, scheduler, change, Metric::ExecutionTime, earlier + last);
        }
    }

    /// A Workload leaves its worker once for each eviction there, so that is when one is counted.
    pub(crate) fn count_remote_eviction(
        &mut self,
        (store, scheduler, workers): (&Store, &Scheduler, &Workers),
        before: &WorkloadEntry,
        now: Timestamp,
    ) {
        let Some((worker, admission)) = before.status.cluster_name.as_ref().zip(before.held()) else {
            return;
        };
        let has_left =
            store.workloads().find(&before.key).is_some_and(|(_, it)| it.status.cluster_name.is_none());
        if has_left
            && store.settings().version() >= KueueVersion::V0_20
            && let Some(reason) = workers.eviction_on(store, worker, before, now)
        {
            let subject = Subject::Dispatcher(admission.cluster_queue.clone());
            self.count(store, scheduler, &subject, Metric::RemoteEvictions, &[worker, &reason], 1.0);
        }
    }

    /// A move loses its work when it is decided, and an eviction in mid-move loses no more.
    fn count_lost_work(
        &mut self,
        store: &Store,
        scheduler: &Scheduler,
        change: &StatusChange,
        before: &WorkloadEntry,
    ) {
        let is_stopped =
            change.gained(EVICTED).or(change.gained(MOVING)).is_some() && !change.before.holds(MOVING);
        let Some(work) = is_stopped.then(|| before.work()).flatten() else { return };
        let policy = policy_for(store, scheduler, before);
        let has_notice = change.after.holds(MOVING) || change.after.holds(PREEMPTED);
        let stop = Seconds(change.now.as_second()).plus(if has_notice { policy.notice } else { 0 });
        let hours = work.lost(work.cost.or(policy.stop_cost), stop) as f64 / 3600.0;
        let cause = if change.after.holds(MOVING) {
            "Moved"
        } else {
            change.after.affirmed(EVICTED).map_or("", |it| &it.reason)
        };
        for usage in before.billed_usage() {
            let lost = to_quantity(&usage.resource, usage.amount).to_f64() * hours;
            self.count(
                store,
                scheduler,
                &change.queues[0],
                Metric::LostHours,
                &[cause, &usage.resource],
                lost,
            );
        }
    }

    fn count_eviction(&mut self, store: &Store, scheduler: &Scheduler, change: &StatusChange) {
        let cluster_queue = &change.queues[0];
        for eviction in evictions(change.after).filter(|it| evictions(change.before).all(|old| old != *it)) {
            let labels = [&eviction.reason, &eviction.underlying_cause, change.class];
            change
                .queues
                .iter()
                .for_each(|queue| self.count(store, scheduler, queue, Metric::Evictions, &labels, 1.0));
            if eviction.count == 1 {
                self.count(store, scheduler, cluster_queue, Metric::FirstEvictions, &labels, 1.0);
            }
            if let Some(ready) = change.before.affirmed(PODS_READY) {
                self.count(
                    store,
                    scheduler,
                    cluster_queue,
                    Metric::ReadyUntilEvicted,
                    &labels[..2],
                    change.since(ready),
                );
            }
        }
        if let Some(preempted) = change.gained(PREEMPTED)
            && let Some(queue) = preempting_queue(&preempted.message)
        {
            self.count(
                store,
                scheduler,
                &Subject::Preemptor(queue.into()),
                Metric::Preemptions,
                &[&preempted.reason],
                1.0,
            );
        }
        if let Some(evicted) = change.after.affirmed(EVICTED)
            && change.before.holds(QUOTA_RESERVED)
            && !change.after.holds(QUOTA_RESERVED)
        {
            self.count(
                store,
                scheduler,
                cluster_queue,
                Metric::EvictionLatency,
                &[&evicted.reason],
                change.since(evicted),
            );
        }
    }
}

fn evictions(status: &WorkloadStatus) -> impl Iterator<Item = &WorkloadSchedulingStatsEviction> {
    status.scheduling_stats.iter().flat_map(|stats| &stats.evictions)
}

/// The message is the only record that outlasts the decision: the preemptor may be gone by now.
fn preempting_queue(message: &str) -> Option<&str> {
    let (path, _) = message.split_once("preemptor path: ")?.1.split_once(';')?;
    path.rsplit('/').next()
}
