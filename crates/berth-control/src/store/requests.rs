//! What a Workload asks for, in the engine's terms.

use std::sync::Arc;

use berth_api::SmolStr;
use berth_api::annotations::FLAVOR;
use berth_api::gates::{Gate, Gates};
use berth_engine::{PodRequests, PodSet, TopologyConstraint, TopologyRequest};

use super::Store;
use super::demand::{ChargeContext, Fault, Limits, PodSetShape, charge};
use super::sources::NodeSync;
use super::workload::WorkloadEntry;
use crate::base::in_namespace;

impl Store {
    /// Returns why its devices or its pods cannot be counted.
    pub(crate) fn uncountable(&self, workload: &WorkloadEntry) -> Option<String> {
        let may_fail = self.devices.backs_extended_resources()
            || workload.shapes.iter().any(|shape| shape.claims_devices() || shape.is_past_limits());
        match may_fail.then(|| self.demand(workload).1)?? {
            Fault::Uncountable(cause) => Some(cause),
            Fault::Invalid(_) => None,
        }
    }

    pub(crate) fn demand_context<'a>(&'a self, namespace: &'a str, places: bool) -> ChargeContext<'a> {
        let ranges = in_namespace(&self.limit_ranges, namespace).map(|(_, range)| range);
        ChargeContext {
            limits: Limits::merged(ranges),
            runtime_classes: &self.runtime_classes,
            namespace,
            devices: &self.devices,
            settings: &self.settings,
            places,
        }
    }

    /// A job's choice of a flavor binds only the resource group that has it.
    fn within_chosen_flavor(&self, workload: &WorkloadEntry, allowed: &[SmolStr]) -> Vec<SmolStr> {
        let Some(chosen) = workload.details().annotations.get(FLAVOR) else { return allowed.to_vec() };
        let queue = self.route(&workload.local_queue, None).cluster;
        let groups = queue.map_or(&[][..], |it| &it.object.spec.resource_groups);
        let (own, others): (Vec<_>, Vec<_>) =
            groups.iter().partition(|group| group.flavors.iter().any(|it| it.name == *chosen));
        let others = others.iter().filter(|_| !own.is_empty()).flat_map(|it| &it.flavors).map(|it| &it.name);
        let flavors = others.chain([chosen]).filter(|it| allowed.is_empty() || allowed.contains(it));
        // No flavor has the empty name, and an empty list would allow all.
        flavors.cloned().chain([SmolStr::default()]).collect()
    }

    /// Returns what it asks for, and the first reason why that is not valid.
    pub(crate) fn demand(&self, workload: &WorkloadEntry) -> (Vec<PodSet>, Option<Fault>) {
        let (only_flavors, workload) =
            (&workload.details().allowed_flavors, self.workloads.parent_or_self(workload));
        let only_flavors = self.within_chosen_flavor(workload, only_flavors);
        let places = self.settings.gates.enabled(Gate::TopologyAwareScheduling)
            && (self.node_sync != NodeSync::Unneeded || workload.shapes.iter().any(|it| it.needs_topology()));
        let context = self.demand_context(workload.key.namespace(), places);
        let mut fault = workload.fault.as_ref().map(|cause| Fault::Invalid(cause.to_string()));
        let pod_sets = workload.shapes.iter().enumerate().map(|(index, shape)| {
            let charge = charge(index, shape, &context);
            let mut topology =
                charge.on_node.map(|it| topology_request(shape, it.into(), &self.settings.gates));
            let unspread = topology.as_mut().and_then(|it| self.add_spreading(workload, shape, it).err());
            fault = fault.take().or(charge.fault).or(unspread.map(Fault::Invalid));
            PodSet {
                name: shape.name.clone(),
                count: shape.startable(workload.needed_pods(shape, self.reclaims_pods())),
                min_count: shape.min_count,
                requests: charge.requests,
                placement: charge.placement,
                only_flavors: only_flavors.clone(),
                group: shape.topology.as_ref().and_then(|it| it.pod_set_group_name.clone()),
                topology: topology.map(Arc::new),
                inheritance: None,
            }
        });
        (pod_sets.collect(), fault)
    }
}

pub(super) fn topology_request(shape: &PodSetShape, per_pod: PodRequests, gates: &Gates) -> TopologyRequest {
    let pod = shape.pod.as_ref().ok().filter(|_| gates.enabled(Gate::TASRespectNodeAffinityPreferred));
    let preferences = pod.map(|pod| pod.preferences.clone()).unwrap_or_default();
    let Some(stated) = &shape.topology else {
        return TopologyRequest { per_pod, preferences, ..TopologyRequest::default() };
    };
    let constraint = match (&stated.required, &stated.preferred, stated.unconstrained) {
        (Some(level), ..) => TopologyConstraint::Required(level.clone()),
        (_, Some(level), _) => TopologyConstraint::Preferred(level.clone()),
        (.., Some(_)) => TopologyConstraint::Unconstrained,
        (None, None, None) => TopologyConstraint::Unstated,
    };
    let layers = stated.podset_slice_required_topology_constraints.iter();
    let mut slices: Vec<_> = layers.map(|layer| (layer.topology.clone(), layer.size)).collect();
    if let Some(level) = stated.pod_set_slice_required_topology.as_ref().filter(|_| slices.is_empty()) {
        slices.push((level.clone(), stated.pod_set_slice_size.unwrap_or(0)));
    }
    TopologyRequest { constraint, slices, preferences, per_pod, ..TopologyRequest::default() }
}
