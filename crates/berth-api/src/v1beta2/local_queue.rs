//! LocalQueues.

use super::{FairSharing, StopPolicy};
use crate::meta::{Condition, ObjectMeta};
use crate::record::record;
use crate::schema::Rule::MaxItems;
use crate::schema::{BY_NAME, CONDITIONS, SUBDOMAIN};
use crate::{Quantity, ResourceList, SmolStr, Time};

record! {
    /// The queue that a namespace's jobs name. It feeds one ClusterQueue.
    pub struct LocalQueue {
        metadata?: ObjectMeta,
        spec?: LocalQueueSpec,
        status?: LocalQueueStatus,
    }

    /// Where a LocalQueue sends its Workloads.
    pub struct LocalQueueSpec {
        /// The ClusterQueue. It cannot be changed.
        cluster_queue?: SmolStr => [SUBDOMAIN],
        /// Hold passes on nothing more. HoldAndDrain also evicts what is running.
        stop_policy?: StopPolicy = StopPolicy::None,
        fair_sharing?: Option<FairSharing>,
    }

    /// What the manager reports about a LocalQueue.
    pub struct LocalQueueStatus {
        /// Active says whether Workloads can be admitted through this queue, and if not, why.
        conditions?: Vec<Condition> => [CONDITIONS],
        /// How many of its Workloads wait for quota.
        pending_workloads?: i32,
        /// How many of its Workloads hold quota.
        reserving_workloads?: i32,
        /// How many of its Workloads are admitted and unfinished.
        admitted_workloads?: i32,
        /// The quota held by its Workloads, whether or not they have passed their checks.
        flavors_reservation?: Vec<LocalQueueFlavorUsage> => [MaxItems(64), BY_NAME],
        /// The quota held by its admitted Workloads.
        flavors_usage?: Vec<LocalQueueFlavorUsage> => [MaxItems(64), BY_NAME],
        fair_sharing?: Option<LocalQueueFairSharingStatus>,
    }

    /// A LocalQueue's use of one flavor.
    pub struct LocalQueueFlavorUsage {
        /// The ResourceFlavor.
        name: SmolStr => [SUBDOMAIN],
        /// The use of each resource.
        resources: Vec<LocalQueueResourceUsage> => [MaxItems(64), BY_NAME],
    }

    /// A LocalQueue's use of one resource.
    pub struct LocalQueueResourceUsage {
        /// The resource.
        name: SmolStr,
        /// The amount in use.
        total?: Quantity,
    }

    /// A LocalQueue's standing under admission fair sharing.
    pub struct LocalQueueFairSharingStatus {
        /// Its share divided by its weight.
        weighted_share: i64,
        admission_fair_sharing_status?: Option<LocalQueueAdmissionFairSharingStatus>,
    }

    /// Past usage, fading with time.
    pub struct LocalQueueAdmissionFairSharingStatus {
        /// The decayed usage of each resource.
        consumed_resources: ResourceList,
        /// When usage was last sampled.
        last_update: Time,
    }
}
