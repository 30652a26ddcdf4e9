//! Workloads whose writes keep failing. The scheduler then counts on them for nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_api::v1beta2::Admission;
use berth_engine::WorkloadId;
use jiff::Timestamp;

use crate::base::{LONGEST_RETRY, is_too_large, later};
use crate::store::{Phase, WorkloadEntry};

const FIRST_PAUSE: Duration = Duration::from_secs(10);

/// What cannot be stored.
pub(crate) enum FailedStep {
    /// The Workload leaves its queue, so it neither holds quota nor preempts.
    Reservation(Admission),
    /// It is nobody's victim.
    Preemption { reason: &'static str, message: String },
    /// It is evicted, and no preemptor waits for it. Its writes are tried as ever.
    Stop,
}

struct FailedWrite {
    step: FailedStep,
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
pub(crate) struct FailedWrites(BTreeMap<WorkloadId, FailedWrite>);

fn basis(workload: &WorkloadEntry) -> (i64, Phase) {
    (workload.generation, Phase::of(&workload.status))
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
        let pause = self.0.get(&id).map_or(FIRST_PAUSE, |earlier| (earlier.pause * 2).min(LONGEST_RETRY));
        // A dry run never gets as far as etcd.
        let is_lasting = matches!(step, FailedStep::Stop) || is_too_large(cause);
        let state = if is_lasting { State::Lasting } else { State::UntilDryRun(later(now, pause)) };
        self.0
            .insert(id, FailedWrite { step, cause: cause.to_owned(), basis: basis(workload), pause, state });
    }

    pub(crate) fn end_dry_run(&mut self, id: WorkloadId, has_passed: bool, now: Timestamp) {
        let Some(failed) = self.0.get_mut(&id) else { return };
        if has_passed {
            failed.state = State::Lifted;
        } else {
            failed.pause = (failed.pause * 2).min(LONGEST_RETRY);
            failed.state = State::UntilDryRun(later(now, failed.pause));
        }
    }

    /// Returns `None` for a Workload that is gone.
    pub(super) fn review(&mut self, id: WorkloadId, workload: Option<&WorkloadEntry>) {
        if self.0.get(&id).is_some_and(|failed| Some(failed.basis) != workload.map(basis)) {
            self.0.remove(&id);
        }
    }

    /// Returns why the Workload's last write failed, while that keeps it from the scheduler.
    pub(crate) fn cause(&self, id: WorkloadId, workload: &WorkloadEntry) -> Option<&str> {
        let stands = |it: &&FailedWrite| it.state != State::Lifted && it.basis == basis(workload);
        self.0.get(&id).filter(stands).map(|failed| failed.cause.as_str())
    }

    pub(crate) fn next_dry_run(&self, id: WorkloadId) -> Option<(Timestamp, &FailedStep)> {
        let failed = self.0.get(&id)?;
        if let State::UntilDryRun(time) = failed.state { Some((time, &failed.step)) } else { None }
    }
}
