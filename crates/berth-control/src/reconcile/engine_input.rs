//! How the engine should see a stored Workload.

use berth_engine::{
    Decision, Holding, Identity, Inheritance, Obstacle, PodSet, RunTimes, Seconds, Waiting, WorkloadId, Yield,
};
use jiff::Timestamp;

use super::Context;
use crate::base::conditions::{Conditions, EVICTED, PODS_READY, QUOTA_RESERVED};
use crate::features::topology;
use crate::lifecycle::{AssignmentUpdate, queued_at};
use crate::owners;
use crate::scheduler::{EngineInput, FailedStep, Scheduler, latest_end, longest_run};
use crate::store::{Fault, Hold, Phase, Route, Store, WorkloadEntry, hold};

pub(crate) fn identity(
    store: &Store,
    scheduler: &Scheduler,
    workload: &WorkloadEntry,
    now: Timestamp,
) -> Identity {
    let parent_or_self = store.workloads().parent_or_self(workload);
    Identity {
        uid: owners::variant_uid(store, scheduler, workload, now).unwrap_or_else(|| workload.uid.clone()),
        priority: parent_or_self.boosted(owners::priority_of(
            store,
            parent_or_self,
            workload.held().is_some(),
        )),
        queued_at: Seconds(queued_at(parent_or_self, store.settings()).0.as_second()),
        local_queue: workload.local_queue.text().clone(),
        user: parent_or_self.submitter.clone(),
        run: scheduler.engine().has_time_rules().then(|| longest_run(store, workload)).flatten(),
        traits: store.traits(workload),
    }
}

impl<'a> Context<'a> {
    pub(crate) fn engine_input(&self, id: WorkloadId, workload: &WorkloadEntry) -> EngineInput {
        let Self { store, scheduler, features, now } = *self;
        let (identity, status) = (identity(store, scheduler, workload, now), &workload.status);
        let failed_step = scheduler.failed_writes().standing(id, workload).map(|(step, _)| step);
        if let Some(admission) = workload.held() {
            let mut usage = workload.usage(admission, store.reclaims_pods());
            usage.extend_from_slice(store.live_pods().of(workload).excess());
            let mut topology_assignments = match scheduler.assignment_update(id) {
                Some(AssignmentUpdate::Placed(updated)) => {
                    features.topology.footprint_until_stored(store, scheduler, workload, updated)
                }
                _ => features.topology.footprint(store, scheduler, workload, admission),
            };
            // A new place that is being changed for another stays charged until that is stored.
            let mut after_move = Vec::from_iter(workload.admission_after_move());
            if let Some(AssignmentUpdate::Moving { admission, .. }) = scheduler.assignment_update(id) {
                after_move.push(admission.clone());
            }
            if !after_move.is_empty() {
                // For spreading, a mover counts only where it is going.
                topology_assignments.iter_mut().for_each(|it| it.peer = None);
            }
            topology_assignments
                .extend(after_move.iter().flat_map(|it| topology::topology_assignments(store, workload, it)));
            return EngineInput::Holding(Holding {
                identity,
                queue: admission.cluster_queue.clone(),
                usage,
                topology_assignments,
                reserved_at: Seconds(
                    status.condition(QUOTA_RESERVED).map_or(0, |it| it.last_transition_time.0.as_second()),
                ),
                // One that is being deleted is on its way out too, and so is the first choice for a victim.
                evicted: status.holds(EVICTED) || workload.deleting,
                unstoppable: failed_step.is_some_and(|step| !matches!(step, FailedStep::Start(_))),
                pods_ready: status.holds(PODS_READY),
                run_times: self.run_times(id, workload, !after_move.is_empty()),
            });
        }
        let route = store.route(&workload.local_queue, None);
        // The engine keeps an inactive queue's Workloads in order, and admits none of them.
        let queued = || matches!(hold(workload, route, now), None | Some(Hold::ClusterQueueInactive(_)));
        let asks = Phase::of(status) == Phase::Waiting
            && failed_step.is_none()
            && queued()
            && store.breach(workload, route).is_none()
            && owners::may_ask(store, scheduler, id, workload, now)
            && !owners::awaits_assignment_update(store, scheduler, workload);
        let Some(mut waiting) = asks.then(|| waiting(store, workload, identity, route)).flatten() else {
            return EngineInput::Outside;
        };
        if owners::yields_preemption(store, scheduler, id, workload) {
            waiting.obstacle.get_or_insert(Obstacle::PreemptionGated);
        }
        EngineInput::Waiting(waiting)
    }

