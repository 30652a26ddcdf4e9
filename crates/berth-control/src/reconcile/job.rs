//! A job of any kind: give it a Workload, start it when that is admitted, stop it when it is not.

use std::sync::Arc;

use berth_api::SmolStr;
use berth_api::v1beta2::CheckState;
use berth_engine::WorkloadId;
use berth_jobs::{Edit, RunState};
use jiff::Timestamp;

use super::grants::Start;
use super::matching::was_started;
use super::{Action, Cluster, Plan, Role, Write};
use crate::agenda::{Lane, later};
use crate::events::Event;
use crate::index::{Draft, JobEntry, Priority, WorkloadEntry};
use crate::lifecycle::conditions::{ADMITTED, Conditions, EVICTED};
use crate::lifecycle::{Phase, deactivated_by_manager_at};
use crate::source::{Source, Target};

pub(super) const RETENTION_EXPIRED: &str = "Deleted job: deactivation retention period expired";
pub(super) const CANNOT_COMPOSE: &str = "ErrWorkloadCompose";

impl<'a> Cluster<'a> {
    pub(super) fn plan_job(&self, entry: &'a JobEntry) -> Plan {
        let has_work_left = entry.job.progress.outcome.is_none() || self.workloads_of(entry).next().is_some();
        if entry.job.deleting || !has_work_left {
            return Plan::default();
        }
        match self.role(entry) {
            Role::NeedsOwner { resource, name } => {
                let action = Action::ReadOwner {
                    whole: self.kinds.may_ignore(&resource),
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
                self.hold_child(entry, &ancestor).or_else(|| self.tend_child(entry, &ancestor)).into()
            }
            Role::Queued => self.plan_queued(entry),
        }
    }

    fn plan_queued(&self, entry: &'a JobEntry) -> Plan {
        let mut plan = match self.current_workload(entry) {
            Some((id, workload)) => self.follow_workload(entry, id, workload),
            None => self.provide_workload(entry),
        };
        if plan.write.is_none() && self.lacks_next_slice(entry) {
            plan = self.create_workload(entry);
        }
        let annotations = entry.job.annotation_updates();
        if let Some(fault) = &entry.job.fault {
            plan.remark = Some(Event::warning(CANNOT_COMPOSE, fault));
        } else if plan.write.is_none() && !annotations.is_empty() {
            plan.write = Some(Write::new(Lane::Tidy, entry.target.clone(), Action::Patch(annotations)));
        }
        plan
    }

    /// Its parent's controller starts it; we only see to it that it does not run without quota.
    fn hold_child(&self, entry: &JobEntry, ancestor: &SmolStr) -> Option<Write> {
        let unfinished =
            || self.index.workloads.controlled_by(ancestor).map(|(_, it)| it).filter(|it| !it.is_finished());
        let newest = unfinished().max_by_key(|workload| (workload.created, &workload.key));
        let covered = newest.is_some_and(|workload| workload.status.holds(ADMITTED))
            || unfinished().any(|slice| slice.details().chain.is_some() && covers_running_pods(slice));
        // Its controller would only replace the pods that Berth has to delete.
        let covered = covered && !unfinished().any(|it| self.index.live_pods.of(it).has_abandoned_pods());
        let cleans_up = berth_jobs::cleans_up(entry.job.controller.as_deref(), &entry.owners);
        (entry.job.state == RunState::Running && !covered && !cleans_up)
            .then(|| super::children::suspend(entry))
    }

    fn follow_workload(&self, entry: &'a JobEntry, id: WorkloadId, workload: &WorkloadEntry) -> Plan {
        if let Some(stop_at) = self.reprieve(workload).filter(|_| entry.job.state == RunState::Running) {
            return Plan { wake_at: Some(stop_at), ..Plan::default() };
        }
        let cause = match Phase::of(&workload.status) {
            _ if workload.deleting => Some("Workload is deleted"),
            Phase::Finished => Some("The workload is finished"),
            Phase::Evicted => workload.status.condition(EVICTED).map(|evicted| evicted.message.as_str()),
            Phase::Reserved if entry.job.state == RunState::Running && covers_running_pods(workload) => None,
            Phase::Waiting | Phase::Reserved => Some("Not admitted by cluster queue"),
            Phase::Admitted => None,
        };
        if let Some(cause) = cause.or((entry.job.state == RunState::Stopping).then_some("")) {
            return self.stop(entry, cause).map_or_else(|| self.while_stopped(entry, workload), Plan::from);
        }
        match self.start(entry, id, workload) {
            Start::NotDue | Start::Impossible(_) => Plan::default(),
            Start::MissingFlavor(message) => Event::warning("CannotStart", message).into(),
            Start::Next(next) if next.leaves == RunState::Running => {
                edit(entry, next).with(&entry.target, started(workload)).into()
            }
            Start::Next(next) => edit(entry, next).into(),
        }
    }

    /// Whether a job that is suspended already may have been started, and so gets its templates back.
    /// Before its admission and once the quota is gone, what a user changes in it is theirs to keep.
    fn restores(&self, entry: &'a JobEntry) -> bool {
        match self.current_workload(entry) {
            Some((_, it)) => it.held().is_some() && Phase::of(&it.status) != Phase::Reserved,
            None => {
                entry.prebuilt().is_none()
                    && self.workloads_of(entry).any(|(_, workload)| was_started(workload, &entry.job))
            }
        }
    }

    /// The next step of stopping it.
    fn stop(&self, entry: &'a JobEntry, cause: &str) -> Option<Write> {
        if entry.job.state == RunState::Running || entry.sent.may_land() {
            let first = match entry.job.state {
                RunState::Running => entry.job.stop(self.original_templates(entry).as_deref())?,
                _ => entry.job.interrupt(),
            };
            return Some(edit(entry, first).with(&entry.target, Event::normal("Stopped", cause)));
        }
        let unfinished = entry.job.state == RunState::Stopping || self.restores(entry);
        let next = unfinished.then(|| entry.job.stop(self.original_templates(entry).as_deref()))??;
        Some(edit(entry, next))
    }

    /// Whether its pods are gone for good, so that its quota may go too.
    pub(super) fn is_stopped(&self, entry: &'a JobEntry) -> bool {
        let suspended = match entry.job.state {
            RunState::Running => false,
            // The mark sees to it that the restoring is finished, so the next job need not wait for that.
            RunState::Stopping => true,
            RunState::Suspended => self.role(entry) != Role::Queued || self.stop(entry, "").is_none(),
        };
        // A slice that has been replaced would count again if its successor let go first.
        let hands_over = self.workloads_of(entry).any(|(_, slice)| slice.superseded);
        // Its status would go on counting a pod whose node never reports back.
        let has_pods = entry.job.progress.has_pods()
            && !self.workloads_of(entry).any(|(_, it)| self.index.live_pods.of(it).has_only_lost_pods());
        suspended && !entry.sent.may_land() && !has_pods && !hands_over
    }

    /// When the job of a Workload that we deactivated is to be deleted.
    pub(super) fn expiry(&self, workload: &WorkloadEntry) -> Option<Timestamp> {
        let retention = self.settings.object_retention_policies.workloads.after_deactivated_by_kueue?;
        Some(later(deactivated_by_manager_at(workload)?.0, retention))
    }

    fn while_stopped(&self, entry: &JobEntry, workload: &WorkloadEntry) -> Plan {
        if let Some(time) = self.expiry(workload) {
            let event = Event::normal("Deleted", RETENTION_EXPIRED);
            return self.not_before(time, || {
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

    fn provide_workload(&self, entry: &'a JobEntry) -> Plan {
        let has_others = self.workloads_of(entry).next().is_some();
        let cause = match has_others {
            true => "No matching Workload; restoring pod templates according to existent Workload",
            false => "Missing Workload; unable to restore pod templates",
        };
        if let Some(write) = self.stop(entry, cause) {
            return write.into();
        }
        match entry.prebuilt() {
            Some(key) if !has_others => prebuilt_is_missing(key.name()).into(),
            // The others are corrected or deleted first.
            _ if has_others || entry.job.progress.active => Plan::default(),
            _ => self.create_workload(entry),
        }
    }

    pub(crate) fn create_workload(&self, entry: &'a JobEntry) -> Plan {
        self.with_draft(entry, |draft| {
            let slice = self.slice_draft(entry, draft);
            self.create(&entry.target, slice.as_ref().unwrap_or(draft), &entry.job.priority_class)
        })
    }

    pub(super) fn create(&self, owner: &Target, draft: &Arc<Draft>, class: &SmolStr) -> Plan {
        self.with_priority(draft, class, |priority| {
            let key = owner.key.sibling(&draft.name);
            if self.index.workloads.id(&key).is_some() {
                let note = format!("Workload {key} exists and belongs to another");
                return Event::warning("WorkloadNameConflict", note).into();
            }
            let created = Event::normal("CreatedWorkload", format!("Created Workload: {key}"));
            let action = Action::Create { draft: draft.clone(), priority };
            Write::new(Lane::Create, Source::Workload.at(&key), action).with(owner, created).into()
        })
    }

    pub(super) fn with_priority(
        &self,
        draft: &Draft,
        class: &SmolStr,
        plan: impl FnOnce(Priority) -> Plan,
    ) -> Plan {
        self.index
            .priority(class, &draft.pod_class)
            .map_or_else(|missing| Event::warning(CANNOT_COMPOSE, missing).into(), plan)
    }

    /// Plans with the job's draft, or for getting it.
    pub(super) fn with_draft(&self, entry: &JobEntry, plan: impl FnOnce(&Arc<Draft>) -> Plan) -> Plan {
        if let Some(fault) = &entry.job.fault {
            return Event::warning(CANNOT_COMPOSE, fault).into();
        }
        match &entry.draft {
            None => Write::new(Lane::Create, entry.target.clone(), Action::Read).into(),
            Some(Err(fault)) => Event::warning(CANNOT_COMPOSE, fault).into(),
            Some(Ok(draft)) => plan(draft),
        }
    }
}

fn edit(entry: &JobEntry, edit: Edit) -> Write {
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
pub(super) fn covers_running_pods(slice: &WorkloadEntry) -> bool {
    slice.held().is_some() && (slice.status.holds(ADMITTED) || slice.details().replaces.is_some())
}
