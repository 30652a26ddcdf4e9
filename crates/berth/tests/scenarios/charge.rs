//! What a job is charged, and when a Workload still stands for its job.

use std::time::Duration;

use berth_testbed::fixtures::{With, cluster_queue, flavor, job, named, pod_template};
use berth_testbed::{Scene, Subject, reference};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::kinds::{all_kinds, install, submit};
use crate::pods::{bare_pod, pod, queueing_pods, starts, stays_gated};
use crate::{leave_waiting, run, team};

crate::scenarios![
    a_runtime_class_has_a_say_in_the_flavor,
    a_selector_or_affinity_that_is_added_while_waiting_chooses_the_flavor,
    a_selector_that_is_added_to_a_gated_pod_chooses_the_flavor with queueing_pods(),
    a_job_that_started_in_part_gives_back_its_finished_pods,
    a_job_that_another_manager_read_differently_is_corrected_only_after_its_stop,
    a_job_that_was_read_differently_is_stopped_by_an_edit_even_across_a_restart,
    an_edit_shows_across_a_restart_in_a_job_that_started_here with all_kinds(),
];

const FLAVOR: &str = "/spec/template/spec/nodeSelector/flavor";
const WORKERS: &str = "/spec/pytorchReplicaSpecs/Worker";

fn with_pod(job: Value, spec: Value) -> Value {
    job.with_spec(json!({"template": {"spec": spec}}))
}

async fn a_runtime_class_has_a_say_in_the_flavor(scene: &mut Scene) {
    let taints = json!([{"key": "boxed", "effect": "NoSchedule"}]);
    scene.create([flavor("boxed").with_spec(json!({"nodeTaints": taints}))]).await;
    scene.queue(cluster_queue("team", &[("plain", 4), ("boxed", 4)])).await;
    let reason =
        leave_waiting(scene, with_pod(job("train", "team", 1), json!({"runtimeClassName": "box"}))).await;
    assert!(reason.ends_with("RuntimeClass box doesn't exist"), "{reason}");

    let scheduling =
        json!({"nodeSelector": {"flavor": "boxed"}, "tolerations": [{"key": "boxed", "operator": "Exists"}]});
    let class = reference("node.k8s.io/v1", "RuntimeClass", "", "box");
    scene.create([class.with(json!({"handler": "runc", "scheduling": scheduling}))]).await;
    scene.job("train").has(FLAVOR, "boxed").await;
}

async fn a_selector_or_affinity_that_is_added_while_waiting_chooses_the_flavor(scene: &mut Scene) {
    scene.queue(cluster_queue("team", &[("old", 0), ("new", 0)])).await;
    let terms = json!([{"matchExpressions": [{"key": "flavor", "operator": "In", "values": ["new"]}]}]);
    let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}});
    let edits = [("nodeSelector", json!({"flavor": "new"})), ("affinity", affinity)];
    for (field, value) in &edits {
        let name = field.to_lowercase();
        leave_waiting(scene, job(&name, "team", 1)).await;
        let before = scene.workload(&name).exists().await;
        scene.job(&name).patch(with_pod(json!({}), json!({*field: value}))).await;
        let after =
            scene.workload(&name).has(&format!("/spec/podSets/0/template/spec/{field}"), value.clone()).await;
        assert_eq!(after["metadata"]["uid"], before["metadata"]["uid"]);
    }
    scene.object("ClusterQueue", "team").patch(cluster_queue("team", &[("old", 2), ("new", 2)])).await;
    for (field, _) in edits {
        scene.job(&field.to_lowercase()).has(FLAVOR, "new").await;
    }
}

async fn a_selector_that_is_added_to_a_gated_pod_chooses_the_flavor(scene: &mut Scene) {
    scene.queue(cluster_queue("team", &[("old", 0), ("new", 0)])).await;
    scene.create([bare_pod("solo").labelled("kueue.x-k8s.io/queue-name", "team")]).await;
    stays_gated(scene, "solo").await;
    pod(scene, "solo").patch(json!({"spec": {"nodeSelector": {"flavor": "new"}}})).await;
    scene.workload("solo").has("/spec/podSets/0/template/spec/nodeSelector/flavor", "new").await;
    scene.object("ClusterQueue", "team").patch(cluster_queue("team", &[("old", 1), ("new", 1)])).await;
    assert_eq!(starts(scene, "solo").await["spec"]["nodeSelector"]["flavor"], "new");
}

async fn a_job_that_started_in_part_gives_back_its_finished_pods(scene: &mut Scene) {
    scene.queue(team(3)).await;
    run(scene, job("train", "team", 5).annotated("kueue.x-k8s.io/job-min-parallelism", "2")).await;
    leave_waiting(scene, job("next", "team", 1)).await;
    scene.job("train").patch_status(json!({"succeeded": 3, "active": 2, "ready": 2})).await;
    scene.job("next").runs().await;
    leave_waiting(scene, job("last", "team", 1)).await;
}

