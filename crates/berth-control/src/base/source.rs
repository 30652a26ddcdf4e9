//! The collections that the store follows.

use std::hash::Hash;
use std::sync::OnceLock;

use berth_api::config::Settings;
use berth_api::frameworks::Framework;
use berth_api::gates::Gate;
use berth_api::resource::{Key, Resource};
use berth_api::v1alpha1::AlphaKind;
use berth_api::{Kind, SmolStr};
use berth_jobs::pods::ServingKind;
use berth_jobs::{DESCRIPTION_LABEL, Dependency, Kinds, pods};

use super::optional_sources::{DeviceKind, MultiKueue, Provisioning};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Source {
    /// The ConfigMaps that describe job kinds.
    KindDescription,
    Namespace,
    LimitRange,
    RuntimeClass,
    PriorityClass,
    WorkloadPriorityClass,
    Topology,
    Flavor,
    AdmissionCheck,
    Alpha(AlphaKind),
    Cohort,
    ClusterQueue,
    LocalQueue,
    Workload,
    /// The ConfigMaps that record what each LocalQueue has used.
    UsageLedger,
    /// The ConfigMap that `--live-config` names.
    LiveSettings,
    Devices(DeviceKind),
    Provisioning(Provisioning),
    MultiKueue(MultiKueue),
    Dependency(Dependency),
    Job(JobKindId),
    Serving(ServingKind),
    Pod,
    /// Nodes are followed for a topology and for failure recovery, and by name once a job has pods.
    Node,
    /// These are followed once a queue moves jobs for gangs.
    DisruptionBudget,
}

/// Stands for a job kind's collection, so that an address stays small.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobKindId(u8);

/// Every collection of jobs that the process has followed. An entry never changes, whatever its description does.
static COLLECTIONS: [OnceLock<Resource>; 256] = [const { OnceLock::new() }; 256];

impl JobKindId {
    /// Returns `None` once there are too many. A built-in kind always has the same place, so sources keep their order.
    pub(crate) fn of(resource: &Resource) -> Option<Self> {
        let first = Self::built_in(resource).unwrap_or(Framework::ALL.len());
        let mut places = (0..=u8::MAX).zip(&COLLECTIONS).skip(first);
        places.find(|(_, place)| place.get_or_init(|| resource.clone()) == resource).map(|(id, _)| Self(id))
    }

    fn built_in(resource: &Resource) -> Option<usize> {
        Framework::ALL.iter().position(|it| it.is(&resource.api_version, &resource.kind))
    }

    pub(crate) fn resource(self) -> Resource {
        COLLECTIONS[usize::from(self.0)].get().cloned().expect("an id is made only for a filled place")
    }

    /// Returns the kind's name in the Configuration, or one made the same way.
    pub(crate) fn framework(self) -> String {
        let resource = self.resource();
        format!("{}/{}", resource.group(), resource.kind.to_lowercase())
    }
}

impl Source {
    const FIXED: [Self; 14] = [
        Self::KindDescription,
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
        Self::UsageLedger,
    ];

    /// What placement by topology depends on, whether or not [`Self::all`] has it.
    pub const FOR_TOPOLOGY: [Self; 2] = [Self::Pod, Self::Node];

    /// Returns all that scheduling depends on, where there is no topology.
    pub fn all(kinds: &Kinds) -> Vec<Self> {
        let jobs = kinds.all().filter_map(|kind| JobKindId::of(&kind.resource)).map(Self::Job);
        let mut all: Vec<_> = Self::FIXED.into_iter().chain(jobs).collect();
        for dependency in kinds.all().flat_map(|kind| kind.dependencies()) {
            if !all.iter().any(|source| source.dependency() == Some(*dependency)) {
                all.push(Self::Dependency(*dependency));
            }
        }
        let settings = kinds.settings();
        all.extend(DeviceKind::needed(settings).iter().copied().map(Self::Devices));
        all.extend(
            AlphaKind::ALL.iter().copied().filter(|it| settings.gates.enabled(it.gate())).map(Self::Alpha),
        );
        // A Deployment is known only by its pods.
        all.extend(
            ServingKind::enabled(settings).filter(|kind| *kind != ServingKind::Deployment).map(Self::Serving),
        );
        if pods::are_queued(settings) || settings.gates.enabled(Gate::ElasticJobsViaWorkloadSlices) {
            all.push(Self::Pod);
        }
        all
    }

