//! The pods that really run for each Workload, whatever its job's spec and status say.
//!
//! A start gives every pod the label of its pod set and the name of its Workload. Each such pod is kept here
//! until it has ended. A review compares them with the admission, and leaves a [`Summary`] for the plans.

mod follow;
mod pod;
mod summary;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use berth_api::SmolStr;
use berth_api::resource::Key;
use berth_engine::{Pool, WorkloadId};

pub(crate) use self::pod::workload_annotated;
pub use self::pod::workload_named;
use self::pod::{Pod, Requests};
use self::summary::Summary;
pub(crate) use self::summary::{PodSetTerms, Stage, Terms};
use super::workload::WorkloadEntry;
use crate::base::Multimap;

/// A kubelet that registers again deletes its Node for a moment, and its pods run on.
const DELETED_NODE_SECONDS: i64 = 10;
/// A node that was never seen may only be late.
const UNKNOWN_NODE_SECONDS: i64 = 300;

#[derive(Default)]
pub(crate) struct LivePods {
    /// It is keyed by the name that the pods give their Workload.
    by_workload: BTreeMap<Key, OfWorkload>,
    workload_of: BTreeMap<Key, Key>,
    by_node: Multimap<SmolStr, Key>,
    /// Holds the nodes that have pods and do not exist, each with the second from which those pods no longer count.
    lost_nodes: BTreeMap<SmolStr, i64>,
    has_listed_nodes: bool,
    /// The watch has reported every pod up to this resource version.
    version: u64,
    requests: Pool<Requests>,
}

#[derive(Default)]
struct OfWorkload {
    pods: BTreeMap<Key, Pod>,
    /// Holds the Workload that held quota for them at the last review, and its UID.
    holder: Option<(WorkloadId, SmolStr)>,
    summary: Summary,
}

impl LivePods {
    /// Returns an empty summary for a Workload that holds no quota, since there is then nothing to keep or to exceed.
    pub(crate) fn of(&self, workload: &WorkloadEntry) -> &Summary {
        static EMPTY: LazyLock<Summary> = LazyLock::new(Summary::default);
        let found = (!self.by_workload.is_empty()).then(|| workload.held()).flatten();
        found
            .and_then(|_| self.by_workload.get(&workload.known_as()))
            .filter(|it| it.holder.as_ref().is_some_and(|(_, uid)| *uid == workload.uid))
            .map_or(&EMPTY, |it| &it.summary)
    }

    /// Returns the Workloads that have pods, each with the summary of them.
    pub(crate) fn summaries(&self) -> impl Iterator<Item = (WorkloadId, &Summary)> {
        self.by_workload.values().filter_map(|it| Some((it.holder.as_ref()?.0, &it.summary)))
    }

    /// Returns whether the watch has reported every pod up to that resource version.
    pub(crate) fn is_current_to(&self, version: u64) -> bool {
        self.version >= version
    }

    /// Returns `Some` if the pod is to be deleted, because nothing else will stop it in time. It holds the grace
    /// period, where the pod's own would not apply.
    pub(crate) fn deletion(&self, pod: &Key) -> Option<Option<i64>> {
        let own = self.by_workload.get(self.workload_of.get(pod)?)?;
        let pod = own.pods.get(pod).filter(|_| own.summary.abandoned.contains(pod))?;
        Some(pod.deletion.and_then(|it| it.shorter_grace))
    }

    /// Returns the Workload that holds quota for a pod.
    pub(crate) fn holder_of(&self, pod: &Key) -> Option<WorkloadId> {
        Some(self.by_workload.get(self.workload_of.get(pod)?)?.holder.as_ref()?.0)
    }

    /// Returns the name by which a bound pod knows its Workload, and its node.
    pub(crate) fn place_of(&self, pod: &Key) -> Option<(&Key, &SmolStr)> {
        self.get(pod).map(|(workload, pod)| (workload, &pod.node)).filter(|(_, node)| !node.is_empty())
    }

    pub(crate) fn nodes_of(&self, workload: &WorkloadEntry) -> impl Iterator<Item = &SmolStr> {
        let pods = self.by_workload.get(&workload.known_as()).into_iter().flat_map(|it| it.pods.values());
        pods.map(|pod| &pod.node).filter(|node| !node.is_empty())
    }

    fn get(&self, key: &Key) -> Option<(&Key, &Pod)> {
        let workload = self.workload_of.get(key)?;
        Some((workload, self.by_workload.get(workload)?.pods.get(key)?))
    }

    fn insert(&mut self, key: &Key, workload: &Key, pod: Pod) {
        if self.get(key).is_some_and(|(before, old)| before != workload || old.node != pod.node) {
            self.remove(key);
        }
        if !pod.node.is_empty() {
            self.by_node.set(&pod.node, key.clone(), true);
        }
        let entry = self.by_workload.entry(workload.clone());
        self.workload_of.insert(key.clone(), entry.key().clone());
        entry.or_default().pods.insert(key.clone(), pod);
    }

    fn remove(&mut self, key: &Key) -> Option<Key> {
        let workload = self.workload_of.remove(key)?;
        let own = self.by_workload.get_mut(&workload)?;
        let pod = own.pods.remove(key)?;
        own.summary.abandoned.remove(key);
        self.by_node.set(&pod.node, key.clone(), false);
        if self.by_node.get(&pod.node).next().is_none() {
            self.lost_nodes.remove(&pod.node);
        }
        Some(workload)
    }

    /// `lost_from` is `None` if the node exists. Returns the Workloads for whose pods this is news.
    fn set_node(&mut self, node: &SmolStr, lost_from: Option<i64>) -> Vec<Key> {
        let has_pods = self.by_node.get(node).next().is_some();
        let is_news = match lost_from {
            None => self.lost_nodes.remove(node).is_some(),
            Some(_) if !has_pods || self.lost_nodes.contains_key(node) => false,
            Some(second) => self.lost_nodes.insert(node.clone(), second).is_none(),
        };
        let pods = self.by_node.get(node).take_while(|_| is_news);
        pods.filter_map(|pod| self.workload_of.get(pod).cloned()).collect()
    }
}
