//! What the JobSet and KubeRay operators do around a job. Each scenario writes what the real one writes.

use std::time::Duration;

use berth_testbed::fixtures::{With, cluster_queue, job, named, quotas};
use berth_testbed::{Scene, Subject};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::kinds::{all_kinds, holding, install, remove, submit, with_memory};
use crate::{leave_waiting, team};

const CORES: &str = "/status/flavorsReservation/0/resources/0/total";
const SELECTOR: &str = "/spec/template/spec/nodeSelector";

crate::scenarios![
    a_jobset_that_moves_to_another_flavor_takes_its_jobs_along with all_kinds(),
    a_jobset_that_may_restart_keeps_the_quota_of_its_finished_jobs with all_kinds(),
    a_jobset_that_reruns_what_it_gave_back_queues_again with all_kinds(),
    a_rayservice_is_stopped_in_one_write_and_resumed_on_a_new_cluster with all_kinds(),
    a_rayservice_is_restarted_rather_than_upgraded_on_a_second_cluster with all_kinds(),
    a_rayjob_holds_its_quota_until_its_cluster_is_deleted with all_kinds(),
    a_rayjob_holds_its_quota_no_longer_than_its_time_to_live with all_kinds(),
    a_finished_rayjob_that_is_evicted_has_its_cluster_suspended with all_kinds(),
    an_elastic_rayjob_grows_again_after_a_retry with all_kinds(),
    an_elastic_ray_cluster_whose_pods_get_larger_is_charged_anew with all_kinds(),
    a_rayjobs_cluster_cannot_be_scaled_by_hand with all_kinds(),
    the_jobs_that_kuberay_makes_beside_the_queue_may_run with all_kinds(),
    a_ray_cluster_that_loses_a_worker_for_good_is_evicted with impatient(),
];

fn impatient() -> Value {
    all_kinds().with(json!({"waitForPodsReady": {"timeout": "10m", "recoveryTimeout": "1s"}}))
}

fn owned_by(owner: &Value, child: Value) -> Value {
    let metadata = &owner["metadata"];
    let reference = json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"], "controller": true});
    child.with(json!({"metadata": {"ownerReferences": [reference]}}))
}

async fn ray_queue(scene: &Scene, cores: i64) -> Subject<'_> {
    scene.queue(team(cores).with_spec(json!({"resourceGroups": with_memory(cores)}))).await;
    scene.object("ClusterQueue", "team")
}

/// A ready RayCluster of `owner`, made from the spec in its `field`.
async fn ray_cluster<'a>(scene: &'a Scene, owner: &Value, field: &str, name: &str) -> Subject<'a> {
    let mut cluster = owned_by(owner, install(scene, "RayCluster").await);
    (cluster["metadata"]["name"], cluster["spec"]) = (name.into(), owner["spec"][field].clone());
    cluster["metadata"]["annotations"] = owner["metadata"]["annotations"].clone();
    scene.create([cluster.clone()]).await;
    let cluster = scene.subject(cluster);
    cluster.patch_status(json!({"state": "ready"})).await;
    cluster
}

async fn set_active(scene: &Scene, job: &str, active: bool) {
    scene.workload(job).patch(json!({"spec": {"active": active}})).await;
}

