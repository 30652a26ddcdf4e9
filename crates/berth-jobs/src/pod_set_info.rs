//! The parts of a pod template that starting a job adds to, and stopping it puts back.

use berth_api::meta::Toleration;
use berth_api::{Map, SmolStr, keys};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::json;
use crate::run::Grant;

const LABELS: &str = "/metadata/labels";
const ANNOTATIONS: &str = "/metadata/annotations";
const NODE_SELECTOR: &str = "/spec/nodeSelector";
const TOLERATIONS: &str = "/spec/tolerations";
const SCHEDULING_GATES: &str = "/spec/schedulingGates";

/// Keys that only a start writes. One left from an earlier run is replaced, not a conflict.
const OWN_KEYS: [&str; 5] = [
    keys::WORKLOAD_SLICE_NAME,
    keys::POD_SET_LABEL,
    keys::LOCAL_QUEUE_LABEL,
    keys::CLUSTER_QUEUE_LABEL,
    keys::WORKLOAD_ANNOTATION,
];

/// The prefixes of the annotations that an admission or its ProvisioningRequest adds.
const ADMISSION_PREFIXES: [&str; 2] = ["kueue.x-k8s.io/", "autoscaling.x-k8s.io/"];
/// The domain of the keys by which JobSet gives a Job nodes of its own.
const JOB_SET_DOMAIN: &str = "jobset.sigs.k8s.io/";

/// A Workload's copy of those parts of one pod set, as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodSetInfo {
    pub(crate) count: i32,
    template: Box<str>,
}

impl PodSetInfo {
    pub(crate) const FIELDS: [&str; 5] = [LABELS, ANNOTATIONS, NODE_SELECTOR, TOLERATIONS, SCHEDULING_GATES];

    pub fn new(count: i32, template: &Value) -> Self {
        let mut kept = Value::Null;
        for field in Self::FIELDS {
            json::project(template, field, &mut kept);
        }
        Self { count, template: kept.to_string().into() }
    }

    /// Stands for a pod set that the Workload lacks. No start has written to it, so restoring it changes nothing.
    pub fn none(count: i32) -> Self {
        Self { count, template: Box::default() }
    }

    pub fn label(&self, key: &str) -> Option<SmolStr> {
        self.template()["metadata"]["labels"][key].as_str().map(SmolStr::from)
    }

    pub(crate) fn template(&self) -> Value {
        serde_json::from_str(&self.template).unwrap_or_default()
    }

    pub fn restore(&self, template: &mut Value, generated_labels: &[&str]) {
        if self.template.is_empty() {
            return;
        }
        let mut wanted = self.template();
        for pointer in generated_labels.iter().map(|label| json::pointer_to(LABELS, label)) {
            if let Some(value) = template.pointer(&pointer) {
                json::set(&mut wanted, &pointer, value.clone());
            }
        }
        let had_metadata = filled(template, "/metadata").is_some();
        for field in Self::FIELDS {
            match (wanted.pointer(field).filter(|value| !value.is_null()), filled(template, field)) {
                (Some(Value::Array(items)), Some(present)) => {
                    // The job's own item may have fields that the Workload's copy lost.
                    let own = |(index, item)| {
                        Some(&present[index])
                            .filter(|own| known_part(own) == known_part(item))
                            .unwrap_or(item)
                            .clone()
                    };
                    let items = items.iter().enumerate().map(own).collect();
                    json::set(template, field, items);
                }
                (Some(value), present) if present.or(filled(&wanted, field)).is_some() => {
                    json::set(template, field, value.clone())
                }
                (None, Some(_)) => json::remove(template, field),
                _ => {}
            }
        }
        if had_metadata && filled(template, "/metadata").is_none() && wanted["metadata"].is_null() {
            json::remove(template, "/metadata");
        }
    }

