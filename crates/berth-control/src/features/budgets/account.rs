//! One LocalQueue's stored ledger, the runs that it lacks, and when those are to be written.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use berth_api::SmolStr;
use berth_api::resource::Key;
use berth_engine::Engine;
use jiff::Timestamp;

use super::ledger::{Ledger, MOST_RUNS, Run, RunId};
use crate::base::later;
use crate::store::ShownRun;

/// Runs share a write. It comes this long after the last one, unless somebody waits for it.
const INTERVAL: Duration = Duration::from_secs(20);
const SHORTEST_DELAY: Duration = Duration::from_secs(1);
/// A ledger that cannot be written must not keep quota from others, or a Workload from going, for good.
const PATIENCE: Duration = Duration::from_secs(60);

/// How soon a Workload's held write needs the ledger.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Urgency {
    None,
    /// Somebody waits for the Workload to go.
    Deletion,
    /// Quota comes back with that write.
    Release,
}

#[derive(Clone, Default)]
pub(super) struct Account {
    /// It is `None` while there is no ConfigMap. The error says why it cannot be read.
    stored: Option<Result<Ledger, String>>,
    /// The key is the UID, the start of the run, and the start of this part of it.
    unstored: BTreeMap<(SmolStr, i64, i64), Run>,
    /// Holds the sums of the stored and the unstored runs.
    sums: Ledger,
    /// When the unstored runs are to be written, and whether quota waits for that.
    due: Option<(Timestamp, bool)>,
    written_at: Option<Timestamp>,
    /// Holds the Workloads whose writes wait for the next version.
    waiting: BTreeSet<Key>,
    awaited_since: Option<Timestamp>,
    /// The last second at which usage went unrecorded, or was lost with the ledger.
    gap_until: Option<i64>,
}

impl Account {
    pub(super) fn ledger(&self) -> Option<&Ledger> {
        self.stored.as_ref()?.as_ref().ok()
    }

    pub(super) fn fault(&self) -> Option<&String> {
        self.stored.as_ref()?.as_ref().err()
    }

    pub(super) fn sums(&self) -> &Ledger {
        &self.sums
    }

    pub(super) fn unstored(&self) -> Vec<&Run> {
        self.unstored.values().collect()
    }

    pub(super) fn due(&self) -> Option<(Timestamp, bool)> {
        self.due.filter(|_| !self.unstored.is_empty())
    }

    pub(super) fn was_written_since(&self, second: i64) -> bool {
        self.written_at.is_some_and(|at| at.as_second() >= second)
    }

    pub(super) fn gap_until(&self) -> Option<i64> {
        self.gap_until
    }

    pub(super) fn note_gap(&mut self, until: i64) {
        self.gap_until = self.gap_until.max(Some(until));
    }

    pub(super) fn is_awaited_by(&self, workload: &Key) -> bool {
        self.waiting.contains(workload)
    }

    fn last_unstored(&self, uid: &SmolStr, start: i64) -> Option<&Run> {
        let parts = (uid.clone(), start, i64::MIN)..=(uid.clone(), start, i64::MAX);
        self.unstored.range(parts).next_back().map(|(_, run)| run)
    }

    pub(super) fn has_unstored(&self, uid: &SmolStr, start: i64) -> bool {
        self.last_unstored(uid, start).is_some()
    }

    /// Returns how far the run is counted, stored or not.
    pub(super) fn counted(&self, uid: &SmolStr, start: i64) -> Option<&RunId> {
        self.last_unstored(uid, start).map(|run| &run.run_id).or_else(|| self.ledger()?.listed(uid, start))
    }

    /// Returns the second from which a run is not counted yet. A Workload may have shown it for long.
    pub(super) fn uncounted_from(&self, uid: &SmolStr, run: &ShownRun) -> Option<i64> {
        let is_old = || run.end.zip(self.ledger()).is_some_and(|(end, ledger)| end.noted_at < ledger.horizon);
        match self.counted(uid, run.start) {
            Some(counted) => counted.open.then_some(counted.end),
            None => (!is_old()).then_some(run.start),
        }
    }

    pub(super) fn enter(&mut self, local_queue: &Key, run: Run, engine: &Engine, now: Timestamp) {
        if self.sums.local_queue.is_empty() {
            self.sums = Ledger::new(local_queue.text().clone());
        }
        self.sums.add(&run, engine);
        self.unstored.insert(run.key(), run);
        let is_full = self.unstored.len() >= MOST_RUNS;
        let interval_ends = self.written_at.filter(|_| !is_full).map(|at| later(at, INTERVAL));
        self.hurry(interval_ends.into_iter().fold(later(now, SHORTEST_DELAY), Ord::max), false);
    }

    fn hurry(&mut self, time: Timestamp, is_urgent: bool) {
        let (earlier, was_urgent) = self.due.unwrap_or((time, false));
        self.due = Some((time.min(earlier), is_urgent || was_urgent));
    }

    /// Notes that the Workload waits for the next version. Returns until when, or `None` if it is to wait no longer.
    pub(super) fn await_write(
        &mut self,
        workload: &Key,
        urgency: Urgency,
        now: Timestamp,
    ) -> Option<Timestamp> {
        match urgency {
            Urgency::None => {}
            Urgency::Deletion => {
                self.hurry(self.written_at.map_or(now, |at| later(at, SHORTEST_DELAY).max(now)), false)
            }
            Urgency::Release => self.hurry(now, true),
        }
        let (due, _) = self.due().filter(|_| self.fault().is_none())?;
        let since = self.awaited_since.into_iter().fold(due.max(now), Ord::min);
        self.awaited_since = Some(since);
        let until = Some(later(since, PATIENCE)).filter(|until| *until > now)?;
        self.waiting.insert(workload.clone());
        Some(until)
    }

    /// Takes in another version of the ConfigMap, and returns the Workloads that waited for one.
    pub(super) fn set_stored(
        &mut self,
        stored: Option<Result<Ledger, String>>,
        engine: &Engine,
        now: Option<Timestamp>,
    ) -> BTreeSet<Key> {
        if stored.is_none() {
            self.gap_until = self.gap_until.max(self.ledger().and_then(Ledger::last_end));
        }
        self.stored = stored;
        let mut sums = self.ledger().cloned().unwrap_or_else(|| Ledger::new(self.sums.local_queue.clone()));
        let (listed, before) = (std::mem::take(&mut sums.recent), std::mem::take(&mut self.unstored));
        let listed: BTreeMap<_, _> = listed.iter().map(|it| ((it.uid.clone(), it.start), it)).collect();
        let count = before.len();
        for ((uid, start, _), run) in before {
            if let Some(rest) = run.beyond(listed.get(&(uid, start)).copied()) {
                sums.add(&rest, engine);
                self.unstored.insert(rest.key(), rest);
            }
        }
        if let Some(now) = now.filter(|_| self.unstored.len() < count) {
            let next = if self.unstored.len() < MOST_RUNS { later(now, INTERVAL) } else { now };
            (self.written_at, self.due) = (Some(now), (!self.unstored.is_empty()).then_some((next, false)));
        }
        (self.sums, self.awaited_since) = (sums, None);
        std::mem::take(&mut self.waiting)
    }
}
