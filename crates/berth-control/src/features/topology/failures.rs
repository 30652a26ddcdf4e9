//! When a host of an assignment has failed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use berth_api::SmolStr;
use berth_api::gates::{Gate, Gates};
use berth_engine::{Health, PodSet, Seconds, TopologyAssignment};
use jiff::Timestamp;

use super::TopologyState;
use super::assignments::Layout;
use crate::base::later;
use crate::scheduler::Scheduler;
use crate::store::{Store, WorkloadEntry};

/// Some gates give up on a host that is not ready for this long, whatever its pods do.
const PATIENCE: Duration = Duration::from_secs(30);
const AT_ONCE: Timestamp = Timestamp::MIN;

fn fails_at(health: Health, is_in_use: bool, gates: &Gates) -> Option<Timestamp> {
    let waits_for_pods = gates.enabled(Gate::TASReplaceNodeOnPodTermination);
    let overdue = |Seconds(since)| Timestamp::from_second(since).ok().map(|since| later(since, PATIENCE));
    match health {
        Health::Healthy => None,
        Health::Gone => Some(AT_ONCE),
        Health::Tainted if !waits_for_pods => Some(AT_ONCE),
        Health::NotReady(since) if !waits_for_pods => overdue(since),
        _ if !is_in_use => Some(AT_ONCE),
        Health::NotReady(since) if gates.enabled(Gate::TASReplaceNodeDueToNotReadyOverFixedTime) => {
            overdue(since)
        }
        Health::NotReady(_) | Health::Tainted | Health::Expiring => None,
    }
}

impl TopologyState {
    /// Returns the hosts that have failed or will unless something changes, each with the time.
    fn failure_times(
        &self,
        store: &Store,
        scheduler: &Scheduler,
        workload: &WorkloadEntry,
        layout: &Layout,
    ) -> BTreeMap<SmolStr, Timestamp> {
        let workload_pods = self.pods_of(workload).map(|(_, workload_pod)| workload_pod);
        let in_use: BTreeSet<_> =
            workload_pods.filter(|it| !it.deleting).filter_map(|it| it.bound_host(scheduler)).collect();
        let mut failures = BTreeMap::new();
        for (pod_set, topology_assignment) in layout.pod_sets.iter().zip(&layout.topology_assignments) {
            for (topology_assignment, host) in
                topology_assignment.iter().flat_map(|it| it.hosts().map(move |host| (it, host)))
            {
                let health = health_of(store, scheduler, host, pod_set, topology_assignment);
                if let Some(time) = fails_at(
                    health,
                    health != Health::Healthy && in_use.contains(host),
                    &store.settings().gates,
                ) {
                    failures.entry(host.clone()).and_modify(|it| *it = time.min(*it)).or_insert(time);
                }
            }
        }
        failures
    }

    /// Returns those that have failed, and when the next one will have.
    pub(super) fn failed_hosts(
        &self,
        store: &Store,
        scheduler: &Scheduler,
        workload: &WorkloadEntry,
        layout: &Layout,
        now: Timestamp,
    ) -> (BTreeSet<SmolStr>, Option<Timestamp>) {
        let (failed, failing): (Vec<_>, _) = self
            .failure_times(store, scheduler, workload, layout)
            .into_iter()
            .partition(|(_, time)| *time <= now);
        (failed.into_iter().map(|(host, _)| host).collect(), failing.into_iter().map(|(_, time)| time).min())
    }

    /// A single pod that has its host will have no successor to move.
    pub(super) fn keeps_its_host(&self, store: &Store, workload: &WorkloadEntry) -> bool {
        let details = workload.details();
        details.pod_owner.as_ref().filter(|_| !details.is_group).is_some_and(|pod| {
            store.settings().gates.enabled(Gate::SkipReassignmentForPodOwnedWorkloads)
                && self
                    .workload_pods
                    .get(pod)
                    .is_some_and(|workload_pod| workload_pod.assigned_selector().is_some())
        })
    }
}

pub(super) fn health_of(
    store: &Store,
    scheduler: &Scheduler,
    host: &str,
    pod_set: &PodSet,
    topology_assignment: &TopologyAssignment,
) -> Health {
    let gates = store.settings().gates;
    match scheduler.engine().health(host, &topology_assignment.flavor, &pod_set.placement) {
        _ if !gates.enabled(Gate::TASFailedNodeReplacement) => Health::Healthy,
        Health::Tainted | Health::Expiring if !gates.enabled(Gate::TASReplaceNodeOnNodeTaints) => {
            Health::Healthy
        }
        health => health,
    }
}

#[cfg(test)]
mod tests {
    use berth_api::KueueVersion;
    use berth_api::config::Settings;

    use super::*;

    /// The host is tainted, tolerated for a while, and not ready since second 100.
    fn seconds(gates: &str, is_in_use: bool) -> [Option<i64>; 3] {
        let gates = Settings::load(KueueVersion::V0_19, None, Some(gates), None).unwrap().gates;
        [Health::Tainted, Health::Expiring, Health::NotReady(Seconds(100))]
            .map(|health| fails_at(health, is_in_use, &gates).map(|time| time.as_second().max(0)))
    }

    #[test]
    fn the_gates_say_whether_a_host_waits_for_its_pods_or_for_the_clock() {
        let default = "TASReplaceNodeOnPodTermination=true";
        assert_eq!([seconds(default, true), seconds(default, false)], [[None; 3], [Some(0); 3]]);
        let fixed = "TASReplaceNodeDueToNotReadyOverFixedTime=true";
        assert_eq!([seconds(fixed, true), seconds(fixed, false)], [[None, None, Some(130)], [Some(0); 3]]);
        let regardless = "TASReplaceNodeOnPodTermination=false";
        assert_eq!(seconds(regardless, true), [Some(0), None, Some(130)]);
        assert_eq!(seconds(regardless, false), [Some(0), Some(0), Some(130)]);
    }
}
