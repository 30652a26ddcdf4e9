//! Gives each gated pod a domain of its Workload's assignment, in the patch that opens its topology gate.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::resource::Key;
use berth_api::{Map, SmolStr, Time};
use berth_engine::{Health, PodSet, TopologyAssignment};
use jiff::Timestamp;
use serde_json::json;

use super::TopologyState;
use super::assignments::Layout;
use super::failures::health_of;
use super::pod::{GateAction, WorkloadPod};
use crate::base::{Action, Effects, Event, Lane, Source, Target, Write, add, remove};
use crate::scheduler::Scheduler;
use crate::store::{Store, WorkloadEntry, may_start};

/// A later apply by the same manager, such as the one that announces a stop, would remove the pod's phase.
const FIELD_MANAGER: &str = "berth-node-failure";

/// For each pod that has an action: that, and the selector of its domain.
type GateActions = BTreeMap<Key, (GateAction, Map<SmolStr>)>;

impl TopologyState {
    /// Enqueues the pods whose actions change. The Workload need not exist.
    pub(super) fn assign_domains(
        &mut self,
        store: &Store,
        scheduler: &Scheduler,
        key: &Key,
        layout: Option<&Layout>,
        failed: &BTreeSet<SmolStr>,
        effects: &mut Effects,
    ) {
        let found = store.workloads().find(key);
        let key = &store.workloads().known_as(key);
        // Another slice of the same job answers for them.
        if store
            .workloads()
            .holder_known_as(key)
            .is_some_and(|holder| found.is_none_or(|(id, _)| id != holder))
        {
            return;
        }
        let settled = found.filter(|(id, workload)| {
            may_start(workload)
                && scheduler.assignment_update(*id).is_none()
                && scheduler.intents().preemption(*id).is_none()
        });
        let mut actions = settled
            .map(|(_, it)| self.gate_actions(store, scheduler, it, layout, failed))
            .unwrap_or_default();

        for pod in self.by_workload.get(key) {
            let Some(workload_pod) = self.workload_pods.get_mut(pod) else { continue };
            let (action, domain_selector) = actions.remove(pod).unwrap_or((GateAction::None, Map::new()));
            if std::mem::replace(&mut workload_pod.action, action) != action {
                effects.enqueue(Source::Pod.at(pod));
            }
            if !workload_pod.sent.may_land() || action == GateAction::Ungate {
                workload_pod.domain_selector = domain_selector;
            }
        }
    }

    fn gate_actions(
        &self,
        store: &Store,
        scheduler: &Scheduler,
        workload: &WorkloadEntry,
        layout: Option<&Layout>,
        failed: &BTreeSet<SmolStr>,
    ) -> GateActions {
        let mut actions = GateActions::new();
        for (index, assignment) in workload.held().iter().flat_map(|it| &it.pod_set_assignments).enumerate() {
            let workload_pods = self.pods_of(workload);
            let workload_pods: Vec<_> =
                workload_pods.filter(|(_, it)| it.is_of(workload, &assignment.name)).collect();
            let Some((layout, topology_assignment)) =
                layout.and_then(|it| Some((it, it.topology_assignments.get(index)?.as_ref()?)))
            else {
                // An empty pod set on a topology flavor gets its places with the next slice.
                let is_free = !assignment.flavors.values().any(|flavor| store.has_topology(flavor));
                let due = workload_pods.iter().filter(|(_, workload_pod)| is_free && is_due(workload_pod));
                actions.extend(due.map(|(key, _)| ((*key).clone(), (GateAction::Ungate, Map::new()))));
                continue;
            };
            let pod_set = &layout.pod_sets[index];
            let is_healthy = |host: &SmolStr| {
                health_of(store, scheduler, host, pod_set, topology_assignment) == Health::Healthy
            };
            let rank = |workload_pod: &WorkloadPod| rank(workload_pod, workload, pod_set, layout);
            for (key, domain_selector) in free_domains(topology_assignment, &workload_pods, rank, is_healthy)
            {
                actions.insert(key.clone(), (GateAction::Ungate, domain_selector));
            }
            let (own, keeps_its_host) =
                (topology_assignment.hosts().collect::<BTreeSet<_>>(), self.keeps_its_host(store, workload));
            // A host that was replaced may have recovered, but its room is no longer theirs.
            let is_given_up =
                |host| !own.is_empty() && (!own.contains(host) || (keeps_its_host && failed.contains(host)));
            for (key, workload_pod) in workload_pods {
                if workload_pod.gate.is_none()
                    && workload_pod.room.is_none()
                    && !workload_pod.deleting
                    && workload_pod.host().is_some_and(is_given_up)
                {
                    actions.insert(key.clone(), (GateAction::Fail, Map::new()));
                }
            }
        }
        actions
    }

