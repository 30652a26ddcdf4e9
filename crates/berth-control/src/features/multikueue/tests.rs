use berth_api::keys::{MULTIKUEUE_CONTROLLER, MULTIKUEUE_ORIGIN_LABEL};
use serde_json::{Value, json};

use super::Workers;
use crate::base::{Change, Effects, MultiKueue, Source};
use crate::lifecycle::{Dispatch, Transition};
use crate::store::Store;
use crate::store::fixtures::{NOW, ago, check_plan, key, merged, owned_by_job, status, with_raw, workload};

/// Returns a Workload that holds quota with these fields in its status, and the connected workers `a` and `b`.
/// Worker `a` has a copy with these conditions, unless they are `None`.
fn dispatching(fields: &Value, copy: Option<&str>) -> (Store, Workers) {
    let (mut store, mut workers, effects) =
        (Store::for_test(&json!({}), &json!({})), Workers::default(), &mut Effects::default());
    store.add_check(MULTIKUEUE_CONTROLLER, "MultiKueueConfig");
    store.add_job(&json!({"spec": {"managedBy": MULTIKUEUE_CONTROLLER}}));
    let state = if fields["clusterName"].is_null() { "Pending" } else { "Ready" };
    let check = json!({"name": "check", "state": state, "message": "", "lastTransitionTime": ago(60)});
    let reserved = merged(status("QuotaReserved"), &json!({"admissionChecks": [check]}));
    let original = json!({"metadata": owned_by_job(), "status": merged(reserved, fields)});
    store.add_workload(&original);

    let cluster = json!({"metadata": {}, "spec": {"clusterSource": {"kubeConfig": {"location": "secret", "locationType": "Secret"}}}});
    let objects = [
        (
            Source::MultiKueue(MultiKueue::Config).named("config"),
            json!({"metadata": {}, "spec": {"clusters": ["a", "b"]}}),
        ),
        (Source::MultiKueue(MultiKueue::Cluster).named("a"), cluster.clone()),
        (Source::MultiKueue(MultiKueue::Cluster).named("b"), cluster),
        (Source::Workload.at(&key("w")), workload(&original)),
    ];
    for (target, object) in &objects {
        with_raw(target, object, |raw| workers.on_change(&store, target, Some(raw), effects)).unwrap();
    }
    ["a", "b"].iter().for_each(|name| workers.set_link(&store, NOW, name, Ok(()), effects));
    if let Some(conditions) = copy {
        let metadata = json!({"resourceVersion": "1", "labels": {MULTIKUEUE_ORIGIN_LABEL: "multikueue"}});
        let copy = workload(&json!({"metadata": metadata, "status": status(conditions)})).to_string();
        workers.observe_worker(&store, NOW, "a", Source::Workload, Change::Stored(copy), effects);
    }
    workers.before_plan(&store, &Source::Workload.at(&key("w")), NOW, effects);
    (store, workers)
}

const ADMITTED: &str = "QuotaReserved Admitted";

#[test]
fn a_workload_follows_its_copies() {
    let (nominated, placed) = (json!({"nominatedClusterNames": ["a", "b"]}), json!({"clusterName": "a"}));
    let table = [
        (&json!({}), None, "nominate a,b"),
        (&nominated, Some(""), "nothing"),
        (&nominated, Some(ADMITTED), "place on a"),
        (&placed, Some(ADMITTED), "nothing"),
        (&placed, Some("QuotaReserved Admitted Evicted"), "retry"),
        (&placed, None, "retry"),
        (&placed, Some("Finished=FailedToStart"), "finish as FailedToStart"),
    ];
    for (fields, copy, expected) in table {
        let (store, workers) = dispatching(fields, copy);
        let found = match workers.dispatch_transition(&store, store.the_workload(), NOW).0 {
            None => "nothing".to_owned(),
            Some(Transition::Dispatch(_, Dispatch::Nominate(names))) => {
                format!("nominate {}", names.join(","))
            }
            Some(Transition::Dispatch(_, Dispatch::Place(name))) => format!("place on {name}"),
            Some(Transition::Dispatch(_, Dispatch::Retry(_))) => "retry".to_owned(),
            Some(Transition::Finish { reason, .. }) => format!("finish as {reason}"),
            Some(_) => "something else".to_owned(),
        };
        assert_eq!(found, expected, "{fields} with the copy {copy:?}");
    }
}

#[test]
fn a_worker_has_a_copy_exactly_while_it_is_nominated_or_chosen() {
    let table = [
        ("not nominated", json!({}), None, "nothing"),
        ("nominated", json!({"nominatedClusterNames": ["a"]}), None, "Create Workload: berth/reservation"),
        ("has its copy", json!({"nominatedClusterNames": ["a"]}), Some(""), "nothing"),
        ("chosen", json!({"clusterName": "a"}), Some(ADMITTED), "nothing"),
        ("another is chosen", json!({"clusterName": "b"}), Some(""), "Delete Workload"),
    ];
    for (case, fields, copy, expected) in table {
        let (store, workers) = dispatching(&fields, copy);
        let worker = workers.worker_view(&store, "a", NOW).unwrap();
        check_plan(case, worker.plan(&Source::Workload.at(&key("w"))), expected);
    }
}
