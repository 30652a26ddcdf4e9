//! The CustomResourceDefinitions, derived from the types.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::webhooks::{CONVERT_PATH, client_config};
use super::{object, rules, v1beta1};
use crate::documents::take;
use crate::v1alpha1::{self, AlphaKind};
use crate::{GROUP, Kind, KueueVersion, v1beta2};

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

/// The CRD of every kind that the release has. A conversion webhook is sought in `namespace`.
pub fn crds(namespace: &str, release: KueueVersion) -> Vec<Value> {
    let alpha = AlphaKind::ALL.iter().filter(|_| release >= KueueVersion::V0_20).map(|&kind| alpha_crd(kind));
    Kind::ALL.iter().map(|&kind| crd(kind, namespace, release)).chain(alpha).collect()
}

fn crd(kind: Kind, namespace: &str, release: KueueVersion) -> Value {
    // v1beta1 is left out, and not merely unserved. The API server then refuses the CRD while it may hold objects of
    // that version, which it would misread without the webhook.
    let older = release.serves_v1beta1().then_some(Version::V1beta1);
    let versions = older.into_iter().chain([Version::V1beta2]).map(|it| version(kind, it, release));
    let scope = if kind.is_namespaced() { "Namespaced" } else { "Cluster" };
    let mut crd = definition(kind.as_str(), kind.plural(), short_names(kind), scope, versions.collect());
    if kind.has_conversion_webhook() && release.serves_v1beta1() {
        let webhook = json!({"clientConfig": client_config(namespace, CONVERT_PATH), "conversionReviewVersions": ["v1"]});
        crd["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
    }
    crd
}

fn alpha_crd(kind: AlphaKind) -> Value {
    let (mut schema, short_name) = match kind {
        AlphaKind::CapacityProvider => (schema_of::<v1alpha1::CapacityProvider>(), "cp"),
        AlphaKind::DynamicQuotaOrchestrator => (schema_of::<v1alpha1::DynamicQuotaOrchestrator>(), "dqo"),
        AlphaKind::PreemptionConfig => (schema_of::<v1alpha1::PreemptionConfig>(), "preempcfg"),
    };
    rules::add_alpha(kind, &mut schema);
    let mut entry = with_schema(json!({"name": "v1alpha1", "served": true, "storage": true}), schema);
    if kind == AlphaKind::DynamicQuotaOrchestrator {
        let column = |name| json!({"name": name, "type": "string", "jsonPath": format!(".status.conditions[?(@.type=='{name}')].status")});
        entry["additionalPrinterColumns"] = json!(["EffectiveCapacityComputed", "Distributed"].map(column));
    }
    definition(kind.as_str(), kind.plural(), &[short_name], "Cluster", vec![entry])
}

fn definition(kind: &str, plural: &str, short_names: &[&str], scope: &str, versions: Vec<Value>) -> Value {
    let names = json!({
        "kind": kind,
        "listKind": format!("{kind}List"),
        "plural": plural,
        "singular": kind.to_ascii_lowercase(),
        "shortNames": short_names,
    });
    let spec = json!({"group": GROUP, "scope": scope, "names": names, "versions": versions});
    let name = format!("{plural}.{GROUP}");
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", None, &name, json!({"spec": spec}))
}

fn version(kind: Kind, version: Version, release: KueueVersion) -> Value {
    let mut schema = stored_schema(kind);
    if release == KueueVersion::V0_19 {
        as_in_v0_19(kind, &mut schema);
    }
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
    rules::add(kind, version, release, &mut schema);
    let columns = columns(kind, version, release);
    if !columns.is_empty() {
        entry["additionalPrinterColumns"] = columns.into();
    }
    with_schema(entry, schema)
}

fn with_schema(mut entry: Value, mut schema: Value) -> Value {
    let properties = &mut schema["properties"];
    properties["apiVersion"] = json!({"type": "string"});
    properties["kind"] = json!({"type": "string"});
    // The API server owns the schema of metadata.
    properties["metadata"] = json!({"type": "object"});
    if properties.get("status").is_some() {
        entry["subresources"] = json!({"status": {}});
    }
    entry["schema"] = json!({"openAPIV3Schema": schema});
    entry
}

/// The types are those of the latest release.
fn as_in_v0_19(kind: Kind, schema: &mut Value) {
    match kind {
        Kind::ClusterQueue | Kind::Cohort => {
            drop(take(&mut at(schema, "status")["properties"], "effectiveQuotas"))
        }
        Kind::Workload => {
            let pod_set = at(schema, "spec.podSets[]");
            at(pod_set, "minCount")["minimum"] = 1.into();
            for field in ["topologyRequest.podSetSliceSize", "topologyRequest.subGroupCount"] {
                take(at(pod_set, field), "minimum");
            }
        }
        _ => {}
    }
}

fn stored_schema(kind: Kind) -> Value {
    match kind {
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
    }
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

fn columns(kind: Kind, version: Version, release: KueueVersion) -> Vec<Value> {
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
    let mut columns = match kind {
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
    };
    if matches!(kind, Kind::ClusterQueue | Kind::LocalQueue) && release >= KueueVersion::V0_20 {
        let reason = column("Reason", "string", ".status.conditions[?(@.type=='Active')].reason");
        columns.extend([condition("Active", "Active"), reason].map(wide_only));
    }
    columns
}
