//! The admission check that asks an autoscaler for nodes. `docs/admission-checks.md` describes it.
//!
//! For each such check on a Workload that holds quota:
//!
//! ```text
//! Workload + config ──order──▶ PodTemplates, then a ProvisioningRequest ──verdict──▶ the check's state
//! ```

mod activity;
mod creation;
mod names;
mod objects;
mod plan;
mod requirements;
#[cfg(test)]
mod tests;
mod verdict;

pub(crate) use self::objects::ProvisioningState;

/// A request and its templates have here the digest of the requirements that they were made for.
const REQUIREMENTS_ANNOTATION: &str = "berth/order";
