//! Has the manager judge a job that is not submitted.

use berth_control::explain::Explanation;
use serde_json::{Value, json};

use crate::commands::connection::Cluster;

/// The question travels in a URL, which servers log. These fields may hold secrets, and change no decision.
const PRIVATE: [&str; 11] = [
    "args",
    "command",
    "env",
    "envFrom",
    "entrypoint",
    "lifecycle",
    "livenessProbe",
    "readinessProbe",
    "runtimeEnvYAML",
    "startupProbe",
    "volumes",
];
const LONGEST_ANNOTATION: usize = 4096;

/// The job must name its namespace. The inner error says why it would get no Workload.
pub(crate) async fn try_job(cluster: &Cluster, job: &Value) -> anyhow::Result<Result<Explanation, String>> {
    let question = json!({"namespace": job["metadata"]["namespace"], "job": reduced(job)});
    let mut reply: Value = cluster.ask_manager("trial", &question).await?;
    match reply["refusal"].as_str() {
        Some(cause) => Ok(Err(cause.to_owned())),
        None => Ok(Ok(serde_json::from_value(reply["explanation"].take())?)),
    }
}

fn reduced(value: &Value) -> Value {
    let is_ours = |(key, text): &(&String, &Value)| {
        (key.starts_with("berth/") || key.contains(berth_api::GROUP))
            && text.as_str().is_some_and(|it| it.len() < LONGEST_ANNOTATION)
    };
    let field = |(key, inner): (&String, &Value)| match inner.as_object().filter(|_| key == "annotations") {
        Some(all) => {
            (key.clone(), all.iter().filter(is_ours).map(|(key, text)| (key.clone(), text.clone())).collect())
        }
        None => (key.clone(), reduced(inner)),
    };
    match value {
        Value::Array(items) => items.iter().map(reduced).collect(),
        Value::Object(fields) => {
            fields.iter().filter(|(key, _)| !PRIVATE.contains(&key.as_str())).map(field).collect()
        }
        other => other.clone(),
    }
}
