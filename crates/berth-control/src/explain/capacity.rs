//! What the LocalQueues of one namespace could use now.

use std::sync::Arc;

use berth_api::annotations::Limits;
use berth_api::v1beta2::{PriorityClassRef, ResourceFlavorSpec};
use berth_api::{Map, Quantity, ResourceList, SmolStr, Time};
use berth_engine::{
    AllowanceExceeded, Amount, Engine, FlavorQuotas, Identity, PodSet, Seconds, Toleration,
    TopologyConstraint, TopologyRequest, Waiting, WorkloadId,
};
use serde::{Deserialize, Serialize};

use super::is_gpu;
use crate::base::{Source, in_namespace};
use crate::reconcile::Context;
use crate::scheduler::settle;
use crate::store::{Store, hours, to_amount, to_quantity};

const MAX_EFFORT: u64 = 20_000_000;

records! {
    #[derive(Default)]
    pub struct QueueCapacity {
        pub local_queue: SmolStr,
        pub cluster_queue: SmolStr,
        /// Says why nothing can start in it.
        pub problem: Option<String>,
        pub flavors: Vec<FlavorCapacity>,
        pub allowances: Vec<Allowance>,
        pub reservations: Vec<ComingReservation>,
        pub default_time_seconds: Option<i32>,
        pub max_time_seconds: Option<u32>,
        pub priority_classes: Vec<SmolStr>,
    }

    #[derive(Default)]
    pub struct FlavorCapacity {
        pub name: SmolStr,
        pub resources: Vec<ResourceCapacity>,
        pub largest_job: Option<LargestJob>,
        /// This and the next are known only for a flavor with a topology.
        pub nodes: Option<usize>,
        pub unusable_nodes: Option<usize>,
        pub levels: Vec<SmolStr>,
        pub spec: ResourceFlavorSpec,
    }

    pub struct ResourceCapacity {
        pub name: SmolStr,
        pub quota: Quantity,
        pub used: Quantity,
        /// The part of the quota that nobody uses.
        pub free: Quantity,
        /// The part of the quota that other queues have borrowed.
        pub lent: Quantity,
        pub borrowable: Quantity,
    }

    /// The most that a new job could get without waiting or preempting, in its flavor's scarcest resource.
    pub struct LargestJob {
        pub resource: SmolStr,
        pub total: Quantity,
        /// It is known only for a flavor with a topology.
        pub per_pod: Option<Quantity>,
    }

    /// A cap or a budget. Amounts are jobs, cores, bytes or pieces, and for a budget the hours of those.
    pub struct Allowance {
        /// `cap`, `userCap` or `budget`.
        pub kind: SmolStr,
        pub scope: String,
        pub resource: SmolStr,
        pub flavor: Option<SmolStr>,
        pub period: Option<SmolStr>,
        pub total: f64,
        pub left: f64,
    }

    pub struct ComingReservation {
        pub from: Time,
        pub until: Time,
        pub flavor: SmolStr,
        pub resources: ResourceList,
        /// This LocalQueue may use it.
        pub is_own: bool,
    }
}

/// A copy of what the answer depends on. The trials are for another thread.
pub struct Surveyor {
    engine: Engine,
    now: Seconds,
    id: WorkloadId,
    queues: Vec<(QueueCapacity, Identity)>,
    flavors: Map<FlavorCapacity>,
}

