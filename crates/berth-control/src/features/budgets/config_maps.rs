//! The ledgers' ConfigMaps: reading them, writing them, and telling the engine what they say.

use berth_api::field::FieldError;
use berth_api::resource::Key;
use berth_engine::{COST, Scope, Spending, Spent};
use jiff::Timestamp;
use serde_json::json;

use super::ledger::{Ledger, RunId, Series};
use super::runs::is_counting;
use super::{Budgets, ENTRY, ledger_name};
use crate::base::{
    Action, Effects, Event, LEDGER_LABEL, Lane, Plan, RawObject, Source, Target, Write, add, not_before,
};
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
        target @ Target { source, key }: &Target,
        raw: Option<&RawObject>,
        effects: &mut Effects,
    ) -> Result<(), FieldError> {
        if let (Source::Flavor, Some(raw)) = (source, raw) {
            self.follow_prices(store, scheduler, target, raw.now);
        }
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
        let account = self.accounts.entry(key.name().into()).or_default();
        let stored = object.map(|it| read(it["data"][ENTRY].as_str()));
        let waiting = account.set_stored(stored, scheduler.engine(), raw.map(|raw| raw.now));
        scheduler.restore_use(&account.sums().recent_use);
        let fault = account.fault().cloned();
        let mut queues = store.local_queues().keys();
        let queue = split(&account.sums().local_queue)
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
        if is_counting(store) {
            let of_books = self.accounts.values().filter_map(|account| split(&account.sums().local_queue));
            let of_workloads = store
                .workloads()
                .all()
                .filter(|(_, it)| it.shown_runs().next().is_some())
                .map(|(_, it)| &it.local_queue);
            let queues = store.local_queues().keys().chain(of_workloads).cloned().chain(of_books);
            queues
                .collect::<std::collections::BTreeSet<_>>()
                .iter()
                .for_each(|queue| self.count_ended_runs(store, scheduler, queue, effects));
        }
    }

    pub(super) fn publish_spending(&self, store: &Store, scheduler: &mut Scheduler, local_queue: &Key) {
        if !scheduler.engine().has_time_rules() {
            return;
        }
        let account = self.of(local_queue);
        let scopes = |queue: &berth_api::SmolStr, cohorts: Vec<_>| {
            let own = [Scope::LocalQueue(local_queue.text().clone()), Scope::Queue(queue.clone())];
            own.into_iter().chain(cohorts.into_iter().map(Scope::Cohort)).collect::<Vec<_>>()
        };
        let is_unlisted = store.is_unavailable(Source::UsageLedger);
        let spending = if is_unlisted || account.is_some_and(|account| account.fault().is_some()) {
            let queue = store.route(local_queue, None).cluster_name;
            Spending::Unknown(scopes(&queue.into(), scheduler.engine().cohort_path(queue)))
        } else {
            let spent = |Series { cluster_queue, cohorts, resource, flavor, days, costs }: &Series| {
                let (scopes, mut all) = (scopes(cluster_queue, cohorts.clone()), Vec::new());
                for (resource, days) in [(resource.clone(), days), (COST.into(), costs)] {
                    for &(day, amount) in days.iter().rev().take(DAYS_THAT_COUNT) {
                        let spent = |scope| Spent {
                            scope,
                            resource: resource.clone(),
                            flavor: flavor.clone(),
                            day: day.into(),
                            amount,
                        };
                        all.extend(scopes.iter().cloned().map(spent));
                    }
                }
                all
            };
            Spending::Known(
                account.iter().flat_map(|account| &account.sums().series).flat_map(spent).collect(),
            )
        };
        scheduler.set_spending(local_queue, &spending);
    }

    pub(crate) fn plan(
        &self,
        store: &Store,
        scheduler: &Scheduler,
        target: &Target,
        now: Timestamp,
    ) -> Option<Plan> {
        let account = self.accounts.get(target.key.name())?;
        if let Some(cause) = account.fault() {
            let note =
                format!("data[{ENTRY}]: {cause}. Its budgets start no job until it is mended or deleted");
            return Some(Event::warning("UnreadableLedger", note).into());
        }
        let (due, is_urgent) = account.due().filter(|_| store.is_live())?;
        let queue = split(&account.sums().local_queue)?;
        Some(not_before(due, now, || {
            let next = |stored: &Ledger| {
                let shown_until = |run_id: &RunId| shown_until(store, &queue, run_id);
                let stored = Ledger {
                    complete_from: stored.complete_from.max(account.gap_until()),
                    recent_use: scheduler.recent_use().for_ledger(&queue, &stored.recent_use),
                    ..stored.clone()
                };
                json!({ENTRY: stored.next(account.unstored(), scheduler.engine(), now.as_second(), shown_until)})
            };
            let action = match account.ledger() {
                Some(ledger) => Action::Patch(vec![add("/data", next(ledger))]),
                None => Action::CreateObject(json!({
                    "metadata": {"namespace": target.key.namespace(), "name": target.key.name(), "labels": {LEDGER_LABEL: "true"}},
                    "data": next(&self.first_ledger(store, &queue)),
                })),
            };
            Write::new(if is_urgent { Lane::Decide } else { Lane::Tidy }, target.clone(), action)
        }))
    }

    /// A LocalQueue that is older than this manager may have had runs whose Workloads are gone.
    fn first_ledger(&self, store: &Store, queue: &Key) -> Ledger {
        let created = store.local_queues().get(queue).and_then(|it| it.metadata.creation_timestamp);
        let (mut ledger, started_at) =
            (Ledger::new(queue.text().clone()), self.started_at.map(Timestamp::as_second));
        ledger.complete_from = started_at.filter(|start| created.is_some_and(|it| it.0.as_second() < *start));
        ledger
    }
}

/// Returns the end with which a listed run would be seen again, if its Workload still shows it.
fn shown_until(store: &Store, queue: &Key, run_id: &RunId) -> Option<i64> {
    let (_, workload) =
        store.workloads().find(&queue.sibling(&run_id.name)).filter(|(_, it)| it.uid == run_id.uid)?;
    let run = workload.shown_runs().find(|run| run.start == run_id.start)?;
    Some(run.end.map_or(i64::MAX, |end| end.noted_at))
}

pub(super) fn split(local_queue: &str) -> Option<Key> {
    local_queue.split_once('/').map(|(namespace, name)| Key::new(namespace, name))
}
