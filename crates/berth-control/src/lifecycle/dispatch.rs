//! What the search for a worker cluster writes into a Workload's status.

use berth_api::SmolStr;
use berth_api::v1beta2::{CheckState, DelayedTopologyRequestState};

use super::{Step, Transition};
use crate::base::conditions::LONGEST_MESSAGE;
use crate::base::{Event, Lane, shortened};

pub(crate) enum Dispatch {
    Nominate(Vec<SmolStr>),
    /// That worker has admitted its copy.
    Place(SmolStr),
    Retry(String),
    Reject(String),
}

impl Step<'_> {
    /// Returns whether the reservation ends.
    pub(super) fn follow_dispatch(&mut self) -> bool {
        let Some(Transition::Dispatch(name, dispatch)) = &self.situation.transition else { return false };
        self.raise_lane(Lane::Decide);
        let status = &mut self.next.status;
        let (state, message) = match dispatch {
            Dispatch::Nominate(workers) => {
                status.nominated_cluster_names.clone_from(workers);
                return false;
            }
            Dispatch::Place(worker) => {
                (status.cluster_name, status.nominated_cluster_names) = (Some(worker.clone()), Vec::new());
                let pod_sets = status.admission.iter_mut().flat_map(|it| &mut it.pod_set_assignments);
                let delayed = pod_sets.flat_map(|pod_set| &mut pod_set.delayed_topology_request);
                delayed.for_each(|state| *state = DelayedTopologyRequestState::Ready);
                let message = format!("The workload was admitted on {worker:?}");
                self.next.events.push(Event::normal("MultiKueue", &message));
                (CheckState::Ready, message)
            }
            Dispatch::Retry(cause) => {
                self.next.events.push(Event::warning("MultiKueue", cause));
                (CheckState::Retry, cause.clone())
            }
            Dispatch::Reject(cause) => (CheckState::Rejected, cause.clone()),
        };
        if let Some(check) = status.admission_checks.iter_mut().find(|check| check.name == **name) {
            (check.state, check.last_transition_time) = (state, self.at.time);
            check.message = shortened(&message, LONGEST_MESSAGE);
        }
        self.follow_failed_checks()
    }
}
