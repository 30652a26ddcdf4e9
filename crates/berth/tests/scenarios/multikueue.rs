//! A management cluster and two workers, each with its own Berth.

use std::time::Duration;

use berth_embedded::dispatcher_objects;
use berth_testbed::fixtures::{With, job, named, pod_template, priority_class, workload};
use berth_testbed::{Scene, reference};
use serde_json::{Value, json};

use crate::elastic::{elastic, resize};
use crate::kinds::{SANDBOX, all_kinds, describe, install, see_event, submit, with_memory};
use crate::{PRIORITY, preempting, team};

const UNTIL_A_NEW_KIND_IS_SEEN: Duration = Duration::from_secs(61);

macro_rules! fleet_scenarios {
    ($($scenario:ident with $configuration:tt),+ $(,)?) => {
        mod in_sandbox {
            use super::*;
            $(#[tokio::test(start_paused = true)]
            async fn $scenario() {
                super::$scenario(&Clusters::in_sandbox(json!($configuration)).await).await;
            })+
        }

        #[tokio::test]
        #[ignore = "needs etcd and kube-apiserver"]
        async fn on_three_real_servers() {
            let scene = async || Scene::on_cluster(env!("CARGO_BIN_EXE_berth").as_ref(), json!({})).await;
            let mut clusters = Clusters { home: scene().await, east: scene().await, west: scene().await };
            $(
                println!("{}", stringify!($scenario));
                for scene in [&mut clusters.home, &mut clusters.east, &mut clusters.west] {
                    scene.clear(configuration(json!($configuration))).await;
                }
                $scenario(&clusters).await;
            )+
        }
    };
}

fleet_scenarios![
    a_workers_own_class_leaves_a_copys_priority_alone with {},
    a_job_runs_on_the_first_worker_to_admit_it_and_its_end_comes_back with {},
    an_evicted_job_stops_on_its_worker_before_its_quota_is_free with {},
    a_copy_that_is_out_of_sync_is_warned_of_and_does_not_end_the_job with {},
    a_workers_own_job_of_the_same_name_sends_ours_elsewhere with {},
    a_job_moves_when_its_worker_is_lost_and_the_stale_copy_goes with {},
        a_second_name_for_a_worker_leaves_its_copies_alone with {},
a_pod_runs_on_a_worker_and_stays_gated_here with {},
    a_stateful_set_is_copied_under_its_workloads_name with {},
    an_elastic_job_grows_on_its_worker_without_a_restart with {},
    a_slice_that_names_its_worker_before_it_has_a_copy_gets_one with {},
    rays_autoscaler_grows_a_cluster_on_its_worker_within_the_quota_at_home with {
        "integrations": {"frameworks": ["batch/job", "ray.io/raycluster"]},
        "featureGates": {"MultiKueueRayInTreeAutoscaling": true}
    },
    best_fit_asks_only_the_worker_that_has_room with {"multiKueue": {"dispatcherName": "berth/best-fit"}},
    only_one_worker_preempts with {"featureGates": {"MultiKueueOrchestratedPreemption": true}},
    quota_follows_the_workers with {"featureGates": {"MultiKueueManagerQuotaAutomation": true}},
];

fn configuration(own: Value) -> Value {
    let integrations = json!({"frameworks": ["batch/job", "pod", "statefulset"]});
    json!({"integrations": integrations, "multiKueue": {"workerLostTimeout": "3s"}}).with(own)
}

struct Clusters {
    home: Scene,
    east: Scene,
    west: Scene,
}

impl Clusters {
    async fn in_sandbox(own: Value) -> Self {
        let scene = async || Scene::in_sandbox(configuration(own.clone())).await;
        Self { home: scene().await, east: scene().await, west: scene().await }
    }

    /// Each has the queue `team`, with so many cores.
    async fn open(&self, [home, east, west]: [i64; 3]) {
        for (name, worker, cores) in [("east", &self.east, east), ("west", &self.west, west)] {
            worker.queue(preempting(team(cores))).await;
            self.home.add_worker(name, worker).await;
            self.home.object("MultiKueueCluster", name).is("Active=True").await;
        }
        for object in dispatcher_objects("workers", &["east", "west"]) {
            self.home.api.force().apply(&object).await.unwrap();
        }
        let checks = json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "workers"}]}});
        self.home.queue(team(home).with_spec(checks)).await;
    }

    /// Returns the name of its Workload.
    async fn sees_placed(&self, job: &str, worker: &str) -> String {
        let workload = self.home.workload(job).has("/status/clusterName", worker).await;
        workload["metadata"]["name"].as_str().unwrap().to_owned()
    }

    async fn runs_on_east(&self, job: Value) -> String {
        self.home.create([job]).await;
        let workload = self.sees_placed("train", "east").await;
        self.east.job("train").runs().await;
        workload
    }
}

