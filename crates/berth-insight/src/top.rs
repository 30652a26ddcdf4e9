//! The cohort tree, with what the manager last reported about each queue.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::gates::Gate;
use berth_api::v1beta2::{ClusterQueue, Cohort, EffectiveQuotas, ResourceGroup};
use berth_api::{Kind, Map, Quantity, SmolStr};
use berth_control::as_reported;
use serde::Serialize;

use crate::objects::Objects;

/// A cohort's figures are the sums over all that is below it.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Member {
    pub kind: Kind,
    pub name: SmolStr,
    pub parent: Option<SmolStr>,
    pub depth: usize,
    /// Why it admits nothing, in one word.
    pub inactive: Option<SmolStr>,
    /// The share in thousandths, while fair sharing is on.
    pub weighted_share: Option<i64>,
    pub running: i64,
    /// These have quota, and wait for an admission check or for their placement.
    pub reserved: i64,
    pub waiting: i64,
    pub quotas: Vec<Quota>,
}

#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Quota {
    pub flavor: SmolStr,
    pub resource: SmolStr,
    pub nominal: Quantity,
    pub used: Quantity,
    pub borrowed: Quantity,
}

/// Each cohort comes before its members, and a tree is never split.
pub fn top(objects: &Objects) -> Vec<Member> {
    let (mut cohorts, mut queues) =
        (objects.decoded::<Cohort>(Kind::Cohort), objects.decoded::<ClusterQueue>(Kind::ClusterQueue));
    // Without a Configuration, the field itself is the best sign that its gate is on.
    if objects.settings().is_none_or(|it| it.gates.enabled(Gate::DynamicQuotaOrchestration)) {
        cohorts
            .values_mut()
            .for_each(|it| EffectiveQuotas::apply(&it.status.effective_quotas, &mut it.spec.resource_groups));
        queues
            .values_mut()
            .for_each(|it| EffectiveQuotas::apply(&it.status.effective_quotas, &mut it.spec.resource_groups));
    }
    tree(&cohorts, queues.values())
}

/// Like [`top`], from objects that are decoded already.
pub fn tree<'a>(
    cohorts: &'a Map<Cohort>,
    queues: impl Iterator<Item = &'a ClusterQueue> + Clone,
) -> Vec<Member> {
    let named =
        cohorts.values().map(|it| &it.spec.parent_name).chain(queues.clone().map(|it| &it.spec.cohort_name));
    let names: BTreeSet<_> = cohorts.keys().chain(named).filter(|name| !name.is_empty()).collect();
    let of_cohorts =
        names.into_iter().map(|name| of_cohort(name, cohorts.get(name), cycle(name, cohorts).is_some()));
    let mut below: BTreeMap<Option<SmolStr>, Vec<Member>> = BTreeMap::new();
    for member in of_cohorts.chain(queues.map(of_queue)) {
        below.entry(member.parent.clone()).or_default().push(member);
    }
    // This does not recurse, since a chain of cohorts may be of any length.
    let mut stack: Vec<_> = below.remove(&None).into_iter().flatten().rev().map(|it| (None, it)).collect();
    let mut members: Vec<(Option<usize>, Member)> = Vec::new();
    while let Some((parent, mut member)) = stack.pop() {
        member.depth = parent.map_or(0, |place: usize| members[place].1.depth + 1);
        let children = below.get_mut(&Some(member.name.clone())).filter(|_| member.kind == Kind::Cohort);
        stack.extend(children.into_iter().flat_map(std::mem::take).rev().map(|it| (Some(members.len()), it)));
        members.push((parent, member));
    }
    let mut finished = Vec::new();
    while let Some((parent, mut member)) = members.pop() {
        if let Some(place) = parent {
            members[place].1.absorb(&member);
        }
        member.settle();
        finished.push(member);
    }
    finished.reverse();
    finished
}

