//! Dynamic quota: orchestrators add up what providers report, and share it out as effective quotas.

mod capacity;
mod node_counts;
mod own_providers;
mod pause;
mod shares;
mod subtree;

use std::collections::BTreeMap;

use berth_api::field::FieldError;
use berth_api::gates::Gate;
use berth_api::v1alpha1::{
    AlphaKind, Capacity, CapacityProvider, DynamicQuotaOrchestrator, DynamicQuotaOrchestratorStatus,
};
use berth_api::v1beta2::{ClusterQueue, Cohort, EffectiveQuotas, ResourceGroup};
use berth_api::{Map, SmolStr, Time};
use jiff::Timestamp;
use serde_json::json;

use self::own_providers::{CONTROLLER, OwnProvider};
use self::pause::Pause;
use crate::base::conditions::Moment;
use crate::base::{Action, Effects, Lane, RawObject, Source, Target, Write, changes, decoded, put};
use crate::scheduler::Scheduler;
use crate::store::Store;

const PROVIDER: Source = Source::Alpha(AlphaKind::CapacityProvider);
const ORCHESTRATOR: Source = Source::Alpha(AlphaKind::DynamicQuotaOrchestrator);
const COMPUTED: &str = "EffectiveCapacityComputed";
const DISTRIBUTED: &str = "Distributed";

#[derive(Default)]
pub(crate) struct Orchestration {
    providers: Map<CapacityProvider>,
    own_providers: Map<OwnProvider>,
    /// Says how many changes to nodes the engine had seen when those were last enqueued.
    node_changes: u64,
    orchestrators: Map<DynamicQuotaOrchestrator>,
    members: BTreeMap<Target, Member>,
    /// It is `None` after a change, until the next plan needs it.
    conclusions: Option<Conclusions>,
    pause: Pause,
}

/// A ClusterQueue or a Cohort. The store has only the quota that is in force, and shares go by what the spec says.
#[derive(PartialEq)]
struct Member {
    uid: SmolStr,
    parent: SmolStr,
    declared: Vec<ResourceGroup>,
    effective: Option<EffectiveQuotas>,
}

