//! A small leading store for tests: the ClusterQueue `cq` with four cores, behind the LocalQueue `team/main`.

use std::sync::Arc;

use berth_api::KueueVersion;
use berth_api::Time;
use berth_api::config::Settings;
use berth_api::resource::Key;
use berth_engine::WorkloadId;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Mode, Store, WorkloadEntry};
use crate::base::{Effect, Effects, ObjectVersion, Plan, RawObject, Source, Target};

pub(crate) const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

pub(crate) fn ago(seconds: i64) -> Time {
    Time(NOW - jiff::SignedDuration::from_secs(seconds))
}

pub(crate) fn key(name: &str) -> Key {
    Key::new("team", name)
}

pub(crate) fn merged(mut base: Value, patch: &Value) -> Value {
    json_patch::merge(&mut base, patch);
    base
}

pub(crate) fn parsed<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

/// Returns a status with one core of quota if it has `QuotaReserved`, and with these conditions, true for a minute.
/// `Evicted=Preempted` gives a condition its reason.
pub(crate) fn status(conditions: &str) -> Value {
    let condition = |text: &str| {
        let (kind, reason) = text.split_once('=').unwrap_or((text, text));
        json!({"type": kind, "status": "True", "reason": reason, "message": "", "lastTransitionTime": ago(60)})
    };
    let assignment =
        json!({"name": "main", "count": 1, "flavors": {"cpu": "default"}, "resourceUsage": {"cpu": "1"}});
    let admission = conditions
        .contains("QuotaReserved")
        .then(|| json!({"clusterQueue": "cq", "podSetAssignments": [assignment]}));
    json!({"conditions": conditions.split_whitespace().map(condition).collect::<Vec<_>>(), "admission": admission})
}

fn template() -> Value {
    json!({"spec": {"containers": [{"name": "main", "image": "none", "resources": {"requests": {"cpu": "1"}}}]}})
}

/// Returns the Workload `team/w`, of one pod of one core.
pub(crate) fn workload(patch: &Value) -> Value {
    let metadata = json!({"namespace": "team", "name": "w", "uid": "w", "creationTimestamp": ago(600)});
    let spec =
        json!({"queueName": "main", "podSets": [{"name": "main", "count": 1, "template": template()}]});
    merged(json!({"metadata": metadata, "spec": spec}), patch)
}

/// Returns the metadata that makes the Job `team/j` a Workload's controller.
pub(crate) fn owned_by_job() -> Value {
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "j", "controller": true});
    json!({"ownerReferences": [owner], "finalizers": ["kueue.x-k8s.io/resource-in-use"]})
}

pub(crate) fn with_raw<T>(target: &Target, object: &Value, read: impl FnOnce(&RawObject) -> T) -> T {
    read(&RawObject { target, uid: &target.key.name().into(), json: object.to_string().as_bytes(), now: NOW })
}

pub(crate) fn enqueued(effects: &mut Effects) -> Vec<Target> {
    let target = |effect| if let Effect::Enqueue(target) = effect { Some(target) } else { None };
    effects.take().into_iter().filter_map(target).collect()
}

/// Checks a plan against `VERB KIND: PART OF THE BODY`, or against `nothing`.
#[track_caller]
pub(crate) fn check_plan(case: &str, plan: impl Into<Plan>, expected: &str) {
    let request = plan.into().write.map(|write| write.request(&ObjectVersion::default()));
    let found =
        request.map_or("nothing".to_owned(), |it| format!("{:?} {}: {}", it.verb, it.resource.kind, it.body));
    let (head, part) = expected.split_once(": ").unwrap_or((expected, ""));
    let (verb, kind) = head.split_once(' ').unwrap_or((head, ""));
    let is_of_kind = found.split(": ").next().is_some_and(|head| head.ends_with(kind));
    assert!(
        found.starts_with(verb) && is_of_kind && found.contains(part),
        "{case}: expected {expected}, found {found}"
    );
}

impl Store {
    /// `configuration` and `queue` are merged into an empty Configuration and into the ClusterQueue.
    pub(crate) fn for_test(configuration: &Value, queue: &Value) -> Self {
        let base = json!({"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", "integrations": {"frameworks": ["batch/job"]}});
        let settings =
            Settings::from_value(KueueVersion::V0_19, merged(base, configuration), None, None).unwrap();
        let mut store = Self::new(Arc::new(settings), Mode::Leading);
        store.assume_loaded();
        store
            .namespaces
            .insert("team".into(), [("kubernetes.io/metadata.name".into(), "team".into())].into());
        store.put_flavor(&"default".into(), Some(parsed(json!({"metadata": {"name": "default"}}))));
        let flavor = json!({"name": "default", "resources": [{"name": "cpu", "nominalQuota": "4"}]});
        let spec = json!({"namespaceSelector": {}, "resourceGroups": [{"coveredResources": ["cpu"], "flavors": [flavor]}]});
        let queue = merged(json!({"metadata": {"name": "cq"}, "spec": spec}), queue);
        store.put_cluster_queue(&"cq".into(), Some((parsed(queue), None)));
        store.read_annotations(&Source::ClusterQueue.named("cq"));
        store.set_stop_policy("None");
        store
    }

    /// Stores the LocalQueue with that policy.
    pub(crate) fn set_stop_policy(&mut self, policy: &str) {
        let queue = json!({"metadata": {"namespace": "team", "name": "main"}, "spec": {"clusterQueue": "cq", "stopPolicy": policy}});
        self.put_local_queue(&key("main"), Some(parsed(queue)));
    }

    /// Stores the AdmissionCheck `check` of that controller, whose parameters are the object `config` of that kind.
    pub(crate) fn add_check(&mut self, controller: &str, kind: &str) {
        let parameters = json!({"apiGroup": "kueue.x-k8s.io", "kind": kind, "name": "config"});
        let check = json!({"metadata": {"name": "check"}, "spec": {"controllerName": controller, "parameters": parameters}});
        self.put_check(&"check".into(), Some(parsed(check)));
    }

    pub(crate) fn add_workload(&mut self, patch: &Value) -> WorkloadId {
        self.insert_workload(parsed(workload(patch))).unwrap()
    }

    pub(crate) fn the_workload(&self) -> &WorkloadEntry {
        self.workloads.find(&key("w")).unwrap().1
    }

    /// Stores the suspended Job `team/j`, which [`workload`] describes.
    pub(crate) fn add_job(&mut self, patch: &Value) -> Target {
        let metadata = json!({"namespace": "team", "name": "j", "uid": "j", "labels": {"kueue.x-k8s.io/queue-name": "main"}});
        let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"suspend": true, "template": template()}});
        let target =
            self.sources.iter().find(|source| matches!(source, Source::Job(_))).unwrap().at(&key("j"));
        with_raw(&target, &merged(job, patch), |raw| self.set_job(raw, |_, _| true, &mut Effects::default()))
            .unwrap();
        target
    }
}