async fn a_job_runs_on_the_first_worker_to_admit_it_and_its_end_comes_back(clusters: &Clusters) {
    clusters.open([4, 2, 0]).await;
    let workload = clusters.runs_on_east(job("train", "team", 2)).await;
    clusters.west.object("Workload", &workload).is_gone().await;
    clusters.east.job("train").has("/spec/managedBy", Value::Null).await;
    clusters.home.job("train").has("/spec/managedBy", "kueue.x-k8s.io/multikueue").await;
    clusters.home.job("train").has("/status/ready", 2).await;

    clusters.east.job("train").completes().await;
    clusters.home.job("train").is("Complete=True").await;
    clusters.home.workload("train").is("Finished=True/Succeeded").await;
    clusters.east.job("train").is_gone().await;
    clusters.east.object("Workload", &workload).is_gone().await;
    crate::was_never_told(&clusters.east, "ErrWorkloadCompose").await;
}

async fn an_evicted_job_stops_on_its_worker_before_its_quota_is_free(clusters: &Clusters) {
    clusters.open([4, 2, 0]).await;
    clusters.runs_on_east(job("train", "team", 2)).await;
    clusters.home.workload("train").patch(json!({"spec": {"active": false}})).await;
    clusters.east.job("train").has("/spec/suspend", true).await;
    clusters.home.job("train").has("/spec/suspend", true).await;
    clusters.home.workload("train").is("QuotaReserved=True").await;

    clusters.east.job("train").stops().await;
    clusters.home.workload("train").is("QuotaReserved=False").await;
    clusters.east.job("train").is_gone().await;
    clusters.home.job("train").has("/status/active", Value::Null).await;
}

