//! The worker clusters that MultiKueue sends jobs to.

use crate::SmolStr;
use crate::meta::{Condition, ObjectMeta};
use crate::record::{choice, record};
use crate::schema::Rule::{Each, MaxItems, MaxLength, MinItems};
use crate::schema::{CONDITIONS, NON_EMPTY};

record! {
    /// A worker cluster that jobs can be sent to.
    pub struct MultiKueueCluster {
        metadata?: ObjectMeta,
        spec?: MultiKueueClusterSpec,
        status?: MultiKueueClusterStatus,
    }

    /// How to reach a worker cluster.
    pub struct MultiKueueClusterSpec {
        cluster_source: ClusterSource,
    }

    /// Where the address and credentials come from. Set exactly one field.
    pub struct ClusterSource {
        kube_config?: Option<KubeConfig>,
        cluster_profile_ref?: Option<ClusterProfileReference>,
    }

    /// Where a kubeconfig is kept.
    pub struct KubeConfig {
        /// A Secret in the manager's namespace with the key "kubeconfig", or a file's path.
        location: SmolStr => [NON_EMPTY, MaxLength(256)],
        /// Which of the two the location is.
        location_type?: LocationType = LocationType::Secret,
    }

    /// A ClusterProfile in the manager's namespace.
    pub struct ClusterProfileReference {
        /// Its name.
        name: SmolStr => [NON_EMPTY, MaxLength(256)],
    }

    /// What the manager reports about a worker cluster.
    pub struct MultiKueueClusterStatus {
        /// Active says whether the manager is connected.
        conditions?: Vec<Condition> => [CONDITIONS],
    }

    /// The parameters of a MultiKueue admission check.
    pub struct MultiKueueConfig {
        metadata?: ObjectMeta,
        spec?: MultiKueueConfigSpec,
    }

    /// The worker clusters that a check chooses between.
    pub struct MultiKueueConfigSpec {
        /// Names of MultiKueueClusters.
        clusters: Vec<SmolStr> => [MinItems(1), MaxItems(20), Each(&[MaxLength(256)])],
        /// Whether the manager's quota is set by hand or follows the workers'.
        quota_management?: Option<MultiKueueConfigQuotaManagementMode>,
    }
}

choice! {
    pub enum LocationType {
        Secret,
        Path,
    }

    pub enum MultiKueueConfigQuotaManagementMode {
        Manual,
        Automated,
    }
}
