//! Whether a queue can take Workloads, and which admission checks it puts on them.

use std::collections::BTreeSet;

use berth_api::gates::{Gate, Gates};
use berth_api::keys::{MULTIKUEUE_CONTROLLER, PROVISIONING_CONTROLLER};
use berth_api::resource::Key;
use berth_api::v1beta2::{
    Admission, AdmissionCheck, AdmissionCheckStrategyRule, ClusterQueue, LocalQueue, ResourceGroup,
    StopPolicy,
};
use berth_api::{GROUP, Kind, KueueVersion, Map, SmolStr};

use super::Store;
use super::sources::NodeSync;
use crate::base::conditions::{ACTIVE, Conditions};

#[derive(Clone, Debug)]
pub(crate) struct QueueEntry {
    pub(crate) object: ClusterQueue,
    /// Says why its spec could not be read.
    pub(crate) fault: Option<SmolStr>,
    pub(crate) inactive: Option<Inactive>,
}

/// The reason and message of `Active=False`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Inactive {
    pub(crate) reason: &'static str,
    pub(crate) message: String,
}

/// A Workload's way to quota.
#[derive(Clone, Copy)]
pub(crate) struct Route<'a> {
    pub(crate) local: Option<&'a LocalQueue>,
    pub(crate) cluster_name: &'a str,
    pub(crate) cluster: Option<&'a QueueEntry>,
}

impl Route<'_> {
    pub(crate) fn is_stopped_locally(self) -> bool {
        self.local.is_some_and(|it| it.spec.stop_policy != StopPolicy::None)
    }
}

pub(crate) fn flavor_names(groups: &[ResourceGroup]) -> impl Iterator<Item = &SmolStr> {
    groups.iter().flat_map(|group| &group.flavors).map(|flavor| &flavor.name)
}

/// Returns the one of `configs` that the check names. The error says what is wrong with its `parameters`.
pub(crate) fn parameters_of<'a, T>(
    check: &AdmissionCheck,
    kind: Kind,
    configs: &'a Map<T>,
) -> Result<&'a T, String> {
    match &check.spec.parameters {
        None => Err(format!("spec.parameters must name a {kind}")),
        Some(it) if it.api_group != GROUP || it.kind != kind.as_str() => Err(format!(
            "spec.parameters must name a {kind} of {GROUP}, not a {} of {}",
            it.kind, it.api_group
        )),
        Some(it) => configs.get(&it.name).ok_or_else(|| format!("{kind}.{GROUP} {:?} not found", it.name)),
    }
}

impl QueueEntry {
    pub(crate) fn flavors(&self) -> impl Iterator<Item = &SmolStr> {
        flavor_names(&self.object.spec.resource_groups)
    }

    pub(crate) fn check_rules(&self) -> impl Iterator<Item = &AdmissionCheckStrategyRule> {
        self.object.spec.admission_checks_strategy.iter().flat_map(|strategy| &strategy.admission_checks)
    }

    /// Returns the checks on an assigned flavor, or before there is one, those on every flavor.
    pub(crate) fn checks_for(&self, admission: Option<&Admission>) -> BTreeSet<SmolStr> {
        let applies = |rule: &&AdmissionCheckStrategyRule| match admission {
            Some(admission) if !rule.on_flavors.is_empty() => {
                let mut assigned =
                    admission.pod_set_assignments.iter().flat_map(|pod_set| pod_set.flavors.values());
                assigned.any(|flavor| rule.on_flavors.contains(flavor))
            }
            _ => self.is_on_every_flavor(rule),
        };
        self.check_rules().filter(applies).map(|rule| rule.name.clone()).collect()
    }

    fn is_on_every_flavor(&self, rule: &AdmissionCheckStrategyRule) -> bool {
        rule.on_flavors.is_empty() || self.flavors().all(|flavor| rule.on_flavors.contains(flavor))
    }
}

impl Store {
    /// Quota is held in the ClusterQueue that granted it, wherever the LocalQueue points now.
    pub(crate) fn route<'a>(&'a self, local_queue: &Key, admission: Option<&'a Admission>) -> Route<'a> {
        let local = self.local_queues.get(local_queue);
        let name = admission
            .map(|admission| &admission.cluster_queue)
            .or(local.map(|local| &local.spec.cluster_queue));
        let cluster_name = name.map_or("", SmolStr::as_str);
        Route { local, cluster_name, cluster: self.cluster_queues.get(cluster_name) }
    }

