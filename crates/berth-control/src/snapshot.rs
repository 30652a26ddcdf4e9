//! A fixed set of objects, to put questions to.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use berth_api::config::Settings;
use berth_api::field::FieldError;
use berth_api::resource::Key;
use berth_api::{SmolStr, Time};
use berth_engine::Period;
use berth_engine::{Seconds, WorkloadId};
use berth_jobs::{Kinds, Owner};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::control::{Control, Mode};
use crate::explain::{Audience, Explanation, Subject};
use crate::forecast::{Forecast, Wait};
use crate::index::{JobEntry, WorkloadEntry};
use crate::ingest::Arrival;
use crate::lifecycle::Phase;
use crate::reconcile::{Action, Duty, Plan, Role};
use crate::replay::Replay;
use crate::source::{Source, Target};
use crate::usage::UsageRow;
use crate::versions::Stamp;

/// The manager's own index and engine, loaded once and never written back.
pub struct Snapshot {
    control: Control,
    now: Timestamp,
    /// Jobs that come without a Workload queue by their own age.
    job_ages: BTreeMap<Target, Time>,
}

impl Snapshot {
    pub fn new(settings: Arc<Settings>, now: Timestamp) -> Self {
        let mut control = Control::new(settings, "");
        control.mode = Mode::Offline;
        control.begin_survey();
        Self { control, now, job_ages: BTreeMap::new() }
    }

    pub fn sources(&self) -> Vec<Source> {
        self.control.sources()
    }

    pub fn kinds(&self) -> Arc<Kinds> {
        Arc::clone(&self.control.kinds)
    }

