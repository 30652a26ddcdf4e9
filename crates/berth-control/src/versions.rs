//! Which of two reports about an object is the newer one.
//!
//! The index hears of an object from its watch and from replies to requests, in no fixed order.
//! Resource versions of one collection are increasing integers, so the larger one wins.

use std::collections::BTreeMap;

use berth_api::SmolStr;
use berth_api::resource::Key;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stamp {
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
    stamp: Stamp,
    heard: Heard,
    /// A reply said so. It is remembered until the watch agrees, or a late event would revive it.
    gone: bool,
}

/// One collection.
#[derive(Default)]
pub(crate) struct Versions {
    known: BTreeMap<Key, Known>,
    /// The watch has reported everything up to this version.
    pub(crate) delivered: u64,
    listing: bool,
    pub(crate) loaded: bool,
    /// It cannot be listed, so no watch would keep a copy of an object up to date.
    pub(crate) unavailable: bool,
    pub(crate) edition: u64,
    /// A list of this edition has yet to end.
    pub(crate) awaited: bool,
}

impl Versions {
    pub(crate) fn get(&self, key: &Key) -> Option<&Stamp> {
        self.known.get(key).filter(|known| !known.gone).map(|known| &known.stamp)
    }

    /// The copy of `key` that is already in memory, to be shared.
    pub(crate) fn shared(&self, key: Key) -> Key {
        self.known.get_key_value(&key).map_or(key, |(shared, _)| shared.clone())
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &Key> {
        self.known.iter().filter(|(_, known)| !known.gone).map(|(key, _)| key)
    }

    pub(crate) fn len(&self) -> usize {
        self.known.len()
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
            Heard::ByReply => known.stamp.version <= version,
            Heard::ByWatch => false,
        };
        self.known.extract_if(.., absent).filter(|(_, known)| !known.gone).map(|(key, _)| key).collect()
    }

    /// Returns the objects of which nothing is known any more.
    pub(crate) fn abandon(&mut self) -> Vec<Key> {
        (self.loaded, self.unavailable, self.awaited) = (true, true, false);
        std::mem::take(&mut self.known).into_keys().collect()
    }

    /// Whether the index must take this version from the watch or list.
    pub(crate) fn watched(&mut self, key: &Key, stamp: &Stamp) -> bool {
        if !self.listing {
            self.delivered = self.delivered.max(stamp.version);
        }
        if let Some(known) = self.known.get_mut(key) {
            // A list is a consistent read, so it overrules all that came before it, whatever the numbers.
            let outranks = stamp.version > known.stamp.version
                || (known.heard == Heard::BeforeList && *stamp != known.stamp);
            known.heard = Heard::ByWatch;
            if !outranks || (known.gone && known.stamp.uid == stamp.uid) {
                return false;
            }
        }
        self.record(key, stamp, Heard::ByWatch)
    }

    /// Whether the index must drop the object for this deletion from the watch.
    pub(crate) fn deleted(&mut self, key: &Key, stamp: &Stamp) -> bool {
        self.delivered = self.delivered.max(stamp.version);
        let current = self.known.get(key).is_some_and(|known| known.stamp.uid == stamp.uid);
        current && self.known.remove(key).is_some_and(|known| !known.gone)
    }

    /// Whether the index must take this version from a reply.
    pub(crate) fn replied(&mut self, key: &Key, stamp: &Stamp) -> bool {
        let newer = match self.known.get(key) {
            Some(known) => {
                stamp.version > known.stamp.version && !(known.gone && known.stamp.uid == stamp.uid)
            }
            None => stamp.version > self.delivered,
        };
        newer && !self.unavailable && self.record(key, stamp, Heard::ByReply)
    }

    /// Whether the index must drop the object, now that a request about `uid` found nothing.
    pub(crate) fn missed(&mut self, key: &Key, uid: &str) -> bool {
        let current = self.known.get_mut(key).filter(|known| known.stamp.uid == uid);
        current.is_some_and(|known| !std::mem::replace(&mut known.gone, true))
    }

    fn record(&mut self, key: &Key, stamp: &Stamp, heard: Heard) -> bool {
        self.known.insert(key.clone(), Known { stamp: stamp.clone(), heard, gone: false });
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stamp(uid: &str, version: u64) -> Stamp {
        Stamp { uid: uid.into(), version }
    }

    fn with_one() -> (Versions, Key) {
        let (mut versions, key) = (Versions::default(), Key::new("team", "train"));
        assert!(versions.watched(&key, &stamp("a", 5)));
        (versions, key)
    }

    #[test]
    fn a_late_watch_event_does_not_undo_a_reply() {
        let (mut versions, key) = with_one();
        assert!(versions.replied(&key, &stamp("a", 9)));
        assert!(!versions.watched(&key, &stamp("a", 7)));
        assert!(!versions.watched(&key, &stamp("a", 9)));
        assert!(versions.watched(&key, &stamp("a", 10)));
    }

    #[test]
    fn a_late_reply_does_not_revive_a_deleted_object() {
        let (mut versions, key) = with_one();
        assert!(versions.deleted(&key, &stamp("a", 8)));
        assert!(!versions.replied(&key, &stamp("a", 7)));
    }

    #[test]
    fn a_late_watch_event_does_not_revive_an_object_found_missing() {
        let (mut versions, key) = with_one();
        assert!(versions.missed(&key, "a"));
        assert!(!versions.watched(&key, &stamp("a", 6)));
        assert!(!versions.deleted(&key, &stamp("a", 7)));
        assert!(versions.watched(&key, &stamp("b", 8)));
    }

    #[test]
    fn the_end_of_a_namesake_spares_its_successor() {
        let (mut versions, key) = with_one();
        assert!(versions.replied(&key, &stamp("b", 9)));
        assert!(!versions.deleted(&key, &stamp("a", 8)));
        assert!(!versions.missed(&key, "a"));
        assert_eq!(versions.get(&key), Some(&stamp("b", 9)));
    }

    #[test]
    fn a_list_drops_what_it_lacks_unless_that_was_written_after_it() {
        let (mut versions, old) = with_one();
        let (before, after) = (old.sibling("before"), old.sibling("after"));
        versions.begin_list();
        assert!(versions.replied(&before, &stamp("b", 15)) && versions.replied(&after, &stamp("c", 25)));
        assert_eq!(versions.end_list(20), [before, old]);
        assert!(versions.get(&after).is_some());
    }
}
