//! What a Workload's own object tells, without asking the engine.

use std::collections::BTreeSet;

use berth_api::Time;
use berth_api::v1beta2::{Admission, CheckState, DelayedTopologyRequestState};
use jiff::Timestamp;

use super::Audience;
use super::answer::{
    Ask, Eviction, EvictionCount, Explanation, JobName, Jobs, Prerequisite, Reason, Start, State,
};
use super::moves::notes_on;
use crate::base::conditions::{
    ADMITTED, Conditions, EVICTED, FINISHED, PREEMPTED, QUOTA_RESERVED, preemptor_uid,
};
use crate::reconcile::Context;
use crate::scheduler::{seconds_left, total_requests};
use crate::store::{Hold, JobState, Phase, Progress, WorkloadEntry, hold, name_of, workload_hold};

const MAX_PREREQUISITES: usize = 20;

pub(super) fn facts_of(context: Context, workload: &WorkloadEntry, audience: Audience) -> Explanation {
    let Context { store, scheduler, now, .. } = context;
    let status = &*workload.status;
    let job_status = workload.job_status(now);
    let state = match Phase::of(status) {
        Phase::Waiting => State::Waiting,
        Phase::Reserved => State::Reserved,
        Phase::Admitted => State::Admitted,
        Phase::Evicted => State::Stopping,
        Phase::Finished => State::Finished,
    };
    let condition = match state {
        State::Reserved => status.condition(QUOTA_RESERVED),
        State::Admitted => status.condition(ADMITTED),
        State::Stopping => status.condition(EVICTED),
        State::Finished => status.condition(FINISHED),
        _ => None,
    };
    let start = workload.since(ADMITTED).filter(|_| state == State::Admitted);
    let end = start.zip(seconds_left(store, workload)).map(|(start, left)| start.plus(left));
    let counts = status.scheduling_stats.iter().flat_map(|stats| &stats.evictions);
    let queue = store.route(&workload.local_queue, workload.held()).cluster_name;
    let pod_sets = store.demand(workload).0;
    let asks = pod_sets.iter().zip(total_requests(&pod_sets));
    let mut reasons = unready_checks(workload, state);
    let mut assignments = workload.held().into_iter().flat_map(|it| &it.pod_set_assignments);
    if assignments.any(|it| it.delayed_topology_request == Some(DelayedTopologyRequestState::Pending)) {
        reasons.push(Reason::Told { message: "Its pods are still to be placed on nodes".to_owned() });
    }
    let ending = condition.filter(|it| state == State::Finished && !it.message.is_empty());
    reasons.extend(ending.map(|it| Reason::Told { message: it.message.to_string() }));
    Explanation {
        job: JobName::new(&workload.key, store.workloads().parent_or_self(workload).job.as_ref()),
        workload: workload.key.name().into(),
        stored: true,
        state,
        since: condition.map(|it| it.last_transition_time),
        job_status: Some(job_status),
        ends_at: end.and_then(|end| Timestamp::from_second(end.0).ok()).map(Time),
        evictions: counts
            .map(|it| EvictionCount {
                reason: it.reason.clone(),
                cause: it.underlying_cause.clone(),
                count: it.count,
            })
            .collect(),
        local_queue: workload.local_queue.name().into(),
        cluster_queue: queue.into(),
        cohorts: scheduler.engine().cohort_path(queue).into_iter().rev().collect(),
        priority: workload.priority,
        asks: asks
            .map(|(it, total)| Ask { pod_set: total.name, pods: it.count, total: total.resources })
            .collect(),
        reasons,
        after: chain_before(context, workload),
        start: workload.held().map(|admission| Start::new(admission, Jobs::default(), BTreeSet::new())),
        notes: notes_on(context, workload, audience),
        eviction: eviction_of(context, workload, audience),
        ..Explanation::default()
    }
}

