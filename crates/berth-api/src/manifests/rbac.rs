//! The manager's rights, and the roles for people.

use serde_json::{Value, json};

use super::{SERVICE_ACCOUNT, Subject, VISIBILITY_GROUP, Verb, object};
use crate::frameworks::Framework;
use crate::v1alpha1::AlphaKind;
use crate::{GROUP, Kind, KueueVersion};

const RBAC_GROUP: &str = "rbac.authorization.k8s.io";
const RBAC_VERSION: &str = "rbac.authorization.k8s.io/v1";
const READ: &str = "get list watch";
const EDIT: &str = "create delete get list patch update watch";
const CONTROL: &str = "delete get list patch update watch";
const WRITE_STATUS: &str = "get patch update";

/// An API group, resources and verbs. Lists are separated by spaces.
type Grant = (&'static str, &'static str, &'static str);

const MANAGER: &[Grant] = &[
    ("", "limitranges namespaces nodes", READ),
    ("", "podtemplates", "create delete get list update watch"),
    (
        "admissionregistration.k8s.io",
        "mutatingwebhookconfigurations validatingwebhookconfigurations",
        "list watch",
    ),
    ("apiextensions.k8s.io", "customresourcedefinitions", "list watch"),
    ("apps", "replicasets", READ),
    ("autoscaling.x-k8s.io", "provisioningrequests", EDIT),
    ("autoscaling.x-k8s.io", "provisioningrequests/status", "get"),
    ("events.k8s.io", "events", "create patch update watch"),
    ("flowcontrol.apiserver.k8s.io", "flowschemas prioritylevelconfigurations", "list watch"),
    ("flowcontrol.apiserver.k8s.io", "flowschemas/status", "patch"),
    ("node.k8s.io", "runtimeclasses", READ),
    ("policy", "poddisruptionbudgets", READ),
    (
        "resource.k8s.io",
        "deviceclasses devicetaintrules resourceclaims resourceclaimtemplates resourceslices",
        READ,
    ),
    ("scheduling.k8s.io", "priorityclasses", READ),
    ("trainer.kubeflow.org", "clustertrainingruntimes trainingruntimes", READ),
];
const MANAGER_OF_ALPHA_KINDS: &[Grant] = &[
    (GROUP, "capacityproviders dynamicquotaorchestrators preemptionconfigs", READ),
    (GROUP, "capacityproviders/status dynamicquotaorchestrators/status", WRITE_STATUS),
];
const LEADER_ELECTION: &[Grant] =
    &[("", "configmaps", EDIT), ("coordination.k8s.io", "leases", EDIT), ("", "events", "create patch")];
const CLUSTER_PROFILES: &[Grant] = &[("multicluster.x-k8s.io", "clusterprofiles", READ)];
const SECRETS: &[Grant] = &[("", "secrets", "get list update watch")];
const METRICS_AUTH: &[Grant] = &[
    ("authentication.k8s.io", "tokenreviews", "create"),
    ("authorization.k8s.io", "subjectaccessreviews", "create"),
];

/// The manager's verbs on a kind, on its status and on its finalizers.
fn manager_verbs(subject: Subject) -> [&'static str; 3] {
    const RELEASE: &str = "get list update watch";
    match subject {
        Subject::Own(Kind::Workload) => [EDIT, WRITE_STATUS, "update"],
        Subject::Own(Kind::AdmissionCheck | Kind::ClusterQueue) => [RELEASE, WRITE_STATUS, "update"],
        Subject::Own(Kind::ResourceFlavor | Kind::Topology) => [RELEASE, "", "update"],
        Subject::Own(Kind::Cohort | Kind::LocalQueue | Kind::MultiKueueCluster) => [READ, WRITE_STATUS, ""],
        Subject::Own(_) => [READ, "", ""],
        Subject::Job(framework) => match framework.kind {
            "Job" => [CONTROL, WRITE_STATUS, "get patch update"],
            "Pod" => [CONTROL, "get patch", "get update"],
            "Deployment" | "StatefulSet" => [READ, "", ""],
            "LeaderWorkerSet" => [READ, WRITE_STATUS, ""],
            "SparkApplication" => [CONTROL, "", ""],
            _ => [CONTROL, WRITE_STATUS, "get update"],
        },
    }
}

pub(super) fn rule(group: &str, resources: &str, verbs: &str) -> Value {
    let words = |text: &str| text.split(' ').collect::<Value>();
    json!({"apiGroups": [group], "resources": words(resources), "verbs": words(verbs)})
}

fn rules(grants: &[Grant]) -> Vec<Value> {
    grants.iter().map(|(group, resources, verbs)| rule(group, resources, verbs)).collect()
}

fn kind_rules(subject: Subject, verbs: [&str; 3]) -> Vec<Value> {
    let (group, plural) = (subject.group_version_kind().0, subject.plural());
    let granted =
        ["", "/status", "/finalizers"].into_iter().zip(verbs).filter(|(_, verbs)| !verbs.is_empty());
    granted.map(|(subresource, verbs)| rule(group, &format!("{plural}{subresource}"), verbs)).collect()
}

fn manager_rules(version: KueueVersion) -> Vec<Value> {
    let named = |group, resource: &str, verbs, names: Value| {
        let mut rule = rule(group, resource, verbs);
        rule["resourceNames"] = names;
        rule
    };
    let mut all = rules(MANAGER);
    if version >= KueueVersion::V0_20 {
        all.extend(rules(MANAGER_OF_ALPHA_KINDS));
    }
    all.extend(subjects().flat_map(|subject| kind_rules(subject, manager_verbs(subject))));
    // Updates of these carry the CA bundle, so the right is limited to the manager's own objects.
    for (kind, name) in [Verb::Mutate, Verb::Validate].map(Verb::configuration) {
        let resource = format!("{}s", kind.to_ascii_lowercase());
        all.push(named("admissionregistration.k8s.io", &resource, "get update", json!([name])));
    }
    let converted = Kind::ALL.iter().filter(|kind| kind.has_conversion_webhook());
    let converted = converted.map(|kind| format!("{}.{GROUP}", kind.plural())).collect();
    for (verbs, names) in
        [("get update", converted), ("get", json!(["clusterprofiles.multicluster.x-k8s.io"]))]
    {
        all.push(named("apiextensions.k8s.io", "customresourcedefinitions", verbs, names));
    }
    all
}

/// `scope` is the namespace of a Role, or `None` for a ClusterRole.
fn role_kind(scope: Option<&str>) -> &'static str {
    if scope.is_some() { "Role" } else { "ClusterRole" }
}

