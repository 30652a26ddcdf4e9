//! Admission fair sharing: what each LocalQueue has used, fading with time.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_api::config::AdmissionFairSharing;
use berth_api::resource::Key;
use berth_api::v1beta2::{LocalQueue, LocalQueueAdmissionFairSharingStatus};
use berth_api::{Quantity, ResourceList, SmolStr, Time};
use berth_engine::{Amount, WorkloadId};
use jiff::Timestamp;

use crate::base::later;
use crate::store::{Totals, to_quantity};

#[derive(Clone)]
pub(crate) struct UsageHistory {
    policy: AdmissionFairSharing,
    /// Holds exactly what the LocalQueue's status holds, so that a restart goes on where this left off.
    accounts: BTreeMap<Key, LocalQueueAdmissionFairSharingStatus>,
    /// Holds an advance on the usage of Workloads that have quota but are not admitted yet.
    penalties: BTreeMap<Key, BTreeMap<WorkloadId, ResourceList>>,
}

impl UsageHistory {
    pub(super) fn new(policy: AdmissionFairSharing) -> Self {
        Self { policy, accounts: BTreeMap::new(), penalties: BTreeMap::new() }
    }

    pub(crate) fn account(&self, queue: &Key) -> Option<&LocalQueueAdmissionFairSharingStatus> {
        self.accounts.get(queue)
    }

    /// Takes the stored figures, or `None` forgets the queue.
    pub(super) fn load(&mut self, key: &Key, queue: Option<&LocalQueue>) {
        match queue
            .and_then(|queue| queue.status.fair_sharing.as_ref()?.admission_fair_sharing_status.clone())
        {
            Some(stored) => self.accounts.insert(key.clone(), stored),
            None => self.accounts.remove(key),
        };
    }

    pub(crate) fn next_sample(&self, queue: &Key) -> Option<Timestamp> {
        // The stored time has whole seconds.
        let interval = self.policy.usage_sampling_interval.max(Duration::from_secs(1));
        Some(later(self.accounts.get(queue)?.last_update.0, interval))
    }

    /// Each of `covered` gets an entry, even if it has never been used.
    pub(super) fn sample_if_due<'a>(
        &mut self,
        queue: &Key,
        admitted: &Totals,
        covered: impl IntoIterator<Item = &'a SmolStr>,
        now: Timestamp,
    ) {
        if self.next_sample(queue).is_some_and(|due| due > now) {
            return;
        }
        let time = Time::truncated(now);
        let elapsed =
            self.accounts.get(queue).map_or(0.0, |it| time.0.duration_since(it.last_update.0).as_secs_f64());
        let (gain, forgets) = (self.gain(elapsed), self.policy.usage_half_life_time.is_zero());
        let account = self.accounts.entry(queue.clone()).or_default();
        let consumed = &mut account.consumed_resources;
        consumed.values_mut().for_each(|old| *old = scaled(*old, if forgets { 0.0 } else { 1.0 - gain }));
        add(consumed, scaled_list(admitted.iter().map(|((_, resource), amount)| (resource, *amount)), gain));
        add(consumed, covered.into_iter().map(|resource| (resource.clone(), Quantity::ZERO)));
        account.last_update = time;
    }

    pub(super) fn penalize<'a>(
        &mut self,
        queue: &Key,
        id: WorkloadId,
        usage: impl Iterator<Item = (&'a SmolStr, Amount)>,
    ) {
        let penalty = scaled_list(usage, self.gain(self.policy.usage_sampling_interval.as_secs_f64()));
        self.penalties.entry(queue.clone()).or_default().insert(id, penalty);
    }

    /// An admitted Workload's penalty becomes usage; any other's is dropped. Returns whether it had one.
    pub(super) fn settle(&mut self, queue: &Key, id: WorkloadId, admitted: bool) -> bool {
        let Some(penalties) = self.penalties.get_mut(queue) else { return false };
        let Some(penalty) = penalties.remove(&id) else { return false };
        if penalties.is_empty() {
            self.penalties.remove(queue);
        }
        if let Some(account) = self.accounts.get_mut(queue).filter(|_| admitted) {
            add(&mut account.consumed_resources, penalty);
        }
        true
    }

    /// Returns the figure that orders LocalQueues, lowest first.
    pub(crate) fn usage(&self, queue: &Key, weight: f64) -> f64 {
        let consumed = self.accounts.get(queue).map(|account| &account.consumed_resources);
        let lists =
            consumed.into_iter().chain(self.penalties.get(queue).into_iter().flat_map(BTreeMap::values));
        let weighted = |(resource, quantity): (&SmolStr, &Quantity)| {
            quantity.to_f64() * self.policy.resource_weights.get(resource).unwrap_or(&1.0)
        };
        if weight > 0.0 { lists.flatten().map(weighted).sum::<f64>() / weight } else { f64::INFINITY }
    }

    /// Returns how much of the way to a new level the average moves in that time.
    fn gain(&self, seconds: f64) -> f64 {
        let half_life = self.policy.usage_half_life_time.as_secs_f64();
        if half_life > 0.0 { 1.0 - 0.5f64.powf(seconds.max(0.0) / half_life) } else { 0.0 }
    }
}