fn chain_before(Context { store, now, .. }: Context, workload: &WorkloadEntry) -> Vec<Prerequisite> {
    let (mut chain, mut seen) = (Vec::new(), BTreeSet::new());
    let mut stack = vec![store.awaited_by(&name_of(workload))];
    while let Some(rest) = stack.last_mut().filter(|_| chain.len() < MAX_PREREQUISITES) {
        let Some(awaited) = rest.next() else {
            stack.pop();
            continue;
        };
        let own = store.workload_called(awaited.name).map(|(_, it)| it.job_status(now).state);
        let state = match awaited.progress {
            Progress::Missing => None,
            Progress::Failed => own.filter(|it| *it == JobState::TimedOut).or(Some(JobState::Failed)),
            Progress::Unfinished | Progress::Succeeded => own.or(Some(JobState::Running)),
        };
        let (job, depth) = (awaited.reference().into(), stack.len() - 1);
        chain.push(Prerequisite { job, depth, any_end: awaited.any_end, state });
        stack.extend(seen.insert(awaited.name).then(|| store.awaited_by(awaited.name)));
    }
    chain
}

/// Answers a caller who can read only the Workload's namespace.
pub(crate) fn namespace_answer(context: Context, workload: &WorkloadEntry) -> Explanation {
    let mut facts = facts_of(context, workload, Audience::OwnNamespace);
    if facts.state != State::Waiting {
        return facts;
    }
    let route = context.store.route(&workload.local_queue, None);
    let of_queue = hold(workload, route, context.now).filter(|hold| !matches!(hold, Hold::NoClusterQueue(_)));
    let message = match (
        of_queue.or_else(|| workload_hold(workload, context.now)),
        workload.status.denied(QUOTA_RESERVED),
    ) {
        (Some(hold), _) => {
            facts.state = State::Held;
            Some(hold.message())
        }
        (None, Some(told)) => Some(told.message.to_string()),
        (None, None) => route.local.map(|queue| {
            let (waiting, admitted) = (queue.status.pending_workloads, queue.status.admitted_workloads);
            format!("Its LocalQueue has {waiting} waiting and {admitted} admitted")
        }),
    };
    facts.reasons.extend(message.map(|message| Reason::Told { message }));
    facts
}

fn eviction_of(context: Context, workload: &WorkloadEntry, audience: Audience) -> Option<Eviction> {
    let (status, workloads) = (&*workload.status, context.store.workloads());
    let evicted = status.affirmed(EVICTED)?;
    let preemption = status.affirmed(PREEMPTED).filter(|_| evicted.reason == PREEMPTED);
    let uid = preemptor_uid(&evicted.message);
    let preemptor = uid.and_then(|uid| workloads.all().find(|(_, it)| it.uid == uid)).map(|(_, it)| it);
    let known = preemptor
        .filter(|it| audience == Audience::Everyone || it.key.namespace() == workload.key.namespace());
    let counts = status.scheduling_stats.iter().flat_map(|stats| &stats.evictions);
    Some(Eviction {
        at: evicted.last_transition_time,
        reason: evicted.reason.clone(),
        preemption: preemption.map(|it| it.reason.clone()),
        by: Jobs {
            count: preemptor.is_some().into(),
            named: known
                .map(|it| JobName::new(&it.key, workloads.parent_or_self(it).job.as_ref()))
                .into_iter()
                .collect(),
        },
        message: evicted.message.clone(),
        times: counts.map(|it| i64::from(it.count)).sum::<i64>().max(1),
    })
}

/// A check that is pending holds nothing up until there is quota.
fn unready_checks(workload: &WorkloadEntry, state: State) -> Vec<Reason> {
    let matters = |check: CheckState| match check {
        CheckState::Ready => false,
        CheckState::Pending => state == State::Reserved,
        CheckState::Retry | CheckState::Rejected => state != State::Finished,
    };
    let checks = workload.status.admission_checks.iter().filter(|check| matters(check.state));
    checks
        .map(|it| Reason::Check { name: it.name.clone(), state: it.state, message: it.message.clone() })
        .collect()
}

impl Start {
    pub(super) fn new(admission: &Admission, preempts: Jobs, checks: BTreeSet<berth_api::SmolStr>) -> Self {
        let assignments = || admission.pod_set_assignments.iter();
        let flavors: BTreeSet<_> = assignments().flat_map(|it| it.flavors.values().cloned()).collect();
        Self {
            cluster_queue: admission.cluster_queue.clone(),
            flavors: flavors.into_iter().collect(),
            pods: assignments().filter_map(|it| it.count).map(i64::from).sum(),
            preempts,
            shrinks: None,
            checks: checks.into_iter().collect(),
        }
    }
}
