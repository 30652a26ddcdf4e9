//! A Workload's pod sets resolved against one queue. This is the part of an evaluation that usage does not change.

use std::collections::BTreeMap;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::names::{FlavorId, Names, ResourceId};
use crate::topology;
use crate::{Amount, Cause, MAX_REQUEST, Name, PodSet, ResourceGroup, Settings, Usage};

const PODS: Name = Name::new_static("pods");

/// A count for each pod set.
pub(crate) type Counts = SmallVec<[i32; 4]>;

/// A queue's resource groups, by id.
#[derive(Clone, Debug, Default)]
pub(crate) struct Layout {
    /// Each resource has the index of the first group that covers it.
    resources: BTreeMap<Name, (ResourceId, usize)>,
    flavors: Vec<Vec<FlavorId>>,
}

impl Layout {
    pub(crate) fn new(groups: &[ResourceGroup], names: &mut Names) -> Self {
        let mut layout = Self::default();
        for group in groups.iter().filter(|group| !group.flavors.is_empty()) {
            let index = layout.flavors.len();
            for name in &group.resources {
                layout.resources.entry(name.clone()).or_insert((names.resource_id(name), index));
            }
            layout.flavors.push(group.flavors.iter().map(|each| names.flavor_id(&each.flavor)).collect());
        }
        layout
    }

    pub(crate) fn uses(&self, flavor: FlavorId) -> bool {
        self.all().any(|own| own == flavor)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = FlavorId> {
        self.flavors.iter().flatten().copied()
    }

    fn always_places(&self, names: &Names) -> bool {
        !self.flavors.is_empty() && self.all().all(|flavor| names.topology(flavor).is_some())
    }
}

#[derive(Debug)]
pub(crate) struct Demand {
    pub pod_sets: Arc<[PodSet]>,
    pub pod_set_groups: Vec<PodSetGroup>,
    pub full_counts: Counts,
    pub min_counts: Counts,
    always_places: bool,
}

/// The pod sets that get their flavors together. A pod set without a group name forms a group of one.
#[derive(Debug)]
pub(crate) struct PodSetGroup {
    pub pod_sets: SmallVec<[usize; 2]>,
    pub items: Vec<DemandItem>,
}

#[derive(Debug)]
pub(crate) enum DemandItem {
    Uncovered { resource: Name, request: Request },
    Covered(GroupDemand),
}

/// What a pod set group requests from one resource group.
#[derive(Debug)]
pub(crate) struct GroupDemand {
    group: usize,
    pub resources: Vec<(ResourceId, Request)>,
    /// Each flavor has the reason, if any, why the pod set group can never use it.
    pub flavors: Vec<(FlavorId, Option<Box<Cause>>)>,
}

/// The request for one resource, with an entry for each pod set that names it.
#[derive(Debug, Default)]
pub(crate) struct Request(SmallVec<[PodSetRequest; 1]>);

#[derive(Debug)]
struct PodSetRequest {
    pod_set: usize,
    per_pod: Amount,
    inherited: Amount,
}

impl Request {
    /// Returns each pod set with its whole amount, and the part of that which it does not inherit.
    pub(crate) fn by_pod_set(&self, counts: &[i32]) -> impl Iterator<Item = (usize, Amount, Amount)> {
        self.0.iter().map(|part| {
            let whole = (part.per_pod * Amount::from(counts[part.pod_set])).min(MAX_REQUEST);
            (part.pod_set, whole, (whole - part.inherited).max(0))
        })
    }

    pub(crate) fn total(&self, counts: &[i32]) -> Amount {
        self.by_pod_set(counts).map(|(_, _, lacking)| lacking).sum()
    }

    /// Returns what one pod of each empty pod set would add.
    pub(crate) fn first_pods(&self, counts: &[i32]) -> Amount {
        self.0.iter().filter(|part| counts[part.pod_set] == 0).map(|part| part.per_pod).sum()
    }

    fn add(&mut self, pod_set: usize, per_pod: Amount, inherited: Amount) {
        let (per_pod, inherited) = (per_pod.clamp(0, MAX_REQUEST), inherited.clamp(0, MAX_REQUEST));
        match self.0.last_mut() {
            Some(part) if part.pod_set == pod_set => part.per_pod = (part.per_pod + per_pod).min(MAX_REQUEST),
            _ => self.0.push(PodSetRequest { pod_set, per_pod, inherited }),
        }
    }
}

impl PodSet {
    fn inherited(&self) -> &[Usage] {
        self.inheritance.as_ref().map_or(&[], |inheritance| &inheritance.usage)
    }
}

impl Demand {
    /// Returns true if any pod set must be placed on nodes.
    pub(crate) fn is_placed(&self) -> bool {
        (0..self.pod_sets.len()).any(|index| self.places(index))
    }