/// A running PyTorchJob of a master and two workers, as a manager left it that saw only one pod: the master's.
/// It is put together while the kind is not enabled. Returns the job as it was submitted, and its Workload.
async fn left_by_another_manager(scene: &mut Scene, name: &str) -> (Value, Value) {
    scene.queue(team(3)).await;
    let sample = install(scene, "PyTorchJob").await.with(json!({"metadata": {"name": name}}));
    let master = json!({"template": {"spec": {"nodeSelector": {"flavor": "plain"}}}});
    let started = sample.clone().with_spec(json!({"pytorchReplicaSpecs": {"Master": master}}));
    let stored = scene.api.create(&started).await.unwrap();
    let owner = json!({"apiVersion": stored["apiVersion"], "kind": "PyTorchJob", "name": name, "uid": stored["metadata"]["uid"], "controller": true});
    let pod_sets = json!([{"name": "master", "count": 1, "template": pod_template()}]);
    let workload = named("Workload", name)
        .with(json!({"metadata": {"ownerReferences": [owner]}}))
        .with_spec(json!({"queueName": "team", "podSets": pod_sets}));
    scene.create([workload]).await;
    scene.workload(name).is("Admitted=True").await;
    scene.reconfigure(all_kinds()).await;
    let workload = scene
        .workload(name)
        .until("a digest", |it| it["metadata"]["annotations"]["berth-job-digest"].is_string())
        .await;
    (sample, workload)
}

async fn keeps_running(scene: &Scene, job: &Subject<'_>, workload: &Value) {
    sleep(Duration::from_secs(1)).await;
    assert_eq!(job.now().await["spec"]["runPolicy"]["suspend"], Value::Null);
    let now = scene.subject(workload.clone()).now().await;
    assert_eq!(now["metadata"]["uid"], workload["metadata"]["uid"]);
    assert_eq!(now["status"]["admission"], workload["status"]["admission"]);
}

async fn a_job_that_another_manager_read_differently_is_corrected_only_after_its_stop(scene: &mut Scene) {
    let (sample, before) = left_by_another_manager(scene, "kept").await;
    scene.subject(sample.clone()).patch(json!({"spec": {"runPolicy": {"backoffLimit": 3}}})).await;
    scene.kill_manager().await;
    scene.start_manager().await;
    let (job, workload) = (scene.subject(sample.clone()), scene.workload("kept"));
    keeps_running(scene, &job, &before).await;

    workload.patch(json!({"spec": {"active": false}})).await;
    job.has("/spec/runPolicy/suspend", true).await;
    job.has("/spec/pytorchReplicaSpecs", sample["spec"]["pytorchReplicaSpecs"].clone()).await;
    let after = workload.has("/spec/podSets/1/count", 2).await;
    assert_eq!(
        [&after["metadata"]["uid"], &after["spec"]["active"]],
        [&before["metadata"]["uid"], &json!(false)]
    );
    workload.patch(json!({"spec": {"active": true}})).await;
    workload.has("/status/admission/podSetAssignments/1/resourceUsage/cpu", "2").await;
    job.has(&format!("{WORKERS}/template/spec/nodeSelector/flavor"), "plain").await;
    job.delete().await;
}

/// It gets nine workers while no manager follows its kind, and then has to wait for them.
async fn is_queued_anew_after_an_unseen_edit(scene: &mut Scene, sample: Value) {
    let name = sample["metadata"]["name"].as_str().unwrap();
    scene.reconfigure(json!({})).await;
    let larger = json!({"spec": {"pytorchReplicaSpecs": {"Worker": {"replicas": 9}}}});
    scene.subject(sample.clone()).patch(larger).await;
    scene.reconfigure(all_kinds()).await;
    let job = scene.subject(sample.clone());
    job.has("/spec/runPolicy/suspend", true).await;
    scene.workload(name).has("/spec/podSets/1/count", 9).await;
    scene.workload(name).is("QuotaReserved=False/Pending").await;
    job.has("/spec/pytorchReplicaSpecs/Master", sample["spec"]["pytorchReplicaSpecs"]["Master"].clone())
        .await;
    job.delete().await;
}

async fn a_job_that_was_read_differently_is_stopped_by_an_edit_even_across_a_restart(scene: &mut Scene) {
    let (sample, _) = left_by_another_manager(scene, "edited").await;
    is_queued_anew_after_an_unseen_edit(scene, sample).await;
}

async fn an_edit_shows_across_a_restart_in_a_job_that_started_here(scene: &mut Scene) {
    scene.queue(team(3)).await;
    let sample = install(scene, "PyTorchJob").await.with(json!({"metadata": {"name": "own"}}));
    submit(scene, &sample)
        .await
        .0
        .has(&format!("{WORKERS}/template/spec/nodeSelector/flavor"), "plain")
        .await;
    is_queued_anew_after_an_unseen_edit(scene, sample).await;
}
