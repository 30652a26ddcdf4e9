//! Requests on their way out, and what their replies mean.

use std::time::Duration;

use berth_api::Lean;
use berth_jobs::{Owner, RunState};
use jiff::Timestamp;

use crate::agenda::{Lane, Line, later};
use crate::control::Control;
use crate::events::Record;
use crate::failures::Mark;
use crate::index::{Index, Sent};
use crate::ingest::Head;
use crate::lifecycle::is_put_aside;
use crate::reconcile::{Action, Write};
use crate::request::{Failure, Request};
use crate::source::{Source, Target};
use crate::versions::Stamp;

/// A queue's counts are written at most this often.
const STATUS_INTERVAL: Duration = Duration::from_secs(1);

/// Stands for a request in flight. Hand it back to [`Control::complete`], whatever became of the request.
pub struct Ticket(Errand);

enum Errand {
    Event(Record),
    Write(Box<Attempt>),
}

struct Attempt {
    /// Whose plan it is.
    actor: Target,
    actor_stamp: Stamp,
    write: Write,
    /// The version of its subject that it was built from; the default if there was none.
    stamp: Stamp,
    sent_at: Timestamp,
}

impl Control {
    /// The next request of that lane, built from the newest state. `None` if its need has passed.
    pub fn next_request(&mut self, now: Timestamp, lane: Lane) -> Option<(Ticket, Request)> {
        let Some(line) = self.next_line(lane) else {
            return self.outbox.pop().map(|(record, request)| (Ticket(Errand::Event(record)), request));
        };
        let actor = self.agenda.first_in(line)?.clone();
        if self.agenda.defer_if_crowded(&actor) {
            return None;
        }
        let mut write = self.look_at(&actor, now).write.filter(|_| self.agenda.is_lined_up(&actor, line))?;
        if let Some((subject, version)) = self.stale.get(&actor)
            && self.stamp(subject).map_or(0, |stamp| stamp.version) == *version
        {
            write = Write::new(lane, subject.clone(), Action::Read);
        } else if self.doubts.is_due(&write.subject, now) {
            write = Write::new(lane, write.subject, Action::Read);
        }
        self.agenda.begin_write(&actor);
        if let Some(mark) = mark_of(&write) {
            self.note_sending(&write, mark);
            self.doubts.prolong(&write.subject, now);
        }
        let [actor_stamp, stamp] =
            [&actor, &write.subject].map(|target| self.stamp(target).cloned().unwrap_or_default());
        let request = write.request(&stamp);
        Some((
            Ticket(Errand::Write(Box::new(Attempt { actor, actor_stamp, write, stamp, sent_at: now }))),
            request,
        ))
    }

    /// `None` stands for the Events. They take turns with the other two lines that only inform.
    fn next_line(&mut self, lane: Lane) -> Option<Line> {
        if lane != Lane::Inform {
            return Some(Line::Of(lane));
        }
        const TURNS: [Option<Line>; 3] = [Some(Line::QueueStatus), Some(Line::Of(Lane::Inform)), None];
        let has_work = |line: Option<Line>| {
            line.map_or(!self.outbox.is_empty(), |line| self.agenda.first_in(line).is_some())
        };
        self.informing_turn = (1..=TURNS.len())
            .map(|step| (self.informing_turn + step) % TURNS.len())
            .find(|turn| has_work(TURNS[*turn]))?;
        TURNS[self.informing_turn]
    }

    fn note_sending(&mut self, write: &Write, mark: Mark) {
        if let Action::Resize(counts) = &write.action {
            let workloads = &mut self.index.workloads;
            let workload = workloads.id(&write.subject.key).and_then(|id| workloads.get_mut(id));
            let Some(workload) = workload.filter(|it| it.held().is_some()) else { return };
            workload.sent_counts = counts.as_slice().into();
        }
        self.sent(&write.subject, mark).into_iter().for_each(Sent::send);
    }

    fn sent(&mut self, subject: &Target, mark: Mark) -> Option<&mut Sent> {
        let Index { workloads, sites, pods, jobs, .. } = &mut self.index;
        match mark {
            Mark::Workload => Some(&mut workloads.get_mut(workloads.id(&subject.key)?)?.sent),
            Mark::Seat => sites.sent(&subject.key),
            Mark::Pod => Some(&mut pods.get_mut(&subject.key)?.sent),
            Mark::Job => Some(&mut jobs.get_mut(subject)?.sent),
        }
    }

