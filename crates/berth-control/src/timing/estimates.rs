//! When waiting Workloads will start. It is worked out when asked for, and never stored.

use std::collections::BTreeMap;

use berth_api::Time;
use berth_engine::{Course, Seconds, WorkloadId};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Runtimes;
use crate::index::WorkloadEntry;
use crate::lifecycle::conditions::{ADMITTED, EVICTED, FINISHED};
use crate::reconcile::Cluster;

/// `None` is written as `unknown`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Estimate {
    /// If every job takes its whole limit, and nothing more urgent arrives.
    #[serde(with = "or_unknown")]
    pub no_later_than: Option<Time>,
    /// If jobs run as long as those of their LocalQueues have.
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

impl Cluster<'_> {
    /// For those of the ClusterQueue's waiting Workloads about which anything is known.
    pub(crate) fn estimates(&self, queue: &str, runtimes: &Runtimes) -> BTreeMap<WorkloadId, Estimate> {
        let time = |Seconds(second)| Timestamp::from_second(second).ok().map(Time);
        let mut estimates = BTreeMap::<_, Estimate>::new();
        if self.scheduler.engine.keeps_order(queue) {
            for (id, start) in self.starts_by_limits(queue, true) {
                estimates.entry(id).or_default().no_later_than = time(start);
            }
        }
        if !runtimes.is_empty() {
            for (id, start) in self.rehearse(queue, false, |workload| self.likely_rest(workload, runtimes)) {
                let estimate = estimates.entry(id).or_default();
                estimate.likely = time(start).into_iter().chain(estimate.no_later_than).min();
            }
        }
        estimates
    }

    /// From the finished Workloads that still exist.
    pub(crate) fn runtimes(&self) -> Runtimes {
        let ran = |(_, it): (_, &'_ WorkloadEntry)| {
            let (start, end) = (it.since(ADMITTED).filter(|_| !it.is_variant())?, it.since(FINISHED)?);
            Some((end, it.local_queue.clone(), self.time_limit(it), (end.0 - start.0).max(1)))
        };
        let mut runs: Vec<_> = self.index.workloads.all().filter_map(ran).collect();
        runs.sort_by_key(|run| run.0);
        let mut runtimes = Runtimes::default();
        runs.iter().for_each(|(_, queue, limit, seconds)| runtimes.record(queue, *limit, *seconds));
        runtimes
    }

    pub(crate) fn starts_by_limits(&self, queue: &str, in_order: bool) -> Starts {
        self.rehearse(queue, in_order, |workload| self.longest_rest(workload))
    }

    fn rehearse(&self, queue: &str, in_order: bool, rest: impl Fn(&WorkloadEntry) -> Option<i64>) -> Starts {
        let course = |workload| Course {
            remaining: rest(workload),
            stopping: self.in_force(workload).notice + workload.grace_seconds(),
        };
        let course = |id| self.index.workloads.get(id).map(course).unwrap_or_default();
        self.scheduler.engine.rehearse(queue, Seconds(self.now.as_second()), in_order, course)
    }

    fn longest_rest(&self, workload: &WorkloadEntry) -> Option<i64> {
        match workload.held() {
            Some(_) => Some(self.latest_end(workload)?.0 - self.now.as_second()),
            None => Some(self.longest_run(workload)?.get().into()),
        }
    }

    fn likely_rest(&self, workload: &WorkloadEntry, runtimes: &Runtimes) -> Option<i64> {
        let elapsed = workload.since(ADMITTED).map_or(0, |start| (self.now.as_second() - start.0).max(0));
        let whole = runtimes.predict(&workload.local_queue, self.time_limit(workload), elapsed);
        let is_leaving = workload.held().is_some() && workload.since(EVICTED).is_some();
        whole
            .filter(|_| !is_leaving)
            .map(|whole| whole - elapsed)
            .into_iter()
            .chain(self.longest_rest(workload))
            .min()
    }
}
