//! Who waits where. On a real server the question goes through the aggregation layer.

use std::time::Duration;

use berth_api::resource::Key;
use berth_control::{NoAnswer, QueueName};
use berth_testbed::Scene;
use berth_testbed::fixtures::{With, admission_check, job, local_queue, priority_class, workload};
use serde_json::{Value, json};

use crate::{PRIORITY, full_queue, leave_waiting, team};

crate::scenarios![
    positions_are_those_of_the_whole_queue_whatever_the_page,
    a_workload_that_backs_off_keeps_its_place_and_a_deactivated_one_has_none,
];

/// The items, or `None` for an unknown queue. A LocalQueue is given as `namespace/name`.
pub(crate) async fn items(scene: &Scene, queue: &str, offset: usize, limit: usize) -> Option<Value> {
    let (name, path) = match queue.split_once('/') {
        Some((namespace, name)) => (
            QueueName::Local(Key::new(namespace, name)),
            format!("namespaces/{namespace}/localqueues/{name}"),
        ),
        None => (QueueName::Cluster(queue.into()), format!("clusterqueues/{queue}")),
    };
    if let Some((embedded, replica)) = scene.embedded() {
        let now = embedded.sandbox().now();
        let page = berth_control::Page { queue: name, offset, limit };
        let answer = replica.handle().ask(move |control| {
            let estimates = control.page_estimator(now, &page)?.map(berth_control::PageEstimator::estimates);
            control.pending_workloads(now, &page, estimates.as_ref())
        });
        return answer
            .await
            .unwrap()
            .inspect_err(|it| assert_eq!(*it, NoAnswer::NoSuchQueue))
            .ok()
            .map(|it| json!(it));
    }
    let path = format!("/apis/visibility.kueue.x-k8s.io/v1beta2/{path}/pendingworkloads");
    let api = scene.api.with("offset", offset).with("limit", limit);
    for _ in 0..60 {
        match api.request("GET", &path, "application/json", "").await {
            Ok(mut reply) => return Some(reply.body["items"].take()),
            Err(error) if error.code == 404 && error.details["name"].is_string() => return None,
            Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
        }
    }
    panic!("the API server does not reach {path}\n{}", scene.log())
}

/// Returns each waiting Workload as its owner, with its positions in the ClusterQueue and the LocalQueue.
async fn line(scene: &Scene, queue: &str, offset: usize, limit: usize) -> Vec<String> {
    let describe = |item: &Value| {
        let owner = item["metadata"]["ownerReferences"][0]["name"].as_str().unwrap();
        format!("{owner} {} {}", item["positionInClusterQueue"], item["positionInLocalQueue"])
    };
    items(scene, queue, offset, limit).await.unwrap().as_array().unwrap().iter().map(describe).collect()
}

async fn positions_are_those_of_the_whole_queue_whatever_the_page(scene: &mut Scene) {
    full_queue(scene).await;
    scene.create([local_queue("side").with_spec(json!({"clusterQueue": "team"}))]).await;
    scene.object("LocalQueue", "side").is("Active=True").await;
    assert_eq!(items(scene, "default/side", 0, 9).await, Some(json!([])));
    for (name, queue, priority) in [("c", "team", 2), ("a", "team", 4), ("b", "side", 3)] {
        scene.create([priority_class(name, priority)]).await;
        leave_waiting(scene, job(name, queue, 1).labelled(PRIORITY, name)).await;
    }
    let owner = json!({"apiVersion": "example.com/v1", "kind": "Study", "name": "d", "uid": "1"});
    scene.create([workload("bare", "side", 1).with(json!({"metadata": {"ownerReferences": [owner]}}))]).await;
    scene.workload("d").is("QuotaReserved=False").await;

    assert_eq!(line(scene, "team", 0, 9).await, ["a 0 0", "b 1 0", "c 2 1", "d 3 1"]);
    assert_eq!(line(scene, "team", 1, 2).await, ["b 1 0", "c 2 1"]);
    assert_eq!(line(scene, "default/side", 1, 9).await, ["d 3 1"]);
    let (first, job) =
        (items(scene, "default/side", 0, 1).await.unwrap()[0].take(), scene.job("b").now().await);
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "b", "uid": job["metadata"]["uid"]});
    assert_eq!(first["metadata"]["ownerReferences"], json!([owner]));
    assert_eq!((&first["priority"], &first["localQueueName"]), (&json!(3), &json!("side")));
    for unknown in ["side", "other/side"] {
        assert_eq!(items(scene, unknown, 0, 9).await, None);
    }
}

async fn a_workload_that_backs_off_keeps_its_place_and_a_deactivated_one_has_none(scene: &mut Scene) {
    scene.create([admission_check("scan"), priority_class("high", 2), priority_class("middle", 1)]).await;
    scene
        .queue(team(2).with_spec(json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "scan"}]}})))
        .await;
    scene.create([job("retried", "team", 2).labelled(PRIORITY, "middle")]).await;
    scene.workload("retried").is("QuotaReserved=True").await;
    leave_waiting(scene, job("first", "team", 3).labelled(PRIORITY, "high")).await;
    leave_waiting(scene, job("last", "team", 3)).await;
    let check = scene.workload("retried").now().await["status"]["admissionChecks"][0].take();
    let retry = check.with(json!({"state": "Retry", "requeueAfterSeconds": 600}));
    scene.workload("retried").patch_status(json!({"admissionChecks": [retry]})).await;
    scene.object("ClusterQueue", "team").has("/status/pendingWorkloads", 3).await;
    assert_eq!(line(scene, "team", 0, 9).await, ["first 0 0", "retried 1 1", "last 2 2"]);

    scene.workload("first").patch(json!({"spec": {"active": false}})).await;
    scene.object("ClusterQueue", "team").has("/status/pendingWorkloads", 2).await;
    assert_eq!(line(scene, "team", 0, 9).await, ["retried 0 0", "last 1 1"]);
}
