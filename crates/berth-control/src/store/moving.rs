//! How a move is stored in a Workload, and the work that a stop would lose.

use berth_api::v1beta2::{Admission, TopologyAssignment};
use berth_engine::{Seconds, StopCost, Work};

use super::{Phase, WorkloadEntry};
use crate::base::conditions::{Conditions, MOVING, preemptor_uid};

/// It stands between the cause of a move and its new place. Another layout needs other words.
const NEW_PLACE: &str = ". Its new place is ";

/// Returns the message of the condition [`MOVING`].
pub(crate) fn moving_message(cause: &str, new: &Admission) -> String {
    let places = Vec::from_iter(new.pod_set_assignments.iter().map(|it| &it.topology_assignment));
    format!("{cause}{NEW_PLACE}{}", serde_json::json!(places))
}

impl WorkloadEntry {
    /// Returns the admission that it is to have once its pods have stopped.
    pub(crate) fn admission_after_move(&self) -> Option<Admission> {
        let moving = self.status.affirmed(MOVING).filter(|_| Phase::of(&self.status) == Phase::Admitted)?;
        let places: Vec<Option<TopologyAssignment>> =
            serde_json::from_str(moving.message.rsplit_once(NEW_PLACE)?.1).ok()?;
        let mut admission = self.held().filter(|it| it.pod_set_assignments.len() == places.len())?.clone();
        admission
            .pod_set_assignments
            .iter_mut()
            .zip(places)
            .for_each(|(it, place)| it.topology_assignment = place);
        Some(admission)
    }

    /// Returns why it is being moved, or why it was in its present admission.
    pub(crate) fn cause_of_move(&self) -> Option<&str> {
        let message = &self.status.condition(MOVING).filter(|_| !self.is_finished())?.message;
        Some(message.rsplit_once(NEW_PLACE).map_or(message, |(cause, _)| cause))
    }

    /// Returns the UID of the gang for which it is being moved.
    pub(crate) fn gang_it_moves_for(&self) -> Option<&str> {
        preemptor_uid(self.cause_of_move().filter(|_| self.status.holds(MOVING))?)
    }

    /// Returns when its move was decided, while that is under way.
    pub(crate) fn moving_since(&self) -> Option<Seconds> {
        self.since(MOVING).filter(|_| self.admission_after_move().is_some())
    }

    /// Returns its present run, if it is admitted.
    pub(crate) fn work(&self) -> Option<Work> {
        let (admitted, stated) = (self.started_at()?, &self.details().annotations);
        let moved = self.status.denied(MOVING).map(|it| Seconds(it.last_transition_time.0.as_second()));
        Some(Work {
            since: moved.into_iter().fold(admitted, Ord::max),
            is_restart: moved.is_some() || self.status.accumulated_past_execution_time_seconds.is_some(),
            cost: StopCost {
                checkpoint_interval: stated.checkpoint_interval(),
                restart_time: stated.restart_time(),
            },
        })
    }
}
