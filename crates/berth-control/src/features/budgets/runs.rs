//! Which runs have ended, and which writes must wait until the ledger has them.

use std::time::Duration;

use berth_api::resource::Key;
use berth_engine::WorkloadId;
use jiff::Timestamp;

use super::config_maps::ledger_target;
use super::ledger::{Ledger, Run, RunId};
use super::{Budgets, ledger_name};
use crate::base::conditions::{ADMITTED, Conditions};
use crate::base::{Action, Effects, Plan, Source, Target, Write, later};
use crate::scheduler::{Scheduler, policy_for};
use crate::store::{Mode, Store, WorkloadEntry};

/// A ledger that cannot be written must not keep quota from others for good.
const PATIENCE: Duration = Duration::from_secs(60);

/// A run that has not ended is taken up to now. One of no length is none.
pub(super) fn run_of(scheduler: &Scheduler, workload: &WorkloadEntry, now: Timestamp) -> Option<Run> {
    let (start, end) = (workload.run_start()?, workload.run_end().unwrap_or(now.as_second()));
    let admission = workload.status.admission.as_deref().filter(|_| end > start)?;
    Some(Run {
        run_id: RunId { name: workload.key.name().into(), uid: workload.uid.clone(), start, end },
        cluster_queue: admission.cluster_queue.clone(),
        cohorts: scheduler.engine().cohort_path(&admission.cluster_queue),
        amounts: WorkloadEntry::billed_amounts(admission).collect(),
    })
}

pub(super) fn is_accounted(store: &Store, scheduler: &Scheduler, workload: &WorkloadEntry) -> bool {
    let engine = scheduler.engine();
    engine.has_time_rules()
        && (policy_for(store, scheduler, workload).is_accounted
            || engine.has_budget("", workload.local_queue.text()))
}

impl Budgets {
    /// Returns whether the ledger lacks the run of a Workload that may have shown it for long.
    pub(super) fn is_uncounted(&self, workload: &WorkloadEntry) -> bool {
        let horizon = self.of(&workload.local_queue).and_then(|account| Some(account.ledger()?.horizon));
        self.is_open(workload) && workload.run_end().is_none_or(|end| Some(end) >= horizon)
    }

    /// Counts the Workload's run as ended, unless that is known.
    pub(crate) fn close_run(
        &mut self,
        store: &Store,
        scheduler: &mut Scheduler,
        workload: &WorkloadEntry,
        now: Timestamp,
        effects: &mut Effects,
    ) {
        let run = self.closable(store, scheduler, workload, now);
        self.enter_runs(store, scheduler, &workload.local_queue, run.into_iter().collect(), effects);
    }

    pub(crate) fn close_run_of(
        &mut self,
        store: &Store,
        scheduler: &mut Scheduler,
        id: WorkloadId,
        now: Timestamp,
        effects: &mut Effects,
    ) {
        let workload = store.workloads().get(id);
        if let Some((queue, run)) =
            workload.and_then(|it| Some((it.local_queue.clone(), self.closable(store, scheduler, it, now)?)))
        {
            self.enter_runs(store, scheduler, &queue, vec![run], effects);
        }
    }

    fn closable(
        &self,
        store: &Store,
        scheduler: &Scheduler,
        workload: &WorkloadEntry,
        now: Timestamp,
    ) -> Option<Run> {
        (counts_usage(store, scheduler) && is_accounted(store, scheduler, workload) && self.is_open(workload))
            .then(|| run_of(scheduler, workload, now))?
    }

