//! What is stored in the cluster, in the form that decisions need.

mod after;
mod annotations;
mod demand;
mod dependents;
mod details;
mod devices;
mod dispatch;
#[cfg(test)]
pub(crate) mod fixtures;
mod group_status;
mod holds;
mod in_flight;
mod ingest;
mod job_state;
mod jobs;
mod limits;
mod live_pods;
mod moving;
mod phase;
mod pod_groups;
mod preemption_configs;
mod queues;
mod requests;
mod runs;
mod sources;
mod spreading;
mod supposed;
mod totals;
mod variants;
mod workload;
mod workloads;

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_api::config::Settings;
use berth_api::gates::Gate;
use berth_api::resource::Key;
use berth_api::v1beta2::{
    AdmissionCheck, Cohort, LocalQueue, PriorityClassRef, ResourceFlavor, Topology, WorkloadPriorityClass,
};
use berth_api::{Map, SmolStr};
use berth_jobs::Kinds;

use self::after::After;
pub use self::after::CANNOT_START;
pub(crate) use self::after::{Progress, name_of};
use self::annotations::Annotations;
pub(crate) use self::annotations::{Annotated, LimitTree};
use self::demand::LimitRange;
pub(crate) use self::demand::{
    Charge, Fault, PodSetShape, PodShape, RuntimeClass, charge, engine_taint, engine_toleration,
    requests_of_pod, sum_by_resource, to_amount, to_amounts, to_quantity,
};
pub use self::demand::{as_reported, pod_requests};
use self::devices::Devices;
pub(crate) use self::group_status::{Fit, GroupStatus, PodAction};
pub(crate) use self::holds::{
    Hold, has_several_holds, hold, is_on_hold, is_pending, keeps_quota, may_start, workload_hold,
};
pub use self::job_state::{JobState, JobStatus};
pub(crate) use self::jobs::JobEntry;
use self::jobs::Jobs;
pub(crate) use self::limits::record_default_limit;
use self::live_pods::LivePods;
pub(crate) use self::live_pods::workload_annotated;
pub use self::live_pods::workload_named;
pub(crate) use self::live_pods::{PodSetTerms, Stage, Terms};
pub(crate) use self::moving::moving_message;
pub(crate) use self::phase::Phase;
pub(crate) use self::pod_groups::{
    GateRemoval, PodEntry, PodGroup, PodGroupId, Pods, RunningPod, ServingEntry,
};
use self::preemption_configs::PreemptionConfigs;
pub(crate) use self::queues::{QueueEntry, Route, parameters_of};
pub use self::runs::last_run_seconds;
pub(crate) use self::runs::{RunEnd, ShownRun, hours, running_since};
use self::sources::wanted_sources;
pub(crate) use self::sources::{Mode, NodeSync};
pub(crate) use self::totals::Totals;
pub(crate) use self::variants::{ADMITTED_AS, VariantLink};
pub(crate) use self::workload::{MARKER, WorkloadEntry, is_marker, job_of, job_or_group_of};
use self::workloads::Workloads;
use crate::base::{Event, Multimap, Priority, Source, Target, Versions};

/// Only `control` and `offline` hold it mutably, so the rest of the crate can only read it.
pub(crate) struct Store {
    settings: Arc<Settings>,
    kinds: Arc<Kinds>,
    mode: Mode,
    is_replay: bool,
    sources: Vec<Source>,
    /// It grows whenever a source is added, dropped, or to be listed anew.
    sources_generation: u64,
    versions: BTreeMap<Source, Versions>,
    node_sync: NodeSync,
    /// Holds the labels of each namespace.
    namespaces: Map<Map<SmolStr>>,
    limit_ranges: BTreeMap<Key, LimitRange>,
    runtime_classes: Map<RuntimeClass>,
    pod_classes: Map<PodClass>,
    workload_classes: Map<WorkloadPriorityClass>,
    topologies: Map<Topology>,
    flavors: Map<ResourceFlavor>,
    checks: Map<AdmissionCheck>,
    preemption_configs: PreemptionConfigs,
    cohorts: Map<Cohort>,
    cluster_queues: Map<QueueEntry>,
    local_queues: BTreeMap<Key, LocalQueue>,
    /// Holds the keys of the LocalQueues that point at each ClusterQueue, existing or not.
    local_queues_of: Multimap<SmolStr, Key>,
    annotations: Annotations,
    workloads: Workloads,
    descriptions: berth_jobs::Catalog,
    jobs: Jobs,
    after: After,

    devices: Devices,
    pods: Pods,
    live_pods: LivePods,

    /// Says what became of the watched Configuration.
    live_settings: Option<Event>,
    serving_workloads: BTreeMap<Target, ServingEntry>,
    /// Holds only the part of each that jobs depend on.
    dependencies: BTreeMap<(berth_jobs::Dependency, Key), serde_json::Value>,
}

