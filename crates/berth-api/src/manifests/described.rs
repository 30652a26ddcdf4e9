//! What an install lacks for a job kind that an administrator has described.

use serde_json::{Value, json};

use super::rbac::{bound_role, rule};
use super::webhooks::{Verb, entry};
use crate::config::all_namespaces_but;
use crate::resource::Resource;

fn plural(resource: &Resource) -> &str {
    resource.plural.as_deref().unwrap_or_default()
}

impl Verb {
    /// The URL path of this webhook for all described kinds.
    pub fn described_path(self) -> String {
        format!("/{}-described", self.as_str())
    }
}

/// A ClusterRole and its binding, for the manager in `namespace`.
pub fn rights_for_described(resource: &Resource, namespace: &str) -> [Value; 2] {
    let (group, plural) = (resource.group(), plural(resource));
    let rules = vec![
        rule(group, plural, "delete get list patch watch"),
        rule(group, &format!("{plural}/finalizers"), "update"),
    ];
    bound_role(None, &format!("berth-{plural}.{group}-role"), rules, namespace)
}

/// The kind and name of each webhook configuration, with the entry to add to its `webhooks`.
pub fn webhooks_for_described(
    resource: &Resource,
    namespace: &str,
) -> [(&'static str, &'static str, Value); 2] {
    let (group, version) = resource.api_version.split_once('/').unwrap_or_default();
    [Verb::Mutate, Verb::Validate].map(|verb| {
        let operations: &[_] = if verb == Verb::Validate { &["CREATE", "UPDATE"] } else { &["CREATE"] };
        let rule = json!({"apiGroups": [group], "apiVersions": [version], "operations": operations, "resources": [plural(resource)]});
        let mut webhook = entry(&format!("{}.{group}", plural(resource)), namespace, &verb.described_path(), &rule);
        webhook["namespaceSelector"] = json!(all_namespaces_but(namespace));
        let (kind, name) = verb.configuration();
        (kind, name, webhook)
    })
}
