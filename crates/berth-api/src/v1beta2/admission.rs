//! The quota and places given to a Workload.

use super::DEFAULT_POD_SET_NAME;
use crate::record::{choice, record};
use crate::schema::Rule::{Each, MaxItems, MaxLength, MinItems, Minimum};
use crate::schema::{BY_NAME, DNS_LABEL, SUBDOMAIN};
use crate::{Map, ResourceList, SmolStr};

record! {
    /// The quota that a Workload holds. Only its topology may change once set.
    pub struct Admission {
        /// The ClusterQueue that is charged.
        cluster_queue?: SmolStr => [SUBDOMAIN],
        /// One entry for each pod set.
        pod_set_assignments?: Vec<PodSetAssignment> => [MaxItems(18), BY_NAME],
    }

    /// What one pod set was given.
    pub struct PodSetAssignment {
        /// The pod set.
        name?: SmolStr = DEFAULT_POD_SET_NAME => [DNS_LABEL],
        /// The flavor of each resource.
        flavors?: Map<SmolStr> => [Each(&[SUBDOMAIN])],
        /// The charge for all its pods, as worked out at admission.
        resource_usage?: ResourceList,
        /// How many pods were admitted. Unset is the pod set's count.
        count?: Option<i32> => [Minimum(0)],
        topology_assignment?: Option<TopologyAssignment>,
        /// Pending while placement waits for nodes to be provisioned.
        delayed_topology_request?: Option<DelayedTopologyRequestState> => [MaxLength(7)],
    }

    /// How many pods go to each topology domain, in a compact form.
    pub struct TopologyAssignment {
        /// The node labels that identify a domain, widest first.
        levels: Vec<SmolStr> => [MinItems(1), MaxItems(16), Each(&[MaxLength(317)])],
        /// Runs of domains, in rank order.
        slices: Vec<TopologyAssignmentSlice> => [MaxItems(1000)],
    }

    /// A run of domains.
    pub struct TopologyAssignmentSlice {
        /// How many domains.
        domain_count: i32 => [Minimum(1)],
        /// The domains' label values, with one entry for each level.
        values_per_level: Vec<TopologyAssignmentSliceLevelValues> => [MinItems(1), MaxItems(16)],
        pod_counts: TopologyAssignmentSlicePodCounts,
    }

    /// The label values of a run at one level. Set exactly one field.
    pub struct TopologyAssignmentSliceLevelValues {
        /// The value that every domain has.
        universal?: Option<SmolStr> => [MaxLength(63)],
        individual?: Option<TopologyAssignmentSliceLevelIndividualValues>,
    }

    /// A value for each domain: the prefix, then its root, then the suffix.
    pub struct TopologyAssignmentSliceLevelIndividualValues {
        /// What every value starts with.
        prefix?: Option<SmolStr> => [MaxLength(63)],
        /// What every value ends with.
        suffix?: Option<SmolStr> => [MaxLength(63)],
        /// The rest of each value.
        roots: Vec<SmolStr> => [MinItems(1), MaxItems(100_000), Each(&[MaxLength(63)])],
    }

    /// The pods in the domains of a run. Set exactly one field.
    pub struct TopologyAssignmentSlicePodCounts {
        /// The count that every domain has.
        universal?: Option<i32> => [Minimum(1)],
        /// A count for each domain.
        individual?: Vec<i32> => [MinItems(1), MaxItems(100_000), Each(&[Minimum(1)])],
    }
}

choice! {
    pub enum DelayedTopologyRequestState {
        Pending,
        Ready,
    }
}
