//! All jobs of the kinds that Berth queues.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_api::SmolStr;
use berth_api::resource::Key;
use berth_engine::Pool;
use berth_jobs::{Dependency, EditScope, Job, Owner, RunState};

use super::workload::WorkloadEntry;
use crate::base::{Draft, Multimap, Sent, Source, Target};

#[derive(Debug)]
pub(crate) struct JobEntry {
    pub(crate) target: Target,
    pub(crate) uid: SmolStr,
    pub(crate) job: Job,
    /// Holds the owners above it that have been read so far.
    pub(crate) owners: Vec<Owner>,
    pub(crate) dependency_link: Option<Box<DependencyLink>>,
    /// It is kept only while the job has no Workload to match. The error says why it cannot have one.
    pub(crate) draft: Option<Result<Arc<Draft>, SmolStr>>,
    /// Since this manager took over, it has neither been started nor had its pod sets edited.
    pub(crate) is_as_found: bool,
    /// Says whether a start is under way.
    pub(crate) sent: Sent,
}

/// What it takes to read a job again when its dependency changes.
#[derive(Debug)]
pub(crate) struct DependencyLink {
    pub(crate) on: (Dependency, Key),
    pub(crate) json: Box<str>,
}

#[derive(Default)]
pub(crate) struct Jobs {
    entries: BTreeMap<Target, Box<JobEntry>>,
    by_prebuilt: Multimap<Key, Target>,
    by_ancestor: Multimap<SmolStr, Target>,
    by_dependency: Multimap<(Dependency, Key), Target>,
    edit_scopes: Pool<EditScope>,
}

impl Jobs {
    pub(crate) fn get(&self, target: &Target) -> Option<&JobEntry> {
        self.entries.get(target).map(Box::as_ref)
    }

    /// The caller may change only `draft` and `sent`, because the rest is indexed.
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

    /// Returns the jobs that name this Workload as their prebuilt one.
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
        self.by_dependency.get(id).filter_map(|target| self.get(target))
    }

    pub(crate) fn insert(&mut self, mut entry: Box<JobEntry>) {
        entry.job.edit_scope = self.edit_scopes.share(entry.job.edit_scope);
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
        if let Some(dependency_link) = &entry.dependency_link {
            self.by_dependency.set(&dependency_link.on, entry.target.clone(), present);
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

    pub(crate) fn is_elastic(&self) -> bool {
        self.job.is_elastic()
    }

    /// Returns the pods of each pod set that still need quota.
    pub(crate) fn needed_pods(&self, slice: &WorkloadEntry) -> impl Iterator<Item = i32> {
        self.job.pod_sets.iter().zip(slice.shapes.iter()).map(|(pod_set, shape)| {
            let done = self.job.progress.reclaimable.iter().find(|it| it.name == shape.name);
            pod_set.count.saturating_sub(done.map_or(0, |it| it.count))
        })
    }
}

/// Returns the next [`JobEntry::is_as_found`]. Until this manager leads, another one answers for the starts.
pub(crate) fn is_as_found(before: Option<&JobEntry>, job: &Job, leads: bool) -> bool {
    let Some(before) = before else { return !leads };
    let was_running = before.job.state == RunState::Running;
    if !leads && (!was_running || before.job.fault.is_some()) {
        return true;
    }
    before.is_as_found
        && (was_running || job.state != RunState::Running)
        && before.job.digest() == job.digest()
}