async fn a_copy_that_is_out_of_sync_is_warned_of_and_does_not_end_the_job(clusters: &Clusters) {
    clusters.open([4, 2, 0]).await;
    let name = clusters.runs_on_east(job("train", "team", 2)).await;
    let time = &clusters.east.object("Workload", &name).exists().await["metadata"]["creationTimestamp"];
    let finished = json!({"type": "Finished", "status": "True", "reason": "OutOfSync",
        "message": "It is out of sync", "lastTransitionTime": time});
    let copy = named("Workload", &name).with(json!({"status": {"conditions": [finished]}}));
    clusters.east.api.status().force().apply(&copy).await.unwrap();
    see_event(&clusters.home, "default", "MultiKueue", r#"On worker "east": It is out of sync"#).await;
    clusters.home.workload("train").has("/status/schedulingStats/evictions/0/reason", "AdmissionCheck").await;
}

async fn a_workers_own_job_of_the_same_name_sends_ours_elsewhere(clusters: &Clusters) {
    clusters.open([4, 2, 0]).await;
    clusters.east.create([job("train", "", 1).with(json!({"metadata": {"labels": null}}))]).await;
    let own = clusters.east.job("train").exists().await;
    clusters.home.create([job("train", "team", 2)]).await;
    clusters.home.workload("train").has("/status/schedulingStats/evictions/0/reason", "AdmissionCheck").await;
    clusters.west.object("ClusterQueue", "team").patch(team(2)).await;
    clusters.sees_placed("train", "west").await;
    assert_eq!(clusters.east.job("train").now().await, own);
}

async fn a_job_moves_when_its_worker_is_lost_and_the_stale_copy_goes(clusters: &Clusters) {
    clusters.open([4, 2, 0]).await;
    let workload = clusters.runs_on_east(job("train", "team", 2)).await;
    clusters.west.object("ClusterQueue", "team").patch(team(2)).await;
    clusters.home.subject(reference("v1", "Secret", "kueue-system", "east")).delete().await;
    clusters.home.object("MultiKueueCluster", "east").is("Active=False/BadKubeConfig").await;
    clusters.sees_placed("train", "west").await;
    let moved = clusters.west.job("train").runs().await;

    clusters.home.add_worker("east", &clusters.east).await;
    clusters.east.job("train").stops().await;
    clusters.east.job("train").is_gone().await;
    clusters.east.object("Workload", &workload).is_gone().await;
    clusters.west.job("train").has("/metadata/uid", moved["metadata"]["uid"].clone()).await;
}

async fn a_pod_runs_on_a_worker_and_stays_gated_here(clusters: &Clusters) {
    clusters.open([4, 0, 1]).await;
    let pod = reference("v1", "Pod", "default", "solo")
        .labelled("kueue.x-k8s.io/queue-name", "team")
        .with(pod_template());
    clusters.home.create([pod.clone()]).await;
    let (own, copy) = (clusters.home.subject(pod.clone()), clusters.west.subject(pod));
    copy.has("/spec/schedulingGates", Value::Null).await;
    copy.has("/metadata/labels/kueue.x-k8s.io~1multikueue-worker-workload-pod", "true").await;
    copy.patch_status(json!({"phase": "Succeeded"})).await;
    let ended = own.has("/status/phase", "Succeeded").await;
    assert!(ended["spec"]["schedulingGates"].is_array());
    clusters.home.workload("solo").is("Finished=True").await;
    copy.is_gone().await;
}

async fn a_stateful_set_is_copied_under_its_workloads_name(clusters: &Clusters) {
    clusters.open([4, 2, 0]).await;
    let labels = json!({"app": "db"});
    let template =
        pod_template().with(json!({"metadata": {"labels": labels}, "spec": {"restartPolicy": "Always"}}));
    let set = reference("apps/v1", "StatefulSet", "default", "db")
        .labelled("kueue.x-k8s.io/queue-name", "team")
        .with_spec(json!({"replicas": 2, "selector": {"matchLabels": labels}, "template": template}));
    clusters.home.create([set.clone()]).await;
    let workload = clusters.sees_placed("db", "east").await;
    let uid = clusters.home.subject(set.clone()).exists().await["metadata"]["uid"].clone();
    clusters
        .east
        .subject(set.clone())
        .has("/metadata/annotations/kueue.x-k8s.io~1multikueue-origin-uid", uid)
        .await;
    clusters.east.object("Workload", &workload).is("Admitted=True").await;
    clusters.home.subject(set.clone()).delete().await;
    clusters.east.subject(set).is_gone().await;
}

async fn an_elastic_job_grows_on_its_worker_without_a_restart(clusters: &Clusters) {
    clusters.open([4, 3, 0]).await;
    let first = clusters.runs_on_east(elastic(2)).await;
    let before = clusters.east.job("train").exists().await;
    clusters.home.job("train").patch(json!({"spec": {"parallelism": 3}})).await;
    let after = clusters.east.job("train").has("/spec/parallelism", 3).await;
    assert_eq!(after["metadata"]["uid"], before["metadata"]["uid"]);
    assert_eq!(after["metadata"]["generation"], before["metadata"]["generation"].as_i64().unwrap() + 1);
    clusters.east.object("Workload", &first).is_gone().await;

    clusters.home.job("train").patch(json!({"spec": {"parallelism": 1}})).await;
    clusters.east.job("train").has("/spec/parallelism", 1).await;
    clusters
        .east
        .object("ClusterQueue", "team")
        .has("/status/flavorsReservation/0/resources/0/total", "1")
        .await;
}

async fn rays_autoscaler_grows_a_cluster_on_its_worker_within_the_quota_at_home(clusters: &Clusters) {
    let (home, east) = (&clusters.home, &clusters.east);
    install(east, "RayCluster").await;
    let sample = install(home, "RayCluster").await.annotated("kueue.x-k8s.io/elastic-job", "true");
    clusters.open([0, 0, 0]).await;
    tokio::time::sleep(UNTIL_A_NEW_KIND_IS_SEEN).await;
    let [at_home, on_east] = [home, east].map(|scene| scene.object("ClusterQueue", "team"));
    at_home.patch(json!({"spec": {"resourceGroups": with_memory(8)}})).await;
    on_east.patch(json!({"spec": {"resourceGroups": with_memory(20)}})).await;
    let (original, _) =
        submit(home, &sample.clone().with_spec(json!({"enableInTreeAutoscaling": true}))).await;
    let copy = east.subject(sample);
    let uid = copy.has("/spec/suspend", false).await["metadata"]["uid"].take();
    let replicas = |count: i64| {
        berth_testbed::Patch::Json(
            json!([{"op": "add", "path": "/spec/workerGroupSpecs/0/replicas", "value": count}]),
        )
    };
    let cores = "/status/flavorsReservation/0/resources/0/total";
    // A replica has two hosts, and the head takes one and a half cores.
    for (count, charge, waiting) in [(3, "7500m", 0), (4, "7500m", 1), (1, "3500m", 0)] {
        east.api.patch(&copy.now().await, replicas(count)).await.unwrap();
        at_home.has("/status/pendingWorkloads", waiting).await;
        at_home.has(cores, charge).await;
        on_east.has(cores, charge).await;
    }
    assert_eq!(copy.has("/spec/workerGroupSpecs/0/replicas", 1).await["metadata"]["uid"], uid);
    let stored = original.has("/spec/workerGroupSpecs/0/replicas", 2).await;
    let refusal = home.api.patch(&stored, replicas(5)).await.unwrap_err().message;
    assert!(refusal.contains("the autoscaler on its worker cluster"), "{refusal}");
    if home.cluster().is_some() {
        let tenant = crate::tenants::account(home, "tenant", &["pods", "rayclusters"]).await;
        let smaller = json!({}).annotated("kueue.x-k8s.io/raycluster-podset-replica-sizes", "[]");
        let refusal = tenant.patch(&stored, berth_testbed::Patch::Merge(smaller)).await.unwrap_err().message;
        assert!(refusal.contains("only the manager may change it"), "{refusal}");
    }

    at_home.patch(json!({"spec": {"stopPolicy": "HoldAndDrain"}})).await;
    at_home.has(cores, "0").await;
    at_home.patch(json!({"spec": {"stopPolicy": "None"}})).await;
    at_home.has(cores, "5500m").await;
    copy.has("/spec/workerGroupSpecs/0/replicas", 2).await;
    original.delete().await;
    copy.is_gone().await;
}

async fn a_slice_that_names_its_worker_before_it_has_a_copy_gets_one(clusters: &Clusters) {
    clusters.open([2, 3, 0]).await;
    clusters.runs_on_east(elastic(2)).await;
    let slice = clusters.home.object("Workload", &resize(&clusters.home, 3).await);
    slice.patch_status(json!({"clusterName": "east"})).await;
    clusters.home.object("ClusterQueue", "team").patch(team(3)).await;
    clusters.east.job("train").has("/spec/parallelism", 3).await;
    slice.is("Admitted=True").await;
    slice.has("/status/schedulingStats", Value::Null).await;
}

async fn best_fit_asks_only_the_worker_that_has_room(clusters: &Clusters) {
    clusters.open([9, 1, 2]).await;
    let mut copies_on_east = clusters.east.api.watch(&named("Workload", "")).await.unwrap();
    clusters.home.create([job("large", "team", 2)]).await;
    clusters.sees_placed("large", "west").await;
    clusters.home.create([job("next", "team", 2), job("small", "team", 1)]).await;
    let small = clusters.sees_placed("small", "east").await;
    clusters.west.job("large").runs().await;
    clusters.west.job("large").completes().await;
    clusters.sees_placed("next", "west").await;
    assert_eq!(copies_on_east.next().await.unwrap().unwrap()["object"]["metadata"]["name"], small);
}

async fn only_one_worker_preempts(clusters: &Clusters) {
    for scene in [&clusters.home, &clusters.east, &clusters.west] {
        scene.create([priority_class("urgent", 9)]).await;
    }
    clusters.open([4, 2, 2]).await;
    for worker in [&clusters.east, &clusters.west] {
        crate::run(worker, job("filler", "team", 2)).await;
    }
    clusters.home.create([job("train", "team", 2).labelled(PRIORITY, "urgent")]).await;
    let [on_east, on_west] = [&clusters.east, &clusters.west].map(|worker| worker.workload("filler"));
    let ((name, victim), spared) = tokio::select! {
        _ = on_east.is("Evicted=True") => (("east", &clusters.east), &clusters.west),
        _ = on_west.is("Evicted=True") => (("west", &clusters.west), &clusters.east),
    };
    victim.job("filler").stops().await;
    clusters.sees_placed("train", name).await;
    spared.workload("filler").has("/status/schedulingStats", Value::Null).await;
}

async fn quota_follows_the_workers(clusters: &Clusters) {
    const QUOTA: &str = "/spec/resourceGroups/0/flavors/0/resources/0/nominalQuota";
    clusters.open([1, 2, 3]).await;
    let queue = clusters.home.object("ClusterQueue", "team");
    queue.is("MultiKueueManagerQuotaAutomation=False/NotRequested").await;
    clusters
        .home
        .object("MultiKueueConfig", "workers")
        .patch(json!({"spec": {"quotaManagement": "Automated"}}))
        .await;
    queue.has(QUOTA, "5").await;
    clusters.west.object("ClusterQueue", "team").patch(team(7)).await;
    queue.has(QUOTA, "9").await;
    queue.is("MultiKueueManagerQuotaAutomation=True").await;
}

async fn a_second_name_for_a_worker_leaves_its_copies_alone(clusters: &Clusters) {
    clusters.open([4, 2, 0]).await;
    clusters.home.add_worker("alias", &clusters.east).await;
    let alias = clusters.home.object("MultiKueueCluster", "alias");
    alias.is("Active=True").await;
    clusters.runs_on_east(job("train", "team", 2)).await;
    clusters.home.job("train").has("/status/ready", 2).await;
    clusters.home.workload("train").has("/status/schedulingStats", Value::Null).await;
    alias.delete().await;
}

#[tokio::test(start_paused = true)]
async fn built_in_and_described_kinds_run_on_a_worker() {
    let clusters = Clusters::in_sandbox(all_kinds()).await;
    clusters.open([0, 0, 0]).await;
    for scene in [&clusters.home, &clusters.east] {
        scene
            .object("ClusterQueue", "team")
            .patch(json!({"spec": {"resourceGroups": with_memory(200)}}))
            .await;
        scene.create([install(scene, "TrainingRuntime").await]).await;
        describe(scene, SANDBOX).await;
    }
    let delegated =
        ["JobSet", "TrainJob", "MPIJob", "JAXJob", "RayCluster", "RayJob", "RayService", "AppWrapper"];
    for kind in delegated.into_iter().chain(["SparkApplication", "Sandbox"]) {
        install(&clusters.east, kind).await;
        let sample = install(&clusters.home, kind).await;
        tokio::time::sleep(UNTIL_A_NEW_KIND_IS_SEEN).await;
        let (original, submitted) = submit(&clusters.home, &sample).await;
        clusters.sees_placed(sample["metadata"]["name"].as_str().unwrap(), "east").await;
        let copy = clusters.east.subject(sample);
        let started =
            copy.until("its start", |it| it["spec"].to_string().contains(r#""flavor":"plain""#)).await;
        assert!(!started["spec"].to_string().contains("managedBy"), "{started}");
        copy.patch_status(json!({"note": "from east"})).await;
        if delegated.contains(&kind) {
            original.has("/status/note", "from east").await;
        } else {
            original.has("/spec", submitted["spec"].clone()).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_external_job_is_copied_with_the_workload_that_its_own_controller_made() {
    let kinds = json!([{"name": "VirtualMachine.v1.kubevirt.io"}]);
    let clusters = Clusters::in_sandbox(json!({"multiKueue": {"externalFrameworks": kinds}})).await;
    install(&clusters.east, "VirtualMachine").await;
    let machine = install(&clusters.home, "VirtualMachine").await;
    clusters.open([4, 2, 0]).await;
    tokio::time::sleep(UNTIL_A_NEW_KIND_IS_SEEN).await;
    let machine = machine.with_spec(json!({"managedBy": "kueue.x-k8s.io/multikueue"}));
    let metadata = &clusters.home.api.create(&machine).await.unwrap()["metadata"];
    let owner = json!({"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachine", "controller": true,
        "name": metadata["name"], "uid": metadata["uid"]});
    clusters
        .home
        .create([workload("machine", "team", 1).with(json!({"metadata": {"ownerReferences": [owner]}}))])
        .await;

    clusters.home.object("Workload", "machine").has("/status/clusterName", "east").await;
    let copy = clusters.east.subject(machine.clone());
    copy.has("/metadata/annotations/kueue.x-k8s.io~1prebuilt-workload-name", "machine").await;
    copy.has("/spec/managedBy", Value::Null).await;
    copy.patch_status(json!({"created": true})).await;
    clusters.home.subject(machine).has("/status/created", true).await;
}

/// The management cluster would undo a change, so the test looks at the generation.
async fn a_workers_own_class_leaves_a_copys_priority_alone(clusters: &Clusters) {
    for scene in [&clusters.home, &clusters.east] {
        scene.create([priority_class("urgent", 9)]).await;
    }
    clusters.open([4, 2, 0]).await;
    let workload = clusters.runs_on_east(job("train", "team", 2).labelled(PRIORITY, "urgent")).await;
    let before = clusters.east.object("Workload", &workload).exists().await;
    clusters.east.object("WorkloadPriorityClass", "urgent").patch(json!({"value": 1})).await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    let after = clusters.east.object("Workload", &workload).now().await;
    assert_eq!(after["metadata"]["generation"], before["metadata"]["generation"]);
}
