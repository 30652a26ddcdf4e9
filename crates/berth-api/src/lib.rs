//! The kueue.x-k8s.io types, their conversion and validation, and the manager's settings.
//!
//! Nothing here does I/O. Types read tolerantly, as the Go ones do: unknown fields are ignored,
//! and a missing or `null` field takes its default.

pub mod admission;
pub mod annotations;
pub mod config;
pub mod convert;
pub mod documents;
mod duration;
mod error_list;
pub mod field;
pub mod frameworks;
pub mod gates;
pub mod history;
pub mod keys;
mod kind;
pub mod limits;
mod managed_fields;
pub mod manifests;
pub mod meta;
pub mod names;
mod panics;
mod pods_ready;
mod quantity;
mod record;
pub mod resource;
mod schema;
mod selector;
pub mod spreading;
mod time;
pub mod v1alpha1;
pub mod v1beta2;
mod version;

pub use duration::{DurationError, GoDuration};
pub use kind::{GROUP, Kind};
pub use managed_fields::WithoutManagedFields;
pub use panics::{catch_panic, is_catching_panic};
pub use pods_ready::PodsReadyTimeouts;
pub use quantity::{Quantity, QuantityError};
pub use smol_str::SmolStr;
pub use time::Time;
pub use version::KueueVersion;

/// A map with string keys, in key order.
pub type Map<V> = std::collections::BTreeMap<SmolStr, V>;

/// Amounts by resource name.
pub type ResourceList = Map<Quantity>;
