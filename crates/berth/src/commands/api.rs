//! The requests of a command. A refusal keeps the API server's own words.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use berth_api::Kind;
use berth_api::resource::Resource;
use berth_api::v1beta2::API_VERSION;
use berth_insight::did_you_mean;
use http::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER, WARNING};
use http::{Method, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::connection::Cluster;
use super::warn;

const JSON: &str = "application/json";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
const THROTTLED_TRIES: u32 = 10;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Refusal {
    code: StatusCode,
    message: String,
}

#[derive(Debug, thiserror::Error)]
#[error("no Berth manager answers the visibility API of this cluster")]
pub(super) struct NoManager;

pub(super) fn is_forbidden(error: &anyhow::Error) -> bool {
    is_refusal(error, StatusCode::FORBIDDEN)
        || error.downcast_ref().is_some_and(berth_runtime::SnapshotError::is_forbidden)
}

/// Returns true if the server has understood the request and turned it down, so that trying again is useless.
pub(super) fn is_final(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<Refusal>()
        .is_some_and(|it| it.code.is_client_error() && it.code != StatusCode::TOO_MANY_REQUESTS)
}

pub(super) fn is_refusal(error: &anyhow::Error, code: StatusCode) -> bool {
    error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.code == code)
}

pub(super) fn unless_absent<T>(result: anyhow::Result<T>) -> anyhow::Result<Option<T>> {
    unless(StatusCode::NOT_FOUND, result)
}

/// Returns `None` for a refusal with this code.
pub(super) fn unless<T>(code: StatusCode, result: anyhow::Result<T>) -> anyhow::Result<Option<T>> {
    match result {
        Err(error) if is_refusal(&error, code) => Ok(None),
        result => result.map(Some),
    }
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A request in the making: first where it goes, then its options.
#[derive(Clone)]
pub(super) struct Call<'a> {
    cluster: &'a Cluster,
    path: String,
    query: Vec<(&'static str, String)>,
    accept: &'static str,
}

impl Cluster {
    pub(super) fn at(&self, path: &str) -> Call<'_> {
        Call { cluster: self, path: path.to_owned(), query: Vec::new(), accept: JSON }
    }

    pub(super) fn group_version(&self, api_version: &str) -> Call<'_> {
        let root = self.at(if api_version.contains('/') { "/apis" } else { "/api" });
        api_version.split('/').fold(root, |call, part| call.child(part))
    }

    /// Puts one of Berth's own questions to the manager, through the visibility API.
    pub(super) async fn ask_manager<T: serde::de::DeserializeOwned>(
        &self,
        question: &'static str,
        details: &impl serde::Serialize,
    ) -> anyhow::Result<T> {
        let root = self.group_version(&format!("{}/v1beta2", berth_api::manifests::VISIBILITY_GROUP));
        let reply = unless_absent(root.with(question, serde_json::to_string(details)?).get().await);
        let reply = unless(StatusCode::SERVICE_UNAVAILABLE, reply)?.flatten();
        let reply = reply.filter(|it| it["kind"] != "APIResourceList").ok_or(NoManager)?;
        serde_json::from_value(reply)
            .context("the manager's answer cannot be read; is it of another version?")
    }

    /// For a user who may not list ClusterQueues, returns those that their namespace feeds. Otherwise the error stands.
    pub(super) async fn own_queues_after(&self, denial: anyhow::Error) -> anyhow::Result<Vec<Value>> {
        let question = json!({"namespace": self.namespace});
        let reply = if is_forbidden(&denial) {
            self.ask_manager::<Value>("queues", &question).await.ok()
        } else {
            None
        };
        let mut reply = reply.ok_or(denial)?;
        warn(&format!(
            "you may not list all ClusterQueues, so these are the ones of namespace {}",
            self.namespace
        ));
        Ok(take_items(&mut reply, "items"))
    }

    /// An empty namespace is all of them, or none.
    pub(super) fn collection(&self, resource: &Resource, namespace: &str) -> Call<'_> {
        let root = self.group_version(&resource.api_version);
        let scope = if namespace.is_empty() { root } else { root.child("namespaces").child(namespace) };
        scope.child(resource.plural.as_deref().unwrap_or_default())
    }

    /// The namespace is ignored for a kind that has none.
    pub(super) fn all(&self, kind: Kind, namespace: &str) -> Call<'_> {
        self.collection(&kind.resource(), if kind.is_namespaced() { namespace } else { "" })
    }
}

