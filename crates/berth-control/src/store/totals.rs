//! Counts and usage for each queue, kept in step with the stored Workloads.

use std::collections::BTreeMap;

use berth_api::SmolStr;
use berth_api::resource::Key;
use berth_engine::{Amount, Usage, WorkloadId};

use super::holds::is_pending;
use super::workload::WorkloadEntry;
use crate::base::Multimap;
use crate::base::conditions::{ADMITTED, Conditions};

/// By flavor and resource.
pub(crate) type Totals = BTreeMap<(SmolStr, SmolStr), Amount>;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Tally {
    /// It is counted only for a LocalQueue, since which ClusterQueue they wait for depends on where that points.
    pub(crate) pending: i32,
    /// It too is counted only for a LocalQueue.
    pub(crate) finished: i32,
    pub(crate) reserving: i32,
    pub(crate) admitted: i32,
    pub(crate) reserved_usage: Totals,
    pub(crate) admitted_usage: Totals,
}

static NOTHING: Tally = Tally {
    pending: 0,
    finished: 0,
    reserving: 0,
    admitted: 0,
    reserved_usage: Totals::new(),
    admitted_usage: Totals::new(),
};

#[derive(Default)]
pub(crate) struct QueueTotals {
    cluster_queues: BTreeMap<SmolStr, Tally>,
    local_queues: BTreeMap<Key, Tally>,
    pub(super) holders: Multimap<SmolStr, WorkloadId>,
}

impl QueueTotals {
    pub(crate) fn cluster_queue(&self, name: &str) -> &Tally {
        self.cluster_queues.get(name).unwrap_or(&NOTHING)
    }

    pub(crate) fn local_queue(&self, key: &Key) -> &Tally {
        self.local_queues.get(key).unwrap_or(&NOTHING)
    }

    /// Adds a Workload's part, or takes exactly that away again.
    pub(super) fn count(&mut self, id: WorkloadId, entry: &WorkloadEntry, present: bool, reclaims: bool) {
        let sign = if present { 1 } else { -1 };
        if let Some(admission) = entry.held() {
            let (usage, admitted) = (entry.usage(admission, reclaims), entry.status.holds(ADMITTED));
            self.holders.set(&admission.cluster_queue, id, present);
            adjust(&mut self.cluster_queues, &admission.cluster_queue, |tally| {
                tally.hold(&usage, admitted, sign)
            });
            adjust(&mut self.local_queues, &entry.local_queue, |tally| tally.hold(&usage, admitted, sign));
        } else if is_pending(entry) {
            adjust(&mut self.local_queues, &entry.local_queue, |tally| tally.pending += sign);
        } else if entry.is_finished() && !entry.is_variant() {
            adjust(&mut self.local_queues, &entry.local_queue, |tally| tally.finished += sign);
        }
    }
}

fn adjust<K: Ord + Clone>(tallies: &mut BTreeMap<K, Tally>, key: &K, change: impl FnOnce(&mut Tally)) {
    let tally = tallies.entry(key.clone()).or_default();
    change(tally);
    if *tally == NOTHING {
        tallies.remove(key);
    }
}

impl Tally {
    fn hold(&mut self, usage: &[Usage], admitted: bool, sign: i32) {
        self.reserving += sign;
        add(&mut self.reserved_usage, usage, sign);
        if admitted {
            self.admitted += sign;
            add(&mut self.admitted_usage, usage, sign);
        }
    }
}

fn add(totals: &mut Totals, usage: &[Usage], sign: i32) {
    for Usage { flavor, resource, amount } in usage {
        *totals.entry((flavor.clone(), resource.clone())).or_default() += Amount::from(sign) * amount;
    }
    totals.retain(|_, total| *total != 0);
}
