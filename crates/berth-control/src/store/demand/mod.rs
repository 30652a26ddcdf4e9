//! What a Workload is charged: the requests that its pods will really have.

mod amounts;
mod limits;
mod pod;
mod runtime_class;
mod sizing;
#[cfg(test)]
mod tests;
mod transform;

use std::hash::Hash;

use berth_api::config::Settings;
use berth_api::field::{FieldError, Path};
use berth_api::v1beta2::{PodSet, PodSetTopologyRequest};
use berth_api::{Map, ResourceList, SmolStr};
use berth_engine::{Amount, Placement};

pub(crate) use self::amounts::{to_amount, to_amounts, to_quantity};
pub(crate) use self::limits::{LimitRange, Limits};
pub(crate) use self::pod::{PodShape, add, engine_taint, engine_toleration, or_default, sum_by_resource};
pub(crate) use self::runtime_class::RuntimeClass;
use self::sizing::LastSizing;
use super::devices::Devices;

/// The parts of a pod set that decide what it needs. Many Workloads share one copy.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PodSetShape {
    pub(crate) name: SmolStr,
    pub(crate) count: i32,
    pub(crate) min_count: Option<i32>,
    pub(crate) topology: Option<Box<PodSetTopologyRequest>>,
    /// The text of its annotation for topology spreading.
    pub(crate) spreading: Option<SmolStr>,
    /// The error says what is wrong with its template.
    pub(crate) pod: Result<PodShape, SmolStr>,
    /// Says which of [`berth_api::limits`] its template is past.
    excess: Option<SmolStr>,
    sizing: LastSizing,
}

impl PodSetShape {
    pub(crate) fn new(pod_set: &PodSet) -> Self {
        let mut shape = Self {
            name: pod_set.name.clone(),
            count: pod_set.count.max(0),
            min_count: pod_set.min_count,
            topology: pod_set.topology_request.clone().map(Box::new),
            spreading: berth_api::spreading::stated(&pod_set.template).map(SmolStr::from),
            pod: PodShape::read(&pod_set.template),
            excess: berth_api::limits::check_pod_template(&pod_set.template).err().map(SmolStr::from),
            sizing: LastSizing::default(),
        };
        // A job that has pods to run cannot start with none.
        shape.min_count = shape.min_count.map(|count| shape.startable(count.max(shape.count.min(1))));
        shape
    }

    /// A job that may start in part is resized to its grant, and the webhook refuses fewer pods than one slice.
    pub(crate) fn startable(&self, pods: i32) -> i32 {
        let slice = self.topology.as_ref().filter(|_| self.min_count.is_some()).and_then(|it| {
            it.pod_set_slice_size
                .or_else(|| Some(it.podset_slice_required_topology_constraints.first()?.size))
        });
        slice.map_or(pods, |size| pods.max(size.min(self.count)))
    }

    pub(crate) fn names_topology_mode(&self) -> bool {
        self.topology
            .as_ref()
            .is_some_and(|it| it.required.is_some() || it.preferred.is_some() || it.unconstrained.is_some())
    }

    pub(crate) fn needs_topology(&self) -> bool {
        let is_sliced = |it: &PodSetTopologyRequest| {
            it.pod_set_slice_required_topology.is_some()
                || !it.podset_slice_required_topology_constraints.is_empty()
        };
        self.names_topology_mode() || self.topology.as_deref().is_some_and(is_sliced)
    }

    pub(crate) fn claim_templates(&self) -> impl Iterator<Item = &SmolStr> {
        self.pod.iter().flat_map(|pod| &pod.claims).filter_map(|claim| claim.template.as_ref())
    }

    pub(crate) fn is_past_limits(&self) -> bool {
        self.excess.is_some()
    }

    pub(crate) fn claims_devices(&self) -> bool {
        self.pod.as_ref().is_ok_and(|pod| !pod.claims.is_empty())
    }

    pub(crate) fn names_a_claim(&self) -> bool {
        self.pod.iter().flat_map(|pod| &pod.claims).any(|claim| claim.shared.is_some())
    }

    pub(crate) fn uses_runtime_class(&self, name: &str) -> bool {
        self.pod.as_ref().is_ok_and(|pod| pod.runtime_class.as_deref() == Some(name))
    }
}

/// What the cluster adds to pods of one namespace.
pub(crate) struct ChargeContext<'a> {
    pub(crate) limits: Limits,
    pub(crate) runtime_classes: &'a Map<RuntimeClass>,
    pub(crate) namespace: &'a str,
    pub(crate) devices: &'a Devices,
    pub(crate) settings: &'a Settings,
    /// The pods may have to be placed on nodes.
    pub(crate) places: bool,
}

