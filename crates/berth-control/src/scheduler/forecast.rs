//! What a freshly started scheduler would decide about a fixed set of objects.

use berth_api::SmolStr;
use berth_api::v1beta2::Admission;
use berth_engine::{Decision, Waiting};
use jiff::Timestamp;
use serde::Serialize;

use super::Scheduler;
use crate::store::Store;

/// Each list is sorted by Workload.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Forecast {
    pub admit: Vec<Admit>,
    pub preempt: Vec<Preempt>,
    pub waiting: Vec<Wait>,
}

/// `workload` is `namespace/name`, here and below.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Admit {
    pub workload: SmolStr,
    pub admission: Admission,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Preempt {
    pub workload: SmolStr,
    pub by: SmolStr,
    pub reason: &'static str,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Wait {
    pub workload: SmolStr,
    pub reason: String,
}

impl Scheduler {
    /// Decides all that it can while the clock stands still. The result has no `waiting`.
    pub(crate) fn run_to_rest(&mut self, store: &Store, now: Timestamp) -> Forecast {
        let mut forecast = Forecast::default();
        let name = |id| store.workloads().get(id).map(|it| it.key.text().clone()).unwrap_or_default();
        while let Some(decision) = self.next_decision(now) {
            // Nothing is stored here, so no reservation is ever compared with its basis.
            let id = self.adopt(&decision, Waiting::default(), store);
            match (decision, self.intents.reservation(id), self.intents.preemption(id)) {
                (Decision::Reserve { .. }, Some(it), _) => {
                    forecast.admit.push(Admit { workload: name(id), admission: it.admission.clone() })
                }
                (Decision::Preempt { .. }, _, Some(it)) => {
                    forecast.preempt.push(Preempt { workload: name(id), by: name(it.by), reason: it.reason })
                }
                _ => {}
            }
        }
        forecast.admit.sort_by(|a, b| a.workload.cmp(&b.workload));
        forecast.preempt.sort_by(|a, b| a.workload.cmp(&b.workload));
        forecast
    }
}