#[derive(Debug, Default, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PodClass {
    value: i32,
    global_default: bool,
}

impl Store {
    pub(crate) fn new(settings: Arc<Settings>, mode: Mode) -> Self {
        let kinds = Arc::new(Kinds::new(Arc::clone(&settings)));
        let sources = wanted_sources(&kinds, |_| false);
        Self {
            versions: sources.iter().map(|source| (*source, Versions::default())).collect(),
            settings,
            kinds,
            mode,
            is_replay: false,
            sources,
            sources_generation: 0,
            node_sync: NodeSync::Unneeded,
            namespaces: Map::default(),
            limit_ranges: BTreeMap::default(),
            runtime_classes: Map::default(),
            pod_classes: Map::default(),
            workload_classes: Map::default(),
            topologies: Map::default(),
            flavors: Map::default(),
            checks: Map::default(),
            preemption_configs: PreemptionConfigs::default(),
            cohorts: Map::default(),
            cluster_queues: Map::default(),
            local_queues: BTreeMap::default(),
            local_queues_of: Multimap::default(),
            annotations: Annotations::default(),
            workloads: Workloads::default(),
            descriptions: berth_jobs::Catalog::default(),
            jobs: Jobs::default(),
            after: After::default(),
            devices: Devices::default(),
            pods: Pods::default(),
            live_pods: LivePods::default(),
            live_settings: None,
            serving_workloads: BTreeMap::default(),
            dependencies: BTreeMap::default(),
        }
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(crate) fn kinds(&self) -> &Arc<Kinds> {
        &self.kinds
    }

    /// Returns whether pods that have finished give their quota back.
    pub(crate) fn reclaims_pods(&self) -> bool {
        self.settings.gates.enabled(Gate::ReclaimablePods)
    }

    /// Returns what became of the watched Configuration.
    pub(crate) fn live_settings(&self) -> Option<&Event> {
        self.live_settings.as_ref()
    }

    pub(crate) fn namespaces(&self) -> &Map<Map<SmolStr>> {
        &self.namespaces
    }

    pub(crate) fn runtime_classes(&self) -> &Map<RuntimeClass> {
        &self.runtime_classes
    }

    pub(crate) fn workload_classes(&self) -> &Map<WorkloadPriorityClass> {
        &self.workload_classes
    }

    pub(crate) fn topologies(&self) -> &Map<Topology> {
        &self.topologies
    }

    pub(crate) fn flavors(&self) -> &Map<ResourceFlavor> {
        &self.flavors
    }

    pub(crate) fn checks(&self) -> &Map<AdmissionCheck> {
        &self.checks
    }

    pub(crate) fn cohorts(&self) -> &Map<Cohort> {
        &self.cohorts
    }

    pub(crate) fn cluster_queues(&self) -> &Map<QueueEntry> {
        &self.cluster_queues
    }

    pub(crate) fn local_queues(&self) -> &BTreeMap<Key, LocalQueue> {
        &self.local_queues
    }

    pub(crate) fn local_queues_of(&self) -> &Multimap<SmolStr, Key> {
        &self.local_queues_of
    }

    pub(crate) fn workloads(&self) -> &Workloads {
        &self.workloads
    }

    pub(crate) fn descriptions(&self) -> &berth_jobs::Catalog {
        &self.descriptions
    }

    pub(crate) fn jobs(&self) -> &Jobs {
        &self.jobs
    }

    pub(crate) fn pods(&self) -> &Pods {
        &self.pods
    }

    pub(crate) fn live_pods(&self) -> &LivePods {
        &self.live_pods
    }

    pub(crate) fn serving_workloads(&self) -> &BTreeMap<Target, ServingEntry> {
        &self.serving_workloads
    }

    /// Takes the priority from the job's own class, else its pods' class, else the cluster's default. The error names
    /// a missing class.
    pub(crate) fn priority(&self, workload_class: &SmolStr, pod_class: &SmolStr) -> Result<Priority, String> {
        if !workload_class.is_empty() {
            let class = self.workload_classes.get(workload_class);
            let value =
                class.ok_or_else(|| format!("WorkloadPriorityClass {workload_class} doesn't exist"))?.value;
            return Ok(Priority {
                class: Some(PriorityClassRef::workload_class(workload_class.clone())),
                value,
            });
        }
        let found = match pod_class.as_str() {
            "" => self
                .pod_classes
                .iter()
                .filter(|(_, class)| class.global_default)
                .min_by_key(|(_, class)| class.value),
            name => Some(
                self.pod_classes
                    .get_key_value(name)
                    .ok_or_else(|| format!("PriorityClass {name} doesn't exist"))?,
            ),
        };
        Ok(found.map_or_else(Priority::default, |(name, class)| Priority {
            class: Some(PriorityClassRef::pod_class(name.clone())),
            value: class.value,
        }))
    }
}
