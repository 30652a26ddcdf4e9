//! The changes by which a job or a pod could run past its queue. Controllers make such changes, and tenants may not.

use berth_api::config::Settings;
use berth_api::field::{FieldError, Path};
use berth_api::keys;
use serde_json::Value;

use crate::job::{RunState, run_state};
use crate::job_pod_set::JobPodSet;
use crate::json;
use crate::kind::{JobInput, JobKind};
use crate::pods::shape_changes;

/// The labels and annotations that tie a pod to its Workload.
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
    /// Returns true if the job has a Workload of its own, unless another job controls it.
    pub fn is_queued(self) -> bool {
        let queue = self.new["metadata"]["labels"][keys::QUEUE_LABEL].as_str().unwrap_or_default();
        (self.settings.manage_jobs_without_queue_name || !queue.is_empty())
            && !self.kind.adapter.is_ignored(self.input(self.new))
    }

    /// Returns the changes that a tenant may not make. A parent's controller resumes its child, so a suspended child is
    /// guarded too.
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
        let (new, old) = (self.job_pod_sets(self.new), self.job_pod_sets(self.old));
        let is_elastic = self.input(self.old).is_elastic();
        let changes = new.iter().flat_map(|job_pod_set| {
            let (path, before) = (json::path(&job_pod_set.origin), find(&old, job_pod_set));
            let mut errors = before.map_or_else(Vec::new, |before| {
                let shape = shape_changes(
                    &job_pod_set.template["spec"],
                    &before.template["spec"],
                    &path.child("spec"),
                );
                [shape, guarded_pod_changes(&job_pod_set.template, &before.template, &path)].concat()
            });
            if before.is_none_or(|before| job_pod_set.count > before.count && !is_elastic) {
                let cause = match is_child {
                    true => "cannot get more pods than its owner was admitted for",
                    false => "can get more pods only in a change that also suspends the job",
                };
                errors.push(FieldError::forbidden(
                    "spec",
                    format!("pod set {} {cause}", job_pod_set.place.name),
                ));
            }
            errors
        });
        changes.collect()
    }

    /// Returns true if the update adds pods to a pod set that cannot be resized while it runs.
    pub fn adds_pods(self) -> bool {
        !self.grown().is_empty()
    }

    /// Nobody may give a child more pods than its owner has in the pod set of the same name.
    pub fn exceeds(self, owner_kind: &JobKind, owner: &Value) -> Vec<FieldError> {
        let it = JobInput { kind: owner_kind, job: owner, dependency: None, gates: &self.settings.gates };
        let allowed = it.job_pod_sets().ok().filter(|_| !it.is_elastic()).unwrap_or_default();
        let exceeding = self.grown().into_iter().filter_map(|job_pod_set| {
            let most = find(&allowed, &job_pod_set).filter(|it| job_pod_set.count > it.count)?.count;
            let (name, owner) = (&job_pod_set.place.name, &owner_kind.resource.kind);
            let cause = format!(
                "pod set {name} would have {} pods, and its {owner} is charged for {most}",
                job_pod_set.count
            );
            Some(FieldError::forbidden("spec", cause))
        });
        exceeding.collect()
    }

    fn grown(self) -> Vec<JobPodSet<'a>> {
        if self.new["spec"] == self.old["spec"] || self.input(self.old).is_elastic() {
            return Vec::new();
        }
        let (mut new, old) = (self.job_pod_sets(self.new), self.job_pod_sets(self.old));
        new.retain(|job_pod_set| {
            find(&old, job_pod_set).is_none_or(|before| job_pod_set.count > before.count)
        });
        new
    }

    fn input(self, job: &'a Value) -> JobInput<'a> {
        JobInput { kind: self.kind, job, dependency: self.dependency, gates: &self.settings.gates }
    }

    /// Errors are ignored here, since validation refuses a job whose pod sets cannot be read.
    fn job_pod_sets(self, job: &'a Value) -> Vec<JobPodSet<'a>> {
        self.input(job).job_pod_sets().unwrap_or_default()
    }
}

fn find<'s, 'a>(job_pod_sets: &'s [JobPodSet<'a>], wanted: &JobPodSet) -> Option<&'s JobPodSet<'a>> {
    job_pod_sets.iter().find(|job_pod_set| job_pod_set.place.name == wanted.place.name)
}

/// Returns the changes that a tenant may not make to the pod or pod template at `path`.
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
