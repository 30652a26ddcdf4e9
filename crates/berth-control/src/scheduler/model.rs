//! API objects in the engine's terms, and its reservations in the API's.

use berth_api::config::{PreemptionStrategy, QuotaCheckStrategy};
use berth_api::gates::{Gate, Gates};
use berth_api::v1beta2::{
    AdmissionMode, BorrowWithinCohortPolicy, FlavorFungibilityPolicy, FlavorFungibilityPreference,
    PreemptionPolicy, QueueingStrategy,
};
use berth_api::{SmolStr, config, v1beta2 as api};
use berth_engine as engine;
use berth_engine::{FairStrategy, MAX_REQUEST, PreemptionReason, TopologyAssignment, Victims};

use crate::store::{QueueEntry, Store, engine_taint, engine_toleration, to_amount, to_quantity};

pub(crate) fn settings(settings: &config::Settings) -> engine::Settings {
    let strategy = |strategy: &PreemptionStrategy| match strategy {
        PreemptionStrategy::LessThanOrEqualToFinalShare => FairStrategy::LessThanOrEqualToFinalShare,
        PreemptionStrategy::LessThanInitialShare => FairStrategy::LessThanInitialShare,
    };
    let gates = settings.gates;
    engine::Settings {
        fair_sharing: settings
            .fair_sharing
            .as_ref()
            .map(|fair| fair.preemption_strategies.iter().map(strategy).collect()),
        ignore_undeclared: settings.resources.quota_check_strategy == QuotaCheckStrategy::IgnoreUndeclared,
        block_admission: settings.wait_for_pods_ready.as_ref().is_some_and(|policy| policy.block_admission),
        partial_admission: gates.enabled(Gate::PartialAdmission),
        flavor_fungibility: gates.enabled(Gate::FlavorFungibility),
        preserve_scan_progress: gates.enabled(Gate::FlavorFungibilityPreserveScanProgress),
        priority_sorting_within_cohort: gates.enabled(Gate::PrioritySortingWithinCohort),
        preempt_within_nominal: gates.enabled(Gate::FairSharingPreemptWithinNominal),
        prioritize_non_borrowing: gates.enabled(Gate::FairSharingPrioritizeNonBorrowing),
        unconstrained_fills_gaps: gates.enabled(Gate::TASProfileMixed),
        places_again: gates.enabled(Gate::TASRecomputeAssignmentWithinSchedulingCycle),
        balanced_placement: gates.enabled(Gate::TASBalancedPlacement),
        needs_lasting_tolerations: gates.enabled(Gate::TASFailedNodeReplacement)
            && gates.enabled(Gate::TASReplaceNodeOnNodeTaints),
        flavors_share_nodes: gates.enabled(Gate::TASHandleOverlappingFlavors),
        age_margin_seconds: if gates.enabled(Gate::SchedulerTimestampPreemptionBuffer) { 5 * 60 } else { 0 },
        preemptors_first: gates.enabled(Gate::PrioritizePreemptorWorkloads),
        seeks_victims_again: gates.enabled(Gate::RecomputeAssignmentUponPreemptionTargetsOverlap),
        own_victims_first: gates.enabled(Gate::FairSharingReevaluatePreemptionCandidates),
        refills: gates.enabled(Gate::FairSharingRefill),
    }
}

pub(crate) fn flavor(spec: &api::ResourceFlavorSpec, topology: Option<&api::Topology>) -> engine::Flavor {
    let topology = topology.map(|topology| engine::Topology {
        name: topology.metadata.name.clone(),
        levels: topology.spec.levels.iter().map(|level| level.node_label.clone()).collect(),
    });
    engine::Flavor {
        node_labels: spec.node_labels.clone().into_iter().collect(),
        taints: spec.node_taints.iter().map(engine_taint).collect(),
        tolerations: spec.tolerations.iter().map(engine_toleration).collect(),
        topology,
    }
}

pub(crate) fn cohort(spec: &api::CohortSpec) -> engine::Cohort {
    engine::Cohort {
        parent: Some(spec.parent_name.clone()).filter(|name| !name.is_empty()),
        groups: spec.resource_groups.iter().map(group).collect(),
        weight: weight(spec.fair_sharing.as_ref()),
    }
}

pub(crate) fn queue(
    spec: &api::ClusterQueueSpec,
    active: bool,
    placed_later: Vec<engine::Name>,
    settings: &config::Settings,
) -> engine::Queue {
    let (preemption, fungibility) = (&spec.preemption, &spec.flavor_fungibility);
    let borrowing = &preemption.borrow_within_cohort;
    engine::Queue {
        cohort: Some(spec.cohort_name.clone()).filter(|name| !name.is_empty()),
        groups: spec.resource_groups.iter().map(group).collect(),
        weight: weight(spec.fair_sharing.as_ref()),
        active,
        strict_fifo: spec.queueing_strategy == QueueingStrategy::StrictFIFO,
        orders_by_usage: orders_by_usage(spec) && settings.admission_fair_sharing.is_some(),
        within_queue: victims(preemption.within_cluster_queue),
        reclaim: victims(preemption.reclaim_within_cohort),
        borrow_within_cohort: (borrowing.policy != BorrowWithinCohortPolicy::Never)
            .then_some(engine::BorrowWithinCohort { max_priority: borrowing.max_priority_threshold }),
        try_next_when_borrowing: fungibility.when_can_borrow == FlavorFungibilityPolicy::TryNextFlavor,
        try_next_when_preempting: fungibility.when_can_preempt == FlavorFungibilityPolicy::TryNextFlavor,
        prefers_preemption: fungibility.preference
            == Some(FlavorFungibilityPreference::PreemptionOverBorrowing),
        placed_later,
        preemption_rules: Vec::new(),
    }
}