/// It keeps billionths, because at thousandths small samples under a long half-life would never add up.
#[expect(
    clippy::cast_possible_truncation,
    reason = "the cast saturates, and the fraction of a billionth is not wanted"
)]
fn scaled(quantity: Quantity, factor: f64) -> Quantity {
    Quantity::from_nanos((quantity.to_f64() * factor * 1e9) as i128)
}

fn scaled_list<'a>(usage: impl Iterator<Item = (&'a SmolStr, Amount)>, factor: f64) -> ResourceList {
    let mut list = ResourceList::new();
    add(
        &mut list,
        usage.map(|(resource, amount)| (resource.clone(), scaled(to_quantity(resource, amount), factor))),
    );
    list
}

fn add(into: &mut ResourceList, more: impl IntoIterator<Item = (SmolStr, Quantity)>) {
    for (resource, quantity) in more {
        let sum = into.entry(resource).or_insert(Quantity::ZERO);
        *sum = sum.saturating_add(quantity);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn history(half_life_seconds: u64) -> (UsageHistory, Key) {
        let policy = AdmissionFairSharing {
            usage_half_life_time: Duration::from_secs(half_life_seconds),
            usage_sampling_interval: Duration::from_secs(10),
            ..AdmissionFairSharing::default()
        };
        (UsageHistory::new(policy), Key::new("team", "main"))
    }

    fn sample(
        history: &mut UsageHistory,
        queue: &Key,
        milli_cpu: Amount,
        seconds: std::ops::RangeInclusive<i64>,
    ) {
        let admitted = Totals::from([(("flavor".into(), "cpu".into()), milli_cpu)]);
        seconds.for_each(|second| {
            history.sample_if_due(queue, &admitted, [], Timestamp::from_second(second).unwrap())
        });
    }

    #[test]
    fn usage_follows_the_closed_formula_across_a_restart() {
        let (mut first, queue) = history(100);
        sample(&mut first, &queue, 8000, 0..=100);
        assert!((first.usage(&queue, 1.0) - 4.0).abs() < 1e-6);

        let stored = serde_json::json!({"status": {"fairSharing": {"admissionFairSharingStatus": first.account(&queue)}}});
        let (mut second, _) = history(100);
        second.load(&queue, Some(&serde_json::from_value(stored).unwrap()));
        sample(&mut second, &queue, 0, 101..=300);
        assert!((second.usage(&queue, 2.0) - 0.5).abs() < 1e-6);
        assert_eq!(second.usage(&queue, 0.0), f64::INFINITY);
    }

    #[test]
    fn samples_far_below_a_millicore_add_up() {
        let (mut history, queue) = history(100_000);
        sample(&mut history, &queue, 1, 0..=100_000);
        assert!((history.usage(&queue, 1.0) - 0.0005).abs() < 1e-5);
    }

    #[test]
    fn a_penalty_is_settled_or_dropped_once() {
        let (mut history, queue) = history(10);
        sample(&mut history, &queue, 0, 0..=0);
        for id in [1, 2] {
            history.penalize(&queue, WorkloadId(id), [(&"cpu".into(), 4000)].into_iter());
        }
        assert_eq!(history.usage(&queue, 1.0), 4.0);
        assert!(history.settle(&queue, WorkloadId(1), true) && history.settle(&queue, WorkloadId(2), false));
        assert!(!history.settle(&queue, WorkloadId(1), true));
        assert_eq!(history.usage(&queue, 1.0), 2.0);
    }
}