    /// The Workload at `key` has been stored or removed. `before` is the version that it replaced.
    pub(crate) fn on_workload_change(
        &mut self,
        store: &Store,
        scheduler: &mut Scheduler,
        key: &Key,
        before: Option<&WorkloadEntry>,
        now: Timestamp,
        effects: &mut Effects,
    ) {
        if !counts_usage(store, scheduler) {
            return;
        }
        let found = store.workloads().find(key);
        let after = found.map(|(_, workload)| workload);
        let running = before.filter(|it| it.run_start().is_some() && it.run_end().is_none());
        let goes_on = running.is_some_and(|it| after.and_then(WorkloadEntry::run_start) == it.run_start());
        let has_ended = |it: &WorkloadEntry| it.run_end().is_some() && (goes_on || self.is_uncounted(it));
        if let Some((id, _)) = found.filter(|(_, it)| has_ended(it)) {
            self.close_run_of(store, scheduler, id, now, effects);
        }
        running
            .filter(|_| !goes_on)
            .into_iter()
            .for_each(|it| self.close_run(store, scheduler, it, now, effects));
    }

    /// Looks for the LocalQueue's ended runs that are not counted, and tells the engine what it has spent.
    pub(crate) fn count_ended_runs(
        &mut self,
        store: &Store,
        scheduler: &mut Scheduler,
        local_queue: &Key,
        effects: &mut Effects,
    ) {
        if counts_usage(store, scheduler) {
            // These runs have their own ends, so the time does not matter.
            let (now, workloads) = (Timestamp::UNIX_EPOCH, store.workloads().in_local_queue(local_queue));
            let ended = workloads.filter(|(_, it)| it.run_end().is_some() && self.is_uncounted(it));
            let runs =
                ended.filter_map(|(_, workload)| self.closable(store, scheduler, workload, now)).collect();
            self.enter_runs(store, scheduler, local_queue, runs, effects);
            self.publish_spending(store, scheduler, local_queue);
        }
    }

    fn enter_runs(
        &mut self,
        store: &Store,
        scheduler: &mut Scheduler,
        local_queue: &Key,
        runs: Vec<Run>,
        effects: &mut Effects,
    ) {
        if runs.is_empty() {
            return;
        }
        let name = ledger_name(local_queue);
        let account = self.0.entry(name.clone()).or_default();
        if account.sums.local_queue.is_empty() {
            account.sums = Ledger::new(local_queue.text().clone());
        }
        for run in runs {
            account.sums.add(&run);
            account.unstored.insert((run.run_id.uid.clone(), run.run_id.start), run);
        }
        self.publish_spending(store, scheduler, local_queue);
        effects.enqueue(ledger_target(store, &name));
    }

    /// Takes from a Workload's plan a write that would erase a run which the stored ledger lacks.
    pub(crate) fn hold_write(
        &mut self,
        store: &Store,
        scheduler: &mut Scheduler,
        target: &Target,
        plan: &mut Plan,
        now: Timestamp,
        effects: &mut Effects,
    ) {
        let may_erase = target.source == Source::Workload && scheduler.engine().has_time_rules();
        let write =
            plan.write.as_ref().filter(|write| may_erase && write.subject == *target && !write.dry_run);
        let Some((write, (slot, workload))) =
            write.and_then(|it| Some((it, store.workloads().find(&target.key)?)))
        else {
            return;
        };
        let Some(start) = workload.run_start().filter(|_| erases_run(write, workload)) else { return };
        let (queue, id) = (workload.local_queue.clone(), (workload.uid.clone(), start));
        if workload.run_end().is_none() && self.closable(store, scheduler, workload, now).is_some() {
            self.close_run_of(store, scheduler, slot, now, effects);
            // It is spent now, and no longer promised.
            effects.enqueue(target.clone());
        }
        let name = ledger_name(&queue);
        let Some(account) = self.0.get_mut(&name).filter(|it| !matches!(it.stored, Some(Err(_)))) else {
            return;
        };
        let since = account.unstored.contains_key(&id).then(|| *account.awaited_since.get_or_insert(now));
        if let Some(until) = since.map(|since| later(since, PATIENCE)).filter(|until| *until > now) {
            plan.write = None;
            plan.wake_at = plan.wake_at.into_iter().chain([until]).min();
            account.waiting.insert(target.key.clone());
        }
    }
}

fn counts_usage(store: &Store, scheduler: &Scheduler) -> bool {
    matches!(store.mode(), Mode::Leading | Mode::Offline)
        && scheduler.engine().has_time_rules()
        && store.is_current()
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
