//! A fixed set of objects, to put questions to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_api::config::Settings;
use berth_api::field::FieldError;
use berth_api::resource::Key;
use berth_api::{SmolStr, Time};
use berth_engine::WorkloadId;
use berth_jobs::{Kinds, Owner};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::outcome::Outcome;
use super::replay::Replay;
use crate::base::{Action, Plan, RawObject, Source, Target};
use crate::control::Control;
use crate::explain;
use crate::explain::{Audience, Explanation, Subject};

use crate::owners;
use crate::owners::Role;
use crate::reconcile::reason_for_waiting;
use crate::scheduler::{Forecast, ShareRow, Wait};
use crate::store::{JobEntry, Phase, PodAction, WorkloadEntry};

/// The manager's own store and engine, loaded once and never written back.
pub struct Snapshot {
    control: Control,
    now: Timestamp,
    /// Jobs that come without a Workload queue by their own age.
    job_ages: BTreeMap<Target, Time>,
}

impl Snapshot {
    pub fn new(settings: Arc<Settings>, now: Timestamp) -> Self {
        Self { control: Control::offline(settings), now, job_ages: BTreeMap::new() }
    }

    pub fn sources(&self) -> Vec<Source> {
        self.control.sources()
    }

    pub fn kinds(&self) -> Arc<Kinds> {
        Arc::clone(self.control.store().kinds())
    }

    /// The object needs a name, a UID and, if it has one, its namespace.
    pub fn add(&mut self, source: Source, object: &Value) -> Result<(), FieldError> {
        let field = |name: &str| object["metadata"][name].as_str().unwrap_or_default();
        let (target, uid) =
            (source.at(&Key::new(field("namespace"), field("name"))), SmolStr::from(field("uid")));
        if let (Source::Job(_) | Source::Serving(_) | Source::Pod, Ok(created)) =
            (source, field("creationTimestamp").parse())
        {
            self.job_ages.insert(target.clone(), Time(created));
        }

        self.control.add(&RawObject {
            target: &target,
            uid: &uid,
            json: object.to_string().as_bytes(),
            now: self.now,
        })
    }

    /// Asks `find` for each object above a job, so that the child of a queued job gets no Workload.
    pub fn resolve_owners(
        &mut self,
        mut find: impl FnMut(&berth_api::resource::Resource, &Key) -> Option<Owner>,
    ) {
        let jobs: Vec<_> = self.control.store().jobs().all().map(|job| job.target.clone()).collect();
        for job in jobs {
            while let Some(Role::NeedsOwner { resource, name }) =
                self.control.store().jobs().get(&job).map(|it| owners::role_of(self.control.store(), it))
            {
                self.control.add_owner(&job, find(&resource, &job.key.sibling(&name)).unwrap_or_default());
            }
        }
    }

    /// Returns what the scheduler decides while every victim keeps its quota, and what comes of that in the end.
    pub fn forecast(mut self) -> (Forecast, Outcome) {
        let waiting = self.create_workloads();
        self.start();

        let copy = self.control.scheduler().copy(self.control.settings());
        let mut outcome = Outcome::of(self.control.context(self.now), copy);
        outcome.waiting.extend(waiting.iter().cloned());
        outcome.waiting.sort_by(|a, b| a.workload.cmp(&b.workload));

        let mut forecast = Forecast { waiting, ..self.control.run_to_rest(self.now) };
        forecast.waiting.extend(
            self.control.store().workloads().all().filter_map(|(id, workload)| self.wait(id, workload)),
        );
        forecast.waiting.sort_by(|a, b| a.workload.cmp(&b.workload));
        (forecast, outcome)
    }

