//! What is stored in the cluster, in the form that decisions need.

mod details;
mod jobs;
mod kin;
mod ledger;
mod pods;
mod queues;
mod workload;
mod workloads;

use std::collections::BTreeMap;

use berth_api::resource::Key;
use berth_api::v1beta2::{
    AdmissionCheck, Cohort, LocalQueue, PriorityClassRef, ResourceFlavor, Topology, WorkloadPriorityClass,
};
use berth_api::{Map, SmolStr};

pub(crate) use jobs::{Dependence, Draft, JobEntry, Jobs};
pub(crate) use kin::{ADMITTED_AS, Kin};
pub(crate) use ledger::Totals;
pub(crate) use pods::{Crew, CrewId, PodEntry, Pods, ServerEntry};
pub(crate) use queues::{QueueEntry, Route, parameters_of};
pub(crate) use workload::WorkloadEntry;
pub(crate) use workloads::Workloads;

use crate::demand::{LimitRange, RuntimeClass};
use crate::provisioning::Provisions;

#[derive(Default)]
pub(crate) struct Index {
    /// Their labels.
    pub(crate) namespaces: Map<Map<SmolStr>>,
    pub(crate) limit_ranges: BTreeMap<Key, LimitRange>,
    pub(crate) runtime_classes: Map<RuntimeClass>,
    pub(crate) pod_classes: Map<PodClass>,
    pub(crate) workload_classes: Map<WorkloadPriorityClass>,
    pub(crate) topologies: Map<Topology>,
    pub(crate) flavors: Map<ResourceFlavor>,
    pub(crate) checks: Map<AdmissionCheck>,
    pub(crate) cohorts: Map<Cohort>,
    pub(crate) cluster_queues: Map<QueueEntry>,
    pub(crate) local_queues: BTreeMap<Key, LocalQueue>,
    /// The keys of the LocalQueues that point at each ClusterQueue, existing or not.
    pub(crate) feeders: Multimap<SmolStr, Key>,
    pub(crate) workloads: Workloads,
    pub(crate) descriptions: berth_jobs::Catalog,
    pub(crate) jobs: Jobs,
    pub(crate) provisions: Provisions,
    pub(crate) devices: crate::devices::Devices,
    pub(crate) pods: Pods,
    pub(crate) live_pods: crate::live_pods::LivePods,
    pub(crate) fleet: crate::multikueue::Fleet,
    pub(crate) recovery: crate::recovery::Recovery,
    pub(crate) sites: crate::topology::Sites,
    pub(crate) timetable: crate::timing::Timetable,
    pub(crate) books: crate::usage::Books,
    /// What became of the watched Configuration.
    pub(crate) live_settings: Option<crate::events::Event>,
    pub(crate) servers: BTreeMap<crate::source::Target, ServerEntry>,
    /// Only the part of each that jobs depend on.
    pub(crate) companions: BTreeMap<(berth_jobs::Dependency, Key), serde_json::Value>,
}

#[derive(Debug, Default, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PodClass {
    value: i32,
    global_default: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Priority {
    pub(crate) class: Option<PriorityClassRef>,
    pub(crate) value: i32,
}

impl Index {
    /// From the job's own class, else its pods' class, else the cluster's default. The error names a missing class.
    pub(crate) fn priority(&self, workload_class: &SmolStr, pod_class: &SmolStr) -> Result<Priority, String> {
        if !workload_class.is_empty() {
            let class = self.workload_classes.get(workload_class);
            let value =
                class.ok_or_else(|| format!("WorkloadPriorityClass {workload_class} doesn't exist"))?.value;
            return Ok(Priority {
                class: Some(PriorityClassRef::workload_class(workload_class.clone())),
                value,
            });
        }
        let found = match pod_class.as_str() {
            "" => self
                .pod_classes
                .iter()
                .filter(|(_, class)| class.global_default)
                .min_by_key(|(_, class)| class.value),
            name => Some(
                self.pod_classes
                    .get_key_value(name)
                    .ok_or_else(|| format!("PriorityClass {name} doesn't exist"))?,
            ),
        };
        Ok(found.map_or_else(Priority::default, |(name, class)| Priority {
            class: Some(PriorityClassRef::pod_class(name.clone())),
            value: class.value,
        }))
    }
}

/// Whether a write that would take quota or start pods is under way against an object's current version.
/// A new version settles the question, since every write is conditional on the version it was built from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Sent {
    #[default]
    Nothing,
    InFlight,
    /// It had no answer, and may still land.
    Unanswered,
}

impl Sent {
    pub(crate) fn may_land(self) -> bool {
        self != Self::Nothing
    }

    pub(crate) fn send(&mut self) {
        if *self == Self::Nothing {
            *self = Self::InFlight;
        }
    }

    pub(crate) fn fail(&mut self, answered: bool) {
        *self = if answered && *self != Self::Unanswered { Self::Nothing } else { Self::Unanswered };
    }
}

pub(crate) fn in_namespace<'a, T>(
    objects: &'a BTreeMap<Key, T>,
    namespace: &'a str,
) -> impl Iterator<Item = (&'a Key, &'a T)> {
    objects.range(Key::new(namespace, "")..).take_while(move |(key, _)| key.namespace() == namespace)
}

/// Sorted pairs. A set for each key would cost far more, as most keys have one value.
pub(crate) struct Multimap<K, V>(std::collections::BTreeSet<(K, Option<V>)>);

impl<K, V> Default for Multimap<K, V> {
    fn default() -> Self {
        Self(std::collections::BTreeSet::new())
    }
}

impl<K: Ord + Clone, V: Ord> Multimap<K, V> {
    pub(crate) fn set(&mut self, key: &K, value: V, present: bool) {
        let pair = (key.clone(), Some(value));
        if present {
            self.0.insert(pair)
        } else {
            self.0.remove(&pair)
        };
    }

    pub(crate) fn get<'a>(&'a self, key: &K) -> impl Iterator<Item = &'a V> + use<'a, K, V> {
        let key = key.clone();
        self.from(key.clone()).take_while(move |(own, _)| **own == key).map(|(_, value)| value)
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &V> {
        self.0.iter().filter_map(|(_, value)| value.as_ref())
    }

    /// Every pair from that key on.
    pub(crate) fn from(&self, key: K) -> impl Iterator<Item = (&K, &V)> {
        self.0.range((key, None)..).filter_map(|(key, value)| Some((key, value.as_ref()?)))
    }
}
