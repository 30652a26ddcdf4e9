//! Garbage collection, and the emptying of deleted namespaces and CRDs. It runs at the end of the request
//! that gave it work, and calls no webhooks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value;

use crate::catalog::split_api_version;
use crate::deletion::{DEFINITION_CLEANUP, Deletion, FOREGROUND, ORPHAN, Propagation, is_released};
use crate::json::Json;
use crate::kinds::DEFINITIONS;
use crate::store::{self, Change, State, Stored};

/// A resource's name and an object's key.
type Place = (Arc<str>, String);

#[derive(Clone, Default)]
pub(crate) struct Collector {
    by_uid: BTreeMap<String, Place>,
    dependents: BTreeMap<String, BTreeSet<Place>>,
    unexamined: BTreeSet<Place>,
}

fn owners(object: &Value) -> &[Value] {
    object.meta("ownerReferences").items()
}

impl Collector {
    pub(crate) fn note(&mut self, change: &Change, key: String) {
        let place = (change.resource.clone(), key);
        let [old, new] = [&change.old, &change.new].map(|side| side.as_deref().unwrap_or(&Value::Null));
        if old.is_null() {
            self.by_uid.insert(new.uid().into(), place.clone());
        }
        if new.is_null() {
            self.by_uid.remove(old.uid());
            self.unexamined.insert(("namespaces".into(), store::key("", old.namespace())));
            self.unexamined.insert((DEFINITIONS.into(), store::key("", &change.resource)));
        }
        if owners(old) != owners(new) {
            self.move_edges(&place, owners(old), owners(new));
        }
        if new.is_null() || new.is_deleting() {
            self.unexamined.extend(self.dependents_of(old.uid()));
            self.unexamined.insert(place);
        }
    }

    fn move_edges(&mut self, place: &Place, old: &[Value], new: &[Value]) {
        for uid in old.iter().map(|owner| owner["uid"].text()) {
            self.unexamined.extend(self.by_uid.get(uid).cloned());
            if self.dependents.get_mut(uid).is_some_and(|places| places.remove(place) && places.is_empty()) {
                self.dependents.remove(uid);
            }
        }
        for owner in new {
            self.dependents.entry(owner["uid"].text().into()).or_default().insert(place.clone());
        }
        self.unexamined.insert(place.clone());
    }

    fn dependents_of(&self, uid: &str) -> Vec<Place> {
        self.dependents.get(uid).into_iter().flatten().cloned().collect()
    }
}

#[derive(PartialEq)]
enum Owner {
    Present,
    /// Being deleted in the foreground.
    Waiting,
    Gone,
}

impl State {
    pub(crate) fn collect(&mut self) {
        while let Some(place) = self.collector.unexamined.pop_first() {
            let Some(stored) = self.at(&place) else { continue };
            let object = &*stored.value;
            match (&*place.0, object.is_deleting()) {
                (DEFINITIONS, true) => self.empty_definition(&place, object),
                _ if !self.settings.collect_garbage => {}
                (_, true) if object.meta("finalizers").lists(ORPHAN) => {
                    self.orphan_dependents(&place, object)
                }
                (_, true) if object.meta("finalizers").lists(FOREGROUND) => {
                    self.await_dependents(&place, object)
                }
                ("namespaces", true) => self.empty_namespace(&place, object),
                (_, true) => {}
                (_, false) => self.follow_owners(&place, object),
            }
        }
    }

    fn at(&self, (resource, key): &Place) -> Option<Arc<Stored>> {
        self.get(resource, key).cloned()
    }

    /// Keeps the items of one list that pass, and lets the object go if that releases it.
    fn retain(&mut self, place: &Place, list: &[&str], keep: impl Fn(&Value) -> bool) {
        let Some(stored) = self.at(place) else { return };
        let items = stored.value.at(list).items();
        if items.iter().all(&keep) {
            return;
        }
        let mut object = Value::clone(&stored.value);
        object.set_list(list, items.iter().filter(|item| keep(item)).cloned().collect());
        if is_released(&place.0, &object) {
            self.commit(&place.0, place.1.clone(), None);
        } else {
            let entries = crate::fields::manager::after_removal(&self.catalog[&place.0], &stored, &object);
            self.save(&place.0, object, entries);
        }
    }

