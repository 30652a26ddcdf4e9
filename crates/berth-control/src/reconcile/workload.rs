//! A Workload: its end, its spec, and what is to become of it next.

use berth_api::gates::Gate;
use berth_engine::WorkloadId;
use berth_jobs::copies::Delegation;
use berth_jobs::{Outcome, RunState};

use super::grants::Start;
use super::slices::{OUT_OF_SYNC, REPLACED};
use super::tie::Tie;
use super::workload_spec::adopt;
use super::write::add;
use super::{Action, Cluster, Plan, Write};
use crate::agenda::{Lane, later};
use crate::events::Event;
use crate::index::{JobEntry, WorkloadEntry};
use crate::lifecycle::conditions::{Conditions, DEACTIVATION_TARGET, FINISHED};
use crate::lifecycle::{BY_RESTART, Order};
use crate::source::Target;

/// Why a Workload is finished.
pub(super) enum Ending<'a> {
    Outcome(&'a Outcome),
    OwnerNotFound,
    OutOfSync,
    FailedToStart(&'a str),
    Replaced,
    StraySlice,
}

impl From<Ending<'_>> for Order<'static> {
    fn from(ending: Ending) -> Self {
        let (reason, message) = match ending {
            Ending::Outcome(it) => (if it.succeeded { "Succeeded" } else { "Failed" }, it.message.as_str()),
            Ending::OwnerNotFound => ("OwnerNotFound", "The workload's owner no longer exists"),
            Ending::OutOfSync => (OUT_OF_SYNC, "The prebuilt workload is out of sync with its user job"),
            Ending::FailedToStart(cause) => ("FailedToStart", cause),
            Ending::Replaced => (REPLACED, "Replaced to accommodate a new workload slice"),
            Ending::StraySlice => (OUT_OF_SYNC, "The workload slice is out of sync with its parent job"),
        };
        Order::Finish { reason: reason.into(), message: message.into() }
    }
}

impl<'a> Cluster<'a> {
    pub(super) fn plan_workload(&self, id: WorkloadId, workload: &'a WorkloadEntry) -> Plan {
        if crate::takeover::is_marker(&workload.key, self.settings) && !workload.deleting {
            return Write::new(Lane::Tidy, workload.target(), Action::Delete).into();
        }
        let tie = self.tie(id, workload);
        if let Some(reservation) = self.scheduler.intents.reservation(id) {
            let order = match reservation.withdrawn {
                true => Order::Withdraw { sequence: reservation.sequence },
                false => Order::Reserve(&reservation.admission),
            };
            return self.next_status(workload, &tie, Some(order));
        }
        if workload.is_variant() {
            return self.plan_variant(id, workload);
        }
        if let Some(finished) = workload.status.affirmed(FINISHED) {
            return self.retire(workload, &tie, finished.last_transition_time.0);
        }
        let has_pods = self.has_live_pods(workload);
        if let (Tie::Orphaned, false) = (&tie, has_pods)
            && let Some(list) = self.list_unreported_pods(workload)
        {
            return list.into();
        }
        if let Some(ending) = self.ending(id, workload, &tie).filter(|_| !has_pods) {
            return self.next_status(workload, &tie, Some(ending));
        }
        match tie {
            Tie::Unconfirmed(job) => Write::new(Lane::Create, job, Action::Read).into(),
            _ if workload.deleting && has_pods => Plan::default(),
            Tie::Orphaned if has_pods => self.carry_on(id, workload, &tie),
            Tie::Orphaned => drop_finalizer(workload, Lane::Decide).into(),
            _ if workload.deleting => self.let_go(workload, &tie),
            Tie::Surplus(job) => delete_surplus(workload, &job.target, has_pods || runs(job)).into(),
            Tie::Pods(troop) if troop.is_surplus(workload) => troop
                .speaker()
                .and_then(|speaker| delete_surplus(workload, &speaker, !troop.is_stopped()))
                .into(),
            Tie::Outdated(job) => self.rewrite(workload, job),
            Tie::Unadopted(job) => adopt(workload, &job.job.kind.resource, &job.target.key, &job.uid).into(),
            Tie::Free
            | Tie::Bystander { .. }
            | Tie::Current(_)
            | Tie::Next(_)
            | Tie::Stray(_)
            | Tie::Pods(_) => self.carry_on(id, workload, &tie),
        }
    }

    /// Whether a waiting Workload may be given quota: its job wants it as it is.
    pub(crate) fn agrees_with_job(&self, id: WorkloadId, workload: &'a WorkloadEntry) -> bool {
        match self.tie(id, workload) {
            Tie::Free => true,
            // Only once it has its job is it known which slice it takes over from.
            Tie::Unadopted(_) => workload.details().replaces.is_none(),
            Tie::Bystander { job, decided } => decided && job.job.progress.outcome.is_none(),
            Tie::Pods(troop) => self.suits_pods(workload, troop),
            Tie::Current(job) | Tie::Next(job) => {
                let can_run = job.job.fault.is_none() && !job.job.progress.on_hold;
                let settled =
                    can_run && job.job.progress.outcome.is_none() && job.job.state != RunState::Stopping;
                settled && self.follow_job(workload, job).write.is_none()
            }
            Tie::Unconfirmed(_) | Tie::Orphaned | Tie::Outdated(_) | Tie::Surplus(_) | Tie::Stray(_) => false,
        }
    }

    fn ending(&self, id: WorkloadId, workload: &WorkloadEntry, tie: &Tie) -> Option<Order<'a>> {
        if let Some(outcome) = tie.job().and_then(|job| job.job.progress.outcome.as_ref()) {
            let has_ended = pods_stay_until(workload, tie).is_none_or(|time| time <= self.now);
            return has_ended.then(|| Ending::Outcome(outcome).into());
        }
        let ending = match *tie {
            Tie::Pods(troop) => troop.ending(workload)?,
            _ if workload.superseded => Ending::Replaced,
            _ if workload.deleting => return None,
            Tie::Orphaned if self.settings.gates.enabled(Gate::FinishOrphanedWorkloads) => {
                Ending::OwnerNotFound
            }
            Tie::Outdated(job)
                if job.prebuilt().is_some() && (workload.held().is_none() || self.is_stopped(job)) =>
            {
                Ending::OutOfSync
            }
            Tie::Stray(_) => Ending::StraySlice,
            Tie::Current(job) if !job.sent.may_land() => match self.start(job, id, workload) {
                Start::Impossible(error) => return Some(Ending::FailedToStart(&error.to_string()).into()),
                _ => return None,
            },
            _ => return None,
        };
        Some(ending.into())
    }

    fn retire(&self, workload: &WorkloadEntry, tie: &Tie, finished_at: jiff::Timestamp) -> Plan {
        if let Some(write) = drop_finalizer(workload, Lane::Tidy) {
            return write.into();
        }
        let target = workload.target();
        match (tie, self.settings.object_retention_policies.workloads.after_finished) {
            _ if workload.deleting => Plan::default(),
            // The job was changed after its Workload ended, and gets another.
            (Tie::Surplus(job), _) if job.job.progress.outcome.is_none() => {
                delete_surplus(workload, &job.target, false).into()
            }
            (Tie::Pods(troop), _) if troop.is_surplus(workload) => {
                troop.speaker().and_then(|speaker| delete_surplus(workload, &speaker, false)).into()
            }
            (_, Some(retention)) => self.not_before(later(finished_at, retention), || {
                let event = Event::normal("Deleted", "Deleted finished workload due to elapsed retention");
                Write::new(Lane::Tidy, target.clone(), Action::Delete).with(&target, event)
            }),
            (_, None) => Plan::default(),
        }
    }

    /// A Workload that is being deleted keeps its quota, and its copy of the templates, until its job has stopped.
    fn let_go(&self, workload: &'a WorkloadEntry, tie: &Tie<'a>) -> Plan {
        let needed = match *tie {
            // Its owner's own controller removes the finalizer.
            Tie::Free | Tie::Bystander { decided: false, .. } => true,
            Tie::Current(job) | Tie::Outdated(job) => self.is_in_use(workload, job),
            Tie::Surplus(job) => {
                self.role(job) == super::Role::Queued
                    && self.current_workload(job).is_none()
                    && self.is_in_use(workload, job)
            }
            Tie::Pods(troop) => !troop.is_stopped(),
            Tie::Bystander { .. }
            | Tie::Unconfirmed(_)
            | Tie::Orphaned
            | Tie::Unadopted(_)
            | Tie::Next(_)
            | Tie::Stray(_) => false,
        };
        match needed || self.lingers_until(workload).is_some() {
            true => Plan { wake_at: self.lingers_until(workload), ..Plan::default() },
            false => drop_finalizer(workload, Lane::Decide).into(),
        }
    }

    fn is_in_use(&self, workload: &WorkloadEntry, job: &'a JobEntry) -> bool {
        job.job.state != RunState::Suspended || (workload.held().is_some() && !self.is_stopped(job))
    }

    pub(super) fn carry_on(&self, id: WorkloadId, workload: &'a WorkloadEntry, tie: &Tie<'a>) -> Plan {
        if workload.active && workload.status.holds(DEACTIVATION_TARGET) {
            return Write::new(
                Lane::Decide,
                workload.target(),
                Action::Patch(vec![add("/spec/active", false)]),
            )
            .into();
        }
        let spec = match *tie {
            Tie::Current(job) | Tie::Next(job) => self.follow_job(workload, job),
            Tie::Pods(troop) => self.follow_pods(workload, troop),
            _ => Plan::default(),
        };
        let family = self.follow_family(id, workload);
        let (dispatch, dispatch_due) = self.dispatch_order(workload);
        let preemption = self.scheduler.intents.preemption(id);
        let order = preemption
            .map(|it| Order::Preempt { reason: it.reason, message: &it.message })
            .or_else(|| self.index.live_pods.of(workload).growth().map(Order::StopGrowth))
            .or_else(|| self.family_order(workload))
            .or_else(|| self.index.sites.amendments.get(&id).map(Order::Amend))
            .or_else(|| restart(workload, tie))
            .or(dispatch)
            .or_else(|| self.verdict(id, workload));
        let mut plan = self.next_status(workload, tie, order);
        if let (Some(write), Some(by)) =
            (&mut plan.write, preemption.and_then(|it| self.index.workloads.get(it.by)))
        {
            let queue = workload.held().map_or("", |admission| &admission.cluster_queue);
            let mut note = format!(
                "Preempted workload {} (UID: {}) in ClusterQueue {queue}",
                workload.key, workload.uid
            );
            if self.settings.gates.enabled(Gate::PriorityBoost) {
                for (role, it) in [("preemptor", by), ("preemptee", workload)] {
                    let (base, boost) = (it.priority, it.details().boost);
                    note += &format!(
                        "; {role} effective priority: {} (base: {base}, boost: {boost})",
                        it.boosted(base)
                    );
                }
            }
            write.events.push((by.target(), Event::normal("PreemptedWorkload", note)));
        }
        let turn = self.share_time(workload);
        let writes = [plan.write, spec.write.or_else(|| self.reprice(workload)), family.write, turn.write];

        Plan {
            write: writes.into_iter().flatten().min_by_key(|write| write.lane),
            wake_at: plan
                .wake_at
                .into_iter()
                .chain(turn.wake_at)
                .chain(dispatch_due)
                .chain(pods_stay_until(workload, tie))
                .chain(self.index.sites.next_review(id))
                .min(),
            remark: spec.remark.or(family.remark),
        }
    }
}

