//! What each LocalQueue has used, for budgets and for chargeback.
//!
//! A run is counted when it ends. Until then its Workload is the record of it, so no write that would erase
//! that record is sent before the ledger has the run.

mod config_maps;
mod ledger;
mod report;
mod runs;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use berth_api::resource::Key;
use berth_api::{Map, SmolStr};
use ring::digest::{SHA256, digest};

use self::ledger::{Ledger, Run};
pub use self::report::UsageRow;
pub(crate) use self::report::{accounted_holders, hours, unaccounted};
use crate::base::conditions::ADMITTED;
use crate::store::WorkloadEntry;

const ENTRY: &str = "ledger.json";

/// By the name of the ConfigMap.
#[derive(Default)]
pub(crate) struct Budgets(Map<Account>);

#[derive(Default)]
struct Account {
    /// It is `None` while there is no ConfigMap. The error says why it cannot be read.
    stored: Option<Result<Ledger, String>>,
    /// It is keyed by UID and start.
    unstored: BTreeMap<(SmolStr, i64), Run>,
    /// Holds the sums of the stored and the unstored runs.
    sums: Ledger,
    /// Holds the Workloads whose writes wait for the next version.
    waiting: BTreeSet<Key>,
    awaited_since: Option<jiff::Timestamp>,
}

impl Account {
    fn ledger(&self) -> Option<&Ledger> {
        self.stored.as_ref()?.as_ref().ok()
    }

    fn knows(&self, uid: &SmolStr, start: i64) -> bool {
        self.unstored.contains_key(&(uid.clone(), start))
            || self.ledger().is_some_and(|it| it.lists(uid, start))
    }
}

impl Budgets {
    /// Returns whether [`Self::hold_write`] keeps a write of the Workload back.
    pub(crate) fn holds_write_of(&self, workload: &Key) -> bool {
        self.0.values().any(|account| account.waiting.contains(workload))
    }

    fn of(&self, local_queue: &Key) -> Option<&Account> {
        (!self.0.is_empty()).then(|| self.0.get(&ledger_name(local_queue)))?
    }

    /// Returns whether the run that it shows, or will, is still to be counted.
    pub(crate) fn is_open(&self, workload: &WorkloadEntry) -> bool {
        let counted = self.of(&workload.local_queue).zip(workload.since(ADMITTED));
        !counted.is_some_and(|(account, start)| account.knows(&workload.uid, start.0))
    }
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
