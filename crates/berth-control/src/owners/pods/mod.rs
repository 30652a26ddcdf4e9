//! Pods that are queued themselves.
//!
//! A pod group is the pods that share a Workload. An evaluation takes all of them at once, gives each its
//! [`PodAction`], and sums them up in a `GroupStatus` for their Workload. Each pod then makes its own write, so a
//! large group starts in parallel and costs a number of writes linear in its size.

mod creation;
mod evaluation;
mod members;
mod owner;
mod serving;
mod sizes;

use berth_api::gates::Gate;
use berth_api::resource::Key;
use berth_api::{Time, keys};
use berth_jobs::pods::{Membership, Pod};
use berth_jobs::{Edit, StartError, in_scope};
use jiff::Timestamp;
use serde_json::json;

use self::creation::plan_creation;
pub(crate) use self::evaluation::evaluate_group;
pub(crate) use self::owner::{PodOwner, follow_pods, owner_among_pods, suits_pods};
use self::serving::left_behind;
pub(crate) use self::serving::plan_serving_workload;
use self::sizes::excess_of;
use super::grants::{grant_for, late_flavors, late_grant};
use super::job::{CANNOT_COMPOSE, RETENTION_EXPIRED, started};
use crate::base::{Action, Event, Lane, Plan, Source, Target, Write, removal};
use crate::store::{PodAction, PodEntry, PodGroup, PodGroupId, ServingEntry, Store, WorkloadEntry};

/// Returns when the groups that are evaluated at this object must be evaluated again.
pub(crate) fn next_evaluation(store: &Store, target: &Target) -> Option<Timestamp> {
    let ids = match target.source {
        Source::Pod => [Some(PodGroupId::Alone as fn(Key) -> PodGroupId), None],
        Source::Workload => [Some(PodGroupId::Group as fn(Key) -> PodGroupId), Some(PodGroupId::Chain)],
        _ => return None,
    };
    ids.into_iter()
        .flatten()
        .filter_map(|id| store.pods().pod_group(&id(target.key.clone()))?.status.wake_at)
        .min()
}

pub(crate) fn plan_pod(
    store: &Store,
    target: &Target,
    pod_group: &PodGroup,
    entry: &PodEntry,
    now: Timestamp,
) -> Plan {
    let write = |lane, action| Write::new(lane, target.clone(), action);
    let delete =
        |lane, reason, note: &str| write(lane, Action::Delete).with(target, Event::normal(reason, note));
    let workload = pod_group.status.workload.and_then(|id| store.workloads().get(id));
    match entry.action {
        PodAction::None => Plan::default(),
        PodAction::JoinGroup => join_group(store, &target.key, &entry.pod, workload)
            .map(|edit| write(Lane::Create, Action::EditJob(edit)))
            .into(),
        // The group is evaluated again only after its new Workload has been stored.
        PodAction::CreateWorkload if evaluation::workload_of(store, &target.key, entry).is_some() => {
            Plan::default()
        }
        PodAction::CreateWorkload => plan_creation(store, pod_group, target, entry),
        PodAction::Ungate => match workload.map(|workload| (workload, ungating(store, &entry.pod, workload)))
        {
            Some((workload, Ok(edit))) => {
                let ungate = write(Lane::Decide, Action::EditJob(edit));
                match entry.pod.membership {
                    Membership::ElasticJob(_) => ungate.into(),
                    _ => ungate.with(target, started(workload)).into(),
                }
            }
            Some((_, Err(obstacle))) => Event::warning("CannotStart", obstacle.to_string()).into(),
            None => Plan::default(),
        },
        PodAction::Stop => match (&pod_group.status.stop, entry.pod.is_termination_target) {
            (Some((reason, message)), false) => {
                let condition = json!({
                    "type": Pod::TERMINATION_TARGET, "status": "True", "reason": reason, "message": message,
                    "lastTransitionTime": Time::truncated(now),
                });
                let status = json!({"conditions": [condition]});
                write(Lane::Decide, Action::ApplyPart { manager: keys::MANAGER, status }).into()
            }
            (stop, _) => {
                delete(Lane::Decide, "Stopped", stop.as_ref().map_or("", |(_, message)| message)).into()
            }
        },
        PodAction::Discard => delete(Lane::Create, "ExcessPodDeleted", "Excess pod deleted").into(),
        PodAction::Expire => delete(Lane::Tidy, "Deleted", RETENTION_EXPIRED).into(),
        PodAction::Release => {
            let action = |place| match store.settings().gates.enabled(Gate::RemoveFinalizersWithStrictPatch) {
                true => Action::Patch(removal(place)),
                false => Action::ReleaseLoosely(place),
            };
            entry.pod.finalizer.map(|place| write(Lane::Tidy, action(place))).into()
        }
        PodAction::Stray => {
            let note = format!("Its Workload has no place for another pod of the role {}", entry.pod.role);
            Event::warning(CANNOT_COMPOSE, note).into()
        }
        PodAction::Oversized => {
            let excess = workload.and_then(|workload| excess_of(store, &entry.pod, workload));
            let note =
                |excess| format!("It is larger than its pod set {}: it asks for {excess}", entry.pod.role);
            let blocking_event = excess.map(|excess| Event::warning(CANNOT_COMPOSE, note(excess)));
            Plan { blocking_event, ..Plan::default() }
        }
    }
}