/// Returns the path from this cohort up and back to it, if it is its own ancestor.
pub(crate) fn cycle<'a>(name: &'a SmolStr, cohorts: &'a Map<Cohort>) -> Option<Vec<&'a str>> {
    let path = || std::iter::successors(Some(name), |name| Some(&cohorts.get(*name)?.spec.parent_name));
    let length = path().skip(1).take(cohorts.len()).position(|it| it == name)? + 2;
    Some(path().take(length).map(SmolStr::as_str).collect())
}

/// A cohort in a cycle is shown as a root.
fn of_cohort(name: &SmolStr, object: Option<&Cohort>, is_in_cycle: bool) -> Member {
    let Cohort { spec, status, .. } = object.cloned().unwrap_or_default();
    Member {
        inactive: is_in_cycle.then(|| "CohortCycle".into()),
        weighted_share: status.fair_sharing.map(|it| it.weighted_share),
        ..Member::new(
            Kind::Cohort,
            name,
            if is_in_cycle { "" } else { &spec.parent_name },
            &spec.resource_groups,
        )
    }
}

fn of_queue(ClusterQueue { metadata, spec, status }: &ClusterQueue) -> Member {
    let mut member = Member {
        inactive: status
            .conditions
            .iter()
            .find(|it| it.kind == "Active" && !it.is_true())
            .map(|it| it.reason.clone()),
        weighted_share: status.fair_sharing.as_ref().map(|it| it.weighted_share),
        running: status.admitted_workloads.into(),
        reserved: (status.reserving_workloads - status.admitted_workloads).max(0).into(),
        waiting: status.pending_workloads.into(),
        ..Member::new(Kind::ClusterQueue, &metadata.name, &spec.cohort_name, &spec.resource_groups)
    };
    for flavor in &status.flavors_reservation {
        flavor.resources.iter().for_each(|it| member.quota(&flavor.name, &it.name).used = it.total);
    }
    member
}

impl Member {
    fn new(kind: Kind, name: &str, parent: &str, groups: &[ResourceGroup]) -> Self {
        let (depth, inactive, weighted_share, running, reserved, waiting, quotas) = Default::default();
        let parent = (!parent.is_empty()).then(|| parent.into());
        let mut member = Self {
            kind,
            name: name.into(),
            parent,
            depth,
            inactive,
            weighted_share,
            running,
            reserved,
            waiting,
            quotas,
        };
        for flavor in groups.iter().flat_map(|group| &group.flavors) {
            flavor
                .resources
                .iter()
                .for_each(|it| member.quota(&flavor.name, &it.name).nominal = it.nominal_quota);
        }
        member
    }

    /// Keeps the list sorted.
    fn quota(&mut self, flavor: &SmolStr, resource: &SmolStr) -> &mut Quota {
        let found = self.quotas.binary_search_by(|it| (&it.flavor, &it.resource).cmp(&(flavor, resource)));
        let place = found.unwrap_or_else(|place| {
            self.quotas.insert(
                place,
                Quota { flavor: flavor.clone(), resource: resource.clone(), ..Quota::default() },
            );
            place
        });
        &mut self.quotas[place]
    }

    fn absorb(&mut self, child: &Self) {
        self.running += child.running;
        self.reserved += child.reserved;
        self.waiting += child.waiting;
        for theirs in &child.quotas {
            let own = self.quota(&theirs.flavor, &theirs.resource);
            (own.nominal, own.used) =
                (own.nominal.saturating_add(theirs.nominal), own.used.saturating_add(theirs.used));
        }
    }

    fn settle(&mut self) {
        for Quota { resource, nominal, used, borrowed, .. } in &mut self.quotas {
            let excess = if self.parent.is_some() { used.nanos().saturating_sub(nominal.nanos()) } else { 0 };
            [*nominal, *used, *borrowed] =
                [*nominal, *used, Quantity::from_nanos(excess)].map(|it| as_reported(resource, it));
        }
    }
}