async fn a_jobset_that_moves_to_another_flavor_takes_its_jobs_along(scene: &mut Scene) {
    scene.create([named("ResourceFlavor", "spot").with_spec(json!({"nodeLabels": {"spot": "true"}}))]).await;
    scene.queue(cluster_queue("team", &[("spot", 7), ("plain", 7)])).await;
    let (job_set, _) = submit(scene, &install(scene, "JobSet").await).await;
    let started = job_set.has("/spec/suspend", false).await;
    let template = &started["spec"]["replicatedJobs"][0]["template"]["spec"]["template"];
    scene
        .create([owned_by(&started, job("driver", "team", 1).with_spec(json!({"template": template})))])
        .await;
    scene.job("driver").has(SELECTOR, json!({"spot": "true"})).await;
    scene.job("driver").runs().await;

    let moved = json!({"spec": {"resourceGroups": quotas(&[("spot", 0), ("plain", 7)])}});
    scene.object("ClusterQueue", "team").patch(moved).await;
    set_active(scene, "jobset", false).await;
    scene.workload("jobset").is("QuotaReserved=False").await;
    set_active(scene, "jobset", true).await;
    job_set.has(&format!("/spec/replicatedJobs/0/template{SELECTOR}"), json!({"flavor": "plain"})).await;
    // The operator now adds the new selector to whatever the Job has.
    let child = scene.job("driver").now().await;
    assert_eq!((child.pointer(SELECTOR), &child["spec"]["suspend"]), (None, &json!(true)));
    remove(scene, &job_set).await;
}

fn workers(state: &str) -> Value {
    json!({"replicatedJobsStatus": [{"name": "driver", "active": 1}, {"name": "workers", state: 2}]})
}

async fn a_jobset_that_may_restart_keeps_the_quota_of_its_finished_jobs(scene: &mut Scene) {
    scene.queue(team(7)).await;
    let patient = install(scene, "JobSet").await.with_spec(json!({"failurePolicy": {"maxRestarts": 1}}));
    let (job_set, _) = submit(scene, &patient).await;
    job_set.has("/spec/suspend", false).await;
    job_set.patch_status(workers("succeeded")).await;
    leave_waiting(scene, job("next", "team", 1)).await;
    job_set.patch_status(workers("active")).await;
    sleep(Duration::from_secs(1)).await;
    scene.job("next").has("/spec/suspend", true).await;
    job_set.has("/spec/suspend", false).await;
    remove(scene, &job_set).await;
}

async fn a_jobset_that_reruns_what_it_gave_back_queues_again(scene: &mut Scene) {
    scene.queue(team(7)).await;
    let (job_set, _) = submit(scene, &install(scene, "JobSet").await).await;
    job_set.has("/spec/suspend", false).await;
    job_set.patch_status(workers("succeeded")).await;
    scene.object("ClusterQueue", "team").has(CORES, "1").await;
    job_set.patch_status(workers("active")).await;
    scene.workload("jobset").is("Evicted=True/JobRestarted").await;
    job_set.has("/spec/suspend", true).await;
    job_set.patch_status(json!({"replicatedJobsStatus": null})).await;
    job_set.has("/spec/suspend", false).await;
    scene.object("ClusterQueue", "team").has(CORES, "7").await;
    remove(scene, &job_set).await;
}

async fn a_rayservice_is_stopped_in_one_write_and_resumed_on_a_new_cluster(scene: &mut Scene) {
    let queue = ray_queue(scene, 5).await;
    let (service, submitted) = submit(scene, &install(scene, "RayService").await).await;
    let started = service.has("/spec/rayClusterConfig/suspend", false).await;
    let cluster = ray_cluster(scene, &started, "rayClusterConfig", "first").await;
    // KubeRay will not write this status again while the cluster has no head.
    service
        .patch_status(holding("Ready").with(json!({"activeServiceStatus": {"rayClusterName": "first"}})))
        .await;
    sleep(Duration::from_millis(300)).await;

    set_active(scene, "rayservice", false).await;
    cluster.has("/spec/suspend", true).await;
    scene.workload("rayservice").is("QuotaReserved=True").await;
    cluster.patch_status(json!({"state": "suspended"})).await;
    queue.has(CORES, "0").await;
    let generation = |it: &Value| it["metadata"]["generation"].as_i64().unwrap();
    assert_eq!(generation(&service.has("/spec", submitted["spec"].clone()).await), generation(&started) + 1);

    set_active(scene, "rayservice", true).await;
    service.has("/spec/rayClusterConfig/suspend", false).await;
    cluster.is_gone().await;
    remove(scene, &service).await;
}

