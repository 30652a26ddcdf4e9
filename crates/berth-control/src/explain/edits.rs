//! How a user makes a change: with a command on the waiting job, or in the manifest of a new one.

use berth_api::keys::{MAX_EXEC_TIME_LABEL, PRIORITY_CLASS_LABEL, QUEUE_LABEL};
use berth_api::resource::Key;
use berth_api::v1beta2::{ClusterQueue, PriorityClassKind};
use berth_api::{ResourceList, SmolStr};
use serde_json::json;

use super::answer::Change;
use crate::store::{Hold, Store, WorkloadEntry};

pub(super) enum Edit {
    /// The job keeps its place.
    Command(String),
    /// The job must be submitted with this.
    Manifest(String),
    /// It is somebody else's to make.
    Elsewhere,
}

/// What can be changed on one job while it waits.
pub(super) struct Editor {
    /// Names the job for kubectl. It is `None` for pods and bare Workloads, whose labels change nothing.
    job: Option<String>,
    can_scale: bool,
    completions_follow: bool,
    /// A priority that came from the pods' PriorityClass stays for the life of the Workload.
    has_pod_class: bool,
    release: Option<String>,
}

fn flags(key: &Key) -> String {
    format!("{} -n {}", key.name(), key.namespace())
}

/// A deactivated Workload may be in a LocalQueue that is stopped too.
fn release(store: &Store, workload: &WorkloadEntry, hold: Option<&Hold>) -> Option<String> {
    let (own, queue) = (flags(&workload.key), flags(&workload.local_queue));
    match hold? {
        Hold::Deactivated | Hold::TimedOut
            if store.route(&workload.local_queue, None).is_stopped_locally() =>
        {
            Some(format!("berth resume localqueue {queue} && berth resume workload {own}"))
        }
        Hold::Deactivated | Hold::TimedOut => Some(format!("berth resume workload {own}")),
        Hold::ByUser => {
            let (kind, name) = crate::store::job_of(workload);
            Some(format!("berth release {}/{}", kind.to_lowercase(), flags(&workload.key.sibling(name))))
        }
        Hold::LocalQueueStopped(_) => Some(format!("berth resume localqueue {queue}")),
        _ => None,
    }
}

impl Editor {
    /// `is_stored` is false for a job that has not been submitted.
    pub(super) fn new(store: &Store, workload: &WorkloadEntry, hold: Option<&Hold>, is_stored: bool) -> Self {
        let job = workload.job.as_ref().filter(|_| is_stored).map(|job| (job.source.resource(), &job.key));
        let is_batch = job.as_ref().is_some_and(|(resource, _)| resource.is("batch/v1", "Job"));
        let class = workload.priority_class.as_ref();
        let entry = workload.job.as_ref().and_then(|it| store.jobs().get(it));
        Self {
            job: job.map(|(resource, key)| {
                let group = if is_batch { String::new() } else { format!(".{}", resource.group()) };
                format!("{}{group} {}", resource.kind.to_lowercase(), flags(key))
            }),
            can_scale: is_batch
                && workload.shapes.iter().all(|shape| shape.min_count.is_none())
                && !entry.is_some_and(|it| it.job.has_peers),
            completions_follow: entry.is_some_and(|it| it.job.completions_follow),
            has_pod_class: class.is_some_and(|it| it.kind != PriorityClassKind::WorkloadPriorityClass),
            release: release(store, workload, hold.filter(|_| is_stored)),
        }
    }

    pub(super) fn edit(&self, change: &Change) -> Edit {
        let label = |key: &str, value: &str, is_mutable: bool| match self.job.as_ref().filter(|_| is_mutable)
        {
            Some(job) => Edit::Command(format!("kubectl label {job} --overwrite {key}={value}")),
            None => Edit::Manifest(format!("labels: {{{key}: {}}}", json!(value))),
        };
        match change {
            Change::Pods { count, .. } => {
                let Some(job) = self.job.as_ref().filter(|_| self.can_scale) else { return Edit::Elsewhere };
                let mut patch = json!({"spec": {"parallelism": count}});
                if self.completions_follow {
                    patch["spec"]["completions"] = json!(count);
                }
                Edit::Command(format!("kubectl patch {job} -p '{patch}'"))
            }
            Change::Request { resource, per_pod } => {
                let amount = format!("{{{resource}: {}}}", json!(per_pod));
                // Kubernetes wants the limit of an extended resource to equal its request.
                let limits =
                    if resource.contains('/') { format!(", limits: {amount}") } else { String::new() };
                Edit::Manifest(format!(
                    "resources: {{requests: {amount}{limits}}}  # for a pod's containers together"
                ))
            }
            Change::Toleration { key } => {
                Edit::Manifest(format!("tolerations: [{{key: {}, operator: Exists}}]", json!(key)))
            }
            Change::TimeLimit { seconds } => label(MAX_EXEC_TIME_LABEL, &seconds.to_string(), true),
            Change::PriorityClass { name } => label(PRIORITY_CLASS_LABEL, name, !self.has_pod_class),
            Change::LocalQueue { name } => label(QUEUE_LABEL, name, true),
            Change::Release => self.release.clone().map_or(Edit::Elsewhere, Edit::Command),
            Change::Quota { .. } => Edit::Elsewhere,
        }
    }
}

/// Returns the command that adds those amounts to the nominal quota.
pub(super) fn raise_quota(queue: &ClusterQueue, flavor: &SmolStr, more: &ResourceList) -> String {
    let mut operations = Vec::new();
    for (group, offered) in queue.spec.resource_groups.iter().enumerate() {
        for (place, own) in offered.flavors.iter().enumerate().filter(|(_, it)| it.name == *flavor) {
            operations.extend(own.resources.iter().enumerate().filter_map(|(index, quota)| {
                let path = format!("/spec/resourceGroups/{group}/flavors/{place}/resources/{index}/nominalQuota");
                Some(json!({"op": "replace", "path": path, "value": quota.nominal_quota.saturating_add(*more.get(&quota.name)?)}))
            }));
        }
    }
    format!("kubectl patch clusterqueue {} --type=json -p '{}'", queue.metadata.name, json!(operations))
}
