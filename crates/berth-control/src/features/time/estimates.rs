//! When waiting Workloads will start. It is worked out when asked for, and never stored.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::Time;
use berth_api::resource::Key;
use berth_engine::{ExpectedRun, Seconds, StartEstimator, WorkloadId};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::chains::{in_order_of_prerequisites, prerequisites, turns};
use super::runtimes::Runtimes;
use crate::base::conditions::{ADMITTED, EVICTED, FINISHED};
use crate::scheduler::{Scheduler, latest_end, longest_run, policy_for};
use crate::store::{Store, WorkloadEntry};

/// `None` is written as `unknown`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Estimate {
    /// This holds if every job takes its whole limit, and nothing more urgent arrives.
    #[serde(with = "or_unknown")]
    pub no_later_than: Option<Time>,
    /// This holds if jobs run as long as those of their LocalQueues have.
    #[serde(with = "or_unknown")]
    pub likely: Option<Time>,
}

mod or_unknown {
    use serde::{Deserializer, Serializer};

    use super::*;

    pub(super) fn serialize<S: Serializer>(time: &Option<Time>, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&time.map_or("unknown".to_owned(), |time| time.to_string()))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Time>, D::Error> {
        Ok(String::deserialize(input)?.parse().ok().map(Time))
    }
}

type Starts = BTreeMap<WorkloadId, Seconds>;

/// A copy of all that one ClusterQueue's estimates depend on, so that another thread can work them out.
pub(crate) struct Estimator {
    now: Seconds,
    /// It is `None` if nothing can be said of any Workload that was asked about.
    start_estimator: Option<StartEstimator>,
    keeps_order: bool,
    runs: BTreeMap<WorkloadId, Run>,
    /// The jobs that each of these still waits for.
    after: BTreeMap<WorkloadId, Vec<WorkloadId>>,
}

/// What is known of how long one Workload will hold quota, in seconds.
struct Run {
    local_queue: Key,
    limit: Option<i32>,
    elapsed: i64,
    longest_rest: Option<i64>,
    stopping: i64,
    holds: bool,
    is_leaving: bool,
}

impl Run {
    fn likely_rest(&self, runtimes: &Runtimes) -> Option<i64> {
        let whole =
            runtimes.predict(&self.local_queue, self.limit, self.elapsed).filter(|_| !self.is_leaving);
        whole.map(|whole| whole - self.elapsed).into_iter().chain(self.longest_rest).min()
    }
}

impl Estimator {
    /// Returns an estimate for each Workload that was asked about, if anything is known of it.
    pub(crate) fn estimates(&self, runtimes: &Runtimes) -> BTreeMap<WorkloadId, Estimate> {
        let time = |Seconds(second)| Timestamp::from_second(second).ok().map(Time);
        let mut estimates = BTreeMap::<_, Estimate>::new();
        if self.keeps_order {
            for (id, start) in self.estimate_starts(true, |run| run.longest_rest) {
                estimates.entry(id).or_default().no_later_than = time(start);
            }
        }
        if !runtimes.is_empty() {
            for (id, start) in self.estimate_starts(false, |run| run.likely_rest(runtimes)) {
                let estimate = estimates.entry(id).or_default();
                estimate.likely = time(start).into_iter().chain(estimate.no_later_than).min();
            }
        }
        let mut ends = BTreeMap::new();
        for id in in_order_of_prerequisites(&self.after) {
            let (run, own) = (&self.runs[&id], estimates.entry(id).or_default());
            let start = match self.after.get(&id) {
                Some(before) => {
                    before.iter().try_fold(self.now, |latest, it| Some(latest.max((*ends.get(it)?)?)))
                }
                None if run.holds => Some(self.now),
                None => own.likely.or(own.no_later_than).map(|it| Seconds(it.0.as_second())),
            };
            own.likely = start.filter(|_| self.after.contains_key(&id)).and_then(time).or(own.likely);
            ends.insert(id, start.zip(run.likely_rest(runtimes)).map(|(start, rest)| start.plus(rest)));
        }
        estimates
    }

