//! Concurrent admission: one job pursues several flavors at once.

use std::time::Duration;

use berth_testbed::fixtures::{With, admission_check, cluster_queue, job, named, priority_class, quotas};
use berth_testbed::{Scene, Subject};
use serde_json::{Value, json};

use crate::metrics::scrape;
use crate::pods::{bare_pod, starts};
use crate::{PRIORITY, preempting};

crate::scenarios![
    a_job_moves_up_and_its_old_flavor_stays_charged_until_its_pods_are_gone with racing(),
    the_policy_limits_where_a_job_may_move with racing(),
    a_check_on_the_better_flavor_delays_only_the_move with racing(),
    a_job_whose_every_variant_is_rejected_is_deactivated with racing(),
    a_preemptor_evicts_on_one_flavor_and_its_victim_races_again with racing(),
    a_job_keeps_its_charge_and_stops_when_its_variant_is_deleted with racing(),
    variants_follow_their_job_and_their_queue with racing(),
    a_plain_pod_starts_on_the_flavor_of_its_variant with racing(),
    a_single_pod_is_never_moved with racing(),
];

fn racing() -> Value {
    json!({"featureGates": {"ConcurrentAdmission": true}, "integrations": {"frameworks": ["batch/job", "pod"]}})
}

fn racing_queue(cores: &[(&str, i64)]) -> Value {
    let policy = json!({"migration": {"mode": "TryPreferredFlavors"}});
    cluster_queue("team", cores).with_spec(json!({"concurrentAdmissionPolicy": policy}))
}

async fn set_quotas(scene: &Scene, cores: &[(&str, i64)]) {
    scene.object("ClusterQueue", "team").patch(json!({"spec": {"resourceGroups": quotas(cores)}})).await;
}

async fn variant<'a>(scene: &'a Scene, job: &str, flavor: &str) -> Subject<'a> {
    let parent = scene.workload(job).exists().await["metadata"].take();
    let [name, uid] = ["name", "uid"].map(|field| parent[field].as_str().unwrap());
    scene.subject(named("Workload", &berth_jobs::variant_name(name, uid, flavor, &Default::default())))
}

async fn runs_on(scene: &Scene, job: &str, flavor: &str) -> Value {
    scene.job(job).has("/spec/template/spec/nodeSelector/flavor", flavor).await;
    scene.job(job).runs().await
}

async fn stays_on(scene: &Scene, job: &str, flavor: &str) {
    tokio::time::sleep(Duration::from_secs(1)).await;
    let spec = scene.job(job).now().await["spec"].take();
    assert_eq!(
        (&spec["suspend"], &spec["template"]["spec"]["nodeSelector"]["flavor"]),
        (&json!(false), &json!(flavor))
    );
}

async fn is_charged(scene: &Scene, cores: &[&str]) {
    let totals = |queue: &Value| {
        let flavors = queue["status"]["flavorsReservation"].as_array().into_iter().flatten();
        flavors.map(|flavor| &flavor["resources"][0]["total"]).eq(cores)
    };
    scene.object("ClusterQueue", "team").until(&format!("a charge of {cores:?}"), totals).await;
}

async fn answer(variant: &Subject<'_>, state: &str) {
    variant.is("QuotaReserved=True").await;
    let mut check =
        variant.has("/status/admissionChecks/0/state", "Pending").await["status"]["admissionChecks"][0]
            .take();
    check = check
        .with(json!({"state": state, "podSetUpdates": [{"name": "main", "nodeSelector": {"pool": "7"}}]}));
    variant.patch_status(json!({"admissionChecks": [check]})).await;
}

