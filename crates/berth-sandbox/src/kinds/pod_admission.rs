//! What the built-in admission plugins add to a new pod.

use serde_json::{Value, json};

use super::pod::for_each_container;
use crate::json::Json;
use crate::store::{self, State};

const PRIORITY_CLASSES: &str = "priorityclasses.scheduling.k8s.io";

pub(super) fn admit(state: &State, pod: &mut Value) -> Result<(), String> {
    let namespace = pod.namespace().to_owned();
    let spec = pod.slot(&["spec"]);
    for range in state.objects("limitranges", &namespace) {
        add_default_resources(&range.value, spec);
    }
    add_priority(state, spec)?;
    add_default_tolerations(spec);
    add_runtime_class(state, spec)
}

fn add_default_resources(range: &Value, spec: &mut Value) {
    for limit in range["spec"]["limits"].items().iter().filter(|limit| limit["type"] == "Container") {
        for_each_container(spec, |container| {
            for (from, to) in [("default", "limits"), ("defaultRequest", "requests")] {
                for (resource, amount) in limit[from].entries() {
                    container.set_default(&["resources", to, resource], amount.clone());
                }
            }
        });
    }
}

fn add_priority(state: &State, spec: &mut Value) -> Result<(), String> {
    let class = match spec["priorityClassName"].as_str() {
        Some(name) => Some(
            state
                .get(PRIORITY_CLASSES, &store::key("", name))
                .ok_or(format!("no PriorityClass with name {name} was found"))?,
        ),
        None => state.objects(PRIORITY_CLASSES, "").find(|class| class.value["globalDefault"] == true),
    };
    let class = class.map_or(&Value::Null, |class| &class.value);
    if spec["priority"].as_i64().is_some_and(|priority| priority != class["value"].int()) {
        return Err("the integer value of priority must not be provided in pod spec".into());
    }
    spec.set(&["priorityClassName"], class.meta("name").clone());
    spec.set(&["priority"], class["value"].int());
    spec.set(&["preemptionPolicy"], class["preemptionPolicy"].as_str().unwrap_or("PreemptLowerPriority"));
    Ok(())
}

fn add_default_tolerations(spec: &mut Value) {
    for key in ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"] {
        let covers = |t: &Value| {
            ["", key].contains(&t["key"].text()) && ["", "NoExecute"].contains(&t["effect"].text())
        };
        if !spec["tolerations"].items().iter().any(covers) {
            let toleration =
                json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300});
            spec.append(&["tolerations"], toleration);
        }
    }
}

fn add_runtime_class(state: &State, spec: &mut Value) -> Result<(), String> {
    let Some(name) = spec["runtimeClassName"].as_str() else { return Ok(()) };
    let class = state.get("runtimeclasses.node.k8s.io", &store::key("", name));
    let class = &class.ok_or(format!("pod rejected: RuntimeClass {name:?} not found"))?.value;
    spec.set_default(&["overhead"], class["overhead"]["podFixed"].clone());
    for (key, value) in class["scheduling"]["nodeSelector"].entries() {
        spec.set_default(&["nodeSelector", key], value.clone());
    }
    for toleration in class["scheduling"]["tolerations"].items() {
        if !spec["tolerations"].items().contains(toleration) {
            spec.append(&["tolerations"], toleration.clone());
        }
    }
    Ok(())
}
