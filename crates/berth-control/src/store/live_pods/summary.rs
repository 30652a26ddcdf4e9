//! Compares a Workload's pods with what it was admitted for.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::resource::Key;
use berth_api::{Map, SmolStr};
use berth_engine::{Amount, Usage};

use super::pod::Pod;
use crate::store::demand::to_quantity;

/// A controller may have a pod too many for a moment, as when it has not yet seen one that it made.
const SURPLUS_SECONDS: i64 = 10;
/// A suspended job's controller has this long to delete its pods. If Berth then fails too, preemptors turn to others.
const SUSPENDED_SECONDS: i64 = 60;
/// A pod may shut down beside its replacement for this long.
const OVERLAP_SECONDS: i64 = 600;

/// What a Workload that holds quota allows its pods.
pub(crate) struct Terms {
    pub(crate) pod_sets: Vec<PodSetTerms>,
    pub(crate) stage: Stage,
    /// Its job or its pod has been deleted, so nothing else answers for the pods that are left.
    pub(crate) is_orphaned: bool,
}

pub(crate) struct PodSetTerms {
    pub(crate) name: SmolStr,
    pub(crate) pods: i32,
    /// Holds one pod's charge for each resource that its queue counts. The flavor is empty where none was assigned.
    pub(crate) charge: Vec<Usage>,
    pub(crate) containers: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Running,
    /// Only its pods keep it from giving its quota back, and they may run to their end.
    Draining,
    /// Only its pods keep the quota, and its job has finished, so a pod that has no node yet has nothing left to do.
    Finished,
    /// Its pods must go, and its job is deleting them.
    Stopping,
    /// Its pods must go, and its job is suspended but still counts them.
    Suspended,
    /// Its pods must go, and its job has stopped, ended or gone without them.
    Abandoned,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Summary {
    /// Counts for each pod set the pods that keep the quota held.
    live: Map<i32>,
    /// Holds the pods that have not ended but no longer count, each with the reason.
    pub(super) presumed_gone: BTreeMap<Key, String>,
    pub(super) abandoned: BTreeSet<Key>,
    /// Says how many pods were created larger than their charge, and what is wrong with the first.
    oversized: Option<(usize, String)>,
    growth: Option<String>,
    are_scheduled: Option<bool>,
    /// Says what the pods take beyond the admission.
    excess: Vec<Usage>,
    surplus_since: Option<i64>,
    abandoned_since: Option<i64>,
    suspended_since: Option<i64>,
    review_at: Option<i64>,
}

impl Summary {
    pub(crate) fn has_live_pods(&self) -> bool {
        !self.live.is_empty()
    }

    pub(crate) fn live_pods(&self, pod_set: &str) -> i32 {
        self.live.get(pod_set).copied().unwrap_or(0)
    }

    /// Returns whether all that its job can still be counting are pods that will never report their end.
    pub(crate) fn has_only_lost_pods(&self) -> bool {
        self.live.is_empty() && !self.presumed_gone.is_empty()
    }

    pub(crate) fn has_abandoned_pods(&self) -> bool {
        !self.abandoned.is_empty()
    }

    pub(crate) fn oversized(&self) -> Option<(usize, &str)> {
        self.oversized.as_ref().map(|(count, first)| (*count, first.as_str()))
    }

    /// Returns how the job has grown past its admission, once that is reason to stop it.
    pub(crate) fn growth(&self) -> Option<&str> {
        self.growth.as_deref()
    }

    /// Returns whether each pod set has all its pods on nodes, or `None` if there is no pod.
    pub(crate) fn are_scheduled(&self) -> Option<bool> {
        self.are_scheduled
    }

    pub(crate) fn excess(&self) -> &[Usage] {
        &self.excess
    }

    /// Returns the second at which the summary changes by the mere passing of time.
    pub(crate) fn review_at(&self) -> Option<i64> {
        self.review_at
    }

    /// Returns the summary that follows this one. `lost_nodes` gives the second from which a node's pods no longer
    /// count.
    pub(super) fn next(
        &self,
        pods: &BTreeMap<Key, Pod>,
        terms: &Terms,
        lost_nodes: &BTreeMap<SmolStr, i64>,
        now: i64,
    ) -> Self {
        let abandoned_since = matches!(terms.stage, Stage::Finished | Stage::Abandoned)
            .then(|| self.abandoned_since.unwrap_or(now));
        let suspended_since = (terms.stage == Stage::Suspended).then(|| self.suspended_since.unwrap_or(now));
        let mut review =
            Review { next: Self { abandoned_since, suspended_since, ..Self::default() }, terms, now };
        let mut counts = vec![Count::default(); terms.pod_sets.len()];
        for (key, pod) in pods {
            if pod.gated {
                // Nothing else would delete it, and until then a write that opens its gate may still land.
                if terms.is_orphaned && !pod.queued {
                    *review.next.live.entry(pod.pod_set.clone()).or_default() += 1;
                    review.next.abandoned.insert(key.clone());
                }
                continue;
            }
            if review.presumes_gone(key, pod, lost_nodes) {
                continue;
            }
            review.shorten_grace_if_due(key, pod);
            let is_left_to_its_group = pod.queued && !terms.is_orphaned;
            if is_left_to_its_group && pod.deletion.is_some() {
                continue;
            }
            if !is_left_to_its_group {
                *review.next.live.entry(pod.pod_set.clone()).or_default() += 1;
                review.abandon_if_due(key, pod);
            }
            let mut pod_sets = terms.pod_sets.iter().zip(&mut counts);
            let Some((pod_set, count)) = pod_sets.find(|(it, _)| it.name == pod.pod_set) else { continue };
            review.check_size(key, pod, pod_set);
            count.all += 1;
            count.bound += i32::from(!pod.node.is_empty() && pod.deletion.is_none());
            let stays =
                pod.deletion.is_none_or(|it| review.has_come(it.began.saturating_add(OVERLAP_SECONDS)));
            count.staying += i32::from(stays);
        }
        let are_bound =
            terms.pod_sets.iter().zip(&counts).all(|(pod_set, count)| count.bound >= pod_set.pods);
        review.next.are_scheduled = pods.values().any(|pod| pod.deletion.is_none()).then_some(are_bound);
        for (pod_set, count) in terms.pod_sets.iter().zip(counts) {
            review.check_count(pod_set, count, self.surplus_since);
        }
        review.next
    }
}

#[derive(Clone, Copy, Default)]
struct Count {
    all: i32,
    bound: i32,
    /// Counts those that are not shutting down, or have been for too long.
    staying: i32,
}

struct Review<'a> {
    next: Summary,
    terms: &'a Terms,
    now: i64,
}

