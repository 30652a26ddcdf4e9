//! Which of two reports about an object is the newer one.
//!
//! The store hears of an object from its watch and from replies to requests, in no fixed order. Resource versions of
//! one collection are increasing integers, so the larger one wins.

use std::collections::BTreeMap;

use berth_api::SmolStr;
use berth_api::resource::Key;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ObjectVersion {
    pub(crate) uid: SmolStr,
    pub(crate) version: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Heard {
    BeforeList,
    ByReply,
    ByWatch,
}

struct Known {
    object_version: ObjectVersion,
    heard: Heard,
    /// A reply said that the object is gone. That is remembered until the watch agrees, or a late event would revive
    /// it.
    gone: bool,
}

/// One collection.
#[derive(Default)]
pub(crate) struct Versions {
    known: BTreeMap<Key, Known>,
    /// The watch has reported everything up to this version.
    delivered: u64,
    listing: bool,
    loaded: bool,
    /// It cannot be listed, so no watch would keep a copy of an object up to date.
    unavailable: bool,
    generation: u64,
    /// Holds a list of this generation has yet to end.
    awaited: bool,
}

impl Versions {
    pub(crate) fn get(&self, key: &Key) -> Option<&ObjectVersion> {
        self.known.get(key).filter(|known| !known.gone).map(|known| &known.object_version)
    }

    /// Returns the copy of `key` that is already in memory, to be shared.
    pub(crate) fn shared(&self, key: Key) -> Key {
        self.known.get_key_value(&key).map_or(key, |(shared, _)| shared.clone())
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &Key> {
        self.known.iter().filter(|(_, known)| !known.gone).map(|(key, _)| key)
    }

    pub(crate) fn len(&self) -> usize {
        self.known.len()
    }

    /// The watch has reported everything up to this resource version.
    pub(crate) fn delivered(&self) -> u64 {
        self.delivered
    }

    pub(crate) fn is_loaded(&self) -> bool {
        self.loaded
    }

    /// Returns whether it is loaded, and no further list is awaited.
    pub(crate) fn is_listed(&self) -> bool {
        self.loaded && !self.awaited
    }

    pub(crate) fn is_unavailable(&self) -> bool {
        self.unavailable
    }

    pub(crate) fn generation(&self) -> u64 {
        self.generation
    }

    /// The runtime lists the collection anew whenever its generation changes.
    pub(crate) fn set_generation(&mut self, generation: u64) {
        self.generation = generation;
    }

    /// Sets the generation, and waits for its list.
    pub(crate) fn await_list(&mut self, generation: u64) {
        (self.generation, self.awaited) = (generation, true);
    }

    /// No decision waits for its list.
    pub(crate) fn assume_loaded(&mut self) {
        (self.loaded, self.awaited) = (true, false);
    }

    pub(crate) fn begin_list(&mut self) {
        self.listing = true;
        self.known.values_mut().for_each(|known| known.heard = Heard::BeforeList);
    }

    /// Returns the objects that the list shows to be gone.
    pub(crate) fn end_list(&mut self, version: u64) -> Vec<Key> {
        (self.listing, self.loaded, self.delivered) = (false, true, version);
        (self.unavailable, self.awaited) = (false, false);
        let absent = |_: &Key, known: &mut Known| match known.heard {
            Heard::BeforeList => true,
            Heard::ByReply => known.object_version.version <= version,
            Heard::ByWatch => false,
        };
        self.known.extract_if(.., absent).filter(|(_, known)| !known.gone).map(|(key, _)| key).collect()
    }

    /// Returns the objects of which nothing is known any more.
    pub(crate) fn abandon(&mut self) -> Vec<Key> {
        (self.loaded, self.unavailable, self.awaited) = (true, true, false);
        std::mem::take(&mut self.known).into_keys().collect()
    }

    /// Returns whether the store must take this version from the watch or list.
    pub(crate) fn watched(&mut self, key: &Key, object_version: &ObjectVersion) -> bool {
        if !self.listing {
            self.delivered = self.delivered.max(object_version.version);
        }
        if let Some(known) = self.known.get_mut(key) {
            // A list is a consistent read, so it overrules all that came before it, whatever the numbers.
            let outranks = object_version.version > known.object_version.version
                || (known.heard == Heard::BeforeList && *object_version != known.object_version);
            known.heard = Heard::ByWatch;
            if !outranks || (known.gone && known.object_version.uid == object_version.uid) {
                return false;
            }
        }
        self.record(key, object_version, Heard::ByWatch)
    }

    /// Returns whether the store must drop the object for this deletion from the watch.
    pub(crate) fn deleted(&mut self, key: &Key, object_version: &ObjectVersion) -> bool {
        self.delivered = self.delivered.max(object_version.version);
        let current = self.known.get(key).is_some_and(|known| known.object_version.uid == object_version.uid);
        current && self.known.remove(key).is_some_and(|known| !known.gone)
    }

    /// Returns whether the store must take this version from a reply.
    pub(crate) fn replied(&mut self, key: &Key, object_version: &ObjectVersion) -> bool {
        let newer = match self.known.get(key) {
            Some(known) => {
                object_version.version > known.object_version.version
                    && !(known.gone && known.object_version.uid == object_version.uid)
            }
            None => object_version.version > self.delivered,
        };
        newer && !self.unavailable && self.record(key, object_version, Heard::ByReply)
    }

    /// Returns whether the store must drop the object, now that a request about `uid` found nothing.
    pub(crate) fn missed(&mut self, key: &Key, uid: &str) -> bool {
        let current = self.known.get_mut(key).filter(|known| known.object_version.uid == uid);
        current.is_some_and(|known| !std::mem::replace(&mut known.gone, true))
    }

    fn record(&mut self, key: &Key, object_version: &ObjectVersion, heard: Heard) -> bool {
        self.known.insert(key.clone(), Known { object_version: object_version.clone(), heard, gone: false });
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object_version(uid: &str, version: u64) -> ObjectVersion {
        ObjectVersion { uid: uid.into(), version }
    }

    fn with_one() -> (Versions, Key) {
        let (mut versions, key) = (Versions::default(), Key::new("team", "train"));
        assert!(versions.watched(&key, &object_version("a", 5)));
        (versions, key)
    }

    #[test]
    fn a_late_watch_event_does_not_undo_a_reply() {
        let (mut versions, key) = with_one();
        assert!(versions.replied(&key, &object_version("a", 9)));
        assert!(!versions.watched(&key, &object_version("a", 7)));
        assert!(!versions.watched(&key, &object_version("a", 9)));
        assert!(versions.watched(&key, &object_version("a", 10)));
    }

    #[test]
    fn a_late_reply_does_not_revive_a_deleted_object() {
        let (mut versions, key) = with_one();
        assert!(versions.deleted(&key, &object_version("a", 8)));
        assert!(!versions.replied(&key, &object_version("a", 7)));
    }

    #[test]
    fn a_late_watch_event_does_not_revive_an_object_found_missing() {
        let (mut versions, key) = with_one();
        assert!(versions.missed(&key, "a"));
        assert!(!versions.watched(&key, &object_version("a", 6)));
        assert!(!versions.deleted(&key, &object_version("a", 7)));
        assert!(versions.watched(&key, &object_version("b", 8)));
    }

    #[test]
    fn the_end_of_a_namesake_spares_its_successor() {
        let (mut versions, key) = with_one();
        assert!(versions.replied(&key, &object_version("b", 9)));
        assert!(!versions.deleted(&key, &object_version("a", 8)));
        assert!(!versions.missed(&key, "a"));
        assert_eq!(versions.get(&key), Some(&object_version("b", 9)));
    }

    #[test]
    fn a_list_drops_what_it_lacks_unless_that_was_written_after_it() {
        let (mut versions, old) = with_one();
        let (before, after) = (old.sibling("before"), old.sibling("after"));
        versions.begin_list();
        assert!(
            versions.replied(&before, &object_version("b", 15))
                && versions.replied(&after, &object_version("c", 25))
        );
        assert_eq!(versions.end_list(20), [before, old]);
        assert!(versions.get(&after).is_some());
    }
}
