//! The Workloads of a StatefulSet or LeaderWorkerSet: one for each of its groups, as its templates are now.

use berth_api::keys;
use berth_api::meta::OwnerReference;
use berth_api::resource::Key;
use berth_jobs::pods::Pod;
use berth_jobs::{Fingerprint, controller_reference};

use super::creation::refusal;
use super::is_ours;
use crate::base::{Action, Event, Lane, Plan, Priority, Source, Target, Write, add};
use crate::owners::job::create_from_draft;
use crate::owners::spec::{UPDATED, add_label, add_owners};
use crate::store::{PodGroupId, PodSetShape, ServingEntry, Store, WorkloadEntry};

pub(crate) fn plan_serving_workload(store: &Store, entry: &ServingEntry) -> Plan {
    let groups = if wants_workloads(store, entry) { entry.serving.groups } else { 0 };
    let lacks_one = |index| store.workloads().serving_group(&entry.uid, index).is_none();
    find_gap(groups, lacks_one).map(|index| create_group_workload(store, entry, index)).unwrap_or_default()
}

/// A serving workload creates the Workloads of the groups that it knows of. Of a surge group, its pods may know first.
pub(super) fn create_surge_workload(store: &Store, key: &Key, pod: &Pod) -> Option<Plan> {
    let entry = owner_of_pod(store, key, pod)?;
    let (serving, index) = (&entry.serving, pod.group_index(&entry.uid)?);
    let is_due = (serving.groups..serving.max_groups).contains(&index)
        && wants_workloads(store, entry)
        && pod.group()?.name == serving.workload_name(index, &store.settings().gates);
    is_due.then(|| create_group_workload(store, entry, index))
}

/// Deletes a gated pod that waits for the Workload of an earlier serving workload of this name, which nobody will
/// create. Its new owner then makes another.
pub(super) fn replace_stranded_pod(store: &Store, target: &Target, pod: &Pod) -> Option<Plan> {
    let entry = owner_of_pod(store, &target.key, pod)?;
    let own = entry.serving.workload_name(pod.group_index(&entry.uid)?, &store.settings().gates);
    let is_stranded = pod.gated
        && pod.created <= entry.created
        && wants_workloads(store, entry)
        && pod.group()?.name != own;
    is_stranded.then(|| {
        let event = Event::normal("Deleted", "It waits for the Workload of an owner that is gone");
        Write::new(Lane::Create, target.clone(), Action::Delete).with(target, event).into()
    })
}

fn owner_of_pod<'a>(store: &'a Store, key: &Key, pod: &Pod) -> Option<&'a ServingEntry> {
    let (kind, name) = pod.serving_owner()?;
    store.serving_workloads().get(&Source::Serving(kind).at(&key.sibling(name)))
}

fn wants_workloads(store: &Store, ServingEntry { target, serving, .. }: &ServingEntry) -> bool {
    is_ours(store, &target.key, &serving.queue)
        && !(serving.deleting || serving.is_copy || serving.is_empty())
}

/// Returns the Workload of that group under an earlier serving workload of this name, which was deleted without its
/// pods, or one without an owner that has the StatefulSet's other name.
///
/// The new one adopts those pods and replaces them one by one. With a second Workload it would pay twice, or
/// wait for ever for the quota of the first.
pub(super) fn left_behind<'a>(
    store: &'a Store,
    entry: &ServingEntry,
    index: i32,
) -> Option<&'a WorkloadEntry> {
    let stem = |name: &str| name.rsplit_once('-').map(|(stem, _)| entry.target.key.sibling(stem));
    let own = stem(&entry.serving.workload_name(index, &store.settings().gates))?;
    let is_alike = |workload: &WorkloadEntry| {
        let wanted = entry.draft.iter().flat_map(|it| it.workload(&Priority::default()).spec.pod_sets);
        workload.local_queue.name() == entry.serving.queue
            && wanted.map(|pod_set| PodSetShape::new(&pod_set)).eq(workload.shapes.iter().cloned())
    };
    let has_pods = |workload: &WorkloadEntry| {
        let pod_group = store.pods().pod_group(&PodGroupId::Group(workload.key.clone()));
        pod_group.is_some_and(|it| it.pods.values().any(|it| it.pod.has_parent && !it.pod.is_deleting()))
    };
    let other_name = entry.serving.workload_name_without_uid(&store.settings().gates);
    let is_prebuilt = |it: &WorkloadEntry| it.is_ownerless() && other_name.as_deref() == Some(it.key.name());
    let workloads = store.workloads();
    let prefix = own.sibling(&format!("{}-", own.name()));
    workloads.with_prefix(&prefix).filter_map(|id| workloads.get(id)).find(|it| {
        let details = it.details();
        stem(it.key.name()).as_ref() == Some(&own)
            && (details.is_group && details.serving.is_none() && details.group_index == index)
            && !(it.deleting || it.is_finished() || store.dispatch_check(it).is_some())
            && (is_prebuilt(it) || (has_pods(it) && is_alike(it)))
    })
}

