//! Puts objects from manifests into the sandbox.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Method, Request};
use http_body_util::BodyExt;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::Embedded;

/// The metadata fields of an export that only its own server could use.
const SERVER_SET: [&str; 5] = ["uid", "resourceVersion", "creationTimestamp", "generation", "managedFields"];
const OPTIONS: &str = "fieldManager=berth&fieldValidation=Strict";

/// Why an object was not stored.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(String);

impl Embedded {
    /// Stores an object as `kubectl apply --server-side` would, or creates it if it asks for a generated name.
    /// Its namespace is `default` unless it names one, which is created if it is missing.
    pub async fn load(&self, mut object: Value) -> Result<(), Refusal> {
        let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) else {
            return Err(Refusal("metadata: must be an object with a name".to_owned()));
        };
        metadata.retain(|field, _| !SERVER_SET.contains(&field.as_str()));
        let collection = self.collection(&object).await?;
        let request = match text(&object["metadata"]["name"]) {
            "" => Request::post(format!("{collection}?{OPTIONS}")).header(CONTENT_TYPE, "application/json"),
            name => Request::patch(format!("{collection}/{}?{OPTIONS}&force=true", encode(name)))
                .header(CONTENT_TYPE, "application/apply-patch+yaml"),
        };
        self.send(request, object.to_string().into()).await.map(drop)
    }

    async fn collection(&self, object: &Value) -> Result<String, Refusal> {
        let (api_version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
        let root = match api_version.split_once('/') {
            Some((group, version)) => format!("/apis/{}/{}", encode(group), encode(version)),
            None => format!("/api/{}", encode(api_version)),
        };
        let served = self.send(Request::builder().method(Method::GET).uri(&root), Bytes::new()).await;
        let served: Value = serde_json::from_slice(&served.unwrap_or_default()).unwrap_or_default();
        let mut resources = served["resources"].as_array().into_iter().flatten();
        let resource = resources
            .find(|resource| resource["kind"] == kind && !text(&resource["name"]).contains('/'))
            .ok_or_else(|| Refusal(format!("the sandbox has no kind {kind:?} in {api_version:?}")))?;
        let plural = text(&resource["name"]);
        if resource["namespaced"] != true {
            return Ok(format!("{root}/{plural}"));
        }
        let namespace = Some(text(&object["metadata"]["namespace"])).filter(|name| !name.is_empty());
        let namespace = namespace.unwrap_or("default");
        self.provide_namespace(namespace).await?;
        Ok(format!("{root}/namespaces/{}/{plural}", encode(namespace)))
    }

    async fn provide_namespace(&self, name: &str) -> Result<(), Refusal> {
        if self
            .send(Request::get(format!("/api/v1/namespaces/{}", encode(name))), Bytes::new())
            .await
            .is_err()
        {
            let namespace = json!({"metadata": {"name": name}});
            self.send(Request::post(format!("/api/v1/namespaces?{OPTIONS}")), namespace.to_string().into())
                .await?;
        }
        Ok(())
    }

    async fn send(&self, head: http::request::Builder, body: Bytes) -> Result<Bytes, Refusal> {
        let request = head.body(body).map_err(|error| Refusal(error.to_string()))?;
        let (head, body) = self.sandbox.handle(request).await.into_parts();
        let Ok(body) = body.collect().await.map(|whole| whole.to_bytes());
        if head.status.is_success() {
            return Ok(body);
        }
        let status: Value = serde_json::from_slice(&body).unwrap_or_default();
        Err(Refusal(text(&status["message"]).to_owned()))
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn encode(segment: &str) -> impl std::fmt::Display {
    utf8_percent_encode(segment, NON_ALPHANUMERIC)
}
