//! AdmissionChecks, and the parameters of the provisioning check.

use crate::meta::{Condition, ObjectMeta};
use crate::record::{choice, record};
use crate::schema::Rule::{Each, KeyedBy, MaxItems, MaxLength, MaxProperties, Pattern, Set};
use crate::schema::{CONDITIONS, DNS_LABEL, NON_EMPTY, QUALIFIED, SUBDOMAIN};
use crate::{Map, SmolStr};

record! {
    /// A test, run by some controller, that a Workload with quota must pass before it starts.
    pub struct AdmissionCheck {
        metadata?: ObjectMeta,
        spec?: AdmissionCheckSpec,
        status?: AdmissionCheckStatus,
    }

    /// Who runs a check, and with what parameters.
    pub struct AdmissionCheckSpec {
        /// The controller that runs the check. It cannot be changed.
        controller_name: SmolStr => [NON_EMPTY, MaxLength(253)],
        parameters?: Option<AdmissionCheckParametersReference>,
    }

    /// The object that holds a check's parameters.
    pub struct AdmissionCheckParametersReference {
        /// Its API group.
        api_group: SmolStr => [NON_EMPTY, SUBDOMAIN],
        /// Its kind.
        kind: SmolStr => [NON_EMPTY, MaxLength(63), Pattern("^[A-Za-z]([-A-Za-z0-9]*[A-Za-z0-9])?$")],
        /// Its name.
        name: SmolStr => [NON_EMPTY, DNS_LABEL],
    }

    /// What a check's controller reports about it.
    pub struct AdmissionCheckStatus {
        /// Active says whether the check is ready to judge Workloads.
        conditions?: Vec<Condition> => [CONDITIONS],
    }

    /// The parameters of a check that asks an autoscaler for nodes.
    pub struct ProvisioningRequestConfig {
        metadata?: ObjectMeta,
        spec?: ProvisioningRequestConfigSpec,
    }

    /// How ProvisioningRequests are made.
    pub struct ProvisioningRequestConfigSpec {
        /// The autoscaler's provisioning class.
        provisioning_class_name: SmolStr => [NON_EMPTY, SUBDOMAIN],
        /// Passed to the class as they are.
        parameters?: Map<SmolStr> => [MaxProperties(100), Each(&[MaxLength(255)])],
        /// Only pod sets that want one of these resources need nodes. Empty is every pod set.
        managed_resources?: Vec<SmolStr> => [MaxItems(100), Set],
        retry_strategy?: ProvisioningRequestRetryStrategy = ProvisioningRequestRetryStrategy::default(),
        pod_set_updates?: Option<ProvisioningRequestPodSetUpdates>,
        /// Which pod sets are alike enough to be asked for as one.
        pod_set_merge_policy?: Option<ProvisioningRequestConfigPodSetMergePolicy>,
    }

    /// What follows a failed request.
    pub struct ProvisioningRequestRetryStrategy {
        /// How many retries there are before the Workload is deactivated.
        backoff_limit_count?: i32 = 3,
        /// The wait before the first retry. It doubles each time.
        backoff_base_seconds?: i32 = 60,
        /// The longest wait.
        backoff_max_seconds?: i32 = 1800,
    }

    /// Changes that steer pods to the provisioned nodes.
    pub struct ProvisioningRequestPodSetUpdates {
        /// Entries to add to the pods' node selector.
        node_selector?: Vec<ProvisioningRequestPodSetUpdatesNodeSelector> => [MaxItems(8), KeyedBy(&["key"])],
    }

    /// A node selector entry whose value the autoscaler supplies.
    pub struct ProvisioningRequestPodSetUpdatesNodeSelector {
        /// The node label.
        key: SmolStr => [NON_EMPTY, MaxLength(317), QUALIFIED],
        /// The key, in the request's provisioningClassDetails, that holds the value.
        value_from_provisioning_class_detail: SmolStr => [NON_EMPTY, MaxLength(32768)],
    }
}

choice! {
    pub enum ProvisioningRequestConfigPodSetMergePolicy {
        IdenticalPodTemplates,
        IdenticalWorkloadSchedulingRequirements,
    }
}
