//! A Job and its Workload.

use berth_testbed::Scene;
use berth_testbed::fixtures::{With, cluster_queue, flavor, job, priority_class, workload};
use serde_json::{Value, json};

use crate::{PRIORITY, full_queue, leave_waiting, preempting, run, see_evicted, team};

crate::scenarios![
    a_finished_job_makes_way_for_the_next,
    a_start_adds_the_flavor_and_a_stop_takes_it_away,
    a_victim_keeps_its_quota_until_its_pods_are_gone,
    a_job_may_start_with_fewer_pods,
    finished_pods_give_their_quota_back,
    a_waiting_job_may_shrink_below_the_pods_that_it_gave_back,
    a_new_priority_moves_a_job_up,
    a_prebuilt_workload_is_adopted,
    a_deleted_workload_stops_its_job_and_is_replaced,
];

const ASSIGNMENT: &str = "/status/admission/podSetAssignments/0";

async fn a_finished_job_makes_way_for_the_next(scene: &mut Scene) {
    full_queue(scene).await;
    scene.workload("train").has(&format!("{ASSIGNMENT}/resourceUsage/cpu"), "2").await;
    let reason = leave_waiting(scene, job("next", "team", 1)).await;
    assert!(reason.contains("insufficient unused quota for cpu in flavor plain"), "{reason}");
    for kind in ["ClusterQueue", "LocalQueue"] {
        let queue = scene.object(kind, "team").has("/status/pendingWorkloads", 1).await;
        assert_eq!(queue["status"]["flavorsUsage"][0]["resources"][0]["total"], "2");
    }

    scene.job("train").completes().await;
    scene.workload("train").is("Finished=True/Succeeded").await;
    scene.workload("train").has("/metadata/finalizers", Value::Null).await;
    scene.job("next").runs().await;
    scene.workload("next").is("PodsReady=True").await;
}

async fn a_start_adds_the_flavor_and_a_stop_takes_it_away(scene: &mut Scene) {
    let tolerations = json!([{"key": "spot", "operator": "Exists", "effect": "NoSchedule"}]);
    scene.create([flavor("spot").with_spec(json!({"tolerations": tolerations}))]).await;
    scene.queue(cluster_queue("team", &[("plain", 1), ("spot", 4)])).await;
    let own = json!({"template": {"spec": {"nodeSelector": {"zone": "a"}}}});
    let submitted = scene.api.create(&job("train", "team", 2).with_spec(own)).await.unwrap();

    let started = &scene.job("train").runs().await["spec"]["template"];
    assert_eq!(started["spec"]["nodeSelector"], json!({"zone": "a", "flavor": "spot"}));
    assert_eq!(started["spec"]["tolerations"], tolerations);
    assert_eq!(started["metadata"]["labels"]["kueue.x-k8s.io/podset"], "main");

    scene.workload("train").patch(json!({"spec": {"active": false}})).await;
    see_evicted(scene, "train", "Deactivated").await;
    scene.job("train").has("/spec", submitted["spec"].clone()).await;
}

async fn a_victim_keeps_its_quota_until_its_pods_are_gone(scene: &mut Scene) {
    scene.create([priority_class("high", 100)]).await;
    scene.queue(preempting(team(2))).await;
    run(scene, job("train", "team", 2)).await;
    leave_waiting(scene, job("urgent", "team", 2).labelled(PRIORITY, "high")).await;
    scene.workload("train").is("Preempted=True/InClusterQueue").await;
    scene.job("train").has("/spec/template/spec/nodeSelector", Value::Null).await;
    scene.workload("train").is("QuotaReserved=True").await;
    scene.workload("urgent").is("QuotaReserved=False").await;

    see_evicted(scene, "train", "Preempted").await;
    scene.job("urgent").runs().await;
    scene.job("urgent").completes().await;
    scene.job("train").runs().await;
}