/// Like [`queue`], with what other objects of the store say about it. `spec` may differ from the stored one.
pub(crate) fn stored_queue(
    store: &Store,
    stored: &QueueEntry,
    spec: &api::ClusterQueueSpec,
    active: bool,
) -> engine::Queue {
    engine::Queue {
        preemption_rules: super::preemption_rules::of(store, stored),
        ..queue(spec, active, store.placed_later(stored), store.settings())
    }
}

pub(super) fn orders_by_usage(spec: &api::ClusterQueueSpec) -> bool {
    spec.admission_scope
        .as_ref()
        .is_some_and(|scope| scope.admission_mode == AdmissionMode::UsageBasedAdmissionFairSharing)
}

pub(super) fn weight(sharing: Option<&api::FairSharing>) -> f64 {
    sharing.map_or(1.0, |sharing| sharing.weight.to_f64().max(0.0))
}

fn victims(policy: PreemptionPolicy) -> Victims {
    match policy {
        PreemptionPolicy::Never => Victims::Never,
        PreemptionPolicy::LowerPriority => Victims::LowerPriority,
        PreemptionPolicy::LowerOrNewerEqualPriority => Victims::LowerOrNewerEqualPriority,
        PreemptionPolicy::Any => Victims::Any,
    }
}

fn group(group: &api::ResourceGroup) -> engine::ResourceGroup {
    let quota = |quota: &api::ResourceQuota| engine::Quota {
        resource: quota.name.clone(),
        nominal: to_amount(&quota.name, quota.nominal_quota),
        borrowing_limit: quota.borrowing_limit.map(|limit| to_amount(&quota.name, limit)),
        lending_limit: quota.lending_limit.map(|limit| to_amount(&quota.name, limit)),
    };
    let flavor = |flavor: &api::FlavorQuotas| engine::FlavorQuotas {
        flavor: flavor.name.clone(),
        quotas: flavor.resources.iter().map(quota).collect(),
    };
    engine::ResourceGroup {
        resources: group.covered_resources.clone(),
        flavors: group.flavors.iter().map(flavor).collect(),
    }
}

pub(crate) fn admission(reservation: &engine::Reservation, gates: &Gates) -> api::Admission {
    let assignment = |pod_set: &engine::PodSetReservation| api::PodSetAssignment {
        name: pod_set.name.clone(),
        count: Some(pod_set.count),
        flavors: pod_set
            .usage
            .iter()
            .filter(|it| !it.flavor.is_empty())
            .map(|it| (it.resource.clone(), it.flavor.clone()))
            .collect(),
        resource_usage: pod_set
            .usage
            .iter()
            .map(|it| (it.resource.clone(), to_quantity(&it.resource, it.amount)))
            .collect(),
        topology_assignment: pod_set
            .topology_assignment
            .as_ref()
            .and_then(|topology_assignment| encode(topology_assignment, gates)),
        delayed_topology_request: pod_set.delayed.then_some(api::DelayedTopologyRequestState::Pending),
    };
    api::Admission {
        cluster_queue: reservation.queue.clone(),
        pod_set_assignments: reservation.pod_sets.iter().map(assignment).collect(),
    }
}

pub(crate) fn requests(pod_set: &engine::PodSet) -> api::PodSetRequest {
    let total = |(resource, each): &(engine::Name, engine::Amount)| {
        (resource.clone(), to_quantity(resource, each.saturating_mul(pod_set.count.into()).min(MAX_REQUEST)))
    };
    api::PodSetRequest { name: pod_set.name.clone(), resources: pod_set.requests.iter().map(total).collect() }
}

/// Returns the reason of the Preempted condition, and the same in words.
pub(super) fn preemption_reason(reason: PreemptionReason) -> (&'static str, &'static str) {
    match reason {
        PreemptionReason::InClusterQueue => ("InClusterQueue", "prioritization in the ClusterQueue"),
        PreemptionReason::InCohortReclamation => ("InCohortReclamation", "reclamation within the cohort"),
        PreemptionReason::ConfigurablePreemption => {
            ("ConfigurablePreemption", "a rule of its PreemptionConfig")
        }
        PreemptionReason::InCohortFairSharing => ("InCohortFairSharing", "Fair Sharing within the cohort"),
        PreemptionReason::InCohortReclaimWhileBorrowing => {
            ("InCohortReclaimWhileBorrowing", "reclamation within the cohort while borrowing")
        }
    }
}

pub(crate) fn encode(
    topology_assignment: &TopologyAssignment,
    gates: &Gates,
) -> Option<api::TopologyAssignment> {
    let domain = |(values, count): &(Vec<SmolStr>, i32)| api::TopologyDomainAssignment {
        values: values.clone(),
        count: *count,
    };
    api::TopologyAssignment::encode(
        topology_assignment.levels.clone(),
        &topology_assignment.domains.iter().map(domain).collect::<Vec<_>>(),
        gates,
    )
    .ok()
}
