//! Evaluates a whole pod group: which Workload is its own, whether they match, and what each pod must do.

use std::collections::BTreeSet;

use berth_api::SmolStr;
use berth_api::gates::Gate;
use berth_api::resource::Key;
use berth_api::v1beta2::ReclaimablePod;
use berth_engine::WorkloadId;
use berth_jobs::Outcome;
use berth_jobs::pods::{Phase as PodPhase, Pod};
use jiff::Timestamp;

use super::members::{Member, Members};
use super::sizes::mark_oversized;
use super::{Obstacle, is_ours, serving_workload_of, ungating};
use crate::base::conditions::{Conditions, EVICTED};
use crate::owners::current_workload;
use crate::owners::job::expiry_of;
use crate::scheduler::{Scheduler, notice_period_end};
use crate::store::{
    Fit, GroupStatus, Phase, PodAction, PodEntry, PodGroup, PodGroupId, ServingEntry, Store, WorkloadEntry,
    may_start,
};

const WORKLOAD_DELETED: &str = "WorkloadDeleted";

/// A single pod or a group, with its Workload.
struct GroupWorkload<'a> {
    id: WorkloadId,
    workload: &'a WorkloadEntry,
    serving: Option<&'a ServingEntry>,
    lead: &'a Pod,
}

/// The actions are in the order of the pod group's pods.
pub(crate) fn evaluate_group(
    store: &Store,
    scheduler: &Scheduler,
    id: &PodGroupId,
    pod_group: &PodGroup,
    now: Timestamp,
) -> (GroupStatus, Vec<PodAction>) {
    let unspent = pod_group.pods.iter().find(|(_, it)| !it.pod.is_deleting() && !it.pod.has_ended());
    let Some((key, lead)) = unspent.or(pod_group.pods.first_key_value()) else { return Default::default() };
    let releases_early = store.settings().gates.enabled(Gate::FastQuotaReleaseInPodIntegration);
    let mut members = Members::new(pod_group, lead.pod.is_serving(), releases_early, now);
    let mut group_status = GroupStatus { wake_at: members.next_presumed_gone(), ..GroupStatus::default() };
    match id {
        PodGroupId::Unassigned(serving) => {
            let known =
                store.serving_workloads().get(serving).filter(|it| is_ours(store, key, &it.serving.queue));
            members.assign(PodAction::JoinGroup, |it| known.is_some() && !it.spent);
            members.release(|member| member.spent);
        }
        PodGroupId::Chain(first) => group_status.workload = evaluate_elastic(store, first, &mut members),
        PodGroupId::Alone(_) | PodGroupId::Group(_) => {
            evaluate_queued(store, scheduler, key, lead, &mut members, &mut group_status, now)
        }
    }
    group_status.live = members.by_role(|member| member.live || member.action == PodAction::Ungate);
    group_status.oversized = members.count(|member| member.action == PodAction::Oversized) > 0;
    group_status.stopping = members.count(|member| member.action == PodAction::Stop) > 0;
    (group_status, members.0.iter().map(|member| member.action).collect())
}

/// Returns the slice that pays for the pods.
fn evaluate_elastic(store: &Store, first: &Key, members: &mut Members) -> Option<WorkloadId> {
    let (id, slice, job) = store.workloads().in_chain(first).find_map(|(id, slice)| {
        let job = store.jobs().get(slice.job.as_ref()?)?;
        (current_workload(store, job)?.0 == id).then_some((id, slice, job))
    })?;
    let wanted: Vec<_> = job.job.pod_sets.iter().map(|pod_set| pod_set.count).collect();
    ungate_within(store, slice, &wanted, members);
    Some(id)
}

/// `wanted` may lower the counts of its pod sets, ahead of the write that does.
fn ungate_within(store: &Store, workload: &WorkloadEntry, wanted: &[i32], members: &mut Members) {
    if store.dispatch_check(workload).is_some() {
        return;
    }
    // A write that lowers them may be under way.
    if !may_start(workload) || workload.sent.may_land() {
        return;
    }
    for (index, shape) in workload.shapes.iter().enumerate() {
        let granted = workload.granted_pods(&shape.name, store.reclaims_pods());
        let limit = wanted.get(index).map_or(granted, |wanted| granted.min(*wanted));
        members.ungate(|pod| pod.role == shape.name || pod.is_alone(), limit);
    }
}