pub(super) fn binding(scope: Option<&str>, name: &str, role: &str, namespace: &str) -> Value {
    let body = json!({
        "roleRef": {"apiGroup": RBAC_GROUP, "kind": role_kind(scope), "name": role},
        "subjects": [{"kind": "ServiceAccount", "name": SERVICE_ACCOUNT, "namespace": namespace}],
    });
    object(RBAC_VERSION, &format!("{}Binding", role_kind(scope)), scope, name, body)
}

/// A role, and its binding to the ServiceAccount in `namespace`.
pub(super) fn bound_role(scope: Option<&str>, name: &str, rules: Vec<Value>, namespace: &str) -> [Value; 2] {
    let role = object(RBAC_VERSION, role_kind(scope), scope, name, json!({"rules": rules}));
    [role, binding(scope, &format!("{name}binding"), name, namespace)]
}

/// Roles for the ServiceAccount in `namespace`, with their bindings.
pub(super) fn for_manager(namespace: &str, version: KueueVersion) -> Vec<Value> {
    let mut objects = Vec::new();
    for (scope, name, rules) in [
        (None, "kueue-manager-role", manager_rules(version)),
        (None, "kueue-metrics-auth-role", rules(METRICS_AUTH)),
        (Some(namespace), "kueue-leader-election-role", rules(LEADER_ELECTION)),
        (Some(namespace), "kueue-manager-clusterprofiles-role", rules(CLUSTER_PROFILES)),
        (Some(namespace), "kueue-manager-secrets-role", rules(SECRETS)),
    ] {
        objects.extend(bound_role(scope, name, rules, namespace));
    }
    let reader = "extension-apiserver-authentication-reader";
    objects.push(binding(Some("kube-system"), "kueue-visibility-server-auth-reader", reader, namespace));
    objects
}

