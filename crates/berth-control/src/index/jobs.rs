//! All jobs of the kinds that Berth queues.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_api::resource::Key;
use berth_api::v1beta2::Workload;
use berth_api::{SmolStr, Time};
use berth_jobs::EditScope;
use berth_jobs::{Dependency, Job, Owner};
use serde_json::Value;

use super::{Multimap, Sent};
use crate::source::{Source, Target};
use berth_engine::Pool;

#[derive(Debug)]
pub(crate) struct JobEntry {
    pub(crate) target: Target,
    pub(crate) uid: SmolStr,
    pub(crate) job: Job,
    /// The owners above it that have been read so far.
    pub(crate) owners: Vec<Owner>,
    pub(crate) dependence: Option<Box<Dependence>>,
    /// Kept only while it has no Workload to match. The error says why it cannot have one.
    pub(crate) draft: Option<Result<Arc<Draft>, SmolStr>>,
    /// Since this manager took over, it has neither been started nor had its pod sets edited.
    pub(crate) is_as_found: bool,
    /// A start.
    pub(crate) sent: Sent,
}

/// What it takes to read a job again when its companion changes.
#[derive(Debug)]
pub(crate) struct Dependence {
    pub(crate) on: (Dependency, Key),
    pub(crate) json: Box<str>,
}

/// A job's Workload before it is written. As text it takes a fraction of the memory.
#[derive(Debug)]
pub(crate) struct Draft {
    pub(crate) name: SmolStr,
    /// The one that the job itself names, or else that of the first pod set that names one.
    pub(crate) pod_class: SmolStr,
    /// `None` if the job has been edited since, which may be what brought it to a queue.
    pub(crate) job_created: Option<Time>,
    json: Box<str>,
}

impl Draft {
    pub(crate) fn new(workload: &Workload, job: &Value) -> Self {
        let is_unedited = job["metadata"]["generation"].as_i64() <= Some(1);
        let created = job["metadata"]["creationTimestamp"].as_str().filter(|_| is_unedited);
        let own = workload.spec.priority_class_ref.as_ref().map(|class| class.name.as_str());
        let classes = workload
            .spec
            .pod_sets
            .iter()
            .filter_map(|pod_set| pod_set.template["spec"]["priorityClassName"].as_str());
        Self {
            name: workload.metadata.name.clone(),
            pod_class: own
                .into_iter()
                .chain(classes)
                .find(|name| !name.is_empty())
                .unwrap_or_default()
                .into(),
            job_created: created.and_then(|text| text.parse().ok()).map(Time),
            json: serde_json::to_string(workload).unwrap_or_default().into(),
        }
    }

    pub(crate) fn edited(&self, edit: impl FnOnce(&mut Workload)) -> Arc<Self> {
        let mut workload = serde_json::from_str(&self.json).unwrap_or_default();
        edit(&mut workload);
        Arc::new(Self { job_created: self.job_created, ..Self::new(&workload, &Value::Null) })
    }

    pub(crate) fn workload(&self, priority: &super::Priority) -> Workload {
        let mut workload: Workload = serde_json::from_str(&self.json).unwrap_or_default();
        workload.spec.priority = Some(priority.value);
        workload.spec.priority_class_ref.clone_from(&priority.class);
        workload
    }
}

#[derive(Default)]
pub(crate) struct Jobs {
    entries: BTreeMap<Target, Box<JobEntry>>,
    by_prebuilt: Multimap<Key, Target>,
    by_ancestor: Multimap<SmolStr, Target>,
    by_companion: Multimap<(Dependency, Key), Target>,
    frames: Pool<EditScope>,
}

impl Jobs {
    pub(crate) fn get(&self, target: &Target) -> Option<&JobEntry> {
        self.entries.get(target).map(Box::as_ref)
    }

    /// Only for `draft` and `sent`: the rest is indexed.
    pub(crate) fn get_mut(&mut self, target: &Target) -> Option<&mut JobEntry> {
        self.entries.get_mut(target).map(Box::as_mut)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &JobEntry> {
        self.entries.values().map(Box::as_ref)
    }

    pub(crate) fn in_namespace<'a>(
        &'a self,
        source: Source,
        namespace: &'a str,
    ) -> impl Iterator<Item = &'a Target> {
        let following = self.entries.range(source.at(&Key::new(namespace, ""))..).map(|(target, _)| target);
        following.take_while(move |target| target.source == source && target.key.namespace() == namespace)
    }

    /// The jobs that name this Workload as their prebuilt one.
    pub(crate) fn claiming<'a>(&'a self, workload: &Key) -> impl Iterator<Item = &'a JobEntry> + use<'a> {
        self.by_prebuilt.get(workload).filter_map(|target| self.get(target))
    }

    pub(crate) fn descendants<'a>(&'a self, uid: &SmolStr) -> impl Iterator<Item = &'a Target> + use<'a> {
        self.by_ancestor.get(uid)
    }

    pub(crate) fn depending_on<'a>(
        &'a self,
        id: &(Dependency, Key),
    ) -> impl Iterator<Item = &'a JobEntry> + use<'a> {
        self.by_companion.get(id).filter_map(|target| self.get(target))
    }

    pub(crate) fn insert(&mut self, mut entry: Box<JobEntry>) {
        entry.job.edit_scope = self.frames.share(entry.job.edit_scope);
        self.remove(&entry.target);
        self.link(&entry, true);
        self.entries.insert(entry.target.clone(), entry);
    }

    pub(crate) fn remove(&mut self, target: &Target) -> Option<Box<JobEntry>> {
        let entry = self.entries.remove(target)?;
        self.link(&entry, false);
        Some(entry)
    }

    fn link(&mut self, entry: &JobEntry, present: bool) {
        if let Some(workload) = entry.prebuilt() {
            self.by_prebuilt.set(&workload, entry.target.clone(), present);
        }
        if let Some(dependence) = &entry.dependence {
            self.by_companion.set(&dependence.on, entry.target.clone(), present);
        }
        for owner in &entry.owners {
            self.by_ancestor.set(owner.uid(), entry.target.clone(), present);
        }
    }
}

impl JobEntry {
    pub(crate) fn prebuilt(&self) -> Option<Key> {
        let name = &self.job.prebuilt_workload;
        (!name.is_empty()).then(|| self.target.key.sibling(name))
    }
}
