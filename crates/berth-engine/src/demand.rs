//! A Workload's pod sets read against one queue: all of a verdict that usage does not change.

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
    /// With the index of the first group that covers it.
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
    pub units: Vec<Unit>,
    pub full_counts: Counts,
    pub min_counts: Counts,
    always_places: bool,
}

/// The pod sets that take their flavors together: a group, or one alone.
#[derive(Debug)]
pub(crate) struct Unit {
    pub pod_sets: SmallVec<[usize; 2]>,
    pub asks: Vec<Ask>,
}

#[derive(Debug)]
pub(crate) enum Ask {
    Uncovered { resource: Name, request: Request },
    Covered(GroupAsk),
}

/// What a unit wants from one resource group.
#[derive(Debug)]
pub(crate) struct GroupAsk {
    group: usize,
    pub resources: Vec<(ResourceId, Request)>,
    /// Each with the reason, if any, why the unit can never run there.
    pub flavors: Vec<(FlavorId, Option<Box<Cause>>)>,
}

/// For each pod set that names the resource.
#[derive(Debug, Default)]
pub(crate) struct Request(SmallVec<[Share; 1]>);

#[derive(Debug)]
struct Share {
    pod_set: usize,
    per_pod: Amount,
    inherited: Amount,
}

impl Request {
    /// Each pod set with its whole amount, and the part of that for which it needs room.
    pub(crate) fn by_pod_set(&self, counts: &[i32]) -> impl Iterator<Item = (usize, Amount, Amount)> {
        self.0.iter().map(|share| {
            let whole = (share.per_pod * Amount::from(counts[share.pod_set])).min(MAX_REQUEST);
            (share.pod_set, whole, (whole - share.inherited).max(0))
        })
    }

    pub(crate) fn total(&self, counts: &[i32]) -> Amount {
        self.by_pod_set(counts).map(|(_, _, lacking)| lacking).sum()
    }

    /// What one pod of each empty pod set would add.
    pub(crate) fn first_pods(&self, counts: &[i32]) -> Amount {
        self.0.iter().filter(|share| counts[share.pod_set] == 0).map(|share| share.per_pod).sum()
    }

    fn add(&mut self, pod_set: usize, per_pod: Amount, inherited: Amount) {
        let (per_pod, inherited) = (per_pod.clamp(0, MAX_REQUEST), inherited.clamp(0, MAX_REQUEST));
        match self.0.last_mut() {
            Some(share) if share.pod_set == pod_set => {
                share.per_pod = (share.per_pod + per_pod).min(MAX_REQUEST)
            }
            _ => self.0.push(Share { pod_set, per_pod, inherited }),
        }
    }
}

impl PodSet {
    fn inherited(&self) -> &[Usage] {
        self.inheritance.as_ref().map_or(&[], |inheritance| &inheritance.usage)
    }
}

impl Demand {
    /// Whether any of its pod sets is to be placed on nodes.
    pub(crate) fn is_placed(&self) -> bool {
        (0..self.pod_sets.len()).any(|index| self.places(index))
    }

    pub(crate) fn new(pod_sets: &Arc<[PodSet]>, layout: &Layout, names: &Names, settings: &Settings) -> Self {
        let mut units: Vec<Unit> = Vec::with_capacity(pod_sets.len());
        let mut unit_of_group = BTreeMap::new();
        for (index, pod_set) in pod_sets.iter().enumerate() {
            let fresh = units.len();
            let unit =
                pod_set.group.as_ref().map_or(fresh, |group| *unit_of_group.entry(group).or_insert(fresh));
            if unit == fresh {
                units.push(Unit { pod_sets: SmallVec::new(), asks: Vec::new() });
            }
            units[unit].pod_sets.push(index);
        }
        for unit in &mut units {
            unit.ask(pod_sets, layout, names, settings);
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
            units,
        }
    }

    /// Whether the pod set needs nodes as well as quota.
    pub(crate) fn places(&self, pod_set: usize) -> bool {
        self.pod_sets[pod_set].topology.as_ref().is_some_and(|it| self.always_places || it.is_stated())
    }
}

impl Unit {
    fn ask(&mut self, pod_sets: &[PodSet], layout: &Layout, names: &Names, settings: &Settings) {
        for ((_, name), request) in self.requests(pod_sets, layout) {
            let Some(&(resource, group)) = layout.resources.get(&name) else {
                if !settings.ignore_undeclared {
                    self.asks.push(Ask::Uncovered { resource: name, request });
                }
                continue;
            };
            let begun = self.asks.iter_mut().find_map(|ask| match ask {
                Ask::Covered(ask) if ask.group == group => Some(ask),
                _ => None,
            });
            if let Some(ask) = begun {
                ask.resources.push((resource, request));
                continue;
            }
            let with_mismatch = |&flavor: &FlavorId| {
                let tie = self.tie(pod_sets, layout, group, names.flavor_name(flavor));
                (flavor, tie.or_else(|| self.mismatch(pod_sets, layout, group, flavor, names)).map(Box::new))
            };
            let allowed = self.pod_sets.first().map_or(&[][..], |&index| &pod_sets[index].only_flavors);
            let is_allowed =
                |id: &&FlavorId| allowed.is_empty() || allowed.contains(&names.flavor_name(**id));
            let mut flavors: Vec<_> =
                layout.flavors[group].iter().filter(is_allowed).map(with_mismatch).collect();
            if let (true, Some(flavor)) = (flavors.is_empty(), allowed.first().cloned()) {
                flavors.push((layout.flavors[group][0], Some(Box::new(Cause::MissingFlavor { flavor }))));
            }
            self.asks.push(Ask::Covered(GroupAsk { group, resources: vec![(resource, request)], flavors }));
        }
    }

    /// In Kueue's order of resources, which decides the cause that a refusal names.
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

    fn tie(&self, pod_sets: &[PodSet], layout: &Layout, group: usize, flavor: Name) -> Option<Cause> {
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
