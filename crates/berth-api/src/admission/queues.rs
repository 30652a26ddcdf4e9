//! The rules for ClusterQueues and Cohorts.

use std::collections::BTreeSet;

use super::non_negative;
use crate::error_list::ErrorList;
use crate::field::{FieldError, Path};
use crate::gates::{Gate, Gates};
use crate::v1beta2::{
    AdmissionCheckStrategyRule, BorrowWithinCohortPolicy, ClusterQueue, ClusterQueueSpec, Cohort,
    ConcurrentAdmissionMigration, ConcurrentAdmissionMigrationMode, FairSharing, FlavorFungibilityPolicy,
    PreemptionPolicy, QueueingStrategy, ResourceGroup, ResourceQuota,
};
use crate::{KueueVersion, Quantity, SmolStr, names};

const MAX_FLAVORS: usize = 256;
const MAX_RESOURCES: usize = 256;
const MAX_QUOTAS_PER_GROUP: usize = 512;

/// A ClusterQueue or Cohort that declares quota.
#[derive(Clone, Copy)]
struct QuotaOwner {
    /// The name of the field that would give it a parent, if it has none.
    missing_parent: Option<&'static str>,
    /// A cohort can lend what its members bring as well.
    lends_only_its_own: bool,
}

pub(super) fn cohort(cohort: &Cohort, errors: &mut ErrorList) {
    let spec = &cohort.spec;
    let missing_parent = spec.parent_name.is_empty().then_some("parentName");
    resource_groups(&spec.resource_groups, QuotaOwner { missing_parent, lends_only_its_own: false }, errors);
    weight(spec.fair_sharing.as_ref(), errors);
}

pub(super) fn cluster_queue(
    queue: &ClusterQueue,
    old: Option<&ClusterQueue>,
    gates: Gates,
    errors: &mut ErrorList,
) {
    let (spec, old) = (&queue.spec, old.map(|old| &old.spec));
    let missing_parent = spec.cohort_name.is_empty().then_some("cohortName");
    resource_groups(&spec.resource_groups, QuotaOwner { missing_parent, lends_only_its_own: true }, errors);
    sizes(&spec.resource_groups, errors);
    weight(spec.fair_sharing.as_ref(), errors);
    if let Some(selector) = &spec.namespace_selector {
        errors.extend(selector.validate(&Path::root("spec.namespaceSelector")));
    }
    policies(spec, errors);
    check_flavors(spec, old.filter(|_| !gates.enabled(Gate::RejectUpdatesToCQWithInvalidOnFlavors)), errors);
    let policy = &spec.concurrent_admission_policy;
    if let Some(policy) = policy.as_ref().filter(|_| gates.enabled(Gate::ConcurrentAdmission)) {
        concurrent_admission(spec, &policy.migration, gates, errors);
    }
    if old.is_some_and(|old| old.concurrent_admission_policy != *policy) {
        errors.push(FieldError::immutable("spec.concurrentAdmissionPolicy", policy));
    }
}

fn resource_groups(groups: &[ResourceGroup], owner: QuotaOwner, errors: &mut ErrorList) {
    let (mut resources, mut flavors) = (BTreeSet::new(), BTreeSet::new());
    for (index, group) in groups.iter().enumerate() {
        let path = Path::root("spec.resourceGroups").index(index);
        for (index, name) in group.covered_resources.iter().enumerate() {
            let path = path.child("coveredResources").index(index);
            errors.name(&path, name, names::qualified_name);
            errors.extend((!resources.insert(name)).then(|| FieldError::duplicate(path, name)));
        }
        for (index, flavor) in group.flavors.iter().enumerate() {
            let path = path.child("flavors").index(index);
            if !flavors.insert(&flavor.name) {
                errors.push(FieldError::duplicate(path.child("name"), &flavor.name));
            }
            if flavor.resources.len() != group.covered_resources.len() {
                let cause = "must have one entry for each of coveredResources";
                errors.invalid(path.child("resources"), flavor.resources.len(), cause);
            }
            for (index, (given, covered)) in flavor.resources.iter().zip(&group.covered_resources).enumerate()
            {
                quota(given, covered, owner, &path.child("resources").index(index), errors);
            }
        }
    }
}

fn quota(quota: &ResourceQuota, covered: &str, owner: QuotaOwner, path: &Path, errors: &mut ErrorList) {
    if quota.name != covered {
        errors.invalid(
            path.child("name"),
            &quota.name,
            format!("must be {covered:?}, as in coveredResources"),
        );
    }
    non_negative(quota.nominal_quota, || path.child("nominalQuota"), errors);
    for (key, limit) in [("borrowingLimit", quota.borrowing_limit), ("lendingLimit", quota.lending_limit)] {
        let Some(limit) = limit else { continue };
        non_negative(limit, || path.child(key), errors);
        if let Some(field) = owner.missing_parent {
            errors.invalid(path.child(key), limit, format!("cannot be set without spec.{field}"));
        }
    }
    if owner.lends_only_its_own && quota.lending_limit > Some(quota.nominal_quota) {
        errors.invalid(path.child("lendingLimit"), quota.lending_limit, "must not exceed nominalQuota");
    }
}

