//! One admission of a job, or the part of it between two resizes.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Map, SmolStr, Time};

const RESIZED: &str = "Resized";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Run {
    pub start: Time,
    /// It is `None` while the run goes on.
    pub end: Option<Time>,
    pub flavors: BTreeSet<SmolStr>,
    pub nodes: BTreeSet<SmolStr>,
    /// Hours of cores, bytes or pieces. This and the cost are filled in when the run ends.
    pub resource_hours: Map<f64>,
    pub cost: Option<f64>,
    pub stopped: Option<Stop>,
    pub usage: Vec<Usage>,
    pub local_queue: SmolStr,
    pub cluster_queue: SmolStr,
    /// This and `admitted` tell the admission from the job's others.
    pub workload: SmolStr,
    pub admitted: Time,
    /// When it was first seen at this size.
    #[serde(skip)]
    pub seen: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Usage {
    pub flavor: SmolStr,
    pub resource: SmolStr,
    /// In cores, bytes or pieces.
    pub amount: f64,
    /// What an hour of the whole amount has cost, on average over the run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_per_hour: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Stop {
    pub reason: SmolStr,
    pub message: String,
    /// The preemptor, as `namespace/name`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<SmolStr>,
    /// The seconds at the end of the run whose work was lost to a preemption.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost_seconds: Option<i64>,
}

impl Run {
    /// Returns its length, which is 0 while it goes on.
    pub fn seconds(&self) -> i64 {
        self.end.map_or(0, |end| end.0.as_second() - self.start.0.as_second())
    }

    pub fn close(&mut self, end: Time) {
        self.end = Some(end.max(self.start));
        let hours = self.seconds() as f64 / 3600.0;
        self.resource_hours.clear();
        for usage in &self.usage {
            *self.resource_hours.entry(usage.resource.clone()).or_default() += usage.amount * hours;
        }
        self.cost =
            self.usage.iter().filter_map(|it| Some(it.cost_per_hour? * hours)).reduce(|sum, it| sum + it);
    }

    /// A run only ever shrinks, so its size tells its parts apart.
    pub fn is_same_part(&self, other: &Self) -> bool {
        let sizes = |run: &Self| Vec::from_iter(run.usage.iter().map(|it| it.amount.to_bits()));
        self.is_same_admission(other) && sizes(self) == sizes(other)
    }

    fn is_same_admission(&self, other: &Self) -> bool {
        (&self.workload, self.admitted) == (&other.workload, other.admitted)
    }

    /// `runs` are in order of their starts, and stay so.
    pub(super) fn add_to(mut self, runs: &mut Vec<Self>) {
        if let Some(same) = runs.iter_mut().find(|it| it.is_same_part(&self)) {
            return same.absorb(self);
        }
        let last = runs.iter_mut().rfind(|it| it.is_same_admission(&self));
        // A job may be admitted again in the second in which a run of no length has ended.
        if let Some(last) = last.filter(|it| it.end != Some(it.admitted)) {
            if last.end.is_none() {
                let cut = if self.start > self.admitted { self.start } else { self.seen };
                last.close(self.end.map_or(cut, |end| cut.min(end)));
                last.stopped = Some(Stop { reason: RESIZED.into(), ..Stop::default() });
            }
            let is_resized = last.stopped.as_ref().is_some_and(|stop| stop.reason == RESIZED);
            let Some(cut) = last.end.filter(|_| is_resized) else { return };
            self.start = cut;
            self.end.into_iter().for_each(|end| self.close(end));
        }
        runs.insert(runs.partition_point(|it| it.start <= self.start), self);
    }

    /// The first end that is seen stands, so that hours are counted once.
    fn absorb(&mut self, other: Self) {
        self.nodes.extend(other.nodes);
        if self.end == Some(self.admitted) && other.end != self.end {
            (self.end, self.stopped) = (None, None);
        }
        if self.end.is_none() {
            let by = self.stopped.as_ref().and_then(|stop| stop.by.clone());
            let stopped = other.stopped.map(|stop| Stop { by: stop.by.or(by), ..stop });
            (self.stopped, self.usage) = (stopped.or(self.stopped.take()), other.usage);
            other.end.into_iter().for_each(|end| self.close(end));
        }
    }
}
