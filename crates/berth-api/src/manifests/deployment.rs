//! The manager's Deployment, which takes the place of Kueue's.

use serde_json::{Value, json};

use super::{CONFIG_FILE, CONFIG_MAP, DEPLOYMENT, SERVICE_ACCOUNT, object};
use crate::config::WEBHOOK_SECRET;

pub(super) fn deployment(namespace: &str, image: &str, replicas: u16) -> Value {
    let probe = |path, period| json!({"httpGet": {"path": path, "port": 8081}, "periodSeconds": period});
    let ports = [("metrics", 8443), ("visibility", 8082), ("webhook-server", 9443)]
        .map(|(name, port)| json!({"name": name, "containerPort": port, "protocol": "TCP"}));
    let container = json!({
        "name": "manager",
        "image": image,
        "command": ["/manager"],
        "args": [format!("--config=/{CONFIG_FILE}"), "--zap-log-level=2"],
        "ports": ports,
        "livenessProbe": probe("/healthz", 20),
        "readinessProbe": probe("/readyz", 5),
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "512Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}, "readOnlyRootFilesystem": true,
        },
        // Only Kueue needs the last two. They let its image run here again.
        "volumeMounts": [
            {"name": "manager-config", "mountPath": format!("/{CONFIG_FILE}"), "subPath": CONFIG_FILE},
            {"name": "cert", "mountPath": "/tmp/k8s-webhook-server/serving-certs", "readOnly": true},
            {"name": "visibility", "mountPath": "/visibility"},
        ],
    });
    let selector = json!({"matchLabels": {"control-plane": "controller-manager"}});
    let apart = json!({
        "maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": selector,
    });
    let pod = json!({
        "serviceAccountName": SERVICE_ACCOUNT,
        "terminationGracePeriodSeconds": 10,
        "securityContext": {"runAsNonRoot": true, "runAsUser": 65532, "seccompProfile": {"type": "RuntimeDefault"}},
        "topologySpreadConstraints": [apart],
        "containers": [container],
        "volumes": [
            {"name": "manager-config", "configMap": {"name": CONFIG_MAP}},
            {"name": "cert", "secret": {"secretName": WEBHOOK_SECRET}},
            {"name": "visibility", "emptyDir": {}},
        ],
    });
    let spec = json!({"replicas": replicas, "selector": selector, "template": {"spec": pod}});
    let mut deployment = object("apps/v1", "Deployment", Some(namespace), DEPLOYMENT, json!({"spec": spec}));
    deployment["spec"]["template"]["metadata"] = json!({"labels": deployment["metadata"]["labels"]});
    deployment
}
