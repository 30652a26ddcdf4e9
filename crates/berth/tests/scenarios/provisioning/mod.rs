//! The ProvisioningRequest check.

mod autoscaler;
mod elastic;

use berth_api::KueueVersion;
use berth_testbed::fixtures::{With, job, pod_template, workload};
use berth_testbed::{Scene, Subject, reference};
use serde_json::{Value, json};

use self::autoscaler::*;
use crate::metrics::scrape;
use crate::pods::{bare_pod, starts};
use crate::see_evicted;
use crate::topology::{ONLY_HOST, add_node, add_topology, in_one_rack};

crate::scenarios![
    the_check_is_active_once_it_has_its_api_and_its_config,
    a_job_starts_on_the_nodes_made_for_it_and_stops_if_they_are_revoked,
    failures_are_retried_with_backoff_and_then_rejected,
    only_pod_sets_that_need_nodes_are_asked_for_and_alike_ones_together,
    a_request_serves_only_the_reservation_that_it_was_made_for,
    a_request_outlives_an_eviction_while_cleanup_is_off
        with json!({"featureGates": {"CleanupProvisioningRequestsOnEviction": false}}),
    an_edited_config_replaces_a_pending_request_and_spares_a_provisioned_one,
    what_keeps_a_request_from_being_made_is_told_and_left_alone,
    a_request_made_by_kueue_is_followed_after_a_restart,
    a_job_is_placed_once_its_nodes_exist,
];

const STATE: &str = "/status/admissionChecks/0/state";
const MESSAGE: &str = "/status/admissionChecks/0/message";
const CONSUMES: &str = "autoscaling.x-k8s.io/consume-provisioning-request";

