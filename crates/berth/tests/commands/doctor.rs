//! `berth doctor`.

use berth_testbed::fixtures::{With, cluster_queue};
use berth_testbed::{Scene, reference};
use expect_test::expect_file;
use serde_json::{Value, json};

use crate::Shell;

fn deployment(image: &str, flags: &[&str]) -> Value {
    let labels = json!({"app": "manager"});
    let pod =
        json!({"containers": [{"name": "manager", "image": image, "command": ["/manager"], "args": flags}]});
    reference("apps/v1", "Deployment", "kueue-system", "kueue-controller-manager").with_spec(
        json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}),
    )
}

fn config_map(fields: Value) -> Value {
    let configuration =
        json!({"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration"}).with(fields);
    reference("v1", "ConfigMap", "kueue-system", "kueue-manager-config")
        .with(json!({"data": {"controller_manager_config.yaml": configuration.to_string()}}))
}

pub(crate) async fn what_stands_in_the_way_of_a_swap_is_named_both_ways(scene: &Scene, shell: &mut Shell) {
    // These two lines differ between the servers.
    const ARRIVE: &str = "berth doctor >out 2>&1; echo $?; grep -v -e Kubernetes -e rights out | tr -s ' '";
    // The real server has Berth's own install, whose policy would outlast a swap.
    if scene.cluster().is_some() {
        let report = shell.output("berth doctor --leaving").await;
        assert!(report.contains("delete validatingadmissionpolicybinding berth-default-queue"), "{report}");
        let (version, kind) = ("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicyBinding");
        scene.api.delete(&reference(version, kind, "", "berth-default-queue")).await.unwrap();
        // It also has the ledgers of the scenarios before this one.
        for stored in scene.api.list(&reference("v1", "ConfigMap", "kueue-system", "")).await.unwrap() {
            if stored["metadata"]["labels"]["berth/usage-ledger"].is_string() {
                scene.api.delete(&stored).await.unwrap();
            }
        }
    }
    let tuned = json!({"pprofBindAddress": ":8083"});
    let gates = "--feature-gates=PriorityBoost=true";
    for (objects, line) in [
        ([deployment("example.com/kueue:v0.19.2", &[gates]), config_map(tuned)], ARRIVE),
        ([deployment("kueue:v0.17.0", &[]), config_map(json!({"namespaces": "a"}))], ARRIVE),
        ([deployment("kueue:v0.19.2", &["--turbo"]), config_map(json!({}))], ARRIVE),
        (
            [deployment("berth:v1", &["-zap-log-level", "2"]), config_map(json!({}))],
            "berth doctor --leaving -o json",
        ),
    ] {
        for object in &objects {
            scene.api.force().apply(object).await.unwrap();
        }
        shell.run(line).await;
    }
    scene.queue(cluster_queue("team", &[("plain", 2)]).annotated("berth/backfill", "true")).await;
    let own = [
        deployment("berth:v1", &["--live-config", "kueue-manager-config"]),
        config_map(json!({"multiKueue": {"dispatcherName": "berth/best-fit"}})),
        reference("v1", "ConfigMap", "kueue-system", "machines").labelled("berth/job-kind", ""),
    ];
    for object in &own {
        scene.api.force().apply(object).await.unwrap();
    }
    shell.run("berth doctor --leaving | grep -v -e ledger -e 'berth usage' | tr -s ' '").await;
    shell.check(expect_file!["transcripts/doctor.txt"]);
    for object in &own {
        scene.api.delete(object).await.unwrap();
    }
}

pub(crate) async fn a_missing_right_is_named(scene: &Scene, shell: &Shell) {
    assert!(shell.output("berth doctor").await.contains("has what it needs"));
    let populating = deployment("berth:v1", &["--populate-local-queues=default"]);
    scene.api.create(&populating).await.unwrap();
    let report = shell.output("berth doctor").await;
    assert!(report.contains("may not create localqueues\n") && report.contains("blockers: 1"), "{report}");
    scene.api.delete(&populating).await.unwrap();
    let account =
        scene.cluster().unwrap().service_account_kubeconfig("kueue-system", "kueue-controller-manager");
    let line =
        format!("berth --populate-per-cluster-queue --kubeconfig {}", account.await.unwrap().display());
    assert!(shell.output(&line).await.contains("the populator needs the right to create localqueues"));
}
