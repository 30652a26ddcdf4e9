//! A cluster's scheduling state as a file: a header, then each object with only what scheduling reads.
//!
//! Fields are kept by name, never dropped by name, so that one which Kubernetes adds later cannot leak.

use berth_api::config::Settings;
use berth_api::{GROUP, KueueVersion, documents};
use berth_control::Source;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::objects::Objects;

const VERSION: &str = "berth/v1";
const KIND: &str = "Snapshot";

/// The sections of the Configuration that a decision depends on.
const SECTIONS: [&str; 11] = [
    "apiVersion",
    "kind",
    "namespace",
    "admissionFairSharing",
    "fairSharing",
    "featureGates",
    "integrations",
    "manageJobsWithoutQueueName",
    "managedJobsNamespaceSelector",
    "resources",
    "waitForPodsReady",
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    taken_at: Timestamp,
    #[serde(default)]
    kueue_version: KueueVersion,
    manager_namespace: Option<String>,
    configuration: Option<Value>,
}

pub(crate) fn is_header(document: &Value) -> bool {
    document["kind"] == KIND && document["apiVersion"].as_str().is_some_and(|it| it.starts_with("berth/"))
}

/// A job can hold a secret in any field, and its Workload says all that scheduling needs. Pods count only
/// for the room that they take on the nodes of a topology, and are read with those.
pub fn is_in_snapshots(source: Source) -> bool {
    !matches!(
        source,
        Source::Job(_) | Source::Serving(_) | Source::Dependency(_) | Source::Provisioning(_) | Source::Pod
    )
}

impl Objects {
    /// When the last snapshot among the files was taken.
    pub fn taken_at(&self) -> Option<Timestamp> {
        self.taken_at
    }

    pub(crate) fn take_header(&mut self, document: &Value) -> Result<(), String> {
        if document["apiVersion"] != VERSION {
            return Err(format!(
                "apiVersion: this Berth reads snapshots of {VERSION}, not {}",
                document["apiVersion"]
            ));
        }
        let header: Header = documents::decode(document).map_err(|error| error.to_string())?;
        self.taken_at = Some(header.taken_at);
        self.set_found_version(header.kueue_version)
            .map_err(|error| format!("the Configuration, under {}: {error}", header.kueue_version))?;
        if let Some(document) =
            header.configuration.filter(|_| self.settings.is_none() || self.settings_are_fallback)
        {
            let settings =
                Settings::from_value(self.version(), document, None, header.manager_namespace.as_deref());
            self.settings = Some(settings.map_err(|error| format!("configuration: {error}"))?);
            self.settings_are_fallback = true;
        }
        Ok(())
    }

