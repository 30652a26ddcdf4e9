//! Requests on their way out, and what their replies mean.

use std::time::Duration;

use berth_api::{SmolStr, WithoutManagedFields};
use berth_jobs::{Owner, RunState};
use jiff::Timestamp;

use super::Control;
use super::failures::{SentTo, failed_steps, is_refused_start, log_failure};
use crate::base::{
    Action, Event, Failure, Head, Lane, ObjectVersion, Record, Request, Sent, Source, SubQueue, Target,
    Write, lasting_cause, later,
};
use crate::features::multikueue::SentRemoteRequest;
use crate::store::is_on_hold;

/// A queue's counts are written at most this often.
const STATUS_INTERVAL: Duration = Duration::from_secs(1);

/// Stands for a request in flight. Hand it back to [`Control::complete`], whatever became of the request.
pub struct SentRequest(PendingRequest);

enum PendingRequest {
    Event(Record),
    Write(Box<Attempt>),
}

struct Attempt {
    /// The write comes from this object's plan.
    actor: Target,
    actor_version: ObjectVersion,
    write: Write,
    /// The write was built from this version of its subject, which is the default if there was none.
    object_version: ObjectVersion,
    sent_at: Timestamp,
}

/// Returns where to note a write that takes quota or starts pods.
fn sent_to_of(write: &Write) -> Option<SentTo> {
    match &write.action {
        _ if write.dry_run => None,
        Action::ApplyStatus { reserves: true, .. } | Action::Resize(_) => Some(SentTo::Workload),
        // No pod may start on quota that this write may yet give back.
        Action::ApplyStatus { status, .. } if is_on_hold(status) => Some(SentTo::Workload),
        Action::AssignDomain(_) => Some(SentTo::AssignDomain),
        Action::EditJob(edit) if edit.leaves == RunState::Running => {
            Some(if write.subject.source == Source::Pod { SentTo::Pod } else { SentTo::Job })
        }
        _ => None,
    }
}

impl Control {
    /// Returns the next request of that lane, built from the newest state. It returns `None` if the write is no
    /// longer needed.
    pub fn next_request(&mut self, now: Timestamp, lane: Lane) -> Option<(SentRequest, Request)> {
        let Some(sub_queue) = self.next_sub_queue(lane) else {
            return self
                .outbox
                .pop()
                .map(|(record, request)| (SentRequest(PendingRequest::Event(record)), request));
        };
        let actor = self.work_queue.first_in(sub_queue)?.clone();
        if self.work_queue.defer_if_crowded(&actor) {
            return None;
        }
        let mut write =
            self.reconcile(&actor, now).write.filter(|_| self.work_queue.is_queued_in(&actor, sub_queue))?;
        if let Some((subject, version)) = self.stale.get(&actor)
            && self.version_of(subject).version == *version
        {
            write = Write::new(lane, subject.clone(), Action::Read);
        } else if self.unanswered.is_due(&write.subject, now) {
            write = Write::new(lane, write.subject, Action::Read);
        }
        self.work_queue.begin_write(&actor);
        if let Some(sent_to) = sent_to_of(&write) {
            self.note_sending(&write, sent_to);
            self.unanswered.prolong(&write.subject, now);
        }
        let [actor_version, object_version] = [&actor, &write.subject].map(|target| self.version_of(target));
        let request = write.request(&object_version);
        let attempt = Attempt { actor, actor_version, write, object_version, sent_at: now };
        Some((SentRequest(PendingRequest::Write(Box::new(attempt))), request))
    }

    /// Returns the default version for an object that does not exist.
    fn version_of(&self, target: &Target) -> ObjectVersion {
        self.store.object_version(target).cloned().unwrap_or_default()
    }