fn create_group_workload(store: &Store, entry: &ServingEntry, index: i32) -> Plan {
    if let Some(workload) = left_behind(store, entry, index) {
        return take_over(workload, entry).into();
    }
    let ServingEntry { target, serving, draft, .. } = entry;
    match draft {
        Err(fault) => refusal(fault),
        Ok(draft) => {
            let draft = draft.edited(|workload| serving.specialize(workload, index, &store.settings().gates));
            create_from_draft(store, target, &draft, &serving.priority_class)
        }
    }
}

/// Returns whether the serving workload's templates have changed since this Workload was made from them.
pub(super) fn is_outdated(workload: &WorkloadEntry, entry: &ServingEntry) -> bool {
    let mut pairs = entry.serving.pod_sets.iter().zip(&workload.pod_sets);
    let differs = pairs
        .any(|(own, stored)| Fingerprint { count: stored.fingerprint.count, ..*own } != stored.fingerprint);
    differs && entry.draft.is_ok() && !entry.serving.is_copy && !entry.serving.is_empty()
}

/// Corrects a waiting Workload in place, so that it keeps its age.
pub(super) fn rewrite(workload: &WorkloadEntry, entry: &ServingEntry) -> Option<Write> {
    let is_due = workload.status.admission.is_none() && is_outdated(workload, entry);
    let pod_sets = entry.draft.as_ref().ok().filter(|_| is_due)?.workload(&Priority::default()).spec.pod_sets;
    let event =
        Event::normal(UPDATED, format!("Updated the pod sets of the waiting Workload {}", workload.key));
    let patch = Action::Patch(vec![add("/spec/podSets", pod_sets)]);
    Some(Write::new(Lane::Create, workload.target(), patch).with(&entry.target, event))
}

fn take_over(workload: &WorkloadEntry, ServingEntry { target, uid, serving, .. }: &ServingEntry) -> Write {
    let owner = OwnerReference {
        controller: None,
        block_owner_deletion: None,
        ..controller_reference(&serving.kind.resource(), target.key.name(), uid)
    };
    let mut operations = add_owners(workload, &[owner]);
    operations.push(add_label(workload, keys::JOB_UID_LABEL, uid));
    let event = Event::normal(UPDATED, format!("Took over the Workload {} with its pods", workload.key));
    Write::new(Lane::Create, workload.target(), Action::Patch(operations)).with(target, event)
}

/// Returns an index below `end` that is missing. While they are being filled in order, it is found by bisection.
fn find_gap(end: i32, is_missing: impl Fn(i32) -> bool) -> Option<i32> {
    let (mut low, mut missing) = (0, end - 1);
    if end <= 0 || !is_missing(missing) {
        return (0..end).find(|index| is_missing(*index));
    }
    while low < missing {
        let middle = low.midpoint(missing);
        if is_missing(middle) { missing = middle } else { low = middle + 1 }
    }
    Some(missing)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_is_found_wherever_it_is() {
        let gap = |present: &[i32]| find_gap(4, |index| !present.contains(&index));
        assert_eq!(
            [gap(&[]), gap(&[0, 1]), gap(&[0, 2, 3]), gap(&[0, 1, 2, 3])],
            [Some(0), Some(2), Some(1), None]
        );
    }
}
