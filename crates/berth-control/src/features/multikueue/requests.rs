//! Requests on their way to a worker, and what their replies mean.

use std::time::Duration;

use berth_api::SmolStr;
use jiff::Timestamp;

use super::Workers;
use crate::base::conditions::{ADMITTED, Conditions};
use crate::base::{
    Action, Effects, Failure, Failures, Head, Lane, ObjectVersion, RawObject, Request, Source, SubQueue,
    Target, Write, lasting_cause, later,
};
use crate::store::Store;

const LANES: [Lane; 2] = [Lane::Decide, Lane::Create];
/// How long a worker that cannot take a job is not asked again.
const EXCLUSION: Duration = Duration::from_mins(10);
const ENOUGH_TO_BELIEVE: u32 = 6;

/// Hand it back to [`Control::complete_remote`], whatever became of the request.
pub struct SentRemoteRequest {
    worker: SmolStr,
    write: Write,
    object_version: ObjectVersion,
}

impl Workers {
    /// Returns when a worker that can be reached next has work, if nothing else happens.
    pub(crate) fn next_remote_deadline(&self, worker: &str) -> Option<Timestamp> {
        self.workers.get(worker).filter(|worker| worker.connected)?.work_queue.next_deadline()
    }

    pub(crate) fn next_remote_request(
        &mut self,
        store: &Store,
        now: Timestamp,
        name: &SmolStr,
    ) -> Option<(SentRemoteRequest, Request)> {
        loop {
            let work_queue = &mut self.workers.get_mut(name).filter(|worker| worker.connected)?.work_queue;
            work_queue.fire_timers(now);
            if let Some(target) = work_queue.next_dirty() {
                self.reconcile_copy(store, name, &target, now);
                continue;
            }
            let (lane, target) = LANES
                .into_iter()
                .find_map(|it| Some((it, work_queue.first_in(SubQueue::Of(it))?.clone())))?;
            let write = self.reconcile_copy(store, name, &target, now);
            let worker = self.workers.get_mut(name)?;
            let Some(mut write) =
                write.filter(|_| worker.work_queue.is_queued_in(&target, SubQueue::Of(lane)))
            else {
                continue;
            };
            if worker.taken.remove(&target) && matches!(write.action, Action::CreateObject(_)) {
                write.action = Action::Read;
            }
            worker.work_queue.begin_write(&target);
            let object_version = worker
                .versions
                .get(&target.source)
                .and_then(|it| it.get(&target.key))
                .cloned()
                .unwrap_or_default();
            let mut request = write.request(&object_version);
            // Its worker's own writes to it are no reason to keep it, unless a job may have adopted it and started.
            let copy = worker.workloads.get(&target.key).filter(|_| target.source == Source::Workload);
            let awaits_job = copy.is_some_and(|it| it.entry.status.holds(ADMITTED) && !it.entry.has_owners);
            if let Some(preconditions) =
                request.body.get_mut("preconditions").and_then(|it| it.as_object_mut())
                && !awaits_job
            {
                preconditions.remove("resourceVersion");
            }
            return Some((SentRemoteRequest { worker: name.clone(), write, object_version }, request));
        }
    }

    fn reconcile_copy(
        &mut self,
        store: &Store,
        name: &str,
        target: &Target,
        now: Timestamp,
    ) -> Option<Write> {
        let plan = self.worker_view(store, name, now)?.plan(target);
        let lane = plan.write.as_ref().map(|write| write.lane);
        self.workers.get_mut(name)?.work_queue.schedule(target, lane, plan.wake_at, now);
        plan.write
    }

