//! The few facts that webhooks need, published so that they never wait for the scheduler.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use berth_api::SmolStr;
use berth_api::resource::Key;
use berth_jobs::Kinds;

use crate::base::{CLUSTER, Source, Target, put};
use crate::store::{LimitTree, Store};
use berth_api::annotations::Limits;

const DEFAULT: &str = "default";

#[derive(Clone)]
pub struct AdmissionView(Arc<RwLock<Facts>>);

struct Facts {
    kinds: Arc<Kinds>,
    in_scope: BTreeMap<SmolStr, bool>,
    with_default_queue: BTreeSet<SmolStr>,
    has_default_class: bool,
    /// Holds the ClusterQueue of each LocalQueue, and those that have a MultiKueue check.
    routes: BTreeMap<Key, SmolStr>,
    dispatching: BTreeSet<SmolStr>,
    limits: LimitTree,
    default_pod_classes: BTreeSet<SmolStr>,
}

impl AdmissionView {
    pub(crate) fn new(kinds: Arc<Kinds>) -> Self {
        let (in_scope, with_default_queue, routes, dispatching, limits, default_pod_classes) =
            Default::default();
        Self(Arc::new(RwLock::new(Facts {
            kinds,
            in_scope,
            with_default_queue,
            has_default_class: false,
            routes,
            dispatching,
            limits,
            default_pod_classes,
        })))
    }

    pub fn kinds(&self) -> Arc<Kinds> {
        Arc::clone(&self.read().kinds)
    }

    /// Returns whether jobs in the namespace are managed, or `None` if its watch has not reported it yet.
    pub fn in_scope(&self, namespace: &str) -> Option<bool> {
        self.read().in_scope.get(namespace).copied()
    }

    /// Returns whether the namespace has a LocalQueue named `default`.
    pub fn has_default_queue(&self, namespace: &str) -> bool {
        self.read().with_default_queue.contains(namespace)
    }

    /// Returns whether there is a WorkloadPriorityClass named `default`.
    pub fn has_default_class(&self) -> bool {
        self.read().has_default_class
    }

    /// Returns whether that LocalQueue sends its jobs to worker clusters.
    pub fn dispatches(&self, local_queue: &Key) -> bool {
        let facts = self.read();
        facts.routes.get(local_queue).is_some_and(|queue| facts.dispatching.contains(queue))
    }

    pub fn limits(&self, local_queue: &Key) -> Limits {
        let facts = self.read();
        facts
            .routes
            .get(local_queue)
            .map(|queue| facts.limits.in_force(local_queue, queue))
            .unwrap_or_default()
    }

    /// Returns whether a setting of any of the namespace's queues needs to know who submits each job.
    pub fn tells_users_apart(&self, namespace: &str) -> bool {
        let facts = self.read();
        let mut routes = crate::base::in_namespace(&facts.routes, namespace);
        routes.any(|(key, queue)| facts.limits.in_force(key, queue).tells_users_apart)
    }

    /// Returns the namespaces that have a LocalQueue.
    pub fn queued_namespaces(&self) -> BTreeSet<SmolStr> {
        self.read().routes.keys().map(|key| key.namespace().into()).collect()
    }

    /// Returns whether pods get that PriorityClass without naming it.
    pub fn is_default_pod_class(&self, name: &str) -> bool {
        self.read().default_pod_classes.contains(name)
    }

    pub(super) fn set_kinds(&self, kinds: &Arc<Kinds>) {
        self.write().kinds = Arc::clone(kinds);
    }

    /// An object has been stored or has gone.
    pub(super) fn on_change(&self, store: &Store, target @ Target { source, key }: &Target) {
        let name = key.text();
        if matches!(source, Source::Cohort | Source::ClusterQueue | Source::LocalQueue) {
            let limits = store.policy(target).map(|policy| policy.limits.clone()).unwrap_or_default();
            self.write().limits.set(target, store.annotated(target).map_or("", |it| it.parent), limits);
        }
        match source {
            Source::PriorityClass => {
                set_member(&mut self.write().default_pod_classes, name, store.is_default_pod_class(name))
            }
            Source::Namespace => {
                let labels = store.namespaces().get(name);
                put(
                    &mut self.write().in_scope,
                    name.clone(),
                    labels.map(|it| berth_jobs::in_scope(store.settings(), it)),
                );
            }
            Source::WorkloadPriorityClass if name == DEFAULT => {
                self.write().has_default_class = store.workload_classes().contains_key(name)
            }
            Source::LocalQueue => {
                let (mut facts, queue) = (self.write(), store.local_queues().get(key));
                put(&mut facts.routes, key.clone(), queue.map(|it| it.spec.cluster_queue.clone()));
                if key.name() == DEFAULT {
                    set_member(&mut facts.with_default_queue, key.namespace(), queue.is_some());
                }
            }
            Source::ClusterQueue => self.publish_dispatching(store, name),
            Source::AdmissionCheck => {
                store.cluster_queues().keys().for_each(|name| self.publish_dispatching(store, name))
            }
            _ => {}
        }
    }

    fn publish_dispatching(&self, store: &Store, queue: &str) {
        let check = store.cluster_queues().get(queue).and_then(|queue| store.dispatcher_of(queue));
        set_member(
            &mut self.write().dispatching,
            queue,
            check.is_some() && store.sources().contains(&CLUSTER),
        );
    }

    fn read(&self) -> RwLockReadGuard<'_, Facts> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Facts> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

fn set_member(set: &mut BTreeSet<SmolStr>, name: &str, present: bool) {
    if present {
        set.insert(name.into())
    } else {
        set.remove(name)
    };
}
