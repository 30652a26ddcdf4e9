//! A planned write, and the request that carries it out.

use std::sync::Arc;

use berth_api::Time;
use berth_api::keys::{ADMISSION_MANAGER, POD_FINALIZER, PROVISIONING_CONTROLLER};
use berth_api::meta::{Condition, ObjectMeta};
use berth_api::resource::{Key, Resource};
use berth_api::v1beta2::{AdmissionCheckState, WorkloadStatus};
use berth_jobs::Edit;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::conditions::{ACTIVE, Moment, OWNED};
use super::draft::{Draft, Priority};
use super::events::Event;
use super::request::{Request, Verb};
use super::source::{Source, Target};
use super::versions::ObjectVersion;
use super::work_queue::Lane;

pub(crate) struct Write {
    pub(crate) lane: Lane,
    /// This object is written or read. It is not always the one whose plan this is.
    pub(crate) subject: Target,
    pub(crate) action: Action,
    /// They are recorded once the write is stored.
    pub(crate) events: Vec<(Target, Event)>,
    /// It only finds out whether the write would be accepted.
    pub(crate) dry_run: bool,
}

pub(crate) enum Action {
    Read,
    /// Reads the next owner above the subject, which is a job.
    ReadOwner {
        resource: Resource,
        key: Key,
        /// More than its metadata is needed.
        whole: bool,
    },
    /// Lists the unfinished pods in the subject's namespace that match this label selector.
    ListPods(String),
    Create {
        draft: Arc<Draft>,
        priority: Priority,
    },
    /// Writes a Workload's status. With `reserves`, the write takes quota.
    ApplyStatus {
        status: Box<WorkloadStatus>,
        reserves: bool,
        /// An outside dispatcher may own the list, and then leaving it out would not remove it.
        clears_nominations: bool,
        /// With the stored status, what differs from it is patched, whoever owns those fields.
        patches: Option<Arc<WorkloadStatus>>,
    },
    /// Applies the part of a status that this field manager owns.
    ApplyPart {
        manager: &'static str,
        status: Value,
    },
    /// Sets new counts for a Workload's pod sets.
    Resize(Vec<i32>),
    /// Applies every entry that the provisioning check owns.
    ApplyChecks(Vec<AdmissionCheckState>),
    /// Creates this object, which lacks only its `apiVersion` and `kind`.
    CreateObject(Value),
    /// Applies these JSON patch operations.
    Patch(Vec<Value>),
    /// Applies the JSON patch that gives a pod its domain.
    AssignDomain(Vec<Value>),
    PatchStatus(Vec<Value>),
    /// Merges this into the status, so that fields which Berth does not know stay.
    MergeStatus(Value),
    /// Takes the finalizer from that place of a pod, whatever else has changed in it.
    ReleaseLoosely(usize),
    /// Gives a job the whole status of its copy.
    Mirror(Value),
    EditJob(Edit),
    Delete,
    /// Deletes the subject with a grace period of so many seconds.
    DeleteWithin(i64),
}

pub(crate) fn add(path: &str, value: impl Serialize) -> Value {
    json!({"op": "add", "path": path, "value": value})
}

pub(crate) fn remove(path: &str) -> Value {
    json!({"op": "remove", "path": path})
}

/// Returns the merge patch from one status to another. Numbers and texts are always in it, since a stored zero cannot
/// be told from a field that was never written.
pub(crate) fn changes<T: Serialize>(stored: &T, next: &T) -> Value {
    fn between(stored: &Value, next: Value) -> Value {
        let (Value::Object(stored), Value::Object(mut next)) = (stored, next.clone()) else { return next };
        for (key, before) in stored {
            match next.remove(key) {
                Some(after) if after == *before && (after.is_array() || after.is_object()) => None,
                after => next.insert(key.clone(), after.map_or(Value::Null, |after| between(before, after))),
            };
        }
        next.into()
    }
    between(&json!(stored), json!(next))
}