impl Call<'_> {
    pub(super) fn child(&self, name: &str) -> Self {
        // Without a name, the path would mean the whole collection.
        let name = if matches!(name, "" | "." | "..") { format!("{name:?}") } else { name.to_owned() };
        Self { path: format!("{}/{}", self.path, utf8_percent_encode(&name, RESERVED)), ..self.clone() }
    }

    /// An empty value is left out.
    pub(super) fn with(&self, parameter: &'static str, value: impl ToString) -> Self {
        let mut call = self.clone();
        call.query.retain(|(own, _)| *own != parameter);
        call.query.extend(Some((parameter, value.to_string())).filter(|(_, value)| !value.is_empty()));
        call
    }

    pub(super) fn accepting(self, accept: &'static str) -> Self {
        Self { accept, ..self }
    }

    pub(super) async fn get(&self) -> anyhow::Result<Value> {
        self.send(Method::GET, JSON, &Value::Null).await
    }

    /// Returns every page as one list or Table.
    pub(super) async fn list(&self) -> anyhow::Result<Value> {
        let paged =
            if self.query.iter().any(|it| it.0 == "limit") { self.clone() } else { self.with("limit", 500) };
        let mut list = paged.get().await?;
        let field = if list["kind"] == "Table" { "rows" } else { "items" };
        let mut all = take_items(&mut list, field);
        let mut next = text(&list["metadata"]["continue"]).to_owned();
        while !next.is_empty() {
            let mut page = paged.with("continue", &next).get().await?;
            all.append(&mut take_items(&mut page, field));
            next = text(&page["metadata"]["continue"]).to_owned();
        }
        // Items of built-in kinds come without these.
        if let Some(kind) = text(&list["kind"]).strip_suffix("List") {
            for item in all.iter_mut().filter_map(Value::as_object_mut) {
                item.entry("kind").or_insert_with(|| kind.into());
                item.entry("apiVersion").or_insert_with(|| list["apiVersion"].clone());
            }
        }
        list["metadata"] = json!({"resourceVersion": list["metadata"]["resourceVersion"]});
        list[field] = all.into();
        Ok(list)
    }

    pub(super) async fn items(&self) -> anyhow::Result<Vec<Value>> {
        Ok(take_items(&mut self.list().await?, "items"))
    }

    pub(super) async fn names(&self) -> anyhow::Result<Vec<String>> {
        let brief =
            self.clone().accepting("application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1");
        Ok(brief.items().await?.iter().map(|item| text(&item["metadata"]["name"]).to_owned()).collect())
    }

    /// Gets one object of the collection. If there is none of that name, the error suggests the nearest.
    pub(super) async fn require(&self, name: &str) -> anyhow::Result<Value> {
        ensure!(!name.is_empty(), "the name is empty");
        match self.child(name).get().await {
            Err(error) if is_refusal(&error, StatusCode::NOT_FOUND) => {
                Err(anyhow!("{error}{}", did_you_mean(name, self.names().await.unwrap_or_default())))
            }
            found => found,
        }
    }

    pub(super) async fn create(&self, object: &Value) -> anyhow::Result<Value> {
        self.send(Method::POST, JSON, object).await
    }

    pub(super) async fn merge(&self, patch: &Value) -> anyhow::Result<Value> {
        self.send(Method::PATCH, "application/merge-patch+json", patch).await
    }

    pub(super) async fn apply(&self, manager: &str, object: &Value) -> anyhow::Result<Value> {
        let forced = self.with("fieldManager", manager).with("force", true);
        forced.send(Method::PATCH, "application/apply-patch+yaml", object).await
    }

    pub(super) async fn delete(&self, options: &Value) -> anyhow::Result<Value> {
        self.send(Method::DELETE, JSON, options).await
    }

    /// Starts a GET whose reply is read as it comes.
    pub(super) async fn open(&self) -> Result<berth_runtime::ResponseBody, berth_control::Failure> {
        self.cluster.client.open(&self.uri(), "*/*").await
    }

    fn uri(&self) -> String {
        format!(
            "{}?{}",
            self.path,
            form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.query).finish()
        )
    }

    /// The reply is always an object.
    async fn send(&self, method: Method, content_type: &str, body: &Value) -> anyhow::Result<Value> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let mut tries = 0;
        let reply = loop {
            let head = http::Request::builder().method(&method).uri(self.uri());
            let head = head.header(ACCEPT, self.accept).header(CONTENT_TYPE, content_type);
            let reply = self
                .cluster
                .client
                .raw(head, body.clone().into())
                .await
                .context("cannot reach the API server")?;
            tries += 1;
            if reply.status() != StatusCode::TOO_MANY_REQUESTS || tries == THROTTLED_TRIES {
                break reply;
            }
            let wait = reply.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse::<u64>().ok());
            tokio::time::sleep(Duration::from_secs(wait.unwrap_or(1).min(10))).await;
        };
        for header in reply.headers().get_all(WARNING).iter().filter_map(|it| it.to_str().ok()) {
            let quoted = header.trim_start_matches("299 - ");
            warn(&serde_json::from_str(quoted).unwrap_or_else(|_| quoted.to_owned()));
        }
        let (code, body) = (reply.status(), serde_json::from_slice(reply.body()).map(Value::Object));
        if code.is_success() {
            return body.with_context(|| format!("the reply from {} is not a Kubernetes object", self.path));
        }
        Err(Refusal { code, message: self.explain(code, &body.unwrap_or_default()) }.into())
    }

    fn explain(&self, code: StatusCode, status: &Value) -> String {
        match (code, status["message"].as_str()) {
            (StatusCode::UNAUTHORIZED, _) => "the API server does not accept these credentials".to_owned(),
            (StatusCode::NOT_FOUND, _)
                if status["details"]["name"].is_null()
                    && self.path.starts_with(&format!("/apis/{API_VERSION}")) =>
            {
                super::cluster::NOT_INSTALLED.to_owned()
            }
            (_, Some(message)) => message.to_owned(),
            (_, None) => format!("{} answers {code}", self.path),
        }
    }
}

fn take_items(list: &mut Value, field: &str) -> Vec<Value> {
    list.get_mut(field).and_then(Value::as_array_mut).map(std::mem::take).unwrap_or_default()
}
