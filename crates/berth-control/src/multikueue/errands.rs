//! Requests on their way to a worker, and what their replies mean.

use std::time::Duration;

use berth_api::SmolStr;
use jiff::Timestamp;

use crate::agenda::Failures;
use crate::agenda::{Lane, Line, later};
use crate::control::Control;
use crate::failures::lasting_cause;
use crate::ingest::{Arrival, Head};
use crate::lifecycle::conditions::{ADMITTED, Conditions};
use crate::reconcile::{Action, Write};
use crate::request::{Failure, Request};
use crate::source::{Source, Target};
use crate::versions::Stamp;

const LANES: [Lane; 2] = [Lane::Decide, Lane::Create];
/// How long a worker that cannot take a job is not asked again.
const SHUNNED: Duration = Duration::from_mins(10);
const ENOUGH_TO_BELIEVE: u32 = 6;

/// Hand it back to [`Control::complete_remote`], whatever became of the request.
pub struct RemoteTicket {
    worker: SmolStr,
    write: Write,
    stamp: Stamp,
}

impl Control {
    /// When a worker that can be reached next has work, if nothing else happens.
    pub fn next_remote_deadline(&self, worker: &str) -> Option<Timestamp> {
        let is_ready = self.is_current() && !self.agenda.has_dirty();
        self.index
            .fleet
            .workers
            .get(worker)
            .filter(|worker| worker.connected && is_ready)?
            .agenda
            .next_deadline()
    }

    pub fn next_remote_request(&mut self, now: Timestamp, name: &SmolStr) -> Option<(RemoteTicket, Request)> {
        if self.agenda.has_dirty() || !self.is_current() {
            return None;
        }
        loop {
            let agenda =
                &mut self.index.fleet.workers.get_mut(name).filter(|worker| worker.connected)?.agenda;
            agenda.fire_timers(now);
            if let Some(target) = agenda.next_dirty() {
                self.look_at_copy(name, &target, now);
                continue;
            }
            let (lane, target) =
                LANES.into_iter().find_map(|it| Some((it, agenda.first_in(Line::Of(it))?.clone())))?;
            let write = self.look_at_copy(name, &target, now);
            let worker = self.index.fleet.workers.get_mut(name)?;
            let Some(mut write) = write.filter(|_| worker.agenda.is_lined_up(&target, Line::Of(lane))) else {
                continue;
            };
            if worker.taken.remove(&target) && matches!(write.action, Action::CreateObject(_)) {
                write.action = Action::Read;
            }
            worker.agenda.begin_write(&target);
            let stamp = worker
                .versions
                .get(&target.source)
                .and_then(|it| it.get(&target.key))
                .cloned()
                .unwrap_or_default();
            let mut request = write.request(&stamp);
            // Its worker's own writes to it are no reason to keep it, unless a job may have adopted it and started.
            let copy = worker.workloads.get(&target.key).filter(|_| target.source == Source::Workload);
            let awaits_job = copy.is_some_and(|it| it.entry.status.holds(ADMITTED) && !it.entry.has_owners);
            if let Some(preconditions) =
                request.body.get_mut("preconditions").and_then(|it| it.as_object_mut())
                && !awaits_job
            {
                preconditions.remove("resourceVersion");
            }
            return Some((RemoteTicket { worker: name.clone(), write, stamp }, request));
        }
    }

    fn look_at_copy(&mut self, name: &str, target: &Target, now: Timestamp) -> Option<Write> {
        let plan = self.cluster(now).site(name)?.plan(target);
        let lane = plan.write.as_ref().map(|write| write.lane);
        self.index.fleet.workers.get_mut(name)?.agenda.schedule(target, lane, plan.wake_at, now);
        plan.write
    }

