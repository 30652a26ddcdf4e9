//! The ledgers' ConfigMaps: reading them, writing them, and telling the engine what they say.

use berth_api::field::FieldError;
use berth_api::resource::Key;
use berth_engine::{Scope, Spending, Spent};
use serde_json::json;

use super::ledger::{Ledger, Mark, Series};
use super::{Book, ENTRY, LEDGER_LABEL, ledger_name};
use crate::agenda::Lane;
use crate::control::Control;
use crate::events::Event;
use crate::ingest::Arrival;
use crate::reconcile::{Action, Cluster, Plan, Write, add};
use crate::source::{Source, Target};

/// No budget's period is longer.
const DAYS_THAT_COUNT: usize = 32;

impl Control {
    pub(super) fn ledger_target(&self, name: &str) -> Target {
        Source::UsageLedger.at(&Key::new(&self.settings.namespace, name))
    }

    /// `None` for one that has gone.
    pub(crate) fn set_ledger(&mut self, key: &Key, arrival: Option<&Arrival>) -> Result<(), FieldError> {
        let object = arrival.map(Arrival::value).transpose()?;
        if object.as_ref().is_some_and(|it| it["metadata"]["labels"][LEDGER_LABEL].is_null()) {
            return Ok(());
        }
        let read = |text: Option<&str>| {
            let ledger = Ledger::read(text.ok_or("there is no such entry")?)?;
            let is_its = split(&ledger.local_queue).is_some_and(|queue| ledger_name(&queue) == key.name());
            if is_its { Ok(ledger) } else { Err("it is the ledger of another LocalQueue".to_owned()) }
        };
        let book = self.index.books.0.entry(key.name().into()).or_default();
        book.stored = object.map(|it| read(it["data"][ENTRY].as_str()));
        let mut sums = book.ledger().cloned().unwrap_or_else(|| Ledger::new(book.sums.local_queue.clone()));
        sums.recent.drain(..).for_each(|mark| _ = book.unstored.remove(&(mark.uid, mark.start)));
        book.unstored.values().for_each(|run| sums.add(run));
        (book.sums, book.awaited_since) = (sums, None);
        let (waiting, fault) =
            (std::mem::take(&mut book.waiting), book.stored.as_ref().and_then(|it| it.clone().err()));
        let mut queues = self.index.local_queues.keys();
        let queue = split(&book.sums.local_queue)
            .or_else(|| queues.find(|it| ledger_name(it) == key.name()).cloned());
        waiting.iter().for_each(|workload| self.touch(Source::Workload.at(workload)));
        match queue {
            Some(queue) if arrival.is_none() => self.open_books(&queue),
            Some(queue) => self.publish_spending(&queue),
            None => {}
        }
        fault.map_or(Ok(()), |cause| Err(FieldError::malformed(format!("data[{ENTRY}]").as_str(), cause)))
    }

    /// Before the first decision, and whenever the ledgers have been listed.
    pub(crate) fn open_all_books(&mut self) {
        if self.scheduler.engine.has_time_rules() {
            let of_books = self.index.books.0.values().filter_map(|book| split(&book.sums.local_queue));
            let of_workloads = self.index.workloads.all().map(|(_, workload)| &workload.local_queue);
            let queues = self.index.local_queues.keys().chain(of_workloads).cloned().chain(of_books);
            queues.collect::<std::collections::BTreeSet<_>>().iter().for_each(|queue| self.open_books(queue));
        }
    }

    pub(super) fn publish_spending(&mut self, local_queue: &Key) {
        let (engine, book) = (&mut self.scheduler.engine, self.index.books.of(local_queue));
        let scopes = |queue: &berth_api::SmolStr, cohorts: Vec<_>| {
            let own = [Scope::LocalQueue(local_queue.text().clone()), Scope::Queue(queue.clone())];
            own.into_iter().chain(cohorts.into_iter().map(Scope::Cohort)).collect::<Vec<_>>()
        };
        let is_unlisted =
            self.versions.get(&Source::UsageLedger).is_some_and(|versions| versions.unavailable);
        let spending = if is_unlisted || book.is_some_and(|book| matches!(book.stored, Some(Err(_)))) {
            let queue = self.index.route(local_queue, None).cluster_name;
            Spending::Unknown(scopes(&queue.into(), engine.cohort_path(queue)))
        } else {
            let spent = |Series { cluster_queue, cohorts, resource, days }: &Series| {
                let (scopes, mut all) = (scopes(cluster_queue, cohorts.clone()), Vec::new());
                for &(day, amount) in days.iter().rev().take(DAYS_THAT_COUNT) {
                    let spent = |scope| Spent { scope, resource: resource.clone(), day: day.into(), amount };
                    all.extend(scopes.iter().cloned().map(spent));
                }
                all
            };
            Spending::Known(book.iter().flat_map(|book| &book.sums.series).flat_map(spent).collect())
        };
        engine.set_spending(local_queue.text(), spending);
    }
}

impl Cluster<'_> {
    pub(crate) fn plan_ledger(&self, target: &Target) -> Option<Plan> {
        let book = self.index.books.0.get(target.key.name())?;
        let action = match &book.stored {
            Some(Err(cause)) => {
                let note =
                    format!("data[{ENTRY}]: {cause}. Its budgets start no job until it is mended or deleted");
                return Some(Event::warning("UnreadableLedger", note).into());
            }
            _ if book.unstored.is_empty() || !self.live => return None,
            Some(Ok(ledger)) => {
                Action::Patch(vec![add("/data", json!({ENTRY: self.next_ledger(book, ledger)?}))])
            }
            None => Action::CreateObject(json!({
                "metadata": {"namespace": target.key.namespace(), "name": target.key.name(), "labels": {LEDGER_LABEL: "true"}},
                "data": {ENTRY: self.next_ledger(book, &Ledger::new(book.sums.local_queue.clone()))?},
            })),
        };
        // The release of quota may be waiting for it.
        Some(Write::new(Lane::Decide, target.clone(), action).into())
    }

    fn next_ledger(&self, book: &Book, stored: &Ledger) -> Option<String> {
        let queue = split(&stored.local_queue)?;
        let shown_until = |mark: &Mark| {
            let (_, workload) = self.index.workloads.find(&queue.sibling(&mark.name))?;
            let shows_it = workload.uid == mark.uid && workload.run_start() == Some(mark.start);
            shows_it.then(|| workload.run_end().unwrap_or(i64::MAX))
        };
        Some(stored.next(book.unstored.values().collect(), self.now.as_second(), shown_until))
    }
}

pub(super) fn split(local_queue: &str) -> Option<Key> {
    local_queue.split_once('/').map(|(namespace, name)| Key::new(namespace, name))
}