    pub(crate) fn plan(&self, target: &Target, now: Timestamp) -> Option<Write> {
        let workload_pod = self.workload_pods.get(&target.key)?;
        let write = |action| Write::new(Lane::Decide, target.clone(), action);
        match workload_pod.action {
            GateAction::None => None,
            GateAction::Ungate => {
                let selector: BTreeMap<_, _> =
                    workload_pod.selector.iter().chain(&workload_pod.domain_selector).collect();
                let gate = format!("/spec/schedulingGates/{}", workload_pod.gate?);
                Some(write(Action::AssignDomain(vec![add("/spec/nodeSelector", selector), remove(&gate)])))
            }
            GateAction::Fail => {
                let message = format!("Its assigned node {} has failed", workload_pod.host()?);
                let condition = json!({
                    "type": "TerminatedByKueue", "status": "True", "reason": "UnschedulableOnAssignedNode",
                    "message": message, "lastTransitionTime": Time::truncated(now),
                });
                let status = json!({"phase": "Failed", "conditions": [condition]});
                let write = write(Action::ApplyPart { manager: FIELD_MANAGER, status });
                Some(write.with(target, Event::normal("PodTerminatedByKueue", message)))
            }
        }
    }
}

fn is_due(workload_pod: &WorkloadPod) -> bool {
    workload_pod.gate.is_some() && !workload_pod.held && !workload_pod.deleting
}

/// Returns the pod's place among those of its pod set, if its labels tell.
fn rank(
    workload_pod: &WorkloadPod,
    workload: &WorkloadEntry,
    pod_set: &PodSet,
    layout: &Layout,
) -> Option<i64> {
    let request = workload.shapes.iter().find(|shape| shape.name == pod_set.name)?.topology.as_ref()?;
    let mut rank = workload_pod.number(request.pod_index_label.as_ref()?)? - i64::from(workload_pod.offset);
    if let Some(label) = &request.sub_group_index_label {
        let size = pod_set.count.checked_div(request.sub_group_count?)?;
        rank = rank.checked_add(workload_pod.number(label)? * i64::from(size))?;
    }
    // The leader has the first number. Of two single pods, that is the first.
    let mates =
        layout.pod_sets.iter().filter(|other| pod_set.group.is_some() && other.group == pod_set.group);
    let leader = mates.min_by_key(|mate| mate.count).filter(|leader| leader.name != pod_set.name);
    rank.checked_sub(leader.map_or(0, |leader| leader.count.into()))
}

/// Returns the domains that gated pods may have now. Each goes to that of its rank while there is room, and the others
/// take what is left. No domain gets more pods than it was given.
fn free_domains<'a>(
    topology_assignment: &TopologyAssignment,
    workload_pods: &[(&'a Key, &WorkloadPod)],
    rank: impl Fn(&WorkloadPod) -> Option<i64>,
    is_healthy: impl Fn(&SmolStr) -> bool,
) -> Vec<(&'a Key, Map<SmolStr>)> {
    if !workload_pods.iter().any(|(_, workload_pod)| is_due(workload_pod)) {
        return Vec::new();
    }
    let TopologyAssignment { levels, domains, .. } = topology_assignment;
    let places: BTreeMap<&[SmolStr], usize> =
        domains.iter().map(|(values, _)| values.as_slice()).zip(0..).collect();
    let mut free: Vec<i64> = domains.iter().map(|(_, count)| i64::from(*count.max(&0))).collect();
    let sum = |total: &mut i64, count: &i64| {
        *total += count;
        Some(*total)
    };
    let ends: Vec<_> = free.iter().scan(0, sum).collect();
    let (mut assigned, mut unranked) = (Vec::new(), Vec::new());
    for (key, workload_pod) in workload_pods {
        if let Some(&domain) = workload_pod.domain(levels).and_then(|values| places.get(values.as_slice())) {
            free[domain] -= 1;
            assigned.extend(is_due(workload_pod).then_some((*key, domain)));
        }
    }
    // The API server lets a selector gain keys, but not change them.
    let suits = |workload_pod: &WorkloadPod, domain: usize| {
        levels
            .iter()
            .zip(&domains[domain].0)
            .all(|(level, value)| workload_pod.selector.get(level).is_none_or(|own| own == value))
    };
    for (key, workload_pod) in workload_pods
        .iter()
        .filter(|(_, workload_pod)| is_due(workload_pod) && workload_pod.assigned_selector().is_none())
    {
        let own =
            rank(workload_pod).filter(|rank| *rank >= 0).map(|rank| ends.partition_point(|end| *end <= rank));
        match own
            .filter(|&domain| free.get(domain).is_some_and(|left| *left > 0) && suits(workload_pod, domain))
        {
            Some(domain) => {
                free[domain] -= 1;
                assigned.push((*key, domain));
            }
            None => unranked.push((*key, *workload_pod)),
        }
    }
    let hosts: Vec<_> = topology_assignment.hosts().collect();
    let is_open = |domain: &usize| hosts.get(*domain).is_none_or(|host| is_healthy(host));
    let mut open: BTreeSet<_> = (0..free.len()).filter(|domain| free[*domain] > 0).filter(is_open).collect();
    for (key, workload_pod) in unranked {
        let Some(&domain) = open.iter().find(|&&domain| suits(workload_pod, domain)) else { continue };
        free[domain] -= 1;
        if free[domain] == 0 {
            open.remove(&domain);
        }
        assigned.push((key, domain));
    }
    let selector = |domain: usize| levels.iter().cloned().zip(domains[domain].0.iter().cloned()).collect();
    assigned
        .into_iter()
        .filter(|(_, domain)| is_open(domain))
        .map(|(key, domain)| (key, selector(domain)))
        .collect()
}
