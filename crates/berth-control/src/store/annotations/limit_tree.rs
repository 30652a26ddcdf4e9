//! The limits that each queue and cohort sets, and those that follow for a LocalQueue.

use std::collections::BTreeMap;
use std::iter::successors;

use berth_api::annotations::Limits;
use berth_api::resource::Key;
use berth_api::{Map, SmolStr};

use crate::base::{Source, Target, put};

#[derive(Default)]
pub(crate) struct LimitTree {
    own: BTreeMap<Target, Limits>,
    cohort_of_queue: Map<SmolStr>,
    parent_of_cohort: Map<SmolStr>,
}

impl LimitTree {
    pub(super) fn is_empty(&self) -> bool {
        self.own.is_empty()
    }

    /// Returns true if the limits in force below the object may have changed.
    pub(crate) fn set(&mut self, target: &Target, parent: &str, limits: Limits) -> bool {
        let parent = (!parent.is_empty()).then(|| SmolStr::from(parent));
        let mut moves = |parents: fn(&mut Self) -> &mut Map<SmolStr>| {
            put(parents(self), target.key.text().clone(), parent.clone()) != parent
        };
        let has_moved = match target.source {
            Source::ClusterQueue => moves(|tree| &mut tree.cohort_of_queue),
            Source::Cohort => moves(|tree| &mut tree.parent_of_cohort),
            _ => false,
        };
        let limits = Some(limits).filter(|it| *it != Limits::default());
        put(&mut self.own, target.clone(), limits.clone()) != limits || (has_moved && !self.is_empty())
    }

    /// Returns that cohort and those above it. It ends even in a cycle.
    pub(super) fn cohorts_from<'a>(&'a self, first: &'a str) -> impl Iterator<Item = &'a str> {
        let first = Some(first).filter(|name| !name.is_empty());
        successors(first, |name| self.parent_of_cohort.get(*name).map(SmolStr::as_str))
            .take(self.parent_of_cohort.len() + 1)
    }

    pub(crate) fn in_force(&self, local_queue: &Key, cluster_queue: &str) -> Limits {
        if self.is_empty() {
            return Limits::default();
        }
        let cohorts = self.cohorts_from(self.cohort_of_queue.get(cluster_queue).map_or("", SmolStr::as_str));
        let path = [Source::ClusterQueue.named(cluster_queue)]
            .into_iter()
            .chain(cohorts.map(|it| Source::Cohort.named(it)));
        let above = path.filter_map(|target| self.own.get(&target)).fold(Limits::default(), Limits::inherit);
        self.own.get(&Source::LocalQueue.at(local_queue)).into_iter().fold(above, Limits::tighten)
    }
}