    /// `None` stands for the Events. They take turns with the other two sub-queues that only inform.
    fn next_sub_queue(&mut self, lane: Lane) -> Option<SubQueue> {
        if lane != Lane::Inform {
            return Some(SubQueue::Of(lane));
        }
        const TURNS: [Option<SubQueue>; 3] =
            [Some(SubQueue::QueueStatus), Some(SubQueue::Of(Lane::Inform)), None];
        let has_work = |turn: Option<SubQueue>| {
            turn.map_or(!self.outbox.is_empty(), |it| self.work_queue.first_in(it).is_some())
        };
        self.informing_turn = (1..=TURNS.len())
            .map(|step| (self.informing_turn + step) % TURNS.len())
            .find(|turn| has_work(TURNS[*turn]))?;
        TURNS[self.informing_turn]
    }

    fn note_sending(&mut self, write: &Write, sent_to: SentTo) {
        if let Action::Resize(counts) = &write.action
            && !self.store.note_resize(&write.subject.key, counts)
        {
            return;
        }
        self.sent(&write.subject, sent_to).into_iter().for_each(Sent::send);
    }

    fn sent(&mut self, subject: &Target, sent_to: SentTo) -> Option<&mut Sent> {
        match sent_to {
            SentTo::Workload => self.store.sent_for_workload(&subject.key),
            SentTo::AssignDomain => self.features.topology.sent(&subject.key),
            SentTo::Pod => self.store.sent_for_pod(&subject.key),
            SentTo::Job => self.store.sent_for_job(subject),
        }
    }

    /// Takes in the body of a successful reply, or the failure.
    pub fn complete(&mut self, now: Timestamp, sent_request: SentRequest, result: Result<&[u8], &Failure>) {
        match (sent_request.0, result) {
            (PendingRequest::Write(attempt), _) => self.on_reply(*attempt, result, now),
            (PendingRequest::Event(record), Err(Failure::Throttled(_) | Failure::Unanswered(_))) => {
                self.outbox.retry(record)
            }
            (PendingRequest::Event(_), Err(error)) => tracing::debug!(%error, "an Event was dropped"),
            (PendingRequest::Event(_), Ok(_)) => {}
        }
        self.apply_effects();
    }

    fn on_reply(&mut self, attempt: Attempt, result: Result<&[u8], &Failure>, now: Timestamp) {
        self.work_queue.end_write(&attempt.actor);
        match (&attempt.write.action, result) {
            (_, Ok(_) | Err(Failure::Refused { .. } | Failure::Unanswered(_))) if attempt.write.dry_run => {
                if let Some(id) = self.store.workloads().id(&attempt.actor.key) {
                    let refusal = match result {
                        Err(Failure::Refused { message, .. } | Failure::Unanswered(message)) => {
                            Some(message.as_str())
                        }
                        _ => None,
                    };
                    self.scheduler.failed_writes_mut().end_dry_run(id, refusal, now);
                }
                if result.is_ok() {
                    self.work_queue.succeeded(&attempt.actor, attempt.write.lane, None);
                }
            }
            (Action::ReadOwner { .. }, Ok(body)) => self.on_owner(attempt, body, now),
            (Action::ReadOwner { .. }, Err(Failure::Gone)) => self.on_owner(attempt, b"{}", now),
            (Action::ListPods(_), Ok(body)) => match self.store.confirm_pods(&attempt.actor.key, body) {
                Ok(true) => {}
                Ok(false) => self.on_failure(&attempt, &Failure::unanswered("the watch of pods lags"), now),
                Err(error) => self.on_failure(&attempt, &Failure::unanswered(error), now),
            },
            (Action::ListPods(_), Err(failure)) => {
                self.on_failure(&attempt, &Failure::unanswered(failure), now)
            }
            (Action::Read, Ok(_) | Err(Failure::Gone)) => self.on_read(&attempt, result.ok(), now),
            (Action::Read, Err(Failure::Refused { code: 404, .. })) if self.went_with_its_kind(&attempt) => {
                self.on_read(&attempt, None, now)
            }
            (_, Ok(body)) => self.on_stored(attempt, body, now),
            (_, Err(failure)) => self.on_failure(&attempt, failure, now),
        }
    }

