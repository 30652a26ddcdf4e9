//! Defaults, refusals and the two API versions.

use berth_testbed::fixtures::{With, job, named, quotas, workload};
use berth_testbed::{ApiError, Patch, Scene};
use serde_json::{Value, json};

use crate::{full_queue, team};

crate::scenarios![
    only_queued_jobs_are_suspended,
    a_refusal_names_the_field,
    an_unknown_choice_is_refused_by_the_schema,
    both_versions_show_the_same_queue,
];

const QUEUE: &str = "kueue.x-k8s.io/queue-name";

async fn only_queued_jobs_are_suspended(scene: &mut Scene) {
    let (trial, queued) = (scene.api.with("dryRun", "All"), job("train", "team", 1));
    let unlabelled = queued.clone().with(json!({"metadata": {"labels": null}}));
    assert_eq!(trial.create(&queued).await.unwrap()["spec"]["suspend"], true);
    assert_eq!(trial.create(&unlabelled).await.unwrap()["spec"]["suspend"], false);

    scene.create([named("LocalQueue", "default").with_spec(json!({"clusterQueue": "team"}))]).await;
    scene.object("LocalQueue", "default").is("Active=False").await;
    let defaulted = trial.create(&unlabelled).await.unwrap();
    assert_eq!(
        (&defaulted["metadata"]["labels"][QUEUE], &defaulted["spec"]["suspend"]),
        (&json!("default"), &json!(true))
    );
}

#[track_caller]
fn assert_refused(result: Result<Value, ApiError>, field: &str) {
    let error = result.unwrap_err();
    assert!(error.code == 403 && error.message.contains(field), "{error}");
}

async fn a_refusal_names_the_field(scene: &mut Scene) {
    assert_refused(
        scene.api.create(&team(-1)).await,
        "spec.resourceGroups[0].flavors[0].resources[0].nominalQuota",
    );
    assert_refused(scene.api.create(&job("train", "Not_A_Name", 1)).await, QUEUE);

    full_queue(scene).await;
    let moved = Patch::Merge(json!({}).labelled(QUEUE, "other"));
    assert_refused(scene.api.patch(&job("train", "team", 2), moved).await, QUEUE);
    let grown = Patch::Json(json!([{"op": "replace", "path": "/spec/podSets/0/count", "value": 9}]));
    assert_refused(scene.api.patch(&scene.workload("train").exists().await, grown).await, "spec.podSets");
}

async fn an_unknown_choice_is_refused_by_the_schema(scene: &mut Scene) {
    let queue = team(1).with_spec(json!({"queueingStrategy": "Lottery"}));
    let class = json!({"group": "kueue.x-k8s.io", "kind": "Lottery", "name": "high"});
    for object in [
        queue.clone().with(json!({"apiVersion": "kueue.x-k8s.io/v1beta1"})),
        queue,
        named("LocalQueue", "team").with_spec(json!({"clusterQueue": "team", "stopPolicy": "Lottery"})),
        workload("own", "team", 1).with_spec(json!({"priority": 1, "priorityClassRef": class})),
    ] {
        let error = scene.api.create(&object).await.unwrap_err();
        assert!(error.code == 422 && error.message.contains(r#"Unsupported value: "Lottery""#), "{error}");
    }
}

async fn both_versions_show_the_same_queue(scene: &mut Scene) {
    let old = named("ClusterQueue", "team").with(json!({"apiVersion": "kueue.x-k8s.io/v1beta1"}));
    let spec = json!({"cohort": "lab", "namespaceSelector": {}, "resourceGroups": quotas(&[("plain", 2)])});
    scene.queue(old.clone().with_spec(spec)).await;
    scene.object("ClusterQueue", "team").has("/spec/cohortName", "lab").await;
    scene.object("ClusterQueue", "team").patch(json!({"spec": {"cohortName": "site"}})).await;
    let read = scene.subject(old).has("/spec/cohort", "site").await;
    assert_eq!(read["status"]["conditions"][0]["reason"], "Ready");
}
