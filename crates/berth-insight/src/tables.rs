//! A researcher's jobs and capacity as rows of words, for a terminal or a page. Neither is escaped here.

use berth_api::{Quantity, Time};
use berth_control::explain::{Allowance, FlavorCapacity, QueueCapacity, QueuedJob};
use berth_control::{JobState, counts_bytes};
use jiff::Timestamp;
use serde::Serialize;

use crate::span;

const LONGEST_REASON: usize = 70;

#[derive(Serialize)]
pub struct Sheet {
    pub title: String,
    pub columns: Vec<&'static str>,
    pub rows: Vec<Vec<String>>,
    pub notes: Vec<String>,
}

pub fn state_in_words(state: JobState) -> &'static str {
    match state {
        JobState::Running => "running",
        JobState::UnderNotice => "under notice",
        JobState::Reserved => "in checks",
        JobState::Stopping => "stopping",
        JobState::Waiting => "waiting",
        JobState::Deactivated => "deactivated",
        JobState::TimedOut => "timed out",
        JobState::Failed => "failed",
        JobState::Finished => "finished",
    }
}

fn or_dash(text: Option<impl ToString>) -> String {
    text.map(|it| it.to_string()).filter(|it| !it.is_empty()).unwrap_or_else(|| "-".to_owned())
}

/// Returns words such as `in 2h5m`, or `None` if nothing is known.
pub fn likely_start(job: &QueuedJob, now: Timestamp) -> Option<String> {
    let (estimate, from_now) = (job.estimated_start?, |time: Time| time.0.as_second() - now.as_second());
    match (estimate.likely.map(from_now), estimate.no_later_than.map(from_now)) {
        (Some(..=0), _) | (None, Some(..=0)) => Some("now".to_owned()),
        (Some(seconds), _) => Some(format!("in {}", span(seconds))),
        (None, bound) => bound.map(|seconds| format!("within {}", span(seconds))),
    }
}

/// Leaves out the words that every message of its kind has.
pub fn short_reason(reason: &str) -> &str {
    let unassigned =
        reason.strip_prefix("couldn't assign flavors to pod set ").and_then(|it| it.split_once(": "));
    let own = reason.strip_prefix("The workload ").map(|rest| rest.strip_prefix("is ").unwrap_or(rest));
    unassigned.map(|(_, rest)| rest).or(own).unwrap_or(reason)
}

pub fn jobs(jobs: &[QueuedJob], with_namespaces: bool, now: Timestamp) -> Sheet {
    let columns = [
        "NAMESPACE",
        "JOB",
        "QUEUE",
        "STATE",
        "USER",
        "GPUS",
        "USED",
        "LEFT",
        "POSITION",
        "STARTS",
        "REASON",
    ];
    let row = |job: &QueuedJob| {
        let (waits, reason) = (job.state == JobState::Waiting, short_reason(&job.reason));
        let cut = reason.floor_char_boundary(LONGEST_REASON);
        let cells = [
            job.namespace.to_string(),
            format!("{}/{}", job.kind.to_lowercase(), job.name),
            job.local_queue.to_string(),
            if job.held && waits { "held" } else { state_in_words(job.state) }.to_owned(),
            or_dash(Some(job.user.trim_start_matches("system:serviceaccount:"))),
            job.gpus.to_string(),
            or_dash((job.used_seconds > 0 || !waits).then(|| span(job.used_seconds))),
            or_dash(job.left_seconds.map(span)),
            or_dash(job.position),
            or_dash(likely_start(job, now).or(waits.then(|| "unknown".to_owned()))),
            or_dash(Some(reason[..cut].to_owned() + if cut < reason.len() { "…" } else { "" })),
        ];
        cells.into_iter().skip((!with_namespaces).into()).collect()
    };
    Sheet {
        title: String::new(),
        columns: columns.into_iter().skip((!with_namespaces).into()).collect(),
        rows: jobs.iter().map(row).collect(),
        notes: Vec::from_iter(jobs.is_empty().then(|| "No job is queued.".to_owned())),
    }
}

pub fn capacity(queue: &QueueCapacity) -> Sheet {
    let mut rows = Vec::new();
    for flavor in &queue.flavors {
        for it in &flavor.resources {
            let amounts =
                [it.quota, it.used, it.free, it.lent, it.borrowable].map(|amount| amount.to_string());
            let names = [&flavor.name, &it.name].map(ToString::to_string);
            let is_main = flavor.largest_job.as_ref().is_some_and(|job| job.resource == it.name);
            let rest = if is_main { largest_job_and_nodes(flavor) } else { [(); 2].map(|()| "-".to_owned()) };
            rows.push(names.into_iter().chain(amounts).chain(rest).collect());
        }
    }
    let mut notes = Vec::from_iter(queue.problem.iter().map(|it| format!("Nothing can start here: {it}")));
    notes.extend(queue.allowances.iter().map(allowance));
    notes.extend(
        queue.default_time_seconds.map(|it| format!("A job without a time limit gets {}.", span(it.into()))),
    );
    notes.extend(queue.max_time_seconds.map(|it| format!("The longest time limit is {}.", span(it.into()))));
    notes.extend(queue.reservations.iter().map(|it| {
        let amounts: Vec<_> = it.resources.iter().map(|(name, amount)| format!("{amount} {name}")).collect();
        let owner = if it.is_own { "this queue" } else { "others" };
        format!(
            "{} of {} are reserved for {owner} from {} until {}.",
            amounts.join(", "),
            it.flavor,
            it.from,
            it.until
        )
    }));
    Sheet {
        title: format!("LocalQueue {}, in ClusterQueue {}", queue.local_queue, queue.cluster_queue),
        columns: vec![
            "FLAVOR",
            "RESOURCE",
            "QUOTA",
            "USED",
            "FREE",
            "LENT",
            "BORROWABLE",
            "LARGEST JOB NOW",
            "UNUSABLE NODES",
        ],
        rows,
        notes,
    }
}

fn largest_job_and_nodes(flavor: &FlavorCapacity) -> [String; 2] {
    let job = flavor.largest_job.as_ref().map(|it| match it.per_pod.filter(|each| *each < it.total) {
        Some(each) => format!("{}, or {each} in one pod", it.total),
        None => Quantity::to_string(&it.total),
    });
    [
        or_dash(job),
        or_dash(flavor.unusable_nodes.zip(flavor.nodes).map(|(out, all)| format!("{out} of {all}"))),
    ]
}

fn allowance(Allowance { kind, scope, resource, flavor, period, total, left }: &Allowance) -> String {
    let (scale, unit) = if counts_bytes(resource) { (f64::from(1 << 30), "Gi") } else { (1.0, "") };
    let [total, left] =
        [total, left].map(|amount| format!("{}{unit}", (amount / scale * 100.0).floor() / 100.0));
    let on = flavor.as_ref().map(|name| format!(" on {name}")).unwrap_or_default();
    match (period, kind.as_str()) {
        (Some(period), _) => {
            let what =
                if resource == "berth/cost" { "in money".to_owned() } else { format!("{resource}-hours") };
            format!("The budget of {scope} for this {period} has {left} of {total} {what}{on} left.")
        }
        (None, "userCap") => format!("Your own cap in {scope} has {left} of {total} {resource} left."),
        (None, _) => format!("The cap of {scope} has {left} of {total} {resource} left."),
    }
}
