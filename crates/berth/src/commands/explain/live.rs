//! The best answer that a live cluster and the user's rights allow.
//!
//! The manager is asked first. Failing that, the engine runs here on all that the cluster holds. Failing that
//! too, the job's own namespace tells what it can.

use std::time::Duration;

use anyhow::{Context, anyhow};
use berth_api::manifests::VISIBILITY_GROUP;
use berth_api::resource::Resource;
use berth_api::{SmolStr, keys};
use berth_control::explain::{Explanation, JobName, Jobs, Position, State};
use berth_control::{Failure, Source};
use berth_insight::Objects;
use berth_insight::explain::{Extent, resource, unschedulable};
use berth_runtime::{Client, SnapshotError, Watch};
use serde_json::Value;

use super::Question;
use crate::commands::api::text;
use crate::commands::cluster;
use crate::commands::connection::Cluster;

/// This bounds the walk, in case the owners form a cycle.
const MAX_OWNERS: usize = 8;
const MANAGER_TIMEOUT: Duration = Duration::from_secs(30);

/// There is no such job.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Absence(String);

pub(super) async fn ask(cluster: &Cluster, question: &Question) -> anyhow::Result<Explanation> {
    let mut answer = ask_about_quota(cluster, question).await?;
    if answer.state == State::Admitted {
        let (namespace, labels) = (answer.job.namespace.clone(), keys::POD_SET_LABEL.into());
        let (watch, mut pods) =
            (Watch { namespace, labels, ..Watch::all(Source::Pod.resource()) }, Objects::default());
        match cluster::read_into(&cluster.client, &watch, &mut pods).await {
            Ok(_) => answer.unschedulable = unschedulable(&answer, &pods),
            Err(error) if error.downcast_ref().is_some_and(SnapshotError::is_forbidden) => {
                answer.missing_right =
                    Some("To see whether its pods have nodes, you need the right to list pods.".into())
            }
            Err(error) => return Err(error),
        }
    }
    Ok(answer)
}

async fn ask_about_quota(cluster: &Cluster, question: &Question) -> anyhow::Result<Explanation> {
    let client = &cluster.client;
    let owner_chain = owner_chain(client, question).await?;
    let narrow = owner_chain.last().filter(|_| question.submissions.is_empty());
    let mut partial = match from_namespace(client, question, &owner_chain, narrow).await? {
        Ok(answer) if answer.stored => answer,
        _ => from_namespace(client, question, &owner_chain, None).await?.map_err(Absence)?,
    };
    // Only the manager may be able to see that a class which the job names is missing.
    let lacks_workload = partial.workload.is_empty() && !partial.local_queue.is_empty();
    let is_stored = (partial.stored || lacks_workload)
        && question.submissions.is_empty()
        && question.background.is_empty();
    let mut reply = if is_stored { pending_workloads(cluster, &partial).await } else { Value::Null };
    if let Ok(answer) = serde_json::from_value(reply["explanation"].take()) {
        return Ok(answer);
    }
    let denial = match from_cluster(client, question).await {
        Ok(objects) => return question.answer(objects, Extent::Cluster)?.map_err(|absence| anyhow!(absence)),
        Err(error) if error.downcast_ref().is_some_and(SnapshotError::is_forbidden) => error,
        Err(error) => return Err(error),
    };
    if let Some(job) = question.submitted_job().filter(|_| question.background.is_empty())
        && let Ok(tried) = super::try_job(cluster, &job).await
    {
        return tried.map_err(|cause| {
            anyhow!("{} {} would get no Workload: {cause}", partial.job.kind, partial.job.name)
        });
    }
    if partial.eviction.is_some() {
        partial = from_namespace(client, question, &owner_chain, None).await?.unwrap_or(partial);
    }
    if matches!(partial.state, State::Waiting | State::Held) {
        partial.position = position(&reply, &partial);
        partial.missing_right = Some(denial.to_string());
    }
    Ok(partial)
}

