//! The descriptions that an administrator keeps in ConfigMaps, and which of them are in force.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_api::SmolStr;
use serde_json::{Value, json};

use crate::json;
use crate::kind::JobKind;

/// Marks a ConfigMap whose one entry is a description. Its value does not matter.
pub const DESCRIPTION_LABEL: &str = "berth/job-kind";
/// The last good description, for a manager that starts while the ConfigMap has a bad one.
const LAST_GOOD: &str = "berth/last-good-job-kind";
const MAX_KINDS: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    by_name: BTreeMap<SmolStr, Entry>,
}

#[derive(Clone, Debug)]
struct Entry {
    created: SmolStr,
    good: Option<(String, Arc<JobKind>)>,
    fault: Option<String>,
    /// The JSON patch operation that would bring [`LAST_GOOD`] up to date.
    unsaved: Option<Value>,
}

/// Whether one ConfigMap's description is in force.
#[derive(Clone, Debug)]
pub struct DescriptionStatus {
    /// The kind that is queued because of this ConfigMap.
    pub in_force: Option<Arc<JobKind>>,
    pub problem: Option<String>,
    /// A JSON patch operation that the ConfigMap still needs.
    pub unsaved: Option<Value>,
}

impl Catalog {
    pub fn store(&mut self, name: &str, config_map: &Value) {
        let earlier = self.by_name.remove(name).and_then(|entry| entry.good);
        // The same text gives the same `Arc`, so that no job is read again because of it.
        let read = |text: &str| match &earlier {
            Some(good) if good.0 == text => Ok(good.clone()),
            _ => JobKind::describe(text.as_bytes()).map(|kind| (text.to_owned(), Arc::new(kind))),
        };
        let entries: Vec<_> = config_map["data"].as_object().into_iter().flatten().collect();
        let current = match entries[..] {
            [(key, Value::String(text))] => read(text).map_err(|error| format!("data[{key}]: {error}")),
            _ => Err(format!("data must have exactly one entry, the description, but has {}", entries.len())),
        };
        let annotations = &config_map["metadata"]["annotations"];
        let saved = annotations[LAST_GOOD].as_str();
        let good = current.clone().ok().or_else(|| earlier.clone()).or_else(|| read(saved?).ok());
        let unsaved = good.as_ref().filter(|(text, _)| saved != Some(text)).map(|(text, _)| match annotations.is_object() {
            true => json!({"op": "add", "path": json::pointer_to("/metadata/annotations", LAST_GOOD), "value": text}),
            false => json!({"op": "add", "path": "/metadata/annotations", "value": {LAST_GOOD: text}}),
        });
        let created = config_map["metadata"]["creationTimestamp"].as_str().unwrap_or_default().into();
        self.by_name.insert(name.into(), Entry { created, good, fault: current.err(), unsaved });
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str) -> bool) {
        self.by_name.retain(|name, _| keep(name));
    }

    pub fn names(&self) -> impl Iterator<Item = &SmolStr> {
        self.by_name.keys()
    }

    /// Returns the kinds in force, with the names of their ConfigMaps. Of two descriptions of one kind, the older wins.
    fn winners(&self) -> Vec<(&SmolStr, &Arc<JobKind>)> {
        let mut by_age: Vec<_> = self.by_name.iter().collect();
        by_age.sort_by_key(|(_, entry)| &entry.created);
        let mut winners: Vec<(_, &Arc<JobKind>)> = Vec::new();
        for (name, (_, kind)) in
            by_age.into_iter().filter_map(|(name, entry)| Some((name, entry.good.as_ref()?)))
        {
            if winners.len() < MAX_KINDS && !winners.iter().any(|(_, other)| same_kind(kind, other)) {
                winners.push((name, kind));
            }
        }
        winners
    }

    pub fn in_force(&self) -> Vec<Arc<JobKind>> {
        self.winners().into_iter().map(|(_, kind)| Arc::clone(kind)).collect()
    }

    pub fn status(&self, name: &str) -> Option<DescriptionStatus> {
        let (entry, winners) = (self.by_name.get(name)?, self.winners());
        let in_force = winners.iter().find(|(winner, _)| *winner == name).map(|(_, kind)| Arc::clone(kind));
        let problem = match (&entry.fault, &entry.good, &in_force) {
            (Some(fault), _, Some(_)) => Some(format!("the last good description stays in force: {fault}")),
            (Some(fault), _, None) => Some(fault.clone()),
            (None, Some((_, kind)), None) => {
                Some(match winners.iter().find(|(_, other)| same_kind(kind, other)) {
                    Some((other, _)) => format!("ConfigMap {other} already describes {}", kind.resource.kind),
                    None => format!("at most {MAX_KINDS} kinds can be described"),
                })
            }
            (None, ..) => None,
        };
        Some(DescriptionStatus { in_force, problem, unsaved: entry.unsaved.clone() })
    }
}

fn same_kind(a: &JobKind, b: &JobKind) -> bool {
    a.resource.is(&b.resource.api_version, &b.resource.kind)
}
