//! Moves objects between the versions of their resource.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use crate::Sandbox;
use crate::catalog::{Conversion, Endpoint};
use crate::error::{Error, Result};
use crate::json::Json;
use crate::kinds;
use crate::schema::decode::decode;
use crate::store::Stored;
use crate::webhook::WebhookTarget;

const TIMEOUT: Duration = Duration::from_secs(30);

impl Sandbox {
    /// Converts, then prunes and defaults for the new version.
    pub(crate) async fn convert(&self, object: Value, to: &Endpoint) -> Result<Value> {
        if object["apiVersion"] == to.api_version() {
            return Ok(object);
        }
        let mut object = self.translate(object, to).await?;
        decode(to.schema(), &mut object);
        Ok(object)
    }

    /// Converts and no more, as the field manager does.
    pub(crate) async fn translate(&self, mut object: Value, to: &Endpoint) -> Result<Value> {
        if object["apiVersion"] == to.api_version() {
            return Ok(object);
        }
        match &to.resource.conversion {
            Conversion::Event => kinds::event::convert(&mut object),
            // The blank object that a creation is compared with has nothing to convert.
            Conversion::Webhook(target) if object.get("metadata").is_some() => {
                let from = format!("{}, Kind={}", object["apiVersion"].text(), to.resource.kind);
                object = Box::pin(self.convert_by_webhook(target, object, to)).await.map_err(|why| {
                    Error::unclassified(format_args!("conversion webhook for {from} failed: {why}"))
                })?;
            }
            _ => {}
        }
        object.set(&["apiVersion"], to.api_version());
        Ok(object)
    }

    /// A stored object as a client of `endpoint` sees it.
    pub(crate) async fn present(&self, stored: &Arc<Stored>, endpoint: &Endpoint) -> Result<Arc<Stored>> {
        if stored.value["apiVersion"] == endpoint.api_version() {
            return Ok(stored.clone());
        }
        Ok(Stored::new(self.convert(Value::clone(&stored.value), endpoint).await?, stored.entries.clone()))
    }

    async fn convert_by_webhook(
        &self,
        target: &WebhookTarget,
        object: Value,
        to: &Endpoint,
    ) -> std::result::Result<Value, String> {
        let mut metadata = object["metadata"].clone();
        let mut request = json!({"desiredAPIVersion": to.api_version()});
        request.append(&["objects"], object);
        let mut response =
            self.review(target, ("apiextensions.k8s.io/v1", "ConversionReview"), request, TIMEOUT).await?;
        if response["result"]["status"] != "Success" {
            return Err(response["result"]["message"].text().into());
        }
        let [converted] = response.items_mut("convertedObjects") else {
            return Err("expected exactly one converted object".into());
        };
        if converted["apiVersion"] != to.api_version() || converted["kind"] != to.resource.kind {
            return Err(format!("expected a {} of {}", to.resource.kind, to.api_version()));
        }
        if let Some(field) =
            ["name", "namespace", "uid"].into_iter().find(|f| converted.meta(f).text() != metadata[*f].text())
        {
            return Err(format!("the converted object must have the same {field}"));
        }
        for changeable in ["labels", "annotations"] {
            metadata.copy_from(&converted["metadata"], &[changeable]);
        }
        converted.set(&["metadata"], metadata);
        Ok(converted.take())
    }
}
