//! Elastic jobs whose requests are only for the pods that they add.

use berth_testbed::{Scene, Subject};
use serde_json::json;

use super::CONSUMES;
use super::autoscaler::{name, provisioned_queue, report, request_named, template};
use crate::elastic::{elastic, resize, slice_of, spawn};
use crate::latest::latest;
use crate::pods::starts;

crate::scenarios![
    each_step_asks_for_its_own_pods_and_a_stop_for_all_again
        with latest(&["ElasticJobsViaWorkloadSlicesForProvisioningRequests"]),
    a_growth_that_is_taken_back_loses_its_request
        with latest(&["ElasticJobsViaWorkloadSlicesForProvisioningRequests"]),
];

/// Sees a request for so many pods, and provides it under that booking.
async fn provision<'a>(scene: &'a Scene, slice: &str, pods: i64, booking: &str) -> Subject<'a> {
    let request = request_named(scene, &format!("{slice}-nodes-1"));
    let made = request.has("/spec/podSets/0/count", pods).await;
    assert!(template(scene, &made).exists().await["template"]["spec"]["schedulingGates"].is_null());
    let provisioned = json!({"type": "Provisioned", "status": "True", "reason": "Provisioned", "message": "",
        "lastTransitionTime": "2026-01-01T00:00:00Z"});
    request
        .patch_status(json!({"conditions": [provisioned], "provisioningClassDetails": {"Booking": booking}}))
        .await;
    request
}

async fn each_step_asks_for_its_own_pods_and_a_stop_for_all_again(scene: &mut Scene) {
    let selector = json!({"key": "booking", "valueFromProvisioningClassDetail": "Booking"});
    provisioned_queue(scene, json!({"podSetUpdates": {"nodeSelector": [selector]}})).await;
    scene.create([elastic(1)]).await;
    provision(scene, &slice_of(scene, 1).await, 1, "first").await;
    assert_eq!(
        scene.job("train").runs().await["spec"]["template"]["spec"]["nodeSelector"],
        json!({"flavor": "plain"})
    );
    spawn(scene, &["a"]).await;
    assert_eq!(starts(scene, "a").await["spec"]["nodeSelector"]["booking"], "first");

    // A request that has not been met provides nothing to the next one.
    let unmet = request_named(scene, &format!("{}-nodes-1", resize(scene, 2).await));
    unmet.has("/spec/podSets/0/count", 1).await;
    report(&unmet, &["Provisioned=False"]).await;
    let last = resize(scene, 3).await;
    let request = provision(scene, &last, 2, "second").await.now().await;
    spawn(scene, &["b"]).await;
    let late = starts(scene, "b").await;
    assert_eq!(late["spec"]["nodeSelector"]["booking"], "second");
    assert_eq!(late["metadata"]["annotations"][CONSUMES], name(&request));

    let slice = scene.object("Workload", &last);
    slice.patch(json!({"spec": {"active": false}})).await;
    scene.job("train").has("/spec/suspend", true).await;
    scene.job("train").stops().await;
    slice.is("QuotaReserved=False").await;
    slice.patch(json!({"spec": {"active": true}})).await;
    provision(scene, &last, 3, "third").await;
}

async fn a_growth_that_is_taken_back_loses_its_request(scene: &mut Scene) {
    provisioned_queue(scene, json!({})).await;
    scene.create([elastic(1)]).await;
    provision(scene, &slice_of(scene, 1).await, 1, "first").await;
    scene.job("train").runs().await;
    let request = request_named(scene, &format!("{}-nodes-1", resize(scene, 3).await));
    request.exists().await;
    scene.job("train").patch(json!({"spec": {"parallelism": 1}})).await;
    request.is_gone().await;
}