/// Until when a job that has ended still uses this Workload's quota.
fn pods_stay_until(workload: &WorkloadEntry, tie: &Tie) -> Option<jiff::Timestamp> {
    let Tie::Current(job) = tie else { return None };
    let uses_quota =
        workload.held().is_some() && !workload.deleting && job.job.delegation != Delegation::Delegated;
    job.job.progress.pods_stay_until.filter(|_| uses_quota).map(|time| time.0)
}

/// A job that is about to start pods for which it holds no quota has to queue again.
fn restart(workload: &WorkloadEntry, tie: &Tie) -> Option<Order<'static>> {
    let Tie::Current(JobEntry { job, .. }) = tie else { return None };
    let message = match workload.held() {
        Some(_) if job.reruns(&workload.status.reclaimable_pods) => {
            "The job runs pods again whose quota it had given back"
        }
        Some(_) if job.progress.upgrades && job.state == RunState::Running => {
            "The job is upgraded on a second cluster, and has quota for one"
        }
        _ => return None,
    };
    Some(Order::Evict { reason: BY_RESTART, message: message.to_owned() })
}

fn drop_finalizer(workload: &WorkloadEntry, lane: Lane) -> Option<Write> {
    Some(Write::new(lane, workload.target(), Action::Patch(super::finalizers::removal(workload.finalizer?))))
}

fn runs(job: &JobEntry) -> bool {
    job.job.state != RunState::Suspended || job.job.progress.has_pods()
}

fn delete_surplus(workload: &WorkloadEntry, owner: &Target, has_pods: bool) -> Option<Write> {
    let event = Event::normal("DeletedWorkload", format!("Deleted not matching Workload: {}", workload.key));
    // Without our finalizer it would take its quota with it, so the pods have to stop first.
    let in_use = workload.finalizer.is_none() && workload.held().is_some() && has_pods;
    (!in_use).then(|| Write::new(Lane::Create, workload.target(), Action::Delete).with(owner, event))
}
