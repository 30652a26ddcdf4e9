//! A Workload's life, from the events that were seen and those that its status still tells.

use berth_api::resource::Key;
use serde::Serialize;

use super::workload_events::evictions;
use super::{Milestone, Mirror, WorkloadEvent};
use crate::store::JobState;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Timeline {
    /// The oldest comes first.
    pub steps: Vec<Step>,
    /// The state from its creation to the first step, if that is known.
    first_state: Option<JobState>,
    /// The status counts so many evictions that are not among the steps.
    unknown_evictions: usize,
}

#[derive(Serialize)]
pub struct Step {
    #[serde(flatten)]
    pub event: WorkloadEvent,
    /// The state until the next step, if that is known.
    state: Option<JobState>,
}

/// Returns the state between two steps, if they tell it. `from` is `None` for the Workload's creation.
fn state_between(from: Option<Milestone>, next: &WorkloadEvent) -> Option<JobState> {
    match from {
        // The end of that run was missed.
        Some(Milestone::Admitted) if matches!(next.what, Milestone::Reserved | Milestone::Admitted) => None,
        Some(Milestone::Admitted) => Some(JobState::Running),
        Some(Milestone::Reserved) => Some(JobState::Reserved),
        Some(Milestone::Finished) => Some(JobState::Finished),
        Some(from) if from.is_eviction() && next.what == Milestone::Stopped => Some(JobState::Stopping),
        // It may have been admitted meanwhile, at a time that nothing records.
        _ if next.what.is_eviction() && !next.is_witnessed => None,
        _ => Some(JobState::Waiting),
    }
}

impl Mirror {
    /// `events` are the latest of the Workload's own that the caller has kept, the oldest first.
    pub fn timeline(&self, key: &Key, events: Vec<WorkloadEvent>) -> Option<Timeline> {
        let (_, workload) = self.control.store().workloads().find(key)?;
        // From the first of those on, the status can only repeat them.
        let mut forgotten = self.events_since(workload, None);
        let has_eviction = events.iter().any(|it| it.what.is_eviction());
        forgotten.retain(|it| {
            events.first().is_none_or(|first| it.at < first.at) && !(it.is_approximate && has_eviction)
        });
        forgotten.sort_by_key(|it| it.at);
        self.name_preemptors(&mut forgotten);
        let events: Vec<_> = forgotten.into_iter().chain(events).collect();

        let known = events.iter().filter(|it| it.what.is_eviction()).count();
        let unknown_evictions = evictions(&workload.status).saturating_sub(known);
        let present = Some(workload.job_status(self.now).state);
        let state = |from, next: usize| events.get(next).map_or(present, |next| state_between(from, next));
        let step = |(event, next): (&WorkloadEvent, _)| Step {
            event: event.clone(),
            state: state(Some(event.what), next),
        };
        Some(Timeline {
            steps: events.iter().zip(1..).map(step).collect(),
            first_state: state(None, 0).filter(|_| unknown_evictions == 0),
            unknown_evictions,
        })
    }
}
