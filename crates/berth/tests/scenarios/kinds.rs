//! Job kinds that are CRDs: built in, or described in a ConfigMap. The CRDs are stand-ins with no schema.

use std::time::Duration;

use berth_api::frameworks::Framework;
use berth_api::manifests;
use berth_api::resource::Resource;
use berth_jobs::JobKind;
use berth_testbed::fixtures::{With, admission_check, job};
use berth_testbed::{Patch, Scene, Subject, parse_yaml, reference};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{leave_waiting, team};

const SAMPLES: &str = include_str!("../../../../examples/job-kinds/samples.yaml");

pub(crate) const SANDBOX: &str = include_str!("../../../../examples/job-kinds/sandbox.yaml");
const MACHINE: &str = include_str!("../../../../examples/job-kinds/virtual-machine.yaml");
const NAMESPACE: &str = "kueue-system";
const USAGE: &str = "/status/admission/podSetAssignments/0/resourceUsage/cpu";
const MODE: &str = "/spec/operatingMode";

crate::scenarios![
    every_built_in_kind_is_started_stopped_and_restored with all_kinds(),
    a_trainjob_waits_for_its_runtime_and_follows_it with all_kinds(),
    a_job_that_becomes_unreadable_before_it_starts_gives_its_quota_back with all_kinds(),
    a_rayjob_that_cannot_run_gives_its_quota_back with all_kinds(),
    an_autoscaled_rayjob_pays_for_its_clusters_size with all_kinds(),
    a_child_runs_on_its_parents_quota with all_kinds(),
    a_described_kind_is_queued_like_any_other,
    a_bad_description_leaves_the_last_good_one_in_force,
    a_job_that_does_not_match_its_description_waits_for_a_better_one,
];

pub(crate) fn all_kinds() -> Value {
    let frameworks: Vec<_> =
        Framework::ALL.iter().map(|it| it.name).filter(|name| name.contains('/')).collect();
    json!({"integrations": {"frameworks": frameworks}, "featureGates": {"SparkApplicationIntegration": true}})
}

fn sample(kind: &str) -> Value {
    parse_yaml(SAMPLES).unwrap().into_iter().find(|object| object["kind"] == kind).unwrap()
}

/// Installs its CRD under the running manager, unless an earlier scenario has.
pub(crate) async fn install(scene: &Scene, kind: &str) -> Value {
    let object = sample(kind);
    install_kind_of(scene, &object).await;
    object
}