    /// Returns how the engine saw the Workload for which it has decided to reserve quota.
    pub(crate) fn basis_of(&self, decision: &Decision) -> Waiting {
        let Decision::Reserve { workload: id, .. } = *decision else { return Waiting::default() };
        match self.store.workloads().get(id).map(|workload| self.engine_input(id, workload)) {
            Some(EngineInput::Waiting(waiting)) => waiting,
            _ => Waiting::default(),
        }
    }

    fn run_times(&self, id: WorkloadId, workload: &WorkloadEntry, is_moving: bool) -> Option<Box<RunTimes>> {
        let Self { store, scheduler, features, .. } = *self;
        scheduler.engine().has_time_rules().then(|| {
            let (is_open, recorded_until) = features.budgets.progress(workload);
            let (movable, disruptions) = topology::movable(store, scheduler, &features.topology, workload)
                .filter(|_| scheduler.assignment_update(id).is_none())
                .unzip();
            Box::new(RunTimes {
                started_at: workload.started_at(),
                ends_at: latest_end(store, scheduler, workload),
                billed: if is_open { workload.billed_usage() } else { Vec::new() },
                recorded_until: recorded_until.map(Seconds),
                grace: workload.grace_seconds().try_into().unwrap_or(u32::MAX),
                work: workload.work(),
                movable,
                disruptions: disruptions.unwrap_or_default(),
                elastic: owners::elasticity(store, workload),
                is_moving,
                yields_to: workload
                    .gang_it_moves_for()
                    .filter(|_| is_moving)
                    .map(|uid| Yield { gang: uid.into(), old_places: workload.shapes.len() }),
            })
        })
    }
}

/// Returns how it would wait on that route, whatever holds it back now.
pub(crate) fn waiting(
    store: &Store,
    workload: &WorkloadEntry,
    identity: Identity,
    route: Route,
) -> Option<Waiting> {
    let queue = route.cluster.filter(|queue| !store.awaits_node_sync(queue))?;
    let labels = store.namespaces().get(workload.key.namespace())?;
    let (mut pod_sets, fault) = store.demand(workload);
    let fault = match fault {
        Some(Fault::Uncountable(_)) => return None,
        Some(Fault::Invalid(cause)) => Some(cause),
        None => None,
    };
    let fault = fault.or(inherit(store, workload, route.cluster_name, &mut pod_sets));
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
fn inherit(store: &Store, slice: &WorkloadEntry, queue: &str, pod_sets: &mut [PodSet]) -> Option<String> {
    if let Some(fault) =
        slice.details().chain.as_ref().and_then(|_| topology::limit_elastic(store, queue, pod_sets))
    {
        return Some(fault);
    }
    let earlier = owners::predecessor_of(store, slice)?;
    let admission = earlier.held()?;
    if admission.cluster_queue != queue {
        return Some(format!("The slice that it replaces runs in ClusterQueue {}", admission.cluster_queue));
    }
    let mut topology_assignments = topology::assignments_by_pod_set(store, earlier, admission);
    for pod_set in pod_sets {
        let place = admission.pod_set_assignments.iter().position(|it| it.name == pod_set.name);
        let place = place.filter(|_| !owners::may_leave_flavor(store, earlier, &pod_set.name));
        let reclaims = store.reclaims_pods();
        let usage = place.map(|it| earlier.usage_of(&admission.pod_set_assignments[it], reclaims));
        pod_set.min_count = pod_set.min_count.map(|_| earlier.granted_pods(&pod_set.name, reclaims));
        pod_set.inheritance = Some(Box::new(Inheritance {
            from: earlier.uid.clone(),
            usage: usage.unwrap_or_default(),
            topology_assignment: place.and_then(|it| topology_assignments.get_mut(it)?.take()),
        }));
    }
    None
}
