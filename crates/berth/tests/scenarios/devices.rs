//! Quota for devices. Templates, classes and slices outlast a scenario, so each has names of its own.

use berth_testbed::fixtures::{With, job, pod_template};
use berth_testbed::{Scene, reference};
use serde_json::{Value, json};

use crate::{leave_waiting, run, team};

crate::scenarios![
    devices_are_charged_for_each_pod_even_across_a_restart with mapped(),
    a_claim_waits_for_its_template_class_and_slice_and_holds_nobody_up with mapped(),
    a_class_takes_over_the_extended_resource_of_a_waiting_job with mapped(),
    partitions_are_charged_by_their_counters with mapped(),
    a_workload_that_kueue_could_not_count_comes_back with mapped(),
];

const GPU: &str = "example.com/gpu";
const DRIVER: &str = "gpu.example.com";

fn mapped() -> Value {
    let counter =
        json!({"name": "memory", "driver": DRIVER, "deviceSelector": {"cel": {"expression": "true"}}});
    json!({"resources": {"deviceClassMappings": [
        {"name": GPU, "deviceClassNames": ["whole", "chosen", "backing"]},
        {"name": "example.com/memory", "deviceClassNames": ["part"], "sources": [{"counter": counter}]},
    ]}})
}

pub(crate) fn object(kind: &str, name: &str, spec: Value) -> Value {
    let namespace = if kind == "ResourceClaimTemplate" { "default" } else { "" };
    reference("resource.k8s.io/v1", kind, namespace, name).with_spec(spec)
}

pub(crate) fn template(name: &str, exactly: Value) -> Value {
    let requests = json!([{"name": "r", "exactly": exactly}]);
    object("ResourceClaimTemplate", name, json!({"spec": {"devices": {"requests": requests}}}))
}

pub(crate) fn slice(name: &str, device: Value) -> Value {
    let pool = json!({"name": name, "generation": 1, "resourceSliceCount": 1});
    object(
        "ResourceSlice",
        name,
        json!({"driver": DRIVER, "allNodes": true, "pool": pool, "devices": [device]}),
    )
}

pub(crate) fn claiming(name: &str, pods: i64, template: &str) -> Value {
    let claims = json!([{"name": "c", "resourceClaimTemplateName": template}]);
    job(name, "team", pods).with_spec(json!({"template": {"spec": {"resourceClaims": claims}}}))
}

pub(crate) fn team_with(resource: &str, quota: &str) -> Value {
    let quotas = json!([{"name": "cpu", "nominalQuota": "9"}, {"name": resource, "nominalQuota": quota}]);
    let group =
        json!({"coveredResources": ["cpu", resource], "flavors": [{"name": "plain", "resources": quotas}]});
    team(0).with_spec(json!({"resourceGroups": [group]}))
}

async fn usage(scene: &Scene, job: &str) -> Value {
    scene.job(job).runs().await;
    scene.workload(job).exists().await["status"]["admission"]["podSetAssignments"][0]["resourceUsage"].take()
}

async fn is_inadmissible(scene: &Scene, job: &str, cause: &str) {
    scene.workload(job).until(cause, |it| it["status"]["conditions"].to_string().contains(cause)).await;
    scene.workload(job).is("QuotaReserved=False/Inadmissible").await;
}

async fn devices_are_charged_for_each_pod_even_across_a_restart(scene: &mut Scene) {
    scene.queue(team_with(GPU, "5")).await;
    scene
        .create([
            template("pair", json!({"deviceClassName": "whole", "count": 2})),
            claiming("first", 2, "pair"),
        ])
        .await;
    assert_eq!(usage(scene, "first").await, json!({"cpu": "2", GPU: "4"}));
    scene.kill_manager().await;
    scene.start_manager().await;
    let refusal = leave_waiting(scene, claiming("second", 1, "pair")).await;
    assert!(refusal.ends_with("example.com/gpu in flavor plain, 1 more needed"), "{refusal}");
    scene.job("first").completes().await;
    assert_eq!(usage(scene, "second").await[GPU], "2");
}

async fn a_claim_waits_for_its_template_class_and_slice_and_holds_nobody_up(scene: &mut Scene) {
    scene.queue(team_with(GPU, "5").with_spec(json!({"queueingStrategy": "StrictFIFO"}))).await;
    scene.create([claiming("train", 1, "late")]).await;
    is_inadmissible(scene, "train", "ResourceClaimTemplate late doesn't exist").await;
    run(scene, job("other", "team", 1)).await;

    let selector = json!({"cel": {"expression": format!("device.attributes['{DRIVER}'].model == 'new'")}});
    scene.create([template("late", json!({"deviceClassName": "chosen", "selectors": [selector]}))]).await;
    is_inadmissible(scene, "train", "DeviceClass chosen doesn't exist").await;
    let cards = |model| slice("cards", json!({"name": "card", "attributes": {"model": {"string": model}}}));
    scene.create([object("DeviceClass", "chosen", json!({})), cards("old")]).await;
    is_inadmissible(scene, "train", "0 device(s) match but 1 requested").await;
    scene.subject(cards("old")).patch(cards("new")).await;
    assert_eq!(usage(scene, "train").await[GPU], "1");
}

async fn a_class_takes_over_the_extended_resource_of_a_waiting_job(scene: &mut Scene) {
    scene.queue(team_with(GPU, "5")).await;
    let mut pod = pod_template();
    pod["spec"]["containers"][0]["resources"]["limits"] = json!({"vendor.io/card": "3"});
    let refusal = leave_waiting(scene, job("train", "team", 1).with_spec(json!({"template": pod}))).await;
    assert!(refusal.contains("vendor.io/card unavailable"), "{refusal}");
    scene.create([object("DeviceClass", "backing", json!({"extendedResourceName": "vendor.io/card"}))]).await;
    assert_eq!(usage(scene, "train").await, json!({"cpu": "1", GPU: "3"}));
}

async fn partitions_are_charged_by_their_counters(scene: &mut Scene) {
    scene.queue(team_with("example.com/memory", "40Gi")).await;
    let counters = json!([{"counterSet": "card", "counters": {"memory": {"value": "10Gi"}}}]);
    let quarter = slice("parts", json!({"name": "quarter", "consumesCounters": counters}))
        .with_spec(json!({"sharedCounters": [{"name": "card", "counters": {"memory": {"value": "40Gi"}}}]}));
    let claim = template("quarter", json!({"deviceClassName": "part"}));
    scene
        .create([object("DeviceClass", "part", json!({})), quarter, claim, claiming("train", 3, "quarter")])
        .await;
    assert_eq!(usage(scene, "train").await["example.com/memory"], "30Gi");
}

async fn a_workload_that_kueue_could_not_count_comes_back(scene: &mut Scene) {
    scene.queue(team_with(GPU, "5")).await;
    scene.create([claiming("train", 1, "left")]).await;
    is_inadmissible(scene, "train", "left doesn't exist").await;
    let barred = scene.workload("train").is("QuotaReserved=False").await.with(json!({"type": "Requeued"}));
    scene.workload("train").patch_status(json!({"conditions": [barred]})).await;
    scene.create([template("left", json!({"deviceClassName": "whole"}))]).await;
    assert_eq!(usage(scene, "train").await[GPU], "1");
}
