//! A job of any kind: give it a Workload, start it when that is admitted, stop it when it is not.

use std::sync::Arc;
use std::time::Duration;

use berth_api::KueueVersion;
use berth_api::annotations::Limits;
use berth_api::gates::Gate;
use berth_api::v1beta2::CheckState;
use berth_api::{SmolStr, Time};
use berth_engine::WorkloadId;
use berth_jobs::{Edit, RunState};
use jiff::Timestamp;
use serde_json::json;

use super::children::{plan_child, suspend};
use super::grants::{Start, next_start};
use super::matching::was_started;
use super::shrinking::plan_shrink;
use super::slices::{lacks_next_slice, slice_draft};
use super::{Role, current_workload, original_templates, role_of, workloads_of};
use crate::base::conditions::{ADMITTED, Conditions, EVICTED};
use crate::base::{
    Action, Draft, Event, Lane, Plan, Priority, Source, Target, Write, add, later, not_before,
};
use crate::lifecycle::{deactivated_by_manager_at, must_fail};
use crate::scheduler::{Scheduler, notice_period_end};
use crate::store::{JobEntry, Mode, Phase, Store, WorkloadEntry};

pub(super) const RETENTION_EXPIRED: &str = "Deleted job: deactivation retention period expired";
pub(super) const CANNOT_COMPOSE: &str = "ErrWorkloadCompose";
/// The longest that one webhook can hold up the creation of a pod.
const RESUME_PATIENCE: Duration = Duration::from_secs(30);

pub(crate) fn plan_job(store: &Store, scheduler: &Scheduler, entry: &JobEntry, now: Timestamp) -> Plan {
    let has_work_left = entry.job.progress.outcome.is_none() || workloads_of(store, entry).next().is_some();
    if entry.job.deleting || !has_work_left {
        return Plan::default();
    }
    match role_of(store, entry) {
        Role::NeedsOwner { resource, name } => {
            let action = Action::ReadOwner {
                whole: store.kinds().may_ignore(&resource),
                resource,
                key: entry.target.key.sibling(&name),
            };
            Write::new(Lane::Create, entry.target.clone(), action).into()
        }
        _ if entry.job.progress.outcome.is_some() => Plan::default(),
        Role::Unknown | Role::OutOfScope | Role::Unqueued => Plan::default(),
        Role::TooDeep => Event::warning(
            "JobNestingTooDeep",
            "The job has more than 10 levels of owners, or they form a cycle",
        )
        .into(),
        Role::Child(ancestor) => {
            hold_child(store, entry, &ancestor).or_else(|| plan_child(store, entry, &ancestor)).into()
        }
        Role::Queued => plan_queued(store, scheduler, entry, now),
    }
}

fn plan_queued(store: &Store, scheduler: &Scheduler, entry: &JobEntry, now: Timestamp) -> Plan {
    let mut plan = match current_workload(store, entry) {
        Some((id, workload)) => follow_workload(store, scheduler, entry, id, workload, now),
        None => provide_workload(store, entry),
    };
    plan.write = plan.write.or_else(|| plan_shrink(store, scheduler, entry));
    if plan.write.is_none() && lacks_next_slice(store, entry) {
        plan = create_workload(store, entry);
    }
    let annotations = entry.job.annotation_updates();
    if let Some(fault) = &entry.job.fault {
        plan.blocking_event = Some(Event::warning(CANNOT_COMPOSE, fault));
    } else if plan.write.is_none() && !annotations.is_empty() {
        plan.write = Some(Write::new(Lane::Tidy, entry.target.clone(), Action::Patch(annotations)));
    }
    plan
}

