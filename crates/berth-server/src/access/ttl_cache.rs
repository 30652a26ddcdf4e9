//! A cache whose entries expire.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ring::digest::{SHA256, digest};
use tokio::time::Instant;

const CAPACITY: usize = 4096;

/// The key is a hash of the question, so that no token is kept.
type Answers<T> = HashMap<Vec<u8>, (Instant, T)>;

#[derive(Default)]
pub(crate) struct TtlCache<T>(Mutex<Answers<T>>);

impl<T: Clone> TtlCache<T> {
    pub(crate) fn get(&self, question: &str) -> Option<T> {
        let answers = self.answers();
        let (expiry, answer) = answers.get(&hash(question))?;
        (Instant::now() < *expiry).then(|| answer.clone())
    }

    pub(crate) fn put(&self, question: &str, answer: T, lifetime: Duration) {
        let mut answers = self.answers();
        // Clearing the cache costs each caller one more review.
        if answers.len() >= CAPACITY {
            answers.clear();
        }
        answers.insert(hash(question), (Instant::now() + lifetime, answer));
    }

    fn answers(&self) -> MutexGuard<'_, Answers<T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn hash(question: &str) -> Vec<u8> {
    digest(&SHA256, question.as_bytes()).as_ref().to_vec()
}
