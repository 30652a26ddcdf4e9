//! Well-known labels, annotations, finalizers, gates and field managers.

// Labels that users put on jobs.
pub const QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";
pub const PRIORITY_CLASS_LABEL: &str = "kueue.x-k8s.io/priority-class";
pub const MAX_EXEC_TIME_LABEL: &str = "kueue.x-k8s.io/max-exec-time-seconds";

// Read as an annotation first, then as a label.
pub const PREBUILT_WORKLOAD: &str = "kueue.x-k8s.io/prebuilt-workload-name";
pub const POD_GROUP_NAME: &str = "kueue.x-k8s.io/pod-group-name";

// Annotations on jobs.
pub const CONSUMED_REQUEST: &str = "autoscaling.x-k8s.io/consume-provisioning-request";
pub const ELASTIC_JOB: &str = "kueue.x-k8s.io/elastic-job";
pub const SCALE_UP_STRATEGY: &str = "kueue.x-k8s.io/elastic-job-scale-up-strategy";
pub const ADMISSION_GATED_BY: &str = "kueue.x-k8s.io/admission-gated-by";
pub const PRIORITY_BOOST: &str = "kueue.x-k8s.io/priority-boost";
pub const JOB_MIN_PARALLELISM: &str = "kueue.x-k8s.io/job-min-parallelism";
pub const JOB_COMPLETIONS_EQUAL_PARALLELISM: &str = "kueue.x-k8s.io/job-completions-equal-parallelism";
pub const WAIT_FOR_PODS_READY: &str = "kueue.x-k8s.io/wait-for-pods-ready";
pub const STOPPING: &str = "kueue.x-k8s.io/stopping";
pub const RAYCLUSTER_GENERATION: &str = "kueue.x-k8s.io/raycluster-generation";
pub const RAYCLUSTER_POD_SET_REPLICA_SIZES: &str = "kueue.x-k8s.io/raycluster-podset-replica-sizes";
pub const PROVISIONING_PREFIX: &str = "provreq.kueue.x-k8s.io/";

// Labels and annotations on Workloads.
pub const JOB_UID_LABEL: &str = "kueue.x-k8s.io/job-uid";
pub const CONCURRENT_ADMISSION_PARENT_LABEL: &str = "kueue.x-k8s.io/concurrent-admission-parent";
pub const IS_GROUP_WORKLOAD: &str = "kueue.x-k8s.io/is-group-workload";
pub const JOB_OWNER_GVK: &str = "kueue.x-k8s.io/job-owner-gvk";
pub const JOB_OWNER_NAME: &str = "kueue.x-k8s.io/job-owner-name";
pub const COMPONENT_WORKLOAD_INDEX: &str = "kueue.x-k8s.io/component-workload-index";
pub const WORKLOAD_SLICE_NAME: &str = "kueue.x-k8s.io/workload-slice-name";
pub const WORKLOAD_SLICE_REPLACEMENT_FOR: &str = "kueue.x-k8s.io/workload-slice-replacement-for";
pub const WORKLOAD_ALLOWED_FLAVORS: &str = "kueue.x-k8s.io/workload-allowed-resource-flavors";

// Put on a pod template when its job starts.
pub const POD_SET_LABEL: &str = "kueue.x-k8s.io/podset";
pub const LOCAL_QUEUE_LABEL: &str = "kueue.x-k8s.io/local-queue-name";
pub const CLUSTER_QUEUE_LABEL: &str = "kueue.x-k8s.io/cluster-queue-name";
pub const WORKLOAD_ANNOTATION: &str = "kueue.x-k8s.io/workload";

// Topology annotations on pod templates.
pub const REQUIRED_TOPOLOGY: &str = "kueue.x-k8s.io/podset-required-topology";
pub const PREFERRED_TOPOLOGY: &str = "kueue.x-k8s.io/podset-preferred-topology";
pub const TOPOLOGY_SPREADING: &str = "kueue.x-k8s.io/podset-topology-spreading";
pub const UNCONSTRAINED_TOPOLOGY: &str = "kueue.x-k8s.io/podset-unconstrained-topology";
pub const SLICE_SIZE: &str = "kueue.x-k8s.io/podset-slice-size";
pub const SLICE_REQUIRED_TOPOLOGY: &str = "kueue.x-k8s.io/podset-slice-required-topology";
pub const SLICE_REQUIRED_TOPOLOGY_CONSTRAINTS: &str =
    "kueue.x-k8s.io/podset-slice-required-topology-constraints";
pub const POD_SET_GROUP_NAME: &str = "kueue.x-k8s.io/podset-group-name";
pub const POD_INDEX_OFFSET: &str = "kueue.x-k8s.io/pod-index-offset";

