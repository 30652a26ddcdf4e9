//! A management cluster and two workers, each with its own Berth.

use std::time::Duration;

use berth_embedded::dispatcher_objects;
use berth_testbed::fixtures::{With, job, named, pod_template, priority_class, workload};
use berth_testbed::{Scene, reference};
use serde_json::{Value, json};

use crate::kinds::{SANDBOX, all_kinds, describe, install, submit, with_memory};
use crate::{PRIORITY, preempting, team};

const UNTIL_A_NEW_KIND_IS_SEEN: Duration = Duration::from_secs(61);

macro_rules! fleet_scenarios {
    ($($scenario:ident with $configuration:tt),+ $(,)?) => {
        mod in_sandbox {
            use super::*;
            $(#[tokio::test(start_paused = true)]
            async fn $scenario() {
                super::$scenario(&Fleet::in_sandbox(json!($configuration)).await).await;
            })+
        }

        #[tokio::test]
        #[ignore = "needs etcd and kube-apiserver"]
        async fn on_three_real_servers() {
            let scene = async || Scene::on_cluster(env!("CARGO_BIN_EXE_berth").as_ref(), json!({})).await;
            let mut fleet = Fleet { home: scene().await, east: scene().await, west: scene().await };
            $(
                println!("{}", stringify!($scenario));
                for scene in [&mut fleet.home, &mut fleet.east, &mut fleet.west] {
                    scene.clear(configuration(json!($configuration))).await;
                }
                $scenario(&fleet).await;
            )+
        }
    };
}

fleet_scenarios![
    a_job_runs_on_the_first_worker_to_admit_it_and_its_end_comes_back with {},
    an_evicted_job_stops_on_its_worker_before_its_quota_is_free with {},
    a_workers_own_job_of_the_same_name_sends_ours_elsewhere with {},
    a_job_moves_when_its_worker_is_lost_and_the_stale_copy_goes with {},
        a_second_name_for_a_worker_leaves_its_copies_alone with {},
a_pod_runs_on_a_worker_and_stays_gated_here with {},
    a_stateful_set_is_copied_under_its_workloads_name with {},
    an_elastic_job_grows_on_its_worker_without_a_restart with {},
    best_fit_asks_only_the_worker_that_has_room with {"multiKueue": {"dispatcherName": "berth/best-fit"}},
    only_one_worker_preempts with {"featureGates": {"MultiKueueOrchestratedPreemption": true}},
    quota_follows_the_workers with {"featureGates": {"MultiKueueManagerQuotaAutomation": true}},
];

fn configuration(own: Value) -> Value {
    let integrations = json!({"frameworks": ["batch/job", "pod", "statefulset"]});
    json!({"integrations": integrations, "multiKueue": {"workerLostTimeout": "3s"}}).with(own)
}

struct Fleet {
    home: Scene,
    east: Scene,
    west: Scene,
}

