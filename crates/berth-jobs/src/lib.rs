//! Job kinds as descriptions over raw JSON.
//!
//! A [`JobKind`] says where a kind keeps its suspend flag and its pod templates. Everything else is
//! shared by all kinds: the compact [`Job`], its Workload, starting and stopping, and the webhook rules.
//! Objects are only ever edited as JSON, so fields that Berth does not know are never lost.

mod ancestors;
mod built_in;
mod catalog;
mod cel;
pub mod copies;
mod defaults;
mod dependency;
mod description;
mod digest;
mod draft;
mod fingerprint;
mod guards;
mod job;
mod job_pod_set;
mod json;
mod kind;
mod kinds;
mod pod_set_info;
pub mod pods;
mod rules;
mod run;
mod topology;
mod validation;

pub use ancestors::{Ancestry, Owner, ancestry, cleans_up, known_kind};
pub use built_in::built_kind;
pub use catalog::{Catalog, DESCRIPTION_LABEL, DescriptionStatus};
pub use cel::{Attribute, DeviceFacts, Selector, check_device_selectors};
pub use defaults::{WebhookContext, apply_defaults, in_scope};
pub use dependency::Dependency;
pub use description::{DESCRIPTION_VERSION, DescriptionError};
pub use digest::JobDigest;
pub use draft::{controller_reference, draft_workload, variant_name, workload_name};
pub use fingerprint::Fingerprint;
pub use guards::{Update, guarded_pod_changes};
pub use job::{EditScope, Job, Outcome, Progress, RunState, pods_ready_timeouts, prebuilt_name};
pub use job_pod_set::Ranks;
pub use json::pointer_to;
pub use kind::{Children, JobKind};
pub use kinds::Kinds;
pub use pod_set_info::PodSetInfo;
pub use run::{Edit, Grant, StartError};
pub use validation::{validate, validate_undescribed};

#[cfg(test)]
mod tests;
