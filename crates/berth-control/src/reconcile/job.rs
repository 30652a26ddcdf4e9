//! A job of any kind: give it a Workload, start it when that is admitted, stop it when it is not.

use std::sync::Arc;

use berth_api::SmolStr;
use berth_api::v1beta2::CheckState;
use berth_engine::WorkloadId;
use berth_jobs::{Edit, RunState};

use super::grants::Start;
use super::{Action, Cluster, Plan, Role, Write};
use crate::agenda::{Lane, later};
use crate::events::Event;
use crate::index::{Draft, JobEntry, Priority, WorkloadEntry};
use crate::lifecycle::conditions::{ADMITTED, Conditions, EVICTED};
use crate::lifecycle::{Phase, deactivated_by_manager_at};
use crate::source::Source;

const CANNOT_COMPOSE: &str = "ErrWorkloadCompose";

impl<'a> Cluster<'a> {
    pub(super) fn plan_job(&self, entry: &'a JobEntry) -> Plan {
        let has_work_left = entry.job.progress.outcome.is_none() || self.workloads_of(entry).next().is_some();
        if entry.job.deleting || !has_work_left {
            return Plan::default();
        }
        match self.role(entry) {
            Role::NeedsOwner { resource, name } => {
                let action = Action::ReadOwner { resource, key: entry.target.key.sibling(&name) };
                Write::new(Lane::Create, entry.target.clone(), action).into()
            }
            _ if entry.job.progress.outcome.is_some() => Plan::default(),
            Role::Unknown | Role::OutOfScope | Role::Unqueued => Plan::default(),
            Role::TooDeep => Event::warning(
                "JobNestingTooDeep",
                "The job has more than 10 levels of owners, or they form a cycle",
            )
            .into(),
            Role::Child(ancestor) => self.hold_child(entry, &ancestor).into(),
            Role::Queued => self.plan_queued(entry),
        }
    }

    fn plan_queued(&self, entry: &'a JobEntry) -> Plan {
        let mut plan = match self.current_workload(entry) {
            Some((id, workload)) => self.follow_workload(entry, id, workload),
            None => self.provide_workload(entry),
        };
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
            self.index.workloads.controlled_by(ancestor).filter(|(_, workload)| !workload.is_finished());
        let newest =
            unfinished.map(|(_, workload)| workload).max_by_key(|workload| (workload.created, &workload.key));
        let covered = newest.is_some_and(|workload| workload.status.holds(ADMITTED));
        (entry.job.state == RunState::Running && !covered).then(|| {
            edit(entry, entry.job.suspend())
                .with(&entry.target, Event::normal("Suspended", "Kueue managed child job suspended"))
        })
    }

    fn follow_workload(&self, entry: &'a JobEntry, id: WorkloadId, workload: &WorkloadEntry) -> Plan {
        let cause = match Phase::of(&workload.status) {
            _ if workload.deleting => Some("Workload is deleted"),
            Phase::Finished => Some("The workload is finished"),
            Phase::Evicted => workload.status.condition(EVICTED).map(|evicted| evicted.message.as_str()),
            Phase::Waiting | Phase::Reserved => Some("Not admitted by cluster queue"),
            Phase::Admitted => None,
        };
        if let Some(cause) = cause.or((entry.job.state == RunState::Stopping).then_some("")) {
            // Once the quota is gone, what a user changes in the suspended job is theirs to keep.
            let restores = workload.held().is_some() && Phase::of(&workload.status) != Phase::Reserved;
            return self
                .stop(entry, cause, restores)
                .map_or_else(|| self.while_stopped(entry, workload), Plan::from);
        }
        match self.start(entry, id, workload) {
            Start::NotDue | Start::Impossible(_) => Plan::default(),
            Start::MissingFlavor(message) => Event::warning("CannotStart", message).into(),
            Start::Next(next) if next.leaves == RunState::Running => {
                let queue = workload.held().map_or("", |admission| &admission.cluster_queue);
                edit(entry, next)
                    .with(
                        &entry.target,
                        Event::normal("Started", format!("Admitted by clusterQueue {queue}")),
                    )
                    .into()
            }
            Start::Next(next) => edit(entry, next).into(),
        }
    }

