//! Berth's own install: a Deployment, and only the webhook calls that can change an outcome.

use serde_json::{Value, json};

use super::addons::{CERTIFICATE, verified_tls};
use super::{
    CONFIG_FILE, CONFIG_MAP, SERVICE_ACCOUNT, Subject, Verb, Webhook, deployment, object, outage, webhooks,
};
use crate::config::{ConfigError, Integrations, Settings, WEBHOOK_SECRET};
use crate::frameworks::Framework;
use crate::{Kind, KueueVersion, documents};

/// The tag that the manual gives the image.
pub const DEFAULT_IMAGE: &str = concat!("berth:v", env!("CARGO_PKG_VERSION"));
const SPARK: &str = "sparkoperator.k8s.io/sparkapplication";
/// The pods of these kinds are queued, whether or not `pod` is listed.
pub(super) const SERVING: [&str; 3] =
    ["deployment", "statefulset", "leaderworkerset.x-k8s.io/leaderworkerset"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addon {
    CertManager,
    Dashboard,
    Populator,
    Prometheus,
}

pub struct Install {
    pub version: KueueVersion,
    pub namespace: String,
    pub image: String,
    pub replicas: u16,
    pub configuration: Value,
    pub addons: Vec<Addon>,
    pub history: Option<super::History>,
}

/// Every built-in kind that needs no gate.
pub fn default_frameworks() -> Vec<&'static str> {
    Framework::ALL.iter().map(|it| it.name).filter(|name| *name != SPARK).collect()
}

/// A Configuration that enables those kinds, and is otherwise the default.
pub fn configuration_for(frameworks: &[&str]) -> Value {
    let mut configuration = crate::config::blank();
    configuration["integrations"] = json!({"frameworks": frameworks});
    if frameworks.contains(&SPARK) {
        configuration["featureGates"] = json!({"SparkApplicationIntegration": true});
    }
    configuration
}

impl Install {
    /// Returns the objects in an order that can be applied.
    pub fn objects(&self) -> Result<Vec<Value>, ConfigError> {
        let (namespace, mut configuration) = (self.namespace.as_str(), self.configuration.clone());
        let settings = Settings::from_value(self.version, configuration.clone(), None, Some(namespace))?;
        let mut objects = with_match_conditions(namespace, self.version, |subject| {
            is_enabled(subject, &settings.integrations)
        });
        outage::configure(&mut objects, &configuration);
        objects.extend((self.replicas > 1).then(|| outage::disruption_budget(namespace)));
        if self.addons.contains(&Addon::CertManager) {
            configuration["internalCertManagement"]["enable"] = false.into();
            objects.retain(|object| object["metadata"]["name"] != WEBHOOK_SECRET);
            for object in objects.iter_mut().filter(|object| calls_webhooks(object)) {
                object["metadata"]["annotations"] =
                    json!({"cert-manager.io/inject-ca-from": format!("{namespace}/{CERTIFICATE}")});
            }
        }
        let text = documents::to_yaml(&[configuration]).expect("JSON is always YAML");
        objects.push(config_map(namespace, &text));
        let mut deployment = deployment::deployment(namespace, &self.image, self.replicas);
        for addon in Addon::ALL.into_iter().filter(|addon| self.addons.contains(addon)) {
            let addition = addon.addition(namespace);
            objects.extend(addition.objects);
            let container = &mut deployment["spec"]["template"]["spec"]["containers"][0];
            for (field, more) in
                [("args", addition.args), ("ports", addition.ports), ("volumeMounts", addition.volume_mounts)]
            {
                let Some(list) = container[field].as_array_mut() else { continue };
                let path = |item: &Value| item.get("mountPath").cloned();
                list.retain(|old| path(old).is_none() || more.iter().all(|new| path(new) != path(old)));
                list.extend(more);
            }
        }
        objects.extend(self.history.as_ref().and_then(|it| it.add_to(&mut deployment, namespace)));
        let is_certified = self.addons.contains(&Addon::CertManager);
        for monitor in objects.iter_mut().filter(|it| is_certified && it["kind"] == "ServiceMonitor") {
            monitor["spec"]["endpoints"][0]["tlsConfig"] = verified_tls(namespace);
        }
        // The manager reads the version when it starts, so a change of version must restart it.
        if self.version > KueueVersion::V0_19 {
            deployment["spec"]["template"]["metadata"]["annotations"] =
                json!({"berth/kueue-version": self.version});
        }
        objects.push(deployment);
        Ok(objects)
    }
}

