//! A small Kubernetes client over `serde_json::Value`.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use berth_sandbox::Sandbox;
use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::transport::{Body, Transport};

type Result<T> = std::result::Result<T, ApiError>;

const JSON: &str = "application/json";

/// A failure `Status`. The code is 0 when there was no answer.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{code} {reason}: {message}")]
pub struct ApiError {
    pub code: u16,
    pub reason: String,
    pub message: String,
    pub details: Value,
}

impl ApiError {
    fn new(code: u16, reason: &str, message: impl std::fmt::Display) -> Self {
        Self { code, reason: reason.into(), message: format!("{message:#}"), details: Value::Null }
    }

    fn from_status(code: u16, status: &Value) -> Self {
        let message = status["message"].as_str().unwrap_or(text(status));
        Self { details: status["details"].clone(), ..Self::new(code, text(&status["reason"]), message) }
    }
}

fn unanswered(error: impl std::fmt::Display) -> ApiError {
    ApiError::new(0, "", error)
}

/// A patch other than an apply.
#[derive(Clone, Debug)]
pub enum Patch {
    Json(Value),
    Merge(Value),
    Strategic(Value),
}

/// A successful answer. A body that is not JSON is a string.
#[derive(Debug)]
pub struct Reply {
    pub code: u16,
    pub headers: HeaderMap,
    pub body: Value,
}

/// Just enough of an object to name it. Leave the namespace empty for a cluster-scoped kind or for all
/// namespaces, and the name empty for a collection.
pub fn reference(api_version: &str, kind: &str, namespace: &str, name: &str) -> Value {
    let metadata: Value =
        [("namespace", namespace), ("name", name)].into_iter().filter(|(_, text)| !text.is_empty()).collect();
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
}

/// A client. Each method finds its URL from the `apiVersion`, `kind` and `metadata` of the object it is given.
///
/// Options make a changed copy: `api.manager("check").status().force().apply(&workload)`.
#[derive(Clone)]
pub struct Api {
    transport: Transport,
    /// By API version and kind.
    plurals: Arc<Mutex<BTreeMap<(String, String), String>>>,
    query: BTreeMap<String, String>,
    subresource: String,
    accept: String,
}

impl Api {
    /// Talks to a sandbox with no socket.
    pub fn in_process(sandbox: &Sandbox) -> Self {
        Self::over(Transport::InProcess(sandbox.clone()))
    }

    /// Talks to `url`, such as `https://127.0.0.1:6443`.
    pub fn remote(url: &str, authority_pem: &str, token: &str) -> anyhow::Result<Self> {
        Ok(Self::over(Transport::remote(url, authority_pem, token)?))
    }

    fn over(transport: Transport) -> Self {
        Self {
            transport,
            plurals: Arc::default(),
            query: BTreeMap::new(),
            subresource: String::new(),
            accept: JSON.into(),
        }
    }

    /// Adds a query parameter, such as `labelSelector`, `dryRun` or `resourceVersion`.
    pub fn with(&self, name: &str, value: impl ToString) -> Self {
        let mut api = self.clone();
        api.query.insert(name.into(), value.to_string());
        api
    }

    /// Writes as this field manager instead of `test`.
    pub fn manager(&self, name: &str) -> Self {
        self.with("fieldManager", name)
    }

    /// Lets an apply take fields from other managers.
    pub fn force(&self) -> Self {
        self.with("force", true)
    }

    pub fn status(&self) -> Self {
        self.subresource("status")
    }

    pub fn subresource(&self, name: &str) -> Self {
        Self { subresource: format!("/{name}"), ..self.clone() }
    }

    pub fn accept(&self, media_type: &str) -> Self {
        Self { accept: media_type.into(), ..self.clone() }
    }

    pub async fn create(&self, object: &Value) -> Result<Value> {
        self.exchange("POST", &self.collection(object).await?, JSON, object).await
    }