    /// Takes in the body of a successful reply, or the failure.
    pub fn complete(&mut self, now: Timestamp, ticket: Ticket, result: Result<&[u8], &Failure>) {
        let attempt = match (ticket.0, result) {
            (Errand::Write(attempt), _) => *attempt,
            (Errand::Event(record), Err(Failure::Throttled(_) | Failure::Unanswered(_))) => {
                return self.outbox.retry(record);
            }
            (Errand::Event(_), Err(error)) => return tracing::debug!(%error, "an Event was dropped"),
            (Errand::Event(_), Ok(_)) => return,
        };
        self.agenda.end_write(&attempt.actor);
        match (&attempt.write.action, result) {
            (_, Ok(_) | Err(Failure::Refused { .. } | Failure::Unanswered(_))) if attempt.write.dry_run => {
                if let Some(id) = self.index.workloads.id(&attempt.actor.key) {
                    self.scheduler.setbacks.end_dry_run(id, result.is_ok(), now);
                }
                if result.is_ok() {
                    self.agenda.succeeded(&attempt.actor, attempt.write.lane, None);
                }
            }
            (Action::ReadOwner { .. }, Ok(body)) => self.owner_found(attempt, body, now),
            (Action::ReadOwner { .. }, Err(Failure::Gone)) => self.owner_found(attempt, b"{}", now),
            (Action::ListPods(_), Ok(body)) => match self.confirm_pods(&attempt.actor.key, body) {
                Ok(true) => {}
                Ok(false) => self.failed(&attempt, &Failure::unanswered("the watch of pods lags"), now),
                Err(error) => self.failed(&attempt, &Failure::unanswered(error), now),
            },
            (Action::ListPods(_), Err(failure)) => self.failed(&attempt, &Failure::unanswered(failure), now),
            (Action::Read, Ok(_) | Err(Failure::Gone)) => self.read(&attempt, result.ok(), now),
            (Action::Read, Err(Failure::Refused { code: 404, .. })) if self.went_with_its_kind(&attempt) => {
                self.read(&attempt, None, now)
            }
            (_, Ok(body)) => self.stored(attempt, body, now),
            (_, Err(failure)) => self.failed(&attempt, failure, now),
        }
    }

    /// A job's kind is not served, and the garbage collector has come for its Workload.
    fn went_with_its_kind(&self, Attempt { actor, write, .. }: &Attempt) -> bool {
        let workload = self.index.workloads.find(&actor.key).filter(|_| actor.source == Source::Workload);
        workload.is_some_and(|(_, workload)| workload.deleting)
            && self.versions.get(&write.subject.source).is_some_and(|versions| versions.unavailable)
    }

    fn owner_found(&mut self, attempt: Attempt, body: &[u8], now: Timestamp) {
        match serde_json::from_slice(body) {
            Err(error) => self.failed(&attempt, &Failure::unanswered(error), now),
            // A job that changed meanwhile may have another controller; it asks again.
            Ok(_) if self.stamp(&attempt.actor) != Some(&attempt.stamp) => {}
            Ok(Lean(object)) => self.add_owner(&attempt.actor, Owner::read(&object, &self.kinds)),
        }
    }

    fn read(&mut self, attempt: &Attempt, body: Option<&[u8]>, now: Timestamp) {
        let (actor, subject) = (&attempt.actor, &attempt.write.subject);
        let was_stale = self.stale.remove(actor).is_some();
        let head = body.and_then(|body| Head::read(body).ok());
        match (body, &head) {
            (Some(body), Some(head)) => self.take_reply(subject, head, body, now),
            (Some(_), None) => {
                return self.failed(attempt, &Failure::unanswered("the reply is not an object"), now);
            }
            (None, _) => self.take_absence(subject, &attempt.stamp.uid, now),
        }
        if self.stamp(actor) == Some(&attempt.actor_stamp)
            && actor.source == Source::Workload
            && subject.source != Source::Workload
        {
            self.confirm_job(&actor.key, head.as_ref().map(|head| &head.metadata.uid));
        }
        if let Some(mark) =
            head.and_then(|head| self.doubts.settle(subject, head.stamp().version, attempt.sent_at))
        {
            self.sent(subject, mark).into_iter().for_each(|sent| *sent = Sent::Nothing);
            self.touch(subject.clone());
            self.touch_related(subject);
        }
        // If it brought nothing new, asking again at once would spin.
        let unchanged = self.stamp(subject).cloned().unwrap_or_default() == attempt.stamp;
        let same_need =
            || self.cluster(now).plan(actor).write.is_some_and(|write| matches!(write.action, Action::Read));
        if unchanged && (was_stale || same_need()) {
            self.agenda.failed(actor, attempt.write.lane, Duration::ZERO, now);
        }
    }