    /// A job's kind is not served, and the garbage collector has come for its Workload.
    fn went_with_its_kind(&self, Attempt { actor, write, .. }: &Attempt) -> bool {
        let workload = self.store.workloads().find(&actor.key).filter(|_| actor.source == Source::Workload);
        workload.is_some_and(|(_, workload)| workload.deleting)
            && self.store.is_unavailable(write.subject.source)
    }

    fn on_owner(&mut self, attempt: Attempt, body: &[u8], now: Timestamp) {
        match serde_json::from_slice(body) {
            Err(error) => self.on_failure(&attempt, &Failure::unanswered(error), now),
            // A job that changed meanwhile may have another controller, so it asks again.
            Ok(_) if self.store.object_version(&attempt.actor) != Some(&attempt.object_version) => {}
            Ok(WithoutManagedFields(object)) => {
                self.add_owner(&attempt.actor, Owner::read(&object, self.store.kinds()))
            }
        }
    }

    fn on_read(&mut self, attempt: &Attempt, body: Option<&[u8]>, now: Timestamp) {
        let (actor, subject) = (&attempt.actor, &attempt.write.subject);
        let was_stale = self.stale.remove(actor).is_some();
        let head = body.and_then(|body| Head::read(body).ok());
        match (body, &head) {
            (Some(body), Some(head)) => self.take_reply(subject, head, body, now),
            (Some(_), None) => {
                return self.on_failure(attempt, &Failure::unanswered("the reply is not an object"), now);
            }
            (None, _) => self.take_absence(subject, &attempt.object_version.uid, now),
        }
        if self.store.object_version(actor) == Some(&attempt.actor_version)
            && actor.source == Source::Workload
            && subject.source != Source::Workload
        {
            self.store.confirm_job(&actor.key, head.as_ref().map(|head| &head.metadata.uid));
        }
        if let Some(sent_to) = head
            .and_then(|head| self.unanswered.settle(subject, head.object_version().version, attempt.sent_at))
        {
            self.sent(subject, sent_to).into_iter().for_each(|sent| *sent = Sent::Nothing);
            self.effects.enqueue(subject.clone());
            self.enqueue_related(subject);
        }
        // If it brought nothing new, asking again at once would spin.
        let unchanged = self.version_of(subject) == attempt.object_version;
        let same_need =
            || self.context(now).plan(actor).write.is_some_and(|write| matches!(write.action, Action::Read));
        if unchanged && (was_stale || same_need()) {
            self.work_queue.failed(actor, attempt.write.lane, Duration::ZERO, now);
        }
    }

    fn on_stored(&mut self, attempt: Attempt, body: &[u8], now: Timestamp) {
        let Ok(head) = Head::read(body) else {
            return self.on_failure(&attempt, &Failure::unanswered("the reply is not an object"), now);
        };
        let (Attempt { actor, write, object_version, .. }, metadata) = (&attempt, &head.metadata);
        let gone = match metadata.deletion_timestamp {
            Some(_) => {
                let has_grace = metadata.deletion_grace_period_seconds.is_some_and(|seconds| seconds > 0);
                !has_grace && metadata.finalizers.as_ref().is_none_or(Vec::is_empty)
            }
            None => matches!(write.action, Action::Delete),
        };
        if !gone && head.object_version() == *object_version {
            if let Action::Mirror(status) = &write.action {
                return self.features.workers.note_pruned(actor, status);
            }
            let message = "the write changed nothing; a webhook may be undoing it".to_owned();
            return self.on_failure(&attempt, &Failure::Refused { code: 200, message }, now);
        }
        self.meters.await_watch(
            &self.store,
            &self.scheduler,
            write.subject.source,
            head.object_version().version,
            now,
        );
        for (about, event) in &write.events {
            self.record(about.clone(), event.clone(), now);
        }
        match gone {
            true => self.take_absence(&write.subject, &object_version.uid, now),
            false => self.take_reply(&write.subject, &head, body, now),
        }
        if let (Action::ApplyStatus { .. }, Lane::Inform, Some(id)) =
            (&write.action, write.lane, self.store.workloads().id(&actor.key))
        {
            self.scheduler.forget_verdict(id);
        }
        let coalesces = matches!(actor.source, Source::ClusterQueue | Source::LocalQueue | Source::Cohort)
            && write.lane == Lane::Inform;
        self.work_queue.succeeded(actor, write.lane, coalesces.then(|| later(now, STATUS_INTERVAL)));
    }