impl Surveyor {
    pub(super) fn new(context: Context, namespace: &str, user: &str) -> Self {
        let Context { store, scheduler, now, .. } = context;
        let queues = in_namespace(store.local_queues(), namespace).map(|(key, _)| {
            let (route, uid, user) = (store.route(key, None), "~".into(), user.into());
            let (limits, queue) = (store.limits(key, route.cluster_name), route.cluster.map(|it| &it.object));
            let selector = queue.and_then(|it| it.spec.namespace_selector.as_ref());
            let problem = match route.cluster.map(|it| &it.inactive) {
                None => Some("its ClusterQueue does not exist".to_owned()),
                Some(Some(inactive)) => Some(inactive.message.to_string()),
                _ if route.is_stopped_locally() => Some("it is stopped".to_owned()),
                _ if !selector
                    .zip(store.namespaces().get(namespace))
                    .is_some_and(|(it, labels)| it.matches(labels)) =>
                {
                    Some("its ClusterQueue does not take this namespace".to_owned())
                }
                _ => None,
            };
            let capacity = QueueCapacity {
                local_queue: key.name().into(),
                cluster_queue: route.cluster_name.into(),
                problem,
                reservations: reservations(context, key.text(), route.cluster_name),
                default_time_seconds: limits.default_seconds(),
                max_time_seconds: limits.max_time.filter(|it| *it > 0),
                priority_classes: classes(store, &limits),
                ..QueueCapacity::default()
            };
            let run = limits.default_seconds().and_then(|it| it.unsigned_abs().try_into().ok());
            let (queued_at, local_queue) = (Seconds(now.as_second()), key.text().clone());
            (capacity, Identity { uid, user, run, queued_at, local_queue, ..Identity::default() })
        });
        let flavors = store.flavors().iter().map(|(name, flavor)| {
            let topology = flavor.spec.topology_name.as_ref().and_then(|it| store.topologies().get(it));
            let levels =
                topology.iter().flat_map(|it| &it.spec.levels).map(|it| it.node_label.clone()).collect();
            (
                name.clone(),
                FlavorCapacity {
                    name: name.clone(),
                    levels,
                    spec: flavor.spec.clone(),
                    ..Default::default()
                },
            )
        });
        let (engine, id) = (scheduler.engine().clone(), store.workloads().unused_id());
        Self {
            engine,
            now: Seconds(now.as_second()),
            id,
            queues: queues.collect(),
            flavors: flavors.collect(),
        }
    }

    pub fn answer(mut self) -> Vec<QueueCapacity> {
        let last_effort = self.engine.effort() + MAX_EFFORT;
        settle(&mut self.engine, self.now, last_effort).for_each(drop);
        let queues = std::mem::take(&mut self.queues);
        let answer = |(mut queue, identity): (QueueCapacity, Identity)| {
            let probe = Waiting { identity, queue: queue.cluster_queue.clone(), ..Waiting::default() };
            let groups = self.engine.queue(&probe.queue).map(|it| it.groups.clone()).unwrap_or_default();
            let offered = groups.iter().flat_map(|group| &group.flavors);
            queue.flavors = offered.map(|it| self.flavor(it, &probe, queue.problem.is_none())).collect();
            self.engine.set_waiting(self.id, probe);
            queue.allowances =
                self.engine.allowances_left(self.id).into_iter().filter_map(allowance).collect();
            self.engine.remove(self.id);
            queue
        };
        queues.into_iter().map(answer).collect()
    }

    fn flavor(&mut self, offered: &FlavorQuotas, probe: &Waiting, is_open: bool) -> FlavorCapacity {
        let mut flavor = self.flavors.get(&offered.flavor).cloned().unwrap_or_default();
        flavor.name = offered.flavor.clone();
        for name in offered.quotas.iter().map(|it| &it.resource) {
            let (quota, used, available) = self.engine.quota_state(&probe.queue, &offered.flavor, name);
            let (unused, available) = ((quota - used).max(0), available.max(0));
            let [quota, used, free, lent, borrowable] =
                [quota, used, unused.min(available), unused - available, available - unused]
                    .map(|it| to_quantity(name, it.max(0)));
            flavor.resources.push(ResourceCapacity {
                name: name.clone(),
                quota,
                used,
                free,
                lent,
                borrowable,
            });
        }
        let scarcest = flavor
            .resources
            .iter()
            .max_by_key(|it| (is_gpu(&it.name), it.name.contains('/'), it.name == "cpu"));
        let Some(scarcest) = scarcest.filter(|it| it.name != "pods").cloned() else { return flavor };
        let (name, is_placed) = (&scarcest.name, !flavor.levels.is_empty());
        let unit = to_amount(name, Quantity::from_nanos(1_000_000_000));
        let most =
            to_amount(name, scarcest.free.saturating_add(scarcest.borrowable)) / unit * Amount::from(is_open);
        let per_pod = largest(most, |units| self.fits(probe, &flavor, name, (1, units * unit)));
        let pods = if is_placed {
            largest(most.min(i32::MAX.into()), |pods| self.fits(probe, &flavor, name, (pods, unit)))
        } else {
            0
        };
        let [total, per_pod] = [pods.max(per_pod), per_pod].map(|units| to_quantity(name, units * unit));
        flavor.largest_job =
            Some(LargestJob { resource: name.clone(), total, per_pod: is_placed.then_some(per_pod) });
        let domains = is_placed.then(|| self.engine.occupancy(&flavor.name, name, self.now));
        flavor.nodes = domains.as_ref().map(|all| all.iter().map(|it| it.nodes).sum());
        flavor.unusable_nodes = domains.map(|all| all.iter().map(|it| it.unusable).sum());
        flavor
    }