async fn a_rayservice_is_restarted_rather_than_upgraded_on_a_second_cluster(scene: &mut Scene) {
    ray_queue(scene, 5).await;
    let (service, _) = submit(scene, &install(scene, "RayService").await).await;
    let started = service.has("/spec/rayClusterConfig/suspend", false).await;
    let cluster = ray_cluster(scene, &started, "rayClusterConfig", "first").await;
    let names = json!({"activeServiceStatus": {"rayClusterName": "first"}, "pendingServiceStatus": {"rayClusterName": "second"}});
    service.patch_status(names).await;
    scene.workload("rayservice").is("Evicted=True/JobRestarted").await;
    cluster.has("/spec/suspend", true).await;
    cluster.patch_status(json!({"state": "suspended"})).await;
    cluster.is_gone().await;
    sleep(Duration::from_secs(1)).await;
    scene.workload("rayservice").has("/status/schedulingStats/evictions/0/count", 1).await;
    service.has("/spec/rayClusterConfig/suspend", false).await;
    remove(scene, &service).await;
}

/// A RayJob that has just succeeded, and its cluster.
async fn finished_rayjob(scene: &Scene, seconds_to_live: i64) -> (Subject<'_>, Subject<'_>) {
    ray_queue(scene, 6).await;
    let sample =
        install(scene, "RayJob").await.with_spec(json!({"ttlSecondsAfterFinished": seconds_to_live}));
    let (ray, submitted) = submit(scene, &sample).await;
    let cluster = ray_cluster(scene, &ray.has("/spec/suspend", false).await, "rayClusterSpec", "first").await;
    leave_waiting(scene, job("next", "team", 1)).await;
    let ended = &submitted["metadata"]["creationTimestamp"];
    let status = json!({"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED", "rayClusterName": "first", "endTime": ended});
    ray.patch_status(status).await;
    sleep(Duration::from_secs(2)).await;
    scene.job("next").has("/spec/suspend", true).await;
    (ray, cluster)
}

async fn see_it_make_way(scene: &Scene, ray: &Subject<'_>) {
    scene.workload("rayjob").is("Finished=True/Succeeded").await;
    scene.job("next").runs().await;
    remove(scene, ray).await;
}

async fn a_rayjob_holds_its_quota_until_its_cluster_is_deleted(scene: &mut Scene) {
    let (ray, cluster) = finished_rayjob(scene, 86400).await;
    cluster.delete().await;
    see_it_make_way(scene, &ray).await;
}

async fn a_rayjob_holds_its_quota_no_longer_than_its_time_to_live(scene: &mut Scene) {
    let (ray, cluster) = finished_rayjob(scene, 10).await;
    cluster.has("/spec/suspend", true).await;
    see_it_make_way(scene, &ray).await;
    cluster.delete().await;
}

async fn a_finished_rayjob_that_is_evicted_has_its_cluster_suspended(scene: &mut Scene) {
    let (ray, cluster) = finished_rayjob(scene, 86400).await;
    set_active(scene, "rayjob", false).await;
    cluster.has("/spec/suspend", true).await;
    scene.job("next").has("/spec/suspend", true).await;
    cluster.patch_status(json!({"state": "suspended"})).await;
    see_it_make_way(scene, &ray).await;
    cluster.delete().await;
}

async fn an_elastic_rayjob_grows_again_after_a_retry(scene: &mut Scene) {
    let queue = ray_queue(scene, 20).await;
    let sample = install(scene, "RayJob").await.annotated("kueue.x-k8s.io/elastic-job", "true");
    let (ray, _) =
        submit(scene, &sample.with_spec(json!({"rayClusterSpec": {"enableInTreeAutoscaling": true}}))).await;
    let started = ray.has("/spec/suspend", false).await;
    for name in ["first", "second", "third"] {
        let cluster = ray_cluster(scene, &started, "rayClusterSpec", name).await;
        ray.patch_status(json!({"jobDeploymentStatus": "Running", "rayClusterName": name})).await;
        let mut spec = cluster.now().await["spec"].take();
        spec["workerGroupSpecs"][0]["replicas"] = json!(4);
        cluster.patch(json!({"spec": spec})).await;
        queue.has(CORES, "10").await;
        cluster.delete().await;
        ray.patch_status(json!({"jobDeploymentStatus": "Retrying", "rayClusterName": null})).await;
        queue.has(CORES, "6").await;
    }
    ray.delete().await;
    queue.has(CORES, "0").await;
}

