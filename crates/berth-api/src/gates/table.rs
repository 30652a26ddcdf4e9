//! Every gate, with its default, its stage and the gates it needs.

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Alpha,
    Beta,
    Deprecated,
    /// Cannot be changed from its default.
    Locked,
}

pub(super) struct Row {
    pub(super) name: &'static str,
    pub(super) default: bool,
    pub(super) stage: Stage,
    pub(super) needs: &'static [Gate],
}

macro_rules! gates {
    ($($name:ident: $default:literal, $stage:ident $(, needs $($need:ident)+)?;)*) => {
        /// A feature gate.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Gate {
            $($name,)*
        }

        impl Gate {
            /// Every gate, by name.
            pub const ALL: &[Self] = &[$(Self::$name),*];
        }

        /// In the order of [`Gate`].
        pub(super) const ROWS: &[Row] = &[$(Row {
            name: stringify!($name),
            default: $default,
            stage: Stage::$stage,
            needs: &[$($(Gate::$need),+)?],
        }),*];
    };
}

gates! {
    AdmissionFairSharing: true, Beta;
    AdmissionGatedBy: true, Beta;
    AssignQueueLabelsForPods: true, Beta;
    CleanupProvisioningRequestsOnEviction: true, Beta;
    ConcurrentAdmission: false, Alpha;
    CustomMetricLabels: false, Alpha;
    DeferRayServiceFinalizationForRedisCleanup: true, Beta;
    DisableWaitForPodsReady: false, Alpha;
    ElasticJobsViaWorkloadSlices: true, Beta;
    ElasticJobsViaWorkloadSlicesWithTAS: false, Alpha,
        needs TopologyAwareScheduling ElasticJobsViaWorkloadSlices;
    FailureRecoveryPolicy: false, Alpha;
    FairSharingPreemptWithinNominal: true, Beta;
    FairSharingPrioritizeNonBorrowing: true, Beta;
    FastQuotaReleaseInPodIntegration: false, Alpha;
    FinishOrphanedWorkloads: true, Beta;
    FlavorFungibility: true, Beta;
    FlavorFungibilityPreserveScanProgress: true, Beta;
    HierarchicalCohorts: true, Locked;
    KueueDRAIntegration: true, Beta;
    KueueDRAIntegrationConsumableCapacity: false, Alpha, needs KueueDRAIntegration;
    KueueDRAIntegrationExtendedResource: true, Beta, needs KueueDRAIntegration;
    KueueDRAIntegrationPartitionableDevices: true, Beta, needs KueueDRAIntegration;
    KueueDRARejectWorkloadsWhenDRADisabled: true, Beta;
    LWSImmutableGroupSize: true, Beta;
    LocalQueueMetrics: true, Beta;
    ManagedJobsNamespaceSelectorAlwaysRespected: true, Locked;
    MetricForWorkloadCreationLatency: true, Beta;
    MetricsForCohorts: true, Beta;
    MultiKueue: true, Beta;
    MultiKueueAdaptersForCustomJobs: true, Beta;
    MultiKueueAllowInsecureKubeconfigs: false, Locked;
    MultiKueueClusterProfile: false, Alpha;
    MultiKueueIncrementalDispatcherConfig: true, Beta;
    MultiKueueIncrementalDispatcherRespectConfigOrder: true, Beta;
    MultiKueueKubeConfigPathValidation: false, Alpha;
    MultiKueueManagerQuotaAutomation: false, Alpha;
    MultiKueueOrchestratedPreemption: false, Alpha;
    MultiKueueRedoAdmissionOnEvictionInWorker: true, Locked;
    MultiKueueRemoteSpecSync: true, Beta;
    MultiKueueWaitForWorkloadAdmitted: true, Locked;
    ObjectRetentionPolicies: true, Locked;
    PartialAdmission: true, Beta;
    PodIntegrationValidateGroupOwner: true, Beta;
    PrioritizePreemptorWorkloads: false, Alpha;
    PriorityBoost: false, Alpha;
    PrioritySortingWithinCohort: true, Beta;
    PropagateBatchJobLabelsToWorkload: true, Locked;
    QuotaCheckStrategy: true, Beta;
    ReclaimablePods: true, Beta;
    RecomputeAssignmentUponPreemptionTargetsOverlap: false, Alpha;
    RejectUpdatesToCQWithInvalidOnFlavors: false, Alpha;
    RemoveFinalizersWithStrictPatch: true, Beta;
    SchedulerLibraryIntegration: false, Alpha;
    SchedulerLongRequeueInterval: false, Alpha;
    SchedulerTimestampPreemptionBuffer: false, Alpha;
    SchedulingEquivalenceHashing: true, Beta;
    ShortWorkloadNames: false, Alpha;
    SkipAncestorCheckForDeletedWorkloads: true, Beta;
    SkipFinalizersForPodsSuspendedByParent: true, Locked;
    SkipReassignmentForPodOwnedWorkloads: true, Beta;
    SparkApplicationIntegration: false, Alpha;
    TASAssignmentsEncodingByHostnamePrefix: true, Beta;
    TASBalancedPlacement: false, Alpha, needs TopologyAwareScheduling;
    TASCacheNodeMatchResults: true, Beta;
    TASCacheTopologyTree: false, Alpha;
    TASCachingRemainingResources: true, Beta;
    TASFailedNodeReplacement: true, Beta, needs TopologyAwareScheduling;
    TASFailedNodeReplacementFailFast: true, Beta, needs TopologyAwareScheduling TASFailedNodeReplacement;
    TASHandleOverlappingFlavors: true, Beta, needs TopologyAwareScheduling;
    TASMultiLayerTopology: true, Beta, needs TopologyAwareScheduling;
    TASProfileMixed: true, Beta, needs TopologyAwareScheduling;
    TASRecomputeAssignmentWithinSchedulingCycle: true, Beta, needs TopologyAwareScheduling;
    TASReplaceNodeDueToNotReadyOverFixedTime: false, Deprecated,
        needs TopologyAwareScheduling TASFailedNodeReplacement;
    TASReplaceNodeOnNodeTaints: true, Beta, needs TopologyAwareScheduling;
    TASReplaceNodeOnPodTermination: true, Beta, needs TopologyAwareScheduling TASFailedNodeReplacement;
    TASRespectNodeAffinityPreferred: false, Alpha, needs TopologyAwareScheduling;
    TASValidateWorkloadSliceSize: true, Beta;
    TLSOptions: true, Beta;
    TopologyAwareScheduling: true, Beta;
    UnadmittedWorkloadsExplicitStatus: false, Beta, needs UnadmittedWorkloadsObservability;
    UnadmittedWorkloadsObservability: false, Beta;
    ValidateRayAndSparkJobUpdates: true, Beta;
    VectorizedResourceRequests: true, Beta;
    VisibilityOnDemand: true, Beta;
    WorkloadIdentifierAnnotations: true, Beta;
    WorkloadPriorityClassDefaulting: false, Alpha;
    WorkloadRequestUseMergePatch: false, Alpha;
    WorkloadValidateResourcesAreNonNegative: true, Beta;
    WorkloadValidationForPodSetMetadata: true, Beta;
}

