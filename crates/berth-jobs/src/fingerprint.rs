//! Small hashes that tell whether a Workload still matches its job.

use std::collections::BTreeMap;

use berth_api::Quantity;
use berth_api::v1beta2::PodSetTopologyRequest;
use ring::digest::{Context, SHA256};
use serde::Deserialize;
use serde_json::{Value, json};

/// One pod set of a job or of a Workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint {
    pub count: i32,
    pub min_count: Option<i32>,
    pub containers: [u8; 16],
    pub tolerations: [u8; 8],
    /// The hash of the node selector and the affinity.
    pub nodes: [u8; 8],
    /// This is `None` if the pod set requests no topology.
    pub topology: Option<[u8; 7]>,
}

/// The keys of containers, tolerations and affinities that Kueue's Workload schema has, at any depth; sorted.
/// The API server prunes all others from a Workload, so comparing them would never find a match.
#[rustfmt::skip]
const STORED_KEYS: &[&str] = &[
    "action", "add", "affinity", "allowPrivilegeEscalation", "apiVersion", "appArmorProfile", "args",
    "capabilities", "claims", "command", "configMapKeyRef", "configMapRef", "containerName", "containerPort",
    "containers", "devicePath", "divisor", "drop", "effect", "env", "envFrom", "exec", "exitCodes",
    "failureThreshold", "fieldPath", "fieldRef", "fileKeyRef", "gmsaCredentialSpec", "gmsaCredentialSpecName",
    "grpc", "host", "hostIP", "hostPort", "hostProcess", "httpGet", "httpHeaders", "image", "imagePullPolicy",
    "initContainers", "initialDelaySeconds", "key", "labelSelector", "level", "lifecycle", "limits",
    "livenessProbe", "localhostProfile", "matchExpressions", "matchFields", "matchLabelKeys", "matchLabels",
    "mismatchLabelKeys", "mountPath", "mountPropagation", "name", "namespaceSelector", "namespaces",
    "nodeAffinity", "nodeSelector", "nodeSelectorTerms", "operator", "optional", "path", "periodSeconds",
    "podAffinity", "podAffinityTerm", "podAntiAffinity", "port", "ports", "postStart", "preStop",
    "preference", "preferredDuringSchedulingIgnoredDuringExecution", "prefix", "privileged", "procMount",
    "protocol", "readOnly", "readOnlyRootFilesystem", "readinessProbe", "recursiveReadOnly", "request",
    "requests", "requiredDuringSchedulingIgnoredDuringExecution", "resizePolicy", "resource",
    "resourceClaimName", "resourceClaimTemplateName", "resourceClaims", "resourceFieldRef", "resourceName",
    "resources", "restartPolicy", "restartPolicyRules", "role", "runAsGroup", "runAsNonRoot", "runAsUser",
    "runAsUserName", "runtimeClassName", "scheme", "seLinuxOptions", "seccompProfile", "seconds",
    "secretKeyRef", "secretRef", "securityContext", "service", "sleep", "startupProbe", "stdin", "stdinOnce",
    "stopSignal", "subPath", "subPathExpr", "successThreshold", "tcpSocket", "terminationGracePeriodSeconds",
    "terminationMessagePath", "terminationMessagePolicy", "timeoutSeconds", "tolerationSeconds",
    "tolerations", "topologyKey", "tty", "type", "user", "value", "valueFrom", "values", "volumeDevices",
    "volumeMounts", "volumeName", "weight", "windowsOptions", "workingDir",
];

impl Fingerprint {
    pub fn new(count: i32, min_count: Option<i32>, template: &Value) -> Self {
        let spec = &template["spec"];
        Self {
            count,
            min_count,
            // Pod-level resources, claims and the runtime class set the charge just as containers do.
            containers: digest(
                ["initContainers", "containers", "resources", "resourceClaims", "runtimeClassName"]
                    .map(|key| (key, &spec[key])),
            ),
            tolerations: digest([("tolerations", &spec["tolerations"])]),
            nodes: digest(["nodeSelector", "affinity"].map(|key| (key, &spec[key]))),
            topology: None,
        }
    }

    /// The labels that give ranks are left out: they come with the job's kind, and choose no nodes.
    #[must_use]
    pub fn with_topology(self, request: Option<&PodSetTopologyRequest>) -> Self {
        let asked = request.map(|request| PodSetTopologyRequest {
            pod_index_label: None,
            sub_group_index_label: None,
            sub_group_count: None,
            ..request.clone()
        });
        let asked = asked.filter(|asked| *asked != PodSetTopologyRequest::default());
        Self { topology: asked.map(|asked| hash(&json!(asked).to_string())), ..self }
    }
}

fn digest<const BYTES: usize, const FIELDS: usize>(fields: [(&str, &Value); FIELDS]) -> [u8; BYTES] {
    let mut text = String::new();
    write_fields(fields.into_iter(), &mut text);
    // Most pods say nothing of their nodes, and need no hashing for it.
    if text.is_empty() { [0; BYTES] } else { hash(&text) }
}

pub(crate) fn hash<const BYTES: usize>(text: &str) -> [u8; BYTES] {
    let mut context = Context::new(&SHA256);
    context.update(text.as_bytes());
    let hash = context.finish();
    std::array::from_fn(|index| hash.as_ref()[index])
}

