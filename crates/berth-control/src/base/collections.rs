//! Small helpers over ordered maps.

use std::collections::BTreeMap;

use berth_api::resource::Key;

pub(crate) fn in_namespace<'a, T>(
    objects: &'a BTreeMap<Key, T>,
    namespace: &'a str,
) -> impl Iterator<Item = (&'a Key, &'a T)> {
    objects.range(Key::new(namespace, "")..).take_while(move |(key, _)| key.namespace() == namespace)
}

/// Sorted pairs. A set for each key would cost far more, as most keys have one value.
pub(crate) struct Multimap<K, V>(std::collections::BTreeSet<(K, Option<V>)>);

impl<K, V> Default for Multimap<K, V> {
    fn default() -> Self {
        Self(std::collections::BTreeSet::new())
    }
}

impl<K: Ord + Clone, V: Ord> Multimap<K, V> {
    pub(crate) fn set(&mut self, key: &K, value: V, present: bool) {
        let pair = (key.clone(), Some(value));
        if present {
            self.0.insert(pair)
        } else {
            self.0.remove(&pair)
        };
    }

    pub(crate) fn get<'a>(&'a self, key: &K) -> impl Iterator<Item = &'a V> + use<'a, K, V> {
        let key = key.clone();
        self.from(key.clone()).take_while(move |(own, _)| **own == key).map(|(_, value)| value)
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &V> {
        self.0.iter().filter_map(|(_, value)| value.as_ref())
    }

    /// Returns every pair from that key on.
    pub(crate) fn from(&self, key: K) -> impl Iterator<Item = (&K, &V)> {
        self.0.range((key, None)..).filter_map(|(key, value)| Some((key, value.as_ref()?)))
    }
}

/// Stores or removes a value, and returns the one before.
pub(crate) fn put<K: Ord, V>(
    map: &mut std::collections::BTreeMap<K, V>,
    key: K,
    value: Option<V>,
) -> Option<V> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    }
}
