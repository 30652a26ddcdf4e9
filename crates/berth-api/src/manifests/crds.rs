//! The CustomResourceDefinitions, derived from the types.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::webhooks::{CONVERT_PATH, client_config};
use super::{object, rules, v1beta1};
use crate::{GROUP, Kind, v1beta2};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Version {
    V1beta1,
    V1beta2,
}

impl Version {
    /// The field of a ClusterQueue's spec that names its cohort.
    pub(super) fn cohort_field(self) -> &'static str {
        match self {
            Self::V1beta1 => "cohort",
            Self::V1beta2 => "cohortName",
        }
    }
}

/// The CRD of every kind, in both versions. The conversion webhook is sought in `namespace`.
pub fn crds(namespace: &str) -> Vec<Value> {
    Kind::ALL.iter().map(|&kind| crd(kind, namespace)).collect()
}

fn crd(kind: Kind, namespace: &str) -> Value {
    let mut spec = json!({
        "group": GROUP,
        "scope": if kind.is_namespaced() { "Namespaced" } else { "Cluster" },
        "names": {
            "kind": kind,
            "listKind": format!("{kind}List"),
            "plural": kind.plural(),
            "singular": kind.as_str().to_ascii_lowercase(),
            "shortNames": short_names(kind),
        },
        "versions": [version(kind, Version::V1beta1), version(kind, Version::V1beta2)],
    });
    if kind.has_conversion_webhook() {
        let webhook = json!({"clientConfig": client_config(namespace, CONVERT_PATH), "conversionReviewVersions": ["v1"]});
        spec["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
    }
    let name = format!("{}.{GROUP}", kind.plural());
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", None, &name, json!({"spec": spec}))
}

fn version(kind: Kind, version: Version) -> Value {
    let mut schema = stored_schema(kind);
    let mut entry = json!({"name": "v1beta2", "served": true, "storage": true});
    if version == Version::V1beta1 {
        v1beta1::derive(kind, &mut schema);
        entry = json!({"name": "v1beta1", "served": true, "storage": false});
        if kind != Kind::MultiKueueConfig {
            entry["deprecated"] = true.into();
        }
    } else if kind == Kind::Workload {
        entry["selectableFields"] = json!([{"jsonPath": ".status.admission.clusterQueue"}]);
    }
    rules::add(kind, version, &mut schema);
    if schema["properties"].get("status").is_some() {
        entry["subresources"] = json!({"status": {}});
    }
    let columns = columns(kind, version);
    if !columns.is_empty() {
        entry["additionalPrinterColumns"] = columns.into();
    }
    entry["schema"] = json!({"openAPIV3Schema": schema});
    entry
}

fn stored_schema(kind: Kind) -> Value {
    let mut schema = match kind {
        Kind::AdmissionCheck => schema_of::<v1beta2::AdmissionCheck>(),
        Kind::ClusterQueue => schema_of::<v1beta2::ClusterQueue>(),
        Kind::Cohort => schema_of::<v1beta2::Cohort>(),
        Kind::LocalQueue => schema_of::<v1beta2::LocalQueue>(),
        Kind::MultiKueueCluster => schema_of::<v1beta2::MultiKueueCluster>(),
        Kind::MultiKueueConfig => schema_of::<v1beta2::MultiKueueConfig>(),
        Kind::ProvisioningRequestConfig => schema_of::<v1beta2::ProvisioningRequestConfig>(),
        Kind::ResourceFlavor => schema_of::<v1beta2::ResourceFlavor>(),
        Kind::Topology => schema_of::<v1beta2::Topology>(),
        Kind::Workload => schema_of::<v1beta2::Workload>(),
        Kind::WorkloadPriorityClass => schema_of::<v1beta2::WorkloadPriorityClass>(),
    };
    let properties = &mut schema["properties"];
    properties["apiVersion"] = json!({"type": "string"});
    properties["kind"] = json!({"type": "string"});
    // The API server owns the schema of metadata.
    properties["metadata"] = json!({"type": "object"});
    schema
}

/// A structural schema may have no references, so every type is written out in place.
pub(super) fn schema_of<T: JsonSchema>() -> Value {
    let mut settings = SchemaSettings::default();
    settings.inline_subschemas = true;
    settings.into_generator().subschema_for::<T>().to_value()
}

/// The schema at a path such as `spec.podSets[].count`. The empty path is the root.
pub(super) fn at<'a>(schema: &'a mut Value, path: &str) -> &'a mut Value {
    path.split('.').filter(|step| !step.is_empty()).fold(schema, |schema, step| {
        match step.strip_suffix("[]") {
            Some(list) => &mut schema["properties"][list]["items"],
            None => &mut schema["properties"][step],
        }
    })
}

/// Adds to a list of a schema, which need not exist yet.
pub(super) fn append(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        absent => *absent = json!([item]),
    }
}

fn short_names(kind: Kind) -> &'static [&'static str] {
    match kind {
        Kind::AdmissionCheck => &["ac"],
        Kind::ClusterQueue => &["cq"],
        Kind::Cohort => &["co"],
        Kind::LocalQueue => &["queue", "queues", "lq"],
        Kind::MultiKueueCluster => &["mkc"],
        Kind::MultiKueueConfig => &["mkconf"],
        Kind::ProvisioningRequestConfig => &["prc"],
        Kind::ResourceFlavor => &["flavor", "flavors", "rf"],
        Kind::Topology => &["topo"],
        Kind::Workload => &["kwl", "kueueworkload", "kueueworkloads"],
        Kind::WorkloadPriorityClass => &["wpc"],
    }
}

fn columns(kind: Kind, version: Version) -> Vec<Value> {
    let column = |name: &str, sort: &str, path: &str| json!({"name": name, "type": sort, "jsonPath": path});
    let condition = |name, condition| {
        column(name, "string", &format!(".status.conditions[?(@.type=='{condition}')].status"))
    };
    let wide_only = |mut column: Value| {
        column["priority"] = 1.into();
        column
    };
    let pending = column("Pending Workloads", "integer", ".status.pendingWorkloads");
    let admitted = column("Admitted Workloads", "integer", ".status.admittedWorkloads");
    let age = column("Age", "date", ".metadata.creationTimestamp");
    match kind {
        Kind::ClusterQueue => vec![
            column("Cohort", "string", &format!(".spec.{}", version.cohort_field())),
            wide_only(column("Strategy", "string", ".spec.queueingStrategy")),
            pending,
            wide_only(admitted),
        ],
        Kind::LocalQueue => vec![column("ClusterQueue", "string", ".spec.clusterQueue"), pending, admitted],
        Kind::MultiKueueCluster => vec![condition("Connected", "Active"), age],
        Kind::Workload => vec![
            column("Queue", "string", ".spec.queueName"),
            column("Reserved in", "string", ".status.admission.clusterQueue"),
            condition("Admitted", "Admitted"),
            condition("Finished", "Finished"),
            age,
        ],
        Kind::WorkloadPriorityClass => vec![column("Value", "integer", ".value")],
        _ => Vec::new(),
    }
}
