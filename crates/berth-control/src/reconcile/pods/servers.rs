//! The Workloads of a StatefulSet or LeaderWorkerSet: one for each of its groups, as its templates are now.

use berth_api::keys;
use berth_api::meta::OwnerReference;
use berth_api::resource::Key;
use berth_jobs::pods::Pod;
use berth_jobs::{Fingerprint, controller_reference};

use super::founding::refusal;
use crate::agenda::Lane;
use crate::demand::PodSetShape;
use crate::events::Event;
use crate::index::{CrewId, Priority, ServerEntry, WorkloadEntry};
use crate::reconcile::workload_spec::{UPDATED, add_label, add_owners};
use crate::reconcile::{Action, Cluster, Plan, Write, add};
use crate::source::Source;

impl<'a> Cluster<'a> {
    pub(in crate::reconcile) fn plan_server(&self, entry: &ServerEntry) -> Plan {
        let groups = if self.wants_workloads(entry) { entry.server.groups } else { 0 };
        let lacks_one = |index| self.index.workloads.serving_group(&entry.uid, index).is_none();
        find_gap(groups, lacks_one).map(|index| self.found_group(entry, index)).unwrap_or_default()
    }

    /// A server creates the Workloads of the groups that it knows of. Of a surge group, its pods may know first.
    pub(super) fn found_surge_group(&self, key: &Key, pod: &Pod) -> Option<Plan> {
        let (kind, name) = pod.serving_owner()?;
        let entry = self.index.servers.get(&Source::Server(kind).at(&key.sibling(name)))?;
        let (server, index) = (&entry.server, pod.group_index(&entry.uid)?);
        let is_due = (server.groups..server.max_groups).contains(&index)
            && self.wants_workloads(entry)
            && pod.group()?.name == server.workload_name(index, &self.settings.gates);
        is_due.then(|| self.found_group(entry, index))
    }

    fn wants_workloads(&self, ServerEntry { target, server, .. }: &ServerEntry) -> bool {
        self.is_ours(&target.key, &server.queue) && !(server.deleting || server.is_copy || server.is_empty())
    }

    /// The Workload of that group under an earlier server of this name, which was deleted without its pods.
    ///
    /// The new one adopts those pods and replaces them one by one. With a second Workload it would pay twice, or
    /// wait for ever for the quota of the first.
    pub(super) fn left_behind(&self, entry: &ServerEntry, index: i32) -> Option<&'a WorkloadEntry> {
        let stem = |name: &str| name.rsplit_once('-').map(|(stem, _)| entry.target.key.sibling(stem));
        let own = stem(&entry.server.workload_name(index, &self.settings.gates))?;
        let is_alike = |workload: &WorkloadEntry| {
            let wanted = entry.draft.iter().flat_map(|it| it.workload(&Priority::default()).spec.pod_sets);
            workload.local_queue.name() == entry.server.queue
                && wanted.map(|pod_set| PodSetShape::new(&pod_set)).eq(workload.shapes.iter().cloned())
        };
        let has_pods = |workload: &WorkloadEntry| {
            let crew = self.index.pods.crew(&CrewId::Group(workload.key.clone()));
            crew.is_some_and(|it| it.pods.values().any(|it| it.pod.has_parent && !it.pod.is_deleting()))
        };
        let workloads = &self.index.workloads;
        let prefix = own.sibling(&format!("{}-", own.name()));
        workloads.with_prefix(&prefix).filter_map(|id| workloads.get(id)).find(|it| {
            let details = it.details();
            stem(it.key.name()).as_ref() == Some(&own)
                && (details.is_group && details.server.is_none() && details.group_index == index)
                && !(it.deleting || it.is_finished() || self.index.dispatch_check(it).is_some())
                && has_pods(it)
                && is_alike(it)
        })
    }

    fn found_group(&self, entry: &ServerEntry, index: i32) -> Plan {
        if let Some(workload) = self.left_behind(entry, index) {
            return take_over(workload, entry).into();
        }
        let ServerEntry { target, server, draft, .. } = entry;
        match draft {
            Err(fault) => refusal(fault),
            Ok(draft) => {
                let draft = draft.edited(|workload| server.specialize(workload, index, &self.settings.gates));
                self.create(target, &draft, &server.priority_class)
            }
        }
    }
}

/// Whether the server's templates have changed since this Workload was made from them.
pub(super) fn is_outdated(workload: &WorkloadEntry, entry: &ServerEntry) -> bool {
    let mut pairs = entry.server.pod_sets.iter().zip(&workload.pod_sets);
    let differs = pairs
        .any(|(own, stored)| Fingerprint { count: stored.fingerprint.count, ..*own } != stored.fingerprint);
    differs && entry.draft.is_ok() && !entry.server.is_copy && !entry.server.is_empty()
}

/// Corrects a waiting Workload in place, so that it keeps its age.
pub(super) fn rewrite(workload: &WorkloadEntry, entry: &ServerEntry) -> Option<Write> {
    let is_due = workload.status.admission.is_none() && is_outdated(workload, entry);
    let pod_sets = entry.draft.as_ref().ok().filter(|_| is_due)?.workload(&Priority::default()).spec.pod_sets;
    let event =
        Event::normal(UPDATED, format!("Updated the pod sets of the waiting Workload {}", workload.key));
    let patch = Action::Patch(vec![add("/spec/podSets", pod_sets)]);
    Some(Write::new(Lane::Create, workload.target(), patch).with(&entry.target, event))
}

fn take_over(workload: &WorkloadEntry, ServerEntry { target, uid, server, .. }: &ServerEntry) -> Write {
    let owner = OwnerReference {
        controller: None,
        block_owner_deletion: None,
        ..controller_reference(&server.kind.resource(), target.key.name(), uid)
    };
    let mut operations = add_owners(workload, &[owner]);
    operations.push(add_label(workload, keys::JOB_UID_LABEL, uid));
    let event = Event::normal(UPDATED, format!("Took over the Workload {} with its pods", workload.key));
    Write::new(Lane::Create, workload.target(), Action::Patch(operations)).with(target, event)
}

/// An index below `end` that is missing. While they are being filled in order, it is found by bisection.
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