// Labels and annotations on plain pods.
pub const MANAGED_LABEL: &str = "kueue.x-k8s.io/managed";
pub const POD_GROUP_POD_INDEX_LABEL: &str = "kueue.x-k8s.io/pod-group-pod-index";
pub const POD_GROUP_POD_INDEX_SOURCE: &str = "kueue.x-k8s.io/pod-group-pod-index-label";
pub const POD_GROUP_TOTAL_COUNT: &str = "kueue.x-k8s.io/pod-group-total-count";
pub const POD_GROUP_FAST_ADMISSION: &str = "kueue.x-k8s.io/pod-group-fast-admission";
pub const POD_GROUP_MAX_NOT_READY: &str = "kueue.x-k8s.io/pod-group-max-not-ready-count";
pub const POD_GROUP_SERVING: &str = "kueue.x-k8s.io/pod-group-serving";
pub const RETRIABLE_IN_GROUP: &str = "kueue.x-k8s.io/retriable-in-group";
pub const ROLE_HASH: &str = "kueue.x-k8s.io/role-hash";
pub const POD_SUSPENDING_PARENT: &str = "kueue.x-k8s.io/pod-suspending-parent";
pub const SAFE_TO_FORCEFULLY_DELETE: &str = "kueue.x-k8s.io/safe-to-forcefully-delete";
/// The webhook notes it on a Deployment's pod, whose owner is only a ReplicaSet.
/// It has no `berth/`, for the reason that [`crate::annotations::JOB_DIGEST`] has none.
pub const DEPLOYMENT_UID: &str = "berth-deployment-uid";

// An annotation on ClusterQueues.
pub const PREEMPTION_CONFIG_NAME: &str = "kueue.x-k8s.io/preemption-config-name";

// MultiKueue.
pub const MULTIKUEUE_ORIGIN_LABEL: &str = "kueue.x-k8s.io/multikueue-origin";
pub const MULTIKUEUE_WORKER_POD_LABEL: &str = "kueue.x-k8s.io/multikueue-worker-workload-pod";
pub const MULTIKUEUE_ORIGIN_UID: &str = "kueue.x-k8s.io/multikueue-origin-uid";
pub const ALL_AT_ONCE_DISPATCHER: &str = "kueue.x-k8s.io/multikueue-dispatcher-all-at-once";
pub const INCREMENTAL_DISPATCHER: &str = "kueue.x-k8s.io/multikueue-dispatcher-incremental";
pub const BEST_FIT_DISPATCHER: &str = "berth/best-fit";

// Controllers of admission checks.
pub const MULTIKUEUE_CONTROLLER: &str = "kueue.x-k8s.io/multikueue";
pub const PROVISIONING_CONTROLLER: &str = "kueue.x-k8s.io/provisioning-request";

// Scheduling gates on pods, and preemption gates on Workloads.
pub const ADMISSION_GATE: &str = "kueue.x-k8s.io/admission";
pub const TOPOLOGY_GATE: &str = "kueue.x-k8s.io/topology";
pub const ELASTIC_JOB_GATE: &str = "kueue.x-k8s.io/elastic-job";
pub const SCHEDULING_GATES: [&str; 3] = [ADMISSION_GATE, TOPOLOGY_GATE, ELASTIC_JOB_GATE];
pub const MULTIKUEUE_PREEMPTION_GATE: &str = "kueue.x-k8s.io/multikueue";
pub const CONCURRENT_ADMISSION_PREEMPTION_GATE: &str = "kueue.x-k8s.io/concurrent-admission";

// Finalizers.
pub const IN_USE_FINALIZER: &str = "kueue.x-k8s.io/resource-in-use";
pub const POD_FINALIZER: &str = "kueue.x-k8s.io/managed";

// Field managers.
pub const MANAGER: &str = "kueue";
pub const ADMISSION_MANAGER: &str = "kueue-admission";
pub const RECLAIMABLE_PODS_MANAGER: &str = "kueue-reclaimable-pods";
pub const POD_CONTROLLER_MANAGER: &str = "kueue-pod-controller";
pub const RUNTIME_PATCH_MANAGER: &str = "kueue.x-k8s.io/manager";

// The reporter of a Workload's events, other than those of admission.
pub const WORKLOAD_CONTROLLER: &str = "kueue-workload-controller";

// Kubernetes' own.
pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
pub const NAMESPACE_NAME_LABEL: &str = "kubernetes.io/metadata.name";
pub const JOB_COMPLETION_INDEX_LABEL: &str = "batch.kubernetes.io/job-completion-index";
pub const JOB_NAME_LABEL: &str = "batch.kubernetes.io/job-name";

/// KubeRay's label, with its value, on the pod that clears Redis after a cluster has stopped.
pub const REDIS_CLEANUP_LABEL: (&str, &str) = ("ray.io/node-type", "redis-cleanup");

/// The reason of the Evicted condition of a Workload that has run out of time.
pub const TIMED_OUT: &str = "DeactivatedDueToMaximumExecutionTimeExceeded";
