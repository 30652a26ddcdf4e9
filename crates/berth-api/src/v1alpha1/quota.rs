//! Capacity that providers report, and the orchestrators that turn it into quota.

use crate::meta::{Condition, ObjectMeta};
use crate::record::{choice, record};
use crate::schema::Rule::{DefaultsToOne, MaxItems, MaxLength, MaxProperties, MinItems};
use crate::schema::{BY_NAME, CONDITIONS, DNS_LABEL, NON_EMPTY, SUBDOMAIN};
use crate::{Quantity, ResourceList, SmolStr};

record! {
    /// A source of capacity. Its own controller writes the status.
    pub struct CapacityProvider {
        metadata?: ObjectMeta,
        spec: CapacityProviderSpec,
        status?: CapacityProviderStatus,
    }

    /// What a provider reports on, and who runs it.
    pub struct CapacityProviderSpec {
        /// The flavors whose capacity it gives. Others that it reports are ignored.
        orchestrated_flavors: Vec<OrchestratedFlavor> => [MinItems(1), MaxItems(64), BY_NAME],
        /// The controller that writes the status.
        controller_name: SmolStr => [NON_EMPTY, MaxLength(253)],
        parameters?: Option<CapacityProviderParameters>,
    }

    /// A flavor of a provider.
    pub struct OrchestratedFlavor {
        /// The ResourceFlavor.
        name: SmolStr => [SUBDOMAIN],
    }

    /// An object with settings for the provider's controller.
    pub struct CapacityProviderParameters {
        /// Its API group.
        api_group: SmolStr => [NON_EMPTY, SUBDOMAIN],
        /// Its kind.
        kind: SmolStr => [NON_EMPTY, MaxLength(63)],
        /// Its name.
        name: SmolStr => [NON_EMPTY, DNS_LABEL],
    }

    /// What a provider's controller reports.
    pub struct CapacityProviderStatus {
        capacity?: Option<Capacity>,
        /// The capacity is used only while CapacitySynchronized is true.
        conditions?: Vec<Condition> => [CONDITIONS],
    }

    /// Amounts by flavor.
    pub struct Capacity {
        /// One entry for each flavor.
        flavors: Vec<FlavorCapacity> => [MaxItems(128), BY_NAME],
    }

    /// The capacity of one flavor.
    pub struct FlavorCapacity {
        /// The ResourceFlavor.
        name: SmolStr => [SUBDOMAIN],
        /// The amount of each resource.
        resources: ResourceList => [MaxProperties(64)],
    }

    /// Adds up the capacity of providers, and shares it out as quota.
    pub struct DynamicQuotaOrchestrator {
        metadata?: ObjectMeta,
        spec: DynamicQuotaOrchestratorSpec,
        status?: DynamicQuotaOrchestratorStatus,
    }

    /// Where capacity comes from, and where it goes.
    pub struct DynamicQuotaOrchestratorSpec {
        capacity_discovery: CapacityDiscovery,
        /// Without this, the orchestrator only reports the sum.
        capacity_distribution?: Option<CapacityDistribution>,
    }

    /// Where capacity comes from.
    pub struct CapacityDiscovery {
        /// The providers whose capacity is added up.
        providers: Vec<ProviderReference> => [MinItems(1), MaxItems(8), BY_NAME],
    }

    /// One provider, and how much of its capacity counts.
    pub struct ProviderReference {
        /// The CapacityProvider.
        name: SmolStr => [NON_EMPTY, SUBDOMAIN],
        /// Each amount is multiplied by this. It must not be negative.
        effective_capacity_multiplier?: Quantity = Quantity::ONE => [DefaultsToOne],
    }

    /// Where capacity goes.
    pub struct CapacityDistribution {
        subtree_root_quota_ref: SubtreeRoot,
    }

    /// The ClusterQueue, or the Cohort with all that is below it, that shares the capacity.
    pub struct SubtreeRoot {
        /// Its kind.
        kind: SubtreeRootKind,
        /// Its name.
        name: SmolStr => [NON_EMPTY, SUBDOMAIN],
    }

    /// What the manager reports about an orchestrator.
    pub struct DynamicQuotaOrchestratorStatus {
        /// The sum over the providers.
        effective_capacity?: Option<Capacity>,
        /// EffectiveCapacityComputed and Distributed.
        conditions?: Vec<Condition> => [CONDITIONS],
    }
}

choice! {
    pub enum SubtreeRootKind {
        ClusterQueue,
        Cohort,
    }
}
