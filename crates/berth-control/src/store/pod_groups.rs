//! The pods that Berth gates, by the Workload that they share.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_api::SmolStr;
use berth_api::resource::Key;
use berth_engine::WorkloadId;
use berth_jobs::pods::{Membership, Pod, ServingWorkload};

use super::group_status::{GroupStatus, PodAction};
use super::workload::WorkloadEntry;
use crate::base::{Draft, Multimap, Sent, Source, Target, in_namespace};

#[derive(Debug)]
pub(crate) struct PodEntry {
    pub(crate) uid: SmolStr,
    pub(crate) pod: Pod,
    /// It is kept only while the group has no Workload. The error says why it cannot have one.
    pub(crate) draft: Option<Result<Arc<Draft>, SmolStr>>,
    /// Says whether the opening of its gate is under way.
    pub(crate) sent: Sent,
    pub(crate) action: PodAction,
}

#[derive(Debug)]
pub(crate) struct ServingEntry {
    pub(crate) target: Target,
    pub(crate) uid: SmolStr,
    pub(crate) created: berth_api::Time,
    pub(crate) serving: ServingWorkload,
    pub(crate) draft: Result<Arc<Draft>, SmolStr>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PodGroupId {
    /// A single pod is known by its own key.
    Alone(Key),
    /// A group is known by the key of its Workload.
    Group(Key),
    /// An elastic job's pods are known by the key of its first slice.
    Chain(Key),
    /// Pods that have yet to join a group are known by their serving workload.
    Unassigned(Target),
}

impl PodGroupId {
    pub(crate) fn of(key: &Key, pod: &Pod) -> Self {
        match &pod.membership {
            Membership::Alone => Self::Alone(key.clone()),
            Membership::Group(group) => Self::Group(key.sibling(&group.name)),
            Membership::ElasticJob(name) => Self::Chain(key.sibling(name)),
            Membership::AwaitingGroup(kind, name) => {
                Self::Unassigned(Source::Serving(*kind).at(&key.sibling(name)))
            }
        }
    }

    /// The group is evaluated when this object is reconciled, whether it exists or not.
    pub(crate) fn target(&self) -> Target {
        match self {
            Self::Alone(key) => Source::Pod.at(key),
            Self::Group(key) | Self::Chain(key) => Source::Workload.at(key),
            Self::Unassigned(serving) => serving.clone(),
        }
    }
}

/// Pods that are evaluated together. It exists while it has any.
#[derive(Debug, Default)]
pub(crate) struct PodGroup {
    pub(crate) pods: BTreeMap<Key, Box<PodEntry>>,
    /// Says what its last evaluation found.
    pub(crate) status: GroupStatus,
}

#[derive(Default)]
pub(crate) struct Pods {
    pod_groups: BTreeMap<PodGroupId, PodGroup>,
    group_of: BTreeMap<Key, PodGroupId>,
    /// Holds the single pods that name each prebuilt Workload.
    by_prebuilt: Multimap<Key, Key>,
}

impl Pods {
    pub(crate) fn pod_group(&self, id: &PodGroupId) -> Option<&PodGroup> {
        self.pod_groups.get(id)
    }

    /// The caller may change only the group's status and its pods' `draft`, `sent` and `action`, because the rest is
    /// indexed.
    pub(crate) fn pod_group_mut(&mut self, id: &PodGroupId) -> Option<&mut PodGroup> {
        self.pod_groups.get_mut(id)
    }

    pub(crate) fn pod_group_ids(&self) -> impl Iterator<Item = &PodGroupId> {
        self.pod_groups.keys()
    }

    pub(crate) fn group_id_of(&self, pod: &Key) -> Option<&PodGroupId> {
        self.group_of.get(pod)
    }

    pub(crate) fn groups_in<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a PodGroupId> {
        in_namespace(&self.group_of, namespace).map(|(_, id)| id)
    }

    pub(crate) fn get(&self, key: &Key) -> Option<(&PodGroup, &PodEntry)> {
        let pod_group = self.pod_group(self.group_id_of(key)?)?;
        Some((pod_group, pod_group.pods.get(key)?))
    }

    pub(crate) fn get_mut(&mut self, key: &Key) -> Option<&mut PodEntry> {
        self.pod_groups.get_mut(self.group_of.get(key)?)?.pods.get_mut(key).map(Box::as_mut)
    }

    /// Returns the groups that may take this Workload for theirs.
    pub(crate) fn candidate_groups(&self, workload: &WorkloadEntry) -> Vec<PodGroupId> {
        if self.pod_groups.is_empty() {
            return Vec::new();
        }
        let (details, key) = (workload.details(), &workload.key);
        let named = self.by_prebuilt.get(key).cloned();
        let alone = details.pod_owner.iter().cloned().chain(named).map(PodGroupId::Alone);
        let chain = details.chain.iter().map(|name| PodGroupId::Chain(key.sibling(name)));
        alone
            .chain([PodGroupId::Group(key.clone())])
            .chain(chain)
            .filter(|id| self.pod_groups.contains_key(id))
            .collect()
    }

    pub(crate) fn insert(&mut self, key: &Key, entry: PodEntry) {
        let id = PodGroupId::of(key, &entry.pod);
        if self.group_id_of(key) != Some(&id) || matches!(id, PodGroupId::Alone(_)) {
            self.remove(key);
        }
        self.link(key, &entry.pod, true);
        self.pod_groups.entry(id.clone()).or_default().pods.insert(key.clone(), Box::new(entry));
        self.group_of.insert(key.clone(), id);
    }

    pub(crate) fn remove(&mut self, key: &Key) -> Option<Box<PodEntry>> {
        let id = self.group_of.remove(key)?;
        let pod_group = self.pod_groups.get_mut(&id)?;
        let entry = pod_group.pods.remove(key)?;
        if pod_group.pods.is_empty() {
            self.pod_groups.remove(&id);
        }
        self.link(key, &entry.pod, false);
        Some(entry)
    }

    fn link(&mut self, key: &Key, pod: &Pod, present: bool) {
        if pod.membership == Membership::Alone && !pod.prebuilt_workload.is_empty() {
            self.by_prebuilt.set(&key.sibling(&pod.prebuilt_workload), key.clone(), present);
        }
    }
}

/// A pod has lost one of Berth's scheduling gates.
pub(crate) struct GateRemoval {
    pub(crate) workload: WorkloadId,
    pub(crate) gate: &'static str,
    pub(crate) in_group: bool,
}

/// An unfinished pod that names its Workload.
#[derive(Clone, Copy)]
pub(crate) struct RunningPod<'a> {
    pub(crate) key: &'a Key,
    pub(crate) workload: &'a Key,
    /// Holds the time in its notice.
    pub(crate) stop_at: Option<&'a SmolStr>,
    pub(crate) deleting: bool,
}