    /// The next step of stopping it. `restores`: even a job that someone else suspended gets its templates back.
    fn stop(&self, entry: &'a JobEntry, cause: &str, restores: bool) -> Option<Write> {
        if entry.job.state == RunState::Running || entry.sent.may_land() {
            return Some(
                edit(entry, entry.job.interrupt()).with(&entry.target, Event::normal("Stopped", cause)),
            );
        }
        let unfinished = restores || entry.job.state == RunState::Stopping;
        let next = unfinished.then(|| entry.job.stop(self.original_templates(entry).as_deref()))??;
        Some(edit(entry, next))
    }

    /// Whether its pods are gone for good, so that its quota may go too.
    pub(super) fn is_stopped(&self, entry: &'a JobEntry) -> bool {
        let suspended = match entry.job.state {
            RunState::Running => false,
            // The mark sees to it that the restoring is finished, so the next job need not wait for that.
            RunState::Stopping => true,
            RunState::Suspended => self.role(entry) != Role::Queued || self.stop(entry, "", true).is_none(),
        };
        suspended && !entry.sent.may_land() && !entry.job.progress.active
    }

    fn while_stopped(&self, entry: &JobEntry, workload: &WorkloadEntry) -> Plan {
        let retention = self.settings.object_retention_policies.workloads.after_deactivated_by_kueue;
        if let (Some(retention), Some(since)) = (retention, deactivated_by_manager_at(workload)) {
            let event = Event::normal("Deleted", "Deleted job: deactivation retention period expired");
            let delete =
                || Write::new(Lane::Tidy, entry.target.clone(), Action::Delete).with(&entry.target, event);
            return self.not_before(later(since.0, retention), delete);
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
        let mut others = self.workloads_of(entry).map(|(_, workload)| workload).peekable();
        let has_others = others.peek().is_some();
        let cause = match has_others {
            true => "No matching Workload; restoring pod templates according to existent Workload",
            false => "Missing Workload; unable to restore pod templates",
        };
        let was_started = others.any(|workload| workload.status.holds(ADMITTED));
        if let Some(write) = self.stop(entry, cause, was_started && entry.prebuilt().is_none()) {
            return write.into();
        }
        match entry.prebuilt() {
            Some(key) if !has_others => Event::warning(
                CANNOT_COMPOSE,
                format!("Its prebuilt Workload {} is missing or belongs to another", key.name()),
            )
            .into(),
            // The others are corrected or deleted first.
            _ if has_others || entry.job.progress.active => Plan::default(),
            _ => self.create_workload(entry),
        }
    }

    pub(crate) fn create_workload(&self, entry: &JobEntry) -> Plan {
        self.with_draft(entry, |draft, priority| {
            let key = entry.target.key.sibling(&draft.name);
            if self.index.workloads.id(&key).is_some() {
                return Event::warning(
                    "WorkloadNameConflict",
                    format!("Workload {key} exists and belongs to another"),
                )
                .into();
            }
            let created = Event::normal("CreatedWorkload", format!("Created Workload: {key}"));
            let action = Action::Create { draft: draft.clone(), priority };
            Write::new(Lane::Create, Source::Workload.at(&key), action).with(&entry.target, created).into()
        })
    }

    /// Plans with the job's draft and priority, or for getting them.
    pub(super) fn with_draft(
        &self,
        entry: &JobEntry,
        plan: impl FnOnce(&Arc<Draft>, Priority) -> Plan,
    ) -> Plan {
        if let Some(fault) = &entry.job.fault {
            return Event::warning(CANNOT_COMPOSE, fault).into();
        }
        match &entry.draft {
            None => Write::new(Lane::Create, entry.target.clone(), Action::Read).into(),
            Some(Err(fault)) => Event::warning(CANNOT_COMPOSE, fault).into(),
            Some(Ok(draft)) => match self.index.priority(&entry.job.priority_class, &draft.pod_class) {
                Ok(priority) => plan(draft, priority),
                Err(missing) => Event::warning(CANNOT_COMPOSE, missing).into(),
            },
        }
    }
}

fn edit(entry: &JobEntry, edit: Edit) -> Write {
    Write::new(Lane::Decide, entry.target.clone(), Action::EditJob(edit))
}
