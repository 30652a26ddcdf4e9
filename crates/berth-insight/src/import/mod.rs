//! Puts a pod that already runs into a queue, without the scheduler.

mod mapping;

use berth_api::meta::{Condition, ObjectMeta};
use berth_api::v1beta2::{
    Admission, ClusterQueue, PodSetAssignment, PriorityClassRef, Workload, WorkloadStatus,
};
use berth_api::{GROUP, Kind, Map, Quantity, SmolStr, Time, documents, keys};
use jiff::Timestamp;
use serde_json::{Value, json};

pub use self::mapping::Mapping;
use crate::did_you_mean;
use crate::objects::Objects;

pub struct Importer {
    pub mapping: Mapping,
    /// These labels are added to each pod and its Workload.
    pub labels: Map<SmolStr>,
    pub excluded_prefixes: Vec<String>,
    /// The queues, flavors and priority classes.
    pub objects: Objects,
}

#[non_exhaustive]
pub struct PodImport {
    /// The Workload, with the status that admits it.
    pub workload: Workload,
    /// The labels that the pod must get.
    pub labels: Map<SmolStr>,
}

impl Importer {
    /// Returns `None` for a pod that is left alone. The error says why the pod cannot be imported.
    pub fn import_pod(&self, pod: &Value, now: Timestamp) -> Result<Option<PodImport>, String> {
        let metadata: ObjectMeta = documents::decode(&pod["metadata"]).map_err(|error| error.to_string())?;
        if !is_candidate(pod, &metadata) {
            return Ok(None);
        }
        let class = pod["spec"]["priorityClassName"].as_str().unwrap_or_default();
        let requests = berth_control::pod_requests(pod).map_err(|error| error.to_string())?;
        let Some(queue) = self.mapping.queue_for(&metadata, class, &requests)? else { return Ok(None) };
        if let Some(other) = metadata.labels.get(keys::QUEUE_LABEL).filter(|own| *own != queue) {
            return Err(format!(
                "its label {} names {other:?}, but the mapping gives {queue:?}",
                keys::QUEUE_LABEL
            ));
        }
        if metadata.labels.contains_key(keys::POD_GROUP_NAME) {
            return Err("it is in a pod group, and only single pods can be imported".to_owned());
        }
        let local = self.require(GROUP, Kind::LocalQueue.as_str(), &metadata.namespace, queue)?;
        let cluster = self.require(
            GROUP,
            Kind::ClusterQueue.as_str(),
            "",
            local["spec"]["clusterQueue"].as_str().unwrap_or_default(),
        )?;
        let cluster: ClusterQueue = documents::decode(cluster).map_err(|error| error.to_string())?;

        let settings = self.objects.settings_or_default();
        let mut workload =
            berth_jobs::pods::draft_for_pod(pod, &settings).map_err(|error| error.to_string())?;
        let prebuilt =
            Some(berth_jobs::prebuilt_name(&metadata, &settings.gates)).filter(|name| !name.is_empty());
        workload.metadata.name = prebuilt.unwrap_or(workload.metadata.name);
        workload.metadata.labels.extend(self.labels.clone());
        workload.spec.queue_name = queue.clone();
        if !class.is_empty() {
            let value = &self.require("scheduling.k8s.io", "PriorityClass", "", class)?["value"];
            workload.spec.priority = documents::decode(value).map_err(|error| error.to_string())?;
            workload.spec.priority_class_ref = Some(PriorityClassRef::pod_class(class));
        }
        let name = workload.spec.pod_sets.first().map(|it| it.name.clone()).unwrap_or_default();
        workload.status =
            admitted(&cluster.metadata.name, PodSetAssignment { name, ..self.assign(pod, &cluster)? }, now);
        let mut labels = self.labels.clone();
        labels
            .extend([(keys::QUEUE_LABEL.into(), queue.clone()), (keys::MANAGED_LABEL.into(), "true".into())]);
        Ok(Some(PodImport { workload, labels }))
    }

    fn require(&self, group: &str, kind: &str, namespace: &str, name: &str) -> Result<&Value, String> {
        self.objects.find(kind, group, namespace, name).map(|it| &it.value).ok_or_else(|| {
            let known = self.objects.of(group, kind).filter(|(_, it)| it.metadata.namespace == namespace);
            format!("there is no {kind} {name:?}{}", did_you_mean(name, known.map(|(key, _)| key.name())))
        })
    }

    /// Each resource gets the first flavor of its group.
    fn assign(&self, pod: &Value, queue: &ClusterQueue) -> Result<PodSetAssignment, String> {
        let (name, groups) = (&queue.metadata.name, &queue.spec.resource_groups);
        for flavor in groups.iter().flat_map(|group| &group.flavors) {
            self.require(GROUP, Kind::ResourceFlavor.as_str(), "", &flavor.name)
                .map_err(|cause| format!("ClusterQueue {name:?}: {cause}"))?;
        }
        let flavor_of = |resource: &SmolStr| {
            Some(&groups.iter().find(|it| it.covered_resources.contains(resource))?.flavors.first()?.name)
        };
        let mut usage = berth_control::pod_requests(pod).map_err(|error| error.to_string())?;
        usage.retain(|resource, amount| {
            !amount.is_zero() && !self.excluded_prefixes.iter().any(|it| resource.starts_with(it.as_str()))
        });
        usage.extend(Some(("pods".into(), Quantity::ONE)).filter(|(pods, _)| flavor_of(pods).is_some()));
        let flavors = usage.keys().map(|resource| match flavor_of(resource) {
            Some(flavor) => Ok((resource.clone(), flavor.clone())),
            None => Err(format!("ClusterQueue {name:?} has no quota for {resource}")),
        });
        Ok(PodSetAssignment {
            flavors: flavors.collect::<Result<_, _>>()?,
            resource_usage: usage,
            count: Some(1),
            ..Default::default()
        })
    }
}

/// Returns false for a pod that has ended, waits in a queue, or is charged through its job.
fn is_candidate(pod: &Value, metadata: &ObjectMeta) -> bool {
    let gates = pod["spec"]["schedulingGates"].as_array();
    let is_queued = gates.is_some_and(|it| it.contains(&json!({"name": keys::ADMISSION_GATE})))
        || metadata.annotations.contains_key(keys::WORKLOAD_ANNOTATION)
        || metadata.labels.contains_key(keys::POD_SET_LABEL);
    !is_queued
        && metadata.deletion_timestamp.is_none()
        && !matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"))
}

fn admitted(queue: &SmolStr, assignment: PodSetAssignment, now: Timestamp) -> WorkloadStatus {
    let condition = |kind: &str| Condition {
        kind: kind.into(),
        status: true.into(),
        reason: "Imported".into(),
        message: format!("Imported into ClusterQueue {queue}").into(),
        last_transition_time: Time::truncated(now),
        observed_generation: None,
    };
    WorkloadStatus {
        conditions: ["QuotaReserved", "Admitted"].map(condition).into(),
        admission: Some(
            Admission { cluster_queue: queue.clone(), pod_set_assignments: vec![assignment] }.into(),
        ),
        ..WorkloadStatus::default()
    }
}
