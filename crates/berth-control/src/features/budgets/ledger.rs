//! The stored record of what one LocalQueue's ended runs have used. `docs/budgets.md` describes the format.

use std::collections::BTreeSet;
use std::ops::Range;

use berth_api::SmolStr;
use berth_engine::{Amount, Engine, Seconds, Usage};
use serde::{Deserialize, Serialize};

/// Version 1 lacks only fields that have defaults, so it is read as it is and written back as this one.
const VERSION: u64 = 2;
const DAYS_KEPT: i64 = 400;
/// A ConfigMap holds 1 MiB.
const LARGEST: usize = 960 << 10;
/// A run is listed by name for this long after its end, since that end may be stored a little later.
const MARGIN: i64 = 300;
/// One write adds at most so many runs, and the list names at most so many.
pub(super) const MOST_RUNS: usize = 500;

/// One admission of one Workload, or the part of it between two resizes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Run {
    pub(crate) run_id: RunId,
    /// The seconds that are billed.
    pub(crate) span: Range<i64>,
    pub(crate) cluster_queue: SmolStr,
    pub(crate) cohorts: Vec<SmolStr>,
    pub(crate) usage: Vec<Usage>,
}

/// It is told from others by `uid` and `start`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RunId {
    pub(crate) name: SmolStr,
    pub(crate) uid: SmolStr,
    pub(crate) start: i64,
    /// When its end was noticed.
    pub(crate) end: i64,
    /// It goes on, and is counted up to `end`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) open: bool,
}

impl Run {
    pub(super) fn key(&self) -> (SmolStr, i64, i64) {
        (self.run_id.uid.clone(), self.run_id.start, self.span.start)
    }

    /// Returns what a ledger that lists the run in that way lacks of it.
    pub(super) fn beyond(mut self, listed: Option<&RunId>) -> Option<Self> {
        let Some(listed) = listed else { return Some(self) };
        let is_news = listed.open && (!self.run_id.open || self.span.end > listed.end);
        self.span = self.span.start.max(listed.end)..self.span.end.max(listed.end);
        is_news.then_some(self)
    }
}

/// Days since the epoch, in order, each with an amount times seconds.
type Days = Vec<(i32, Amount)>;

