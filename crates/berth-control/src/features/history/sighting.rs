//! What a Workload, as it is stored now, tells of its job.

use std::collections::BTreeMap;

use berth_api::history::{JobRecord, Run, State, Stop, Usage};
use berth_api::{SmolStr, Time};
use berth_engine::{COST, Engine, Seconds};
use jiff::Timestamp;

use crate::base::conditions::{Conditions, EVICTED, FINISHED, PREEMPTED};
use crate::scheduler::{Scheduler, requests_of_all_pods};
use crate::store::{JobState, ShownRun, Store, WorkloadEntry, job_of, job_or_group_of, to_quantity};

/// An operator may put a part of the job's log into its message.
const LONGEST_MESSAGE: usize = 400;

#[derive(Clone, Copy)]
pub(crate) struct Sighting<'a> {
    pub(crate) store: &'a Store,
    pub(crate) scheduler: &'a Scheduler,
    pub(crate) now: Timestamp,
}

/// Returns the UID under which the job is remembered. All Workloads that were made for one job share it.
pub(super) fn uid_of(workload: &WorkloadEntry) -> &SmolStr {
    let (details, (kind, _)) = (workload.details(), job_of(workload));
    // One that was made before its job must keep its record when it is adopted.
    let is_made_for_it = workload.key.name().starts_with(&format!("{}-", kind.to_lowercase()));
    let job = workload.controller_uid.as_ref().filter(|_| is_made_for_it && kind != "LeaderWorkerSet");
    job.or(details.former_job_uid.as_ref()).filter(|_| !details.is_copy).unwrap_or(&workload.uid)
}

pub(super) fn at(second: i64) -> Time {
    Time(Timestamp::from_second(second).unwrap_or_default())
}

fn shortened(message: &str) -> String {
    message[..message.floor_char_boundary(LONGEST_MESSAGE)].to_owned()
}

