//! The one write that carries a Workload's next status, and its reason for waiting.

use berth_api::gates::Gate;
use berth_engine::WorkloadId;
use berth_engine::{Obstacle, Refusal};
use berth_jobs::RunState;

use super::job::covers_running_pods;
use super::slices::REPLACED;
use super::tie::Tie;
use super::write::remove;
use super::{Action, Cluster, Plan, Write};
use crate::agenda::Lane;
use crate::events::{Event, shortened};
use crate::index::WorkloadEntry;
use crate::lifecycle::conditions::{Conditions, QUOTA_RESERVED};
use crate::lifecycle::{JobFacts, Order, Phase, Reason, Situation, Verdict, hold, leftovers};
use crate::scheduling::{describe, total_requests};

const LONGEST_CAUSE: usize = 1024;

impl<'a> Cluster<'a> {
    pub(crate) fn reason_for_waiting(&self, id: WorkloadId, workload: &WorkloadEntry) -> String {
        let route = self.index.route(&workload.local_queue, None);
        let detail = route.cluster.and_then(|queue| queue.inactive.as_ref());
        match (hold(workload, route, self.now), detail) {
            (Some(hold @ crate::lifecycle::Hold::ClusterQueueInactive(_)), Some(detail)) => {
                format!("{}: {}", hold.message(), detail.message)
            }
            (Some(hold), _) => hold.message(),
            (None, _) => match self.scheduler.engine.why_waiting(id) {
                Some(refusal) => describe(&refusal),
                None => (self.verdict_outside(id, workload).map(|it| it.message)).unwrap_or_else(|| {
                    "The workload has to be brought in line with its job first".to_owned()
                }),
            },
        }
    }

    pub(super) fn verdict(&self, id: WorkloadId, workload: &WorkloadEntry) -> Option<Order<'a>> {
        if Phase::of(&workload.status) != Phase::Waiting {
            return None;
        }
        let Some(refusal) = self.scheduler.engine.why_waiting(id) else {
            return self.verdict_outside(id, workload).map(Order::Wait);
        };
        Some(Order::Wait(Verdict {
            reason: Reason::of(&refusal),
            message: describe(&refusal),
            requests: total_requests(&self.demand(workload).0),
            judged: self.scheduler.judged.contains(&id),
            is_gated: *refusal == Refusal::Obstacle(Obstacle::PreemptionGated),
        }))
    }

    /// For a Workload that the scheduler does not get to see.
    pub(crate) fn verdict_outside(&self, id: WorkloadId, workload: &WorkloadEntry) -> Option<Verdict> {
        let refused = self.scheduler.setbacks.cause(id, workload).map(|cause| {
            let message =
                shortened(&format!("The API server refused the reservation: {cause}"), LONGEST_CAUSE);
            (Reason::INVALID, message.to_string())
        });
        if let Some((reason, message)) =
            refused.or_else(|| Some((Reason::MISCONFIGURED, self.uncountable(workload)?)))
        {
            let judged = workload.status.condition(QUOTA_RESERVED).is_none_or(|told| told.message != message);
            return Some(Verdict { reason, message, requests: Vec::new(), judged, is_gated: false });
        }
        workload.is_parent().then(|| Verdict {
            reason: Reason::UNJUDGED,
            message: "Waiting for one of its variants to be admitted".to_owned(),
            requests: Vec::new(),
            judged: false,
            is_gated: false,
        })
    }

    pub(super) fn next_status(
        &self,
        workload: &'a WorkloadEntry,
        tie: &Tie<'a>,
        order: Option<Order>,
    ) -> Plan {
        let (target, ends) = (workload.target(), matches!(order, Some(Order::Finish { .. })));
        let (reserves, admission) = match order {
            Some(Order::Reserve(admission) | Order::TakeOver { admission, .. }) => (true, Some(admission)),
            _ => (false, workload.status.admission.as_deref()),
        };
        let evicted = Phase::of(&workload.status) == Phase::Evicted;
        let troop = if let Tie::Pods(troop) = *tie { Some(troop) } else { None };
        let has_pods = self.has_live_pods(workload);
        let job = tie.job().map(|job| JobFacts {
            stopped: evicted && !has_pods && self.is_stopped(job),
            runs: job.job.state == RunState::Running && covers_running_pods(workload),
            // A job that has ended waits for no pod to get ready.
            pods_ready: job.job.progress.pods_ready || job.job.progress.outcome.is_some(),
            on_hold: job.job.progress.on_hold && !has_pods,
        });
        let job = self.family_facts(workload, job.or(troop.map(|troop| troop.facts(workload))));
        let job = job.map(|facts| self.with_copies(workload, facts));
        let route = self.index.route(&workload.local_queue, admission);
        let time_limit = self.time_limit(workload);
        let situation =
            Situation { now: self.now, settings: self.settings, workload, route, time_limit, job, order };

        let leftovers = if ends { Vec::new() } else { leftovers(&situation) };
        if !leftovers.is_empty() {
            let removals = leftovers.iter().map(|pointer| remove(pointer)).collect();
            return Write::new(Lane::Decide, target, Action::PatchStatus(removals)).into();
        }
        let next = situation.next();
        let write = (next.status != *workload.status).then(|| {
            let clears_nominations = next.status.nominated_cluster_names.is_empty()
                && !workload.status.nominated_cluster_names.is_empty();
            let as_patch = self.settings.gates.enabled(Gate::WorkloadRequestUseMergePatch);
            let mut write = Write::new(
                next.lane,
                target.clone(),
                Action::ApplyStatus { status: Box::new(next.status), reserves, clears_nominations, as_patch },
            );
            write.events.extend(next.events.into_iter().map(|event| (target.clone(), event)));
            let speaker = || tie.job().map(|job| job.target.clone()).or_else(|| troop?.speaker());
            match ends.then(speaker).flatten() {
                Some(_) if workload.superseded => {
                    write.with(&target, Event::normal(REPLACED, "Replaced by a larger slice"))
                }
                Some(job) => {
                    let note = format!("Workload '{}' is declared finished", workload.key);
                    write.with(&job, Event::normal("FinishedWorkload", note))
                }
                None => write,
            }
        });
        Plan { write, wake_at: next.wake_at, remark: None }
    }
}
