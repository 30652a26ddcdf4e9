//! One shared copy of each distinct value.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;

/// Unused values are dropped whenever the pool has grown by a quarter.
#[derive(Debug)]
pub struct Pool<T: ?Sized> {
    values: HashSet<Arc<T>>,
    sweep_at: usize,
}

impl<T: ?Sized> Clone for Pool<T> {
    /// A copy starts empty, so that it costs nothing and keeps nothing alive.
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl<T: ?Sized> Default for Pool<T> {
    fn default() -> Self {
        Self { values: HashSet::new(), sweep_at: 0 }
    }
}

impl<T: ?Sized + Eq + Hash> Pool<T> {
    pub fn share(&mut self, value: Arc<T>) -> Arc<T> {
        if let Some(shared) = self.values.get(&value) {
            return Arc::clone(shared);
        }
        if self.values.len() >= self.sweep_at {
            self.values.retain(|value| Arc::strong_count(value) > 1);
            self.sweep_at = self.values.len() * 5 / 4 + 64;
            self.values.shrink_to(self.sweep_at);
        }
        self.values.insert(Arc::clone(&value));
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_values_are_shared_and_unused_ones_let_go() {
        let mut pool = Pool::default();
        let kept = pool.share(Arc::new(0));
        (1..10_000).for_each(|value| drop(pool.share(Arc::new(value))));
        assert!(Arc::ptr_eq(&kept, &pool.share(Arc::new(0))));
        assert!(pool.values.len() < 100);
    }
}