async fn the_check_is_active_once_it_has_its_api_and_its_config(scene: &mut Scene) {
    let active = scene.object("AdmissionCheck", "nodes");
    scene.create([check()]).await;
    active.is("Active=False/APIUnavailable").await;
    install_autoscaler(scene).await;
    let missing = active.is("Active=False/BadParametersRef").await;
    assert_eq!(missing["message"], r#"ProvisioningRequestConfig.kueue.x-k8s.io "pool" not found"#);
    configure(scene, json!({})).await;
    active.is("Active=True/Active").await;
    active.patch(json!({"spec": {"parameters": {"kind": "ConfigMap"}}})).await;
    active.is("Active=False/BadParametersRef").await;
}

async fn a_job_starts_on_the_nodes_made_for_it_and_stops_if_they_are_revoked(scene: &mut Scene) {
    let selectors = [("booking", "Booking"), ("zone", "Absent")]
        .map(|(key, detail)| json!({"key": key, "valueFromProvisioningClassDetail": detail}));
    let parameters = json!({"tier": "gold", "region": "north"});
    provisioned_queue(scene, json!({"parameters": parameters, "podSetUpdates": {"nodeSelector": selectors}}))
        .await;
    scene.create([job("train", "team", 3).annotated("provreq.kueue.x-k8s.io/tier", "silver")]).await;
    let request = request(scene, "train", 1).await;
    let made = request.has("/spec/parameters", json!({"tier": "silver", "region": "north"})).await;
    assert_eq!(made["spec"]["podSets"][0]["count"], 3);
    let pods =
        template(scene, &made).has("/metadata/ownerReferences/0/uid", made["metadata"]["uid"].clone()).await;
    assert_eq!(pods["template"]["spec"]["nodeSelector"], json!({"flavor": "plain"}));

    report(&request, &["Accepted=True", "Provisioned=False"]).await;
    scene.workload("train").has(MESSAGE, "Provisioned=False").await;
    scene.job("train").has("/spec/suspend", true).await;
    report(&request, &["Provisioned=True"]).await;
    let pods = scene.job("train").runs().await["spec"]["template"].take();
    assert_eq!(pods["spec"]["nodeSelector"], json!({"flavor": "plain", "booking": "b-17"}));
    assert_eq!(pods["metadata"]["annotations"][CONSUMES], name(&made));

    report(&request, &["Provisioned=True", "BookingExpired=True"]).await;
    scene.workload("train").is("PodsReady=True").await;
    report(&request, &["Provisioned=True", "BookingExpired=True", "CapacityRevoked=True"]).await;
    see_evicted(scene, "train", "DeactivatedDueToAdmissionCheck").await;
    request.is_gone().await;
    let workload = scene.workload("train").has("/status/admissionChecks/0/podSetUpdates", Value::Null).await;
    assert_eq!(workload["status"]["schedulingStats"]["evictions"].as_array().unwrap().len(), 1);
}

async fn failures_are_retried_with_backoff_and_then_rejected(scene: &mut Scene) {
    provisioned_queue(scene, json!({"retryStrategy": {"backoffLimitCount": 2, "backoffBaseSeconds": 2}}))
        .await;
    scene.create([job("train", "team", 1)]).await;
    for (attempt, failure, wait) in [(1, "Failed=True", 2), (2, "BookingExpired=True", 4)] {
        let request = request(scene, "train", attempt).await;
        report(&request, &[failure]).await;
        let workload = scene.workload("train").has("/status/admissionChecks/0/retryCount", attempt).await;
        assert_eq!(workload["status"]["admissionChecks"][0]["requeueAfterSeconds"], wait);
        request.is_gone().await;
    }
    let last = request(scene, "train", 3).await;
    report(&last, &["Failed=True"]).await;
    see_evicted(scene, "train", "DeactivatedDueToAdmissionCheck").await;
    last.is_gone().await;
    scene.workload("train").has("/status/admissionChecks/0/retryCount", 2).await;

    scene.workload("train").patch(json!({"spec": {"active": true}})).await;
    let afresh = request(scene, "train", 1).await;
    report(&afresh, &["Provisioned=True"]).await;
    scene.job("train").runs().await;
    scene.job("train").completes().await;
    afresh.is_gone().await;
}

async fn only_pod_sets_that_need_nodes_are_asked_for_and_alike_ones_together(scene: &mut Scene) {
    provisioned_queue(
        scene,
        json!({"managedResources": ["cpu"], "podSetMergePolicy": "IdenticalPodTemplates"}),
    )
    .await;
    let idle =
        json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "busybox:1"}]}});
    let pod_set = |name, count, template: &Value| json!({"name": name, "count": count, "template": template});
    let with = |name, pod_sets: Value| workload(name, "team", 1).with_spec(json!({"podSets": pod_sets}));
    let busy = pod_template();
    let mixed = json!([pod_set("driver", 1, &idle), pod_set("left", 2, &busy), pod_set("right", 3, &busy)]);
    scene.create([with("light", json!([pod_set("driver", 1, &idle)])), with("mixed", mixed)]).await;
    scene.object("Workload", "light").is("Admitted=True").await;
    request_named(scene, "light-nodes-1").is_gone().await;

    let request = request_named(scene, "mixed-nodes-1");
    request
        .has("/spec/podSets", json!([{"count": 5, "podTemplateRef": {"name": "ppt-mixed-nodes-1-left"}}]))
        .await;
    report(&request, &["Provisioned=True"]).await;
    let ready = scene.object("Workload", "mixed").has(STATE, "Ready").await;
    let updates = ready["status"]["admissionChecks"][0]["podSetUpdates"].as_array().unwrap();
    assert_eq!(updates.iter().map(|update| &update["name"]).collect::<Vec<_>>(), ["left", "right"]);
}

/// `train` runs on its first request, which `before_eviction` may edit; is preempted; and is reserved again.
async fn preempted_and_back<'a>(scene: &'a Scene, before_eviction: Value) -> (Subject<'a>, Value) {
    provisioned_queue(scene, json!({})).await;
    scene.create([job("train", "team", 8)]).await;
    let request = request(scene, "train", 1).await;
    report(&request, &["Provisioned=True"]).await;
    scene.job("train").runs().await;
    request.patch(before_eviction).await;
    let first = request.now().await;
    scene.create([workload("urgent", "team", 1).with_spec(json!({"priority": 10}))]).await;
    see_evicted(scene, "train", "Preempted").await;
    scene.object("Workload", "urgent").is("QuotaReserved=True").await;
    scene.object("Workload", "urgent").delete().await;
    scene.workload("train").is("QuotaReserved=True").await;
    (request, first)
}

