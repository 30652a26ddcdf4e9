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

use super::Cluster;
use crate::index::{QueueEntry, WorkloadEntry};
use crate::lifecycle::conditions::{Conditions, DEACTIVATION_TARGET};
use crate::lifecycle::{Phase, deactivated_by_manager_at, keeps_quota, may_start, personal_hold};

/// A parent and its variants.
#[derive(Clone, Copy)]
struct Family<'a> {
    cluster: Cluster<'a>,
    id: WorkloadId,
    parent: &'a WorkloadEntry,
    queue: &'a QueueEntry,
    migration: &'a ConcurrentAdmissionMigration,
}

impl<'a> Cluster<'a> {
    /// The family that it would be the parent of. An elastic job's slices are bound to their flavors already.
    fn family_for(&self, id: WorkloadId, parent: &'a WorkloadEntry) -> Option<Family<'a>> {
        if !self.settings.gates.enabled(Gate::ConcurrentAdmission)
            || !self.live
            || parent.is_variant()
            || parent.details().chain.is_some()
        {
            return None;
        }
        let queue = self.index.route(&parent.local_queue, parent.held()).cluster?;
        let migration = &queue.object.spec.concurrent_admission_policy.as_ref()?.migration;
        Some(Family { cluster: *self, id, parent, queue, migration })
    }

    /// Of a parent or of a variant.
    fn family(&self, member: &WorkloadEntry) -> Option<Family<'a>> {
        let workloads = &self.index.workloads;
        let (id, parent) =
            if member.is_parent() { workloads.find(&member.key) } else { workloads.parent_of(member) }?;
        self.family_for(id, parent).filter(|_| parent.is_parent())
    }

    /// Whether a waiting Workload may be given quota itself.
    pub(crate) fn may_ask(&self, id: WorkloadId, workload: &'a WorkloadEntry) -> bool {
        if workload.is_variant() {
            return self.family(workload).is_some_and(|family| family.lets_ask(workload));
        }
        // A forecast makes no variants, so there the parent asks for them all.
        let has_no_holder = || self.index.workloads.variants_of(workload).all(|(_, it)| it.held().is_none());
        let stands_alone = match workload.is_parent() {
            true => !self.live && has_no_holder(),
            false => self.family_for(id, workload).is_none(),
        };
        stands_alone && self.agrees_with_job(id, workload)
    }

    /// It puts a family's variants next to each other in their queue, best first.
    pub(crate) fn family_uid(&self, member: &WorkloadEntry) -> Option<SmolStr> {
        let family = self.family(member)?;
        let variant =
            if member.is_variant() { member } else { self.index.workloads.variant_in_use(member)? };
        Some(smol_str::format_smolstr!("{}/{:02}", family.parent.uid, family.rank(variant)?))
    }
}

impl<'a> Family<'a> {
    fn variants(self) -> impl Iterator<Item = (WorkloadId, &'a WorkloadEntry)> {
        self.cluster.index.workloads.variants_of(self.parent)
    }

    /// 0 is best. `None` once its flavor has left the queue.
    fn rank(self, variant: &WorkloadEntry) -> Option<usize> {
        self.rank_of(variant.details().allowed_flavors.first()?)
    }

    fn rank_of(self, flavor: &SmolStr) -> Option<usize> {
        self.queue.flavors().position(|own| own == flavor)
    }

    /// The variant on whose admission the parent runs, unless either is on its way out.
    fn current(self) -> Option<&'a WorkloadEntry> {
        let is_admitted = |it: &&WorkloadEntry| Phase::of(&it.status) == Phase::Admitted;
        Some(self.parent)
            .filter(is_admitted)
            .and_then(|it| self.cluster.index.workloads.variant_in_use(it))
            .filter(is_admitted)
    }

    /// The best admitted variant that the parent is to take over, now or once it has stopped.
    fn successor(self) -> Option<&'a WorkloadEntry> {
        let (Cluster { scheduler, index, .. }, current) = (self.cluster, self.current());
        let ready = self.variants().filter(|(id, it)| {
            it.held().is_some()
                && may_start(it)
                && self.obsolete(it).is_none()
                && scheduler.intents.preemption(*id).is_none()
                && !index.sites.amendments.contains_key(id)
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

    /// The variant that leaves no use for one of that rank.
    fn outdone_by(self, rank: Option<usize>) -> Option<&'a WorkloadEntry> {
        let leader = self.successor().or_else(|| self.current())?;
        (rank != self.rank(leader) && !self.improves_on(rank, leader)).then_some(leader)
    }

    /// Whether a better variant has been given quota, and will be admitted by the same write.
    fn awaits_better_than(self, variant: &WorkloadEntry) -> bool {
        let better = self.variants().filter(|(_, it)| self.rank(it) < self.rank(variant));
        better.filter_map(|(id, _)| self.cluster.scheduler.intents.reservation(id)).any(|reservation| {
            !reservation.withdrawn && self.queue.checks_for(Some(&reservation.admission)).is_empty()
        })
    }

    fn is_open(self) -> bool {
        match Phase::of(&self.parent.status) {
            Phase::Waiting => {
                personal_hold(self.parent, self.cluster.now).is_none()
                    && self.cluster.agrees_with_job(self.id, self.parent)
            }
            _ => keeps_quota(self.parent),
        }
    }

    fn lets_ask(self, variant: &WorkloadEntry) -> bool {
        let queue = self.cluster.index.route(&variant.local_queue, None).cluster_name;
        queue == self.queue.object.metadata.name
            && !self.parent.runs_on(variant)
            && self.obsolete(variant).is_none()
            && self.outdone_by(self.rank(variant)).is_none()
            && !self.awaits_better_than(variant)
            && self.is_open()
    }

    /// Why it is to be deleted. Another is made if its flavor still needs one.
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
        let (parent, reclaims) = (self.parent, self.cluster.settings.gates.enabled(Gate::ReclaimablePods));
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

/// By an admission check. It stays inactive until its parent is reactivated.
fn is_rejected(variant: &WorkloadEntry) -> bool {
    variant.status.holds(DEACTIVATION_TARGET) || deactivated_by_manager_at(variant).is_some()
}
