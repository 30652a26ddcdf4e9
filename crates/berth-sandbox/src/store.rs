//! The objects, their recent history, and everyone who is told of changes.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use jiff::Timestamp;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::Settings;
use crate::admission::Hooks;
use crate::catalog::{Catalog, Resource};
use crate::collector::Collector;
use crate::error::{Error, Result};
use crate::fields::entry::{Entry, Managed};
use crate::json::Json;
use crate::kinds;
use crate::selector::Filter;
use crate::webhook::Caller;

/// One stored change. Objects are in their storage version, without `managedFields`.
#[derive(Clone, Debug)]
pub struct Change {
    /// The plural, and the group if there is one: `pods`, `jobs.batch`. Both kinds of Event are `events`.
    pub resource: Arc<str>,
    /// The resourceVersion that the change made.
    pub revision: u64,
    /// The server's wall time.
    pub time: Timestamp,
    /// Absent for a creation.
    pub old: Option<Arc<Value>>,
    /// Absent for a removal.
    pub new: Option<Arc<Value>>,
}

pub(crate) struct Stored {
    pub value: Arc<Value>,
    pub entries: Vec<Entry>,
    json: OnceLock<Bytes>,
}

impl Stored {
    pub(crate) fn new(value: Value, entries: Vec<Entry>) -> Arc<Self> {
        Arc::new(Self { value: Arc::new(value), entries, json: OnceLock::new() })
    }

    pub(crate) fn at_revision(mut value: Value, entries: Vec<Entry>, revision: u64) -> Arc<Self> {
        value.set(&["metadata", "resourceVersion"], revision.to_string());
        Self::new(value, entries)
    }

    pub(crate) fn managed(&self) -> Managed<'_> {
        Managed(&self.value, &self.entries)
    }

    pub(crate) fn json(&self) -> &Bytes {
        self.json.get_or_init(|| serde_json::to_vec(&self.managed()).unwrap_or_default().into())
    }

    pub(crate) fn key(&self) -> String {
        key(self.value.namespace(), self.value.name())
    }
}

pub(crate) fn key(namespace: &str, name: &str) -> String {
    [namespace, "/", name].concat()
}

pub(crate) struct Transition {
    pub revision: u64,
    pub old: Option<Arc<Stored>>,
    pub new: Option<Arc<Stored>>,
}

pub(crate) type Objects = BTreeMap<String, Arc<Stored>>;

/// Returns false when it wants no more.
type Observer = Box<dyn FnMut(&Change) -> bool + Send>;

#[derive(Default)]
struct Collection {
    objects: Objects,
    history: VecDeque<Arc<Transition>>,
    /// History is complete for every revision after this one.
    forgotten: u64,
    watchers: Vec<(Filter, mpsc::Sender<Arc<Transition>>)>,
}

pub(crate) struct State {
    pub settings: Settings,
    pub revision: u64,
    pub catalog: Arc<Catalog>,
    pub hooks: Arc<Hooks>,
    pub collector: Collector,
    pub caller: Option<Caller>,
    /// The beginning of the paths that another server answers.
    pub extension: Option<(String, crate::sandbox::Extension)>,
    pub observers: Vec<Observer>,
    collections: BTreeMap<Arc<str>, Collection>,
    origin: Instant,
    random: ChaCha8Rng,
}

impl State {
    pub(crate) fn new(settings: Settings) -> Self {
        let mut state = Self::empty(settings, 1, kinds::builtin_catalog());
        for name in ["default", "kube-node-lease", "kube-public", "kube-system"] {
            let mut namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
            state.stamp(&mut namespace);
            (kinds::core::NAMESPACE.prepare)(&mut namespace);
            (kinds::core::NAMESPACE.defaults)(&mut namespace);
            state.save(&"namespaces".into(), namespace, Vec::new());
        }
        state
    }

