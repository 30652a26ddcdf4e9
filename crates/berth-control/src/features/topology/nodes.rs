//! Takes in Nodes, and what pods mean to them.

use berth_api::annotations::{self, Maintenance};
use berth_api::field::{FieldError, summarize};
use berth_api::gates::Gate;
use berth_api::meta::Taint;
use berth_api::resource::Key;
use berth_api::{Map, ResourceList, SmolStr, Time};
use berth_engine::Seconds;
use serde::Deserialize;

use super::TopologyState;
use super::coverage::set_foreign_pod;
use super::pod::{Pod, WorkloadPod};
use crate::base::{Effects, RawObject, Source, Target, decoded, put};
use crate::scheduler::Scheduler;
use crate::store::{GateRemoval, NodeSync, Store, engine_taint, requests_of_pod, to_amounts};

const CORDONED: &str = "node.kubernetes.io/unschedulable";

#[derive(Deserialize)]
pub(crate) struct Node {
    metadata: Metadata,
    spec: Option<Spec>,
    status: Option<Status>,
}

#[derive(Deserialize)]
struct Metadata {
    labels: Option<Map<SmolStr>>,
    annotations: Option<Map<SmolStr>>,
}

#[derive(Default, Deserialize)]
struct Spec {
    unschedulable: Option<bool>,
    taints: Option<Vec<Taint>>,
}

#[derive(Default, Deserialize)]
struct Status {
    allocatable: Option<ResourceList>,
    conditions: Option<Vec<Condition>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: SmolStr,
    status: SmolStr,
    last_transition_time: Option<Time>,
}

impl Node {
    /// A heartbeat changes nothing of this.
    fn reduced(self, name: &str, only_taints_apply: bool, window: Option<Maintenance>) -> berth_engine::Node {
        let (spec, status) = (self.spec.unwrap_or_default(), self.status.unwrap_or_default());
        let ready = status.conditions.iter().flatten().find(|condition| condition.r#type == "Ready");
        let unready = ready.filter(|condition| condition.status != "True");
        let unschedulable = spec.unschedulable.unwrap_or(false);
        let mut taints: Vec<_> = spec.taints.iter().flatten().map(engine_taint).collect();
        // A cordon counts at once, though its taint follows a moment later.
        if only_taints_apply && unschedulable && taints.iter().all(|taint| taint.key != CORDONED) {
            taints.push(berth_engine::Taint {
                key: CORDONED.into(),
                value: "".into(),
                effect: "NoSchedule".into(),
            });
        }
        berth_engine::Node {
            name: name.into(),
            labels: self.metadata.labels.unwrap_or_default().into_iter().collect(),
            taints,
            allocatable: to_amounts(&status.allocatable.unwrap_or_default()),
            ready: ready.map(|condition| condition.status == "True"),
            unready_since: Seconds(
                unready.and_then(|it| it.last_transition_time).map_or(0, |it| it.0.as_second()),
            ),
            unschedulable,
            only_taints_apply,
            maintenance: window.map(|Maintenance { from, until }| berth_engine::Maintenance {
                from: Seconds(from.0.as_second()),
                until: until.map_or(Seconds::NEVER, |it| Seconds(it.0.as_second())),
            }),
        }
    }
}

impl TopologyState {
    /// A node, a pod or a disruption budget has been stored, or has gone. The result tells if a pod has lost its topology gate.
    pub(crate) fn on_change(
        &mut self,
        store: &Store,
        scheduler: &mut Scheduler,
        Target { source, key }: &Target,
        raw: Option<&RawObject>,
        effects: &mut Effects,
    ) -> Result<Option<GateRemoval>, FieldError> {
        match (source, raw) {
            (Source::Pod, Some(raw)) => return self.set_pod_on_node(store, scheduler, raw, effects),
            (Source::Pod, None) => self.remove_pod_from_node(store, scheduler, key, effects),
            (Source::Node, _) if raw.is_none() || store.needs_whole_nodes() => {
                self.set_node(store, scheduler, key, decoded(raw)?, effects)
            }
            (Source::DisruptionBudget, _) => self.set_disruption_budget(store, key, raw, effects)?,
            _ => {}
        }
        Ok(None)
    }

