//! Topology requests and assignments, between the API's terms and the engine's.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_api::SmolStr;
use berth_api::gates::{Gate, Gates};
use berth_api::keys::HOSTNAME_LABEL;
use berth_api::v1beta2::{Admission, PodSetAssignment, TopologyAssignment, TopologyDomainAssignment};
use berth_engine::{PodRequests, PodSet, TopologyAssignment as Spread, TopologyConstraint, TopologyRequest};

use super::Survey;
use crate::demand::{PodSetShape, engine_toleration};
use crate::index::{Index, QueueEntry, WorkloadEntry};
use crate::reconcile::Cluster;

pub(crate) fn request(shape: &PodSetShape, per_pod: PodRequests, gates: &Gates) -> TopologyRequest {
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
    TopologyRequest { constraint, slices, preferences, per_pod }
}

pub(crate) fn encode(spread: &Spread, gates: &Gates) -> Option<TopologyAssignment> {
    let domain = |(values, count): &(Vec<SmolStr>, i32)| TopologyDomainAssignment {
        values: values.clone(),
        count: *count,
    };
    TopologyAssignment::encode(
        spread.levels.clone(),
        &spread.domains.iter().map(domain).collect::<Vec<_>>(),
        gates,
    )
    .ok()
}

impl Index {
    pub(crate) fn has_topology(&self, flavor: &str) -> bool {
        self.flavors.get(flavor).is_some_and(|flavor| flavor.spec.topology_name.is_some())
    }

    /// Whether the queue's Workloads must wait until the nodes and their pods are known.
    pub(crate) fn awaits_survey(&self, queue: &QueueEntry) -> bool {
        !matches!(self.sites.survey, Survey::Unneeded | Survey::Complete)
            && queue.flavors().any(|flavor| self.has_topology(flavor))
    }

    /// A leader that asks for nothing has no flavor of its own, and a flavor may be gone.
    pub(super) fn topology_flavor(&self, admission: &Admission, pod_set: &PodSetAssignment) -> SmolStr {
        let all = admission.pod_set_assignments.iter().filter(|_| pod_set.flavors.is_empty());
        let mut flavors = pod_set.flavors.values().chain(all.flat_map(|other| other.flavors.values()));
        flavors.clone().find(|name| self.has_topology(name)).or(flavors.next()).cloned().unwrap_or_default()
    }
}

/// A holder's pod sets as they were admitted, in the order of its admission.
#[derive(Default)]
pub(super) struct Layout {
    pub(super) pod_sets: Vec<PodSet>,
    pub(super) spreads: Vec<Option<Spread>>,
}

