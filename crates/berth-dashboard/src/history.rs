//! Each queue's figures over time, in bounded memory.

use std::collections::HashMap;

use berth_api::SmolStr;
use berth_api::resource::Key;
use berth_api::v1beta2::ResourceGroup;
use berth_control::mirror::{Mirror, WorkloadEvent};
use serde::{Deserialize, Serialize};

pub(crate) const SPAN_SECONDS: i64 = 24 * 3600;
/// The limit for all queues together, unless that leaves each queue fewer than its minimum.
const MAX_SAMPLES: usize = 100_000;
const SAMPLES_PER_QUEUE: std::ops::RangeInclusive<usize> = 8..=240;
const MAX_QUOTAS: usize = 16;

/// A ClusterQueue's key has no namespace.
#[derive(Default)]
pub(crate) struct History(HashMap<Key, Series>, bool);

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Series {
    /// The flavor and resource of each place in a sample's `used`.
    quotas: Vec<(SmolStr, SmolStr)>,
    samples: Vec<Sample>,
    /// The periods in which no dashboard ran.
    gaps: Vec<(i64, i64)>,
    /// The waits since the last sample.
    #[serde(skip)]
    waits: Waits,
}

const SAVED_VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Saved<S> {
    version: u64,
    at: i64,
    /// Each has its namespace and its name.
    queues: Vec<(String, String, S)>,
}

/// A sample is valid until the next one.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Sample {
    at: i64,
    waiting: i32,
    running: i32,
    used: Box<[f64]>,
    /// The nominal quotas of that time, in the same places. A LocalQueue has none.
    nominal: Box<[f64]>,
    waits: Waits,
}

/// The waits of the Workloads that were admitted, in seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Waits {
    count: i64,
    sum: i64,
    longest: i64,
}

impl Waits {
    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.sum = self.sum.saturating_add(other.sum);
        self.longest = self.longest.max(other.longest);
    }
}

impl History {
    pub(crate) fn of(&self, queue: &Key) -> Option<&Series> {
        self.0.get(queue)
    }

    /// Returns true once saved charts have been put in place, whose last samples are out of date.
    pub(crate) fn is_restored(&self) -> bool {
        self.1
    }

    pub(crate) fn saved(&self, at: i64) -> String {
        let queues = self
            .0
            .iter()
            .map(|(key, series)| (key.namespace().to_owned(), key.name().to_owned(), series))
            .collect();
        serde_json::to_string(&Saved { version: SAVED_VERSION, at, queues }).unwrap_or_default()
    }

    /// Puts what was [saved](Self::saved) in place of the few samples since the start.
    pub(crate) fn restore(&mut self, text: &str) {
        let Some(saved) =
            serde_json::from_str::<Saved<Series>>(text).ok().filter(|it| it.version == SAVED_VERSION)
        else {
            return;
        };
        let now = jiff::Timestamp::now().as_second();
        self.1 = true;
        for (namespace, name, mut series) in saved.queues {
            series.gaps.retain(|(_, until)| *until > now - SPAN_SECONDS);
            series.gaps.push((saved.at, now));
            self.0.insert(Key::new(&namespace, &name), series);
        }
    }

    pub(crate) fn note(&mut self, workload_event: &WorkloadEvent) {
        let Some(waited) = workload_event.waited else { return };
        let local = Key::new(&workload_event.workload.namespace, &workload_event.local_queue);
        for queue in [local, Key::cluster(&workload_event.cluster_queue)] {
            self.0.entry(queue).or_default().waits.add(Waits { count: 1, sum: waited, longest: waited });
        }
    }

    /// Queues that are gone are forgotten.
    pub(crate) fn sample<'a>(&mut self, mirror: &'a Mirror, at: i64) {
        let queues = mirror.cluster_queues().count() + mirror.local_queues().len();
        let room = (MAX_SAMPLES / queues.max(1)).clamp(*SAMPLES_PER_QUEUE.start(), *SAMPLES_PER_QUEUE.end());
        let mut before = std::mem::replace(&mut self.0, HashMap::with_capacity(queues));
        let mut record =
            |key: Key,
             counts,
             groups: &[ResourceGroup],
             used: &mut dyn Iterator<Item = (&'a SmolStr, &'a SmolStr, f64)>| {
                let mut series = before.remove(&key).unwrap_or_default();
                series.record(at, counts, used, groups, room);
                self.0.insert(key, series);
            };
        for queue in mirror.cluster_queues() {
            let status = &queue.status;
            let mut used = status.flavors_reservation.iter().flat_map(|flavor| {
                flavor.resources.iter().map(|it| (&flavor.name, &it.name, it.total.to_f64()))
            });
            let counts = (mirror.waiting_for(&queue.metadata.name), status.admitted_workloads);
            record(Key::cluster(&queue.metadata.name), counts, &queue.spec.resource_groups, &mut used);
        }
        for (key, queue) in mirror.local_queues() {
            let status = &queue.status;
            let mut used = status.flavors_reservation.iter().flat_map(|flavor| {
                flavor.resources.iter().map(|it| (&flavor.name, &it.name, it.total.to_f64()))
            });
            record(key.clone(), (mirror.waiting_in(key), status.admitted_workloads), &[], &mut used);
        }
    }
}

