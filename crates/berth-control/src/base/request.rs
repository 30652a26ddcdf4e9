//! A call to the API server, and the ways in which it fails.

use std::time::Duration;

use berth_api::resource::{Key, Resource};
use jiff::Timestamp;
use serde_json::Value;

use super::work_queue::Failures;

/// The API server is told to give up on a request after this long at most.
pub const LONGEST_REQUEST: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub verb: Verb,
    pub resource: Resource,
    pub key: Key,
    /// It goes to the status subresource.
    pub status: bool,
    /// It passes all checks, and is not stored.
    pub dry_run: bool,
    /// It is `Null` for a request without one.
    pub body: Value,
}

impl Request {
    pub fn new(verb: Verb, resource: &Resource, key: &Key, body: Value) -> Self {
        Self { verb, resource: resource.clone(), key: key.clone(), status: false, dry_run: false, body }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Get,
    GetMetadata,
    /// The key gives only the namespace, and the body is an object of query parameters.
    ListMetadata,
    Create,
    Update,
    /// The body is a JSON patch.
    Patch,
    /// The body is a JSON merge patch.
    MergePatch,
    /// The JSON patch is sent as a read and an update, for kinds on which Kueue's role has no right to patch.
    PatchByUpdate,
    /// This is a forced server-side apply under that field manager.
    Apply(&'static str),
    Delete,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("the object does not exist")]
    Gone,
    #[error("the object has changed, or already exists")]
    Conflict,
    #[error("the API server asks to wait {0:?}")]
    Throttled(Duration),
    #[error("refused with status {code}: {message}")]
    Refused { code: u16, message: String },
    /// This is the only failure after which the write may still land.
    #[error("no answer: {0}")]
    Unanswered(String),
}

impl Failure {
    pub fn unanswered(cause: impl ToString) -> Self {
        Self::Unanswered(cause.to_string())
    }
}

/// Returns whether a failure's message is that of etcd, or of its client, about an object's size.
pub fn is_too_large(message: &str) -> bool {
    message == "etcdserver: request is too large"
        || (message.starts_with("rpc error: code = ResourceExhausted") && message.contains("larger than max"))
}

/// A webhook that restarts must not cost anybody a place in the queue.
pub(crate) const LONG_ENOUGH: Duration = Duration::from_secs(10);

/// Returns the cause of a failure that is no passing trouble.
pub(crate) fn lasting_cause(failure: &Failure, failures: Failures, now: Timestamp) -> Option<&str> {
    const ENOUGH_REFUSALS: u32 = 3;
    match failure {
        Failure::Refused { code, message } if *code < 500 || is_too_large(message) => {
            (failures.count >= ENOUGH_REFUSALS).then_some(message)
        }
        Failure::Refused { message, .. } | Failure::Unanswered(message) => {
            (failures.duration(now) >= LONG_ENOUGH).then_some(message)
        }
        Failure::Gone | Failure::Conflict | Failure::Throttled(_) => None,
    }
}
