//! The runs that a Workload's status shows: the one of its admission, and the last one that was recorded.

use berth_api::meta::Condition;
use berth_api::resource::Key;
use berth_api::v1beta2::WorkloadStatus;
use berth_api::{Map, SmolStr, Time};
use berth_engine::{Amount, Seconds, Usage};
use serde::{Deserialize, Serialize};

use super::{Store, WorkloadEntry};
use crate::base::conditions::{
    ADMITTED, Conditions, EVICTED, FINISHED, LAST_RUN, Moment, QUOTA_RESERVED, TOOK_OVER,
};

const VERSION: u64 = 1;
/// The value of [`Marks::ran_until`](super::workload::Marks::ran_until) while the Workload runs.
const STILL_RUNS: i64 = i64::MAX;

/// One admission of one Workload. Times are seconds since the epoch.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ShownRun {
    pub(crate) start: i64,
    /// It is `None` while the run goes on.
    pub(crate) end: Option<RunEnd>,
    /// The Workload may have moved to another since.
    pub(crate) local_queue: Key,
    pub(crate) cluster_queue: SmolStr,
    pub(crate) usage: Vec<Usage>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct RunEnd {
    /// When its pods ended.
    pub(crate) at: i64,
    /// When that was written to the status.
    pub(crate) noted_at: i64,
}

/// The message of the condition. It lets quota be released without waiting for the ledger.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    version: u64,
    start: i64,
    end: i64,
    local_queue: SmolStr,
    cluster_queue: SmolStr,
    /// Each entry is a flavor, a resource and an amount.
    usage: Vec<(SmolStr, SmolStr, Amount)>,
}

/// Returns the length of the last run that the status has a record of.
pub fn last_run_seconds(status: &WorkloadStatus) -> Option<i64> {
    Record::of(status).map(|(record, _)| record.end - record.start)
}

/// Returns since when pods run on its present quota. A slice may have taken some over before its own admission.
pub(crate) fn running_since(status: &WorkloadStatus) -> Option<Time> {
    let since = |kind| status.affirmed(kind).map(|it| it.last_transition_time);
    // Another manager may have left the condition on an earlier reservation.
    let took_over =
        since(TOOK_OVER).filter(|it| status.admission.is_some() && Some(*it) >= since(QUOTA_RESERVED));
    took_over.or(since(ADMITTED))
}

impl Record {
    fn of(status: &WorkloadStatus) -> Option<(Self, &Condition)> {
        let condition = status.affirmed(LAST_RUN)?;
        serde_json::from_str::<Self>(&condition.message)
            .ok()
            .filter(|it| it.version == VERSION)
            .zip(Some(condition))
    }
}

impl ShownRun {
    /// Puts the run in the status, as one that ended then.
    pub(crate) fn record(self, end: i64, conditions: &mut Vec<Condition>, at: Moment) {
        let usage = self.usage.into_iter().map(|it| (it.flavor, it.resource, it.amount)).collect();
        let record = Record {
            version: VERSION,
            start: self.start,
            end,
            local_queue: self.local_queue.name().into(),
            cluster_queue: self.cluster_queue,
            usage,
        };
        conditions.retain(|condition| condition.kind != LAST_RUN);
        at.set(conditions, LAST_RUN, true, "Ended", &serde_json::to_string(&record).unwrap_or_default());
    }
}

impl WorkloadEntry {
    /// Returns the start of the run on its admission. A variant's run is its parent's.
    pub(crate) fn run_start(&self) -> Option<i64> {
        self.started_at().filter(|_| self.status.admission.is_some() && !self.is_variant()).map(|it| it.0)
    }

    pub(crate) fn started_at(&self) -> Option<Seconds> {
        running_since(&self.status).map(|it| Seconds(it.0.as_second()))
    }

    /// Returns the pods of each pod set that run on a slice which is not admitted yet.
    pub(crate) fn pods_taken_over(&self) -> Option<Map<i32>> {
        let condition = self.status.affirmed(TOOK_OVER).filter(|_| !self.status.holds(ADMITTED))?;
        serde_json::from_str(&condition.message).ok().filter(|_| self.started_at().is_some())
    }