    pub(crate) fn new(pod_sets: &Arc<[PodSet]>, layout: &Layout, names: &Names, settings: &Settings) -> Self {
        let mut pod_set_groups: Vec<PodSetGroup> = Vec::with_capacity(pod_sets.len());
        let mut index_of_group = BTreeMap::new();
        for (index, pod_set) in pod_sets.iter().enumerate() {
            let fresh = pod_set_groups.len();
            let pod_set_group =
                pod_set.group.as_ref().map_or(fresh, |group| *index_of_group.entry(group).or_insert(fresh));
            if pod_set_group == fresh {
                pod_set_groups.push(PodSetGroup { pod_sets: SmallVec::new(), items: Vec::new() });
            }
            pod_set_groups[pod_set_group].pod_sets.push(index);
        }
        for pod_set_group in &mut pod_set_groups {
            pod_set_group.collect_items(pod_sets, layout, names, settings);
        }
        let full = |pod_set: &PodSet| pod_set.count.max(0);
        let least = |pod_set: &PodSet| match pod_set.min_count {
            Some(min) if settings.partial_admission => min.clamp(0, full(pod_set)),
            _ => full(pod_set),
        };
        Self {
            full_counts: pod_sets.iter().map(full).collect(),
            min_counts: pod_sets.iter().map(least).collect(),
            pod_sets: pod_sets.clone(),
            always_places: layout.always_places(names),
            pod_set_groups,
        }
    }

    /// Returns true if the pod set needs nodes as well as quota.
    pub(crate) fn places(&self, pod_set: usize) -> bool {
        self.pod_sets[pod_set].topology.as_ref().is_some_and(|it| self.always_places || it.is_stated())
    }
}

impl PodSetGroup {
    fn collect_items(&mut self, pod_sets: &[PodSet], layout: &Layout, names: &Names, settings: &Settings) {
        for ((_, name), request) in self.requests(pod_sets, layout) {
            let Some(&(resource, group)) = layout.resources.get(&name) else {
                if !settings.ignore_undeclared {
                    self.items.push(DemandItem::Uncovered { resource: name, request });
                }
                continue;
            };
            let begun = self.items.iter_mut().find_map(|item| match item {
                DemandItem::Covered(item) if item.group == group => Some(item),
                _ => None,
            });
            if let Some(item) = begun {
                item.resources.push((resource, request));
                continue;
            }
            let with_mismatch = |&flavor: &FlavorId| {
                let inherited_flavor_conflict =
                    self.inherited_flavor_conflict(pod_sets, layout, group, names.flavor_name(flavor));
                (
                    flavor,
                    inherited_flavor_conflict
                        .or_else(|| self.mismatch(pod_sets, layout, group, flavor, names))
                        .map(Box::new),
                )
            };
            let allowed = self.pod_sets.first().map_or(&[][..], |&index| &pod_sets[index].only_flavors);
            let is_allowed =
                |id: &&FlavorId| allowed.is_empty() || allowed.contains(&names.flavor_name(**id));
            let mut flavors: Vec<_> =
                layout.flavors[group].iter().filter(is_allowed).map(with_mismatch).collect();
            if let (true, Some(flavor)) = (flavors.is_empty(), allowed.first().cloned()) {
                flavors.push((layout.flavors[group][0], Some(Box::new(Cause::MissingFlavor { flavor }))));
            }
            self.items.push(DemandItem::Covered(GroupDemand {
                group,
                resources: vec![(resource, request)],
                flavors,
            }));
        }
    }

    /// Returns the requests in Kueue's order of resources, which decides the cause that a refusal names.
    fn requests(&self, pod_sets: &[PodSet], layout: &Layout) -> BTreeMap<(u64, Name), Request> {
        let counts_pods = layout.resources.contains_key(&PODS);
        let mut requests = BTreeMap::<_, Request>::new();
        for &index in &self.pod_sets {
            let named =
                pod_sets[index].requests.iter().filter(|(name, _)| !counts_pods || *name != PODS).cloned();
            for (name, per_pod) in named.chain(counts_pods.then_some((PODS, 1))) {
                let held = pod_sets[index].inherited().iter().find(|usage| usage.resource == name);
                let inherited = held.map_or(0, |usage| usage.amount);
                requests.entry((fnv_1a(&name), name)).or_default().add(index, per_pod, inherited);
            }
        }
        requests
    }

    fn inherited_flavor_conflict(
        &self,
        pod_sets: &[PodSet],
        layout: &Layout,
        group: usize,
        flavor: Name,
    ) -> Option<Cause> {
        let mut inherited = self.pod_sets.iter().flat_map(|&index| pod_sets[index].inherited());
        let in_group =
            |usage: &Usage| layout.resources.get(&usage.resource).is_some_and(|(_, own)| *own == group);
        let to = inherited.find(|usage| in_group(usage) && usage.flavor != flavor)?.flavor.clone();
        Some(Cause::FlavorInherited { flavor, to })
    }

    fn mismatch(
        &self,
        pod_sets: &[PodSet],
        layout: &Layout,
        group: usize,
        id: FlavorId,
        names: &Names,
    ) -> Option<Cause> {
        let Some(flavor) = names.flavor(id) else {
            return Some(Cause::MissingFlavor { flavor: names.flavor_name(id) });
        };
        let covers = |resource: &Name| layout.resources.get(resource).is_some_and(|(_, own)| *own == group);
        let always_places = layout.always_places(names);
        self.pod_sets.iter().map(|&index| &pod_sets[index]).find_map(|pod_set| {
            if let Some(failure) = topology::mismatch(pod_set, flavor, always_places, covers) {
                return Some(Cause::Topology { flavor: names.flavor_name(id), failure });
            }
            let placement = &pod_set.placement;
            match placement.untolerated(&flavor.taints, flavor) {
                Some(taint) => Some(Cause::Taint { flavor: names.flavor_name(id), taint: taint.clone() }),
                None if placement.matches_labels(flavor) => None,
                None => Some(Cause::Affinity { flavor: names.flavor_name(id) }),
            }
        })
    }
}

fn fnv_1a(name: &str) -> u64 {
    name.bytes()
        .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}
