//! Which queues and cohorts an orchestrator may give quota to.

use berth_api::GROUP;
use berth_api::v1alpha1::{AlphaKind, DynamicQuotaOrchestrator, SubtreeRootKind};
use berth_api::v1beta2::OrchestratorRef;

use super::{Member, Obstacle, Orchestration};
use crate::base::{Source, Target};

fn root_of(orchestrator: &DynamicQuotaOrchestrator) -> Option<Target> {
    let is_live = orchestrator.metadata.deletion_timestamp.is_none();
    let root = &orchestrator.spec.capacity_distribution.as_ref().filter(|_| is_live)?.subtree_root_quota_ref;
    Some(
        if root.kind == SubtreeRootKind::Cohort { Source::Cohort } else { Source::ClusterQueue }
            .named(&root.name),
    )
}

fn is_ours(by: &OrchestratorRef) -> bool {
    by.kind == AlphaKind::DynamicQuotaOrchestrator.as_str() && by.api_group == GROUP
}

fn describe(target: &Target) -> String {
    format!("{} {:?}", target.source.resource().kind, target.key.name())
}

impl Orchestration {
    /// Returns the cohorts above a member, nearest first. In a cycle they repeat, for a while.
    fn above<'a>(&'a self, target: &Target) -> impl Iterator<Item = Target> + use<'a> {
        let parent = |target: &Target| Some(Source::Cohort.named(&self.members.get(target)?.parent));
        let cohorts = std::iter::successors(parent(target), parent).take(self.members.len());
        cohorts.take_while(|cohort| self.members.contains_key(cohort))
    }

    fn is_within(&self, target: &Target, root: &Target) -> bool {
        target == root || self.above(target).any(|it| it == *root)
    }

    /// Returns those that have a share from this orchestrator, and are no longer below the root of any.
    pub(super) fn former_members<'a>(&'a self, orchestrator: &'a str) -> impl Iterator<Item = &'a Target> {
        let has_share = move |member: &Member| {
            let by = member.effective.as_ref().map(|it| &it.orchestrator_ref);
            by.is_some_and(|by| is_ours(by) && by.name == orchestrator)
        };
        let roots: Vec<_> = self.orchestrators.values().filter_map(root_of).collect();
        let holders = self.members.iter().filter(move |(_, it)| has_share(it)).map(|(target, _)| target);
        holders.filter(move |target| !roots.iter().any(|root| self.is_within(target, root)))
    }

    /// No two orchestrators get the same member: the higher root wins, and then the older orchestrator.
    pub(super) fn members_of(
        &self,
        own: &DynamicQuotaOrchestrator,
    ) -> Result<Vec<(&Target, &Member)>, Obstacle> {
        let Some(root) = root_of(own) else { return Ok(Vec::new()) };
        let age = |it: &DynamicQuotaOrchestrator| (it.metadata.creation_timestamp, it.metadata.uid.clone());
        for (name, other) in self.orchestrators.iter().filter(|(name, _)| **name != own.metadata.name) {
            let relation = match root_of(other) {
                Some(theirs) if theirs == root && age(other) < age(own) => "older",
                Some(theirs) if theirs != root && self.above(&root).any(|it| it == theirs) => "ancestor",
                _ => continue,
            };
            let message = format!("Conflicts with {relation} DynamicQuotaOrchestrator {name:?}");
            return Err(("ConflictingDynamicQuotaOrchestrator", message));
        }
        if !self.members.contains_key(&root) {
            return Err(("Misconfigured", format!("{} not found", describe(&root))));
        }
        let members: Vec<_> =
            self.members.iter().filter(|(target, _)| self.is_within(target, &root)).collect();
        for (target, member) in &members {
            let Some(by) = member.effective.as_ref().map(|it| &it.orchestrator_ref) else { continue };
            if !is_ours(by) {
                let message = format!("{} already managed by {}/{}", describe(target), by.kind, by.name);
                return Err(("EffectiveQuotasConflict", message));
            }
        }
        Ok(members)
    }
}