impl Sighting<'_> {
    /// `is_gone` says that the Workload is no longer in the store, or is about to leave it.
    pub(super) fn record(self, workload: &WorkloadEntry, is_gone: bool) -> JobRecord {
        let (store, uid) = (self.store, uid_of(workload));
        let siblings =
            store.workloads().controlled_by(uid).map(|(_, it)| it).filter(|it| it.uid != workload.uid);
        let candidates = siblings.filter(|it| uid_of(it) == uid).chain((!is_gone).then_some(workload));
        let latest =
            candidates.max_by_key(|it| (!it.deleting, it.held().is_some(), !it.is_finished(), it.created));
        let main = latest.unwrap_or(workload);
        let ((state, cause, ended), (kind, name)) =
            (self.state(main, latest.is_none()), job_or_group_of(main));
        let queue = store.route(&main.local_queue, main.status.admission.as_deref()).cluster_name;
        JobRecord {
            namespace: main.key.namespace().into(),
            name: name.into(),
            kind,
            uid: uid.clone(),
            user: main.submitter.clone(),
            local_queue: main.local_queue.name().into(),
            cluster_queue: queue.into(),
            priority: main.priority,
            pods: main.shapes.iter().fold(0, |sum, shape| sum.saturating_add(shape.count)),
            requests: requests_of_all_pods(store, main),
            time_limit_seconds: store.time_limit(main),
            state,
            cause: shortened(&cause),
            submitted: main.created.min(workload.created),
            ended,
            runs: workload.shown_runs().map(|run| self.run(workload, run, None)).collect(),
            is_copy: main.details().is_copy,
            time_zone: self.scheduler.engine().calendar(queue).zone_name().into(),
            ..JobRecord::default()
        }
    }

    /// Returns the state, its cause, and the time of the job's end.
    fn state(self, workload: &WorkloadEntry, is_gone: bool) -> (State, String, Option<Time>) {
        let (status, now) = (workload.job_status(self.now), Time::truncated(self.now));
        let job = workload.job.as_ref().and_then(|job| self.store.jobs().get(job));
        let progress =
            job.filter(|it| workload.controller_uid.as_ref() == Some(&it.uid)).map(|it| &it.job.progress);
        // A Job with a TTL of zero may be gone before its Workload says that it has ended.
        let outcome = progress.and_then(|it| Some((it.outcome.as_ref()?, it.ended_at.unwrap_or(now))));
        match (status.state, outcome, workload.status.affirmed(FINISHED)) {
            (JobState::TimedOut, ..) => (State::TimedOut, "It ran out of time".to_owned(), status.since),
            (_, Some((outcome, end)), _) => (
                if outcome.succeeded { State::Finished } else { State::Failed },
                outcome.message.to_string(),
                Some(end),
            ),
            (state, _, Some(finished)) => {
                let state = match finished.reason.as_str() {
                    "OwnerNotFound" => State::Deleted,
                    reason if state == JobState::Failed || reason == "OutOfSync" => State::Failed,
                    _ => State::Finished,
                };
                (state, finished.message.to_string(), status.since)
            }
            _ if is_gone || workload.deleting || workload.marks.job_gone => {
                (State::Deleted, "It was deleted".to_owned(), workload.details().deleted_at.or(Some(now)))
            }
            (JobState::Deactivated, ..) => {
                let evicted = workload.status.affirmed(EVICTED);
                (State::Deactivated, evicted.map(|it| it.message.to_string()).unwrap_or_default(), None)
            }
            (JobState::Waiting | JobState::Reserved, ..) => (State::Waiting, String::new(), None),
            _ => (State::Running, String::new(), None),
        }
    }

    /// `end` is the second at which it has ended, if the Workload does not show that.
    pub(super) fn run(self, workload: &WorkloadEntry, shown: ShownRun, end: Option<i64>) -> Run {
        let (start, end) = (shown.start, shown.end.map(|it| it.at).or(end));
        let span = Seconds(start)..Seconds(end.unwrap_or(self.now.as_second()).max(start + 1));
        let mut amounts = BTreeMap::new();
        for it in shown.usage.into_iter().filter(|it| it.amount > 0) {
            *amounts.entry((it.flavor, it.resource)).or_default() += it.amount;
        }
        let usage = |((flavor, resource), amount): ((SmolStr, SmolStr), _)| Usage {
            cost_per_hour: mean_price(self.scheduler.engine(), (&flavor, &resource), amount, span.clone()),
            amount: to_quantity(&resource, amount).to_f64(),
            flavor,
            resource,
        };
        let is_current = workload.run_start() == Some(start);
        let is_its = |time: i64| time >= start && shown.end.is_none_or(|end| time <= end.noted_at);
        let evicted =
            workload.status.affirmed(EVICTED).filter(|it| is_its(it.last_transition_time.0.as_second()));
        let mut run = Run {
            start: at(start),
            admitted: at(start),
            seen: Time::truncated(self.now),
            flavors: amounts.keys().map(|(flavor, _)| flavor.clone()).collect(),
            nodes: self
                .store
                .live_pods()
                .nodes_of(workload)
                .filter(|_| is_current && workload.held().is_some())
                .cloned()
                .collect(),
            usage: amounts.into_iter().map(usage).collect(),
            stopped: evicted.map(|it| Stop {
                reason: it.reason.clone(),
                message: shortened(&it.message),
                by: None,
                lost_seconds: end.filter(|_| it.reason == PREEMPTED).map(|end| end - start),
            }),
            local_queue: shown.local_queue.name().into(),
            cluster_queue: shown.cluster_queue,
            workload: workload.key.name().into(),
            ..Run::default()
        };
        end.into_iter().for_each(|end| run.close(at(end)));
        run
    }
}

/// Returns `None` if no part of the span had a price.
fn mean_price(
    engine: &Engine,
    (flavor, resource): (&str, &str),
    amount: i128,
    span: std::ops::Range<Seconds>,
) -> Option<f64> {
    let parts = engine.prices(flavor)?.split(resource, amount, span.clone());
    let costs =
        parts.filter_map(|(part, cost)| Some(cost?.saturating_mul((part.end.0 - part.start.0).into())));
    let total = crate::store::hours(COST, costs.reduce(i128::saturating_add)?);
    Some(total * 3600.0 / (span.end.0 - span.start.0) as f64)
}
