//! One configuration of queues, and a trace's jobs as its Workloads.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;

use berth_api::keys::WORKLOAD_ALLOWED_FLAVORS;
use berth_api::meta::ObjectMeta;
use berth_api::resource::Key;
use berth_api::v1beta2::{PodSet, PodSetTopologyRequest, Workload, WorkloadSpec};
use berth_api::{SmolStr, Time};
use berth_control::Replay;
use jiff::Timestamp;
use serde_json::json;

use crate::objects::{InputError, Objects};
use crate::spelling::did_you_mean;
use crate::trace::{Job, Pods, Priority};

/// The kinds that configure a cluster. Jobs are left out, since a simulation begins with an empty cluster.
const KINDS: [&str; 19] = [
    "AdmissionCheck",
    "ClusterQueue",
    "Cohort",
    "ConfigMap",
    "DeviceClass",
    "DeviceTaintRule",
    "LimitRange",
    "LocalQueue",
    "Namespace",
    "Node",
    "PriorityClass",
    "ProvisioningRequestConfig",
    "ResourceClaimTemplate",
    "ResourceFlavor",
    "ResourceSlice",
    "RuntimeClass",
    "Topology",
    "WorkloadPriorityClass",
    "MultiKueueConfig",
];

pub struct Setup {
    pub(super) name: String,
    pub(super) replay: Replay,
    pub(super) warnings: Vec<String>,
    /// Estimates are checked for one job in so many.
    pub estimate_every: Option<NonZeroU64>,
    /// Each LocalQueue with its ClusterQueue.
    local_queues: BTreeMap<Key, SmolStr>,
    /// The LocalQueues by name, without the namespace.
    by_name: BTreeMap<SmolStr, Vec<Key>>,
    classes: BTreeMap<SmolStr, i32>,
    /// Each flavor with the levels of its topology.
    flavors: BTreeMap<SmolStr, Vec<SmolStr>>,
    default_queue: Option<Key>,
}

impl Setup {
    /// `queue` takes the jobs that name none. It may be left out if there is only one LocalQueue.
    pub fn new(name: &str, mut objects: Objects, queue: Option<&str>) -> Result<Self, InputError> {
        objects.objects.retain(|(kind, ..), it| {
            KINDS.contains(&kind.as_str()) && !it.metadata.labels.contains_key(berth_control::LEDGER_LABEL)
        });
        for ((kind, ..), object) in &mut objects.objects {
            match kind.as_str() {
                "AdmissionCheck" => {
                    object.value["status"] = json!({"conditions": [{"type": "Active", "status": "True"}]})
                }
                // A LocalQueue's recorded usage does not apply to the simulated time.
                "LocalQueue" => object.value["status"] = json!({}),
                _ => {}
            }
        }
        let (snapshot, warnings) = crate::plan::load(objects, Timestamp::UNIX_EPOCH, |_, _| None)?;
        let replay = snapshot.replay();
        let (local_queues, classes) = (replay.local_queues(), replay.priority_classes());
        let mut by_name = BTreeMap::<SmolStr, Vec<Key>>::new();
        local_queues.keys().for_each(|key| by_name.entry(key.name().into()).or_default().push(key.clone()));
        let default_queue = match local_queues.keys().collect::<Vec<_>>()[..] {
            [] => return Err(InputError::new(name, "there is no LocalQueue to submit jobs to")),
            [only] => Some(only.clone()),
            _ => None,
        };
        let mut setup = Self {
            name: name.to_owned(),
            flavors: replay.flavors(),
            replay,
            warnings,
            local_queues,
            by_name,
            classes,
            default_queue,
            estimate_every: None,
        };
        if let Some(queue) = queue {
            setup.default_queue = Some(setup.find(queue).map_err(|cause| InputError::new("--queue", cause))?);
        }
        Ok(setup)
    }

    fn find(&self, text: &str) -> Result<Key, String> {
        let key = text.split_once('/').map(|(namespace, name)| Key::new(namespace, name));
        match (key, self.by_name.get(text).map(Vec::as_slice)) {
            (Some(key), _) if self.local_queues.contains_key(&key) => Ok(key),
            (_, Some([only])) => Ok(only.clone()),
            (_, Some([first, second, ..])) => {
                Err(format!("LocalQueue {text:?} may be {first} or {second}; give its namespace"))
            }
            _ => {
                let known = self.local_queues.keys().flat_map(|key| [key.text().as_str(), key.name()]);
                Err(format!("{} has no LocalQueue {text:?}{}", self.name, did_you_mean(text, known)))
            }
        }
    }

