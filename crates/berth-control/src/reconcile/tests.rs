use serde_json::{Value, json};

use super::Context;
use crate::base::{Plan, Source, Target};
use crate::features::Features;
use crate::scheduler::Scheduler;
use crate::store::Store;
use crate::store::fixtures::{NOW, ago, check_plan, key, merged, owned_by_job, status};

fn plan(store: &Store, target: &Target) -> Plan {
    let (scheduler, features) = (&Scheduler::new(store.settings()), &Features::default());
    Context { store, scheduler, features, now: NOW }.plan(target)
}

/// Returns a store with the Job and, unless its conditions are `None`, a Workload for it.
fn job_with(job: &Value, conditions: Option<&str>, workload: &Value) -> (Store, Target) {
    let mut store = Store::for_test(&json!({}), &json!({}));
    let target = store.add_job(job);
    if let Some(conditions) = conditions {
        store.add_workload(&merged(
            json!({"metadata": owned_by_job(), "status": status(conditions)}),
            workload,
        ));
    }
    (store, target)
}

const ADMITTED: &str = "QuotaReserved Admitted";
const EVICTED: &str = "QuotaReserved Admitted Evicted=Preempted";

#[test]
fn a_job_runs_exactly_while_its_workload_is_admitted() {
    let (suspended, running) = (json!({}), json!({"spec": {"suspend": false}}));
    let unqueued = json!({"metadata": {"labels": null}, "spec": {"suspend": false}});
    let (starts, stops) =
        (r#"Patch Job: "/spec/suspend","value":false"#, r#"Patch Job: "/spec/suspend","value":true"#);
    let table = [
        ("new", &suspended, None, r#"Create Workload: "queueName":"main""#),
        ("waiting", &suspended, Some(""), "nothing"),
        ("reserved", &suspended, Some("QuotaReserved"), "nothing"),
        ("admitted", &suspended, Some(ADMITTED), starts),
        ("running", &running, Some(ADMITTED), "nothing"),
        ("evicted", &running, Some(EVICTED), stops),
        ("running without quota", &running, Some(""), stops),
        ("running without a Workload", &running, None, stops),
        ("in no queue", &unqueued, None, "nothing"),
    ];
    for (case, job, conditions, expected) in table {
        let (store, target) = job_with(job, conditions, &json!({}));
        check_plan(case, plan(&store, &target), expected);
    }
}

#[test]
fn a_workload_follows_its_job() {
    let none = || json!({});
    let complete = json!({"spec": {"suspend": false}, "status": {"conditions": [{"type": "Complete", "status": "True"}]}});
    let with_pods = json!({"status": {"active": 1}});
    let moved = json!({"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "other"}}});
    let deleted = json!({"metadata": {"deletionTimestamp": ago(1)}});
    let table = [
        ("new", none(), "", none(), r#"Apply Workload: "reason":"WaitForStart""#),
        ("moved", moved, "", none(), r#"Patch Workload: "/spec/queueName","value":"other""#),
        ("enlarged", json!({"spec": {"parallelism": 2}}), "", none(), r#"Patch Workload: "count":2"#),
        ("in no queue", json!({"metadata": {"labels": null}}), "", none(), "Delete Workload"),
        ("complete", complete, ADMITTED, none(), r#"Apply Workload: "reason":"Succeeded""#),
        ("evicted and stopped", none(), EVICTED, none(), r#"Apply Workload: "reason":"NoReservation""#),
        ("finished", none(), "Finished", none(), "Patch Workload: /metadata/finalizers/0"),
        ("deleted while it waits", none(), "", deleted.clone(), "Patch Workload: /metadata/finalizers/0"),
        ("deleted while pods run", with_pods, ADMITTED, deleted, "nothing"),
    ];
    for (case, job, conditions, workload, expected) in table {
        let (store, _) = job_with(&job, Some(conditions), &workload);
        check_plan(case, plan(&store, &Source::Workload.at(&key("w"))), expected);
    }
}

#[test]
fn a_cluster_queue_outlives_its_deletion_while_it_holds_quota() {
    let finalizers = ["kueue.x-k8s.io/resource-in-use"];
    let deleted = json!({"metadata": {"finalizers": finalizers, "deletionTimestamp": ago(1)}});
    let table = [
        ("new", json!({}), "", "PatchByUpdate ClusterQueue: resource-in-use"),
        (
            "in use",
            json!({"metadata": {"finalizers": finalizers}}),
            ADMITTED,
            r#"MergePatch ClusterQueue: "admittedWorkloads":1"#,
        ),
        (
            "deleted and in use",
            deleted.clone(),
            ADMITTED,
            r#"MergePatch ClusterQueue: "reservingWorkloads":1"#,
        ),
        ("deleted and idle", deleted, "", "PatchByUpdate ClusterQueue: /metadata/finalizers/0"),
    ];
    for (case, queue, conditions, expected) in table {
        let mut store = Store::for_test(&json!({}), &queue);
        store.add_workload(&json!({"status": status(conditions)}));
        check_plan(case, plan(&store, &Source::ClusterQueue.named("cq")), expected);
    }
}
