//! The rules for ClusterQueues and Cohorts.

use std::collections::BTreeSet;

use super::non_negative;
use crate::field::{FieldError, Path};
use crate::findings::Findings;
use crate::gates::{Gate, Gates};
use crate::v1beta2::{
    AdmissionCheckStrategyRule, BorrowWithinCohortPolicy, ClusterQueue, ClusterQueueSpec, Cohort,
    ConcurrentAdmissionMigration, ConcurrentAdmissionMigrationMode, FairSharing, FlavorFungibilityPolicy,
    PreemptionPolicy, QueueingStrategy, ResourceGroup, ResourceQuota,
};
use crate::{Quantity, SmolStr, names};

const MAX_FLAVORS: usize = 256;
const MAX_RESOURCES: usize = 256;
const MAX_QUOTAS_PER_GROUP: usize = 512;
const MAX_CONCURRENT_FLAVORS: usize = 16;

/// The holder of some quota.
#[derive(Clone, Copy)]
struct Holder {
    /// The name of the field that would give it a parent, if it has none.
    missing_parent: Option<&'static str>,
    /// A cohort can lend what its members bring as well.
    lends_only_its_own: bool,
}

pub(super) fn cohort(cohort: &Cohort, found: &mut Findings) {
    let spec = &cohort.spec;
    let missing_parent = spec.parent_name.is_empty().then_some("parentName");
    resource_groups(&spec.resource_groups, Holder { missing_parent, lends_only_its_own: false }, found);
    weight(spec.fair_sharing.as_ref(), found);
}

pub(super) fn cluster_queue(
    queue: &ClusterQueue,
    old: Option<&ClusterQueue>,
    gates: Gates,
    found: &mut Findings,
) {
    let (spec, old) = (&queue.spec, old.map(|old| &old.spec));
    let missing_parent = spec.cohort_name.is_empty().then_some("cohortName");
    resource_groups(&spec.resource_groups, Holder { missing_parent, lends_only_its_own: true }, found);
    sizes(&spec.resource_groups, found);
    weight(spec.fair_sharing.as_ref(), found);
    if let Some(selector) = &spec.namespace_selector {
        found.extend(selector.validate(&Path::root("spec.namespaceSelector")));
    }
    policies(spec, found);
    check_flavors(spec, old.filter(|_| !gates.enabled(Gate::RejectUpdatesToCQWithInvalidOnFlavors)), found);
    let policy = &spec.concurrent_admission_policy;
    if let Some(policy) = policy.as_ref().filter(|_| gates.enabled(Gate::ConcurrentAdmission)) {
        concurrent_admission(spec, &policy.migration, found);
    }
    if old.is_some_and(|old| old.concurrent_admission_policy != *policy) {
        found.push(FieldError::immutable("spec.concurrentAdmissionPolicy", policy));
    }
}

fn resource_groups(groups: &[ResourceGroup], holder: Holder, found: &mut Findings) {
    let (mut resources, mut flavors) = (BTreeSet::new(), BTreeSet::new());
    for (index, group) in groups.iter().enumerate() {
        let path = Path::root("spec.resourceGroups").index(index);
        for (index, name) in group.covered_resources.iter().enumerate() {
            let path = path.child("coveredResources").index(index);
            found.name(&path, name, names::qualified_name);
            found.extend((!resources.insert(name)).then(|| FieldError::duplicate(path, name)));
        }
        for (index, flavor) in group.flavors.iter().enumerate() {
            let path = path.child("flavors").index(index);
            if !flavors.insert(&flavor.name) {
                found.push(FieldError::duplicate(path.child("name"), &flavor.name));
            }
            if flavor.resources.len() != group.covered_resources.len() {
                let cause = "must have one entry for each of coveredResources";
                found.invalid(path.child("resources"), flavor.resources.len(), cause);
            }
            for (index, (given, covered)) in flavor.resources.iter().zip(&group.covered_resources).enumerate()
            {
                quota(given, covered, holder, &path.child("resources").index(index), found);
            }
        }
    }
}

fn quota(quota: &ResourceQuota, covered: &str, holder: Holder, path: &Path, found: &mut Findings) {
    if quota.name != covered {
        found.invalid(
            path.child("name"),
            &quota.name,
            format!("must be {covered:?}, as in coveredResources"),
        );
    }
    non_negative(quota.nominal_quota, || path.child("nominalQuota"), found);
    for (key, limit) in [("borrowingLimit", quota.borrowing_limit), ("lendingLimit", quota.lending_limit)] {
        let Some(limit) = limit else { continue };
        non_negative(limit, || path.child(key), found);
        if let Some(field) = holder.missing_parent {
            found.invalid(path.child(key), limit, format!("cannot be set without spec.{field}"));
        }
    }
    if holder.lends_only_its_own && quota.lending_limit > Some(quota.nominal_quota) {
        found.invalid(path.child("lendingLimit"), quota.lending_limit, "must not exceed nominalQuota");
    }
}

