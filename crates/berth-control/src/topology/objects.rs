//! Takes in Nodes, and what pods mean to them.

use berth_api::field::FieldError;
use berth_api::gates::Gate;
use berth_api::meta::Taint;
use berth_api::resource::Key;
use berth_api::{Map, ResourceList, SmolStr, Time};
use berth_engine::Seconds;
use serde::Deserialize;

use super::Survey;
use super::tenant::{Pod, Tenant};
use crate::control::{Control, Mode};
use crate::demand::{engine_taint, requests_of_pod, to_amounts};
use crate::ingest::Arrival;
use crate::source::{Change, Source};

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
    fn reduced(self, name: &str, only_taints_apply: bool) -> berth_engine::Node {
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
        }
    }
}

impl Control {
    /// Follows Nodes and all pods from now on.
    pub(crate) fn begin_survey(&mut self) {
        if self.index.sites.survey != Survey::Unneeded
            || !self.settings.gates.enabled(Gate::TopologyAwareScheduling)
        {
            return;
        }
        // Only their names may have been read so far.
        if !self.needs_whole_nodes() {
            self.versions.remove(&Source::Node);
        }
        self.index.sites.survey = if self.mode == Mode::Offline { Survey::Complete } else { Survey::Needed };
        self.sources = Self::wanted_sources(&self.kinds, true);
        self.sources_edition += 1;
        for source in [Source::Node, Source::Pod] {
            self.versions.entry(source).or_default().edition = self.sources_edition;
        }
    }

    /// Returns whether this change completes the survey.
    pub(crate) fn follow_survey(&mut self, source: Source, change: &Change<impl Sized>) -> bool {
        let has_nodes = || self.versions.get(&Source::Node).is_some_and(|versions| versions.loaded);
        self.index.sites.survey = match (self.index.sites.survey, source, change) {
            (Survey::Needed, Source::Pod, Change::ListBegan) => Survey::ListingPods,
            (Survey::ListingPods, Source::Pod, Change::ListEnded { .. }) if has_nodes() => Survey::Complete,
            (Survey::ListingPods, Source::Pod, Change::ListEnded { .. }) => Survey::AwaitingNodes,
            (Survey::AwaitingNodes, Source::Node, Change::ListEnded { .. }) => Survey::Complete,
            _ => return false,
        };
        self.index.sites.survey == Survey::Complete
    }

    pub(crate) fn set_node(&mut self, key: &Key, node: Option<Node>) {
        let (engine, name) = (&mut self.scheduler.engine, key.name());
        let before = engine.hostname(name).cloned();
        let only_taints_apply = self.settings.gates.enabled(Gate::SchedulerLibraryIntegration);
        if engine.set_node(name, node.map(|node| node.reduced(name, only_taints_apply))) {
            let hosts = before.iter().chain(engine.hostname(name));
            let concerned: Vec<_> =
                hosts.flat_map(|host| self.index.sites.by_host.get(host)).copied().collect();
            self.touch_workloads(concerned);
            before.iter().for_each(|host| self.reconsider_host(host));
        }
    }

    /// Reservations that are not stored yet chose the host as it no longer is.
    pub(super) fn reconsider_host(&mut self, host: &str) {
        let (index, scheduler) = (&self.index, &mut self.scheduler);
        let unstored = index.cluster_queues.keys().flat_map(|queue| scheduler.intents.reservations_in(queue));
        let mut affected: Vec<_> = unstored.filter(|id| scheduler.engine.has_pods_on(*id, host)).collect();
        for id in affected.clone() {
            affected.extend(scheduler.withdraw(id, index));
        }
        self.touch_reconsidered(affected);
    }

    pub(crate) fn survey_pod(&mut self, arrival: &Arrival) -> Result<(), FieldError> {
        if self.index.sites.survey == Survey::Unneeded {
            return Ok(());
        }
        let (key, pod) = (&arrival.target.key, Pod::read(arrival)?);
        let room = match pod.as_ref().and_then(Pod::node) {
            Some(node) => Some((node.clone(), requests_of_pod(&arrival.value()?)?.into())),
            None => None,
        };
        let mut tenant = pod.and_then(|pod| pod.into_tenant(key, room.clone()));
        if let Some(tenant) = &mut tenant {
            tenant.covered = self.seems_covered(key, tenant);
        }
        self.set_foreign_pod(key, room.filter(|_| !tenant.as_ref().is_some_and(|it| it.covered)));
        if let Some((before, after)) = self.index.sites.tenants.get(key).zip(tenant.as_ref())
            && before.gate.is_some()
            && !before.held
            && after.gate.is_none()
            && let Some(id) = self.index.workloads.holder_known_as(&after.workload)
        {
            self.count_gate_removal(id, berth_api::keys::TOPOLOGY_GATE, after.in_group, arrival.now);
        }
        self.replace_tenant(key, tenant);
        Ok(())
    }

    pub(crate) fn unsurvey_pod(&mut self, key: &Key) {
        self.scheduler.engine.set_foreign_pod(key.text(), None);
        self.replace_tenant(key, None);
    }

    fn replace_tenant(&mut self, key: &Key, tenant: Option<Tenant>) {
        self.touch_landlord(key);
        let sites = &mut self.index.sites;
        if let Some(before) = sites.tenants.remove(key) {
            sites.by_workload.set(&before.workload, key.clone(), false);
        }
        if let Some(tenant) = tenant {
            sites.by_workload.set(&tenant.workload, key.clone(), true);
            sites.tenants.insert(key.clone(), tenant);
            self.touch_landlord(key);
        }
    }

    /// Marks the Workload that the pod runs for.
    pub(crate) fn touch_landlord(&mut self, pod: &Key) {
        if let Some(Tenant { workload, .. }) = self.index.sites.tenants.get(pod).filter(|_| self.is_current())
        {
            let holder =
                self.index.workloads.holder_known_as(workload).and_then(|id| self.index.workloads.get(id));
            self.agenda.touch(Source::Workload.at(holder.map_or(workload, |holder| &holder.key)));
        }
    }
}
