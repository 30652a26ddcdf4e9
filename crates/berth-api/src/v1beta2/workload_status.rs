//! What has happened to a Workload.

use super::Admission;
use crate::meta::{Condition, Toleration};
use crate::record::{choice, record};
use crate::schema::Rule::{Each, KeyedBy, MaxItems, MaxLength, Minimum};
use crate::schema::{BY_NAME, CONDITIONS, DNS_LABEL, NON_EMPTY};
use crate::{Map, ResourceList, SmolStr, Time};

record! {
    /// Where a Workload is in its life.
    pub struct WorkloadStatus {
        /// Among them QuotaReserved, Admitted, PodsReady, Evicted and Finished.
        conditions?: Vec<Condition> => [CONDITIONS],
        admission?: Option<Box<Admission>>,
        requeue_state?: Option<RequeueState>,
        /// Pods whose quota is no longer needed.
        reclaimable_pods?: Vec<ReclaimablePod> => [MaxItems(18), BY_NAME],
        /// The verdict of each check that applies.
        admission_checks?: Vec<AdmissionCheckState> => [MaxItems(8), BY_NAME],
        /// What a waiting Workload would be charged.
        resource_requests?: Vec<PodSetRequest> => [MaxItems(18), BY_NAME],
        /// Time spent admitted before the latest eviction.
        accumulated_past_execution_time_seconds?: Option<i32>,
        scheduling_stats?: Option<SchedulingStats>,
        /// The worker clusters that are being tried.
        nominated_cluster_names?: Vec<SmolStr> => [MaxItems(20), Each(&[MaxLength(256)])],
        /// The worker cluster that took the Workload.
        cluster_name?: Option<SmolStr> => [MaxLength(256)],
        /// Assigned nodes that have failed and await replacement.
        unhealthy_nodes?: Vec<UnhealthyNode> => [MaxItems(8), BY_NAME],
        /// The position of each preemption gate.
        preemption_gates?: Vec<PreemptionGateState> => [MaxItems(8), BY_NAME],
    }

    /// The backoff after an eviction.
    pub struct RequeueState {
        /// How often the Workload has backed off.
        count?: Option<i32> => [Minimum(0)],
        /// When it may queue again.
        requeue_at?: Option<Time>,
    }

    /// The pods of one pod set that have given their quota back.
    pub struct ReclaimablePod {
        /// The pod set.
        name: SmolStr => [DNS_LABEL],
        /// How many pods.
        count: i32 => [Minimum(0)],
    }

    /// One check's verdict on a Workload.
    pub struct AdmissionCheckState {
        /// The AdmissionCheck.
        name: SmolStr => [NON_EMPTY, MaxLength(316)],
        /// Retry evicts and requeues the Workload. Rejected deactivates it.
        state: CheckState,
        /// When the state last changed.
        last_transition_time: Time,
        /// Why, for people.
        message: SmolStr => [MaxLength(32768)],
        /// How long after a Retry the Workload may queue again.
        requeue_after_seconds?: Option<i32> => [Minimum(0)],
        /// How many retries there have been.
        retry_count?: Option<i32> => [Minimum(0)],
        /// Changes to make to the pods when they start.
        pod_set_updates?: Vec<PodSetUpdate> => [MaxItems(18)],
    }

    /// Additions to one pod set's template.
    pub struct PodSetUpdate {
        /// The pod set.
        name: SmolStr => [DNS_LABEL],
        /// Labels to add.
        labels?: Map<SmolStr>,
        /// Annotations to add.
        annotations?: Map<SmolStr>,
        /// Node selector entries to add.
        node_selector?: Map<SmolStr>,
        /// Tolerations to add.
        tolerations?: Vec<Toleration> => [MaxItems(8)],
    }

    /// The charge for one pod set.
    pub struct PodSetRequest {
        /// The pod set.
        name: SmolStr => [DNS_LABEL],
        /// The total over its pods, after defaults and transformations.
        resources?: ResourceList,
    }

    /// Counts kept over a Workload's whole life.
    pub struct SchedulingStats {
        /// Evictions, by reason and cause.
        evictions?: Vec<WorkloadSchedulingStatsEviction>
            => [MaxItems(256), KeyedBy(&["reason", "underlyingCause"])],
    }

    /// The evictions with one reason and cause.
    pub struct WorkloadSchedulingStatsEviction {
        /// The reason on the Evicted condition.
        reason: SmolStr => [MaxLength(316)],
        /// What lay behind it. May be empty.
        underlying_cause: SmolStr => [MaxLength(316)],
        /// How many there were.
        count: i32 => [Minimum(0)],
    }

    /// A failed node.
    pub struct UnhealthyNode {
        /// Its name.
        name: SmolStr => [MaxLength(63)],
    }

    /// The position of one preemption gate.
    pub struct PreemptionGateState {
        /// The gate.
        name: SmolStr => [NON_EMPTY, MaxLength(63)],
        /// Open allows preemption.
        position: PreemptionGatePosition,
        /// When the position last changed.
        last_transition_time: Time,
    }
}

choice! {
    pub enum CheckState {
        Pending,
        Ready,
        Retry,
        Rejected,
    }

    pub enum PreemptionGatePosition {
        Closed,
        Open,
    }
}
