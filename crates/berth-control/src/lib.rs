//! The index of a cluster's objects, and for each of them the write that it needs next.
//!
//! [`Control`] is synchronous and has no clock or socket. Changes and replies go in; requests come out.

mod agenda;
mod control;
mod demand;
mod devices;
mod events;
pub mod explain;
mod failures;
mod forecast;
mod index;
mod ingest;
mod lifecycle;
mod live;
mod live_pods;
mod metrics;
pub mod mirror;
mod multikueue;
mod outcome;
mod pending;
mod provisioning;
mod reconcile;
mod recovery;
mod replay;
mod request;
mod scheduling;
pub mod shadow;
mod snapshot;
mod source;
mod takeover;
mod timing;
mod topology;
mod usage;
mod versions;
mod view;

pub use agenda::Lane;
pub use berth_engine::Period;
pub use control::Control;
pub use demand::{as_reported, pod_requests};
pub use forecast::{Admit, Forecast, Preempt, Wait};
pub use live_pods::workload_named;
pub use metrics::Metrics;
pub use multikueue::{LinkFault, RemoteTicket};
pub use outcome::Ticket;
pub use pending::{Estimates, NoAnswer, Page, PageEstimator, PendingWorkload, QueueName};
pub use replay::{Replay, Step, Submitted};
pub use request::{Failure, LONGEST_REQUEST, Request, Verb, is_too_large};
pub use snapshot::Snapshot;
pub use source::{Change, Selection, Source};
pub use timing::Estimate;
pub use usage::{LEDGER_LABEL, UsageRow};
pub use view::AdmissionView;
