//! The dashboard under real RBAC, started late. `.ci/dashboard` tests its pages on the sandbox.
#![allow(clippy::unwrap_used)]

use std::process::Command;
use std::time::Duration;

use berth_api::config::DEFAULT_NAMESPACE;
use berth_api::manifests::SERVICE_ACCOUNT;
use berth_testbed::fixtures::{With, cluster_queue, job, priority_class};
use berth_testbed::{Process, Scene, free_port, parse_yaml, reference};
use serde_json::{Value, json};

const BERTH: &str = env!("CARGO_BIN_EXE_berth");
const RBAC: &str = "rbac.authorization.k8s.io";

/// Another replica, under the install's ServiceAccount.
async fn serve(scene: &Scene, port: u16) -> Process {
    let cluster = scene.cluster().unwrap();
    let configuration = json!({
        "apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration",
        "webhook": {"host": "127.0.0.1", "port": free_port().unwrap()},
        "health": {"healthProbeBindAddress": "0"}, "metrics": {"bindAddress": "0"},
        "featureGates": {"VisibilityOnDemand": false},
    });
    let file = cluster.folder().join("dashboard.json");
    std::fs::write(&file, configuration.to_string()).unwrap();
    let kubeconfig = cluster.service_account_kubeconfig(DEFAULT_NAMESPACE, SERVICE_ACCOUNT).await.unwrap();
    let mut command = Command::new(BERTH);
    command.arg("--config").arg(file).arg("--kubeconfig").arg(kubeconfig);
    command.arg(format!("--dashboard-bind-address=127.0.0.1:{port}"));
    Process::spawn(&mut command, &cluster.folder().join("dashboard.log")).unwrap()
}

/// The token of one who may read the queueing and the events of namespace `default`.
async fn reader(scene: &Scene) -> String {
    let rules = json!([{
        "apiGroups": ["", "kueue.x-k8s.io", "visibility.kueue.x-k8s.io"],
        "resources": ["workloads", "localqueues", "localqueues/pendingworkloads", "events"],
        "verbs": ["get", "list"],
    }]);
    let binding = json!({
        "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": "reader"},
        "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": "reader"}],
    });
    let of_kind = |kind| reference(&format!("{RBAC}/v1"), kind, "default", "reader");
    let account = reference("v1", "ServiceAccount", "default", "reader");
    scene
        .create([
            account,
            of_kind("Role").with(json!({"rules": rules})),
            of_kind("RoleBinding").with(binding),
        ])
        .await;
    let file = scene.cluster().unwrap().service_account_kubeconfig("default", "reader").await.unwrap();
    let kubeconfig = parse_yaml(&std::fs::read_to_string(file).unwrap()).unwrap().remove(0);
    kubeconfig["users"][0]["user"]["token"].as_str().unwrap().to_owned()
}

async fn await_reply(port: u16, token: &str, view: &str, phrase: &str) {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--insecure", "--noproxy", "*", "--oauth2-bearer", token]);
    curl.arg(format!("https://127.0.0.1:{port}/api/{view}"));
    let mut reply = String::new();
    for _ in 0..120 {
        reply = String::from_utf8(curl.output().unwrap().stdout).unwrap();
        if reply.contains(phrase) {
            return;
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    panic!("no {phrase:?} in the reply to {view}: {reply}");
}

/// Leaves `victim` running again after `hotfix` has preempted it and finished.
async fn preempt_and_readmit(scene: &Scene) {
    scene.create([priority_class("urgent", 100), job("victim", "team", 1)]).await;
    scene.job("victim").runs().await;
    // Conditions have whole seconds, and a run of no length leaves no record.
    tokio::time::sleep(Duration::from_secs(1)).await;
    scene.create([job("hotfix", "team", 1).labelled("kueue.x-k8s.io/priority-class", "urgent")]).await;
    scene.job("victim").stops().await;
    scene.job("hotfix").runs().await;
    scene.job("hotfix").completes().await;
    scene.job("victim").runs().await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, curl, Node and Chromium"]
async fn under_the_installs_role_a_reader_sees_their_own_namespace_and_no_more() {
    let scene = Scene::on_cluster(BERTH.as_ref(), json!({})).await;
    let rules = json!({
        "metadata": {"annotations": {"berth/budget-per-month": "cpu: 1000"}},
        "spec": {"preemption": {"withinClusterQueue": "LowerPriority"}},
    });
    scene.queue(cluster_queue("team", &[("plain", 1)]).with(rules)).await;
    preempt_and_readmit(&scene).await;
    scene.create([job("train", "team", 2)]).await;
    scene.workload("train").is("QuotaReserved=False").await;
    let workload: Value = scene.workload("train").now().await;
    let own = format!("namespace=default&name={}", workload["metadata"]["name"].as_str().unwrap());
    let (port, token) = (free_port().unwrap(), reader(&scene).await);
    let _replica = serve(&scene, port).await;
    for (view, phrase) in [
        ("session", r#""namespaces":["default"]"#),
        ("localqueue?namespace=default&name=team", "insufficient quota for cpu"),
        (&format!("explanation?{own}"), "job/train can never start"),
        (&format!("events?{own}"), r#""reason":"Pending""#),
        (&format!("yaml?{own}"), "queueName: team"),
        ("workloads?namespace=kube-system", "You may not list workloads in namespace kube-system"),
        ("workloads", "You may not list workloads in the whole cluster"),
        ("clusterqueues?namespace=default", "You may not list clusterqueues"),
    ] {
        await_reply(port, &token, view, phrase).await;
    }
    await_reply(port, "guess", "session", "does not know this token").await;

    let mut chromium = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../.ci/dashboard"));
    chromium.arg("browser/real-server.test.js");
    chromium.env("DASHBOARD", format!("https://127.0.0.1:{port}")).env("TOKEN", token);
    let output = chromium.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}
