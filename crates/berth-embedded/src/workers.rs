//! Other sandboxes as MultiKueue's workers. An embedded manager opens no socket, whatever a kubeconfig names.

use std::sync::{Arc, PoisonError};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use berth_runtime::{Client, Dialer};
use serde_json::{Value, json};

use crate::{Direct, Embedded};

impl Embedded {
    /// A client with every right.
    pub fn client(&self) -> Client {
        Client::new(Direct(self.sandbox.clone()))
    }

    /// Makes `client` the way to a worker, and returns a kubeconfig that leads there.
    pub fn route_to(&self, name: &str, client: Client) -> String {
        let server = format!("https://{name}.invalid");
        self.workers.lock().unwrap_or_else(PoisonError::into_inner).insert(server.clone(), client);
        let contexts = json!([{"name": name, "context": {"cluster": name}}]);
        json!({"current-context": name, "contexts": contexts, "clusters": [{"name": name, "cluster": {"server": server}}]}).to_string()
    }

    pub(crate) fn dialer(&self) -> Dialer {
        let workers = Arc::clone(&self.workers);
        Arc::new(move |kubeconfig| {
            let server = kubeconfig["clusters"][0]["cluster"]["server"].as_str().unwrap_or_default();
            let client = workers.lock().unwrap_or_else(PoisonError::into_inner).get(server).cloned();
            Box::pin(std::future::ready(
                client.ok_or_else(|| "the sandbox reaches only its own workers".to_owned()),
            ))
        })
    }
}

/// A MultiKueueCluster, and the Secret with its kubeconfig in the manager's namespace.
pub fn worker_objects(name: &str, namespace: &str, kubeconfig: &str) -> [Value; 2] {
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": namespace, "name": name},
        "data": {"kubeconfig": STANDARD.encode(kubeconfig)},
    });
    let cluster = json!({
        "apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "MultiKueueCluster", "metadata": {"name": name},
        "spec": {"clusterSource": {"kubeConfig": {"locationType": "Secret", "location": name}}},
    });
    [secret, cluster]
}

/// A MultiKueueConfig of these workers, and an AdmissionCheck of the same name that dispatches to them.
pub fn dispatcher_objects(name: &str, workers: &[impl AsRef<str>]) -> [Value; 2] {
    let workers: Vec<_> = workers.iter().map(AsRef::as_ref).collect();
    let parameters = json!({"apiGroup": "kueue.x-k8s.io", "kind": "MultiKueueConfig", "name": name});
    [
        ("MultiKueueConfig", json!({"clusters": workers})),
        ("AdmissionCheck", json!({"controllerName": berth_api::keys::MULTIKUEUE_CONTROLLER, "parameters": parameters})),
    ]
    .map(|(kind, spec)| json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": {"name": name}, "spec": spec}))
}
