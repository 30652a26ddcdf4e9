//! Jobs, and the objects that their pod sets depend on.

use std::sync::Arc;

use berth_api::SmolStr;
use berth_api::field::FieldError;
use berth_api::resource::Key;
use berth_jobs::{Dependency, Job, JobKind, Owner, draft_workload};
use jiff::Timestamp;
use serde_json::Value;

use super::pods::kept;
use super::{Arrival, put};
use crate::control::{Control, Mode};
use crate::index::{Dependence, Draft, JobEntry, Sent};
use crate::reconcile::is_as_found;
use crate::source::{Source, Target};

impl Control {
    pub(super) fn kind_of(&self, source: Source) -> Option<Arc<JobKind>> {
        let Source::Job(_) = source else { return None };
        let resource = source.resource();
        self.kinds.find(&resource.api_version, &resource.kind).cloned()
    }

    pub(super) fn set_job(&mut self, arrival: &Arrival) -> Result<(), FieldError> {
        let Some(kind) = self.kind_of(arrival.target.source) else { return Ok(()) };
        let object = arrival.value()?;
        let needs = kind.dependency(&object, &self.settings.gates);
        let companion = needs.as_ref().and_then(|id| self.index.companions.get(id));
        let job = Job::read(&kind, &object, companion, &self.settings.gates)?;
        // A RayCluster may outlive its job.
        let dependence = needs
            .filter(|(companion, _)| job.progress.outcome.is_none() || *companion == Dependency::RayCluster)
            .map(|on| Box::new(Dependence { on, json: object.to_string().into() }));
        self.touch_related(arrival.target);
        let is_as_found = is_as_found(self.index.jobs.get(arrival.target), &job, self.mode == Mode::Leading);
        let before =
            self.index.jobs.remove(arrival.target).filter(|before| before.job.controller == job.controller);
        let owners = before.map(|before| before.owners).unwrap_or_default();
        let (target, uid) = (arrival.target.clone(), arrival.uid.clone());
        let mut entry = Box::new(JobEntry {
            target,
            uid,
            job,
            owners,
            dependence,
            draft: None,
            is_as_found,
            sent: Sent::Nothing,
        });
        // While lists load, it is not known which jobs have a Workload. The few that lack one are read again.
        if matches!(self.mode, Mode::Leading | Mode::Offline) && self.needs_draft(&entry, arrival.now) {
            entry.draft = Some(self.draft(&kind, &object));
        }
        if let Some(stamp) = self.stamp(arrival.target).filter(|_| entry.job.deleting).cloned() {
            self.note_last_pod_version(&stamp);
        }
        self.index.jobs.insert(entry);
        self.touch_related(arrival.target);
        Ok(())
    }

    /// For the version that the index has already, when something else has changed what it means.
    pub(super) fn reread_job(&mut self, arrival: &Arrival) {
        let Some(sent) = self.index.jobs.get(arrival.target).map(|entry| entry.sent) else { return };
        self.replace(arrival, None);
        if let Some(entry) = self.index.jobs.get_mut(arrival.target) {
            entry.sent = sent;
        }
    }

    /// For a job that was read again only because its draft is needed.
    pub(super) fn supply_draft(&mut self, arrival: &Arrival) {
        let (Some(entry), Ok(object)) = (self.index.jobs.get(arrival.target), arrival.value()) else {
            return;
        };
        let draft = self.draft(&entry.job.kind, &object);
        if let Some(entry) = self.index.jobs.get_mut(arrival.target) {
            entry.draft = Some(draft);
        }
        self.touch(arrival.target.clone());
    }

    fn draft(&self, kind: &JobKind, object: &Value) -> Result<Arc<Draft>, SmolStr> {
        let companion =
            kind.dependency(object, &self.settings.gates).and_then(|id| self.index.companions.get(&id));
        kept(draft_workload(kind, object, companion, &self.settings), object)
    }

    pub(super) fn remove_job(&mut self, target: &Target) {
        let Some(before) = self.forget_job(target) else { return };
        self.mark_orphans(&before.uid);
    }

    /// Takes it out of the index, without concluding that it is gone.
    pub(super) fn forget_job(&mut self, target: &Target) -> Option<Box<JobEntry>> {
        self.touch(target.clone());
        self.touch_related(target);
        self.index.jobs.remove(target)
    }

    pub(crate) fn add_owner(&mut self, job: &Target, owner: Owner) {
        if let Some(mut entry) = self.index.jobs.remove(job) {
            entry.owners.push(owner);
            self.index.jobs.insert(entry);
            self.touch_related(job);
        }
    }

    pub(super) fn set_companion(&mut self, id: (Dependency, Key), object: Option<&Value>, now: Timestamp) {
        let relevant_fields = object.map(|object| id.0.relevant_fields(object));
        if self.index.companions.get(&id) == relevant_fields.as_ref() {
            return;
        }
        put(&mut self.index.companions, id.clone(), relevant_fields);
        let dependents = self.index.jobs.depending_on(&id);
        let dependents: Vec<_> = dependents
            .filter_map(|it| Some((it.target.clone(), it.uid.clone(), it.dependence.as_ref()?.json.clone())))
            .collect();
        for (target, uid, json) in &dependents {
            self.reread_job(&Arrival { target, uid, json: json.as_bytes(), now });
        }
    }
}
