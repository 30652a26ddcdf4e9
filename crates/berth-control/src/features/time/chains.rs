//! The prerequisites whose ends an estimate must wait for.

use std::collections::{BTreeMap, BTreeSet};

use berth_engine::WorkloadId;

use crate::store::{CANNOT_START, Store, WorkloadEntry, name_of};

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

/// Returns the tasks of arrays that have a limit. One that must wait for its turn has the task whose place it will take.
pub(super) fn turns<'a>(
    members: impl Iterator<Item = (WorkloadId, &'a WorkloadEntry)>,
) -> Vec<(WorkloadId, Option<WorkloadId>)> {
    let mut arrays = BTreeMap::<_, Vec<_>>::new();
    let is_due =
        |it: &WorkloadEntry| it.active && !it.is_finished() && !it.details().awaits.starts_with(CANNOT_START);
    for (id, task) in members.filter(|(_, it)| it.held().is_some() || (is_due(it) && !it.is_held_by_user())) {
        if let Some((array, limit)) = task.details().annotations.array() {
            let name = name_of(task);
            arrays.entry((task.key.namespace(), array, limit)).or_default().push((
                task.held().is_none(),
                name.len(),
                name,
                id,
            ));
        }
    }
    let mut turns = Vec::new();
    for ((.., limit), mut tasks) in arrays {
        tasks.sort();
        let before = |index: usize| index.checked_sub(limit).filter(|_| tasks[index].0).map(|it| tasks[it].3);
        turns.extend((0..tasks.len()).map(|index| (tasks[index].3, before(index))));
    }
    turns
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