    /// Removes an admission from a child's template, which the operator has added to and so cannot be restored. Labels
    /// are left alone, since the next admission overwrites them all.
    pub(crate) fn remove_admission(&self, template: &mut Value) {
        let original = self.template();
        let is_own = |field: &str, key: &str| original.pointer(&json::pointer_to(field, key)).is_some();
        let has_own = |field: &str, item: &Value| {
            let mut items = original.pointer(field).into_iter().flat_map(json::items);
            items.any(|own| known_part(own) == known_part(item))
        };
        let is_operators = |key: &str| key.contains(JOB_SET_DOMAIN);
        let is_admissions = |key: &str| {
            !OWN_KEYS.contains(&key) && ADMISSION_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
        };
        if let Some(Value::Object(entries)) = template.pointer_mut(NODE_SELECTOR) {
            entries.retain(|key, _| is_own(NODE_SELECTOR, key) || is_operators(key));
        }
        if let Some(Value::Object(entries)) = template.pointer_mut(ANNOTATIONS) {
            entries.retain(|key, _| is_own(ANNOTATIONS, key) || !is_admissions(key));
        }
        if let Some(Value::Array(items)) = template.pointer_mut(TOLERATIONS) {
            items.retain(|item| has_own(TOLERATIONS, item) || item["key"].as_str().is_some_and(is_operators));
        }
        if let Some(Value::Array(items)) = template.pointer_mut(SCHEDULING_GATES) {
            items.retain(|item| has_own(SCHEDULING_GATES, item) || item["name"] != keys::TOPOLOGY_GATE);
        }
    }
}

/// Returns the fields of a toleration or a scheduling gate that a Workload keeps.
pub(crate) fn known_part(item: &Value) -> Value {
    json::pick(item, &["name", "key", "operator", "value", "effect", "tolerationSeconds"])
}

/// Builds a pod template from an object that keeps each of [`PodSetInfo::FIELDS`] at its entry in `places`.
pub(crate) fn gather(object: &Value, places: [&str; 5]) -> Value {
    let mut template = json!({});
    copy(object, &mut template, places.into_iter().zip(PodSetInfo::FIELDS));
    template
}

/// The inverse of [`gather`].
pub(crate) fn scatter(template: &Value, object: &mut Value, places: [&str; 5]) {
    copy(template, object, PodSetInfo::FIELDS.into_iter().zip(places));
}

fn copy<'a>(source: &Value, target: &mut Value, fields: impl Iterator<Item = (&'a str, &'a str)>) {
    for (from, to) in fields {
        match source.pointer(from) {
            Some(value) => json::set(target, to, value.clone()),
            None => json::remove(target, to),
        }
    }
}

fn filled<'a>(template: &'a Value, field: &str) -> Option<&'a Value> {
    json::at(template, field).filter(|value| match value {
        Value::Object(entries) => !entries.is_empty(),
        Value::Array(items) => !items.is_empty(),
        _ => false,
    })
}

impl Grant {
    /// Adds the grant to a pod template outside any job. The error describes a key that is set to something else.
    pub fn add_to(&self, template: &mut Value) -> Result<(), String> {
        merge(template, self)
    }
}

/// Adds what `grant` brings. The error describes a key that the template sets to something else.
pub(crate) fn merge(template: &mut Value, grant: &Grant) -> Result<(), String> {
    for update in &grant.updates {
        merge_map(template, LABELS, &update.labels)?;
        merge_map(template, ANNOTATIONS, &update.annotations)?;
        merge_map(template, NODE_SELECTOR, &update.node_selector)?;
        for toleration in &update.tolerations {
            let same = |item: &Value| {
                Toleration::deserialize(item).is_ok_and(|present| tolerate_alike(&present, toleration))
            };
            add_missing(template, TOLERATIONS, json!(toleration), same);
        }
    }
    for gate in &grant.scheduling_gates {
        add_missing(template, SCHEDULING_GATES, json!({"name": gate}), |item| item["name"] == gate.as_str());
    }
    Ok(())
}

fn merge_map(template: &mut Value, field: &str, entries: &Map<SmolStr>) -> Result<(), String> {
    for (key, value) in entries {
        let pointer = json::pointer_to(field, key);
        match template.pointer(&pointer) {
            Some(present) if present != value.as_str() && !OWN_KEYS.contains(&key.as_str()) => {
                let field = field.trim_start_matches('/').replace('/', ".");
                return Err(format!("{field}[{key}] is {present}, but the admission needs {value:?}"));
            }
            _ => json::set(template, &pointer, value.as_str().into()),
        }
    }
    Ok(())
}

fn add_missing(template: &mut Value, field: &str, item: Value, same: impl Fn(&Value) -> bool) {
    if !template.pointer(field).is_some_and(|items| json::items(items).any(same)) {
        json::push(template, field, item);
    }
}

fn tolerate_alike(a: &Toleration, b: &Toleration) -> bool {
    let operator = |toleration: &Toleration| {
        if toleration.operator.is_empty() { "Equal".into() } else { toleration.operator.clone() }
    };
    (&a.key, operator(a), &a.value, &a.effect) == (&b.key, operator(b), &b.value, &b.effect)
}
