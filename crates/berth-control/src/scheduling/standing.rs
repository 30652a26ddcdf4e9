//! How the engine should see a stored Workload.

use std::sync::Arc;

use berth_api::gates::Gate;
use berth_engine::{Holding, Identity, Inheritance, Obstacle, PodSet, Seconds, Waiting, WorkloadId};

use crate::demand::{Context, Fault, Limits, charge};
use crate::index::{Route, WorkloadEntry, in_namespace};
use crate::lifecycle::conditions::{Conditions, EVICTED, PODS_READY, QUOTA_RESERVED};
use crate::lifecycle::{Hold, Phase, hold, queued_at};
use crate::reconcile::Cluster;
use crate::topology::{self, Amendment, Survey};

#[derive(Debug, PartialEq)]
pub(crate) enum Standing {
    /// It neither holds quota nor may ask for it now.
    Outside,
    Waiting(Waiting),
    Holding(Holding),
}

impl Cluster<'_> {
    pub(crate) fn identity(&self, workload: &WorkloadEntry) -> Identity {
        let principal = self.index.workloads.principal(workload);
        Identity {
            uid: self.family_uid(workload).unwrap_or_else(|| workload.uid.clone()),
            priority: principal.boosted(self.priority_of(principal, workload.held().is_some())),
            queued_at: Seconds(queued_at(principal, self.settings).0.as_second()),
            local_queue: workload.local_queue.text().clone(),
            run: self.scheduler.engine.has_time_rules().then(|| self.longest_run(workload)).flatten(),
        }
    }

    pub(crate) fn standing(&self, id: WorkloadId, workload: &WorkloadEntry) -> Standing {
        let (identity, status) = (self.identity(workload), &workload.status);
        let has_setback = self.scheduler.setbacks.cause(id, workload).is_some();
        if let Some(admission) = workload.held() {
            let mut usage = workload.usage(admission, self.settings.gates.enabled(Gate::ReclaimablePods));
            usage.extend_from_slice(self.index.live_pods.of(workload).excess());
            return Standing::Holding(Holding {
                identity,
                queue: admission.cluster_queue.clone(),
                usage,
                topology_assignments: match self.index.sites.amendments.get(&id) {
                    Some(Amendment::Placed(amended)) => self.footprint(workload, amended),
                    _ => self.footprint(workload, admission),
                },
                reserved_at: Seconds(
                    status.condition(QUOTA_RESERVED).map_or(0, |it| it.last_transition_time.0.as_second()),
                ),
                // One that is being deleted is on its way out too, and so is the first choice for a victim.
                evicted: status.holds(EVICTED) || workload.deleting,
                unstoppable: has_setback,
                pods_ready: status.holds(PODS_READY),
                run_times: self.run_times(workload, admission),
            });
        }
        let route = self.index.route(&workload.local_queue, None);
        // The engine keeps an inactive queue's Workloads in order, and admits none of them.
        let queued = || matches!(hold(workload, route, self.now), None | Some(Hold::ClusterQueueInactive(_)));
        let asks = Phase::of(status) == Phase::Waiting
            && !has_setback
            && queued()
            && self.may_ask(id, workload)
            && !self.follows_a_move(workload);
        asks.then(|| self.waiting(workload, identity, route))
            .flatten()
            .map_or(Standing::Outside, Standing::Waiting)
    }

    /// How it would wait on that route, whatever holds it back now.
    pub(crate) fn waiting(
        &self,
        workload: &WorkloadEntry,
        identity: Identity,
        route: Route,
    ) -> Option<Waiting> {
        let queue = route.cluster.filter(|queue| !self.index.awaits_survey(queue))?;
        let labels = self.index.namespaces.get(workload.key.namespace())?;
        let (mut pod_sets, fault) = self.demand(workload);
        let fault = match fault {
            Some(Fault::Uncountable(_)) => return None,
            Some(Fault::Invalid(cause)) => Some(cause),
            None => None,
        };
        let fault = fault.or(self.inherit(workload, route.cluster_name, &mut pod_sets));
        let selected =
            queue.object.spec.namespace_selector.as_ref().is_some_and(|selector| selector.matches(labels));

        Some(Waiting {
            identity,
            queue: queue.object.metadata.name.clone(),
            pod_sets: pod_sets.into(),
            obstacle: if selected {
                let gated = workload.may_not_preempt().then_some(Obstacle::PreemptionGated);
                fault.map(|it| Obstacle::Invalid(it.into())).or(gated)
            } else {
                Some(Obstacle::NamespaceMismatch)
            },
        })
    }

    /// A slice asks only for what the one that it replaces lacks. The result says why it cannot.
    fn inherit(&self, slice: &WorkloadEntry, queue: &str, pod_sets: &mut [PodSet]) -> Option<String> {
        if let Some(fault) = slice.details().chain.as_ref().and_then(|_| self.limit_elastic(queue, pod_sets))
        {
            return Some(fault);
        }
        let earlier = self.predecessor(slice)?;
        let admission = earlier.held()?;
        if admission.cluster_queue != queue {
            return Some(format!(
                "The slice that it replaces runs in ClusterQueue {}",
                admission.cluster_queue
            ));
        }
        let mut topology_assignments = self.spreads_by_pod_set(earlier, admission);
        for pod_set in pod_sets {
            let place = admission.pod_set_assignments.iter().position(|it| it.name == pod_set.name);
            let reclaims = self.settings.gates.enabled(Gate::ReclaimablePods);
            let usage = place.map(|it| earlier.usage_of(&admission.pod_set_assignments[it], reclaims));
            pod_set.inheritance = Some(Box::new(Inheritance {
                from: earlier.uid.clone(),
                usage: usage.unwrap_or_default(),
                topology_assignment: place.and_then(|it| topology_assignments.get_mut(it)?.take()),
            }));
        }
        None
    }

    /// Why its devices or its pods cannot be counted.
    pub(crate) fn uncountable(&self, workload: &WorkloadEntry) -> Option<String> {
        let may_fail = self.index.devices.backs_extended_resources()
            || workload.shapes.iter().any(|shape| shape.claims_devices() || shape.is_past_limits());
        match may_fail.then(|| self.demand(workload).1)?? {
            Fault::Uncountable(cause) => Some(cause),
            Fault::Invalid(_) => None,
        }
    }

    pub(crate) fn demand_context<'a>(&'a self, namespace: &'a str, places: bool) -> Context<'a> {
        let ranges = in_namespace(&self.index.limit_ranges, namespace).map(|(_, range)| range);
        Context {
            limits: Limits::merged(ranges),
            runtime_classes: &self.index.runtime_classes,
            namespace,
            devices: &self.index.devices,
            settings: self.settings,
            places,
        }
    }

    /// What it asks for, and the first reason why that is not valid.
    pub(crate) fn demand(&self, workload: &WorkloadEntry) -> (Vec<PodSet>, Option<Fault>) {
        let (only_flavors, workload) =
            (&workload.details().allowed_flavors, self.index.workloads.principal(workload));
        let places = self.settings.gates.enabled(Gate::TopologyAwareScheduling)
            && (self.index.sites.survey != Survey::Unneeded
                || workload.shapes.iter().any(|it| it.needs_topology()));
        let context = self.demand_context(workload.key.namespace(), places);
        let mut fault = workload.fault.as_ref().map(|cause| Fault::Invalid(cause.to_string()));
        let pod_sets = workload.shapes.iter().enumerate().map(|(index, shape)| {
            let charge = charge(index, shape, &context);
            fault = fault.take().or(charge.fault);
            PodSet {
                name: shape.name.clone(),
                count: shape.startable(
                    workload.needed_pods(shape, self.settings.gates.enabled(Gate::ReclaimablePods)),
                ),
                min_count: shape.min_count,
                requests: charge.requests,
                placement: charge.placement,
                only_flavors: only_flavors.clone(),
                group: shape.topology.as_ref().and_then(|it| it.pod_set_group_name.clone()),
                topology: charge
                    .on_node
                    .map(|it| Arc::new(topology::request(shape, it.into(), &self.settings.gates))),
                inheritance: None,
            }
        });
        (pod_sets.collect(), fault)
    }
}
