//! Finds the namespace in which the manager is installed.

use std::collections::BTreeSet;

use berth_api::config::DEFAULT_NAMESPACE;
use berth_api::manifests::CONFIG_MAP;
use berth_api::resource::{Key, Resource};
use berth_control::{LEDGER_LABEL, Source};
use berth_runtime::{Client, Watch};
use serde_json::Value;

use super::api::items;

const WEBHOOKS: Resource = Resource::of(
    "admissionregistration.k8s.io/v1",
    "ValidatingWebhookConfiguration",
    "validatingwebhookconfigurations",
);

/// Each way needs another right, so each is tried. Without any, the answer is the usual namespace.
pub(super) async fn find(client: &Client) -> String {
    if let Some(namespace) = std::env::var("BERTH_MANAGER_NAMESPACE").ok().filter(|it| !it.is_empty()) {
        return namespace;
    }
    let webhooks = client.find(&WEBHOOKS, &Key::cluster("kueue-validating-webhook-configuration")).await;
    let webhooks = webhooks.ok().flatten().unwrap_or_default();
    if let Some(namespace) =
        items(&webhooks["webhooks"]).iter().find_map(|it| it["clientConfig"]["service"]["namespace"].as_str())
    {
        return namespace.to_owned();
    }
    let config_maps = || Watch::all(Source::UsageLedger.resource());
    for watch in [
        Watch { name: CONFIG_MAP.into(), ..config_maps() },
        Watch { labels: LEDGER_LABEL.into(), ..config_maps() },
    ] {
        let mut namespaces = BTreeSet::new();

        let listed = berth_runtime::list_all(client, &watch, |json| {
            let object: Value = serde_json::from_slice(&json).unwrap_or_default();
            namespaces.extend(object["metadata"]["namespace"].as_str().map(str::to_owned));
        });
        // Tenants can make such ConfigMaps too, so one among several proves nothing.
        if listed.await.is_ok() && !namespaces.is_empty() {
            return namespaces
                .pop_first()
                .filter(|_| namespaces.is_empty())
                .unwrap_or(DEFAULT_NAMESPACE.to_owned());
        }
    }
    DEFAULT_NAMESPACE.to_owned()
}
