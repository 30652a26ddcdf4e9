//! Concurrent admission: a job's Workload, the parent, gets one variant for each flavor of its queue.
//!
//! Variants wait, reserve and pass checks. The parent takes over the admission of the best, and in that very step
//! the charge passes to it, so it is then run, preempted and released like any other Workload. A move is made
//! only once the better variant is admitted.

mod plan;

use berth_api::SmolStr;
use berth_api::gates::Gate;
use berth_api::v1beta2::{ConcurrentAdmissionMigration, ConcurrentAdmissionMigrationMode as Mode};
use berth_engine::WorkloadId;
use jiff::Timestamp;

pub(crate) use self::plan::{follow_variants, variant_facts, variant_transition, why_obsolete};
use super::agrees_with_job;
use crate::base::conditions::{Conditions, DEACTIVATION_TARGET};
use crate::lifecycle::deactivated_by_manager_at;
use crate::scheduler::Scheduler;
use crate::store::{Phase, QueueEntry, Store, WorkloadEntry, keeps_quota, may_start, workload_hold};

/// A parent and its variants.
#[derive(Clone, Copy)]
struct VariantSet<'a> {
    store: &'a Store,
    scheduler: &'a Scheduler,
    now: Timestamp,
    id: WorkloadId,
    parent: &'a WorkloadEntry,
    queue: &'a QueueEntry,
    migration: &'a ConcurrentAdmissionMigration,
}

/// Returns the variant set that it would be the parent of. An elastic job's slices are bound to their flavors already.
fn variant_set_for<'a>(
    store: &'a Store,
    scheduler: &'a Scheduler,
    id: WorkloadId,
    parent: &'a WorkloadEntry,
    now: Timestamp,
) -> Option<VariantSet<'a>> {
    if !store.settings().gates.enabled(Gate::ConcurrentAdmission)
        || !store.is_live()
        || parent.is_variant()
        || parent.details().chain.is_some()
    {
        return None;
    }
    let queue = store.route(&parent.local_queue, parent.held()).cluster?;
    let migration = &queue.object.spec.concurrent_admission_policy.as_ref()?.migration;
    Some(VariantSet { store, scheduler, now, id, parent, queue, migration })
}

/// Returns the set of a parent or of a variant.
fn variant_set_of<'a>(
    store: &'a Store,
    scheduler: &'a Scheduler,
    member: &WorkloadEntry,
    now: Timestamp,
) -> Option<VariantSet<'a>> {
    let workloads = store.workloads();
    let (id, parent) =
        if member.is_parent() { workloads.find(&member.key) } else { workloads.parent_of(member) }?;
    variant_set_for(store, scheduler, id, parent, now).filter(|_| parent.is_parent())
}

/// Returns whether a waiting Workload may be given quota itself.
pub(crate) fn may_ask(
    store: &Store,
    scheduler: &Scheduler,
    id: WorkloadId,
    workload: &WorkloadEntry,
    now: Timestamp,
) -> bool {
    if workload.is_variant() {
        return variant_set_of(store, scheduler, workload, now)
            .is_some_and(|variant_set| variant_set.lets_ask(workload));
    }
    // A forecast makes no variants, so there the parent asks for them all.
    let has_no_holder = || store.workloads().variants_of(workload).all(|(_, it)| it.held().is_none());
    let stands_alone = match workload.is_parent() {
        true => !store.is_live() && has_no_holder(),
        false => variant_set_for(store, scheduler, id, workload, now).is_none(),
    };
    stands_alone && agrees_with_job(store, id, workload, now)
}

/// Returns whether another variant of its parent waits for victims. The job needs room only once.
pub(crate) fn yields_preemption(
    store: &Store,
    scheduler: &Scheduler,
    id: WorkloadId,
    variant: &WorkloadEntry,
) -> bool {
    let Some((_, parent)) = store.workloads().parent_of(variant) else { return false };
    let promise = |id| Some((scheduler.engine().promise_number(id)?, id));
    let oldest = store.workloads().variants_of(parent).filter_map(|(id, _)| promise(id)).min();
    oldest.is_some_and(|(_, holder)| holder != id)
}

/// Returns a UID that puts a parent's variants next to each other in their queue, best first.
pub(crate) fn variant_uid(
    store: &Store,
    scheduler: &Scheduler,
    member: &WorkloadEntry,
    now: Timestamp,
) -> Option<SmolStr> {
    let variant_set = variant_set_of(store, scheduler, member, now)?;
    let variant = if member.is_variant() { member } else { store.workloads().variant_in_use(member)? };
    Some(smol_str::format_smolstr!("{}/{:02}", variant_set.parent.uid, variant_set.rank(variant)?))
}

impl<'a> VariantSet<'a> {
    fn variants(self) -> impl Iterator<Item = (WorkloadId, &'a WorkloadEntry)> {
        self.store.workloads().variants_of(self.parent)
    }

    /// Rank 0 is best. The result is `None` once the variant's flavor has left the queue.
    fn rank(self, variant: &WorkloadEntry) -> Option<usize> {
        self.rank_of(variant.details().allowed_flavors.first()?)
    }

