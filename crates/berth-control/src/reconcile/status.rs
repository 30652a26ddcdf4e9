//! The one write that carries a Workload's next status, and its reason for waiting.

use berth_api::gates::Gate;
use berth_api::{KueueVersion, Time};
use berth_engine::{Obstacle, Refusal, WorkloadId};
use berth_jobs::RunState;
use jiff::Timestamp;

use super::Context;
use crate::base::conditions::{Conditions, QUOTA_RESERVED};
use crate::base::{Action, Event, Lane, Plan, Reason, Write, remove};
use crate::lifecycle::{Billing, JobFacts, Situation, Transition, Verdict, leftovers};
use crate::owners;
use crate::owners::{REPLACED, WorkloadOwner, covers_running_pods};
use crate::scheduler::{Scheduler, describe, is_accounted, notice_for, total_requests};
use crate::store::{Hold, Phase, Store, WorkloadEntry, hold};

pub(crate) fn reason_for_waiting(
    store: &Store,
    scheduler: &Scheduler,
    id: WorkloadId,
    workload: &WorkloadEntry,
    now: Timestamp,
) -> String {
    let route = store.route(&workload.local_queue, None);
    let detail = route.cluster.and_then(|queue| queue.inactive.as_ref());
    match (hold(workload, route, now), detail) {
        (Some(Hold::ClusterQueueInactive(_) | Hold::NotRequeued(_)), Some(detail)) => {
            format!("{}: {}", Hold::ClusterQueueInactive(route.cluster_name.into()).message(), detail.message)
        }
        (Some(hold), _) => hold.message(),
        (None, _) => match scheduler.engine().why_waiting(id) {
            Some(refusal) => describe(&refusal),
            None => (verdict_outside_engine(store, scheduler, id, workload).map(|it| it.message))
                .unwrap_or_else(|| "The workload has to be brought in line with its job first".to_owned()),
        },
    }
}

pub(super) fn verdict(
    store: &Store,
    scheduler: &Scheduler,
    id: WorkloadId,
    workload: &WorkloadEntry,
) -> Option<Transition<'static>> {
    if Phase::of(&workload.status) != Phase::Waiting {
        return None;
    }
    let Some(refusal) = scheduler.engine().why_waiting(id) else {
        return verdict_outside_engine(store, scheduler, id, workload).map(Transition::Wait);
    };
    Some(Transition::Wait(Verdict {
        reason: Reason::of(&refusal),
        message: describe(&refusal),
        requests: total_requests(&store.demand(workload).0),
        evaluated: scheduler.is_evaluated(id),
        is_gated: *refusal == Refusal::Obstacle(Obstacle::PreemptionGated),
        preempts: matches!(
            *refusal,
            Refusal::Unassigned { victims: 1.., .. } | Refusal::FitsAfterPreemptions
        ),
    }))
}

/// Returns the verdict on a Workload that the engine does not get to see.
pub(crate) fn verdict_outside_engine(
    store: &Store,
    scheduler: &Scheduler,
    id: WorkloadId,
    workload: &WorkloadEntry,
) -> Option<Verdict> {
    let refused = scheduler
        .failed_writes()
        .standing(id, workload)
        .map(|(step, cause)| (Reason::INVALID, step.message(cause)));
    let breach =
        || Some((Reason::INVALID, store.breach(workload, store.route(&workload.local_queue, None))?));
    let uncountable = || {
        let (message, gates) = (store.uncountable(workload)?, store.settings().gates);
        // No object that comes later can mend a template that is past a limit or names a claim.
        let awaits_objects = gates.version() >= KueueVersion::V0_20
            && gates.enabled(Gate::KueueDRAIntegration)
            && !workload.shapes.iter().any(|shape| shape.is_past_limits() || shape.names_a_claim());
        Some((if awaits_objects { Reason::DEVICES_UNRESOLVED } else { Reason::MISCONFIGURED }, message))
    };
    if let Some((reason, message)) = refused.or_else(breach).or_else(uncountable) {
        let evaluated = workload.status.condition(QUOTA_RESERVED).is_none_or(|told| told.message != message);
        return Some(Verdict {
            reason,
            message,
            requests: Vec::new(),
            evaluated,
            is_gated: false,
            preempts: false,
        });
    }
    workload.is_parent().then(|| Verdict {
        reason: Reason::PENDING_EVALUATION,
        message: "Waiting for one of its variants to be admitted".to_owned(),
        requests: Vec::new(),
        evaluated: false,
        is_gated: false,
        preempts: false,
    })
}