async fn a_request_serves_only_the_reservation_that_it_was_made_for(scene: &mut Scene) {
    let (request, first) =
        preempted_and_back(scene, json!({"metadata": {"finalizers": ["example.com/slow"]}})).await;
    let waiting = format!("Waiting for an earlier ProvisioningRequest {:?} to be deleted", name(&first));
    assert_eq!(scene.workload("train").has(MESSAGE, waiting).await.pointer(STATE).unwrap(), "Pending");
    let first_template = template(scene, &first).exists().await;
    request.patch(json!({"metadata": {"finalizers": null}})).await;
    is_replaced(&request, &first).await;
    is_replaced(&template(scene, &first), &first_template).await;
    scene.workload("train").has(MESSAGE, "").await;
    scene.job("train").has("/spec/suspend", true).await;
}

async fn a_request_outlives_an_eviction_while_cleanup_is_off(scene: &mut Scene) {
    let (request, first) = preempted_and_back(scene, json!({})).await;
    scene.job("train").runs().await;
    assert_eq!(request.now().await, first);
}

async fn an_edited_config_replaces_a_pending_request_and_spares_a_provisioned_one(scene: &mut Scene) {
    provisioned_queue(scene, json!({})).await;
    scene.create([job("early", "team", 1), job("late", "team", 1)]).await;
    let (early, late) = (request(scene, "early", 1).await, request(scene, "late", 1).await);
    report(&early, &["Provisioned=True"]).await;
    scene.job("early").runs().await;
    late.exists().await;
    configure(scene, json!({"provisioningClassName": "atomic"})).await;
    late.has("/spec/provisioningClassName", "atomic").await;

    scene.object("ProvisioningRequestConfig", "pool").delete().await;
    scene.workload("late").has(MESSAGE, "the check is not active").await;
    late.is_gone().await;
    early.has("/spec/provisioningClassName", "queued").await;
    scene.workload("early").has(STATE, "Ready").await;
}

async fn what_keeps_a_request_from_being_made_is_told_and_left_alone(scene: &mut Scene) {
    provisioned_queue(scene, json!({})).await;
    let told = async |workload, cause: &str| {
        let tells =
            |it: &Value| it.pointer(MESSAGE).is_some_and(|message| message.to_string().contains(cause));
        scene.object("Workload", workload).until(cause, tells).await
    };
    let foreign = reference("v1", "PodTemplate", "default", "ppt-blocked-nodes-1-main");
    let long = "provreq.kueue.x-k8s.io/long";
    scene
        .create([foreign.clone().with(json!({"template": pod_template()})), workload("blocked", "team", 1)])
        .await;
    scene.create([workload("refused", "team", 1).annotated(long, &"x".repeat(300))]).await;
    told("blocked", "is not this Workload's").await;
    told("refused", "spec.parameters.long").await;

    scene.subject(foreign).delete().await;
    scene.object("Workload", "refused").patch(json!({}).annotated(long, "short")).await;
    for workload in ["blocked", "refused"] {
        request_named(scene, &format!("{workload}-nodes-1")).exists().await;
        scene.object("Workload", workload).has(MESSAGE, "").await;
    }
}

async fn a_request_made_by_kueue_is_followed_after_a_restart(scene: &mut Scene) {
    provisioned_queue(scene, json!({"parameters": {"tier": "gold"}})).await;
    scene.create([job("train", "team", 1)]).await;
    let made = request(scene, "train", 1).await.exists().await;
    scene.kill_manager().await;
    let request = request_named(scene, name(&made));
    request.patch(json!({"metadata": {"annotations": null}})).await;
    report(&request, &["Provisioned=True"]).await;
    scene.start_manager().await;
    scene.job("train").runs().await;
    request_named(scene, name(&made)).has("/metadata/uid", made["metadata"]["uid"].clone()).await;
}

#[tokio::test(start_paused = true)]
async fn waiting_for_an_autoscaler_a_name_or_a_config_costs_no_request() {
    let scene = Scene::in_sandbox(json!({})).await;
    let rests = async || {
        let requests = async || scrape(&scene).await.sum("berth_writer_requests_total", "");
        let before = requests().await;
        tokio::time::sleep(std::time::Duration::from_mins(10)).await;
        assert_eq!(requests().await, before);
    };
    provisioned_queue(&scene, json!({})).await;
    let foreign = reference("v1", "PodTemplate", "default", "ppt-blocked-nodes-1-main");
    scene.create([foreign.with(json!({"template": pod_template()}))]).await;
    scene.create([workload("blocked", "team", 1), job("train", "team", 1)]).await;
    request(&scene, "train", 1).await.exists().await;
    rests().await;
    scene.object("ProvisioningRequestConfig", "pool").delete().await;
    scene.object("ClusterQueue", "team").is("Active=False/AdmissionCheckInactive").await;
    rests().await;
}