    fn rank_of(self, flavor: &SmolStr) -> Option<usize> {
        self.queue.flavors().position(|own| own == flavor)
    }

    /// Returns the variant on whose admission the parent runs, unless either is on its way out.
    fn current(self) -> Option<&'a WorkloadEntry> {
        let is_admitted = |it: &&WorkloadEntry| Phase::of(&it.status) == Phase::Admitted;
        Some(self.parent)
            .filter(is_admitted)
            .and_then(|it| self.store.workloads().variant_in_use(it))
            .filter(is_admitted)
    }

    /// Returns the best admitted variant that the parent is to take over, now or once it has stopped.
    fn successor(self) -> Option<&'a WorkloadEntry> {
        let current = self.current();
        let ready = self.variants().filter(|(id, it)| {
            it.held().is_some()
                && may_start(it)
                && self.obsolete(it).is_none()
                && self.scheduler.intents().preemption(*id).is_none()
                && self.scheduler.assignment_update(*id).is_none()
                && current.is_none_or(|current| self.improves_on(self.rank(it), current))
        });
        ready.map(|(_, it)| it).min_by_key(|it| (self.rank(it), &it.key))
    }

    fn improves_on(self, rank: Option<usize>, admitted: &WorkloadEntry) -> bool {
        let last = self.migration.constraints.as_ref().and_then(|it| it.last_acceptable_flavor_name.as_ref());
        let last = last.and_then(|flavor| self.rank_of(flavor)).unwrap_or(usize::MAX);
        // Stopping a single pod ends its Workload, so the move would be lost, and a replacement would repeat it.
        let is_single_pod = self.parent.details().pod_owner.is_some() && !self.parent.details().is_group;
        self.migration.mode == Mode::TryPreferredFlavors
            && !is_single_pod
            && rank.is_some_and(|rank| rank <= last && Some(rank) < self.rank(admitted))
    }

    /// Returns the variant that leaves no use for one of that rank.
    fn superseded_by(self, rank: Option<usize>) -> Option<&'a WorkloadEntry> {
        let leader = self.successor().or_else(|| self.current())?;
        (rank != self.rank(leader) && !self.improves_on(rank, leader)).then_some(leader)
    }

    /// Returns whether a better variant has been given quota, and will be admitted by the same write.
    fn awaits_better_than(self, variant: &WorkloadEntry) -> bool {
        let better = self.variants().filter(|(_, it)| self.rank(it) < self.rank(variant));
        better.filter_map(|(id, _)| self.scheduler.intents().reservation(id)).any(|reservation| {
            !reservation.withdrawn && self.queue.checks_for(Some(&reservation.admission)).is_empty()
        })
    }

    fn is_open(self) -> bool {
        match Phase::of(&self.parent.status) {
            Phase::Waiting => {
                workload_hold(self.parent, self.now).is_none()
                    && agrees_with_job(self.store, self.id, self.parent, self.now)
            }
            _ => keeps_quota(self.parent),
        }
    }

    fn lets_ask(self, variant: &WorkloadEntry) -> bool {
        let queue = self.store.route(&variant.local_queue, None).cluster_name;
        queue == self.queue.object.metadata.name
            && !self.parent.runs_on(variant)
            && self.obsolete(variant).is_none()
            && self.superseded_by(self.rank(variant)).is_none()
            && !self.awaits_better_than(variant)
            && self.is_open()
    }

    /// Returns why it is to be deleted. Another is made if its flavor still needs one.
    fn obsolete(self, variant: &WorkloadEntry) -> Option<String> {
        if self.rank(variant).is_none() {
            let flavor = variant.details().allowed_flavors.first().map_or("", SmolStr::as_str);
            return Some(format!("flavor {flavor:?} no longer in ClusterQueue"));
        }
        let is_spent = variant.is_finished() || (is_rejected(variant) && !self.parent.active);
        (is_spent || !(self.parent.runs_on(variant) || self.mirrors_parent(variant)))
            .then(|| "it no longer stands for its parent".to_owned())
    }

    fn mirrors_parent(self, variant: &WorkloadEntry) -> bool {
        let (parent, reclaims) = (self.parent, self.store.reclaims_pods());
        // Pods that had been reclaimed may be wanted again.
        let suffices = variant.held().is_none_or(|admission| {
            let mut pod_sets = admission.pod_set_assignments.iter().zip(parent.shapes.iter());
            admission.cluster_queue == self.queue.object.metadata.name
                && pod_sets.all(|(given, shape)| {
                    shape.min_count.is_some()
                        || given.count.is_none_or(|it| it >= parent.needed_pods(shape, reclaims))
                })
        });
        suffices && variant.local_queue == parent.local_queue && variant.shapes == parent.shapes
    }
}

/// Returns whether an admission check has rejected it. It stays inactive until its parent is reactivated.
fn is_rejected(variant: &WorkloadEntry) -> bool {
    variant.status.holds(DEACTIVATION_TARGET) || deactivated_by_manager_at(variant).is_some()
}
