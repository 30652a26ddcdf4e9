//! The smallest useful objects. Namespaced ones are in `default`, and amounts are cores.

use serde_json::{Value, json};

use crate::reference;

pub const KUEUE: &str = "kueue.x-k8s.io/v1beta2";

pub trait With {
    /// This object, with `fields` merged in as by a merge patch.
    #[must_use]
    fn with(self, fields: Value) -> Value;

    #[must_use]
    fn with_spec(self, fields: Value) -> Value
    where
        Self: Sized,
    {
        self.with(json!({"spec": fields}))
    }

    #[must_use]
    fn labelled(self, key: &str, value: &str) -> Value
    where
        Self: Sized,
    {
        self.with(json!({"metadata": {"labels": {key: value}}}))
    }

    #[must_use]
    fn annotated(self, key: &str, value: &str) -> Value
    where
        Self: Sized,
    {
        self.with(json!({"metadata": {"annotations": {key: value}}}))
    }
}

impl With for Value {
    fn with(mut self, fields: Value) -> Value {
        json_patch::merge(&mut self, &fields);
        self
    }
}

/// An object of one of Kueue's kinds, with nothing but its name.
pub fn named(kind: &str, name: &str) -> Value {
    let namespaced = matches!(kind, "LocalQueue" | "Workload");
    reference(KUEUE, kind, if namespaced { "default" } else { "" }, name)
}

/// Its nodes have the label `flavor=NAME`.
pub fn flavor(name: &str) -> Value {
    named("ResourceFlavor", name).with_spec(json!({"nodeLabels": {"flavor": name}}))
}

/// The `resourceGroups` for so many cores of each flavor.
pub fn quotas(cores: &[(&str, i64)]) -> Value {
    let flavors: Vec<_> = cores
        .iter()
        .map(|(name, cores)| json!({"name": name, "resources": [{"name": "cpu", "nominalQuota": cores.to_string()}]}))
        .collect();
    json!([{"coveredResources": ["cpu"], "flavors": flavors}])
}

/// Open to every namespace.
pub fn cluster_queue(name: &str, cores: &[(&str, i64)]) -> Value {
    named("ClusterQueue", name).with_spec(json!({"namespaceSelector": {}, "resourceGroups": quotas(cores)}))
}

/// It feeds the ClusterQueue of the same name.
pub fn local_queue(name: &str) -> Value {
    named("LocalQueue", name).with_spec(json!({"clusterQueue": name}))
}

pub fn priority_class(name: &str, value: i64) -> Value {
    named("WorkloadPriorityClass", name).with(json!({"value": value}))
}

/// Creating it drops the status, which makes it active when it is applied.
pub fn admission_check(name: &str) -> Value {
    let active = json!({"type": "Active", "status": "True", "reason": "Active", "message": "",
        "lastTransitionTime": "2026-01-01T00:00:00Z"});
    named("AdmissionCheck", name)
        .with(json!({"spec": {"controllerName": "example.com/checker"}, "status": {"conditions": [active]}}))
}

/// A pod that asks for one core.
pub fn pod_template() -> Value {
    let container = json!({"name": "main", "image": "busybox:1", "resources": {"requests": {"cpu": "1"}}});
    json!({"spec": {"restartPolicy": "Never", "containers": [container]}})
}

/// So many pods of one core each, all at once.
pub fn job(name: &str, queue: &str, pods: i64) -> Value {
    reference("batch/v1", "Job", "default", name)
        .labelled("kueue.x-k8s.io/queue-name", queue)
        .with_spec(json!({"parallelism": pods, "completions": pods, "template": pod_template()}))
}

/// The Workload that [`job`] would get.
pub fn workload(name: &str, queue: &str, pods: i64) -> Value {
    let pod_set = json!({"name": "main", "count": pods, "template": pod_template()});
    named("Workload", name).with_spec(json!({"queueName": queue, "podSets": [pod_set]}))
}