async fn a_job_moves_up_and_its_old_flavor_stays_charged_until_its_pods_are_gone(scene: &mut Scene) {
    scene.queue(racing_queue(&[("best", 2), ("spot", 2)])).await;
    for (name, flavor) in [("first", "best"), ("second", "spot")] {
        scene.create([job(name, "team", 2)]).await;
        runs_on(scene, name, flavor).await;
    }
    variant(scene, "first", "spot").await.has("/spec/active", false).await;
    scene.job("first").completes().await;
    scene.workload("second").is("Evicted=True/FlavorMigration").await;
    variant(scene, "second", "spot").await.is("QuotaReserved=False").await;
    variant(scene, "first", "best").await.is("Finished=True/Succeeded").await;
    if scene.embedded().is_some() {
        let metrics = scrape(scene).await;
        let sums = ["admitted", "evicted", "finished"]
            .map(|it| metrics.sum(&format!("kueue_{it}_workloads_total"), ""));
        assert_eq!(sums, [Some(3.0), Some(1.0), Some(1.0)]);
    }

    scene.kill_manager().await;
    scene.start_manager().await;
    scene.create([job("third", "team", 2)]).await;
    variant(scene, "third", "spot").await.is("QuotaReserved=False/Pending").await;
    is_charged(scene, &["2", "2"]).await;
    scene.job("second").stops().await;
    runs_on(scene, "second", "best").await;
    runs_on(scene, "third", "spot").await;
    scene.object("ClusterQueue", "team").has("/status/admittedWorkloads", 2).await;
}

async fn the_policy_limits_where_a_job_may_move(scene: &mut Scene) {
    let limited = json!({"constraints": {"lastAcceptableFlavorName": "best"}});
    for (migration, moves) in [(limited, true), (json!({"mode": "RetainFirstAdmission"}), false)] {
        let policy = json!({"concurrentAdmissionPolicy": {"migration": migration}});
        scene.queue(racing_queue(&[("best", 0), ("fair", 0), ("spot", 1)]).with_spec(policy)).await;
        scene.create([job("train", "team", 1)]).await;
        runs_on(scene, "train", "spot").await;
        variant(scene, "train", "fair").await.has("/spec/active", false).await;
        set_quotas(scene, &[("best", 0), ("fair", 1), ("spot", 1)]).await;
        stays_on(scene, "train", "spot").await;
        set_quotas(scene, &[("best", 1), ("fair", 1), ("spot", 1)]).await;
        if moves {
            scene.job("train").stops().await;
            runs_on(scene, "train", "best").await;
        } else {
            stays_on(scene, "train", "spot").await;
        }
        scene.clear(racing()).await;
    }
}

async fn checked_queue(scene: &Scene, flavors: &[&str]) {
    scene.create([admission_check("scan")]).await;
    let checks =
        json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "scan", "onFlavors": flavors}]}});
    scene.queue(racing_queue(&[("best", 1), ("spot", 1)]).with_spec(checks)).await;
    scene.create([job("train", "team", 1)]).await;
}

async fn a_check_on_the_better_flavor_delays_only_the_move(scene: &mut Scene) {
    checked_queue(scene, &["best"]).await;
    runs_on(scene, "train", "spot").await;
    answer(&variant(scene, "train", "best").await, "Ready").await;
    scene.job("train").stops().await;
    assert_eq!(
        runs_on(scene, "train", "best").await["spec"]["template"]["spec"]["nodeSelector"]["pool"],
        "7"
    );
    is_charged(scene, &["1", "0"]).await;
}

async fn a_job_whose_every_variant_is_rejected_is_deactivated(scene: &mut Scene) {
    checked_queue(scene, &["best", "spot"]).await;
    let (best, spot) = (variant(scene, "train", "best").await, variant(scene, "train", "spot").await);
    answer(&best, "Rejected").await;
    best.is("Evicted=True/DeactivatedDueToAdmissionCheck").await;
    is_charged(scene, &["0", "1"]).await;
    answer(&spot, "Rejected").await;
    scene.workload("train").is("Evicted=True/DeactivatedDueToAdmissionCheck").await;
    best.is_gone().await;
    spot.is_gone().await;

    scene.workload("train").patch(json!({"spec": {"active": true}})).await;
    answer(&best, "Ready").await;
    runs_on(scene, "train", "best").await;
    is_charged(scene, &["1", "0"]).await;
}

