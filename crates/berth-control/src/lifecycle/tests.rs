use std::sync::Arc;

use berth_api::v1beta2::{CheckState, WorkloadStatus};
use serde_json::{Value, json};

use super::{EvictionReason, JobFacts, Situation, Transition};
use crate::base::conditions::{Conditions, EVICTED, REQUEUED};
use crate::store::fixtures::{NOW, ago, merged, owned_by_job, parsed, status};
use crate::store::{Phase, Store, hold};

const RUNNING: JobFacts = JobFacts { stopped: false, runs: true, pods_ready: false, on_hold: false };
const STOPPED: JobFacts = JobFacts { stopped: true, runs: false, ..RUNNING };

/// Stores the Workload's next status, and returns it.
fn step(store: &mut Store, job: JobFacts, transition: Option<Transition>) -> Arc<WorkloadStatus> {
    let (workload, settings) = (store.the_workload(), store.settings());
    let route = store.route(&workload.local_queue, workload.status.admission.as_deref());
    let time_limit = workload.max_seconds;
    let next = Situation {
        now: NOW,
        settings,
        workload,
        route,
        time_limit,
        default_limit: None,
        inherited_seconds: None,
        inherited_pods: None,
        fails_on_timeout: false,
        notice_until: None,
        billing: None,
        job: Some(job),
        pods_scheduled: None,
        unhealthy_hosts: None,
        transition,
    }
    .next();
    store.set_status(store.workloads().id(&workload.key).unwrap(), next.status);
    Arc::clone(&store.the_workload().status)
}

fn store_with(configuration: &Value, workload: &Value) -> Store {
    let mut store = Store::for_test(configuration, &json!({}));
    store.add_workload(&merged(
        json!({"metadata": owned_by_job(), "status": status("QuotaReserved Admitted")}),
        workload,
    ));
    store
}

fn is_held(store: &Store) -> bool {
    let workload = store.the_workload();
    hold(workload, store.route(&workload.local_queue, None), NOW).is_some()
}

#[test]
fn each_eviction_reason_leads_back_to_the_queue() {
    // The second column is the reason of Requeued=True, once nothing holds the Workload back.
    let table = [
        ("Preempted", "Preempted"),
        ("NodeFailures", "NodeFailures"),
        ("NodeMaintenance", "NodeMaintenance"),
        ("PodsExceedAdmission", "PodsExceedAdmission"),
        ("JobRestarted", "JobRestarted"),
        ("RequeuedByUser", "RequeuedByUser"),
        ("BudgetExhausted", "BudgetExhausted"),
        ("StartRefused", "StartRefused"),
        ("FlavorMigration", "FlavorMigration"),
        ("VariantEvicted", "VariantEvicted"),
        ("ConcurrentAdmission", "ConcurrentAdmission"),
        ("AdmissionCheck", "BackoffFinished"),
        ("PodsReadyTimeout", "BackoffFinished"),
        ("LocalQueueStopped", "LocalQueueRestarted"),
        ("ClusterQueueStopped", "ClusterQueueRestarted"),
        ("Deactivated", "Reactivated"),
        ("Inadmissible", "Reevaluated"),
        ("DRAResourcesUnresolved", "Reevaluated"),
    ];
    assert_eq!(table.map(|(stored, _)| EvictionReason::of(stored)), EvictionReason::KNOWN);
    for (stored, requeued) in table {
        let mut store = store_with(&json!({}), &json!({}));
        let eviction = Transition::Evict { reason: EvictionReason::of(stored), message: String::new() };
        assert_eq!(step(&mut store, RUNNING, Some(eviction)).affirmed(EVICTED).unwrap().reason, stored);
        assert_eq!(Phase::of(&step(&mut store, RUNNING, None)), Phase::Evicted, "{stored} keeps its quota");
        assert_eq!(Phase::of(&step(&mut store, STOPPED, None)), Phase::Waiting, "{stored}");
        assert_eq!(step(&mut store, STOPPED, None).affirmed(REQUEUED).unwrap().reason, requeued);
        assert!(!is_held(&store), "{stored}");
    }
}

#[test]
fn a_workload_that_another_controller_evicted_gives_its_quota_back_and_waits_for_that_controller() {
    let mut store =
        store_with(&json!({}), &json!({"status": status("QuotaReserved Admitted Evicted=Maintenance")}));
    step(&mut store, STOPPED, None);
    let status = step(&mut store, STOPPED, None);
    assert_eq!((Phase::of(&status), status.holds(REQUEUED), is_held(&store)), (Phase::Waiting, false, true));
}