fn evaluate_queued(
    store: &Store,
    scheduler: &Scheduler,
    key: &Key,
    lead: &PodEntry,
    members: &mut Members,
    group_status: &mut GroupStatus,
    now: Timestamp,
) {
    let own = workload_of(store, key, lead);
    let serving = own.and_then(|(_, workload)| serving_workload_of(store, workload));
    // Until its namespace is reported, it is not known whether the pod is ours.
    let ours = serving.is_some() || is_ours(store, key, &lead.pod.queue);
    (group_status.lead, group_status.outcome) = (Some(key.clone()), outcome(&lead.pod, members));
    group_status.workload = own.map(|(id, _)| id);
    let own_workload = own.map(|(id, workload)| GroupWorkload { id, workload, serving, lead: &lead.pod });
    if let Some(own_workload) = &own_workload {
        mark_oversized(store, own_workload.workload, members);
        group_status.fit = fit_of(store, own_workload, members);
    }
    group_status.stop =
        ours.then(|| stop_cause(own.map(|(_, workload)| workload), &group_status.fit)).flatten();
    if let Some(stop_at) = own
        .and_then(|(_, it)| notice_period_end(store, scheduler, it, now))
        .filter(|_| group_status.fit == Fit::Matches)
    {
        (group_status.stop, group_status.wake_at) =
            (None, group_status.wake_at.into_iter().chain([stop_at]).min());
    }
    let spares_none =
        serving.is_none() && group_status.stop.as_ref().is_some_and(|(reason, _)| reason == WORKLOAD_DELETED);
    // An evicted serving group's Workload is collected with its last pod, and the replacements may be there by then.
    let owners = own.filter(|_| spares_none).map(|(_, workload)| owner_uids(workload)).unwrap_or_default();
    let came_later = |it: &Member| it.pod.is_serving() && !owners.contains(&it.entry.uid);
    let stops = |it: &Member| group_status.stop.is_some() && (it.live || (spares_none && !came_later(it)));
    members.assign(PodAction::Stop, |it| {
        !it.pod.is_deleting() && ((it.pod.is_termination_target && !it.pod.has_ended()) || stops(it))
    });

    match own_workload
        .filter(|it| group_status.fit != Fit::Differs && !it.workload.deleting && !it.workload.is_finished())
    {
        Some(own_workload) => {
            evaluate_with_workload(store, scheduler, &own_workload, ours, members, group_status, now)
        }
        None => {
            let is_over = own.map_or(group_status.outcome.is_some(), |(_, it)| {
                it.is_finished() && group_status.fit != Fit::Differs
            });
            // It may be the first of a new group, which starts once the last one's pods are deleted.
            members.assign(PodAction::Stray, |it| is_over && it.pod.gated && !it.spent && !it.pod.is_alone());
            members.release(|member| is_over || member.spent || member.pod.is_deleting());
            let creates = ours && own.is_none() && group_status.outcome.is_none();
            members.assign(PodAction::CreateWorkload, |member| creates && member.key == key && !member.spent);
        }
    }
}

pub(super) fn workload_of<'a>(
    store: &'a Store,
    key: &Key,
    PodEntry { uid, pod, .. }: &PodEntry,
) -> Option<(WorkloadId, &'a WorkloadEntry)> {
    let (workloads, prebuilt) = (store.workloads(), !pod.prebuilt_workload.is_empty());
    match pod.group() {
        Some(group) => workloads.find(&key.sibling(&group.name)).filter(|(_, it)| {
            let trusted = prebuilt || !store.settings().gates.enabled(Gate::PodIntegrationValidateGroupOwner);
            it.controller_uid.is_none() && (it.details().is_group || trusted)
        }),
        None if prebuilt => {
            // Of several pods that name it, the first takes it.
            let is_free = |it: &WorkloadEntry| {
                store.pods().candidate_groups(it).first() == Some(&PodGroupId::Alone(key.clone()))
            };
            let named = workloads.find(&key.sibling(&pod.prebuilt_workload));
            named.filter(|(_, it)| it.controller_uid.as_ref().map_or_else(|| is_free(it), |own| own == uid))
        }
        None => workloads.controlled_by(uid).min_by_key(|(_, it)| (it.held().is_none(), &it.key)),
    }
}