/// One pod's charge, and why the API server or Berth would not let such a pod run.
#[derive(Debug, Default)]
pub(crate) struct Charge {
    pub(crate) requests: Vec<(SmolStr, Amount)>,
    /// Says what it takes of a node, where the context asks for that.
    pub(crate) on_node: Option<Vec<(SmolStr, Amount)>>,
    /// It includes what the pod's RuntimeClass adds.
    pub(crate) placement: Placement,
    pub(crate) fault: Option<Fault>,
}

#[derive(Debug)]
pub(crate) enum Fault {
    /// It keeps its place in the queue.
    Invalid(String),
    /// Its devices cannot be counted, or its pods are past a limit. It stays out of the queue, and so holds nobody up.
    Uncountable(String),
}

pub(crate) fn charge(index: usize, shape: &PodSetShape, context: &ChargeContext) -> Charge {
    let path = || Path::root("spec.podSets").index(index).child("template.spec");
    let (pod, mut placement) = match &shape.pod {
        Ok(pod) => (pod, pod.placement.clone()),
        Err(cause) => {
            return Charge {
                fault: Some(Fault::Invalid(format!("{}: {cause}", path()))),
                ..Charge::default()
            };
        }
    };
    let class = pod.runtime_class.as_ref().and_then(|name| context.runtime_classes.get(name));
    let conflict = class.and_then(|class| class.add_to(&mut placement).err());
    // A pod that exists has its overhead already.
    let lacks_overhead = pod.overhead.is_empty();
    let overhead = class.filter(|_| lacks_overhead).map_or(&pod.overhead, RuntimeClass::overhead);
    let sizing = shape.sizing.of(pod, &context.limits, overhead, &path);
    let total = sizing.total.clone();
    let fault = if sizing.fault.is_some() {
        sizing.fault.clone()
    } else if let (Some(name), None, true) = (&pod.runtime_class, class, lacks_overhead) {
        Some(format!("{}: RuntimeClass {name} doesn't exist", path().child("runtimeClassName")))
    } else if let (Some(name), Some(key)) = (&pod.runtime_class, conflict) {
        Some(format!("{}: RuntimeClass {name} selects another value", path().child("nodeSelector").key(key)))
    } else {
        None
    };
    let on_node = context.places.then(|| {
        let needs = context.devices.node_needs(context.namespace, &pod.claims, context.settings.gates);
        let mut amounts = Map::from_iter(to_amounts(&total));
        needs.into_iter().for_each(|(name, amount)| *amounts.entry(name).or_default() += amount);
        amounts.into_iter().collect()
    });
    let devices = context.devices.charge(context.namespace, &pod.claims, &total, context.settings, &path);
    let replaced = devices.as_ref().map_or(&[][..], |it| it.replaced.as_slice());
    let mut requests = transform::apply(total, replaced, &context.settings.resources);
    let fault = match devices {
        Ok(devices) => {
            add(&mut requests, &devices.amounts);
            fault.map(Fault::Invalid)
        }
        Err(cause) => Some(Fault::Uncountable(cause)),
    };
    let fault =
        shape.excess.as_ref().map(|cause| Fault::Uncountable(format!("{}: {cause}", path()))).or(fault);
    Charge { requests: to_amounts(&requests), on_node, placement, fault }
}

/// Returns what a pod that exists takes of its node.
pub(crate) fn requests_of_pod(pod: &serde_json::Value) -> Result<Vec<(SmolStr, Amount)>, FieldError> {
    let pod = PodShape::read(pod).map_err(|cause| FieldError::malformed("spec", cause.to_string()))?;
    Ok(to_amounts(&pod.with_defaults(&Limits::default()).total_requests(&pod.overhead)))
}

/// Returns what a pod that exists would be charged, devices aside, and how many containers it keeps running.
pub(crate) fn charge_of_pod(
    pod: &serde_json::Value,
    settings: &Settings,
) -> Result<(Vec<(SmolStr, Amount)>, usize), FieldError> {
    let pod = PodShape::read(pod).map_err(|cause| FieldError::malformed("spec", cause.to_string()))?;
    let total = pod.with_defaults(&Limits::default()).total_requests(&pod.overhead);
    Ok((to_amounts(&transform::apply(total, &[], &settings.resources)), pod.lasting_containers()))
}

/// Returns what it takes of its node, for a pod that is taken into a queue as it runs.
pub fn pod_requests(pod: &serde_json::Value) -> Result<ResourceList, FieldError> {
    Ok(requests_of_pod(pod)?
        .into_iter()
        .map(|(name, amount)| (name.clone(), to_quantity(&name, amount)))
        .collect())
}

/// Rounds and spells the quantity as the manager reports that resource.
pub fn as_reported(resource: &str, quantity: berth_api::Quantity) -> berth_api::Quantity {
    to_quantity(resource, to_amount(resource, quantity))
}