/// Its parent's controller starts it; we only see to it that it does not run without quota.
fn hold_child(store: &Store, entry: &JobEntry, ancestor: &SmolStr) -> Option<Write> {
    let unfinished =
        || store.workloads().controlled_by(ancestor).map(|(_, it)| it).filter(|it| !it.is_finished());
    let newest = unfinished().max_by_key(|workload| (workload.created, &workload.key));
    let covered = newest.is_some_and(|workload| workload.status.holds(ADMITTED))
        || unfinished().any(|slice| slice.details().chain.is_some() && covers_running_pods(slice));
    // Its controller would only replace the pods that Berth has to delete.
    let covered = covered && !unfinished().any(|it| store.live_pods().of(it).has_abandoned_pods());
    let cleans_up = berth_jobs::cleans_up(entry.job.controller.as_deref(), &entry.owners);
    // With this gate, a child is left to its parent's controller for as long as the parent has any quota.
    let is_left = store.settings().gates.enabled(Gate::SkipChildJobSuspension)
        && unfinished().any(|it| it.held().is_some() && !store.live_pods().of(it).has_abandoned_pods());
    (entry.job.state == RunState::Running && !is_left && !covered && !cleans_up).then(|| suspend(entry))
}

fn follow_workload(
    store: &Store,
    scheduler: &Scheduler,
    entry: &JobEntry,
    id: WorkloadId,
    workload: &WorkloadEntry,
    now: Timestamp,
) -> Plan {
    let stop_at =
        notice_period_end(store, scheduler, workload, now).or_else(|| resumed_by(entry, workload, now));
    if let Some(stop_at) = stop_at.filter(|_| entry.job.state == RunState::Running) {
        return Plan { wake_at: Some(stop_at), ..Plan::default() };
    }
    let cause = match Phase::of(&workload.status) {
        _ if workload.deleting => Some("Workload is deleted"),
        Phase::Finished => Some("The workload is finished"),
        Phase::Evicted => workload.status.condition(EVICTED).map(|evicted| evicted.message.as_str()),
        Phase::Reserved if entry.job.state == RunState::Running && covers_running_pods(workload) => None,
        Phase::Waiting | Phase::Reserved => Some("Not admitted by cluster queue"),
        Phase::Admitted => workload.moving_since().map(|_| "The job is being moved to other nodes"),
    };
    if let Some(cause) = cause.or((entry.job.state == RunState::Stopping).then_some("")) {
        return next_stop(store, entry, cause)
            .map_or_else(|| while_stopped(store, entry, workload, now), Plan::from);
    }
    match next_start(store, scheduler, entry, id, workload) {
        Start::NotDue | Start::Impossible(_) => Plan::default(),
        Start::MissingFlavor(message) => Event::warning("CannotStart", message).into(),
        Start::Next(next) if next.leaves == RunState::Running => {
            edit(entry, next).with(&entry.target, started(workload)).into()
        }
        Start::Next(next) => edit(entry, next).into(),
    }
}

/// Returns until when an evicted job waits for its controller to report the start. If it were suspended before that,
/// its status would never change, and nothing would tell of the pods that are still being created.
fn resumed_by(entry: &JobEntry, workload: &WorkloadEntry, now: Timestamp) -> Option<Timestamp> {
    let is_due = entry.job.progress.resuming && Phase::of(&workload.status) == Phase::Evicted;
    let evicted = workload.status.condition(EVICTED).filter(|_| is_due)?;
    Some(later(evicted.last_transition_time.0, RESUME_PATIENCE)).filter(|end| *end > now)
}

/// Returns whether a job that is suspended already may have been started, and so gets its templates back. Before its
/// admission and once the quota is gone, what a user changes in it is theirs to keep.
fn restores(store: &Store, entry: &JobEntry) -> bool {
    match current_workload(store, entry) {
        Some((_, it)) => it.held().is_some() && Phase::of(&it.status) != Phase::Reserved,
        None => {
            entry.prebuilt().is_none()
                && workloads_of(store, entry).any(|(_, workload)| was_started(workload, &entry.job))
        }
    }
}

