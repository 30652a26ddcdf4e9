//! The finished Workloads of a snapshot.

use std::io::Read;

use berth_api::convert::convert;
use berth_api::resource::Key;
use berth_api::v1beta2::API_VERSION;
use berth_api::v1beta2::Workload;
use berth_api::{GROUP, documents};

use super::{Job, Pods, Priority, Sink, TraceSummary, lines};

pub(super) fn is_manifest(head: &str) -> bool {
    let first = lines(head).find(|line| !line.starts_with('#'));
    first.is_some_and(|line| line.starts_with('{')) || lines(head).any(|line| line.starts_with("apiVersion:"))
}

pub(super) fn read(text: impl Read, each: &mut Sink) -> Result<TraceSummary, String> {
    let mut content = Vec::new();
    text.take(documents::MAX_BYTES as u64 + 1)
        .read_to_end(&mut content)
        .map_err(|error| format!("cannot read it: {error}"))?;
    let (mut summary, mut jobs) = (TraceSummary::default(), Vec::new());
    for (number, value) in documents::read(&content).map_err(|error| error.to_string())? {
        if value["kind"] != "Workload"
            || !value["apiVersion"].as_str().is_some_and(|it| it.starts_with(GROUP))
        {
            continue;
        }
        let place = format!("document {number} (Workload {})", value["metadata"]["name"]);
        let value = convert(value, API_VERSION).map_err(|error| format!("{place}: {error}"))?;
        match job(documents::decode(&value).map_err(|error| format!("{place}: {error}"))?) {
            Some(job) => jobs.push(job),
            None => summary.skipped += 1,
        }
    }
    jobs.sort_by_key(|job| job.submit);
    jobs.into_iter().try_for_each(each)?;
    Ok(summary)
}

/// Its runtime is that of its last admission.
fn job(Workload { metadata, spec, status }: Workload) -> Option<Job> {
    let since = |kind: &str| {
        let condition = status.conditions.iter().find(|it| it.kind == kind && it.is_true())?;
        Some(condition.last_transition_time.0.as_second())
    };
    let namespace = if metadata.namespace.is_empty() { "default" } else { &metadata.namespace };
    Some(Job {
        line: None,
        name: Key::new(namespace, &metadata.name).text().clone(),
        queue: Key::new(namespace, &spec.queue_name).text().clone(),
        submit: metadata.creation_timestamp?.0.as_second(),
        runtime: (since("Finished")? - since("Admitted")?).max(1),
        limit: spec.maximum_execution_time_seconds,
        priority: Priority::Value(spec.priority.unwrap_or(0)),
        pods: Pods::Sets(spec.pod_sets),
    })
}