    pub fn complete_remote(&mut self, now: Timestamp, ticket: RemoteTicket, result: Result<&[u8], &Failure>) {
        let (name, Write { subject: target, action, lane, .. }) = (&ticket.worker, &ticket.write);
        let Some(worker) = self.index.fleet.workers.get_mut(name) else { return };
        worker.agenda.end_write(target);
        let versions = worker.versions.entry(target.source).or_default();
        let reply = result
            .map_err(Failure::clone)
            .and_then(|json| Ok((Head::read(json).map_err(Failure::unanswered)?, json)));
        let is_gone = match &reply {
            Ok((head, _)) => matches!(action, Action::Delete) && head.metadata.deletion_timestamp.is_none(),
            Err(failure) => *failure == Failure::Gone && !ticket.stamp.uid.is_empty(),
        };
        match reply {
            _ if is_gone => {
                if versions.missed(&target.key, &ticket.stamp.uid) {
                    self.store_remote(name, target, None);
                }
            }
            Ok((_, json))
                if matches!(action, Action::Read) && !has_origin(json, &self.settings.multi_kueue.origin) =>
            {
                let kind = target.source.resource().kind;
                self.shun(name, target, format!("{kind} {} exists there and is not ours", target.key), now);
            }
            Ok((head, json)) => {
                let stamp = head.stamp();
                if versions.replied(&target.key, &stamp) {
                    self.store_remote(name, target, Some(&Arrival { target, uid: &stamp.uid, json, now }));
                } else if stamp == ticket.stamp || versions.get(&target.key).is_none() {
                    // Nothing came of it that the index can see, so asking again at once would spin.
                    self.pause_remote(&ticket, Duration::ZERO, now);
                }
                let original = self.index.workloads.find(&target.key).and_then(|(_, it)| it.held());
                if let (Source::Workload, Action::CreateObject(_), Some(admission)) =
                    (target.source, action, original)
                {
                    self.count_dispatch(admission.cluster_queue.clone(), name);
                }
            }
            Err(failure) => self.remote_failed(&ticket, &failure, now),
        }
        // The gate of another worker's copy may have waited for this reply.
        if *lane == Lane::Decide && target.source == Source::Workload {
            self.touch(target.clone());
        }
    }

    fn pause_remote(
        &mut self,
        RemoteTicket { worker, write, .. }: &RemoteTicket,
        at_least: Duration,
        now: Timestamp,
    ) -> Failures {
        let worker = self.index.fleet.workers.get_mut(worker);
        worker
            .map(|worker| worker.agenda.failed(&write.subject, write.lane, at_least, now))
            .unwrap_or_default()
    }

    fn remote_failed(&mut self, ticket: &RemoteTicket, failure: &Failure, now: Timestamp) {
        let (name, target) = (&ticket.worker, &ticket.write.subject);
        let wait = if let Failure::Throttled(wait) = failure { *wait } else { Duration::ZERO };
        let (failures, kind) = (self.pause_remote(ticket, wait, now), target.source.resource().kind);
        match (failure, &ticket.write.action, self.index.fleet.workers.get_mut(name)) {
            (Failure::Conflict, Action::CreateObject(_), Some(worker)) => {
                worker.taken.insert(target.clone());
            }
            (Failure::Refused { message, .. }, Action::CreateObject(_), _)
                if failures.count >= ENOUGH_TO_BELIEVE
                    && lasting_cause(failure, failures, now).is_some()
                    && target.source != Source::Workload =>
            {
                self.shun(name, target, format!("cannot create {kind} {}: {message}", target.key), now);
            }
            _ => {}
        }
        let failures = failures.count;
        if failures >= 4 && failures.is_power_of_two() {
            tracing::warn!(worker = %name, %kind, object = %target.key, %failure, failures, "a request keeps failing");
        }
    }

    fn shun(&mut self, name: &str, target: &Target, cause: String, now: Timestamp) {
        let mut keys: Vec<_> =
            self.index.sponsors(target).iter().map(|workload| workload.key.clone()).collect();
        keys.extend((target.source == Source::Workload).then(|| target.key.clone()));
        for key in keys {
            self.touch(Source::Workload.at(&key));
            if let Some(worker) = self.index.fleet.workers.get_mut(name) {
                worker.refusals.insert(key, (cause.clone(), later(now, SHUNNED)));
            }
        }
    }
}

fn has_origin(json: &[u8], origin: &str) -> bool {
    let object: serde_json::Value = serde_json::from_slice(json).unwrap_or_default();
    object["metadata"]["labels"][berth_api::keys::MULTIKUEUE_ORIGIN_LABEL] == origin
}
