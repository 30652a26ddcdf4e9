//! What deleting an object does to it: finalizers, grace periods and propagation.

use std::sync::Arc;

use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::catalog::Resource;
use crate::json::Json;
use crate::kinds::{self, DEFINITIONS};
use crate::store::{State, Stored};

pub(crate) const ORPHAN: &str = "orphan";
pub(crate) const FOREGROUND: &str = "foregroundDeletion";
pub(crate) const DEFINITION_CLEANUP: &str = "customresourcecleanup.apiextensions.k8s.io";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Propagation {
    Orphan,
    Foreground,
    Background,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Deletion {
    pub propagation: Option<Propagation>,
    pub grace_seconds: Option<i64>,
    pub dry_run: bool,
}

pub(crate) enum Deleted {
    Gone(Arc<Stored>),
    Pending(Arc<Stored>),
}

/// Whether a deleted object has nothing left to wait for.
pub(crate) fn is_released(resource: &str, object: &Value) -> bool {
    object.is_deleting()
        && object.meta("finalizers").items().is_empty()
        && object.meta("deletionGracePeriodSeconds").int() == 0
        && (resource != "namespaces" || object["spec"]["finalizers"].items().is_empty())
}

impl State {
    pub(crate) fn delete(
        &mut self,
        resource: &Resource,
        stored: &Arc<Stored>,
        deletion: Deletion,
    ) -> Deleted {
        let marked = self.marked(resource, &stored.value, deletion);
        if is_released(&resource.name, &marked) {
            if deletion.dry_run {
                return Deleted::Gone(stored.clone());
            }
            self.commit(&resource.name, stored.key(), None);
            let last = if &*resource.name == "pods" { marked } else { Value::clone(&stored.value) };
            return Deleted::Gone(Stored::at_revision(last, stored.entries.clone(), self.revision));
        }
        Deleted::Pending(if deletion.dry_run || marked == *stored.value {
            Stored::new(marked, stored.entries.clone())
        } else {
            self.save(&resource.name, marked, stored.entries.clone())
        })
    }

    fn marked(&self, resource: &Resource, live: &Value, deletion: Deletion) -> Value {
        let mut object = live.clone();
        let grace = if &*resource.name == "pods" {
            kinds::pod::grace_seconds(live, deletion.grace_seconds)
        } else {
            0
        };
        let current_grace = live.meta("deletionGracePeriodSeconds").as_i64();
        if live.is_deleting() && current_grace.is_some_and(|current| current > 0 && current <= grace) {
            return object;
        }
        set_propagation(resource, &mut object, deletion.propagation);
        if current_grace != Some(0) {
            let deadline = self.now_in_seconds().checked_add(SignedDuration::from_secs(grace));
            object.set(
                &["metadata", "deletionTimestamp"],
                deadline.unwrap_or(self.now_in_seconds()).to_string(),
            );
            object.set(&["metadata", "deletionGracePeriodSeconds"], grace);
        }
        if live.is_deleting() {
            return object;
        }
        if let Some(generation) = live.meta("generation").as_i64() {
            object.set(&["metadata", "generation"], generation.saturating_add(1));
        }
        match &*resource.name {
            "namespaces" => object.set(&["status", "phase"], "Terminating"),
            DEFINITIONS => {
                object.append(&["metadata", "finalizers"], DEFINITION_CLEANUP);
                let terminating = json!({"type": "Terminating", "status": "True", "reason": "InstanceDeletionPending",
                    "lastTransitionTime": self.now_in_seconds().to_string()});
                object.append(&["status", "conditions"], terminating);
            }
            _ => {}
        }
        object
    }
}

fn set_propagation(resource: &Resource, object: &mut Value, asked: Option<Propagation>) {
    let finalizers = object.meta("finalizers");
    let wanted = match asked {
        _ if &*resource.name == "events" => return,
        Some(Propagation::Orphan) => Some(ORPHAN),
        Some(Propagation::Foreground) => Some(FOREGROUND),
        Some(Propagation::Background) => None,
        None if finalizers.lists(ORPHAN) || finalizers.lists(FOREGROUND) => return,
        None => resource.behavior.orphans_by_default.then_some(ORPHAN),
    };
    if wanted.is_none_or(|wanted| !finalizers.lists(wanted)) {
        let kept = finalizers.texts().filter(|name| ![ORPHAN, FOREGROUND].contains(name));
        let finalizers = kept.chain(wanted).map(Value::from).collect();
        object.set_list(&["metadata", "finalizers"], finalizers);
    }
}