/// Where the manager and the commands look for the Configuration.
pub fn config_map(namespace: &str, text: &str) -> Value {
    object("v1", "ConfigMap", Some(namespace), CONFIG_MAP, json!({"data": {CONFIG_FILE: text}}))
}

fn calls_webhooks(object: &Value) -> bool {
    object.get("webhooks").is_some() || object.pointer("/spec/conversion").is_some()
}

fn is_enabled(subject: Subject, integrations: &Integrations) -> bool {
    let Subject::Job(framework) = subject else { return true };
    integrations.enables(framework.name)
        || (framework.name == "pod" && SERVING.iter().any(|name| integrations.enables(name)))
}

/// [`super::install`], with the webhooks of the wanted kinds only, each under its match condition.
pub(super) fn with_match_conditions(
    namespace: &str,
    version: KueueVersion,
    wanted: impl Fn(Subject) -> bool,
) -> Vec<Value> {
    let mut objects = super::install(namespace, version);
    for object in &mut objects {
        let mutates = object["kind"] == Verb::Mutate.configuration().0;
        let Some(entries) = object.get_mut("webhooks").and_then(Value::as_array_mut) else { continue };
        let tune = |entry: Value| {
            let found = webhooks().find(|it| entry["clientConfig"]["service"]["path"] == it.path());
            found.filter(|it| wanted(it.subject)).map(|webhook| entries_for(webhook, entry, namespace))
        };
        *entries = std::mem::take(entries).into_iter().filter_map(tune).flatten().collect();
        entries.extend(super::history::cronjob_webhooks(namespace).into_iter().filter(|_| mutates));
        object["metadata"]["labels"][outage::OUTAGE_POLICY_LABEL] = "true".into();
    }
    let frameworks: Vec<_> = Framework::ALL.iter().filter(|it| wanted(Subject::Job(it))).collect();
    objects.extend(outage::policy(namespace, &frameworks).into_iter().filter(|_| !frameworks.is_empty()));
    objects
}

fn entries_for(webhook: Webhook, entry: Value, namespace: &str) -> Vec<Value> {
    let with = |mut entry: Value, more: Option<String>| {
        let conditions = [("needed", condition(webhook, namespace)), ("queued", more)];
        let conditions =
            conditions.into_iter().filter_map(|(name, it)| Some(json!({"name": name, "expression": it?})));
        if let Some(conditions) = Some(conditions.collect::<Vec<_>>()).filter(|it| !it.is_empty()) {
            entry["matchConditions"] = conditions.into();
        }
        entry
    };
    let Subject::Job(framework) = webhook.subject else { return vec![with(entry, None)] };
    let (must_be_reviewed, mut unqueued) = (outage::must_be_reviewed(webhook.verb, framework), entry.clone());
    unqueued["name"] = format!("{}{}", outage::UNQUEUED, entry["name"].as_str().unwrap_or_default()).into();
    unqueued["failurePolicy"] = "Ignore".into();
    // The condition leaves out labelled jobs too, but the API server must convert an object to evaluate it.
    if framework.name != "pod" {
        unqueued["objectSelector"] = outage::without_a_queue();
    }
    // In this order, an object that the second one labels is not sent to the first as well.
    vec![with(entry, Some(must_be_reviewed.clone())), with(unqueued, Some(format!("!{must_be_reviewed}")))]
}

/// Returns the match condition. A job's mutating webhook has none, since a job with no label may get a default queue.
fn condition(webhook: Webhook, namespace: &str) -> Option<String> {
    let by_others =
        format!("request.userInfo.username != 'system:serviceaccount:{namespace}:{SERVICE_ACCOUNT}'");
    Some(match (webhook.verb, webhook.subject) {
        (Verb::Mutate, Subject::Own(Kind::Workload)) => {
            "has(object.spec) && has(object.spec.podSets) && object.spec.podSets.exists(set, has(set.minCount))".to_owned()
        }
        (Verb::Validate, Subject::Own(Kind::Workload)) => {
            format!("{by_others} || !has(request.subResource) || request.subResource != 'status'")
        }
        (Verb::Validate, Subject::Job(framework)) if framework.name == "pod" => {
            format!("{by_others} && {}", outage::is_marked())
        }
        (Verb::Validate, Subject::Job(_)) => by_others,
        _ => return None,
    })
}