async fn a_job_may_start_with_fewer_pods(scene: &mut Scene) {
    scene.queue(team(3)).await;
    let started =
        run(scene, job("train", "team", 5).annotated("kueue.x-k8s.io/job-min-parallelism", "2")).await;
    assert_eq!(started["spec"]["parallelism"], 3);
    scene.workload("train").has(&format!("{ASSIGNMENT}/count"), 3).await;

    scene.workload("train").patch(json!({"spec": {"active": false}})).await;
    see_evicted(scene, "train", "Deactivated").await;
    scene.job("train").has("/spec/parallelism", 5).await;
}

async fn finished_pods_give_their_quota_back(scene: &mut Scene) {
    full_queue(scene).await;
    leave_waiting(scene, job("next", "team", 1)).await;
    scene.job("train").patch_status(json!({"succeeded": 1, "active": 1, "ready": 1})).await;
    scene.workload("train").has("/status/reclaimablePods", json!([{"name": "main", "count": 1}])).await;
    scene.job("next").runs().await;
    scene.job("train").has("/spec/suspend", false).await;
}

async fn a_new_priority_moves_a_job_up(scene: &mut Scene) {
    scene.create([priority_class("low", 1), priority_class("high", 100)]).await;
    full_queue(scene).await;
    for name in ["first", "second"] {
        leave_waiting(scene, job(name, "team", 2).labelled(PRIORITY, "low")).await;
    }
    scene.job("second").patch(json!({}).labelled(PRIORITY, "high")).await;
    scene.workload("second").has("/spec/priority", 100).await;
    scene.job("train").completes().await;
    scene.job("second").runs().await;

    scene.object("WorkloadPriorityClass", "low").patch(json!({"value": 7})).await;
    scene.workload("first").has("/spec/priority", 7).await;
    scene.job("first").has("/spec/suspend", true).await;
}

async fn a_prebuilt_workload_is_adopted(scene: &mut Scene) {
    scene.queue(team(4)).await;
    let naming = |name: &str| job(name, "team", 2).labelled("kueue.x-k8s.io/prebuilt-workload-name", name);
    // Containers are compared as stored, so the Workload needs the defaults that a Job's get.
    let stored = scene.api.with("dryRun", "All").create(&naming("fits")).await.unwrap();
    for (name, pods) in [("fits", 2), ("differs", 1)] {
        let mut prebuilt = workload(name, "team", pods);
        prebuilt["spec"]["podSets"][0]["template"]["spec"] = stored["spec"]["template"]["spec"].clone();
        scene.create([prebuilt, naming(name)]).await;
    }
    scene.job("fits").runs().await;
    scene.workload("fits").has("/metadata/name", "fits").await;
    scene.object("Workload", "differs").is("Finished=True/OutOfSync").await;
    scene.job("differs").has("/spec/suspend", true).await;
}

async fn a_deleted_workload_stops_its_job_and_is_replaced(scene: &mut Scene) {
    full_queue(scene).await;
    let first = scene.workload("train").exists().await;
    scene.workload("train").delete().await;
    scene.job("train").stops().await;
    scene.job("train").runs().await;
    assert_ne!(scene.workload("train").exists().await["metadata"]["uid"], first["metadata"]["uid"]);
}

async fn a_waiting_job_may_shrink_below_the_pods_that_it_gave_back(scene: &mut Scene) {
    scene.queue(team(3)).await;
    run(scene, job("train", "team", 3)).await;
    scene.job("train").patch_status(json!({"active": 1, "ready": 1, "succeeded": 2})).await;
    scene.workload("train").has("/status/reclaimablePods/0/count", 2).await;
    scene.workload("train").patch(json!({"spec": {"active": false}})).await;
    see_evicted(scene, "train", "Deactivated").await;
    scene.job("train").patch(json!({"spec": {"parallelism": 1}})).await;
    scene.workload("train").has("/spec/podSets/0/count", 1).await;
}