    pub async fn get(&self, object: &Value) -> Result<Value> {
        self.exchange("GET", &self.path(object).await?, JSON, &Value::Null).await
    }

    /// The objects of this one's kind and namespace, each with its `apiVersion` and `kind`.
    pub async fn list(&self, like: &Value) -> Result<Vec<Value>> {
        let mut page = self.page(like).await?;
        let mut items = page["items"].as_array_mut().map(std::mem::take).unwrap_or_default();
        for item in &mut items {
            (item["apiVersion"], item["kind"]) = (like["apiVersion"].clone(), like["kind"].clone());
        }
        Ok(items)
    }

    /// The list as the server sent it.
    pub async fn page(&self, like: &Value) -> Result<Value> {
        self.exchange("GET", &self.collection(like).await?, JSON, &Value::Null).await
    }

    pub async fn update(&self, object: &Value) -> Result<Value> {
        self.exchange("PUT", &self.path(object).await?, JSON, object).await
    }

    pub async fn patch(&self, object: &Value, patch: Patch) -> Result<Value> {
        let (content_type, body) = match &patch {
            Patch::Json(body) => ("application/json-patch+json", body),
            Patch::Merge(body) => ("application/merge-patch+json", body),
            Patch::Strategic(body) => ("application/strategic-merge-patch+json", body),
        };
        self.exchange("PATCH", &self.path(object).await?, content_type, body).await
    }

    pub async fn apply(&self, object: &Value) -> Result<Value> {
        self.exchange("PATCH", &self.path(object).await?, "application/apply-patch+yaml", object).await
    }

    /// Deletes in the background, as kubectl does. An object with no name stands for its collection.
    pub async fn delete(&self, object: &Value) -> Result<Value> {
        self.delete_with(object, json!({"propagationPolicy": "Background"})).await
    }

    pub async fn delete_with(&self, object: &Value, options: Value) -> Result<Value> {
        self.exchange("DELETE", &self.path(object).await?, JSON, &options).await
    }

    /// Watches this object's kind and namespace, starting with what exists unless `resourceVersion` is set.
    pub async fn watch(&self, like: &Value) -> Result<Watch> {
        let response =
            self.with("watch", true).send("GET", &self.collection(like).await?, JSON, Bytes::new()).await?;
        Ok(Watch { body: response.into_body(), unread: Vec::new() })
    }

    /// Shows `see` each object like this one and each change of it, with whether that deleted it. Returns only on an error.
    pub async fn follow(&self, like: &Value, mut see: impl FnMut(Value, bool)) -> Result<Infallible> {
        let mut api = self.clone();
        loop {
            let mut watch = api.with("allowWatchBookmarks", true).watch(like).await?;
            while let Some(mut event) = watch.next().await? {
                let object = event["object"].take();
                api = self.with("resourceVersion", text(&object["metadata"]["resourceVersion"]));
                match text(&event["type"]) {
                    "ERROR" => return Err(ApiError::from_status(0, &object)),
                    "BOOKMARK" => {}
                    change => see(object, change == "DELETED"),
                }
            }
        }
    }

    /// Creates objects, namespaces and CRDs first, and waits until each CRD is served.
    pub async fn install(&self, objects: &[Value]) -> Result<()> {
        let (first, rest): (Vec<_>, Vec<_>) = objects
            .iter()
            .partition(|object| matches!(text(&object["kind"]), "Namespace" | "CustomResourceDefinition"));
        for object in &first {
            self.create(object).await?;
        }
        for definition in first.iter().filter(|object| object["kind"] == "CustomResourceDefinition") {
            self.await_served(definition).await?;
        }
        for object in rest {
            self.create(object).await?;
        }
        Ok(())
    }

