//! Keeps each flavor's past prices on the flavor, so that a new price never reprices what has already run.

use berth_api::annotations::{PRICE_HISTORY, PRICE_PER_HOUR};
use berth_api::{ResourceList, Time};
use berth_engine::{Price, Prices, Seconds, counts_bytes};
use berth_jobs::pointer_to;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Budgets;
use crate::base::{Action, Lane, Target, Write, add, put};
use crate::scheduler::Scheduler;
use crate::store::{Store, to_quantity};

const VERSION: u64 = 1;
/// A run that began before the oldest of these is billed at that price for the time before.
const MOST_ENTRIES: usize = 64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Entry {
    from: Time,
    per_hour: ResourceList,
}

#[derive(Serialize, Deserialize)]
struct History {
    version: u64,
    prices: Vec<Entry>,
}

fn stored_history(store: &Store, flavor: &Target) -> Vec<Entry> {
    let text = store.annotated(flavor).and_then(|it| it.metadata.annotations.get(PRICE_HISTORY));
    let history = text.and_then(|text| serde_json::from_str::<History>(text).ok());
    history
        .filter(|it| it.version == VERSION && it.prices.is_sorted_by_key(|entry| entry.from))
        .map(|it| it.prices)
        .unwrap_or_default()
}

/// Appends `current` if it is news.
fn extended(mut history: Vec<Entry>, current: &ResourceList, from: Time) -> Vec<Entry> {
    if history.last().map_or(!current.is_empty(), |last| last.per_hour != *current) {
        let from = history.last().map_or(from, |last| from.max(last.from));
        history.push(Entry { from, per_hour: current.clone() });
    }
    if history.len() > MOST_ENTRIES {
        history[0].from = history.remove(0).from;
    }
    history
}

fn price(entry: &Entry) -> Price {
    let per_amount = entry.per_hour.iter().map(|(resource, price)| {
        let unit = if counts_bytes(resource) { f64::from(1 << 30) } else { 1.0 };
        (resource.clone(), price.to_f64() * to_quantity(resource, 1).to_f64() / unit)
    });
    Price { from: Seconds(entry.from.0.as_second()), per_hour: per_amount.collect() }
}

impl Budgets {
    /// A flavor has been stored. One that is gone keeps its prices, since jobs may still run on it.
    pub(super) fn follow_prices(
        &mut self,
        store: &Store,
        scheduler: &mut Scheduler,
        flavor: &Target,
        now: Timestamp,
    ) {
        let (name, stored) = (flavor.key.text(), stored_history(store, flavor));
        let mut history =
            self.prices.remove(name).filter(|known| known.starts_with(&stored)).unwrap_or(stored);
        let current = store.policy(flavor).map(|policy| policy.price_per_hour.clone()).unwrap_or_default();
        let is_set =
            store.annotated(flavor).is_some_and(|it| it.metadata.annotations.contains_key(PRICE_PER_HOUR));
        // A price that cannot be read leaves the last one in force.
        if is_set != current.is_empty() {
            // A file that no manager has seen tells of no time before its price.
            let from = if history.is_empty() && !store.is_live() { Timestamp::UNIX_EPOCH } else { now };
            history = extended(history, &current, Time::truncated(from));
        }
        scheduler.set_prices(name, Prices(history.iter().map(price).collect()));
        put(&mut self.prices, name.clone(), Some(history).filter(|it| !it.is_empty()));
    }

    pub(crate) fn plan_prices(&self, store: &Store, flavor: &Target) -> Option<Write> {
        let prices =
            self.prices.get(flavor.key.text()).filter(|it| **it != stored_history(store, flavor))?.clone();
        let text = serde_json::to_string(&History { version: VERSION, prices }).ok()?;
        let operation = match store.annotated(flavor)?.metadata.annotations.is_empty() {
            true => add("/metadata/annotations", json!({PRICE_HISTORY: text})),
            false => add(&pointer_to("/metadata/annotations", PRICE_HISTORY), text),
        };
        Some(Write::new(Lane::Tidy, flavor.clone(), Action::Patch(vec![operation])))
    }
}
