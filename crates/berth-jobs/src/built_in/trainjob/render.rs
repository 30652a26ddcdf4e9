//! The replicated jobs that Kubeflow Trainer makes of a TrainJob and its runtime, as far as Kueue's Workload shows them.

use serde_json::{Value, json};

use super::{PATCHED_JOBS, is_ours, torchtune};
use crate::json;

const STEP_LABEL: &str = "trainer.kubeflow.org/trainjob-ancestor-step";
const TRAINER: &str = "trainer";
/// The name of the training container, and under MPI that of the workers' job.
const NODE: &str = "node";
/// The rendezvous port of the training nodes.
pub(super) const PORT: u16 = 29500;
const POD: &str = "/template/spec/template";

/// `runtime` is the runtime's spec. What an admission has added is left out.
pub(super) fn replicated_jobs(train_job: &Value, runtime: &Value) -> Vec<Value> {
    let jobs = json::items(&runtime["template"]["spec"]["replicatedJobs"]).filter(|job| job.is_object());
    jobs.map(|job| render(job.clone(), train_job, runtime)).collect()
}

fn render(mut job: Value, train_job: &Value, runtime: &Value) -> Value {
    let (spec, policy) = (&train_job["spec"], &runtime["mlPolicy"]);
    let patches = json::items(&spec["runtimePatches"]).filter(|patch| !is_ours(patch));
    for patch in patches.filter_map(|patch| patch.pointer(PATCHED_JOBS)).flat_map(json::items) {
        if patch["name"] == job["name"] && patch["template"].is_object() {
            merge(&mut job["template"], &patch["template"], "");
        }
    }
    let step = job["template"]["metadata"]["labels"][STEP_LABEL].as_str().unwrap_or_default().to_owned();
    let count = pod_count(&job, step == TRAINER, policy, spec["trainer"]["numNodes"].as_i64());
    json::set(&mut job, "/template/spec/parallelism", count.into());
    json::set(&mut job, "/template/spec/completions", count.into());

    let initializer = step.strip_suffix("-initializer").filter(|what| matches!(*what, "dataset" | "model"));
    if step == TRAINER || initializer.is_some() {
        job["replicas"] = 1.into();
    }
    let trains = step == TRAINER || (policy["mpi"]["runLauncherAsNode"] == true && job["name"] == NODE);
    let containers = job.pointer_mut(&format!("{POD}/spec/containers")).and_then(Value::as_array_mut);
    for container in containers.into_iter().flatten() {
        if let Some(what) = initializer.filter(|_| container["name"] == step.as_str()) {
            initialize(container, &spec["initializer"][what]);
        } else if trains && container["name"] == NODE {
            let tuning = (step == TRAINER && policy["torch"].is_object())
                .then(|| torchtune::arguments(train_job, container, count));
            train(container, &spec["trainer"], step == TRAINER);
            // Resources that the job does not name keep the runtime's values. Without a policy, they all do.
            let resources = json::pick(&spec["trainer"]["resourcesPerNode"], &["requests", "limits"]);
            if policy.is_object() && resources != json!({}) {
                merge(&mut container["resources"], &resources, "");
            }
            let is_distributed =
                ["torch", "jax", "xgboost"].iter().any(|framework| policy[framework].is_object());
            if step == TRAINER && is_distributed && spec["trainer"].is_object() {
                claim_port(container);
            }
            tuning
                .into_iter()
                .flatten()
                .for_each(|argument| json::push(container, "/command", argument.into()));
        }
    }
    if runtime["podGroupPolicy"]["coscheduling"].is_object() {
        let label = json::pointer_to(&format!("{POD}/metadata/labels"), "scheduling.x-k8s.io/pod-group");
        json::set(&mut job, &label, train_job["metadata"]["name"].as_str().unwrap_or_default().into());
    }
    job
}

fn pod_count(job: &Value, is_trainer: bool, policy: &Value, asked: Option<i64>) -> i64 {
    let own = if is_trainer && policy.is_object() {
        &policy["numNodes"]
    } else {
        &job["template"]["spec"]["parallelism"]
    };
    match (asked, policy["mpi"].is_object()) {
        (Some(nodes), true) if job["name"] == NODE && policy["mpi"]["runLauncherAsNode"] == true => {
            nodes.saturating_sub(1).max(1)
        }
        (Some(nodes), true) if job["name"] == NODE => nodes,
        (Some(nodes), false) if is_trainer => nodes,
        _ => own.as_i64().unwrap_or(1).max(1),
    }
}

fn initialize(container: &mut Value, source: &Value) {
    if source["storageUri"].is_string() {
        set_variable(container, &json!({"name": "STORAGE_URI", "value": source["storageUri"]}));
    }
    json::items(&source["env"]).for_each(|variable| set_variable(container, variable));
    if source["secretRef"].is_object() {
        json::push(container, "/envFrom", json!({"secretRef": json::pick(&source["secretRef"], &["name"])}));
    }
}

fn train(container: &mut Value, trainer: &Value, is_trainer: bool) {
    for field in
        ["image", "command", "args"].into_iter().filter(|field| is_trainer && !trainer[field].is_null())
    {
        container[field] = trainer[field].clone();
    }
    json::items(&trainer["env"]).for_each(|variable| set_variable(container, variable));
}

/// Trainer's port takes the place of the first that has its number, or no name.
fn claim_port(container: &mut Value) {
    let mut ports = container.get_mut("ports").and_then(Value::as_array_mut).into_iter().flatten();
    if let Some(port) = ports.find(|port| port["containerPort"] == PORT || port["name"].is_null()) {
        *port = json!({"containerPort": PORT});
    }
}

fn set_variable(container: &mut Value, variable: &Value) {
    let variables = container.get_mut("env").and_then(Value::as_array_mut);
    match variables.into_iter().flatten().find(|it| it["name"] == variable["name"]) {
        Some(earlier) => earlier.clone_from(variable),
        None => json::push(container, "/env", variable.clone()),
    }
}

/// A strategic merge, for the fields that a runtime patch can have.
fn merge(target: &mut Value, patch: &Value, field: &str) {
    let key = match field {
        "containers" | "initContainers" | "env" | "volumes" | "imagePullSecrets" | "schedulingGates" => {
            Some("name")
        }
        "volumeMounts" => Some("mountPath"),
        _ => None,
    };
    match (target, patch, key) {
        (Value::Object(target), Value::Object(patch), _) => {
            for (field, value) in patch.iter().filter(|(_, value)| !value.is_null()) {
                merge(target.entry(field).or_insert(Value::Null), value, field);
            }
        }
        (Value::Array(target), Value::Array(patch), Some(key)) => *target = merge_list(target, patch, key),
        (target, ..) => target.clone_from(patch),
    }
}

/// The patch's items keep their order. Each other item stays before the first patched item that it preceded.
fn merge_list(original: &[Value], patch: &[Value], key: &str) -> Vec<Value> {
    let is_patched = |item: &Value| patch.iter().any(|it| it[key] == item[key]);
    let mut others = original.iter().enumerate().filter(|(_, item)| !is_patched(item)).peekable();
    let mut merged = Vec::new();
    for change in patch {
        let earlier = original.iter().enumerate().find(|(_, item)| item[key] == change[key]);
        while let Some((_, other)) = others.next_if(|(index, _)| earlier.is_some_and(|(own, _)| *index < own))
        {
            merged.push(other.clone());
        }
        let mut item = earlier.map(|(_, item)| item.clone()).unwrap_or_default();
        merge(&mut item, change, "");
        merged.push(item);
    }
    merged.extend(others.map(|(_, other)| other.clone()));
    merged
}
