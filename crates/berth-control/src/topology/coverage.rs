//! A bound pod takes room on its node, unless an assignment that holds quota has a place for it there.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::SmolStr;
use berth_api::resource::Key;
use berth_engine::{PodRequests, TopologyAssignment};
use jiff::Timestamp;

use super::Amendment;
use super::tenant::Tenant;
use crate::control::Control;
use crate::reconcile::Cluster;

impl Control {
    /// Tells the engine which pods of the Workload take room of their own. The Workload need not exist.
    pub(crate) fn review_coverage(&mut self, key: &Key, now: Timestamp) {
        let (workloads, sites) = (&self.index.workloads, &self.index.sites);
        if sites.tenants.is_empty() {
            return;
        }
        let name = workloads.find(key).map_or_else(|| key.clone(), |(_, workload)| workload.known_as());
        let pods = sites.by_workload.get(&name).filter_map(|pod| sites.tenants.get_key_value(pod));
        let mut bound: Vec<_> = pods.filter(|(_, tenant)| tenant.room.is_some()).collect();
        // A pod that shuts down leaves its place to the one that follows it.
        bound.sort_by_key(|(_, tenant)| tenant.deleting);
        let covered = self.cluster(now).covered(&name, &bound);
        let changed = bound.iter().filter(|(pod, tenant)| tenant.covered != covered.contains(pod));
        for pod in changed.map(|(pod, _)| (*pod).clone()).collect::<Vec<_>>() {
            let Some(tenant) = self.index.sites.tenants.get_mut(&pod) else { continue };
            tenant.covered = !tenant.covered;
            let room = tenant.room.clone().filter(|_| !tenant.covered);
            self.set_foreign_pod(&pod, room);
        }
    }

    /// A guess that stands until its Workload is looked at. It spares the engine a change that is undone at once.
    pub(super) fn seems_covered(&self, pod: &Key, tenant: &Tenant) -> bool {
        let workloads = &self.index.workloads;
        match self
            .index
            .sites
            .tenants
            .get(pod)
            .filter(|it| it.room.is_some() && it.workload == tenant.workload)
        {
            Some(before) => before.covered,
            None => {
                let holder =
                    workloads.holder_known_as(&tenant.workload).and_then(|id| workloads.get(id)?.held());
                holder
                    .iter()
                    .flat_map(|it| &it.pod_set_assignments)
                    .any(|it| it.topology_assignment.is_some())
            }
        }
    }

    pub(super) fn set_foreign_pod(&mut self, pod: &Key, room: Option<(SmolStr, PodRequests)>) {
        let engine = &mut self.scheduler.engine;
        engine.set_foreign_pod(pod.text(), room.clone());
        let crowded = room.filter(|(node, _)| engine.is_oversold(node));
        if let Some(host) = crowded.and_then(|(node, _)| engine.hostname(&node).cloned()) {
            self.reconsider_host(&host);
        }
    }
}

impl Cluster<'_> {
    /// Those of the pods that have a place in the assignment of the Workload that they know by `name`.
    fn covered<'p>(&self, name: &Key, pods: &[(&'p Key, &Tenant)]) -> BTreeSet<&'p Key> {
        let (workloads, mut covered) = (&self.index.workloads, BTreeSet::new());
        let holder = workloads.holder_known_as(name).filter(|_| !pods.is_empty());
        let Some((id, workload)) = holder.and_then(|id| Some((id, workloads.get(id)?))) else {
            return covered;
        };
        let admission = match self.index.sites.amendments.get(&id) {
            Some(Amendment::Placed(amended)) => Some(amended),
            _ => workload.held(),
        };
        let Some(admission) = admission else { return covered };
        for (assignment, spread) in
            admission.pod_set_assignments.iter().zip(self.spreads_by_pod_set(workload, admission))
        {
            let Some(spread) = spread else { continue };
            let (by_host, mut free) = (spread.hosts().next().is_some(), BTreeMap::<Vec<SmolStr>, i32>::new());
            for (values, count) in &spread.domains {
                let wider = if by_host { values.len().saturating_sub(1) } else { 0 };
                *free.entry(values[wider..].to_vec()).or_default() += count;
            }
            for (pod, tenant) in pods.iter().filter(|(_, tenant)| tenant.pod_set == assignment.name) {
                let place = self.place_of(tenant, &spread, by_host).unwrap_or_default();
                if let Some(left) = free.get_mut(&place).filter(|left| **left > 0) {
                    *left -= 1;
                    covered.insert(*pod);
                }
            }
        }
        covered
    }

    fn place_of(&self, tenant: &Tenant, spread: &TopologyAssignment, by_host: bool) -> Option<Vec<SmolStr>> {
        if !by_host {
            return tenant.domain(&spread.levels);
        }
        let (node, _) = tenant.room.as_ref()?;
        Some(vec![self.scheduler.engine.hostname(node).or(tenant.host())?.clone()])
    }
}