/// The gates of the Kubernetes server libraries. Kueue accepts them, so Berth does too, to no effect.
pub(super) const LIBRARY_GATES: &str = "\
    APIResponseCompression APIServerIdentity APIServerTracing APIServingWithRoutine \
    AggregatedDiscoveryRemoveBetaType AllowParsingUserUIDFromCertAuth AllowUnsafeMalformedObjectDeletion \
    AnonymousAuthConfigurableEndpoints AuthorizeWithSelectors BtreeWatchCache CBORServingAndStorage \
    CRDObservedGenerationTracking CRDValidationRatcheting ComponentFlagz ComponentStatusz \
    ConcurrentWatchObjectDecode ConsistentListFromCache ConstrainedImpersonation CoordinatedLeaderElection \
    CustomResourceFieldSelectors DeclarativeValidation DeclarativeValidationBeta \
    DeclarativeValidationTakeover DetectCacheInconsistency KMSv1 ListFromCacheSnapshot \
    ManifestBasedAdmissionControlConfig MutatingAdmissionPolicy MyFeature NativeHistograms OpenAPIEnums \
    RemoteRequestHeaderUID ResilientWatchCacheInitialization RetryGenerateName SeparateCacheWatchRPC \
    ShardedListAndWatch SizeBasedListCostEstimate StorageVersionAPI StorageVersionHash \
    StreamingCollectionEncodingToJSON StreamingCollectionEncodingToProtobuf \
    StructuredAuthenticationConfiguration StructuredAuthenticationConfigurationEgressSelector \
    StructuredAuthenticationConfigurationJWKSMetrics TokenRequestServiceAccountUIDValidation \
    UnauthenticatedHTTP2DOSMitigation UnknownVersionInteroperabilityProxy \
    WatchCacheInitializationPostStartHook WatchList";
