//! AppWrapper, which wraps objects of any kind and passes admissions on to them itself.

use std::borrow::Cow;

use berth_api::field::FieldError;
use berth_api::keys::JOB_COMPLETION_INDEX_LABEL;
use berth_api::{Map, SmolStr};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::job_pod_set::{JobPodSet, PodSetLocation, Ranks};
use crate::json;
use crate::kind::{Adapter, JobInput, JobKind};
use crate::pod_set_info::{self, PodSetInfo};
use crate::run::Grant;

/// Where an entry of `podSetInfos` keeps each of [`PodSetInfo::FIELDS`].
const INFO_FIELDS: [&str; 5] =
    ["/labels", "/annotations", "/nodeSelector", "/tolerations", "/schedulingGates"];
const POD_FIELDS: [&str; 14] = [
    "affinity",
    "dnsPolicy",
    "nodeName",
    "nodeSelector",
    "overhead",
    "preemptionPolicy",
    "priorityClassName",
    "resources",
    "restartPolicy",
    "runtimeClassName",
    "schedulerName",
    "securityContext",
    "tolerations",
    "topologySpreadConstraints",
];
const CONTAINER_FIELDS: [&str; 9] = [
    "args",
    "command",
    "image",
    "imagePullPolicy",
    "name",
    "restartPolicy",
    "securityContext",
    "terminationMessagePath",
    "terminationMessagePolicy",
];

#[derive(Debug)]
pub(super) struct AppWrapper;

#[derive(Deserialize)]
struct Declared {
    path: String,
    replicas: Option<i32>,
    annotations: Option<Map<SmolStr>>,
}

/// A pod set of one component. The pointer starts at the component.
struct Wrapped {
    pointer: String,
    count: i32,
    ranks: Ranks,
}

/// Returns the pod sets that the operator has recorded, or else those declared, or else those that it would infer.
fn pod_sets(job: &Value, index: usize) -> Result<Vec<Wrapped>, FieldError> {
    let recorded = json::items(&job["status"]["componentStatus"]).count()
        == json::items(&job["spec"]["components"]).count();
    let list =
        format!("/{}/{index}/podSets", if recorded { "status/componentStatus" } else { "spec/components" });
    let declared: Vec<Declared> = json::read(job, &list)?;
    if declared.is_empty() && !recorded {
        return inferred(&job["spec"]["components"][index], &format!("/spec/components/{index}"));
    }
    let wrapped = |Declared { path, replicas, annotations }| {
        let annotations = annotations.unwrap_or_default();
        let hint = |name: &str| {
            annotations.get(format!("workload.codeflare.dev.appwrapper/tas-{name}").as_str()).cloned()
        };
        let ranks = Ranks {
            index_label: hint("pod-index-label"),
            sub_group_label: hint("sub-group-index-label"),
            sub_group_count: hint("sub-group-count").and_then(|count| count.parse().ok()),
        };
        let pointer = json::pointer_of(&path).ok_or_else(|| {
            FieldError::invalid(json::path(&list), &path, "is not a path of fewer than 64 steps")
        })?;
        Ok(Wrapped { pointer, count: replicas.unwrap_or(1), ranks })
    };
    declared.into_iter().map(wrapped).collect()
}

/// Infers exactly the pod sets that the operator does, since it expects one admission for each.
fn inferred(component: &Value, base: &str) -> Result<Vec<Wrapped>, FieldError> {
    let object = &component["template"];
    let number = |pointer: String| json::read_within::<Option<i32>>(component, base, &pointer);
    let indexed = |label: &str| Ranks { index_label: Some(label.into()), ..Ranks::default() };
    let replicated = |parent: &str, ranks| {
        Ok(Wrapped {
            pointer: format!("{parent}/template"),
            count: number(format!("{parent}/replicas"))?.unwrap_or(1),
            ranks,
        })
    };
    let batch = |spec: &str, copies: i32, ranks| {
        let (parallelism, completions) =
            (number(format!("{spec}/parallelism"))?, number(format!("{spec}/completions"))?);
        let count = parallelism.unwrap_or(1).min(completions.unwrap_or(i32::MAX)).saturating_mul(copies);
        Ok(Wrapped { pointer: format!("{spec}/template"), count, ranks })
    };
    let each = |list: String| {
        (0..component.pointer(&list).map_or(0, |it| json::items(it).count()))
            .map(move |index| format!("{list}/{index}"))
    };
    let ray = |cluster: &str| {
        let groups = [format!("{cluster}/headGroupSpec")]
            .into_iter()
            .chain(each(format!("{cluster}/workerGroupSpecs")));
        groups.map(|group| replicated(&group, Ranks::default())).collect()
    };
    match (object["apiVersion"].as_str().unwrap_or_default(), object["kind"].as_str().unwrap_or_default()) {
        ("v1", "Pod") => Ok(vec![replicated("", Ranks::default())?]),
        ("apps/v1", "Deployment" | "StatefulSet") => {
            Ok(vec![replicated("/template/spec", Ranks::default())?])
        }
        ("batch/v1", "Job") => Ok(vec![batch("/template/spec", 1, indexed(JOB_COMPLETION_INDEX_LABEL))?]),
        ("jobset.x-k8s.io/v1alpha2", "JobSet") => each("/template/spec/replicatedJobs".to_owned())
            .map(|job| {
                let copies = number(format!("{job}/replicas"))?.unwrap_or(1);
                let (sub_group_label, sub_group_count) =
                    (Some("jobset.sigs.k8s.io/job-index".into()), Some(copies));
                batch(
                    &format!("{job}/template/spec"),
                    copies,
                    Ranks { sub_group_label, sub_group_count, ..indexed(JOB_COMPLETION_INDEX_LABEL) },
                )
            })
            .collect(),
        ("kubeflow.org/v1", "PyTorchJob") => {
            let roles = ["Master", "Worker"].map(|role| format!("/template/spec/pytorchReplicaSpecs/{role}"));
            let present = roles.iter().filter(|role| component.pointer(role).is_some());
            present.map(|role| replicated(role, indexed("training.kubeflow.org/replica-index"))).collect()
        }
        ("ray.io/v1", "RayCluster") => ray("/template/spec"),
        ("ray.io/v1", "RayJob") => ray("/template/spec/rayClusterSpec"),
        _ => Ok(Vec::new()),
    }
}

