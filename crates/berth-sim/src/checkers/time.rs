//! These checkers cover minimum runtimes, notice, caps, budgets and the usage ledger.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Rest, Step, Verdict, require};
use crate::view::{CLUSTER_QUEUES, JOBS, PODS, Read, View, WORKLOADS};

/// This recounts the executions that have ended. An execution lasts from an admission until its release.
#[derive(Default)]
pub(crate) struct Executions {
    ended: Vec<Execution>,
    /// The manager counts nothing for a queue that is gone.
    has_lost_a_queue: bool,
    /// The last second at which a pod ran for each Workload, by the name that its pods know.
    last_pod_seen: BTreeMap<String, i64>,
}

/// Amounts are core-seconds. They are bounds, since the manager may notice an end at any time between them.
struct Execution {
    workload: String,
    /// The seconds of its admission and of its release.
    held: (i64, i64),
    queue: String,
    /// This counts up to the first sign of the end or to the end of its pods, at its last size.
    least: i64,
    /// This is `least`, cut to the time limit.
    allowed: i64,
    /// This counts up to the release.
    most: i64,
}

const TOOK_OVER: &str = "berth/TookOver";

fn second(time: &Value) -> Option<i64> {
    Some(time.text().parse::<jiff::Timestamp>().ok()?.as_second())
}

pub(super) fn since(workload: &Value, kind: &str) -> Option<i64> {
    second(&workload.condition(kind)?["lastTransitionTime"])
}

pub(super) fn run_start(workload: &Value) -> Option<i64> {
    since(workload, TOOK_OVER).or(since(workload, "Admitted"))
}

pub(super) fn a_growing_job_runs_without_a_gap(step: &Step) -> Verdict {
    let is_reserved =
        step.resource == WORKLOADS && step.new.is("QuotaReserved") && !step.old.is("QuotaReserved");
    let earlier = step.new.replaces().and_then(|name| step.view.get(WORKLOADS, name));
    // A write may land 8 seconds after it was sent. One that was sent before the admission is made up for later.
    let is_old = |slice| since(slice, "Admitted").is_some_and(|start| step.second - start > 9);
    let is_started = |slice| step.view.job_of(slice).is_some_and(|job| !job.is_suspended());
    let ran = earlier.is_some_and(|it| it.reservation().is_some() && is_old(it) && is_started(it));
    require!(!is_reserved || !ran || run_start(step.new).is_some(), "{} is not billed", step.new.name());
    Ok(())
}

fn queue_of(workload: &Value) -> &str {
    workload["status"]["admission"]["clusterQueue"].text()
}

fn cores(workload: &Value) -> i64 {
    workload.assignment()["resourceUsage"]["cpu"].int()
}

/// Returns its cores after any shrink. It had at least these for its whole run.
fn last_cores(workload: &Value) -> i64 {
    let granted = workload.assignment()["count"].int().max(1);
    cores(workload) / granted * granted.min(workload.pod_set()["count"].int())
}

pub(super) fn rule(step: &Step, queue: &str, key: &str) -> Option<i64> {
    let text =
        step.view.get(CLUSTER_QUEUES, queue)?["metadata"]["annotations"][format!("berth/{key}")].as_str()?;
    text.trim_matches(|it: char| !it.is_ascii_digit()).parse().ok()
}

fn seconds_left(step: &Step, workload: &Value) -> Option<i64> {
    let own = workload["spec"]["maximumExecutionTimeSeconds"].number();
    let limit = own.or_else(|| rule(step, queue_of(workload), "default-time-limit"))?;
    Some((limit - workload["status"]["accumulatedPastExecutionTimeSeconds"].int()).max(0))
}

fn first_sign_of_end(workload: &Value) -> Option<i64> {
    let signs = ["Finished", "Evicted", "DeactivationTarget"].map(|kind| since(workload, kind));
    signs.into_iter().chain([second(&workload["metadata"]["deletionTimestamp"])]).flatten().min()
}

