//! Descriptions of job kinds, and the sources that come and go with them.

use std::sync::Arc;

use berth_api::field::{FieldError, Path};
use berth_api::gates::Gate;
use berth_api::resource::Key;
use jiff::Timestamp;

use super::Arrival;
use crate::control::Control;
use crate::source::Source;

impl Control {
    pub(super) fn set_description(&mut self, arrival: &Arrival) -> Result<(), FieldError> {
        let name = arrival.target.key.name();
        self.index.descriptions.store(name, &arrival.value()?);
        self.adopt_kinds(arrival.now);
        let problem = self.index.descriptions.status(name).and_then(|status| status.problem);
        problem.map_or(Ok(()), |problem| Err(FieldError::malformed(Path::default(), problem)))
    }

    /// While ConfigMaps cannot be listed, the kinds stay as they are.
    pub(super) fn remove_description(&mut self, key: &Key, now: Timestamp) {
        if self.versions.get(&Source::KindDescription).is_some_and(|versions| !versions.unavailable) {
            self.index.descriptions.retain(|name| name != key.name());
            self.adopt_kinds(now);
        }
    }

    pub(super) fn drop_unlisted_descriptions(&mut self, now: Timestamp) {
        let Some(versions) = self.versions.get(&Source::KindDescription) else { return };
        self.index.descriptions.retain(|name| versions.keys().any(|key| key.name() == name));
        self.adopt_kinds(now);
    }

    fn adopt_kinds(&mut self, now: Timestamp) {
        // One ConfigMap's standing may hang on another's.
        let config_maps = self.versions.get(&Source::KindDescription).into_iter().flat_map(|it| it.keys());
        let config_maps: Vec<_> = config_maps.map(|key| Source::KindDescription.at(key)).collect();
        config_maps.into_iter().for_each(|target| self.touch(target));
        let kinds = Arc::new(self.kinds.with_described(self.index.descriptions.in_force()));
        if kinds.all().map(Arc::as_ptr).eq(self.kinds.all().map(Arc::as_ptr)) {
            return;
        }
        let sources = Self::wanted_sources(&kinds, self.versions.contains_key(&Source::Node));
        let before: Vec<_> = sources
            .iter()
            .map(|source| self.kind_of(*source).filter(|_| self.sources.contains(source)))
            .collect();
        self.view.write().kinds = Arc::clone(&kinds);
        self.kinds = kinds;
        self.sources_edition += 1;
        for (source, before) in sources.iter().zip(before) {
            if before.as_ref().map(Arc::as_ptr) != self.kind_of(*source).as_ref().map(Arc::as_ptr) {
                self.versions.entry(*source).or_default().edition = self.sources_edition;
            }
        }
        let dropped: Vec<_> = self.versions.extract_if(.., |source, _| !sources.contains(source)).collect();
        for (source, mut versions) in dropped {
            versions.abandon().iter().for_each(|key| self.forget(&source.at(key), now));
        }
        self.sources = sources;
        self.index
            .workloads
            .link_described(&self.sources, self.settings.gates.enabled(Gate::ReclaimablePods));
        // Any job may have gained or lost a parent. While lists load, their end sees to this.
        if self.is_current() {
            self.start_afresh();
        }
    }

    /// Whether the index has this job as an earlier description of its kind read it.
    pub(super) fn is_misread(&self, arrival: &Arrival) -> bool {
        let (job, kind) = (self.index.jobs.get(arrival.target), self.kind_of(arrival.target.source));
        job.zip(kind).is_some_and(|(entry, kind)| !Arc::ptr_eq(&entry.job.kind, &kind))
    }
}