impl Review<'_> {
    /// If the second has not come, the pods are reviewed again then.
    fn has_come(&mut self, second: i64) -> bool {
        if second > self.now {
            self.next.review_at = Some(self.next.review_at.map_or(second, |other| other.min(second)));
        }
        second <= self.now
    }

    fn presumes_gone(&mut self, key: &Key, pod: &Pod, lost_nodes: &BTreeMap<SmolStr, i64>) -> bool {
        let cause = if pod.deletion.is_some_and(|it| self.has_come(it.presumed_gone_at)) {
            "it is well past its deletion deadline".to_owned()
        } else if !pod.queued && lost_nodes.get(&pod.node).is_some_and(|second| self.has_come(*second)) {
            format!("its node {} is gone", pod.node)
        } else {
            return false;
        };
        // While the job runs, its quota is held whatever becomes of one pod, so there is nothing to tell.
        if pod.queued || self.terms.stage != Stage::Running {
            self.next.presumed_gone.insert(key.clone(), cause);
        }
        true
    }

    /// Whoever deletes a pod may give it any grace period, and a preemptor would have to wait for that.
    fn shorten_grace_if_due(&mut self, key: &Key, pod: &Pod) {
        let must_go = matches!(self.terms.stage, Stage::Stopping | Stage::Suspended | Stage::Abandoned);
        if must_go && pod.deletion.is_some_and(|it| it.shorter_grace.is_some()) {
            self.next.abandoned.insert(key.clone());
        }
    }

    fn abandon_if_due(&mut self, key: &Key, pod: &Pod) {
        let must_go = match self.terms.stage {
            Stage::Running | Stage::Draining => false,
            Stage::Finished => pod.node.is_empty(),
            Stage::Stopping | Stage::Suspended | Stage::Abandoned => true,
        };
        let since = self.next.abandoned_since.or(self.next.suspended_since.map(|it| it + SUSPENDED_SECONDS));
        let is_due = match (pod.patience, since) {
            _ if !must_go || pod.deletion.is_some() => false,
            (None, _) => true,
            (Some(patience), since) => since.is_some_and(|since| self.has_come(since + i64::from(patience))),
        };
        if is_due {
            self.next.abandoned.insert(key.clone());
        }
    }

    fn check_size(&mut self, key: &Key, pod: &Pod, pod_set: &PodSetTerms) {
        let mut is_counted = false;
        for charge in &pod_set.charge {
            let (resource, amount) = (&charge.resource, amount_of(&pod.requests, &charge.resource));
            if amount <= charge.amount {
                continue;
            }
            let describe = |verb: &str| {
                let [own, charged] = [amount, charge.amount].map(|it| to_quantity(resource, it));
                format!("Pod {} {verb} {own} of {resource}, and is charged for {charged}", key.name())
            };
            let has_grown = match &pod.first_requests {
                Some(first) => amount > amount_of(first, resource),
                // An injected container could explain its size just as well.
                None => pod.containers <= pod_set.containers,
            };
            if has_grown {
                self.next.growth.get_or_insert_with(|| describe("was resized to"));
                self.add_excess(charge, amount - charge.amount);
            } else if !std::mem::replace(&mut is_counted, true) {
                self.next.oversized.get_or_insert_with(|| (0, describe("requests"))).0 += 1;
            }
        }
    }

    fn check_count(&mut self, pod_set: &PodSetTerms, count: Count, surplus_since: Option<i64>) {
        let PodSetTerms { name, pods, .. } = pod_set;
        for charge in pod_set.charge.iter().filter(|_| count.all > *pods) {
            self.add_excess(charge, charge.amount.saturating_mul((count.all - pods).into()));
        }
        // Each pod may have one predecessor that is still shutting down.
        if count.staying > *pods || count.all > pods.saturating_mul(2) {
            let since = *self.next.surplus_since.get_or_insert(surplus_since.unwrap_or(self.now));
            if self.has_come(since + SURPLUS_SECONDS) {
                let describe = || format!("Pod set {name} has {} pods, and is charged for {pods}", count.all);
                self.next.growth.get_or_insert_with(describe);
            }
        }
    }

    fn add_excess(&mut self, charge: &Usage, amount: Amount) {
        let excess = &mut self.next.excess;
        match excess.iter_mut().find(|it| it.flavor == charge.flavor && it.resource == charge.resource) {
            Some(total) => total.amount = total.amount.saturating_add(amount),
            None if charge.flavor.is_empty() || amount == 0 => {}
            None => excess.push(Usage { amount, ..charge.clone() }),
        }
    }
}

fn amount_of(requests: &[(SmolStr, Amount)], resource: &str) -> Amount {
    requests.iter().find(|(name, _)| name == resource).map_or(0, |(_, amount)| *amount)
}