impl Executions {
    pub(crate) fn after(step: &Step) -> Self {
        let start = |it: &Value| run_start(it).filter(|_| !it.is("Finished") && !it.is_variant());
        let ended =
            start(step.old).filter(|_| step.resource == WORKLOADS && start(step.new) != start(step.old));
        let execution = ended.map(|start| {
            let end = since(step.new, "Finished").unwrap_or(step.second);
            let signs = [step.old, step.new].into_iter().filter_map(first_sign_of_end);
            let last_pod = step.history.executions.last_pod_seen.get(step.old.known_as()).copied();
            let least = (signs.min().min(last_pod).unwrap_or(start) - start).max(0);
            let (most_cores, cores) = (cores(step.old), last_cores(step.old));
            Execution {
                workload: step.old.name().to_owned(),
                held: (start, step.second),
                queue: queue_of(step.old).to_owned(),
                least: cores * least,
                allowed: cores * least.min(seconds_left(step, step.old).unwrap_or(0)),
                most: most_cores * (end - start),
            }
        });
        Self {
            ended: Vec::from_iter(execution),
            last_pod_seen: (step.resource == PODS && !step.old.is_null() && super::runs(&step.old))
                .then(|| Some((step.old.workload_name()?.to_owned(), step.second)))
                .flatten()
                .into_iter()
                .collect(),
            has_lost_a_queue: step.resource == CLUSTER_QUEUES && step.new.is_null(),
        }
    }

    pub(crate) fn extend(&mut self, more: Self) {
        self.ended.extend(more.ended);
        self.last_pod_seen.extend(more.last_pod_seen);
        self.has_lost_a_queue |= more.has_lost_a_queue;
    }

    /// Returns the Workload of each execution, with the seconds of its admission and of its release.
    pub(super) fn spans(&self) -> impl Iterator<Item = (&str, i64, i64)> {
        self.ended.iter().map(|it| (it.workload.as_str(), it.held.0, it.held.1))
    }

    pub(super) fn has_lost_a_queue(&self) -> bool {
        self.has_lost_a_queue
    }

    fn sum(&self, queue: &str, part: fn(&Execution) -> i64) -> i64 {
        self.ended.iter().filter(|execution| execution.queue == queue).map(part).sum()
    }
}

pub(super) fn a_protected_job_is_not_preempted(step: &Step) -> Verdict {
    let Some(preempted) = step.new.condition("Preempted").filter(|_| !step.old.is("Preempted")) else {
        return Ok(());
    };
    let paths = preempted["message"].text().split("path: ").skip(1);
    let paths: Vec<_> = paths.filter_map(|it| it.split(';').next()?.rsplit_once('/')).collect();
    let key = match paths[..] {
        [one, other] if one == other => "min-runtime",
        [(cohorts, _), (others, _)] if cohorts == others => "reclaim-min-runtime",
        _ => return Ok(()),
    };
    let (Some(least), Some(start)) = (rule(step, queue_of(step.new), key), run_start(step.old)) else {
        return Ok(());
    };
    require!(step.second - start >= least, "{} is preempted after {}s", step.new.name(), step.second - start);
    Ok(())
}

pub(super) fn a_victim_has_its_notice(step: &Step) -> Verdict {
    let is_stopped = step.new["metadata"]["annotations"]["kueue.x-k8s.io/stopping"] == "true";
    if step.resource != JOBS
        || step.old.is_null()
        || step.old.is_suspended()
        || !is_stopped
        || step.new.is_elastic()
    {
        return Ok(());
    }
    for victim in step.view.owned_by(WORKLOADS, step.new).filter(|it| it.is_live() && it.is("Preempted")) {
        let has_no_other_cause = victim["spec"]["active"] == true
            && victim.assignment()["count"].int() == step.new.pods_at_once()
            && seconds_left(step, victim).is_none();
        let notice = rule(step, queue_of(victim), "preemption-notice").filter(|_| has_no_other_cause);
        let due = notice.zip(since(victim, "Evicted")).map_or(0, |(notice, evicted)| evicted + notice);
        require!(step.second >= due, "{} is stopped {}s early", step.new.name(), due - step.second);
    }
    Ok(())
}

