//! A Workload: its end, its spec, and what is to become of it next.

use berth_api::gates::Gate;
use berth_engine::WorkloadId;
use berth_jobs::RunState;
use jiff::Timestamp;

use super::Context;
use super::status::verdict;
use crate::base::conditions::{Conditions, DEACTIVATION_TARGET, FINISHED};
use crate::base::{Action, Event, Lane, Plan, Target, Write, add, later, not_before, removal};
use crate::features::{budgets, time, topology};
use crate::lifecycle::{EvictionReason, Transition};
use crate::owners;
use crate::owners::{Role, WorkloadOwner, adopt, pods_stay_until, restart};
use crate::store::{JobEntry, Store, WorkloadEntry, is_marker, keeps_quota};

impl<'a> Context<'a> {
    pub(super) fn plan_workload(&self, id: WorkloadId, workload: &'a WorkloadEntry) -> Plan {
        let Self { store, scheduler, now, .. } = *self;
        if is_marker(&workload.key, store.settings()) && !workload.deleting {
            return Write::new(Lane::Tidy, workload.target(), Action::Delete).into();
        }
        let owner = owners::owner_of(store, id, workload);
        if let Some(reservation) = scheduler.intents().reservation(id) {
            let transition = match reservation.withdrawn {
                true => Transition::Withdraw { sequence: reservation.sequence },
                false => Transition::Reserve(&reservation.admission),
            };
            return self.next_status(workload, &owner, Some(transition));
        }
        if workload.is_variant() {
            return self.plan_variant(id, workload);
        }
        if let Some(finished) = workload.status.affirmed(FINISHED) {
            return plan_finished(store, workload, &owner, finished.last_transition_time.0, now);
        }
        let has_pods = owners::has_live_pods(store, workload);
        if let (WorkloadOwner::Orphaned, false) = (&owner, has_pods)
            && let Some(list) = owners::list_unreported_pods(store, workload)
        {
            return list.into();
        }
        // Its deletion gives the quota back just as well as an end that cannot be stored.
        let skips_ending = workload.deleting && scheduler.failed_writes().standing(id, workload).is_some();
        if let Some(ending) = owners::ending_of(store, scheduler, id, workload, &owner, now)
            .filter(|_| !has_pods && !skips_ending)
        {
            return self.next_status(workload, &owner, Some(ending));
        }
        match owner {
            WorkloadOwner::Unconfirmed(job) => Write::new(Lane::Create, job, Action::Read).into(),
            _ if workload.deleting && has_pods => Plan::default(),
            WorkloadOwner::Orphaned if has_pods => self.plan_unfinished(id, workload, &owner),
            WorkloadOwner::Orphaned => drop_finalizer(workload, Lane::Decide).into(),
            _ if workload.deleting => self.plan_deletion(workload, &owner),
            WorkloadOwner::Superfluous(job) => {
                delete_surplus(workload, &job.target, has_pods || runs(job)).into()
            }
            WorkloadOwner::Pods(pod_owner) if pod_owner.is_surplus(workload) => pod_owner
                .event_subject()
                .and_then(|event_subject| delete_surplus(workload, &event_subject, !pod_owner.is_stopped()))
                .into(),
            WorkloadOwner::Outdated(job) => owners::rewrite_outdated(store, workload, job),
            WorkloadOwner::Unadopted(job) => {
                adopt(workload, &job.job.kind.resource, &job.target.key, &job.uid).into()
            }
            WorkloadOwner::Standalone
            | WorkloadOwner::Unmanaged { .. }
            | WorkloadOwner::Current(_)
            | WorkloadOwner::Next(_)
            | WorkloadOwner::Stray(_)
            | WorkloadOwner::Pods(_) => self.plan_unfinished(id, workload, &owner),
        }
    }