fn fit_of(
    store: &Store,
    &GroupWorkload { workload, serving, lead, .. }: &GroupWorkload,
    members: &Members,
) -> Fit {
    let has_left = lead.queue.is_empty() && !store.settings().manage_jobs_without_queue_name;
    let same_limit = workload.max_seconds == lead.max_seconds;
    let matches = match (serving, &*workload.pod_sets) {
        // A group of a surge lasts until the operator deletes its pods.
        (Some(entry), _) => match members.count(|member| !member.pod.is_deleting()) {
            0 => workload.details().group_index < entry.serving.groups,
            _ => workload.details().group_index < entry.serving.max_groups,
        },
        _ if lead.is_alone() && lead.is_deleting() => return Fit::PodDeleted,
        _ if has_left => false,
        (None, [only]) if lead.is_alone() => {
            let (own, stored) = (&lead.fingerprint, &only.fingerprint);
            let same_shape = (own.count, own.containers) == (stored.count, stored.containers);
            let same_nodes = own.tolerations == stored.tolerations
                && (workload.details().is_copy
                    || (own.nodes, own.topology) == (stored.nodes, stored.topology));
            lead.has_ended() || (same_limit && same_shape && (!lead.gated || same_nodes))
        }
        _ if lead.is_alone() => false,
        _ if !lead.prebuilt_workload.is_empty() => true,
        // A later group may reuse the name.
        _ if workload.is_finished() => {
            let owners = owner_uids(workload);
            members.count(|member| owners.contains(&member.entry.uid) || member.pod.has_ended()) > 0
        }
        _ => same_limit && members.count(|member| has_place(workload, member)) > 0,
    };
    if matches { Fit::Matches } else { Fit::Differs }
}

/// Evaluates a group whose Workload stands.
fn evaluate_with_workload(
    store: &Store,
    scheduler: &Scheduler,
    own_workload: &GroupWorkload,
    ours: bool,
    members: &mut Members,
    group_status: &mut GroupStatus,
    now: Timestamp,
) {
    let &GroupWorkload { id, workload, serving, lead } = own_workload;
    let owners = owner_uids(workload);
    match expiry_of(store, workload).filter(|_| !lead.has_parent) {
        Some(time) if time <= now => {
            members.assign(PodAction::Expire, |member| !member.pod.is_deleting());
            members.release(|_| true);
        }
        time => group_status.wake_at = group_status.wake_at.into_iter().chain(time).min(),
    }
    // Its replacement has the same name, or there will be none.
    members.release(|it| it.pod.is_deleting() && (it.pod.is_alone() || it.pod.has_parent));
    // A serving pod's replacement may need its name too, and an evicted group has no quota to keep for it.
    let was_stopped =
        |pod: &Pod| pod.is_deleting() && (pod.is_termination_target || group_status.stop.is_some());
    members.release(|it| it.pod.is_serving() && was_stopped(it.pod) && !it.live);
    if !lead.is_alone() {
        members.release(|member| member.spent && !has_place(workload, member));
        members.assign(PodAction::Oversized, |member| !member.spent && member.oversized);
        members.assign(PodAction::Stray, |member| !member.spent && !has_place(workload, member));
        let surplus = if lead.has_parent || !ours { PodAction::Stray } else { PodAction::Discard };
        workload.shapes.iter().for_each(|shape| members.trim(&shape.name, shape.count, surplus, &owners));
    }
    // The place of a pod that has succeeded is about to be given back.
    let done = members.by_role(|member| !member.spent && member.pod.phase == PodPhase::Succeeded);
    let left = workload.shapes.iter().map(|it| it.count - done.get(&it.name).copied().unwrap_or(0));
    let wanted = serving.map_or_else(|| left.collect(), |entry| entry.serving.counts.to_vec());
    // An outgrown Workload gives its quota back only while no pod runs, so the first one must wait for that.
    let is_outgrown = workload.shapes.iter().zip(&wanted).any(|(shape, wanted)| *wanted > shape.count)
        && members.count(|member| member.live) == 0;
    if ours && !is_outgrown && group_status.outcome.is_none() && scheduler.intents().preemption(id).is_none()
    {
        ungate_within(store, workload, &wanted, members);
        hold_back_if_unstartable(store, workload, members, group_status);
    }
    members.assign(PodAction::JoinGroup, |it| {
        it.pod.gated && serving.is_some_and(|entry| entry.serving.queue != it.pod.queue)
    });

    let belongs = |member: &Member| {
        !member.spent
            && !matches!(member.action, PodAction::Stray | PodAction::Oversized | PodAction::Discard)
    };
    let size = workload.shapes.iter().fold(0i32, |sum, shape| sum.saturating_add(shape.count));
    let tolerated =
        members.0.iter().filter(|it| belongs(it)).map(|it| it.pod.group().map_or(0, |it| it.max_not_ready));
    let needed = size - tolerated.min().filter(|count| *count < size).unwrap_or(0);
    // A pod that has done its part is no longer ready, and need not be.
    group_status.pods_ready =
        members.count(|it| belongs(it) && (it.pod.ready || it.pod.phase == PodPhase::Succeeded)) >= needed;
    let Some(group) = lead.group() else { return };
    let present = members.by_role(belongs);
    let lacks = |name: &SmolStr, count: i32| {
        present.get(name).copied().unwrap_or(0) < if group.fast_admission { count.min(1) } else { count }
    };
    group_status.lacks_pods =
        lead.prebuilt_workload.is_empty() && workload.shapes.iter().any(|it| lacks(&it.name, it.count));
    let succeeded = members.by_role(|member| belongs(member) && member.pod.phase == PodPhase::Succeeded);
    group_status.succeeded =
        succeeded.into_iter().map(|(name, count)| ReclaimablePod { name, count }).collect();
    let new_owners =
        members.0.iter().filter(|it| belongs(it) && !it.pod.is_deleting() && !owners.contains(&it.entry.uid));
    group_status.new_owners = new_owners.map(|member| member.key.clone()).collect();
}

