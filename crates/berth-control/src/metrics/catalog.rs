//! Every metric, with its name, type and labels.

use Kind::{Counter, Gauge, Histogram};

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Counter,
    Gauge,
    /// It has the upper bounds of its buckets.
    Histogram(&'static [f64]),
}

pub(super) struct Family {
    /// A LocalQueue's series of `kueue_x` are named `kueue_local_queue_x`.
    pub(super) name: &'static str,
    pub(super) kind: Kind,
    /// It also has the labels that name its object, the replica's role, and the custom ones.
    pub(super) labels: &'static [&'static str],
    pub(super) help: &'static str,
}

const LONG_WAIT: &[f64] =
    &[1., 2.5, 5., 10., 20., 40., 80., 160., 320., 640., 1280., 2560., 5120., 10240., 20480., 40960.];
const WAIT: &[f64] = LONG_WAIT.split_at(14).0;
const LATENCY: &[f64] = &[0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 5., 10.];
const CREATION: &[f64] = &[0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56, 5.12, 10.24];
const DECISION: &[f64] = &[0.00001, 0.00003, 0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.];
const CLASS: &[&str] = &["priority_class"];
const EVICTION: &[&str] = &["reason", "underlying_cause", "priority_class"];
const PAIR: &[&str] = &["flavor", "resource"];
const COHORT_PAIR: &[&str] = &["cohort", "flavor", "resource"];
const BUDGET: &[&str] = &["kind", "name", "period", "resource"];
const LINEAGE: &[&str] = &["parent_cohort", "root_cohort"];
/// From 0.20 on, the metrics with these take the place of those with [`LINEAGE`].
const ORCHESTRATED_LINEAGE: &[&str] = &["parent_cohort", "root_cohort", "dynamic_quota_orchestrator"];

macro_rules! catalog {
    ($($metric:ident: $name:literal, $kind:expr, $labels:expr, $help:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Metric {
            $($metric),*
        }

        static FAMILIES: &[Family] = &[$(Family { name: $name, kind: $kind, labels: $labels, help: $help }),*];
    };
}

impl Metric {
    pub(super) fn family(self) -> &'static Family {
        &FAMILIES[self as usize]
    }
}

