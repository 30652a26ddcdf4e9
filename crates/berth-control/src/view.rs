//! The few facts that webhooks need, published so that they never wait for the scheduler.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use berth_api::SmolStr;
use berth_api::resource::Key;
use berth_jobs::Kinds;

#[derive(Clone)]
pub struct AdmissionView(Arc<RwLock<Facts>>);

pub(crate) struct Facts {
    pub(crate) kinds: Arc<Kinds>,
    pub(crate) in_scope: BTreeMap<SmolStr, bool>,
    pub(crate) with_default_queue: BTreeSet<SmolStr>,
    pub(crate) has_default_class: bool,
    /// The ClusterQueue of each LocalQueue, and those that have a MultiKueue check.
    pub(crate) routes: BTreeMap<Key, SmolStr>,
    pub(crate) dispatching: BTreeSet<SmolStr>,
}

impl AdmissionView {
    pub(crate) fn new(kinds: Arc<Kinds>) -> Self {
        let (in_scope, with_default_queue, routes, dispatching) = Default::default();
        Self(Arc::new(RwLock::new(Facts {
            kinds,
            in_scope,
            with_default_queue,
            has_default_class: false,
            routes,
            dispatching,
        })))
    }

    pub fn kinds(&self) -> Arc<Kinds> {
        Arc::clone(&self.read().kinds)
    }

    /// Whether jobs in the namespace are managed; `None` if its watch has not reported it yet.
    pub fn in_scope(&self, namespace: &str) -> Option<bool> {
        self.read().in_scope.get(namespace).copied()
    }

    /// Whether the namespace has a LocalQueue named `default`.
    pub fn has_default_queue(&self, namespace: &str) -> bool {
        self.read().with_default_queue.contains(namespace)
    }

    /// Whether there is a WorkloadPriorityClass named `default`.
    pub fn has_default_class(&self) -> bool {
        self.read().has_default_class
    }

    /// Whether that LocalQueue sends its jobs to worker clusters.
    pub fn dispatches(&self, local_queue: &Key) -> bool {
        let facts = self.read();
        facts.routes.get(local_queue).is_some_and(|queue| facts.dispatching.contains(queue))
    }

    fn read(&self) -> RwLockReadGuard<'_, Facts> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn write(&self) -> RwLockWriteGuard<'_, Facts> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}
