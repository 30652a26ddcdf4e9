//! The admission webhooks: one table for the server's routes and for the install.

use serde_json::{Value, json};

use super::object;
use crate::config::{WEBHOOK_SERVICE, all_namespaces_but};
use crate::frameworks::Framework;
use crate::{GROUP, Kind};

/// The path of the conversion webhook.
pub const CONVERT_PATH: &str = "/convert";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verb {
    Mutate,
    Validate,
}

/// What a webhook is called for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    /// One of the group's own kinds, in v1beta2.
    Own(Kind),
    Job(&'static Framework),
}

/// One admission webhook.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Webhook {
    pub verb: Verb,
    pub subject: Subject,
}

/// Every admission webhook, whether or not its framework is enabled.
pub fn webhooks() -> impl Iterator<Item = Webhook> {
    let own = [Kind::ClusterQueue, Kind::Cohort, Kind::ResourceFlavor, Kind::Workload].map(Subject::Own);
    own.into_iter()
        .chain(Framework::ALL.iter().map(Subject::Job))
        .flat_map(|subject| [Verb::Mutate, Verb::Validate].map(|verb| Webhook { verb, subject }))
        .filter(|webhook| (webhook.verb, webhook.subject) != (Verb::Mutate, Subject::Own(Kind::Cohort)))
}

impl Verb {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Mutate => "mutate",
            Self::Validate => "validate",
        }
    }

    /// The kind and name of the configuration that holds this verb's webhooks.
    pub fn configuration(self) -> (&'static str, &'static str) {
        match self {
            Self::Mutate => ("MutatingWebhookConfiguration", "kueue-mutating-webhook-configuration"),
            Self::Validate => ("ValidatingWebhookConfiguration", "kueue-validating-webhook-configuration"),
        }
    }
}

impl Subject {
    pub fn group_version_kind(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Own(kind) => (GROUP, "v1beta2", kind.as_str()),
            Self::Job(framework) => (framework.group, framework.version, framework.kind),
        }
    }

    pub(super) fn plural(self) -> String {
        match self {
            Self::Own(kind) => kind.plural().to_owned(),
            Self::Job(framework) => framework.plural(),
        }
    }
}

impl Webhook {
    /// The URL path, such as `/mutate-batch-v1-job`.
    pub fn path(&self) -> String {
        let (group, version, kind) = self.subject.group_version_kind();
        format!("/{}-{}-{version}-{}", self.verb.as_str(), group.replace('.', "-"), kind.to_ascii_lowercase())
    }

    fn manifest(&self, namespace: &str) -> Value {
        let (group, version, kind) = self.subject.group_version_kind();
        // Serving kinds pass their queue on to their pod templates, also when it changes.
        let on_update =
            self.verb == Verb::Validate || matches!(kind, "Deployment" | "StatefulSet" | "LeaderWorkerSet");
        let mut resources = vec![self.subject.plural()];
        if (self.verb, self.subject) == (Verb::Validate, Subject::Own(Kind::Workload)) {
            resources.push("workloads/status".to_owned());
        }
        let operations: &[_] = if on_update { &["CREATE", "UPDATE"] } else { &["CREATE"] };
        let name = format!("{}{}.kb.io", &self.verb.as_str()[..1], kind.to_ascii_lowercase());
        let rule = json!({"apiGroups": [group], "apiVersions": [version], "operations": operations, "resources": resources});
        let mut webhook = entry(&name, namespace, &self.path(), &rule);
        if let Subject::Job(_) = self.subject {
            // The manager's own pod must be able to start while its webhooks are down.
            webhook["namespaceSelector"] = json!(all_namespaces_but(namespace));
        }
        webhook
    }
}

pub(super) fn entry(name: &str, namespace: &str, path: &str, rule: &Value) -> Value {
    json!({
        "name": name,
        "admissionReviewVersions": ["v1"],
        "clientConfig": client_config(namespace, path),
        "failurePolicy": "Fail",
        "sideEffects": "None",
        "rules": [rule],
    })
}

pub(super) fn client_config(namespace: &str, path: &str) -> Value {
    json!({"service": {"name": WEBHOOK_SERVICE, "namespace": namespace, "path": path}})
}

pub(super) fn configuration(verb: Verb, namespace: &str) -> Value {
    let (kind, name) = verb.configuration();
    let entries: Vec<_> = webhooks().filter(|it| it.verb == verb).map(|it| it.manifest(namespace)).collect();
    object("admissionregistration.k8s.io/v1", kind, None, name, json!({"webhooks": entries}))
}
