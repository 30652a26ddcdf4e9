//! Every gate, with its default and stage in each version, and the gates it needs.

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// It came after the version's first releases. A patch release may have it, so it can be named.
    Later,
    Alpha,
    Beta,
    Deprecated,
    /// Cannot be changed from its default.
    Locked,
}

pub(super) struct Row {
    pub(super) name: &'static str,
    /// The default and the stage, in the order of [`crate::KueueVersion`].
    pub(super) by_version: [(bool, Stage); 2],
    pub(super) needs: &'static [Gate],
}

/// A row gives the default and the stage in v0.19, and after `=>` those in v0.20 if they differ.
macro_rules! gates {
    ($($name:ident: $default:literal $stage:ident $(=> $new_default:literal $new_stage:ident)?
        $(, needs $($need:ident)+)?;)*) => {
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
            by_version: [
                ($default, Stage::$stage),
                crate::record::first!($(($new_default, Stage::$new_stage),)? ($default, Stage::$stage)),
            ],
            needs: &[$($(Gate::$need),+)?],
        }),*];
    };
}

gates! {
    AdmissionFairSharing: true Beta;
    AdmissionFairSharingAnchorAtQuotaReservation: false Later => true Beta, needs AdmissionFairSharing;
    AdmissionGatedBy: true Beta;
    AssignQueueLabelsForPods: true Beta;
    CleanupProvisioningRequestsOnEviction: true Beta;
    ConcurrentAdmission: false Alpha;
    ConfigurablePreemptions: false Later => false Alpha;
    CustomMetricLabels: false Alpha;
    DeferRayServiceFinalizationForRedisCleanup: true Beta => false Deprecated;
    DeploymentJobUIDLabel: false Later => true Beta;
    DisableWaitForPodsReady: false Alpha;
    DynamicQuotaOrchestration: false Later => false Alpha;
    ElasticJobsViaWorkloadSlices: true Beta;
    ElasticJobsViaWorkloadSlicesFlavorChangeFromZero: false Later => false Alpha,
        needs ElasticJobsViaWorkloadSlices;
    ElasticJobsViaWorkloadSlicesForProvisioningRequests: false Later => false Alpha,
        needs ElasticJobsViaWorkloadSlices;
    ElasticJobsViaWorkloadSlicesWithPartialReplicaScaleUp: false Later => false Alpha;
    ElasticJobsViaWorkloadSlicesWithTAS: false Alpha,
        needs TopologyAwareScheduling ElasticJobsViaWorkloadSlices;
    EnforceProvisioningPodTemplateContents: false Later => true Beta;
    FailureRecoveryPolicy: false Alpha;
    FairSharingPreemptWithinNominal: true Beta;
    FairSharingPrioritizeNonBorrowing: true Beta;
    FairSharingReevaluatePreemptionCandidates: false Later => false Alpha;
    FairSharingRefill: false Later => false Alpha;
    FastQuotaReleaseInPodIntegration: false Alpha;
    FinalizeTerminatingPodGroups: false Later => true Beta;
    FinishOrphanedWorkloads: true Beta;
    FlavorFungibility: true Beta;
    FlavorFungibilityPreserveScanProgress: true Beta;
    HierarchicalCohorts: true Locked;
    HighMaxParallelismWithinReconcile: false Later => true Beta;
    KueueDRADeviceFeasibility: false Later => false Alpha,
        needs KueueDRAIntegration TopologyAwareScheduling TASNodeFeasibilityForAllLevels;
    KueueDRAIntegration: true Beta;
    KueueDRAIntegrationConsumableCapacity: false Alpha, needs KueueDRAIntegration;
    KueueDRAIntegrationDeviceTaints: false Later => false Alpha, needs KueueDRADeviceFeasibility;
    KueueDRAIntegrationExtendedResource: true Beta, needs KueueDRAIntegration;
    KueueDRAIntegrationPartitionableDevices: true Beta, needs KueueDRAIntegration;
    KueueDRAIntegrationPrioritizedList: false Later => false Alpha, needs KueueDRAIntegration;
    KueueDRARejectWorkloadsWhenDRADisabled: true Beta;
    LWSImmutableGroupSize: true Beta;
    LocalQueueMetrics: true Beta;
    ManagedJobsNamespaceSelectorAlwaysRespected: true Locked;
    MetricForWorkloadCreationLatency: true Beta;
    MetricsForCohorts: true Beta;
    MultiKueue: true Beta;
    MultiKueueAdaptersForCustomJobs: true Beta;
    MultiKueueAllowInsecureKubeconfigs: false Locked;
    MultiKueueBatchJobClearingTTLSecondsAfterFinishedOnWorkerCluster: false Later => false Alpha;
    MultiKueueClusterProfile: false Alpha;
    MultiKueueIncrementalDispatcherConfig: true Beta;
    MultiKueueIncrementalDispatcherRespectConfigOrder: true Beta;
    MultiKueueKubeConfigPathValidation: false Alpha => true Beta;
    MultiKueueManagerQuotaAutomation: false Alpha;
    MultiKueueOrchestratedPreemption: false Alpha => true Beta;
    MultiKueueRayInTreeAutoscaling: false Later => false Alpha,
        needs MultiKueue ElasticJobsViaWorkloadSlices;
    MultiKueueRedoAdmissionOnEvictionInWorker: true Locked;
    MultiKueueRemoteSpecSync: true Beta;
    MultiKueueReuseClientConnectionConfigForWorkers: false Later => true Beta, needs MultiKueue;
    MultiKueueWaitForWorkloadAdmitted: true Locked;
    ObjectRetentionPolicies: true Locked;
    PartialAdmission: true Beta;
    PodGroupSchedulingShapeOrdering: false Later => true Beta;
    PodIntegrationCountSucceededPodsAsReady: false Later => true Beta;
    PodIntegrationValidateGroupOwner: true Beta;
    PrioritizePreemptorWorkloads: false Alpha;
    PriorityBoost: false Alpha;
    PrioritySortingWithinCohort: true Beta;
    PropagateBatchJobLabelsToWorkload: true Locked;
    QuotaCheckStrategy: true Beta;
    RayServiceValidateUpgradeStrategy: false Later => true Beta;
    ReclaimablePods: true Beta;
    RecomputeAssignmentUponPreemptionTargetsOverlap: false Alpha => true Beta;
    RejectUpdatesToCQWithInvalidOnFlavors: false Alpha => true Beta;
    RemoveFinalizersWithStrictPatch: true Beta;
    ReservedResourceNameValidation: false Later => true Beta;
    SchedulerLibraryIntegration: false Alpha;
    SchedulerLongRequeueInterval: false Alpha => false Deprecated;
    SchedulerTimestampPreemptionBuffer: false Alpha => false Deprecated;
    SchedulingEquivalenceHashing: true Beta;
    SchedulingEquivalenceHashingIgnorePodSetName: false Later => true Beta,
        needs SchedulingEquivalenceHashing;
    ShortWorkloadNames: false Alpha;
    SkipAncestorCheckForDeletedWorkloads: true Beta;
    SkipChildJobSuspension: false Later => false Alpha;
    SkipFinalizersForPodsSuspendedByParent: true Locked;
    SkipReassignmentForPodOwnedWorkloads: true Beta;
    SparkApplicationIntegration: false Alpha;
    TASAssignmentsEncodingByHostnamePrefix: true Beta;
    TASBalancedPlacement: false Alpha, needs TopologyAwareScheduling;
    TASCacheNodeMatchResults: true Beta;
    TASCacheTopologyTree: false Alpha => true Beta;
    TASCachingRemainingResources: true Beta;
    TASFailedNodeReplacement: true Beta, needs TopologyAwareScheduling;
    TASFailedNodeReplacementFailFast: true Beta, needs TopologyAwareScheduling TASFailedNodeReplacement;
    TASGroupedPodSetSlicing: false Later => true Beta, needs TopologyAwareScheduling;
    TASHandleOverlappingFlavors: true Beta, needs TopologyAwareScheduling;
    TASLeaderPodSetFeasibility: false Later => true Beta, needs TopologyAwareScheduling;
    TASMultiLayerTopology: true Beta, needs TopologyAwareScheduling;
    TASNodeFeasibilityForAllLevels: false Later => true Beta, needs TopologyAwareScheduling;
    TASPartialSlices: false Later => true Beta, needs TopologyAwareScheduling;
    TASProfileMixed: true Beta, needs TopologyAwareScheduling;
    TASRecomputeAssignmentWithinSchedulingCycle: true Beta, needs TopologyAwareScheduling;
    TASRejectFalseUnconstrainedTopology: false Later => false Alpha, needs TopologyAwareScheduling;
    TASReplaceMultipleFailedNodes: false Later => false Alpha,
        needs TopologyAwareScheduling TASFailedNodeReplacement;
    TASReplaceNodeDueToNotReadyOverFixedTime: false Deprecated,
        needs TopologyAwareScheduling TASFailedNodeReplacement;
    TASReplaceNodeOnNodeTaints: true Beta, needs TopologyAwareScheduling;
    TASReplaceNodeOnPodTermination: true Beta, needs TopologyAwareScheduling TASFailedNodeReplacement;
    TASRespectNodeAffinityPreferred: false Alpha, needs TopologyAwareScheduling;
    TASTopologySpreading: false Later => false Alpha, needs TopologyAwareScheduling;
    TASValidateWorkloadSliceSize: true Beta;
    TLSOptions: true Beta => true Locked;
    TopologyAwareScheduling: true Beta;
    UnadmittedWorkloadsExplicitStatus: false Beta => false Alpha, needs UnadmittedWorkloadsObservability;
    UnadmittedWorkloadsObservability: false Beta => true Beta;
    ValidateRayAndSparkJobUpdates: true Beta;
    VectorizedResourceRequests: true Beta;
    VisibilityOnDemand: true Beta;
    WaitForPodsReadyMaxNotReady: false Later => false Alpha;
    WaitForPodsReadyUnscheduledTimeout: false Later => false Alpha;
    WorkloadIdentifierAnnotations: true Beta;
    WorkloadLevelWaitForPodsReady: false Later => false Alpha;
    WorkloadPriorityClassDefaulting: false Alpha => true Beta;
    WorkloadRequestUseMergePatch: false Alpha;
    WorkloadValidateResourcesAreNonNegative: true Beta;
    WorkloadValidationForPodSetMetadata: true Beta;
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