    fn implied_queue(&self, job: &Job) -> Option<Key> {
        let only = |name| self.by_name.get(name).filter(|keys| keys.len() == 1)?.first();
        job.possible_queues.iter().find_map(only).or(self.default_queue.as_ref()).cloned()
    }

    /// Checks the job's flavor, and returns the label of the level that it requires. That may be named by its end.
    fn level(&self, job: &Job) -> Result<Option<SmolStr>, String> {
        if !job.flavor.is_empty() && !self.flavors.contains_key(&job.flavor) {
            let hint = did_you_mean(&job.flavor, self.flavors.keys());
            return Err(format!("flavor: {} has no ResourceFlavor {:?}{hint}", self.name, job.flavor));
        }
        if job.topology.is_empty() {
            return Ok(None);
        }
        let own = self.flavors.iter().filter(|(name, _)| job.flavor.is_empty() || **name == job.flavor);
        let levels: BTreeSet<_> = own.flat_map(|(_, levels)| levels).collect();
        let is_meant =
            |level: &&&SmolStr| ***level == job.topology || level.rsplit('/').next() == Some(&job.topology);
        match levels.iter().filter(is_meant).collect::<Vec<_>>()[..] {
            [only] => Ok(Some((*only).clone())),
            [one, other, ..] => Err(format!("topology: {:?} may be {one} or {other}", job.topology)),
            [] => Err(format!(
                "topology: {} has no level {:?}{}",
                self.name,
                job.topology,
                did_you_mean(&job.topology, levels)
            )),
        }
    }

    /// Returns the job's LocalQueue and its priority.
    pub(super) fn route(&self, job: &Job) -> Result<(Key, i32), String> {
        let queue = match (job.queue.as_str(), job.queue.split_once('/').filter(|_| job.line.is_none())) {
            ("", _) => self.implied_queue(job).ok_or_else(|| {
                format!(
                    "the job names no queue, and {} has several; choose one with --queue NAMESPACE/NAME",
                    self.name
                )
            })?,
            // A snapshot's Workload may have outlived its queue. It then never starts.
            (_, Some((namespace, name))) => Key::new(namespace, name),
            (text, None) => self.find(text).map_err(|cause| format!("queue: {cause}"))?,
        };
        let priority = match &job.priority {
            Priority::Value(value) => *value,
            Priority::Class(name) => *self.classes.get(name.to_lowercase().as_str()).ok_or_else(|| {
                let hint = did_you_mean(name, self.classes.keys().map(SmolStr::as_str));
                format!("priority: {} has no WorkloadPriorityClass {name:?}{hint}", self.name)
            })?,
        };
        self.level(job).map(|_| (queue, priority))
    }

    /// Returns the job as a Workload, and its ClusterQueue. `number` orders the arrivals of one second.
    pub(super) fn workload(
        &self,
        job: &Job,
        number: u64,
        now: Timestamp,
    ) -> Result<(Workload, SmolStr), String> {
        let (queue, priority) = self.route(job)?;
        let pod_sets = match &job.pods {
            Pods::Sets(pod_sets) => pod_sets.clone(),
            Pods::Alike { count, requests } => {
                let template = json!({"spec": {"containers": [{"resources": {"requests": requests}}]}});
                let required = |level| PodSetTopologyRequest { required: Some(level), ..Default::default() };
                let topology_request = self.level(job)?.map(required);
                vec![PodSet { count: *count, template, topology_request, ..PodSet::default() }]
            }
        };
        let name = SmolStr::from(format!("{number:010}"));
        let annotations =
            [(WORKLOAD_ALLOWED_FLAVORS, &job.flavor), (berth_api::annotations::SUBMITTER, &job.user)];
        let metadata = ObjectMeta {
            uid: name.clone(),
            name,
            namespace: queue.namespace().into(),
            creation_timestamp: Some(Time(now)),
            annotations: annotations
                .into_iter()
                .filter(|(_, it)| !it.is_empty())
                .map(|(key, it)| (key.into(), it.clone()))
                .collect(),
            ..ObjectMeta::default()
        };
        let spec = WorkloadSpec {
            pod_sets,
            queue_name: queue.name().into(),
            priority: Some(priority),
            maximum_execution_time_seconds: job.limit,
            ..WorkloadSpec::default()
        };
        let cluster_queue = self.local_queues.get(&queue).map_or("(none)".into(), SmolStr::clone);
        Ok((Workload { metadata, spec, ..Workload::default() }, cluster_queue))
    }
}
