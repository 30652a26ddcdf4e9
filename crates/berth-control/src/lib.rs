//! A cluster's objects, and for each of them the write that it needs next.
//!
//! [`Control`] is synchronous and has no clock or socket. Changes and replies go in; requests come out.
//! `docs/architecture.md` gives the order of the modules.

mod base;
mod control;
pub mod explain;
mod features;
mod lifecycle;
mod metrics;
mod offline;
mod owners;
mod reconcile;
mod scheduler;
mod store;

pub use base::conditions::TIME_LIMIT;
pub use base::{
    Change, Failure, LEDGER_LABEL, LONGEST_REQUEST, Lane, Request, Selection, Source, Verb, is_too_large,
};
pub use berth_engine::{Period, StopCost, counts_bytes};
pub use control::{AdmissionView, Control, SentRequest};
pub use explain::{Estimates, NoAnswer, Page, PageEstimator, PendingWorkload, QueueName};
pub use features::budgets::UsageRow;
pub use features::multikueue::{LinkFault, SentRemoteRequest};
pub use features::time::Estimate;
pub use metrics::Metrics;
pub use offline::{
    HitJob, MaintenanceReport, NodeWindow, Outcome, Replay, Snapshot, Start, Step, Stop, Submitted, mirror,
    shadow,
};
pub use scheduler::{Admit, Forecast, Preempt, ShareRow, Wait};
pub use store::{
    CANNOT_START, JobState, JobStatus, as_reported, last_run_seconds, pod_requests, workload_named,
};
