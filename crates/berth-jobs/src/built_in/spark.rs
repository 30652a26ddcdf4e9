//! SparkApplication, whose roles have fields of their own in place of pod templates.

use std::borrow::Cow;

use berth_api::Quantity;
use berth_api::field::FieldError;
use serde_json::{Map, Value, json};

use crate::directives::{self, Directives};
use crate::job::Progress;
use crate::json;
use crate::kind::{JobKind, Reading, Shape};
use crate::run::Grant;
use crate::slot::{Place, Slot};

/// The operator takes a selector for the application or for its roles, but not both.
const SHARED_SELECTOR: &str = "/spec/nodeSelector";
/// Holds the application's selector while the roles have it.
const MOVED_SELECTOR: &str = "/metadata/annotations/berth~1node-selector";
/// Where a role keeps each of [`Directives::FIELDS`].
const ROLE_FIELDS: [&str; 5] =
    ["/labels", "/annotations", "/nodeSelector", "/tolerations", "/template/spec/schedulingGates"];

#[derive(Debug)]
pub(super) struct Spark;

fn container(role: &str) -> Value {
    json!({"name": format!("spark-kubernetes-{role}")})
}

/// A role's template must have a container, even if it is only there for a scheduling gate.
fn bare_template(role: &str) -> Value {
    json!({"spec": {"containers": [container(role)]}})
}

/// Java's units are binary.
fn from_java(memory: &str) -> String {
    let lower = memory.to_ascii_lowercase();
    let bare = lower.strip_suffix('b').unwrap_or(&lower);
    match bare.strip_suffix(['k', 'm', 'g', 't', 'p']) {
        Some(number) => format!("{number}{}i", bare[number.len()..].to_ascii_uppercase()),
        None => memory.to_owned(),
    }
}

fn resources(role: &Value, pointer: &str) -> Result<Value, FieldError> {
    let mut resources = json!({});
    let fields = [
        ("/coreRequest", "/requests/cpu"),
        ("/coreLimit", "/limits/cpu"),
        ("/memory", "/requests/memory"),
        ("/memoryLimit", "/limits/memory"),
    ];
    for (field, target) in fields {
        let Some(given) = json::read_within::<Option<String>>(role, pointer, field)? else { continue };
        let amount = if target.ends_with("memory") { from_java(&given) } else { given.clone() };
        let wrong =
            |_| FieldError::invalid(json::path(&format!("{pointer}{field}")), &given, "must be a quantity");
        json::set(&mut resources, target, json!(amount.parse::<Quantity>().map_err(wrong)?));
    }
    if let (Some(name), Some(count @ 1..)) =
        (role["gpu"]["name"].as_str().filter(|name| !name.is_empty()), role["gpu"]["quantity"].as_i64())
    {
        json::set(&mut resources, &json::pointer_to("/limits", name), count.to_string().into());
    }
    Ok(resources)
}

fn slot<'a>(job: &Value, name: &str, count: i32) -> Result<Slot<'a>, FieldError> {
    let (pointer, role) = (format!("/spec/{name}"), &job["spec"][name]);
    json::template(job, &pointer)?;
    let mut pod = directives::gather(role, ROLE_FIELDS);
    let inherited = [
        ("/metadata/labels", "/template/metadata/labels"),
        ("/metadata/annotations", "/template/metadata/annotations"),
    ];
    let inherited = inherited.map(|(field, source)| (field, role.pointer(source)));
    for (field, source) in inherited.into_iter().chain([("/spec/nodeSelector", job.pointer(SHARED_SELECTOR))])
    {
        if let Some(mut entries) = source.and_then(Value::as_object).cloned() {
            entries.extend(json::read::<Map<_, _>>(&pod, field)?);
            json::set(&mut pod, field, entries.into());
        }
    }
    let mut main = container(name);
    main["resources"] = resources(role, &pointer)?;
    let is_local =
        |mount: &&Value| mount["name"].as_str().is_some_and(|name| name.starts_with("spark-local-dir-"));
    for mount in json::items(&role["volumeMounts"]).filter(|mount| !is_local(mount)) {
        let Some(volume) = json::items(&job["spec"]["volumes"]).find(|it| it["name"] == mount["name"]) else {
            continue;
        };
        if !json::items(&pod["spec"]["volumes"]).any(|it| it == volume) {
            json::push(&mut pod, "/spec/volumes", volume.clone());
        }
        json::push(&mut main, "/volumeMounts", mount.clone());
    }
    json::set(
        &mut pod,
        "/spec/containers",
        [&main].into_iter().chain(json::items(&role["sidecars"])).cloned().collect(),
    );
    for field in
        ["initContainers", "affinity", "priorityClassName"].into_iter().filter(|field| !role[field].is_null())
    {
        pod["spec"][field] = role[field].clone();
    }
    Ok(Slot::new(name, &pointer, Cow::Owned(pod), count))
}

