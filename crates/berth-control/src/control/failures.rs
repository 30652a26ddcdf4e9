//! What follows when an object's writes keep failing, so that they harm no other.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_api::resource::Key;
use berth_engine::WorkloadId;
use berth_jobs::RunState;
use jiff::Timestamp;

use crate::base::{
    Action, Failure, LONG_ENOUGH, LONGEST_REQUEST, Lane, Source, Target, Write, is_too_large, later,
};
use crate::scheduler::{FailedStep, Scheduler};
use crate::store::{Phase, Store, WorkloadEntry};

/// The API server has given up on a request by then, and etcd has stored what it was going to.
const LONGEST_WAIT: Duration = LONGEST_REQUEST.saturating_add(Duration::from_secs(5));

/// The objects of which a write that takes quota or starts pods had no answer.
///
/// A new version settles that. An object that takes no write at all gets none, so time and a read do it.
#[derive(Default)]
pub(crate) struct UnansweredWrites(BTreeMap<Target, UnansweredWrite>);

struct UnansweredWrite {
    version: u64,
    until: Timestamp,
    sent_to: SentTo,
}

/// Where it is noted that such a write is under way.
#[derive(Clone, Copy)]
pub(crate) enum SentTo {
    Workload,
    AssignDomain,
    Pod,
    Job,
}

impl UnansweredWrites {
    pub(crate) fn begin(&mut self, subject: &Target, version: u64, sent_to: SentTo, now: Timestamp) {
        self.0.insert(subject.clone(), UnansweredWrite { version, until: later(now, LONGEST_WAIT), sent_to });
    }

    /// Another such write is on its way.
    pub(crate) fn prolong(&mut self, subject: &Target, now: Timestamp) {
        self.0
            .get_mut(subject)
            .into_iter()
            .for_each(|unanswered| unanswered.until = later(now, LONGEST_WAIT));
    }

    /// `version` is `None` for an object that is gone.
    pub(crate) fn review(&mut self, subject: &Target, version: impl FnOnce() -> Option<u64>) {
        if self.0.get(subject).is_some_and(|unanswered| Some(unanswered.version) != version()) {
            self.0.remove(subject);
        }
    }

    /// Returns whether a read that starts now would settle it.
    pub(crate) fn is_due(&self, subject: &Target, now: Timestamp) -> bool {
        self.0.get(subject).is_some_and(|unanswered| unanswered.until <= now)
    }

    /// A read that started at `asked_at` has found that version. Returns the mark of a write that can land no more.
    pub(crate) fn settle(&mut self, subject: &Target, version: u64, asked_at: Timestamp) -> Option<SentTo> {
        let unanswered = self.is_due(subject, asked_at).then(|| self.0.remove(subject))??;
        (unanswered.version == version).then_some(unanswered.sent_to)
    }
}

/// Returns the decisions that others wait for, and that this write keeps from being carried out.
pub(super) fn failed_steps(
    store: &Store,
    scheduler: &Scheduler,
    actor: &Target,
    write: &Write,
    failure: &Failure,
    duration: Duration,
) -> Vec<(WorkloadId, FailedStep)> {
    let (workloads, intents) = (store.workloads(), scheduler.intents());
    let is_own_status = actor.source == Source::Workload
        && matches!(write.action, Action::ApplyStatus { .. } | Action::PatchStatus(_));
    let concerned: Vec<_> = match (actor.source, store.jobs().get(actor)) {
        _ if write.lane != Lane::Decide && !is_own_status => Vec::new(),
        (Source::Workload, _) => workloads.find(&actor.key).into_iter().collect(),
        (Source::Pod, _) => Vec::from_iter(workload_of_pod(store, &actor.key)),
        (_, Some(job)) => workloads.controlled_by(&job.uid).collect(),
        (_, None) => Vec::new(),
    };
    let (is_oversized, is_start_refused) =
        (is_oversized(failure), is_refused_start(write, failure) && duration >= LONG_ENOUGH);
    let steps = concerned.into_iter().filter_map(|(id, workload)| {
        let step = match (Phase::of(&workload.status), intents.reservation(id), intents.preemption(id)) {
            _ if write.lane != Lane::Decide && !workload.deleting && !is_oversized => return None,
            (Phase::Evicted, ..) => FailedStep::Stop,
            (Phase::Admitted, ..)
                if is_start_refused && !workload.is_parent() && store.dispatch_check(workload).is_none() =>
            {
                FailedStep::Start(workload.held()?.clone())
            }
            _ if !is_own_status => return None,
            (Phase::Waiting, Some(it), _) if !it.withdrawn => FailedStep::Reservation(it.admission.clone()),
            (Phase::Reserved | Phase::Admitted, _, Some(it)) => {
                FailedStep::Preemption { reason: it.reason, message: it.message.clone() }
            }
            _ if workload.deleting || is_oversized => FailedStep::Stop,
            _ => return None,
        };
        Some((id, step))
    });
    steps.collect()
}

fn is_oversized(failure: &Failure) -> bool {
    matches!(failure, Failure::Refused { message, .. } if is_too_large(message))
}

/// A server's error does not count. It may be an outage of the whole cluster, which must not cost every admitted job
/// its place.
pub(super) fn is_refused_start(write: &Write, failure: &Failure) -> bool {
    matches!(&write.action, Action::EditJob(edit) if edit.leaves == RunState::Running)
        && matches!(write.subject.source, Source::Job(_))
        && (is_oversized(failure) || matches!(failure, Failure::Refused { code: ..500, .. }))
}

fn workload_of_pod<'a>(store: &'a Store, pod: &Key) -> Option<(WorkloadId, &'a WorkloadEntry)> {
    let id = store.live_pods().holder_of(pod)?;
    Some((id, store.workloads().get(id)?))
}

pub(super) fn log_failure(Target { source, key: object }: &Target, failure: &Failure, failures: u32) {
    let kind = source.resource().kind;
    match failure {
        Failure::Throttled(_) => tracing::debug!(%kind, %object, %failure, "a request was put off"),
        // The first failure is most often a race that the retry settles.
        _ if failures == 1 => tracing::debug!(%kind, %object, %failure, "a request failed"),
        _ if failures.is_power_of_two() => {
            tracing::warn!(%kind, %object, %failure, failures, "a request keeps failing")
        }
        _ => {}
    }
}
