//! The Helm chart. Its objects are those of [`super::Install`], and its one template only chooses among them.

use serde_json::{Map, Value, json};

use super::own::{SERVING, config_map, with_match_conditions};
use super::{Addon, DEFAULT_IMAGE, Subject, configuration_for, default_frameworks, deployment, webhooks};
use crate::KueueVersion;
use crate::documents::to_yaml;
use crate::frameworks::Framework;

/// The template puts the release's namespace in its place.
const NAMESPACE: &str = "RELEASE-NAMESPACE";

/// Returns each file's path and content.
pub fn chart() -> [(&'static str, String); 4] {
    let version = env!("CARGO_PKG_VERSION");
    let about = json!({
        "apiVersion": "v2", "name": "berth", "version": version, "appVersion": version, "kubeVersion": ">=1.30.0-0",
        "description": "Job queueing for Kubernetes, with the API of Kueue",
    });
    let deployment = deployment::deployment(NAMESPACE, DEFAULT_IMAGE, 1);
    let mut values = json!({
        "image": DEFAULT_IMAGE,
        "kueueVersion": KueueVersion::LATEST,
        "replicas": 1,
        "history": {"enabled": false, "size": super::history::VOLUME_SIZE, "url": "", "passwordSecret": ""},
        "resources": deployment["spec"]["template"]["spec"]["containers"][0]["resources"],
        "configuration": configuration_for(&default_frameworks()),
    });
    let mut addons = Map::new();
    for addon in Addon::ALL {
        values[addon.key()] = json!({"enabled": false});
        addons.insert(addon.key().to_owned(), json!(addon.addition(NAMESPACE)));
    }
    let framework = |it: super::Webhook| match it.subject {
        Subject::Job(framework) => Some((it.path(), Value::from(framework.name))),
        Subject::Own(_) => None,
    };
    let of_version = |&version: &KueueVersion| {
        let mut objects = with_match_conditions(NAMESPACE, version, |_| true);
        objects.retain(|object| object["kind"] != "Namespace");
        (version.to_string(), Value::from(objects))
    };
    let objects: Map<_, _> = KueueVersion::ALL.iter().map(of_version).collect();
    let parts = json!({
        "objects": objects, "configMap": config_map(NAMESPACE, ""), "deployment": deployment, "addons": addons,
        "frameworkOfPath": webhooks().filter_map(framework).collect::<Map<_, _>>(), "serving": SERVING,
        "frameworkOfPlural": Framework::ALL.iter().map(|it| (it.plural(), it.name.into())).collect::<Map<_, _>>(),
        "disruptionBudget": super::outage::disruption_budget(NAMESPACE),
        "historyClaim": super::History::claim(NAMESPACE),
        "verifiedTls": super::addons::verified_tls(NAMESPACE),
    });
    let yaml = |value| to_yaml(&[value]).expect("JSON is always YAML");
    [
        ("Chart.yaml", yaml(about)),
        ("values.yaml", yaml(values)),
        ("parts.json", parts.to_string()),
        ("templates/install.yaml", include_str!("../../deploy/install.template").to_owned()),
    ]
}