    /// Writes one JSON List, so that a truncated file fails to parse. Each object has one line, so that two files can
    /// be compared.
    pub fn to_snapshot(&self, now: Timestamp) -> String {
        let sections: Value = SECTIONS.into_iter().map(|name| (name, true)).collect();
        let header = json!({
            "apiVersion": VERSION,
            "kind": KIND,
            "takenAt": berth_api::Time(now),
            "kueueVersion": self.version(),
            "managerNamespace": self.manager_namespace.as_ref().or(self.settings.as_ref().map(|it| &it.namespace)),
            "configuration": project(&self.configuration, &sections),
        });
        let (mut text, shapes) =
            (format!("{{\"apiVersion\":\"v1\",\"kind\":\"List\",\"items\":[\n{header}"), shapes());

        for ((kind, ..), object) in &self.objects {
            let has_ended = matches!(object.value["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
            if let Some(shape) = shapes.get(kind.as_str()).filter(|_| kind != "Pod" || !has_ended) {
                text += &format!(",\n{}", reduced(&object.value, shape));
            }
        }
        text + "\n]}\n"
    }
}

/// Returns the fields to keep, by kind. `true` keeps a field whole, and a list has the shape of its items.
fn shapes() -> Value {
    let all = |names: &str| -> Value { names.split_whitespace().map(|name| (name, true)).collect() };
    let mut pod = all(
        "affinity nodeName nodeSelector overhead priority priorityClassName resourceClaims resources restartPolicy
         runtimeClassName schedulingGates terminationGracePeriodSeconds tolerations topologySpreadConstraints",
    );
    pod["containers"] = all("name resources restartPolicy");
    pod["initContainers"] = pod["containers"].clone();
    let mut pod_set = all("name count minCount topologyRequest");
    pod_set["template"] = json!({"spec": pod});
    let mut spec =
        all("queueName priorityClassRef priority active maximumExecutionTimeSeconds preemptionGates");
    spec["podSets"] = pod_set;
    let mut status = all(
        "conditions admission requeueState reclaimablePods resourceRequests accumulatedPastExecutionTimeSeconds
         schedulingStats nominatedClusterNames clusterName unhealthyNodes preemptionGates",
    );
    status["admissionChecks"] = all("name state lastTransitionTime requeueAfterSeconds retryCount");
    let (whole, condition) = (all("spec status"), all("type status lastTransitionTime"));
    json!({
        "Workload": {"spec": spec, "status": status},
        "Pod": {"spec": pod, "status": {"phase": true}},
        "Node": {"spec": all("taints unschedulable"), "status": {"allocatable": true, "conditions": condition}},
        "PodDisruptionBudget": {"spec": all("selector"), "status": all("observedGeneration disruptionsAllowed")},
        "Namespace": {},
        // Only descriptions of job kinds and usage ledgers are ever read.
        "ConfigMap": all("data"),
        "LimitRange": all("spec"),
        "RuntimeClass": all("handler overhead scheduling"),
        "PriorityClass": all("value globalDefault preemptionPolicy"),
        "WorkloadPriorityClass": all("value"),
        "DeviceClass": {"spec": all("selectors extendedResourceName")},
        "ResourceClaimTemplate": {"spec": {"spec": {"devices": all("requests constraints")}}},
        "ResourceSlice": all("spec"), "DeviceTaintRule": all("spec"),
        "AdmissionCheck": whole, "ClusterQueue": whole, "Cohort": whole, "LocalQueue": whole,
        "ResourceFlavor": whole, "Topology": whole,
        "CapacityProvider": whole, "DynamicQuotaOrchestrator": whole, "PreemptionConfig": whole,
    })
}

fn reduced(object: &Value, shape: &Value) -> Value {
    let mut kept = project(object, shape);
    (kept["apiVersion"], kept["kind"]) = (object["apiVersion"].clone(), object["kind"].clone());
    kept["metadata"] = metadata(&object["metadata"]);
    // A job's final message may quote its logs.
    let conditions =
        kept.pointer_mut("/status/conditions").and_then(Value::as_array_mut).into_iter().flatten();
    conditions.filter(|it| it["type"] == "Finished").for_each(|it| it["message"] = "".into());
    kept
}

/// Other annotations can hold a whole manifest, as kubectl's does.
fn metadata(metadata: &Value) -> Value {
    const FIELDS: [&str; 9] = [
        "name",
        "namespace",
        "uid",
        "generation",
        "creationTimestamp",
        "deletionTimestamp",
        "labels",
        "finalizers",
        "ownerReferences",
    ];
    let mut kept = project(metadata, &FIELDS.into_iter().map(|name| (name, true)).collect());
    let is_ours = |key: &str| matches!(key.split_once('/'), Some((GROUP | "berth", _)));
    let ours = metadata["annotations"].as_object().into_iter().flatten().filter(|(key, _)| is_ours(key));
    let annotations: Map<_, _> = ours.map(|(key, value)| (key.clone(), value.clone())).collect();
    if !annotations.is_empty() {
        kept["annotations"] = annotations.into();
    }
    kept
}

fn project(value: &Value, shape: &Value) -> Value {
    match (value, shape.as_object()) {
        (_, None) => value.clone(),
        (Value::Array(items), _) => items.iter().map(|item| project(item, shape)).collect(),
        (Value::Object(fields), Some(wanted)) => wanted
            .iter()
            .filter_map(|(name, shape)| Some((name, project(fields.get(name)?, shape))))
            .collect(),
        _ => Value::Null,
    }
}