    /// A Workload that is being deleted keeps its quota, and its copy of the templates, until its job has stopped.
    fn plan_deletion(&self, workload: &'a WorkloadEntry, owner: &WorkloadOwner<'a>) -> Plan {
        let Self { store, features, now, .. } = *self;
        let needed = match *owner {
            // Its owner's own controller removes the finalizer.
            WorkloadOwner::Standalone | WorkloadOwner::Unmanaged { decided: false, .. } => true,
            WorkloadOwner::Current(job) | WorkloadOwner::Outdated(job) => is_in_use(store, workload, job),
            WorkloadOwner::Superfluous(job) => {
                owners::role_of(store, job) == Role::Queued
                    && owners::current_workload(store, job).is_none()
                    && is_in_use(store, workload, job)
            }
            WorkloadOwner::Pods(pod_owner) => !pod_owner.is_stopped(),
            WorkloadOwner::Unmanaged { .. }
            | WorkloadOwner::Unconfirmed(_)
            | WorkloadOwner::Orphaned
            | WorkloadOwner::Unadopted(_)
            | WorkloadOwner::Next(_)
            | WorkloadOwner::Stray(_) => false,
        };
        match features.workers.may_run_until(store, workload, now) {
            None if !needed => drop_finalizer(workload, Lane::Decide).into(),
            wake_at => Plan { wake_at, ..Plan::default() },
        }
    }

    pub(super) fn plan_unfinished(
        &self,
        id: WorkloadId,
        workload: &'a WorkloadEntry,
        owner: &WorkloadOwner<'a>,
    ) -> Plan {
        let Self { store, scheduler, features, now } = *self;
        let resumes = workload.has_timed_out() && workload.held().is_none() && workload.is_to_be_requeued();
        if resumes || (workload.active && workload.status.holds(DEACTIVATION_TARGET)) {
            let switch = Action::Patch(vec![add("/spec/active", resumes)]);
            return Write::new(Lane::Decide, workload.target(), switch).into();
        }
        let spec = match *owner {
            WorkloadOwner::Current(job) | WorkloadOwner::Next(job) => {
                owners::follow_job(store, workload, job)
            }
            WorkloadOwner::Pods(pod_owner) => owners::follow_pods(store, workload, pod_owner, now),
            _ => Plan::default(),
        };
        let variant_set = owners::follow_variants(store, scheduler, id, workload, now);
        let (dispatch, dispatch_due) = features.workers.dispatch_transition(store, workload, now);
        let preemption = scheduler.intents().preemption(id);
        let transition = preemption
            .map(|it| Transition::Preempt { reason: it.reason, message: &it.message })
            .or_else(|| store.live_pods().of(workload).growth().map(Transition::StopGrowth))
            .or_else(|| owners::variant_transition(store, scheduler, workload, now))
            .or_else(|| scheduler.assignment_update(id).map(Transition::UpdateAssignment))
            .or_else(|| restart(workload, owner))
            .or_else(|| requeue(workload))
            .or_else(|| topology::end_move(store, workload, owner))
            .or_else(|| budgets::stop_if_exhausted(store, scheduler, id, workload))
            .or_else(|| self.evict_if_start_is_refused(id, workload, owner))
            .or(dispatch)
            .or_else(|| verdict(store, scheduler, id, workload));
        let mut plan = self.next_status(workload, owner, transition);
        if let Some((write, by)) =
            plan.write.as_mut().zip(preemption.and_then(|it| store.workloads().get(it.by)))
        {
            write.events.push((by.target(), preemption_event(store, workload, by)));
        }
        let turn = time::share_time(store, workload, now);
        let writes = [
            plan.write,
            spec.write.or_else(|| owners::reprice(store, workload)),
            variant_set.write,
            turn.write,
        ];

        Plan {
            write: writes.into_iter().flatten().min_by_key(|write| write.lane),
            wake_at: plan
                .wake_at
                .into_iter()
                .chain(turn.wake_at)
                .chain(dispatch_due)
                .chain(pods_stay_until(workload, owner))
                .chain(features.topology.next_review(id))
                .chain(scheduler.shrink_deadline(id))
                .min(),
            blocking_event: (spec.blocking_event.or(variant_set.blocking_event))
                .or_else(|| features.topology.placement_warning(id)),
        }
    }

