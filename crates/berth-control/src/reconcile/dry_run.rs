//! Finding out whether a write that kept failing would be stored now, without a victim and without taking quota.

use berth_engine::WorkloadId;

use super::{Cluster, Plan, Write};
use crate::agenda::Lane;
use crate::index::WorkloadEntry;
use crate::lifecycle::Order;
use crate::scheduling::FailedStep;

impl<'a> Cluster<'a> {
    pub(super) fn with_dry_run(&self, id: WorkloadId, workload: &'a WorkloadEntry, mut plan: Plan) -> Plan {
        let (time, order) = match self.scheduler.setbacks.next_dry_run(id) {
            Some((time, FailedStep::Reservation(admission))) => (time, Order::Reserve(admission)),
            Some((time, FailedStep::Preemption { reason, message })) => {
                (time, Order::Preempt { reason, message })
            }
            Some((_, FailedStep::Stop)) | None => return plan,
        };
        if time > self.now {
            plan.wake_at = plan.wake_at.into_iter().chain([time]).min();
        } else if plan.write.as_ref().is_none_or(|write| write.lane == Lane::Inform)
            && let Some(write) = self.next_status(workload, &self.tie(id, workload), Some(order)).write
        {
            plan.write = Some(Write { lane: Lane::Tidy, events: Vec::new(), dry_run: true, ..write });
        }
        plan
    }
}
