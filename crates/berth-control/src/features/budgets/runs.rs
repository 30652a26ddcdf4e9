//! Finds the runs, and the parts of runs, that have ended and are not counted yet.

use std::collections::BTreeSet;

use berth_api::resource::Key;
use jiff::Timestamp;

use super::config_maps::ledger_target;
use super::ledger::{Run, RunId};
use super::{Budgets, ledger_name};
use crate::base::Effects;
use crate::scheduler::{Scheduler, is_accounted};
use crate::store::{Mode, RunEnd, ShownRun, Store, WorkloadEntry};

/// How a run that its Workload shows as going on is counted.
#[derive(Clone, Copy)]
pub(super) enum Cut {
    /// It has ended, and its pods did so at that second.
    End(i64),
    /// It goes on at another size.
    Resize,
}

impl Budgets {
    /// Returns what is not counted yet of a run. Without a `cut`, that is only one whose end the Workload shows.
    pub(super) fn uncounted(
        &self,
        scheduler: &Scheduler,
        workload: &WorkloadEntry,
        run: ShownRun,
        cut: Option<(Cut, i64)>,
    ) -> Option<Run> {
        let (end, open) = match (run.end, cut) {
            (Some(end), _) => (end, false),
            (None, Some((Cut::End(at), now))) => (RunEnd { at, noted_at: now }, false),
            (None, Some((Cut::Resize, now))) => (RunEnd { at: now, noted_at: now }, true),
            (None, None) => return None,
        };
        let account = self.of(&run.local_queue);
        let from = account.map_or(Some(run.start), |account| account.uncounted_from(&workload.uid, &run))?;
        // A run of no length is none, but one that was counted in part must be closed.
        (end.at > from || (from > run.start && !open)).then(|| Run {
            run_id: RunId {
                name: workload.key.name().into(),
                uid: workload.uid.clone(),
                start: run.start,
                end: end.noted_at.max(from),
                open,
            },
            span: from..end.at.max(from),
            cohorts: scheduler.engine().cohort_path(&run.cluster_queue),
            cluster_queue: run.cluster_queue,
            usage: run.usage,
        })
    }

    /// Counts the runs that the Workload shows as ended, and with a `cut` the one that goes on.
    pub(super) fn count(
        &mut self,
        store: &Store,
        scheduler: &mut Scheduler,
        workload: &WorkloadEntry,
        cut: Option<Cut>,
        now: Timestamp,
        effects: &mut Effects,
    ) -> bool {
        let queues = self.enter_runs(store, scheduler, workload, cut, now, effects);
        queues.iter().for_each(|queue| self.publish_spending(store, scheduler, queue));
        !queues.is_empty()
    }

    /// Returns the LocalQueue of each run that it has entered.
    fn enter_runs(
        &mut self,
        store: &Store,
        scheduler: &Scheduler,
        workload: &WorkloadEntry,
        cut: Option<Cut>,
        now: Timestamp,
        effects: &mut Effects,
    ) -> Vec<Key> {
        let cut = cut.map(|cut| (cut, now.as_second()));
        let shown = workload.shown_runs().filter(|_| counts_usage(store, scheduler, workload));
        let mut queues = Vec::new();
        for run in shown {
            let queue = run.local_queue.clone();
            if let Some(run) = self.uncounted(scheduler, workload, run, cut) {
                let name = ledger_name(&queue);
                effects.enqueue(ledger_target(store, &name));
                self.accounts.entry(name).or_default().enter(&queue, run, scheduler.engine(), now);
                queues.push(queue);
            }
        }
        queues
    }

    /// Counts the Workload's run as ended now, unless its end is known.
    pub(crate) fn close_run(
        &mut self,
        store: &Store,
        scheduler: &mut Scheduler,
        workload: &WorkloadEntry,
        now: Timestamp,
        effects: &mut Effects,
    ) {
        self.count(store, scheduler, workload, Some(Cut::End(now.as_second())), now, effects);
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
        let after = store.workloads().find(key).map(|(_, workload)| workload);
        let running = before.and_then(|it| Some((it, it.current_run().filter(|run| run.end.is_none())?)));
        if let Some((before, _)) =
            running.as_ref().filter(|(it, _)| store.is_live() && !is_accounted(store, scheduler, it))
        {
            self.accounts.entry(ledger_name(&before.local_queue)).or_default().note_gap(now.as_second());
        }
        let next = after.and_then(|it| {
            it.shown_runs().find(|next| running.as_ref().is_some_and(|(_, run)| run.start == next.start))
        });
        match (running, next) {
            (Some((before, run)), None) => {
                let end = before.end_of_erased(&run, after, now.as_second());
                self.count(store, scheduler, before, Some(Cut::End(end)), now, effects);
            }
            (Some((before, run)), Some(next)) if next.end.is_none() && next.usage != run.usage => {
                self.count(store, scheduler, before, Some(Cut::Resize), now, effects);
            }
            // Its end is news, even if it was stored so late that the ledger's horizon has passed it.
            (Some((before, _)), Some(ShownRun { end: Some(end), .. })) => {
                self.count(store, scheduler, before, Some(Cut::End(end.at)), now, effects);
            }
            _ => {}
        }
        after.into_iter().for_each(|after| _ = self.count(store, scheduler, after, None, now, effects));
    }

    /// Looks for the LocalQueue's ended runs that are not counted, and tells the engine what it has spent.
    pub(crate) fn count_ended_runs(
        &mut self,
        store: &Store,
        scheduler: &mut Scheduler,
        local_queue: &Key,
        effects: &mut Effects,
    ) {
        if is_counting(store) {
            let mut queues = BTreeSet::from([local_queue.clone()]);
            for (_, workload) in store.workloads().in_local_queue(local_queue) {
                // These runs have their own ends, and are overdue.
                queues.extend(self.enter_runs(
                    store,
                    scheduler,
                    workload,
                    None,
                    Timestamp::UNIX_EPOCH,
                    effects,
                ));
            }
            queues.iter().for_each(|queue| self.publish_spending(store, scheduler, queue));
        }
    }
}

pub(super) fn is_counting(store: &Store) -> bool {
    matches!(store.mode(), Mode::Leading | Mode::Offline) && store.is_current()
}

/// A reader stores nothing, so it keeps only the runs that budgets need.
pub(super) fn counts_usage(store: &Store, scheduler: &Scheduler, workload: &WorkloadEntry) -> bool {
    let queue = || store.route(&workload.local_queue, workload.status.admission.as_deref()).cluster_name;
    is_counting(store)
        && match store.is_live() {
            true => is_accounted(store, scheduler, workload),
            false => {
                scheduler.engine().has_time_rules()
                    && scheduler.engine().has_budget(queue(), workload.local_queue.text())
            }
        }
}
