//! A Workload that stands for pods: what its crew and its server ask of it.

use std::sync::LazyLock;

use berth_api::Time;
use berth_api::keys::POD_CONTROLLER_MANAGER;
use berth_api::resource::Key;
use berth_engine::WorkloadId;
use berth_jobs::pods::POD;
use serde_json::json;

use super::founding::member_reference;
use super::servers::{is_outdated, rewrite};
use super::{Fit, Report};
use crate::agenda::Lane;
use crate::events::Event;
use crate::index::{Crew, CrewId, PodEntry, ServerEntry, WorkloadEntry};
use crate::lifecycle::JobFacts;
use crate::lifecycle::conditions::{
    Conditions, EVICTED, Moment, QUOTA_RESERVED, WAITING_FOR_REPLACEMENT_PODS,
};
use crate::reconcile::tie::Tie;
use crate::reconcile::workload::Ending;
use crate::reconcile::workload_spec::{Wishes, add_owners, adopt, resize};
use crate::reconcile::{Action, Cluster, Plan, Write};
use crate::source::{Source, Target};

static NO_PODS: LazyLock<Report> = LazyLock::new(Report::default);

/// It has at least one of the two.
#[derive(Clone, Copy)]
pub(in crate::reconcile) struct Troop<'a> {
    crew: Option<&'a Crew>,
    server: Option<&'a ServerEntry>,
}

impl<'a> Troop<'a> {
    fn report(self) -> &'a Report {
        self.crew.map_or(&NO_PODS, |crew| &crew.report)
    }

    fn lead(self) -> Option<(&'a Key, &'a PodEntry)> {
        let (key, entry) = self.crew?.pods.get_key_value(self.report().lead.as_ref()?)?;
        Some((key, entry))
    }

    /// Whom its events are about.
    pub(in crate::reconcile) fn speaker(self) -> Option<Target> {
        self.server.map(|entry| entry.target.clone()).or_else(|| Some(Source::Pod.at(self.lead()?.0)))
    }

    pub(in crate::reconcile) fn is_stopped(self) -> bool {
        self.report().live.is_empty() && !self.report().stopping
    }

    pub(in crate::reconcile) fn facts(self, workload: &WorkloadEntry) -> JobFacts {
        let on_hold = self.server.is_some_and(|entry| {
            let mut sizes = entry.server.counts.iter().zip(workload.shapes.iter());
            let outgrown = sizes.any(|(wanted, shape)| *wanted > shape.count)
                || (self.report().oversized && is_outdated(workload, entry));
            // A release that had no answer is sent again, since no pod starts until it is known to have landed.
            let is_releasing = workload.sent.may_land() && workload.sent_counts.is_empty();
            entry.server.is_empty() || ((outgrown || is_releasing) && workload.held().is_some())
        });
        let stopped = self.is_stopped();
        JobFacts { stopped, runs: false, pods_ready: self.report().pods_ready, on_hold: on_hold && stopped }
    }

    fn is_prebuilt(self) -> bool {
        self.server.is_none() && self.lead().is_some_and(|(_, lead)| !lead.pod.prebuilt_workload.is_empty())
    }

    /// Whether it is to be deleted, so that one that fits can take its place.
    pub(in crate::reconcile) fn is_surplus(self, workload: &WorkloadEntry) -> bool {
        match (self.server, self.crew) {
            (Some(entry), None) => workload.details().group_index >= entry.server.groups,
            _ => self.report().fit == Fit::Differs && !self.is_prebuilt(),
        }
    }

    pub(in crate::reconcile) fn ending(self, workload: &WorkloadEntry) -> Option<Ending<'a>> {
        match (&self.report().outcome, &self.report().fit) {
            (Some(outcome), _) => Some(Ending::Outcome(outcome)),
            _ if workload.deleting || !self.is_stopped() => None,
            (_, Fit::Deserted) => Some(Ending::OwnerNotFound),
            (_, Fit::Unstartable(cause)) => Some(Ending::FailedToStart(cause)),
            (_, Fit::Differs) if self.is_prebuilt() => Some(Ending::OutOfSync),
            (_, Fit::Differs | Fit::Matches) => None,
        }
    }
}