    /// Returns how many pods of each pod set may run on its admission now.
    pub(crate) fn pods_allowed(&self) -> Map<i32> {
        let taken_over = self.pods_taken_over();
        let pods = |name: &SmolStr| {
            let running = taken_over.as_ref().and_then(|it| it.get(name)).map_or(i32::MAX, |it| (*it).max(0));
            (name.clone(), self.granted_pods(name, false).min(running))
        };
        self.shapes.iter().map(|shape| pods(&shape.name)).collect()
    }

    /// Returns what a run on its admission is billed for now: less after a resize, but not for pods that end early.
    pub(crate) fn billed_usage(&self) -> Vec<Usage> {
        self.status.admission.as_ref().map(|admission| self.usage(admission, false)).unwrap_or_default()
    }

    /// Returns the run on its admission.
    pub(crate) fn current_run(&self) -> Option<ShownRun> {
        let (start, admission) = (self.run_start()?, self.status.admission.as_ref()?);
        let end = self.since(FINISHED).or_else(|| self.since(EVICTED).filter(|_| self.held().is_none()));
        let recorded =
            end.and_then(|_| self.recorded_run()).filter(|run| run.start == start && self.is_finished());
        let at = recorded.and_then(|run| run.end).map(|end| end.at);
        let end = end.map(|end| RunEnd { at: at.unwrap_or(end.0), noted_at: end.0 });
        Some(ShownRun {
            start,
            end,
            local_queue: self.local_queue.clone(),
            cluster_queue: admission.cluster_queue.clone(),
            usage: self.billed_usage(),
        })
    }

    fn recorded_run(&self) -> Option<ShownRun> {
        let (record, condition) = Record::of(&self.status)?;
        let usage =
            record.usage.into_iter().map(|(flavor, resource, amount)| Usage { flavor, resource, amount });
        let end = RunEnd { at: record.end, noted_at: condition.last_transition_time.0.as_second() };
        Some(ShownRun {
            start: record.start,
            end: Some(end),
            local_queue: self.key.sibling(&record.local_queue),
            cluster_queue: record.cluster_queue,
            usage: usage.collect(),
        })
    }

    /// Returns the recorded run, unless that is the one on its admission.
    pub(crate) fn earlier_run(&self) -> Option<ShownRun> {
        self.recorded_run().filter(|run| Some(run.start) != self.run_start())
    }

    pub(crate) fn shown_runs(&self) -> impl Iterator<Item = ShownRun> + use<> {
        self.earlier_run().into_iter().chain(self.current_run())
    }

    /// Returns when its run ended, if `next` no longer shows that run. `next` is what has replaced this version.
    pub(crate) fn end_of_erased(&self, run: &ShownRun, next: Option<&Self>, now: i64) -> i64 {
        // The news of a release may come late.
        let ended = if self.status.holds(ADMITTED) { ADMITTED } else { QUOTA_RESERVED };
        let released = next.filter(|it| it.uid == self.uid).and_then(|it| it.status.denied(ended));
        released
            .map(|it| it.last_transition_time.0.as_second())
            .filter(|at| (run.start..now).contains(at))
            .unwrap_or(now)
    }

    /// Returns until when this manager saw the run on its admission go on, if it saw that at all.
    pub(crate) fn seen_running_until(&self) -> Option<i64> {
        self.marks.ran_until.filter(|until| Some(*until) >= self.run_start())
    }
}

impl Store {
    pub(crate) fn note_running(&mut self, id: berth_engine::WorkloadId, runs: bool, now: i64) {
        if let Some(until) = self.workloads.get_mut(id).map(|workload| &mut workload.marks.ran_until) {
            *until = if runs { Some(STILL_RUNS) } else { until.map(|until| until.min(now)) };
        }
    }
}

/// Converts an amount times seconds to hours, or for a cost to money.
pub(crate) fn hours(resource: &str, amount: Amount) -> f64 {
    let unit = if resource == berth_engine::COST { 1e-9 } else { super::to_quantity(resource, 1).to_f64() };
    unit * amount as f64 / 3600.0
}