pub(crate) async fn install_kind_of(scene: &Scene, object: &Value) {
    let kind = object["kind"].as_str().unwrap();
    let (group, version) = object["apiVersion"].as_str().unwrap().split_once('/').unwrap();
    let plural = format!("{}s", kind.to_lowercase()).replace("xs", "xes");
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = json!({"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]});
    let definition =
        reference("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", &format!("{plural}.{group}"));
    // A real server wants this of the Spark operator's group.
    let approval = ("api-approved.kubernetes.io", "unapproved, a stand-in");
    let definition = definition.annotated(approval.0, approval.1).with_spec(spec);
    if let Err(error) = scene.api.create(&definition).await {
        assert_eq!(error.reason, "AlreadyExists", "{error}");
    }
    scene.api.await_served(&definition).await.unwrap();
}

/// A new CRD, description or webhook takes a moment to reach the API server and the manager.
pub(crate) async fn submit<'a>(scene: &'a Scene, job: &Value) -> (Subject<'a>, Value) {
    for _ in 0..200 {
        if scene.api.with("dryRun", "All").create(job).await.is_ok_and(|stored| stored["spec"] != job["spec"])
        {
            return (scene.subject(job.clone()), scene.api.create(job).await.unwrap());
        }
        sleep(Duration::from_millis(100)).await;
    }
    panic!("the webhook does not suspend {job}: {:?}", scene.api.create(job).await);
}

/// With no garbage collector, its Workload has to be deleted too.
pub(crate) async fn remove(scene: &Scene, job: &Subject<'_>) {
    let name = job.exists().await["metadata"]["name"].as_str().unwrap().to_owned();
    job.delete().await;
    scene.workload(&name).is("Finished=True").await;
    scene.workload(&name).delete().await;
}

pub(crate) async fn see_event(scene: &Scene, namespace: &str, reason: &str, part: &str) {
    for _ in 0..300 {
        let events = scene.api.list(&reference("events.k8s.io/v1", "Event", namespace, "")).await.unwrap();
        if events
            .iter()
            .any(|it| it["reason"] == reason && it["note"].as_str().is_some_and(|note| note.contains(part)))
        {
            return;
        }
        sleep(Duration::from_millis(100)).await;
    }
    panic!("no {reason} event says {part:?}");
}

/// Started on its flavor, stopped by a deactivation, and left as it was submitted.
async fn see_through(scene: &Scene, sample: &Value, active: Value) {
    let (job, submitted) = submit(scene, sample).await;
    let workload = scene.workload(sample["metadata"]["name"].as_str().unwrap());
    let pod_sets = workload.has("/status/admission/clusterQueue", "team").await["spec"]["podSets"]
        .as_array()
        .unwrap()
        .len();
    let is_started = |it: &Value| {
        let spec = it["spec"].to_string();
        spec.matches(r#""flavor":"plain""#).count() == pod_sets && !spec.contains(r#""suspend":true"#)
    };
    job.until("it to be started", is_started).await;
    job.patch_status(active.clone()).await;
    sleep(Duration::from_millis(300)).await;

    workload.patch(json!({"spec": {"active": false}})).await;
    workload.is("Evicted=True").await;
    sleep(Duration::from_millis(300)).await;
    workload.is("QuotaReserved=True").await;
    job.patch_status(active.as_object().unwrap().keys().map(|key| (key.clone(), Value::Null)).collect())
        .await;
    workload.is("QuotaReserved=False").await;
    job.has("/spec", submitted["spec"].clone()).await;
    remove(scene, &job).await;
}

pub(crate) fn holding(kind: &str) -> Value {
    json!({"conditions": [{"type": kind, "status": "True"}]})
}

async fn every_built_in_kind_is_started_stopped_and_restored(scene: &mut Scene) {
    scene.queue(team(20).with_spec(json!({"resourceGroups": with_memory(20)}))).await;
    let runtime = install(scene, "TrainingRuntime").await;
    scene.create([runtime.clone()]).await;
    let kubeflow = ["MPIJob", "PyTorchJob", "TFJob", "XGBoostJob", "PaddleJob", "JAXJob"];
    let others = [
        ("JobSet", json!({"replicatedJobsStatus": [{"name": "driver", "active": 1}]})),
        ("TrainJob", json!({"jobsStatus": [{"name": "node", "active": 1}]})),
        ("RayCluster", json!({"state": "ready"})),
        ("RayJob", json!({"jobDeploymentStatus": "Running"})),
        ("RayService", holding("Ready")),
        ("AppWrapper", holding("QuotaReserved")),
        ("SparkApplication", json!({"applicationState": {"state": "RUNNING"}})),
    ];
    for (kind, active) in kubeflow
        .map(|kind| (kind, json!({"replicaStatuses": {"Worker": {"active": 1}}})))
        .into_iter()
        .chain(others)
    {
        see_through(scene, &install(scene, kind).await, active).await;
    }
    scene.subject(runtime).delete().await;
}

pub(crate) fn with_memory(cores: i64) -> Value {
    let resources =
        json!([{"name": "cpu", "nominalQuota": cores}, {"name": "memory", "nominalQuota": "64Gi"}]);
    json!([{"coveredResources": ["cpu", "memory"], "flavors": [{"name": "plain", "resources": resources}]}])
}

async fn a_trainjob_waits_for_its_runtime_and_follows_it(scene: &mut Scene) {
    scene.queue(team(1)).await;
    let runtime = install(scene, "TrainingRuntime").await;
    let (job, _) = submit(scene, &install(scene, "TrainJob").await.with_spec(json!({"trainer": null}))).await;
    see_event(scene, "default", "ErrWorkloadCompose", r#"TrainingRuntime "runtime" does not exist"#).await;

    scene.create([runtime.clone()]).await;
    scene.workload("trainjob").has("/spec/podSets/0/count", 2).await;
    scene.subject(runtime.clone()).patch(json!({"spec": {"mlPolicy": {"numNodes": 1}}})).await;
    job.has("/spec/suspend", false).await;

    // What runs goes on running, and still ends.
    scene.subject(runtime).delete().await;
    sleep(Duration::from_secs(1)).await;
    job.has("/spec/suspend", false).await;
    job.patch_status(holding("Complete")).await;
    scene.workload("trainjob").is("Finished=True/Succeeded").await;
    remove(scene, &job).await;
}

async fn a_job_that_becomes_unreadable_before_it_starts_gives_its_quota_back(scene: &mut Scene) {
    scene.create([admission_check("slow")]).await;
    scene
        .queue(team(3).with_spec(json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "slow"}]}})))
        .await;
    let runtime = install(scene, "TrainingRuntime").await;
    scene.create([runtime.clone()]).await;
    let (job, _) = submit(scene, &install(scene, "TrainJob").await).await;
    scene.workload("trainjob").is("QuotaReserved=True").await;
    scene.subject(runtime).delete().await;
    scene.workload("trainjob").is_gone().await;
    job.delete().await;
}