    fn empty(settings: Settings, revision: u64, catalog: Arc<Catalog>) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(settings.seed);
        // A fork with its parent's seed must not repeat its parent's uids.
        random.set_stream(revision);
        Self {
            settings,
            revision,
            catalog,
            hooks: Arc::default(),
            collector: Collector::default(),
            caller: None,
            extension: None,
            observers: Vec::new(),
            collections: BTreeMap::new(),
            origin: Instant::now(),
            random,
        }
    }

    pub(crate) fn fork(&self, settings: Settings) -> Self {
        let copy = |from: &Collection| Collection {
            objects: from.objects.clone(),
            forgotten: self.revision,
            ..Collection::default()
        };
        Self {
            hooks: self.hooks.clone(),
            collector: self.collector.clone(),
            collections: self.collections.iter().map(|(name, from)| (name.clone(), copy(from))).collect(),
            ..Self::empty(settings, self.revision, self.catalog.clone())
        }
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.settings.start.checked_add(self.origin.elapsed()).unwrap_or(Timestamp::MAX)
    }

    pub(crate) fn now_in_seconds(&self) -> Timestamp {
        Timestamp::from_second(self.now().as_second()).unwrap_or_default()
    }

    pub(crate) fn new_uid(&mut self) -> String {
        let hex = format!("{:032x}", self.random.random::<u128>());
        format!("{}-{}-4{}-a{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
    }

    /// Gives a new object its uid, creation time and, if it asks for one, its name.
    pub(crate) fn stamp(&mut self, object: &mut Value) {
        const LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
        object.set(&["metadata", "uid"], self.new_uid());
        object.set(&["metadata", "creationTimestamp"], self.now_in_seconds().to_string());
        let prefix = object.meta("generateName").text();
        if object.name().is_empty() && !prefix.is_empty() {
            let suffix = (0..5).map(|_| char::from(LETTERS[self.random.random_range(0..LETTERS.len())]));
            let name: String = prefix.chars().take(58).chain(suffix).collect();
            object.set(&["metadata", "name"], name);
        }
    }

    pub(crate) fn get(&self, resource: &str, key: &str) -> Option<&Arc<Stored>> {
        self.collections.get(resource)?.objects.get(key)
    }

    /// Whether `stored` is still the newest version of its object.
    pub(crate) fn is_current(&self, resource: &str, stored: &Arc<Stored>) -> bool {
        self.get(resource, &stored.key()).is_some_and(|newest| Arc::ptr_eq(newest, stored))
    }

    /// An empty namespace means all of them.
    pub(crate) fn objects<'a>(
        &'a self,
        resource: &str,
        namespace: &'a str,
    ) -> impl Iterator<Item = &'a Arc<Stored>> + use<'a> {
        self.collections
            .get(resource)
            .into_iter()
            .flat_map(move |collection| scan(&collection.objects, namespace, ""))
    }

    pub(crate) fn changes_since(&self, resource: &str, revision: u64) -> Result<Vec<Arc<Transition>>> {
        let Some(collection) = self.collections.get(resource) else { return Ok(Vec::new()) };
        if revision < collection.forgotten {
            return Err(Error::expired(format_args!(
                "too old resource version: {revision} ({})",
                collection.forgotten
            )));
        }
        let start = collection.history.partition_point(|transition| transition.revision <= revision);
        Ok(collection.history.range(start..).cloned().collect())
    }

    /// Lends `read` a resource's objects as they were at `revision`.
    pub(crate) fn read_at<T>(
        &self,
        resource: &str,
        revision: u64,
        read: impl FnOnce(&Objects) -> T,
    ) -> Result<T> {
        let Some(collection) = self.collections.get(resource) else { return Ok(read(&Objects::new())) };
        let mut objects = std::borrow::Cow::Borrowed(&collection.objects);
        for transition in self.changes_since(resource, revision)?.iter().rev() {
            match (&transition.old, &transition.new) {
                (Some(old), _) => objects.to_mut().insert(old.key(), old.clone()),
                (None, new) => new.as_ref().and_then(|new| objects.to_mut().remove(&new.key())),
            };
        }
        Ok(read(&objects))
    }

    pub(crate) fn subscribe(
        &mut self,
        resource: &Arc<str>,
        filter: Filter,
    ) -> mpsc::Receiver<Arc<Transition>> {
        let (sender, receiver) = mpsc::channel(self.settings.watch_backlog.clamp(1, 1 << 24));
        let watchers = &mut self.collections.entry(resource.clone()).or_default().watchers;
        watchers.retain(|(_, sender)| !sender.is_closed());
        watchers.push((filter, sender));
        receiver
    }

    /// Starts serving a resource, or changes how. Watchers reconnect if its versions changed.
    pub(crate) fn install(&mut self, resource: Arc<Resource>) {
        let replaced = Arc::make_mut(&mut self.catalog).insert(resource.name.clone(), resource.clone());
        if replaced.is_some_and(|old| !Arc::ptr_eq(&old.versions, &resource.versions)) {
            self.collections.entry(resource.name.clone()).or_default().watchers.clear();
        }
    }

    pub(crate) fn save(&mut self, resource: &Arc<str>, value: Value, entries: Vec<Entry>) -> Arc<Stored> {
        let stored = Stored::at_revision(value, entries, self.revision + 1);
        self.commit(resource, stored.key(), Some(stored.clone()));
        stored
    }

    /// Stores `new`, which carries the next revision, or removes the object.
    pub(crate) fn commit(&mut self, resource: &Arc<str>, key: String, new: Option<Arc<Stored>>) {
        self.revision += 1;
        let collection = self.collections.entry(resource.clone()).or_default();
        let old = match &new {
            Some(new) => collection.objects.insert(key.clone(), new.clone()),
            None => collection.objects.remove(&key),
        };
        let [old_value, new_value] =
            [&old, &new].map(|side| side.as_ref().map(|stored| stored.value.clone()));
        collection.publish(Transition { revision: self.revision, old, new }, self.settings.watch_history);
        let change = Change {
            resource: resource.clone(),
            revision: self.revision,
            time: self.now(),
            old: old_value,
            new: new_value,
        };
        self.observers.retain_mut(|observer| observer(&change));
        self.collector.note(&change, key);
        if resource.ends_with("webhookconfigurations.admissionregistration.k8s.io") {
            self.hooks = Arc::new(Hooks::read(self));
        } else if let (kinds::DEFINITIONS, Some(definition), None) = (&**resource, &change.old, &change.new) {
            Arc::make_mut(&mut self.catalog).remove(definition.name());
            self.collections.remove(definition.name());
        }
    }
}

impl Collection {
    fn publish(&mut self, transition: Transition, history_length: usize) {
        let transition = Arc::new(transition);
        self.watchers.retain(|(filter, sender)| {
            let concerned =
                transition.old.iter().chain(&transition.new).any(|side| filter.matches(&side.value));
            !concerned || sender.try_send(transition.clone()).is_ok()
        });
        self.history.push_back(transition);
        if self.history.len() > history_length
            && let Some(oldest) = self.history.pop_front()
        {
            self.forgotten = oldest.revision;
        }
    }
}

/// The objects of a namespace (or of all) whose keys come after `after`.
pub(crate) fn scan<'a>(
    objects: &'a Objects,
    namespace: &'a str,
    after: &str,
) -> impl Iterator<Item = &'a Arc<Stored>> + use<'a> {
    let first = if namespace.is_empty() { String::new() } else { key(namespace, "") };
    let range = objects.range::<str, _>((Bound::Excluded(after.max(&first)), Bound::Unbounded));
    range.take_while(move |(key, _)| key.starts_with(&first)).map(|(_, stored)| stored)
}