impl Fleet {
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

async fn a_job_runs_on_the_first_worker_to_admit_it_and_its_end_comes_back(fleet: &Fleet) {
    fleet.open([4, 2, 0]).await;
    let workload = fleet.runs_on_east(job("train", "team", 2)).await;
    fleet.west.object("Workload", &workload).is_gone().await;
    fleet.east.job("train").has("/spec/managedBy", Value::Null).await;
    fleet.home.job("train").has("/spec/managedBy", "kueue.x-k8s.io/multikueue").await;
    fleet.home.job("train").has("/status/ready", 2).await;

    fleet.east.job("train").completes().await;
    fleet.home.job("train").is("Complete=True").await;
    fleet.home.workload("train").is("Finished=True/Succeeded").await;
    fleet.east.job("train").is_gone().await;
    fleet.east.object("Workload", &workload).is_gone().await;
}

async fn an_evicted_job_stops_on_its_worker_before_its_quota_is_free(fleet: &Fleet) {
    fleet.open([4, 2, 0]).await;
    fleet.runs_on_east(job("train", "team", 2)).await;
    fleet.home.workload("train").patch(json!({"spec": {"active": false}})).await;
    fleet.east.job("train").has("/spec/suspend", true).await;
    fleet.home.job("train").has("/spec/suspend", true).await;
    fleet.home.workload("train").is("QuotaReserved=True").await;

    fleet.east.job("train").stops().await;
    fleet.home.workload("train").is("QuotaReserved=False").await;
    fleet.east.job("train").is_gone().await;
    fleet.home.job("train").has("/status/active", Value::Null).await;
}

async fn a_workers_own_job_of_the_same_name_sends_ours_elsewhere(fleet: &Fleet) {
    fleet.open([4, 2, 0]).await;
    fleet.east.create([job("train", "", 1).with(json!({"metadata": {"labels": null}}))]).await;
    let own = fleet.east.job("train").exists().await;
    fleet.home.create([job("train", "team", 2)]).await;
    fleet.home.workload("train").has("/status/schedulingStats/evictions/0/reason", "AdmissionCheck").await;
    fleet.west.object("ClusterQueue", "team").patch(team(2)).await;
    fleet.sees_placed("train", "west").await;
    assert_eq!(fleet.east.job("train").now().await, own);
}

async fn a_job_moves_when_its_worker_is_lost_and_the_stale_copy_goes(fleet: &Fleet) {
    fleet.open([4, 2, 0]).await;
    let workload = fleet.runs_on_east(job("train", "team", 2)).await;
    fleet.west.object("ClusterQueue", "team").patch(team(2)).await;
    fleet.home.subject(reference("v1", "Secret", "kueue-system", "east")).delete().await;
    fleet.home.object("MultiKueueCluster", "east").is("Active=False/BadKubeConfig").await;
    fleet.sees_placed("train", "west").await;
    let moved = fleet.west.job("train").runs().await;

    fleet.home.add_worker("east", &fleet.east).await;
    fleet.east.job("train").stops().await;
    fleet.east.job("train").is_gone().await;
    fleet.east.object("Workload", &workload).is_gone().await;
    fleet.west.job("train").has("/metadata/uid", moved["metadata"]["uid"].clone()).await;
}

async fn a_pod_runs_on_a_worker_and_stays_gated_here(fleet: &Fleet) {
    fleet.open([4, 0, 1]).await;
    let pod = reference("v1", "Pod", "default", "solo")
        .labelled("kueue.x-k8s.io/queue-name", "team")
        .with(pod_template());
    fleet.home.create([pod.clone()]).await;
    let (own, copy) = (fleet.home.subject(pod.clone()), fleet.west.subject(pod));
    copy.has("/spec/schedulingGates", Value::Null).await;
    copy.has("/metadata/labels/kueue.x-k8s.io~1multikueue-worker-workload-pod", "true").await;
    copy.patch_status(json!({"phase": "Succeeded"})).await;
    let ended = own.has("/status/phase", "Succeeded").await;
    assert!(ended["spec"]["schedulingGates"].is_array());
    fleet.home.workload("solo").is("Finished=True").await;
    copy.is_gone().await;
}

async fn a_stateful_set_is_copied_under_its_workloads_name(fleet: &Fleet) {
    fleet.open([4, 2, 0]).await;
    let labels = json!({"app": "db"});
    let template =
        pod_template().with(json!({"metadata": {"labels": labels}, "spec": {"restartPolicy": "Always"}}));
    let set = reference("apps/v1", "StatefulSet", "default", "db")
        .labelled("kueue.x-k8s.io/queue-name", "team")
        .with_spec(json!({"replicas": 2, "selector": {"matchLabels": labels}, "template": template}));
    fleet.home.create([set.clone()]).await;
    let workload = fleet.sees_placed("db", "east").await;
    let uid = fleet.home.subject(set.clone()).exists().await["metadata"]["uid"].clone();
    fleet
        .east
        .subject(set.clone())
        .has("/metadata/annotations/kueue.x-k8s.io~1multikueue-origin-uid", uid)
        .await;
    fleet.east.object("Workload", &workload).is("Admitted=True").await;
    fleet.home.subject(set.clone()).delete().await;
    fleet.east.subject(set).is_gone().await;
}

async fn an_elastic_job_grows_on_its_worker_without_a_restart(fleet: &Fleet) {
    fleet.open([4, 3, 0]).await;
    let elastic = job("train", "team", 2)
        .annotated("kueue.x-k8s.io/elastic-job", "true")
        .with_spec(json!({"completions": 9}));
    let first = fleet.runs_on_east(elastic).await;
    let before = fleet.east.job("train").exists().await;
    fleet.home.job("train").patch(json!({"spec": {"parallelism": 3}})).await;
    let after = fleet.east.job("train").has("/spec/parallelism", 3).await;
    assert_eq!(after["metadata"]["uid"], before["metadata"]["uid"]);
    assert_eq!(after["metadata"]["generation"], before["metadata"]["generation"].as_i64().unwrap() + 1);
    fleet.east.object("Workload", &first).is_gone().await;

    fleet.home.job("train").patch(json!({"spec": {"parallelism": 1}})).await;
    fleet.east.job("train").has("/spec/parallelism", 1).await;
    fleet
        .east
        .object("ClusterQueue", "team")
        .has("/status/flavorsReservation/0/resources/0/total", "1")
        .await;
}

async fn best_fit_asks_only_the_worker_that_has_room(fleet: &Fleet) {
    fleet.open([9, 1, 2]).await;
    let mut copies_on_east = fleet.east.api.watch(&named("Workload", "")).await.unwrap();
    fleet.home.create([job("large", "team", 2)]).await;
    fleet.sees_placed("large", "west").await;
    fleet.home.create([job("next", "team", 2), job("small", "team", 1)]).await;
    let small = fleet.sees_placed("small", "east").await;
    fleet.west.job("large").runs().await;
    fleet.west.job("large").completes().await;
    fleet.sees_placed("next", "west").await;
    assert_eq!(copies_on_east.next().await.unwrap().unwrap()["object"]["metadata"]["name"], small);
}

async fn only_one_worker_preempts(fleet: &Fleet) {
    for scene in [&fleet.home, &fleet.east, &fleet.west] {
        scene.create([priority_class("urgent", 9)]).await;
    }
    fleet.open([4, 2, 2]).await;
    for worker in [&fleet.east, &fleet.west] {
        crate::run(worker, job("filler", "team", 2)).await;
    }
    fleet.home.create([job("train", "team", 2).labelled(PRIORITY, "urgent")]).await;
    let [on_east, on_west] = [&fleet.east, &fleet.west].map(|worker| worker.workload("filler"));
    let ((name, victim), spared) = tokio::select! {
        _ = on_east.is("Evicted=True") => (("east", &fleet.east), &fleet.west),
        _ = on_west.is("Evicted=True") => (("west", &fleet.west), &fleet.east),
    };
    victim.job("filler").stops().await;
    fleet.sees_placed("train", name).await;
    spared.workload("filler").has("/status/schedulingStats", Value::Null).await;
}

async fn quota_follows_the_workers(fleet: &Fleet) {
    const QUOTA: &str = "/spec/resourceGroups/0/flavors/0/resources/0/nominalQuota";
    fleet.open([1, 2, 3]).await;
    let queue = fleet.home.object("ClusterQueue", "team");
    queue.is("MultiKueueManagerQuotaAutomation=False/NotRequested").await;
    fleet
        .home
        .object("MultiKueueConfig", "workers")
        .patch(json!({"spec": {"quotaManagement": "Automated"}}))
        .await;
    queue.has(QUOTA, "5").await;
    fleet.west.object("ClusterQueue", "team").patch(team(7)).await;
    queue.has(QUOTA, "9").await;
    queue.is("MultiKueueManagerQuotaAutomation=True").await;
}

async fn a_second_name_for_a_worker_leaves_its_copies_alone(fleet: &Fleet) {
    fleet.open([4, 2, 0]).await;
    fleet.home.add_worker("alias", &fleet.east).await;
    let alias = fleet.home.object("MultiKueueCluster", "alias");
    alias.is("Active=True").await;
    fleet.runs_on_east(job("train", "team", 2)).await;
    fleet.home.job("train").has("/status/ready", 2).await;
    fleet.home.workload("train").has("/status/schedulingStats", Value::Null).await;
    alias.delete().await;
}

#[tokio::test(start_paused = true)]
async fn built_in_and_described_kinds_run_on_a_worker() {
    let fleet = Fleet::in_sandbox(all_kinds()).await;
    fleet.open([0, 0, 0]).await;
    for scene in [&fleet.home, &fleet.east] {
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
        install(&fleet.east, kind).await;
        let sample = install(&fleet.home, kind).await;
        tokio::time::sleep(UNTIL_A_NEW_KIND_IS_SEEN).await;
        let (original, submitted) = submit(&fleet.home, &sample).await;
        fleet.sees_placed(sample["metadata"]["name"].as_str().unwrap(), "east").await;
        let copy = fleet.east.subject(sample);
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
    let fleet = Fleet::in_sandbox(json!({"multiKueue": {"externalFrameworks": kinds}})).await;
    install(&fleet.east, "VirtualMachine").await;
    let machine = install(&fleet.home, "VirtualMachine").await;
    fleet.open([4, 2, 0]).await;
    tokio::time::sleep(UNTIL_A_NEW_KIND_IS_SEEN).await;
    let machine = machine.with_spec(json!({"managedBy": "kueue.x-k8s.io/multikueue"}));
    let metadata = &fleet.home.api.create(&machine).await.unwrap()["metadata"];
    let owner = json!({"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachine", "controller": true,
        "name": metadata["name"], "uid": metadata["uid"]});
    fleet
        .home
        .create([workload("machine", "team", 1).with(json!({"metadata": {"ownerReferences": [owner]}}))])
        .await;

    fleet.home.object("Workload", "machine").has("/status/clusterName", "east").await;
    let copy = fleet.east.subject(machine.clone());
    copy.has("/metadata/annotations/kueue.x-k8s.io~1prebuilt-workload-name", "machine").await;
    copy.has("/spec/managedBy", Value::Null).await;
    copy.patch_status(json!({"created": true})).await;
    fleet.home.subject(machine).has("/status/created", true).await;
}