    /// The object needs a name, a UID and, if it has one, its namespace.
    pub fn add(&mut self, source: Source, object: &Value) -> Result<(), FieldError> {
        let field = |name: &str| object["metadata"][name].as_str().unwrap_or_default();
        let (target, uid) =
            (source.at(&Key::new(field("namespace"), field("name"))), SmolStr::from(field("uid")));
        if let (Source::Job(_) | Source::Server(_) | Source::Pod, Ok(created)) =
            (source, field("creationTimestamp").parse())
        {
            self.job_ages.insert(target.clone(), Time(created));
        }
        if let Some(versions) = self.control.versions.get_mut(&source) {
            versions.watched(&target.key, &Stamp { uid: uid.clone(), version: 1 });
        }
        self.control.store(&Arrival {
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
        let jobs: Vec<_> = self.control.index.jobs.all().map(|job| job.target.clone()).collect();
        for job in jobs {
            while let Some(Role::NeedsOwner { resource, name }) =
                self.control.index.jobs.get(&job).map(|it| self.control.cluster(self.now).role(it))
            {
                self.control.add_owner(&job, find(&resource, &job.key.sibling(&name)).unwrap_or_default());
            }
        }
    }

    /// Runs the scheduler until it rests. Nothing else acts meanwhile: a victim keeps its quota.
    pub fn forecast(mut self) -> Forecast {
        let waiting = self.create_workloads();
        self.start();
        let Control { scheduler, index, settings, .. } = &mut self.control;

        let mut forecast =
            Forecast { waiting, ..scheduler.run_to_rest(index, settings, Seconds(self.now.as_second())) };
        forecast
            .waiting
            .extend(self.control.index.workloads.all().filter_map(|(id, workload)| self.wait(id, workload)));
        forecast.waiting.sort_by(|a, b| a.workload.cmp(&b.workload));
        forecast
    }

    /// The rows for those days since the epoch, and the ClusterQueues for which only the Workloads that still exist count.
    pub fn usage(mut self, period: Period, days: Range<i64>) -> (Vec<UsageRow>, BTreeSet<SmolStr>) {
        self.start();
        let cluster = self.control.cluster(self.now);
        (cluster.usage(period, days, cluster.index.workloads.all().map(|(_, it)| it)), cluster.unaccounted())
    }

    /// `None` if there is no such job or Workload. With `is_whole` false, only the subject's namespace is known.
    pub fn explain(mut self, subject: &Subject, is_whole: bool) -> Option<Explanation> {
        let stored: BTreeSet<_> = self.control.index.workloads.all().map(|(id, _)| id).collect();
        self.create_workloads();
        self.start();
        let cluster = self.control.cluster(self.now);
        let Some((id, workload)) = cluster.workload_meant(subject) else {
            return cluster.explain_absence(subject, is_whole);
        };
        let mut explanation = match is_whole {
            true => cluster.inquire(id, workload, Audience::Everyone).answer(),
            false => cluster.hearsay(workload),
        };
        explanation.stored = stored.contains(&id);
        Some(explanation)
    }

    /// For a snapshot without jobs or Workloads: they come over time.
    pub fn replay(mut self) -> Replay {
        self.start();
        Replay::new(self.control)
    }

    fn start(&mut self) {
        self.control.versions.values_mut().for_each(|versions| versions.loaded = true);
        self.control.start_afresh();
        self.control.look_at_all_changes(self.now);
    }

    /// Gives each queued job that lacks one its Workload, and returns those that cannot have one.
    fn create_workloads(&mut self) -> Vec<Wait> {
        let cluster = self.control.cluster(self.now);
        let lacks_workload = |job: &&JobEntry| {
            let unfinished = job.job.progress.outcome.is_none() && !job.job.deleting;
            let has_one = self.control.index.workloads.controlled_by(&job.uid).next().is_some()
                || job.prebuilt().is_some();
            unfinished && !has_one && cluster.role(job) == Role::Queued
        };
        let jobs = self.control.index.jobs.all().filter(lacks_workload);
        let mut plans: Vec<_> = jobs.map(|job| (job.target.clone(), cluster.create_workload(job))).collect();
        plans.extend(
            self.founding_pods()
                .into_iter()
                .map(|pod| (pod.clone(), self.control.cluster(self.now).plan(&pod))),
        );
        let mut waiting = Vec::new();
        for (owner, plan) in plans {
            self.carry_out(&owner, plan, &mut waiting);
        }
        for server in self.control.index.servers.keys().cloned().collect::<Vec<_>>() {
            while self.carry_out(&server, self.control.cluster(self.now).plan(&server), &mut waiting) {}
        }
        waiting
    }

    fn founding_pods(&mut self) -> Vec<Target> {
        let crews: Vec<_> = self.control.index.pods.crew_ids().cloned().collect();
        crews.iter().for_each(|crew| self.control.muster_around(&crew.target(), self.now));
        let pods = crews.iter().filter_map(|id| self.control.index.pods.crew(id)).flat_map(|crew| &crew.pods);
        pods.filter(|(_, entry)| entry.duty == Duty::Found).map(|(key, _)| Source::Pod.at(key)).collect()
    }

    /// Returns whether the plan made a Workload.
    fn carry_out(&mut self, owner: &Target, plan: Plan, waiting: &mut Vec<Wait>) -> bool {
        let uid = self.control.stamp(owner).map(|stamp| stamp.uid.clone()).unwrap_or_default();
        if let Some(Action::Create { draft, priority }) = plan.write.map(|write| write.action) {
            let mut workload = draft.workload(&priority);
            workload.metadata.uid = format!("{uid} {}", draft.name).into();
            workload.metadata.creation_timestamp =
                Some(self.job_ages.get(owner).copied().unwrap_or(Time::truncated(self.now)));
            // What is wrong with one shows as its reason for waiting.
            let _ = self.add(Source::Workload, &json!(workload));
            return true;
        }
        if let Some(remark) = plan.remark {
            let pod = self.control.index.pods.get(&owner.key).filter(|_| owner.source == Source::Pod);
            let name =
                pod.and_then(|(_, entry)| Some(entry.pod.group()?.name.clone())).unwrap_or_else(|| {
                    berth_jobs::workload_name(
                        &owner.source.resource(),
                        owner.key.name(),
                        &uid,
                        "",
                        &self.control.settings.gates,
                    )
                });
            waiting
                .push(Wait { workload: owner.key.sibling(&name).text().clone(), reason: remark.note.into() });
        }
        false
    }

    fn wait(&self, id: WorkloadId, workload: &WorkloadEntry) -> Option<Wait> {
        let scheduler = &self.control.scheduler;
        if workload.is_variant()
            || Phase::of(&workload.status) != Phase::Waiting
            || scheduler.intents.reservation(id).is_some()
        {
            return None;
        }
        let reason = self.control.cluster(self.now).reason_for_waiting(id, workload);
        Some(Wait { workload: workload.key.text().clone(), reason })
    }
}