catalog! {
    BuildInfo: "kueue_build_info", Gauge,
        &["git_version", "git_commit", "build_date", "go_version", "compiler", "platform"],
        "Always 1. The labels describe this build.";
    Attempts: "kueue_admission_attempts_total", Counter, &["result"],
        "Scheduling cycles. A success reserved quota or preempted.";
    AttemptDuration: "kueue_admission_attempt_duration_seconds", Histogram(LATENCY), &["result"],
        "The length of a scheduling cycle.";
    CreationLatency: "kueue_workload_creation_latency_seconds", Histogram(CREATION), &["job_kind"],
        "From the creation of a job to that of its Workload.";

    GateRemoval: "kueue_pod_scheduling_gate_removal_seconds", Histogram(LATENCY), &["name", "is_group"],
        "From admission to the removal of a pod's scheduling gate.";
    ReplacedSlices: "kueue_replaced_workload_slices_total", Counter, &[],
        "Slices of elastic jobs that a larger one has replaced.";
    Reservations: "kueue_quota_reserved_workloads_total", Counter, CLASS,
        "Reservations of quota.";
    ReservationWait: "kueue_quota_reserved_wait_time_seconds", Histogram(WAIT), CLASS,
        "From queueing to the reservation.";
    Admissions: "kueue_admitted_workloads_total", Counter, CLASS,
        "Admissions.";
    AdmissionWait: "kueue_admission_wait_time_seconds", Histogram(LONG_WAIT), CLASS,
        "From queueing to admission.";
    LocalAdmissionWait: "kueue_local_queue_admission_wait_time_seconds", Histogram(WAIT), CLASS,
        "From queueing to admission.";
    ChecksWait: "kueue_admission_checks_wait_time_seconds", Histogram(WAIT), CLASS,
        "From the reservation to admission, for Workloads with admission checks.";
    ReadyWait: "kueue_ready_wait_time_seconds", Histogram(WAIT), CLASS,
        "From queueing until all pods are ready.";
    AdmittedUntilReady: "kueue_admitted_until_ready_wait_time_seconds", Histogram(WAIT), CLASS,
        "From admission until all pods are ready.";
    RecoveryWait: "kueue_workload_recovery_wait_time_seconds", Histogram(WAIT), CLASS,
        "From the loss of a ready pod until all are ready again.";
    ExecutionTime: "kueue_execution_time_seconds", Histogram(LONG_WAIT), CLASS,
        "For how long a Workload that finished while admitted has run, over all its admissions.";
    Finishes: "kueue_finished_workloads_total", Counter, CLASS,
        "Workloads seen to finish.";
    Evictions: "kueue_evicted_workloads_total", Counter, EVICTION,
        "Evictions of Workloads that held quota.";
    FirstEvictions: "kueue_evicted_workloads_once_total", Counter, EVICTION,
        "Evictions that were a Workload's first with that reason and cause.";
    ReadyUntilEvicted: "kueue_pods_ready_to_evicted_time_seconds", Histogram(WAIT),
        &["reason", "underlying_cause"],
        "From all pods being ready to an eviction.";
    EvictionLatency: "kueue_workload_eviction_latency_seconds", Histogram(WAIT), &["reason"],
        "From an eviction to the release of its quota.";
    Preemptions: "kueue_preempted_workloads_total", Counter, &["reason"],
        "Workloads preempted, by the ClusterQueue that they made room for.";
    Recomputations: "kueue_preemption_target_recomputations_total", Counter, &["result"],
        "Heads that were evaluated again, because an earlier head had taken their victims.";

    WorkerStatus: "multikueue_cluster_status", Gauge, &["cluster", "active"],
        "1 for the status of the Active condition of a worker cluster that the ClusterQueue sends to, and 0 for the others.";
    RemoteEvictions: "multikueue_workloads_evicted_total", Counter, &["cluster", "reason"], "Copies that a worker cluster has evicted.";
    Dispatches: "multikueue_workloads_dispatched_total", Counter, &["cluster"], "Copies of Workloads made on a worker cluster.";
    RemoteAdmissions: "multikueue_workloads_admitted_total", Counter, &["cluster"], "Workloads that a worker cluster has admitted.";
    Pending: "kueue_pending_workloads", Gauge, &["status"],
        "Workloads that want quota. The inadmissible ones are not tried until something changes.";
    PendingClasses: "kueue_pending_scheduling_hashes", Gauge, &["status"],
        "Classes of equal Workloads that want quota. Each class is evaluated as one.";
    Unadmitted: "kueue_unadmitted_workloads", Gauge, &["reason", "underlying_cause"],
        "Workloads that are not admitted, by the reasons of their Admitted and QuotaReserved conditions.";
    LocalUnadmitted: "kueue_local_queue_unadmitted_workloads", Gauge, &["cluster_queue", "reason", "underlying_cause"],
        "Workloads that are not admitted, by the reasons of their Admitted and QuotaReserved conditions.";
    Reserving: "kueue_reserving_active_workloads", Gauge, &[],
        "Workloads that hold quota.";
    Admitted: "kueue_admitted_active_workloads", Gauge, &[],
        "Workloads that are admitted and have not finished.";
    Finished: "kueue_finished_workloads", Gauge, &[],
        "Finished Workloads that still exist.";
    PreemptionSkips: "kueue_admission_cycle_preemption_skips", Gauge, &[],
        "Preemptors that gave way to another queue's head in the queue's latest cycle.";
    QueueStatus: "kueue_cluster_queue_status", Gauge, &["status"],
        "1 for the ClusterQueue's status, and 0 for the others.";
    QueueInfo: "kueue_cluster_queue_info", Gauge, LINEAGE,
        "Always 1. The labels give the ClusterQueue's place in its cohort tree.";
    OrchestratedQueueInfo: "kueue_cluster_queue_info", Gauge, ORCHESTRATED_LINEAGE,
        "Always 1. The labels give the ClusterQueue's place in its cohort tree, and who sets its quota.";
    QueueReservation: "kueue_cluster_queue_resource_reservation", Gauge, COHORT_PAIR,
        "Quota that is reserved.";
    QueueUsage: "kueue_cluster_queue_resource_usage", Gauge, COHORT_PAIR,
        "Quota that admitted Workloads use.";
    QueuePending: "kueue_cluster_queue_resource_pending", Gauge, &["resource"],
        "What pending Workloads ask for.";
    NominalQuota: "kueue_cluster_queue_nominal_quota", Gauge, COHORT_PAIR,
        "The nominal quota.";
    BorrowingLimit: "kueue_cluster_queue_borrowing_limit", Gauge, COHORT_PAIR,
        "The borrowing limit, or +Inf.";
    LendingLimit: "kueue_cluster_queue_lending_limit", Gauge, COHORT_PAIR,
        "The lending limit, or +Inf.";
    QueueShare: "kueue_cluster_queue_weighted_share", Gauge, &["cohort"],
        "The dominant share of what can be borrowed, in thousandths, over the weight. NaN for a borrower of weight 0.";

    LocalStatus: "kueue_local_queue_status", Gauge, &["active"],
        "1 for the status of the LocalQueue's Active condition, and 0 for the others.";
    LocalReservation: "kueue_local_queue_resource_reservation", Gauge, PAIR,
        "Quota that is reserved.";
    LocalUsage: "kueue_local_queue_resource_usage", Gauge, PAIR,
        "Quota that admitted Workloads use.";
    LocalHistory: "kueue_local_queue_admission_fair_sharing_usage", Gauge, &["cluster_queue"],
        "Past usage and pending penalties, weighted by resource, over the LocalQueue's weight.";

    CohortInfo: "kueue_cohort_info", Gauge, LINEAGE,
        "Always 1. The labels give the cohort's place in its tree.";
    OrchestratedCohortInfo: "kueue_cohort_info", Gauge, ORCHESTRATED_LINEAGE,
        "Always 1. The labels give the cohort's place in its tree, and who sets its quota.";
    CohortAdmissions: "kueue_cohort_subtree_admitted_workloads_total", Counter, CLASS,
        "Admissions in all queues below the cohort.";
    CohortAdmitted: "kueue_cohort_subtree_admitted_active_workloads", Gauge, &[],
        "Admitted, unfinished Workloads in all queues below the cohort.";
    CohortQuota: "kueue_cohort_subtree_quota", Gauge, PAIR,
        "The cohort's own quota and what is lent to it from below.";
    CohortReservation: "kueue_cohort_subtree_resource_reservations", Gauge, PAIR,
        "Quota that is reserved in all queues below the cohort.";
    CohortShare: "kueue_cohort_weighted_share", Gauge, &[],
        "The dominant share of what can be borrowed, in thousandths, over the weight. NaN for a borrower of weight 0.";

    UsedHours: "berth_used_resource_hours", Gauge, &["period", "cluster_queue", "namespace", "local_queue", "resource"],
        "What the LocalQueue's jobs have used in the present day, week or month, where a ledger is kept.";
    Budget: "berth_budget_resource_hours", Gauge, BUDGET, "A budget.";
    BudgetLeft: "berth_budget_left_resource_hours", Gauge, BUDGET,
        "What is neither spent in the budget's present period nor promised to a running job.";

    LostHours: "berth_lost_resource_hours_total", Counter, &["reason", "resource"],
        "The resource-hours of work that evictions and moves have lost.";
    OversizedPods: "berth_pods_larger_than_charge", Gauge, &["cluster_queue"],
        "Unfinished pods that were created with larger requests than they are charged for.";

    DecisionDuration: "berth_decision_duration_seconds", Histogram(DECISION), &[],
        "The time taken to work through a batch of changes and decide on it.";
    LongestTurn: "berth_longest_turn_seconds", Gauge, &[], "The longest turn of the manager's loop in this minute and the one before. No decision is made meanwhile.";
    Requests: "berth_writer_requests_total", Counter, &["lane", "result"],
        "Requests to the API server that have ended.";
    RequestDuration: "berth_writer_request_duration_seconds", Histogram(LATENCY), &["lane"],
        "From sending a request to its end.";
    QueuedRequests: "berth_writer_queued_requests", Gauge, &["lane"],
        "Requests that wait for their turn.";
    WatchLag: "berth_watch_lag_seconds", Histogram(LATENCY), &["kind"],
        "From the reply to a write until the watch reports that write.";
    WatchBehind: "berth_watch_behind_seconds", Gauge, &["kind"],
        "For how long the watch has owed the report of a write. 0 if it owes none.";
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_alerts_and_panels_name_only_metrics_that_exist() {
        let alerts = include_str!("../../../berth-api/deploy/alerts.yaml");
        for text in [alerts, include_str!("../../../berth-api/deploy/grafana.json")] {
            let words = text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
            let names: Vec<_> =
                words.filter(|it| it.starts_with("kueue_") || it.starts_with("berth_")).collect();
            assert!(names.len() > 5);
            for name in names {
                let is_series_of = |family: &Family| match family.kind {
                    Histogram(_) => name.strip_suffix("_bucket") == Some(family.name),
                    Counter | Gauge => name == family.name,
                };
                assert!(FAMILIES.iter().any(is_series_of), "{name}");
            }
        }
    }

    #[test]
    fn the_manual_lists_every_metric() {
        let manual = include_str!("../../../../docs/metrics.md");
        let listed = |family: &&Family| manual.contains(&format!("`{}`", family.name));
        let missing: Vec<_> = FAMILIES.iter().filter(|family| !listed(family)).map(|it| it.name).collect();
        assert_eq!(missing, [""; 0]);
    }
}
