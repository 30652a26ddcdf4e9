//! The changes by which a job or a pod could run past its queue. Controllers make such changes, and tenants may not.

use berth_api::config::Settings;
use berth_api::field::{FieldError, Path};
use berth_api::keys;
use serde_json::Value;

use crate::job::{RunState, run_state};
use crate::json;
use crate::kind::{JobKind, Reading};
use crate::pods::shape_changes;
use crate::slot::Slot;

/// What ties a pod to the Workload that pays for it.
const MARKS: [(&str, &str); 10] = [
    ("labels", keys::MANAGED_LABEL),
    ("labels", keys::POD_SET_LABEL),
    ("labels", keys::POD_GROUP_NAME),
    ("labels", keys::PREBUILT_WORKLOAD),
    ("annotations", keys::WORKLOAD_ANNOTATION),
    ("annotations", keys::WORKLOAD_SLICE_NAME),
    ("annotations", keys::POD_GROUP_NAME),
    ("annotations", keys::PREBUILT_WORKLOAD),
    ("annotations", keys::ROLE_HASH),
    ("annotations", keys::POD_SUSPENDING_PARENT),
];

/// A job before and after an update.
#[derive(Clone, Copy)]
pub struct Update<'a> {
    pub kind: &'a JobKind,
    pub new: &'a Value,
    pub old: &'a Value,
    /// The object that [`JobKind::dependency`] names, if that exists.
    pub dependency: Option<&'a Value>,
    pub settings: &'a Settings,
}

impl<'a> Update<'a> {
    /// Whether the job has a Workload of its own, unless another job controls it.
    pub fn is_queued(self) -> bool {
        let queue = self.new["metadata"]["labels"][keys::QUEUE_LABEL].as_str().unwrap_or_default();
        (self.settings.manage_jobs_without_queue_name || !queue.is_empty())
            && !self.kind.shape.is_ignored(self.reading(self.new))
    }

    /// What a tenant may not do. A child is resumed by its parent's controller, so suspending it excuses nothing.
    pub fn guarded_changes(self, is_child: bool) -> Vec<FieldError> {
        let runs = |job| run_state(self.kind, job).is_ok_and(|state| state == RunState::Running);
        if runs(self.new) && !runs(self.old) {
            let cause = "a queued job is started when it is admitted";
            return vec![FieldError::forbidden(json::path(&self.kind.suspend.pointer), cause)];
        }
        if !runs(self.new) && !is_child {
            return Vec::new();
        }
        if !runs(self.new) && runs(self.old) {
            let cause = "the child of a queued job is stopped with its owner";
            return vec![FieldError::forbidden(json::path(&self.kind.suspend.pointer), cause)];
        }
        let (new, old) = (self.slots(self.new), self.slots(self.old));
        let is_elastic = self.reading(self.old).is_elastic();
        let changes = new.iter().flat_map(|slot| {
            let (path, before) = (json::path(&slot.origin), find(&old, slot));
            let mut errors = before.map_or_else(Vec::new, |before| {
                let shape =
                    shape_changes(&slot.template["spec"], &before.template["spec"], &path.child("spec"));
                [shape, guarded_pod_changes(&slot.template, &before.template, &path)].concat()
            });
            if before.is_none_or(|before| slot.count > before.count && !is_elastic) {
                let cause = match is_child {
                    true => "cannot get more pods than its owner was admitted for",
                    false => "can get more pods only in a change that also suspends the job",
                };
                errors.push(FieldError::forbidden("spec", format!("pod set {} {cause}", slot.place.name)));
            }
            errors
        });
        changes.collect()
    }

    /// Whether a pod set that cannot be resized while it runs is to have more pods.
    pub fn adds_pods(self) -> bool {
        !self.grown().is_empty()
    }

    /// Nobody may give a child more pods than its owner has in the pod set of the same name.
    pub fn exceeds(self, owner_kind: &JobKind, owner: &Value) -> Vec<FieldError> {
        let it = Reading { kind: owner_kind, job: owner, dependency: None, gates: &self.settings.gates };
        let allowed = it.slots().ok().filter(|_| !it.is_elastic()).unwrap_or_default();
        let exceeding = self.grown().into_iter().filter_map(|slot| {
            let most = find(&allowed, &slot).filter(|it| slot.count > it.count)?.count;
            let (name, owner) = (&slot.place.name, &owner_kind.resource.kind);
            let cause = format!(
                "pod set {name} would have {} pods, and its {owner} is charged for {most}",
                slot.count
            );
            Some(FieldError::forbidden("spec", cause))
        });
        exceeding.collect()
    }

    fn grown(self) -> Vec<Slot<'a>> {
        if self.new["spec"] == self.old["spec"] || self.reading(self.old).is_elastic() {
            return Vec::new();
        }
        let (mut new, old) = (self.slots(self.new), self.slots(self.old));
        new.retain(|slot| find(&old, slot).is_none_or(|before| slot.count > before.count));
        new
    }

    fn reading(self, job: &'a Value) -> Reading<'a> {
        Reading { kind: self.kind, job, dependency: self.dependency, gates: &self.settings.gates }
    }

    /// A job whose pod sets cannot be read is refused for that.
    fn slots(self, job: &'a Value) -> Vec<Slot<'a>> {
        self.reading(job).slots().unwrap_or_default()
    }
}

fn find<'s, 'a>(slots: &'s [Slot<'a>], namesake: &Slot) -> Option<&'s Slot<'a>> {
    slots.iter().find(|slot| slot.place.name == namesake.place.name)
}

/// What a tenant may not do to a pod or a pod template. `path` leads to it.
pub fn guarded_pod_changes(new: &Value, old: &Value, path: &Path) -> Vec<FieldError> {
    let changed =
        MARKS.into_iter().filter(|(map, key)| new["metadata"][map][key] != old["metadata"][map][key]);
    let marks = changed.map(|(map, key)| {
        FieldError::forbidden(
            path.child("metadata").child(map).key(key),
            "ties a pod to its Workload, and cannot be changed",
        )
    });
    let has =
        |pod: &Value, gate: &str| json::items(&pod["spec"]["schedulingGates"]).any(|it| it["name"] == gate);
    let opened = keys::SCHEDULING_GATES.into_iter().filter(|gate| has(old, gate) && !has(new, gate));
    let gates = opened.map(|gate| {
        FieldError::forbidden(
            path.child("spec.schedulingGates"),
            format!("{gate} is removed when the pod is admitted"),
        )
    });
    marks.chain(gates).collect()
}