pub(super) fn a_reservation_is_within_cap_and_budget(step: &Step) -> Verdict {
    let Some(reservation) = step.new.reservation().filter(|_| step.old.reservation().is_none()) else {
        return Ok(());
    };
    let holders: Vec<_> =
        step.view.holders().filter(|(_, it)| it.queue == reservation.queue).map(|it| it.0).collect();
    let (name, jobs) = (step.new.name(), i64::try_from(holders.len()).unwrap_or(0));
    require!(
        rule(step, reservation.queue, "max-running-jobs").is_none_or(|cap| jobs <= cap),
        "{name} is job {jobs}"
    );
    let executions = &step.history.executions;
    if let Some(budget) =
        rule(step, reservation.queue, "budget-per-day").filter(|_| !executions.has_lost_a_queue)
    {
        let staying = holders.iter().filter(|it| first_sign_of_end(it).is_none());
        let promised: i64 = staying.map(|it| last_cores(it) * seconds_left(step, it).unwrap_or(0)).sum();
        let total = executions.sum(reservation.queue, |execution| execution.allowed) + promised;
        require!(total <= budget * 3600 / 1000, "{name} brings its queue to {total} core-seconds");
    }
    Ok(())
}

fn ledger(view: &View, queue: &str) -> Value {
    let stored = view.get("configmaps", &format!("berth-usage.default.{queue}"));
    stored.and_then(|it| serde_json::from_str(it["data"]["ledger.json"].text()).ok()).unwrap_or_default()
}

/// Returns the most that the ledger may hold of runs that go on. It says up to when it has counted each.
fn most_of_open_runs(view: &View, queue: &str) -> i64 {
    let ledger = ledger(view, queue);
    let parts = ledger["recent"].items().filter(|it| it["open"] == true).filter_map(|part| {
        let (workload, _) = view.holders().find(|(it, _)| it["metadata"]["uid"] == part["uid"])?;
        let start = run_start(workload).filter(|start| *start == part["start"].int())?;
        Some(cores(workload) * (part["end"].int() - start))
    });
    parts.sum()
}

pub(crate) fn billed_core_seconds(view: &View, queue: &str) -> i64 {
    let ledger = ledger(view, queue);
    let of_cores = ledger["series"].items().filter(|it| it["resource"] == "cpu");
    of_cores.flat_map(|it| it["days"].items()).map(|day| day[1].int()).sum::<i64>() / 1000
}

pub(super) fn the_ledger_has_each_run_once(Rest { view, executions, .. }: &Rest) -> Verdict {
    for queue in ["a", "b", "c"] {
        let counted = billed_core_seconds(view, queue);
        let range = executions.sum(queue, |execution| execution.least)
            * i64::from(!executions.has_lost_a_queue)
            ..=executions.sum(queue, |execution| execution.most) + most_of_open_runs(view, queue);
        require!(
            range.contains(&counted),
            "{queue} has {counted} core-seconds in its ledger, and used {range:?}"
        );
    }
    Ok(())
}

pub(super) fn default_limits_have_run_out(Rest { view, setup, .. }: &Rest) -> Verdict {
    // A limit counts from the admission, so it does not end the wait for nodes.
    let mut admitted = view.holders().filter(|(workload, _)| run_start(workload).is_some());
    let overdue = admitted.find(|(workload, reservation)| {
        setup.rule(reservation.queue, "default-time-limit").is_some() && !is_serving(view, workload)
    });
    overdue.map_or(Ok(()), |(workload, _)| Err(format!("{} runs past its queue's limit", workload.name())))
}

fn is_serving(view: &View, workload: &Value) -> bool {
    workload.is_for_serving_group()
        || view.get(PODS, workload.owner()["name"].text()).is_some_and(|pod| pod.app().is_some())
}
