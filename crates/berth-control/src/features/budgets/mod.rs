//! What each LocalQueue has used, for budgets and for chargeback.
//!
//! A run is counted when it ends, and in parts if it is resized. Until the ledger has it, its Workload is the record
//! of it, so no write that would erase that record is sent before.

mod account;
mod config_maps;
mod held_writes;
mod ledger;
mod prices;
mod report;
mod runs;
#[cfg(test)]
mod tests;

use berth_api::resource::Key;
use berth_api::{Map, SmolStr};
use berth_engine::WorkloadId;
use jiff::Timestamp;
use ring::digest::{SHA256, digest};

use self::account::Account;
pub use self::report::UsageRow;
pub(crate) use self::report::accounted_holders;
use crate::lifecycle::{EvictionReason, Transition};
use crate::scheduler::Scheduler;
use crate::store::{Store, WorkloadEntry};

const ENTRY: &str = "ledger.json";

#[derive(Clone, Default)]
pub(crate) struct Budgets {
    /// The key is the name of the ConfigMap.
    accounts: Map<Account>,
    /// Holds the prices that each flavor has had, the oldest first.
    prices: Map<Vec<prices::Entry>>,
    /// When this process first heard from the cluster.
    started_at: Option<Timestamp>,
}

impl Budgets {
    pub(crate) fn note_start(&mut self, now: Timestamp) {
        self.started_at.get_or_insert(now);
    }

    fn of(&self, local_queue: &Key) -> Option<&Account> {
        (!self.accounts.is_empty()).then(|| self.accounts.get(&ledger_name(local_queue)))?
    }

    /// Returns whether the run that it shows, or will, is still to be counted, and until when a part of it has been.
    pub(crate) fn progress(&self, workload: &WorkloadEntry) -> (bool, Option<i64>) {
        let counted = workload
            .run_start()
            .and_then(|start| self.of(&workload.local_queue)?.counted(&workload.uid, start));
        counted.map_or((true, None), |run_id| (run_id.open, Some(run_id.end)))
    }
}

/// A batch job without a time limit goes back to its queue when a budget has run out.
pub(crate) fn stop_if_exhausted(
    store: &Store,
    scheduler: &Scheduler,
    id: WorkloadId,
    workload: &WorkloadEntry,
) -> Option<Transition<'static>> {
    let may_stop = |_: &_| !workload.is_variant() && !store.is_serving(workload);
    let (scope, budget) = scheduler.engine().exhausted_budget(id).filter(may_stop)?;
    let message = format!(
        "{} has used up this {}'s budget of {}",
        scope.describe(),
        budget.period.as_str(),
        budget.subject()
    );
    Some(Transition::Evict { reason: EvictionReason::BudgetExhausted, message })
}

/// A namespace has no dot, so no two LocalQueues share a name.
fn ledger_name(local_queue: &Key) -> SmolStr {
    let name = format!("berth-usage.{}.{}", local_queue.namespace(), local_queue.name());
    if berth_api::names::dns_subdomain(&name).is_ok() {
        return name.into();
    }
    let hash = digest(&SHA256, name.as_bytes());
    hash.as_ref()[..16]
        .iter()
        .fold("berth-usage-".to_owned(), |name, byte| format!("{name}{byte:02x}"))
        .into()
}