fn sizes(groups: &[ResourceGroup], found: &mut Findings) {
    let path = Path::root("spec.resourceGroups");
    let mut limit = |path: &Path, count: usize, limit: usize, what: &str| {
        if count > limit {
            found.invalid(path, count, format!("must have at most {limit} {what} in all"));
        }
    };
    limit(&path, groups.iter().map(|group| group.flavors.len()).sum(), MAX_FLAVORS, "flavors");
    limit(&path, groups.iter().map(|group| group.covered_resources.len()).sum(), MAX_RESOURCES, "resources");
    for (index, group) in groups.iter().enumerate() {
        let quotas = group.flavors.iter().map(|flavor| flavor.resources.len()).sum();
        limit(&path.index(index), quotas, MAX_QUOTAS_PER_GROUP, "pairs of flavor and resource");
    }
}

fn weight(fair_sharing: Option<&FairSharing>, found: &mut Findings) {
    let Some(&FairSharing { weight }) = fair_sharing else { return };
    if !weight.is_zero() && weight <= Quantity::from_nanos(1) {
        found.invalid("spec.fairSharing.weight", weight, "must be 0, or greater than 1e-9");
    }
}

fn policies(spec: &ClusterQueueSpec, found: &mut Findings) {
    let borrowing = spec.preemption.borrow_within_cohort.policy;
    if spec.preemption.reclaim_within_cohort == PreemptionPolicy::Never
        && borrowing != BorrowWithinCohortPolicy::Never
    {
        let cause = "must be Never while reclaimWithinCohort is Never";
        found.invalid("spec.preemption.borrowWithinCohort.policy", borrowing, cause);
    }
    let fungibility = &spec.flavor_fungibility;
    if let Some(preference) = fungibility.preference
        && [fungibility.when_can_borrow, fungibility.when_can_preempt]
            != [FlavorFungibilityPolicy::TryNextFlavor; 2]
    {
        let cause = "needs both whenCanBorrow and whenCanPreempt to be TryNextFlavor";
        found.invalid("spec.flavorFungibility.preference", preference, cause);
    }
}

fn flavor_names(spec: &ClusterQueueSpec) -> BTreeSet<&SmolStr> {
    spec.resource_groups.iter().flat_map(|group| &group.flavors).map(|flavor| &flavor.name).collect()
}

fn checks(spec: &ClusterQueueSpec) -> &[AdmissionCheckStrategyRule] {
    spec.admission_checks_strategy.as_ref().map_or(&[], |strategy| &strategy.admission_checks)
}

/// Each check names only the queue's flavors, unless neither it nor they differ from `excused`.
fn check_flavors(spec: &ClusterQueueSpec, excused: Option<&ClusterQueueSpec>, found: &mut Findings) {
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
        found.extend(
            unknown.map(|(index, flavor)| FieldError::not_supported(path.index(index), flavor, &supported)),
        );
    }
}

fn concurrent_admission(
    spec: &ClusterQueueSpec,
    migration: &ConcurrentAdmissionMigration,
    found: &mut Findings,
) {
    match &spec.resource_groups[..] {
        [only] => found.at_most("spec.resourceGroups[0].flavors", only.flavors.len(), MAX_CONCURRENT_FLAVORS),
        groups => {
            found.invalid("spec.resourceGroups", groups.len(), "concurrent admission needs exactly one group")
        }
    }
    if spec.queueing_strategy == QueueingStrategy::StrictFIFO {
        found.invalid(
            "spec.queueingStrategy",
            spec.queueing_strategy,
            "concurrent admission needs BestEffortFIFO",
        );
    }
    let Some(constraints) = &migration.constraints else { return };
    let path = Path::root("spec.concurrentAdmissionPolicy.migration.constraints");
    if migration.mode != ConcurrentAdmissionMigrationMode::TryPreferredFlavors {
        found.push(FieldError::forbidden(path, "needs the mode TryPreferredFlavors"));
    } else if let Some(last) = &constraints.last_acceptable_flavor_name
        && !flavor_names(spec).contains(last)
    {
        found.invalid(path.child("lastAcceptableFlavorName"), last, "must be one of the queue's flavors");
    }
}
