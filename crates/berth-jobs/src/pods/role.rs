//! A pod's shape: the fields that decide where it can run. Pods of one shape play one role in their group.
//!
//! The role hash names a pod set, so it has to equal Kueue's. That takes Go's JSON, byte for byte.

use berth_api::field::{FieldError, Path};
use berth_api::{Quantity, SmolStr};
use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde_json::Value;

const FIELDS: [&str; 11] = [
    "affinity",
    "containers",
    "initContainers",
    "nodeSelector",
    "overhead",
    "priority",
    "resourceClaims",
    "resources",
    "runtimeClassName",
    "tolerations",
    "topologySpreadConstraints",
];

pub fn role_hash(spec: &Value) -> SmolStr {
    let present = FIELDS.into_iter().filter(|field| *field != "resources" || !spec[field].is_null());
    let shape = object(present.map(|field| (field, shape_of(spec, field))));
    let hash = digest(&SHA256, object([("spec", shape)]).as_bytes());
    hash.as_ref().iter().take(4).map(|byte| format!("{byte:02x}")).collect::<String>().into()
}

/// Returns an error for each way in which the shape of `new` differs. `path` leads to the pod spec.
pub(crate) fn shape_changes(new: &Value, old: &Value, path: &Path) -> Vec<FieldError> {
    let mut errors = Vec::new();
    for field in FIELDS {
        match (field, new[field].as_array(), old[field].as_array()) {
            ("containers" | "initContainers", Some(after), Some(before)) if after.len() == before.len() => {
                for (index, (after, before)) in after.iter().zip(before).enumerate() {
                    let path = path.child(field).index(index);
                    if requests(after) != requests(before) {
                        let requests = &after["resources"]["requests"];
                        errors.push(FieldError::immutable(path.child("resources.requests"), requests));
                    }
                    errors.extend(limit_change(after, before, &path));
                    // The restart policy tells a sidecar, which counts beside the containers, from an init container.
                    if field == "initContainers" && is_sidecar(after) != is_sidecar(before) {
                        errors.push(FieldError::immutable(
                            path.child("restartPolicy"),
                            &after["restartPolicy"],
                        ));
                    }
                    if go_json("ports", &after["ports"]) != go_json("ports", &before["ports"]) {
                        errors.push(FieldError::immutable(path.child("ports"), &after["ports"]));
                    }
                }
            }
            ("resources", ..) if requests(new) == requests(old) => {
                errors.extend(limit_change(new, old, path))
            }
            _ if shape_of(new, field) == shape_of(old, field) => {}
            _ => errors.push(FieldError::immutable(path.child(field), &new[field])),
        }
    }
    errors
}

fn is_sidecar(container: &Value) -> bool {
    container["restartPolicy"] == "Always"
}

/// A template is stored as it was written, but in its pods each limit without a request becomes that request.
fn limit_change(new: &Value, old: &Value, path: &Path) -> Option<FieldError> {
    let requested = |name: &str| [new, old].iter().any(|it| !it["resources"]["requests"][name].is_null());
    let implied_requests = |object: &Value| {
        let mut limits = object["resources"]["limits"].as_object().cloned().unwrap_or_default();
        limits.retain(|name, _| !requested(name));
        go_json("requests", &limits.into())
    };
    let cause = "a limit without a request stands for that request, and cannot change";
    (implied_requests(new) != implied_requests(old))
        .then(|| FieldError::invalid(path.child("resources.limits"), &new["resources"]["limits"], cause))
}

fn shape_of(spec: &Value, field: &str) -> String {
    let container = |container: &Value| {
        let resources = object([("requests", requests(container))]);
        object([("ports", go_json("ports", &container["ports"])), ("resources", resources)])
    };
    match (field, spec[field].as_array()) {
        ("containers" | "initContainers", Some(all)) if !all.is_empty() => list(all.iter().map(container)),
        ("containers" | "initContainers", _) => "null".to_owned(),
        ("resources", _) => requests(spec),
        _ => go_json(field, &spec[field]),
    }
}

fn requests(object: &Value) -> String {
    go_json("requests", &object["resources"]["requests"])
}

/// Returns the fields, in Go's order, of the struct that Kubernetes keeps under this key, or `None` for a map.
fn struct_fields(key: &str) -> Option<&'static [&'static str]> {
    const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
    const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
    Some(match key {
        "ports" => &["name", "hostPort", "containerPort", "protocol", "hostIP"],
        "tolerations" => &["key", "operator", "value", "effect", "tolerationSeconds"],
        "resourceClaims" => &["name", "resourceClaimName", "resourceClaimTemplateName"],
        "affinity" => &["nodeAffinity", "podAffinity", "podAntiAffinity"],
        "nodeAffinity" | "podAffinity" | "podAntiAffinity" => &[REQUIRED, PREFERRED],
        PREFERRED => &["weight", "preference", "podAffinityTerm"],
        REQUIRED | "podAffinityTerm" => &[
            "nodeSelectorTerms",
            "labelSelector",
            "namespaces",
            "topologyKey",
            "namespaceSelector",
            "matchLabelKeys",
            "mismatchLabelKeys",
        ],
        "nodeSelectorTerms" | "preference" => &["matchExpressions", "matchFields"],
        "labelSelector" | "namespaceSelector" => &["matchLabels", "matchExpressions"],
        "matchExpressions" | "matchFields" => &["key", "operator", "values"],
        "topologySpreadConstraints" => &[
            "maxSkew",
            "topologyKey",
            "whenUnsatisfiable",
            "labelSelector",
            "minDomains",
            "nodeAffinityPolicy",
            "nodeTaintsPolicy",
            "matchLabelKeys",
        ],
        _ => return None,
    })
}