/// A group starts whole or not at all. Once some pods run, one that cannot start only gets an event.
fn hold_back_if_unstartable(
    store: &Store,
    workload: &WorkloadEntry,
    members: &mut Members,
    group_status: &mut GroupStatus,
) {
    if members.count(|member| member.live) > 0 {
        return;
    }
    let mut roles = BTreeSet::new();
    let mut firsts =
        members.0.iter().filter(|it| it.action == PodAction::Ungate && roles.insert(&it.pod.role));
    let lasting = |member: &Member| match ungating(store, member.pod, workload) {
        Err(Obstacle::Lasting(error)) => Some(error.to_string()),
        _ => None,
    };
    if let Some(cause) = firsts.find_map(lasting) {
        group_status.fit = Fit::Unstartable(cause);
        members
            .0
            .iter_mut()
            .filter(|it| it.action == PodAction::Ungate)
            .for_each(|it| it.action = PodAction::None);
    }
}

fn owner_uids(workload: &WorkloadEntry) -> BTreeSet<&SmolStr> {
    workload.details().owners.iter().map(|owner| &owner.uid).collect()
}

fn has_place(workload: &WorkloadEntry, member: &Member) -> bool {
    !member.oversized && workload.shapes.iter().any(|shape| shape.name == member.pod.role)
}

fn outcome(lead: &Pod, members: &Members) -> Option<Outcome> {
    let Some(group) = lead.group() else {
        let succeeded = lead.phase == PodPhase::Succeeded;
        return (lead.has_ended() && !lead.is_deleting())
            .then(|| Outcome { succeeded, message: lead.message.clone() });
    };
    let total = group.total.filter(|_| !group.serving)?;
    let succeeded = members.count(|member| member.pod.phase == PodPhase::Succeeded);
    let is_last_try = members.count(|member| member.pod.group().is_some_and(|group| !group.retriable)) > 0;
    let all_over = members.count(|member| member.live || !(member.spent || member.pod.has_ended())) == 0;
    let is_done = succeeded >= total && members.count(|member| member.live) == 0;
    let message = || format!("Pods succeeded: {succeeded}/{total}.").into();
    (is_done || (is_last_try && all_over)).then(|| Outcome { succeeded: true, message: message() })
}

fn stop_cause(workload: Option<&WorkloadEntry>, fit: &Fit) -> Option<(SmolStr, SmolStr)> {
    let Some(workload) = workload.filter(|_| *fit != Fit::Differs) else {
        return Some(("NoMatchingWorkload".into(), "No Workload matches the pod".into()));
    };
    let (reason, message) = match (Phase::of(&workload.status), workload.status.affirmed(EVICTED)) {
        (Phase::Finished, _) => ("NotAdmitted", "The workload is finished"),
        _ if workload.deleting => (WORKLOAD_DELETED, "Workload is deleted"),
        (Phase::Admitted, _) => return None,
        (_, Some(evicted)) => {
            return Some((format!("WorkloadEvictedDueTo{}", evicted.reason).into(), evicted.message.clone()));
        }
        (_, None) => ("NotAdmitted", "Not admitted by cluster queue"),
    };
    Some((reason.into(), message.into()))
}
