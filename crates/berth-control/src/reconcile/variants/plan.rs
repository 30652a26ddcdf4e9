//! What a family asks of each member's status and spec.

use berth_api::v1beta2::Workload;
use berth_api::{SmolStr, keys};
use berth_engine::WorkloadId;
use berth_jobs::{controller_reference, pointer_to, variant_name};
use serde_json::json;

use super::{Family, is_rejected};
use crate::agenda::Lane;
use crate::events::Event;
use crate::index::{Kin, WorkloadEntry};
use crate::lifecycle::conditions::{Conditions, EVICTED, FINISHED};
use crate::lifecycle::{BY_FAMILY, BY_MIGRATION, BY_VARIANT, JobFacts, Order, Phase, personal_hold};
use crate::reconcile::tie::Tie;
use crate::reconcile::workload_spec::add_label;
use crate::reconcile::{Action, Cluster, Plan, Write, add, remove};
use crate::source::Source;

impl<'a> Cluster<'a> {
    pub(in crate::reconcile) fn plan_variant(&self, id: WorkloadId, variant: &'a WorkloadEntry) -> Plan {
        let delete = || Write::new(Lane::Create, variant.target(), Action::Delete);
        let Some((_, parent)) = self.index.workloads.parent_of(variant) else {
            return (!variant.deleting).then(delete).into();
        };
        if let Some(finished) = parent.status.affirmed(FINISHED) {
            let order = Order::Finish { reason: finished.reason.clone(), message: finished.message.clone() };
            return self.next_status(variant, &Tie::Free, Some(order));
        }
        let alone = || Some("its parent's queue has no concurrent admission".to_owned());
        match self.family(variant).map_or_else(alone, |family| family.obsolete(variant)) {
            Some(cause) if !variant.deleting => {
                let note = format!("Variant Workload \"{}\" deleted; {cause}", variant.key);
                delete().with(&parent.target(), Event::normal("DeletedVariant", note)).into()
            }
            _ => self.carry_on(id, variant, &Tie::Free),
        }
    }

    /// `job` is what the Workload's own job says.
    pub(in crate::reconcile) fn family_facts(
        &self,
        member: &WorkloadEntry,
        job: Option<JobFacts>,
    ) -> Option<JobFacts> {
        let workloads = &self.index.workloads;
        if member.is_variant() {
            // It stays charged while its parent may be about to take its admission over.
            let stopped = workloads.parent_of(member).is_none_or(|(_, parent)| !parent.sent.may_land());
            return Some(JobFacts { stopped, runs: false, pods_ready: false, on_hold: false });
        }
        // The variant would count again if its parent let go first.
        let hands_back = workloads.variant_in_use(member).is_some_and(|variant| variant.superseded);
        job.map(|job| JobFacts { stopped: job.stopped && !hands_back, ..job })
    }

    pub(in crate::reconcile) fn family_order(&self, member: &'a WorkloadEntry) -> Option<Order<'a>> {
        let family = self.family(member)?;
        match (Phase::of(&member.status), member.is_variant()) {
            (Phase::Waiting, false) => family.outcome(),
            (Phase::Reserved | Phase::Admitted, false) => family.departure(),
            (Phase::Reserved | Phase::Admitted, true) => family.dismissal(member),
            _ => None,
        }
    }

    pub(in crate::reconcile) fn follow_family(&self, id: WorkloadId, workload: &'a WorkloadEntry) -> Plan {
        if workload.is_variant() {
            return self.family(workload).and_then(|family| family.align(workload)).into();
        }
        let (label, waits) =
            (keys::CONCURRENT_ADMISSION_PARENT_LABEL, Phase::of(&workload.status) == Phase::Waiting);
        let operation = match (self.family_for(id, workload), workload.is_parent()) {
            (Some(family), true) => return family.complete().unwrap_or_default(),
            (Some(_), false) if waits => add_label(workload, label, "true"),
            (None, true) => remove(&pointer_to("/metadata/labels", label)),
            (_, false) => return Plan::default(),
        };
        Write::new(Lane::Create, workload.target(), Action::Patch(vec![operation])).into()
    }
}

impl<'a> Family<'a> {
    /// For a parent that waits.
    fn outcome(self) -> Option<Order<'a>> {
        if let Some(variant) = self.successor().filter(|it| !self.awaits_better_than(it) && self.is_open()) {
            return Some(Order::TakeOver { admission: variant.held()?, variant: variant.key.name() });
        }
        if self.parent.sent.may_land() {
            return Some(Order::Withdraw { sequence: 0 });
        }
        let is_refused = |rank| self.variants().any(|(_, it)| self.rank(it) == Some(rank) && is_rejected(it));
        let flavors = self.queue.flavors().count();
        (flavors > 0 && (0..flavors).all(is_refused)).then_some(Order::GiveUp)
    }

    /// For a parent that holds quota.
    fn departure(self) -> Option<Order<'a>> {
        let in_use = self.cluster.index.workloads.variant_in_use(self.parent);
        let (reason, message) = match (self.current(), self.successor()) {
            (Some(_), None) => return None,
            (Some(_), Some(better)) => {
                let cause = "migration to more favorable resource flavor";
                (
                    BY_MIGRATION,
                    format!("Evicted to accommodate a workload (UID: {}) due to {cause}", better.uid),
                )
            }
            (None, _) if in_use.is_some_and(|it| it.status.holds(EVICTED)) => {
                (BY_VARIANT, "Admitted variant was evicted".to_owned())
            }
            (None, _) => (BY_FAMILY, "No variant is running".to_owned()),
        };
        Some(Order::Evict { reason, message })
    }

    /// For a variant that holds quota.
    fn dismissal(self, variant: &WorkloadEntry) -> Option<Order<'a>> {
        let (cluster, parent) = (self.cluster, self.parent);
        if let Some(evicted) = parent.status.affirmed(EVICTED).filter(|_| parent.runs_on(variant)) {
            let reason = if evicted.reason == BY_MIGRATION { BY_MIGRATION } else { BY_FAMILY };
            return Some(Order::Evict { reason, message: evicted.message.to_string() });
        }
        let cause = match personal_hold(parent, cluster.now) {
            _ if variant.deleting => "It is being deleted".to_owned(),
            _ if parent.runs_on(variant) => return None,
            Some(hold) => format!("Its parent cannot start: {}", hold.message()),
            None => {
                format!("Its job cannot start: {}", cluster.tie(self.id, parent).job()?.job.fault.as_ref()?)
            }
        };
        Some(Order::Evict { reason: BY_FAMILY, message: cause })
    }

    /// Why a variant of that rank is to be inactive.
    fn idle_cause(self, rank: Option<usize>) -> Option<String> {
        match self.parent.active {
            true => self.outdone_by(rank).map(|leader| format!("Variant \"{}\" being admitted", leader.key)),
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
        let (cluster, parent) = (self.cluster, self.parent);
        let Some(Kin::Parent { blueprint }) = &parent.details().kin else { return None };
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
            &cluster.settings.gates,
        ));
        if cluster.index.workloads.id(&key).is_some() {
            let note = format!("Workload {key} exists and belongs to another");
            return Some(Event::warning("WorkloadNameConflict", note).into());
        }
        let mut variant: Workload = serde_json::from_str(blueprint).ok()?;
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
        variant.spec.active = self.idle_cause(self.rank_of(flavor)).is_none();
        let created = Event::normal("CreatedVariant", format!("Variant Workload \"{key}\" created"));
        let write = Write::new(Lane::Create, Source::Workload.at(&key), Action::CreateObject(json!(variant)));
        Some(write.with(&parent.target(), created).into())
    }
}
