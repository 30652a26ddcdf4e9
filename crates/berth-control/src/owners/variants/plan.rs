//! What a variant set asks of each member's status and spec.

use berth_api::v1beta2::{PreemptionGate, Workload};
use berth_api::{SmolStr, keys};
use berth_engine::WorkloadId;
use berth_jobs::{controller_reference, pointer_to, variant_name};
use jiff::Timestamp;
use serde_json::json;

use super::{VariantSet, is_rejected, variant_set_for, variant_set_of};
use crate::base::conditions::{Conditions, EVICTED};
use crate::base::{Action, Event, Lane, Plan, Source, Write, add, remove};
use crate::lifecycle::{EvictionReason, JobFacts, Transition};
use crate::owners::owner_of;
use crate::owners::spec::add_label;
use crate::scheduler::Scheduler;
use crate::store::{Phase, Store, VariantLink, WorkloadEntry, workload_hold};

/// Returns why a variant is to be deleted.
pub(crate) fn why_obsolete(
    store: &Store,
    scheduler: &Scheduler,
    variant: &WorkloadEntry,
    now: Timestamp,
) -> Option<String> {
    let alone = || Some("its parent's queue has no concurrent admission".to_owned());
    variant_set_of(store, scheduler, variant, now)
        .map_or_else(alone, |variant_set| variant_set.obsolete(variant))
}

/// `job` is what the Workload's own job says.
pub(crate) fn variant_facts(
    store: &Store,
    member: &WorkloadEntry,
    job: Option<JobFacts>,
) -> Option<JobFacts> {
    let workloads = store.workloads();
    if member.is_variant() {
        // It stays charged while its parent may be about to take its admission over.
        let stopped = workloads.parent_of(member).is_none_or(|(_, parent)| !parent.sent.may_land());
        return Some(JobFacts { stopped, runs: false, pods_ready: false, on_hold: false });
    }
    // The variant would count again if its parent let go first.
    let hands_back = workloads.variant_in_use(member).is_some_and(|variant| variant.superseded);
    job.map(|job| JobFacts { stopped: job.stopped && !hands_back, ..job })
}

pub(crate) fn variant_transition<'a>(
    store: &'a Store,
    scheduler: &'a Scheduler,
    member: &'a WorkloadEntry,
    now: Timestamp,
) -> Option<Transition<'a>> {
    let variant_set = variant_set_of(store, scheduler, member, now)?;
    match (Phase::of(&member.status), member.is_variant()) {
        (Phase::Waiting, false) => variant_set.outcome(),
        (Phase::Reserved | Phase::Admitted, false) => variant_set.parent_eviction(),
        (Phase::Reserved | Phase::Admitted, true) => variant_set.variant_eviction(member),
        _ => None,
    }
}

pub(crate) fn follow_variants(
    store: &Store,
    scheduler: &Scheduler,
    id: WorkloadId,
    workload: &WorkloadEntry,
    now: Timestamp,
) -> Plan {
    if workload.is_variant() {
        return variant_set_of(store, scheduler, workload, now)
            .and_then(|variant_set| variant_set.align(workload))
            .into();
    }
    let (label, waits) =
        (keys::CONCURRENT_ADMISSION_PARENT_LABEL, Phase::of(&workload.status) == Phase::Waiting);
    let operation = match (variant_set_for(store, scheduler, id, workload, now), workload.is_parent()) {
        (Some(variant_set), true) => return variant_set.complete().unwrap_or_default(),
        (Some(_), false) if waits => add_label(workload, label, "true"),
        (None, true) => remove(&pointer_to("/metadata/labels", label)),
        (_, false) => return Plan::default(),
    };
    Write::new(Lane::Create, workload.target(), Action::Patch(vec![operation])).into()
}