    fn stored(&mut self, attempt: Attempt, body: &[u8], now: Timestamp) {
        let Ok(head) = Head::read(body) else {
            return self.failed(&attempt, &Failure::unanswered("the reply is not an object"), now);
        };
        let (Attempt { actor, write, stamp, .. }, metadata) = (&attempt, &head.metadata);
        let gone = match metadata.deletion_timestamp {
            Some(_) => {
                let has_grace = metadata.deletion_grace_period_seconds.is_some_and(|seconds| seconds > 0);
                !has_grace && metadata.finalizers.as_ref().is_none_or(Vec::is_empty)
            }
            None => matches!(write.action, Action::Delete),
        };
        if !gone && head.stamp() == *stamp {
            if let Action::Mirror(status) = &write.action {
                return self.index.fleet.note_pruned(actor, status);
            }
            let message = "the write changed nothing; a webhook may be undoing it".to_owned();
            return self.failed(&attempt, &Failure::Refused { code: 200, message }, now);
        }
        self.await_watch(write.subject.source, head.stamp().version, now);
        for (about, event) in &write.events {
            self.record(about.clone(), event.clone(), now);
        }
        match gone {
            true => self.take_absence(&write.subject, &stamp.uid, now),
            false => self.take_reply(&write.subject, &head, body, now),
        }
        if let (Action::ApplyStatus { .. }, Lane::Inform, Some(id)) =
            (&write.action, write.lane, self.index.workloads.id(&actor.key))
        {
            self.scheduler.judged.remove(&id);
        }
        let coalesces = matches!(actor.source, Source::ClusterQueue | Source::LocalQueue | Source::Cohort)
            && write.lane == Lane::Inform;
        self.agenda.succeeded(actor, write.lane, coalesces.then(|| later(now, STATUS_INTERVAL)));
    }

    fn failed(&mut self, attempt: &Attempt, failure: &Failure, now: Timestamp) {
        let Attempt { actor, write, stamp, .. } = attempt;
        let unmoved = self.stamp(&write.subject).cloned().unwrap_or_default() == *stamp;
        if let Some(mark) = mark_of(write).filter(|_| unmoved)
            && let Some(sent) = self.sent(&write.subject, mark).filter(|sent| sent.may_land())
        {
            let is_answered = !matches!(failure, Failure::Unanswered(_));
            sent.fail(is_answered);
            if !is_answered {
                self.doubts.begin(&write.subject, stamp.version, mark, now);
            }
            self.touch_related(&write.subject);
        }
        let at_least = match failure {
            Failure::Gone if !stamp.uid.is_empty() => {
                return self.take_absence(&write.subject, &stamp.uid, now);
            }
            // A JSON patch that no longer fits its object is refused before its version is compared.
            Failure::Conflict | Failure::Refused { .. } if !unmoved => return,
            Failure::Conflict => {
                return drop(self.stale.insert(actor.clone(), (write.subject.clone(), stamp.version)));
            }
            Failure::Throttled(wait) => *wait,
            Failure::Gone | Failure::Refused { .. } | Failure::Unanswered(_) => Duration::ZERO,
        };
        let so_far = self.agenda.failed(actor, write.lane, at_least, now);
        let failures = so_far.count;
        let (kind, object) = (write.subject.source.resource().kind, &write.subject.key);
        match failure {
            Failure::Throttled(_) => tracing::debug!(%kind, %object, %failure, "a request was put off"),
            // The first failure is most often a race that the retry settles.
            _ if failures == 1 => tracing::debug!(%kind, %object, %failure, "a request failed"),
            _ if failures.is_power_of_two() => {
                tracing::warn!(%kind, %object, %failure, failures, "a request keeps failing")
            }
            _ => {}
        }
        self.follow_failures(actor, write, failure, so_far, now);
    }
}

/// For a write that takes quota or starts pods.
fn mark_of(write: &Write) -> Option<Mark> {
    match &write.action {
        _ if write.dry_run => None,
        Action::ApplyStatus { reserves: true, .. } | Action::Resize(_) => Some(Mark::Workload),
        // No pod may start on quota that this write may yet give back.
        Action::ApplyStatus { status, .. } if is_put_aside(status) => Some(Mark::Workload),
        Action::Seat(_) => Some(Mark::Seat),
        Action::EditJob(edit) if edit.leaves == RunState::Running => {
            Some(if write.subject.source == Source::Pod { Mark::Pod } else { Mark::Job })
        }
        _ => None,
    }
}