fn nominal_quota(groups: &[ResourceGroup], flavor: &str, resource: &str) -> f64 {
    let offered = groups.iter().flat_map(|group| &group.flavors).filter(|it| it.name == flavor);
    offered
        .flat_map(|it| &it.resources)
        .find(|it| it.name == resource)
        .map_or(0.0, |it| it.nominal_quota.to_f64())
}

impl Series {
    fn record<'a>(
        &mut self,
        at: i64,
        (waiting, running): (i32, i32),
        amounts: impl Iterator<Item = (&'a SmolStr, &'a SmolStr, f64)>,
        groups: &[ResourceGroup],
        room: usize,
    ) {
        let mut used = vec![0.0; self.quotas.len()];
        for (flavor, resource, amount) in amounts {
            match self.quotas.iter().position(|it| (&it.0, &it.1) == (flavor, resource)) {
                Some(place) => used[place] = amount,
                None if amount > 0.0 && self.quotas.len() < MAX_QUOTAS => {
                    self.quotas.push((flavor.clone(), resource.clone()));
                    used.push(amount);
                }
                None => {}
            }
        }
        let quotas = self.quotas.iter().filter(|_| !groups.is_empty());
        let nominal: Box<[_]> =
            quotas.map(|(flavor, resource)| nominal_quota(groups, flavor, resource)).collect();
        let waits = std::mem::take(&mut self.waits);
        let is_alike = |last: &Sample| {
            (last.waiting, last.running, &*last.used, &last.nominal)
                == (waiting, running, &used[..], &nominal)
        };
        if waits.count > 0 || !self.samples.last().is_some_and(is_alike) {
            self.samples.push(Sample { at, waiting, running, used: used.into(), nominal, waits });
        }
        // The last sample before the span is kept, since it gives the state at the span's start.
        let expired = self.samples.partition_point(|it| it.at < at - SPAN_SECONDS);
        self.samples.drain(..expired.saturating_sub(1));
        if self.samples.len() > room {
            self.thin(at, room / 2);
        }
    }

    /// Keeps the first sample, and the last of each of `parts` equal periods. No wait is lost.
    fn thin(&mut self, now: i64, parts: usize) {
        let mut samples = std::mem::take(&mut self.samples).into_iter();
        self.samples.extend(samples.next());
        let start = self.samples.first().map_or(now, |it| it.at.clamp(now - SPAN_SECONDS, now));
        let width = (now - start) / i64::try_from(parts).unwrap_or(1).max(1) + 1;
        let part = |sample: &Sample| (sample.at.clamp(start, now) - start) / width;
        for mut sample in samples {
            let has_several = self.samples.len() > 1;
            if let Some(merged) = self.samples.pop_if(|last| has_several && part(last) >= part(&sample)) {
                sample.waits.add(merged.waits);
            }
            self.samples.push(sample);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(series: &mut Series, at: i64, waiting: i32) {
        series.record(at, (waiting, 0), [(&"plain".into(), &"cpu".into(), 2.0)].into_iter(), &[], 40);
    }

    #[test]
    fn a_queue_at_rest_takes_one_sample() {
        let mut series = Series::default();
        (0..100).for_each(|at| record(&mut series, at, 3));
        assert_eq!((series.samples.len(), &*series.samples[0].used), (1, &[2.0][..]));
    }

    #[test]
    fn saved_charts_come_back_with_a_gap() {
        let (mut series, key) = (Series::default(), Key::cluster("team"));
        record(&mut series, 5, 3);
        let mut restarted = History::default();
        restarted.restore(&History([(key.clone(), series)].into(), false).saved(9));
        let series = restarted.of(&key).unwrap();
        assert_eq!((series.samples[0].waiting, series.gaps[0].0), (3, 9));
    }

    #[test]
    fn a_busy_queue_keeps_its_whole_span_and_every_wait_within_its_room() {
        let mut series = Series::default();
        for step in 0..3000 {
            series.waits.add(Waits { count: 1, sum: 5, longest: 5 });
            record(&mut series, i64::from(step) * 60, step);
            assert!(series.samples.len() <= 40);
            assert_eq!(series.samples.last().unwrap().waiting, step);
            if step == 1000 {
                assert_eq!(series.samples.iter().map(|it| it.waits.count).sum::<i64>(), 1001);
            }
        }
        let edge = 2999 * 60 - SPAN_SECONDS;
        assert!(series.samples[0].at <= edge && series.samples[1].at >= edge);
    }
}