    pub fn resource(self) -> Resource {
        match self {
            Self::KindDescription | Self::UsageLedger | Self::LiveSettings => {
                Resource::of("v1", "ConfigMap", "configmaps")
            }
            Self::Namespace => Resource::of("v1", "Namespace", "namespaces"),
            Self::LimitRange => Resource::of("v1", "LimitRange", "limitranges"),
            Self::RuntimeClass => Resource::of("node.k8s.io/v1", "RuntimeClass", "runtimeclasses"),
            Self::PriorityClass => Resource::of("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses"),
            Self::WorkloadPriorityClass => Kind::WorkloadPriorityClass.resource(),
            Self::Topology => Kind::Topology.resource(),
            Self::Flavor => Kind::ResourceFlavor.resource(),
            Self::AdmissionCheck => Kind::AdmissionCheck.resource(),
            Self::Cohort => Kind::Cohort.resource(),
            Self::ClusterQueue => Kind::ClusterQueue.resource(),
            Self::LocalQueue => Kind::LocalQueue.resource(),
            Self::Workload => Kind::Workload.resource(),
            Self::Alpha(kind) => kind.resource(),
            Self::Devices(kind) => kind.resource(),
            Self::Provisioning(part) => part.resource(),
            Self::MultiKueue(part) => part.resource(),
            Self::Dependency(dependency) => dependency.resource(),
            Self::Job(id) => id.resource(),
            Self::Serving(kind) => kind.resource(),
            Self::Pod => pods::POD,
            Self::Node => Resource::of("v1", "Node", "nodes"),
            Self::DisruptionBudget => {
                Resource::of("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
            }
        }
    }

    pub fn is_namespaced(self) -> bool {
        matches!(
            self,
            Self::LimitRange
                | Self::LocalQueue
                | Self::Workload
                | Self::Job(_)
                | Self::Serving(_)
                | Self::Pod
        ) || matches!(self, Self::Provisioning(part) if part != Provisioning::Config)
            || matches!(
                self,
                Self::KindDescription
                    | Self::Devices(DeviceKind::Template)
                    | Self::MultiKueue(MultiKueue::External(_))
            )
            || matches!(self, Self::UsageLedger | Self::LiveSettings | Self::DisruptionBudget)
            || self.dependency().is_some_and(Dependency::is_namespaced)
    }

    /// Returns whether the manager works without it, as it must where a CRD may not be installed.
    pub fn is_optional(self) -> bool {
        match self {
            Self::Job(id) => id.resource().group() != "batch",
            Self::KindDescription | Self::Alpha(_) | Self::Devices(_) | Self::MultiKueue(_) => true,
            Self::UsageLedger | Self::LiveSettings | Self::DisruptionBudget => true,
            _ => matches!(
                self,
                Self::Dependency(_) | Self::Provisioning(_) | Self::Serving(ServingKind::LeaderWorkerSet)
            ),
        }
    }

    /// Returns the namespace and the label selector to which it is limited; each is empty for none.
    pub fn scope(self, settings: &Settings) -> (SmolStr, SmolStr) {
        match self {
            Self::KindDescription => (settings.namespace.clone(), DESCRIPTION_LABEL.into()),
            Self::UsageLedger => (settings.namespace.clone(), LEDGER_LABEL.into()),
            Self::LiveSettings => (settings.namespace.clone(), SmolStr::default()),
            _ => Default::default(),
        }
    }

    /// Returns the one name to which it is limited, or the empty one.
    pub(crate) fn only_name(self, settings: &Settings) -> SmolStr {
        settings
            .live
            .as_ref()
            .filter(|_| self == Self::LiveSettings)
            .map(|it| it.config_map.clone())
            .unwrap_or_default()
    }

    /// Returns what its objects are to jobs. RayClusters are followed once, even if they are jobs too.
    pub(crate) fn dependency(self) -> Option<Dependency> {
        match self {
            Self::Dependency(dependency) => Some(dependency),
            Self::Job(id) => Some(Dependency::RayCluster).filter(|it| it.resource() == id.resource()),
            _ => None,
        }
    }

    pub(crate) fn at(self, key: &Key) -> Target {
        Target { source: self, key: key.clone() }
    }

    pub(crate) fn named(self, name: &str) -> Target {
        Target { source: self, key: Key::cluster(name) }
    }

    /// Returns whether a leader can do without a consistent list of it.
    pub fn is_backlog(self) -> bool {
        matches!(self, Self::Workload | Self::Job(_))
    }
}

/// The part of a collection that is listed and watched. An empty text limits nothing.
pub struct Selection {
    pub namespace: SmolStr,
    pub name: SmolStr,
    /// This is a label selector.
    pub labels: SmolStr,
    pub metadata_only: bool,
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
    /// An optional source cannot be listed. Nothing is known of its objects until a list ends.
    Unavailable,
}

pub const LEDGER_LABEL: &str = "berth/usage-ledger";
