//! Which queues and cohorts an orchestrator may give quota to.

use berth_api::GROUP;
use berth_api::v1alpha1::{AlphaKind, DynamicQuotaOrchestrator, SubtreeRootKind};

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
        let is_within = |target: &Target| *target == root || self.above(target).any(|it| it == root);
        let members: Vec<_> = self.members.iter().filter(|(target, _)| is_within(target)).collect();
        for (target, member) in &members {
            let Some(by) = member.effective.as_ref().map(|it| &it.orchestrator_ref) else { continue };
            if by.kind != AlphaKind::DynamicQuotaOrchestrator.as_str() || by.api_group != GROUP {
                let message = format!("{} already managed by {}/{}", describe(target), by.kind, by.name);
                return Err(("EffectiveQuotasConflict", message));
            }
        }
        Ok(members)
    }
}