impl<'a> Context<'a> {
    /// Returns the part of its situation that does not depend on its owner.
    pub(crate) fn situation(
        &self,
        workload: &'a WorkloadEntry,
        job: Option<JobFacts>,
        transition: Option<Transition<'a>>,
    ) -> Situation<'a> {
        let Self { store, scheduler, features, now } = *self;
        let admission = match transition {
            Some(Transition::Reserve(admission) | Transition::TakeOver { admission, .. }) => Some(admission),
            _ => workload.status.admission.as_deref(),
        };
        let notice = notice_for(store, scheduler, workload).filter(|notice| notice.from <= now);
        Situation {
            now,
            settings: store.settings(),
            workload,
            route: store.route(&workload.local_queue, admission),
            job,
            transition,
            time_limit: store.time_limit(workload),
            default_limit: store.default_limit(workload),
            inherited_seconds: store.inherited_seconds(workload, now.as_second()),
            inherited_pods: owners::inherited_pods(store, workload),
            fails_on_timeout: false,
            notice_until: notice.map(|notice| Time(notice.stop_at)),
            billing: None,
            pods_scheduled: store.live_pods().of(workload).are_scheduled(),
            unhealthy_hosts: features.topology.unhealthy_hosts(store, workload),
        }
    }

    pub(super) fn next_status(
        &self,
        workload: &'a WorkloadEntry,
        owner: &WorkloadOwner<'a>,
        transition: Option<Transition>,
    ) -> Plan {
        let Self { store, scheduler, features, now } = *self;
        let (target, ends) = (workload.target(), matches!(transition, Some(Transition::Finish { .. })));
        let reserves = matches!(transition, Some(Transition::Reserve(_) | Transition::TakeOver { .. }));
        let evicted = Phase::of(&workload.status) == Phase::Evicted;
        let pod_owner = if let WorkloadOwner::Pods(pod_owner) = *owner { Some(pod_owner) } else { None };
        let has_pods = owners::has_live_pods(store, workload);
        let job = owner.job().map(|job| JobFacts {
            stopped: evicted && !has_pods && owners::is_stopped(store, job),
            runs: job.job.state == RunState::Running && covers_running_pods(workload),
            // A job that has ended waits for no pod to get ready.
            pods_ready: job.job.progress.pods_ready
                || job.job.progress.outcome.is_some()
                || owners::has_its_share_ready(workload, job),
            on_hold: job.job.progress.on_hold && !has_pods,
        });
        let job = owners::variant_facts(
            store,
            workload,
            job.or(pod_owner.map(|pod_owner| pod_owner.facts(workload))),
        );
        let job = job.map(|facts| features.workers.with_copies(store, workload, facts, now));
        let situation = Situation {
            fails_on_timeout: owner
                .job()
                .is_some_and(|job| owners::fails_on_timeout(job, &store.limits_of(workload))),
            billing: is_accounted(store, scheduler, workload)
                .then(|| Billing { ended_at: owners::earlier_end(store, scheduler, workload, owner, now) }),
            ..self.situation(workload, job, transition)
        };

        let leftovers = if ends { Vec::new() } else { leftovers(&situation) };
        if !leftovers.is_empty() {
            let removals = leftovers.iter().map(|pointer| remove(pointer)).collect();
            return Write::new(Lane::Decide, target, Action::PatchStatus(removals)).into();
        }
        let next = situation.next();
        let write = (next.status != *workload.status).then(|| {
            let clears_nominations = next.status.nominated_cluster_names.is_empty()
                && !workload.status.nominated_cluster_names.is_empty();
            let as_patch = store.settings().gates.enabled(Gate::WorkloadRequestUseMergePatch);
            let patches = as_patch.then(|| workload.status.clone());
            let mut write = Write::new(
                next.lane,
                target.clone(),
                Action::ApplyStatus { status: Box::new(next.status), reserves, clears_nominations, patches },
            );
            write.events.extend(next.events.into_iter().map(|event| (target.clone(), event)));
            let event_subject =
                || owner.job().map(|job| job.target.clone()).or_else(|| pod_owner?.event_subject());
            match ends.then(event_subject).flatten() {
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
        Plan { write, wake_at: next.wake_at, blocking_event: None }
    }
}
