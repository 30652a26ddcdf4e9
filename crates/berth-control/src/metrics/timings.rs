//! How fast the manager itself works: its decisions, its requests and its watches.

use std::collections::BTreeMap;
use std::mem::take;
use std::time::Duration;

use jiff::Timestamp;

use super::catalog::Metric;
use super::meters::{Meters, Subject};
use super::series::SeriesSet;
use crate::base::{Failure, Lane, Outbox, Source, SubQueue, Versions, WorkQueue};
use crate::scheduler::Scheduler;
use crate::store::Store;

#[derive(Default)]
pub(crate) struct Timings {
    /// Counts the cycles since [`Meters::time_advance`] that had no success, and those that had one.
    cycles: [u32; 2],
    /// Holds for each kind written so far one version that its watch still owes, and since when.
    owed: BTreeMap<Source, Option<(u64, Timestamp)>>,
    /// Holds the longest turn of each of the last two minutes, by the minute since the epoch.
    longest_turns: BTreeMap<i64, Duration>,
}

impl Meters {
    pub(crate) fn note_cycle(&mut self, succeeded: bool) {
        let count = &mut self.timings.cycles[usize::from(succeeded)];
        *count = count.saturating_add(1);
    }

    /// Records how long the last `advance` took. Its cycles share that time equally.
    pub(crate) fn time_advance(&mut self, store: &Store, scheduler: &Scheduler, took: Duration) {
        let [refused, succeeded] = take(&mut self.timings.cycles);
        if (refused, succeeded) == (0, 0) {
            return;
        }
        let each = took.as_secs_f64() / (f64::from(refused) + f64::from(succeeded));
        self.count(store, scheduler, &Subject::Manager, Metric::DecisionDuration, &[], took.as_secs_f64());
        for (result, cycles) in [("inadmissible", refused), ("success", succeeded)] {
            self.count(store, scheduler, &Subject::Manager, Metric::Attempts, &[result], cycles.into());
            (0..cycles).for_each(|_| {
                self.count(store, scheduler, &Subject::Manager, Metric::AttemptDuration, &[result], each)
            });
        }
    }

    /// Tells the metrics for how long the loop was busy before it could wait again.
    pub(crate) fn time_turn(&mut self, now: Timestamp, took: Duration) {
        let (turns, minute) = (&mut self.timings.longest_turns, now.as_second() / 60);
        turns.retain(|own, _| (minute - 1..=minute).contains(own));
        turns.entry(minute).and_modify(|longest| *longest = took.max(*longest)).or_insert(took);
    }

    /// Tells the metrics how long a request took, and how it ended.
    pub(crate) fn time_request(
        &mut self,
        store: &Store,
        scheduler: &Scheduler,
        lane: Lane,
        took: Duration,
        failure: Option<&Failure>,
    ) {
        let result = match failure {
            None => "ok",
            Some(Failure::Gone) => "gone",
            Some(Failure::Conflict) => "conflict",
            Some(Failure::Throttled(_)) => "throttled",
            Some(Failure::Refused { .. }) => "refused",
            Some(Failure::Unanswered(_)) => "unanswered",
        };
        self.count(store, scheduler, &Subject::Manager, Metric::Requests, &[lane_name(lane), result], 1.0);
        self.count(
            store,
            scheduler,
            &Subject::Manager,
            Metric::RequestDuration,
            &[lane_name(lane)],
            took.as_secs_f64(),
        );
    }

    /// A write was stored as this version. One write of each kind at a time is followed to its watch.
    pub(crate) fn await_watch(
        &mut self,
        store: &Store,
        scheduler: &Scheduler,
        source: Source,
        version: u64,
        now: Timestamp,
    ) {
        self.timings.owed.entry(source).or_default().get_or_insert((version, now));
        self.time_watch(store, scheduler, source, now);
    }

    pub(crate) fn time_watch(
        &mut self,
        store: &Store,
        scheduler: &Scheduler,
        source: Source,
        now: Timestamp,
    ) {
        let Some(owed) = self.timings.owed.get_mut(&source) else { return };
        let delivered = store.versions(source).map_or(u64::MAX, Versions::delivered);
        if let Some((_, since)) = owed.take_if(|(version, _)| *version <= delivered) {
            let kind = source.resource().kind;
            self.count(
                store,
                scheduler,
                &Subject::Manager,
                Metric::WatchLag,
                &[&kind],
                seconds_between(since, now),
            );
        }
    }

    pub(super) fn timing_gauges(&self, work_queue: &WorkQueue, outbox: &Outbox, now: Timestamp) -> SeriesSet {
        let mut series_set = SeriesSet::default();
        let longest_turn = self.timings.longest_turns.values().max();
        series_set.add(Metric::LongestTurn, &[], longest_turn.map_or(0.0, Duration::as_secs_f64));
        for lane in [Lane::Decide, Lane::Create, Lane::Tidy, Lane::Inform] {
            let mut queued = work_queue.length_of(SubQueue::Of(lane));
            if lane == Lane::Inform {
                queued += work_queue.length_of(SubQueue::QueueStatus) + outbox.len();
            }
            series_set.add(Metric::QueuedRequests, &[lane_name(lane)], queued as f64);
        }
        for (source, owed) in &self.timings.owed {
            let behind = owed.map_or(0.0, |(_, since)| seconds_between(since, now));
            series_set.add(Metric::WatchBehind, &[&source.resource().kind], behind);
        }
        series_set
    }
}

fn lane_name(lane: Lane) -> &'static str {
    match lane {
        Lane::Decide => "decide",
        Lane::Create => "create",
        Lane::Tidy => "tidy",
        Lane::Inform => "inform",
    }
}

pub(super) fn seconds_between(start: Timestamp, end: Timestamp) -> f64 {
    end.duration_since(start).as_secs_f64().max(0.0)
}
