//! The running jobs that a node's maintenance would hit. `docs/maintenance.md` gives the rules.

use berth_api::{SmolStr, Time};
use berth_engine::{PodSet, Seconds, WorkloadId};
use jiff::Timestamp;

use super::moves::{admission_at, pod_sets_to_move};
use crate::base::conditions::{ADMITTED, Conditions};
use crate::lifecycle::{AssignmentUpdate, EvictionReason};
use crate::scheduler::{Scheduler, policy_for};
use crate::store::{Store, WorkloadEntry, keeps_quota};

/// A holder that may not end before the window of one of its nodes.
pub(crate) struct Hit {
    id: WorkloadId,
    node: SmolStr,
    from: Timestamp,
    notice_at: Timestamp,
    /// It is `None` for a job that is to be queued again, even if other nodes have room.
    to_move: Option<Vec<PodSet>>,
}

impl Hit {
    /// One that is leaving its nodes already is not hit.
    pub(crate) fn on(
        store: &Store,
        scheduler: &Scheduler,
        (id, workload): (WorkloadId, &WorkloadEntry),
        now: Timestamp,
    ) -> Option<Self> {
        let (window, node) = scheduler.engine().maintenance_ahead(id, Seconds(now.as_second()))?;
        if !keeps_quota(workload) || workload.moving_since().is_some() {
            return None;
        }
        let policy = policy_for(store, scheduler, workload);
        let may_move = workload.status.holds(ADMITTED)
            && workload.details().annotations.is_movable().or(policy.movable) != Some(false);
        let notice_at = window.from.plus(-policy.notice).plus(-workload.grace_seconds());
        Some(Self {
            id,
            node: node.clone(),
            from: Timestamp::from_second(window.from.0).ok()?,
            notice_at: Timestamp::from_second(notice_at.0).unwrap_or(Timestamp::MIN),
            to_move: may_move.then(|| pod_sets_to_move(store, workload)).flatten(),
        })
    }

    /// Returns the last time from which its notice and its grace period end before the window.
    pub(crate) fn notice_at(&self) -> Timestamp {
        self.notice_at
    }

    pub(crate) fn may_move(&self) -> bool {
        self.to_move.is_some()
    }

    pub(crate) fn cause(&self) -> String {
        format!("Node {} is in maintenance from {}", self.node, Time(self.from))
    }

    /// Moves it if other nodes have room now, and evicts it otherwise.
    pub(crate) fn leave(
        &self,
        store: &Store,
        scheduler: &mut Scheduler,
        workload: &WorkloadEntry,
    ) -> AssignmentUpdate {
        let places = self.to_move.as_ref().and_then(|pod_sets| scheduler.place_elsewhere(self.id, pod_sets));
        let (reason, cause) = (EvictionReason::NodeMaintenance, self.cause());
        match places.and_then(|places| admission_at(store, workload, &places)) {
            Some(admission) => AssignmentUpdate::Moving { reason: reason.as_str(), cause, admission },
            None => AssignmentUpdate::Evicted(reason, cause),
        }
    }
}