/// The reason and the message of a condition that is false.
type Obstacle = (&'static str, String);

#[derive(Default)]
struct Conclusions {
    reports: Map<Report>,
    /// What each member is to have in the end, and what is to be written to it now. `None` takes its share away.
    shares: BTreeMap<Target, Option<EffectiveQuotas>>,
    next_writes: BTreeMap<Target, Option<EffectiveQuotas>>,
}

struct Report {
    capacity: Result<Capacity, Obstacle>,
    /// It is `None` for one that only reports, and holds true once every member has its share.
    distribution: Option<Result<bool, Obstacle>>,
}

impl Orchestration {
    pub(crate) fn on_change(
        &mut self,
        store: &Store,
        scheduler: &Scheduler,
        target: &Target,
        raw: Option<&RawObject>,
        effects: &mut Effects,
    ) -> Result<(), FieldError> {
        let name = target.key.text();
        match target.source {
            PROVIDER => {
                put(&mut self.providers, name.clone(), decoded(raw)?);
                match self.providers.get(name).is_some_and(|it| it.spec.controller_name == CONTROLLER) {
                    true => _ = self.own_providers.entry(name.clone()).or_default(),
                    false => _ = self.own_providers.remove(name),
                }
            }
            Source::Node | Source::Flavor => {
                // A node's heartbeat changes nothing.
                let before = std::mem::replace(&mut self.node_changes, scheduler.engine().node_changes());
                if before != self.node_changes || target.source == Source::Flavor {
                    self.own_providers.keys().for_each(|name| effects.enqueue(PROVIDER.named(name)));
                }
                return Ok(());
            }
            ORCHESTRATOR => {
                put(&mut self.orchestrators, name.clone(), decoded(raw)?);
                if self.orchestrators.is_empty() {
                    self.pause = Pause::default();
                }
            }
            Source::ClusterQueue | Source::Cohort
                if store.settings().gates.enabled(Gate::DynamicQuotaOrchestration) =>
            {
                let member = raw.map(Member::read).transpose()?;
                if put(&mut self.members, target.clone(), member).as_ref() == self.members.get(target) {
                    return Ok(());
                }
            }
            _ => return Ok(()),
        }
        self.conclusions = None;
        self.orchestrators.keys().for_each(|name| effects.enqueue(ORCHESTRATOR.named(name)));
        Ok(())
    }

    pub(crate) fn before_plan(
        &mut self,
        store: &Store,
        scheduler: &Scheduler,
        target: &Target,
        now: Timestamp,
        effects: &mut Effects,
    ) {
        let name = target.key.name();
        if target.source == PROVIDER
            && let Some((own, provider)) = self.own_providers.get_mut(name).zip(self.providers.get(name))
        {
            own.review(provider, store, scheduler, now);
        }
        if target.source == ORCHESTRATOR && self.conclusions.is_none() {
            let conclusions = self.conclude();
            conclusions.next_writes.keys().for_each(|member| effects.enqueue(member.clone()));
            self.pause.follow(!conclusions.next_writes.is_empty(), now);
            self.conclusions = Some(conclusions);
        }
    }

    /// Returns true while the scheduler is to wait for the members' new shares.
    pub(crate) fn pauses_scheduler(&mut self, now: Timestamp) -> bool {
        self.pause.holds(now)
    }

    pub(crate) fn end_of_pause(&self) -> Option<Timestamp> {
        self.pause.end()
    }

    /// Returns the effective quotas that the members will have once every write is stored.
    pub(crate) fn final_shares(
        &mut self,
        scheduler: &Scheduler,
        now: Timestamp,
    ) -> BTreeMap<Target, Option<EffectiveQuotas>> {
        // Files that have no node say nothing of the nodes.
        for (name, own) in self.own_providers.iter_mut().filter(|_| scheduler.engine().node_changes() > 0) {
            if let Some(provider) = self.providers.get_mut(name) {
                own.recount(provider, scheduler, now);
                provider.status = own.status(provider, now);
            }
        }
        self.conclude().shares
    }

    fn conclude(&self) -> Conclusions {
        let mut conclusions = Conclusions::default();
        for (name, orchestrator) in
            self.orchestrators.iter().filter(|(_, it)| it.metadata.deletion_timestamp.is_none())
        {
            let capacity = capacity::sum(&orchestrator.spec.capacity_discovery.providers, &self.providers);
            let distribution = orchestrator.spec.capacity_distribution.as_ref().map(|_| {
                let not_ready =
                    |_| ("EffectiveCapacityNotComputed", "Capacity discovery not ready".to_owned());
                let (capacity, members) =
                    (capacity.as_ref().map_err(not_ready)?, self.members_of(orchestrator)?);
                let shares = shares::divide(name, capacity, &members);
                // The share of one that has left is taken back before it is given to the others.
                let mut writes: Vec<_> = self.former_members(name).map(|it| (it.clone(), None)).collect();
                conclusions.shares.extend(writes.clone());
                if writes.is_empty() {
                    let next = shares::next_writes(&members, &shares).into_iter();
                    writes.extend(next.map(|(target, share)| (target, Some(share))));
                }
                let is_done = writes.is_empty();
                conclusions.next_writes.extend(writes);
                let targets = members.iter().map(|(target, _)| (*target).clone());
                conclusions.shares.extend(targets.zip(shares.into_iter().map(Some)));
                Ok(is_done)
            });
            conclusions.reports.insert(name.clone(), Report { capacity, distribution });
        }
        conclusions
    }

    pub(crate) fn plan_member(&self, target: &Target) -> Option<Write> {
        let quotas = self.conclusions.as_ref()?.next_writes.get(target)?;
        Some(Write::new(
            Lane::Decide,
            target.clone(),
            Action::MergeStatus(json!({"effectiveQuotas": quotas})),
        ))
    }

    pub(crate) fn plan_orchestrator(&self, target: &Target, now: Timestamp) -> Option<Write> {
        let orchestrator =
            self.orchestrators.get(target.key.name()).filter(|_| target.source == ORCHESTRATOR)?;
        let report = self.conclusions.as_ref()?.reports.get(target.key.name())?;
        let at = Moment { time: Time::truncated(now), generation: orchestrator.metadata.generation };
        let mut conditions = orchestrator.status.conditions.clone();
        match &report.capacity {
            Ok(_) => at.set(
                &mut conditions,
                COMPUTED,
                true,
                "Computed",
                "Aggregated capacity successfully computed",
            ),
            Err((reason, message)) => at.set(&mut conditions, COMPUTED, false, reason, message),
        }
        match &report.distribution {
            None => conditions.retain(|condition| condition.kind != DISTRIBUTED),
            Some(Ok(false)) => {}
            Some(Ok(true)) => at.set(
                &mut conditions,
                DISTRIBUTED,
                true,
                "QuotasDistributed",
                "Quotas successfully distributed",
            ),
            Some(Err((reason, message))) => at.set(&mut conditions, DISTRIBUTED, false, reason, message),
        }
        let status =
            DynamicQuotaOrchestratorStatus { effective_capacity: report.capacity.clone().ok(), conditions };
        let action = (status != orchestrator.status)
            .then(|| Action::MergeStatus(changes(&orchestrator.status, &status)))?;
        Some(Write::new(Lane::Tidy, target.clone(), action))
    }
}

impl Member {
    fn read(raw: &RawObject) -> Result<Self, FieldError> {
        let (parent, declared, effective) = if raw.target.source == Source::Cohort {
            let Cohort { spec, status, .. } = raw.decode()?;
            (spec.parent_name, spec.resource_groups, status.effective_quotas)
        } else {
            let ClusterQueue { spec, status, .. } = raw.decode()?;
            (spec.cohort_name, spec.resource_groups, status.effective_quotas)
        };
        Ok(Self { uid: raw.uid.clone(), parent, declared, effective })
    }
}