impl<'a> VariantSet<'a> {
    /// Returns the next transition of a parent that waits.
    fn outcome(self) -> Option<Transition<'a>> {
        if let Some(variant) = self.successor().filter(|it| !self.awaits_better_than(it) && self.is_open()) {
            return Some(Transition::TakeOver { admission: variant.held()?, variant: variant.key.name() });
        }
        if self.parent.sent.may_land() {
            return Some(Transition::Withdraw { sequence: 0 });
        }
        let is_refused = |rank| self.variants().any(|(_, it)| self.rank(it) == Some(rank) && is_rejected(it));
        let flavors = self.queue.flavors().count();
        (flavors > 0 && (0..flavors).all(is_refused)).then_some(Transition::GiveUp)
    }

    /// Returns the eviction, if any, of a parent that holds quota.
    fn parent_eviction(self) -> Option<Transition<'a>> {
        let in_use = self.store.workloads().variant_in_use(self.parent);
        let (reason, message) = match (self.current(), self.successor()) {
            (Some(_), None) => return None,
            (Some(_), Some(better)) => {
                let cause = "migration to more favorable resource flavor";
                (
                    EvictionReason::FlavorMigration,
                    format!("Evicted to accommodate a workload (UID: {}) due to {cause}", better.uid),
                )
            }
            (None, _) if in_use.is_some_and(|it| it.status.holds(EVICTED)) => {
                (EvictionReason::VariantEvicted, "Admitted variant was evicted".to_owned())
            }
            (None, _) => (EvictionReason::ConcurrentAdmission, "No variant is running".to_owned()),
        };
        Some(Transition::Evict { reason, message })
    }

    /// Returns the eviction, if any, of a variant that holds quota.
    fn variant_eviction(self, variant: &WorkloadEntry) -> Option<Transition<'a>> {
        let parent = self.parent;
        if let Some(evicted) = parent.status.affirmed(EVICTED).filter(|_| parent.runs_on(variant)) {
            let reason = match EvictionReason::of(&evicted.reason) {
                EvictionReason::FlavorMigration => EvictionReason::FlavorMigration,
                _ => EvictionReason::ConcurrentAdmission,
            };
            return Some(Transition::Evict { reason, message: evicted.message.to_string() });
        }
        let cause = match workload_hold(parent, self.now) {
            _ if variant.deleting => "It is being deleted".to_owned(),
            _ if parent.runs_on(variant) => return None,
            Some(hold) => format!("Its parent cannot start: {}", hold.message()),
            None => {
                format!(
                    "Its job cannot start: {}",
                    owner_of(self.store, self.id, parent).job()?.job.fault.as_ref()?
                )
            }
        };
        Some(Transition::Evict { reason: EvictionReason::ConcurrentAdmission, message: cause })
    }

    /// Returns why a variant of that rank is to be inactive.
    fn idle_cause(self, rank: Option<usize>) -> Option<String> {
        match self.parent.active {
            true => {
                self.superseded_by(rank).map(|leader| format!("Variant \"{}\" being admitted", leader.key))
            }
            false => Some(format!("Parent Workload \"{}\" not active", self.parent.key)),
        }
    }

    /// Keeps a variant's activity and priority as they should be.
    fn align(self, variant: &WorkloadEntry) -> Option<Write> {
        let (target, priority) = (variant.target(), self.parent.priority);
        let patch = |lane, operation| Write::new(lane, target.clone(), Action::Patch(vec![operation]));
        // The one in use follows its parent's eviction first.
        match (variant.active, self.idle_cause(self.rank(variant)).filter(|_| !variant.superseded)) {
            (true, Some(cause)) => {
                let lane = if variant.held().is_some() { Lane::Decide } else { Lane::Tidy };
                let event = Event::normal(
                    "DeactivatedVariant",
                    format!("Variant Workload deactivated due to {cause}"),
                );
                Some(patch(lane, add("/spec/active", false)).with(&target, event))
            }
            (false, None) if !is_rejected(variant) && !variant.superseded => {
                let note = "Variant Workload activated due to no better Variant being admitted";
                Some(
                    patch(Lane::Create, add("/spec/active", true))
                        .with(&target, Event::normal("ActivatedVariant", note)),
                )
            }
            _ => (variant.priority != priority).then(|| patch(Lane::Tidy, add("/spec/priority", priority))),
        }
    }

    /// Makes the best variant that is missing.
    fn complete(self) -> Option<Plan> {
        let parent = self.parent;
        let Some(VariantLink::Parent { variant_template }) = &parent.details().variant_link else {
            return None;
        };
        let is_missing =
            |flavor| self.variants().all(|(_, it)| it.details().allowed_flavors.first() != Some(flavor));
        let flavor: &SmolStr = self.queue.flavors().find(|it| is_missing(*it))?;
        if !parent.active || parent.fault.is_some() {
            return None;
        }
        let key = parent.key.sibling(&variant_name(
            parent.key.name(),
            &parent.uid,
            flavor,
            &self.store.settings().gates,
        ));
        if self.store.workloads().id(&key).is_some() {
            let note = format!("Workload {key} exists and belongs to another");
            return Some(Event::warning("WorkloadNameConflict", note).into());
        }
        let mut variant: Workload = serde_json::from_str(variant_template).ok()?;
        let metadata = &mut variant.metadata;
        (metadata.namespace, metadata.name) = (key.namespace().into(), key.name().into());
        metadata.owner_references =
            vec![controller_reference(&Source::Workload.resource(), parent.key.name(), &parent.uid)];
        metadata.labels.remove(keys::CONCURRENT_ADMISSION_PARENT_LABEL);
        metadata.annotations.insert(keys::WORKLOAD_ALLOWED_FLAVORS.into(), flavor.clone());
        // These are the parent's business.
        metadata
            .annotations
            .retain(|key, _| key != keys::ADMISSION_GATED_BY && key != keys::IS_GROUP_WORKLOAD);
        variant.spec.maximum_execution_time_seconds = None;
        let gate = keys::CONCURRENT_ADMISSION_PREEMPTION_GATE;
        // After a swap, this keeps Kueue from preempting for all the variants at once.
        variant.spec.preemption_gates.retain(|it| it.name != gate);
        variant.spec.preemption_gates.push(PreemptionGate { name: gate.into() });
        variant.spec.active = self.idle_cause(self.rank_of(flavor)).is_none();
        let created = Event::normal("CreatedVariant", format!("Variant Workload \"{key}\" created"));
        let write = Write::new(Lane::Create, Source::Workload.at(&key), Action::CreateObject(json!(variant)));
        Some(write.with(&parent.target(), created).into())
    }
}
