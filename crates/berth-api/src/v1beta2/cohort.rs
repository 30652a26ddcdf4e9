//! Cohorts, and the quota that they and ClusterQueues hold.

use crate::meta::ObjectMeta;
use crate::record::record;
use crate::schema::Rule::{DefaultsToOne, MaxItems, MaxLength, MinItems};
use crate::schema::{BY_NAME, NON_EMPTY, SUBDOMAIN};
use crate::{Quantity, SmolStr};

record! {
    /// A group of ClusterQueues and other cohorts that lend each other idle quota.
    pub struct Cohort {
        metadata?: ObjectMeta,
        spec?: CohortSpec,
        status?: CohortStatus,
    }

    /// A cohort's place in its tree, and its own quota.
    pub struct CohortSpec {
        /// The cohort above this one. It need not exist as an object.
        parent_name?: SmolStr => [SUBDOMAIN],
        /// Quota shared by everything below, on top of what the members bring.
        resource_groups?: Vec<ResourceGroup> => [MaxItems(16)],
        fair_sharing?: Option<FairSharing>,
    }

    /// What the manager reports about a cohort.
    pub struct CohortStatus {
        fair_sharing?: Option<FairSharingStatus>,
        effective_quotas?: Option<EffectiveQuotas>,
    }

    /// Quota that takes the place of the spec's, while the gate DynamicQuotaOrchestration is on.
    pub struct EffectiveQuotas {
        orchestrator_ref: OrchestratorRef,
        /// The quota. An empty list is none at all.
        resource_groups?: Option<Vec<ResourceGroup>> => [MaxItems(16)],
    }

    /// The object that has set the quota.
    pub struct OrchestratorRef {
        /// Its API group.
        api_group: SmolStr => [NON_EMPTY, SUBDOMAIN],
        /// Its kind.
        kind: SmolStr => [NON_EMPTY, MaxLength(63)],
        /// Its name.
        name: SmolStr => [NON_EMPTY, SUBDOMAIN],
    }

    /// Resources that a pod set must take from one flavor together.
    pub struct ResourceGroup {
        /// The resources' names.
        covered_resources: Vec<SmolStr> => [MinItems(1), MaxItems(64)],
        /// The flavors on offer, in the order they are tried.
        flavors: Vec<FlavorQuotas> => [MinItems(1), MaxItems(64), BY_NAME],
    }

    /// The quota in one flavor.
    pub struct FlavorQuotas {
        /// The ResourceFlavor.
        name: SmolStr => [SUBDOMAIN],
        /// One entry for each covered resource, in the same order.
        resources: Vec<ResourceQuota> => [MinItems(1), MaxItems(64), BY_NAME],
    }

    /// The quota of one resource in one flavor.
    pub struct ResourceQuota {
        /// The resource.
        name: SmolStr,
        /// The amount owned.
        nominal_quota: Quantity,
        /// The most that may be used beyond the amount owned. Unset is no limit.
        borrowing_limit?: Option<Quantity>,
        /// The most that others may use of the amount owned. Unset is all of it.
        lending_limit?: Option<Quantity>,
    }

    /// Standing against siblings under fair sharing.
    pub struct FairSharing {
        /// Twice the weight earns twice the share. Zero always comes last.
        weight?: Quantity = Quantity::ONE => [DefaultsToOne],
    }

    /// Present while fair sharing is on.
    pub struct FairSharingStatus {
        /// The largest share borrowed of any resource, in thousandths, divided by the weight.
        weighted_share: i64,
    }
}

impl EffectiveQuotas {
    pub fn groups(&self) -> &[ResourceGroup] {
        self.resource_groups.as_deref().unwrap_or_default()
    }

    /// Replaces a spec's groups, if its status has effective quotas.
    pub fn apply(quotas: &Option<Self>, declared: &mut Vec<ResourceGroup>) {
        quotas.iter().for_each(|quotas| *declared = quotas.groups().to_vec());
    }
}