    fn on_failure(&mut self, attempt: &Attempt, failure: &Failure, now: Timestamp) {
        let Attempt { actor, write, object_version, .. } = attempt;
        let unmoved = self.version_of(&write.subject) == *object_version;
        if let Some(sent_to) = sent_to_of(write).filter(|_| unmoved)
            && let Some(sent) = self.sent(&write.subject, sent_to).filter(|sent| sent.may_land())
        {
            let is_answered = !matches!(failure, Failure::Unanswered(_));
            sent.fail(is_answered);
            if !is_answered {
                self.unanswered.begin(&write.subject, object_version.version, sent_to, now);
            }
            self.enqueue_related(&write.subject);
        }
        let at_least = match failure {
            Failure::Gone if !object_version.uid.is_empty() => {
                return self.take_absence(&write.subject, &object_version.uid, now);
            }
            // A JSON patch that no longer fits its object is refused before its version is compared.
            Failure::Conflict | Failure::Refused { .. } if !unmoved => return,
            Failure::Conflict => {
                return drop(
                    self.stale.insert(actor.clone(), (write.subject.clone(), object_version.version)),
                );
            }
            Failure::Throttled(wait) => *wait,
            Failure::Gone | Failure::Refused { .. } | Failure::Unanswered(_) => Duration::ZERO,
        };
        let failures = self.work_queue.failed(actor, write.lane, at_least, now);
        log_failure(&write.subject, failure, failures.count);
        let Some(cause) = lasting_cause(failure, failures, now) else { return };
        if let Failure::Refused { .. } = failure {
            self.features.provisioning.on_refusal(actor, write, cause, failures.count);
        }
        if actor.source.is_namespaced() && self.work_queue.begin_report(actor) {
            self.record(actor.clone(), Event::warning("WriteRefused", cause), now);
        }
        if is_refused_start(write, failure) {
            self.scheduler.failed_writes_mut().note_refused_start(actor.key.namespace(), cause, now);
        }
        for (id, step) in
            failed_steps(&self.store, &self.scheduler, actor, write, failure, failures.duration(now))
        {
            let Some(workload) = self.store.workloads().get(id) else { continue };
            self.scheduler.failed_writes_mut().begin(id, workload, step, cause, now);
            self.effects.enqueue(workload.target());
        }
    }

    /// Enqueues the plans that depend on whether a write to the object may still land.
    fn enqueue_related(&mut self, target: &Target) {
        self.store.enqueue_related(target, &mut self.effects);
        if target.source == Source::Pod {
            self.features.topology.enqueue_workload_of(&self.store, &target.key, &mut self.effects);
        }
    }

    /// Returns when a worker that can be reached next has work, if nothing else happens.
    pub fn next_remote_deadline(&self, worker: &str) -> Option<Timestamp> {
        self.features.workers.next_remote_deadline(worker).filter(|_| self.is_up_to_date())
    }

    pub fn next_remote_request(
        &mut self,
        now: Timestamp,
        worker: &SmolStr,
    ) -> Option<(SentRemoteRequest, Request)> {
        self.is_up_to_date().then(|| self.features.workers.next_remote_request(&self.store, now, worker))?
    }

    pub fn complete_remote(
        &mut self,
        now: Timestamp,
        sent_request: SentRemoteRequest,
        result: Result<&[u8], &Failure>,
    ) {
        let Self { store, scheduler, features, effects, meters, .. } = self;
        if let Some((queue, worker)) =
            features.workers.complete_remote(store, now, sent_request, result, effects)
        {
            meters.count_dispatch(store, scheduler, queue, &worker);
        }
        self.apply_effects();
    }

    fn is_up_to_date(&self) -> bool {
        self.store.is_current() && !self.work_queue.has_dirty()
    }
}