    /// Returns the starts if every job takes its whole limit.
    pub(crate) fn starts_by_limits(&self) -> Starts {
        self.estimate_starts(false, |run| run.longest_rest)
    }

    fn estimate_starts(&self, in_order: bool, rest: impl Fn(&Run) -> Option<i64>) -> Starts {
        let expected_run = |run| ExpectedRun { remaining: rest(run), stopping: run.stopping };
        let expected_run = |id| self.runs.get(&id).map(expected_run).unwrap_or_default();
        self.start_estimator
            .clone()
            .map(|it| it.estimate_starts(self.now, in_order, expected_run))
            .unwrap_or_default()
    }
}

/// Prepares estimates for those of the ClusterQueue's waiting Workloads that are `wanted`.
pub(crate) fn estimator_for(
    store: &Store,
    scheduler: &Scheduler,
    queue: &str,
    wanted: impl Fn(WorkloadId) -> bool,
    now: Timestamp,
) -> Estimator {
    let (engine, workloads) = (scheduler.engine(), store.workloads());
    let members = store.local_queues_of().get(&queue.into()).take_while(|_| store.has_prerequisites());
    let members: Vec<_> = members.flat_map(|key| workloads.in_local_queue(key)).collect();
    let turns = turns(members.iter().copied());
    let asked = members.iter().map(|(id, _)| *id).filter(|id| wanted(*id));
    let mut after = prerequisites(store, asked.chain(turns.iter().map(|(id, _)| *id)).collect());
    for (id, before) in turns {
        before.into_iter().for_each(|before| after.entry(id).or_default().push(before));
    }
    let chained: BTreeSet<_> = after.keys().chain(after.values().flatten()).copied().collect();
    let start_estimator = engine.start_estimator(queue, |id| wanted(id) || chained.contains(&id));
    let ids = start_estimator.iter().flat_map(StartEstimator::workloads).chain(chained.iter().copied());
    let runs =
        ids.filter_map(|id| Some((id, run_ahead(store, scheduler, workloads.get(id)?, now)))).collect();
    Estimator {
        now: Seconds(now.as_second()),
        start_estimator,
        keeps_order: engine.keeps_order(queue),
        runs,
        after,
    }
}

/// Reads the runtimes from the finished Workloads that still exist.
pub(crate) fn past_runtimes(store: &Store) -> Runtimes {
    let ran = |(_, it): (_, &'_ WorkloadEntry)| {
        let (start, end) = (it.since(ADMITTED).filter(|_| !it.is_variant())?, it.since(FINISHED)?);
        Some((end, it.local_queue.clone(), store.time_limit(it), (end.0 - start.0).max(1)))
    };
    let workloads = store.workloads();
    let queues = store.local_queues().keys().filter(|key| workloads.totals().local_queue(key).finished > 0);
    let mut runs: Vec<_> = queues.flat_map(|key| workloads.in_local_queue(key)).filter_map(ran).collect();
    runs.sort_by_key(|run| run.0);
    let mut runtimes = Runtimes::default();
    runs.iter().for_each(|(_, queue, limit, seconds)| runtimes.record(queue, *limit, *seconds));
    runtimes
}

fn run_ahead(store: &Store, scheduler: &Scheduler, workload: &WorkloadEntry, now: Timestamp) -> Run {
    let now = now.as_second();
    Run {
        local_queue: workload.local_queue.clone(),
        limit: store.time_limit(workload),
        elapsed: workload.started_at().map_or(0, |start| (now - start.0).max(0)),
        longest_rest: match workload.held() {
            Some(_) => latest_end(store, scheduler, workload).map(|end| end.0 - now),
            None => longest_run(store, workload).map(|run| run.get().into()),
        },
        stopping: policy_for(store, scheduler, workload).notice + workload.grace_seconds(),
        holds: workload.held().is_some(),
        is_leaving: workload.held().is_some() && workload.since(EVICTED).is_some(),
    }
}
