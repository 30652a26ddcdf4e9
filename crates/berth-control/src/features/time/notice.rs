//! Tells the pods of a Workload when they will be stopped.

use berth_api::annotations::STOP_AT;
use berth_api::{SmolStr, Time};
use berth_jobs::pointer_to;
use jiff::Timestamp;

use crate::base::{Action, Effects, Event, Lane, Plan, Source, Target, Write, add, remove};
use crate::lifecycle::{EvictionReason, eviction_reason};
use crate::scheduler::{Scheduler, notice_for};
use crate::store::{RunningPod, Store, WorkloadEntry, may_start};

/// Returns the pod's annotation as it should be, if it is not. That of a Workload which is stopping stays.
fn outdated_notice(
    store: &Store,
    scheduler: &Scheduler,
    workload: &WorkloadEntry,
    pod: RunningPod,
    now: Timestamp,
) -> Option<Option<SmolStr>> {
    let due = notice_for(store, scheduler, workload).filter(|notice| notice.from <= now);
    let wanted = due.map(|notice| SmolStr::from(Time(notice.stop_at).to_string()));
    (wanted.as_ref() != pod.stop_at && !pod.deleting && (wanted.is_some() || may_start(workload)))
        .then_some(wanted)
}

pub(crate) fn plan_notice(
    store: &Store,
    scheduler: &Scheduler,
    pod: RunningPod,
    now: Timestamp,
) -> Option<Write> {
    let workloads = store.workloads();
    let workload = workloads.get(workloads.holder_known_as(pod.workload)?)?;
    let path = pointer_to("/metadata/annotations", STOP_AT);
    let operation = outdated_notice(store, scheduler, workload, pod, now)?
        .map_or_else(|| remove(&path), |time| add(&path, time));
    Some(Write::new(Lane::Decide, Source::Pod.at(pod.key), Action::Patch(vec![operation])))
}

/// Enqueues those of the Workload's pods whose annotation is to change.
pub(crate) fn enqueue_pods_due_notice<'p>(
    store: &Store,
    scheduler: &Scheduler,
    workload: &WorkloadEntry,
    pods: impl Iterator<Item = RunningPod<'p>>,
    now: Timestamp,
    effects: &mut Effects,
) {
    pods.filter(|pod| outdated_notice(store, scheduler, workload, *pod, now).is_some())
        .for_each(|pod| effects.enqueue(Source::Pod.at(pod.key)));
}

pub(crate) fn give_notice(
    store: &Store,
    scheduler: &Scheduler,
    target: &Target,
    plan: &mut Plan,
    now: Timestamp,
) {
    let may_have = target.source == Source::Workload && !scheduler.policies().is_empty();
    let found = may_have.then(|| store.workloads().find(&target.key)).flatten();
    let Some((workload, notice)) = found.and_then(|(_, it)| Some((it, notice_for(store, scheduler, it)?)))
    else {
        return;
    };
    if notice.from > now {
        plan.wake_at = plan.wake_at.into_iter().chain([notice.from]).min();
        return;
    }
    let (reason, cause) = match eviction_reason(workload) {
        Some(EvictionReason::BudgetExhausted) => ("BudgetNotice", "has run out of budget"),
        Some(EvictionReason::NodeMaintenance) => {
            ("MaintenanceNotice", "runs on a node that is due for maintenance")
        }
        Some(_) => ("PreemptionNotice", "is preempted"),
        None if notice.is_moving => ("MoveNotice", "is being moved"),
        None => ("TimeLimitNotice", "nears its time limit"),
    };
    let note = format!("The workload {cause}, and will be stopped at {}", Time(notice.stop_at));
    plan.blocking_event = plan.blocking_event.take().or(Some(Event::warning(reason, note)));
}
