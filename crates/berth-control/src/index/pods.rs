//! The pods that Berth gates, by the Workload that they share.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_api::SmolStr;
use berth_api::resource::Key;
use berth_jobs::pods::{Membership, Pod, ServingWorkload};

use super::{Draft, Multimap, Sent, WorkloadEntry, in_namespace};
use crate::reconcile::{Duty, Report};
use crate::source::{Source, Target};

#[derive(Debug)]
pub(crate) struct PodEntry {
    pub(crate) uid: SmolStr,
    pub(crate) pod: Pod,
    /// Kept only while its crew has no Workload. The error says why it cannot have one.
    pub(crate) draft: Option<Result<Arc<Draft>, SmolStr>>,
    /// The opening of its gate.
    pub(crate) sent: Sent,
    pub(crate) duty: Duty,
}

#[derive(Debug)]
pub(crate) struct ServerEntry {
    pub(crate) target: Target,
    pub(crate) uid: SmolStr,
    pub(crate) server: ServingWorkload,
    pub(crate) draft: Result<Arc<Draft>, SmolStr>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum CrewId {
    /// By the pod's key.
    Alone(Key),
    /// By the key of its Workload.
    Group(Key),
    /// By the key of an elastic job's first slice.
    Chain(Key),
    /// By the server whose groups they have yet to join.
    Recruits(Target),
}

impl CrewId {
    pub(crate) fn of(key: &Key, pod: &Pod) -> Self {
        match &pod.membership {
            Membership::Alone => Self::Alone(key.clone()),
            Membership::Group(group) => Self::Group(key.sibling(&group.name)),
            Membership::ElasticJob(name) => Self::Chain(key.sibling(name)),
            Membership::AwaitingGroup(kind, name) => {
                Self::Recruits(Source::Server(*kind).at(&key.sibling(name)))
            }
        }
    }

    /// A look at this object, whether it exists or not, musters the crew.
    pub(crate) fn target(&self) -> Target {
        match self {
            Self::Alone(key) => Source::Pod.at(key),
            Self::Group(key) | Self::Chain(key) => Source::Workload.at(key),
            Self::Recruits(server) => server.clone(),
        }
    }
}

/// Pods that are judged together. It exists while it has any.
#[derive(Debug, Default)]
pub(crate) struct Crew {
    pub(crate) pods: BTreeMap<Key, Box<PodEntry>>,
    /// What its last muster found.
    pub(crate) report: Report,
}

#[derive(Default)]
pub(crate) struct Pods {
    crews: BTreeMap<CrewId, Crew>,
    homes: BTreeMap<Key, CrewId>,
    /// The single pods that name each prebuilt Workload.
    by_prebuilt: Multimap<Key, Key>,
}

impl Pods {
    pub(crate) fn crew(&self, id: &CrewId) -> Option<&Crew> {
        self.crews.get(id)
    }

    /// Only for its report, and its pods' `draft`, `sent` and `duty`: the rest is indexed.
    pub(crate) fn crew_mut(&mut self, id: &CrewId) -> Option<&mut Crew> {
        self.crews.get_mut(id)
    }

    pub(crate) fn crew_ids(&self) -> impl Iterator<Item = &CrewId> {
        self.crews.keys()
    }

    pub(crate) fn home(&self, pod: &Key) -> Option<&CrewId> {
        self.homes.get(pod)
    }

    pub(crate) fn homes_in<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a CrewId> {
        in_namespace(&self.homes, namespace).map(|(_, id)| id)
    }

    pub(crate) fn get(&self, key: &Key) -> Option<(&Crew, &PodEntry)> {
        let crew = self.crew(self.home(key)?)?;
        Some((crew, crew.pods.get(key)?))
    }

    pub(crate) fn get_mut(&mut self, key: &Key) -> Option<&mut PodEntry> {
        self.crews.get_mut(self.homes.get(key)?)?.pods.get_mut(key).map(Box::as_mut)
    }

    /// The crews that may take this Workload for theirs.
    pub(crate) fn suitors(&self, workload: &WorkloadEntry) -> Vec<CrewId> {
        if self.crews.is_empty() {
            return Vec::new();
        }
        let (details, key) = (workload.details(), &workload.key);
        let named = self.by_prebuilt.get(key).cloned();
        let alone = details.pod_owner.iter().cloned().chain(named).map(CrewId::Alone);
        let chain = details.chain.iter().map(|name| CrewId::Chain(key.sibling(name)));
        alone
            .chain([CrewId::Group(key.clone())])
            .chain(chain)
            .filter(|id| self.crews.contains_key(id))
            .collect()
    }

    pub(crate) fn insert(&mut self, key: &Key, entry: PodEntry) {
        let id = CrewId::of(key, &entry.pod);
        if self.home(key) != Some(&id) || matches!(id, CrewId::Alone(_)) {
            self.remove(key);
        }
        self.link(key, &entry.pod, true);
        self.crews.entry(id.clone()).or_default().pods.insert(key.clone(), Box::new(entry));
        self.homes.insert(key.clone(), id);
    }

    pub(crate) fn remove(&mut self, key: &Key) -> Option<Box<PodEntry>> {
        let id = self.homes.remove(key)?;
        let crew = self.crews.get_mut(&id)?;
        let entry = crew.pods.remove(key)?;
        if crew.pods.is_empty() {
            self.crews.remove(&id);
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