async fn an_autoscaled_rayjob_pays_for_its_clusters_size(scene: &mut Scene) {
    scene.queue(team(20).with_spec(json!({"resourceGroups": with_memory(20)}))).await;
    let autoscaled = install(scene, "RayJob")
        .await
        .with_spec(json!({"rayClusterSpec": {"enableInTreeAutoscaling": true}}));
    let (ray, _) = submit(scene, &autoscaled.annotated("kueue.x-k8s.io/elastic-job", "true")).await;
    ray.has("/spec/suspend", false).await;
    let (queue, cores) =
        (scene.object("ClusterQueue", "team"), "/status/flavorsReservation/0/resources/0/total");
    queue.has(cores, "6").await;

    let mut cluster = install(scene, "RayCluster").await.with(json!({"metadata": {"labels": null}}));
    cluster["spec"]["workerGroupSpecs"][0]["replicas"] = json!(4);
    scene.create([cluster.clone()]).await;
    ray.patch_status(json!({"rayClusterName": "raycluster"})).await;
    queue.has(cores, "10").await;
    ray.has("/metadata/annotations/kueue.x-k8s.io~1raycluster-generation", "1").await;

    cluster["spec"]["workerGroupSpecs"][0]["replicas"] = json!(1);
    scene.subject(cluster.clone()).patch(json!({"spec": cluster["spec"]})).await;
    queue.has(cores, "4").await;
    ray.has("/spec/suspend", false).await;
    ray.delete().await;
    scene.subject(cluster).delete().await;
    queue.has(cores, "0").await;
}

async fn a_rayjob_that_cannot_run_gives_its_quota_back(scene: &mut Scene) {
    scene.queue(team(6).with_spec(json!({"resourceGroups": with_memory(6)}))).await;
    let (ray, _) = submit(scene, &install(scene, "RayJob").await).await;
    ray.has("/spec/suspend", false).await;
    leave_waiting(scene, job("next", "team", 1)).await;
    ray.patch_status(json!({"jobDeploymentStatus": "ValidationFailed"})).await;
    scene.workload("rayjob").is("QuotaReserved=False/OnHold").await;
    scene.job("next").runs().await;
    scene.job("next").completes().await;

    ray.patch_status(json!({"jobDeploymentStatus": null})).await;
    scene.workload("rayjob").is("Admitted=True").await;
    remove(scene, &ray).await;
}

pub(crate) fn child_of(parent: &Value) -> Value {
    let metadata = &parent["metadata"];
    let owner = json!({"apiVersion": parent["apiVersion"], "kind": parent["kind"], "name": metadata["name"], "uid": metadata["uid"], "controller": true});
    job("child", "team", 1).with(json!({"metadata": {"ownerReferences": [owner]}}))
}

async fn a_child_runs_on_its_parents_quota(scene: &mut Scene) {
    scene.queue(team(7)).await;
    let (parent, _) = submit(scene, &install(scene, "JobSet").await).await;
    scene.create([child_of(&parent.has("/spec/suspend", false).await)]).await;
    sleep(Duration::from_secs(1)).await;
    scene.job("child").has("/spec/suspend", false).await;
    assert_eq!(scene.workload("child").now().await, Value::Null);

    scene.workload("jobset").patch(json!({"spec": {"active": false}})).await;
    scene.job("child").has("/spec/suspend", true).await;
    remove(scene, &parent).await;
}

fn config_map(resource: &Resource) -> Value {
    reference("v1", "ConfigMap", NAMESPACE, resource.plural.as_ref().unwrap())
        .labelled("berth/job-kind", "true")
}

/// Does what `berth kinds check` tells an administrator to do. Returns the ConfigMap.
pub(crate) async fn describe(scene: &Scene, description: &str) -> Value {
    let resource = JobKind::describe(description.as_bytes()).unwrap().resource;
    install(scene, &resource.kind).await;
    for right in manifests::rights_for_described(&resource, NAMESPACE) {
        let _ = scene.api.create(&right).await;
    }
    let config_map = config_map(&resource);
    scene.create([config_map.clone().with(json!({"data": {"kind.yaml": description}}))]).await;
    for (kind, name, mut webhook) in manifests::webhooks_for_described(&resource, NAMESPACE) {
        let configuration =
            scene.api.get(&reference("admissionregistration.k8s.io/v1", kind, "", name)).await.unwrap();
        let present = configuration["webhooks"].as_array().unwrap();
        // On a real server the manager listens on another port.
        webhook["clientConfig"]["service"]["port"] = present[0]["clientConfig"]["service"]["port"].clone();
        if !present.iter().any(|it| it["name"] == webhook["name"]) {
            let addition = json!([{"op": "add", "path": "/webhooks/-", "value": webhook}]);
            scene.api.patch(&configuration, Patch::Json(addition)).await.unwrap();
        }
    }
    config_map
}