impl Shape for Spark {
    fn slots<'a>(&self, it: Reading<'a>) -> Result<Vec<Slot<'a>>, FieldError> {
        let executors = json::read(it.job, "/spec/executor/instances")?;
        Ok(vec![slot(it.job, "driver", 1)?, slot(it.job, "executor", executors)?])
    }

    /// There may be thousands of executors, which is too many for CEL.
    fn progress(&self, it: Reading, slots: &[Slot]) -> Result<Progress, FieldError> {
        let states = it.job["status"]["executorState"].as_object().into_iter().flat_map(Map::values);
        let started = states.filter(|state| *state == "RUNNING" || *state == "COMPLETED").count();
        let mut progress = it.kind.rules.progress(it.job)?;
        progress.pods_ready &= slots
            .last()
            .is_some_and(|executors| i32::try_from(started).unwrap_or(i32::MAX) >= executors.count);
        Ok(progress)
    }

    fn edited_fields(&self, places: &[Place]) -> Vec<String> {
        let of_role = |place: &Place| {
            ROLE_FIELDS
                .into_iter()
                .chain(["/template"])
                .map(|field| format!("{}{field}", place.pointer))
                .collect::<Vec<_>>()
        };
        places.iter().flat_map(of_role).chain([SHARED_SELECTOR, MOVED_SELECTOR].map(str::to_owned)).collect()
    }

    fn grant(&self, job: &mut Value, place: &Place, grant: &Grant) -> Result<(), String> {
        if let Some(shared) = job.pointer(SHARED_SELECTOR).filter(|it| it.is_object()).cloned() {
            for (key, value) in shared.as_object().into_iter().flatten() {
                for role in ["/spec/driver/nodeSelector", "/spec/executor/nodeSelector"] {
                    json::set(job, &json::pointer_to(role, key), value.clone());
                }
            }
            json::remove(job, SHARED_SELECTOR);
            json::set(job, MOVED_SELECTOR, shared.to_string().into());
        }
        let Some(role) = job.pointer_mut(&place.pointer).filter(|role| role.is_object()) else {
            return Ok(());
        };
        if !grant.scheduling_gates.is_empty() && role["template"].is_null() {
            role["template"] = bare_template(&place.name);
        }
        let mut pod = directives::gather(role, ROLE_FIELDS);
        directives::merge(&mut pod, grant)?;
        directives::scatter(&pod, role, ROLE_FIELDS);
        Ok(())
    }

    fn restore(&self, _: &JobKind, job: &mut Value, places: &[Place], original: &[Directives]) {
        let moved =
            job.pointer(MOVED_SELECTOR).and_then(|text| serde_json::from_str::<Value>(text.as_str()?).ok());
        let shared = moved.clone().or_else(|| job.pointer(SHARED_SELECTOR).cloned()).unwrap_or_default();
        for (place, directives) in places.iter().zip(original) {
            let Some(role) = job.pointer_mut(&place.pointer) else { continue };
            let before = directives::gather(role, ROLE_FIELDS);
            let mut pod = before.clone();
            directives.restore(&mut pod, &[]);
            // The Workload's copy also has what the role only inherits.
            for field in ["/metadata/labels", "/metadata/annotations"] {
                let own = |key: &str| before.pointer(&json::pointer_to(field, key)).is_some();
                drop_inherited(&mut pod, field, role["template"].pointer(field).unwrap_or(&Value::Null), own);
            }
            drop_inherited(&mut pod, "/spec/nodeSelector", &shared, |_| false);
            let had_gates = !before["spec"]["schedulingGates"].is_null();
            directives::scatter(&pod, role, ROLE_FIELDS);
            if had_gates && role["template"] == bare_template(&place.name) {
                json::remove(role, "/template");
            }
        }
        if let Some(selector) = moved.filter(|_| !original.is_empty()) {
            json::set(job, SHARED_SELECTOR, selector);
            json::remove(job, MOVED_SELECTOR);
        }
    }
}

fn drop_inherited(pod: &mut Value, field: &str, inherited: &Value, is_own: impl Fn(&str) -> bool) {
    let Some(entries) = pod.pointer_mut(field).and_then(Value::as_object_mut).filter(|it| !it.is_empty())
    else {
        return;
    };
    entries.retain(|key, value| is_own(key) || inherited[key] != *value);
    if entries.is_empty() {
        json::remove(pod, field);
    }
}
