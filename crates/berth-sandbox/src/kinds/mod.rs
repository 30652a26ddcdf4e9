//! The built-in kinds. A new one is a line in [`KINDS`] and its types in `schema/builtin.txt`.

pub(crate) mod core;
pub(crate) mod definition;
pub(crate) mod event;
mod hooks;
pub(crate) mod job;
pub(crate) mod pod;
mod pod_admission;

use std::sync::{Arc, LazyLock};

use serde_json::Value;

use crate::catalog::{Catalog, Conversion, Resource, Version, split_api_version};
use crate::error::{Problems, qualified};
use crate::names::NameRule;
use crate::schema::builtin;
use crate::store::State;

pub(crate) const DEFINITIONS: &str = "customresourcedefinitions.apiextensions.k8s.io";

/// A table's heading, and how to fill its cell.
pub(crate) type Column = (&'static str, fn(&Value) -> String);

/// How a kind differs from plain stored data.
pub(crate) struct Behavior {
    pub name: NameRule,
    /// Runs whenever an object is decoded, so the writer owns what it sets.
    pub defaults: fn(&mut Value),
    /// The built-in admission plugins, for a creation. They run before webhooks and may forbid it.
    pub admit: fn(&State, &mut Value) -> Result<(), String>,
    /// Runs on a new object once it has a name and a uid.
    pub prepare: fn(&mut Value),
    /// Takes the new object and, for an update, the old.
    pub validate: fn(&Value, Option<&Value>, &mut Problems),
    pub validate_status: fn(&Value, &Value, &mut Problems),
    pub has_status: bool,
    /// What a write to the status leaves as it was.
    pub kept_by_status: &'static [&'static [&'static str]],
    pub has_generation: bool,
    pub update_creates: bool,
    pub update_needs_version: bool,
    pub delete_returns_object: bool,
    pub orphans_by_default: bool,
    /// Field selector labels; `label=path` where the stored path differs.
    pub selectable: &'static [&'static str],
    pub columns: &'static [Column],
}

const PLAIN: Behavior = Behavior {
    name: NameRule::Subdomain,
    defaults: |_| {},
    admit: |_, _| Ok(()),
    prepare: |_| {},
    validate: |_, _, _| {},
    validate_status: |_, _, _| {},
    has_status: false,
    kept_by_status: &[&["spec"]],
    has_generation: false,
    update_creates: false,
    update_needs_version: false,
    delete_returns_object: false,
    orphans_by_default: false,
    selectable: &[],
    columns: &[],
};

const CUSTOM: Behavior = Behavior { has_generation: true, update_needs_version: true, ..PLAIN };
const CONTROLLED: Behavior = Behavior { has_status: true, has_generation: true, ..PLAIN };
const RBAC: Behavior = Behavior { name: NameRule::PathSegment, update_creates: true, ..PLAIN };
const LEASE: Behavior = Behavior { update_creates: true, update_needs_version: true, ..PLAIN };
const ACCOUNT: Behavior = Behavior { delete_returns_object: true, ..PLAIN };
const DEVICES: Behavior = Behavior { has_generation: true, ..ACCOUNT };

const NAMESPACED: bool = true;
const CLUSTER: bool = false;

/// API version, kind, plural, short name, scope and behavior.
#[rustfmt::skip]
const KINDS: &[(&str, &str, &str, &str, bool, &Behavior)] = &[
    ("v1", "ConfigMap", "configmaps", "cm", NAMESPACED, &core::CONFIG_MAP),
    ("v1", "Event", "events", "ev", NAMESPACED, &event::EVENT),
    ("v1", "LimitRange", "limitranges", "limits", NAMESPACED, &core::LIMIT_RANGE),
    ("v1", "Namespace", "namespaces", "ns", CLUSTER, &core::NAMESPACE),
    ("v1", "Node", "nodes", "no", CLUSTER, &core::NODE),
    ("v1", "Pod", "pods", "po", NAMESPACED, &pod::POD),
    ("v1", "PodTemplate", "podtemplates", "", NAMESPACED, &pod::POD_TEMPLATE),
    ("v1", "Secret", "secrets", "", NAMESPACED, &core::SECRET),
    ("v1", "Service", "services", "svc", NAMESPACED, &core::SERVICE),
    ("v1", "ServiceAccount", "serviceaccounts", "sa", NAMESPACED, &ACCOUNT),
    ("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations", "", CLUSTER, &hooks::CONFIGURATION),
    ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "validatingwebhookconfigurations", "", CLUSTER, &hooks::CONFIGURATION),
    ("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", "crd", CLUSTER, &definition::DEFINITION),
    ("apiregistration.k8s.io/v1", "APIService", "apiservices", "", CLUSTER, &Behavior { has_status: true, name: NameRule::PathSegment, ..PLAIN }),
    ("apps/v1", "Deployment", "deployments", "deploy", NAMESPACED, &pod::POD_SET),
    ("apps/v1", "StatefulSet", "statefulsets", "sts", NAMESPACED, &pod::POD_SET),
    ("batch/v1", "Job", "jobs", "", NAMESPACED, &job::JOB),
    ("coordination.k8s.io/v1", "Lease", "leases", "", NAMESPACED, &LEASE),
    ("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", "", CLUSTER, &PLAIN),
    ("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", "pdb", NAMESPACED, &Behavior { has_status: true, has_generation: true, ..PLAIN }),
    ("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles", "", CLUSTER, &RBAC),
    ("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "clusterrolebindings", "", CLUSTER, &RBAC),
    ("rbac.authorization.k8s.io/v1", "Role", "roles", "", NAMESPACED, &RBAC),
    ("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings", "", NAMESPACED, &RBAC),
    ("resource.k8s.io/v1", "DeviceClass", "deviceclasses", "", CLUSTER, &DEVICES),
    ("resource.k8s.io/v1", "ResourceClaimTemplate", "resourceclaimtemplates", "", NAMESPACED, &ACCOUNT),
    ("resource.k8s.io/v1", "ResourceSlice", "resourceslices", "", CLUSTER, &DEVICES),
    ("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", "pc", CLUSTER, &core::PRIORITY_CLASS),
];

pub(crate) fn builtin_catalog() -> Arc<Catalog> {
    static CATALOG: LazyLock<Arc<Catalog>> = LazyLock::new(|| {
        let resources = KINDS.iter().map(|&(api_version, kind, plural, short_name, namespaced, behavior)| {
            let mut versions = vec![version(api_version, kind, behavior.has_status, behavior.selectable)];
            if kind == "Event" {
                versions.push(version(event::NEW_API, "events.Event", false, event::NEW_SELECTABLE));
            }
            Resource {
                name: qualified(plural, split_api_version(api_version).0).into(),
                plural: plural.into(),
                singular: kind.to_lowercase(),
                kind: kind.into(),
                namespaced,
                short_names: short_name.split_whitespace().map(String::from).collect(),
                categories: ["Pod", "Service", "Job", "Deployment", "StatefulSet"]
                    .contains(&kind)
                    .then(|| "all".into())
                    .into_iter()
                    .collect(),
                versions: versions.into(),
                storage: 0,
                conversion: if kind == "Event" { Conversion::Event } else { Conversion::None },
                behavior,
            }
        });
        Arc::new(resources.map(|resource| (resource.name.clone(), Arc::new(resource))).collect())
    });
    CATALOG.clone()
}

fn version(api_version: &str, type_name: &str, has_status: bool, selectable: &[&str]) -> Version {
    let selectable = selectable.iter().map(|entry| entry.split_once('=').unwrap_or((entry, entry)));
    Version {
        api_version: api_version.into(),
        served: true,
        has_status,
        schema: builtin::schema(type_name),
        selectable: selectable.map(|(label, path)| (label.into(), path.into())).collect(),
        definition: Value::Null,
    }
}