fn ungating(store: &Store, pod: &Pod, workload: &WorkloadEntry) -> Result<Edit, Obstacle> {
    let grant = match pod.membership {
        Membership::ElasticJob(_) => {
            let mut grant = late_grant(workload, &pod.role);
            grant.updates.extend(late_flavors(store, workload, &pod.role).map_err(Obstacle::Passing)?);
            // A template that has its flavor keeps the labels that the flavor had at the start.
            return Ok(pod.start(&grant).or_else(|_| pod.start(&late_grant(workload, &pod.role)))?);
        }
        _ => {
            let alone = pod.membership == Membership::Alone;
            let admission = workload.held().ok_or_else(|| Obstacle::Passing("It has no quota".to_owned()))?;
            let assignment = admission.pod_set_assignments.iter().find(|it| alone || it.name == pod.role);
            let assignment = assignment.ok_or(StartError::PodSetCount { granted: 0, needed: 1 })?;
            grant_for(store, workload, admission, assignment).map_err(Obstacle::Passing)?
        }
    };
    Ok(pod.start(&grant)?)
}

fn join_group(store: &Store, key: &Key, pod: &Pod, workload: Option<&WorkloadEntry>) -> Option<Edit> {
    let gates = &store.settings().gates;
    if let Some(workload) = workload {
        return pod.join_group(&serving_workload_of(store, workload)?.serving, workload.key.name(), gates);
    }
    let PodGroupId::Unassigned(serving) = store.pods().group_id_of(key)? else { return None };
    let entry @ ServingEntry { uid, serving, .. } = store.serving_workloads().get(serving)?;
    let index = pod.group_index(uid)?;
    // One that an older Kueue made has another name.
    let name = match store.workloads().serving_group(uid, index).or_else(|| left_behind(store, entry, index))
    {
        Some(workload) => workload.key.name().into(),
        None => serving.workload_name(index, gates),
    };
    pod.join_group(serving, &name, gates)
}

pub(super) fn serving_workload_of<'a>(
    store: &'a Store,
    workload: &WorkloadEntry,
) -> Option<&'a ServingEntry> {
    let (target, uid) = workload.details().serving.as_ref()?;
    store
        .serving_workloads()
        .get(target)
        .filter(|entry| entry.uid == *uid && is_ours(store, &target.key, &entry.serving.queue))
}

fn is_ours(store: &Store, key: &Key, queue: &str) -> bool {
    let labels = store.namespaces().get(key.namespace());
    labels.is_some_and(|labels| in_scope(store.settings(), labels))
        && (!queue.is_empty() || store.settings().manage_jobs_without_queue_name)
}

/// Why an admitted pod's gate stays shut.
#[derive(Debug, thiserror::Error)]
enum Obstacle {
    #[error("{0}")]
    Passing(String),
    #[error(transparent)]
    Lasting(#[from] StartError),
}
