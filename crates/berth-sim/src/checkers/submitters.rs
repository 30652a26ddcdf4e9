//! These checkers cover submitters, the caps for each user, and the history.

use std::collections::BTreeSet;

use serde_json::Value;

use super::time::{billed_core_seconds, rule, run_start};
use super::{Rest, Step, Verdict, require};
use crate::view::{JOBS, Read, WORKLOADS};

fn submitter(object: &Value) -> &str {
    object["metadata"]["annotations"]["berth/submitter"].text()
}

pub(super) fn a_user_keeps_to_the_cap(step: &Step) -> Verdict {
    let Some(reservation) = step.new.reservation().filter(|_| step.old.reservation().is_none()) else {
        return Ok(());
    };
    let own = step.view.holders().filter(|(holder, it)| {
        it.queue == reservation.queue
            && submitter(holder) == submitter(step.new)
            && step.new.replaces() != Some(holder.name())
    });
    let (jobs, cap) =
        (own.map(|_| 1).sum::<i64>(), rule(step, reservation.queue, "max-running-jobs-per-user"));
    require!(cap.is_none_or(|cap| jobs <= cap), "{} is job {jobs} of its user", step.new.name());
    Ok(())
}

pub(super) fn each_workload_has_its_jobs_submitter(Rest { view, .. }: &Rest) -> Verdict {
    for job in view.all(JOBS) {
        for workload in view.owned_by(WORKLOADS, job) {
            require!(submitter(workload) == submitter(job), "{} has another submitter", workload.name());
        }
    }
    Ok(())
}

pub(super) fn the_history_has_each_run_once(rest: &Rest) -> Verdict {
    let Rest { view, executions, database, setup } = rest;
    if !setup.features.users {
        return Ok(());
    }
    let running = view.holders().filter(|(it, _)| !it.is_variant());
    let running = running.filter_map(|(it, _)| Some((it.name(), run_start(it)?, i64::MAX)));
    let happened: Vec<_> = executions.spans().chain(running).collect();
    let mut recorded = BTreeSet::new();
    for run in database.records().flat_map(|record| &record.runs) {
        let (workload, admitted) = (run.workload.as_str(), run.admitted.0.as_second());
        let end = run.end.map_or(i64::MAX, |end| end.0.as_second());
        let is_true = happened.iter().any(|it| (it.0, it.1) == (workload, admitted) && end <= it.2);
        require!(is_true || database.has_gap(admitted, end), "no such run took place: {run:?}");
        let is_new = recorded.insert((workload, admitted, run.start, run.seconds()));
        require!(is_new || run.seconds() == 0, "this is there twice: {run:?}");
    }
    for (workload, start, end) in happened {
        let is_recorded = recorded.iter().any(|it| (it.0, it.1) == (workload, start));
        require!(is_recorded || database.has_gap(start, end), "{workload}'s run from {start} is missing");
    }
    Ok(())
}

pub(super) fn its_hours_are_the_ledgers(Rest { view, executions, database, setup }: &Rest) -> Verdict {
    if !setup.features.users || executions.has_lost_a_queue() || database.has_gap(0, i64::MAX) {
        return Ok(());
    }
    // The ledger has a part of some runs that go on.
    for queue in setup.queues.iter().filter(|name| view.holders().all(|(_, it)| it.queue != **name)) {
        let (recorded, billed) = (database.core_seconds(queue), billed_core_seconds(view, queue));
        require!(
            recorded == billed,
            "{queue} has {recorded} core-seconds in the history, and {billed} in its ledger"
        );
    }
    Ok(())
}