#[test]
fn each_cause_ends_an_admission_with_its_own_reason() {
    let check = |state| json!({"status": {"admissionChecks": [{"name": "check", "state": state, "message": "", "lastTransitionTime": ago(5)}]}});
    let limit = |seconds: i32| json!({"spec": {"maximumExecutionTimeSeconds": seconds}});
    let timeout = |timeout| json!({"waitForPodsReady": {"timeout": timeout}});
    let none = || json!({});
    let table = [
        (none(), none(), "None", None),
        (none(), none(), "Hold", None),
        (none(), none(), "HoldAndDrain", Some("Evicted=LocalQueueStopped")),
        (none(), json!({"spec": {"active": false}}), "None", Some("Evicted=Deactivated")),
        (none(), check("Retry"), "None", Some("Evicted=AdmissionCheck")),
        (none(), check("Rejected"), "None", Some("DeactivationTarget=AdmissionCheck")),
        (none(), limit(61), "None", None),
        (none(), limit(60), "None", Some("DeactivationTarget=MaximumExecutionTimeExceeded")),
        (timeout("61s"), none(), "None", None),
        (timeout("60s"), none(), "None", Some("Evicted=PodsReadyTimeout")),
    ];
    for (configuration, workload, stop_policy, expected) in table {
        let mut store = store_with(&configuration, &workload);
        store.set_stop_policy(stop_policy);
        let status = step(&mut store, RUNNING, None);
        let end = status.affirmed(EVICTED).or(status.affirmed("DeactivationTarget"));
        let found = end.map(|it| format!("{}={}", it.kind, it.reason));
        assert_eq!(found.as_deref(), expected, "{configuration} {workload} {stop_policy}");
    }
}

#[test]
fn a_reservation_is_an_admission_unless_a_check_is_open() {
    let admission = parsed(status("QuotaReserved")["admission"].take());
    let checked = json!({"spec": {"admissionChecksStrategy": {"admissionChecks": [{"name": "check"}]}}});
    for (queue, expected) in [(json!({}), Phase::Admitted), (checked, Phase::Reserved)] {
        let mut store = Store::for_test(&json!({}), &queue);
        store.add_workload(&json!({}));
        assert_eq!(Phase::of(&step(&mut store, STOPPED, Some(Transition::Reserve(&admission)))), expected);
    }
}

#[test]
fn a_rejection_during_an_eviction_deactivates_at_once() {
    let check = json!({"name": "check", "state": "Rejected", "message": "", "lastTransitionTime": ago(5)});
    let evicted =
        merged(status("QuotaReserved Admitted Evicted=Preempted"), &json!({"admissionChecks": [check]}));
    let mut store = store_with(&json!({}), &json!({"status": evicted}));
    assert_eq!(
        step(&mut store, RUNNING, None).affirmed("DeactivationTarget").unwrap().reason,
        "AdmissionCheck"
    );
}

#[test]
fn a_retry_without_quota_stands_for_its_delay_and_is_no_eviction() {
    let table = [
        (9, None, CheckState::Retry),
        (10, None, CheckState::Pending),
        (59, Some(60), CheckState::Retry),
        (3, Some(3), CheckState::Pending),
    ];
    for (age, delay, expected) in table {
        let check = json!({"name": "check", "state": "Retry", "message": "", "lastTransitionTime": ago(age),
            "requeueAfterSeconds": delay});
        let mut store = Store::for_test(&json!({}), &json!({}));
        store.add_workload(&json!({"status": {"admissionChecks": [check]}}));
        let status = step(&mut store, STOPPED, None);
        assert_eq!((status.admission_checks[0].state, status.holds(EVICTED)), (expected, false), "{check}");
        assert_eq!(is_held(&store), expected == CheckState::Retry, "{check}");
    }
}

#[test]
fn a_reservation_outlasts_a_missing_queue_only_if_it_waits_for_nothing() {
    let (no_local, no_cluster) = (
        json!({"spec": {"queueName": "missing"}}),
        json!({"status": {"admission": {"clusterQueue": "missing"}}}),
    );
    for missing in [no_local, no_cluster] {
        for (state, expected) in [("Ready", Phase::Admitted), ("Pending", Phase::Waiting)] {
            let check = json!({"name": "check", "state": state, "message": "", "lastTransitionTime": ago(5)});
            let reserved = merged(status("QuotaReserved"), &json!({"admissionChecks": [check]}));
            let mut store = Store::for_test(&json!({}), &json!({}));
            store.add_workload(&merged(json!({"status": reserved}), &missing));
            assert_eq!(Phase::of(&step(&mut store, STOPPED, None)), expected, "{missing} {state}");
        }
    }
}
