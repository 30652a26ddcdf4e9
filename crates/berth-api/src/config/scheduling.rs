//! Settings that decide which jobs are managed, and how they are charged, ordered and retired.

use std::time::Duration;

use serde::{Deserialize, Deserializer};

use super::section::{duration, non_empty, non_empty_list, positive_duration, section};
use crate::frameworks::Framework;
use crate::record::choice;
use crate::{Map, ResourceList, SmolStr};

section! {
    /// The job kinds that are managed.
    pub struct Integrations {
        /// Names of [`Framework`]s.
        frameworks: Vec<SmolStr> = vec!["batch/job".into()] => "non_empty_list",
        /// Kinds whose Workloads another controller makes.
        external_frameworks: Vec<GroupVersionKind>,
        label_keys_to_copy: Vec<SmolStr>,
    }

    /// Evicts a Workload whose pods are not all ready in time.
    pub struct WaitForPodsReady {
        timeout: Duration = Duration::from_mins(30) => "positive_duration",
        /// For pods that were ready and are no longer. `None` is no limit.
        recovery_timeout: Option<Duration> = Some(Duration::from_mins(30)) => "duration",
        /// For pods that have no node yet. `None` and zero leave them to `timeout`.
        unscheduled_timeout: Option<Duration> => "duration",
        /// The longest timeout that a job may give itself.
        max_timeout_on_workload: Duration = Duration::from_hours(2) => "positive_duration",
        block_admission: bool,
        requeuing_strategy: RequeuingStrategy,
    }

    /// What follows an eviction for pods that were not ready. No number is negative.
    pub struct RequeuingStrategy {
        timestamp: RequeuingTimestamp,
        /// `None` is no limit.
        backoff_limit_count: Option<i32>,
        backoff_base_seconds: i32 = 60,
        backoff_max_seconds: i32 = 3600,
    }

    /// Preemption by share within a cohort.
    pub struct FairSharing {
        preemption_strategies: Vec<PreemptionStrategy>,
    }

    /// Ordering by each LocalQueue's past usage.
    pub struct AdmissionFairSharing {
        usage_half_life_time: Duration => "duration",
        usage_sampling_interval: Duration = Duration::from_mins(5) => "positive_duration",
        /// A resource that is not listed weighs 1.
        resource_weights: Map<f64>,
    }

    /// How requests become charges.
    pub struct Resources {
        /// Always `BlockUndeclared` while the gate `QuotaCheckStrategy` is off.
        quota_check_strategy: QuotaCheckStrategy,
        exclude_resource_prefixes: Vec<SmolStr>,
        transformations: Vec<ResourceTransformation>,
        device_class_mappings: Vec<DeviceClassMapping>,
    }

    /// Charges other resources in proportion to one that is requested.
    pub struct ResourceTransformation {
        input: SmolStr,
        strategy: ResourceTransformationStrategy,
        multiply_by: Option<SmolStr> => "non_empty",
        outputs: ResourceList,
    }

    /// Charges devices of some classes to one resource.
    pub struct DeviceClassMapping {
        name: SmolStr,
        device_class_names: Vec<SmolStr>,
        sources: Vec<DeviceClassSourceConfig>,
    }

    /// What is counted instead of whole devices. Exactly one field is set.
    pub struct DeviceClassSourceConfig {
        counter: Option<DeviceClassSource>,
        capacity: Option<DeviceClassSource>,
    }

    /// A counter or capacity of one driver's devices.
    pub struct DeviceClassSource {
        name: SmolStr,
        driver: SmolStr,
        device_selector: DeviceSelector,
    }

    pub struct DeviceSelector {
        cel: CelDeviceSelector,
    }

    pub struct CelDeviceSelector {
        expression: SmolStr,
    }

    pub struct ObjectRetentionPolicies {
        workloads: WorkloadRetentionPolicy,
    }

    /// How long Workloads are kept. `None` is for ever.
    pub struct WorkloadRetentionPolicy {
        after_finished: Option<Duration> => "duration",
        after_deactivated_by_kueue: Option<Duration> => "duration",
    }
}

choice! {
    pub enum RequeuingTimestamp {
        Eviction,
        Creation,
    }

    pub enum PreemptionStrategy {
        LessThanOrEqualToFinalShare,
        LessThanInitialShare,
    }

    pub enum QuotaCheckStrategy {
        BlockUndeclared,
        IgnoreUndeclared,
    }

    pub enum ResourceTransformationStrategy {
        Retain,
        Replace,
    }
}

impl Integrations {
    /// Whether the framework is listed.
    pub fn enables(&self, framework: &str) -> bool {
        self.frameworks.iter().any(|name| name == framework)
    }

    /// Whether the kind is a built-in one that is listed.
    pub(super) fn enables_kind(&self, kind: &GroupVersionKind) -> bool {
        let mut listed = self.frameworks.iter().filter_map(|name| Framework::named(name));
        listed.any(|it| kind.group == it.group && kind.version == it.version && kind.kind == it.kind)
    }
}

/// A kind, written `Kind.version.group`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupVersionKind {
    pub group: SmolStr,
    pub version: SmolStr,
    pub kind: SmolStr,
}

impl<'de> Deserialize<'de> for GroupVersionKind {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = SmolStr::deserialize(deserializer)?;
        match text.splitn(3, '.').collect::<Vec<_>>()[..] {
            [kind, version, group] => {
                Ok(Self { group: group.into(), version: version.into(), kind: kind.into() })
            }
            _ => Err(serde::de::Error::custom(format_args!(
                "{text:?}: must be of the form Kind.version.group"
            ))),
        }
    }
}

impl serde::Serialize for GroupVersionKind {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{}.{}.{}", self.kind, self.version, self.group))
    }
}