impl Write {
    pub(crate) fn new(lane: Lane, subject: Target, action: Action) -> Self {
        Self { lane, subject, action, events: Vec::new(), dry_run: false }
    }

    /// Returns true if its subject goes with this write, or may go at any time after it.
    pub(crate) fn lets_go(&self, has_finalizer: bool) -> bool {
        let frees = |operation: &Value| {
            operation["path"].as_str().is_some_and(|it| it.starts_with("/metadata/finalizers"))
        };
        match &self.action {
            Action::Patch(operations) => operations.iter().any(frees),
            Action::Delete => !has_finalizer,
            _ => false,
        }
    }

    pub(crate) fn with(mut self, about: &Target, event: Event) -> Self {
        self.events.push((about.clone(), event));
        self
    }

    /// Each write is conditional on `object_version`, the version of the subject that it was planned from.
    pub(crate) fn request(&self, object_version: &ObjectVersion) -> Request {
        let (resource, key) = (self.subject.source.resource(), &self.subject.key);
        let version = object_version.version.to_string();
        let object = |mut body: Value| {
            body["apiVersion"] = json!(resource.api_version);
            body["kind"] = json!(resource.kind);
            body
        };
        let apply = |manager, status: Value| {
            let metadata = json!({"namespace": key.namespace(), "name": key.name(), "uid": object_version.uid, "resourceVersion": version});
            (Verb::Apply(manager), true, object(json!({"metadata": metadata, "status": status})))
        };
        let patch = |status: bool, operations: Value| {
            let may_patch =
                status || matches!(self.subject.source, Source::Workload | Source::Job(_) | Source::Pod);
            let guard = json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version});
            let body =
                std::iter::once(guard).chain(operations.as_array().into_iter().flatten().cloned()).collect();
            (if may_patch { Verb::Patch } else { Verb::PatchByUpdate }, status, body)
        };
        let merge = |status: &Value| {
            (Verb::MergePatch, true, json!({"metadata": {"resourceVersion": version}, "status": status}))
        };
        let (verb, status, body) = match &self.action {
            Action::Read => (Verb::Get, false, Value::Null),
            Action::ReadOwner { resource, key, whole } => {
                return Request::new(
                    if *whole { Verb::Get } else { Verb::GetMetadata },
                    resource,
                    key,
                    Value::Null,
                );
            }
            Action::ListPods(labels) => {
                let query = json!({"labelSelector": labels, "fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"});
                return Request::new(Verb::ListMetadata, &Source::Pod.resource(), &key.sibling(""), query);
            }
            Action::Create { draft, priority } => {
                (Verb::Create, false, object(json!(draft.workload(priority))))
            }
            Action::ApplyStatus { status, patches: Some(stored), .. } => {
                merge(&changes(&**stored, &**status))
            }
            Action::MergeStatus(status) => merge(status),
            Action::ApplyStatus { status, clears_nominations, .. } => {
                let mut owned = owned_part(status);
                if *clears_nominations {
                    owned["nominatedClusterNames"] = json!([]);
                }
                apply(ADMISSION_MANAGER, owned)
            }
            Action::Mirror(status) => patch(true, json!([add("/status", status)])),
            Action::ApplyPart { manager, status } => apply(manager, status.clone()),
            Action::Resize(counts) => {
                let set = |(index, count)| add(&format!("/spec/podSets/{index}/count"), count);
                patch(false, counts.iter().enumerate().map(set).collect())
            }
            Action::ApplyChecks(checks) => apply(PROVISIONING_CONTROLLER, json!({"admissionChecks": checks})),
            Action::CreateObject(body) => (Verb::Create, false, object(body.clone())),
            Action::Patch(operations) | Action::AssignDomain(operations) => patch(false, json!(operations)),
            Action::ReleaseLoosely(place) => {
                (Verb::Patch, false, loose_removal(*place, &object_version.uid).into())
            }
            Action::PatchStatus(operations) => patch(true, json!(operations)),
            Action::EditJob(edit) => patch(edit.status, json!(edit.patch)),
            Action::Delete | Action::DeleteWithin(_) => {
                let preconditions = json!({"uid": object_version.uid, "resourceVersion": version});
                let mut options = json!({"propagationPolicy": "Background", "preconditions": preconditions});
                if let Action::DeleteWithin(seconds) = self.action {
                    options["gracePeriodSeconds"] = json!(seconds);
                }
                (Verb::Delete, false, options)
            }
        };
        Request { verb, resource: resource.clone(), key: key.clone(), status, dry_run: self.dry_run, body }
    }
}