    pub(crate) fn plan_variant(&self, id: WorkloadId, variant: &'a WorkloadEntry) -> Plan {
        let Self { store, scheduler, now, .. } = *self;
        let delete = || Write::new(Lane::Create, variant.target(), Action::Delete);
        let Some((_, parent)) = store.workloads().parent_of(variant) else {
            return (!variant.deleting).then(delete).into();
        };
        if let Some(finished) = parent.status.affirmed(FINISHED) {
            let transition =
                Transition::Finish { reason: finished.reason.clone(), message: finished.message.clone() };
            return self.next_status(variant, &WorkloadOwner::Standalone, Some(transition));
        }

        match owners::why_obsolete(store, scheduler, variant, now) {
            Some(cause) if !variant.deleting => {
                let note = format!("Variant Workload \"{}\" deleted; {cause}", variant.key);
                delete().with(&parent.target(), Event::normal("DeletedVariant", note)).into()
            }
            _ => self.plan_unfinished(id, variant, &WorkloadOwner::Standalone),
        }
    }
}

fn requeue(workload: &WorkloadEntry) -> Option<Transition<'static>> {
    let message = || "Its user has asked for it to be queued again".to_owned();
    (workload.is_to_be_requeued() && keeps_quota(workload))
        .then(|| Transition::Evict { reason: EvictionReason::RequeuedByUser, message: message() })
}

fn plan_finished(
    store: &Store,
    workload: &WorkloadEntry,
    owner: &WorkloadOwner,
    finished_at: jiff::Timestamp,
    now: Timestamp,
) -> Plan {
    if let Some(write) = drop_finalizer(workload, Lane::Tidy) {
        return write.into();
    }
    let target = workload.target();
    match (owner, store.settings().object_retention_policies.workloads.after_finished) {
        _ if workload.deleting => Plan::default(),
        // The job was changed after its Workload ended, and gets another.
        (WorkloadOwner::Superfluous(job), _) if job.job.progress.outcome.is_none() => {
            delete_surplus(workload, &job.target, false).into()
        }
        (WorkloadOwner::Pods(pod_owner), _) if pod_owner.is_surplus(workload) => pod_owner
            .event_subject()
            .and_then(|event_subject| delete_surplus(workload, &event_subject, false))
            .into(),
        (_, Some(retention)) => not_before(later(finished_at, retention), now, || {
            let event = Event::normal("Deleted", "Deleted finished workload due to elapsed retention");
            Write::new(Lane::Tidy, target.clone(), Action::Delete).with(&target, event)
        }),
        (_, None) => Plan::default(),
    }
}

/// Returns the Event for a preemptor.
fn preemption_event(store: &Store, victim: &WorkloadEntry, by: &WorkloadEntry) -> Event {
    let queue = victim.held().map_or("", |admission| &admission.cluster_queue);
    let mut note = format!("Preempted workload {} in ClusterQueue {queue}", victim.named_for(by));
    if store.settings().gates.enabled(Gate::PriorityBoost) {
        for (role, it) in [("preemptor", by), ("preemptee", victim)] {
            let (base, boost) = (it.priority, it.details().boost);
            note +=
                &format!("; {role} effective priority: {} (base: {base}, boost: {boost})", it.boosted(base));
        }
    }
    Event::normal("PreemptedWorkload", note)
}

fn is_in_use(store: &Store, workload: &WorkloadEntry, job: &JobEntry) -> bool {
    job.job.state != RunState::Suspended || (workload.held().is_some() && !owners::is_stopped(store, job))
}

fn drop_finalizer(workload: &WorkloadEntry, lane: Lane) -> Option<Write> {
    Some(Write::new(lane, workload.target(), Action::Patch(removal(workload.finalizer?))))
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
