//! The prerequisites whose ends an estimate must wait for.

use std::collections::{BTreeMap, BTreeSet};

use berth_engine::WorkloadId;

use crate::store::{CANNOT_START, Store, name_of};

type Prerequisites = BTreeMap<WorkloadId, Vec<WorkloadId>>;

/// Follows the chains back from those Workloads. One that cannot start, or waits for a job without a Workload, is left out.
pub(super) fn prerequisites(store: &Store, mut pending: Vec<WorkloadId>) -> Prerequisites {
    let (mut all, mut seen) = (Prerequisites::new(), BTreeSet::new());
    while let Some(id) = pending.pop() {
        let workload =
            store.workloads().get(id).filter(|it| !it.details().awaits.is_empty() && seen.insert(id));
        let workload =
            workload.filter(|it| !it.details().awaits.starts_with(CANNOT_START) && !it.is_held_by_user());
        let awaited = workload.into_iter().flat_map(|it| store.awaited_by(&name_of(it)));
        let ids: Option<Vec<_>> = awaited.map(|it| Some(store.workload_called(it.name)?.0)).collect();
        if let Some(ids) = ids.filter(|ids| !ids.is_empty()) {
            pending.extend(&ids);
            all.insert(id, ids);
        }
    }
    all
}

/// Returns each Workload once, after all that it waits for.
pub(super) fn in_order_of_prerequisites(all: &Prerequisites) -> Vec<WorkloadId> {
    let (mut order, mut seen) = (Vec::new(), BTreeSet::new());
    let mut stack: Vec<_> = all.keys().map(|id| (*id, false)).collect();
    while let Some((id, is_expanded)) = stack.pop() {
        if is_expanded {
            order.push(id);
        } else if seen.insert(id) {
            stack.push((id, true));
            stack.extend(all.get(&id).into_iter().flatten().map(|before| (*before, false)));
        }
    }
    order
}
