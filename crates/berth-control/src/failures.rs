//! What follows when an object's writes keep failing, so that they harm no other.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_engine::WorkloadId;
use jiff::Timestamp;

use crate::agenda::{Failures, Lane, later};
use crate::control::Control;
use crate::events::Event;
use crate::lifecycle::Phase;
use crate::reconcile::{Action, Write};
use crate::request::{Failure, LONGEST_REQUEST, is_too_large};
use crate::scheduling::FailedStep;
use crate::source::{Source, Target};

/// The API server has given up on a request by then, and etcd has stored what it was going to.
const LONGEST_DOUBT: Duration = LONGEST_REQUEST.saturating_add(Duration::from_secs(5));

/// The objects of which a write that takes quota or starts pods had no answer.
///
/// A new version settles that. An object that takes no write at all gets none, so time and a read do it.
#[derive(Default)]
pub(crate) struct Doubts(BTreeMap<Target, Doubt>);

struct Doubt {
    version: u64,
    until: Timestamp,
    mark: Mark,
}

/// Where it is noted that such a write is under way.
#[derive(Clone, Copy)]
pub(crate) enum Mark {
    Workload,
    Seat,
    Pod,
    Job,
}

impl Doubts {
    pub(crate) fn begin(&mut self, subject: &Target, version: u64, mark: Mark, now: Timestamp) {
        self.0.insert(subject.clone(), Doubt { version, until: later(now, LONGEST_DOUBT), mark });
    }

    /// Another such write is on its way.
    pub(crate) fn prolong(&mut self, subject: &Target, now: Timestamp) {
        self.0.get_mut(subject).into_iter().for_each(|doubt| doubt.until = later(now, LONGEST_DOUBT));
    }

    /// `version` is `None` for an object that is gone.
    pub(crate) fn review(&mut self, subject: &Target, version: impl FnOnce() -> Option<u64>) {
        if self.0.get(subject).is_some_and(|doubt| Some(doubt.version) != version()) {
            self.0.remove(subject);
        }
    }

    /// Whether a read that starts now would settle it.
    pub(crate) fn is_due(&self, subject: &Target, now: Timestamp) -> bool {
        self.0.get(subject).is_some_and(|doubt| doubt.until <= now)
    }

    /// A read that started at `asked_at` has found that version. Returns the mark of a write that can land no more.
    pub(crate) fn settle(&mut self, subject: &Target, version: u64, asked_at: Timestamp) -> Option<Mark> {
        let doubt = self.is_due(subject, asked_at).then(|| self.0.remove(subject))??;
        (doubt.version == version).then_some(doubt.mark)
    }
}

/// The cause of a failure that is no passing trouble.
pub(crate) fn lasting_cause(failure: &Failure, failures: Failures, now: Timestamp) -> Option<&str> {
    const ENOUGH_REFUSALS: u32 = 3;
    // A webhook that restarts must not cost anybody a place in the queue.
    const LONG_ENOUGH: Duration = Duration::from_secs(10);
    match failure {
        Failure::Refused { code, message } if *code < 500 || is_too_large(message) => {
            (failures.count >= ENOUGH_REFUSALS).then_some(message)
        }
        Failure::Refused { message, .. } | Failure::Unanswered(message) => {
            (failures.duration(now) >= LONG_ENOUGH).then_some(message)
        }
        Failure::Gone | Failure::Conflict | Failure::Throttled(_) => None,
    }
}

impl Control {
    pub(crate) fn follow_failures(
        &mut self,
        actor: &Target,
        write: &Write,
        failure: &Failure,
        failures: Failures,
        now: Timestamp,
    ) {
        let Some(cause) = lasting_cause(failure, failures, now) else { return };
        if let Failure::Refused { .. } = failure {
            self.note_refusal(actor, write, cause, failures.count);
        }
        if actor.source.is_namespaced() && self.agenda.begin_report(actor) {
            self.record(actor.clone(), Event::warning("WriteRefused", cause), now);
        }
        for (id, step) in self.failed_steps(actor, write) {
            let Some(workload) = self.index.workloads.get(id) else { continue };
            self.scheduler.setbacks.begin(id, workload, step, cause, now);
            self.agenda.touch(workload.target());
        }
    }

    /// The decisions that others wait for, and that this write keeps from being carried out.
    fn failed_steps(&self, actor: &Target, write: &Write) -> Vec<(WorkloadId, FailedStep)> {
        let (workloads, intents) = (&self.index.workloads, &self.scheduler.intents);
        let concerned: Vec<_> = match (actor.source, self.index.jobs.get(actor)) {
            _ if write.lane != Lane::Decide => Vec::new(),
            (Source::Workload, _) => workloads.find(&actor.key).into_iter().collect(),
            (_, Some(job)) => workloads.controlled_by(&job.uid).collect(),
            (_, None) => Vec::new(),
        };
        let is_own_status = actor.source == Source::Workload
            && matches!(write.action, Action::ApplyStatus { .. } | Action::PatchStatus(_));
        let steps = concerned.into_iter().filter_map(|(id, workload)| {
            let step = match (Phase::of(&workload.status), intents.reservation(id), intents.preemption(id)) {
                (Phase::Evicted, ..) => FailedStep::Stop,
                _ if !is_own_status => return None,
                (Phase::Waiting, Some(it), _) if !it.withdrawn => {
                    FailedStep::Reservation(it.admission.clone())
                }
                (Phase::Reserved | Phase::Admitted, _, Some(it)) => {
                    FailedStep::Preemption { reason: it.reason, message: it.message.clone() }
                }
                _ => return None,
            };
            Some((id, step))
        });
        steps.collect()
    }
}