    pub(crate) fn set_node(
        &mut self,
        store: &Store,
        scheduler: &mut Scheduler,
        key: &Key,
        node: Option<Node>,
        effects: &mut Effects,
    ) {
        let name = key.name();
        let only_taints_apply = store.settings().gates.enabled(Gate::SchedulerLibraryIntegration);
        let stated = node.as_ref().and_then(|node| node.metadata.annotations.as_ref());
        let (policy, faults) = stated.map(|it| annotations::read("Node", it)).unwrap_or_default();
        put(&mut self.faulty_nodes, key.clone(), (!faults.is_empty()).then(|| summarize(&faults)));
        let node = node.map(|node| node.reduced(name, only_taints_apply, policy.maintenance));
        let node = self.devices.add_to(store, name, node);
        self.give_to_engine(store, scheduler, name, node, effects);
    }

    pub(super) fn give_to_engine(
        &self,
        store: &Store,
        scheduler: &mut Scheduler,
        name: &str,
        node: Option<berth_engine::Node>,
        effects: &mut Effects,
    ) {
        let before = scheduler.engine().hostname(name).cloned();
        if scheduler.set_node(name, node) {
            let hosts = before.iter().chain(scheduler.engine().hostname(name));
            let concerned: Vec<_> = hosts.flat_map(|host| self.by_host.get(host)).copied().collect();
            store.enqueue_workloads(concerned, effects);
            before.iter().for_each(|host| {
                store.enqueue_reconsidered(scheduler.withdraw_on_host(host, store), effects)
            });
        }
    }

    /// The result tells if this version has lost its topology gate.
    pub(crate) fn set_pod_on_node(
        &mut self,
        store: &Store,
        scheduler: &mut Scheduler,
        raw: &RawObject,
        effects: &mut Effects,
    ) -> Result<Option<GateRemoval>, FieldError> {
        if store.node_sync() == NodeSync::Unneeded {
            return Ok(None);
        }
        let (key, pod) = (&raw.target.key, Pod::read(raw)?);
        let room = match pod.as_ref().and_then(Pod::node) {
            Some(node) => Some((node.clone(), requests_of_pod(&raw.value()?)?.into())),
            None => None,
        };
        let mut workload_pod = pod.and_then(|pod| {
            pod.into_workload_pod(key, store.follows(Source::DisruptionBudget), room.clone())
        });
        if let Some(workload_pod) = &mut workload_pod {
            workload_pod.covered = self.seems_covered(store, key, workload_pod);
        }
        set_foreign_pod(
            store,
            scheduler,
            key,
            room.filter(|_| !workload_pod.as_ref().is_some_and(|it| it.covered)),
            effects,
        );
        let versions = self.workload_pods.get(key).zip(workload_pod.as_ref());
        let ungated =
            versions.filter(|(before, after)| before.gate.is_some() && !before.held && after.gate.is_none());
        let removal = ungated.and_then(|(_, pod)| {
            Some(GateRemoval {
                workload: store.workloads().holder_known_as(&pod.workload)?,
                gate: berth_api::keys::TOPOLOGY_GATE,
                in_group: pod.in_group,
            })
        });
        self.replace_pod(store, key, workload_pod, effects);
        Ok(removal)
    }

    pub(crate) fn remove_pod_from_node(
        &mut self,
        store: &Store,
        scheduler: &mut Scheduler,
        key: &Key,
        effects: &mut Effects,
    ) {
        scheduler.set_foreign_pod(key.text(), None);
        self.replace_pod(store, key, None, effects);
    }

    fn replace_pod(
        &mut self,
        store: &Store,
        key: &Key,
        workload_pod: Option<WorkloadPod>,
        effects: &mut Effects,
    ) {
        self.enqueue_workload_of(store, key, effects);

        if let Some(before) = self.workload_pods.remove(key) {
            self.by_workload.set(&before.workload, key.clone(), false);
        }
        if let Some(workload_pod) = workload_pod {
            self.by_workload.set(&workload_pod.workload, key.clone(), true);
            self.workload_pods.insert(key.clone(), workload_pod);
            self.enqueue_workload_of(store, key, effects);
        }
    }

    /// Enqueues the Workload that the pod runs for.
    pub(crate) fn enqueue_workload_of(&self, store: &Store, pod: &Key, effects: &mut Effects) {
        if let Some(WorkloadPod { workload, .. }) = self.workload_pods.get(pod) {
            effects.enqueue(store.workloads().target_for_pods(workload));
        }
    }
}
