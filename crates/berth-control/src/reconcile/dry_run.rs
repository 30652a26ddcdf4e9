//! Finding out whether a write that kept failing would be stored now, without a victim and without taking quota.

use berth_engine::WorkloadId;

use super::Context;
use crate::base::{Lane, Plan, Write};
use crate::lifecycle::Transition;
use crate::owners;
use crate::scheduler::FailedStep;
use crate::store::WorkloadEntry;

impl<'a> Context<'a> {
    pub(super) fn with_dry_run(&self, id: WorkloadId, workload: &'a WorkloadEntry, mut plan: Plan) -> Plan {
        let (time, transition) = match self.scheduler.failed_writes().next_dry_run(id) {
            Some((time, FailedStep::Reservation(admission))) => (time, Transition::Reserve(admission)),
            Some((time, FailedStep::Preemption { reason, message })) => {
                (time, Transition::Preempt { reason, message })
            }
            Some((_, FailedStep::Stop)) | None => return plan,
        };
        if time > self.now {
            plan.wake_at = plan.wake_at.into_iter().chain([time]).min();
        } else if plan.write.as_ref().is_none_or(|write| write.lane == Lane::Inform)
            && let Some(write) = self
                .next_status(workload, &owners::owner_of(self.store, id, workload), Some(transition))
                .write
        {
            plan.write = Some(Write { lane: Lane::Tidy, events: Vec::new(), dry_run: true, ..write });
        }
        plan
    }
}
