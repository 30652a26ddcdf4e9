//! What only the API server has: a Workload's whole object, its events, and whether it still answers.

use std::time::Duration;

use berth_api::documents;
use berth_api::resource::Key;
use berth_control::Source;
use berth_runtime::Client;
use bytes::Bytes;
use http::{Request, Response, StatusCode};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::refusal::Refusal;

const TIMEOUT: Duration = Duration::from_secs(10);
const PROBING: Duration = Duration::from_secs(5);
const MAX_YAML_BYTES: usize = 128 << 10;
const MAX_EVENTS: usize = 50;

fn unanswered(cause: impl std::fmt::Display) -> Refusal {
    Refusal::new(StatusCode::BAD_GATEWAY, format!("The API server did not answer: {cause}"))
}

async fn get(client: &Client, uri: &str) -> Result<Response<Bytes>, Refusal> {
    let reply = timeout(TIMEOUT, client.raw(Request::get(uri), Bytes::new())).await;
    reply.map_err(unanswered)?.map_err(unanswered)
}

pub(crate) async fn yaml(client: &Client, key: &Key) -> Result<Value, Refusal> {
    let found = timeout(TIMEOUT, client.find(&Source::Workload.resource(), key)).await;
    let found = found.map_err(unanswered)?.map_err(unanswered)?;
    let mut workload = found.ok_or_else(|| Refusal::no_such("Workload", key))?;
    workload.get_mut("metadata").and_then(Value::as_object_mut).map(|it| it.remove("managedFields"));
    let text = documents::to_yaml(&[workload]).map_err(Refusal::broken)?;
    let shown = &text[..text.floor_char_boundary(MAX_YAML_BYTES)];
    Ok(json!({"text": shown, "cut": shown.len() < text.len()}))
}

/// Returns the newest events first. The key must be made of valid names.
pub(crate) async fn events(client: &Client, key: &Key) -> Result<Value, Refusal> {
    let (namespace, name) = (key.namespace(), key.name());
    let selector = format!("fieldSelector=regarding.kind%3DWorkload,regarding.name%3D{name}");
    let uri = format!("/apis/events.k8s.io/v1/namespaces/{namespace}/events?{selector}");
    let mut reply = get(client, &uri).await?;
    if reply.status() == StatusCode::FORBIDDEN {
        // Kueue's role may watch events but not list them, and a watch begins with all that exist.
        reply = get(client, &format!("{uri}&watch=1&timeoutSeconds=1")).await?;
    }
    if !reply.status().is_success() {
        let message = format!("The dashboard cannot read events: the API server says {}.", reply.status());
        return Err(Refusal::new(StatusCode::FAILED_DEPENDENCY, message));
    }
    let documents: Vec<Value> =
        serde_json::Deserializer::from_slice(reply.body()).into_iter().map_while(Result::ok).collect();
    let listed = documents.iter().filter_map(|list| list["items"].as_array()).flatten();
    let watched = documents.iter().filter(|it| it["type"] == "ADDED").map(|it| &it["object"]);
    let mut events: Vec<_> = listed.chain(watched).map(|event| (time_of(event), event)).collect();
    events.sort_by_key(|(time, _)| std::cmp::Reverse(*time));
    let shown = |(at, event): &(_, &Value)| json!({"at": at, "type": event["type"], "reason": event["reason"], "note": event["note"]});
    Ok(events.iter().take(MAX_EVENTS).map(shown).collect())
}

fn time_of(event: &Value) -> Option<jiff::Timestamp> {
    let places =
        ["/series/lastObservedTime", "/eventTime", "/deprecatedLastTimestamp", "/metadata/creationTimestamp"];
    places.iter().find_map(|place| event.pointer(place)?.as_str()?.parse().ok())
}

/// Watches retry in silence, so this tells whether what they have brought is still current.
pub(crate) async fn probe(client: Client, is_cut_off: watch::Sender<bool>) {
    loop {
        sleep(PROBING).await;
        let status = get(&client, "/version").await.map(|reply| reply.status());
        is_cut_off
            .send_replace(!status.is_ok_and(|it| !it.is_server_error() && it != StatusCode::UNAUTHORIZED));
    }
}
