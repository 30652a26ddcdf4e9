//! Workloads whose writes keep failing. The scheduler then counts on them for nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_api::SmolStr;
use berth_api::v1beta2::{Admission, PodSetAssignment};
use berth_engine::WorkloadId;
use jiff::Timestamp;

use crate::base::{LONG_ENOUGH, LONGEST_RETRY, is_too_large, later, shortened};
use crate::store::{Phase, WorkloadEntry};

const FIRST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_MESSAGE: usize = 1024;

/// What cannot be stored.
pub(crate) enum FailedStep {
    /// The Workload leaves its queue, so it neither holds quota nor preempts.
    Reservation(Admission),
    /// Its job's start is refused. The Workload is evicted, and then stays out of its queue.
    Start(Admission),
    /// It is nobody's victim.
    Preemption { reason: &'static str, message: String },
    /// It cannot be stopped or give its quota back, so no preemptor waits for it. Its writes are tried as ever.
    Stop,
}

struct FailedWrite {
    step: FailedStep,
    namespace: SmolStr,
    cause: String,
    /// It ends when the Workload's spec or phase changes.
    basis: (i64, Phase),
    pause: Duration,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// A dry run at that time tells whether the step can be stored again.
    UntilDryRun(Timestamp),
    /// A dry run would tell nothing.
    Lasting,
    /// Only its pause is remembered.
    Lifted,
}

#[derive(Default)]
pub(crate) struct FailedWrites {
    by_workload: BTreeMap<WorkloadId, FailedWrite>,
    /// For each namespace, why a start was refused and until when that counts. It covers the time before the eviction.
    refused_starts: BTreeMap<SmolStr, (String, Timestamp)>,
}

impl FailedStep {
    pub(crate) fn message(&self, cause: &str) -> String {
        let write = if let Self::Start(_) = self { "start of the job" } else { "reservation" };
        shortened(&format!("The API server refused the {write}: {cause}"), LONGEST_MESSAGE).to_string()
    }

    fn basis(&self, workload: &WorkloadEntry) -> (i64, Phase) {
        match (self, Phase::of(&workload.status)) {
            // A refused start outlasts the eviction that follows from it.
            (Self::Start(_), Phase::Admitted | Phase::Evicted) => (workload.generation, Phase::Waiting),
            (_, phase) => (workload.generation, phase),
        }
    }
}

impl FailedWrite {
    fn new(workload: &WorkloadEntry, step: FailedStep, cause: String, pause: Duration, state: State) -> Self {
        Self {
            basis: step.basis(workload),
            step,
            namespace: workload.key.namespace().into(),
            cause,
            pause,
            state,
        }
    }
}

impl FailedWrites {
    pub(crate) fn begin(
        &mut self,
        id: WorkloadId,
        workload: &WorkloadEntry,
        step: FailedStep,
        cause: &str,
        now: Timestamp,
    ) {
        let pause =
            self.by_workload.get(&id).map_or(FIRST_PAUSE, |earlier| (earlier.pause * 2).min(LONGEST_RETRY));
        // A dry run never gets as far as etcd.
        let is_lasting = matches!(step, FailedStep::Stop) || is_too_large(cause);
        let state = if is_lasting { State::Lasting } else { State::UntilDryRun(later(now, pause)) };
        self.by_workload.insert(id, FailedWrite::new(workload, step, cause.to_owned(), pause, state));
    }

    pub(crate) fn note_refused_start(&mut self, namespace: &str, cause: &str, now: Timestamp) {
        self.refused_starts.retain(|_, (_, until)| *until > now);
        self.refused_starts.insert(namespace.into(), (cause.to_owned(), later(now, LONG_ENOUGH * 2)));
    }

    /// Returns whether a waiting Workload must pass a dry run before it preempts. It must while another of its namespace
    /// cannot be reserved for or started, or each new job there would cost a victim.
    pub(crate) fn demand_dry_run(
        &mut self,
        id: WorkloadId,
        workload: &WorkloadEntry,
        queue: &str,
        now: Timestamp,
    ) -> bool {
        if let Some(own) = self.by_workload.get(&id) {
            return own.state != State::Lifted;
        }
        let admission = || {
            let assignment =
                |name: &SmolStr| PodSetAssignment { name: name.clone(), ..PodSetAssignment::default() };
            let pod_set_assignments = workload.shapes.iter().map(|shape| assignment(&shape.name)).collect();
            Admission { cluster_queue: queue.into(), pod_set_assignments }
        };
        let mut neighbours = self.by_workload.values().filter(|it| {
            matches!(it.state, State::UntilDryRun(_)) && it.namespace == workload.key.namespace()
        });
        let refused_start =
            self.refused_starts.get(workload.key.namespace()).filter(|(_, until)| *until > now);
        let failed = neighbours.find_map(|it| match it.step {
            FailedStep::Reservation(_) => Some((FailedStep::Reservation(admission()), it.cause.clone())),
            FailedStep::Start(_) => Some((FailedStep::Start(admission()), it.cause.clone())),
            FailedStep::Preemption { .. } | FailedStep::Stop => None,
        });
        let Some((step, cause)) =
            failed.or_else(|| Some((FailedStep::Start(admission()), refused_start?.0.clone())))
        else {
            return false;
        };
        self.by_workload
            .insert(id, FailedWrite::new(workload, step, cause, FIRST_PAUSE / 2, State::UntilDryRun(now)));
        true
    }

    pub(crate) fn end_dry_run(&mut self, id: WorkloadId, refusal: Option<&str>, now: Timestamp) {
        let Some(failed) = self.by_workload.get_mut(&id) else { return };
        match refusal {
            None => failed.state = State::Lifted,
            Some(cause) => {
                cause.clone_into(&mut failed.cause);
                failed.pause = (failed.pause * 2).min(LONGEST_RETRY);
                failed.state = State::UntilDryRun(later(now, failed.pause));
            }
        }
    }

    /// `workload` is `None` for a Workload that is gone.
    pub(super) fn review(&mut self, id: WorkloadId, workload: Option<&WorkloadEntry>) {
        if self
            .by_workload
            .get(&id)
            .is_some_and(|failed| Some(failed.basis) != workload.map(|it| failed.step.basis(it)))
        {
            self.by_workload.remove(&id);
        }
    }

    /// Returns what could not be stored and why, while that keeps the Workload from the scheduler.
    pub(crate) fn standing(&self, id: WorkloadId, workload: &WorkloadEntry) -> Option<(&FailedStep, &str)> {
        let stands = |it: &&FailedWrite| it.state != State::Lifted && it.basis == it.step.basis(workload);
        self.by_workload.get(&id).filter(stands).map(|failed| (&failed.step, failed.cause.as_str()))
    }

    pub(crate) fn next_dry_run(&self, id: WorkloadId) -> Option<(Timestamp, &FailedStep)> {
        let failed = self.by_workload.get(&id)?;
        if let State::UntilDryRun(time) = failed.state { Some((time, &failed.step)) } else { None }
    }
}
