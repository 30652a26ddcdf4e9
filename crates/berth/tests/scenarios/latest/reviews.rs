//! What 0.20 adds to an object, accepts and refuses.

use berth_testbed::Scene;
use berth_testbed::fixtures::{With, job, named, pod_template, priority_class, workload};
use serde_json::{Value, json};

use super::latest;
use crate::kinds::{all_kinds, child_of, install, remove, submit};
use crate::topology::{ONLY_HOST, site};
use crate::{PRIORITY, run, team};

crate::scenarios![
    a_job_without_a_class_gets_the_one_named_default with latest(&[]),
    a_group_may_have_slices_and_no_pod_set_may_deny_being_unconstrained with
        latest(&["TASRejectFalseUnconstrainedTopology"]),
    a_groups_workers_are_placed_in_slices with latest(&[]),
    a_kubeconfig_is_read_only_from_the_allowed_folder with latest(&[]),
    a_rayservice_must_not_upgrade_on_a_second_cluster with all_kinds().with(latest(&[])),
    a_child_can_be_left_to_its_parents_controller with all_kinds().with(latest(&["SkipChildJobSuspension"])),
];

async fn is_refused(scene: &Scene, object: &Value, words: &str) {
    let refusal = scene.api.with("dryRun", "All").create(object).await.unwrap_err();
    assert!(refusal.message.contains(words), "{refusal}");
}

async fn a_job_without_a_class_gets_the_one_named_default(scene: &mut Scene) {
    scene.create([priority_class("default", 7), priority_class("low", 1)]).await;
    scene.queue(team(2)).await;
    run(scene, job("named", "team", 1).labelled(PRIORITY, "low")).await;
    run(scene, job("plain", "team", 1)).await;
    scene.workload("named").has("/spec/priority", 1).await;
    scene.workload("plain").has("/spec/priority", 7).await;
}

async fn a_group_may_have_slices_and_no_pod_set_may_deny_being_unconstrained(scene: &mut Scene) {
    let asking = |annotations| {
        job("train", "team", 2).with_spec(json!({"template": {"metadata": {"annotations": annotations}}}))
    };
    let denying = asking(json!({"kueue.x-k8s.io/podset-unconstrained-topology": "false"}));
    is_refused(scene, &denying, "must be true, or left out").await;
    let sliced = asking(json!({
        "kueue.x-k8s.io/podset-group-name": "crew", "kueue.x-k8s.io/podset-required-topology": "block",
        "kueue.x-k8s.io/podset-slice-required-topology": "rack", "kueue.x-k8s.io/podset-slice-size": "2",
    }));
    // A Job has one pod set, and so is no group. Its slices are not what is wrong with it.
    let refusal = scene.api.with("dryRun", "All").create(&sliced).await.err();
    assert!(refusal.as_ref().is_none_or(|it| !it.message.contains("may not be set together")), "{refusal:?}");
}

async fn a_groups_workers_are_placed_in_slices(scene: &mut Scene) {
    site(scene, &[("r1", "a", 1), ("r1", "c", 1), ("r1", "pair", 2)]).await;
    let group = json!({"required": "example.com/rack", "podSetGroupName": "crew"});
    let sliced = json!({"podSetSliceRequiredTopology": "kubernetes.io/hostname", "podSetSliceSize": 2});
    let pod_sets = [("workers", 2, group.clone().with(sliced)), ("leader", 1, group)].map(|(name, count, request)| {
        json!({"name": name, "count": count, "template": pod_template(), "topologyRequest": request})
    });
    scene.create([workload("crew", "team", 1).with_spec(json!({"podSets": pod_sets}))]).await;
    scene.object("Workload", "crew").has(ONLY_HOST, "pair").await;
}

async fn a_kubeconfig_is_read_only_from_the_allowed_folder(scene: &mut Scene) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let source = json!({"kubeConfig": {"locationType": "Path", "location": file.path()}});
    scene.create([named("MultiKueueCluster", "east").with_spec(json!({"clusterSource": source}))]).await;
    let cluster = scene.object("MultiKueueCluster", "east");
    let condition = cluster.is("Active=False/BadKubeConfig").await;
    assert!(condition["message"].to_string().contains("not under the allowed prefix"), "{condition}");
    cluster.delete().await;
}

async fn a_rayservice_must_not_upgrade_on_a_second_cluster(scene: &mut Scene) {
    let service = install(scene, "RayService").await;
    let upgrading = |kind| service.clone().with_spec(json!({"upgradeStrategy": {"type": kind}}));
    let (accepted, _) = submit(scene, &upgrading("None")).await;
    scene.workload("rayservice").exists().await;
    remove(scene, &accepted).await;
    is_refused(scene, &upgrading("NewCluster"), "spec.upgradeStrategy.type").await;
}

async fn a_child_can_be_left_to_its_parents_controller(scene: &mut Scene) {
    scene.queue(team(7)).await;
    let (parent, _) = submit(scene, &install(scene, "JobSet").await).await;
    scene.create([child_of(&parent.has("/spec/suspend", false).await)]).await;
    parent.patch_status(json!({"replicatedJobsStatus": [{"name": "workers", "active": 1}]})).await;
    scene.workload("jobset").patch(json!({"spec": {"active": false}})).await;
    parent.has("/spec/suspend", true).await;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    scene.workload("jobset").is("QuotaReserved=True").await;
    scene.job("child").has("/spec/suspend", false).await;
    remove(scene, &parent).await;
}