/// Returns everything that `kueue-admission` owns. What an apply leaves out is deleted, so none may send less.
fn owned_part(status: &WorkloadStatus) -> Value {
    let mut owned = status.clone();
    owned.conditions.retain(|condition| OWNED.contains(&condition.kind.as_str()));
    owned.reclaimable_pods.clear();
    // Applying an empty object in place of a filled one turns it into a null, which the schema refuses.
    owned.requeue_state.take_if(|state| *state == Default::default());
    json!(owned)
}

/// Sets the Active condition of an object whose status is only its conditions.
pub(crate) fn activity_write(
    target: &Target,
    metadata: &ObjectMeta,
    stored: &[Condition],
    (active, reason, message): (bool, &str, &str),
    now: Timestamp,
) -> Option<Write> {
    let mut conditions = stored.to_vec();
    let at = Moment { time: Time::truncated(now), generation: metadata.generation };
    at.set(&mut conditions, ACTIVE, active, reason, message);
    let status = (conditions != stored).then(|| serde_json::json!({"conditions": conditions}))?;
    Some(Write::new(Lane::Tidy, target.clone(), Action::MergeStatus(status)))
}

/// Removes only Berth's finalizer. The patch is bound to one version, so the place cannot have moved.
pub(crate) fn removal(place: usize) -> Vec<Value> {
    vec![remove(&format!("/metadata/finalizers/{place}"))]
}

/// Removes Berth's finalizer from a pod at any version. It fails if that has moved, so it never takes another's.
pub(super) fn loose_removal(place: usize, uid: &str) -> Vec<Value> {
    let expected =
        [("/metadata/uid".to_owned(), uid), (format!("/metadata/finalizers/{place}"), POD_FINALIZER)];
    let tests = expected.map(|(path, value)| json!({"op": "test", "path": path, "value": value}));
    tests.into_iter().chain(removal(place)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_status_keeps_what_was_not_read_of_it() {
        let (read, next) = (
            json!({"list": [1], "gone": 1, "inner": {"a": 1}}),
            json!({"list": [1], "zero": 0, "inner": {"b": 2}}),
        );
        let mut stored =
            json!({"list": [1, "more"], "gone": 1, "inner": {"a": 1, "new": true}, "later": "x"});
        json_patch::merge(&mut stored, &changes(&read, &next));
        assert_eq!(
            stored,
            json!({"list": [1, "more"], "zero": 0, "inner": {"b": 2, "new": true}, "later": "x"})
        );
    }

    #[test]
    fn a_loose_removal_fits_any_version_of_its_pod_in_which_ours_has_not_moved() {
        let patch: json_patch::Patch = serde_json::from_value(loose_removal(1, "a").into()).unwrap();
        let left = |uid: &str, finalizers: [&str; 2]| {
            let mut pod = json!({"metadata": {"uid": uid, "resourceVersion": "9", "finalizers": finalizers}});
            json_patch::patch(&mut pod, &patch).ok().map(|()| pod["metadata"]["finalizers"].take())
        };
        assert_eq!(left("a", ["other", POD_FINALIZER]), Some(json!(["other"])));
        assert_eq!(left("a", [POD_FINALIZER, "other"]), None);
        assert_eq!(left("b", ["other", POD_FINALIZER]), None);
    }
}
