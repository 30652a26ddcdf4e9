//! Built-in kinds with only a few rules each.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::{Behavior, PLAIN};
use crate::error::{Fault, Problems};
use crate::json::Json;
use crate::names::NameRule;

pub(crate) const NAMESPACE: Behavior = Behavior {
    name: NameRule::Label,
    has_status: true,
    delete_returns_object: true,
    defaults: |namespace| {
        if let Some(name) = namespace.meta("name").as_str().map(String::from) {
            namespace.set(&["metadata", "labels", "kubernetes.io/metadata.name"], name);
        }
        namespace.set_default(&["status", "phase"], "Active");
    },
    prepare: |namespace| {
        if !namespace["spec"]["finalizers"].lists("kubernetes") {
            namespace.append(&["spec", "finalizers"], "kubernetes");
        }
    },
    selectable: &["status.phase"],
    columns: &[("Status", |namespace| namespace["status"]["phase"].text().into())],
    ..PLAIN
};

pub(super) const NODE: Behavior = Behavior {
    has_status: true,
    defaults: |node| {
        if node["status"]["allocatable"].is_null() {
            node.set(&["status", "allocatable"], node["status"]["capacity"].clone());
        }
    },
    selectable: &["spec.unschedulable"],
    columns: &[("Status", |node| if node.has_condition("Ready") { "Ready" } else { "NotReady" }.into())],
    ..PLAIN
};

pub(super) const CONFIG_MAP: Behavior = Behavior {
    validate: validate_data,
    columns: &[("Data", |map| map["data"].entries().chain(map["binaryData"].entries()).count().to_string())],
    ..PLAIN
};

pub(super) const SECRET: Behavior = Behavior {
    defaults: |secret| {
        secret.set_default(&["type"], "Opaque");
        for (key, text) in secret.unset(&["stringData"]).unwrap_or_default().entries() {
            secret.set(&["data", key], BASE64_STANDARD.encode(text.text()));
        }
    },
    validate: |secret, old, problems| {
        validate_data(secret, old, problems);
        problems.immutable(secret, old.unwrap_or(secret), &["type"]);
    },
    selectable: &["type"],
    columns: &[("Type", |secret| secret["type"].text().into())],
    ..PLAIN
};

fn validate_data(object: &Value, old: Option<&Value>, problems: &mut Problems) {
    const MAX_BYTES: usize = 1 << 20;
    let mut bytes = 0;
    for field in ["data", "binaryData"] {
        let is_base64 = field == "binaryData" || object["kind"] == "Secret";
        for (key, value) in object[field].entries() {
            bytes += if is_base64 { value.text().len() / 4 * 3 } else { value.text().len() };
            if key.is_empty()
                || key.len() > 253
                || !key.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_.".contains(&c))
            {
                let why = "a valid config key must consist of alphanumeric characters, '-', '_' or '.'";
                problems.invalid(format_args!("{field}[{key}]"), &key.as_str().into(), why);
            }
        }
    }
    if bytes > MAX_BYTES {
        problems.add(Fault::TooLong, "data", format_args!("may not be more than {MAX_BYTES} bytes"));
    }
    let Some(old) = old.filter(|old| old["immutable"] == true) else { return };
    for field in ["immutable", "data", "binaryData"].into_iter().filter(|field| object[*field] != old[*field])
    {
        problems.add(Fault::Forbidden, field, "field is immutable when `immutable` is set");
    }
}

pub(super) const SERVICE: Behavior = Behavior {
    name: NameRule::Label,
    has_status: true,
    update_creates: true,
    delete_returns_object: true,
    defaults: |service| {
        service.set_default(&["spec", "type"], "ClusterIP");
        service.set_default(&["spec", "sessionAffinity"], "None");
        for port in
            service.slot(&["spec"]).items_mut("ports").iter_mut().filter(|port| port["targetPort"] == 0)
        {
            port.set(&["targetPort"], port["port"].clone());
        }
    },
    ..PLAIN
};

pub(super) const LIMIT_RANGE: Behavior = Behavior {
    update_creates: true,
    defaults: |range| {
        for limit in
            range.slot(&["spec"]).items_mut("limits").iter_mut().filter(|limit| limit["type"] == "Container")
        {
            for (from, to) in [("max", "default"), ("default", "defaultRequest"), ("min", "defaultRequest")] {
                for (resource, amount) in limit[from].clone().entries() {
                    limit.set_default(&[to, resource], amount.clone());
                }
            }
        }
    },
    ..PLAIN
};

pub(super) const PRIORITY_CLASS: Behavior = Behavior {
    has_generation: true,
    defaults: |class| class.set_default(&["preemptionPolicy"], "PreemptLowerPriority"),
    validate: |class, old, problems| {
        if class["value"].int() > 1_000_000_000 && !class.name().starts_with("system-") {
            problems.add(
                Fault::Forbidden,
                "value",
                "maximum allowed value of a user defined priority is 1000000000",
            );
        }
        problems.immutable(class, old.unwrap_or(class), &["value"]);
    },
    columns: &[
        ("Value", |class| class["value"].to_string()),
        ("Global-Default", |class| json!(class["globalDefault"] == true).to_string()),
    ],
    ..PLAIN
};
