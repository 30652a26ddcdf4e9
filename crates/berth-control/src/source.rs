//! The collections that the index follows.

use berth_api::config::Settings;
use berth_api::resource::{Key, Resource};
use berth_jobs::{JobKind, built_kinds, enabled_kinds};

const KUEUE: &str = "kueue.x-k8s.io/v1beta2";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Source {
    Namespace,
    LimitRange,
    RuntimeClass,
    PriorityClass,
    WorkloadPriorityClass,
    Topology,
    Flavor,
    AdmissionCheck,
    Cohort,
    ClusterQueue,
    LocalQueue,
    Workload,
    Job(JobKindId),
}

/// A place in the list of built job kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobKindId(u8);

impl JobKindId {
    pub(crate) fn kind(self) -> &'static JobKind {
        built_kinds()[usize::from(self.0)]
    }
}

impl Source {
    const FIXED: [Self; 12] = [
        Self::Namespace,
        Self::LimitRange,
        Self::RuntimeClass,
        Self::PriorityClass,
        Self::WorkloadPriorityClass,
        Self::Topology,
        Self::Flavor,
        Self::AdmissionCheck,
        Self::Cohort,
        Self::ClusterQueue,
        Self::LocalQueue,
        Self::Workload,
    ];

    pub fn all(settings: &Settings) -> Vec<Self> {
        let enabled =
            |id: &JobKindId| enabled_kinds(settings).any(|kind| kind.framework == id.kind().framework);
        let jobs = (0..).take(built_kinds().len()).map(JobKindId).filter(enabled).map(Self::Job);
        Self::FIXED.into_iter().chain(jobs).collect()
    }

    pub fn resource(self) -> Resource {
        match self {
            Self::Namespace => Resource::of("v1", "Namespace", "namespaces"),
            Self::LimitRange => Resource::of("v1", "LimitRange", "limitranges"),
            Self::RuntimeClass => Resource::of("node.k8s.io/v1", "RuntimeClass", "runtimeclasses"),
            Self::PriorityClass => Resource::of("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses"),
            Self::WorkloadPriorityClass => {
                Resource::of(KUEUE, "WorkloadPriorityClass", "workloadpriorityclasses")
            }
            Self::Topology => Resource::of(KUEUE, "Topology", "topologies"),
            Self::Flavor => Resource::of(KUEUE, "ResourceFlavor", "resourceflavors"),
            Self::AdmissionCheck => Resource::of(KUEUE, "AdmissionCheck", "admissionchecks"),
            Self::Cohort => Resource::of(KUEUE, "Cohort", "cohorts"),
            Self::ClusterQueue => Resource::of(KUEUE, "ClusterQueue", "clusterqueues"),
            Self::LocalQueue => Resource::of(KUEUE, "LocalQueue", "localqueues"),
            Self::Workload => Resource::of(KUEUE, "Workload", "workloads"),
            Self::Job(id) => id.kind().resource.clone(),
        }
    }

    pub fn is_namespaced(self) -> bool {
        matches!(self, Self::LimitRange | Self::LocalQueue | Self::Workload | Self::Job(_))
    }

    pub fn job_kind(self) -> Option<&'static JobKind> {
        match self {
            Self::Job(id) => Some(id.kind()),
            _ => None,
        }
    }

    pub(crate) fn at(self, key: &Key) -> Target {
        Target { source: self, key: key.clone() }
    }

    pub(crate) fn named(self, name: &str) -> Target {
        Target { source: self, key: Key::cluster(name) }
    }
}

/// One object's address.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Target {
    pub(crate) source: Source,
    pub(crate) key: Key,
}

/// What a watch reports. `T` is an object's JSON.
#[derive(Clone, Debug)]
pub enum Change<T> {
    /// Every object that exists follows as `Stored`, up to `ListEnded`.
    ListBegan,
    ListEnded {
        version: u64,
    },
    Stored(T),
    Deleted(T),
}