impl Cluster<'_> {
    pub(crate) fn spreads(&self, workload: &WorkloadEntry, admission: &Admission) -> Vec<Spread> {
        self.spreads_by_pod_set(workload, admission).into_iter().flatten().collect()
    }

    /// What it takes of the nodes. In a domain of several hosts, a pod that is bound counts on its own.
    pub(crate) fn footprint(&self, workload: &WorkloadEntry, admission: &Admission) -> Vec<Spread> {
        let mut footprint = Vec::new();
        let spreads = admission.pod_set_assignments.iter().zip(self.spreads_by_pod_set(workload, admission));
        for (assignment, mut spread) in spreads.filter_map(|(assignment, spread)| Some((assignment, spread?)))
        {
            if spread.hosts().next().is_none() {
                footprint.extend(self.take_bound(workload, &assignment.name, &mut spread));
            }
            footprint.push(spread);
        }
        footprint
    }

    /// Moves the places of the bound pods out of `spread`, into one by host.
    fn take_bound(&self, workload: &WorkloadEntry, pod_set: &str, spread: &mut Spread) -> Option<Spread> {
        let mut bound = BTreeMap::<_, Vec<_>>::new();
        let tenants = self.index.sites.tenants_of(workload).map(|(_, tenant)| tenant);
        let mut tenants: Vec<_> = tenants.filter(|tenant| tenant.pod_set == pod_set).collect();
        // As for coverage, a pod that shuts down leaves its place to the one that follows it.
        tenants.sort_by_key(|tenant| tenant.deleting);
        for tenant in tenants {
            let host = tenant.room.as_ref().and_then(|(node, _)| self.scheduler.engine.hostname(node));
            if let Some((values, host)) = tenant.domain(&spread.levels).zip(host) {
                bound.entry(values).or_default().push(host);
            }
        }
        let mut hosts = BTreeMap::<_, i32>::new();
        for (values, count) in &mut spread.domains {
            for host in bound.remove(values).into_iter().flatten().take(usize::try_from(*count).unwrap_or(0))
            {
                *hosts.entry(vec![host.clone()]).or_default() += 1;
                *count -= 1;
            }
        }
        (!hosts.is_empty()).then(|| Spread {
            flavor: spread.flavor.clone(),
            per_pod: spread.per_pod.clone(),
            levels: vec![HOSTNAME_LABEL.into()],
            domains: hosts.into_iter().collect(),
            placement: None,
        })
    }

    /// Keeps an elastic job to what can grow pod by pod, on nodes that exist. The result says why it cannot run.
    pub(crate) fn limit_elastic(&self, queue: &str, pod_sets: &[PodSet]) -> Option<String> {
        let requests = || pod_sets.iter().filter_map(|pod_set| pod_set.topology.as_deref());
        let is_tied = |it: &TopologyRequest| {
            matches!(it.constraint, TopologyConstraint::Required(_) | TopologyConstraint::Preferred(_))
                || !it.slices.is_empty()
        };
        if requests().any(is_tied) {
            return Some(
                "An elastic job's topology can only be unconstrained, and without slices".to_owned(),
            );
        }
        requests().next()?;
        let queue = self.index.cluster_queues.get(queue)?;
        let delayed = self.index.placed_later(queue).into_iter().find(|it| self.index.has_topology(it))?;
        let is_placed = requests().any(|it| it.constraint != TopologyConstraint::Unstated)
            || queue.flavors().all(|flavor| self.index.has_topology(flavor));
        is_placed.then(|| {
            format!("An elastic job cannot be placed on flavor {delayed}, whose nodes are provisioned later")
        })
    }

    /// Empty if none has one.
    pub(crate) fn spreads_by_pod_set(
        &self,
        workload: &WorkloadEntry,
        admission: &Admission,
    ) -> Vec<Option<Spread>> {
        let is_placed = admission.pod_set_assignments.iter().any(|it| it.topology_assignment.is_some());
        if !is_placed || !self.settings.gates.enabled(Gate::TopologyAwareScheduling) {
            return Vec::new();
        }
        self.layout(workload, admission).spreads
    }

    pub(super) fn layout(&self, workload: &WorkloadEntry, admission: &Admission) -> Layout {
        let (wanted, mut layout) = (self.demand(workload).0, Layout::default());
        for assignment in &admission.pod_set_assignments {
            let mut pod_set =
                wanted.iter().find(|it| it.name == assignment.name).cloned().unwrap_or_default();
            pod_set.count = assignment.count.unwrap_or(pod_set.count);
            let updates = workload.status.admission_checks.iter().flat_map(|check| &check.pod_set_updates);
            for update in updates.filter(|update| update.name == assignment.name) {
                pod_set.placement.node_selector.extend(update.node_selector.clone());
                pod_set.placement.tolerations.extend(update.tolerations.iter().map(engine_toleration));
            }
            let stored =
                assignment.topology_assignment.as_ref().filter(|_| !self.has_finished(workload, assignment));
            // One that cannot be read has no place for any pod.
            layout.spreads.push(stored.map(|stored| {
                Spread {
                    flavor: self.index.topology_flavor(admission, assignment),
                    per_pod: pod_set.topology.as_ref().map(|it| it.per_pod.clone()).unwrap_or_default(),
                    levels: stored.levels.clone(),
                    domains: stored.decode().into_iter().flatten().map(|it| (it.values, it.count)).collect(),
                    placement: stored
                        .levels
                        .last()
                        .is_some_and(|level| level != HOSTNAME_LABEL)
                        .then(|| Arc::new(pod_set.placement.clone())),
                }
            }));
            layout.pod_sets.push(pod_set);
        }
        layout
    }

    /// All its pods have given their quota back, and so their places too. While some remain, it keeps every place,
    /// since a pod that fails may be made again in any of them.
    fn has_finished(&self, workload: &WorkloadEntry, assignment: &PodSetAssignment) -> bool {
        let reclaims = self.settings.gates.enabled(Gate::ReclaimablePods);
        let shape = workload.shapes.iter().find(|shape| shape.name == assignment.name);
        shape.is_some_and(|shape| shape.count > 0 && workload.needed_pods(shape, reclaims) == 0)
    }
}
