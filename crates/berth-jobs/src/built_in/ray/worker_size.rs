//! A Ray cluster whose autoscaler runs on a MultiKueue worker. Its size comes back in an annotation of the original.

use berth_api::field::{FieldError, Path};
use berth_api::gates::{Gate, Gates};
use berth_api::{SmolStr, keys};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Ray, worker_count};
use crate::copies::Delegation;
use crate::job_pod_set::JobPodSet;
use crate::json;

const NONE: &str = "[]";

#[derive(PartialEq, Deserialize, Serialize)]
struct Size {
    name: SmolStr,
    count: i32,
}

fn sizes_in(job: &Value) -> Vec<Size> {
    let text = job["metadata"]["annotations"][keys::RAYCLUSTER_POD_SET_REPLICA_SIZES].as_str();
    serde_json::from_str(text.unwrap_or(NONE)).unwrap_or_default()
}

fn group_name(group: &Value) -> SmolStr {
    group["groupName"].as_str().unwrap_or_default().to_lowercase().into()
}

impl Ray {
    fn of(job: &Value) -> Option<Self> {
        let kinds = [("RayCluster", Self::Cluster), ("RayJob", Self::Job), ("RayService", Self::Service)];
        kinds.into_iter().find(|(kind, _)| job["kind"] == *kind).map(|(_, ray)| ray)
    }

    pub(super) fn scales_on_worker(self, job: &Value, gates: &Gates) -> bool {
        gates.enabled(Gate::MultiKueueRayInTreeAutoscaling)
            && self.autoscales(job)
            && Delegation::of_external(job) == Delegation::Delegated
    }

    fn groups(self, job: &Value) -> impl Iterator<Item = &Value> {
        json::items(&self.cluster(job)["workerGroupSpecs"])
    }

    /// A stopped job starts again at the size of its spec.
    fn is_stopped(self, job: &Value) -> bool {
        job["spec"]["suspend"] == true || self.cluster(job)["suspend"] == true
    }

    /// `groups` are the pod sets of the worker groups.
    pub(super) fn follow_worker(self, job: &Value, groups: &mut [JobPodSet]) {
        for size in sizes_in(job).into_iter().filter(|_| !self.is_stopped(job)) {
            groups
                .iter_mut()
                .filter(|it| it.place.name == size.name)
                .for_each(|it| it.count = size.count.max(0));
        }
    }

    /// Returns the annotation that makes a stopped job forget its last size.
    pub(super) fn forget_worker(self, job: &Value) -> Option<(&'static str, String)> {
        (self.is_stopped(job) && !sizes_in(job).is_empty())
            .then(|| (keys::RAYCLUSTER_POD_SET_REPLICA_SIZES, NONE.to_owned()))
    }

    pub(super) fn changes_replicas(self, new: &Value, old: &Value) -> bool {
        let replicas = |job| self.groups(job).map(|group| &group["replicas"]);
        self == Self::Cluster && !self.is_stopped(old) && !replicas(new).eq(replicas(old))
    }
}

/// Returns the JSON patch operations that give the original the size of its copy. It is `None` if the copy's size is
/// not its own to choose.
pub fn reflected_size(original: &Value, copy: &Value, gates: &Gates) -> Option<Vec<Value>> {
    let ray = Ray::of(original).filter(|ray| ray.scales_on_worker(original, gates))?;
    let of_group = |group| Some(Size { name: group_name(group), count: worker_count(group, "").ok()? });
    let mut sizes = match ray {
        Ray::Cluster => ray.groups(copy).filter_map(of_group).collect(),
        // The worker's manager notes there how large the copy's RayCluster is.
        Ray::Job | Ray::Service => sizes_in(copy),
    };
    sizes.retain(|size| ray.groups(original).any(|group| group_name(group) == size.name));
    if ray.is_stopped(original) || sizes == sizes_in(original) {
        return Some(Vec::new());
    }
    let (sizes, metadata) = (json!(sizes), &copy["metadata"]);
    let revision = format!("{}-{}", metadata["uid"].as_str().unwrap_or_default(), metadata["generation"]);
    let annotations = [
        (keys::RAYCLUSTER_POD_SET_REPLICA_SIZES, sizes.to_string()),
        (keys::RAYCLUSTER_GENERATION, revision),
    ];
    Some(annotations.iter().map(|(key, value)| json::add_annotation(key, value)).collect())
}

/// Returns the refusal for anyone but the manager, if the update changes the size for which the job is charged.
pub fn changes_reflected_size(new: &Value, old: &Value, gates: &Gates) -> Option<FieldError> {
    Ray::of(old).filter(|ray| ray.scales_on_worker(old, gates) && sizes_in(new) != sizes_in(old))?;
    let path = Path::root("metadata.annotations").key(keys::RAYCLUSTER_POD_SET_REPLICA_SIZES);
    Some(FieldError::forbidden(
        path,
        "holds the size on the worker cluster, and only the manager may change it",
    ))
}
