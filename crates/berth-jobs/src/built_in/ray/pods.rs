//! The pods that KubeRay creates, which differ a little from the templates in the spec.

use std::borrow::Cow;

use berth_api::Quantity;
use berth_api::field::FieldError;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{HEAD_IMAGE, Ray, SUBMITTER};
use crate::job_pod_set::JobPodSet;
use crate::json;
use crate::kind::JobInput;

/// The requests of the Job that cleans up Redis on the head's quota, and of the init container in which a worker waits
/// for the head.
const SMALL_REQUESTS: [(&str, Quantity); 2] =
    [("cpu", Quantity::from_milli(200)), ("memory", Quantity::from_units_binary(256 << 20))];

pub(super) fn job_pod_sets(ray: Ray, it: JobInput<'_>) -> Result<Vec<JobPodSet<'_>>, FieldError> {
    let mut job_pod_sets = it.kind.rules.job_pod_sets(it.job)?;
    for (index, job_pod_set) in
        job_pod_sets.iter_mut().enumerate().filter(|(_, job_pod_set)| job_pod_set.has_containers())
    {
        if index == 0 {
            complete_head(ray, it, &mut job_pod_set.template);
        } else {
            let group = job_pod_set.place.pointer.trim_end_matches("/template");
            job_pod_set.count = worker_count(json::at(it.job, group).unwrap_or(&Value::Null), group)?;
            complete_worker(&mut job_pod_set.template);
        }
        add_collector(ray.cluster(it.job), &mut job_pod_set.template);
    }
    if ray.scales_on_worker(it.job, it.gates) {
        ray.follow_worker(it.job, job_pod_sets.get_mut(1..).unwrap_or_default());
    } else if let Some(cluster) = it.dependency.filter(|_| it.is_elastic() && ray.autoscales(it.job)) {
        follow_live_cluster(&mut job_pod_sets, cluster)?;
    }
    if ray.submission_mode(it.job) == Some("K8sJobMode") {
        let given = json::template(it.job, SUBMITTER).map(Cow::Borrowed);
        let template = given.unwrap_or_else(|_| Cow::Owned(default_submitter(it.job)));
        job_pod_sets.push(JobPodSet::new("submitter", SUBMITTER, template, 1));
    }
    Ok(job_pod_sets)
}

/// Returns the fields that [`worker_count`] reads, and the group's name.
pub(super) fn size_of_group(group: &Value) -> Value {
    json::pick(group, &["groupName", "replicas", "minReplicas", "maxReplicas", "numOfHosts", "suspend"])
}

/// Returns the number of pods in the worker group at `pointer`.
pub(crate) fn worker_count(group: &Value, pointer: &str) -> Result<i32, FieldError> {
    if json::read_within(group, pointer, "/suspend")? {
        return Ok(0);
    }
    let number = |field| json::read_within::<Option<i32>>(group, pointer, field);
    let (least, most) = (number("/minReplicas")?.unwrap_or(0), number("/maxReplicas")?.unwrap_or(i32::MAX));
    let replicas = number("/replicas")?.unwrap_or(0).min(most).max(least);
    let hosts = number("/numOfHosts")?.unwrap_or(1).max(1);
    replicas.checked_mul(hosts).ok_or_else(|| FieldError::malformed(json::path(pointer), "has too many pods"))
}

/// The autoscaler resizes the RayCluster, and not the object that it was made from.
fn follow_live_cluster(job_pod_sets: &mut [JobPodSet], cluster: &Value) -> Result<(), FieldError> {
    for group in json::items(&cluster["spec"]["workerGroupSpecs"]) {
        let name = group["groupName"].as_str().unwrap_or_default().to_lowercase();
        let fault = |cause| {
            FieldError::malformed("status", format!("the RayCluster's worker group {name:?} {cause}"))
        };
        let job_pod_set = job_pod_sets.iter_mut().find(|job_pod_set| job_pod_set.place.name == name);
        job_pod_set.ok_or_else(|| fault("is not in this spec"))?.count =
            worker_count(group, "").map_err(|_| fault("has no valid size"))?;
    }
    Ok(())
}

/// A limit with no request is the request too.
fn request(container: &Value, resource: &str) -> Option<Quantity> {
    let amount = ["requests", "limits"].iter().find_map(|list| container["resources"][list].get(resource))?;
    Quantity::deserialize(amount).ok()
}

fn complete_head(ray: Ray, it: JobInput, head: &mut Cow<Value>) {
    for (resource, least) in SMALL_REQUESTS.into_iter().filter(|_| ray.tolerates_faults(it)) {
        if request(&head["spec"]["containers"][0], resource).is_none_or(|asked| asked.nanos() < least.nanos())
        {
            json::set(
                head.to_mut(),
                &format!("/spec/containers/0/resources/requests/{resource}"),
                json!(least),
            );
        }
    }
    if ray.autoscales(it.job) {
        let amounts = json!({"cpu": "500m", "memory": "512Mi"});
        let defaults = json!({"requests": amounts, "limits": amounts});
        add_container(head, "autoscaler", &ray.cluster(it.job)["autoscalerOptions"], defaults);
    }
    if ray.submission_mode(it.job) == Some("SidecarMode") {
        json::push(head.to_mut(), "/spec/containers", submitter_container());
    }
}

/// Adds KubeRay's init container where it is larger than the worker. A resource that the worker does not request is
/// left out, or a queue that covers only what its users request could admit no cluster.
fn complete_worker(worker: &mut Cow<Value>) {
    let is_larger = |(resource, amount): &(&str, Quantity)| {
        let asked = json::items(&worker["spec"]["containers"]).filter_map(|it| request(it, resource));
        asked.map(|it| it.nanos()).reduce(i128::saturating_add).is_some_and(|sum| sum < amount.nanos())
    };
    let larger = SMALL_REQUESTS.into_iter().filter(is_larger);
    let requests: Map<_, _> = larger.map(|(resource, amount)| (resource.to_owned(), json!(amount))).collect();
    if !requests.is_empty() {
        let container = json!({"name": "wait-gcs-ready", "resources": {"requests": requests}});
        json::push(worker.to_mut(), "/spec/initContainers", container);
    }
}

fn add_collector(cluster: &Value, pod: &mut Cow<Value>) {
    let options = &cluster["historyServerOptions"]["collectorOptions"];
    if options.is_object() {
        let defaults = json!({"requests": {"cpu": "50m", "memory": "64Mi"}, "limits": {"cpu": "200m", "memory": "256Mi"}});
        add_container(pod, "history-collector", options, defaults);
    }
}

fn add_container(pod: &mut Cow<Value>, name: &str, options: &Value, defaults: Value) {
    let resources = if options["resources"].is_null() { defaults } else { options["resources"].clone() };
    json::push(pod.to_mut(), "/spec/containers", json!({"name": name, "resources": resources}));
}

fn submitter_container() -> Value {
    let resources =
        json!({"requests": {"cpu": "500m", "memory": "200Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}});
    json!({"name": "ray-job-submitter", "resources": resources})
}

pub(super) fn default_submitter(job: &Value) -> Value {
    let mut container = submitter_container();
    if let Some(image) = job.pointer(HEAD_IMAGE) {
        container["image"] = image.clone();
    }
    json!({"spec": {"containers": [container], "restartPolicy": "Never"}})
}