fn add_to(days: &mut Days, day: i64, amount: Amount) {
    let day = day.try_into().unwrap_or(0);
    match days.binary_search_by_key(&day, |it| it.0) {
        Ok(place) => days[place].1 = days[place].1.saturating_add(amount),
        Err(place) => days.insert(place, (day, amount)),
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Ledger {
    pub(super) version: u64,
    pub(crate) local_queue: SmolStr,
    /// What ran before this second may be missing: the ledger began then, or has dropped its oldest days.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) complete_from: Option<i64>,
    /// Every run that ended before this is counted.
    pub(crate) horizon: i64,
    /// Holds the other runs that are counted, and might be seen again.
    pub(crate) recent: Vec<RunId>,
    pub(crate) series: Vec<Series>,
    /// Holds the recent use of those who have run here, where fair shares need it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) recent_use: Vec<(crate::scheduler::Member, crate::scheduler::Average)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Series {
    pub(crate) cluster_queue: SmolStr,
    pub(crate) cohorts: Vec<SmolStr>,
    pub(crate) resource: SmolStr,
    /// It is empty for what version 1 recorded.
    #[serde(default)]
    pub(crate) flavor: SmolStr,
    pub(crate) days: Days,
    /// What the same days cost. Usage that had no price is in a series without costs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) costs: Days,
}

impl Ledger {
    pub(crate) fn new(local_queue: SmolStr) -> Self {
        Self { version: VERSION, local_queue, ..Self::default() }
    }

    pub(crate) fn read(text: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        let Versioned { version } = serde_json::from_str(text).map_err(|error| error.to_string())?;
        if !(1..=VERSION).contains(&version) {
            return Err(format!("it has version {version}, and this Berth reads versions 1 to {VERSION}"));
        }
        let ledger: Self = serde_json::from_str(text).map_err(|error| error.to_string())?;
        let is_sound = |days: &Days| days.is_sorted_by(|a, b| a.0 < b.0) && days.iter().all(|day| day.1 >= 0);
        match ledger.series.iter().all(|it| is_sound(&it.days) && is_sound(&it.costs)) {
            true => Ok(ledger),
            false => Err("its days are out of order, or an amount is negative".to_owned()),
        }
    }

    pub(super) fn listed(&self, uid: &str, start: i64) -> Option<&RunId> {
        self.recent.iter().find(|run_id| run_id.start == start && run_id.uid == uid)
    }

    /// Returns a second by which all the runs that it counts had ended.
    pub(super) fn last_end(&self) -> Option<i64> {
        self.recent.iter().map(|run_id| run_id.end).chain([self.horizon]).max()
    }

    /// Adds to the sums alone. The engine has the prices and the queue's calendar.
    pub(super) fn add(&mut self, run: &Run, engine: &Engine) {
        let (end, calendar) = (Seconds(run.span.end), engine.calendar(&run.cluster_queue));
        let span = Seconds(run.span.start).max(Seconds::of_day(end.day() - DAYS_KEPT))..end;
        for usage in run.usage.iter().filter(|usage| usage.amount > 0) {
            let prices = engine.prices(&usage.flavor).cloned().unwrap_or_default();
            for (part, cost) in prices.split(&usage.resource, usage.amount, span.clone()) {
                let series = self.series_for(run, usage, cost.is_some());
                for (day, seconds) in calendar.days(part) {
                    add_to(&mut series.days, day, usage.amount.saturating_mul(seconds.into()));
                    cost.into_iter()
                        .for_each(|cost| add_to(&mut series.costs, day, cost.saturating_mul(seconds.into())));
                }
            }
        }
    }

    fn series_for(
        &mut self,
        run: &Run,
        Usage { flavor, resource, .. }: &Usage,
        is_priced: bool,
    ) -> &mut Series {
        let is_its = |it: &Series| {
            (&it.cluster_queue, &it.cohorts, &it.resource, &it.flavor)
                == (&run.cluster_queue, &run.cohorts, resource, flavor)
                && it.costs.is_empty() != is_priced
        };
        let place = self.series.iter().position(is_its).unwrap_or_else(|| {
            let (cluster_queue, cohorts, resource, flavor) =
                (run.cluster_queue.clone(), run.cohorts.clone(), resource.clone(), flavor.clone());
            self.series.push(Series {
                cluster_queue,
                cohorts,
                resource,
                flavor,
                days: Vec::new(),
                costs: Vec::new(),
            });
            self.series.len() - 1
        });
        &mut self.series[place]
    }

    /// Drops the days up to that one.
    fn forget_until(&mut self, last: i64) {
        if self.series.iter().any(|series| series.days.first().is_some_and(|day| i64::from(day.0) <= last)) {
            self.complete_from = self.complete_from.max(Some(Seconds::of_day(last + 1).0));
        }
        for days in self.series.iter_mut().flat_map(|series| [&mut series.days, &mut series.costs]) {
            days.retain(|day| i64::from(day.0) > last);
        }
        self.series.retain(|series| !series.days.is_empty());
    }

    /// Returns the text of its next version, with the earliest of `unstored`, which must hold every ended run that it
    /// lacks.
    ///
    /// `shown_until` gives the end with which a listed run would be seen again, if its Workload still shows it.
    pub(crate) fn next(
        &self,
        mut unstored: Vec<&Run>,
        engine: &Engine,
        now: i64,
        shown_until: impl Fn(&RunId) -> Option<i64>,
    ) -> String {
        unstored.sort_by_key(|run| (run.run_id.end, run.span.start));
        let (runs, later) = unstored.split_at(unstored.len().min(MOST_RUNS));
        let mut ends: Vec<_> =
            self.recent.iter().chain(runs.iter().map(|run| &run.run_id)).map(|it| it.end).collect();
        ends.sort_unstable();
        let wanted = ends
            .iter()
            .rev()
            .nth(MOST_RUNS)
            .into_iter()
            .fold(now - MARGIN, |most, end| most.max(end.saturating_add(1)));
        let horizon =
            later.first().map_or(wanted, |run| run.run_id.end.min(wanted)).min(now).max(self.horizon);
        let mut next = Self { version: VERSION, horizon, ..self.clone() };
        next.recent.retain(|run_id| shown_until(run_id).unwrap_or(run_id.end) >= horizon);
        for run in runs {
            next.add(run, engine);
            next.recent.push(run.run_id.clone());
        }
        // Only the last part of a run is listed.
        let mut listed = BTreeSet::new();
        next.recent.reverse();
        next.recent.retain(|run_id| listed.insert((run_id.uid.clone(), run_id.start)));
        next.recent.reverse();
        // This counts from what was stored before, so that one wild reading of the clock wipes out nothing.
        let newest = self.series.iter().filter_map(|series| Some(i64::from(series.days.last()?.0))).max();
        let (today, mut kept) = (newest.into_iter().fold(Seconds(now).day(), Ord::min), DAYS_KEPT);
        loop {
            next.forget_until(today - kept);
            let text = serde_json::to_string(&next).unwrap_or_default();
            if text.len() <= LARGEST || kept == 0 {
                return text;
            }
            kept = kept * 9 / 10;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: i64 = 86_400;

    fn run(uid: i64, start: i64, end: i64, resources: usize) -> Run {
        let run_id =
            RunId { name: "n".repeat(253).into(), uid: format!("{uid:036}").into(), start, end, open: false };
        let usage = |index| Usage {
            flavor: "plain".into(),
            resource: format!("example.com/r{index}").into(),
            amount: 1 << 50,
        };
        Run {
            run_id,
            span: start..end,
            cluster_queue: "team".into(),
            cohorts: vec!["lab".into()],
            usage: (0..resources).map(usage).collect(),
        }
    }

    fn after(ledger: &Ledger, runs: &[Run], now: i64) -> (Ledger, usize) {
        let text = ledger.next(runs.iter().collect(), &Engine::default(), now, |_| None);
        (Ledger::read(&text).unwrap(), text.len())
    }

    #[test]
    fn a_run_is_split_at_midnight_and_one_that_ends_before_it_starts_is_free() {
        let runs = [run(1, DAY - 10, DAY + 5, 1), run(2, DAY + 50, DAY + 20, 1)];
        assert_eq!(
            after(&Ledger::new("a/b".into()), &runs, DAY + 60).0.series[0].days,
            [(0, 10 << 50), (1, 5 << 50)]
        );
    }

    #[test]
    fn a_busy_year_fits_a_config_map_and_too_many_resources_cost_the_oldest_days() {
        for (resources, is_whole) in [(16, true), (128, false)] {
            let (year, _) = after(&Ledger::new("a/b".into()), &[run(0, 0, 366 * DAY, resources)], 366 * DAY);
            let burst: Vec<_> = (1..=500).map(|uid| run(uid, 366 * DAY, 366 * DAY + 9, 1)).collect();
            let (ledger, bytes) = after(&year, &burst, 366 * DAY + 9);
            assert!(bytes < 1 << 20, "{bytes}");
            assert_eq!(ledger.series[1].days.len() == 366, is_whole);
            assert_eq!(ledger.complete_from.is_none(), is_whole);
        }
    }

    #[test]
    fn the_horizon_never_passes_a_run_that_is_not_counted() {
        let runs: Vec<_> = (0..1200).map(|uid| run(uid, 0, 1 + uid, 1)).collect();
        let (ledger, _) = after(&Ledger::new("a/b".into()), &runs, 9999);
        assert_eq!((ledger.horizon, ledger.recent.len()), (501, 500));
    }

    #[test]
    fn a_later_version_is_refused() {
        assert!(Ledger::read(r#"{"version": 3}"#).unwrap_err().contains("version 3"));
    }
}