    /// Waits until a CRD's kind can be discovered and listed. A real server reports `Established` before either.
    pub async fn await_served(&self, definition: &Value) -> Result<()> {
        let spec = &definition["spec"];
        for version in elements(&spec["versions"]).iter().filter(|version| version["storage"] == true) {
            let api_version = format!("{}/{}", text(&spec["group"]), text(&version["name"]));
            let like = reference(&api_version, text(&spec["names"]["kind"]), "", "");
            crate::programs::retry(Duration::from_secs(60), || self.page(&like)).await?;
        }
        Ok(())
    }

    /// Any request. This client's query parameters are added to `path`.
    pub async fn request(
        &self,
        method: &str,
        path: &str,
        content_type: &str,
        body: impl Into<Bytes>,
    ) -> Result<Reply> {
        read(self.send(method, path, content_type, body.into()).await?).await
    }

    /// An object's URL path, with the subresource if one is set.
    pub async fn path(&self, object: &Value) -> Result<String> {
        let collection = self.collection(object).await?;
        Ok(match text(&object["metadata"]["name"]) {
            "" => collection,
            name => format!("{collection}/{name}{}", self.subresource),
        })
    }

    async fn collection(&self, object: &Value) -> Result<String> {
        let (api_version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
        let prefix = format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" });
        let key = (api_version.to_owned(), kind.to_owned());
        let mut plurals = self.plurals.lock().await;
        if !plurals.contains_key(&key) {
            let discovery = Self::over(self.transport.clone()).request("GET", &prefix, JSON, "").await?.body;
            for resource in
                elements(&discovery["resources"]).iter().filter(|r| !text(&r["name"]).contains('/'))
            {
                plurals.insert(
                    (api_version.into(), text(&resource["kind"]).into()),
                    text(&resource["name"]).into(),
                );
            }
        }
        let plural = plurals
            .get(&key)
            .ok_or_else(|| ApiError::new(404, "NotFound", format!("no kind {kind} in {api_version}")))?;
        Ok(match text(&object["metadata"]["namespace"]) {
            "" => format!("{prefix}/{plural}"),
            namespace => format!("{prefix}/namespaces/{namespace}/{plural}"),
        })
    }

    async fn exchange(&self, method: &str, path: &str, content_type: &str, body: &Value) -> Result<Value> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        Ok(self.request(method, path, content_type, body).await?.body)
    }

    async fn send(
        &self,
        method: &str,
        path: &str,
        content_type: &str,
        body: Bytes,
    ) -> Result<Response<Body>> {
        let mut parameters = self.query.clone();
        if matches!(method, "POST" | "PUT" | "PATCH") {
            parameters.entry("fieldManager".into()).or_insert("test".into());
        }
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish();
        let separator = if path.contains('?') { '&' } else { '?' };
        let request = Request::builder().method(method).uri(format!("{path}{separator}{query}"));
        let request = request.header("content-type", content_type).header("accept", &self.accept).body(body);
        let response = self.transport.send(request.map_err(unanswered)?).await.map_err(unanswered)?;
        if response.status().is_success() {
            return Ok(response);
        }
        let Reply { code, body, .. } = read(response).await?;
        Err(ApiError::from_status(code, &body))
    }
}

async fn read(response: Response<Body>) -> Result<Reply> {
    let (head, body) = response.into_parts();
    let bytes = body.collect().await.map_err(unanswered)?.to_bytes();
    let body = serde_json::from_slice(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
    Ok(Reply { code: head.status.as_u16(), headers: head.headers, body })
}

/// An open watch.
pub struct Watch {
    body: Body,
    unread: Vec<u8>,
}

impl Watch {
    /// The next event, as `{"type": .., "object": ..}`, or `None` once the server has ended the watch.
    pub async fn next(&mut self) -> Result<Option<Value>> {
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                let line: Vec<u8> = self.unread.drain(..=end).collect();
                return serde_json::from_slice(&line).map_err(unanswered);
            }
            let Some(frame) = self.body.frame().await else { return Ok(None) };
            self.unread.extend(frame.map_err(unanswered)?.into_data().unwrap_or_default());
        }
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn elements(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
