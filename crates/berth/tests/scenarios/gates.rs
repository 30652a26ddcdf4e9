//! What is off until a gate or a flag turns it on.

use std::sync::Arc;
use std::time::Duration;

use berth_api::KueueVersion;
use berth_api::config::{Extras, LocalQueueName, Settings, TimeSharing};
use berth_testbed::fixtures::{With, admission_check, cluster_queue, job};
use berth_testbed::{Scene, reference};
use serde_json::{Value, json};

use crate::{full_queue, leave_waiting, preempting, run, see_evicted, team};

crate::scenarios![
    a_boost_lets_a_job_preempt_its_equal with gates(&["PriorityBoost"]),
    a_patched_status_takes_a_job_through_an_eviction with gates(&["WorkloadRequestUseMergePatch"]),
    fine_reasons_say_what_a_job_lacks with
        gates(&["UnadmittedWorkloadsObservability", "UnadmittedWorkloadsExplicitStatus"]),
];

const BOOST: &str = "kueue.x-k8s.io/priority-boost";

fn gates(names: &[&str]) -> Value {
    json!({"featureGates": names.iter().map(|name| (*name, true)).collect::<Value>()})
}

async fn a_boost_lets_a_job_preempt_its_equal(scene: &mut Scene) {
    scene.queue(preempting(team(2))).await;
    run(scene, job("train", "team", 2)).await;
    leave_waiting(scene, job("tune", "team", 2)).await;
    scene.workload("tune").patch(json!({"metadata": {"annotations": {BOOST: "1"}}})).await;
    see_evicted(scene, "train", "Preempted").await;
    scene.job("tune").runs().await;
}

async fn a_patched_status_takes_a_job_through_an_eviction(scene: &mut Scene) {
    full_queue(scene).await;
    leave_waiting(scene, job("tune", "team", 2)).await;
    scene.workload("train").patch(json!({"spec": {"active": false}})).await;
    see_evicted(scene, "train", "Deactivated").await;
    let released = scene.workload("train").has("/status/admission", Value::Null).await;
    let mut writers = released["metadata"]["managedFields"].as_array().unwrap().iter();
    assert!(writers.all(|it| it["operation"] == "Update"), "{released}");
    scene.job("tune").runs().await;
    scene.job("tune").completes().await;
    scene.workload("tune").is("Finished=True/Succeeded").await;
}

async fn fine_reasons_say_what_a_job_lacks(scene: &mut Scene) {
    full_queue(scene).await;
    let checked = json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "scan"}]}});
    scene.create([admission_check("scan")]).await;
    scene.queue(cluster_queue("checked", &[("plain", 1)]).with_spec(checked)).await;
    let elsewhere = json!({"template": {"spec": {"nodeSelector": {"flavor": "other"}}}});
    for (job, reason) in [
        (job("next", "team", 1), "WaitingForQuota"),
        (job("huge", "team", 3), "ExceedsMaxQuota"),
        (job("picky", "team", 1).with_spec(elsewhere), "NoMatchingFlavor"),
        (job("lost", "nowhere", 1), "Misconfigured"),
    ] {
        let workload = scene.workload(job["metadata"]["name"].as_str().unwrap());
        scene.create([job]).await;
        workload.is(&format!("QuotaReserved=False/{reason}")).await;
        workload.is("Admitted=False/NoReservation").await;
    }
    scene.create([job("scanned", "checked", 1)]).await;
    scene.workload("scanned").is("Admitted=False/UnsatisfiedAdmissionChecks").await;
    if scene.embedded().is_some() {
        let seen = crate::metrics::scrape(scene).await;
        assert_eq!(seen.sum("kueue_unadmitted_workloads", r#"cluster_queue="team""#), Some(3.0));
        let too_large = r#"name="team" reason="NoReservation" underlying_cause="ExceedsMaxQuota""#;
        assert_eq!(seen.sum("kueue_local_queue_unadmitted_workloads", too_large), Some(1.0));
    }
    scene.workload("next").patch(json!({"spec": {"active": false}})).await;
    scene.workload("next").is("QuotaReserved=False/Deactivated").await;
    scene.object("LocalQueue", "team").patch(json!({"spec": {"stopPolicy": "Hold"}})).await;
    scene.workload("huge").is("QuotaReserved=False/Suspended").await;
}

/// The scene, and the manager with those options that has taken the place of its own.
async fn with_extras(extras: Extras) -> (Scene, impl Sized) {
    let mut scene = Scene::in_sandbox(json!({})).await;
    let embedded = scene.embedded().unwrap().0.clone();
    scene.kill_manager().await;
    let settings = Settings {
        extras,
        ..Settings::load(KueueVersion::V0_19, None, Some("PriorityBoost=true"), None).unwrap()
    };
    (scene, embedded.start(Arc::new(settings)))
}

#[tokio::test(start_paused = true)]
async fn equal_jobs_take_turns() {
    let turn = Duration::from_secs(20);
    let sharing = TimeSharing { turn, penalty: 7, max_priority: None, selector: Default::default() };
    let (scene, _manager) = with_extras(Extras { time_sharing: Some(sharing), ..Extras::default() }).await;
    scene.queue(preempting(team(2))).await;
    run(&scene, job("train", "team", 2)).await;
    leave_waiting(&scene, job("tune", "team", 2)).await;
    for (leaving, coming) in [("train", "tune"), ("tune", "train")] {
        let (began, boost) =
            (tokio::time::Instant::now(), "/metadata/annotations/kueue.x-k8s.io~1priority-boost");
        scene.workload(leaving).has(boost, "-7").await;
        assert!(began.elapsed() > turn / 2);
        see_evicted(&scene, leaving, "Preempted").await;
        scene.job(coming).runs().await;
        scene.workload(leaving).has(boost, Value::Null).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_selected_namespace_gets_its_local_queues() {
    for (naming, name) in
        [(LocalQueueName::Fixed("default".into()), "default"), (LocalQueueName::OfClusterQueue, "team")]
    {
        let (scene, _manager) = with_extras(Extras { populator: Some(naming), ..Extras::default() }).await;
        let namespace = |name| reference("v1", "Namespace", "", name);
        let queue_in =
            |namespace| scene.subject(reference("kueue.x-k8s.io/v1beta2", "LocalQueue", namespace, name));
        let selective = team(2).with_spec(json!({"namespaceSelector": {"matchLabels": {"unit": "ml"}}}));
        scene.create([namespace("early").labelled("unit", "ml"), namespace("other"), selective]).await;
        queue_in("early").has("/spec/clusterQueue", "team").await;
        scene.create([namespace("late").labelled("unit", "ml")]).await;
        queue_in("late").has("/metadata/labels/kueue.x-k8s.io~1auto-generated", "true").await;
        assert_eq!(queue_in("other").now().await, Value::Null);
    }
}