/// Returns the next step of stopping it.
fn next_stop(store: &Store, entry: &JobEntry, cause: &str) -> Option<Write> {
    if entry.job.state == RunState::Running || entry.sent.may_land() {
        let first = match entry.job.state {
            RunState::Running => entry.job.stop(original_templates(store, entry).as_deref())?,
            _ => entry.job.interrupt(),
        };
        return Some(edit(entry, first).with(&entry.target, Event::normal("Stopped", cause)));
    }
    let unfinished = entry.job.state == RunState::Stopping || restores(store, entry);
    let next = unfinished.then(|| entry.job.stop(original_templates(store, entry).as_deref()))??;
    Some(edit(entry, next))
}

/// Returns whether its pods are gone for good, so that its quota may go too.
pub(crate) fn is_stopped(store: &Store, entry: &JobEntry) -> bool {
    let suspended = match entry.job.state {
        RunState::Running => false,
        // The `stopping` annotation ensures that the templates get restored, so the next job need not wait for that.
        RunState::Stopping => true,
        RunState::Suspended => role_of(store, entry) != Role::Queued || next_stop(store, entry, "").is_none(),
    };
    // A slice that has been replaced would count again if its successor let go first.
    let hands_over = workloads_of(store, entry).any(|(_, slice)| slice.superseded);
    // Its status would go on counting a pod whose node never reports back.
    let has_pods = entry.job.progress.has_pods()
        && !workloads_of(store, entry).any(|(_, it)| store.live_pods().of(it).has_only_lost_pods());
    suspended && !entry.sent.may_land() && !has_pods && !hands_over
}

/// Returns when the job of a Workload that we deactivated is to be deleted.
pub(super) fn expiry_of(store: &Store, workload: &WorkloadEntry) -> Option<Timestamp> {
    let retention = store.settings().object_retention_policies.workloads.after_deactivated_by_kueue?;
    Some(later(deactivated_by_manager_at(workload)?.0, retention))
}

fn while_stopped(store: &Store, entry: &JobEntry, workload: &WorkloadEntry, now: Timestamp) -> Plan {
    if must_fail(workload) && workload.held().is_none() {
        return fail(entry, now).into();
    }
    if let Some(time) = expiry_of(store, workload) {
        let event = Event::normal("Deleted", RETENTION_EXPIRED);
        return not_before(time, now, || {
            Write::new(Lane::Tidy, entry.target.clone(), Action::Delete).with(&entry.target, event)
        });
    }
    let open = workload
        .status
        .admission_checks
        .iter()
        .filter(|check| check.state == CheckState::Pending && !check.message.is_empty());
    let news: Vec<_> = open.map(|check| format!("{}: {}", check.name, check.message)).collect();
    match Phase::of(&workload.status) == Phase::Reserved && !news.is_empty() {
        true => Event::normal("UpdatedAdmissionCheck", news.join("; ")).into(),
        false => Plan::default(),
    }
}

/// The API server takes `Failed` only beside `FailureTarget` and a start time.
fn fail(entry: &JobEntry, now: Timestamp) -> Write {
    let (time, message) = (Time::truncated(now), "The job has run out of time");
    let condition = |kind| {
        json!({"type": kind, "status": "True", "reason": "DeadlineExceeded", "message": message,
        "lastProbeTime": time, "lastTransitionTime": time})
    };
    let operations = vec![
        add("/status/startTime", time),
        add("/status/conditions", ["FailureTarget", "Failed"].map(condition)),
    ];
    Write::new(Lane::Tidy, entry.target.clone(), Action::PatchStatus(operations))
        .with(&entry.target, Event::warning("TimedOut", message))
}

/// Only a batch Job has a known way to be failed.
pub(crate) fn fails_on_timeout(entry: &JobEntry, limits: &Limits) -> bool {
    entry.job.kind.resource.is("batch/v1", "Job")
        && entry.job.fails_on_timeout.or(limits.fails_on_timeout) == Some(true)
}

