//! Which runs have ended, and which writes must wait until the ledger has them.

use std::time::Duration;

use berth_api::resource::Key;
use berth_engine::WorkloadId;

use jiff::Timestamp;

use super::ledger::{Ledger, Mark, Run};
use super::ledger_name;
use crate::agenda::later;
use crate::control::{Control, Mode};
use crate::index::WorkloadEntry;
use crate::lifecycle::conditions::{ADMITTED, Conditions, EVICTED, FINISHED};
use crate::reconcile::{Action, Cluster, Plan, Write};
use crate::source::{Source, Target};

/// A ledger that cannot be written must not keep quota from others for good.
const PATIENCE: Duration = Duration::from_secs(60);

impl WorkloadEntry {
    /// The start of the run that its status shows. A variant's run is its parent's.
    pub(super) fn run_start(&self) -> Option<i64> {
        self.since(ADMITTED).filter(|_| self.status.admission.is_some() && !self.is_variant()).map(|it| it.0)
    }

    /// The end of that run, if its status shows one.
    pub(super) fn run_end(&self) -> Option<i64> {
        self.since(FINISHED).or_else(|| self.since(EVICTED).filter(|_| self.held().is_none())).map(|it| it.0)
    }
}

impl Cluster<'_> {
    /// A run that has not ended is taken up to now. One of no length is none.
    pub(super) fn run(&self, workload: &WorkloadEntry) -> Option<Run> {
        let (start, end) = (workload.run_start()?, workload.run_end().unwrap_or(self.now.as_second()));
        let admission = workload.status.admission.as_deref().filter(|_| end > start)?;
        Some(Run {
            mark: Mark { name: workload.key.name().into(), uid: workload.uid.clone(), start, end },
            cluster_queue: admission.cluster_queue.clone(),
            cohorts: self.scheduler.engine.cohort_path(&admission.cluster_queue),
            amounts: WorkloadEntry::billed_amounts(admission).collect(),
        })
    }

    pub(super) fn is_accounted(&self, workload: &WorkloadEntry) -> bool {
        let engine = &self.scheduler.engine;
        engine.keeps_time()
            && (self.in_force(workload).is_accounted || engine.has_budget("", workload.local_queue.text()))
    }

    /// Whether the ledger lacks the run of a Workload that may have shown it for long.
    pub(super) fn is_uncounted(&self, workload: &WorkloadEntry) -> bool {
        let horizon =
            self.index.books.of(&workload.local_queue).and_then(|book| Some(book.ledger()?.horizon));
        self.index.books.is_open(workload) && workload.run_end().is_none_or(|end| Some(end) >= horizon)
    }
}

impl Control {
    /// Counts the Workload's run as ended, unless that is known.
    pub(crate) fn close_run(&mut self, workload: &WorkloadEntry, now: Timestamp) {
        let run = self.closable(workload, now);
        self.enter_runs(&workload.local_queue, run.into_iter().collect());
    }

    pub(crate) fn close_run_of(&mut self, id: WorkloadId, now: Timestamp) {
        let workload = self.index.workloads.get(id);
        if let Some((queue, run)) =
            workload.and_then(|it| Some((it.local_queue.clone(), self.closable(it, now)?)))
        {
            self.enter_runs(&queue, vec![run]);
        }
    }

    fn closable(&self, workload: &WorkloadEntry, now: Timestamp) -> Option<Run> {
        let cluster = self.cluster(now);
        (self.keeps_books() && cluster.is_accounted(workload) && self.index.books.is_open(workload))
            .then(|| cluster.run(workload))?
    }

    fn keeps_books(&self) -> bool {
        matches!(self.mode, Mode::Leading | Mode::Offline)
            && self.scheduler.engine.keeps_time()
            && self.is_current()
    }

