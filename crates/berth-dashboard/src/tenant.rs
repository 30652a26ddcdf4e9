//! One namespace's jobs and capacity. The manager answers where the dashboard cannot read the whole cluster.

use berth_api::SmolStr;
use berth_api::manifests::VISIBILITY_GROUP;
use berth_api::resource::Key;
use berth_control::explain::{Explanation, QueueCapacity, QueuedJob};
use berth_insight::tables;
use berth_runtime::Client;
use http::StatusCode;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::cluster_cache::ClusterCache;
use crate::refusal::Refusal;
use crate::rights::{Right, Rights};
use crate::views::in_words;

const MAX_JOBS: usize = 200;

/// Returns one field of the manager's reply.
async fn ask<T: DeserializeOwned>(
    client: &Client,
    path: &str,
    query: (&str, &str),
    field: &str,
) -> Result<T, Refusal> {
    let query = form_urlencoded::Serializer::new(String::new()).append_pair(query.0, query.1).finish();
    let request = http::Request::get(format!("/apis/{VISIBILITY_GROUP}/v1beta2{path}?{query}"));
    let reply = client.raw(request, Default::default()).await.ok();
    let reply: Value = reply.and_then(|it| serde_json::from_slice(it.body()).ok()).unwrap_or_default();
    let cause = reply["message"].as_str().unwrap_or("No Berth manager answers the visibility API.");
    T::deserialize(&reply[field]).map_err(|_| Refusal::new(StatusCode::BAD_GATEWAY, cause))
}

pub(crate) async fn explanation(
    client: &Client,
    cluster_cache: &ClusterCache,
    key: Key,
) -> Result<Value, Refusal> {
    let asked = key.clone();
    let own = cluster_cache
        .ask(move |it| it.mirror.explainer_for(&key, None).ok_or_else(|| Refusal::no_such("Workload", &key)));
    let path = format!(
        "/namespaces/{}/localqueues/{}/pendingworkloads",
        asked.namespace(),
        own.await?.answer().local_queue
    );
    Ok(in_words(&ask::<Explanation>(client, &path, ("explain", asked.name()), "explanation").await?))
}

pub(crate) async fn capacity(client: &Client, namespace: &str) -> Result<Value, Refusal> {
    let question = json!({"namespace": namespace}).to_string();
    let queues: Vec<_> = ask(client, "", ("capacity", &question), "queues").await?;
    Ok(sheets(&queues, ask(client, "", ("jobs", &question), "jobs").await?))
}

pub(crate) async fn own_capacity(
    cluster_cache: &ClusterCache,
    namespace: &str,
    rights: &Rights,
) -> Result<Value, Refusal> {
    if namespace.is_empty() {
        return Ok(json!({"sheets": []}));
    }
    if !rights.contains(&Right::Positions) {
        return Err(Refusal::new(StatusCode::FORBIDDEN, Right::Positions.lack(namespace)));
    }
    let (turn, namespace) = (cluster_cache.trials.wait().await, [SmolStr::from(namespace)]);
    let copies = cluster_cache.ask(move |it| {
        let questions = it.mirror.questions();
        Ok((questions.capacity(&namespace[0], ""), questions.jobs(Some(&namespace))))
    });
    let (surveyor, lister) = copies.await?;
    turn.run(move || {
        let mut queues = surveyor.answer();
        // The dashboard does not know under which name its visitor submits.
        queues.iter_mut().for_each(|queue| queue.allowances.retain(|it| it.kind != "userCap"));
        sheets(&queues, lister.answer())
    })
    .await
}

fn sheets(queues: &[QueueCapacity], jobs: Vec<QueuedJob>) -> Value {
    let mut listed = tables::jobs(&jobs[..jobs.len().min(MAX_JOBS)], false, Timestamp::now());
    listed.title = "Jobs".to_owned();
    listed.notes.extend(
        (jobs.len() > MAX_JOBS).then(|| format!("These are the first {MAX_JOBS} of {}.", jobs.len())),
    );
    json!({"sheets": queues.iter().map(tables::capacity).chain([listed]).collect::<Vec<_>>()})
}