fn provide_workload(store: &Store, entry: &JobEntry) -> Plan {
    let has_others = workloads_of(store, entry).next().is_some();
    let cause = match has_others {
        true => "No matching Workload; restoring pod templates according to existent Workload",
        false => "Missing Workload; unable to restore pod templates",
    };
    if let Some(write) = next_stop(store, entry, cause) {
        return write.into();
    }
    match entry.prebuilt() {
        // Its management cluster makes and deletes its Workload, in writes of their own.
        Some(_) if entry.job.is_copy => Plan::default(),
        Some(key) if !has_others => prebuilt_is_missing(key.name()).into(),
        // The others are corrected or deleted first.
        _ if has_others || entry.job.progress.active => Plan::default(),
        _ => create_workload(store, entry),
    }
}

pub(crate) fn create_workload(store: &Store, entry: &JobEntry) -> Plan {
    with_draft(entry, |draft| {
        let slice = slice_draft(store, entry, draft);
        create_from_draft(store, &entry.target, slice.as_ref().unwrap_or(draft), &entry.job.priority_class)
    })
}

pub(super) fn create_from_draft(store: &Store, owner: &Target, draft: &Arc<Draft>, class: &SmolStr) -> Plan {
    with_priority(store, draft, class, |priority| {
        let key = owner.key.sibling(&draft.name);
        if store.workloads().id(&key).is_some() {
            let note = format!("Workload {key} exists and belongs to another");
            return Event::warning("WorkloadNameConflict", note).into();
        }
        let created = Event::normal("CreatedWorkload", format!("Created Workload: {key}"));
        let action = Action::Create { draft: draft.clone(), priority };
        Write::new(Lane::Create, Source::Workload.at(&key), action).with(owner, created).into()
    })
}

pub(super) fn with_priority(
    store: &Store,
    draft: &Draft,
    class: &SmolStr,
    plan: impl FnOnce(Priority) -> Plan,
) -> Plan {
    let has_own_reason = !class.is_empty() && store.settings().version() >= KueueVersion::V0_20;
    let reason = if has_own_reason { "WorkloadPriorityClassNotFound" } else { CANNOT_COMPOSE };
    store
        .priority(class, &draft.pod_class)
        .map_or_else(|missing| Event::warning(reason, missing).into(), plan)
}

/// Plans with the job's draft, or for getting it.
pub(super) fn with_draft(entry: &JobEntry, plan: impl FnOnce(&Arc<Draft>) -> Plan) -> Plan {
    if let Some(fault) = &entry.job.fault {
        return Event::warning(CANNOT_COMPOSE, fault).into();
    }
    match &entry.draft {
        None => Write::new(Lane::Create, entry.target.clone(), Action::Read).into(),
        Some(Err(fault)) => Event::warning(CANNOT_COMPOSE, fault).into(),
        Some(Ok(draft)) => plan(draft),
    }
}

pub(super) fn edit(entry: &JobEntry, edit: Edit) -> Write {
    Write::new(Lane::Decide, entry.target.clone(), Action::EditJob(edit))
}

pub(super) fn started(workload: &WorkloadEntry) -> Event {
    let queue = workload.held().map_or("", |admission| &admission.cluster_queue);
    Event::normal("Started", format!("Admitted by clusterQueue {queue}"))
}

pub(super) fn prebuilt_is_missing(name: &str) -> Event {
    Event::warning(CANNOT_COMPOSE, format!("Its prebuilt Workload {name} is missing or belongs to another"))
}

/// A slice that replaces another pays for its pods at once, while its own admission checks are still open.
pub(crate) fn covers_running_pods(slice: &WorkloadEntry) -> bool {
    slice.held().is_some() && (slice.status.holds(ADMITTED) || slice.details().replaces.is_some())
}

pub(crate) fn needs_draft(store: &Store, entry: &JobEntry) -> bool {
    let may_be_queued =
        || matches!(role_of(store, entry), Role::Queued | Role::Unknown | Role::NeedsOwner { .. });
    store.mode() == Mode::Offline
        || (entry.job.progress.outcome.is_none()
            && may_be_queued()
            && (current_workload(store, entry).is_none() || lacks_next_slice(store, entry)))
}
