//! Further sandboxes, each with a manager of its own, to which the first one dispatches.

use std::sync::Arc;

use anyhow::Context;
use berth_api::config::Settings;
use berth_embedded::{Embedded, Replica, dispatcher_objects, worker_objects};
use berth_sandbox::{RunningStandIns, StandIns};
use serde_json::{Value, json};

const CHECK: &str = "workers";
const SHARED_KINDS: [&str; 10] = [
    "Namespace",
    "CustomResourceDefinition",
    "Node",
    "PriorityClass",
    "WorkloadPriorityClass",
    "Topology",
    "ResourceFlavor",
    "Cohort",
    "ClusterQueue",
    "LocalQueue",
];

/// The workers run until this is dropped.
pub(super) struct Workers(Vec<(Embedded, Replica, RunningStandIns)>);

impl Workers {
    /// `home` must have nothing in it but the install.
    pub(super) fn start(home: &Embedded, count: u8, settings: &Arc<Settings>) -> Self {
        let start = |number: u8| {
            let worker = home.fork(berth_sandbox::Settings { seed: number.into(), ..Default::default() });
            let stand_ins = StandIns { imaginary_node: Some("sandbox"), ..StandIns::default() };
            let (replica, stand_ins) =
                (worker.start(settings.clone()), worker.sandbox().start_stand_ins(stand_ins));
            (worker, replica, stand_ins)
        };
        Self((1..=count).map(start).collect())
    }

    /// Registers the workers in `home`, as the admission check `workers`.
    pub(super) async fn register(&self, home: &Embedded, namespace: &str) -> anyhow::Result<()> {
        let names: Vec<_> = (1..=self.0.len()).map(|number| format!("worker-{number}")).collect();
        let entries = names.iter().zip(&self.0).map(|(name, (worker, ..))| {
            worker_objects(name, namespace, &home.route_to(name, worker.client()))
        });
        for object in entries.chain((!names.is_empty()).then(|| dispatcher_objects(CHECK, &names))).flatten()
        {
            home.load(object).await.context("cannot set up the workers")?;
        }
        Ok(())
    }

    /// Loads an object into `home`, and into each worker too if it is part of the set-up.
    pub(super) async fn load(&self, home: &Embedded, mut object: Value) -> anyhow::Result<()> {
        if SHARED_KINDS.iter().any(|kind| object["kind"] == *kind) {
            for (worker, ..) in &self.0 {
                worker.load(object.clone()).await?;
            }
        }
        let is_plain_queue =
            object["kind"] == "ClusterQueue" && object["spec"]["admissionChecksStrategy"].is_null();
        let spec = object.get_mut("spec").and_then(Value::as_object_mut);
        if let Some(spec) = spec.filter(|_| is_plain_queue && !self.0.is_empty()) {
            spec.insert("admissionChecksStrategy".to_owned(), json!({"admissionChecks": [{"name": CHECK}]}));
        }
        Ok(home.load(object).await?)
    }
}
