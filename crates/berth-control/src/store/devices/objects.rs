//! The parts of `resource.k8s.io` objects that a charge or a placement depends on.

use berth_api::meta::Taint;
use berth_api::{Map, Quantity, ResourceList, SmolStr, Time};
use berth_jobs::Attribute;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::store::demand::or_default;

#[derive(Default, Deserialize)]
#[serde(default, bound = "T: DeserializeOwned + Default")]
pub(super) struct Specified<T> {
    #[serde(deserialize_with = "or_default")]
    pub(super) spec: T,
}

pub(super) type Template = Specified<Specified<ClaimSpec>>;

pub(super) type Slice = Specified<SliceSpec>;

#[derive(Default, Deserialize)]
pub(super) struct ClaimSpec {
    devices: Option<Requests>,
}

#[derive(Deserialize)]
struct Requests {
    requests: Option<Vec<Request>>,
}

impl Template {
    pub(super) fn requests(self) -> Vec<Request> {
        self.spec.spec.devices.and_then(|devices| devices.requests).unwrap_or_default()
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Request {
    /// It is `None` for a list of alternatives.
    pub(super) exactly: Option<Exactly>,
    pub(super) first_available: Option<Vec<Exactly>>,
}

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Exactly {
    pub(super) device_class_name: SmolStr,
    #[serde(deserialize_with = "or_default")]
    pub(super) selectors: Vec<DeviceSelector>,
    pub(super) allocation_mode: SmolStr,
    /// 0 stands for 1.
    pub(super) count: u64,
    pub(super) admin_access: Option<bool>,
    #[serde(deserialize_with = "or_default")]
    pub(super) capacity: CapacityRequests,
    #[serde(deserialize_with = "or_default")]
    pub(super) tolerations: Vec<DeviceToleration>,
}

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default)]
pub(super) struct DeviceToleration {
    key: SmolStr,
    operator: SmolStr,
    value: SmolStr,
    effect: SmolStr,
}

impl std::fmt::Display for DeviceToleration {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { key, operator, value, effect } = self;
        write!(out, "{key}{}{value}:{effect}", if operator == "Exists" { "" } else { "=" })
    }
}

impl DeviceToleration {
    pub(super) fn tolerates(&self, taint: &berth_engine::Taint) -> bool {
        let Self { key, operator, value, effect } = self.clone();
        berth_engine::Toleration { key, operator, value, effect, expires: false }.tolerates(taint)
    }
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct TaintRule {
    device_selector: Option<TaintSelector>,
    taint: Option<Taint>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct TaintSelector {
    driver: Option<SmolStr>,
    pool: Option<SmolStr>,
    device: Option<SmolStr>,
    /// Only Kubernetes 1.34 has these two. A rule that uses them is left to kube-scheduler.
    device_class_name: Option<SmolStr>,
    selectors: Option<Vec<DeviceSelector>>,
}

impl TaintRule {
    /// A rule without a selector taints nothing, and one with an empty selector everything.
    pub(super) fn taint_on(&self, slice: &SliceSpec, device: &Device) -> Option<&Taint> {
        let it = self
            .device_selector
            .as_ref()
            .filter(|it| it.device_class_name.is_none() && it.selectors.is_none())?;
        let pairs = [(&it.driver, &slice.driver), (&it.pool, &slice.pool.name), (&it.device, &device.name)];
        self.taint
            .as_ref()
            .filter(|_| pairs.iter().all(|(wanted, own)| wanted.as_ref().is_none_or(|it| it == *own)))
    }
}

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default)]
pub(super) struct CapacityRequests {
    pub(super) requests: ResourceList,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub(super) struct DeviceSelector {
    cel: Option<Cel>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
struct Cel {
    expression: SmolStr,
}

pub(super) fn expressions(selectors: &[DeviceSelector]) -> impl Iterator<Item = &SmolStr> {
    selectors.iter().filter_map(|selector| Some(&selector.cel.as_ref()?.expression))
}

#[derive(PartialEq, Deserialize)]
pub(super) struct Class {
    pub(super) metadata: Age,
    #[serde(default, deserialize_with = "or_default")]
    pub(super) spec: ClassSpec,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Age {
    pub(super) creation_timestamp: Option<Time>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ClassSpec {
    #[serde(deserialize_with = "or_default")]
    pub(super) selectors: Vec<DeviceSelector>,
    pub(super) extended_resource_name: Option<SmolStr>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct SliceSpec {
    pub(super) driver: SmolStr,
    pub(super) node_name: Option<SmolStr>,
    pub(super) pool: Pool,
    #[serde(deserialize_with = "or_default")]
    pub(super) devices: Vec<Device>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Pool {
    pub(super) name: SmolStr,
    pub(super) generation: i64,
    pub(super) resource_slice_count: usize,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Device {
    pub(super) name: SmolStr,
    pub(super) attributes: Map<Attribute>,
    #[serde(deserialize_with = "pairs")]
    pub(super) capacity: Vec<(SmolStr, Capacity)>,
    pub(super) consumes_counters: Vec<Consumption>,
    pub(super) allow_multiple_allocations: bool,
    pub(super) node_name: Option<SmolStr>,
    #[serde(deserialize_with = "or_default")]
    pub(super) taints: Vec<Taint>,
}

/// A map of one or two large entries would take many times the memory.
fn pairs<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(
    map: D,
) -> Result<Vec<(SmolStr, T)>, D::Error> {
    Ok(or_default::<_, Map<T>>(map)?.into_iter().collect())
}

#[derive(PartialEq, Deserialize)]
pub(super) struct Consumption {
    #[serde(default, deserialize_with = "pairs")]
    pub(super) counters: Vec<(SmolStr, Counter)>,
}

#[derive(PartialEq, Deserialize)]
pub(super) struct Counter {
    pub(super) value: Quantity,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Capacity {
    pub(super) value: Quantity,
    pub(super) request_policy: Option<Box<Policy>>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Policy {
    pub(super) default: Option<Quantity>,
    pub(super) valid_values: Vec<Quantity>,
    pub(super) valid_range: Option<Range>,
}

#[derive(PartialEq, Deserialize)]
pub(super) struct Range {
    pub(super) min: Option<Quantity>,
    pub(super) max: Option<Quantity>,
    pub(super) step: Option<Quantity>,
}