/// The subject and its controllers, as far as they can be read.
async fn owner_chain(client: &Client, question: &Question) -> anyhow::Result<Vec<Value>> {
    let mut next = resource(&question.subject).map(|resource| (resource, question.subject.key.clone()));
    let mut owner_chain = Vec::new();
    while let Some((resource, key)) = next.take().filter(|_| owner_chain.len() < MAX_OWNERS) {
        let object = match client.find(&resource, &key).await {
            Ok(Some(object)) => object,
            Ok(None) | Err(Failure::Refused { code: 403 | 404, .. }) => break,
            Err(failure) => return Err(failure).context(format!("cannot read {} {key}", resource.kind)),
        };
        let owners = object["metadata"]["ownerReferences"].as_array().filter(|_| resource.kind != "Workload");
        next = owners.into_iter().flatten().find(|owner| owner["controller"] == true).map(|owner| {
            let owning = Resource {
                api_version: text(&owner["apiVersion"]).into(),
                kind: text(&owner["kind"]).into(),
                plural: None,
            };
            (owning, key.sibling(text(&owner["name"])))
        });
        owner_chain.push(object);
    }
    Ok(owner_chain)
}

/// Explains from the job's namespace alone. With `only`, just the Workloads of that object are read.
async fn from_namespace(
    client: &Client,
    question: &Question,
    owner_chain: &[Value],
    only: Option<&Value>,
) -> anyhow::Result<Result<Explanation, String>> {
    let (mut objects, namespace) = (question.objects()?, SmolStr::from(question.subject.key.namespace()));
    let within = |resource| Watch { namespace: namespace.clone(), ..Watch::all(resource) };
    let mut workloads = within(Source::Workload.resource());
    match only.map(|object| (&object["kind"], &object["metadata"])) {
        Some((kind, metadata)) if kind == "Workload" => workloads.name = text(&metadata["name"]).into(),
        Some((_, metadata)) => {
            workloads.labels = format!("{}={}", keys::JOB_UID_LABEL, text(&metadata["uid"])).into()
        }
        None => {}
    }
    for watch in [workloads, within(Source::LocalQueue.resource())] {
        cluster::read_into(client, &watch, &mut objects).await?;
    }
    owner_chain.iter().for_each(|object| objects.add_stored(object.clone()));
    question.answer(objects, Extent::Namespace)
}

async fn from_cluster(client: &Client, question: &Question) -> anyhow::Result<Objects> {
    cluster::check_right(client, Source::ClusterQueue).await?;
    let mut objects = question.objects()?;
    cluster::read_all(client, &mut objects).await?;
    Ok(objects)
}

/// Returns null if the API is not served. Kueue ignores the parameter, and lists the queue.
async fn pending_workloads(cluster: &Cluster, about: &Explanation) -> Value {
    let resource = Resource {
        api_version: format!("{VISIBILITY_GROUP}/v1beta2").into(),
        ..Source::LocalQueue.resource()
    };
    let route = cluster
        .collection(&resource, &about.job.namespace)
        .child(&about.local_queue)
        .child("pendingworkloads");
    let job = format!("{}/{}", about.job.kind, about.job.name);
    let call = route
        .with("explain", if about.workload.is_empty() { &job } else { about.workload.as_str() })
        .with("limit", 100_000);
    tokio::time::timeout(MANAGER_TIMEOUT, call.get()).await.ok().and_then(Result::ok).unwrap_or_default()
}

fn position(summary: &Value, about: &Explanation) -> Option<Position> {
    let items = summary["items"].as_array()?;
    let place = items.iter().position(|item| item["metadata"]["name"] == about.workload.as_str())?;
    let name = |item: &Value| {
        let (kind, name) = match &item["metadata"]["ownerReferences"][0] {
            Value::Null => ("Workload", text(&item["metadata"]["name"])),
            owner => (text(&owner["kind"]), text(&owner["name"])),
        };
        JobName { kind: kind.into(), namespace: about.job.namespace.clone(), name: name.into() }
    };
    let count = items[place]["positionInClusterQueue"].as_u64()?.try_into().ok()?;
    Some(Position {
        waiting: None,
        ahead: Jobs { count, named: items[..place].iter().take(5).map(name).collect() },
    })
}
