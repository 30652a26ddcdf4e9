//! Descriptions of job kinds, and the sources that come and go with them.

use std::sync::Arc;

use berth_api::field::FieldError;
use berth_api::resource::Key;

use crate::base::{Effects, RawObject, Source, Target, Versions};
use crate::store::Store;
use crate::store::sources::wanted_sources;

impl Store {
    /// While ConfigMaps cannot be listed, the kinds stay as they are.
    /// Returns true if the description is gone.
    pub(crate) fn remove_description(&mut self, key: &Key) -> bool {
        let is_gone = !self.is_unavailable(Source::KindDescription);
        self.descriptions.retain(|name| !is_gone || name != key.name());
        is_gone
    }

    pub(crate) fn put_description(&mut self, raw: &RawObject) -> Result<(), FieldError> {
        self.descriptions.store(raw.target.key.name(), &raw.value()?);
        Ok(())
    }

    /// Gives each Workload its job, after kinds have come or gone.
    pub(crate) fn link_described(&mut self) {
        self.workloads.link_described(&self.sources, self.reclaims_pods());
    }

    pub(crate) fn drop_unlisted_descriptions(&mut self) {
        let Some(versions) = self.versions.get(&Source::KindDescription) else { return };
        self.descriptions.retain(|name| versions.keys().any(|key| key.name() == name));
    }

    /// Follows the kinds that are described now. Returns `None` if they are the same, and else the objects that are
    /// no longer followed.
    pub(crate) fn adopt_kinds(&mut self, effects: &mut Effects) -> Option<Vec<Target>> {
        // One ConfigMap's status may depend on another's.
        let config_maps = self.versions.get(&Source::KindDescription).into_iter().flat_map(|it| it.keys());
        let config_maps: Vec<_> = config_maps.map(|key| Source::KindDescription.at(key)).collect();
        config_maps.into_iter().for_each(|target| effects.enqueue(target));
        let kinds = Arc::new(self.kinds.with_described(self.descriptions.in_force()));
        if kinds.all().map(Arc::as_ptr).eq(self.kinds.all().map(Arc::as_ptr)) {
            return None;
        }
        let sources = wanted_sources(&kinds, |it| self.follows(it));
        let before: Vec<_> = sources
            .iter()
            .map(|source| self.kind_of(*source).filter(|_| self.sources.contains(source)))
            .collect();

        self.kinds = kinds;
        self.sources_generation += 1;
        for (source, before) in sources.iter().zip(before) {
            if before.as_ref().map(Arc::as_ptr) != self.kind_of(*source).as_ref().map(Arc::as_ptr) {
                self.versions.entry(*source).or_default().set_generation(self.sources_generation);
            }
        }
        let dropped: Vec<_> = self.versions.extract_if(.., |source, _| !sources.contains(source)).collect();
        self.sources = sources;
        let objects = |(source, mut versions): (Source, Versions)| {
            versions.abandon().into_iter().map(move |key| source.at(&key))
        };
        Some(dropped.into_iter().flat_map(objects).collect())
    }

    /// Returns whether the store has this job as an earlier description of its kind read it.
    pub(crate) fn is_misread(&self, raw: &RawObject) -> bool {
        let (job, kind) = (self.jobs.get(raw.target), self.kind_of(raw.target.source));
        job.zip(kind).is_some_and(|(entry, kind)| !Arc::ptr_eq(&entry.job.kind, &kind))
    }
}