const BATCH_ADMIN: &str = "rbac.kueue.x-k8s.io/batch-admin";
const BATCH_USER: &str = "rbac.kueue.x-k8s.io/batch-user";
const ADMIN: &str = "rbac.authorization.k8s.io/aggregate-to-admin";
const EDITOR: &str = "rbac.authorization.k8s.io/aggregate-to-edit";
const VIEWER: &str = "rbac.authorization.k8s.io/aggregate-to-view";

/// The labels by which a role is gathered into wider ones.
type Audience = &'static [&'static str];
const EVERYONE: Audience = &[BATCH_ADMIN, BATCH_USER, ADMIN, EDITOR, VIEWER];
const ALL_BUT_BATCH_USERS: Audience = &[BATCH_ADMIN, ADMIN, EDITOR, VIEWER];
const ADMINS: Audience = &[BATCH_ADMIN, ADMIN];

/// Returns who may view a kind, and the verbs on its status, or `None` for a kind with no roles.
fn viewers(subject: Subject) -> Option<(Audience, &'static str)> {
    match subject {
        Subject::Own(Kind::AdmissionCheck | Kind::ClusterQueue | Kind::MultiKueueCluster) => {
            Some((ADMINS, "get"))
        }
        Subject::Own(Kind::LocalQueue | Kind::Workload) => Some((EVERYONE, "get")),
        Subject::Own(_) => Some((ADMINS, "")),
        Subject::Job(framework) => match framework.kind {
            "Pod" | "Deployment" | "StatefulSet" => None,
            "RayCluster" | "RayService" => Some((ALL_BUT_BATCH_USERS, "get")),
            _ => Some((EVERYONE, "get")),
        },
    }
}

fn aggregated_role(name: &str, audience: Audience, rules: Vec<Value>) -> Value {
    let mut role =
        object(RBAC_VERSION, "ClusterRole", None, &format!("kueue-{name}-role"), json!({"rules": rules}));
    let labels = &mut role["metadata"]["labels"];
    labels["rbac.kueue.x-k8s.io/role"] = name.into();
    audience.iter().for_each(|label| labels[label] = "true".into());
    role
}

/// The roles that administrators bind to people and to their monitoring.
pub(super) fn for_people(version: KueueVersion) -> Vec<Value> {
    let cluster_role = |name, body| object(RBAC_VERSION, "ClusterRole", None, name, body);
    let gathering = |label: &str| json!({"aggregationRule": {"clusterRoleSelectors": [{"matchLabels": {label: "true"}}]}});
    let pending = |queues| vec![rule(VISIBILITY_GROUP, &format!("{queues}/pendingworkloads"), READ)];
    let mut roles = vec![
        cluster_role("kueue-batch-admin-role", gathering(BATCH_ADMIN)),
        cluster_role("kueue-batch-user-role", gathering(BATCH_USER)),
        cluster_role(
            "kueue-metrics-reader",
            json!({"rules": [{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]}),
        ),
        aggregated_role("pending-workloads-cq-viewer", ALL_BUT_BATCH_USERS, pending("clusterqueues")),
        aggregated_role("pending-workloads-lq-viewer", EVERYONE, pending("localqueues")),
    ];
    for subject in subjects() {
        let Some((viewers, on_status)) = viewers(subject) else { continue };
        let editors: Audience = match subject {
            Subject::Own(_) => &[BATCH_ADMIN],
            Subject::Job(_) => &[BATCH_ADMIN, BATCH_USER],
        };
        let kind = subject.group_version_kind().2.to_ascii_lowercase();
        for (role, audience, verbs) in [("editor", editors, EDIT), ("viewer", viewers, READ)] {
            roles.push(aggregated_role(
                &format!("{kind}-{role}"),
                audience,
                kind_rules(subject, [verbs, on_status, ""]),
            ));
        }
    }
    for kind in AlphaKind::ALL.iter().filter(|_| version >= KueueVersion::V0_20) {
        for (role, audience, verbs) in [("editor", &[BATCH_ADMIN][..], EDIT), ("viewer", ADMINS, READ)] {
            let name = format!("{}-{role}", kind.as_str().to_ascii_lowercase());
            roles.push(aggregated_role(&name, audience, vec![rule(GROUP, kind.plural(), verbs)]));
        }
    }
    roles
}

fn subjects() -> impl Iterator<Item = Subject> {
    Kind::ALL.iter().copied().map(Subject::Own).chain(Framework::ALL.iter().map(Subject::Job))
}
