//! The ledgers' ConfigMaps: reading them, writing them, and telling the engine what they say.

use berth_api::field::FieldError;
use berth_api::resource::Key;
use berth_engine::{Scope, Spending, Spent};
use jiff::Timestamp;
use serde_json::json;

use super::ledger::{Ledger, RunId, Series};
use super::{Account, Budgets, ENTRY, ledger_name};
use crate::base::{Action, Effects, Event, LEDGER_LABEL, Lane, Plan, RawObject, Source, Target, Write, add};
use crate::scheduler::Scheduler;
use crate::store::Store;

/// No budget's period is longer.
const DAYS_THAT_COUNT: usize = 32;

pub(super) fn ledger_target(store: &Store, name: &str) -> Target {
    Source::UsageLedger.at(&Key::new(&store.settings().namespace, name))
}

impl Budgets {
    /// A ledger has been stored or has gone.
    pub(crate) fn on_change(
        &mut self,
        store: &Store,
        scheduler: &mut Scheduler,
        Target { source, key }: &Target,
        raw: Option<&RawObject>,
        effects: &mut Effects,
    ) -> Result<(), FieldError> {
        if *source != Source::UsageLedger {
            return Ok(());
        }
        let object = raw.map(RawObject::value).transpose()?;
        if object.as_ref().is_some_and(|it| it["metadata"]["labels"][LEDGER_LABEL].is_null()) {
            return Ok(());
        }
        let read = |text: Option<&str>| {
            let ledger = Ledger::read(text.ok_or("there is no such entry")?)?;
            let is_its = split(&ledger.local_queue).is_some_and(|queue| ledger_name(&queue) == key.name());
            if is_its { Ok(ledger) } else { Err("it is the ledger of another LocalQueue".to_owned()) }
        };
        let account = self.0.entry(key.name().into()).or_default();
        account.stored = object.map(|it| read(it["data"][ENTRY].as_str()));
        let mut sums =
            account.ledger().cloned().unwrap_or_else(|| Ledger::new(account.sums.local_queue.clone()));
        sums.recent.drain(..).for_each(|run_id| _ = account.unstored.remove(&(run_id.uid, run_id.start)));
        account.unstored.values().for_each(|run| sums.add(run));
        (account.sums, account.awaited_since) = (sums, None);
        let (waiting, fault) =
            (std::mem::take(&mut account.waiting), account.stored.as_ref().and_then(|it| it.clone().err()));
        let mut queues = store.local_queues().keys();
        let queue = split(&account.sums.local_queue)
            .or_else(|| queues.find(|it| ledger_name(it) == key.name()).cloned());
        waiting.iter().for_each(|workload| effects.enqueue(Source::Workload.at(workload)));
        match queue {
            Some(queue) if raw.is_none() => self.count_ended_runs(store, scheduler, &queue, effects),
            Some(queue) => self.publish_spending(store, scheduler, &queue),
            None => {}
        }
        fault.map_or(Ok(()), |cause| Err(FieldError::malformed(format!("data[{ENTRY}]").as_str(), cause)))
    }

    /// This runs before the first decision, and whenever the ledgers have been listed.
    pub(crate) fn count_all_ended_runs(
        &mut self,
        store: &Store,
        scheduler: &mut Scheduler,
        effects: &mut Effects,
    ) {
        if scheduler.engine().has_time_rules() {
            let of_books = self.0.values().filter_map(|account| split(&account.sums.local_queue));
            let of_workloads = store.workloads().all().map(|(_, workload)| &workload.local_queue);
            let queues = store.local_queues().keys().chain(of_workloads).cloned().chain(of_books);
            queues
                .collect::<std::collections::BTreeSet<_>>()
                .iter()
                .for_each(|queue| self.count_ended_runs(store, scheduler, queue, effects));
        }
    }

    pub(super) fn publish_spending(&self, store: &Store, scheduler: &mut Scheduler, local_queue: &Key) {
        let account = self.of(local_queue);
        let scopes = |queue: &berth_api::SmolStr, cohorts: Vec<_>| {
            let own = [Scope::LocalQueue(local_queue.text().clone()), Scope::Queue(queue.clone())];
            own.into_iter().chain(cohorts.into_iter().map(Scope::Cohort)).collect::<Vec<_>>()
        };
        let is_unlisted = store.is_unavailable(Source::UsageLedger);
        let spending = if is_unlisted || account.is_some_and(|account| matches!(account.stored, Some(Err(_))))
        {
            let queue = store.route(local_queue, None).cluster_name;
            Spending::Unknown(scopes(&queue.into(), scheduler.engine().cohort_path(queue)))
        } else {
            let spent = |Series { cluster_queue, cohorts, resource, days }: &Series| {
                let (scopes, mut all) = (scopes(cluster_queue, cohorts.clone()), Vec::new());
                for &(day, amount) in days.iter().rev().take(DAYS_THAT_COUNT) {
                    let spent = |scope| Spent { scope, resource: resource.clone(), day: day.into(), amount };
                    all.extend(scopes.iter().cloned().map(spent));
                }
                all
            };
            Spending::Known(account.iter().flat_map(|account| &account.sums.series).flat_map(spent).collect())
        };
        scheduler.set_spending(local_queue, spending);
    }

    pub(crate) fn plan(&self, store: &Store, target: &Target, now: Timestamp) -> Option<Plan> {
        let account = self.0.get(target.key.name())?;
        let action = match &account.stored {
            Some(Err(cause)) => {
                let note =
                    format!("data[{ENTRY}]: {cause}. Its budgets start no job until it is mended or deleted");
                return Some(Event::warning("UnreadableLedger", note).into());
            }
            _ if account.unstored.is_empty() || !store.is_live() => return None,
            Some(Ok(ledger)) => {
                Action::Patch(vec![add("/data", json!({ENTRY: next_ledger(store, account, ledger, now)?}))])
            }
            None => Action::CreateObject(json!({
                "metadata": {"namespace": target.key.namespace(), "name": target.key.name(), "labels": {LEDGER_LABEL: "true"}},
                "data": {ENTRY: next_ledger(store, account, &Ledger::new(account.sums.local_queue.clone()), now)?},
            })),
        };
        // The release of quota may be waiting for it.
        Some(Write::new(Lane::Decide, target.clone(), action).into())
    }
}

fn next_ledger(store: &Store, account: &Account, stored: &Ledger, now: Timestamp) -> Option<String> {
    let queue = split(&stored.local_queue)?;
    let shown_until = |run_id: &RunId| {
        let (_, workload) = store.workloads().find(&queue.sibling(&run_id.name))?;
        let shows_it = workload.uid == run_id.uid && workload.run_start() == Some(run_id.start);
        shows_it.then(|| workload.run_end().unwrap_or(i64::MAX))
    };
    Some(stored.next(account.unstored.values().collect(), now.as_second(), shown_until))
}

pub(super) fn split(local_queue: &str) -> Option<Key> {
    local_queue.split_once('/').map(|(namespace, name)| Key::new(namespace, name))
}
