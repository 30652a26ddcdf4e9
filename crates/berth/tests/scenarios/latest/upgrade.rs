//! From the install of 0.19 to that of 0.20, by the steps of the manual.

use berth_api::{Kind, KueueVersion, manifests};
use berth_testbed::fixtures::job;
use berth_testbed::{Patch, Scene, reference};
use serde_json::{Value, json};

use crate::{full_queue, leave_waiting};

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn a_running_job_is_not_disturbed() {
    let mut scene = Scene::on_cluster(env!("CARGO_BIN_EXE_berth").as_ref(), json!({})).await;
    full_queue(&scene).await;
    leave_waiting(&scene, job("next", "team", 2)).await;

    scene.create([berth_testbed::fixtures::priority_class("default", 100)]).await;
    let queues =
        reference("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", "localqueues.kueue.x-k8s.io");
    for (versions, is_blocked) in [(json!(["v1beta1", "v1beta2"]), true), (json!(["v1beta2"]), false)] {
        scene.subject(queues.clone()).patch_status(json!({"storedVersions": versions})).await;
        let kubeconfig = scene.cluster().unwrap().kubeconfig();
        let mut doctor = std::process::Command::new(env!("CARGO_BIN_EXE_berth"));
        let output = doctor
            .args(["doctor", "--kueue-version", "0.20", "--kubeconfig"])
            .arg(kubeconfig)
            .output()
            .unwrap();
        let report = String::from_utf8(output.stdout).unwrap();
        assert!(report.contains("WorkloadPriorityClassDefaulting=false"), "{report}");
        assert_eq!(
            report.contains("localqueues.kueue.x-k8s.io may be stored as v1beta1"),
            is_blocked,
            "{report}"
        );
    }

    let manual = include_str!("../../../../../docs/versions.md");
    let step = manual.split('\'').find(|it| it.starts_with(r#"[{"op":"test""#)).unwrap();
    for kind in Kind::ALL {
        let name = format!("{}.kueue.x-k8s.io", kind.plural());
        let definition = reference("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", &name);
        scene.api.patch(&definition, Patch::Json(serde_json::from_str(step).unwrap())).await.unwrap();
    }
    let mut objects = manifests::install("kueue-system", KueueVersion::V0_20);
    objects.retain(|it| it["kind"] == "CustomResourceDefinition" || it["kind"] == "ClusterRole");
    for object in &objects {
        scene.api.force().apply(object).await.unwrap();
    }
    scene.kill_manager().await;
    scene.start_manager().await;

    scene.workload("next").is("QuotaReserved=False/WaitingForQuota").await;
    assert_eq!(scene.job("train").now().await["spec"]["suspend"], false);
    scene.workload("train").has("/status/schedulingStats", Value::Null).await;
    scene.job("train").completes().await;
    scene.job("next").runs().await;
}
