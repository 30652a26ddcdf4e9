//! What the `berth/` annotations of queues, cohorts and flavors set.

mod limit_tree;
mod references;

use std::collections::BTreeMap;

use berth_api::SmolStr;
use berth_api::annotations::{self, Limits, Policy};
use berth_api::field::FieldError;
use berth_api::meta::ObjectMeta;
use berth_api::resource::Key;
use berth_api::v1beta2::ResourceGroup;

pub(crate) use self::limit_tree::LimitTree;
use super::Store;
use crate::base::{Source, Target, put};

#[derive(Default)]
pub(super) struct Annotations {
    /// Holds what each object with any such annotation sets, and what is wrong with the rest.
    by_object: BTreeMap<Target, (Policy, Vec<FieldError>)>,
    limits: LimitTree,
}

/// The parts of a queue, cohort or flavor that its annotations refer to.
#[derive(Clone, Copy)]
pub(crate) struct Annotated<'a> {
    pub(crate) metadata: &'a ObjectMeta,
    /// This is its cohort, or a LocalQueue's ClusterQueue. It is empty for none.
    pub(crate) parent: &'a str,
    pub(crate) groups: &'a [ResourceGroup],
}

impl Store {
    pub(crate) fn annotated(&self, Target { source, key }: &Target) -> Option<Annotated<'_>> {
        let name = key.text();
        let (metadata, parent, groups): (_, &str, &[_]) = match source {
            Source::Cohort => self
                .cohorts
                .get(name)
                .map(|it| (&it.metadata, &*it.spec.parent_name, &*it.spec.resource_groups))?,
            Source::ClusterQueue => {
                let queue = &self.cluster_queues.get(name)?.object;
                (&queue.metadata, &queue.spec.cohort_name, &queue.spec.resource_groups)
            }
            Source::LocalQueue => {
                self.local_queues.get(key).map(|it| (&it.metadata, &*it.spec.cluster_queue, &[][..]))?
            }
            Source::Flavor => (&self.flavors.get(name)?.metadata, "", &[]),
            _ => return None,
        };
        Some(Annotated { metadata, parent, groups })
    }

    /// Reads the annotations of an object that has been stored or has gone. Returns true if any limits have changed.
    pub(crate) fn read_annotations(&mut self, target: &Target) -> bool {
        if !matches!(
            target.source,
            Source::Cohort | Source::ClusterQueue | Source::LocalQueue | Source::Flavor
        ) {
            return false;
        }
        let object = self.annotated(target);
        let read =
            object.map(|it| annotations::read(&target.source.resource().kind, &it.metadata.annotations));
        let parent = SmolStr::from(object.map_or("", |it| it.parent));
        put(&mut self.annotations.by_object, target.clone(), read.filter(|it| *it != Default::default()));
        let limits = self.policy(target).map(|policy| policy.limits.clone()).unwrap_or_default();
        self.annotations.limits.set(target, &parent, limits)
    }

    /// Returns `None` for an object that sets nothing.
    pub(crate) fn policy(&self, target: &Target) -> Option<&Policy> {
        self.annotations.by_object.get(target).map(|(policy, _)| policy)
    }

    pub(crate) fn faulty_annotations(&self, target: &Target) -> &[FieldError] {
        self.annotations.by_object.get(target).map_or(&[], |(_, faults)| faults)
    }

    /// Returns the limits for the jobs of that LocalQueue in that ClusterQueue.
    pub(crate) fn limits(&self, local_queue: &Key, cluster_queue: &str) -> Limits {
        self.annotations.limits.in_force(local_queue, cluster_queue)
    }

    pub(crate) fn has_limits(&self) -> bool {
        !self.annotations.limits.is_empty()
    }

    pub(crate) fn cohorts_above<'a>(&'a self, parent: &'a str) -> impl Iterator<Item = &'a str> {
        self.annotations.limits.cohorts_from(parent)
    }
}
