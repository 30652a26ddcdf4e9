//! Files that people write: a Configuration, a description of a job kind, and a trace.

use std::sync::{Arc, LazyLock};

use berth_api::KueueVersion;
use berth_api::config::Settings;
use berth_api::documents;
use berth_insight::simulate::{JobRecord, Observer, Setup, simulate};
use berth_insight::{Objects, Trace, trial_run};
use berth_jobs::JobKind;
use berth_testbed::fixtures::{With, workload};
use serde_json::{Value, json};

use crate::Target;

pub(crate) const QUEUES: &str = include_str!("../../../examples/quickstart/queues.yaml");

/// One job of each kind.
pub(crate) static SAMPLES: LazyLock<Vec<Value>> =
    LazyLock::new(|| objects(include_str!("../../../examples/job-kinds/samples.yaml")));

pub(crate) fn objects(yaml: &str) -> Vec<Value> {
    documents::read_values(yaml.as_bytes()).expect("a seed is YAML")
}

fn as_yaml_and_json(texts: &[&str]) -> Vec<String> {
    let json = texts.iter().flat_map(|text| objects(text)).map(|object| object.to_string());
    texts.iter().map(|text| (*text).to_owned()).chain(json).collect()
}

pub(crate) const CONFIGURATION: Target = Target {
    name: "configuration",
    seeds: || {
        as_yaml_and_json(&[include_str!("../seeds/v1beta2.yaml"), include_str!("../seeds/v1beta1.yaml")])
    },
    accepts: |input| {
        let text = documents::to_text(input).unwrap_or_default();
        let loaded = Settings::load(KueueVersion::V0_19, Some(&text), None, None);
        loaded.inspect_err(|error| assert_ne!(error.to_string(), "")).is_ok()
    },
};

pub(crate) const DESCRIPTION: Target = Target {
    name: "description",
    seeds: || {
        as_yaml_and_json(&[
            include_str!("../../../examples/job-kinds/sandbox.yaml"),
            include_str!("../../../examples/job-kinds/virtual-machine.yaml"),
        ])
    },
    accepts: |input| {
        let Ok(kind) = JobKind::describe(input).map(Arc::new) else { return false };
        let sample = SAMPLES.iter().find(|sample| sample["kind"] == *kind.resource.kind);
        sample.is_some_and(|sample| trial_run(&kind, sample).is_ok())
    },
};

pub(crate) const TRACE: Target = Target {
    name: "trace",
    seeds: || {
        let condition = |kind, time| json!({"type": kind, "status": "True", "lastTransitionTime": time});
        let conditions =
            [condition("Admitted", "2026-01-01T00:01:00Z"), condition("Finished", "2026-01-01T01:00:00Z")];
        let finished = workload("train", "training", 2).with(json!({
            "metadata": {"creationTimestamp": "2026-01-01T00:00:00Z"},
            "status": {"conditions": conditions},
        }));
        vec![
            include_str!("../../../examples/trace/jobs.csv").to_owned(),
            "submit;runtime;limit;queue;priority\r\n0;1h30m;1-00:00:00;training;5\r\n".to_owned(),
            "; UnixStartTime: 843480031\n1 0 -1 50 9 -1 -1 2 30 -1 1\n2 5 -1 10 3 -1 -1 -1 -1 -1 1\n"
                .to_owned(),
            finished.to_string(),
        ]
    },
    accepts: |input| {
        static CLUSTER: LazyLock<Objects> = LazyLock::new(|| {
            let mut objects = Objects::default();
            objects.add_file("queues", QUEUES.as_bytes()).expect("the example is valid");
            objects
        });
        let setup = Setup::new("queues", Objects::default().laid_over(&CLUSTER), None);
        let trace = Trace { name: "trace", open: &|| Ok(Box::new(input)) };
        simulate(vec![setup.expect("the example has a queue")], &trace, &mut Unobserved).is_ok()
    },
};

struct Unobserved;

impl Observer for Unobserved {
    fn warning(&mut self, _: &str) {}

    fn job(&mut self, _: usize, _: JobRecord) {}

    fn progress(&mut self, _: u64, _: u64) {}
}
