//! SparkApplication, whose roles have fields of their own in place of pod templates.

mod pod;
mod size;

use std::borrow::Cow;

use berth_api::field::FieldError;
use serde_json::{Map, Value, json};

use crate::job::Progress;
use crate::job_pod_set::{JobPodSet, PodSetLocation};
use crate::json;
use crate::kind::{Adapter, JobInput, JobKind};
use crate::pod_set_info::{self, PodSetInfo};
use crate::run::Grant;

const CONF: &str = "/spec/sparkConf";
/// The operator takes a selector for the application or for its roles, but not both.
const SHARED_SELECTOR: &str = "/spec/nodeSelector";
/// This annotation saves the application's selector while it is moved to the roles.
const MOVED_SELECTOR: &str = "/metadata/annotations/berth~1node-selector";
/// Where a role keeps each of [`PodSetInfo::FIELDS`].
const ROLE_FIELDS: [&str; 5] =
    ["/labels", "/annotations", "/nodeSelector", "/tolerations", "/template/spec/schedulingGates"];

#[derive(Debug)]
pub(super) struct Spark;

/// A role's template must have a container, even if it is only there for a scheduling gate.
fn bare_template(role: &str) -> Value {
    json!({"spec": {"containers": [pod::container(role)]}})
}

impl Adapter for Spark {
    fn job_pod_sets<'a>(&self, it: JobInput<'a>) -> Result<Vec<JobPodSet<'a>>, FieldError> {
        let job_pod_set = |role: &str, count| {
            Ok(JobPodSet::new(
                role,
                &format!("/spec/{role}"),
                Cow::Owned(pod::template(it.job, role)?),
                count,
            ))
        };
        Ok(vec![job_pod_set("driver", 1)?, job_pod_set("executor", size::executors(it.job)?)?])
    }

    fn validate(&self, it: JobInput, _: Option<&Value>) -> Result<Vec<FieldError>, FieldError> {
        let switches = ["spark.dynamicAllocation.enabled", "spark.streaming.dynamicAllocation.enabled"];
        let refusal = |key| {
            FieldError::forbidden(
                json::path(&json::pointer_to(CONF, key)),
                "a queued job must have a fixed size",
            )
        };
        let mut errors = it.kind.rules.refusals(it.job);
        errors.extend(switches.into_iter().filter(|key| size::is_on(it.job, key)).map(refusal));
        Ok(errors)
    }

    /// There may be thousands of executors, which is too many for CEL.
    fn progress(&self, it: JobInput, job_pod_sets: &[JobPodSet]) -> Result<Progress, FieldError> {
        let states = it.job["status"]["executorState"].as_object().into_iter().flat_map(Map::values);
        let started = states.filter(|state| *state == "RUNNING" || *state == "COMPLETED").count();
        let mut progress = it.kind.rules.progress(it.job)?;
        progress.pods_ready &= job_pod_sets
            .last()
            .is_some_and(|executors| i32::try_from(started).unwrap_or(i32::MAX) >= executors.count);
        Ok(progress)
    }

    fn edited_fields(&self, places: &[PodSetLocation]) -> Vec<String> {
        let of_role = |place: &PodSetLocation| {
            ROLE_FIELDS
                .into_iter()
                .chain(["/template"])
                .map(|field| format!("{}{field}", place.pointer))
                .collect::<Vec<_>>()
        };
        places
            .iter()
            .flat_map(of_role)
            .chain([SHARED_SELECTOR, MOVED_SELECTOR, CONF].map(str::to_owned))
            .collect()
    }

    fn grant(&self, job: &mut Value, place: &PodSetLocation, grant: &Grant) -> Result<(), String> {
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
        let mut pod = pod_set_info::gather(role, ROLE_FIELDS);
        pod_set_info::merge(&mut pod, grant)?;
        pod_set_info::scatter(&pod, role, ROLE_FIELDS);
        Ok(())
    }

    fn restore(&self, _: &JobKind, job: &mut Value, places: &[PodSetLocation], original: &[PodSetInfo]) {
        let moved =
            job.pointer(MOVED_SELECTOR).and_then(|text| serde_json::from_str::<Value>(text.as_str()?).ok());
        let shared = moved.clone().or_else(|| job.pointer(SHARED_SELECTOR).cloned()).unwrap_or_default();
        for (place, pod_set_info) in places.iter().zip(original) {
            let selector = pod::inherited_selector(job, &place.name, &shared).into();
            let Some(role) = job.pointer_mut(&place.pointer) else { continue };
            let before = pod_set_info::gather(role, ROLE_FIELDS);
            let mut pod = before.clone();
            pod_set_info.restore(&mut pod, &[]);
            // The Workload's copy also has what the role only inherits.
            for field in ["/metadata/labels", "/metadata/annotations"] {
                let own = |key: &str| before.pointer(&json::pointer_to(field, key)).is_some();
                drop_inherited(&mut pod, field, role["template"].pointer(field).unwrap_or(&Value::Null), own);
            }
            drop_inherited(&mut pod, "/spec/nodeSelector", &selector, |_| false);
            drop_inherited_tolerations(&mut pod, &role["template"]);
            let had_gates = !before["spec"]["schedulingGates"].is_null();
            pod_set_info::scatter(&pod, role, ROLE_FIELDS);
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

/// The tolerations of the role's template come first in the list.
fn drop_inherited_tolerations(pod: &mut Value, template: &Value) {
    let inherited = json::items(&template["spec"]["tolerations"]);
    let Some(Value::Array(all)) = pod.pointer_mut("/spec/tolerations") else { return };
    let is_alike = |(a, b): &(&Value, &Value)| pod_set_info::known_part(a) == pod_set_info::known_part(b);
    let count = all.iter().zip(inherited).take_while(is_alike).count();
    all.drain(..count);
    if count > 0 && all.is_empty() {
        json::remove(pod, "/spec/tolerations");
    }
}