/// Writes a form in which two spellings of one meaning are equal: an empty or default value is
/// left out, quantities stand by value, and of repeated variables only the last value counts.
fn write_fields<'a>(fields: impl Iterator<Item = (&'a str, &'a Value)>, text: &mut String) {
    for (key, value) in fields.filter(|(key, _)| STORED_KEYS.binary_search(key).is_ok()) {
        let start = text.len();
        text.push_str(key);
        text.push('(');
        let empty = text.len();
        match (key, value) {
            ("protocol", _) if value == "TCP" => {}
            ("divisor", _) => write_quantity(value, text),
            ("requests" | "limits", Value::Object(amounts)) => {
                for (resource, amount) in amounts {
                    text.push_str(&format!("{resource:?}"));
                    write_quantity(amount, text);
                }
            }
            ("nodeSelector" | "matchLabels", Value::Object(labels)) => {
                let sorted: BTreeMap<_, _> = labels.iter().collect();
                sorted.iter().for_each(|(key, value)| text.push_str(&format!("{key:?}{value}")));
            }
            ("env", Value::Array(variables)) => {
                write_value(&Value::Array(distinct_variables(variables)), text)
            }
            _ => write_value(value, text),
        }
        match text.len() == empty {
            true => text.truncate(start),
            false => text.push(')'),
        }
    }
}

fn write_quantity(value: &Value, text: &mut String) {
    match Quantity::deserialize(value) {
        Ok(quantity) if quantity.is_zero() => {}
        Ok(quantity) => text.push_str(&quantity.nanos().to_string()),
        Err(_) => text.push_str(&value.to_string()),
    }
}

fn write_value(value: &Value, text: &mut String) {
    match value {
        Value::Object(fields) => write_fields(fields.iter().map(|(key, value)| (key.as_str(), value)), text),
        Value::Array(items) => {
            for item in items {
                write_value(item, text);
                text.push(',');
            }
        }
        _ if value.is_null() || *value == false || *value == 0 || value == "" => {}
        _ => text.push_str(&value.to_string()),
    }
}

/// A Workload's schema allows each variable once. A repeated one keeps its first position and takes its last value.
pub(crate) fn distinct_variables(variables: &[Value]) -> Vec<Value> {
    let mut places = BTreeMap::new();
    let mut distinct: Vec<Value> = Vec::with_capacity(variables.len());
    for variable in variables {
        let place = *places.entry(variable["name"].as_str()).or_insert(distinct.len());
        match distinct.get_mut(place) {
            Some(earlier) => *earlier = variable.clone(),
            None => distinct.push(variable.clone()),
        }
    }
    distinct
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(container: &Value) -> Fingerprint {
        Fingerprint::new(1, None, &json!({"spec": {"containers": [container]}}))
    }

    #[test]
    fn stored_keys_can_be_searched() {
        assert!(STORED_KEYS.is_sorted());
    }

    #[test]
    fn spelling_defaults_and_pruned_fields_make_no_difference() {
        let job = json!({
            "name": "c", "futureField": 1, "tty": false, "ports": [{"containerPort": 80}],
            "env": [{"name": "A", "value": "1"}, {"name": "B"}, {"name": "A", "value": "2"}],
            "resources": {"requests": {"cpu": 0.5, "memory": "1024Mi"}, "futureClaims": [1]},
        });
        let stored = json!({
            "name": "c", "ports": [{"containerPort": 80, "protocol": "TCP"}], "securityContext": {},
            "env": [{"name": "A", "value": "2"}, {"name": "B", "value": ""}],
            "resources": {"requests": {"cpu": "500m", "memory": "1Gi"}},
        });
        assert_eq!(of(&job), of(&stored));
    }

    #[test]
    fn another_claim_template_shows() {
        let claiming = |template| {
            let claims = json!([{"name": "c", "resourceClaimTemplateName": template}]);
            Fingerprint::new(1, None, &json!({"spec": {"resourceClaims": claims}}))
        };
        assert_ne!(claiming("small"), claiming("large"));
    }

    #[test]
    fn a_selector_or_an_affinity_shows_unless_it_is_empty() {
        let nodes = |spec| Fingerprint::new(1, None, &json!({"spec": spec})).nodes;
        let requiring = |pool| {
            let terms = json!([{"matchExpressions": [{"key": "pool", "operator": "In", "values": [pool]}]}]);
            json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}})
        };
        let selecting = |pool| json!({"nodeSelector": {"pool": pool}});
        let variants = [json!({}), selecting(""), selecting("a"), requiring("a"), requiring("b")];
        assert_eq!(std::collections::BTreeSet::from(variants.map(nodes)).len(), 5);
        assert_eq!(nodes(json!({"nodeSelector": {}, "affinity": {"nodeAffinity": {}}})), nodes(json!({})));
    }

    #[test]
    fn any_change_of_meaning_shows() {
        let variants = [
            json!({"name": "c"}),
            json!({"name": "c", "image": "a"}),
            json!({"name": "c", "args": ["a", "b"]}),
            json!({"name": "c", "args": ["a,b"]}),
            json!({"name": "c", "resources": {"requests": {"example.com/gpu": 0}}}),
            json!({"name": "c", "resources": {"requests": {"example.com/gpu": 1}}}),
            json!({"name": "c", "resources": {"limits": {"example.com/gpu": 1}}}),
        ];
        let distinct: std::collections::BTreeSet<_> =
            variants.iter().map(|variant| of(variant).containers).collect();
        assert_eq!(distinct.len(), variants.len());
    }
}
