//! The kinds of the kueue.x-k8s.io group.

use crate::record::{Choice, choice};
use crate::resource::Resource;
use crate::v1beta2::API_VERSION;

/// The API group.
pub const GROUP: &str = "kueue.x-k8s.io";

choice! {
    /// One of the group's kinds.
    pub enum Kind {
        AdmissionCheck,
        ClusterQueue,
        Cohort,
        LocalQueue,
        MultiKueueCluster,
        MultiKueueConfig,
        ProvisioningRequestConfig,
        ResourceFlavor,
        Topology,
        Workload,
        WorkloadPriorityClass,
    }
}

impl Kind {
    /// Every kind, by name.
    pub const ALL: &[Self] = Self::VALUES;

    /// The kind with this exact name.
    pub fn parse(name: &str) -> Option<Self> {
        Self::named(name)
    }

    /// The resource name in URLs and RBAC rules.
    pub fn plural(self) -> &'static str {
        match self {
            Self::AdmissionCheck => "admissionchecks",
            Self::ClusterQueue => "clusterqueues",
            Self::Cohort => "cohorts",
            Self::LocalQueue => "localqueues",
            Self::MultiKueueCluster => "multikueueclusters",
            Self::MultiKueueConfig => "multikueueconfigs",
            Self::ProvisioningRequestConfig => "provisioningrequestconfigs",
            Self::ResourceFlavor => "resourceflavors",
            Self::Topology => "topologies",
            Self::Workload => "workloads",
            Self::WorkloadPriorityClass => "workloadpriorityclasses",
        }
    }

    /// In the version that is stored.
    pub fn resource(self) -> Resource {
        Resource::of(API_VERSION, self.as_str(), self.plural())
    }

    pub fn is_namespaced(self) -> bool {
        matches!(self, Self::LocalQueue | Self::Workload)
    }

    /// Whether the kind's CRD calls the conversion webhook, and so needs its CA bundle.
    pub fn has_conversion_webhook(self) -> bool {
        matches!(
            self,
            Self::ClusterQueue | Self::Cohort | Self::LocalQueue | Self::MultiKueueCluster | Self::Workload
        )
    }
}
