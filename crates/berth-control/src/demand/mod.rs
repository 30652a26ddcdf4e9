//! What a Workload is charged: the requests that its pods will really have.

mod amounts;
mod limits;
mod pod;
mod transform;

use berth_api::config::Resources;
use berth_api::field::{Path, summarize};
use berth_api::v1beta2::PodSet;
use berth_api::{Map, ResourceList, SmolStr};
use berth_engine::Amount;

pub(crate) use amounts::{to_amount, to_quantity};
pub(crate) use limits::{LimitRange, Limits};
pub(crate) use pod::{PodShape, engine_toleration};

/// The parts of a pod set that decide what it needs. Many Workloads share one copy.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PodSetShape {
    pub(crate) name: SmolStr,
    pub(crate) count: i32,
    pub(crate) min_count: Option<i32>,
    pub(crate) group: Option<SmolStr>,
    pub(crate) names_topology_mode: bool,
    pub(crate) needs_topology: bool,
    /// The error says what is wrong with its template.
    pub(crate) pod: Result<PodShape, SmolStr>,
}

impl PodSetShape {
    pub(crate) fn new(pod_set: &PodSet) -> Self {
        let topology = pod_set.topology_request.clone().unwrap_or_default();
        let names_topology_mode =
            topology.required.is_some() || topology.preferred.is_some() || topology.unconstrained.is_some();
        let sliced = topology.pod_set_slice_required_topology.is_some()
            || !topology.podset_slice_required_topology_constraints.is_empty();
        Self {
            name: pod_set.name.clone(),
            count: pod_set.count.max(0),
            min_count: pod_set.min_count,
            group: topology.pod_set_group_name,
            names_topology_mode,
            needs_topology: names_topology_mode || sliced,
            pod: PodShape::read(&pod_set.template),
        }
    }

    pub(crate) fn uses_runtime_class(&self, name: &str) -> bool {
        self.pod.as_ref().is_ok_and(|pod| pod.runtime_class.as_deref() == Some(name))
    }
}

/// What the cluster adds to pods of one namespace.
pub(crate) struct Context<'a> {
    pub(crate) limits: Limits,
    pub(crate) runtime_overheads: &'a Map<ResourceList>,
    pub(crate) settings: &'a Resources,
}

/// One pod's charge, and why the API server or Berth would not let such a pod run.
#[derive(Debug, Default)]
pub(crate) struct Charge {
    pub(crate) requests: Vec<(SmolStr, Amount)>,
    pub(crate) fault: Option<String>,
}

pub(crate) fn charge(index: usize, shape: &PodSetShape, context: &Context) -> Charge {
    let path = || Path::root("spec.podSets").index(index).child("template.spec");
    let pod = match &shape.pod {
        Ok(pod) => pod.with_defaults(&context.limits),
        Err(cause) => return Charge { fault: Some(format!("{}: {cause}", path())), ..Charge::default() },
    };
    let class = pod.runtime_class.as_ref().filter(|_| pod.overhead.is_empty());
    let overhead = class.map_or(Some(&pod.overhead), |class| context.runtime_overheads.get(class));
    let total = pod.total_requests(overhead.unwrap_or(&pod.overhead));

    let (over_limit, out_of_range) =
        (pod.requests_over_limits(&path), context.limits.breaches(&pod, &total, &path));
    let fault = if !over_limit.is_empty() {
        Some(format!("resources validation failed: {}", summarize(&over_limit)))
    } else if !out_of_range.is_empty() {
        Some(format!("resources didn't satisfy LimitRange constraints: {}", summarize(&out_of_range)))
    } else if let (Some(class), None) = (class, overhead) {
        Some(format!("{}: RuntimeClass {class} doesn't exist", path().child("runtimeClassName")))
    } else if shape.needs_topology {
        Some(format!("pod set {} asks for a topology, which this version of Berth cannot place", shape.name))
    } else if pod.claims_devices {
        Some(format!("{}: this version of Berth cannot count devices", path().child("resourceClaims")))
    } else {
        None
    };
    let charged = transform::apply(total, context.settings);
    Charge {
        requests: charged
            .into_iter()
            .map(|(name, quantity)| (name.clone(), to_amount(&name, quantity)))
            .collect(),
        fault,
    }
}

#[cfg(test)]
mod tests;
