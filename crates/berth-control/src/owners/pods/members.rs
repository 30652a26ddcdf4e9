//! A group's pods during an evaluation, and the rules that give them their actions.

use std::collections::BTreeSet;

use berth_api::resource::Key;
use berth_api::{Map, SmolStr};
use berth_jobs::pods::{Phase, Pod};
use jiff::Timestamp;

use crate::store::{PodAction, PodEntry, PodGroup};

pub(super) struct Member<'a> {
    pub(super) key: &'a Key,
    pub(super) entry: &'a PodEntry,
    pub(super) pod: &'a Pod,
    /// It uses what its Workload pays for, or may be about to.
    pub(super) live: bool,
    /// It will not do its part, so it needs a replacement.
    pub(super) spent: bool,
    /// It is gated, and asks for more than the pod set of its role.
    pub(super) oversized: bool,
    pub(super) action: PodAction,
}

/// The pods of a group, in order of name.
pub(super) struct Members<'a>(pub(super) Vec<Member<'a>>);

impl<'a> Members<'a> {
    /// With `serving`, the pods are not meant to end. With `releases_early`, a pod counts as gone once it is being
    /// deleted.
    pub(super) fn new(pod_group: &'a PodGroup, serving: bool, releases_early: bool, now: Timestamp) -> Self {
        let member = |(key, entry): (&'a Key, &'a PodEntry)| {
            let pod = &entry.pod;
            let gone = pod
                .presumed_gone_at
                .is_some_and(|second| releases_early || !pod.bound || now.as_second() >= second);
            let spent = match pod.phase {
                Phase::Succeeded => serving,
                Phase::Failed => true,
                Phase::Unfinished => pod.is_deleting() || pod.is_termination_target,
            };
            let live = (!pod.gated || entry.sent.may_land()) && !pod.has_ended() && !gone;
            Member { key, entry, pod, live, spent, oversized: false, action: PodAction::None }
        };
        Self(pod_group.pods.iter().map(|(key, entry)| member((key, entry))).collect())
    }

    pub(super) fn count(&self, wanted: impl Fn(&Member) -> bool) -> i32 {
        self.0.iter().filter(|member| wanted(member)).count().try_into().unwrap_or(i32::MAX)
    }

    /// A pod has one action at a time: the first that it is given.
    pub(super) fn assign(&mut self, action: PodAction, wanted: impl Fn(&Member) -> bool) {
        let free = self.0.iter_mut().filter(|member| member.action == PodAction::None);
        free.filter(|member| wanted(member)).for_each(|member| member.action = action);
    }

    pub(super) fn release(&mut self, wanted: impl Fn(&Member) -> bool) {
        self.assign(PodAction::Release, |member| member.pod.finalizer.is_some() && wanted(member));
    }

    /// Keeps `count` pods of a role, and gives the rest the action `surplus`. A spent pod is kept only until it is
    /// replaced, so that its group does not look complete without it.
    pub(super) fn trim(&mut self, role: &str, count: i32, surplus: PodAction, owners: &BTreeSet<&SmolStr>) {
        let mut members: Vec<_> =
            self.0.iter_mut().filter(|it| it.pod.role == role && !it.oversized).collect();
        if i32::try_from(members.len()).is_ok_and(|size| size <= count) {
            return;
        }
        members.sort_by_key(|it| {
            let waits = it.pod.gated && !it.live;
            (it.spent, it.pod.finalizer.is_none(), waits, !owners.contains(&it.entry.uid), it.pod.created)
        });
        for member in
            members.into_iter().skip(count.try_into().unwrap_or(0)).filter(|it| it.action == PodAction::None)
        {
            member.action = match (member.spent, member.pod.finalizer) {
                (false, _) if !member.pod.is_deleting() => surplus,
                (_, Some(_)) => PodAction::Release,
                (_, None) => PodAction::None,
            };
        }
    }

    /// Opens gates, in order of name, until `limit` pods of the role are live.
    pub(super) fn ungate(&mut self, is_of_role: impl Fn(&Pod) -> bool, limit: i32) {
        let mut room = limit - self.count(|member| member.live && is_of_role(member.pod));
        let waiting = |it: &&mut Member| {
            it.pod.gated && it.action == PodAction::None && !it.spent && !it.pod.has_ended()
        };
        for member in self.0.iter_mut().filter(waiting).filter(|member| is_of_role(member.pod)) {
            // One whose ungating had no answer has its place already.
            if member.live || room > 0 {
                room -= i32::from(!member.live);
                member.action = PodAction::Ungate;
            }
        }
    }

    pub(super) fn by_role(&self, wanted: impl Fn(&Member) -> bool) -> Map<i32> {
        let mut counts = Map::new();
        self.0
            .iter()
            .filter(|it| wanted(it))
            .for_each(|it| *counts.entry(it.pod.role.clone()).or_default() += 1);
        counts
    }

    /// Returns when a pod that is being deleted stops counting.
    pub(super) fn next_presumed_gone(&self) -> Option<Timestamp> {
        let seconds =
            self.0.iter().filter(|member| member.live).filter_map(|member| member.pod.presumed_gone_at);
        Timestamp::from_second(seconds.min()?).ok()
    }
}
