//! The objects that install the manager, under the names that Kueue's own install uses.

mod addons;
mod chart;
mod crds;
mod deployment;
mod described;
mod history;
mod outage;
mod own;
mod rbac;
mod rules;
mod v1beta1;
mod webhooks;

pub use chart::chart;
pub use crds::crds;
pub use described::{rights_for_described, webhooks_for_described};
pub use history::{CRONJOB_WEBHOOK, History};
pub use outage::{OUTAGE_POLICY, OUTAGE_POLICY_LABEL};
pub use own::{Addon, DEFAULT_IMAGE, Install, config_map, configuration_for, default_frameworks};
use serde_json::{Value, json};
pub use webhooks::{CONVERT_PATH, Subject, Verb, Webhook, webhooks};

use crate::KueueVersion;
use crate::config::{WEBHOOK_SECRET, WEBHOOK_SERVICE};

/// The ServiceAccount that the manager runs as.
pub const SERVICE_ACCOUNT: &str = "kueue-controller-manager";
/// The manager's Deployment has the same name.
pub const DEPLOYMENT: &str = SERVICE_ACCOUNT;
pub const CONFIG_MAP: &str = "kueue-manager-config";
/// The entry of [`CONFIG_MAP`] that holds the Configuration.
pub const CONFIG_FILE: &str = "controller_manager_config.yaml";
const METRICS_SERVICE: &str = "kueue-controller-manager-metrics-service";
pub const VISIBILITY_GROUP: &str = "visibility.kueue.x-k8s.io";
/// Oldest first.
pub const VISIBILITY_VERSIONS: [&str; 2] = ["v1beta1", "v1beta2"];
const VISIBILITY_SERVICE: &str = "kueue-visibility-server";

/// Returns the objects that a manager needs, in an order that can be applied. As in Kueue's install, every webhook is
/// always called. [`Install`] builds on this.
pub fn install(namespace: &str, version: KueueVersion) -> Vec<Value> {
    let mut objects = vec![object("v1", "Namespace", None, namespace, json!({}))];
    objects.extend(crds(namespace, version));
    objects.push(object("v1", "ServiceAccount", Some(namespace), SERVICE_ACCOUNT, json!({})));
    objects.extend(rbac::for_manager(namespace, version));
    objects.extend(rbac::for_people(version));
    objects.push(object("v1", "Secret", Some(namespace), WEBHOOK_SECRET, json!({})));
    objects.extend([
        service(namespace, METRICS_SERVICE, "metrics", 8443, 8443),
        service(namespace, VISIBILITY_SERVICE, "visibility", 443, 8082),
        service(namespace, WEBHOOK_SERVICE, "webhook", 443, 9443),
    ]);
    objects
        .extend(visibility_api_services(namespace).into_iter().skip(usize::from(!version.serves_v1beta1())));
    objects.extend([Verb::Mutate, Verb::Validate].map(|verb| webhooks::configuration(verb, namespace)));
    objects
}

/// The APIServices that send the visibility API to the manager, oldest first.
fn visibility_api_services(namespace: &str) -> Vec<Value> {
    let api_service = |version| {
        let spec = json!({
            "group": VISIBILITY_GROUP,
            "version": version,
            "groupPriorityMinimum": 100,
            "versionPriority": 100,
            // That server signs its own certificate.
            "insecureSkipTLSVerify": true,
            "service": {"name": VISIBILITY_SERVICE, "namespace": namespace},
        });
        let name = format!("{version}.{VISIBILITY_GROUP}");
        object("apiregistration.k8s.io/v1", "APIService", None, &name, json!({"spec": spec}))
    };
    VISIBILITY_VERSIONS.map(api_service).into()
}

fn service(namespace: &str, name: &str, component: &str, port: u16, target_port: u16) -> Value {
    let spec = json!({
        "ports": [{"name": "https", "port": port, "protocol": "TCP", "targetPort": target_port}],
        "selector": {"control-plane": "controller-manager"},
    });
    let mut service = object("v1", "Service", Some(namespace), name, json!({"spec": spec}));
    service["metadata"]["labels"]["app.kubernetes.io/component"] = format!("{component}-service").into();
    service
}

fn object(api_version: &str, kind: &str, namespace: Option<&str>, name: &str, mut body: Value) -> Value {
    body["apiVersion"] = api_version.into();
    body["kind"] = kind.into();
    // Existing monitors and policies select by these labels.
    let labels = json!({"app.kubernetes.io/name": "kueue", "control-plane": "controller-manager"});
    body["metadata"] = json!({"name": name, "labels": labels});
    if let Some(namespace) = namespace {
        body["metadata"]["namespace"] = namespace.into();
    }
    body
}
