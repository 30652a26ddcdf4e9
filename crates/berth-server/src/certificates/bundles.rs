//! Keeps our authority in the `caBundle` of everything through which the API server calls us.

use berth_api::resource::{Key, Resource};
use berth_api::{GROUP, Kind};
use berth_control::{Change, Failure, Request, Verb};
use berth_runtime::{Client, Watch, Watcher};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::RETRY;

const REGISTRATION: &str = "admissionregistration.k8s.io/v1";
pub(crate) const MUTATING: Resource =
    Resource::of(REGISTRATION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations");
const VALIDATING: Resource =
    Resource::of(REGISTRATION, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations");
const DEFINITION: Resource =
    Resource::of("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");

pub(super) fn holders(service: &str) -> impl Iterator<Item = Watch> {
    let base = service.strip_suffix("-webhook-service").unwrap_or(service);
    let configurations = [
        (MUTATING, format!("{base}-mutating-webhook-configuration")),
        (VALIDATING, format!("{base}-validating-webhook-configuration")),
    ];
    let converted = Kind::ALL
        .iter()
        .filter(|kind| kind.has_conversion_webhook())
        .map(|kind| (DEFINITION, format!("{}.{GROUP}", kind.plural())));
    configurations
        .into_iter()
        .chain(converted)
        .map(|(resource, name)| Watch { name: name.into(), ..Watch::all(resource) })
}

/// Only what is needed of a webhook configuration or a CRD, which can be a megabyte.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Holder {
    metadata: Metadata,
    webhooks: Vec<Hook>,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    resource_version: String,
}

#[derive(Default, Deserialize)]
struct Spec {
    conversion: Option<Conversion>,
}

#[derive(Deserialize)]
struct Conversion {
    webhook: Option<Hook>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Hook {
    client_config: Value,
}

impl Holder {
    /// Returns `None` if every bundle is right.
    fn patch(&self, bundle: &str) -> Option<Value> {
        let listed =
            self.webhooks.iter().enumerate().map(|(index, hook)| (format!("/webhooks/{index}"), hook));
        let converting = self
            .spec
            .conversion
            .iter()
            .flat_map(|it| &it.webhook)
            .map(|hook| ("/spec/conversion/webhook".to_owned(), hook));
        let wrong = listed.chain(converting).filter(|(_, hook)| hook.client_config["caBundle"] != bundle);
        let mut operations: Vec<_> = wrong
            .map(|(path, _)| json!({"op": "add", "path": path + "/clientConfig/caBundle", "value": bundle}))
            .collect();
        let guard = json!({"op": "test", "path": "/metadata/resourceVersion", "value": self.metadata.resource_version});
        (!operations.is_empty()).then(|| {
            operations.insert(0, guard);
            operations.into()
        })
    }
}

/// `written` turns true once the object has been seen to need nothing, or not to exist.
pub(super) async fn keep(
    target: Watch,
    client: Client,
    mut bundle: watch::Receiver<String>,
    written: watch::Sender<bool>,
) {
    let (resource, key) = (target.resource.clone(), Key::cluster(&target.name));
    let (mut watcher, mut holder, mut listed) =
        (Watcher::new(client.clone(), target), Holder::default(), false);
    loop {
        let wanted = bundle.borrow_and_update().clone();
        let mut failed = false;
        match holder.patch(&wanted) {
            _ if wanted.is_empty() || !listed => {}
            None => drop(written.send_replace(true)),
            Some(patch) => {
                match client.call(&Request::new(Verb::PatchByUpdate, &resource, &key, patch)).await {
                    // The watch brings the next version.
                    Ok(_) | Err(Failure::Conflict | Failure::Gone) => holder = Holder::default(),
                    Err(error) => {
                        tracing::warn!(kind = %resource.kind, object = %key, %error, "cannot write the CA bundle; retrying");
                        failed = true;
                    }
                }
            }
        }
        tokio::select! {
            change = watcher.next() => match change {
                Change::Stored(json) => holder = serde_json::from_slice(&json).unwrap_or_default(),
                Change::Deleted(_) => holder = Holder::default(),
                Change::ListBegan | Change::Unavailable => listed = false,
                Change::ListEnded { .. } => listed = true,
            },
            Ok(()) = bundle.changed() => {}
            () = tokio::time::sleep(RETRY), if failed => {}
        }
    }
}
