//! An ordered map that finds the first entry whose need is met, in logarithmic time.
//!
//! It is a treap in which every node knows the least need beneath it.

use std::cmp::Ordering;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::Amount;

#[derive(Clone, Debug)]
pub(crate) struct WakeIndex<K, V> {
    root: Link<K, V>,
}

#[derive(Clone, Debug)]
pub(crate) struct Entry<K, V> {
    pub key: K,
    pub need: Amount,
    pub value: V,
    least_need: Amount,
    heap_order: u64,
    left: Link<K, V>,
    right: Link<K, V>,
}

type Link<K, V> = Option<Box<Entry<K, V>>>;

impl<K, V> Default for WakeIndex<K, V> {
    fn default() -> Self {
        Self { root: None }
    }
}

impl<K: Ord + Hash, V> WakeIndex<K, V> {
    pub(crate) fn is_empty(&self) -> bool {
        self.root.is_none()
    }

    /// The key must not be present.
    pub(crate) fn insert(&mut self, key: K, need: Amount, value: V) {
        let mut hasher = DefaultHasher::new();
        key.hash(&mut hasher);
        let (left, right) = split(self.root.take(), &key);
        let entry = Entry {
            key,
            need,
            value,
            least_need: need,
            heap_order: hasher.finish(),
            left: None,
            right: None,
        };
        self.root = join(join(left, Some(Box::new(entry))), right);
    }

    pub(crate) fn remove(&mut self, key: &K) {
        self.root = remove(self.root.take(), key);
    }

    /// Returns the first entry after `after` that needs no more than `level`.
    pub(crate) fn first_met(&self, after: Option<&K>, level: Amount) -> Option<&Entry<K, V>> {
        first_met(&self.root, after, level)
    }
}

fn first_met<'a, K: Ord, V>(
    link: &'a Link<K, V>,
    after: Option<&K>,
    level: Amount,
) -> Option<&'a Entry<K, V>> {
    let entry = link.as_deref().filter(|entry| entry.least_need <= level)?;
    if after.is_some_and(|after| entry.key <= *after) {
        return first_met(&entry.right, after, level);
    }
    first_met(&entry.left, after, level)
        .or((entry.need <= level).then_some(entry))
        .or_else(|| first_met(&entry.right, None, level))
}

fn refreshed<K, V>(mut entry: Box<Entry<K, V>>) -> Link<K, V> {
    let below = [&entry.left, &entry.right].into_iter().flatten().map(|child| child.least_need);
    entry.least_need = below.fold(entry.need, Amount::min);
    Some(entry)
}

fn split<K: Ord, V>(link: Link<K, V>, key: &K) -> (Link<K, V>, Link<K, V>) {
    let Some(mut entry) = link else { return (None, None) };
    if entry.key < *key {
        let (left, right) = split(entry.right.take(), key);
        entry.right = left;
        (refreshed(entry), right)
    } else {
        let (left, right) = split(entry.left.take(), key);
        entry.left = right;
        (left, refreshed(entry))
    }
}

fn join<K, V>(left: Link<K, V>, right: Link<K, V>) -> Link<K, V> {
    match (left, right) {
        (Some(mut left), Some(right)) if left.heap_order > right.heap_order => {
            left.right = join(left.right.take(), Some(right));
            refreshed(left)
        }
        (Some(left), Some(mut right)) => {
            right.left = join(Some(left), right.left.take());
            refreshed(right)
        }
        (left, right) => left.or(right),
    }
}

fn remove<K: Ord, V>(link: Link<K, V>, key: &K) -> Link<K, V> {
    let mut entry = link?;
    match key.cmp(&entry.key) {
        Ordering::Less => entry.left = remove(entry.left.take(), key),
        Ordering::Greater => entry.right = remove(entry.right.take(), key),
        Ordering::Equal => return join(entry.left.take(), entry.right.take()),
    }
    refreshed(entry)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    #[test]
    fn finds_what_a_scan_finds() {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let (mut index, mut model) = (WakeIndex::default(), BTreeMap::new());
        for _ in 0..5000 {
            let (key, need) = (rng.random_range(0..200), rng.random_range(0..100));
            if model.remove(&key).is_some() {
                index.remove(&key);
            } else {
                model.insert(key, need);
                index.insert(key, need, ());
            }
            let (after, level) = (rng.random_range(-1..200), rng.random_range(0..30));
            let scanned = model.range(after + 1..).find(|(_, need)| **need <= level).map(|(key, _)| *key);
            assert_eq!(index.first_met(Some(&after), level).map(|entry| entry.key), scanned);
        }
    }
}