    /// Returns the ClusterQueue and the worker if a copy of a Workload was made.
    pub(crate) fn complete_remote(
        &mut self,
        store: &Store,
        now: Timestamp,
        sent_request: SentRemoteRequest,
        result: Result<&[u8], &Failure>,
        effects: &mut Effects,
    ) -> Option<(SmolStr, SmolStr)> {
        let (name, Write { subject: target, action, lane, .. }) = (&sent_request.worker, &sent_request.write);
        let (worker, mut dispatched) = (self.workers.get_mut(name)?, None);
        worker.work_queue.end_write(target);
        let versions = worker.versions.entry(target.source).or_default();
        let reply = result
            .map_err(Failure::clone)
            .and_then(|json| Ok((Head::read(json).map_err(Failure::unanswered)?, json)));
        let is_gone = match &reply {
            Ok((head, _)) => matches!(action, Action::Delete) && head.metadata.deletion_timestamp.is_none(),
            Err(failure) => *failure == Failure::Gone && !sent_request.object_version.uid.is_empty(),
        };
        match reply {
            _ if is_gone => {
                if versions.missed(&target.key, &sent_request.object_version.uid) {
                    self.store_remote(store, name, target, None, effects);
                }
            }
            Ok((_, json))
                if matches!(action, Action::Read)
                    && !has_origin(json, &store.settings().multi_kueue.origin) =>
            {
                let kind = target.source.resource().kind;
                self.exclude_worker(
                    store,
                    name,
                    target,
                    format!("{kind} {} exists there and is not ours", target.key),
                    now,
                    effects,
                );
            }
            Ok((head, json)) => {
                let object_version = head.object_version();
                if versions.replied(&target.key, &object_version) {
                    self.store_remote(
                        store,
                        name,
                        target,
                        Some(&RawObject { target, uid: &object_version.uid, json, now }),
                        effects,
                    );
                } else if object_version == sent_request.object_version || versions.get(&target.key).is_none()
                {
                    // Nothing came of it that the store can see, so asking again at once would spin.
                    self.pause_remote(&sent_request, Duration::ZERO, now);
                }
                let original = store.workloads().find(&target.key).and_then(|(_, it)| it.held());
                if let (Source::Workload, Action::CreateObject(_), Some(admission)) =
                    (target.source, action, original)
                {
                    dispatched = Some((admission.cluster_queue.clone(), name.clone()));
                }
            }
            Err(failure) => self.remote_failed(store, &sent_request, &failure, now, effects),
        }
        // The gate of another worker's copy may have waited for this reply.
        if *lane == Lane::Decide && target.source == Source::Workload {
            effects.enqueue(target.clone());
        }
        dispatched
    }

    fn pause_remote(
        &mut self,
        SentRemoteRequest { worker, write, .. }: &SentRemoteRequest,
        at_least: Duration,
        now: Timestamp,
    ) -> Failures {
        let worker = self.workers.get_mut(worker);
        worker
            .map(|worker| worker.work_queue.failed(&write.subject, write.lane, at_least, now))
            .unwrap_or_default()
    }

    fn remote_failed(
        &mut self,
        store: &Store,
        sent_request: &SentRemoteRequest,
        failure: &Failure,
        now: Timestamp,
        effects: &mut Effects,
    ) {
        let (name, target) = (&sent_request.worker, &sent_request.write.subject);
        let wait = if let Failure::Throttled(wait) = failure { *wait } else { Duration::ZERO };
        let (failures, kind) = (self.pause_remote(sent_request, wait, now), target.source.resource().kind);
        match (failure, &sent_request.write.action, self.workers.get_mut(name)) {
            (Failure::Conflict, Action::CreateObject(_), Some(worker)) => {
                worker.taken.insert(target.clone());
            }
            (Failure::Refused { message, .. }, Action::CreateObject(_), _)
                if failures.count >= ENOUGH_TO_BELIEVE
                    && lasting_cause(failure, failures, now).is_some()
                    && target.source != Source::Workload =>
            {
                self.exclude_worker(
                    store,
                    name,
                    target,
                    format!("cannot create {kind} {}: {message}", target.key),
                    now,
                    effects,
                );
            }
            _ => {}
        }
        let failures = failures.count;
        if failures >= 4 && failures.is_power_of_two() {
            tracing::warn!(worker = %name, %kind, object = %target.key, %failure, failures, "a request keeps failing");
        }
    }

    fn exclude_worker(
        &mut self,
        store: &Store,
        name: &str,
        target: &Target,
        cause: String,
        now: Timestamp,
        effects: &mut Effects,
    ) {
        let mut keys: Vec<_> =
            self.workloads_for(store, target).iter().map(|workload| workload.key.clone()).collect();
        keys.extend((target.source == Source::Workload).then(|| target.key.clone()));
        for key in keys {
            effects.enqueue(Source::Workload.at(&key));
            if let Some(worker) = self.workers.get_mut(name) {
                worker.refusals.insert(key, (cause.clone(), later(now, EXCLUSION)));
            }
        }
    }
}

fn has_origin(json: &[u8], origin: &str) -> bool {
    let object: serde_json::Value = serde_json::from_slice(json).unwrap_or_default();
    object["metadata"]["labels"][berth_api::keys::MULTIKUEUE_ORIGIN_LABEL] == origin
}
