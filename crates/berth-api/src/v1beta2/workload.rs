//! What a Workload asks for, and the classes that give it a priority.

use serde_json::Value;

use super::WorkloadStatus;
use crate::SmolStr;
use crate::meta::ObjectMeta;
use crate::record::{choice, record};
use crate::schema::Rule::{MaxItems, MaxLength, MinItems, Minimum, Opaque};
use crate::schema::{BY_NAME, DNS_LABEL, NON_EMPTY, SUBDOMAIN};

/// The name of a pod set that was given none.
pub const DEFAULT_POD_SET_NAME: SmolStr = SmolStr::new_inline("main");

record! {
    /// A job's claim on quota: pods that are admitted together or not at all.
    pub struct Workload {
        metadata?: ObjectMeta,
        spec?: WorkloadSpec,
        status?: WorkloadStatus,
    }

    /// What a Workload needs, and from which queue.
    pub struct WorkloadSpec {
        /// The groups of alike pods. While quota is held, only their counts may change, downwards.
        pod_sets?: Vec<PodSet> => [MinItems(1), MaxItems(18), BY_NAME],
        /// The LocalQueue, in the same namespace.
        queue_name?: SmolStr => [SUBDOMAIN],
        priority_class_ref?: Option<PriorityClassRef>,
        /// Higher goes first, and may preempt lower. Unset is 0.
        priority?: Option<i32>,
        /// False evicts the Workload and keeps it out of the queue.
        active?: bool = true,
        /// The Workload is deactivated once it has been admitted for this long in total.
        maximum_execution_time_seconds?: Option<i32> => [Minimum(1)],
        /// The Workload preempts nothing until each of these is open.
        preemption_gates?: Vec<PreemptionGate> => [MaxItems(8), BY_NAME],
    }

    /// A number of pods with one template.
    pub struct PodSet {
        /// Unique within the Workload.
        name?: SmolStr = DEFAULT_POD_SET_NAME => [DNS_LABEL],
        /// The pod template, whose requests are charged to quota.
        template: Value => [Opaque],
        /// How many pods are wanted.
        count?: i32 = 1 => [Minimum(0)],
        /// The fewest pods worth starting with. Only one pod set may have it.
        min_count?: Option<i32> => [Minimum(0)],
        topology_request?: Option<PodSetTopologyRequest>,
    }

    /// How close together a pod set's pods must be.
    pub struct PodSetTopologyRequest {
        /// The level at which all pods must share one domain.
        required?: Option<SmolStr> => [MaxLength(63)],
        /// The level at which they should share one, if that is possible.
        preferred?: Option<SmolStr> => [MaxLength(63)],
        /// True lets pods go wherever there is room.
        unconstrained?: Option<bool>,
        /// The pod label that holds a pod's rank.
        pod_index_label?: Option<SmolStr> => [MaxLength(317)],
        /// The pod label that holds the number of a pod's subgroup.
        sub_group_index_label?: Option<SmolStr> => [MaxLength(317)],
        /// How many subgroups there are.
        sub_group_count?: Option<i32> => [Minimum(0)],
        /// Pod sets with the same group name are placed together.
        pod_set_group_name?: Option<SmolStr> => [MaxLength(256)],
        /// The level at which each slice must share one domain.
        pod_set_slice_required_topology?: Option<SmolStr> => [MaxLength(63)],
        /// How many pods make a slice.
        pod_set_slice_size?: Option<i32> => [Minimum(1)],
        /// Slices within slices, widest first.
        podset_slice_required_topology_constraints?: Vec<PodsetSliceRequiredTopologyConstraint> => [MaxItems(3)],
    }

    /// One layer of slices.
    pub struct PodsetSliceRequiredTopologyConstraint {
        /// The level at which each slice of this layer must share one domain.
        topology: SmolStr => [NON_EMPTY, MaxLength(63)],
        /// How many pods make a slice of this layer.
        size: i32 => [Minimum(1)],
    }

    /// The class that a Workload's priority came from.
    pub struct PriorityClassRef {
        /// Its API group.
        group: PriorityClassGroup,
        /// Its kind.
        kind: PriorityClassKind,
        /// Its name.
        name: SmolStr => [NON_EMPTY, SUBDOMAIN],
    }

    /// A hold on preempting others.
    pub struct PreemptionGate {
        /// Names the gate's entry in the status.
        name: SmolStr => [NON_EMPTY, MaxLength(63)],
    }

    /// A priority for queueing and preemption that leaves the pods' own priority alone.
    pub struct WorkloadPriorityClass {
        metadata?: ObjectMeta,
        /// The priority. Higher goes first.
        value: i32,
        /// When to use this class.
        description?: SmolStr => [MaxLength(2048)],
    }
}

choice! {
    pub enum PriorityClassGroup {
        Kueue = "kueue.x-k8s.io",
        Scheduling = "scheduling.k8s.io",
    }

    pub enum PriorityClassKind {
        WorkloadPriorityClass,
        PriorityClass,
    }
}

impl PriorityClassRef {
    /// Refers to a WorkloadPriorityClass.
    pub fn workload_class(name: impl Into<SmolStr>) -> Self {
        Self {
            group: PriorityClassGroup::Kueue,
            kind: PriorityClassKind::WorkloadPriorityClass,
            name: name.into(),
        }
    }

    /// Refers to a pod's PriorityClass.
    pub fn pod_class(name: impl Into<SmolStr>) -> Self {
        Self {
            group: PriorityClassGroup::Scheduling,
            kind: PriorityClassKind::PriorityClass,
            name: name.into(),
        }
    }
}