/// AppWrapper takes a worker group's `replicas` for its size, which is not what KubeRay makes of it.
fn ray_workers(job: &Value, component: &str, template: &str) -> Option<Result<i32, FieldError>> {
    let group = template.strip_suffix("/template")?;
    let is_ray = json::at(job, component)?["template"]["apiVersion"].as_str()?.starts_with("ray.io/");
    let is_group = group.rsplit('/').nth(1) == Some("workerGroupSpecs");
    json::at(job, group).filter(|_| is_ray && is_group).map(|fields| super::ray::worker_count(fields, group))
}

fn with_defaults(mut object: Value, defaults: Value) -> Value {
    for (field, value) in defaults.as_object().into_iter().flatten() {
        if object[field].is_null() || object[field] == "" {
            object[field] = value.clone();
        }
    }
    object
}

/// No schema has checked a wrapped template, so its Workload gets only what scheduling needs, with a pod's defaults.
fn reduced(template: &Value) -> Value {
    let defaults = json!({
        "dnsPolicy": "ClusterFirst", "preemptionPolicy": "PreemptLowerPriority", "restartPolicy": "Always",
        "schedulerName": "default-scheduler", "securityContext": {}, "terminationGracePeriodSeconds": 30,
    });
    let mut spec = with_defaults(json::pick(&template["spec"], &POD_FIELDS), defaults);
    for list in ["initContainers", "containers"] {
        for container in json::items(&template["spec"][list]) {
            let image = container["image"].as_str().unwrap_or_default();
            let name = image.rsplit('/').next().unwrap_or_default();
            let is_latest = !name.is_empty()
                && (!name.contains([':', '@'])
                    || name.split('@').next().is_some_and(|tagged| tagged.ends_with(":latest")));
            let defaults = json!({
                "imagePullPolicy": if is_latest { "Always" } else { "IfNotPresent" },
                "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File",
                "resources": json::pick(&container["resources"], &["requests", "limits"]),
            });
            json::push(
                &mut spec,
                &format!("/{list}"),
                with_defaults(json::pick(container, &CONTAINER_FIELDS), defaults),
            );
        }
    }
    json!({"metadata": json::pick(&template["metadata"], &["labels", "annotations"]), "spec": spec})
}

/// Returns the `podSetInfos` list that a location is in, and its index there.
fn info_list(place: &PodSetLocation) -> (&str, usize) {
    let (list, index) = place.pointer.rsplit_once('/').unwrap_or_default();
    (list, index.parse().unwrap_or_default())
}

impl Adapter for AppWrapper {
    fn job_pod_sets<'a>(&self, it: JobInput<'a>) -> Result<Vec<JobPodSet<'a>>, FieldError> {
        let (mut job_pod_sets, name) = (Vec::new(), it.job["metadata"]["name"].as_str().unwrap_or_default());
        for index in 0..json::items(&it.job["spec"]["components"]).count() {
            let component = format!("/spec/components/{index}");
            for (position, Wrapped { pointer, count, ranks }) in
                pod_sets(it.job, index)?.into_iter().enumerate()
            {
                let origin = format!("{component}{pointer}");
                let count = ray_workers(it.job, &component, &origin).unwrap_or(Ok(count))?;
                let template = Cow::Owned(reduced(json::template(it.job, &origin)?));
                let job_pod_set = JobPodSet {
                    ranks,
                    ..JobPodSet::new(&format!("{name}-{}", job_pod_sets.len()), &origin, template, count)
                };
                job_pod_sets.push(job_pod_set.granted_at(&format!("{component}/podSetInfos/{position}")));
            }
        }
        Ok(job_pod_sets)
    }

    fn edited_fields(&self, places: &[PodSetLocation]) -> Vec<String> {
        places.iter().map(|place| info_list(place).0.to_owned()).collect()
    }

    fn grant(&self, job: &mut Value, place: &PodSetLocation, grant: &Grant) -> Result<(), String> {
        let ((list, index), mut info) = (info_list(place), json!({}));
        pod_set_info::scatter(&place.additions(grant)?.0, &mut info, INFO_FIELDS);
        if index == 0 {
            json::remove(job, list);
        }
        json::push(job, list, info);
        Ok(())
    }

    fn restore(&self, _: &JobKind, job: &mut Value, places: &[PodSetLocation], _: &[PodSetInfo]) {
        places.iter().for_each(|place| json::remove(job, info_list(place).0));
    }
}