    /// `cycle` is the cohort cycle above it, if there is one.
    pub(crate) fn inactivity(
        &self,
        queue: &QueueEntry,
        cycle: Option<&[SmolStr]>,
        gates: &Gates,
    ) -> Option<Inactive> {
        if queue.object.metadata.deletion_timestamp.is_some() {
            return Some(Inactive {
                reason: "Terminating",
                message: "Can't admit new workloads; clusterQueue is terminating".into(),
            });
        }
        let mut causes = Causes::default();
        causes.list("InvalidSpec", "has a spec that cannot be read: ", queue.fault.iter());
        if queue.object.spec.stop_policy != StopPolicy::None {
            causes.0.push(("Stopped", "is stopped".to_owned()));
        }
        let missing = queue.flavors().filter(|name| !self.flavors.contains_key(*name));
        causes.list("FlavorNotFound", "references missing ResourceFlavor(s): ", missing);
        let dispatches = self.check_causes(queue, &mut causes);
        if gates.enabled(Gate::TopologyAwareScheduling) && (!dispatches || !causes.0.is_empty()) {
            let named = queue
                .flavors()
                .filter_map(|name| Some((name, self.flavors.get(name)?.spec.topology_name.as_ref()?)));
            for (flavor, topology) in named.filter(|(_, topology)| !self.topologies.contains_key(*topology)) {
                causes.0.push((
                    "TopologyNotFound",
                    format!("there is no Topology {topology:?} for TAS flavor {flavor:?}"),
                ));
            }
        }
        let reason =
            if gates.version() >= KueueVersion::V0_20 { "CohortCycleDetected" } else { "CohortCycle" };
        causes.list(reason, "is below a cycle of Cohorts: ", cycle.into_iter().flatten());
        let messages: Vec<_> = causes.0.iter().map(|(_, message)| message.as_str()).collect();
        Some(Inactive {
            reason: causes.0.first()?.0,
            message: format!("Can't admit new workloads: {}.", messages.join(", ")),
        })
    }

    /// Returns the flavors whose nodes are provisioned, or are in another cluster.
    pub(crate) fn placed_later(&self, queue: &QueueEntry) -> Vec<SmolStr> {
        let delays = |rule: &&AdmissionCheckStrategyRule| {
            let controller = self.checks.get(&rule.name).map(|check| check.spec.controller_name.as_str());
            matches!(controller, Some(PROVISIONING_CONTROLLER | MULTIKUEUE_CONTROLLER))
        };
        let is_delayed = |flavor: &&SmolStr| {
            queue
                .check_rules()
                .filter(delays)
                .any(|it| it.on_flavors.is_empty() || it.on_flavors.contains(flavor))
        };
        queue.flavors().filter(is_delayed).cloned().collect()
    }

    /// Returns whether it has a MultiKueue check.
    fn check_causes(&self, queue: &QueueEntry, causes: &mut Causes) -> bool {
        let names = || queue.check_rules().map(|rule| &rule.name);
        let run_by = |controller: &'static str| {
            move |name: &&SmolStr| {
                self.checks.get(*name).is_some_and(|check| check.spec.controller_name == controller)
            }
        };
        let missing = names().filter(|name| !self.checks.contains_key(*name));
        causes.list("AdmissionCheckNotFound", "references missing AdmissionCheck(s): ", missing);
        let inactive = names().filter(|name| {
            self.checks.get(*name).is_some_and(|check| !check.status.conditions.holds(ACTIVE))
        });
        causes.list("AdmissionCheckInactive", "references inactive AdmissionCheck(s): ", inactive);

        let dispatchers: Vec<_> = names().filter(run_by(MULTIKUEUE_CONTROLLER)).collect();
        if dispatchers.len() > 1 {
            let lead = "Cannot use multiple MultiKueue AdmissionChecks on the same ClusterQueue, found: ";
            causes.list("MultipleMultiKueueAdmissionChecks", lead, dispatchers.iter().copied());
        }
        let partial =
            queue.check_rules().filter(|rule| !queue.is_on_every_flavor(rule)).map(|rule| &rule.name);
        let lead = "Cannot specify MultiKueue AdmissionCheck per flavor, found: ";
        causes.list(
            "MultiKueueAdmissionCheckAppliedPerFlavor",
            lead,
            partial.filter(run_by(MULTIKUEUE_CONTROLLER)),
        );
        let provisioners: Vec<_> = names().filter(run_by(PROVISIONING_CONTROLLER)).collect();
        if !dispatchers.is_empty() && !provisioners.is_empty() {
            let lead = "Cannot use both MultiKueue and ProvisioningRequest AdmissionChecks together, found: ";
            causes.list(
                "MultiKueueWithProvisioningRequest",
                lead,
                dispatchers.iter().copied().chain(provisioners),
            );
        }
        !dispatchers.is_empty()
    }

    pub(crate) fn pending_in(&self, local_queue: &Key) -> i32 {
        let open = self
            .local_queues
            .get(local_queue)
            .is_some_and(|queue| queue.spec.stop_policy == StopPolicy::None);
        if open { self.workloads.totals().local_queue(local_queue).pending } else { 0 }
    }

    pub(crate) fn has_topology(&self, flavor: &str) -> bool {
        self.flavors.get(flavor).is_some_and(|flavor| flavor.spec.topology_name.is_some())
    }

    /// Returns whether the queue's Workloads must wait until the nodes and their pods are known.
    pub(crate) fn awaits_node_sync(&self, queue: &QueueEntry) -> bool {
        !matches!(self.node_sync, NodeSync::Unneeded | NodeSync::Complete)
            && queue.flavors().any(|flavor| self.has_topology(flavor))
    }
}

#[derive(Default)]
struct Causes(Vec<(&'static str, String)>);

impl Causes {
    /// Adds a cause if there are any `names`.
    fn list<'a>(&mut self, reason: &'static str, lead: &str, names: impl Iterator<Item = &'a SmolStr>) {
        let names: Vec<_> = names.map(SmolStr::as_str).collect();
        if !names.is_empty() {
            self.0.push((reason, format!("{lead}{}", names.join(","))));
        }
    }
}
