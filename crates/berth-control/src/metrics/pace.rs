//! How fast the manager itself works: its decisions, its requests and its watches.

use std::collections::BTreeMap;
use std::mem::take;
use std::time::Duration;

use jiff::Timestamp;

use super::book::Book;
use super::catalog::Metric;
use super::meters::Subject;
use crate::agenda::{Lane, Line};
use crate::control::Control;
use crate::request::Failure;
use crate::source::Source;

#[derive(Default)]
pub(crate) struct Pace {
    /// The cycles that have run since [`Control::time_advance`]: without a success, and with one.
    cycles: [u32; 2],
    /// For each kind written so far, one version that its watch still owes, and since when.
    owed: BTreeMap<Source, Option<(u64, Timestamp)>>,
    /// By the minute since the epoch, for the last two.
    longest_turns: BTreeMap<i64, Duration>,
}

impl Pace {
    pub(crate) fn note_cycle(&mut self, succeeded: bool) {
        let count = &mut self.cycles[usize::from(succeeded)];
        *count = count.saturating_add(1);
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

impl Control {
    /// Tells the metrics how long the last [`Self::advance`] took. Its cycles share that time equally.
    pub fn time_advance(&mut self, took: Duration) {
        let [refused, succeeded] = take(&mut self.meters.pace.cycles);
        if (refused, succeeded) == (0, 0) {
            return;
        }
        let each = took.as_secs_f64() / (f64::from(refused) + f64::from(succeeded));
        self.count(&Subject::Manager, Metric::DecisionDuration, &[], took.as_secs_f64());
        for (result, cycles) in [("inadmissible", refused), ("success", succeeded)] {
            self.count(&Subject::Manager, Metric::Attempts, &[result], cycles.into());
            (0..cycles).for_each(|_| self.count(&Subject::Manager, Metric::AttemptDuration, &[result], each));
        }
    }

    /// Tells the metrics for how long the loop was busy before it could wait again.
    pub fn time_turn(&mut self, now: Timestamp, took: Duration) {
        let (turns, minute) = (&mut self.meters.pace.longest_turns, now.as_second() / 60);
        turns.retain(|own, _| (minute - 1..=minute).contains(own));
        turns.entry(minute).and_modify(|longest| *longest = took.max(*longest)).or_insert(took);
    }

    /// Tells the metrics how long a request took, and how it ended.
    pub fn time_request(&mut self, lane: Lane, took: Duration, failure: Option<&Failure>) {
        let result = match failure {
            None => "ok",
            Some(Failure::Gone) => "gone",
            Some(Failure::Conflict) => "conflict",
            Some(Failure::Throttled(_)) => "throttled",
            Some(Failure::Refused { .. }) => "refused",
            Some(Failure::Unanswered(_)) => "unanswered",
        };
        self.count(&Subject::Manager, Metric::Requests, &[lane_name(lane), result], 1.0);
        self.count(&Subject::Manager, Metric::RequestDuration, &[lane_name(lane)], took.as_secs_f64());
    }

    /// A write was stored as this version. One write of each kind at a time is followed to its watch.
    pub(crate) fn await_watch(&mut self, source: Source, version: u64, now: Timestamp) {
        self.meters.pace.owed.entry(source).or_default().get_or_insert((version, now));
        self.time_watch(source, now);
    }

    pub(crate) fn time_watch(&mut self, source: Source, now: Timestamp) {
        let Some(owed) = self.meters.pace.owed.get_mut(&source) else { return };
        let delivered = self.versions.get(&source).map_or(u64::MAX, |versions| versions.delivered);
        if let Some((_, since)) = owed.take_if(|(version, _)| *version <= delivered) {
            let kind = source.resource().kind;
            self.count(&Subject::Manager, Metric::WatchLag, &[&kind], seconds_between(since, now));
        }
    }

    pub(super) fn pace_gauges(&self, now: Timestamp) -> Book {
        let mut book = Book::default();
        let longest_turn = self.meters.pace.longest_turns.values().max();
        book.add(Metric::LongestTurn, &[], longest_turn.map_or(0.0, Duration::as_secs_f64));
        for lane in [Lane::Decide, Lane::Create, Lane::Tidy, Lane::Inform] {
            let mut queued = self.agenda.length_of(Line::Of(lane));
            if lane == Lane::Inform {
                queued += self.agenda.length_of(Line::QueueStatus) + self.outbox.len();
            }
            book.add(Metric::QueuedRequests, &[lane_name(lane)], queued as f64);
        }
        for (source, owed) in &self.meters.pace.owed {
            let behind = owed.map_or(0.0, |(_, since)| seconds_between(since, now));
            book.add(Metric::WatchBehind, &[&source.resource().kind], behind);
        }
        book
    }
}