async fn an_elastic_ray_cluster_whose_pods_get_larger_is_charged_anew(scene: &mut Scene) {
    let queue = ray_queue(scene, 40).await;
    let sample = install(scene, "RayCluster").await.annotated("kueue.x-k8s.io/elastic-job", "true");
    let (cluster, _) = submit(scene, &sample).await;
    let mut spec = cluster.has("/spec/suspend", false).await["spec"].take();
    queue.has(CORES, "5").await;
    spec["headGroupSpec"]["template"]["spec"]["containers"][0]["resources"] =
        json!({"requests": {"cpu": "21"}});
    cluster.patch(json!({"spec": spec})).await;
    queue.has(CORES, "25").await;
    cluster.delete().await;
    queue.has(CORES, "0").await;
}

async fn a_rayjobs_cluster_cannot_be_scaled_by_hand(scene: &mut Scene) {
    let queue = ray_queue(scene, 20).await;
    let (ray, _) = submit(scene, &install(scene, "RayJob").await).await;
    let cluster = ray_cluster(scene, &ray.has("/spec/suspend", false).await, "rayClusterSpec", "own").await;
    let mut larger = cluster.now().await;
    larger["spec"]["workerGroupSpecs"][0]["replicas"] = json!(4);
    let refusal = scene.api.update(&larger).await.unwrap_err().to_string();
    assert!(refusal.contains("would have 8 pods, and its RayJob is charged for 4"), "{refusal}");
    cluster.delete().await;
    ray.delete().await;
    queue.has(CORES, "0").await;
}

async fn the_jobs_that_kuberay_makes_beside_the_queue_may_run(scene: &mut Scene) {
    let queue = ray_queue(scene, 20).await;
    let mut guest = install(scene, "RayJob").await.with_spec(json!({"rayClusterSpec": null}));
    guest["spec"]["clusterSelector"] = json!({"ray.io/cluster": "shared"});
    let guest = scene.api.create(&guest).await.unwrap();
    let held = install(scene, "RayCluster")
        .await
        .with(json!({"metadata": {"finalizers": ["ray.io/gcs-ft-redis-cleanup-finalizer"]}}));
    let (cluster, _) = submit(scene, &held).await;
    let deleted = cluster.has("/spec/suspend", false).await;
    cluster.delete().await;
    queue.has(CORES, "0").await;

    for (name, owner) in [("submitter", &guest), ("clean-up", &deleted)] {
        let unlabelled = json!({"metadata": {"labels": {"kueue.x-k8s.io/queue-name": null}}});
        scene.create([owned_by(owner, job(name, "team", 1).with(unlabelled))]).await;
        sleep(Duration::from_secs(2)).await;
        assert_eq!(scene.job(name).now().await["spec"]["suspend"], false, "{name}");
    }
    cluster.patch(json!({"metadata": {"finalizers": null}})).await;
    scene.subject(guest).delete().await;
}

async fn a_ray_cluster_that_loses_a_worker_for_good_is_evicted(scene: &mut Scene) {
    ray_queue(scene, 5).await;
    let (cluster, _) = submit(scene, &install(scene, "RayCluster").await).await;
    cluster.has("/spec/suspend", false).await;
    cluster
        .patch_status(json!({"state": "ready", "desiredWorkerReplicas": 4, "readyWorkerReplicas": 4}))
        .await;
    scene.workload("raycluster").is("PodsReady=True").await;
    cluster.patch_status(json!({"readyWorkerReplicas": 3})).await;
    scene.workload("raycluster").is("Evicted=True/PodsReadyTimeout").await;
    remove(scene, &cluster).await;
}
