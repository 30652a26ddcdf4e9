//! The collections that only devices, provisioning or MultiKueue need.

use std::hash::Hash;

use berth_api::config::Settings;
use berth_api::gates::Gate;
use berth_api::resource::Resource;
use berth_api::{Kind, SmolStr};
use berth_jobs::Kinds;

use super::source::{JobKindId, Source};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DeviceKind {
    Class,
    Template,
    Slice,
    TaintRule,
    /// Kubernetes 1.34 and 1.35 serve the rules only in this version.
    AlphaTaintRule,
}

impl DeviceKind {
    /// Returns those that can change a charge or a placement under these settings.
    pub(crate) fn needed(Settings { gates, resources, .. }: &Settings) -> &'static [Self] {
        // A resource that a class backs is exempt from these.
        let alters_requests =
            !resources.exclude_resource_prefixes.is_empty() || !resources.transformations.is_empty();
        match gates.enabled(Gate::KueueDRAIntegration) {
            true if gates.enabled(Gate::KueueDRAIntegrationDeviceTaints) => {
                &[Self::Class, Self::Template, Self::Slice, Self::TaintRule, Self::AlphaTaintRule]
            }
            true if gates.enabled(Gate::KueueDRADeviceFeasibility)
                || !resources.device_class_mappings.is_empty() =>
            {
                &[Self::Class, Self::Template, Self::Slice]
            }
            true if alters_requests && gates.enabled(Gate::KueueDRAIntegrationExtendedResource) => {
                &[Self::Class]
            }
            _ => &[],
        }
    }

    pub(crate) fn resource(self) -> Resource {
        const VERSION: &str = "resource.k8s.io/v1";
        match self {
            Self::Class => Resource::of(VERSION, "DeviceClass", "deviceclasses"),
            Self::Template => Resource::of(VERSION, "ResourceClaimTemplate", "resourceclaimtemplates"),
            Self::Slice => Resource::of(VERSION, "ResourceSlice", "resourceslices"),
            Self::TaintRule => Resource::of("resource.k8s.io/v1beta2", "DeviceTaintRule", "devicetaintrules"),
            Self::AlphaTaintRule => {
                Resource::of("resource.k8s.io/v1alpha3", "DeviceTaintRule", "devicetaintrules")
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum MultiKueue {
    Config,
    Cluster,
    /// These are jobs whose Workloads another controller makes.
    External(JobKindId),
}

pub(crate) const CLUSTER: Source = Source::MultiKueue(MultiKueue::Cluster);

impl MultiKueue {
    pub(crate) fn resource(self) -> Resource {
        match self {
            Self::Config => Kind::MultiKueueConfig.resource(),
            Self::Cluster => Kind::MultiKueueCluster.resource(),
            Self::External(id) => id.resource(),
        }
    }
}

pub(crate) fn multikueue_sources(kinds: &Kinds) -> Vec<Source> {
    let settings = kinds.settings();
    let external = settings.multi_kueue.external_frameworks.iter().filter_map(|it| {
        let api_version = SmolStr::from(format!("{}/{}", it.name.group, it.name.version));
        let is_ours = kinds.find(&api_version, &it.name.kind).is_some();
        let resource = Resource { api_version, kind: it.name.kind.clone(), plural: None };
        JobKindId::of(&resource)
            .filter(|_| !is_ours && settings.gates.enabled(Gate::MultiKueueAdaptersForCustomJobs))
    });
    let parts =
        [MultiKueue::Config, MultiKueue::Cluster].into_iter().chain(external.map(MultiKueue::External));
    parts.filter(|_| settings.gates.enabled(Gate::MultiKueue)).map(Source::MultiKueue).collect()
}

/// The collections that the check needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Provisioning {
    Config,
    Request,
    Template,
    /// This is never listed. It gives the check a work queue entry of its own for each Workload, so a request that
    /// keeps being refused holds up nothing else that the Workload needs.
    Turn,
}

pub(crate) const CONFIG: Source = Source::Provisioning(Provisioning::Config);
pub(crate) const REQUEST: Source = Source::Provisioning(Provisioning::Request);
pub(crate) const TEMPLATE: Source = Source::Provisioning(Provisioning::Template);
pub(crate) const TURN: Source = Source::Provisioning(Provisioning::Turn);
pub(crate) const SOURCES: [Source; 3] = [CONFIG, REQUEST, TEMPLATE];

impl Provisioning {
    pub(crate) fn resource(self) -> Resource {
        match self {
            Self::Config => berth_api::Kind::ProvisioningRequestConfig.resource(),
            Self::Request => {
                Resource::of("autoscaling.x-k8s.io/v1", "ProvisioningRequest", "provisioningrequests")
            }
            Self::Template => Resource::of("v1", "PodTemplate", "podtemplates"),
            Self::Turn => Source::Workload.resource(),
        }
    }
}