#[tokio::test(start_paused = true)]
async fn a_kill_between_any_two_writes_leaves_one_request_with_its_template() {
    let mut scene = Scene::in_sandbox(json!({})).await;
    provisioned_queue(&scene, json!({})).await;
    let mut stages = std::collections::BTreeSet::new();
    for steps in 0..24 {
        let name = format!("w{steps}");
        scene.create([workload(&name, "team", 1)]).await;
        for _ in 0..steps {
            tokio::task::yield_now().await;
        }
        scene.kill_manager().await;
        let template = reference("v1", "PodTemplate", "default", &format!("ppt-{name}-nodes-1-main"));
        let request = format!("{name}-nodes-1");
        let left = request_named(&scene, &request).now().await;
        let owner =
            scene.subject(template.clone()).now().await["metadata"]["ownerReferences"][0]["kind"].to_string();
        stages.insert((owner, left.is_object()));

        scene.start_manager().await;
        let uid = request_named(&scene, &request).exists().await["metadata"]["uid"].take();
        assert!(left.is_null() || left["metadata"]["uid"] == uid, "replaced after {steps} steps");
        scene.subject(template).has("/metadata/ownerReferences/0/uid", uid).await;
        scene.object("Workload", &name).delete().await;
    }
    assert_eq!(stages.len(), 4, "the kills met only these stages: {stages:?}");
}

async fn a_job_is_placed_once_its_nodes_exist(scene: &mut Scene) {
    add_topology(scene).await;
    provisioned_queue(scene, json!({})).await;
    scene.create([in_one_rack("train", 2)]).await;
    report(&request(scene, "train", 1).await, &["Provisioned=True"]).await;
    let delay = "/status/admission/podSetAssignments/0/delayedTopologyRequest";
    scene.workload("train").has(STATE, "Ready").await;
    scene.workload("train").has(delay, "Pending").await;
    scene.job("train").has("/spec/suspend", true).await;
    add_node(scene, "r1", "a", 2).await;
    scene.job("train").runs().await;
    scene.workload("train").has(delay, "Ready").await;
    scene.workload("train").has(ONLY_HOST, "a").await;
}

#[tokio::test(start_paused = true)]
async fn a_new_leader_that_does_not_list_the_backlog_again_follows_the_requests() {
    let mut scene = Scene::in_sandbox(json!({})).await;
    provisioned_queue(&scene, json!({})).await;
    scene.create([job("train", "team", 1)]).await;
    let made = request(&scene, "train", 1).await.exists().await;
    let embedded = scene.embedded().unwrap().0.clone();
    scene.kill_manager().await;
    report(&request_named(&scene, name(&made)), &["Provisioned=True"]).await;
    // With pages this small, one Workload is a long backlog.
    let settings = berth_api::config::Settings::load(KueueVersion::V0_19, None, None, None).unwrap();
    let _replica = embedded.start_over(settings.into(), embedded.client().paged(1));
    scene.job("train").runs().await;
}

#[tokio::test(start_paused = true)]
async fn a_later_slice_of_an_elastic_job_starts_its_pods_on_its_own_request() {
    let scene = Scene::in_sandbox(json!({})).await;
    provisioned_queue(&scene, json!({})).await;
    let elastic = job("train", "team", 1).annotated("kueue.x-k8s.io/elastic-job", "true");
    scene.create([elastic.with_spec(json!({"completions": 9}))]).await;
    let provision = async || {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        let all = reference("autoscaling.x-k8s.io/v1", "ProvisioningRequest", "default", "");
        let only = scene.api.list(&all).await.unwrap().remove(0);
        report(&request_named(&scene, name(&only)), &["Provisioned=True"]).await;
        name(&only).to_owned()
    };
    let first = provision().await;
    let template = scene.job("train").runs().await["spec"]["template"].take();
    scene.job("train").patch(json!({"spec": {"parallelism": 2}})).await;
    let second = provision().await;
    assert_ne!(first, second);
    scene.create([bare_pod("late").with(template)]).await;
    assert_eq!(starts(&scene, "late").await["metadata"]["annotations"][CONSUMES], second);
}
