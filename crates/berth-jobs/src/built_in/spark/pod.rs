//! The pod of a role: its template, then what Spark sets, then what the operator's webhook adds.

use berth_api::field::FieldError;
use serde_json::{Map, Value, json};

use super::{ROLE_FIELDS, SHARED_SELECTOR, size};
use crate::{json, pod_set_info};

/// The fields of a role's template that affect the charge or the placement of its pods.
const TEMPLATE_FIELDS: [&str; 10] = [
    "affinity",
    "containers",
    "initContainers",
    "overhead",
    "priorityClassName",
    "resourceClaims",
    "resources",
    "runtimeClassName",
    "tolerations",
    "topologySpreadConstraints",
];

pub(super) fn container(role: &str) -> Value {
    json!({"name": format!("spark-kubernetes-{role}")})
}

/// Returns the node selector of a role's pods, without the role's own. `shared` is the application's.
pub(super) fn inherited_selector(job: &Value, role: &str, shared: &Value) -> Map<String, Value> {
    let entries = |map: &Value| map.as_object().cloned().unwrap_or_default();
    let configured = |prefix: String| {
        let settings = job["spec"]["sparkConf"].as_object().into_iter().flatten();
        settings.filter_map(move |(key, value)| Some((key.strip_prefix(&prefix)?.to_owned(), value.clone())))
    };
    let mut selector = entries(&job["spec"][role]["template"]["spec"]["nodeSelector"]);
    selector.extend(configured("spark.kubernetes.node.selector.".to_owned()));
    selector.extend(entries(shared));
    selector.extend(configured(format!("spark.kubernetes.{role}.node.selector.")));
    selector
}

pub(super) fn template(job: &Value, name: &str) -> Result<Value, FieldError> {
    let role = json::template(job, &format!("/spec/{name}"))?;
    let own = pod_set_info::gather(role, ROLE_FIELDS);
    let mut pod = own.clone();
    for (field, value) in
        json::pick(&role["template"]["spec"], &TEMPLATE_FIELDS).as_object().into_iter().flatten()
    {
        pod["spec"][field] = value.clone();
    }
    let selector = inherited_selector(job, name, job.pointer(SHARED_SELECTOR).unwrap_or(&Value::Null));
    let of_template = |field: &str| role["template"].pointer(field).and_then(Value::as_object).cloned();
    let maps = ["/metadata/labels", "/metadata/annotations"].map(|field| (field, of_template(field)));
    let selector = ("/spec/nodeSelector", Some(selector).filter(|it| !it.is_empty()));
    for (field, inherited) in maps.into_iter().chain([selector]) {
        if let Some(mut entries) = inherited {
            entries.extend(json::read::<Map<_, _>>(&own, field)?);
            json::set(&mut pod, field, entries.into());
        }
    }
    if !role["template"]["spec"]["tolerations"].is_null() {
        json::items(&role["tolerations"])
            .for_each(|it| json::push(&mut pod, "/spec/tolerations", it.clone()));
    }
    let mut containers: Vec<_> =
        json::items(&pod["spec"]["containers"]).filter(|it| it.is_object()).cloned().collect();
    let mut main = take_main_container(&mut containers, name);
    size::set_resources(job, name, &mut main)?;
    mount_volumes(job, role, &mut pod, &mut main);
    containers.insert(0, main);
    json::set(&mut pod, "/spec/containers", containers.into());
    for (field, list) in [("sidecars", "/spec/containers"), ("initContainers", "/spec/initContainers")] {
        for container in json::items(&role[field]) {
            if !pod.pointer(list).into_iter().flat_map(json::items).any(|it| it["name"] == container["name"])
            {
                json::push(&mut pod, list, container.clone());
            }
        }
    }
    for field in ["affinity", "priorityClassName"].into_iter().filter(|field| !role[field].is_null()) {
        pod["spec"][field] = role[field].clone();
    }
    Ok(pod)
}

/// Spark runs in the template's container of its own name, or else in the first. Only its resources matter here.
fn take_main_container(containers: &mut Vec<Value>, role: &str) -> Value {
    let mut main = container(role);
    if !containers.is_empty() {
        let index = containers.iter().position(|it| it["name"] == main["name"]).unwrap_or(0);
        main["resources"] =
            json::pick(&containers.remove(index)["resources"], &["requests", "limits", "claims"]);
    }
    main
}

fn mount_volumes(job: &Value, role: &Value, pod: &mut Value, main: &mut Value) {
    let is_local =
        |mount: &&Value| mount["name"].as_str().is_some_and(|name| name.starts_with("spark-local-dir-"));
    for mount in json::items(&role["volumeMounts"]).filter(|mount| !is_local(mount)) {
        let Some(volume) = json::items(&job["spec"]["volumes"]).find(|it| it["name"] == mount["name"]) else {
            continue;
        };
        if !json::items(&pod["spec"]["volumes"]).any(|it| it == volume) {
            json::push(pod, "/spec/volumes", volume.clone());
        }
        json::push(main, "/volumeMounts", mount.clone());
    }
}
