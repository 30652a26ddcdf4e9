//! Jobs, and the objects that their pod sets depend on.

use std::sync::Arc;

use berth_api::SmolStr;
use berth_api::field::FieldError;
use berth_api::resource::Key;
use berth_jobs::{Dependency, Job, JobKind, Owner, draft_workload};
use serde_json::Value;

use super::pods::kept;
use crate::base::{Draft, Effects, RawObject, Sent, Source, Target, put};
use crate::store::Store;
use crate::store::jobs::{DependencyLink, JobEntry, is_as_found};
use crate::store::sources::Mode;

impl Store {
    pub(super) fn kind_of(&self, source: Source) -> Option<Arc<JobKind>> {
        let Source::Job(_) = source else { return None };
        let resource = source.resource();
        self.kinds.find(&resource.api_version, &resource.kind).cloned()
    }

    /// The job keeps a draft of its Workload only if `needs_draft` says so.
    pub(crate) fn set_job(
        &mut self,
        raw: &RawObject,
        needs_draft: fn(&Self, &JobEntry) -> bool,
        effects: &mut Effects,
    ) -> Result<(), FieldError> {
        let Some(kind) = self.kind_of(raw.target.source) else { return Ok(()) };
        let object = raw.value()?;
        let needs = kind.dependency(&object, &self.settings.gates);
        let dependency = needs.as_ref().and_then(|id| self.dependencies.get(id));
        let job = Job::read(&kind, &object, dependency, &self.settings.gates)?;
        // A RayCluster may outlive its job.
        let dependency_link = needs
            .filter(|(dependency, _)| job.progress.outcome.is_none() || *dependency == Dependency::RayCluster)
            .map(|on| Box::new(DependencyLink { on, json: object.to_string().into() }));
        self.enqueue_related(raw.target, effects);
        let is_as_found = is_as_found(self.jobs.get(raw.target), &job, self.mode == Mode::Leading);
        let before = self.jobs.remove(raw.target).filter(|before| before.job.controller == job.controller);
        let owners = before.map(|before| before.owners).unwrap_or_default();
        let (target, uid) = (raw.target.clone(), raw.uid.clone());
        let mut entry = Box::new(JobEntry {
            target,
            uid,
            job,
            owners,
            dependency_link,
            draft: None,
            is_as_found,
            sent: Sent::Nothing,
        });
        // While lists load, it is not known which jobs have a Workload. The few that lack one are read again.
        if matches!(self.mode, Mode::Leading | Mode::Offline) && needs_draft(self, &entry) {
            entry.draft = Some(self.draft(&kind, &object));
        }
        if let Some(object_version) = self.object_version(raw.target).filter(|_| entry.job.deleting).cloned()
        {
            self.note_last_pod_version(&object_version);
        }
        self.jobs.insert(entry);
        self.enqueue_related(raw.target, effects);
        Ok(())
    }

    /// Keeps the draft of a job that was read again only for that.
    pub(crate) fn supply_draft(&mut self, raw: &RawObject, effects: &mut Effects) {
        let (Some(entry), Ok(object)) = (self.jobs.get(raw.target), raw.value()) else {
            return;
        };
        let draft = self.draft(&entry.job.kind, &object);
        if let Some(entry) = self.jobs.get_mut(raw.target) {
            entry.draft = Some(draft);
        }
        effects.enqueue(raw.target.clone());
    }

    fn draft(&self, kind: &JobKind, object: &Value) -> Result<Arc<Draft>, SmolStr> {
        let dependency =
            kind.dependency(object, &self.settings.gates).and_then(|id| self.dependencies.get(&id));
        kept(draft_workload(kind, object, dependency, &self.settings), object)
    }

    pub(crate) fn remove_job(&mut self, target: &Target, effects: &mut Effects) {
        let Some(before) = self.forget_job(target, effects) else { return };
        self.mark_orphans(&before.uid);
    }

    /// Takes it out of the store, without concluding that it is gone.
    pub(crate) fn forget_job(&mut self, target: &Target, effects: &mut Effects) -> Option<Box<JobEntry>> {
        effects.enqueue(target.clone());
        self.enqueue_related(target, effects);
        self.jobs.remove(target)
    }

    pub(crate) fn add_owner(&mut self, job: &Target, owner: Owner, effects: &mut Effects) {
        if let Some(mut entry) = self.jobs.remove(job) {
            entry.owners.push(owner);
            self.jobs.insert(entry);
            self.enqueue_related(job, effects);
        }
    }

    /// Returns the jobs that must be read again, each with its UID and its JSON.
    pub(crate) fn set_dependency(
        &mut self,
        id: (Dependency, Key),
        object: Option<&Value>,
    ) -> Vec<(Target, SmolStr, Box<str>)> {
        let relevant_fields = object.map(|object| id.0.relevant_fields(object));
        if self.dependencies.get(&id) == relevant_fields.as_ref() {
            return Vec::new();
        }
        put(&mut self.dependencies, id.clone(), relevant_fields);
        let dependents = self.jobs.depending_on(&id);
        dependents
            .filter_map(|it| {
                Some((it.target.clone(), it.uid.clone(), it.dependency_link.as_ref()?.json.clone()))
            })
            .collect()
    }

    pub(crate) fn drop_draft(&mut self, job: &Target) {
        self.jobs.get_mut(job).into_iter().for_each(|entry| entry.draft = None);
    }
}
