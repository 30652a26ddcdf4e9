//! The kinds of kueue.x-k8s.io/v1beta2, the stored version.
//!
//! A reference to another object by name is empty when absent. `apiVersion` and `kind` are not
//! fields: whoever sends an object adds them. Doc comments here are the CRDs' descriptions.

mod admission;
mod admission_check;
mod cluster_queue;
mod cohort;
mod domains;
mod flavor;
mod local_queue;
mod multikueue;
mod workload;
mod workload_status;

pub use admission::*;
pub use admission_check::*;
pub use cluster_queue::*;
pub use cohort::*;
pub use domains::*;
pub use flavor::*;
pub use local_queue::*;
pub use multikueue::*;
pub use workload::*;
pub use workload_status::*;

/// The `apiVersion` of these kinds.
pub const API_VERSION: &str = "kueue.x-k8s.io/v1beta2";
