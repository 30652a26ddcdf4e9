//! What a failed write means for a Workload's plan. A dry run finds out whether the write would be stored now, without
//! a victim and without taking quota.

use berth_engine::WorkloadId;
use berth_jobs::RunState;

use super::Context;
use crate::base::{Lane, Plan, Write};
use crate::lifecycle::{EvictionReason, Transition};
use crate::owners::{self, WorkloadOwner};
use crate::scheduler::FailedStep;
use crate::store::{Phase, WorkloadEntry};

impl<'a> Context<'a> {
    pub(super) fn with_dry_run(&self, id: WorkloadId, workload: &'a WorkloadEntry, mut plan: Plan) -> Plan {
        let Some((time, step)) = self.scheduler.failed_writes().next_dry_run(id) else { return plan };
        if time > self.now {
            plan.wake_at = plan.wake_at.into_iter().chain([time]).min();
        } else if plan.write.as_ref().is_none_or(|write| write.lane == Lane::Inform)
            && let Some(write) = self.write_for(id, workload, step)
        {
            plan.write = Some(Write { lane: Lane::Tidy, events: Vec::new(), dry_run: true, ..write });
        }
        plan
    }

    fn write_for(&self, id: WorkloadId, workload: &'a WorkloadEntry, step: &FailedStep) -> Option<Write> {
        let owner = owners::owner_of(self.store, id, workload);
        let status = |transition| self.next_status(workload, &owner, Some(transition)).write;
        match step {
            FailedStep::Reservation(admission) => status(Transition::Reserve(admission)),
            FailedStep::Start(_) if Phase::of(&workload.status) != Phase::Waiting => None,
            FailedStep::Start(admission) => (owner.job())
                .and_then(|job| owners::start_on(self.store, job, workload, admission))
                .or_else(|| status(Transition::Reserve(admission))),
            FailedStep::Preemption { reason, message } => status(Transition::Preempt { reason, message }),
            FailedStep::Stop => None,
        }
    }

    /// A job that cannot be started must not keep others from its quota.
    pub(super) fn evict_if_start_is_refused(
        &self,
        id: WorkloadId,
        workload: &WorkloadEntry,
        owner: &WorkloadOwner,
    ) -> Option<Transition<'static>> {
        let (step, cause) = self.scheduler.failed_writes().standing(id, workload)?;
        let is_due = matches!(step, FailedStep::Start(_))
            && Phase::of(&workload.status) == Phase::Admitted
            && owner.job()?.job.state == RunState::Suspended;
        is_due
            .then(|| Transition::Evict { reason: EvictionReason::StartRefused, message: step.message(cause) })
    }
}
