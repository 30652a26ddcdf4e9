//! The Workloads of a snapshot that have run, and how much of the cluster's work they stand for.

use std::io::Read;

use berth_api::resource::Key;
use berth_api::v1beta2::Workload;
use berth_api::{GROUP, Map, SmolStr, documents};
use berth_control::{JobState, JobStatus, LEDGER_LABEL, Period, last_run_seconds, pod_requests};
use jiff::Timestamp;

use super::{Job, Pods, Priority, Sink, TraceSummary, lines};
use crate::objects::Objects;

pub(super) fn is_manifest(head: &str) -> bool {
    let first = lines(head).find(|line| !line.starts_with('#'));
    first.is_some_and(|line| line.starts_with('{')) || lines(head).any(|line| line.starts_with("apiVersion:"))
}

pub(super) fn read(text: impl Read, each: &mut Sink) -> Result<TraceSummary, String> {
    let mut content = Vec::new();
    text.take(documents::MAX_BYTES as u64 + 1)
        .read_to_end(&mut content)
        .map_err(|error| format!("cannot read it: {error}"))?;
    let mut objects = Objects::default();
    for (number, value) in documents::read(&content).map_err(|error| error.to_string())? {
        objects.add(format!("document {number}"), value, false).map_err(|error| error.to_string())?;
    }
    let decoded = objects.of(GROUP, "Workload").map(|(_, it)| {
        documents::decode::<Workload>(&it.value).map_err(|error| format!("{}: {error}", it.origin))
    });
    let mut workloads = decoded.collect::<Result<Vec<_>, _>>()?;
    // A variant runs nothing but its parent's job.
    workloads.retain(|it| it.metadata.controller().is_none_or(|owner| owner.kind != "Workload"));
    let changes = workloads.iter().flat_map(|it| &it.status.conditions).map(|it| it.last_transition_time.0);
    let now = objects.taken_at().or(changes.max()).unwrap_or_default();

    let (mut summary, mut jobs, mut hours) = (TraceSummary::default(), Vec::new(), Hours::default());
    for workload in workloads {
        let Some((runtime, ran)) = runtime_of(&workload, now) else {
            summary.skipped += 1;
            continue;
        };
        hours.add(&workload, runtime.min(ran), ran);
        jobs.extend(job(workload, runtime));
    }
    jobs.sort_by_key(|job| job.submit);
    if let Some(first) = jobs.first() {
        let has_ledger =
            objects.of("", "ConfigMap").any(|(_, it)| it.metadata.labels.contains_key(LEDGER_LABEL));
        summary.warnings.extend((!has_ledger).then(|| {
            "it has no usage ledger, so how much work went with deleted Workloads is not known".to_owned()
        }));
        let days = first.submit.div_euclid(86_400)..i64::MAX;
        let billed = crate::usage(objects, now, Period::Day, days, &|_, _| true).map(|(rows, _)| rows);
        summary.left_out = hours.left_out(billed.into_iter().flatten().map(|row| (row.resource, row.hours)));
    }
    jobs.into_iter().try_for_each(each)?;
    Ok(summary)
}

/// Returns the runtime to replay and the seconds of all its runs, or `None` if it has never run.
fn runtime_of(Workload { spec, status, .. }: &Workload, now: Timestamp) -> Option<(i64, i64)> {
    let since = |kind: &str| {
        let condition = status.conditions.iter().find(|it| it.kind == kind && it.is_true())?;
        Some(condition.last_transition_time.0.as_second())
    };
    let earlier = i64::from(status.accumulated_past_execution_time_seconds.unwrap_or(0));
    if let Some(start) = since("Admitted") {
        let last = (since("Finished").unwrap_or(now.as_second()) - start).max(1);
        return Some((last, last + earlier));
    }
    if JobStatus::of(spec.active, status, now).state == JobState::TimedOut {
        let limit = spec.maximum_execution_time_seconds.map(i64::from);
        // It would have run on, so the replay stops it at its limit too.
        return limit.map(|it| (it + 1, it)).or(last_run_seconds(status).map(|it| (it, it)));
    }
    (earlier > 0).then_some((earlier, earlier))
}

fn job(Workload { metadata, spec, .. }: Workload, runtime: i64) -> Option<Job> {
    let namespace = if metadata.namespace.is_empty() { "default" } else { &metadata.namespace };
    Some(Job {
        name: Key::new(namespace, &metadata.name).text().clone(),
        queue: Key::new(namespace, &spec.queue_name).text().clone(),
        user: metadata.annotations.get(berth_api::annotations::SUBMITTER).cloned().unwrap_or_default(),
        submit: metadata.creation_timestamp?.0.as_second(),
        runtime,
        limit: spec.maximum_execution_time_seconds,
        priority: Priority::Value(spec.priority.unwrap_or(0)),
        pods: Pods::Sets(spec.pod_sets),
        ..Job::default()
    })
}

/// For each resource, the hours that are replayed and those that the same Workloads have run.
#[derive(Default)]
struct Hours(Map<(f64, f64)>);

impl Hours {
    fn add(&mut self, workload: &Workload, replayed: i64, ran: i64) {
        for pod_set in &workload.spec.pod_sets {
            for (resource, each) in pod_requests(&pod_set.template).unwrap_or_default() {
                let per_second = each.to_f64() * f64::from(pod_set.count) / 3600.0;
                let hours = self.0.entry(resource).or_default();
                *hours = (hours.0 + per_second * replayed as f64, hours.1 + per_second * ran as f64);
            }
        }
    }

    /// `billed` has what the ledgers know, which includes Workloads that are gone.
    fn left_out(self, billed: impl Iterator<Item = (SmolStr, f64)>) -> Map<f64> {
        let mut totals = Map::<f64>::new();
        billed.for_each(|(resource, hours)| *totals.entry(resource).or_default() += hours);
        for (resource, (_, ran)) in &self.0 {
            let total = totals.entry(resource.clone()).or_default();
            *total = total.max(*ran);
        }
        totals.retain(|_, total| *total > 0.0);
        for (resource, total) in &mut totals {
            *total = 1.0 - self.0.get(resource).map_or(0.0, |hours| hours.0) / *total;
        }
        totals
    }
}
