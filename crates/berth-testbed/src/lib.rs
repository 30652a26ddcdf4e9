//! Test support: a real etcd and kube-apiserver on loopback, and one JSON client that works the same on them
//! and on an in-process sandbox, so that a scenario is written once. A [`Scene`] adds Berth to either.
//!
//! Tests that start a [`Cluster`] are marked `#[ignore = "needs etcd and kube-apiserver"]`.

mod api;
mod cluster;
pub mod fixtures;
mod install;
mod kubelet;
mod postgres;
mod programs;
mod scene;
mod transport;

pub use api::{Api, ApiError, Patch, Reply, Watch, reference};
pub use cluster::Cluster;
pub use install::{Install, Ports};
pub use kubelet::{Kubelet, run_pods};
pub use postgres::Postgres;
pub use programs::{Process, free_port, program, retry};
pub use scene::{Scene, Subject, installed_sandbox};
use serde_json::Value;

/// The objects in a YAML stream of any size.
pub fn parse_yaml(text: &str) -> anyhow::Result<Vec<Value>> {
    let documents: Vec<Value> =
        serde_saphyr::from_multiple_with_options(text, serde_saphyr::options! { budget: None })?;
    Ok(documents.into_iter().filter(|document| !document.is_null()).collect())
}