    /// The Workload at `key` has been stored or removed. `before` is the version that it replaced.
    pub(crate) fn follow_run(&mut self, key: &Key, before: Option<&WorkloadEntry>, now: Timestamp) {
        if !self.keeps_books() {
            return;
        }
        let found = self.index.workloads.find(key);
        let after = found.map(|(_, workload)| workload);
        let running = before.filter(|it| it.run_start().is_some() && it.run_end().is_none());
        let goes_on = running.is_some_and(|it| after.and_then(WorkloadEntry::run_start) == it.run_start());
        let has_ended =
            |it: &WorkloadEntry| it.run_end().is_some() && (goes_on || self.cluster(now).is_uncounted(it));
        if let Some((id, _)) = found.filter(|(_, it)| has_ended(it)) {
            self.close_run_of(id, now);
        }
        running.filter(|_| !goes_on).into_iter().for_each(|it| self.close_run(it, now));
    }

    /// Looks for the LocalQueue's ended runs that are not counted, and tells the engine what it has spent.
    pub(crate) fn open_books(&mut self, local_queue: &Key) {
        if self.keeps_books() {
            // These runs have their own ends, so the time does not matter.
            let (now, workloads) = (Timestamp::UNIX_EPOCH, self.index.workloads.in_local_queue(local_queue));
            let ended =
                workloads.filter(|(_, it)| it.run_end().is_some() && self.cluster(now).is_uncounted(it));
            let runs = ended.filter_map(|(_, workload)| self.closable(workload, now)).collect();
            self.enter_runs(local_queue, runs);
            self.publish_spending(local_queue);
        }
    }

    fn enter_runs(&mut self, local_queue: &Key, runs: Vec<Run>) {
        if runs.is_empty() {
            return;
        }
        let name = ledger_name(local_queue);
        let book = self.index.books.0.entry(name.clone()).or_default();
        if book.sums.local_queue.is_empty() {
            book.sums = Ledger::new(local_queue.text().clone());
        }
        for run in runs {
            book.sums.add(&run);
            book.unstored.insert((run.mark.uid.clone(), run.mark.start), run);
        }
        self.publish_spending(local_queue);
        self.agenda.touch(self.ledger_target(&name));
    }

    /// Takes from a Workload's plan a write that would erase a run which the stored ledger lacks.
    pub(crate) fn await_ledger(&mut self, target: &Target, plan: &mut Plan, now: Timestamp) {
        let may_erase = target.source == Source::Workload && self.scheduler.engine.keeps_time();
        let write =
            plan.write.as_ref().filter(|write| may_erase && write.subject == *target && !write.dry_run);
        let Some((write, (slot, workload))) =
            write.and_then(|it| Some((it, self.index.workloads.find(&target.key)?)))
        else {
            return;
        };
        let Some(start) = workload.run_start().filter(|_| erases_run(write, workload)) else { return };
        let (queue, id) = (workload.local_queue.clone(), (workload.uid.clone(), start));
        if workload.run_end().is_none() && self.closable(workload, now).is_some() {
            self.close_run_of(slot, now);
            // It is spent now, and no longer promised.
            self.agenda.touch(target.clone());
        }
        let name = ledger_name(&queue);
        let Some(book) = self.index.books.0.get_mut(&name).filter(|it| !matches!(it.stored, Some(Err(_))))
        else {
            return;
        };
        let since = book.unstored.contains_key(&id).then(|| *book.awaited_since.get_or_insert(now));
        if let Some(until) = since.map(|since| later(since, PATIENCE)).filter(|until| *until > now) {
            plan.write = None;
            plan.wake_at = plan.wake_at.into_iter().chain([until]).min();
            book.waiting.insert(target.key.clone());
        }
    }
}

fn erases_run(write: &Write, workload: &WorkloadEntry) -> bool {
    let frees = |operation: &serde_json::Value| {
        operation["path"].as_str().is_some_and(|it| it.starts_with("/metadata/finalizers"))
    };
    match &write.action {
        Action::ApplyStatus { status, .. } => !status.holds(ADMITTED),
        Action::Patch(operations) => operations.iter().any(frees),
        Action::Delete => workload.finalizer.is_none(),
        _ => false,
    }
}