async fn rewrite(scene: &Scene, config_map: &Value, description: &str) {
    scene.subject(config_map.clone()).patch(json!({"data": {"kind.yaml": description}})).await;
}

async fn a_described_kind_is_queued_like_any_other(scene: &mut Scene) {
    scene.queue(team(4).with_spec(json!({"resourceGroups": with_memory(4)}))).await;
    let config_maps = [describe(scene, SANDBOX).await, describe(scene, MACHINE).await];
    see_through(scene, &sample("Sandbox"), json!({"nodeName": "node"})).await;
    see_through(scene, &sample("VirtualMachine"), json!({"created": true})).await;
    see_event(scene, NAMESPACE, "JobKindInForce", "VirtualMachine").await;
    let refusal =
        scene.api.create(&sample("VirtualMachine").with_spec(json!({"running": true}))).await.unwrap_err();
    assert!(refusal.to_string().contains("spec.running: Forbidden"), "{refusal}");

    // After a restart it is still known to be a parent, and its end still finishes its Workload.
    let (sandbox, _) = submit(scene, &sample("Sandbox")).await;
    let parent = sandbox.has(MODE, "Running").await;
    scene.kill_manager().await;
    scene.start_manager().await;
    assert_eq!(scene.api.create(&child_of(&parent)).await.unwrap()["spec"]["suspend"], false);
    let sandbox = scene.subject(parent);
    sandbox
        .patch_status(json!({"conditions": [{"type": "Finished", "status": "True", "reason": "PodFailed"}]}))
        .await;
    scene.workload("sandbox").is("Finished=True/Failed").await;
    remove(scene, &sandbox).await;

    for config_map in config_maps {
        scene.subject(config_map).delete().await;
    }
    sleep(Duration::from_secs(1)).await;
    let refusal = scene.api.create(&sample("Sandbox")).await.unwrap_err();
    assert!(refusal.to_string().contains("no description of this kind is in force"), "{refusal}");
}

async fn a_bad_description_leaves_the_last_good_one_in_force(scene: &mut Scene) {
    scene.queue(team(1)).await;
    let config_map = describe(scene, SANDBOX).await;
    scene.subject(config_map.clone()).has("/metadata/annotations/berth~1last-good-job-kind", SANDBOX).await;
    rewrite(scene, &config_map, &SANDBOX.replace("has(conditions.Ready)", "has(conditions.")).await;
    see_event(
        scene,
        NAMESPACE,
        "InvalidJobKind",
        "stays in force: data[kind.yaml]: ready: Invalid value: is not valid CEL",
    )
    .await;
    scene.kill_manager().await;
    scene.start_manager().await;
    see_through(scene, &sample("Sandbox"), json!({"nodeName": "node"})).await;

    let rival =
        config_map.clone().with(json!({"metadata": {"name": "sandboxes-too"}, "data": {"any": SANDBOX}}));
    scene.create([rival.clone()]).await;
    see_event(scene, NAMESPACE, "InvalidJobKind", "ConfigMap sandboxes already describes Sandbox").await;
    for config_map in [rival, config_map] {
        scene.subject(config_map).delete().await;
    }
}

async fn a_job_that_does_not_match_its_description_waits_for_a_better_one(scene: &mut Scene) {
    scene.queue(team(2)).await;
    let config_map = describe(scene, &SANDBOX.replace("spec.podTemplate", "spec.pod")).await;
    let (sandbox, _) = submit(scene, &sample("Sandbox")).await;
    see_event(scene, "default", "ErrWorkloadCompose", "spec.pod: Required value").await;
    assert_eq!(
        (&sandbox.now().await["spec"]["operatingMode"], scene.workload("sandbox").now().await),
        (&json!("Suspended"), Value::Null)
    );

    rewrite(scene, &config_map, SANDBOX).await;
    sandbox.has(MODE, "Running").await;
    let admitted = scene.workload("sandbox").has(USAGE, "1").await;

    // Without a description it keeps its quota, and a new one takes it over where it is.
    scene.subject(config_map).delete().await;
    sleep(Duration::from_secs(1)).await;
    leave_waiting(scene, job("next", "team", 2)).await;
    let config_map = describe(scene, SANDBOX).await;
    sleep(Duration::from_secs(1)).await;
    scene.workload("sandbox").has("/metadata/uid", admitted["metadata"]["uid"].clone()).await;
    remove(scene, &sandbox).await;
    scene.job("next").runs().await;
    scene.subject(config_map).delete().await;
}