    pub fn questions(&mut self) -> explain::Questions<'_> {
        self.start();
        explain::Questions::new(self.control.context(self.now))
    }

    pub fn shares(mut self) -> Vec<ShareRow> {
        self.start();
        self.control.shares()
    }

    pub fn maintenance(mut self) -> super::MaintenanceReport {
        self.start();
        super::MaintenanceReport::of(self.control.context(self.now))
    }

    /// Returns the annotations of a queue, cohort or flavor that have no effect.
    pub fn dangling_references(&self, source: Source, object: &Value) -> Vec<FieldError> {
        self.control.dangling_references(source, object)
    }

    /// Returns `None` if there is no such job or Workload. With `is_whole` false, only the subject's namespace is
    /// known.
    pub fn explain(mut self, subject: &Subject, is_whole: bool) -> Option<Explanation> {
        let stored: BTreeSet<_> = self.control.store().workloads().all().map(|(id, _)| id).collect();
        self.create_workloads();
        self.start();

        let Some((id, workload)) = explain::workload_meant(self.control.context(self.now), subject) else {
            return explain::explain_absence(self.control.context(self.now), subject, is_whole);
        };
        let mut explanation = match is_whole {
            true => explain::explainer(
                self.control.context(self.now),
                (id, workload),
                Audience::Everyone,
                stored.contains(&id),
            )
            .answer(),
            false => explain::namespace_answer(self.control.context(self.now), workload),
        };
        explanation.stored = stored.contains(&id);
        Some(explanation)
    }

    /// Starts a replay, from a snapshot without jobs or Workloads. They come over time.
    pub fn replay(mut self) -> Replay {
        self.start();
        Replay::new(self.control)
    }

    fn start(&mut self) {
        self.control.finish_loading(self.now);
    }

    /// Gives each queued job that lacks one its Workload, and returns those that cannot have one.
    fn create_workloads(&mut self) -> Vec<Wait> {
        let lacks_workload = |job: &&JobEntry| {
            let unfinished = job.job.progress.outcome.is_none() && !job.job.deleting;
            let has_one = self.control.store().workloads().controlled_by(&job.uid).next().is_some()
                || job.prebuilt().is_some();
            unfinished && !has_one && owners::role_of(self.control.store(), job) == Role::Queued
        };
        let jobs = self.control.store().jobs().all().filter(lacks_workload);
        let mut plans: Vec<_> = jobs
            .map(|job| (job.target.clone(), owners::create_workload(self.control.store(), job)))
            .collect();
        plans.extend(
            self.creating_pods()
                .into_iter()
                .map(|pod| (pod.clone(), self.control.context(self.now).plan(&pod))),
        );
        let mut waiting = Vec::new();
        for (owner, plan) in plans {
            self.carry_out(&owner, plan, &mut waiting);
        }
        for serving in self.control.store().serving_workloads().keys().cloned().collect::<Vec<_>>() {
            while self.carry_out(&serving, self.control.context(self.now).plan(&serving), &mut waiting) {}
        }
        waiting
    }

    fn creating_pods(&mut self) -> Vec<Target> {
        let pod_groups: Vec<_> = self.control.store().pods().pod_group_ids().cloned().collect();
        pod_groups
            .iter()
            .for_each(|pod_group| self.control.evaluate_groups_at(&pod_group.target(), self.now));
        let pods = pod_groups
            .iter()
            .filter_map(|id| self.control.store().pods().pod_group(id))
            .flat_map(|pod_group| &pod_group.pods);
        pods.filter(|(_, entry)| entry.action == PodAction::CreateWorkload)
            .map(|(key, _)| Source::Pod.at(key))
            .collect()
    }

    /// Returns whether the plan made a Workload.
    fn carry_out(&mut self, owner: &Target, plan: Plan, waiting: &mut Vec<Wait>) -> bool {
        let uid = self
            .control
            .store()
            .object_version(owner)
            .map(|object_version| object_version.uid.clone())
            .unwrap_or_default();
        if let Some(Action::Create { draft, priority }) = plan.write.map(|write| write.action) {
            let mut workload = draft.workload(&priority);
            workload.metadata.uid = format!("{uid} {}", draft.name).into();
            workload.metadata.creation_timestamp =
                Some(self.job_ages.get(owner).copied().unwrap_or(Time::truncated(self.now)));
            // What is wrong with one shows as its reason for waiting.
            let _ = self.add(Source::Workload, &json!(workload));
            return true;
        }
        if let Some(blocking_event) = plan.blocking_event {
            let pod = self.control.store().pods().get(&owner.key).filter(|_| owner.source == Source::Pod);
            let name =
                pod.and_then(|(_, entry)| Some(entry.pod.group()?.name.clone())).unwrap_or_else(|| {
                    berth_jobs::workload_name(
                        &owner.source.resource(),
                        owner.key.name(),
                        &uid,
                        "",
                        &self.control.store().settings().gates,
                    )
                });
            waiting.push(Wait {
                workload: owner.key.sibling(&name).text().clone(),
                reason: blocking_event.note.into(),
            });
        }
        false
    }

    fn wait(&self, id: WorkloadId, workload: &WorkloadEntry) -> Option<Wait> {
        let scheduler = &self.control.scheduler();
        if workload.is_variant()
            || Phase::of(&workload.status) != Phase::Waiting
            || scheduler.intents().reservation(id).is_some()
        {
            return None;
        }
        let reason =
            reason_for_waiting(self.control.store(), self.control.scheduler(), id, workload, self.now);
        Some(Wait { workload: workload.key.text().clone(), reason })
    }
}
