//! A Workload that stands for pods: what its pod group and its serving workload ask of it.

use std::sync::LazyLock;

use berth_api::Time;
use berth_api::keys::POD_CONTROLLER_MANAGER;
use berth_api::resource::Key;
use berth_engine::WorkloadId;
use berth_jobs::pods::POD;
use jiff::Timestamp;
use serde_json::json;

use super::creation::member_reference;
use super::serving::{is_outdated, rewrite};
use super::serving_workload_of;
use crate::base::conditions::{Conditions, EVICTED, Moment, QUOTA_RESERVED, WAITING_FOR_REPLACEMENT_PODS};
use crate::base::{Action, Event, Lane, Plan, Source, Target, Write};
use crate::lifecycle::JobFacts;
use crate::owners::WorkloadOwner;
use crate::owners::ending::Ending;
use crate::owners::spec::{OwnerSpec, add_owners, adopt, follow_spec, report_reclaimable, resize};
use crate::store::{Fit, GroupStatus, PodEntry, PodGroup, PodGroupId, ServingEntry, Store, WorkloadEntry};

static NO_PODS: LazyLock<GroupStatus> = LazyLock::new(GroupStatus::default);

/// A pod group, a serving workload, or both.
#[derive(Clone, Copy)]
pub(crate) struct PodOwner<'a> {
    pod_group: Option<&'a PodGroup>,
    serving: Option<&'a ServingEntry>,
}

impl<'a> PodOwner<'a> {
    fn group_status(self) -> &'a GroupStatus {
        self.pod_group.map_or(&NO_PODS, |pod_group| &pod_group.status)
    }

    fn lead(self) -> Option<(&'a Key, &'a PodEntry)> {
        let (key, entry) = self.pod_group?.pods.get_key_value(self.group_status().lead.as_ref()?)?;
        Some((key, entry))
    }

    /// Returns whom its events are about.
    pub(crate) fn event_subject(self) -> Option<Target> {
        self.serving.map(|entry| entry.target.clone()).or_else(|| Some(Source::Pod.at(self.lead()?.0)))
    }

    pub(crate) fn has_outcome(self) -> bool {
        self.group_status().outcome.is_some()
    }

    /// Returns when the last pod ended, if all of them have and nothing replaces them.
    pub(crate) fn ended_at(self) -> Option<Time> {
        let is_over = self.has_outcome() || self.group_status().fit == Fit::PodDeleted;
        let pods = self.pod_group.filter(|_| is_over)?.pods.values();
        pods.map(|entry| entry.pod.ended_at.filter(|_| entry.pod.has_ended()))
            .collect::<Option<Vec<_>>>()?
            .into_iter()
            .max()
    }

    pub(crate) fn is_stopped(self) -> bool {
        self.group_status().live.is_empty() && !self.group_status().stopping
    }

    pub(crate) fn facts(self, workload: &WorkloadEntry) -> JobFacts {
        let on_hold = self.serving.is_some_and(|entry| {
            let mut sizes = entry.serving.counts.iter().zip(workload.shapes.iter());
            let outgrown = sizes.any(|(wanted, shape)| *wanted > shape.count)
                || (self.group_status().oversized && is_outdated(workload, entry));
            // A release that had no answer is sent again, since no pod starts until it is known to have landed.
            let is_releasing = workload.sent.may_land() && workload.sent_counts.is_empty();
            entry.serving.is_empty() || ((outgrown || is_releasing) && workload.held().is_some())
        });
        let stopped = self.is_stopped();
        JobFacts {
            stopped,
            runs: false,
            pods_ready: self.group_status().pods_ready,
            on_hold: on_hold && stopped,
        }
    }

    fn is_prebuilt(self) -> bool {
        self.serving.is_none() && self.lead().is_some_and(|(_, lead)| !lead.pod.prebuilt_workload.is_empty())
    }

    /// Returns whether it is to be deleted, so that one that fits can take its place.
    pub(crate) fn is_surplus(self, workload: &WorkloadEntry) -> bool {
        match (self.serving, self.pod_group) {
            (Some(entry), None) => workload.details().group_index >= entry.serving.groups,
            _ => self.group_status().fit == Fit::Differs && !self.is_prebuilt(),
        }
    }

    pub(crate) fn ending(self, workload: &WorkloadEntry) -> Option<Ending<'a>> {
        match (&self.group_status().outcome, &self.group_status().fit) {
            (Some(outcome), _) => Some(Ending::Outcome(outcome)),
            _ if workload.deleting || !self.is_stopped() => None,
            (_, Fit::PodDeleted) => Some(Ending::OwnerNotFound),
            (_, Fit::Unstartable(cause)) => Some(Ending::FailedToStart(cause)),
            (_, Fit::Differs) if self.is_prebuilt() => Some(Ending::OutOfSync),
            (_, Fit::Differs | Fit::Matches) => None,
        }
    }
}

