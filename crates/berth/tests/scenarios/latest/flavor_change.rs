//! An elastic job that grows from no pods onto another flavor.

use berth_testbed::fixtures::{With, cluster_queue, flavor, job};
use berth_testbed::{Scene, reference};
use serde_json::json;

use super::latest;
use crate::elastic::{elastic, resize, spawn};
use crate::pods::starts;
use crate::run;
use crate::topology::{add_node, add_topology, host_of};

const GATE: &str = "ElasticJobsViaWorkloadSlicesFlavorChangeFromZero";
const FLAVOR: &str = "/status/admission/podSetAssignments/0/flavors/cpu";

crate::scenarios![
    with_the_gate_off_an_empty_job_keeps_its_flavor with latest(&[]),
    an_empty_job_grows_onto_a_free_flavor_and_its_pods_go_there with latest(&[GATE]),
    a_job_that_started_with_pods_keeps_the_flavor_of_its_template with latest(&[GATE]),
    an_empty_job_is_placed_on_the_nodes_of_its_new_flavor with latest(&[GATE]),
];

async fn two_flavors(scene: &Scene) {
    scene.queue(cluster_queue("team", &[("spot", 2), ("plain", 2)])).await;
}

/// Fills `spot`, and grows the job from no pods to one. Returns the new slice.
async fn grow_beside_a_full_flavor(scene: &Scene) -> String {
    run(scene, job("filler", "team", 2)).await;
    scene.workload("filler").has(FLAVOR, "spot").await;
    resize(scene, 1).await
}

async fn with_the_gate_off_an_empty_job_keeps_its_flavor(scene: &mut Scene) {
    two_flavors(scene).await;
    run(scene, elastic(0)).await;
    let slice = grow_beside_a_full_flavor(scene).await;
    scene.object("Workload", &slice).is("QuotaReserved=False/WaitingForQuota").await;
}

async fn an_empty_job_grows_onto_a_free_flavor_and_its_pods_go_there(scene: &mut Scene) {
    two_flavors(scene).await;
    let tolerations = json!([{"key": "plain", "operator": "Exists"}]);
    scene
        .object("ResourceFlavor", "plain")
        .patch(json!({}).with_spec(json!({"tolerations": tolerations})))
        .await;
    run(scene, elastic(0)).await;
    scene.workload("train").has(FLAVOR, "spot").await;
    let slice = grow_beside_a_full_flavor(scene).await;
    scene.object("Workload", &slice).has(FLAVOR, "plain").await;
    spawn(scene, &["a"]).await;
    let started = starts(scene, "a").await;
    assert_eq!(started["spec"]["nodeSelector"], json!({"flavor": "plain"}));
    assert!(started["spec"]["tolerations"].as_array().unwrap().contains(&tolerations[0]), "{started}");

    // With a pod it stays, though the first flavor is free again.
    scene.job("filler").completes().await;
    scene.workload("filler").is("Finished=True").await;
    scene.object("Workload", &resize(scene, 2).await).has(FLAVOR, "plain").await;
}

async fn a_job_that_started_with_pods_keeps_the_flavor_of_its_template(scene: &mut Scene) {
    two_flavors(scene).await;
    run(scene, elastic(2)).await;
    resize(scene, 0).await;
    let slice = grow_beside_a_full_flavor(scene).await;
    scene.object("Workload", &slice).is("QuotaReserved=False/WaitingForQuota").await;
}

async fn an_empty_job_is_placed_on_the_nodes_of_its_new_flavor(scene: &mut Scene) {
    add_node(scene, "r1", "a", 2).await;
    add_node(scene, "r1", "b", 2).await;
    scene.subject(reference("v1", "Node", "", "a")).patch(json!({}).labelled("flavor", "spot")).await;
    add_topology(scene).await;
    scene.create([flavor("spot").with_spec(json!({"topologyName": "site"}))]).await;
    two_flavors(scene).await;
    run(scene, elastic(0)).await;
    grow_beside_a_full_flavor(scene).await;
    spawn(scene, &["new"]).await;
    assert_eq!(host_of(scene, "new").await, "b");
}