impl<'a> Cluster<'a> {
    /// `None` for a Workload that has nothing to do with pods.
    pub(in crate::reconcile) fn tie_to_pods(
        &self,
        id: WorkloadId,
        workload: &'a WorkloadEntry,
    ) -> Option<Tie<'a>> {
        let (pods, details) = (&self.index.pods, workload.details());
        let mut suitors = pods.suitors(workload).into_iter().filter(|id| !matches!(id, CrewId::Chain(_)));
        let crew = suitors.find_map(|crew| pods.crew(&crew).filter(|crew| crew.report.workload == Some(id)));
        let server = self.server_of(workload);
        if crew.is_some() || server.is_some() {
            return Some(Tie::Pods(Troop { crew, server }));
        }
        let pod = details.pod_owner.as_ref().map(|key| Source::Pod.at(key));
        let owner =
            details.server.as_ref().map(|(target, _)| target.clone()).or(pod).filter(|_| self.live)?;
        Some(if workload.marks.job_gone { Tie::Orphaned } else { Tie::Unconfirmed(owner) })
    }

    /// Whether it may be given quota.
    pub(in crate::reconcile) fn suits_pods(&self, workload: &WorkloadEntry, troop: Troop) -> bool {
        let report = troop.report();
        let is_wanted = report.fit == Fit::Matches && report.outcome.is_none() && !report.lacks_pods;
        let pending = self.follow_pods(workload, troop).write.filter(|write| write.lane < Lane::Tidy);
        is_wanted && !troop.is_surplus(workload) && !troop.facts(workload).on_hold && pending.is_none()
    }

    pub(in crate::reconcile) fn follow_pods(&self, workload: &WorkloadEntry, troop: Troop) -> Plan {
        let mut plan = match (troop.server, troop.lead()) {
            (Some(ServerEntry { target, server, .. }), _) => {
                let (gated_by, priority_class) = (&server.gated_by, &server.priority_class);
                self.follow(
                    workload,
                    Wishes {
                        of: target,
                        queue: Some(&server.queue),
                        gated_by,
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
                let wishes = Wishes {
                    of: &Source::Pod.at(key),
                    queue: moves.then_some(&pod.queue),
                    gated_by: &pod.gated_by,
                    priority_class: &pod.priority_class,
                    follows: pod.prebuilt_workload.is_empty(),
                };
                self.follow(workload, wishes)
            }
            (None, None) => Plan::default(),
        };
        let report = troop.report();
        plan.write = (plan.write)
            .or_else(|| rewrite(workload, troop.server?))
            .or_else(|| {
                resize(workload, &troop.server.filter(|it| !it.server.is_empty())?.server.counts, report)
            })
            .or_else(|| self.report_reclaimable(workload, &report.succeeded))
            .or_else(|| self.report_missing_pods(workload, report))
            .or_else(|| enrol(workload, troop.crew?));
        plan
    }

    fn report_missing_pods(&self, workload: &WorkloadEntry, report: &Report) -> Option<Write> {
        let stored = workload.status.condition(WAITING_FOR_REPLACEMENT_PODS);
        let (reason, message) = match (report.lacks_pods, workload.status.affirmed(EVICTED)) {
            (true, Some(evicted)) => (evicted.reason.as_str(), evicted.message.as_str()),
            (true, None) if stored.is_some_and(|it| it.is_true()) => return None,
            (true, None) => ("PodsFailed", "Some Failed pods need replacement"),
            (false, _) => stored.map(|_| ("PodsReady", "No pods need replacement"))?,
        };
        if stored.is_some_and(|it| it.is_true() == report.lacks_pods && it.reason == reason) {
            return None;
        }
        let mut conditions: Vec<_> = stored.cloned().into_iter().collect();
        let moment = Moment { time: Time::truncated(self.now), generation: workload.generation };
        moment.set(&mut conditions, WAITING_FOR_REPLACEMENT_PODS, report.lacks_pods, reason, message);
        // Without quota, the condition is what keeps it from the queue.
        let lane = if workload.status.holds(QUOTA_RESERVED) { Lane::Tidy } else { Lane::Create };
        let action =
            Action::ApplyPart { manager: POD_CONTROLLER_MANAGER, status: json!({"conditions": conditions}) };
        Some(Write::new(lane, workload.target(), action))
    }
}

/// As an owner, a pod keeps the Workload from the garbage collector.
fn enrol(workload: &WorkloadEntry, crew: &Crew) -> Option<Write> {
    let newcomers =
        crew.report.newcomers.iter().filter_map(|key| Some(member_reference(key, crew.pods.get(key)?)));
    let owners: Vec<_> = newcomers.collect();
    let event = Event::normal("OwnerReferencesAdded", format!("Added {} owner reference(s)", owners.len()));
    let write = || Write::new(Lane::Tidy, workload.target(), Action::Patch(add_owners(workload, &owners)));
    (!owners.is_empty()).then(|| write().with(&workload.target(), event))
}