/// Returns `None` for a Workload that has nothing to do with pods.
pub(crate) fn owner_among_pods<'a>(
    store: &'a Store,
    id: WorkloadId,
    workload: &'a WorkloadEntry,
) -> Option<WorkloadOwner<'a>> {
    let (pods, details) = (store.pods(), workload.details());
    let mut candidate_groups =
        pods.candidate_groups(workload).into_iter().filter(|id| !matches!(id, PodGroupId::Chain(_)));
    let pod_group = candidate_groups.find_map(|pod_group| {
        pods.pod_group(&pod_group).filter(|pod_group| pod_group.status.workload == Some(id))
    });
    let serving = serving_workload_of(store, workload);
    if pod_group.is_some() || serving.is_some() {
        return Some(WorkloadOwner::Pods(PodOwner { pod_group, serving }));
    }
    let pod = details.pod_owner.as_ref().map(|key| Source::Pod.at(key));
    let owner =
        details.serving.as_ref().map(|(target, _)| target.clone()).or(pod).filter(|_| store.is_live())?;
    Some(if workload.marks.job_gone { WorkloadOwner::Orphaned } else { WorkloadOwner::Unconfirmed(owner) })
}

/// Returns whether it may be given quota.
pub(crate) fn suits_pods(
    store: &Store,
    workload: &WorkloadEntry,
    pod_owner: PodOwner,
    now: Timestamp,
) -> bool {
    let group_status = pod_owner.group_status();
    let is_wanted =
        group_status.fit == Fit::Matches && group_status.outcome.is_none() && !group_status.lacks_pods;
    let pending = follow_pods(store, workload, pod_owner, now).write.filter(|write| write.lane < Lane::Tidy);
    is_wanted && !pod_owner.is_surplus(workload) && !pod_owner.facts(workload).on_hold && pending.is_none()
}

pub(crate) fn follow_pods(
    store: &Store,
    workload: &WorkloadEntry,
    pod_owner: PodOwner,
    now: Timestamp,
) -> Plan {
    let mut plan = match (pod_owner.serving, pod_owner.lead()) {
        (Some(ServingEntry { target, serving, .. }), _) => {
            let (gated_by, priority_class) = (&serving.gated_by, &serving.priority_class);
            follow_spec(
                store,
                workload,
                OwnerSpec {
                    of: target,
                    queue: Some(&serving.queue),
                    gated_by,
                    annotations: &serving.annotations,
                    priority_class,
                    follows: true,
                },
            )
        }
        (None, Some((key, lead))) if lead.pod.is_alone() && workload.controller_uid.is_none() => {
            adopt(workload, &POD, key, &lead.uid).into()
        }
        (None, Some((key, PodEntry { pod, .. }))) => {
            let moves = pod.gated && !pod.is_serving();
            let owner_spec = OwnerSpec {
                of: &Source::Pod.at(key),
                queue: moves.then_some(&pod.queue),
                gated_by: &pod.gated_by,
                annotations: &pod.annotations,
                priority_class: &pod.priority_class,
                follows: pod.prebuilt_workload.is_empty(),
            };
            follow_spec(store, workload, owner_spec)
        }
        (None, None) => Plan::default(),
    };
    let group_status = pod_owner.group_status();
    plan.write = (plan.write)
        .or_else(|| rewrite(workload, pod_owner.serving?))
        .or_else(|| {
            resize(
                workload,
                &pod_owner.serving.filter(|it| !it.serving.is_empty())?.serving.counts,
                group_status,
            )
        })
        .or_else(|| report_reclaimable(store, workload, &group_status.succeeded))
        .or_else(|| report_missing_pods(workload, group_status, now))
        .or_else(|| add_pod_owners(workload, pod_owner.pod_group?));
    plan
}

fn report_missing_pods(
    workload: &WorkloadEntry,
    group_status: &GroupStatus,
    now: Timestamp,
) -> Option<Write> {
    let stored = workload.status.condition(WAITING_FOR_REPLACEMENT_PODS);
    let (reason, message) = match (group_status.lacks_pods, workload.status.affirmed(EVICTED)) {
        (true, Some(evicted)) => (evicted.reason.as_str(), evicted.message.as_str()),
        (true, None) if stored.is_some_and(|it| it.is_true()) => return None,
        (true, None) => ("PodsFailed", "Some Failed pods need replacement"),
        (false, _) => stored.map(|_| ("PodsReady", "No pods need replacement"))?,
    };
    if stored.is_some_and(|it| it.is_true() == group_status.lacks_pods && it.reason == reason) {
        return None;
    }
    let mut conditions: Vec<_> = stored.cloned().into_iter().collect();
    let moment = Moment { time: Time::truncated(now), generation: workload.generation };
    moment.set(&mut conditions, WAITING_FOR_REPLACEMENT_PODS, group_status.lacks_pods, reason, message);
    // Without quota, the condition is what keeps it from the queue.
    let lane = if workload.status.holds(QUOTA_RESERVED) { Lane::Tidy } else { Lane::Create };
    let action =
        Action::ApplyPart { manager: POD_CONTROLLER_MANAGER, status: json!({"conditions": conditions}) };
    Some(Write::new(lane, workload.target(), action))
}

/// As an owner, a pod keeps the Workload from the garbage collector.
fn add_pod_owners(workload: &WorkloadEntry, pod_group: &PodGroup) -> Option<Write> {
    let new_owners = pod_group
        .status
        .new_owners
        .iter()
        .filter_map(|key| Some(member_reference(key, pod_group.pods.get(key)?)));
    let owners: Vec<_> = new_owners.collect();
    let event = Event::normal("OwnerReferencesAdded", format!("Added {} owner reference(s)", owners.len()));
    let write = || Write::new(Lane::Tidy, workload.target(), Action::Patch(add_owners(workload, &owners)));
    (!owners.is_empty()).then(|| write().with(&workload.target(), event))
}
