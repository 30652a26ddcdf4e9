//! The stored record of what one LocalQueue's ended runs have used. `docs/budgets.md` describes the format.

use berth_api::SmolStr;
use berth_engine::{Amount, Seconds};
use serde::{Deserialize, Serialize};

const VERSION: u64 = 1;
const DAYS_KEPT: i64 = 400;
/// A ConfigMap holds 1 MiB.
const LARGEST: usize = 960 << 10;
/// A run is listed by name for this long after its end, since that end may be stored a little later.
const MARGIN: i64 = 300;
/// One write adds at most so many runs, and the list names at most so many.
const MOST_RUNS: usize = 500;

/// One admission of one Workload, from its start to its end.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Run {
    pub(crate) run_id: RunId,
    pub(crate) cluster_queue: SmolStr,
    pub(crate) cohorts: Vec<SmolStr>,
    pub(crate) amounts: Vec<(SmolStr, Amount)>,
}

/// It is told from others by `uid` and `start`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RunId {
    pub(crate) name: SmolStr,
    pub(crate) uid: SmolStr,
    pub(crate) start: i64,
    pub(crate) end: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Ledger {
    version: u64,
    pub(crate) local_queue: SmolStr,
    /// Every run that ended before this is counted.
    pub(crate) horizon: i64,
    /// Holds the other runs that are counted, and might be seen again.
    pub(crate) recent: Vec<RunId>,
    pub(crate) series: Vec<Series>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Series {
    pub(crate) cluster_queue: SmolStr,
    pub(crate) cohorts: Vec<SmolStr>,
    pub(crate) resource: SmolStr,
    /// Holds each day since the epoch that has any usage, in order, with the amount times seconds.
    pub(crate) days: Vec<(i32, Amount)>,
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
        if version != VERSION {
            return Err(format!("it has version {version}, and this Berth reads version {VERSION}"));
        }
        let ledger: Self = serde_json::from_str(text).map_err(|error| error.to_string())?;
        let is_sound =
            |it: &Series| it.days.is_sorted_by(|a, b| a.0 < b.0) && it.days.iter().all(|day| day.1 >= 0);
        match ledger.series.iter().all(is_sound) {
            true => Ok(ledger),
            false => Err("its days are out of order, or an amount is negative".to_owned()),
        }
    }

    pub(crate) fn lists(&self, uid: &str, start: i64) -> bool {
        self.recent.iter().any(|run_id| run_id.start == start && run_id.uid == uid)
    }

    /// Adds to the sums alone.
    pub(crate) fn add(&mut self, run: &Run) {
        let end = Seconds(run.run_id.end);
        let start = Seconds(run.run_id.start).max(Seconds::of_day(end.day() - DAYS_KEPT));
        for (resource, amount) in run.amounts.iter().filter(|(_, amount)| *amount > 0) {
            let is_its = |it: &Series| {
                (&it.cluster_queue, &it.cohorts, &it.resource) == (&run.cluster_queue, &run.cohorts, resource)
            };
            let place = self.series.iter().position(is_its).unwrap_or_else(|| {
                let (cluster_queue, cohorts) = (run.cluster_queue.clone(), run.cohorts.clone());
                self.series.push(Series {
                    cluster_queue,
                    cohorts,
                    resource: resource.clone(),
                    days: Vec::new(),
                });
                self.series.len() - 1
            });
            let days = &mut self.series[place].days;
            for (day, seconds) in start.days_until(end) {
                let (day, used) = (day.try_into().unwrap_or(0), amount.saturating_mul(seconds.into()));
                match days.binary_search_by_key(&day, |it| it.0) {
                    Ok(place) => days[place].1 = days[place].1.saturating_add(used),
                    Err(place) => days.insert(place, (day, used)),
                }
            }
        }
    }

    /// Returns the text of its next version, with the earliest of `unstored`, which must hold every ended run that it
    /// lacks.
    ///
    /// `shown_until` gives the end with which a listed run would be seen again, if its Workload still shows it.
    pub(crate) fn next(
        &self,
        mut unstored: Vec<&Run>,
        now: i64,
        shown_until: impl Fn(&RunId) -> Option<i64>,
    ) -> String {
        unstored.sort_by_key(|run| run.run_id.end);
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
        let mut next = Self { horizon, ..self.clone() };
        next.recent.retain(|run_id| shown_until(run_id).unwrap_or(run_id.end) >= horizon);
        for run in runs {
            next.add(run);
            next.recent.push(run.run_id.clone());
        }
        // This counts from what was stored before, so that one wild reading of the clock wipes out nothing.
        let newest = self.series.iter().filter_map(|series| Some(i64::from(series.days.last()?.0))).max();
        let (today, mut kept) = (newest.into_iter().fold(Seconds(now).day(), Ord::min), DAYS_KEPT);
        loop {
            let first = today - kept;
            next.series.iter_mut().for_each(|series| series.days.retain(|day| i64::from(day.0) > first));
            next.series.retain(|series| !series.days.is_empty());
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
        let run_id = RunId { name: "n".repeat(253).into(), uid: format!("{uid:036}").into(), start, end };
        let amounts = (0..resources).map(|index| (format!("example.com/r{index}").into(), 1 << 50)).collect();
        Run { run_id, cluster_queue: "team".into(), cohorts: vec!["lab".into()], amounts }
    }

    fn after(ledger: &Ledger, runs: &[Run], now: i64) -> (Ledger, usize) {
        let text = ledger.next(runs.iter().collect(), now, |_| None);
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
        assert!(Ledger::read(r#"{"version": 2}"#).unwrap_err().contains("version 2"));
    }
}