async fn a_preemptor_evicts_on_one_flavor_and_its_victim_races_again(scene: &mut Scene) {
    scene.create([priority_class("high", 9)]).await;
    scene.queue(preempting(racing_queue(&[("best", 1), ("spot", 1)]))).await;
    for (name, flavor) in [("first", "best"), ("second", "spot")] {
        scene.create([job(name, "team", 1)]).await;
        runs_on(scene, name, flavor).await;
    }
    scene.create([job("urgent", "team", 1).labelled(PRIORITY, "high")]).await;
    scene.workload("first").is("Evicted=True/Preempted").await;
    // The victim is slow to stop, so the queue moves on to the next variant.
    variant(scene, "urgent", "spot").await.is("BlockedOnPreemptionGates=True").await;
    let best = variant(scene, "urgent", "best").await.has("/status/preemptionGates/0/position", "Open").await;
    assert_eq!(best["spec"]["preemptionGates"], json!([{"name": "kueue.x-k8s.io/concurrent-admission"}]));
    assert_ne!(
        variant(scene, "urgent", "spot").await.now().await["status"]["preemptionGates"][0]["position"],
        "Open"
    );
    stays_on(scene, "second", "spot").await;
    scene.job("urgent").has("/spec/suspend", true).await;
    scene.job("first").stops().await;
    runs_on(scene, "urgent", "best").await;
    stays_on(scene, "second", "spot").await;
    scene.job("second").completes().await;
    runs_on(scene, "first", "spot").await;
}

async fn a_job_keeps_its_charge_and_stops_when_its_variant_is_deleted(scene: &mut Scene) {
    scene.queue(racing_queue(&[("best", 1)])).await;
    scene.create([job("first", "team", 1)]).await;
    runs_on(scene, "first", "best").await;
    scene.create([job("second", "team", 1)]).await;
    variant(scene, "first", "best").await.delete().await;
    scene.workload("first").is("Evicted=True/ConcurrentAdmission").await;
    variant(scene, "second", "best").await.is("QuotaReserved=False/Pending").await;
    is_charged(scene, &["1"]).await;
    scene.workload("first").patch(json!({"spec": {"active": false}})).await;
    scene.job("first").stops().await;
    runs_on(scene, "second", "best").await;
}

async fn variants_follow_their_job_and_their_queue(scene: &mut Scene) {
    scene.queue(cluster_queue("plain", &[("fair", 9)])).await;
    scene.queue(racing_queue(&[("best", 1), ("spot", 1)])).await;
    scene.create([job("train", "team", 3)]).await;
    let (best, spot) = (variant(scene, "train", "best").await, variant(scene, "train", "spot").await);
    spot.is("QuotaReserved=False/Pending").await;
    scene.job("train").patch(json!({"spec": {"parallelism": 2}})).await;
    spot.has("/spec/podSets/0/count", 2).await;
    set_quotas(scene, &[("best", 1), ("fair", 1)]).await;
    spot.is_gone().await;
    variant(scene, "train", "fair").await.exists().await;

    scene.job("train").patch(json!({}).labelled("kueue.x-k8s.io/queue-name", "plain")).await;
    runs_on(scene, "train", "fair").await;
    best.is_gone().await;
}

async fn a_plain_pod_starts_on_the_flavor_of_its_variant(scene: &mut Scene) {
    scene.queue(racing_queue(&[("best", 0), ("spot", 1)])).await;
    scene.create([bare_pod("solo").labelled("kueue.x-k8s.io/queue-name", "team")]).await;
    assert_eq!(starts(scene, "solo").await["spec"]["nodeSelector"]["flavor"], "spot");
    is_charged(scene, &["0", "1"]).await;
}

async fn a_single_pod_is_never_moved(scene: &mut Scene) {
    scene.queue(racing_queue(&[("best", 0), ("spot", 1)])).await;
    scene.create([bare_pod("solo").labelled("kueue.x-k8s.io/queue-name", "team")]).await;
    starts(scene, "solo").await;
    set_quotas(scene, &[("best", 1), ("spot", 1)]).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(starts(scene, "solo").await["metadata"]["deletionTimestamp"], Value::Null);
    is_charged(scene, &["0", "1"]).await;
}
