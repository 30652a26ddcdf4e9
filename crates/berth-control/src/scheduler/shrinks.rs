//! Decisions to shrink an elastic job, until the job says so itself.

use berth_engine::{Seconds, WorkloadId};
use jiff::Timestamp;

use super::{EngineInput, Scheduler};
use crate::store::Store;

/// A job that cannot be resized in this time is preempted like any other, so that no preemptor waits for ever.
const PATIENCE_SECONDS: i64 = 30;

pub(super) struct Shrink {
    by: WorkloadId,
    keeps: i32,
    until: Seconds,
}

impl Scheduler {
    pub(super) fn adopt_shrink(&mut self, victim: WorkloadId, by: WorkloadId, keeps: i32) {
        self.shrinks.insert(victim, Shrink { by, keeps, until: self.engine.now().plus(PATIENCE_SECONDS) });
    }

    fn standing_shrink(&self, victim: WorkloadId) -> Option<&Shrink> {
        self.shrinks.get(&victim).filter(|it| self.engine.now() < it.until)
    }

    /// Returns how many pods the victim is to keep, and for whom it gives up the others.
    pub(crate) fn shrink_of(&self, victim: WorkloadId) -> Option<(i32, WorkloadId)> {
        self.standing_shrink(victim).map(|it| (it.keeps, it.by))
    }

    pub(crate) fn shrink_deadline(&self, victim: WorkloadId) -> Option<Timestamp> {
        Timestamp::from_second(self.standing_shrink(victim)?.until.0).ok()
    }

    /// Lays a decision over what is stored, or drops one that is stored or no longer needed.
    pub(super) fn apply_shrink(&mut self, id: WorkloadId, input: &mut EngineInput, store: &Store) {
        let Some(Shrink { by, keeps, until }) = self.shrinks.get(&id) else { return };
        let run_times = if let EngineInput::Holding(it) = input { it.run_times.as_mut() } else { None };
        match run_times
            .and_then(|it| it.elastic.as_mut())
            .filter(|it| it.shrinks_to.unwrap_or(it.pods) > *keeps)
        {
            Some(elastic) if *until <= self.engine.now() => elastic.min_pods = elastic.pods,
            Some(elastic) if elastic.min_pods <= *keeps && self.still_needs_room(*by, store) => {
                elastic.shrinks_to = Some(*keeps)
            }
            _ => drop(self.shrinks.remove(&id)),
        }
    }

    /// Drops the decisions about a Workload that has gone, and for it. Returns their victims.
    pub(super) fn forget_shrinks(&mut self, id: WorkloadId) -> impl Iterator<Item = WorkloadId> {
        self.shrinks.extract_if(.., move |victim, it| *victim == id || it.by == id).map(|(victim, _)| victim)
    }
}
