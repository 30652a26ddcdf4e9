//! The asynchronous edge of the manager: watches in, writes out, and the Lease that allows them.
//!
//! [`Manager`] owns a [`berth_control::Control`] and feeds it; it never knows why a write is wanted.

mod access;
mod client;
mod clock;
mod connect;
mod feed;
mod heartbeat;
mod history;
mod installed;
mod lease;
mod links;
mod listing;
mod manager;
mod pacing;
mod shadow;
mod single;
mod snapshot;
mod takeover;
mod watch;
mod watches;
mod writer;

pub use access::Access;
pub use client::{BoxError, Client, ResponseBody, Transport};
pub use clock::Clock;
pub use connect::{ApiServer, ConnectError, connect, own_namespace};
pub use feed::Feed;
pub use history::record_history;
pub use installed::installed_version;
pub use lease::LeaseLost;
pub use links::Dialer;
pub use manager::{Handle, Manager};
pub use shadow::Shadowing;
pub use single::{Absence, follow_object};
pub use snapshot::{SnapshotError, list_all};
pub use watch::{Watch, Watcher};
