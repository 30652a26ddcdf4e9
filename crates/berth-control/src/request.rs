//! A call to the API server, and the ways in which it fails.

use std::time::Duration;

use berth_api::resource::{Key, Resource};
use serde_json::Value;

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
    /// `Null` for none.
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
    /// A JSON patch sent as a read and an update, for kinds on which Kueue's role has no right to patch.
    PatchByUpdate,
    /// A forced server-side apply under this field manager.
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
    /// The only failure after which the write may still land.
    #[error("no answer: {0}")]
    Unanswered(String),
}

impl Failure {
    pub fn unanswered(cause: impl ToString) -> Self {
        Self::Unanswered(cause.to_string())
    }
}

/// Whether a failure's message is that of etcd, or of its client, about an object's size.
pub fn is_too_large(message: &str) -> bool {
    message == "etcdserver: request is too large"
        || (message.starts_with("rpc error: code = ResourceExhausted") && message.contains("larger than max"))
}
