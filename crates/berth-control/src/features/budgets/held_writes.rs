//! Keeps back a Workload's write while it would erase a run, or a part of one, that the stored ledger lacks.

use berth_api::resource::Key;
use jiff::Timestamp;

use super::account::Urgency;
use super::config_maps::ledger_target;
use super::runs::{Cut, counts_usage};
use super::{Budgets, ledger_name};
use crate::base::conditions::{Conditions, LAST_RUN};
use crate::base::{Action, Effects, Lane, Plan, Source, Target, Write};
use crate::owners::{earlier_end, owner_of};
use crate::scheduler::Scheduler;
use crate::store::{Store, WorkloadEntry};

/// A resize goes ahead if the run is counted up to so many seconds ago. The rest is counted once it is stored.
const RECENT_SECONDS: i64 = 5;
/// The ledger may have taken this long to store that.
const SLOW_WRITE_SECONDS: i64 = 60;

/// What a write takes from its Workload.
#[derive(Clone, Copy, PartialEq)]
enum Loss {
    EarlierRun,
    Size,
    /// The Workload goes, or may go at any time.
    Everything,
}

fn loss_by(write: &Write, workload: &WorkloadEntry) -> Option<Loss> {
    match &write.action {
        Action::ApplyStatus { status, .. } => {
            (status.condition(LAST_RUN) != workload.status.condition(LAST_RUN)).then_some(Loss::EarlierRun)
        }
        Action::Resize(_) => workload.run_start().map(|_| Loss::Size),
        _ => write.lets_go(workload.finalizer.is_some()).then_some(Loss::Everything),
    }
}

impl Budgets {
    /// Returns whether [`Self::hold_write`] keeps a write of the Workload back.
    pub(crate) fn holds_write_of(&self, workload: &Key) -> bool {
        self.accounts.values().any(|account| account.is_awaited_by(workload))
    }

    pub(crate) fn hold_write(
        &mut self,
        store: &Store,
        scheduler: &mut Scheduler,
        target: &Target,
        plan: &mut Plan,
        now: Timestamp,
        effects: &mut Effects,
    ) {
        let is_own =
            |write: &&Write| target.source == Source::Workload && write.subject == *target && !write.dry_run;
        let Some(write) = plan.write.as_ref().filter(is_own) else { return };
        let Some((id, workload)) = store.workloads().find(&target.key) else { return };
        let Some(loss) = loss_by(write, workload).filter(|_| counts_usage(store, scheduler, workload)) else {
            return;
        };
        let cut = match loss {
            Loss::EarlierRun => None,
            Loss::Size => self.is_resize_uncounted(workload, now).then_some(Cut::Resize),
            Loss::Everything => {
                let end = earlier_end(store, scheduler, workload, &owner_of(store, id, workload), now);
                Some(Cut::End(end.unwrap_or(now.as_second())))
            }
        };
        if self.count(store, scheduler, workload, cut, now, effects) {
            // It is spent now, and no longer committed.
            effects.enqueue(target.clone());
        }
        if store.is_unavailable(Source::UsageLedger) {
            return;
        }
        let urgency = match write.lane {
            Lane::Decide => Urgency::Release,
            _ if workload.deleting || !workload.is_finished() || workload.finalizer.is_none() => {
                Urgency::Deletion
            }
            _ => Urgency::None,
        };
        let earlier = workload.earlier_run().filter(|_| loss != Loss::Size);
        for run in earlier.into_iter().chain(workload.current_run().filter(|_| loss != Loss::EarlierRun)) {
            let name = ledger_name(&run.local_queue);
            if let Some(account) = self.accounts.get_mut(&name)
                && account.has_unstored(&workload.uid, run.start)
                && let Some(until) = account.await_write(&target.key, urgency, now)
            {
                plan.write = None;
                plan.wake_at = plan.wake_at.into_iter().chain([until]).min();
                effects.enqueue(ledger_target(store, &name));
            }
        }
    }

    /// A part that waits to be stored is not cut again, or a slow ledger would never catch up.
    fn is_resize_uncounted(&self, workload: &WorkloadEntry, now: Timestamp) -> bool {
        self.of(&workload.local_queue).zip(workload.run_start()).is_none_or(|(account, start)| {
            let recently = now.as_second() - RECENT_SECONDS;
            !account.has_unstored(&workload.uid, start)
                && account.counted(&workload.uid, start).is_none_or(|it| {
                    it.end < recently
                        && !(account.was_written_since(recently) && it.end >= recently - SLOW_WRITE_SECONDS)
                })
        })
    }
}