fn sizes(groups: &[ResourceGroup], errors: &mut ErrorList) {
    let path = Path::root("spec.resourceGroups");
    let mut limit = |path: &Path, count: usize, limit: usize, what: &str| {
        if count > limit {
            errors.invalid(path, count, format!("must have at most {limit} {what} in all"));
        }
    };
    limit(&path, groups.iter().map(|group| group.flavors.len()).sum(), MAX_FLAVORS, "flavors");
    limit(&path, groups.iter().map(|group| group.covered_resources.len()).sum(), MAX_RESOURCES, "resources");
    for (index, group) in groups.iter().enumerate() {
        let quotas = group.flavors.iter().map(|flavor| flavor.resources.len()).sum();
        limit(&path.index(index), quotas, MAX_QUOTAS_PER_GROUP, "pairs of flavor and resource");
    }
}

fn weight(fair_sharing: Option<&FairSharing>, errors: &mut ErrorList) {
    let Some(&FairSharing { weight }) = fair_sharing else { return };
    if !weight.is_zero() && weight <= Quantity::from_nanos(1) {
        errors.invalid("spec.fairSharing.weight", weight, "must be 0, or greater than 1e-9");
    }
}

fn policies(spec: &ClusterQueueSpec, errors: &mut ErrorList) {
    let borrowing = spec.preemption.borrow_within_cohort.policy;
    if spec.preemption.reclaim_within_cohort == PreemptionPolicy::Never
        && borrowing != BorrowWithinCohortPolicy::Never
    {
        let cause = "must be Never while reclaimWithinCohort is Never";
        errors.invalid("spec.preemption.borrowWithinCohort.policy", borrowing, cause);
    }
    let fungibility = &spec.flavor_fungibility;
    if let Some(preference) = fungibility.preference
        && [fungibility.when_can_borrow, fungibility.when_can_preempt]
            != [FlavorFungibilityPolicy::TryNextFlavor; 2]
    {
        let cause = "needs both whenCanBorrow and whenCanPreempt to be TryNextFlavor";
        errors.invalid("spec.flavorFungibility.preference", preference, cause);
    }
}

fn flavor_names(spec: &ClusterQueueSpec) -> BTreeSet<&SmolStr> {
    spec.resource_groups.iter().flat_map(|group| &group.flavors).map(|flavor| &flavor.name).collect()
}

fn checks(spec: &ClusterQueueSpec) -> &[AdmissionCheckStrategyRule] {
    spec.admission_checks_strategy.as_ref().map_or(&[], |strategy| &strategy.admission_checks)
}

/// Refuses a check that names a flavor outside the queue, unless both the check and the flavors equal those in
/// `excused`.
fn check_flavors(spec: &ClusterQueueSpec, excused: Option<&ClusterQueueSpec>, errors: &mut ErrorList) {
    let flavors = flavor_names(spec);
    let supported = Vec::from_iter(flavors.iter().take(MAX_FLAVORS));
    let excused = excused.filter(|old| flavor_names(old) == flavors).map_or(&[][..], checks);
    for (index, check) in checks(spec).iter().enumerate() {
        let is_same = |old: &AdmissionCheckStrategyRule| {
            old.name == check.name
                && BTreeSet::from_iter(&old.on_flavors) == BTreeSet::from_iter(&check.on_flavors)
        };
        if excused.iter().any(is_same) {
            continue;
        }
        let path = Path::root("spec.admissionChecksStrategy.admissionChecks").index(index).child("onFlavors");
        let unknown = check.on_flavors.iter().enumerate().filter(|(_, flavor)| !flavors.contains(flavor));
        errors.extend(
            unknown.map(|(index, flavor)| FieldError::not_supported(path.index(index), flavor, &supported)),
        );
    }
}

fn concurrent_admission(
    spec: &ClusterQueueSpec,
    migration: &ConcurrentAdmissionMigration,
    gates: Gates,
    errors: &mut ErrorList,
) {
    let most_flavors = if gates.version() >= KueueVersion::V0_20 { 32 } else { 16 };
    match &spec.resource_groups[..] {
        [only] => errors.at_most("spec.resourceGroups[0].flavors", only.flavors.len(), most_flavors),
        groups => errors.invalid(
            "spec.resourceGroups",
            groups.len(),
            "concurrent admission needs exactly one group",
        ),
    }
    if spec.queueing_strategy == QueueingStrategy::StrictFIFO {
        errors.invalid(
            "spec.queueingStrategy",
            spec.queueing_strategy,
            "concurrent admission needs BestEffortFIFO",
        );
    }
    let Some(constraints) = &migration.constraints else { return };
    let path = Path::root("spec.concurrentAdmissionPolicy.migration.constraints");
    if migration.mode != ConcurrentAdmissionMigrationMode::TryPreferredFlavors {
        errors.push(FieldError::forbidden(path, "needs the mode TryPreferredFlavors"));
    } else if let Some(last) = &constraints.last_acceptable_flavor_name
        && !flavor_names(spec).contains(last)
    {
        errors.invalid(path.child("lastAcceptableFlavorName"), last, "must be one of the queue's flavors");
    }
}