    fn fits(
        &mut self,
        probe: &Waiting,
        flavor: &FlavorCapacity,
        resource: &SmolStr,
        (pods, each): (Amount, Amount),
    ) -> bool {
        let requests = vec![(resource.clone(), each)];
        let topology = (!flavor.levels.is_empty()).then(|| {
            let (constraint, per_pod) = (TopologyConstraint::Unconstrained, requests.clone().into());
            Arc::new(TopologyRequest { constraint, per_pod, ..TopologyRequest::default() })
        });
        let (count, only_flavors) = (pods.try_into().unwrap_or(i32::MAX), vec![flavor.name.clone()]);
        let mut pod_set = PodSet { count, requests, only_flavors, topology, ..PodSet::default() };
        let tolerate = |key: &SmolStr| Toleration {
            key: key.clone(),
            operator: "Exists".into(),
            ..Toleration::default()
        };
        pod_set.placement.tolerations = flavor.spec.node_taints.iter().map(|it| tolerate(&it.key)).collect();
        self.engine.set_waiting(self.id, Waiting { pod_sets: [pod_set].into(), ..probe.clone() });
        self.engine.fits_at_once(self.id)
    }
}

/// Returns the largest number up to `most` that works, or 0.
fn largest(most: Amount, mut works: impl FnMut(Amount) -> bool) -> Amount {
    let (mut good, mut bad) = (0, most + 1);
    while bad - good > 1 {
        let middle = good.midpoint(bad);
        *if works(middle) { &mut good } else { &mut bad } = middle;
    }
    good
}

fn classes(store: &Store, limits: &Limits) -> Vec<SmolStr> {
    let is_allowed = |name: &&SmolStr| {
        store.check_class(limits, &PriorityClassRef::workload_class((*name).clone())).is_ok()
    };
    store.workload_classes().keys().filter(is_allowed).cloned().collect()
}

/// Returns those of the queue's whole tree, on its own flavors, without saying whose the others are.
fn reservations(
    Context { store, scheduler, now, .. }: Context,
    local_queue: &SmolStr,
    queue: &str,
) -> Vec<ComingReservation> {
    let root = |name: &str| scheduler.engine().cohort_path(name).pop().ok_or_else(|| name.to_owned());
    let has_flavor =
        |name| store.cluster_queues().get(queue).is_some_and(|it| it.flavors().any(|own| own == name));
    let mut coming = Vec::new();
    for name in store.cluster_queues().keys() {
        let all = store.policy(&Source::ClusterQueue.named(name)).into_iter().flat_map(|it| &it.reservations);
        coming.extend(
            all.filter(|it| it.until.0 > now && has_flavor(&it.flavor) && root(name) == root(queue)).map(
                |it| {
                    let is_own =
                        name == queue && it.local_queue.as_ref().is_none_or(|own| own == local_queue);
                    ComingReservation {
                        from: it.from,
                        until: it.until,
                        flavor: it.flavor.clone(),
                        resources: it.resources.clone(),
                        is_own,
                    }
                },
            ),
        );
    }
    coming.sort_by_key(|it| it.from);
    coming
}

fn allowance((allowance, left): (AllowanceExceeded, Amount)) -> Option<Allowance> {
    let cap = |kind: &str, scope, resource: Option<SmolStr>, total| {
        let resource = resource.unwrap_or_else(|| "jobs".into());
        let [total, left] = [total, left].map(|amount| to_quantity(&resource, amount).to_f64());
        Allowance { kind: kind.into(), scope, resource, flavor: None, period: None, total, left }
    };
    Some(match allowance {
        AllowanceExceeded::JobCap { local_queue, cap: total } => {
            cap("cap", format!("LocalQueue {local_queue}"), None, total)
        }
        AllowanceExceeded::ResourceCap { local_queue, resource, cap: total } => {
            cap("cap", format!("LocalQueue {local_queue}"), Some(resource), total)
        }
        AllowanceExceeded::UserCap { scope, resource, cap: total, .. } => {
            cap("userCap", scope.describe(), resource, total)
        }
        AllowanceExceeded::Budget { scope, budget, is_later: false, .. } => Allowance {
            kind: "budget".into(),
            scope: scope.describe(),
            period: Some(budget.period.as_str().into()),
            total: hours(&budget.resource, budget.amount),
            left: hours(&budget.resource, left),
            resource: budget.resource,
            flavor: budget.flavor,
        },
        _ => return None,
    })
}