fn go_json(key: &str, value: &Value) -> String {
    match (value, struct_fields(key)) {
        (Value::Array(items), _) => list(items.iter().map(|item| go_json(key, item))),
        (Value::Object(_), Some(fields)) => {
            let given = fields.iter().filter(|field| !is_omitted(field, &value[field]));
            object(given.map(|field| (*field, go_json(field, &value[field]))))
        }
        (Value::Object(entries), None) => object(entries.iter().map(|(name, entry)| {
            let amount = matches!(key, "requests" | "overhead").then(|| Quantity::deserialize(entry).ok());
            (name.as_str(), amount.flatten().map_or_else(|| go_json("", entry), |it| text(&it.to_string())))
        })),
        (Value::String(content), _) => text(content),
        _ => value.to_string(),
    }
}

/// Follows Go's `omitempty`. A zero that a pointer holds is kept, and so is an empty struct.
fn is_omitted(field: &str, value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(content) => content.is_empty() && field != "topologyKey",
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => entries.is_empty() && field == "matchLabels",
        _ => field == "hostPort" && *value == 0,
    }
}

fn text(content: &str) -> String {
    let escape = |letter| match letter {
        '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => format!("\\u{:04x}", u32::from(letter)),
        _ => letter.to_string(),
    };
    Value::from(content).to_string().chars().map(escape).collect()
}

fn object<'a>(fields: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let fields: Vec<_> = fields.into_iter().map(|(key, value)| format!("{}:{value}", text(key))).collect();
    format!("{{{}}}", fields.join(","))
}

fn list(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", items.collect::<Vec<_>>().join(","))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_hash_equals_kueues() {
        assert_eq!(role_hash(&json!({"containers": [{"name": "c"}]})), "7aa6c7b8");
        assert_eq!(role_hash(&json!({"containers": [{"resources": {"requests": {}}}]})), "a9f06f3a");
    }

    #[test]
    fn structs_keep_gos_order_and_maps_are_sorted_and_escaped() {
        let spread = json!([{"labelSelector": {"matchLabels": {"b": "<", "a": ""}}, "maxSkew": 1, "topologyKey": "z"}]);
        assert_eq!(
            go_json("topologySpreadConstraints", &spread),
            r#"[{"maxSkew":1,"topologyKey":"z","labelSelector":{"matchLabels":{"a":"","b":"\u003c"}}}]"#
        );
        let toleration =
            json!({"effect": "NoExecute", "key": "k", "tolerationSeconds": 0, "value": "", "new": 1});
        assert_eq!(
            go_json("tolerations", &toleration),
            r#"{"key":"k","effect":"NoExecute","tolerationSeconds":0}"#
        );
    }

    #[test]
    fn only_a_change_of_meaning_is_a_change_of_shape() {
        let spec =
            |cpu, image| json!({"containers": [{"image": image, "resources": {"requests": {"cpu": cpu}}}]});
        let changes = |new| shape_changes(&new, &spec("1", "a"), &Path::root("spec"));
        assert_eq!(changes(spec("1000m", "b")), []);
        assert!(changes(spec("2", "a"))[0].to_string().starts_with("spec.containers[0].resources.requests"));
    }

    fn changed_fields(new: &Value, old: &Value) -> Vec<String> {
        let errors = shape_changes(new, old, &Path::root("spec"));
        errors.iter().map(|error| error.to_string().split(':').next().unwrap().to_owned()).collect()
    }

    #[test]
    fn a_limit_is_part_of_the_shape_only_where_it_stands_for_a_request() {
        let object = |cpu: &str, gpus: &str| json!({"resources": {"requests": {"cpu": "1"}, "limits": {"cpu": cpu, "example.com/gpu": gpus}}});
        type IntoSpec = fn(Value) -> Value;
        let places: [(&str, IntoSpec); 3] = [
            ("spec.containers[0]", |it| json!({"containers": [it]})),
            ("spec.initContainers[0]", |it| json!({"initContainers": [it]})),
            ("spec", |it| it),
        ];
        for (path, spec) in places {
            let changes = |new| changed_fields(&spec(new), &spec(object("2", "1")));
            assert_eq!(changes(object("4", "1000m")), [""; 0]);
            assert_eq!(changes(object("2", "8")), [format!("{path}.resources.limits")]);
            let added = json!({"resources": {"limits": {"memory": "1Gi"}}});
            assert_eq!(changed_fields(&spec(added), &spec(json!({}))), [format!("{path}.resources.limits")]);
        }
    }

    #[test]
    fn an_init_container_cannot_become_a_sidecar() {
        let spec = |policy| json!({"initContainers": [{"restartPolicy": policy}]});
        let changes = changed_fields(&spec(json!("Always")), &spec(Value::Null));
        assert_eq!(changes, ["spec.initContainers[0].restartPolicy"]);
    }
}