    fn drop_finalizer(&mut self, place: &Place, finalizer: &str) {
        self.retain(place, &["metadata", "finalizers"], |name| name != finalizer);
    }

    fn delete_at(&mut self, place: &Place, propagation: Propagation) {
        if let Some((resource, stored)) = self.catalog.get(&place.0).cloned().zip(self.at(place)) {
            self.delete(
                &resource,
                &stored,
                Deletion { propagation: Some(propagation), ..Deletion::default() },
            );
        }
    }

    fn orphan_dependents(&mut self, place: &Place, object: &Value) {
        for dependent in self.collector.dependents_of(object.uid()) {
            self.retain(&dependent, &["metadata", "ownerReferences"], |owner| owner["uid"] != object.uid());
        }
        self.drop_finalizer(place, ORPHAN);
    }

    fn await_dependents(&mut self, place: &Place, object: &Value) {
        let blocks = |owner: &Value| owner["uid"] == object.uid() && owner["blockOwnerDeletion"] == true;
        let mut dependents = self.collector.dependents.get(object.uid()).into_iter().flatten();
        if !dependents.any(|other| {
            other != place && self.at(other).is_some_and(|s| owners(&s.value).iter().any(blocks))
        }) {
            self.drop_finalizer(place, FOREGROUND);
        }
    }

    fn owner(&self, reference: &Value) -> Owner {
        let group = |api_version| split_api_version(api_version).0;
        match self.collector.by_uid.get(reference["uid"].text()).and_then(|place| self.at(place)) {
            Some(owner) if owner.value.is_deleting() && owner.value.meta("finalizers").lists(FOREGROUND) => {
                Owner::Waiting
            }
            Some(_) => Owner::Present,
            // The real collector cannot look up an owner of an unknown kind, so it leaves the dependent.
            None if !self.catalog.values().any(|resource| {
                reference["kind"] == resource.kind
                    && resource
                        .versions
                        .iter()
                        .any(|v| group(&v.api_version) == group(reference["apiVersion"].text()))
            }) =>
            {
                Owner::Present
            }
            None => Owner::Gone,
        }
    }

    fn follow_owners(&mut self, place: &Place, object: &Value) {
        let present: Vec<_> =
            owners(object).iter().filter(|owner| self.owner(owner) == Owner::Present).collect();
        if !present.is_empty() || owners(object).is_empty() {
            return self.retain(place, &["metadata", "ownerReferences"], |owner| present.contains(&owner));
        }
        let awaited = owners(object).iter().any(|owner| self.owner(owner) == Owner::Waiting);
        let finalizers = object.meta("finalizers");
        let propagation = if finalizers.lists(FOREGROUND)
            || (awaited && self.collector.dependents.contains_key(object.uid()))
        {
            Propagation::Foreground
        } else if finalizers.lists(ORPHAN) {
            Propagation::Orphan
        } else {
            Propagation::Background
        };
        self.delete_at(place, propagation);
    }

    /// Deletes a resource's objects, and tells whether none is left.
    fn delete_all(&mut self, resource: &Arc<str>, namespace: &str) -> bool {
        let living = self.objects(resource, namespace).filter(|stored| !stored.value.is_deleting());
        for key in living.map(|stored| stored.key()).collect::<Vec<_>>() {
            self.delete_at(&(resource.clone(), key), Propagation::Background);
        }
        self.objects(resource, namespace).next().is_none()
    }

    fn empty_namespace(&mut self, place: &Place, namespace: &Value) {
        let catalog = self.catalog.clone();
        let unfinished =
            catalog.values().filter(|r| r.namespaced && !self.delete_all(&r.name, namespace.name())).count();
        if unfinished == 0 {
            self.retain(place, &["spec", "finalizers"], |name| name != "kubernetes");
        }
    }

    fn empty_definition(&mut self, place: &Place, definition: &Value) {
        if self.delete_all(&definition.name().into(), "") {
            self.retain(place, &["metadata", "finalizers"], |name| {
                ![DEFINITION_CLEANUP, ORPHAN, FOREGROUND].contains(&name.text())
            });
        }
    }
}
